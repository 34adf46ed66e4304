"""Global minimisation of a criterion along t = log α, for one curve or many at once.

Every criterion is built from logistic functions of t, one for each eigenvalue, so it is analytic in
the strip |Im t| < π. A grid with steps below π therefore brackets every local minimum, and sixteen
Chebyshev points across a bracket locate it. Both stages suit a solver that evaluates many α at
once.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric.codegen import compile_lazily

type ScoreFunction = Callable[[Array, Array], Array]  # of t and the curve index of each row of t

LOG_ALPHA_MARGIN = 9.0  # this far beyond the eigenvalues, a fit is within 1e-4 df of its limit
get_chebyshev_nodes = cache(chebyshev.chebpts1)
_FINE_GRID = np.linspace(-1, 1, 257)


def build_search_grid(low: float, high: float, step: float) -> Array:
    """Return equal steps of at most `step`; the point count is a multiple of the SIMD width."""
    count = 8 * math.ceil(((high - low) / step + 1) / 8)
    step = (high - low) / (count - 1)
    return np.arange(low, high + step / 2, step)


def find_global_minima(score: ScoreFunction, t: Array, values: Array) -> tuple[Array, Array]:
    """Return the minimiser and the minimum of each row of `values`, the score on the grid `t`.

    A score that decreases up to an end of the grid gives −∞ or ∞, and a constant one ∞. A row may
    start with NaNs, where rounding error dominates. Any other NaN makes the result NaN.
    """
    best_t, best_score, curves, centres = _bracket_minima(values, t)
    if len(curves):
        step = t[1] - t[0]
        node_values = score(centres[:, None] + step * get_chebyshev_nodes(16), curves)
        _refine_minima(
            node_values, _compute_taylor_table(16), curves, centres, step, best_t, best_score
        )
    return best_t, best_score


def refine_local_minimum(values: Array, centre: float, radius: float) -> tuple[Array, Array]:
    """Like `find_global_minima`, for one bracket with `values` at centre + radius·nodes."""
    best_t, best_score, taylor = (
        np.full(1, np.nan),
        np.full(1, np.inf),
        _compute_taylor_table(len(values)),
    )
    _refine_minima(
        values[None], taylor, np.zeros(1, int), np.full(1, centre), radius, best_t, best_score
    )
    return best_t, best_score


def find_root(
    function: Callable[[Array], Array], t: Number, step: Number, tolerance: Number
) -> Number | None:
    """Apply Newton's method with central differences in the arithmetic of `t`; None on failure."""
    for _ in range(40):
        left, middle, right = function(np.array([t - step, t, t + step]))
        if not abs(right - left) > 0:
            return None
        update = 2 * step * middle / (left - right)
        t = t + max(min(update, 1), -1)
        if abs(update) <= tolerance:
            return t
    return None


@compile_lazily
def _bracket_minima(values: Array, t: Array) -> tuple[Array, Array, Array, Array]:
    """Return the better limit and its score, and the brackets that may hold the global minimum."""
    best_t, best_score = np.empty(len(values)), np.empty(len(values))
    curves, centres, count = np.empty(values.size, np.int64), np.empty(values.size), 0
    for curve in range(len(values)):
        row, first, row_minimum = values[curve], 0, np.inf
        while first < len(row) - 1 and math.isnan(row[first]):
            first += 1
        for k in range(first, len(row)):
            row_minimum = row[k] if math.isnan(row[k]) or row[k] < row_minimum else row_minimum
        tolerance = 1e-11 * abs(row_minimum)
        best_t[curve], best_score[curve] = np.inf, row[-1]
        if row[first] < row[-1] - tolerance:
            best_t[curve], best_score[curve] = -np.inf, row[first]
        if math.isnan(row_minimum):
            best_t[curve] = best_score[curve] = np.nan
        for k in range(first + 1, len(row) - 1):
            curvature = row[k - 1] + row[k + 1] - 2 * row[k]
            if (
                row[k - 1] > row[k] <= row[k + 1]
                and curvature > tolerance
                and row[k] - curvature <= row_minimum
            ):
                curves[count], centres[count], count = curve, t[k], count + 1
    return best_t, best_score, curves[:count], centres[:count]


@compile_lazily
def _refine_minima(
    node_values: Array,
    taylor: Array,
    curves: Array,
    centres: Array,
    step: float,
    best_t: Array,
    best_score: Array,
) -> None:
    """Update `best_t` and `best_score` where the minimum of a bracket's interpolant is lower."""
    terms, point_count = np.empty(5), taylor.shape[2]
    fine = np.empty(point_count)
    for bracket in range(len(curves)):
        curve, baseline, best_index = curves[bracket], node_values[bracket, 0], 0
        fine[:] = 0
        for node in range(node_values.shape[1]):
            for k in range(point_count):
                fine[k] += taylor[0, node, k] * (node_values[bracket, node] - baseline)
        for k in range(point_count):
            best_index = k if fine[k] < fine[best_index] else best_index
        terms[:] = 0
        for power in range(5):
            for node in range(node_values.shape[1]):
                terms[power] += taylor[power, node, best_index] * (
                    node_values[bracket, node] - baseline
                )
        u = 0.0
        for _ in range(4 if terms[2] > 0 else 0):
            u = -(terms[1] + u * u * (3 * terms[3] + 4 * u * terms[4])) / (2 * terms[2])
            u = max(min(u, 2 / point_count), -2 / point_count)
        value = baseline + (terms[0] + u * (terms[1] + u * (terms[2] + u * terms[3])))
        if math.isnan(value):
            best_t[curve] = best_score[curve] = np.nan
        elif value < best_score[curve] - 1e-11 * abs(value):
            best_t[curve] = centres[bracket] + step * (2 * best_index / (point_count - 1) - 1 + u)
            best_score[curve] = value


@cache
def _compute_taylor_table(count: int) -> Array:
    """Map node values to Taylor coefficients on the fine grid: (power, node, point)."""
    series = np.linalg.inv(chebyshev.chebvander(get_chebyshev_nodes(count), count - 1))
    derivatives = (chebyshev.chebder(series, k) / math.factorial(k) for k in range(5))
    return np.array([chebyshev.chebval(_FINE_GRID, d) for d in derivatives])
