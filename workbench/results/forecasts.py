"""The points and covariate values at which plots and the CLI evaluate a forecast."""

from datetime import timedelta

import numpy as np

from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers, to_float64
lazy from workbench.design.spline_data import RealLike
lazy from workbench.results.spline_fit import Fit

MAX_STEPS = 10_000


def parse_forecast_horizon(forecast: RealLike | timedelta | np.timedelta64, dates: bool) -> float:
    """Return `forecast` as a length along x. For dates it is bounded, as years end at 9999."""
    horizon, max_horizon = (
        to_float64(parse_numbers(forecast, "forecast"), "forecast"),
        2e6 if dates else 1e100,
    )
    if horizon.ndim or not 0 <= horizon <= max_horizon:
        raise InputError(f"forecast is a length along x, from 0 to {max_horizon:g}, not {forecast}")
    return float(horizon)


def build_forecast_points(fit: Fit, horizon: float) -> Array:
    """Return points at the median spacing of x, up to `horizon` beyond the last x."""
    distinct_x = np.unique(np.asarray(fit.x, float))
    step = np.median(np.diff(distinct_x)) if len(distinct_x) > 1 else horizon
    step *= np.ceil(horizon / step / MAX_STEPS)
    points = distinct_x[-1] + np.append(np.arange(step, horizon - step / 100, step), horizon)
    # Beyond float64, each point must equal its printed decimal.
    return points if fit.digits is None or fit.dates else parse_numbers(points.astype(str), "x")


def compute_mean_covariates(fit: Fit, row_count: int) -> dict[str, Array] | None:
    """Return the covariates' means in `row_count` rows. At zero, the curve may miss the data."""
    if (covariates := fit._data.covariates) is None:
        return None
    means = to_float64(covariates, "covariates").mean(axis=0)
    return fit._data.label_covariates(np.tile(means, (row_count, 1)))
