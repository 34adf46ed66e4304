"""REML and GCV from the covariance M = I + Σ θ_k K_k of the contrasts, in float64.

This is the model of Henderson's equations with the fixed effects projected out. It is the faster
form for few rows or columns, and it has the dense P = M⁻¹ that the gradient of GCV needs.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg

from workbench.core.arithmetic import FLOAT64
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.numeric.average_information import CriterionEvaluation
from workbench.numeric.criteria import compute_gcv, compute_reml, compute_reml_derivative
from workbench.numeric.linalg import PositiveDefiniteMatrix
from workbench.numeric.sparse_cholesky import require_accurate_pivots
from workbench.solvers.sparse.graded import GradedEquations
from workbench.solvers.sparse.henderson import HendersonEquations

MAX_CELLS = 250_000_000
# GCV's linear penalty on a variance, in units of the error variance of one level's mean.
_VARIANCE_PENALTY = 1e-9


class CriterionPoint(NamedTuple):
    """A criterion on the scale of −2 log likelihood, with its gradient for each Λ."""

    factors: list[Array]
    value: float
    gradients: list[Array]
    logdet_gradients: list[Array]


def evaluate_at_factors(
    criterion: Callable[[Array], CriterionEvaluation], factors: list[Array]
) -> CriterionPoint:
    """Evaluate a criterion of `ContrastCriteria` at the factors Λ."""
    return convert_score_to_point(
        criterion(np.concatenate([(f @ f.T).ravel() for f in factors])), factors
    )


def convert_score_to_point(score: CriterionEvaluation, factors: list[Array]) -> CriterionPoint:
    """Convert the gradients of `score` from the entries of ΛΛ' to those of Λ."""

    def apply_chain_rule(gradient: Array) -> list[Array]:
        entries = iter(gradient)
        blocks = (np.fromiter(entries, float, f.size).reshape(f.shape) for f in factors)
        return [(block + block.T) @ f for block, f in zip(blocks, factors, strict=True)]

    return CriterionPoint(
        factors,
        score.value,
        apply_chain_rule(score.gradient),
        apply_chain_rule(score.logdet_gradient),
    )


