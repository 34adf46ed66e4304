"""The nodes over which the bands of `wb.fit` average: values of λ and of estimated parameters."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from workbench.core.functionals import Functional, get_evaluation_points, value
from workbench.core.inputs import Array
from workbench.inference.degeneracy import remove_repeated_rows
from workbench.inference.precision import PrecisionController, explain_dense_fallback
from workbench.inference.selection import select_smoothing_parameter
from workbench.inference.smoothing import SmoothingCriterion, compute_float_profile
from workbench.numeric import grid_search
from workbench.numeric.averaging import (
    Moments,
    compute_quadrature,
    find_unit_step,
    is_likelihood_concentrated,
)
from workbench.solvers.protocol import NotMarkovError, Posterior
lazy from workbench.inference.parameter_estimation import ParameterLikelihood

_GRID_STEP = 0.5  # in log α
_LARGE_ROW_COUNT = 5000  # above it, the posterior has no distant second mode of any weight
_SCAN_RADIUS = 10  # the least distance in log α from the estimate to the start of a scan
_MAX_SKETCH_ERROR = 0.05  # in standard errors, at `_CHECK_POINT_COUNT` of the observations
_CHECK_POINT_COUNT = 200


class PosteriorNode(NamedTuple):
    """One fit in an average: its weight, its model, its α and its σ²."""

    weight: float
    controller: PrecisionController
    alpha: float
    variance: float
    uses_sketch: bool = False

    def compute_moments(self, target: Functional, covariates: Array | None) -> Moments:
        def compute_node_moments(solution: Posterior) -> Moments:
            error = np.abs(solution.compute_variance(target, covariates).astype(float))
            return Moments(
                solution.compute_mean(target, covariates).astype(float), self.variance * error
            )

        return self._apply_to_solution(compute_node_moments)

    def compute_covariance(self, target: Functional, covariates: Array | None) -> Array:
        return self._apply_to_solution(
            lambda solution: solution.compute_covariance(target, covariates).astype(float)
        )

    def _apply_to_solution[T](self, function: Callable[[Posterior], T]) -> T:
        """Apply `function` to the node's solution, unverified: a band needs only three digits."""

        def apply_with_controller(controller: PrecisionController, uses_sketch: bool) -> T:
            with (arithmetic := controller.current_arithmetic).use_precision():
                solver = controller.current_solver
                alpha = self.alpha if self.alpha == math.inf else arithmetic.to_number(self.alpha)
                return function(
                    (controller.sketch if uses_sketch else solver).compute_posterior(alpha)
                )

        try:
            return apply_with_controller(self.controller, self.uses_sketch)
        except NotMarkovError as reason:
            with explain_dense_fallback(reason):
                return apply_with_controller(self.controller.dense, False)


def is_estimate_sufficient(controller: PrecisionController, criterion: SmoothingCriterion) -> bool:
    """Test whether the likelihood of λ is sharp, or is flat for lack of residuals."""
    _, df, sigma = controller.compute_summary(criterion)
    row_count, nullity = len(controller.problem.y), controller.nullity
    is_exact = sigma <= 1e-13 * controller.scale * math.sqrt(controller.problem.mean_weight)
    if row_count < nullity + 2 or (
        criterion.sigma is None and is_exact and controller.lam == math.inf
    ):
        return True
    return is_likelihood_concentrated(
        df - nullity, math.inf if row_count > _LARGE_ROW_COUNT else row_count - df
    )


def build_smoothing_axis(
    controller: PrecisionController, criterion: SmoothingCriterion
) -> list[PosteriorNode]:
    """Return the posterior of λ in increasing order, in float64. Empty if one λ is enough."""
    if is_estimate_sufficient(controller, criterion):
        return []
    nullity = controller.nullity
    with controller.current_arithmetic.use_precision():
        nodes, best_df = _scan_posterior(controller, criterion.sigma)
    # Where repeated rows make the likelihood unbounded, it has no posterior.
    distinct = (
        remove_repeated_rows(controller.problem, best_df)
        if criterion.sigma is None
        else controller.problem
    )
    if distinct is controller.problem or len(distinct.y) < nullity + 2:
        return nodes
    controller = controller.copy_with(problem=distinct)
    controller.compute_summary(criterion)  # raises the precision where the model needs it
    with controller.current_arithmetic.use_precision():
        return _scan_posterior(controller, None)[0]


