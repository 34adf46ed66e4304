"""The quantiles that scale standard errors to bands, and draws from a Gaussian distribution."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
lazy from scipy.linalg.lapack import dpstrf
lazy from scipy.special import stdtrit

from workbench.core.errors import InputError
from workbench.core.inputs import Array

MAX_TARGETS = 5000
MAX_DRAWN_VALUES = 10**9
_MAX_EXACT_QUANTILES = 10_000  # more are interpolated, as each takes a microsecond
_SAMPLE_COUNT, _BATCH_SIZE = 20_000, 2000

type Seed = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None


def require_target_count(target_count: int) -> None:
    if target_count > MAX_TARGETS:
        raise InputError(
            f"covariances, draws and simultaneous bands take {MAX_TARGETS:,} targets at most, "
            f"not {target_count:,}: give a grid"
        )


def compute_pointwise_quantile(level: float, dof: float) -> float:
    """Return Student's quantile, for σ estimated on `dof` degrees of freedom (∞ if known)."""
    return float(compute_student_quantiles(level, dof))


def compute_student_quantiles(level: float, dof: Array | float) -> Array:
    """Return the two-sided quantile for each entry of `dof`."""
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, not {level}")
    if np.size(dof) <= _MAX_EXACT_QUANTILES:
        return stdtrit(dof, (1 + level) / 2)
    inverse_dof = 1 / np.asarray(dof)
    grid = np.linspace(inverse_dof.min(), inverse_dof.max(), _MAX_EXACT_QUANTILES)
    return np.interp(inverse_dof, grid, stdtrit(1 / grid, (1 + level) / 2))


def compute_simultaneous_quantile(covariance: Array, level: float, dof: float) -> float:
    """Return the quantile of the largest standardised error, from draws with a fixed seed."""
    lower_bound, rng = compute_pointwise_quantile(level, dof), np.random.default_rng(0)
    factor = _factor_covariance(covariance, 1e-4)  # the truncation is below the sampling error
    factor = factor[factor.any(axis=1)]
    if len(factor) < 2:
        return lower_bound
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    batches = (
        rng.standard_normal((factor.shape[1], _BATCH_SIZE))
        for _ in range(_SAMPLE_COUNT // _BATCH_SIZE)
    )
    maxima = np.concatenate([np.abs(factor @ batch).max(axis=0) for batch in batches])
    if dof < np.inf:
        maxima /= np.sqrt(rng.chisquare(dof, _SAMPLE_COUNT) / dof)
    return max(lower_bound, float(np.quantile(maxima, level)))


def draw_gaussian(covariance: Array, size: int, seed: Seed) -> Array:
    """Return `size` rows of draws with mean zero."""
    max_size = MAX_DRAWN_VALUES // max(len(covariance), 1)
    if not (isinstance(size, Integral) and 0 <= int(size) <= max_size):
        raise InputError(f"size must be from 0 to {max_size:,} for these targets, not {size!r}")
    factor = _factor_covariance(covariance, 1e-13)
    return np.random.default_rng(seed).standard_normal((size, factor.shape[1])) @ factor.T


def _factor_covariance(covariance: Array, tolerance: float) -> Array:
    """Return a possibly low-rank F with FF' = `covariance`, to `tolerance` of each variance."""
    covariance = np.asarray(covariance, dtype=float)
    if not np.isfinite(covariance).all():
        raise InputError("there is no estimate of σ, as no degree of freedom is left: give sigma")
    scale = np.sqrt(np.abs(covariance.diagonal()))
    divisor = np.where(scale > 0, scale, 1)
    if not scale.any():
        return covariance[:, :0]
    # Cholesky with pivoting stops at the rank.
    lower, order, rank, _ = dpstrf(
        covariance / np.outer(divisor, divisor), tol=tolerance, lower=True
    )
    return scale[:, None] * np.tril(lower[:, :rank])[np.argsort(order)]