class ContrastCriteria:
    """The criteria take the entries θ of every ΛΛ', in one flat array."""

    def __init__(self, equations: HendersonEquations) -> None:
        self.n, self.dof = equations.n, equations.n - equations.p
        self._equations = equations
        # The order of the matrix M.
        self.order = min(self.dof, sum(equations.smooth_widths) + equations.effect_count + 1)
        sizes = [
            np.eye(t.columns.shape[1]).ravel() * self.n / t.level_count for t in equations.terms
        ]
        self._penalty_weights = (
            np.concatenate([*sizes, np.zeros(len(equations.smooth_widths))]) * _VARIANCE_PENALTY
        )
        self._parameter_count = len(self._penalty_weights)
        # The cost of one iteration, as `HendersonEquations.cost`, includes the amortised rotation.
        self._column_count = len(equations.gram) + equations.effect_count + 1
        rotation = self.n * self._column_count * (self.order + 100) / 200
        self.cost = (self.order / 20 + 2 * self._parameter_count) * self.order**2 + rotation

    def evaluate_reml(self, variances: Array) -> CriterionEvaluation:
        matrix, inverse, c, kernel_products = self._solve_contrasts(variances)
        z, kernels = self._rotated_system
        quadratic, decreases, traces = z @ c, kernel_products @ c, kernels @ inverse.ravel()
        information = (
            kernel_products @ inverse @ kernel_products.T
            - decreases * decreases[:, None] / quadratic
        )
        value = float(compute_reml(matrix.compute_logdet(), quadratic, self.dof))
        gradient = compute_reml_derivative(traces, -decreases, quadratic, self.dof)
        return CriterionEvaluation(
            variances, value, gradient, self.dof / quadratic * information, traces
        )

    def evaluate_gcv(self, variances: Array) -> CriterionEvaluation:
        """Return n log V, from RSS = |Pz|² and n − df = tr P, where dP = −P dM P.

        V often decreases monotonically as a random term's variance tends to infinity, where float64
        fails. A small linear penalty stops it where the effects are practically unshrunk.
        """
        _, inverse, c, kernel_products = self._solve_contrasts(variances)
        kernels, kernel_products = self._rotated_system[1], kernel_products @ inverse
        rss = c @ c
        decreases = kernel_products @ c
        residual_df = inverse.trace() + self.dof - len(c)
        information = (
            2
            * self.n
            / rss
            * (kernel_products @ kernel_products.T - decreases * decreases[:, None] / rss)
        )
        value = self.n * np.log(compute_gcv(rss, self.n - residual_df, self.n))
        gradient = (
            2 * self.n * (kernels @ (inverse @ inverse.T).ravel() / residual_df - decreases / rss)
        )
        value, gradient = (
            value + self._penalty_weights @ variances,
            gradient + self._penalty_weights,
        )
        return CriterionEvaluation(
            variances, value, gradient, information, kernels @ inverse.ravel()
        )

    def _solve_contrasts(
        self, variances: Array
    ) -> tuple[PositiveDefiniteMatrix, Array, Array, Array]:
        """Return M, P, c = Pz, and a row Kc for each K."""
        z, kernels = self._rotated_system
        matrix = (variances @ kernels).reshape(len(z), -1)
        matrix.flat[:: len(z) + 1] = diagonal = matrix.diagonal() + 1
        definite = PositiveDefiniteMatrix(matrix, FLOAT64)
        require_accurate_pivots(diagonal, definite)
        inverse = definite.compute_inverse()
        c = inverse @ z
        return definite, inverse, c, (kernels.reshape(-1, len(z)) @ c).reshape(-1, len(z))

    @cached_property
    def _rotated_system(self) -> tuple[Array, Array]:
        """The contrasts z, and a flattened K per entry of each ΛΛ', without their zero rows."""
        equations, p = self._equations, self._equations.p
        width, parameter_count = len(equations.gram), self._parameter_count
        if max(self.n * self._column_count, (parameter_count + 4) * self.order**2) > MAX_CELLS:
            raise InputError(
                f"GCV for {self.n:,} rows and {self._column_count - 1:,} coefficients would exceed"
                f' the limit of {MAX_CELLS:,} cells: use lam="gml"'
            )
        columns = np.zeros((self.n, self._column_count), order="F")
        columns[:, :width], columns[:, -1] = equations.fixed, equations.y
        column_indices = equations.split_effects(width + np.arange(equations.effect_count))
        for term, indices in zip(equations.terms, column_indices, strict=True):
            np.put_along_axis(columns, indices[term.codes], term.columns, axis=1)
        columns *= np.sqrt(equations.weights)[:, None]
        if isinstance(equations, GradedEquations):
            rotated = self._rotate_graded(columns, equations)
        elif self.order == self.dof:  # any basis of the contrasts is valid
            rotated = linalg.qr(columns[:, :p], check_finite=False)[0][:, p:].T @ columns
        else:
            rotated = linalg.qr(columns, mode="raw", overwrite_a=True, check_finite=False)[1][p:]

        blocks = [[rotated[:, effect] for effect in indices.T] for indices in column_indices]
        blocks += [[rotated[:, span]] for span in equations.smooth_slices]
        kernels = np.empty((parameter_count, self.order, self.order))
        pairs = (pair for block in blocks for pair in product(block, repeat=2))
        for kernel, (left, right) in zip(kernels, pairs, strict=True):
            np.matmul(left, right.T, out=kernel)
        return rotated[:, -1].copy(), kernels.reshape(parameter_count, -1)

    def _rotate_graded(self, columns: Array, equations: GradedEquations) -> Array:
        """Sort the contrasts by decreasing variance, so that the scaled M is well conditioned."""
        p, scales = equations.p, np.full(self._column_count, self.n**-0.5)
        for span, trace in zip(equations.smooth_slices, equations.reference_traces, strict=True):
            scales[span] = trace**-0.5
        triangle = linalg.qr(columns, mode="raw", overwrite_a=True, check_finite=False)[1][p:]
        basis = linalg.qr((triangle * scales)[:, p:-1], pivoting=True)[0]
        return basis.T @ triangle
