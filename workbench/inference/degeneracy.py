"""The replacement of a λ that a criterion reaches only by degenerating near interpolation.

- Repeated rows have no pure error, so every criterion falls without bound as λ → 0.
- GCV's minimum near interpolation rests on a few residual df, and is often there by chance.
- The likelihood of a small sample can be greatest at σ = 0 although the data are noisy.

The reference in each case is GML on the distinct rows, kept away from σ = 0 if they show noise.
"""

import math

import numpy as np

from workbench.core.functionals import PointEvaluation, compute_locations, get_location_columns
from workbench.core.inputs import Array, to_float64
from workbench.inference import smoothing
from workbench.inference.precision import PrecisionController
from workbench.inference.smoothing import SmoothingCriterion, compute_float_profile
from workbench.numeric import degeneracy, grid_search
from workbench.solvers.protocol import ModelSpec, Solver

_GRID_STEP, _EXTENDED_MARGIN = 0.5, 80  # in log α
_MIN_PURE_ERROR = 1e-8  # relative to max |y|; at λ = 0, rounding errors are a tenth of it
_SUSPECT_DF_FRACTION, _SUSPECT_NOISE_LEVEL = 0.25, 1e-3  # of n, and of the largest |y|
_SUSPECT_RESIDUAL_LEVEL = 0.3  # of σ; the median absolute value of Gaussian errors is 0.67
_MIN_SUSPECT_DF, _RESIDUAL_SAMPLE_SIZE = 10, 64


def is_suspect(controller: PrecisionController, criterion: SmoothingCriterion) -> Array | bool:
    """Test a cheap necessary condition for a degenerate λ, for each curve of `controller`."""
    if criterion.name == "df":
        return False
    if _uses_known_sigma(criterion):
        return controller.lam == 0
    problem = controller.problem
    fitted, df, sigma = controller.compute_summary(criterion)
    residual_scale = (
        sigma / math.sqrt(problem.mean_weight)
        if criterion.sigma is None
        else (to_float64(problem.y, "y") - fitted).std(axis=0)
    )
    is_precise = residual_scale < _SUSPECT_NOISE_LEVEL * controller.scale
    result = (df > _SUSPECT_DF_FRACTION * len(problem.y)) | is_precise
    if problem.y.ndim == 1 and (result or df <= _MIN_SUSPECT_DF):
        return result
    # With many copies of each row and a few true ties, σ comes from the ties alone.
    stride = len(problem.y) // _RESIDUAL_SAMPLE_SIZE + 1
    residuals = np.abs(problem.y[::stride].astype(float, copy=False) - fitted[::stride])
    is_small = residuals < _SUSPECT_RESIDUAL_LEVEL * residual_scale
    if problem.y.ndim == 1:  # NumPy's scalar operations would add 2% to the time of a small fit
        return 2 * int(np.count_nonzero(is_small)) > len(residuals)
    return result | ((2 * is_small.sum(axis=0) > len(residuals)) & (df > _MIN_SUSPECT_DF))


def compute_unchecked_df(controller: PrecisionController) -> float:
    """Return the df at GML's global minimum for one curve, degenerate or not."""
    controller.set_lam(
        math.exp(controller.search_log_alpha(SmoothingCriterion("gml"))[0][0])
        / len(controller.problem.y)
    )
    return controller.compute_summary(SmoothingCriterion("gml"))[1]


def remove_repeated_rows(problem: ModelSpec, df: float) -> ModelSpec:
    """Return `problem` without repeated rows, if a fit with `df` nearly interpolates them."""
    coordinates, y = _get_coordinates(problem), to_float64(problem.y, "y")
    max_row_count = df / degeneracy.REPEATED_DF_FRACTION
    rows = degeneracy.find_few_distinct_rows(coordinates, y, max_row_count)
    if rows is not None and problem.covariates is not None:
        columns = np.column_stack([coordinates, to_float64(problem.covariates, "covariates")])
        # A row that alone identifies a covariate's effect must remain.
        if _compute_centred_rank(columns[rows]) < _compute_centred_rank(columns):
            rows = degeneracy.find_few_distinct_rows(columns, y, max_row_count)
    return problem if rows is None else problem.select_rows(rows)


def correct_choice(
    controller: PrecisionController, criterion: SmoothingCriterion, df: float
) -> tuple[float, bool] | None:
    """Return a replacement for one curve's log α, and whether it is a minimum of `criterion`.

    Returns None if `controller.lam`, whose fit has `df`, is accepted.
    """
    choice = (
        None
        if _uses_known_sigma(criterion)
        else _replace_spurious_choice(controller, criterion, df)
    )
    return (
        _search_below_span(controller, criterion)
        if choice is None and controller.lam == 0
        else choice
    )


def _uses_known_sigma(criterion: SmoothingCriterion) -> bool:
    """Return whether a given σ enters the score, which bounds it as λ → 0. GCV ignores σ."""
    return criterion.sigma is not None and criterion.name != "gcv"


def _compute_centred_rank(columns: Array) -> int:
    offsets = columns - columns[0]
    return int(np.linalg.matrix_rank(offsets / np.abs(offsets).max(axis=0).clip(1e-300)))


