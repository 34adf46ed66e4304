"""Locating the header among the first rows of a file, and a column within the header."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple
from unicodedata import normalize

from workbench.core.errors import InputError
from workbench.io.cells import MISSING_MARKERS

type Rows = list[list[str]]

MAX_HEADER_ROWS = 1000
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# A prefix that distinguishes a number or a date from a name, a unit or a remark.
VALUE_PREFIX = re.compile(rf"(?i)^[-+−.,$€£(]{{0,2}}\d|^{_MONTH}\W+\d")
# A whole number or date, unlike "10d", "1/s" or "2020 results".
COMPLETE_VALUE = re.compile(
    r"(?i)^[-+−.,]{0,2}\d[-+−\d.,:/'’\se]*$|^\d+[-/.]\d+[-/.]\d"
    rf"|^(\w+,? )?(\d+\W*)?{_MONTH}\W*\d"
)
COMMENT_MARKER = re.compile(r"#+|%+|//|!|;|\*")
FORMAT_CODE = re.compile(r"\d*[sdn]")  # a column's width and type in an RDB file
_NUMBER = re.compile(r"[-+\d.,:/ ]*")
_YEAR = re.compile(r"(1[89]|20)\d\d")
_MISSING_SET = frozenset(MISSING_MARKERS)
_SAMPLED_COLUMN_COUNT = 30
_MIN_NUMERIC_NAME = 100  # a smaller integer is a column position, even if it is out of range


class Header(NamedTuple):
    names: list[str]
    data_start: int  # the index of the first row after the header
    preamble_count: int  # the number of rows above the header


def normalize_name(name: str) -> str:
    """Return `name` with its case, whitespace and quotes normalized, for comparison."""
    return re.sub(r"[\s_]+", " ", normalize("NFKC", name)).strip("#'\" ").casefold()


def format_names(names: Iterable[str]) -> str:
    return ", ".join(repr(name) for name in names if name)


def match_columns(header: Sequence[str], name: str) -> list[int]:
    """Return the indexes that `name` selects: exactly, else normalized, else as a position."""
    indexes = [index for index, title in enumerate(header) if title == name]
    indexes = indexes or [
        i for i, title in enumerate(header) if normalize_name(title) == normalize_name(name)
    ]
    if not indexes and name.isdecimal() and 0 < int(name) <= len(header):
        return [int(name) - 1]
    return indexes


def get_width(row: Sequence[str]) -> int:
    """Return the number of cells up to the last non-empty one."""
    return next((index + 1 for index in reversed(range(len(row))) if row[index]), 0)


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a number, a date nor missing."""
    return not COMPLETE_VALUE.match(cell) and cell.lower() not in _MISSING_SET


def is_comment(row: Sequence[str]) -> bool:
    return bool(row and COMMENT_MARKER.match(row[0]) and row[0].lower() not in _MISSING_SET)


def has_values(row: Sequence[str]) -> bool:
    return any(map(COMPLETE_VALUE.match, row))


def find_data_rows(rows: Rows) -> list[int]:
    """Return the indexes of the rows with values, and no text, where most rows have values."""
    candidates = [i for i, row in enumerate(rows) if has_values(row) and not is_comment(row)]
    sample = [rows[index] for index in candidates[-30:]]
    balance: Counter[int] = Counter()
    for row in sample:
        for column, cell in enumerate(row):
            balance[column] += bool(COMPLETE_VALUE.match(cell)) - is_text(cell)
    columns = [column for column in balance if balance[column] > 0][:_SAMPLED_COLUMN_COUNT]

    def is_data(row: list[str]) -> bool:
        cells = [row[column] for column in columns if column < len(row)]
        return has_values(cells) and not any(map(is_text, cells))

    return [index for index in candidates if is_data(rows[index])]


def count_names(rows: Rows, names: Sequence[str]) -> list[int]:
    """Return how many of `names`, other than column positions, each row contains."""
    max_position = max([_MIN_NUMERIC_NAME - 1, *map(len, rows)])
    expected = {
        normalize_name(name) for name in names if not name.isdecimal() or int(name) > max_position
    }
    counts = []
    for previous, row in pairwise([[], *rows]):
        matches = expected & {normalize_name(cell) for cell in row if not _NUMBER.fullmatch(cell)}
        # A numeric name, such as a year, is a coincidence in a row that continues the data.
        numeric_matches = expected.intersection(row) - matches
        if numeric_matches and (get_width(previous) < get_width(row) or not has_values(previous)):
            matches |= numeric_matches
        counts.append(len(matches))
    return counts


