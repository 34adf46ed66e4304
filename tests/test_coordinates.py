"""Numbers, dates and durations along x are never confused with each other."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench.core.errors import InputError
from workbench.plots.axes import create_headless_axes

# y is a line in x, which a cubic spline reproduces: f is the number of days since 1990-01-01.
DAYS = np.arange(0, 730, 73)
DATES = np.datetime64("1990-01-01") + DAYS.astype("timedelta64[D]")
TIMESTAMP, DURATION = pd.Timestamp("1990-02-01"), pd.Timedelta(days=31)
AXES = {"dates": DATES, "numbers": 1990 + DAYS / 365, "durations": DATES - DATES[0]}


def fit_line(axis_name, y=1.0 * DAYS, **options):
    return wb.fit(AXES[axis_name], y, lam=1.0, **options)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("1990-02-01", 31),
        ("1990-02", 31),
        ("1990-02-01 18:00", 31.75),
        ("1990-02-01T18:00-06:00", 32),
        (["1990-02-01", TIMESTAMP], [31, 31]),
        (pl.Series(["1990-02-01", "1990-03-01"]), [31, 59]),
        (7305 + 31, 31),  # days since 1970-01-01
        (wb.mean("1990-01-01", "1990-02-01"), 15.5),
    ],
)
def test_targets_of_a_dated_fit(target, expected):
    assert_allclose(fit_line("dates").predict(target), expected)


def test_targets_of_other_fits():
    assert_allclose(fit_line("durations").predict([DURATION, 31]), 31)
    assert_allclose(fit_line("numbers").predict("1991"), 365)


@pytest.mark.parametrize("method", ["predict", "std_error", "band", "covariance", "draws"])
@pytest.mark.parametrize(
    ("axis_name", "target", "description"),
    [
        ("dates", "1990", "numbers written as text"),
        ("dates", pd.Series(["1990", "1991"]), "numbers written as text"),
        ("dates", wb.integral("1990", "1991"), "numbers written as text"),
        ("dates", DURATION, "durations"),
        ("numbers", TIMESTAMP, "dates"),
        ("numbers", "1990-02-01", "dates"),
        ("numbers", [1990.5, TIMESTAMP], "dates"),
        ("numbers", pd.Period("1990-02"), "dates"),
        ("numbers", pl.Series(DATES), "dates"),
        ("numbers", [wb.value(1990), 2 * wb.mean(DATES[:-1], DATES[1:])[0]], "dates"),
        ("numbers", DURATION, "durations"),
        ("durations", TIMESTAMP, "dates"),
    ],
)
def test_a_target_of_another_kind_is_rejected(method, axis_name, target, description):
    for y in (DAYS, np.c_[DAYS, DAYS]):
        with pytest.raises(InputError, match=f"holds {description}, but .* holds {axis_name}"):
            getattr(fit_line(axis_name, y), method)(target)


def test_a_fit_to_functionals_of_dates_is_dated():
    fit = wb.fit(wb.mean(DATES[:-1], DATES[1:]), DAYS[:-1] + 36.5, lam=1.0)
    assert fit.dates
    assert_allclose(fit.predict("1990-02-01"), 31)
    with pytest.raises(InputError, match="holds dates"):
        fit.predict("1990")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.mean(TIMESTAMP, DURATION), "dates are mixed with durations in a and b"),
        (lambda: wb.value(["1990", "1990-02-01"]), "dates are mixed with numbers written as text"),
        (lambda: wb.value(TIMESTAMP) - wb.value(DURATION), "mixed with durations in a sum"),
        (lambda: wb.value("1990-02-30"), "'1990-02-30', which is not a valid date"),
        (lambda: wb.value(["1990-02-01", ""]), "not missing, but row 1"),
        (lambda: fit_line("numbers", period=DURATION), "period is a duration, but x holds numbers"),
        (lambda: fit_line("dates", period=TIMESTAMP), "period is a length along x, not a date"),
        (
            lambda: fit_line("numbers").plot("fit", create_headless_axes(), DURATION),
            "is a duration",
        ),
        (lambda: fit_line("dates").plot("fit", create_headless_axes(), TIMESTAMP), "not a date"),
        (
            lambda: fit_line("dates", covariates={"z": DAYS**2}).predict(0, 0, {"z": TIMESTAMP}),
            "covariate 'z' holds dates",
        ),
    ],
)
def test_other_mismatches_are_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()