def _replace_spurious_choice(
    controller: PrecisionController, criterion: SmoothingCriterion, df: float
) -> tuple[float, bool] | None:
    problem, row_count = controller.problem, len(controller.problem.y)
    t = math.log(controller.lam * row_count) if controller.lam else -math.inf
    if t == math.inf:
        return None
    distinct = remove_repeated_rows(problem, df)
    is_rough_gcv = criterion.name == "gcv" and df > degeneracy.GCV_DF_FRACTION * row_count
    if distinct is problem and not is_rough_gcv:
        corrected = _avoid_interpolation(controller, t) if df > row_count - 1 else t
        return None if corrected == t else (corrected, False)

    reference = controller if distinct is problem else controller.copy_with(problem=distinct)
    if len(distinct.y) <= reference.nullity:
        return None
    reference_t = reference.search_log_alpha(SmoothingCriterion("gml"))[0][0]
    reference_t = _avoid_interpolation(reference, reference_t)
    if reference_t == -math.inf:
        return None
    reference_t += math.log(row_count / len(distinct.y))  # the same λ
    with controller.current_arithmetic.use_precision():
        return _compare_with_reference(controller.current_solver, criterion, t, reference_t)


def _compare_with_reference(
    solver: Solver, criterion: SmoothingCriterion, t: float, reference_t: float
) -> tuple[float, bool] | None:
    """If the fit at `t` is rejected, return the best admissible minimum, or `reference_t`."""
    reference_point = np.array(
        [min(reference_t, solver.compute_span()[1] + grid_search.LOG_ALPHA_MARGIN)]
    )
    reference = compute_float_profile(solver, reference_point, True)
    grid = _build_grid(solver, max(t, min(reference_point[0], solver.compute_span()[0]) - 2))
    profile = compute_float_profile(solver, grid, True)
    is_admissible = profile.quadratic >= degeneracy.MIN_QUADRATIC_RATIO * reference.quadratic
    if grid[0] == t and is_admissible[0]:
        return None
    is_admissible &= profile.df <= degeneracy.MAX_DF_RATIO * reference.df
    if np.count_nonzero(is_admissible) > 2:
        log_alpha, min_score = smoothing.find_local_minimum(solver, criterion, grid[is_admissible])
        if (
            min_score
            <= criterion.compute_score(
                solver, compute_float_profile(solver, reference_point, criterion.needs_df)
            )[0]
        ):
            return log_alpha, True
    return reference_t, False


def _search_below_span(
    controller: PrecisionController, criterion: SmoothingCriterion
) -> tuple[float, bool] | None:
    """Search below the span, where GML's minimum is if σ, known or from replicates, is tiny."""
    sigma = controller.compute_summary(criterion)[2]
    noise_level = _MIN_PURE_ERROR * controller.scale * math.sqrt(controller.problem.mean_weight)
    if criterion.sigma is None and sigma <= noise_level:
        return None
    gml = SmoothingCriterion("gml", None, criterion.sigma)
    with controller.current_arithmetic.use_precision():
        solver = controller.current_solver
        grid = _build_grid(solver, solver.compute_span()[0] - _EXTENDED_MARGIN)
        grid = grid[np.isfinite(compute_float_profile(solver, grid, False).quadratic)]
        log_alpha = smoothing.find_local_minimum(solver, gml, grid)[0]
    return (log_alpha, criterion == gml) if log_alpha < solver.compute_span()[0] else None


def _avoid_interpolation(controller: PrecisionController, t: float) -> float:
    """Return `t`, increased to match the estimated noise if it leaves under one residual df."""
    problem, row_count = controller.problem, len(controller.problem.y)
    with controller.current_arithmetic.use_precision():
        solver = controller.current_solver
        if t == math.inf or (
            t > -math.inf
            and compute_float_profile(solver, np.array([[t]]), True).df.item() <= row_count - 1
        ):
            return t
        if not (noise_variance := _estimate_noise_variance(problem)):
            return t
        grid = _build_grid(solver, max(t, solver.compute_span()[0] - grid_search.LOG_ALPHA_MARGIN))
        profile = compute_float_profile(solver, grid[None], False)
        deviance = np.ravel(SmoothingCriterion("gml").compute_score(solver, profile))
    variance = profile.quadratic.ravel() / (row_count - solver.nullity)
    return max(t, degeneracy.find_noise_matching_point(grid, deviance, variance, noise_variance))


def _build_grid(solver: Solver, start: float) -> Array:
    end = max(solver.compute_span()[1], start) + grid_search.LOG_ALPHA_MARGIN
    return grid_search.build_search_grid(start, end, _GRID_STEP)


def _get_coordinates(problem: ModelSpec) -> Array:
    """Return columns in which two observations are equal only if their functionals are."""
    observations, columns = problem.observations, []
    for term in observations.terms:
        for anchor in get_location_columns(term):
            columns.append(np.zeros(observations.size))
            columns[-1][term.rows] = to_float64(anchor, "x")
    coordinates = np.column_stack(columns or [np.zeros(observations.size)])
    return coordinates if problem.period is None else coordinates % float(problem.period)


def _estimate_noise_variance(problem: ModelSpec) -> float:
    """Estimate σ² from the largest term, whose values vary smoothly with its location."""
    term = max(problem.observations.terms, key=lambda term: len(term.rows))
    scale = to_float64(term.scale, "scale")
    if not isinstance(term, PointEvaluation) and term.weight is None and not term.is_mean:
        lower, upper = (to_float64(limit, "x") for limit in get_location_columns(term))
        scale = scale * (upper - lower)
    rows, scale = term.rows[scale != 0], scale[scale != 0]
    if len(rows) < 3:
        return 0.0
    x = compute_locations(problem.observations)[rows]
    weights = (
        problem.mean_weight if problem.weights is None else problem.weights[rows].astype(float)
    )
    covariates = problem.covariates
    return degeneracy.estimate_noise_variance(
        x if problem.period is None else x % float(problem.period),
        to_float64(problem.y, "y")[rows] / scale,
        weights * scale**2,
        None if covariates is None else to_float64(covariates, "covariates")[rows] / scale[:, None],
    )
