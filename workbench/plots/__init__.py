"""Plots on matplotlib axes."""

lazy from workbench.plots.curves import plot, plot_kernel, plot_together

__all__ = ["plot", "plot_kernel", "plot_together"]
