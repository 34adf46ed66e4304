"""Lossless conversion of user input to numeric arrays."""

import datetime
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from numbers import Rational, Real
from typing import Any, Protocol, SupportsFloat, cast

import numpy as np
from numpy.typing import NDArray

from workbench.core.errors import InputError

Array = NDArray[Any]

_EPOCH = np.datetime64(0, "D")
_DAY = np.timedelta64(1, "D")


class SymbolicNumber(Protocol):
    """The part of `sympy.Expr` that conversions use, so that they need not import SymPy."""

    is_Rational: bool
    is_Float: bool
    p: int
    q: int

    def __float__(self) -> float: ...
    def evalf(self, digits: int, /) -> SupportsFloat: ...


def parse_numbers(values: object, name: str) -> Array:
    """Convert `values` to float64, or to objects if float64 would round them or lose exactness.

    The objects are floats, integers, Fractions and SymPy expressions. Dates become days since
    1970-01-01 UTC, durations become days, and missing values become NaN. The shape is preserved.
    `name` identifies the argument in error messages.
    """
    dtype = getattr(values, "dtype", None)
    if dtype is not None and getattr(dtype, "tz", None) is not None:
        values = np.asarray(values, dtype=f"datetime64[{dtype.unit}]")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, parse_numbers(values.data, name))
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the rows of {name} have unequal lengths") from None
    kind = array.dtype.kind
    if kind == "m" and np.datetime_data(array.dtype)[0] in "YM":
        raise InputError(f"{name} counts months or years, whose length varies: give days")
    if kind in "Mm":
        return _convert_to_days(array)
    if kind in "fb" or (kind in "iu" and np.abs(array).max(initial=0) <= 2**53):
        return array.astype(float, copy=False)
    if kind == "U":  # NumPy has converted any floats in a mixed list to strings
        array = np.asarray(values, dtype=object)
    cells = np.empty(array.shape, dtype=object)
    for index, cell in np.ndenumerate(array):
        try:
            cells[index] = _parse_cell(cell)
        except TypeError, ValueError, ArithmeticError:
            location = f" in row {index[0]}" if index else ""
            raise InputError(
                f"{name} holds {str(cell)!r}{location}, which is not a number"
            ) from None
    return cells.astype(float) if all(isinstance(c, float) for c in cells.flat) else cells


def contains_dates(values: object) -> bool:
    """Return whether `values` has a datetime dtype or starts with a date."""
    kind = getattr(getattr(values, "dtype", None), "kind", "O")
    if kind != "O" or not hasattr(values, "__len__") or isinstance(values, str):
        return kind == "M"
    first = next(iter(cast("Iterable[object]", values)), None)
    return isinstance(getattr(first, "start_time", first), datetime.date | np.datetime64)


def to_float64(values: Array, name: str) -> Array:
    """Round the result of `parse_numbers` to float64."""
    try:
        return values.astype(float, copy=False)
    except (TypeError, OverflowError) as error:
        raise InputError(f"{name} must hold real numbers: {error}") from None


def require_all_rows(is_valid: Array, values: Array, message: str) -> None:
    """Raise `InputError` with `message` and the first zero-based row where `is_valid` is false."""
    if np.count_nonzero(is_valid) < is_valid.size:
        index = tuple(np.argwhere(~np.atleast_1d(is_valid))[0])
        raise InputError(f"{message}, but row {index[0]} is {np.atleast_1d(values)[index]}")


def _convert_to_days(times: Array) -> Array:
    # Whole days first: a count of nanoseconds does not fit in a float.
    if times.dtype.kind == "m":
        return times / _DAY
    midnight = times.astype("datetime64[D]")
    return np.asarray((midnight - _EPOCH) / _DAY + (times - midnight) / _DAY)


def _parse_cell(cell: object) -> float | Fraction | SymbolicNumber:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return np.nan
    cell = getattr(cell, "start_time", cell)  # of a pandas Period
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(cell, datetime.date | np.datetime64):
        return float(_convert_to_days(np.asarray(np.datetime64(cell))))
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(cell) / _DAY)
    if isinstance(cell, str | Decimal):
        return _parse_text(str(cell).strip())
    if isinstance(cell, int | np.integer | np.bool_):
        return int(cell)
    if isinstance(cell, Rational):
        return Fraction(int(cell.numerator), int(cell.denominator))
    if hasattr(cell, "_mpf_"):
        sign, mantissa, exponent, _ = cell._mpf_
        exact = (-1) ** sign * int(mantissa) * Fraction(2) ** int(exponent)
        return exact if mantissa else float(cast("SupportsFloat", cell))
    if isinstance(cell, Real):
        return float(cell)
    if hasattr(cell, "free_symbols"):
        return cast("SymbolicNumber", cell)
    raise TypeError


def _parse_text(text: str) -> Fraction | float:
    if text.lower().lstrip("+-") in ("", "nan", "inf", "infinity"):
        return float(text or "nan")
    if "/" not in text and abs(Decimal(text).adjusted()) > 10_000:
        raise OverflowError
    return Fraction(text)
