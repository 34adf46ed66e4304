"""K ≈ ZZ' by a pivoted Cholesky factorisation that evaluates only the pivot columns of K."""

from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from workbench.core.inputs import Array
from workbench.numeric.linalg import solve_triangular, subtract_product

_RELATIVE_ROUNDING_ERROR = 1e-13  # of the entries of K, relative to the largest
_MAX_UNSAMPLED_CANDIDATES = 150


class PointKernel(Protocol):
    def compute_gram(self, left: Array, right: Array) -> Array: ...

    def compute_diagonal(self, points: Array) -> Array: ...


class LowRankFactorization(Protocol):
    """The interface of a low-rank factor Z, as `CholeskyFeatures` implements it."""

    points: Array
    columns: Array
    residual_diagonal: Array

    @property
    def rank(self) -> int: ...

    def increase_rank(self, max_count: int) -> None: ...

    def evaluate_features(self, points: Array) -> tuple[Array, Array]: ...


class CholeskyFeatures:
    """Z at distinct `points`, and `residual_diagonal` of K − ZZ' there. The rank starts at 0."""

    def __init__(self, kernel: PointKernel, points: Array) -> None:
        self.kernel, self.points = kernel, points
        self.columns, self.knots = np.zeros((len(points), 0)), np.zeros(0, int)
        self.residual_diagonal = kernel.compute_diagonal(points)
        self._zero_threshold = _RELATIVE_ROUNDING_ERROR * self.residual_diagonal.max()
        self._rng = np.random.default_rng(0)

    @property
    def rank(self) -> int:
        return len(self.knots)

    def increase_rank(self, max_count: int) -> None:
        """Add up to `max_count` columns: all that remain of a small K, else about rank/2.

        Candidates are sampled in proportion to `residual_diagonal`, which spreads them over the
        points.
        """
        candidates = np.flatnonzero(self.residual_diagonal > self._zero_threshold)
        min_pivot = self._zero_threshold
        if len(candidates) > _MAX_UNSAMPLED_CANDIDATES:
            residuals = self.residual_diagonal[candidates]
            sampled = self._rng.choice(
                candidates, max(self.rank // 2, 128), p=residuals / residuals.sum()
            )
            candidates = np.union1d(sampled, candidates[residuals.argmax()])
            min_pivot = max(
                min_pivot, 1e-5 * residuals.max()
            )  # a smaller pivot amplifies rounding error
        if len(candidates):
            candidate_rows, points = self.columns[candidates], self.points[candidates]
            block = self.kernel.compute_gram(points, points) - candidate_rows @ candidate_rows.T
            root, order, count, _ = lapack.dpstrf(block, min_pivot / 2, lower=True)
            count = min(count, max_count)
            knots = candidates[order[:count] - 1]
            if len(candidates) == len(self.points):
                new_columns = np.tril(root[:, :count])[order.argsort()]
            else:
                block = self.kernel.compute_gram(self.points, self.points[knots])
                subtract_product(block, self.columns, self.columns[knots].T)
                new_columns = solve_triangular(root[:count, :count], block.T).T
            self.columns = np.hstack([self.columns, new_columns])
            self.knots = np.append(self.knots, knots)
            self.residual_diagonal -= np.einsum("ij,ij->i", new_columns, new_columns)
            if count < max_count:  # the rejected candidates have residuals below min_pivot
                self.residual_diagonal[candidates] = self.residual_diagonal[candidates].clip(
                    max=min_pivot
                )
        self.residual_diagonal[self.residual_diagonal <= self._zero_threshold] = 0

    def evaluate_features(self, points: Array) -> tuple[Array, Array]:
        """Return Z and the diagonal of K − ZZ' at arbitrary `points`."""
        block = self.kernel.compute_gram(points, self.points[self.knots])
        columns = solve_triangular(self.columns[self.knots], block.T).T
        residuals = self.kernel.compute_diagonal(points) - np.einsum("ij,ij->i", columns, columns)
        return columns, residuals.clip(0)
