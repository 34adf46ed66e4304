"""Rejection of cells that look like a code for missing, until `--na` or `--not-na` decides."""

import shlex

import numpy as np

from workbench.core.errors import InputError
from workbench.core.inputs import Array, to_float64
from workbench.core.missing_codes import find_missing_code
from workbench.io.tables import Table

# Unlike "none" or "-", these are rarely the name of a level.
_LABEL_CODES = ("NA", "N/A", "#N/A", "<NA>", "NaN", "NULL")
# The limits and epochs of databases and spreadsheets.
_DATE_CODES = np.array(
    [
        *("9999-12-31", "9999-09-09", "9999-01-01", "2999-12-31", "1753-01-01"),
        *("1899-12-30", "1899-12-31", "1900-01-01", "1904-01-01", "1970-01-01"),
    ],
    "datetime64[D]",
)
_MIN_DATE_GAP = np.timedelta64(3650, "D")


def reject_missing_codes(
    table: Table, name: str, values: Array, is_used: Array | None = None
) -> None:
    """Raise `InputError` if `values`, read from the column `name`, contain an undeclared code.

    Rows outside the mask `is_used` do not affect the result, and are not checked.
    """
    if values.dtype.kind == "M":
        is_code = _find_date_codes(values)
    else:
        values = to_float64(values, name)
        is_ignored = table.match_cells(name, table.reading.not_na).to_numpy()
        if is_used is not None:
            is_ignored = is_ignored | ~is_used
        values = np.where(is_ignored, np.nan, values) if is_ignored.any() else values
        if (code := find_missing_code(values)) is None:
            return
        is_code = values == code
    _reject_cells(table, name, is_code, "is far from all the other values and ")


def reject_missing_labels(table: Table, name: str) -> None:
    """Raise `InputError` if the factor `name` has an undeclared level such as NA."""
    _reject_cells(table, name, table.match_cells(name, _LABEL_CODES).to_numpy(), "")


def _find_date_codes(times: Array) -> Array:
    """Return which of `times` are a placeholder date that lies far from all the others."""
    extremes = np.array([np.fmin.reduce(times), np.fmax.reduce(times)])
    for code in extremes[np.isin(extremes, _DATE_CODES)]:
        others = times[~np.isin(times, _DATE_CODES) & ~np.isnat(times)]
        if len(others) > 3 and abs(others - code).min() > max(2 * np.ptp(others), _MIN_DATE_GAP):
            return times == code
    return np.zeros(len(times), bool)


def _reject_cells(table: Table, name: str, is_code: Array, evidence: str) -> None:
    if is_code.any():
        is_code = is_code & ~table.match_cells(name, table.reading.not_na).to_numpy()
    if not is_code.any():
        return
    row, count = int(is_code.argmax()), int(is_code.sum())
    cell = table.get_cell(name, row)
    # An unscoped --na would also remove the regular occurrences in other columns.
    is_shared = any(table.match_cells(other, [cell]).any() for other in set(table.names) - {name})
    na_value = shlex.quote(f"{name}={cell}" if is_shared else cell)
    location = table.grid.format_location(row) + f" and {count - 1:,} more" * (count > 1)
    raise InputError(
        f"{table.source}, {location}: "
        f"{cell} in column {name!r} {evidence}may be a code for missing. "
        f"If it is, give --na {na_value}; if it is a real value, give --not-na {shlex.quote(cell)}"
    )
