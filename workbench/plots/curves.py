"""Plots of fits and kernels. Each public function draws on matplotlib axes and returns them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from datetime import timedelta
from itertools import cycle, islice
from typing import cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
lazy import sympy

from workbench.core.coordinates import require_length
from workbench.core.errors import InputError
from workbench.core.functionals import WeightedIntegral, compute_bounds, get_location_columns
from workbench.core.inputs import Array, parse_numbers, to_float64
from workbench.core.types import ExactReal
from workbench.plots.axes import (
    DATA_COLOR,
    FORECAST_COLOR,
    MAX_CURVES,
    PALETTE,
    LegendHandle,
    add_legend_above,
    downsample_points,
    draw_points,
    escape_mathtext,
    format_date_axis,
    get_epoch_offset,
    get_legend_entries,
    get_or_create_axes,
)
from workbench.plots.residuals import draw_residuals
from workbench.results.forecasts import compute_mean_covariates, parse_forecast_horizon
lazy from workbench.results.curves import Curves
lazy from workbench.results.spline_fit import Fit
lazy from workbench.spaces.space import Space

type Horizon = ExactReal | timedelta | np.timedelta64

CURVE_POINT_COUNT = 2000
_MAX_LEGEND_SECTIONS = 16


def plot(
    fit: Fit, kind: str = "fit", ax: Axes | None = None, forecast: Horizon = 0, level: float = 0.95
) -> Axes:
    """Plot a fit, its residuals, or the criterion that selected λ.

    Parameters
    ----------
    fit : result of `wb.fit`
        Of a fit with many curves, the first `MAX_CURVES` are drawn.
    kind : {"fit", "residuals", "selection"}
        The data with the curve and its band, both at the mean of any covariates; the residuals
        times √weight; or the criterion against λ.
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new pyplot figure.
    forecast : number or duration
        How far to extend the curve past the data, in units of x.
    level : float
        The probability of the pointwise band.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if kind not in ("fit", "residuals", "selection"):
        raise InputError(f'kind must be "fit", "residuals" or "selection", not {kind!r}')
    if kind == "selection":
        return _plot_selection_curve(fit, get_or_create_axes(ax))
    if kind == "residuals":
        return _plot_residuals(fit, get_or_create_axes(ax))
    return plot_together({"": fit}, ax, forecast, level)


