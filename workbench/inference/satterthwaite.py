"""Limits for a mixed model's estimates that allow for the error of its estimated variances.

Fixed effects take Satterthwaite's degrees of freedom from derivatives at the estimate. For a
prediction of random effects, the mean squared error is averaged over sigma points of the estimate,
which matches Kass and Steffey's correction to first order, and its variance among them gives the
degrees of freedom.
"""

from collections.abc import Callable

import numpy as np

from workbench.core.inputs import Array
from workbench.inference.variance_search import VarianceSearch
from workbench.solvers.sparse.contrasts import CriterionPoint

_STEP = 0.01  # in standard errors, for finite differences of the gradient
# Central differences, as weights by step in standard errors. Where a standard deviation is many
# times the standard error of a level's effect, cancellation requires the longer steps.
_SECOND_ORDER_STENCIL = {0.002: 1 / 0.004}
_FOURTH_ORDER_STENCIL = {0.05: 8 / 0.6, 0.1: -1 / 0.6}
_MAX_SECOND_ORDER_RATIO = 100
_MIN_IDENTIFIED_CURVATURE = 1e-5  # a well-determined coordinate has about 2
_MIN_CURVATURE = 1 / 16  # a flatter likelihood is not approximately quadratic


class _StandardizedCoordinates:
    """Coordinates about a minimum, in units of roughly one standard error.

    Each Λ of a random term changes by a triangular matrix on its principal axes, which
    excludes rotations. Those of smooth terms stay fixed.
    """

    def __init__(self, search: VarianceSearch, factors: list[Array]) -> None:
        self._centre: list[Array] = []
        self._directions: list[tuple[int, Array]] = []
        for i, factor in enumerate(factors):
            axes, sd, _ = np.linalg.svd(factor)
            self._centre.append(axes * sd)
            if i >= len(search.equations.terms):
                continue
            units = axes * np.sqrt(
                (sd**2 + search.effect_std_errors[i] ** 2) / (4 * search.level_counts[i])
            )
            for row, column in zip(*np.tril_indices(len(sd)), strict=True):
                self._directions.append((i, np.outer(units[:, row], np.arange(len(sd)) == column)))
        self.dimension = len(self._directions)

    def compute_factors(self, x: Array) -> list[Array]:
        point = list(self._centre)
        for step, (i, direction) in zip(x, self._directions, strict=True):
            point[i] = point[i] + step * direction
        return point

    def compute_gradient(self, point: CriterionPoint) -> Array:
        return np.array(
            [(point.gradients[i] * direction).sum() for i, direction in self._directions]
        )


class Satterthwaite:
    """Satterthwaite's approximation with the observed information, as in lmerTest.

    For a variance v(θ) with gradient g, and the Hessian H of −2 log likelihood at its minimum
    `factors`, 1/ν = g'H⁻¹g/v². With σ² profiled out, 1/ν has the further term 1/`search.dof`.
    """

    def __init__(self, search: VarianceSearch, factors: list[Array]) -> None:
        self._coordinates = coordinates = _StandardizedCoordinates(search, factors)
        self._residual_dof = search.dof
        ratio = max(
            abs(f).max() / noise for f, noise in zip(factors, search.effect_std_errors, strict=True)
        )
        is_well_conditioned = ratio <= _MAX_SECOND_ORDER_RATIO
        self._stencil = _SECOND_ORDER_STENCIL if is_well_conditioned else _FOURTH_ORDER_STENCIL
        hessian = self._compute_jacobian(
            lambda f: coordinates.compute_gradient(search.evaluate_criterion(f))
        )
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        is_identified = curvatures > _MIN_IDENTIFIED_CURVATURE
        self._inverse_root = axes[:, is_identified] / np.sqrt(curvatures[is_identified])

    def compute_inverse_dof(
        self, variance: Array, compute_variance: Callable[[list[Array]], Array]
    ) -> Array:
        """Return 1/ν for each entry of `variance`, which `compute_variance` gives at any Λ."""
        gradients = self._compute_jacobian(compute_variance) / np.where(variance > 0, variance, 1)
        return ((self._inverse_root.T @ gradients) ** 2).sum(axis=0) + 1 / self._residual_dof

    def _compute_jacobian(self, function: Callable[[list[Array]], Array]) -> Array:
        def compute_difference(x: Array) -> Array:
            compute_factors = self._coordinates.compute_factors
            return function(compute_factors(x)) - function(compute_factors(-x))

        return np.array(
            [
                sum(w * compute_difference(step * axis) for step, w in self._stencil.items())
                for axis in np.eye(self._coordinates.dimension)
            ]
        )


def compute_sigma_points(search: VarianceSearch, factors: list[Array]) -> list[list[list[Array]]]:
    """Return a pair of points, at ± one standard error, for each axis of the likelihood."""
    coordinates = _StandardizedCoordinates(search, factors)
    compute_factors, dimension = coordinates.compute_factors, coordinates.dimension
    points = [
        search.evaluate_criterion(compute_factors(step))
        for step in -_STEP * np.eye(dimension + 1, dimension)
    ]
    gradients = np.array([coordinates.compute_gradient(point) for point in points])
    hessian = (gradients[-1] - gradients[:-1]) / _STEP
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    errors = axes * np.sqrt(2 / curvatures.clip(_MIN_CURVATURE))

    return [[compute_factors(error), compute_factors(-error)] for error in errors.T]
