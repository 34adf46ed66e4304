"""Identities between matrices of any size: a certificate, or a small exact counterexample."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from math import prod

import sympy

from workbench.core.timeout import run_with_timeout
from workbench.proofs import scalars
from workbench.proofs.balls import is_nonzero_number
from workbench.proofs.determinants import prove_determinant_identity
from workbench.proofs.domains import find_domain_violation
from workbench.proofs.examples import generate_examples, list_matrix_sizes
from workbench.proofs.instances import ExactEvaluator, list_entries, to_sympy_scalar, to_sympy_value
from workbench.proofs.prover import RewritingProver
from workbench.proofs.statement import Statement, has_matrices, is_matrix, require_sizes
from workbench.proofs.verdict import ProofLine, Verdict, format_line
from workbench.proofs.zeros import (
    SYMPY_FAILURES,
    Point,
    create_zero_equations,
    eliminate_symbols,
    is_zero_under_hypotheses,
)

INITIAL_ATTEMPT_COUNT = 6
EXTENDED_ATTEMPT_COUNT = 1500
MAX_ENTRYWISE_SIZE = 12
MAX_PRINTED_ENTRIES = 400  # of one side in a refutation


def decide_statement(statement: Statement, seconds: float) -> Verdict:
    """The verdict on a statement that contains matrices.

    A proof counts only if the checker confirms it, and some matrices satisfy the hypotheses.
    """
    original, statement = statement, statement.substitute_values(_solve_size_equations(statement))
    matrix_sizes = list_matrix_sizes(statement.expression_tree)
    require_sizes(matrix_sizes)
    has_numeric_sizes = all(size.is_Integer for size in matrix_sizes)
    find_proof: Callable[[], Verdict | None]
    if has_numeric_sizes and not statement.expression_tree.has(sympy.MatrixSymbol):
        find_proof = partial(_prove_entrywise, statement)
    elif (prover := run_with_timeout(seconds / 2, lambda: RewritingProver(statement))) is None:
        return Verdict("undecided", steps=("the expressions are too long to multiply out",))
    else:
        find_proof = partial(_prove_by_rewriting, prover, statement)
    search = _MatrixCounterexampleSearch(statement, original)
    run_with_timeout(seconds / 5, lambda: search.test_examples(INITIAL_ATTEMPT_COUNT))
    proof = run_with_timeout(seconds / 10, find_proof) if search.refutation is None else None
    if search.refutation is None and not (proof and search.witness_count):
        run_with_timeout(
            seconds / 4, lambda: search.test_examples(EXTENDED_ATTEMPT_COUNT, bool(proof))
        )
    if search.refutation is not None:
        return search.refutation
    if not search.witness_count:
        reason = "no matrices were found that meet the hypotheses and have the inverses written"
        return Verdict("undecided", steps=(reason,))
    if not proof and has_numeric_sizes and max(matrix_sizes) <= MAX_ENTRYWISE_SIZE:
        proof = run_with_timeout(seconds / 4, lambda: _prove_entrywise(statement))
    if proof := proof or run_with_timeout(seconds / 2, find_proof):
        return replace(
            proof,
            scope=_describe_scope(statement),
            assumptions=(*_describe_assumptions(original), *proof.assumptions),
            is_general=bool(_get_size_symbols(statement)),
        )
    agreement = f"the sides agree at {search.witness_count} exact instances"
    return Verdict("undecided", steps=(agreement, "rewriting found no proof within its budget"))


def _get_size_symbols(statement: Statement) -> set[sympy.Symbol]:
    return set(sympy.Tuple(*list_matrix_sizes(statement.expression_tree)).free_symbols)


def _describe_scope(statement: Statement) -> str:
    if size_symbols := _get_size_symbols(statement):
        return f"every size {', '.join(sorted(map(str, size_symbols)))}"
    return "these sizes" if statement.expression_tree.free_symbols else "this instance"


def _describe_assumptions(statement: Statement) -> Iterator[ProofLine]:
    sides = statement.lhs, statement.rhs
    yield from scalars.describe_assumptions(sides, statement.given, _get_size_symbols(statement))
    inverted = {p.base for p in statement.expression_tree.atoms(sympy.MatPow) if p.exp.is_negative}
    for matrix in sympy.ordered(inverted):
        if not (isinstance(matrix, sympy.Transpose) and matrix.arg in inverted):
            yield format_line(matrix, " is invertible")


def _solve_size_equations(statement: Statement) -> Point:
    """The substitution that eliminates equations between sizes, such as p + q = n."""
    equalities = [g for g in statement.given if isinstance(g, sympy.Eq) and not has_matrices(g)]
    zeros = [g.lhs - g.rhs for g in equalities if g.free_symbols <= _get_size_symbols(statement)]
    return eliminate_symbols(zeros)[0]


def _prove_by_rewriting(prover: RewritingProver, statement: Statement) -> Verdict | None:
    return prover.find_proof() or prove_determinant_identity(statement)


def _prove_entrywise(statement: Statement) -> Verdict | None:
    """A proof for each entry of a claim about matrices of numeric sizes."""
    point: Point = {s: s for s in statement.expression_tree.free_symbols}
    for matrix in statement.expression_tree.atoms(sympy.MatrixSymbol):
        point[matrix] = sympy.ImmutableMatrix(*matrix.shape, lambda *_: sympy.Dummy())
    with suppress(*SYMPY_FAILURES):
        evaluator = ExactEvaluator(point)
        equalities = [g for g in statement.given if isinstance(g, sympy.Eq)]
        given = [g for g in statement.given if g not in equalities and not has_matrices(g)]
        given += create_zero_equations(
            to_sympy_scalar(d) for g in equalities for d in evaluator.evaluate_difference(*g.args)
        )
        differences = evaluator.evaluate_difference(statement.lhs, statement.rhs)
        if all(
            is_zero_under_hypotheses(to_sympy_scalar(difference), given)
            for difference in differences
        ):
            return Verdict("proved", steps=("each entry of the difference reduces to 0",))
    return None


class _MatrixCounterexampleSearch:
    """Tests a claim on exact matrices. Results are attributes, so that a timeout preserves them."""

    def __init__(self, statement: Statement, original: Statement) -> None:
        self.statement, self.original = statement, original
        self.witness_count = 0
        self.refutation: Verdict | None = None

    def test_examples(self, attempt_count: int, stops_at_witness: bool = False) -> None:
        lhs, rhs = self.statement.lhs, self.statement.rhs
        is_constant = not self.statement.expression_tree.free_symbols
        attempts = islice(generate_examples(self.statement), 1 if is_constant else attempt_count)
        for point in (point for point in attempts if point is not None):
            with suppress(*SYMPY_FAILURES):
                evaluator = ExactEvaluator(point)
                is_different = evaluator.are_different(lhs, rhs)
                needs_check = is_different or not self.witness_count
                if needs_check and find_domain_violation(self.statement, point):
                    continue
                if is_different:
                    self.refutation = self._build_refutation(
                        evaluator, self._restore_symbols(point)
                    )
                    return
                self.witness_count += evaluator.is_defined(lhs)
                if stops_at_witness and self.witness_count:
                    return

    def _build_refutation(self, evaluator: ExactEvaluator, point: Point) -> Verdict:
        lhs, rhs = self.statement.lhs, self.statement.rhs
        if not is_matrix(lhs) or prod(evaluator.evaluate_shape(lhs)) <= MAX_PRINTED_ENTRIES:
            return scalars.create_refutation(
                to_sympy_value(evaluator(lhs)), to_sympy_value(evaluator(rhs)), point
            )
        differences = map(to_sympy_scalar, evaluator.evaluate_difference(lhs, rhs))
        index = next(k for k, difference in enumerate(differences) if is_nonzero_number(difference))
        left, right = (to_sympy_scalar(list_entries(evaluator(side))[index]) for side in (lhs, rhs))
        verdict = scalars.create_refutation(left, right, point)
        heading = f"in the entry {divmod(index, evaluator.evaluate_shape(lhs)[1])}:"
        return replace(verdict, steps=(heading, *verdict.steps))

    def _restore_symbols(self, point: Point) -> Point:
        """`point` in the symbols of `original`, whose size equations were eliminated."""
        matrices_by_name = {k.name: to_sympy_value(v) for k, v in point.items() if is_matrix(k)}
        restored = {k: to_sympy_value(v) for k, v in point.items() if not is_matrix(k)}
        for matrix in sympy.ordered(self.original.expression_tree.atoms(sympy.MatrixSymbol)):
            restored[matrix] = matrices_by_name[matrix.name]
            axes = zip(matrix.shape, restored[matrix].shape, strict=True)
            restored |= {size: sympy.S(value) for size, value in axes if size.is_Symbol}
        eliminated = _solve_size_equations(self.original)
        return {size: value.xreplace(restored) for size, value in eliminated.items()} | restored
