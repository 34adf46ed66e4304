"""The deconvolution of each column of a data frame."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
lazy from matplotlib.axes import Axes

from workbench.core.inputs import Array
from workbench.core.pickling import Saveable
lazy from workbench.plots.signals import plot_column_deconvolutions

if TYPE_CHECKING:  # `deconvolution` imports this module
    from workbench.models.deconvolution import Deconvolution


def _create_stacked_property(name: str) -> property:
    return property(
        lambda self: np.stack([getattr(result, name) for result in self], axis=-1),
        doc=f"`Deconvolution.{name}` of each column, along the last axis.",
    )


@dataclass(frozen=True, eq=False)
class ColumnDeconvolutions(Saveable):
    """The result of `deconvolve` for a data frame.

    `result[j]` is the `Deconvolution` of column j, with its own `lam` and `smoothness`.

    Attributes
    ----------
    y, fitted, extended, blurred, residuals, coefficients, lam, smoothness, sigma, df : ndarray
        The attribute of each column's result, stacked along the last axis.
    """

    results: tuple[Deconvolution, ...]

    y = _create_stacked_property("y")
    fitted = _create_stacked_property("fitted")
    extended = _create_stacked_property("extended")
    blurred = _create_stacked_property("blurred")
    residuals = _create_stacked_property("residuals")
    coefficients = _create_stacked_property("coefficients")
    lam = _create_stacked_property("lam")
    smoothness = _create_stacked_property("smoothness")
    sigma = _create_stacked_property("sigma")
    df = _create_stacked_property("df")

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Deconvolution]:
        return iter(self.results)

    def __getitem__(self, index: int) -> Deconvolution:
        return self.results[index]

    def std_error(self) -> Array:
        """Return the root mean squared error of `fitted`.

        Returns
        -------
        numpy.ndarray
            `Deconvolution.std_error` of each column, along the last axis.
        """
        return np.stack([result.std_error() for result in self], axis=-1)

    def band(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return pointwise confidence limits about `fitted`.

        Parameters
        ----------
        level : float, default 0.95
            The coverage probability, strictly between 0 and 1.

        Returns
        -------
        lower, upper : numpy.ndarray
            `Deconvolution.band` of each column, along the last axis.
        """
        lower, upper = np.stack([result.band(level) for result in self], axis=-1)
        return lower, upper

    def plot(self, ax: Axes | None = None, x: object = None) -> Axes:
        """Plot each column with its recovered signal.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a figure is created.
        x : array_like, optional
            The coordinate of each sample. By default 0, 1, ….

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_column_deconvolutions(self, ax, x)
