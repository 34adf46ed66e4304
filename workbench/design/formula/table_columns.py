"""Conversion of a table's columns to pandas, and comparison of their values between tables."""

import datetime
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from numbers import Number
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy import polars as pl

from workbench.core.coordinates import parse_coordinates
from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers

type TableLike = pd.DataFrame | pd.Series | pl.DataFrame | Mapping[str, ArrayLike]
type ValueKind = Literal["numbers", "text", "dates", "durations"]

_MAX_EXACT_INTEGER = 2**53  # in float64
_MIN_LABEL_GAP = 16  # in units in the last place; closer labels indicate rounded identifiers


def convert_column(values: object, name: str, row_count: int) -> pd.Series:
    """Return a column or a scalar as a Series of `row_count` rows, with no integer rounded."""
    if isinstance(values, Set | Iterator):
        raise InputError(f"{name} must be a list, an array or a Series, not {type(values)}")
    if type(values).__module__.startswith("polars"):
        values = _convert_polars_series(values)
    if isinstance(values, list | tuple) and type(np.ma.masked) in set(map(type, values)):
        values = [None if cell is np.ma.masked else cell for cell in values]
    try:
        shape = np.shape(values)  # type: ignore[call-overload]
    except ValueError:
        raise InputError(f"the rows of {name} have unequal lengths") from None
    if shape not in ((), (row_count,)):
        raise InputError(f"{name!r} has shape {shape} in a table of {row_count} rows")
    if isinstance(values, np.ma.MaskedArray):
        mask = np.broadcast_to(np.ma.getmaskarray(values), row_count)
        column = convert_column(values.data[()], name, row_count)
        return (column.convert_dtypes() if column.dtype.kind in "iub" else column).mask(mask)
    column = pd.Series(getattr(values, "array", values), range(row_count), name=name)
    is_inferred_float = isinstance(values, list | tuple) and column.dtype.kind == "f"
    if is_inferred_float and column.abs().max() >= _MAX_EXACT_INTEGER:
        return pd.Series(values, name=name, dtype=object)
    return column


def _convert_polars_series(series: object) -> object:
    if not isinstance(series, pl.Series):
        return series
    if isinstance(series.dtype, pl.Enum):
        return pd.Categorical(series.to_numpy(), series.dtype.categories.to_list())
    if series.dtype in (pl.Int128, pl.UInt128):  # NumPy has no such type
        return series.to_list()
    if series.dtype.is_integer() and series.has_nulls():  # to_numpy would return float64
        mask = series.is_null().to_numpy()
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), mask)
    return series.to_numpy()


def require_unrounded_labels(labels: pd.Index, name: str) -> None:
    """Raise `InputError` if the distinct `labels` are identifiers that a float type has merged."""
    if labels.dtype.kind == "f":
        values = np.sort(labels.to_numpy())
        spacing = abs(np.spacing(values[1:]))
        is_rounded = (spacing > 1) & (np.diff(values) <= _MIN_LABEL_GAP * spacing)
        if is_rounded.any():
            raise InputError(
                f"{name} holds labels near {values[1:][is_rounded][0]:.6g} as {values.dtype}, which"
                ' merges adjacent integers: read the column as text or with dtype="Int64"'
            )


def get_value_kinds(column: pd.Series) -> set[ValueKind]:
    """Return the kinds of the values of `column` that are not missing."""
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    values = column.array.categories.array if is_categorical else column.array
    present = np.flatnonzero(~pd.isna(values))
    cells = np.asarray(values)[present] if values.dtype.name == "object" else values[present[:1]]
    return set(map(_get_cell_kind, {type(cell): cell for cell in cells}.values()))


def conform_column(column: pd.Series, fitted_kinds: set[ValueKind]) -> pd.Series:
    """Return a column to predict at, or raise `InputError` if its kind contradicts the fit's.

    On a column fitted as dates, ISO 8601 text becomes dates. A number is read as days where the
    fit had durations.
    """
    kinds = get_value_kinds(column)
    mismatches: set[str] = {*(kinds - fitted_kinds) & {"dates", "durations"}}
    advice = "pass values of the fitted kind"
    if fitted_kinds == {"dates"}:
        advice = 'pass dates, or ISO text such as "1990-01-01"'
        mismatches |= kinds & {"numbers"}
        if "text" in kinds:
            column = column.astype(object)
            texts = {cell for cell in column.unique() if isinstance(cell, str)}
            if any(map(_is_numeric_text, texts)):
                mismatches.add("numbers written as text")
            dates = {text: _parse_date(text) for text in texts}
            column = column.map(lambda cell: dates.get(cell, cell))
    if mismatches:
        raise InputError(
            f"{column.name} holds {' and '.join(sorted(mismatches))}, but it held"
            f" {' and '.join(sorted(fitted_kinds))} in the fitted table: {advice}"
        )
    return column


def find_labels(levels: pd.Index, labels: pd.Index) -> Array:
    """Return the index in `levels` of each of `labels`, or −1.

    A date matches the same instant of any date type, and a number matches its text, as in R.
    """
    if levels.dtype == labels.dtype and levels.dtype != object:
        return levels.get_indexer(labels)
    exact = {level: index for index, level in enumerate(levels)}
    indexes = np.array([exact.get(label, -1) for label in labels], int)
    if (unmatched := indexes < 0).any():
        normalised = {_normalise_label(level): index for level, index in exact.items()}
        indexes[unmatched] = [normalised.get(_normalise_label(v), -1) for v in labels[unmatched]]
    return indexes


def _normalise_label(label: object) -> object:
    if _get_cell_kind(label) == "dates":
        instant = pd.Timestamp(getattr(label, "start_time", label))
        return instant.tz_convert(None) if instant.tz else instant
    if isinstance(label, Number):
        return str(int(label)) if label % 1 == 0 else str(label)  # type: ignore[call-overload,operator]
    return label


def _get_cell_kind(cell: object) -> ValueKind:
    if isinstance(cell, datetime.date | np.datetime64 | pd.Period):
        return "dates"
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return "durations"
    return "text" if isinstance(cell, str) else "numbers"


def _is_numeric_text(text: str) -> bool:
    with suppress(InputError):
        value = parse_numbers([text], "text")[0]
        return bool(value == value)
    return False


def _parse_date(text: str) -> pd.Timestamp | str:
    """Return ISO 8601 `text` as a date, and any other text, such as a new label, unchanged."""
    with suppress(InputError):
        if parse_coordinates([text], "text")[1] == "date":
            return pd.Timestamp(text)
    return text
