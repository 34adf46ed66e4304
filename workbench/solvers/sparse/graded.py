"""Henderson's equations for smooth terms whose singular values span many orders of magnitude.

Cholesky's method is accurate for a matrix that is well conditioned after diagonal scaling. So each
smooth term's columns are projected off the fixed effects and rotated to their singular vectors.
Neither step changes the fit or the restricted likelihood. Where several terms share a large
direction, the rotation has to span them all, and so depends on their variances.
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import linalg

from workbench.core.arithmetic import FLOAT64
from workbench.core.inputs import Array
from workbench.solvers.sparse.henderson import HendersonEquations, RandomEffectDesign
from workbench.solvers.sparse.solution import HendersonSolution


class GradedEquations(HendersonEquations):
    """`min_traces` are lower bounds on `reference_traces`, from each term's rounding error.

    A reference trace is tr K of a cubic spline on uniform points with a similar median eigenvalue.
    """

    _unmerged: Self | None = None  # these two are set by `merge_smooths`
    _merge_transform: Array | None = None

    def __init__(
        self,
        y: Array,
        fixed: Array,
        terms: Sequence[RandomEffectDesign],
        weights: Array,
        smooth_widths: Sequence[int],
        min_traces: Sequence[float],
    ) -> None:
        fixed_count, roots = fixed.shape[1] - sum(smooth_widths), np.sqrt(weights)[:, None]
        unpenalised, penalised = np.hsplit(fixed * roots, [fixed_count])
        basis, triangle = linalg.qr(unpenalised, mode="economic")
        self._regression = linalg.solve_triangular(triangle, basis.T @ penalised)
        penalised -= unpenalised @ self._regression
        self._rotations: list[Array] = []
        self.reference_traces: list[float] = []
        blocks = np.hsplit(penalised, np.cumsum(smooth_widths[:-1], dtype=int))
        for block, min_trace in zip(blocks, min_traces, strict=True):
            values, rotation = _compute_right_svd(block)
            median = max(len(values) // 2 - 1, 0)
            trace = min(values[median] ** 2 * (median + 1) ** 4, values @ values)
            self._rotations.append(rotation)
            self.reference_traces.append(max(float(trace), min_trace))
        super().__init__(y, fixed, terms, weights, FLOAT64, smooth_widths)

    def transform_rows(
        self, fixed: Array, terms: Sequence[RandomEffectDesign]
    ) -> tuple[Array, list[RandomEffectDesign]]:
        transformed, terms = super().transform_rows(fixed, terms)
        transformed[:, self.p :] -= fixed[:, : self.p] @ self._regression
        for span, rotation in zip(self.smooth_slices, self._rotations, strict=True):
            transformed[:, span] = transformed[:, span] @ rotation
        if self._merge_transform is not None:
            transformed[:, self.p :] = transformed[:, self.p :] @ self._merge_transform
        return transformed, terms

    def merge_smooths(self, scales: Array) -> tuple[Self, Array]:
        """Scale the smooth terms' columns and rotate them jointly. Also return the rotation."""
        p, merged = self.p, copy.copy(self)
        scaled = self.fixed[:, p:] * scales * np.sqrt(self.weights)[:, None]
        rotation = _compute_right_svd(scaled)[1]
        merged._unmerged, merged._merge_transform = self, scales[:, None] * rotation
        merged.fixed, merged.right_hand_sides = self.fixed.copy(), self.right_hand_sides.copy()
        merged.fixed[:, p:] = self.fixed[:, p:] @ merged._merge_transform
        merged.right_hand_sides[:, p:-1] = self.right_hand_sides[:, p:-1] @ merged._merge_transform
        weighted = merged.fixed * self.weights[:, None]
        merged.gram, merged.moment = weighted.T @ merged.fixed, self.y @ weighted
        return merged, rotation


class _MergedSolution(HendersonSolution):
    """A solution whose `equations` have the smooth terms' Λ in their jointly rotated columns."""

    def __init__(self, equations: GradedEquations, factors: Sequence[Array]) -> None:
        term_count = len(equations.terms)
        scales = np.repeat(np.ravel(factors[term_count:]), equations.smooth_widths)
        merged, self._rotation = equations.merge_smooths(scales)
        super().__init__(
            merged, [*factors[:term_count], *[np.ones((1, 1))] * len(equations.smooth_widths)]
        )
        self.factors = factors

    def compute_gradients(self, is_restricted: bool) -> list[tuple[Array, Array]]:
        equations, rotation = self.equations, self._rotation
        p, term_count = equations.p, len(equations.terms)
        dfs = np.r_[np.zeros(p), 1 - (rotation @ self._inverse[p:, p:] * rotation).sum(axis=1)]
        coefficients = np.r_[np.zeros(p), rotation @ self._v[p:]]
        gradients = super().compute_gradients(is_restricted)[:term_count]
        for span, factor in zip(equations.smooth_slices, self.factors[term_count:], strict=True):
            rate = 2 / factor if factor else factor
            gradients.append((rate * dfs[span].sum(), -rate * (coefficients[span] ** 2).sum()))
        return gradients

    def solve_at_factors(self, factors: Sequence[Array]) -> HendersonSolution:
        try:
            return solve_equations(self.equations, factors)
        except np.linalg.LinAlgError:
            return self


def solve_equations(equations: HendersonEquations, factors: Sequence[Array]) -> HendersonSolution:
    """Solve at `factors`; merge the smooth terms of graded equations if precision is lost."""
    equations = get_unmerged_equations(equations)
    try:
        return HendersonSolution(equations, factors)
    except np.linalg.LinAlgError:
        if not isinstance(equations, GradedEquations) or len(equations.smooth_slices) < 2:
            raise
        return _MergedSolution(equations, factors)


def get_unmerged_equations(equations: HendersonEquations) -> HendersonEquations:
    """Return the equations that are valid at all variances, given those of a solution."""
    return (isinstance(equations, GradedEquations) and equations._unmerged) or equations


def get_reference_traces(equations: HendersonEquations) -> list[float]:
    """Return each smooth term's trace; a search bounds its product with the variance."""
    if isinstance(equations, GradedEquations):
        return equations.reference_traces
    return [equations.gram.diagonal()[span].sum() for span in equations.smooth_slices]


def _compute_right_svd(matrix: Array) -> tuple[Array, Array]:
    """The singular values, and a square matrix whose columns are the right singular vectors."""
    _, values, vectors = linalg.svd(linalg.qr(matrix, mode="raw", check_finite=False)[1])
    return values, vectors.T
