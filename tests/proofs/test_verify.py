import threading
from fractions import Fraction

import numpy as np
import pytest
import sympy
from proofs import integral_cases, matrix_cases, scalar_cases
from proofs.matrix_cases import WHITENING, A, B, M, T, U, V, n, p
from sympy import Eq, Q

import workbench as wb
from workbench.core.timeout import run_with_timeout
from workbench.proofs import matrices, scalars, trials
from workbench.proofs.determinants import prove_determinant_identity
from workbench.proofs.statement import Statement
from workbench.proofs.zeros import is_zero_under_hypotheses

MODULES = {"matrix": matrix_cases, "scalar": scalar_cases, "integral": integral_cases}
x = sympy.Symbol("x")


def collect_cases(table_name):
    return [
        pytest.param(*case, id=f"{kind}: {name}")
        for kind, module in MODULES.items()
        for name, case in getattr(module, table_name).items()
    ]


@pytest.mark.parametrize(("lhs", "rhs", "given"), collect_cases("TRUE"))
def test_true_identities_are_proved(lhs, rhs, given):
    assert wb.verify(lhs, rhs, given=given).status == "proved"


@pytest.mark.parametrize(("lhs", "rhs", "given"), collect_cases("FALSE"))
def test_false_identities_are_refuted(lhs, rhs, given):
    assert wb.verify(lhs, rhs, given=given).status == "refuted"


@pytest.mark.parametrize(("lhs", "rhs", "given"), collect_cases("FALSE"))
def test_false_identities_are_not_proved_without_the_counterexample_search(
    lhs, rhs, given, monkeypatch
):
    def skip_matrix_search(self, *_, **__):
        self.witness_count = 1

    def skip_function_search(self: trials.FunctionTrials, *_, **__):
        self.witness_count = 1

    monkeypatch.setattr(matrices._MatrixCounterexampleSearch, "test_examples", skip_matrix_search)
    monkeypatch.setattr(trials.FunctionTrials, "run_trials", skip_function_search)
    monkeypatch.setattr(scalars, "_find_refutation", lambda *arguments: arguments[-1].append({}))
    assert not wb.verify(lhs, rhs, given=given, seconds=0.1)


@pytest.mark.parametrize("name", scalar_cases.MISCALCULATED)
def test_incorrect_sympy_closed_form_is_rejected(name):
    claim = Statement.from_arguments(*scalar_cases.MISCALCULATED[name])
    assert not is_zero_under_hypotheses(claim.lhs - claim.rhs, claim.given)


@pytest.mark.parametrize(("formula", "wrong_root"), [(B * B, B), (B.I, B**-sympy.S.Half)])
def test_a_root_keeps_its_branch_in_a_determinant(formula, wrong_root):
    det, root = sympy.Determinant, M**sympy.S.Half
    lhs, cofactor = det(root + U * V), det(sympy.Identity(p) + V * WHITENING * U)
    given = [Eq(M, formula), Q.invertible(wrong_root)]
    assert prove_determinant_identity(Statement.from_arguments(lhs, det(root) * cofactor, given))
    assert not run_with_timeout(
        0.3,
        lambda: prove_determinant_identity(
            Statement.from_arguments(lhs, det(wrong_root) * cofactor, given)
        ),
    )


def test_inlined_definition_is_not_captured_by_a_binder():
    lhs, rhs = (sympy.Subs(sympy.Determinant(matrix), x, 0) for matrix in (A, x * B))
    assert not prove_determinant_identity(Statement.from_arguments(lhs, rhs, [Eq(A, x * B)]))


def test_generic_matrix_root_is_not_used_at_repeated_eigenvalues():
    matrix, shear = matrix_cases.TWO_BY_TWO, sympy.ImmutableMatrix([[1, 1], [0, 1]])
    assert not matrices._prove_entrywise(
        Statement.from_arguments(matrix**sympy.S.Half, 0, [Eq(matrix, shear)])
    )


@pytest.mark.parametrize(("lhs", "rhs", "given"), collect_cases("OPEN"))
def test_claim_without_proof_or_counterexample_is_undecided(lhs, rhs, given):
    verdict = wb.verify(lhs, rhs, given=given, seconds=0.4)
    assert verdict.status == "undecided"
    assert not verdict


@pytest.mark.parametrize("name", ["woodbury, sign", "Q2, no lambda", "gauss-markov, asymmetric"])
def test_sympy_confirms_a_matrix_counterexample(name):
    lhs, rhs, given = matrix_cases.FALSE[name]
    point = wb.verify(lhs, rhs, given=given).counterexample

    def compute_difference(a, b):
        return sympy.Matrix((a - b).xreplace(point).doit())

    assert all(compute_difference(*hypothesis.args).is_zero_matrix for hypothesis in given)
    assert compute_difference(lhs, rhs).is_zero_matrix is False
    assert point[n] > point[matrix_cases.p]


def test_sympy_confirms_a_counterexample_function():
    lhs, rhs, given = integral_cases.FALSE["one end"]
    point = wb.verify(lhs, rhs, given=given).counterexample
    claim = sympy.Tuple(lhs - rhs, *given)
    for function, value in point.items():
        claim = claim.replace(function, value)
    difference, *hypotheses = (part.doit() for part in claim)
    assert difference.is_nonzero
    assert all(hypotheses)


def test_a_proof_lists_the_inverses_it_assumed():
    verdict = wb.verify(*matrix_cases.TRUE["push-through"])
    assert verdict.scope == "every size n, p"
    assert set(verdict.assumptions) == {"I + U*V is invertible", "I + V*U is invertible"}


