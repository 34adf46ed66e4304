"""The width of a band of `wb.fit` that allows for the estimation of λ, σ and the parameters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.core.functionals import Functional, PointEvaluation, compute_locations, derivative
from workbench.core.inputs import Array, to_float64
from workbench.inference import quantiles
from workbench.inference.posterior_nodes import (
    PosteriorNode,
    build_parameter_axes,
    build_smoothing_axis,
    is_estimate_sufficient,
)
from workbench.inference.precision import PrecisionController
from workbench.inference.smoothing import CRITERIA, SmoothingCriterion
from workbench.numeric.averaging import average_moments
lazy from workbench.inference.parameter_estimation import ParameterLikelihood

_LARGE_ROW_COUNT = 20_000
_POINTS_PER_DF = 50  # of the grid from which the width at very many points is interpolated


class BandAveraging(NamedTuple):
    """The fit itself, and the fits along each estimated quantity. No `axes` means no averaging.

    With many rows, the covariates' effects hardly depend on λ. The nodes are then fits of the
    partial residuals, which are far cheaper, and `full_estimate` is the fit with the covariates.
    """

    estimate: PosteriorNode
    axes: Sequence[Sequence[PosteriorNode]]
    dof: float  # of the estimate of σ at given λ and parameters
    df: float
    full_estimate: PosteriorNode | None = None

    @staticmethod
    def from_controller(
        controller: PrecisionController,
        criterion: SmoothingCriterion,
        likelihood: ParameterLikelihood | None,
        dof: float,
    ) -> BandAveraging:
        problem, row_count = controller.problem, len(controller.problem.y)
        if criterion.name not in CRITERIA:
            return BandAveraging(
                PosteriorNode(1, controller, math.nan, math.nan), [], dof, math.nan
            )
        if controller.digits is not None:
            controller = controller.copy_with(digits=None, lam=float(controller.lam))
        _, df, sigma = controller.compute_summary(criterion)
        estimate = PosteriorNode(1, controller, float(controller.lam) * row_count, sigma**2)
        if is_estimate_sufficient(controller, criterion) and likelihood is None:
            return BandAveraging(estimate, [], dof, df)
        covariates = problem.covariates
        is_large = row_count > max(_LARGE_ROW_COUNT, 100 * len(problem.covariate_names))
        if likelihood is None and covariates is not None and is_large:
            (effects,) = controller.compute_verified_values(
                lambda solution: solution.effects[:1], lambda _: [math.inf]
            )
            y = to_float64(problem.y, "y") - to_float64(covariates, "covariates") @ effects
            partial = replace(problem, y=y, covariates=None, covariate_names=())
            averaging = BandAveraging.from_controller(
                controller.copy_with(problem=partial), criterion, None, dof
            )
            return averaging._replace(full_estimate=estimate)

        axes = build_parameter_axes(likelihood, criterion) if likelihood and controller.lam else []
        if nodes := build_smoothing_axis(controller, criterion):
            axes.insert(0, nodes)
            if criterion.sigma is None:
                dof = len(nodes[0].controller.problem.y) - controller.nullity
        return BandAveraging(estimate, axes, dof, df)

    def compute_half_width(
        self,
        target: Functional,
        covariates: Array | None,
        level: float,
        is_simultaneous: bool,
        compute_std_error: Callable[[], Array],
    ) -> Array:
        """Return the band's half-width. `compute_std_error` gives the fit's errors at `target`."""
        if is_simultaneous:
            quantiles.require_target_count(target.size)
        node_covariates = None if self.full_estimate else covariates
        grid = None if is_simultaneous or node_covariates is not None else self._build_grid(target)
        points = target if grid is None else grid

        estimate = self.estimate.compute_moments(points, node_covariates)
        axes = (
            ((node.weight, node.compute_moments(points, node_covariates)) for node in nodes)
            for nodes in self.axes
        )
        variance, inverse_dof = average_moments(estimate, axes)

        def interpolate_to_target(values: Array) -> Array:
            return (
                values
                if grid is None
                else np.interp(compute_locations(target), compute_locations(grid), values)
            )

        if self.full_estimate is not None:
            spread = interpolate_to_target(np.sqrt(inverse_dof) * variance)
            increase = interpolate_to_target(variance - estimate.variance)
            variance = np.asarray(compute_std_error(), float) ** 2 + increase
            inverse_dof, grid = (spread / variance.clip(1e-300)) ** 2, None
        dof = 1 / (inverse_dof + 1 / self.dof).clip(1e-300, 1)
        multipliers = quantiles.compute_student_quantiles(level, dof)
        if is_simultaneous and target.size:
            covariance = self._get_correlation_node().compute_covariance(target, covariates)
            multipliers = multipliers.clip(
                quantiles.compute_simultaneous_quantile(covariance, level, float(np.median(dof)))
            )
        return interpolate_to_target(multipliers * np.sqrt(variance))

    def _get_correlation_node(self) -> PosteriorNode:
        """Return the node at the lower quartile of λ: small λ dominate the maximum error."""
        nodes = self.axes[0]
        index = np.searchsorted(np.cumsum([node.weight for node in nodes]), 0.25)
        return self.full_estimate or nodes[int(index)]

    def _build_grid(self, target: Functional) -> Functional | None:
        """Return a coarser grid that resolves the width, if `target` is very many plain points."""
        count, problem = int(_POINTS_PER_DF * (self.df + 10)), self.estimate.controller.problem
        if target.size <= 10 * count or len(target.terms) > 1 or problem.penalty is None:
            return None
        (term,) = target.terms
        # A periodic model, or a null space that oscillates, has detail that df does not count.
        is_polynomial = not any(problem.penalty.operator.coefficients[:-1])
        if (
            not (isinstance(term, PointEvaluation) and term.is_unscaled and is_polynomial)
            or problem.period
        ):
            return None
        x = to_float64(term.location, "x")
        grid = np.union1d(np.linspace(x.min(), x.max(), count), x[:: len(x) // count])
        return derivative(grid, term.order)
