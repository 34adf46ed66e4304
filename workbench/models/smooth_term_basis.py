"""The low-rank basis of one penalised subspace of an ANOVA model, and its diagnostics."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.spatial import KDTree

from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.design.formula.interval_features import IntervalFeatures
from workbench.design.formula.marginals import Marginal, SplinePart
from workbench.design.formula.subspace import Subspace
from workbench.numeric.low_rank import CholeskyFeatures, LowRankFactorization

# On θ‖K − ZZ'‖ in the Frobenius norm, which approximates the norm of the fit's error over σ.
# For ungraded equations and the default starts; lower under 150 rows.
_MAX_CONCENTRATION = 20
_MAX_PRODUCT_CONCENTRATION = 100
# The factor by which the limit on θ tr K rises if Z is computed directly, not from K.
_ROOT_RANGE_FACTOR = 1e14


class SmoothTermBasis:
    """A penalised subspace at the observations."""

    def __init__(
        self, subspace: Subspace, marginals: Sequence[Marginal], points: Array, weights: Array
    ) -> None:
        self.name, points = subspace.name, points[:, subspace.variable_indices]
        self.point_indices = np.zeros(len(points), int)
        for column in points.T:  # much faster than np.unique along an axis
            keys = self.point_indices * len(points) + np.unique(column, return_inverse=True)[1]
            _, first, self.point_indices = np.unique(keys, return_index=True, return_inverse=True)
        pairs = zip(subspace.variable_indices, subspace.parts, strict=True)
        splines = {marginals[j]: part for j, part in pairs if isinstance(part, SplinePart)}
        threshold = _MAX_CONCENTRATION * min(1, (len(points) / 150) ** 0.5)
        self.concentrated_marginals = [m for m in splines if m.concentration > threshold]
        # One λ cannot fit both scales of a product of splines, in any precision.
        self.is_degenerate_product = len(splines) > 1 and any(
            marginal.concentration > _MAX_PRODUCT_CONCENTRATION for marginal in splines
        )
        spline = splines[self.concentrated_marginals[0]] if self.concentrated_marginals else None
        self.features: LowRankFactorization
        if spline and len(splines) == 1 and spline.has_bernoulli_kernel():
            self.features = IntervalFeatures(subspace, points[first], spline)
            range_factor = _ROOT_RANGE_FACTOR
        else:
            self.features, range_factor = CholeskyFeatures(subspace, points[first]), 1
        self.weights = np.bincount(self.point_indices, weights)
        self.trace = self.weights @ self.features.residual_diagonal
        self.min_trace = float(self.trace / range_factor)

    def build_resolution_error(self) -> InputError:
        marginal = max(self.concentrated_marginals, key=lambda marginal: marginal.concentration)
        name, (low, high) = marginal.name, marginal.domain
        return InputError(
            f"{self.name} cannot be resolved: values of {name} lie"
            f" {marginal.concentration:.1g} times closer than a uniform grid on its domain, from"
            f" {low:g} to {high:g}. Transform {name}, remove its outliers or narrow the domain"
        )

    def estimate_truncation_error(self, variance: float | Array) -> float:
        """Estimate θ‖K − ZZ'‖, assuming that K − ZZ' has the effective rank of Z."""
        return (
            variance
            * self.weights
            @ self.features.residual_diagonal
            / np.sqrt(self.features.rank or 1)
        )

    def has_residual_autocorrelation(self, residuals: Array) -> bool:
        """Whether residuals at adjacent values of one variable are significantly correlated."""
        if self.features.points.shape[1] > 1:
            return False
        sums = np.bincount(self.point_indices, residuals) / np.sqrt(self.weights)
        score = np.sqrt(len(sums)) * sums[1:] @ sums[:-1]  # N(0, 1) times their sum of squares
        return score > max(2, np.log10(len(sums))) * (sums @ sums)

    def compute_neighbour_score(self, residuals: Array) -> float:
        """A z-score for the correlation of residuals at points that are nearest in their ranks."""
        sums = np.bincount(self.point_indices, residuals) / np.sqrt(self.weights)
        ranks = [np.unique(column, return_inverse=True)[1] for column in self.features.points.T]
        points = np.column_stack([rank / rank.max() for rank in ranks])
        nearest = KDTree(points).query(points, 2)[1][:, 1]
        return np.sqrt(len(sums) / 2) * sums @ sums[nearest] / (sums @ sums)

    def compute_rough_factor(self) -> Array:
        """Return a Λ at which about half the columns are effectively unpenalised."""
        trailing_columns = self.features.columns[:, self.features.rank // 2 :]
        return np.array([[(self.weights @ trailing_columns**2).max() ** -0.5]])
