"""Plots of the components of an ANOVA fit."""

from collections.abc import Sequence
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes

from workbench.design.formula.marginals import Marginal
from workbench.plots.axes import CURVE_COLOR, PALETTE, escape_mathtext, get_or_create_axes


def plot_component(
    marginals: Sequence[Marginal], table: pd.DataFrame, title: str, ax: Axes | None
) -> Axes:
    """Plot contours for two numeric variables; else curves with bands, or error bars."""
    ax = get_or_create_axes(ax)
    x_index, *other_indices = sorted(range(len(marginals)), key=lambda j: bool(marginals[j].levels))
    x, (estimate, _, lower, upper) = table.iloc[:, x_index], table.iloc[:, -4:].to_numpy().T
    ax.set(xlabel=escape_mathtext(marginals[x_index].name), title=escape_mathtext(title))
    if other_indices and not marginals[other_indices[0]].levels:
        surface = pd.Series(estimate, [table.iloc[:, 1], x]).unstack()
        contours = ax.contourf(surface.columns, surface.index, surface, 14, cmap="RdBu_r")
        ax.figure.colorbar(contours, ax=ax)
        ax.set_ylabel(escape_mathtext(marginals[1].name))
        return ax
    groups = (
        table.groupby(table.iloc[:, other_indices[0]], sort=False).indices
        if other_indices
        else {"": slice(None)}
    )
    handles = []
    for rows, colour in zip(groups.values(), cycle(PALETTE if other_indices else [CURVE_COLOR])):
        if marginals[x_index].levels:
            level_labels = list(map(escape_mathtext, x.iloc[rows]))
            ax.vlines(level_labels, lower[rows], upper[rows], color=colour, alpha=0.6)
            handles += ax.plot(level_labels, estimate[rows], "o", color=colour)
        else:
            ax.fill_between(x.iloc[rows], lower[rows], upper[rows], color=colour, alpha=0.2, lw=0)
            handles += ax.plot(x.iloc[rows], estimate[rows], color=colour)
    if 1 < len(groups) <= len(PALETTE):
        name = escape_mathtext(marginals[other_indices[0]].name)
        ax.legend(handles, list(map(escape_mathtext, groups)), title=name, frameon=False)
    return ax
