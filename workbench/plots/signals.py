"""Plots of shrinkage and deconvolution. Each public function draws on axes and returns them."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from workbench.core.alignment import PandasIndex, get_pandas_index, require_equal_indexes
from workbench.core.coordinates import parse_coordinates
from workbench.core.errors import InputError
from workbench.core.inputs import Array, to_float64
from workbench.core.signal_validation import reshape_to_rows
from workbench.plots.axes import (
    CURVE_COLOR,
    DATA_COLOR,
    FORECAST_COLOR,
    MAX_CURVES,
    PALETTE,
    add_legend_above,
    draw_points,
    format_date_axis,
    get_epoch_offset,
    get_or_create_axes,
)
lazy from workbench.models.column_deconvolution import ColumnDeconvolutions
lazy from workbench.models.deconvolution import Deconvolution
lazy from workbench.models.shrinkage import Shrinkage

_MAX_STEMS = 2048  # per level; each stem shows the largest coefficient of its bin


def plot_shrinkage(result: Shrinkage, kind: str, ax: Axes | None, x: object) -> Axes:
    if kind not in ("fit", "coefficients"):
        raise InputError(f'kind must be "fit" or "coefficients", not {kind!r}')
    y, fitted = (_get_signal_rows(values, result) for values in (result.y, result.fitted))
    if kind == "coefficients" and len(y) > 1:
        raise InputError("the coefficients are drawn for one signal at a time")
    coordinates, ax = _prepare_axes(x, result.basis.n, result.index, ax)
    if kind == "coefficients":
        return _plot_coefficients(result, y[0], fitted[0], coordinates, ax)
    for index, (data, curve) in enumerate(zip(y, fitted, strict=True)):
        color = PALETTE[index % len(PALETTE)]
        draw_points(ax, coordinates, data, color if len(y) > 1 else DATA_COLOR, label="data")
        ax.plot(coordinates, curve, color=color, lw=1.2, label=f"{result.rule}, {result.wavelet}")
    if len(y) == 1:
        if result.rule == "blup":
            subsample = slice(None, None, len(coordinates) // _MAX_STEMS + 1)
            mean, half_width = (
                fitted[0, subsample],
                1.96 * _get_signal_rows(result.std_error(), result)[0, subsample],
            )
            style = {"color": CURVE_COLOR, "alpha": 0.22, "lw": 0, "label": "95% band"}
            ax.fill_between(coordinates[subsample], mean - half_width, mean + half_width, **style)
        add_legend_above(ax)
    return ax


def plot_deconvolution(result: Deconvolution, ax: Axes | None, x: object) -> Axes:
    coordinates, ax = _prepare_axes(x, result.blur.n, result.index, ax)
    draw_points(ax, coordinates, result.y, DATA_COLOR, label="data")
    ax.plot(coordinates, result.blurred, color=FORECAST_COLOR, lw=1, label="blurred again")
    ax.plot(coordinates, result.fitted, color=CURVE_COLOR, lw=1.2, label="recovered signal")
    add_legend_above(ax)
    return ax


def plot_column_deconvolutions(results: ColumnDeconvolutions, ax: Axes | None, x: object) -> Axes:
    coordinates, ax = _prepare_axes(x, results[0].blur.n, results[0].index, ax)
    for result, color in zip(results.results[:MAX_CURVES], cycle(PALETTE)):
        draw_points(ax, coordinates, result.y, color)
        ax.plot(coordinates, result.fitted, color=color, lw=1.2)
    return ax


def _plot_coefficients(result: Shrinkage, y: Array, fitted: Array, x: Array, ax: Axes) -> Axes:
    """Draw a stem plot of each level's coefficients, scaled by the largest in that level."""
    coefficients = result.basis.analyse(np.array([y, fitted]))
    levels = np.split(coefficients, np.cumsum(result.basis.sizes[:-1]), axis=1)[1:]
    for row, level in enumerate(levels):
        bins = np.array_split(np.arange(level.shape[1]), min(level.shape[1], _MAX_STEMS))
        peak_indexes = np.array([indexes[np.abs(level[0, indexes]).argmax()] for indexes in bins])
        stem_x = x[(2 * peak_indexes + 1) * len(x) // (2 * level.shape[1])]
        heights = 0.45 * level[:, peak_indexes] / (np.abs(level[0]).max() or 1)
        for height, color, name in zip(
            heights, ("#bcc3cb", CURVE_COLOR), ("data", "kept"), strict=True
        ):
            ax.vlines(stem_x, row, row + height, color=color, lw=1, label="" if row else name)
    ax.set_yticks(range(len(levels)), [f"{level.shape[1]:,}" for level in levels])
    ax.set_ylabel("wavelets in the level")
    add_legend_above(ax)
    return ax


def _get_signal_rows(values: Array, result: Shrinkage) -> Array:
    return reshape_to_rows(values, result.axis)[:MAX_CURVES].astype(float)


def _prepare_axes(
    x: object, sample_count: int, index: PandasIndex | None, ax: Axes | None
) -> tuple[Array, Axes]:
    """Return the axis coordinates of the samples, and axes that are formatted for them."""
    require_equal_indexes({"y": index, "x": get_pandas_index(x)})
    coordinates, kind = parse_coordinates(np.arange(sample_count) if x is None else x, "x")
    if (shape := coordinates.shape) != (sample_count,):
        raise InputError(
            f"x must have a value for each of the {sample_count} samples, not shape {shape}"
        )
    ax = get_or_create_axes(ax)
    if kind != "date":
        return to_float64(coordinates, "x"), ax
    format_date_axis(ax)
    return to_float64(coordinates, "x") + get_epoch_offset(), ax
