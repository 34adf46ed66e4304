"""The noise in signals that are rounded to a step comparable with it, or larger."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.core.inputs import Array
from workbench.inference.padding import MIN_RUN_LENGTH

_MIN_LENGTH, _SAMPLE_SIZE = 32, 1024
_MIN_TIE_FRACTION, _COARSE_TIE_FRACTION = 0.05, 0.25  # of adjacent samples
_STEP_TOLERANCE = 0.02  # relative: a file may hold the multiples of the step to few digits
_MIN_REVERSAL_COUNT, _MIN_LEVEL_COUNT, _MIN_RUN_LENGTH_COUNT = 4, 6, 3
_MAX_NOISE_STEPS = 3  # a larger coefficient of a coarsely rounded signal is not noise


class Quantization(NamedTuple):
    """A signal's rounding step, and the fraction of its samples that are not padding."""

    step: float
    is_coarse: bool  # most adjacent samples differ by at most one step
    data_fraction: float

    def correct_sigma(self, sigma: float, finest_details: Array) -> float:
        """Return the standard deviation of noise and rounding together, given a robust `sigma`.

        Coarse rounding leaves no noise where the signal is near a multiple of the step. A robust
        estimate uses only those samples, so the mean square of the finest level replaces it.
        """
        if self.is_coarse:
            noise = finest_details[abs(finest_details) < _MAX_NOISE_STEPS * self.step]
            sigma = np.sqrt(noise @ noise / (max(len(noise), 1) * self.data_fraction))
        return float(max(sigma, self.step / np.sqrt(12)))


def detect_quantization(rows: Array) -> Iterator[tuple[int, Quantization]]:
    """Yield the index and the quantization of each row that shows rounding errors."""
    if rows.shape[1] < _MIN_LENGTH:
        return
    stride = (rows.shape[1] // _SAMPLE_SIZE) | 1
    tie_fractions = (rows[:, 1::stride] == rows[:, :-1:stride]).mean(axis=1)
    for index in np.flatnonzero(tie_fractions >= _MIN_TIE_FRACTION):
        if quantization := _detect_row_quantization(rows[index]):
            yield int(index), quantization


def _detect_row_quantization(row: Array) -> Quantization | None:
    positions = np.flatnonzero(row[1:] != row[:-1])
    # A noise-free square wave or staircase has few distinct run lengths.
    run_lengths = np.diff(positions)
    if np.count_nonzero(np.bincount(run_lengths)) < _MIN_RUN_LENGTH_COUNT:
        return None
    changes = row[positions + 1] - row[positions]
    step = np.quantile(abs(changes), 0.1, method="higher")
    multiples = np.rint(changes / step)
    if np.mean(abs(changes / step - multiples) < _STEP_TOLERANCE * abs(multiples).clip(1, 5)) < 0.9:
        return None
    is_unit = abs(multiples) == 1
    reversal_count = np.sum((multiples[1:] * multiples[:-1] == -1) & (run_lengths == 1))
    is_smooth_curve = is_unit.mean() > 0.9 and np.ptp(row) > (_MIN_LEVEL_COUNT - 1.5) * step
    if reversal_count < _MIN_REVERSAL_COUNT and not is_smooth_curve:
        return None
    # Rounding makes long runs too, so only a run much longer than the others is padding.
    run_lengths = np.sort(np.diff(positions, prepend=-1, append=len(row) - 1))
    is_padding = run_lengths >= max(MIN_RUN_LENGTH, 4 * run_lengths[-3])
    sample_count = run_lengths[~is_padding].sum()
    is_coarse = is_unit.mean() > 0.5 and len(changes) < (1 - _COARSE_TIE_FRACTION) * sample_count
    return Quantization(float(step), bool(is_coarse), float(sample_count / len(row)))