def build_parameter_axes(
    likelihood: ParameterLikelihood, criterion: SmoothingCriterion
) -> list[list[PosteriorNode]]:
    """Return, for each parameter, the fits one standard error either side of its estimate."""

    def build_node(index: int, bound: float) -> PosteriorNode:
        problem = likelihood.build_problem(_find_unit_increase(likelihood, index, bound))
        controller = select_smoothing_parameter(
            problem, criterion, None, likelihood.solver_name, likelihood.scale
        )
        alpha = float(controller.lam) * len(problem.y)
        return PosteriorNode(0.5, controller, alpha, controller.compute_summary(criterion)[2] ** 2)

    return [
        [build_node(index, bound) for bound in axis.candidates[[0, -1]]]
        for index, axis in enumerate(likelihood.axes)
    ]


def _find_unit_increase(likelihood: ParameterLikelihood, index: int, bound: float) -> Array:
    """Return the point on axis `index`, at most at `bound`, where the deviance is 1 higher."""
    centre = likelihood.minimum.x
    direction = (np.arange(len(centre)) == index) * (bound - centre[index])
    if not direction.any():
        return centre
    first_step = likelihood.axes[index].compute_spacing(centre[index]) / 16 / abs(direction[index])

    def compute_increase(step: float) -> float:
        return likelihood(centre + step * direction) - likelihood.minimum.value

    return centre + find_unit_step(compute_increase, min(first_step, 1), 1) * direction


def _scan_posterior(
    controller: PrecisionController, sigma: float | Fraction | None
) -> tuple[list[PosteriorNode], float]:
    """Return the nodes, and the df at the maximum of the likelihood."""
    solver, row_count = controller.current_solver, len(controller.problem.y)
    low, high = solver.compute_typical_span()
    low = min(low, high) - grid_search.LOG_ALPHA_MARGIN
    quadratic_offset = _compare_sketch(controller) if row_count > _LARGE_ROW_COUNT else None
    if controller.lam > 0:
        near_low = min(math.log(controller.lam * row_count), high) - _SCAN_RADIUS
        low = near_low if row_count > _LARGE_ROW_COUNT else min(low, near_low)
    uses_sketch = quadratic_offset is not None
    solver = controller.sketch if uses_sketch else solver
    t = grid_search.build_search_grid(low, high + grid_search.LOG_ALPHA_MARGIN, _GRID_STEP)

    profile = compute_float_profile(solver, t, False)
    df = (compute_float_profile(solver, t, True) if profile.df is None else profile).df
    profile = profile._replace(quadratic=profile.quadratic + (quadratic_offset or 0))
    deviance = np.asarray(
        SmoothingCriterion("gml", None, sigma).compute_score(solver, profile), dtype=float
    )
    # Rounding can make the dense solver return NaN at the smallest α.
    start = max(np.flatnonzero(~np.isfinite(deviance + df)), default=-1) + 1
    if start > len(t) - 2:
        return [], solver.nullity
    t, deviance, df, quadratic = (a[start:] for a in (t, deviance, df, profile.quadratic))

    contrast_count = row_count - solver.nullity
    penalised_df = (df - solver.nullity).clip(0, contrast_count)
    indices, weights = compute_quadrature(
        t, deviance, penalised_df, contrast_count if sigma is None else math.inf
    )
    variances = quadratic / contrast_count if sigma is None else np.full(len(t), float(sigma) ** 2)
    nodes = [
        PosteriorNode(weight, controller, math.exp(t[index]), variances[index], uses_sketch)
        for index, weight in zip(indices, weights, strict=True)
    ]
    return nodes, df[deviance.argmin()]


def _compare_sketch(controller: PrecisionController) -> float | None:
    """Return the fit's y'Py minus its sketch's, or None if their curves differ."""
    problem = controller.problem
    x, solver = get_evaluation_points(problem.observations), controller.current_solver
    if x is None or problem.covariates is not None or controller.sketch is solver:
        return None
    target = value(x[:: len(x) // _CHECK_POINT_COUNT])
    fitted, quadratic = (
        controller.compute_summary(SmoothingCriterion("gml"))[0],
        controller.get_solution().profile.quadratic,
    )
    sketch = controller.sketch.compute_posterior(controller.lam * len(x))
    variance = sketch.compute_variance(target) * quadratic / len(x)
    exact_mean = fitted[:: len(x) // _CHECK_POINT_COUNT]
    if not (
        (sketch.compute_mean(target) - exact_mean) ** 2 <= _MAX_SKETCH_ERROR**2 * variance
    ).all():
        return None
    t = np.array(
        [math.log(min(controller.lam * len(x), math.exp(solver.compute_typical_span()[1] + 40)))]
    )
    return float(quadratic - compute_float_profile(controller.sketch, t, False).quadratic[0])