def find_header(
    rows: Rows, names: Sequence[str], header_line: int | None, separator: str | None = None
) -> Header:
    """Return the row with most of `names`, or else the row that best fits the data below it.

    With a positive `header_line`, `rows` begin at that line. Without a header, the columns are
    named by their positions.
    """
    if header_line:
        if not rows or not any(rows[0]):
            raise InputError(f"--header-line is {header_line}, but that line is empty or absent")
        return Header(rows[0], 1, 0)
    if not any(map(any, rows)):
        raise InputError("it is empty")
    data_rows = find_data_rows(rows)
    widths = Counter(get_width(rows[index]) for index in data_rows)
    data_width = max(widths, key=lambda width: (widths[width], width), default=0)
    counts = count_names(rows, names)
    if header_line == 0:
        index = None
    elif any(counts):
        index = _select_named_row(rows, counts, data_width)
    elif not any(map(has_values, rows)) and len(rows) == MAX_HEADER_ROWS:
        raise InputError(
            f"its first {MAX_HEADER_ROWS:,} lines hold neither these columns nor numbers"
        )
    else:
        index = _select_unnamed_row(rows, data_rows, data_width, separator)
    if index is not None:
        return Header(rows[index], index + 1, index)
    start = data_rows[0] if data_rows else 0
    # A first row with an invalid cell is data, and must be reported rather than skipped.
    while start and _resembles_data(rows[start - 1], data_width):
        start -= 1
    column_count = max(len(rows[index]) for index in data_rows or range(len(rows)))
    return Header([str(column + 1) for column in range(column_count)], start, start)


def _resembles_data(row: list[str], data_width: int) -> bool:
    if is_comment(row) or not any(row) or get_width(row) > data_width:
        return False
    return not any(map(is_text, row)) or (has_values(row) and get_width(row) == data_width)


def _select_named_row(rows: Rows, counts: list[int], data_width: int) -> int:
    """Choose among the rows with most names: a title, a comment or the data may repeat them."""
    max_count = max(counts)
    first, *others = (index for index, count in enumerate(counts) if count == max_count)

    def rank_row(index: int) -> tuple[bool, bool, bool, int]:
        row = rows[index]
        excess = get_width(row) - data_width
        return abs(excess) <= 1, not is_comment(row), excess == 0, sum(map(bool, row))

    return max([first, *(i for i in others if not has_values(rows[i]))], key=rank_row)


def _select_unnamed_row(
    rows: Rows, data_rows: list[int], data_width: int, separator: str | None
) -> int | None:
    """Choose the header when only positions are requested, or no requested name exists."""
    if not data_rows:
        return max(range(len(rows)), key=lambda index: sum(map(bool, rows[index])))
    first = data_rows[0]
    if _has_year_names(rows[first], [rows[index] for index in data_rows[1:]]):
        return first

    def is_candidate(index: int) -> bool:
        row = rows[index]
        width = get_width(row)
        if not any(map(is_text, row)) or (width > 2 and all(map(FORMAT_CODE.fullmatch, row))):
            return False
        if has_values(row) and not _has_numeric_names(row):
            return False
        if separator == " " and re.search(r"[a-z]{2}[.!]$", row[width - 1]):  # a sentence
            return False
        if is_comment(row):
            width -= bool(COMMENT_MARKER.fullmatch(row[0]))
            following = (cell for row in rows[index + 1 : first] for cell in row)
            return width == data_width and not any(re.search(r"\w", cell) for cell in following)
        if sum(map(bool, row)) == 1 < sum(map(bool, rows[first])) - 1:  # a title
            return False
        return data_width - 1 <= width and (separator != " " or width <= data_width + 1)

    candidates = filter(is_candidate, reversed(range(first)))
    return max(candidates, key=lambda index: sum(map(bool, rows[index])), default=None)


def _has_numeric_names(row: list[str]) -> bool:
    """Return whether `row` is a label followed by years or by increasing integers."""
    values = [cell for cell in row if COMPLETE_VALUE.match(cell)]
    if not (is_text(next(filter(None, row))) and all(map(str.isdecimal, values))):
        return False
    is_increasing = len(values) > 1 and all(a < b for a, b in pairwise(map(int, values)))
    return is_increasing or all(map(_YEAR.fullmatch, values))


def _has_year_names(row: list[str], following: Rows) -> bool:
    """Return whether the values of `row` are all years, above numbers that mostly are not."""
    columns = [column for column, cell in enumerate(row) if COMPLETE_VALUE.match(cell)]
    if len(columns) < 2 or not all(_YEAR.fullmatch(row[column]) for column in columns):
        return False
    cells = [other[column] for other in following for column in columns if column < len(other)]
    # Without a label in the row, only a different magnitude distinguishes it from the data.
    similar = _YEAR if any(map(is_text, row)) else re.compile(r"\d{3,5}")
    return 4 * sum(bool(similar.fullmatch(cell)) for cell in cells) < len(cells)
