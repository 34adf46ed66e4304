"""Labels, indexes, columns and expressions keep their values and types in the format."""

import datetime
import json
import uuid
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import mpmath
import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.core.errors import InputError
from workbench.serialization.values import ValueEncoder, decode_value
from workbench.symbolic.roots import Root

DAYS = pd.date_range("2020-10-25", periods=4, freq="h", tz="Europe/Paris")  # one hour repeats
U = sympy.Dummy("u", real=True)


def copy_through_json(value):
    encoder = ValueEncoder()
    text = json.dumps(encoder.encode_value(value), allow_nan=False)
    return decode_value(json.loads(text), encoder.arrays)


SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text('a$"é\0'),
    st.binary(),
    st.fractions(),
) | st.one_of(st.decimals(), st.dates(), st.datetimes(), st.times(), st.timedeltas())


@given(st.lists(SCALARS | st.tuples(SCALARS, SCALARS), min_size=5))
def test_python_values_survive(values):
    assert repr(copy_through_json(values)) == repr(values)


@pytest.mark.parametrize(
    "value",
    [
        *(np.float32(0.1), np.float64("nan"), np.uint64(2**64 - 1), np.True_),
        *(np.datetime64("2020-01"), np.timedelta64(3, "h"), pd.NaT, pd.NA),
        *(DAYS[2], DAYS[3], pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timedelta(1)),
        *(pd.Timestamp("2020-01-01T00:00+05:30"), pd.Period("2020Q1"), pd.Interval(0, 1.5)),
        datetime.datetime(2020, 10, 25, 2, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
        *(mpmath.mpf(1) / 3, mpmath.mpf("-inf"), Decimal("0.10"), uuid.UUID(int=5)),
    ],
    ids=repr,
)
def test_scalar_survives(value):
    copy = copy_through_json(value)
    assert (type(copy), repr(copy)) == (type(value), repr(value))


def test_fraction_with_more_digits_than_json_parses_survives():
    assert copy_through_json(Fraction(1, 7**9000)) == Fraction(1, 7**9000)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3, 9, 2, name="row"),
        pd.Index(["a", None], name=("t", 1)),
        pd.Index(["a", "b"], dtype=object),
        pd.Index([1, "a", (2, 3)]),
        pd.Index([2**60 + 1, None], dtype="Int64"),
        pd.Index([True, None], dtype="boolean"),
        pd.MultiIndex.from_product([["a", "b"], DAYS], names=["g", None]),
        pd.CategoricalIndex(["b", None], ["c", "b"], ordered=True),
        pd.CategoricalIndex(pd.cut([1, 2, 3], 2)),
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.to_timedelta([1, None], unit="D"),
        pd.DatetimeIndex(DAYS, freq=None),
    ],
    ids=lambda index: str(index.dtype),
)
def test_pandas_index_survives(index):
    pd.testing.assert_index_equal(copy_through_json(index), index, exact=True)


@pytest.mark.parametrize(
    "expression",
    [
        sympy.Piecewise((wb.x, (wb.x < 1) & (wb.x >= 0)), (sympy.pi * sympy.I, True)),
        sympy.Integral(sympy.besselj(0, U) / U, (U, 1, wb.s)),
        sympy.Mul(2, wb.s + wb.t, evaluate=False),
        sympy.Min(wb.s, wb.t) + sympy.Heaviside(wb.x) * sympy.Symbol(r"\omega_{1}", positive=True),
        sympy.hyper([1, 2], [3], wb.x) + sympy.meijerg([[1], []], [[], [2]], wb.x),
        sympy.Float("0.1", 40) * sympy.exp(-wb.x) + Root(0, 1, 2, 0, 0, 0, 1),
        sympy.Pow(9, 9**9, evaluate=False),
    ],
    ids=range(7),
)
def test_expression_survives_unevaluated(expression):
    assert copy_through_json(expression) == expression


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (sympy.Function("sin")(wb.x), "no node type sin"),
        (sympy.Symbol("f(0)"), "symbol name 'f\\(0\\)'"),
        (frozenset(), "no type frozenset"),
    ],
)
def test_value_outside_the_format_is_refused(value, message):
    with pytest.raises(InputError, match=message):
        copy_through_json(value)
