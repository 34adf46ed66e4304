"""Evidence, independent of the fitted model, on whether a near-interpolating fit is spurious."""

import numpy as np
from numpy.polynomial import chebyshev

from workbench.core.inputs import Array

# A fit is suspect if its df exceed this fraction of the distinct rows. It is rejected if its y'Py
# is also below `MIN_QUADRATIC_RATIO` times that of the reference fit, which halves σ.
REPEATED_DF_FRACTION, GCV_DF_FRACTION, MIN_QUADRATIC_RATIO = 0.5, 0.75, 0.25
MAX_DF_RATIO = 2  # of a local minimum that replaces a rejected fit, to the reference fit's df
MAX_DEVIANCE_INCREASE = 2  # the cost of moving away from interpolation: that of one parameter

_EQUAL_TOLERANCE, _NEARLY_EQUAL_TOLERANCE = 1e-6, 2e-3  # of the range of the detrended y
_MIN_SITE_COUNT = 15  # with fewer, precise replicates are indistinguishable from repeats
_MIN_REPLICATED_FRACTION = 0.9  # of the sites of a design; a bootstrap resample has 0.42
_MAX_LATTICE_STEP_COUNT = 20  # on a lattice this coarse, true replicates often have equal y
_LONG_WINDOW, _SHORT_WINDOW, _MAX_WINDOW_COUNT = 14, 6, 200
_RANGE_ROUNDING_LEVEL, _ROUNDING_LEVEL = 1e-11, 1e-14  # of the range of y, and of the largest |y|
_MAX_APPROXIMATION_ERROR = 5e-3  # of the standard deviation of a noise-free y
_SIGNIFICANCE = 1e-3


def find_few_distinct_rows(coordinates: Array, y: Array, max_count: float) -> Array | None:
    """Return `find_distinct_rows`, or None if no row repeats or at least `max_count` remain."""
    # A subsample is usually conclusive, and avoids sorting a large input.
    stride = int(len(y) / (2 * max_count + 50))
    if stride > 1 and len(find_distinct_rows(coordinates[::stride], y[::stride])) >= max_count:
        return None
    rows = find_distinct_rows(coordinates, y)
    return rows if len(rows) < min(len(y), max_count) else None


def has_zero_pure_error(coordinates: Array, y: Array) -> bool:
    """Return whether at least a tenth of the rows are tied, all as exact repetitions."""
    if len(np.unique_values(y)) > 0.9 * len(y):  # the usual case, and a far faster test
        return False
    site_count = len(np.unique(coordinates, axis=0))
    if site_count > 0.9 * len(y):
        return False
    return site_count == len(np.unique(np.column_stack([coordinates, y]), axis=0))


def find_distinct_rows(coordinates: Array, y: Array) -> Array:
    """Return the sorted indices of the rows that remain when repeated rows are counted once.

    A row is repeated if its y and each column of `coordinates` nearly equal those of another row.
    A site with differing y holds true replicates, and all its rows remain. So do all the rows of a
    replicated design.
    """
    y_range = _compute_detrended_range(coordinates, y)
    rounding_error = _ROUNDING_LEVEL * np.abs(y).max()
    equal_tolerance = _EQUAL_TOLERANCE * y_range + rounding_error
    if _is_replicated_design(coordinates, y, equal_tolerance):
        return np.arange(len(y))
    rows = _find_distinct_rows(coordinates, y, _NEARLY_EQUAL_TOLERANCE * y_range + rounding_error)
    if len(rows) < _MIN_SITE_COUNT:
        return _find_distinct_rows(coordinates, y, equal_tolerance)
    return rows


def _compute_detrended_range(coordinates: Array, y: Array) -> float:
    """Return the range of the residuals of `y` from a linear function of `coordinates`."""
    columns = coordinates - coordinates.mean(axis=0)
    columns /= np.abs(columns).max(axis=0).clip(1e-300)
    centred = y - y.mean()
    slopes = np.linalg.lstsq(columns.T @ columns, centred @ columns)[0]
    return float(np.ptp(centred - columns @ slopes))


def _is_replicated_design(coordinates: Array, y: Array, y_tolerance: float) -> bool:
    """Return whether nearly every site has several rows, and these are not copies of one row."""
    order = np.lexsort(coordinates.T)
    starts = np.flatnonzero(np.append(True, np.diff(coordinates[order], axis=0).any(axis=1)))
    row_counts = np.diff(starts, append=len(y))
    if np.mean(row_counts > 1) < _MIN_REPLICATED_FRACTION:
        return False
    ranges = np.maximum.reduceat(y[order], starts) - np.minimum.reduceat(y[order], starts)
    # In stacked copies of a data set, y differs only at tied x, which have more rows than most.
    has_pure_error = (ranges[row_counts <= np.median(row_counts)] > y_tolerance).any()
    return bool(has_pure_error) or _is_coarse_lattice(y)


def _is_coarse_lattice(y: Array) -> bool:
    """Return whether `y` spans few multiples of one step, as small counts and 0/1 data do."""
    gaps = np.diff(np.unique(y))
    if not len(gaps) or gaps.sum() > (_MAX_LATTICE_STEP_COUNT + 0.5) * gaps.min():
        return False
    step_counts = gaps / gaps.min()
    return bool(np.abs(step_counts - step_counts.round()).max() < 1e-4)


