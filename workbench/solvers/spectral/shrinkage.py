"""Estimators for the shrinkage rules: BLUPWAVE's constant, σ, and the variance of each level."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import gammainc

from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric.criteria import compute_gcv, compute_ubr

_ZERO_TOLERANCE = 1e-26  # a squared coefficient below this is zero, for a signal of unit range
_MIN_SAMPLE_COUNT = 32
_SUBSAMPLE_SIZE = 2**14  # this many values estimate σ to about 1%


def compute_min_residual_df(count: Array) -> Array:
    """Return the n − df below which GCV on `count` coefficients is unreliable.

    As c → 0 the score tends to 0/0, and sampling error takes it below the true minimum while
    n − df is of order √n. Ties in rounded data do so up to about 2% of n.
    """
    return np.minimum(np.maximum(4 * np.sqrt(count), count / 20), count / 2)


class ThresholdSearch:
    """The sorted γ² of each row, which are the candidates for c in the rule (1 − c/γ²)₊γ.

    With k coefficients set to zero and B = Σ 1/γ² over the others, RSS = Σ_zeroed γ² + c²B, and
    the divergence of the rule gives n − df = k − cB. So a score increases between consecutive γ²
    and drops at each. Exact zeros come from noise-free constant segments, and are excluded.
    """

    def __init__(self, details: Array) -> None:
        rows, self.n = details.shape
        width = math.isqrt(self.n)
        ordered = np.empty((rows, (self.n // width + 1) * width))
        ordered[:, : -self.n] = 0
        np.square(details, out=ordered[:, -self.n :])
        ordered.sort()
        self._zero_counts = np.array(
            [row.searchsorted(_ZERO_TOLERANCE, "right") for row in ordered]
        )
        self._nonzero_counts, lowest = (
            ordered.shape[1] - self._zero_counts,
            ordered[:, : self._zero_counts.max()],
        )
        lowest.clip(min=_ZERO_TOLERANCE, out=lowest)
        self.max_squares, self._blocks = ordered[:, -1], ordered.reshape(rows, -1, width)
        self._block_sums = np.einsum("ijk->ij", self._blocks)  # faster than `sum`
        # In chunks, so that the reciprocals stay in the CPU cache.
        chunks = np.array_split(self._blocks, min(ordered.size >> 16, width) + 1, axis=1)
        self._reciprocal_tail_sums = _sum_following(
            np.hstack([np.einsum("ijk->ij", 1 / chunk) for chunk in chunks])
        )

    def minimize_gcv(self) -> tuple[Array, Array]:
        """Return the c that minimizes GCV, and its σ. Both are 0 if most γ are zero."""
        min_residual_df, n = compute_min_residual_df(self._nonzero_counts), self.n

        def compute_score(row: Array, rss: Array, residual_df: Array) -> Array:
            return np.where(
                residual_df >= min_residual_df[row],
                compute_gcv(rss, n - np.maximum(residual_df, 0.1), n),
                np.inf,
            )

        c, rss, residual_df = self._minimize_score(compute_score)
        c[2 * self._nonzero_counts < n] = 0
        return c, np.sqrt(np.divide(rss, residual_df, out=np.zeros(len(c)), where=c > 0))

    def minimize_risk(self, sigma: Array) -> Array:
        """Return the c that minimizes Stein's unbiased risk estimate for the known `sigma`."""
        return self._minimize_score(
            lambda row, rss, residual_df: compute_ubr(rss, self.n - residual_df, self.n, sigma[row])
        )[0]

    def _minimize_score(self, compute_score: Callable[[Array, Array, Array], Array]) -> Array:
        """Return c, RSS and n − df at each row's minimum of `compute_score(row, RSS, n − df)`."""
        blocks, below, above = (
            self._blocks,
            _sum_preceding(self._block_sums),
            self._reciprocal_tail_sums,
        )
        rows, count, width = blocks.shape
        row_indices, ends = np.arange(rows)[:, None], width * np.arange(1, count + 1)

        def evaluate_candidates(
            row: Array, c: Array, zeroed_count: Array, zeroed_squares: Array, reciprocal_sum: Array
        ) -> list[Array]:
            rss, residual_df = (
                zeroed_squares + c * c * reciprocal_sum,
                zeroed_count - self._zero_counts[row] - c * reciprocal_sum,
            )
            return [compute_score(row, rss, residual_df), c, rss, residual_df]

        # Block sums give a lower bound on each block's scores, which excludes most blocks.
        end_scores = evaluate_candidates(
            row_indices, blocks[..., -1], ends, below + self._block_sums, above
        )[0]
        lower_bounds = evaluate_candidates(row_indices, blocks[..., 0], ends, below, above)[0]
        row, block = np.nonzero(lower_bounds <= end_scores.min(axis=1, keepdims=True))

        c, index = blocks[row, block], (row[:, None], block[:, None])
        zeroed_count = ends[index[1]] + np.arange(1 - width, 1)
        candidates = evaluate_candidates(
            index[0],
            c,
            zeroed_count,
            below[index] + c.cumsum(axis=1),
            above[index] + _sum_following(1 / c),
        )
        block_minima, min_index = np.full((4, rows, count), np.inf), candidates[0].argmin(axis=1)
        block_minima[:, row, block] = [
            values[np.arange(len(c)), min_index] for values in candidates
        ]
        best = block_minima[:, row_indices[:, 0], block_minima[0].argmin(axis=1)]
        return np.where((best[0] < np.inf) & (best[1] > _ZERO_TOLERANCE), best[1:], 0)


