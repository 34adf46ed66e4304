"""The selection of λ: the minimisation of a criterion over t = log α, on any solver."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Literal, NamedTuple, cast

import numpy as np

from workbench.core.errors import InputError
from workbench.core.functionals import get_evaluation_points, value
from workbench.core.inputs import Array, parse_numbers, to_float64
from workbench.core.types import Number
from workbench.numeric import criteria, grid_search
from workbench.numeric.criteria import Profile
from workbench.solvers.protocol import ModelSpec, Solver
lazy from workbench.design.spline_data import RealLike
lazy from workbench.solvers.state_space.solver import MarkovSolver

type CriterionName = Literal["gml", "gcv", "ubr", "df", "given"]

CRITERIA = ("gml", "gcv", "ubr")
_SKETCH_WINDOW = 0.5  # the largest accepted distance in log α from a sketch's minimum
_SKETCH_BIAS_EXPONENT = 4  # a sketch is biased at scales below e to this power times its spacing
_MAX_FINE_GRID_SIZE = 20_000  # up to this size of y, the cost of a finer grid is negligible


class InsufficientPrecision(ArithmeticError):
    """Rounding errors dominate the criterion near its minimum: the search needs more digits."""


class SmoothingCriterion(NamedTuple):
    """How λ is set. `name` is one of `CRITERIA`, "df" for a target df, or "given"."""

    name: CriterionName
    value: float | Fraction | None = None  # the target df, or the given λ
    sigma: float | Fraction | None = None  # the known σ

    @staticmethod
    def from_arguments(
        lam: RealLike, df: RealLike | None, sigma: RealLike | None
    ) -> SmoothingCriterion:
        """Validate these arguments of `wb.fit`."""
        known_sigma = None
        if sigma is not None:
            known_sigma = _parse_scalar(sigma, "sigma")
            known_sigma = known_sigma if isinstance(known_sigma, Fraction) else float(known_sigma)
            if not 1e-150 < known_sigma < 1e150:  # σ² must not overflow or underflow
                raise InputError(f"sigma must be positive, from 1e-150 to 1e150, not {known_sigma}")
        name = lam.strip().lower().replace("reml", "gml") if isinstance(lam, str) else None
        if df is not None:
            if name != "gml":
                raise InputError("give lam or df, not both")
            return SmoothingCriterion("df", _parse_scalar(df, "df"), known_sigma)
        if name == "ubr" and sigma is None:
            raise InputError('lam="ubr" needs the standard deviation of the errors: give sigma')
        if name in CRITERIA:
            return SmoothingCriterion(cast("CriterionName", name), None, known_sigma)
        try:
            given_lam = _parse_scalar(lam, "lam")
        except InputError:
            raise InputError(f'lam is a number, "gml", "gcv" or "ubr", not {lam!r:.60}') from None
        if given_lam < 0:
            raise InputError(f"lam must not be negative, but is {given_lam}")
        return SmoothingCriterion("given", given_lam, known_sigma)

    def compute_score(self, solver: Solver, profile: Profile) -> Array:
        """Return the criterion: df minus its target for "df", and GML's score for "given"."""
        n, to_number = len(solver.problem.y), solver.arithmetic.to_number
        if self.name == "df":
            return profile.df - to_number(self.value)
        if self.name == "gcv":
            return criteria.compute_gcv(profile.rss, profile.df, n)
        if self.name == "ubr":
            return criteria.compute_ubr(profile.rss, profile.df, n, to_number(self.sigma))
        known_sigma = None if self.sigma is None else to_number(self.sigma)
        return criteria.compute_reml(
            profile.logdet, profile.quadratic, n - solver.nullity, known_sigma
        )

    @property
    def needs_df(self) -> bool:
        """Whether the score needs the profile's df and rss."""
        return self.name in ("gcv", "ubr", "df")