def plot_together[Label: Hashable](
    fits: Mapping[Label, Fit], ax: Axes | None = None, forecast: Horizon = 0, level: float = 0.95
) -> Axes:
    """Plot several fits, with their data and bands, on the same axes.

    Parameters
    ----------
    fits : mapping
        The fits by legend label, as `wb.fit_groups` returns them. The first `MAX_CURVES` curves
        are drawn. The legend is omitted if there are more curves than colors (8).
    ax, forecast, level
        As in `plot`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    for fit in fits.values():
        require_length(forecast, "forecast", fit._data.axis_kind)
    horizon = parse_forecast_horizon(forecast, any(fit.dates for fit in fits.values()))
    ax = get_or_create_axes(ax)
    curves = {
        f"{name} {index if np.ndim(fit.y) > 1 else ''}".strip(): curve
        for name, fit in fits.items()
        for index, curve in enumerate(_split_curves(fit))
    }
    is_single_curve, legend_entries, y_values = len(curves) == 1, {}, []
    for (name, fit), color in zip(islice(curves.items(), MAX_CURVES), cycle(PALETTE)):
        start, end = compute_bounds(fit.observations)
        x, mean, legend_entries[name] = _draw_curve(ax, fit, start, end, level, color=color)
        y = fit.y
        if fit.covariates is not None:
            at_mean = fit.predict(fit.observations, covariates=compute_mean_covariates(fit, len(y)))
            y = at_mean + fit.residuals
        y = to_float64(y, "y")
        _draw_observations(
            ax, fit, y, (x, mean), DATA_COLOR if is_single_curve else color, is_single_curve
        )
        y_values += [mean] if fit.x is None else [mean, y]
        if horizon:
            style = {"color": FORECAST_COLOR} if is_single_curve else {"color": color, "ls": "--"}
            _, mean, forecast_handle = _draw_curve(ax, fit, end, end + horizon, level, **style)
            y_values.append(mean)
    if fit.dates:
        format_date_axis(ax)
    if horizon:
        _clip_y_limits(ax, np.concatenate(y_values))
    if is_single_curve:
        legend_entries = get_legend_entries(ax) | {
            f"fit, {100 * level:g}% band": legend_entries[name]
        }
        legend_entries |= {"forecast": forecast_handle} if horizon else {}
    if len(legend_entries) <= len(PALETTE):
        add_legend_above(ax, legend_entries)
    return ax


def plot_kernel(
    space: Space,
    params: Mapping[str, ExactReal | sympy.Expr] | None = None,
    at: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the sections s ↦ K(s, t) of a reproducing kernel.

    Parameters
    ----------
    space : Space
        The endpoints of its domain must be numbers.
    params : mapping, optional
        The values of the space's parameters, by name.
    at : array_like, optional
        The values of t; by default, five equally spaced points. Above 16 there is no legend.
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    try:
        a, b = map(float, space.domain)
    except TypeError:
        raise InputError(f"a plot needs numbers for the ends of {space.domain}") from None
    centers = (
        np.linspace(a, b, 11)[1::2]
        if at is None
        else to_float64(parse_numbers(at, "at"), "at").ravel()
    )
    grid = np.union1d(np.linspace(a, b, 400), centers)
    sections = space.gram(grid, centers, params=params)
    ax = get_or_create_axes(ax)
    colors = matplotlib.colormaps["viridis"](np.linspace(0, 0.85, len(centers)))
    for t, section, color in zip(centers, sections.T, colors, strict=True):
        marker_indexes = [int(np.searchsorted(grid, t))]
        ax.plot(
            grid, section, "o-", markevery=marker_indexes, ms=4, color=color, label=f"t = {t:.4g}"
        )
    ax.set(xlabel="s", ylabel="K(s, t)", title=escape_mathtext(f"Kernel of {space.penalty}"))
    if len(centers) <= _MAX_LEGEND_SECTIONS:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _split_curves(fit: Fit) -> list[Fit]:
    return list(islice(cast(Curves, fit), MAX_CURVES)) if np.ndim(fit.y) > 1 else [fit]


def _draw_curve(
    ax: Axes, fit: Fit, start: float, end: float, level: float, **style: str
) -> tuple[Array, Array, LegendHandle]:
    """Draw the curve and its band on [start, end]. Return x, the mean and the legend handle."""
    x = np.linspace(start, end, CURVE_POINT_COUNT)
    covariates = compute_mean_covariates(fit, len(x))
    lower, upper = np.array(fit.band(x, level, covariates=covariates), dtype=float)
    mean = to_float64(fit.predict(x, covariates=covariates), "the fit")
    (line,) = ax.plot(x + _get_x_offset(fit), mean, lw=1.1, zorder=3, **style)
    band = ax.fill_between(
        x + _get_x_offset(fit), lower, upper, color=style["color"], alpha=0.22, lw=0
    )
    return x, mean, (band, line)


def _clip_y_limits(ax: Axes, y_values: Array) -> None:
    """Clip the y axis near the range of `y_values`, so that a wide band does not dominate it."""
    low, high = np.nanmin(y_values), np.nanmax(y_values)
    (bottom, top), span = ax.get_ylim(), high - low
    if span and (bottom < low - span or top > high + span):
        ax.set_ylim(max(bottom, low - span), min(top, high + span))


def _plot_residuals(fit: Fit, ax: Axes) -> Axes:
    x = np.arange(len(fit.y)) if fit.x is None else to_float64(fit.x, "x") + _get_x_offset(fit)
    residuals = (curve.residuals for curve in _split_curves(fit))
    colors = cycle(PALETTE if np.ndim(fit.y) > 1 else [DATA_COLOR])
    draw_residuals(ax, x, zip(residuals, colors, strict=False), fit.weights)
    if fit.x is None:
        ax.set_xlabel("observation")
    elif fit.dates:
        format_date_axis(ax)
    return ax


def _plot_selection_curve(fit: Fit, ax: Axes) -> Axes:
    curves = _split_curves(fit)
    for curve, color in zip(curves, cycle(PALETTE)):
        lam, score, df = curve.selection_curve()
        ax.semilogx(lam, score, color=color)
        ax.axvline(np.clip(float(curve.lam), lam.min(), lam.max()), c=color, ls=":")
    criterion = fit.criterion if fit.criterion in ("gcv", "ubr") else "gml"
    ax.set(xlabel="λ", ylabel=f"{criterion.upper()} score")
    if criterion == "gcv" and np.nanmax(score) > 10 * np.nanmin(score) > 0:
        ax.set_yscale("log")
    if len(curves) == 1:
        ticks = np.linspace(0, len(lam) - 1, 7).astype(int)
        df_axis = ax.secondary_xaxis("top")
        df_axis.set_xticks(lam[ticks], [f"{value:.4g}" for value in df[ticks].round(1)])
        df_axis.minorticks_off()
        df_axis.set_xlabel(f"df (dotted: {float(curve.df):.1f})")
        ax.set_xlabel(f"λ (dotted: {float(curve.lam):.3g})")
    return ax


def _draw_observations(
    ax: Axes, fit: Fit, y: Array, curve: tuple[Array, Array], color: str, is_labeled: bool
) -> None:
    """Draw values as points, slopes as tangents, integrals as mean bars, and others as a rug."""
    x_offset, terms = _get_x_offset(fit), fit.observations.terms
    is_used = np.isfinite(y) & (
        True if fit.weights is None else to_float64(fit.weights, "weights") > 0
    )
    has_one_term = np.bincount(np.concatenate([term.rows for term in terms]), minlength=len(y)) == 1
    segments_by_kind: dict[str, list[Array]] = defaultdict(list)
    for term in terms:
        if not (endpoints := get_location_columns(term)):
            continue
        scale, left, right = (to_float64(v, "x") for v in (term.scale, endpoints[0], endpoints[-1]))
        with np.errstate(all="ignore"):
            unscaled = y[term.rows] / scale
            if isinstance(term, WeightedIntegral):
                kind = "means" if term.weight is None else "other data"
                low = high = unscaled if term.is_mean else unscaled / (right - left)
            elif term.order == 1:
                kind, half_width, height = "slopes", np.ptp(curve[0]) / 60, np.interp(left, *curve)
                left, right = left - half_width, left + half_width
                low, high = height - half_width * unscaled, height + half_width * unscaled
            else:
                kind, low, high = "other data" if term.order else "data", unscaled, unscaled
        segments = np.array([left + x_offset, low, right + x_offset, high])
        segments_by_kind[kind].append(segments[:, (is_used & has_one_term)[term.rows]])
        segments_by_kind["other data"].append(segments[:, (is_used & ~has_one_term)[term.rows]])
    for kind, parts in segments_by_kind.items():
        left, low, right, high = np.hstack(parts)
        if not left.size:
            continue
        label = kind if is_labeled else None
        if kind == "data":
            draw_points(ax, left, low, color, label)
        elif kind == "other data":
            rug = downsample_points((left + right) / 2, np.zeros(len(left)))
            ax.plot(*rug, "|", ms=12, color=color, transform=ax.get_xaxis_transform(), label=label)
        else:
            subsample, line_breaks = (
                slice(None, None, len(left) // 5000 + 1),
                np.full(len(left), np.nan),
            )
            xs, ys = (
                np.c_[left, right, line_breaks][subsample],
                np.c_[low, high, line_breaks][subsample],
            )
            line_color = PALETTE[2] if is_labeled and kind == "slopes" else color
            ax.plot(xs.ravel(), ys.ravel(), color=line_color, lw=1.8, zorder=4, label=label)


def _get_x_offset(fit: Fit) -> float:
    """Return the offset from the fit's x to axis coordinates, which is 0 except for dates."""
    return get_epoch_offset() if fit.dates else 0.0
