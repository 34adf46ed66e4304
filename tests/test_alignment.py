"""pandas arguments whose indexes differ are rejected, never paired by position."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench.core.alignment import require_aligned_indexes
from workbench.core.errors import InputError

RNG = np.random.default_rng(0)
X = np.linspace(0, 1, 20)
TABLE = pd.DataFrame(
    {"x": X, "end": X + 0.05, "y": np.sin(6 * X), "w": RNG.uniform(1, 2, 20), "z": RNG.random(20)}
)
SHUFFLED = TABLE.sample(frac=1, random_state=0)
NOISE = pd.DataFrame(np.diag(TABLE.w))


def fit_table(table=TABLE, **options):
    return wb.fit(table.x, table.y, lam=1e-4, **options)


# Each call takes one argument from `other`, and returns values that depend on the pairing.
CALLS = {
    "y": lambda other: wb.fit(TABLE.x, other.y, lam=1e-4).fitted,
    "curves": lambda other: wb.fit(TABLE.x, other[["y", "z"]], lam=1e-4).fitted,
    "weights": lambda other: fit_table(weights=other.w).fitted,
    "weights without x": lambda other: wb.fit(X, TABLE.y, weights=other.w).fitted,
    "noise": lambda other: fit_table(noise=NOISE.loc[other.index, other.index]).fitted,
    "covariate series": lambda other: fit_table(covariates=other.z).fitted,
    "covariate table": lambda other: fit_table(covariates=other[["z", "w"]]).fitted,
    "covariate mapping": lambda other: fit_table(covariates={"z": other.z}).fitted,
    "predict": lambda other: fit_table(covariates=TABLE.z).predict(TABLE.end, 0, other.z),
    "default target": lambda other: fit_table(covariates=TABLE.z).std_error(covariates=other.z),
    "two covariates": lambda other: fit_table(covariates=TABLE[["z", "w"]]).predict(
        X, covariates={"z": TABLE.z, "w": other.w}
    ),
    "mean": lambda other: fit_table().predict(wb.mean(TABLE.x, other.end)),
    "integral": lambda other: fit_table().predict(wb.integral(TABLE.x, other.end)),
    "convolution": lambda other: wb.convolution("x", TABLE.x, (0, other.end)).terms[0].upper,
    "observed means": lambda other: wb.fit(wb.mean(TABLE.x, TABLE.end), other.y, lam=1e-4).fitted,
    "difference": lambda other: fit_table().predict(wb.value(TABLE.x) - wb.value(other.end)),
    "multiple": lambda other: fit_table().predict(other.w * wb.value(TABLE.x)),
    "convert_lam": lambda other: wb.convert_lam(1, TABLE.x, target="r", weights=other.w),
}


@pytest.mark.parametrize("name", CALLS)
def test_different_indexes_are_rejected_and_reindexing_resolves_them(name):
    with pytest.raises(InputError, match=r"different pandas indexes.*\.reindex.*\.to_numpy"):
        CALLS[name](SHUFFLED)
    assert_allclose(CALLS[name](SHUFFLED.reindex(TABLE.index)), CALLS[name](TABLE))


def test_a_common_permutation_permutes_the_fit():
    fit = fit_table(SHUFFLED, weights=SHUFFLED.w, covariates=SHUFFLED[["z"]])
    x, _, y, w, z = TABLE.to_numpy().T
    expected = wb.fit(x, y, lam=1e-4, weights=w, covariates=z).fitted
    assert_allclose(fit.fitted, expected[SHUFFLED.index], atol=1e-10)


def test_the_error_names_the_arguments_and_the_first_difference():
    first = pd.Series(0, index=[np.nan, 1, 2, 3])
    columns = {"first": first, "list": [0], "array": X, "second": first.iloc[[0, 1, 3, 2]]}
    message = r"first and second .* row 2, first has the labels \[2.0, 3.0\] and second has \[3.0,"
    with pytest.raises(InputError, match=message):
        require_aligned_indexes(columns)
    with pytest.raises(InputError, match="first has 4 rows and second has 3"):
        require_aligned_indexes(columns | {"second": first.iloc[1:]})
