"""Every SymPy expression class, in true and false claims about scalars and about matrices.

Expected values come from SymPy's `doit` on a node that is built directly from a number.
"""

import warnings
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import pytest
import sympy
from proofs.sympy_nodes import B, V, Z, iterate_builders, j, list_expression_classes, r
from sympy import Eq, ImmutableMatrix, MatrixSymbol, Rational, Sum, Trace, stats

import workbench as wb
from workbench.core.timeout import run_with_timeout
from workbench.proofs import node_types

x = sympy.Symbol("x", real=True)
n = sympy.Symbol("n", integer=True, positive=True)
A, y = MatrixSymbol("A", n, n), MatrixSymbol("y", n, 1)
SAMPLE_POINT = {
    j: Rational(5, 7),
    r: Rational(2, 5),
    B: ImmutableMatrix([[2, 1], [3, 5]]),
    V: ImmutableMatrix([1, 2]),
}


class NodeClaim(NamedTuple):
    is_true: bool
    lhs: sympy.Basic
    rhs: sympy.Basic
    given: tuple = ()


def convert_to_scalar(node):
    if isinstance(node, sympy.MatrixExpr):
        return Trace(sympy.MatMul(sympy.OneMatrix(node.cols, node.rows), node))
    if isinstance(node, sympy.Expr):
        return node
    return sympy.Piecewise((1, node), (7, True), evaluate=False)


def evaluate_node(build, value):
    """The node at a number, evaluated where SymPy can do that quickly."""
    node = convert_to_scalar(build(sympy.S(value)))
    with suppress(Exception):
        if (evaluated := run_with_timeout(0.05, node.doit)) is not None:
            return evaluated
    return node


def differ_numerically(first, second):
    with suppress(Exception):
        difference = run_with_timeout(
            0.05, lambda: (first - second).xreplace(SAMPLE_POINT).doit().evalf()
        )
        return 1e-6 < abs(complex(difference)) < float("inf")
    return False


def build_claims(build):
    """Claims in which the node contains x or tr A, next to a free j that the node may also bind."""
    node = convert_to_scalar(build(x))
    at_two, at_three = evaluate_node(build, 2), evaluate_node(build, 3)
    total = j * Sum(node, (x, 2, 3))
    wrong_value = at_three if differ_numerically(at_two, at_three) else at_two + 1
    yield NodeClaim(True, total, j * (at_two + at_three))
    yield NodeClaim(False, total, j * (wrong_value + at_three))
    if not node.is_commutative:  # MatMul rejects it as a scalar factor
        return
    yield NodeClaim(True, sympy.MatMul(node, A), sympy.MatMul(at_two, A), (Eq(x, 2),))
    with suppress(Exception):  # some classes take only a symbol
        node = convert_to_scalar(build(Trace(A)))
    given = Eq(x, 2), Eq(Trace(A), 2)
    yield NodeClaim(False, sympy.MatMul(node, A), sympy.MatMul(wrong_value, A), given)


def find_claims(cls):
    for build in iterate_builders(cls, x):
        with suppress(Exception):  # SymPy builds some nodes that its own arithmetic rejects
            return list(build_claims(build))
    return []


def test_no_expression_class_causes_a_false_verdict(record_property):
    classes = list_expression_classes()
    with warnings.catch_warnings(action="ignore"):
        claims = {cls: class_claims for cls in classes if (class_claims := find_claims(cls))}
    status_counts, failures = Counter(), []
    for cls, class_claims in claims.items():
        for is_true, *arguments in class_claims:
            try:
                status = wb.verify(*arguments, seconds=0.1).status
            except Exception as error:
                status = repr(error)
            status_counts[status] += 1
            if status not in ("undecided", "proved" if is_true else "refuted"):
                failures.append((cls.__name__, is_true, status))
    record_property("built_class_count", len(claims))
    print(f"built {len(claims)} of {len(classes)} classes: {dict(status_counts)}")
    assert failures == []
    assert len(claims) >= 550
    assert min(status_counts["proved"], status_counts["refuted"]) >= 150
    # Every supported class is built, except for containers and for those that other tests cover.
    unbuilt = {cls.__name__ for cls in node_types.MATRIX_NODE_TYPES - claims.keys()}
    assert unbuilt <= {
        "Tuple",
        "ExprCondPair",
        "AppliedPredicate",
        "UndefinedFunction",
        "Dummy",
        "Root",
    }


@pytest.mark.parametrize(
    ("lhs", "rhs", "given"),
    [
        (stats.Expectation(Z**2 * Trace(A)), Trace(A), []),
        (stats.Expectation(Trace((Z * y).T * A * (Z * y))), Trace(y.T * A * y), []),
        (stats.Expectation(Z**2 * sympy.Function("f")(x)), sympy.Function("f")(x), []),
        (x, 1, [Eq(x, stats.Expectation(Z**2), evaluate=False)]),
        (x * A, A, iter([(x, stats.Expectation(Z**2))])),
        (sympy.Matrix([stats.Expectation(Z**2)]), [1], []),
    ],
)
def test_reason_names_the_unsupported_node(lhs, rhs, given):
    verdict = wb.verify(lhs, rhs, given)
    assert verdict.status == "undecided"
    assert verdict.steps[0].startswith("Expectation")


def test_subclass_of_a_supported_class_is_unsupported():
    class ShiftedSine(sympy.sin):
        def _eval_evalf(self, prec):
            return sympy.sin(self.args[0] + 1)._eval_evalf(prec)

    verdict = wb.verify(ShiftedSine(x), sympy.sin(x + 1))
    assert verdict.status == "undecided"
    assert verdict.steps[0].startswith("ShiftedSine")
