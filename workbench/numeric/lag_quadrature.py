"""Integrals of a stationary kernel g(t − s) over intervals, as single integrals over the lag.

The lag of two uniform densities has a trapezoidal density. Each linear segment of it is split at
the panels on which g is smooth, so no Gauss rule straddles a breakpoint of either.
"""

from collections.abc import Iterator

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.numeric.densities import AdaptiveMesh, Densities, WeightFunction
from workbench.numeric.gauss_legendre import get_gauss_rule

_BATCH_SIZE = 2**13  # matrix entries


def integrate_over_lags(
    kernel: WeightFunction,
    parity: int,
    left: Array | Densities,
    right: Densities,
    arithmetic: Arithmetic,
) -> Array:
    """∫ g(t − s) dt for s at each point of `left`, or ∫∫ g(t − s) ds dt over each of its intervals.

    `kernel` is g for positive lags, and g(−h) = `parity`·g(h). The densities have no weights.
    """
    lower, upper = left[:2] if isinstance(left, Densities) else (left, left)
    max_lag = max(right.upper.max() - lower.min(), upper.max() - right.lower.min())
    zero, one = arithmetic.create_zeros(1), np.ones(1, int)
    lag_range = Densities(zero, zero + max_lag, (kernel,), zero, one, one - 1)
    mesh = AdaptiveMesh([lag_range], zero, arithmetic)
    rule = get_gauss_rule(mesh.degree // 2 + 2, arithmetic)
    panels = [
        (panel.anchor + panel.start, panel.anchor + (panel.start + panel.width))
        for panel, (nonzero_rows, _) in zip(
            mesh, mesh.sample_densities(lag_range, rule.nodes), strict=True
        )
        if len(nonzero_rows)
    ]

    result = arithmetic.create_zeros(len(lower) * len(right.lower))
    for first in range(0, len(result), _BATCH_SIZE):
        batch = result[first : first + _BATCH_SIZE]
        i, j = np.divmod(first + np.arange(len(batch)), len(right.lower))
        widths = upper[i] - lower[i], right.upper[j] - right.lower[j]
        segments = list(_generate_segments(*widths, is_point=not isinstance(left, Densities)))
        # Offsets from the minimum lag preserve the width of a short interval under rounding.
        for sign, min_lag in (1, right.lower[j] - upper[i]), (parity, lower[i] - right.upper[j]):
            for panel_start, panel_end in panels:
                for start, end, intercept, slope in segments:
                    low = np.maximum(start, panel_start - min_lag)
                    width = np.minimum(end, panel_end - min_lag) - low
                    if len(rows := np.flatnonzero(width > 0)):
                        offsets = low[rows, None] + width[rows, None] * rule.nodes
                        values = kernel(abs(min_lag[rows, None] + offsets))
                        values = values * (intercept[rows, None] + slope * offsets)
                        batch[rows] += sign * width[rows] * (values @ rule.weights)
    return result.reshape(len(lower), -1)


def _generate_segments(
    left_width: Array, right_width: Array, is_point: bool
) -> Iterator[tuple[Array, Array, Array, int]]:
    """Yield the start, end, intercept and slope of each segment of the lag's density."""
    zero = 0 * right_width
    if is_point:
        yield zero, right_width, zero + 1, 0
        return
    shorter, longer = np.minimum(left_width, right_width), np.maximum(left_width, right_width)
    yield zero, shorter, zero, 1
    yield shorter, longer, shorter, 0
    yield longer, shorter + longer, shorter + longer, -1
