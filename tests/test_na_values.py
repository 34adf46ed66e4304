"""Codes for missing values in the Python functions."""

import numpy as np
import pytest

import workbench as wb
from workbench.estimator import SplineRegressor

X = np.linspace(0, 1, 60)
Y = np.sin(6 * X) + 0.3 * np.random.default_rng(0).normal(size=60)
GROUPS = np.arange(60) % 5
IS_CODE = np.arange(60) == 17

SIGMA_ESTIMATORS = {
    "fit": lambda y, **options: wb.fit(X, y, **options).sigma,
    "curves": lambda y, **options: wb.fit(X, np.column_stack([Y, y]), **options).sigma[1],
    "groups": lambda y, **options: wb.fit_groups(X, y, GROUPS, **options)[2].sigma,
    "anova": lambda y, **options: wb.anova("y ~ x", {"x": X, "y": y}, **options).sigma,
    "mixed": lambda y, **options: (
        wb.mixed("y ~ x + (1 | g)", {"x": X, "y": y, "g": GROUPS}, **options).sigma
    ),
    "sklearn": lambda y, **options: SplineRegressor(**options).fit(X[:, None], y).sigma_,
}


@pytest.mark.parametrize("estimate_sigma", SIGMA_ESTIMATORS.values(), ids=SIGMA_ESTIMATORS)
def test_code_in_y_raises_unless_na_values_is_given(estimate_sigma):
    y = np.where(IS_CODE, -99.99, Y)
    with pytest.raises(ValueError, match=r"-99\.99 in row 17.*na_values=\[-99\.99\]"):
        estimate_sigma(y)
    assert estimate_sigma(y, na_values=[-99.99]) == estimate_sigma(np.where(IS_CODE, np.nan, Y))
    assert estimate_sigma(y, na_values=[]) > 5


def test_code_in_predictor_raises():
    coded = np.where(IS_CODE, -999, X)
    with pytest.raises(ValueError, match="x is -999 in row 17"):
        wb.fit(coded, Y)
    with pytest.raises(ValueError, match=r"'z' must not be one of na_values.*row 17"):
        wb.fit(X, Y, covariates={"z": coded}, na_values=-999)
    assert wb.anova("y ~ x", {"x": coded, "y": Y}, na_values=-999).n_missing == 1


def test_a_row_of_weight_zero_may_hold_a_code():
    fit = wb.fit(X, np.where(IS_CODE, 9999, Y), weights=~IS_CODE)
    assert fit.sigma == pytest.approx(wb.fit(X[~IS_CODE], Y[~IS_CODE]).sigma)


def test_a_group_label_is_not_a_code():
    table = {"y": Y, "g": np.where(GROUPS == 0, 9999, GROUPS)}
    assert wb.mixed("y ~ (1 | g)", table).groups == {"g": 5}