def compute_float_profile(
    solver: Solver, t: Array, needs_df: bool, curve_indices: Array | None = None
) -> Profile:
    """Return the profile in float64 at `t`, which has a row for each of `curve_indices`."""
    arithmetic = solver.arithmetic
    alpha = np.exp(t) if arithmetic.is_float64 else arithmetic.compute_exp(arithmetic.to_array(t))
    if solver.problem.y.ndim > 1:
        profile = solver.compute_profile(alpha, needs_df, curve_indices)
    else:
        profile = solver.compute_profile(alpha.ravel(), needs_df)
    if arithmetic.is_float64 and t.ndim > 1 and profile.quadratic.size == t.shape[1]:
        return profile
    return Profile(*(p if p is None else np.reshape(p, t.shape).astype(float) for p in profile))


def search_log_alpha(
    solver: Solver, criterion: SmoothingCriterion, scale: float | Array
) -> tuple[Array, Array]:
    """Return each curve's log α, which may be infinite, and the score there.

    `scale` is max |y| of each curve.
    """
    n = len(solver.problem.y)
    if n <= solver.nullity and criterion.name != "df":
        raise InputError(
            f"choosing lam requires more than the {solver.nullity} observations that the "
            f"unpenalised part fits exactly, but there are {n}"
        )
    if criterion.name == "given":
        t = np.clip(
            np.log([[n * float(cast("float", criterion.value))]]),
            None,
            solver.compute_span()[1] + 40,
        )
        return t[0], np.ravel(
            criterion.compute_score(solver, compute_float_profile(solver, t, False))
        ).astype(float)
    span = solver.compute_typical_span()
    log_alpha, min_score = _search_with_sketch(solver, criterion, scale) or _search_span(
        solver, criterion, scale, span
    )
    if not all(t > span[0] for t in log_alpha.tolist()):
        if span != (full_span := solver.compute_span()):
            log_alpha, min_score = _search_span(solver, criterion, scale, full_span)
        if np.isnan(log_alpha).any() or (log_alpha.min() == -np.inf and not solver.is_resolved):
            raise InsufficientPrecision
    return log_alpha, min_score


def find_local_minimum(
    solver: Solver, criterion: SmoothingCriterion, t: Array
) -> tuple[float, float]:
    """Find the lowest minimum of one curve's score on the grid `t`, excluding its first point.

    Returns log α, which is ∞ at the last point, and the score; NaN if there is no such minimum.
    """

    def compute_scores(points: Array, _: Array | None = None) -> Array:
        values = criterion.compute_score(
            solver, compute_float_profile(solver, points, criterion.needs_df)
        )
        return values.reshape(points.shape).astype(float)

    values = compute_scores(t[None])
    is_past_first_maximum = np.logical_or.accumulate(np.diff(values[0]) < 0)
    if not is_past_first_maximum.any():
        return math.nan, math.nan
    start = is_past_first_maximum.argmax()
    log_alpha, min_score = grid_search.find_global_minima(
        compute_scores, t[start:], values[:, start:].copy()
    )
    return log_alpha[0], min_score[0]


def merge_rounding_ties(solver: Solver, t: Array) -> ModelSpec | None:
    """Return the problem with x merged where they differ only by rounding, or None if none do.

    The result is also None if the fit at `t` is too smooth to separate such x. GCV can have its
    minimum where the curve jumps between them, and therefore oscillates elsewhere.
    """
    problem, n = solver.problem, len(solver.problem.y)
    # Even for the penalty D, a gap of 1e-6 times the mean gap has an eigenvalue below this bound.
    if min(t.tolist()) > solver.compute_typical_span()[1] - 2 * math.log(n) - 10:
        return None
    x = get_evaluation_points(problem.observations)
    if x is None or x.dtype == object or getattr(problem.noise, "continuous", False):
        return None
    length = np.ptp(x) if problem.period is None else float(problem.period)
    tolerance = min(2.0**-44 * np.abs(x).max(), 1e-6 * length / n)
    positions = x if problem.period is None else (x + tolerance) % length
    order = np.argsort(positions)
    gaps = np.diff(positions[order], prepend=-np.inf)
    if problem.period is None:  # a distant outlier does not make the other x less precise
        tolerance = np.minimum(
            tolerance, 2.0**-44 * np.maximum(np.abs(x[order]), np.median(np.abs(x)))
        )
    if not ((gaps > 0) & (gaps <= tolerance)).any():
        return None
    merged_x = np.empty(n)
    merged_x[order] = x[order][np.maximum.accumulate(np.arange(n) * (gaps > tolerance))]
    return replace(problem, observations=value(merged_x))


