import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.interpolate import make_smoothing_spline
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import check_estimator

import workbench as wb
from workbench.core.errors import InputError
from workbench.estimator import SplineKernel, SplineRegressor

RNG = np.random.default_rng(0)
x = np.linspace(0.02, 0.98, 40)
X, Y = x[:, None], np.sin(6 * x) + 0.1 * RNG.normal(size=40)


def test_scikit_learn_estimator_checks_pass():
    check_estimator(SplineRegressor(), on_skip=None)


def test_one_column_matches_scipy():
    weights = RNG.uniform(1, 2, 40)
    model = SplineRegressor(lam=1e-4).fit(X, Y, sample_weight=weights)
    peer = make_smoothing_spline(x, Y, weights, lam=40e-4)
    np.testing.assert_allclose(model.predict(X), peer(x), atol=1e-9)


def test_a_grid_search_over_a_pipeline_finds_the_middle_lam():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), SplineRegressor()),
        {"splineregressor__lam": [1e-12, 1e-3, 1e3]},
        cv=KFold(4, shuffle=True, random_state=0),
    )
    assert search.fit(X, Y).best_params_ == {"splineregressor__lam": 1e-3}


def test_other_columns_are_linear_and_may_be_dependent():
    a = np.arange(40) % 2
    table = pd.DataFrame({"a": a, "b": 1 - a, "time": x, "one": 1, "again": 2 * x})
    model = SplineRegressor(column="time").fit(table, Y + 3 * a)
    assert model.coef_[0] - model.coef_[1] == pytest.approx(3, abs=0.1)
    assert not model.coef_[2:].any()
    mean, error = model.predict(table, return_std=True)
    assert (abs(mean - np.sin(6 * x) - 3 * a) < 4 * error).all()
    with pytest.raises(InputError, match="no column 'day'"):
        SplineRegressor(column="day").fit(table, Y)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, lambda t: t["day"][:, None]])
def test_dates_count_in_days_whatever_their_unit(table):
    days = np.arange(40).astype("datetime64[D]")
    fine, coarse = (table({"day": days.astype(f"M8[{unit}]"), "z": x**2}) for unit in ("ns", "ms"))
    model = SplineRegressor(lam=1.0).fit(fine, Y)
    np.testing.assert_array_equal(model.fit_.x, np.arange(40))
    np.testing.assert_allclose(model.predict(coarse), model.fit_.fitted)


@pytest.mark.parametrize("method", [KernelRidge, SVR])
def test_derived_kernel_in_kernel_method(method):
    brownian = np.minimum.outer(x, x)
    model = method(kernel=SplineKernel(wb.derive("D"))).fit(X, Y)
    expected = method(kernel="precomputed").fit(brownian, Y).predict(brownian)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-9)


def test_derived_kernel_in_gaussian_process():
    kernel = 1.0 * SplineKernel(wb.derive("D + a"), {"a": 2}, column=1)
    table = np.c_[Y, x]
    np.testing.assert_allclose(kernel.diag(table), (1 - np.exp(-4 * x)) / 4)
    process = GaussianProcessRegressor(kernel + WhiteKernel(0.01, "fixed")).fit(table, Y)
    gram = np.exp(-2 * abs(X - x)) / 4 - np.exp(-2 * (X + x)) / 4
    gram *= process.kernel_.k1.k1.constant_value
    expected = gram @ np.linalg.solve(gram + 0.01 * np.eye(40), Y)
    np.testing.assert_allclose(process.predict(table), expected, atol=1e-7)
    with pytest.raises(InputError, match="column="):
        SplineKernel(wb.derive("D"))(table)


@pytest.mark.parametrize("is_masked", [True, False])
def test_a_missing_y_is_excluded_from_fit_and_score(is_masked):
    is_missing = np.arange(40) % 7 == 3
    y = np.ma.masked_equal(np.where(is_missing, -99, Y), -99)
    y = y if is_masked else y.filled(np.nan)
    peer = make_smoothing_spline(x[~is_missing], Y[~is_missing], lam=34e-4)
    # The second column is zero in every observed row, so it has no effect to estimate.
    table = np.c_[x, is_missing]
    model = SplineRegressor(lam=1e-4).fit(table, y)
    np.testing.assert_allclose(model.predict(table), peer(x), atol=1e-9)
    unexplained = np.mean((Y - peer(x))[~is_missing] ** 2) / Y[~is_missing].var()
    assert model.score(table, y) == pytest.approx(1 - unexplained)


def test_masked_features_and_weights_are_rejected():
    masked = np.ma.array(x, mask=np.arange(40) == 5)
    with pytest.raises(InputError, match="X must not be masked or missing, but row 5"):
        SplineRegressor().fit(masked[:, None], Y)
    with pytest.raises(InputError, match="X must not be masked or missing, but row 5"):
        SplineRegressor().fit(X, Y).predict(masked[:, None])
    with pytest.raises(InputError, match="sample_weight must not be masked or missing, but row 5"):
        SplineRegressor().fit(X, Y, masked)


@pytest.mark.parametrize("method", ["fit", "score"])
def test_different_pandas_indexes_are_rejected(method):
    table, y = pd.DataFrame({"x": x}), pd.Series(Y)
    call = getattr(SplineRegressor().fit(table, y), method)
    with pytest.raises(InputError, match="X and y have different pandas indexes"):
        call(table, y[::-1])
    with pytest.raises(InputError, match="X and sample_weight have different pandas indexes"):
        call(table, y, table.x[::-1])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, lambda t: t["t"][:, None]])
def test_time_columns_keep_their_kind(table):
    days = np.arange(40)

    def fit_line(times):
        return SplineRegressor(lam=1.0).fit(table({"t": times}), days)

    durations, dates = days.astype("m8[D]").astype("m8[ms]"), days.astype("M8[D]").astype("M8[ms]")
    predicted = fit_line(durations).predict(table({"t": durations.astype("m8[ns]")}))
    np.testing.assert_allclose(predicted, days, atol=1e-9)
    model = fit_line(dates)
    assert model.predict(table({"t": np.array(["1970-01-11"])})) == pytest.approx([10])
    assert model.fit_.predict(dates[3]) == pytest.approx(3)
    with pytest.raises(InputError, match="holds numbers written as text, but the fitted column"):
        model.predict(table({"t": np.array(["1990"])}))
    with pytest.raises(InputError, match="holds dates, but the fitted column holds numbers"):
        fit_line(days).predict(table({"t": dates}))
