"""The values in a state as JSON and a list of arrays: numbers, dates, labels and pandas columns."""

import datetime
import re
from decimal import Decimal
from fractions import Fraction
from hashlib import sha256
from uuid import UUID
from zoneinfo import ZoneInfo

import mpmath
import numpy as np
import pandas as pd
import sympy

from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.serialization.expressions import Json, decode_expression, encode_expression

_TAG = "$"
_MAX_JSON_INTEGER = 2**53
_EXTENSION_DTYPE = re.compile(
    r"(U?Int|Float)\d+|boolean|str|string|period\[[\w-]+\]|interval\[\w+(\[\w+\])?, \w+\]"
)


class ValueEncoder:
    """Converts values to JSON. An array is replaced by its index in `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._array_indexes: dict[object, int] = {}  # by content: equal arrays are written once

    def encode_value(self, value: object) -> Json:
        if isinstance(value, dict) and _TAG not in value:
            return {key: self.encode_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.encode_value(item) for item in value]
        if isinstance(value, sympy.Basic):
            return {_TAG: ["expression", encode_expression(value)]}
        if isinstance(value, bool | str | None):
            return value
        if type(value) is int and abs(value) <= _MAX_JSON_INTEGER:
            return value
        if type(value) is float and np.isfinite(value):
            return value
        return {_TAG: [self.encode_value(item) for item in self._split_value(value)]}

    def _split_value(self, value: object) -> tuple[object, ...]:
        """Return the name of the value's type, followed by its components."""
        match value:
            case np.ndarray() if value.dtype.hasobject:
                return "object_array", list(value.shape), list(value.flat)
            case np.ndarray():
                value = np.asarray(value, order="C")
                key = value.dtype, value.shape, sha256(value.reshape(-1).view(np.uint8)).digest()
                index = self._array_indexes.setdefault(key, len(self.arrays))
                if index == len(self.arrays):
                    self.arrays.append(value)
                return "array", index
            case np.datetime64() | np.timedelta64():
                return "numpy_scalar", value.dtype.name, int(value.astype(np.int64))
            case np.number() | np.bool_() if value.dtype.itemsize <= 8:
                return "numpy_scalar", value.dtype.name, value.item()
            case int():
                return "integer", hex(value)
            case float():
                return "float", str(value)
            case Fraction():
                return "fraction", int(value.numerator), int(value.denominator)
            case mpmath.mpf():
                return "multiprecision", *map(int, value._mpf_)
            case Decimal():
                return "decimal", str(value)
            case UUID():
                return "uuid", str(value)
            case bytes():
                return "bytes", value.hex()
            case tuple():
                return "tuple", *value
        return _split_time(value) or _split_pandas_value(value)


def _split_time(value: object) -> tuple[object, ...] | None:
    if value is pd.NaT:
        return ("not_a_time",)
    match value:
        case pd.Timestamp():
            return "timestamp", value.asm8, value.tzinfo
        case pd.Timedelta():
            return "pandas_duration", value.asm8
        case pd.Period():
            return "period", value.ordinal, value.freqstr
        case datetime.datetime():
            return "datetime", value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold
        case datetime.date():
            return "date", value.isoformat()
        case datetime.time():
            return "time", value.isoformat(), value.fold
        case datetime.timedelta():
            return "duration", value.days, value.seconds, value.microseconds
        case datetime.tzinfo() if key := getattr(value, "key", getattr(value, "zone", None)):
            return "time_zone", key
        case datetime.tzinfo() if (offset := value.utcoffset(None)) is not None:
            return "utc_offset", offset
    return None


def _split_pandas_value(value: object) -> tuple[object, ...]:
    if value is pd.NA:
        return ("missing",)
    match value:
        case pd.Interval():
            return "interval", value.left, value.right, value.closed
        case pd.RangeIndex():
            return "range_index", value.start, value.stop, value.step, value.name
        case pd.MultiIndex():
            return "multi_index", list(value.levels), list(value.codes), list(value.names)
        case pd.Index():
            return "index", pd.Series(value), value.name
        case pd.Series(dtype=pd.CategoricalDtype() as dtype):
            return "categorical_column", value.array.codes, dtype.categories, dtype.ordered
        case pd.Series(dtype=pd.DatetimeTZDtype() as dtype):
            return "zoned_column", value.dt.tz_convert(None), dtype.tz
        case pd.Series(dtype=dtype) if _EXTENSION_DTYPE.fullmatch(str(dtype)):
            return "typed_column", str(dtype), value.tolist()
        case pd.Series():
            return "column", value.to_numpy()
    raise InputError(
        f"the format has no type {type(value).__name__}, as in {value!r:.80}: convert such values"
        " to text or numbers before fitting"
    )