@pytest.mark.parametrize(
    ("lhs", "rhs", "is_general"),
    [
        (A * B, A * B, True),
        (matrix_cases.TWO_BY_TWO, matrix_cases.TWO_BY_TWO, False),
        (sympy.Function("f")(1), sympy.Function("f")(1), True),
        (x, x, True),
        (1, 1, False),
        (x, 1, False),
    ],
)
def test_strategy_sets_generality(lhs, rhs, is_general):
    assert wb.verify(lhs, rhs).is_general == is_general


def test_a_proof_lists_its_other_assumptions():
    for name in "generalised inverse", "reml, by rank":
        assert "all entries and scalars are real" in wb.verify(*matrix_cases.TRUE[name]).assumptions
    assumptions = wb.verify(*matrix_cases.TRUE["full rank"]).assumptions
    assert {"X is of full rank", "M is positive definite"} <= set(assumptions)
    assert "x - 1 ≠ 0" in wb.verify((x**2 - 1) / (x - 1), x + 1).assumptions
    positive = sympy.Symbol("x", positive=True)
    assert "x is positive" in wb.verify(sympy.sqrt(x**2), positive).assumptions


def test_a_divisor_that_may_vanish_gets_its_own_certificate():
    b = matrix_cases.b
    verdict = wb.verify(b * A * B, b * B * A, [Eq(b * A, b * sympy.Identity(n))])
    assert [case.check() for case in verdict.certificate] == [True, True]


@pytest.mark.parametrize(
    "arguments",
    [
        (Eq((x + 1) ** 2, x**2 + 2 * x + 1),),
        ("(x + 1)^2 - x^2 - 2*x - 1",),
        (Fraction(1, 4), np.float64(0.25)),
        (np.eye(2), sympy.eye(2)),
        (sympy.Poly(x**2), x * x),
        (A * B - A * B, 0),
        (x**2, 9, {x: 3}),
        (A.T, A, Q.symmetric(A)),
        (T.T * A * B, 0, [(T.T * A, 0)]),
        (T.T * A * B, 0, [T.T * A, True]),
    ],
)
def test_accepted_argument_forms(arguments):
    assert wb.verify(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((A, T), "shapes"),
        ((sympy.eye(2), sympy.eye(3)), "shapes"),
        ((T * A, T), "shapes"),
        ((A, 1), "cannot equal the scalar"),
        ((A, sympy.MatrixSymbol("A", 2, 2)), "two shapes"),
        ((A, B, [Eq(A, 0)]), "ZeroMatrix"),
        ((A, B, [Q.normal(A)]), "not understood"),
        ((A, B, [Q.symmetric(T)]), "square"),
        ((x, 1, ["x = 1"]), "a hypothesis is"),
        ((sympy.Symbol("x", positive=True), sympy.Symbol("x", negative=True)), "contradict"),
        ((sympy.Symbol("x", commutative=False), 0), "MatrixSymbol"),
        ((sympy.MatrixSymbol("A", 1000, 1), 0), "or else a symbol"),
        ((np.ones((301, 301)), 0), "or else a symbol"),
        ((A**65, B), "64 at most"),
        (([A, B], 0), "BlockMatrix"),
        ((Eq(x, x),), "lhs and rhs separately"),
        ((object(), 0), "a side"),
        (("__import__('os')", 0), "cannot read"),
        ((x, x, (), 0), "seconds"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.verify(*arguments)


@pytest.mark.parametrize(
    "expression",
    [
        sympy.Determinant(A) ** 10**10,
        sympy.Trace(A**n**n**n**n),
        sympy.Product(n, (n, 1, 10**8)),
    ],
)
def test_oversized_numbers_are_not_evaluated(expression):
    assert not wb.verify(expression, 2, seconds=0.4)


def test_oversized_number_is_abbreviated():
    assert wb.verify(x, 3 * 10**5000).steps[1] == "the right side is ≈3.00000E+5000"


def test_a_large_counterexample_shows_one_entry():
    left = np.arange(900).reshape(30, 30)
    steps = "in the entry (0, 1):", "the left side is 1", "the right side is 30"
    assert wb.verify(left, left.T).steps == steps


def test_nonterminating_completion_times_out_in_a_worker_thread():
    braid = [Eq(A * B * A, B * A * B)]
    determinant = sympy.Determinant(A * B + B) - sympy.Determinant(B * A + B)
    verdicts = []

    def run_verification():
        verdicts.append(wb.verify(sympy.sin(determinant), 0, braid, seconds=0.4))

    thread = threading.Thread(target=run_verification, daemon=True)
    thread.start()
    thread.join(120)
    assert [verdict.status for verdict in verdicts] == ["undecided"]


def test_a_verdict_prints_as_text_and_as_latex():
    verdict = wb.verify(*matrix_cases.TRUE["woodbury"])
    assert "(C.I + V*A.I*U).I*V*A.I = C*V*(A + U*C*V).I" in repr(verdict)
    assert r"C^{-1} + V A^{-1} U" in verdict._repr_latex_()


def test_a_proof_by_parts_shows_its_boundary_terms():
    verdict = wb.verify(*integral_cases.TRUE["weight"])
    assert verdict.steps[0].endswith("is -f(0)**2/2 + E*f(1)**2/2")


def test_symbol_names_are_escaped_in_latex():
    latex = wb.verify(sympy.Symbol(r"$\href{a}{b}"), 0)._repr_latex_()
    assert r"\href" not in latex
    assert latex.count("$") - latex.count(r"\$") == 2


def test_verdicts_combine_to_the_weakest():
    proved, refuted, undecided = wb.verify(x, x), wb.verify(x, 1), wb.verify(sympy.oo, sympy.oo)
    pairs = proved & proved, proved & undecided, undecided & refuted
    assert [verdict.status for verdict in pairs] == ["proved", "undecided", "refuted"]
