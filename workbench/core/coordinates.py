"""Whether values along x are numbers, dates or durations, and which of those may be combined."""

import datetime
import re
from collections.abc import Iterable
from typing import Literal

import numpy as np

from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers

# "text" is a number written as text. None is the kind in pickles that did not record one.
type CoordinateKind = Literal["number", "text", "date", "duration"] | None

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")
_DTYPE_KINDS: frozendict[str, CoordinateKind] = frozendict(
    M="date", m="duration", f="number", i="number", u="number", b="number"
)
_DESCRIPTIONS: frozendict[CoordinateKind, str] = frozendict(
    {
        "number": "numbers",
        "text": "numbers written as text",
        "date": "dates",
        "duration": "durations",
    }
)
_REMEDIES: frozendict[CoordinateKind, str] = frozendict(
    {
        "number": "pass numbers in the units of the data",
        "date": 'pass dates, ISO text such as "1990-01-01", or numbers of days since 1970-01-01',
        "duration": "pass durations, or numbers of days",
    }
)


def parse_coordinates(values: object, name: str) -> tuple[Array, CoordinateKind]:
    """Return `parse_numbers(values, name)` and the kind of `values`. ISO 8601 text is a date."""
    if type(values) is np.ndarray and values.dtype.char == "d":
        return values, "number"
    if kind := _DTYPE_KINDS.get(getattr(getattr(values, "dtype", None), "kind", "O")):
        return parse_numbers(values, name), kind
    try:
        array = np.asanyarray(values)
    except ValueError:
        raise InputError(f"the rows of {name} have unequal lengths") from None
    if kind := _DTYPE_KINDS.get(array.dtype.kind):
        return parse_numbers(array, name), kind
    cells = np.array(values, dtype=object, subok=True)
    unmasked_cells = np.ma.getdata(cells)
    for index, cell in np.ma.ndenumerate(cells):
        if isinstance(cell, str) and _ISO_DATE.fullmatch(cell.strip()):
            unmasked_cells[index] = _parse_iso_date(cell.strip(), name)
    parsed = parse_numbers(cells, name)
    kinds = map(_get_cell_kind, unmasked_cells[parsed == parsed])  # NaN has no kind
    return parsed, combine_kinds(kinds, name)


def combine_kinds(kinds: Iterable[CoordinateKind], name: str) -> CoordinateKind:
    """Return the kind of `name`, whose parts have `kinds`. Numbers beside times count as days."""
    distinct = set(kinds)
    if "date" in distinct:
        for kind in distinct & {"duration", "text"}:
            raise InputError(f"dates are mixed with {_DESCRIPTIONS[kind]} in {name}")
        return "date"
    for kind in ("duration", "text", None):
        if kind in distinct:
            return kind
    return "number"


def require_compatible_kind(
    kind: CoordinateKind, name: str, expected_kind: CoordinateKind, expected_name: str
) -> None:
    """Raise `InputError` unless values of `kind` can be located on an axis of `expected_kind`."""
    if kind in (expected_kind, "number", None) or expected_kind is None:
        return
    if kind == "text" and expected_kind != "date":
        return
    expected_kind = "number" if expected_kind == "text" else expected_kind
    raise InputError(
        f"{name} holds {_DESCRIPTIONS[kind]}, but {expected_name} holds "
        f"{_DESCRIPTIONS[expected_kind]}: {_REMEDIES[expected_kind]}"
    )


def require_length(value: object, name: str, axis_kind: CoordinateKind) -> None:
    """Raise `InputError` unless `value` can be a distance along an x of `axis_kind`."""
    kind = parse_coordinates(value, name)[1]
    if kind == "date":
        raise InputError(f"{name} is a length along x, not a date such as {value}")
    if kind == "duration" and axis_kind in ("number", "text"):
        raise InputError(f"{name} is a duration, but x holds numbers: {_REMEDIES['number']}")


def _parse_iso_date(text: str, name: str) -> datetime.datetime:
    try:
        return datetime.datetime.fromisoformat(text + "-01" * (len(text) == len("1990-01")))
    except ValueError as error:
        raise InputError(f"{name} holds {text!r}, which is not a valid date: {error}") from None


def _get_cell_kind(cell: object) -> CoordinateKind:
    if isinstance(getattr(cell, "start_time", cell), datetime.date | np.datetime64):
        return "date"
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return "duration"
    return "text" if isinstance(cell, str) else "number"
