"""Residual plots, for every kind of fit."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

from workbench.core.inputs import Array, to_float64
from workbench.plots.axes import CURVE_COLOR, DATA_COLOR, draw_points, get_or_create_axes


def draw_residuals(
    ax: Axes, x: Array, series: Iterable[tuple[Array, str]], weights: Array | None
) -> None:
    """Draw each pair of residuals and color in `series` against `x`, scaled by √`weights`."""
    sqrt_weights = 1 if weights is None else np.sqrt(to_float64(weights, "weights"))
    for residuals, color in series:
        draw_points(ax, x, to_float64(residuals, "residuals") * sqrt_weights, color)
    ax.axhline(0, color=CURVE_COLOR, lw=1)
    ax.set_ylabel("residual" if weights is None else "residual × √weight")


def plot_against_fitted(fitted: Array, residuals: Array, weights: Array, ax: Axes | None) -> Axes:
    """Plot the residuals of the observations against their fitted values."""
    ax, x = get_or_create_axes(ax), to_float64(fitted, "fitted")
    draw_residuals(ax, x, [(residuals, DATA_COLOR)], None if (weights == 1).all() else weights)
    ax.set_xlabel("fitted value")
    return ax