def _find_distinct_rows(coordinates: Array, y: Array, y_tolerance: float) -> Array:
    # Half the spacing of an even grid with the same quartiles, which ignores outliers.
    x_tolerance = np.ptp(np.quantile(coordinates, [0.25, 0.75], axis=0), axis=0) / len(y)

    def compare_adjacent(order: Array) -> tuple[Array, Array]:
        """Return whether each row is tied with its predecessor, and whether it repeats it."""
        x_gaps, y_gaps = np.abs(np.diff(coordinates[order], axis=0)), np.abs(np.diff(y[order]))
        is_close = (x_gaps <= x_tolerance).all(axis=1) & (y_gaps <= y_tolerance)
        return np.append(False, ~x_gaps.any(axis=1)), np.append(False, is_close)

    order = np.lexsort([y, *coordinates.T])
    is_tied, is_repeated = compare_adjacent(order)
    sites = np.cumsum(~is_tied)
    is_replicate = (np.bincount(sites, is_tied & ~is_repeated) > 0)[sites]
    # Copies with perturbed coordinates need not be adjacent in that order, but are in that of y.
    rows = order[~is_repeated & ~is_replicate]
    rows = rows[np.argsort(y[rows], kind="stable")]
    rows = rows[~compare_adjacent(rows)[1][: len(rows)]]
    return np.sort(np.concatenate([rows, order[is_replicate]]))


def estimate_noise_variance(
    x: Array, y: Array, weights: Array, covariates: Array | None = None
) -> float:
    """Estimate σ² from local polynomials of high degree; return 0 if they show no noise.

    The residuals of a smooth function keep falling as the degree rises, whereas those of noise
    level off. The median over the windows ignores isolated jumps and kinks.
    """
    order = np.argsort(x)
    columns = np.column_stack([y, *([] if covariates is None else [covariates])])[order]
    x, roots = x[order], np.sqrt(weights[order])
    variances = []
    for window_size in min(_SHORT_WINDOW, len(x)), min(_LONG_WINDOW, len(x)):
        dof = max(1, window_size // 3)
        contrasts = _compute_local_contrasts(x, columns, roots, window_size)
        residual_sum = _compute_median_square_sum(contrasts[:, -dof:])
        variances.append(residual_sum / (dof * (1 - 2 / (9 * dof)) ** 3))  # the median of χ²
    rounding_error = _RANGE_ROUNDING_LEVEL * np.ptp(y) + _ROUNDING_LEVEL * np.abs(y).max()
    if min(variances) <= (rounding_error * roots.max()) ** 2:
        return 0.0
    # For pure noise, the ratio of residual sums two degrees apart is Beta(dof/2, 1).
    ratio = residual_sum / _compute_median_square_sum(contrasts[:, -dof - 2 :])
    is_falling = ratio ** (dof / 2) < _SIGNIFICANCE
    return 0.0 if is_falling and is_negligible(min(variances), y, weights) else min(variances)


def is_negligible(variance: float, y: Array, weights: Array) -> bool:
    """Return whether `variance` is within the error of approximating a noise-free `y`."""
    return bool(variance < (_MAX_APPROXIMATION_ERROR * y.std()) ** 2 * weights.mean())


def find_noise_matching_point(
    t: Array, deviance: Array, variance: Array, noise_variance: float
) -> float:
    """Return the log α at which `variance`, the estimate of σ² along `t`, equals `noise_variance`.

    `t` starts near interpolation. The result is capped where `deviance` has risen too far.
    """
    increase = np.maximum.accumulate(deviance - deviance[0])
    log_variance, target = np.log(variance), np.log(noise_variance)
    shortfall = min(target - log_variance[0], 0)  # before t[0], σ² is proportional to α
    matching_t = np.interp(target, log_variance, t) + shortfall
    return float(min(matching_t, np.interp(MAX_DEVIANCE_INCREASE, increase, t)))


def _compute_local_contrasts(x: Array, columns: Array, roots: Array, window_size: int) -> Array:
    """Expand `columns` in each window's orthonormal polynomials: (window, degree, column)."""
    last_start = len(x) - window_size
    starts = np.linspace(0, last_start, min(last_start + 1, _MAX_WINDOW_COUNT)).astype(int)
    rows = starts[:, None] + np.arange(window_size)
    offsets = x[rows] - x[rows[:, :1]]
    points = 2 * offsets / offsets[:, -1:].clip(1e-300) - 1
    basis = np.linalg.qr(chebyshev.chebvander(points, window_size - 1) * roots[rows, None]).Q
    weighted = columns[rows] * roots[rows, None]
    contrasts = basis.mT @ weighted
    # A covariate that is a polynomial leaves rounding errors, which a regression would fit.
    return contrasts * (np.abs(contrasts) > 1e-14 * np.abs(weighted).max(axis=(0, 1)))


def _compute_median_square_sum(contrasts: Array) -> float:
    """Return the windows' median residual sum, after one regression of column 0 on the rest."""
    stacked = contrasts.reshape(-1, contrasts.shape[-1])
    effects = np.linalg.lstsq(stacked[:, 1:], stacked[:, 0])[0]
    return float(np.median(((contrasts[..., 0] - contrasts[..., 1:] @ effects) ** 2).sum(axis=1)))
