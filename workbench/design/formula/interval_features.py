"""K ≈ ZZ' for a subspace whose one spline variable has outliers, clusters or a wide domain."""

from typing import cast

import numpy as np
from scipy import linalg

from workbench.core.inputs import Array
from workbench.design.formula.marginals import SplinePart
from workbench.design.formula.subspace import Subspace
from workbench.numeric.bernoulli_root import (
    compute_remainder,
    compute_remainder_matrix,
    evaluate_kernel_root,
)

_MAX_FULL_KNOT_COUNT = 150
_INITIAL_KNOT_COUNT = 64


class IntervalFeatures:
    """A low-rank factorisation from the explicit square root of the spline part's kernel."""

    def __init__(self, subspace: Subspace, points: Array, spline: SplinePart) -> None:
        self.points, self._index = points, subspace.parts.index(spline)
        self.set_parts(subspace)
        self.columns, self.residual_diagonal = (
            np.zeros((len(points), 0)),
            subspace.compute_diagonal(points),
        )
        self._knots = np.array([0.0, 1.0])
        self._knot_basis: Array | None = None  # of the root's rows at the knots
        self._singular_basis: Array | None = None  # of the leading right singular vectors

    @property
    def rank(self) -> int:
        return self.columns.shape[1]

    def set_parts(self, subspace: Subspace) -> None:
        """Evaluate the parts of `subspace`, which may be derivatives of the original ones."""
        self._spline = cast(SplinePart, subspace.parts[self._index])
        self._other_parts = [
            (j, part) for j, part in enumerate(subspace.parts) if not isinstance(part, SplinePart)
        ]

    def increase_rank(self, max_new_columns: int) -> None:
        """Add knots, and keep up to `max_new_columns` more columns."""
        max_rank = min(self.rank + max_new_columns, len(self.points))
        is_complete = not self._add_knots(max_new_columns)
        at_knots = evaluate_kernel_root(self._knots, self._knots, self._spline.order)
        self._knot_basis, self._singular_basis = linalg.qr(at_knots.T, mode="economic")[0], None
        self.columns, self.residual_diagonal = self.evaluate_features(self.points)
        if self.rank > max_rank:
            self._singular_basis = linalg.svd(self.columns, full_matrices=False)[2][:max_rank].T
            is_complete &= max_rank == len(self.points)
            self.columns, self.residual_diagonal = self.evaluate_features(self.points)
        if is_complete:
            self.residual_diagonal[:] = 0

    def evaluate_features(self, points: Array) -> tuple[Array, Array]:
        """Return Z and the diagonal of K − ZZ' at `points`."""
        spline, factors = self._spline, self._compute_other_factors(points)
        values, rows = np.unique(points[:, self._index], return_inverse=True)
        arguments = spline.normalise_points(values), self._knots, spline.order, spline.deriv
        root, residuals = _project_rows(evaluate_kernel_root(*arguments), self._knot_basis)
        diagonal = np.einsum("ij,ij->i", residuals, residuals) + compute_remainder(*arguments)
        diagonal = diagonal[rows] * (factors**2).sum(axis=1)
        columns, truncated = _project_rows(
            _multiply_rows(factors, root[rows]), self._singular_basis
        )
        return columns, diagonal + np.einsum("ij,ij->i", truncated, truncated)

    def compute_remainder_matrix(self, points: Array) -> Array:
        """Return K − ZZ' at `points`, without forming K, whose rounding error may exceed it."""
        spline, factors = self._spline, self._compute_other_factors(points)
        values = points[:, self._index]
        arguments = spline.normalise_points(values), self._knots, spline.order, spline.deriv
        root, residuals = _project_rows(evaluate_kernel_root(*arguments), self._knot_basis)
        matrix = residuals @ residuals.T + compute_remainder_matrix(*arguments)
        truncated = _project_rows(_multiply_rows(factors, root), self._singular_basis)[1]
        return matrix * (factors @ factors.T) + truncated @ truncated.T

    def _compute_other_factors(self, points: Array) -> Array:
        """Return the root of the other parts' kernel, times the scale of the spline's root."""
        spline, factors = self._spline, np.ones((len(points), 1))
        for j, part in self._other_parts:
            factors = _multiply_rows(factors, part.compute_root(points[:, j]))
        return factors * (spline.unit * np.ptp(spline.endpoints)) ** (
            spline.order - spline.deriv - 0.5
        )

    def _add_knots(self, max_new_columns: int) -> bool:
        """Add every value as a knot if there are few, else those with the largest remainder.

        Return whether any value is still not a knot.
        """
        values = np.unique(self._spline.normalise_points(self.points[:, self._index]))
        if len(values) <= _MAX_FULL_KNOT_COUNT:
            self._knots = np.union1d(self._knots, values)
            return False
        knot_count = max(
            len(self._knots) + min(len(self._knots), max_new_columns), _INITIAL_KNOT_COUNT
        )
        if not self.rank:
            quantiles = np.linspace(0, 1, _INITIAL_KNOT_COUNT // 3)
            self._knots = np.union1d(self._knots, np.quantile(values, quantiles, method="nearest"))
        while len(self._knots) < knot_count:
            remainder = compute_remainder(values, self._knots, self._spline.order)
            if not remainder.any():
                break
            intervals = self._knots.searchsorted(values)
            totals = np.bincount(intervals, remainder)
            maxima = np.zeros(len(totals))
            np.maximum.at(maxima, intervals, remainder)
            is_pivot = (remainder == maxima[intervals]) & (totals[intervals] > totals.max() / 4)
            pivots = values[is_pivot][: knot_count - len(self._knots)]
            self._knots = np.union1d(self._knots, pivots)
        return not np.isin(values, self._knots).all()


def _multiply_rows(left: Array, right: Array) -> Array:
    """The Kronecker product of each pair of rows."""
    product = left[:, :, None] * right[:, None, :]
    return product.reshape(len(left), left.shape[1] * right.shape[1])


def _project_rows(matrix: Array, basis: Array | None) -> tuple[Array, Array]:
    """The rows' coordinates in an orthonormal `basis`, if any, and their residuals."""
    if basis is None:
        return matrix, matrix[:, :0]
    coordinates = matrix @ basis
    matrix -= coordinates @ basis.T
    return coordinates, matrix