def decode_value(node: Json, arrays: list[Array]) -> object:
    """Return the value that `ValueEncoder` converted to `node` and `arrays`."""
    match node:
        case {"$": ["expression", tree]}:
            return decode_expression(tree)
        case {"$": ["array", int(index)]}:
            return arrays[index]
        case {"$": list(components)}:
            return _join_value([decode_value(item, arrays) for item in components])
        case dict():
            return {key: decode_value(item, arrays) for key, item in node.items()}
        case list():
            return [decode_value(item, arrays) for item in node]
    return node


def _join_value(components: list[object]) -> object:
    match components:
        case ["object_array", list(shape), list(cells)]:
            return np.fromiter(cells, object, len(cells)).reshape(shape)
        case ["numpy_scalar", str(dtype), int() | float() as number]:
            return np.array(number).astype(dtype)[()]
        case ["integer", str(text)]:
            return int(text, 16)
        case ["float", str(text)]:
            return float(text)
        case ["fraction", int(numerator), int(denominator)]:
            return Fraction(numerator, denominator)
        case ["multiprecision", int(sign), int(mantissa), int(exponent), int(bit_count)]:
            return mpmath.mp.make_mpf((sign, mpmath.libmp.MPZ(mantissa), exponent, bit_count))
        case ["decimal", str(text)]:
            return Decimal(text)
        case ["uuid", str(text)]:
            return UUID(text)
        case ["bytes", str(text)]:
            return bytes.fromhex(text)
        case ["tuple", *items]:
            return tuple(items)
        case ["not_a_time"]:
            return pd.NaT
        case ["timestamp", np.datetime64() as instant, datetime.tzinfo() | None as zone]:
            return pd.Timestamp(instant, tz="UTC").tz_convert(zone)
        case ["pandas_duration", np.timedelta64() as duration]:
            return pd.Timedelta(duration)
        case ["period", int(ordinal), str(frequency)]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case ["datetime", str(text), datetime.tzinfo() | None as zone, int(fold)]:
            return datetime.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold)
        case ["date", str(text)]:
            return datetime.date.fromisoformat(text)
        case ["time", str(text), int(fold)]:
            return datetime.time.fromisoformat(text).replace(fold=fold)
        case ["duration", int(days), int(seconds), int(microseconds)]:
            return datetime.timedelta(days, seconds, microseconds)
        case ["time_zone", str(key)]:
            return ZoneInfo(key)
        case ["utc_offset", datetime.timedelta() as offset]:
            return datetime.timezone(offset)
        case ["missing"]:
            return pd.NA
        case ["interval", left, right, str(closed)]:
            return pd.Interval(left, right, closed)
        case ["range_index", int(start), int(stop), int(step), name]:
            return pd.RangeIndex(start, stop, step, name=name)
        case ["multi_index", list(levels), list(codes), list(names)]:
            return pd.MultiIndex(levels, codes, names=names)
        case ["index", pd.Series() as column, name]:
            return pd.Index(column, column.dtype, tupleize_cols=False).set_names([name])
        case ["categorical_column", np.ndarray() as codes, pd.Index() as levels, bool(is_ordered)]:
            return pd.Series(pd.Categorical.from_codes(codes, levels, is_ordered))
        case ["zoned_column", pd.Series() as column, datetime.tzinfo() as zone]:
            return column.dt.tz_localize("UTC").dt.tz_convert(zone)
        case ["typed_column", str(dtype), list(cells)] if _EXTENSION_DTYPE.fullmatch(dtype):
            return pd.Series(cells, dtype=dtype)
        case ["column", np.ndarray() as array]:
            return pd.Series(array, dtype=array.dtype)
    raise InputError(f"{components!r:.80} is not a value of the format")
