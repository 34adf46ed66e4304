"""Bins of consecutive point values, each replaced by one observation of its weighted mean."""

from typing import NamedTuple

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.numeric.codegen import compile_lazily
from workbench.solvers.state_space.layout import SiteLayout

_MIN_TIED_ROWS = 1000


class Bins(NamedTuple):
    original: SiteLayout
    means: SiteLayout
    counts: Array
    within_squares: Array  # for each curve, the weighted sum of squares about the bin means

    @staticmethod
    def from_layout(
        layout: SiteLayout, max_count: int, max_width: float, arithmetic: Arithmetic
    ) -> Bins:
        """Return bins of at most `max_count` sites that span at most `max_width`."""
        weight = arithmetic.to_array([1]) if layout.weight is None else layout.weight
        x, y, totals, counts, within_squares = _compute_bins.dispatch_by_dtype(
            layout.x, layout.y, weight, max_count, max_width
        )
        return Bins(
            layout, SiteLayout(x, np.ascontiguousarray(y.T), totals), counts, within_squares
        )

    @staticmethod
    def from_ties(layout: SiteLayout, arithmetic: Arithmetic) -> Bins | None:
        """Return bins of tied sites, or None if merging does not pay: the filters accept ties."""
        x, n = layout.x, len(layout.x)
        if (
            layout.rows is not None
            or n < _MIN_TIED_ROWS
            or 2 * np.count_nonzero(x[1:] != x[:-1]) > n
        ):
            return None
        return Bins.from_layout(layout, n, 0.0, arithmetic)

    def expand_fitted(self, values: Array) -> Array:
        """Return the fitted values of the observations, given those of the bin means."""
        return self.original.select_main_values(
            values.repeat(self.counts, axis=0), len(self.original.x)
        )

    def expand_leverage(self, values: Array) -> Array:
        """Divide the leverage of each bin among its observations, in proportion to weight."""
        weight = 1 if self.original.weight is None else self.original.weight
        leverages = (values / self.means.weight).repeat(self.counts) * weight
        return self.original.select_main_values(leverages, len(leverages))


@compile_lazily
def _compute_bins(
    x: Array, y: Array, weight: Array, max_count: int, max_width: float
) -> tuple[Array, ...]:
    n, stride, zero = len(x), int(len(weight) > 1), 0 * weight[0]
    centres, means, totals = np.empty(n, x.dtype), np.empty((n, len(y)), x.dtype), np.empty_like(x)
    counts, within_squares = np.empty(n, np.int64), np.full(len(y), zero)
    first = bin_index = 0
    while first < n:
        end, total, moment = first, zero, zero
        while end < min(first + max_count, n) and x[end] - x[first] <= max_width:
            total += weight[end * stride]
            moment += weight[end * stride] * (x[end] - x[first])
            end += 1
        centres[bin_index], totals[bin_index] = min(x[first] + moment / total, x[end - 1]), total
        for curve in range(len(y)):
            offset_sum = squares = zero
            for i in range(first, end):
                offset_sum += weight[i * stride] * (y[curve, i] - y[curve, first])
            mean = means[bin_index, curve] = y[curve, first] + offset_sum / total
            for i in range(first, end):
                squares += weight[i * stride] * (y[curve, i] - mean) ** 2
            within_squares[curve] += squares
        counts[bin_index], first, bin_index = end - first, end, bin_index + 1
    return (
        centres[:bin_index],
        means[:bin_index],
        totals[:bin_index],
        counts[:bin_index],
        within_squares,
    )
