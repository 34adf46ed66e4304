"""The conversion of a cubic spline's λ between the conventions of other tools."""

import math

import numpy as np

from workbench.core.alignment import require_aligned_indexes
from workbench.core.coordinates import parse_coordinates
from workbench.core.errors import InputError
from workbench.core.inputs import parse_numbers, require_all_rows, to_float64
lazy from workbench.design.spline_data import ColumnLike, RealLike

CONVENTIONS = ("workbench", "scipy", "csaps", "r")


def convert_lam(
    value: RealLike,
    x: ColumnLike,
    source: str = "workbench",
    target: str = "workbench",
    weights: ColumnLike | None = None,
) -> float:
    """Convert the smoothing parameter of a cubic spline from one convention to another.

    With α = n·lam, SciPy's `lam` of make_smoothing_spline is α, csaps's `smooth` is 1/(1 + α), and
    R's `lambda` of smooth.spline is α / (mean(w) · range(x)³).

    Parameters
    ----------
    value : float
        The smoothing parameter in the convention `source`.
    x, weights : array_like
        Those of the rows whose y is not missing.
    source, target : {"workbench", "scipy", "csaps", "r"}
        The conventions.

    Returns
    -------
    float
        The parameter that gives the same curve in the convention `target`.
    """
    source, target = str(source).lower(), str(target).lower()
    if unknown := {source, target} - set(CONVENTIONS):
        raise InputError(f"the conventions are {', '.join(CONVENTIONS)}, not {unknown.pop()!r}")
    require_aligned_indexes({"x": x, "weights": weights})
    parameter = to_float64(parse_numbers(value, "value"), "value")
    x = to_float64(parse_coordinates(x, "x")[0], "x").ravel()
    if parameter.ndim or not 0 <= parameter <= (1 if source == "csaps" else math.inf):
        valid_range = "from 0 to 1" if source == "csaps" else "of 0 or more"
        raise InputError(
            f"the smoothing parameter of {source} is a number {valid_range}, not {value}"
        )
    w = (
        np.ones(len(x))
        if weights is None
        else to_float64(parse_numbers(weights, "weights"), "weights")
    )
    if w.shape != x.shape:
        raise InputError(f"unequal lengths: x has {len(x)} rows and weights has shape {w.shape}")
    require_all_rows(np.isfinite(x), x, "x must be finite and not missing")
    require_all_rows(np.isfinite(w) & (w >= 0), w, "weights must be finite and not negative")
    if not (w.any() and np.ptp(x[w > 0])):
        raise InputError("a cubic spline needs observations at two distinct x")
    # α = n·lam, for a parameter of 1. R maps x to [0, 1] and scales the weights to mean 1.
    alpha_per_unit = {
        "workbench": np.count_nonzero(w),
        "scipy": 1,
        "r": w[w > 0].mean() * np.ptp(x) ** 3,
    }
    with np.errstate(divide="ignore"):
        alpha = (
            (1 - parameter) / parameter if source == "csaps" else parameter * alpha_per_unit[source]
        )
    return float(1 / (1 + alpha) if target == "csaps" else alpha / alpha_per_unit[target])