def compute_selection_curve(
    solver: Solver, criterion: SmoothingCriterion
) -> tuple[Array, Array, Array]:
    """Return t, the score and df over the range in which df is between its limits."""
    low, high = solver.compute_typical_span()
    t = np.linspace(min(low, high) - 5, high + 5, 192)
    criterion = (
        criterion
        if criterion.name in CRITERIA
        else SmoothingCriterion("gml", None, criterion.sigma)
    )
    profile = compute_float_profile(solver, t, True)
    score = criterion.compute_score(
        solver, profile if criterion.needs_df else compute_float_profile(solver, t, False)
    )
    return t, np.asarray(score, dtype=float), profile.df


def _search_with_sketch(
    solver: Solver, criterion: SmoothingCriterion, scale: float | Array
) -> tuple[Array, Array] | None:
    """Search a sketch of the data, and confirm its minimum in one pass over all the data.

    A sketch underestimates fine detail. Its minimum is therefore accepted only if the score
    decreases monotonically over the smallest α, which the same pass evaluates.
    """
    sketch = solver.build_sketch()
    if sketch is None:
        return None
    span = sketch.compute_typical_span()
    result = _search_with_sketch(sketch, criterion, scale) or _search_span(
        sketch, criterion, scale, span, is_sketch=True
    )
    sketch_minimum, start, end = (
        result[0][0],
        solver.compute_typical_span()[0] - 2,
        span[0] + 2 * _get_penalty_order(solver),
    )
    if not start < end < sketch_minimum < math.inf:
        return None
    low_t = np.linspace(start, end, 8)
    t = np.append(low_t, sketch_minimum + grid_search.get_chebyshev_nodes(8) * _SKETCH_WINDOW)
    values = criterion.compute_score(solver, compute_float_profile(solver, t, criterion.needs_df))
    low_scores, window_scores = np.split(
        values**2 if criterion.name == "df" else values, [len(low_t)]
    )
    log_alpha, min_score = grid_search.refine_local_minimum(
        window_scores, sketch_minimum, _SKETCH_WINDOW
    )
    is_confirmed = (
        abs(log_alpha[0] - sketch_minimum) < 0.9 * _SKETCH_WINDOW
        and (np.diff([*low_scores, *min_score]) < 0).all()
    )
    return (log_alpha, min_score) if is_confirmed else None


