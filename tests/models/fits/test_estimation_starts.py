"""The parameter search uses the whole model, and intervals include competing maxima."""

import pickle

import numpy as np
import pytest
from pytest import approx
from scipy.signal import lfilter

import workbench as wb

X, FREQUENCY, PENALTY = np.arange(300.0), 2 * np.pi / 12, "D^2*(D^2 + w^2)"
NOISE, COVARIATE, OTHER = np.random.default_rng(0).normal(size=(3, 300))
CYCLE = 0.3 * np.sin(FREQUENCY * X)
Y, WEIGHTS, SIGNS = CYCLE + 0.3 * NOISE, np.where(OTHER > 0, 1, 1e-4), np.sign(OTHER)
EDGES = np.cumsum(np.random.default_rng(1).uniform(0.2, 3, 301))
INTEGRALS = np.diff(20 * EDGES - 0.3 * np.cos(FREQUENCY * EDGES) / FREQUENCY)
COVARIATES = {"covariates": {"z": COVARIATE}}
CASES = {
    "covariate_and_missing": (X, np.where(OTHER > 0, np.nan, Y + 5 * COVARIATE), COVARIATES),
    "trend": (X, Y + 5 * COVARIATE + 30 * np.tanh(X / 60 - 2), COVARIATES),
    "weights": (X, CYCLE + 0.3 * NOISE / np.sqrt(WEIGHTS), {"weights": WEIGHTS}),
    "ar1": (X, CYCLE + lfilter([1], [1, 0.9], NOISE), {"noise": wb.AR1(-0.9)}),
    "signs": (wb.value(X) * SIGNS, SIGNS * (Y + 2), {}),
    "integrals": (wb.integral(EDGES[:-1], EDGES[1:]), INTEGRALS + 0.3 * NOISE, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_period_is_recovered(case):
    x, y, options = CASES[case]
    assert 2 * np.pi / wb.fit(x, y, PENALTY, **options).params["w"] == approx(12, abs=0.2)


def test_the_period_is_recovered_under_a_covariance_matrix():
    y, noise = (5 * CYCLE + 0.3 * NOISE / np.sqrt(WEIGHTS))[:40], np.diag(1 / WEIGHTS[:40])
    fit = wb.fit(X[:40], y, "D^2 + w^2", noise=noise)
    assert 2 * np.pi / fit.params["w"] == approx(12, abs=0.5)


@pytest.mark.parametrize(
    ("covariance", "basis"),
    [("cos(w*(s - t))*exp(-abs(s - t)/1000)", [1]), ("-abs(s - t)", [1, "sin(w*x)", "cos(w*x)"])],
)
def test_a_kriging_frequency_is_recovered(covariance, basis):
    y = (np.sin(2.2 * X) + 0.3 * NOISE)[:60]
    assert wb.fit(X[:60], y, wb.kriging(covariance, basis)).params["w"] == approx(2.2, abs=0.02)


def test_a_squared_length_does_not_depend_on_units():
    x, space = np.linspace(0, 1, 30), wb.kriging("exp(-(s - t)^2/r)")
    y = np.sin(8 * x) + 0.1 * NOISE[:30]
    expected = 1e12 * wb.fit(x, y, space).params["r"]
    assert wb.fit(1e6 * x, y, space).params["r"] == approx(expected, rel=1e-3)


def test_a_variable_coefficient_may_be_negative():
    x = np.linspace(1, 2, 10)
    fit = wb.fit(x, x**3 + 0.05 * NOISE[:10], "D + a/x")
    assert pickle.loads(pickle.dumps(fit)).params["a"] == approx(-3, abs=0.1)


def test_noise_gives_no_narrow_interval_for_a_frequency():
    low, high = wb.fit(X, NOISE, "D^2 + w^2").interval("w")
    assert low < 0.01 < 3 < high


def test_a_clear_cycle_has_the_interval_of_the_cramer_rao_bound():
    low, high = wb.fit(X, Y, "D^2 + w^2").interval("w")
    assert high - low == approx(2 * 1.96 * np.sqrt(24 / len(X) ** 3), rel=0.3)


def test_an_interval_spans_two_equally_strong_cycles():
    y = np.cos(0.5 * (X - X.mean())) + np.cos(1.5 * (X - X.mean()))
    low, high = wb.fit(X, y, "D^2 + w^2", lam=1e12).interval("w")
    assert (low, high) == approx((0.5, 1.5), abs=0.01)
