"""Orthonormal wavelet bases on any number of samples, without wrap-around.

In the interior the coefficients are PyWavelets' periodised ones. For filters of 2N taps, the N
outermost pairs at each boundary are replaced, following Cohen, Daubechies and Vial: the orthogonal
complement of the interior filters is split into N scaling functions, which reproduce the
polynomials, and wavelets. For an odd length, a boundary has one wavelet more or fewer, whichever
keeps its cells nearest to their nominal width. A sequence shorter than the filters is split by
orthogonal polynomials, the upper half of the degrees being the wavelets.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np
import pywt
from numpy.typing import ArrayLike
from scipy.special import comb

from workbench.core.copies import CopiedResult
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.core.types import Number

type Taps = tuple[float, ...]

# The boundaries reproduce cubics. Higher degrees distort the functions there and reduce sparsity.
_MAX_BOUNDARY_DEGREE = 3
_WAVELET_NAMES = frozenset(pywt.wavelist(kind="discrete"))


def get_orthogonal_taps(wavelet: str | pywt.Wavelet) -> Taps:
    """Return the low-pass filter of a PyWavelets name or object, orthogonal to full precision."""
    if not isinstance(wavelet, pywt.Wavelet):
        if not isinstance(wavelet, str) or wavelet.lower() not in _WAVELET_NAMES:
            raise InputError(
                f"{wavelet!r} is not a discrete orthogonal wavelet: "
                "use haar, db1 to db38, sym2 to sym20 or coif1 to coif17"
            )
        wavelet = pywt.Wavelet(wavelet)
    return _refine_taps(tuple(wavelet.rec_lo), tuple(wavelet.dec_lo), wavelet.name)


@lru_cache(maxsize=128)
def _refine_taps(synthesis: Taps, analysis: Taps, name: str) -> Taps:
    low = np.array(synthesis)
    lags = np.arange(0, len(low), 2)[:, None]
    padded, indices = np.pad(low, len(low)), np.arange(len(low), 2 * len(low))
    signs = (-1.0) ** indices
    residual = np.append(padded[indices + lags] @ low - (lags[:, 0] == 0), signs @ low)
    if max(np.abs(residual).max(), np.abs(low[::-1] - analysis).max()) > 1e-8:
        raise InputError(
            f"the wavelet {name!r} is not orthogonal: use haar or a db, sym or coif wavelet"
        )
    # The tables of symlets hold about 12 digits. One Newton step supplies the rest.
    jacobian = np.vstack([padded[indices + lags] + padded[indices - lags], signs])
    return tuple((low - np.linalg.lstsq(jacobian, residual, rcond=1e-6)[0]).tolist())


@dataclass(frozen=True, eq=False)
class _BoundaryFilters:
    """The functions at one boundary of one level, as columns. Both indices run inwards.

    `padding` is −1, 0 or 1: the number of samples to add so that this boundary has whole pairs.
    """

    scaling: Array
    wavelets: Array
    padding: int

    def analyse_boundary(self, fine: Array, coarse: Array, detail: Array) -> None:
        window = fine[..., : len(self.scaling)]
        coarse[..., : self.scaling.shape[1]] = window @ self.scaling
        detail[..., : self.wavelets.shape[1]] = window @ self.wavelets

    def extract_samples(self, coarse: Array, detail: Array) -> Array:
        """Return the samples that this boundary's coefficients represent, and zero the latter."""
        coarse, detail = coarse[..., : self.scaling.shape[1]], detail[..., : self.wavelets.shape[1]]
        part = coarse @ self.scaling.T + detail @ self.wavelets.T
        coarse[:] = detail[:] = 0
        return part