def _search_span(
    solver: Solver,
    criterion: SmoothingCriterion,
    scale: float | Array,
    span: tuple[float, float],
    is_sketch: bool = False,
) -> tuple[Array, Array]:
    """Search `span`. For a sketch, log α is NaN if a local minimum lies in its biased range."""
    y, (low, high) = solver.problem.y, span
    n, curve_indices = len(y), np.arange(y.size // len(y))
    step = 1.5 if y.size <= _MAX_FINE_GRID_SIZE else 2.5
    t = grid_search.build_search_grid(
        min(low, high) - grid_search.LOG_ALPHA_MARGIN, high + grid_search.LOG_ALPHA_MARGIN, step
    )
    if criterion.name == "df":
        return np.full(
            len(curve_indices), _solve_for_df(solver, criterion, t, is_sketch)
        ), np.zeros(len(curve_indices))

    def compute_scores(points: Array, indices: Array) -> Array:
        values = criterion.compute_score(
            solver, compute_float_profile(solver, points, criterion.needs_df, indices)
        )
        return values.reshape(points.shape).astype(float, copy=False)

    profile = compute_float_profile(
        solver, t[None].repeat(len(curve_indices), axis=0), criterion.needs_df, curve_indices
    )
    values = criterion.compute_score(solver, profile).astype(float, copy=False)
    if criterion.name == "gcv":  # a ratio of two differences that vanish with α
        values[profile.df > n * (1 - 1e-6)] = np.nan
    # For data in the null space, the score is only rounding error.
    rounding_level = n * solver.problem.mean_weight * (scale * 2.0**-48) ** 2
    values = values.reshape(len(curve_indices), -1)
    if np.count_nonzero(is_flat := profile.quadratic[..., -1] <= rounding_level):
        values[np.ravel(is_flat)] = 0
    log_alpha, min_score = grid_search.find_global_minima(compute_scores, t, values)
    if is_sketch:
        biased_limit = low + _SKETCH_BIAS_EXPONENT * 2 * _get_penalty_order(solver)
        if not (np.diff(values[0, (low < t) & (t < min(log_alpha[0], biased_limit))]) < 0).all():
            log_alpha[0] = np.nan
    return log_alpha, min_score


def _solve_for_df(
    solver: Solver, criterion: SmoothingCriterion, t: Array, is_sketch: bool
) -> float:
    """Return the log α at which df, which decreases along `t`, equals its target."""
    first_curve, target = np.zeros(1, int), float(cast("float", criterion.value))
    df = compute_float_profile(solver, t[None], True, first_curve).df.ravel()
    if target == solver.nullity:
        return math.inf
    if not solver.nullity < target < np.nanmax(df, initial=0) - 1e-3:
        if is_sketch:
            return math.nan
        if (
            target > solver.nullity
            and solver.compute_span()[0] - grid_search.LOG_ALPHA_MARGIN < t[0] - 1
        ):
            return -math.inf  # the caller widens the span
        if target > solver.nullity and not solver.is_resolved:
            raise InsufficientPrecision
        zero_alpha = np.zeros(solver.problem.y.shape[1:], int) + solver.arithmetic.to_number(0)
        max_df = round(float(np.max(solver.compute_posterior(zero_alpha).profile.df)))
        if not solver.nullity < target <= max_df:
            raise InputError(f"df must lie between {solver.nullity} and {max_df}, not {target:g}")
        if target == max_df:
            return -math.inf

    def compute_df_excess(points: Array) -> Array:
        return compute_float_profile(solver, points[None], True, first_curve).df.ravel() - target

    start = np.interp(-target, -df[~np.isnan(df)], t[~np.isnan(df)])
    log_alpha = grid_search.find_root(compute_df_excess, start, 1e-4, 1e-7)
    return math.nan if log_alpha is None else log_alpha


def refine_log_alpha(
    solver: Solver, criterion: SmoothingCriterion, t: float, digits: int
) -> Number | None:
    """Refine the float64 log α `t` to `digits`, on a solver with 1.5 times as many digits.

    Returns None if rounding errors prevent convergence.
    """
    arithmetic = solver.arithmetic

    def compute_scores(points: Array) -> Array:
        return criterion.compute_score(
            solver, solver.compute_profile(arithmetic.compute_exp(points), criterion.needs_df)
        )

    def compute_differences(points: Array) -> Array:
        below, above = np.split(compute_scores(np.concatenate([points - step, points + step])), 2)
        return above - below

    ten = arithmetic.to_number(10)
    step, function = (
        ten ** -(cast("int", arithmetic.digits) // 3),
        compute_scores if criterion.name == "df" else compute_differences,
    )
    return grid_search.find_root(
        function, arithmetic.to_number(t), step, ten ** -(digits * 2 // 3 + 4)
    )


def _get_penalty_order(solver: Solver) -> int:
    """Only the state-space solvers have sketches, so `solver` is one."""
    return cast("MarkovSolver", solver).system.order


def _parse_scalar(argument: RealLike, name: str) -> float | Fraction:
    if type(argument) is float and argument == argument:
        return argument
    array = parse_numbers(argument, name)
    if array.ndim or np.isnan(to_float64(array, name)):
        raise InputError(f"{name} must be one number, not {argument!r:.60}")
    return cast("float | Fraction", array[()])
