"""The check that every counterexample of `wb.verify` passes before it is returned."""

from collections.abc import Iterator
from contextlib import suppress

import sympy
from sympy.concrete.expr_with_limits import ExprWithLimits
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement

from workbench.proofs.balls import is_nonzero_number
from workbench.proofs.domains import find_domain_violation
from workbench.proofs.examples import list_matrix_sizes
from workbench.proofs.instances import ExactEvaluator
from workbench.proofs.statement import Statement, is_matrix
from workbench.proofs.strategies import select_strategy
from workbench.proofs.trusted import find_bound_variables
from workbench.proofs.verdict import ProofLine, format_line
from workbench.proofs.zeros import SYMPY_FAILURES, Point


def find_counterexample_errors(statement: Statement, point: Point) -> list[ProofLine]:
    """Why `point` does not refute `statement`, or an empty list if it does.

    A counterexample is in the domain of the statement, satisfies every hypothesis, and gives
    the sides different values. The check reads nothing from the search but `point`.
    """
    for hypothesis in _iterate_quantified_hypotheses(statement):
        return [
            format_line("the claim fails if ", hypothesis, " is meant at one index only"),
            format_line("for all indices use an assumption, as in IndexedBase('w', positive=True)"),
        ]
    with suppress(*SYMPY_FAILURES):
        if error := _find_first_error(statement, point):
            return [format_line("a candidate counterexample was rejected: ", error)]
        return []
    return [format_line("a candidate counterexample was rejected: the claim has no value there")]


def _find_first_error(statement: Statement, point: Point) -> ProofLine | None:
    for matrix in filter(is_matrix, point):
        if ExactEvaluator(point).evaluate_shape(matrix) != point[matrix].shape:
            return format_line(matrix, " must have the shape ", matrix.shape)
    if violation := find_domain_violation(statement, point):
        return violation
    strategy = select_strategy(statement)
    for hypothesis in statement.given:
        if not strategy.satisfies_hypothesis(statement, hypothesis, point):
            return format_line("the hypothesis ", hypothesis, " must hold")
    if not any(map(is_nonzero_number, strategy.evaluate_differences(statement, point))):
        return format_line("the sides must differ")
    return None


def _iterate_quantified_hypotheses(statement: Statement) -> Iterator[sympy.Basic]:
    """The hypotheses that may be meant for every value of an index, as wᵢ > 0 is.

    A counterexample satisfies them at one value. The strategy checks those on unknown functions.
    """
    claim, whole = sympy.Tuple(statement.lhs, statement.rhs), statement.expression_tree
    limits = [limit[1:] for node in whole.atoms(ExprWithLimits) for limit in node.limits]
    constants = sympy.Tuple(*limits, *list_matrix_sizes(whole)).free_symbols
    indices = [entry.indices for entry in whole.atoms(sympy.Indexed, MatrixElement)]
    index_symbols = sympy.Tuple(*indices).free_symbols - constants
    bound_names = {v.name for v in find_bound_variables(claim)} - set(map(str, claim.free_symbols))
    for hypothesis in statement.given:
        has_entries = hypothesis.has(sympy.Indexed, MatrixElement)
        if not hypothesis.has(AppliedUndef) and any(
            str(symbol) in bound_names or (has_entries and symbol in index_symbols)
            for symbol in hypothesis.free_symbols
        ):
            yield hypothesis
