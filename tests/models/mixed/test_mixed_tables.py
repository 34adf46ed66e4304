"""How `mixed` and `anova` read tables, and the isolation of their results."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import workbench as wb
from workbench.core.errors import InputError

FORMULA = "y ~ x + (1 | g)"
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": np.tile(np.arange(6.0), 12), "g": np.repeat(range(12), 6)})
TABLE["y"] = np.sin(TABLE.x) + RNG.normal(size=12)[TABLE.g] + 0.3 * RNG.normal(size=72)
TABLE["w"] = RNG.uniform(0.2, 5, 72)
COLUMNS = TABLE.to_dict("list")
FIRST_ID = 1_200_000_000_000_000_001
IDS = [None, *(FIRST_ID + 100 * g for g in COLUMNS["g"][1:])]
DATES = [datetime.date(2020, 1, 1 + g) for g in COLUMNS["g"]]

for_each_front_end = pytest.mark.parametrize("fit_model", [wb.mixed, wb.anova])


@for_each_front_end
def test_series_with_different_indexes_are_rejected(fit_model):
    shuffled = TABLE.sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r"the table and weights have different .*to_numpy"):
        fit_model(FORMULA, TABLE, weights=shuffled.w)
    with pytest.raises(InputError, match="'x' and weights have different"):
        fit_model(FORMULA, dict(TABLE), weights=shuffled.w)
    with pytest.raises(InputError, match="'x' and the column 'y' have different"):
        fit_model(FORMULA, dict(TABLE) | {"y": shuffled.y})
    fit = fit_model(FORMULA, dict(shuffled) | {"unused": TABLE.w}, weights=shuffled.w)
    assert fit.sigma == approx(fit_model(FORMULA, TABLE, weights="w").sigma, rel=1e-6)
    with pytest.raises(InputError, match="'x' and the column 'g' have different"):
        fit.predict({"x": TABLE.x, "g": shuffled.g})


@pytest.mark.parametrize(
    "ids",
    [
        IDS,
        (np.nan, *IDS[1:]),
        [np.ma.masked, *IDS[1:]],
        pd.array(IDS, "Int64"),
        np.ma.masked_equal([0, *IDS[1:]], 0),
        *(pl.Series(IDS, dtype=dtype) for dtype in (pl.Int64, pl.UInt64, pl.Int128)),
    ],
    ids=["list", "tuple", "masked cell", "pandas", "masked", "Int64", "UInt64", "Int128"],
)
@pytest.mark.parametrize("group", ["g", "factor(g)", "g:constant"])
def test_large_identifiers_with_a_null_stay_distinct(ids, group):
    fit = wb.mixed(f"y ~ x + (1 | {group})", COLUMNS | {"g": ids, "constant": "a"})
    expected = wb.mixed(FORMULA, TABLE[1:])
    assert (fit.groups, fit.n_missing) == ({group: 12}, 1)
    assert str(fit.random[group].index[1]).startswith(str(FIRST_ID + 100))
    new = {"x": 0, "g": [FIRST_ID + 100, None], "constant": "a"}
    assert fit.predict(new) == approx([expected.fitted[5], np.nan], nan_ok=True)


def test_identifiers_already_rounded_to_float_are_rejected():
    with pytest.raises(InputError, match=r"g holds labels near 1\.2e\+18 as float64"):
        wb.mixed(FORMULA, pd.DataFrame(COLUMNS | {"g": IDS}))
    assert wb.mixed(FORMULA, TABLE.assign(g=10.0 ** (TABLE.g + 15))).groups == {"g": 12}


@for_each_front_end
def test_unused_columns_are_not_converted(fit_model):
    table = pl.DataFrame(COLUMNS).insert_column(0, pl.Series("id", [2**100] * 72, pl.Int128))
    expected = fit_model(FORMULA, TABLE).fitted
    assert fit_model(FORMULA, table).fitted == approx(expected)
    assert fit_model(FORMULA, COLUMNS | {"ragged": [[1], [1, 2]]}).fitted == approx(expected)


@for_each_front_end
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("y", float), ("x", int), ("g", int), ("g", str), ("g", "M8[D]"), ("w", float)],
)
def test_masked_values_are_missing(fit_model, name, dtype):
    columns = COLUMNS | {name: np.ma.array(TABLE[name].to_numpy(dtype), mask=TABLE.index == 7)}
    fit = fit_model(FORMULA, columns, weights=columns["w"])
    assert (fit.n, fit.n_missing) == (71, 1)
    assert fit.sigma == approx(fit_model(FORMULA, TABLE.drop(7), weights="w").sigma, rel=1e-6)


@pytest.mark.parametrize("dtype", ["string", "str", object, "category"])
@pytest.mark.parametrize("comparison", ['a == "v"', '"u" != a', 'a > "u"', "a == b"])
def test_comparison_of_text_with_a_missing_value(dtype, comparison):
    table = TABLE.assign(a=pd.Series([pd.NA, *"vu" * 35, "v"], dtype=dtype), b="v")
    fit = wb.mixed(f"y ~ I({comparison}) + (1 | g)", table)
    expected = wb.mixed("y ~ odd + (1 | g)", TABLE.assign(odd=TABLE.x % 2)[1:])
    assert fit.n_missing == 1
    assert list(fit.fixed) == approx(list(expected.fixed))


@pytest.mark.parametrize(
    ("values", "literal"),
    [(IDS, FIRST_ID + 100), (DATES, '"2020-01-02"'), (COLUMNS["g"], '"1"'), (COLUMNS["g"], 1)],
    ids=["large integers", "dates", "numbers with text", "numbers"],
)
def test_comparison_selects_exactly_one_level(values, literal):
    fit = wb.mixed(f"y ~ I(g == {literal}) + (1 | x)", COLUMNS | {"g": [None, *values[1:]]})
    expected = wb.mixed("y ~ selected + (1 | x)", TABLE.assign(selected=TABLE.g == 1)[1:])
    assert list(fit.fixed) == approx(list(expected.fixed))


def test_one_row_of_a_data_frame_can_be_predicted():
    fit = wb.mixed(FORMULA, TABLE)
    assert fit.predict(TABLE.iloc[9]) == approx(fit.fitted[[9]])


@pytest.mark.parametrize("group", ["g", "g:constant"])
@pytest.mark.parametrize("dates", [DATES, pd.to_datetime(DATES), pl.Series(DATES)], ids=type)
def test_date_groups_match_dates_of_any_type(group, dates):
    fit = wb.mixed(f"y ~ x + (1 | {group})", COLUMNS | {"g": dates, "constant": "a"})
    expected = wb.mixed(FORMULA, TABLE).fitted[6]
    for date in DATES[6], pd.Timestamp(DATES[6]), np.datetime64(DATES[6]), "2020-01-02":
        assert fit.predict({"x": 0, "g": [date], "constant": "a"}) == approx([expected])
    unseen = {"x": 0, "g": "unseen", "constant": "a"}
    assert fit.predict(unseen, new_levels=True) == approx([fit.fixed["(Intercept)"]])
    with pytest.raises(InputError, match="g holds numbers, but it held dates"):
        fit.predict(unseen | {"g": 2020}, new_levels=True)


def test_fitted_level_written_as_text_is_not_a_new_level():
    fit = wb.mixed(FORMULA, TABLE)
    predicted = fit.predict({"x": 0, "g": ["1", "unseen"]}, new_levels=True)
    assert predicted == approx([fit.fitted[6], fit.fixed["(Intercept)"]])


@for_each_front_end
def test_dates_and_numbers_are_not_interchanged_in_prediction(fit_model):
    numeric = fit_model(FORMULA, TABLE)
    dated = fit_model(FORMULA, TABLE.assign(x=pd.to_datetime(TABLE.x, unit="D")))
    for fit, x, message in [
        (numeric, pd.Timestamp("1990-01-01"), "x holds dates, but it held numbers"),
        (numeric, [None, 2.0, DATES[0]], "x holds dates, but it held numbers"),
        (numeric, pl.Series(DATES), "x holds dates, but it held numbers"),
        (numeric, [datetime.timedelta(2)], "x holds durations, but it held numbers"),
        (dated, 1990, "x holds numbers, but it held dates"),
        (dated, ["1990"], "x holds numbers written as text, but it held dates"),
    ]:
        for method in fit.predict, fit.band:
            with pytest.raises(InputError, match=message):
                method({"x": x, "g": 0})
    predicted = dated.predict({"x": ["1970-01-03", None], "g": 0})
    assert predicted == approx([numeric.fitted[2], np.nan], nan_ok=True)


def test_fitted_column_is_not_replaced_by_a_constant_of_the_same_name():
    fit = wb.mixed("y ~ I(x * T) + (1 | g)", TABLE.assign(T=TABLE.w))
    with pytest.raises(InputError, match="no column 'T'"):
        fit.predict(TABLE)


def test_polars_enum_sets_the_reference_level_and_is_unordered():
    labels = pl.Series(["mid", "low", "high"] * 24, dtype=pl.Enum(["low", "mid", "high"]))
    table = pl.DataFrame(COLUMNS).with_columns(a=labels)
    assert list(wb.mixed("y ~ a + (1 | g)", table).fixed.index[1:]) == ["amid", "ahigh"]
    means = TABLE.y.groupby(labels.to_numpy()).mean()
    slope = wb.mixed("y ~ ordered(a) + (1 | g)", table).fixed["ordered(a).L"]
    assert slope == approx((means["high"] - means["low"]) / np.sqrt(2))


def collect_results(fit):
    arrays = [fit.fitted, fit.residuals, fit.predict(), fit.std_error(), *fit.band()]
    tables = [fit.fixed, fit.fixed_std_error, fit.fixed_covariance, fit.fixed_intervals()]
    groups = [fit.variances, fit.random, fit.random_std_error, fit.random_conditional_sd]
    return arrays, tables + [by_group["g"] for by_group in groups], [*groups, fit.groups]


@for_each_front_end
def test_mutating_results_and_inputs_changes_no_later_result(fit_model):
    columns = {name: np.array(values) for name, values in COLUMNS.items()}
    fit, expected = (fit_model(FORMULA, t, weights=t["w"]) for t in (columns, TABLE))
    for column in columns.values():
        column[:] = 1
    arrays, tables, mappings = collect_results(fit)
    for array in arrays:
        array -= 5
    for table in tables:
        table.iloc[0] = 99.0
        table.index.name = "edited"
    for mapping in mappings:
        mapping.clear()
    fit.dropped.append("edited")
    actual, original = collect_results(fit), collect_results(expected)
    np.testing.assert_allclose(actual[0], original[0], rtol=1e-9)
    assert list(map(str, actual[1])) == list(map(str, original[1]))
    assert fit.summary() == expected.summary()
