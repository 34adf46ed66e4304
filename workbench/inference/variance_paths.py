"""The restricted likelihood of Henderson's equations as some variances are scaled by e^(−t)."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import count

import numpy as np

from workbench.core.inputs import Array
from workbench.inference.variance_search import VarianceSearch
from workbench.numeric import degeneracy
from workbench.numeric.averaging import (
    MAX_NODE_SPACING,
    compute_quadrature,
    is_likelihood_concentrated,
)
from workbench.numeric.criteria import compute_reml
from workbench.solvers.sparse.graded import solve_equations
from workbench.solvers.sparse.solution import HendersonSolution

type Factors = list[Array]

# A scan ends this far above the minimum deviance. A small sample can have a second mode beyond it.
_MAX_INCREASE, _MAX_SMALL_SAMPLE_INCREASE, _SMALL_ROW_COUNT = 12, 30, 100
_MIN_DF_CHANGE = 2e-3  # per step, below which the prior weight is negligible
_MIN_RELATIVE_VARIANCE = 1e-3  # θ tr K, at which a scan starts if the estimate is smaller


def compute_deviance(solution: HendersonSolution) -> float:
    """−2 log restricted likelihood."""
    equations = solution.equations
    return float(
        compute_reml(solution.compute_logdet(True), solution.quadratic, equations.n - equations.p)
    )


def scan_posterior(
    search: VarianceSearch, estimate: HendersonSolution, index: int
) -> tuple[list[tuple[float, Factors]], float]:
    """Weighted nodes for the smooth term at `index`, and the total df at the maximum likelihood.

    There are no nodes if the likelihood is so sharp that the estimate suffices.
    """
    equations, df = search.equations, estimate.term_dfs[index]
    if is_likelihood_concentrated(df, equations.n - estimate.df):
        return [], estimate.df
    factors = [abs(f) if k == index else f for k, f in enumerate(estimate.factors)]
    factors[index] = factors[index].clip(
        math.sqrt(_MIN_RELATIVE_VARIANCE) * search.effect_std_errors[index]
    )
    step = min(MAX_NODE_SPACING, 2 / math.sqrt(df + 1))  # about 1.3 standard errors of t
    is_small = equations.n <= _SMALL_ROW_COUNT
    max_increase = _MAX_SMALL_SAMPLE_INCREASE if is_small else _MAX_INCREASE

    points: list[tuple[float, float, float, float]] = []  # t, deviance, df and total df
    for start, direction in (0, step), (-step, -step):
        previous_df = math.inf
        for t, solution in _follow_path(search, factors, [index], start, direction):
            df = solution.term_dfs[index]
            points.append((t, compute_deviance(solution), df, solution.df))
            is_at_limit = df < _MIN_DF_CHANGE if direction > 0 else df > 0.5
            if points[-1][1] > min(point[1] for point in points) + max_increase or (
                is_at_limit and abs(df - previous_df) < _MIN_DF_CHANGE
            ):
                break
            previous_df = df
    if len(points) < 2:
        return [], estimate.df
    grid, deviance, dfs, total_dfs = np.array(sorted(points)).T
    indices, weights = compute_quadrature(grid, deviance, dfs, search.dof)
    nodes = [_scale_factors(factors, [index], t) for t in grid[indices]]
    return list(zip(weights.tolist(), nodes, strict=True)), total_dfs[deviance.argmin()]


def match_noise_variance(
    search: VarianceSearch, estimate: HendersonSolution, noise_variance: float
) -> Factors:
    """All factors scaled down until σ² is `noise_variance`, or as far as the likelihood permits."""
    factors, indices = list(estimate.factors), range(len(estimate.factors))
    points = []
    for t, solution in _follow_path(search, factors, indices, 0, 0.5):
        points.append((t, compute_deviance(solution), solution.quadratic / search.dof))
        is_rejected = points[-1][1] > points[0][1] + degeneracy.MAX_DEVIANCE_INCREASE
        if is_rejected or points[-1][2] > noise_variance or sum(solution.term_dfs) < _MIN_DF_CHANGE:
            break
    grid, deviance, variance = np.array(points).T
    t = degeneracy.find_noise_matching_point(grid, deviance, variance, noise_variance)
    return _scale_factors(factors, indices, max(t, 0))


def _follow_path(
    search: VarianceSearch, factors: Factors, indices: Collection[int], start: float, step: float
) -> Iterator[tuple[float, HendersonSolution]]:
    """Ends at the limits of the search, or where float64 has too few digits."""
    for t in count(start, step):
        scaled = _scale_factors(factors, indices, t)
        if t < 0 and any(
            abs(scaled[index]).max() > search.factor_limits[index] for index in indices
        ):
            return
        try:
            yield t, solve_equations(search.equations, scaled)
        except np.linalg.LinAlgError:
            return


def _scale_factors(factors: Sequence[Array], indices: Collection[int], t: float) -> Factors:
    return [f * math.exp(-t / 2) if k in indices else f for k, f in enumerate(factors)]
