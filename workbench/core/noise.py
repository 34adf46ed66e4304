"""The AR(1) model of correlated errors."""

from dataclasses import dataclass

import numpy as np

from workbench.core.arithmetic import Arithmetic, NumberLike
from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers, to_float64


@dataclass(frozen=True)
class AR1:
    """First-order autoregressive errors, for the `noise` argument of `fit`.

    The errors have unit variance, and Corr(εᵢ, εⱼ) = rho^d for observations at distance d.

    Parameters
    ----------
    rho : float, optional
        The correlation at distance 1, with −1 < rho < 1, or 0 ≤ rho < 1 if `continuous`.
        It is estimated if omitted.
    continuous : bool, default False
        If false, d counts rows, including those with missing values. If true, d is in units of
        x, and the x must be distinct.

    Raises
    ------
    InputError
        If `rho` is not a scalar in its range.
    """

    rho: NumberLike | None = None
    continuous: bool = False

    def __post_init__(self) -> None:
        if self.rho is None:
            return
        rho = to_float64(parse_numbers(self.rho, "rho"), "rho")
        if rho.ndim or not abs(rho) < 1 or (self.continuous and rho < 0):
            valid_range = "0 ≤ rho < 1 in continuous time" if self.continuous else "−1 < rho < 1"
            raise InputError(f"AR1 needs {valid_range}, not {self.rho}")

    def compute_correlation(self, distance: Array, arithmetic: Arithmetic) -> Array:
        """Return rho^|distance| in `arithmetic`."""
        rho = arithmetic.to_number(parse_numbers(self.rho, "rho")[()])
        if self.continuous:
            return rho ** np.abs(distance)
        return rho ** np.abs(distance).astype(int if arithmetic.is_float64 else object)


def require_distinct_x(x: Array) -> None:
    """Raise `InputError` if the sorted `x` has ties, which make continuous AR(1) singular."""
    if len(tied := x[1:][x[1:] == x[:-1]]):
        raise InputError(
            f"errors in continuous time are equal at equal x, and x = {float(tied[0]):g} is tied"
        )
