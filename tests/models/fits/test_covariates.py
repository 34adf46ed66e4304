"""Text and categorical covariates, against least squares on indicator columns."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench.core.errors import InputError
from workbench.plots.axes import create_headless_axes

X = np.linspace(0, 1, 12)
SITES = np.array(["south", "north", "east"] * 4)
DOSE, Y = np.random.default_rng(0).normal(size=(2, 12))
# At lam = ∞ the cubic spline is the least-squares line.
DESIGN = np.c_[np.ones(12), X, SITES == "north", SITES == "east", DOSE]
COEFFICIENTS = np.linalg.lstsq(DESIGN, Y)[0]
COLUMN_TYPES = {
    "list": np.ndarray.tolist,
    "array": np.array,
    "pandas": pd.Series,
    "pandas categorical": pd.Categorical,
    "polars": pl.Series,
    "polars categorical": lambda values: pl.Series(values).cast(pl.Categorical),
    "polars enum": lambda values: pl.Series(values).cast(pl.Enum(sorted(set(SITES)))),
}


def fit_sites(sites=SITES, y=Y):
    return wb.fit(X, y, lam=np.inf, covariates={"site": sites, "dose": DOSE})


@pytest.mark.parametrize("type_name", COLUMN_TYPES)
def test_the_first_value_is_the_reference_level(type_name):
    make_column = COLUMN_TYPES[type_name]
    fit = pickle.loads(pickle.dumps(fit_sites(make_column(SITES))))
    assert list(fit.effects) == ["site[north]", "site[east]", "dose"]
    assert_allclose([effect.estimate for effect in fit.effects.values()], COEFFICIENTS[2:])
    covariates = {"dose": DOSE[1:3], "site": make_column(SITES[1:3])}
    assert_allclose(fit.predict(X[1:3], covariates=covariates), DESIGN[1:3] @ COEFFICIENTS)


@pytest.mark.parametrize(
    "covariates",
    [
        {"site": "east", "dose": 2},
        {"site[east]": 1, "site[north]": 0, "dose": 2},
        pd.Series({"dose": 2, "site": "east"}),
        pl.DataFrame({"site": ["east"], "dose": [2]}),
        ["east", 2],
        [0, 1, 2],
    ],
)
def test_prediction_takes_levels_or_indicators(covariates):
    assert_allclose(fit_sites().predict(0.5, 0, covariates), COEFFICIENTS @ [1, 0.5, 0, 1, 2])


def test_numeric_categories_are_a_factor_and_numeric_text_is_not():
    codes = np.tile([1, 0, 7], 4)
    assert_allclose(fit_sites(pd.Categorical(codes)).fitted, DESIGN @ COEFFICIENTS)
    assert list(fit_sites(codes.astype(str)).effects) == ["site", "dose"]


def test_a_row_without_y_is_predicted_at_its_own_level():
    fit = fit_sites(pd.Categorical(np.tile([1, 0, 7], 4)), np.r_[Y[:-1], np.nan])
    assert_allclose(fit.fitted, DESIGN @ np.linalg.lstsq(DESIGN[:-1], Y[:-1])[0])


@pytest.mark.parametrize("covariates", [SITES == "east", np.where(SITES == "east", "b", "a")])
def test_an_unnamed_column_is_plotted_at_its_mean(covariates):
    curve = wb.fit(X, Y, lam=np.inf, covariates=covariates).plot(ax=create_headless_axes()).lines[0]
    intercept, slope, effect = np.linalg.lstsq(DESIGN[:, [0, 1, 3]], Y)[0]
    assert_allclose(curve.get_ydata(), intercept + slope * curve.get_xdata() + effect / 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_sites(["a"] * 12), "1 different values, but a factor has 2 to 200"),
        (lambda: fit_sites([*SITES[:-1], None]), "'site' must be .* not missing, but row 11"),
        (lambda: fit_sites(pd.Series([pd.NA, *SITES[1:]], dtype="string")), "but row 0"),
        (lambda: fit_sites(np.ma.array(SITES, mask=X == 1)), "not missing, but row 11"),
        (lambda: fit_sites([*X[:-1].astype(str), "n/a"]), "'n/a' in row 11, which is not a number"),
        (lambda: fit_sites(SITES[1:]), "x has 12 rows and 'site' has 11"),
        (lambda: fit_sites().predict(0, 0, {"site": "west", "dose": 0}), "has no level 'west'"),
    ],
)
def test_invalid_factors_are_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()