class WaveletBasis:
    """An orthogonal n × n wavelet matrix W, applied along the last axis in O(n).

    Coefficients are ordered as the scaling ones, then the wavelet levels from the coarsest to the
    finest, in groups of `sizes`. The boundary functions follow Cohen, Daubechies and Vial.

    Parameters
    ----------
    taps : tuple of float
        The orthogonal low-pass filter.
    n : int
        The number of samples, which need not be a power of 2.
    levels : int
        The number of wavelet levels.
    shift : int, default 0
        The offset of the dyadic lattice, in samples. The boundaries do not move.
    """

    def __init__(self, taps: Taps, n: int, levels: int, shift: int = 0) -> None:
        self.taps, self.n, self.levels, self.shift = taps, n, levels, shift
        self._filter_bank = pywt.Wavelet(filter_bank=pywt.orthogonal_filter_bank(taps))
        depths = np.arange(levels + 1)
        first, last = _count_cells(shift, depths), _count_cells(n + shift, depths)
        steps = np.count_nonzero((last - first)[1:] >= len(taps))
        low, high = np.array(self._filter_bank.rec_lo), np.array(self._filter_bank.rec_hi)
        left = _generate_boundary_filters(low, high, (first[:-1] - 2 * first[1:])[:steps])
        right = _generate_boundary_filters(
            low[::-1], high[::-1], (2 * last[1:] - last[:-1])[:steps]
        )
        lengths = last - first
        self._steps = list(zip(lengths.tolist(), left, right, strict=False))
        self._coarse_length, self._rotation = int(lengths[steps]), None
        if steps < levels:
            self._rotation = np.linalg.qr(np.transpose(list(self._generate_polynomials())))[0]
            lengths[steps + 1 :] = np.minimum(
                _count_cells(n, depths[steps + 1 :]), self._coarse_length
            )
        self._lengths = lengths

    @CopiedResult
    def sizes(self) -> Array:
        """The number of scaling coefficients, then of each level's wavelet coefficients."""
        return np.diff(self._lengths[::-1], prepend=0)

    def analyse(self, samples: Array) -> Array:
        """Apply the forward transform c = W y.

        Parameters
        ----------
        samples : ndarray of shape (..., n)
            The signals y.

        Returns
        -------
        ndarray of shape (..., n)
            The coefficients c, in groups of `sizes`.
        """
        result = np.empty(samples.shape)
        for length, left, right in self._steps:
            coarse, inner = self._decompose_level(
                _resize_ends(samples, left.padding, right.padding)
            )
            detail = result[..., coarse.shape[-1] : length]
            detail[:] = _resize_ends(inner, -left.padding, -right.padding)
            left.analyse_boundary(samples, coarse, detail)
            right.analyse_boundary(samples[..., ::-1], coarse[..., ::-1], detail[..., ::-1])
            samples = coarse
        result[..., : self._coarse_length] = (
            samples if self._rotation is None else samples @ self._rotation
        )
        return result

    def synthesise(self, coefficients: Array) -> Array:
        """Apply the inverse transform y = W'c.

        Parameters
        ----------
        coefficients : ndarray of shape (..., n)
            The coefficients c, in groups of `sizes`.

        Returns
        -------
        ndarray of shape (..., n)
            The signals y.
        """
        coarse = coefficients[..., : self._coarse_length]
        coarse = coarse.copy() if self._rotation is None else coarse @ self._rotation.T
        for length, left, right in reversed(self._steps):
            detail = coefficients[..., coarse.shape[-1] : length].copy()
            head, tail = (
                left.extract_samples(coarse, detail),
                right.extract_samples(coarse[..., ::-1], detail[..., ::-1]),
            )
            paired = self._reconstruct_level(
                coarse, _resize_ends(detail, left.padding, right.padding)
            )
            coarse = _resize_ends(paired, -left.padding, -right.padding)
            coarse[..., : head.shape[-1]] += head
            coarse[..., ::-1][..., : tail.shape[-1]] += tail
        return coarse

    def spread(self, per_group: ArrayLike) -> Array:
        """Repeat one value for each group into one for each coefficient.

        Parameters
        ----------
        per_group : array_like of shape (..., levels + 1)
            The value of the scaling coefficients, then that of each level, coarsest first.

        Returns
        -------
        ndarray of shape (..., n)
            The values, in the order of the coefficients.
        """
        return np.repeat(per_group, self.sizes, axis=-1)

    def compute_diagonal(self, per_group: Array) -> Array:
        """Return the diagonal of W' diag(spread(per_group)) W."""
        steps = -np.diff(per_group, append=0)
        total = np.zeros((*steps.shape[:-1], self.n))
        for group in range(self.levels + 1):
            total += steps[..., group, None] * self._compute_leverage(self.levels - group)
        return total

    def compute_power_spectrum(self, variances: Array, period: int) -> Array:
        """Return the shift-averaged spectrum of a prior with a variance for each wavelet level.

        It is evaluated at the frequencies 2πj/period up to π, with the value at j = 1 used for j =
        0.
        """
        low, high = (
            np.abs(np.fft.fft(f, period)) ** 2 / 2 for f in self._filter_bank.filter_bank[2:]
        )
        frequency, cascade_gain, total = np.arange(period // 2 + 1), 1.0, np.zeros(period // 2 + 1)
        for variance in variances[::-1]:
            total += variance * cascade_gain * high[frequency]
            cascade_gain, frequency = cascade_gain * low[frequency], 2 * frequency % period
        total[0] = total[1]
        return total

    def _decompose_level(self, paired: Array) -> tuple[Array, Array]:
        if len(self.taps) > 2:
            return pywt.dwt(paired, self._filter_bank, "periodization")
        # Haar's sums and differences are faster in NumPy.
        coarse, detail = (f(paired[..., ::2], paired[..., 1::2]) for f in (np.add, np.subtract))
        coarse *= self.taps[0]
        detail *= self.taps[0]
        return coarse, detail

    def _reconstruct_level(self, coarse: Array, detail: Array) -> Array:
        if len(self.taps) > 2:
            return pywt.idwt(coarse, detail, self._filter_bank, "periodization")
        paired = np.empty((*coarse.shape[:-1], 2 * coarse.shape[-1]))
        np.add(coarse, detail, out=paired[..., ::2])
        np.subtract(coarse, detail, out=paired[..., 1::2])
        paired *= self.taps[0]
        return paired

    def _compute_leverage(self, depth: int) -> Array:
        """Return Σ_k φ_k(i)² over the scaling functions that remain after `depth` levels."""
        # In the interior the sum has period 2^depth, so a short basis determines it.
        period, stride = 2**depth, 2 * len(self.taps)
        removed_count = max(self.n // period - 2 * stride - 1, 0) * period
        short_basis = get_wavelet_basis(self.taps, self.n - removed_count, depth, self.shift)
        total = np.zeros(short_basis.n)
        # Functions `stride` apart do not overlap, so one transform covers each such set.
        for first in range(min(stride, short_basis.sizes[0])):
            impulses = np.zeros(short_basis.n)
            impulses[first : short_basis.sizes[0] : stride] = 1
            total += short_basis.synthesise(impulses) ** 2
        head, rest = np.split(total, [stride * period])
        return np.concatenate([head, np.tile(rest[:period], removed_count // period), rest])

    def _generate_polynomials(self) -> Iterator[Array]:
        angle = np.arccos((2 * np.arange(self.n) + 1) / self.n - 1)
        for degree in range(self._coarse_length):
            yield self.analyse(np.cos(degree * angle))[: self._coarse_length].copy()


get_wavelet_basis = lru_cache(maxsize=128)(WaveletBasis)


def choose_levels(n: int, levels: int | np.integer | None, coarsest: float) -> int:
    """Validate `levels`; for None, return the most that leave ≥ `coarsest` scaling coefficients."""
    max_levels = (n // 3).bit_length() + 1  # these leave one scaling coefficient
    if levels is None:
        return max(j for j in range(1, max_levels + 1) if j == 1 or _count_cells(n, j) >= coarsest)
    if not isinstance(levels, int | np.integer) or not 1 <= levels <= max_levels:
        raise InputError(f"{n} samples allow 1 to {max_levels} levels, not {levels!r}")
    return int(levels)


def compute_sobolev_variances(n: int, levels: int, smoothness: Number | Fraction) -> Array:
    """Return λ_l = 2^(−2ls), coarsest first, where 2^l wavelets span n samples.

    The result is exact if 2s is an integer.
    """
    power = 2 * Fraction(smoothness)
    return np.array([Fraction(2**depth, n) ** power for depth in range(levels, 0, -1)], object)


def compute_haar_projections(samples: Array, levels: int) -> list[Array]:
    """Return the projections on each group of the Haar basis, as block means that avoid √2."""
    means, n = [], samples.shape[-1]
    for depth in range(levels, -1, -1):
        blocks = np.minimum(np.arange(n) >> depth, _count_cells(n, depth) - 1)
        counts = np.bincount(blocks)
        sums = np.add.reduceat(samples, np.cumsum(counts) - counts, axis=-1)
        means.append((sums / counts.astype(samples.dtype))[..., blocks])
    return [means[0], *np.diff(means, axis=0)]


def _generate_boundary_filters(
    low: Array, high: Array, paddings: Array
) -> Iterator[_BoundaryFilters]:
    """Yield the left boundary of each level, finest first."""
    size = len(low) // 2
    degree = np.arange(min(size, _MAX_BOUNDARY_DEGREE + 1))
    gap = np.maximum(degree - degree[:, None], 0)
    # The scaling coefficients of the monomials: `outer` at the edge, and `inner` as polynomials.
    outer, inner = np.vander(np.arange(size, dtype=float), len(degree), True), np.eye(len(degree))
    for padding in paddings.tolist():
        start = size + 1 - padding  # of the first filter that is kept
        window = np.arange(start + len(low) - 2)
        # Each filter that overlaps the window: first those replaced, then the N that are kept.
        taps = window - start - 2 * np.arange(-size - 1, size)[:, None]
        lows, highs = (np.pad(f, 1)[np.clip(taps + 1, 0, len(f) + 1)] for f in (low, high))
        interior_filters = np.vstack([lows[-size:], highs[-size:]])
        complement = np.linalg.eigh(interior_filters.T @ interior_filters)[1][
            :, : 2 * size - padding
        ]  # eigenvalues 0, then 1
        monomials = window[:, None] ** degree @ inner
        monomials[:size] = outer
        complement = complement @ np.linalg.qr(complement.T @ monomials, mode="complete")[0]
        # Order the complement of the polynomials by increasing frequency.
        lows, highs, rest = lows[1:-size], highs[1 + padding : -size], complement[:, len(degree) :]
        rest[:] = rest @ np.linalg.eigh(rest.T @ (highs.T @ highs - lows.T @ lows) @ rest)[1]
        boundary = _BoundaryFilters(
            _compute_nearest_basis(complement[:, :size], lows),
            _compute_nearest_basis(complement[:, size:], highs),
            padding,
        )
        yield boundary
        moments = low @ np.arange(start - len(low), start)[:, None] ** degree
        filtered = comb(degree, degree[:, None]) * 2.0 ** degree[:, None] * moments[gap]
        scale = 2.0 ** -(degree + 0.5)
        outer, inner = boundary.scaling.T @ monomials * scale, filtered @ inner * scale


def _compute_nearest_basis(columns: Array, filters: Array) -> Array:
    """Return the orthonormal basis of span(`columns`) nearest to the rows of `filters`."""
    left, _, right = np.linalg.svd((filters @ columns).T)
    return columns @ left @ right


def _count_cells[Depth: (int, Array)](n: int, depth: Depth) -> Depth:
    """Return n/2^depth, rounded."""
    return (2 * n + (1 << depth)) >> (depth + 1)


def _resize_ends(values: Array, before: int, after: int) -> Array:
    """Pad with a zero at each end marked 1, and drop a value at each end marked −1."""
    values = values[..., max(-before, 0) : values.shape[-1] + min(after, 0)]
    if before < 1 and after < 1:
        return values
    zeros = [np.zeros((*values.shape[:-1], 1))]
    return np.concatenate(zeros * before + [values] + zeros * after, axis=-1)
