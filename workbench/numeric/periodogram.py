"""Frequency detection for periodic components in data at arbitrary x."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import fft, ndimage, signal

from workbench.core.inputs import Array

_PEAK_COUNT = 3  # by height, and as many by height relative to the background
_MAX_NYQUIST_MULTIPLE = 8  # the search range for irregular x, by their median spacing
_MAX_FREQUENCIES = 2**22
_OVERSAMPLING = 8


class SampledTerm(NamedTuple):
    """Adds `scale` · f^(`order`)(`location`) to each of `rows`. Order −1 is the antiderivative."""

    rows: Array
    scale: Array
    location: Array
    order: int


class FunctionalPeriodogram:
    """|Σ vᵢ Lᵢe^(iωx)|², for functionals Lᵢ that are sums of `samples` and lie near `x`.

    `gap` is the median spacing of x. `noise` is a draw of v without any cycle, if the expected
    power is not the same at all frequencies.
    """

    def __init__(
        self, x: Array, gap: float, samples: Sequence[SampledTerm], noise: Array | None = None
    ) -> None:
        positions = np.concatenate([x, *(sample.location for sample in samples)])
        self._samples, self._nyquist = samples, np.pi / gap
        self._origin, length = positions.min(), np.ptp(positions)
        self._step = max(gap / 4 / _MAX_NYQUIST_MULTIPLE, _OVERSAMPLING * length / _MAX_FREQUENCIES)
        self._size = fft.next_fast_len(_OVERSAMPLING * int(length / self._step + 2), real=True)
        omega = 2 * np.pi * fft.rfftfreq(self._size, self._step)[1:]

        # On a lattice, with or without gaps, every frequency above half its own is an alias.
        taper = np.sqrt((x - x.min()) / np.ptp(x) * (x.max() - x) / np.ptp(x))
        window = abs(self._compute_fourier_transform(x, taper) / taper.sum()) ** 2
        lattice = omega[(omega > self._nyquist) & (window > 0.7)].min(initial=np.inf)
        self._omega = omega[
            omega < max(self._nyquist, min(_MAX_NYQUIST_MULTIPLE * self._nyquist, lattice / 2))
        ]
        self._taper, self._expected_power = taper, np.ones(1)
        if noise is not None:
            power = self._compute_power(noise)
            width = max(len(power) // 10, 1)
            self._expected_power = ndimage.uniform_filter1d(power, width).clip(1e-14 * power.max())

    def find_peaks(self, series: Sequence[Array]) -> Array:
        """Return the frequencies of the highest peaks of series[0], and fewer of each other one."""
        selected: list[int] = []
        for index, values in enumerate(series):
            power = self._compute_power(values) / self._expected_power
            indices, coarse = signal.find_peaks(power)[0], np.arange(0, len(power), _OVERSAMPLING)
            background = np.interp(indices, coarse, ndimage.median_filter(power[coarse], 15))
            with np.errstate(all="ignore"):
                heights = power[indices], power[indices] / background
            # High frequencies are numerous and costly to fit, so only the global maximum counts.
            is_below_nyquist, count = (
                self._omega[indices] < self._nyquist,
                1 if index else _PEAK_COUNT,
            )
            peaks = [
                indices[is_below_nyquist][np.argsort(-height[is_below_nyquist])[:count]]
                for height in heights
            ]
            for peak in np.concatenate([*peaks, indices[np.argsort(-power[indices])[:1]]]):
                if all(abs(peak - other) > 2 for other in selected):
                    selected.append(peak)
        return self._omega[sorted(selected)]

    def _compute_power(self, values: Array) -> Array:
        total, values = np.zeros(len(self._omega), complex), values * self._taper
        for order in {sample.order for sample in self._samples}:
            samples = [sample for sample in self._samples if sample.order == order]
            locations = np.concatenate([sample.location for sample in samples])
            masses = np.concatenate([values[sample.rows] * sample.scale for sample in samples])
            total += (
                self._compute_fourier_transform(locations, masses)[: len(total)]
                * (-1j * self._omega) ** order
            )
        return abs(total) ** 2

    def _compute_fourier_transform(self, locations: Array, masses: Array) -> Array:
        """Return Σ mass·e^(−iω·location) for ω > 0, by linear binning of the masses."""
        bins, fractions = np.divmod((locations - self._origin) / self._step, 1)
        bins = np.r_[bins, bins + 1].astype(int)
        bin_masses = np.r_[masses * (1 - fractions), masses * fractions]
        return fft.rfft(np.bincount(bins, bin_masses), self._size)[1:]
