"""Constant runs in a signal, such as padding or saturation, which are uninformative about σ."""

from collections.abc import Iterator

import numpy as np

from workbench.core.inputs import Array

MIN_RUN_LENGTH = 16  # of equal samples, to count as padding
MIN_SEGMENT_LENGTH = 64  # a shorter segment between runs may be a noise-free pulse


def remove_padding(rows: Array) -> Iterator[tuple[int, Array]]:
    """Yield the index of each row that has padding, and its long segments, concatenated.

    A row with no segment of `MIN_SEGMENT_LENGTH` samples outside its padding is skipped.
    """
    subsampled = rows[:, :: MIN_RUN_LENGTH // 2]  # every run contains two consecutive entries
    for index in (subsampled[:, 1:] == subsampled[:, :-1]).any(axis=1).nonzero()[0]:
        row = rows[index]
        edges = _find_run_edges(row)
        is_padding = np.diff(edges) >= MIN_RUN_LENGTH
        if not is_padding.any():
            continue
        is_padding = np.repeat(is_padding, np.diff(edges))
        lengths = np.diff(_find_run_edges(is_padding))
        is_kept = ~is_padding & np.repeat(lengths >= MIN_SEGMENT_LENGTH, lengths)
        if is_kept.any():
            yield int(index), row[is_kept]


def _find_run_edges(values: Array) -> Array:
    """Return the start of each run of equal values, followed by `len(values)`."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