def select_blupwave_constant(samples: Array, details: Array) -> tuple[Array, Array]:
    """Return BLUPWAVE's c and σ for each row: by GCV, except in its known failure cases.

    GCV treats a signal that is dense in wavelets as noise, and has spurious minima for few samples.
    Both give a σ far from `estimate_noise_level`; c then minimizes the risk at that level. If no
    γ² exceeds the universal threshold, the minimum is spurious, and all γ are set to zero.
    """
    search, robust_sigma = ThresholdSearch(details), estimate_noise_level(samples, details)
    c, sigma = search.minimize_gcv()
    is_unreliable = (c > 0) & ((sigma < 0.9 * robust_sigma) | (sigma > 1.1 * robust_sigma))
    universal = 2 * math.log(samples.shape[1]) * sigma**2
    c = np.where(
        np.isfinite(robust_sigma) & (search.max_squares < universal), search.max_squares, c
    )
    if is_unreliable.any():
        sigma = np.where(is_unreliable, robust_sigma, sigma)
        c = np.where(is_unreliable, search.minimize_risk(sigma), c)
    return c, sigma


def estimate_noise_level(samples: Array, details: Array) -> Array:
    """Return σ of each row: the minimum estimate from wavelets, short and long Fourier frames.

    White noise has equal variance in all three, and a signal only adds to it. A signal that is
    dense in one basis, as a chirp or a high frequency is in wavelets, is often sparse in another.
    The result is NaN for a row that is too short, or that has noise-free constant segments.
    """
    n = samples.shape[1]
    if n < _MIN_SAMPLE_COUNT:
        return np.full(len(samples), np.nan)
    squares = details[:, :: (n // _SUBSAMPLE_SIZE) | 1] ** 2
    has_constant_segments = (squares <= _ZERO_TOLERANCE).mean(axis=1) > 0.05
    short_frames = _compute_spectrogram(samples, min(2 * math.isqrt(n), _SUBSAMPLE_SIZE // 64))
    long_frames = _compute_spectrogram(samples, min(n, _SUBSAMPLE_SIZE // 4))
    variances = [
        _compute_clipped_mean(squares, dof=1, clip=5),
        _compute_clipped_mean(short_frames.reshape(len(samples), -1), dof=2, clip=3),
        _compute_clipped_mean(long_frames, dof=2, clip=3).max(axis=1),  # a frame may fall in a gap
    ]
    return np.where(has_constant_segments, np.nan, np.sqrt(np.min(variances, axis=0)))


def _compute_spectrogram(samples: Array, width: int) -> Array:
    """Return the periodograms of equally spaced frames of each row, without trend frequencies."""
    frames, taper = _create_frames(samples.shape[1], width)
    transforms = np.fft.rfft(samples.take(frames, axis=1) * taper)[..., 2:-1]
    return transforms.real**2 + transforms.imag**2


@lru_cache(maxsize=16)
def _create_frames(n: int, width: int) -> tuple[Array, Array]:
    """Return the sample indices of each frame, and the Hann taper."""
    starts = np.linspace(0, n - width, min(2 * n // width - 1, _SUBSAMPLE_SIZE // width)).astype(
        int
    )
    hann = np.sin(np.pi * np.arange(width) / width) ** 2
    return starts[:, None] + np.arange(width), hann / np.linalg.norm(hann)


def _compute_clipped_mean(squares: Array, dof: int, clip: float) -> Array:
    """Estimate σ² of each row by sigma clipping at `clip`·σ², if over half are σ²χ²/`dof`."""
    count, half = squares.shape[-1], squares.shape[-1] // 2
    ordered = np.sort(squares).reshape(-1, count)
    truncation = gammainc(dof / 2 + 1, clip * dof / 2) / gammainc(dof / 2, clip * dof / 2)
    means = ordered.cumsum(axis=1)[:, half:] / (np.arange(half + 1, count + 1) * truncation)
    is_converged = np.ones(means.shape, bool)
    is_converged[:, :-1] = ordered[:, half + 1 :] >= clip * means[:, :-1]
    return means[np.arange(len(means)), is_converged.argmax(axis=1)].reshape(squares.shape[:-1])


def replace_with_residuals(coefficients: Array, fixed_count: int, c: Array) -> Array:
    """Replace each coefficient, in place, by its residual under the rule; return n − df.

    The residual is γ below the threshold, and c/γ for the few coefficients above it.
    """
    coefficients[:, :fixed_count] = 0
    coefficients[c == 0] = 0
    (rows, n), threshold = coefficients.shape, np.sqrt(c)[:, None]
    kept = np.flatnonzero((coefficients > threshold) | (coefficients < -threshold))
    row, gamma = kept // n, coefficients.take(kept)
    residuals = c[row] / gamma
    coefficients.put(kept, residuals)
    return np.where(c > 0, n - fixed_count - np.bincount(row, 1 + residuals / gamma, rows), 0.0)


def _sum_preceding(values: Array) -> Array:
    """Return the exclusive prefix sums of each row, without subtractive cancellation."""
    sums = np.zeros(values.shape)
    np.cumsum(values[:, :-1], axis=1, out=sums[:, 1:])
    return sums


def _sum_following(values: Array) -> Array:
    return _sum_preceding(values[:, ::-1])[:, ::-1]


def estimate_level_variances(
    squares: Array, counts: Array, noise: Number | None = None
) -> tuple[Array, Number]:
    """Return the REML variance of each level and σ², from sums of squares, in any arithmetic.

    A level's mean square estimates its variance plus σ². Unless σ² is given as `noise`, one
    variance must be fixed: the finest level is pure noise, as is any with a smaller mean square.
    """
    means = squares / counts
    if noise is not None:
        return np.maximum(means - noise, 0), noise
    pooled, noise = [-1], means[-1]
    for level in np.argsort(means[:-1]):
        if means[level] < noise:
            pooled.append(level)
            noise = squares[pooled].sum() / counts[pooled].sum()
    return np.append(np.maximum(means[:-1] - noise, 0), 0 * noise), noise
