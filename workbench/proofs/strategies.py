"""The `ProofStrategy` protocol, and the three provers of `wb.verify` that implement it."""

from dataclasses import replace
from typing import Protocol

import sympy
from sympy.core.function import AppliedUndef

from workbench.proofs import integrals, matrices, node_types, scalars
from workbench.proofs.instances import ExactEvaluator, to_sympy_scalar
from workbench.proofs.points import instantiate_expression, is_relation_satisfied
from workbench.proofs.statement import Statement, has_matrices
from workbench.proofs.trials import FunctionTrials
from workbench.proofs.verdict import Verdict
from workbench.proofs.zeros import Point


class ProofStrategy(Protocol):
    """A prover for one class of statements.

    The driver in verify.py checks node types and domains before `find_proof`, and checks every
    counterexample afterwards with `satisfies_hypothesis` and `evaluate_differences`.
    """

    @property
    def supported_node_types(self) -> node_types.NodeTypes:
        """The SymPy classes that may occur in a statement passed to `find_proof`."""

    def accepts_statement(self, statement: Statement) -> bool:
        """Whether this strategy applies, given that no earlier one in `STRATEGIES` does."""

    def find_proof(self, statement: Statement, seconds: float) -> Verdict:
        """A proof, a candidate refutation, or "undecided" after about `seconds` of CPU time."""

    def satisfies_hypothesis(
        self, statement: Statement, hypothesis: sympy.Basic, point: Point
    ) -> bool:
        """Whether `hypothesis`, an element of `statement.given`, provably holds at `point`."""

    def evaluate_differences(self, statement: Statement, point: Point) -> list[sympy.Expr]:
        """The entries of lhs − rhs at `point`."""


class MatrixStrategy:
    """Statements that contain matrices. A proof is general if a matrix size is symbolic."""

    supported_node_types = node_types.MATRIX_NODE_TYPES

    def accepts_statement(self, statement: Statement) -> bool:
        return has_matrices(statement.expression_tree)

    def find_proof(self, statement: Statement, seconds: float) -> Verdict:
        return matrices.decide_statement(statement, seconds)

    def satisfies_hypothesis(
        self, statement: Statement, hypothesis: sympy.Basic, point: Point
    ) -> bool:
        # The evaluator substitutes one value for a universally quantified variable.
        is_quantified = FunctionTrials(statement).quantified_variables.get(hypothesis)
        return not is_quantified and ExactEvaluator(point).satisfies_hypothesis(hypothesis)

    def evaluate_differences(self, statement: Statement, point: Point) -> list[sympy.Expr]:
        differences = ExactEvaluator(point).evaluate_difference(statement.lhs, statement.rhs)
        return [*map(to_sympy_scalar, differences)]


class ScalarStrategy:
    """Statements about scalars. A proof is general if a side has a free symbol."""

    supported_node_types = node_types.SCALAR_NODE_TYPES

    def accepts_statement(self, statement: Statement) -> bool:
        return True

    def find_proof(self, statement: Statement, seconds: float) -> Verdict:
        verdict = scalars.decide_statement(statement, seconds)
        has_symbols = bool(sympy.Tuple(statement.lhs, statement.rhs).free_symbols)
        return replace(verdict, is_general=bool(verdict) and has_symbols)

    def satisfies_hypothesis(
        self, statement: Statement, hypothesis: sympy.Basic, point: Point
    ) -> bool:
        return is_relation_satisfied(
            hypothesis, {k: v for k, v in point.items() if isinstance(k, sympy.Basic)}
        )

    def evaluate_differences(self, statement: Statement, point: Point) -> list[sympy.Expr]:
        return [
            instantiate_expression(statement.lhs, point)
            - instantiate_expression(statement.rhs, point)
        ]


class IntegralStrategy(ScalarStrategy):
    """Scalar statements in unknown functions. A proof covers all smooth ones, so it is general."""

    supported_node_types = node_types.INTEGRAL_NODE_TYPES

    def accepts_statement(self, statement: Statement) -> bool:
        return bool(statement.expression_tree.has(AppliedUndef))

    def find_proof(self, statement: Statement, seconds: float) -> Verdict:
        verdict = integrals.decide_statement(statement, seconds)
        return replace(verdict, is_general=bool(verdict))

    def satisfies_hypothesis(
        self, statement: Statement, hypothesis: sympy.Basic, point: Point
    ) -> bool:
        if hypothesis.has(AppliedUndef):
            return FunctionTrials(statement).satisfies_hypothesis(hypothesis, point)
        return super().satisfies_hypothesis(statement, hypothesis, point)


STRATEGIES: tuple[ProofStrategy, ...] = (MatrixStrategy(), IntegralStrategy(), ScalarStrategy())


def select_strategy(statement: Statement) -> ProofStrategy:
    return next(strategy for strategy in STRATEGIES if strategy.accepts_statement(statement))
