"""`log_likelihood`, `aic` and `bic` of `wb.fit`, against dense Gaussian densities."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import workbench as wb

ROW_COUNT = 40
RNG = np.random.default_rng(0)
X = RNG.permutation(np.linspace(0, 4, ROW_COUNT) + RNG.uniform(0, 0.05, ROW_COUNT))
Y = np.sin(2 * X) + 0.3 * RNG.normal(size=ROW_COUNT)
WEIGHTS, COVARIATE = RNG.uniform(0.5, 4, (2, ROW_COUNT))
ROW_DISTANCES = abs(np.subtract.outer(*[np.arange(ROW_COUNT)] * 2))
X_DISTANCES = abs(np.subtract.outer(X, X))
NOISE_MATRIX = 2 * np.eye(ROW_COUNT) + np.exp(-X_DISTANCES)
NOISE_MODELS = {
    "independent": (None, np.eye(ROW_COUNT)),
    "ar1": (wb.AR1(-0.4), (-0.4) ** ROW_DISTANCES),
    "continuous_ar1": (wb.AR1(0.01, continuous=True), 0.01**X_DISTANCES),
    "matrix": (NOISE_MATRIX, NOISE_MATRIX),
}


def compute_dense_log_likelihood(residuals, covariance, sigma=None):
    variance = (
        sigma**2 if sigma else residuals @ np.linalg.solve(covariance, residuals) / len(residuals)
    )
    return stats.multivariate_normal(cov=variance * covariance).logpdf(residuals)


def assert_criteria_close(fit, log_likelihood, parameter_count):
    penalties = np.array([2, np.log(fit.n)]) * parameter_count
    assert fit.log_likelihood == pytest.approx(log_likelihood, rel=1e-10)
    assert [fit.aic, fit.bic] == pytest.approx(-2 * log_likelihood + penalties, rel=1e-10)


@pytest.mark.parametrize("sigma", [None, 0.4])
@pytest.mark.parametrize("noise_name", NOISE_MODELS)
def test_criteria_match_dense_density_of_observed_rows(noise_name, sigma):
    noise, correlation = NOISE_MODELS[noise_name]
    y, weights = Y.copy(), WEIGHTS.copy()
    y[5], weights[17] = np.nan, 0
    fit = wb.fit(X, y, weights=weights, noise=noise, sigma=sigma, covariates=COVARIATE)
    rows = np.delete(np.arange(ROW_COUNT), [5, 17])
    covariance = correlation[np.ix_(rows, rows)] / np.sqrt(np.outer(weights[rows], weights[rows]))
    expected = compute_dense_log_likelihood((y - fit.fitted)[rows], covariance, sigma)
    assert_criteria_close(fit, expected, fit.df + 1 if sigma is None else fit.df)


def test_estimated_parameters_are_counted_before_and_after_pickling():
    fit = wb.fit(X, Y, noise=wb.AR1())
    expected = compute_dense_log_likelihood(Y - fit.fitted, fit.params["rho"] ** ROW_DISTANCES)
    assert_criteria_close(fit, expected, fit.df + 2)
    assert_criteria_close(pickle.loads(pickle.dumps(fit)), expected, fit.df + 2)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_criteria_match_anova(weights):
    fit = wb.fit(X, Y, weights=weights)
    model = wb.anova("y ~ x", pd.DataFrame({"x": X, "y": Y}), weights=weights)
    for name in ("log_likelihood", "aic", "bic"):
        assert getattr(fit, name) == pytest.approx(getattr(model, name), rel=1e-6)


@pytest.mark.parametrize("digits", [30, "exact"])
def test_multiprecision_fit_gives_float_criteria(digits):
    x, y, lam = [0, 1, 2, 3, 5], [1, 3, 2, 5, 4], Fraction(1, 8)
    fit, float_fit = wb.fit(x, y, lam=lam, digits=digits), wb.fit(x, y, lam=float(lam))
    assert isinstance(fit.aic, float)
    assert_criteria_close(fit, float_fit.log_likelihood, float_fit.df + 1)


def test_interpolant_has_infinite_likelihood_unless_sigma_is_known():
    fit = wb.fit(X, Y, lam=0)
    assert (fit.log_likelihood, fit.aic, fit.bic) == (np.inf, -np.inf, -np.inf)
    expected = ROW_COUNT * stats.norm(scale=0.5).logpdf(0)
    assert_criteria_close(wb.fit(X, Y, lam=0, sigma=0.5), expected, ROW_COUNT)


@pytest.mark.parametrize("missing_rows", [[], [3]])
def test_curves_have_criteria_of_each_column(missing_rows):
    y = np.column_stack([Y, Y**2])
    y[missing_rows, 1] = np.nan
    curves, fits = wb.fit(X, y), [wb.fit(X, column) for column in y.T]
    for name in ("log_likelihood", "aic", "bic"):
        assert getattr(curves, name) == pytest.approx([getattr(fit, name) for fit in fits])
