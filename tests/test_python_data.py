"""Every container and dtype of the columns gives the same fit as float arrays."""

import datetime as dt
import pickle
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import workbench as wb

DAYS = np.array([18700, 18703, 18704, 18711, 18713, 18715, 18720, 18731])  # summer time begins
Y = np.array([1, 3, 2, 5, 4, 7, 6, 9])
DATES = DAYS.astype("datetime64[D]")
BERLIN = ZoneInfo("Europe/Berlin")
TIMES = DATES.astype("datetime64[s]").tolist()
ZONED = [time.replace(tzinfo=dt.UTC).astimezone(BERLIN) for time in TIMES]
NUMERIC_COLUMNS = {
    "list": lambda v: v.tolist(),
    "tuple": lambda v: tuple(v.tolist()),
    "uint16": lambda v: v.astype("uint16"),
    "float32": lambda v: v.astype("float32"),
    "pandas": lambda v: pd.Series(v, index=DAYS[::-1]),
    "pandas nullable": lambda v: pd.Series(v, dtype="Int64"),
    "pandas index": pd.Index,
    "polars": pl.Series,
    "polars decimal": lambda v: pl.Series(v).cast(pl.Decimal(10, 2)),
}
DATE_COLUMNS = {
    "days": DATES,
    "nanoseconds": DATES.astype("datetime64[ns]"),
    "dates": DATES.tolist(),
    "datetimes": TIMES,
    "zoned datetimes": ZONED,
    "timestamps": list(pd.DatetimeIndex(ZONED)),
    "pandas": pd.Series(TIMES),
    "pandas zoned": pd.Series(ZONED),
    "pandas index": pd.DatetimeIndex(ZONED),
    "pandas periods": pd.PeriodIndex(TIMES, freq="D"),
    "ISO text": DATES.astype(str),
    "ISO text with offsets": [time.isoformat() for time in ZONED],
    "pandas text": pd.Series(DATES.astype(str)),
    "polars dates": pl.Series(DATES),
    "polars times": pl.Series(TIMES),
    "polars zoned": pl.Series(ZONED),
}


@pytest.fixture(scope="module")
def baseline_fit():
    return wb.fit(DAYS.astype(float), Y.astype(float), lam=2.0)


@pytest.mark.parametrize("kind", NUMERIC_COLUMNS)
def test_numeric_containers_match_arrays(baseline_fit, kind):
    column = NUMERIC_COLUMNS[kind]
    fit = wb.fit(column(DAYS), column(Y), lam=2, weights=column(0 * Y + 1))
    assert fit.fitted.dtype == float
    np.testing.assert_allclose(fit.predict(column(DAYS)), baseline_fit.fitted, rtol=1e-12)


@pytest.mark.parametrize("kind", DATE_COLUMNS)
def test_date_containers_match_arrays(baseline_fit, kind):
    dates = DATE_COLUMNS[kind]
    fit = wb.fit(dates, Y, lam=2.0)
    assert fit.dates
    np.testing.assert_allclose(fit.predict(DAYS), baseline_fit.fitted, rtol=1e-12)
    np.testing.assert_allclose(fit.predict(dates), baseline_fit.fitted, rtol=1e-12)
    assert fit.predict(dates[1]) == pytest.approx(baseline_fit.fitted[1], rel=1e-12)
    for target in (dates, dates[1]):
        with pytest.raises(wb.WorkbenchError, match=r"target holds dates, but .* x holds numbers"):
            baseline_fit.predict(target)


@pytest.mark.parametrize("column", [list, pl.Series, lambda v: pd.Series(v, dtype="Int64")])
def test_missing_value_of_each_library(column):
    fit = wb.fit(DAYS, column([None, *Y[1:].tolist()]), lam=2.0)
    np.testing.assert_allclose(fit.fitted, wb.fit(DAYS[1:], Y[1:], lam=2.0).predict(DAYS))


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_table_of_curves(baseline_fit, table):
    curves = wb.fit(DAYS, table({"a": Y, "b": -2.0 * Y}), lam=2.0)
    np.testing.assert_allclose(curves.fitted, np.outer(baseline_fit.fitted, [1, -2]))


@pytest.mark.parametrize(
    "options", [{}, {"digits": 25}, {"solver": "dense"}, {"noise": wb.AR1()}, {"y": np.c_[Y, -Y]}]
)
def test_a_fit_pickles(options):
    fit = wb.fit(**{"x": DATES, "y": Y} | options)
    error = fit.std_error(DAYS + 1)
    copy = pickle.loads(pickle.dumps(fit))
    np.testing.assert_array_equal(copy.predict(DAYS + 1), fit.predict(DAYS + 1))
    np.testing.assert_array_equal(copy.std_error(DAYS + 1), error)
    assert copy.summary() == fit.summary()


def test_a_space_pickles():
    space = wb.derive("D*(D + a)")
    gram = space.gram([0.2, 0.5], [0.7], params={"a": 2})
    copy = pickle.loads(pickle.dumps(space))
    assert copy.kernel == space.kernel
    np.testing.assert_array_equal(copy.gram([0.2, 0.5], [0.7], params={"a": 2}), gram)
