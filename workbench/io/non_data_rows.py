"""Removal of the rows that are not data: empty rows, comments, units, totals and notes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import polars as pl

from workbench.core.inputs import Array
from workbench.io.cells import MISSING_MARKERS
from workbench.io.grids import CellGrid
from workbench.io.headers import FORMAT_CODE, VALUE_PREFIX, has_values, is_text

_MAX_NON_DATA_ROWS = 100  # a longer run of rows without values is neither units nor a footer
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|mean|average|median|count):?")
_SCALED_UNIT = re.compile(r"\(?(1/|10\^|1e-?\d|1,?000\b)")
# Labels that can also be names or data, and so mark a footer only in a column of values.
_STATISTIC = re.compile(
    r"(?i)(sub-?)?(total|sum|mean|average|avg|min(imum)?|max(imum)?|sd|std|stdev|standard|n)\b.*"
    r"|[a-z ]+:.*"
)


def drop_non_data_rows(grid: CellGrid) -> tuple[CellGrid, list[str]]:
    """Return `grid` with only its data rows, and notes on the rows that were dropped."""
    notes = list(grid.notes)
    if count := grid.preamble_count:
        notes.append(f"dropped above the header: {count} row{'s' * (count > 1)}")
    finders = {
        "empty": _find_empty_rows,
        "a comment": _find_comments,
        "a repeated header": _find_repeated_headers,
        "units, totals or notes": _find_units_and_footer,
    }
    for reason, find_rows in finders.items():
        if (mask := find_rows(grid)).any():
            grid, note = drop_rows(grid, mask, reason)
            notes.append(note)
    return grid, notes


def drop_rows(grid: CellGrid, mask: Array, reason: str) -> tuple[CellGrid, str]:
    """Return `grid` without the rows in `mask`, and a note that gives `reason` and the first."""
    count = int(mask.sum())
    suffix = f" and {count - 1} more" * (count > 1)
    note = f"dropped as {reason}: {grid.format_location(int(mask.argmax()))}{suffix}"
    kept = replace(grid, cells=grid.cells.filter(~mask), line_numbers=grid.line_numbers[~mask])
    return kept, note


def _find_empty_rows(grid: CellGrid) -> Array:
    is_empty = grid.cells.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    if len(grid.header) > 1:
        return is_empty
    # Inside a single column an empty line is a missing value.
    return np.logical_and.accumulate(is_empty) | np.logical_and.accumulate(is_empty[::-1])[::-1]


def _find_comments(grid: CellGrid) -> Array:
    first_column, *other_columns = grid.cells
    is_comment = np.zeros(len(first_column), bool)
    rows = first_column.str.starts_with("#").arg_true()
    is_comment[rows] = first_column[rows].str.contains(r"^#(\s|#|$)")
    if len(grid.header) > 1:  # without a space, "#" may also begin a label in a row of data
        for row in rows.head(_MAX_NON_DATA_ROWS):
            is_alone = all(column[row] is None for column in other_columns)
            is_comment[row] |= is_alone and is_text(first_column[row])
    return is_comment


def _find_repeated_headers(grid: CellGrid) -> Array:
    """Find copies of the header, as on each page of a listing, and of the units row below it."""
    is_repeat = np.zeros(len(grid.cells), bool)
    if not len(is_repeat) or not any(map(is_text, grid.header)):
        return is_repeat
    is_repeat = _match_row(grid, [name or None for name in grid.header])
    if is_repeat.any() and _is_units_row(grid, 0):
        is_repeat[1:] |= is_repeat[:-1] & _match_row(grid, grid.cells.row(0))[1:]
    return is_repeat


def _match_row(grid: CellGrid, cells: Sequence[str | None]) -> Array:
    """Return which rows have the same non-empty cells as `cells`, in the same order."""
    expected = [cell for cell in cells if cell]
    matches = np.zeros(len(grid.cells), bool)
    if expected:
        # A copy of a header that is shorter or longer than the rows is shifted by a column.
        column = cells.index(expected[0])
        nearby = grid.cells[:, max(column - 1, 0) : column + 2]
        for row in nearby.select(pl.any_horizontal(pl.all() == expected[0])).to_series().arg_true():
            matches[row] = _get_filled_cells(grid, row) == expected
    return matches


def _get_filled_cells(grid: CellGrid, row: int) -> list[str]:
    return [cell for cell in grid.cells.row(row) if cell]


def _is_remark(grid: CellGrid, row: int) -> bool:
    filled = _get_filled_cells(grid, row)
    if len(grid.header) == 1:
        return any(c.lower() not in MISSING_MARKERS and not re.search(r"\d|inf", c) for c in filled)
    return not any(map(VALUE_PREFIX.match, filled))


def _is_units_row(grid: CellGrid, row: int) -> bool:
    """Return whether `row` is a remark, or has units or formats with digits, such as 1/s or 8n."""
    if _is_remark(grid, row):
        return True
    filled = _get_filled_cells(grid, row)
    if row + 1 == len(grid.cells) or has_values(filled):
        return False
    is_format = bool(filled) and all(map(FORMAT_CODE.fullmatch, filled))
    are_units = all(_SCALED_UNIT.match(cell) for cell in filled if VALUE_PREFIX.match(cell))
    return (is_format or (are_units and len(filled) > 1)) and has_values(
        _get_filled_cells(grid, row + 1)
    )


def _find_units_and_footer(grid: CellGrid) -> Array:
    """Return a mask of the unit rows below the header, and of trailing totals and notes."""
    rows = range(len(grid.cells))
    data_start = len(
        list(takewhile(lambda row: _is_units_row(grid, row), rows[:_MAX_NON_DATA_ROWS]))
    )

    def is_footer(row: int) -> bool:
        for column in grid.cells:
            if not (label := column[row]):
                continue
            if _is_remark(grid, row) or (_TOTAL.fullmatch(label) and (column == label).sum() == 1):
                return True
            words = _get_filled_cells(grid, row)
            is_prose = grid.separator == " " and len(words) > 1 and all(map(is_text, words[:2]))
            is_value_column = data_start < row and has_values([column[data_start] or ""])
            return is_value_column and is_text(label) and bool(is_prose or _STATISTIC.match(label))
        return False

    data_end = len(rows) - len(list(takewhile(is_footer, rows[::-1][:_MAX_NON_DATA_ROWS])))
    mask = np.zeros(len(rows), bool)
    if data_start < min(data_end, _MAX_NON_DATA_ROWS):
        mask[:data_start] = mask[data_end:] = True
    return mask
