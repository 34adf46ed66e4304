"""Pairing a text file's header with data rows that have a different number of cells."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from workbench.core.errors import InputError
from workbench.io.cells import MISSING_MARKERS
from workbench.io.headers import (
    COMMENT_MARKER,
    COMPLETE_VALUE,
    Rows,
    find_data_rows,
    format_names,
    get_width,
    has_values,
    is_text,
    match_columns,
)

# Ways to split a space-separated header: units stay with their name; names contain single spaces.
_NAME_PATTERNS = re.compile(r"[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])?"), re.compile(r"\S+(?: \S+)*")
_TIMESTAMP = re.compile(r"\d+[-/.]\w+[-/.]\d+ \d\d?:\d\d")


class HeaderLayout(NamedTuple):
    header: list[str]
    notes: tuple[str, ...] = ()
    has_split_timestamp: bool = False  # the separator also occurs between a date and its time


def regroup_header_words(rows: Rows, lines: Sequence[str]) -> Rows:
    """Rejoin the words of space-separated rows above the data, if that gives a name per column."""
    data_rows = find_data_rows(rows)
    if not data_rows:
        return rows
    data_width = max(get_width(rows[index]) for index in data_rows)
    regrouped = list(rows)
    for index, (row, line) in enumerate(zip(rows[: data_rows[0]], lines, strict=False)):
        if not any(row) or '"' in line:
            continue
        marker = row[:1] if COMMENT_MARKER.fullmatch(row[0]) else []
        if get_width(row) - len(marker) > data_width:
            text = line.strip().removeprefix("".join(marker))
            splits = (pattern.findall(text) for pattern in _NAME_PATTERNS)
            regrouped[index] = next((marker + s for s in splits if len(s) == data_width), row)
    return regrouped


def reconcile_header(
    header: list[str], rows: Rows, lines: Sequence[str], names: Sequence[str], separator: str
) -> HeaderLayout:
    """Return one name per column, where only one pairing of `header` and `rows` is plausible.

    `rows` are the first rows below the header, `lines` their text, and `names` the requested
    columns. Rows that remain longer than the header are rejected by `read_table`.
    """
    if separator == " ":
        header = header[: get_width(header)]
        rows = [row[: get_width(row)] for row in rows]
        header = header[1:] if header[0] == "#" and len(header) > 1 else header
    indexes = find_data_rows(rows)
    data = [rows[index] for index in indexes]
    if not data:
        return HeaderLayout(header)
    cell_count = max(map(len, data))
    if cell_count < len(header):
        return HeaderLayout(_shorten_header(header, cell_count, names, separator))
    if cell_count != len(header) + 1:
        return HeaderLayout(header)
    if separator == " " and all(_TIMESTAMP.search(lines[index]) for index in indexes):
        return HeaderLayout(header, has_split_timestamp='"' not in lines[indexes[0]])
    if min(map(len, data)) < cell_count or 2 * sum(bool(row[-1]) for row in data) <= len(data):
        return HeaderLayout(header)
    return _extend_header(header, data, lines[indexes[0]], separator)


def _shorten_header(
    header: list[str], cell_count: int, names: Sequence[str], separator: str
) -> list[str]:
    while len(header) > cell_count and (
        COMMENT_MARKER.fullmatch(header[0]) or header[0].endswith(":") or not header[0]
    ):
        header = header[1:]
    if separator != " " or len(header) == cell_count:
        return header
    # An unused word before a requested name may belong to a name of two words.
    indexes = {i for name in names if not name.isdecimal() for i in match_columns(header, name)}
    if indexes != set(range(len(indexes))):
        raise InputError(
            f"its header has {len(header)} words ({format_names(header)}) "
            f"for {cell_count} columns: quote the names that contain spaces, "
            "or give the columns by position"
        )
    return header


def _extend_header(header: list[str], data: Rows, first_line: str, separator: str) -> HeaderLayout:
    """Name the extra column, if it is recognizably row names or trailing remarks."""
    first_cells = [row[0] for row in data]
    are_unique = len(set(first_cells)) == len(data) > 1
    are_labels = are_unique and all(map(is_text, first_cells))
    are_integers = are_unique and all(map(str.isdecimal, first_cells))
    is_counter = are_integers and int(first_cells[0]) in (0, 1)
    is_counter = is_counter and all(b == a + 1 for a, b in pairwise(map(int, first_cells)))
    # R's write.table quotes row names but not numbers.
    is_quoted = first_line.lstrip().startswith('"') and first_line.count('"') < 2 * len(data[0])
    has_remarks = not has_values([row[-1] for row in data])
    is_r_table = is_quoted and (are_integers or (are_labels and separator != ","))
    if not is_r_table and separator == "," and _may_have_split_numbers(data):
        return HeaderLayout(header)
    # 1, 2, 3 may also be x. The second column decides: a measurement is numeric and unsorted.
    are_row_numbers = is_counter and not _is_unsorted_numeric([row[1] for row in data])
    if is_r_table or ((are_labels or are_row_numbers) and not has_remarks):
        return HeaderLayout(
            ["", *header], ("column 1 has no name in the header: read as row names",)
        )
    if has_remarks and not (are_labels or is_counter) and COMPLETE_VALUE.match(data[0][-2]):
        return HeaderLayout([*header, ""])
    return HeaderLayout(header)


def _is_unsorted_numeric(cells: list[str]) -> bool:
    try:
        values = [
            float(cell.replace(",", ".")) for cell in cells if cell.lower() not in MISSING_MARKERS
        ]
    except ValueError:
        return False
    return values != sorted(values)


def _may_have_split_numbers(data: Rows) -> bool:
    """Return whether an unquoted decimal or thousands comma can explain the extra cell."""
    has_decimal_points = any(re.fullmatch(r"-?\d*\.\d+", cell) for row in data for cell in row)
    right_part = r"\d{3}(\.\d+)?" if has_decimal_points else r"\d+"
    return any(
        all(re.fullmatch(r"-?\d+", row[k]) and re.fullmatch(right_part, row[k + 1]) for row in data)
        for k in range(len(data[0]) - 1)
    )
