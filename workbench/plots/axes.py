"""The matplotlib helpers that all plots share: axes, colors, legends, markers and saving."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import matplotlib.dates
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy import matplotlib.pyplot as plt

from workbench.core.errors import InputError
from workbench.core.inputs import Array

type LegendHandle = Artist | tuple[Artist, ...]

DATA_COLOR, CURVE_COLOR, FORECAST_COLOR = "#52606d", "#0b69a3", "#d1600f"
PALETTE = [
    CURVE_COLOR,
    FORECAST_COLOR,
    "#1b8a5a",
    "#b83280",
    "#6b46c1",
    "#8d6708",
    "#0e9aa7",
    "#c53030",
]
MAX_CURVES = 50
_LEGEND_WIDTH = 72  # in characters: a wider legend shrinks the axes
_FIGURE_OPTIONS = frozendict(figsize=(9, 4.5), layout="constrained")
_RESOLUTION = (600, 300)  # approximately the number of distinguishable positions on each axis


def get_or_create_axes(ax: Axes | None = None) -> Axes:
    """Return `ax`, or else the axes of a new pyplot figure, which a notebook displays."""
    return _apply_style(plt.subplots(**_FIGURE_OPTIONS)[1]) if ax is None else ax


def create_headless_axes() -> Axes:
    """Return the axes of a new figure that needs no display, for `save_plot`."""
    return _apply_style(Figure(**_FIGURE_OPTIONS).subplots())


def save_plot(artist: Axes | Figure, path: Path) -> None:
    """Save the figure of `artist` in the format that the suffix of `path` indicates."""
    figure, file_format = artist.figure, path.suffix[1:].lower() or "png"
    if file_format not in figure.canvas.get_supported_filetypes():
        raise InputError(f"cannot write {path.name}: plots are written as .png, .svg or .pdf")
    figure.savefig(path, format=file_format, dpi=150)


def escape_mathtext(text: object) -> str:
    """Return `text` with "$" escaped, so that matplotlib does not parse it as mathtext."""
    return str(text).replace("$", r"\$")


def format_date_axis(ax: Axes) -> None:
    ax.xaxis_date()
    locator = matplotlib.dates.AutoDateLocator()
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))


def get_epoch_offset() -> float:
    """Return the coordinate of 1970-01-01 on a date axis: matplotlib's epoch is configurable."""
    return float(matplotlib.dates.date2num(np.datetime64(0, "D")))


def get_legend_entries(ax: Axes) -> dict[str, LegendHandle]:
    """Return the labeled artists of `ax` by label."""
    handles, labels = ax.get_legend_handles_labels()
    return dict(zip(labels, handles, strict=True))


def add_legend_above(ax: Axes, entries: Mapping[str, LegendHandle] | None = None) -> None:
    """Add a legend above `ax`, where it covers no data. `entries` default to labeled artists."""
    entries = entries or get_legend_entries(ax)
    legend = ax.legend(
        entries.values(),
        [escape_mathtext(textwrap.fill(label, _LEGEND_WIDTH)) for label in entries],
        frameon=False,
        ncols=np.clip(_LEGEND_WIDTH // (1 + max(map(len, entries))), 1, 4),
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderaxespad=0,
    )
    for line in legend.get_lines():
        line.set(markersize=5, alpha=1)


def draw_points(ax: Axes, x: Array, y: Array, color: str, label: str | None = None) -> None:
    """Draw a scatter plot whose marker size and opacity decrease with the number of points."""
    size, is_dense = np.clip(100 / np.sqrt(len(x)), 1.5, 5), len(x) > 5000
    style = {"ms": size, "mew": 0, "color": color, "alpha": 0.25 if is_dense else 0.65}
    ax.plot(*downsample_points(x, y), "o", rasterized=is_dense, zorder=0.8, label=label, **style)


def downsample_points(x: Array, y: Array) -> tuple[Array, Array]:
    """Keep one point per cell of a fine grid, which preserves the image and every outlier."""
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if len(x) <= 20_000:
        return x, y
    x_bins, y_bins = (
        ((values - values.min()) / (np.ptp(values) or 1) * (bin_count - 1)).astype(int)
        for values, bin_count in zip((x, y), _RESOLUTION, strict=True)
    )
    index_by_cell = np.full(_RESOLUTION, -1)
    index_by_cell[x_bins, y_bins] = np.arange(len(x))
    indexes = index_by_cell[index_by_cell >= 0]
    return x[indexes], y[indexes]


def _apply_style(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e4e7eb", lw=0.6)
    ax.set_axisbelow(True)
    ax.margins(x=0.015)
    return ax
