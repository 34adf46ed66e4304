"""Blank cells in space-separated text, which splitting at runs of spaces would shift left."""

import re
from bisect import bisect
from itertools import pairwise

import polars as pl

from workbench.core.inputs import Array
from workbench.io.headers import has_values, is_comment

_SAMPLE_SIZE = 200
_WORD = re.compile(r"\S+")


def restore_blank_cells(cells: pl.DataFrame, text: bytes, line_numbers: Array) -> pl.DataFrame:
    """Return `cells` with each cell of a short row in the column that its spacing indicates.

    Parameters
    ----------
    cells
        The columns that the header names, and one for excess cells.
    text, line_numbers
        The file in UTF-8, and the line of each row, counted from 1.
    """
    *columns, excess = cells
    indexes = (columns[-1].is_null() & columns[0].is_not_null()).arg_true()
    if not len(indexes):
        return cells
    all_lines = text.splitlines()

    def get_lines(row_indexes: pl.Series) -> pl.Series:
        numbers = line_numbers[row_indexes.to_numpy()].tolist()
        return pl.Series([all_lines[number - 1] for number in numbers], dtype=pl.Binary).cast(str)

    complete = (columns[-1].is_not_null() & excess.is_null()).arg_true()
    sample = [
        line
        for line in get_lines(complete.gather_every(len(complete) // _SAMPLE_SIZE + 1))
        if _is_data(line) and len(line.split()) == len(columns)
    ]
    gaps = {gap for line in sample for gap in re.findall(" +", line.rstrip())}
    gap = gaps.pop() if len(gaps) == 1 else None
    boundaries = _find_column_boundaries(sample)
    lines = get_lines(indexes)
    may_be_shifted = lines.str.contains(r"(^|\s)\s\S")
    if boundaries and not gap:  # a row that ends before its first null column is not shifted
        cell_counts = cells[indexes].select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
        ends = lines.str.strip_chars_end().str.len_chars()
        may_be_shifted &= ends > pl.Series(boundaries).gather(cell_counts - 1)
    restored = {
        index: row
        for index, line in zip(
            indexes.filter(may_be_shifted), lines.filter(may_be_shifted), strict=True
        )
        if _is_data(line) and (row := _split_line(line, len(columns), gap, boundaries))
    }
    if not restored:
        return cells
    return cells.with_columns(
        column.scatter(
            list(restored),
            pl.Series([row[k] or None for row in restored.values()], dtype=pl.String),
        )
        for k, column in enumerate(columns)
    )


def _is_data(line: str) -> bool:
    words = line.split()
    return has_values(words) and not is_comment(words)


def _find_column_boundaries(lines: list[str]) -> list[float]:
    """Return the character offsets between columns, or [] if `lines` are not aligned."""
    columns = zip(*([word.span() for word in _WORD.finditer(line)] for line in lines), strict=True)
    spans = [(min(spans)[0], max(end for _, end in spans)) for spans in columns]
    gaps = [(left[1], right[0]) for left, right in pairwise(spans)]
    return [(start + end) / 2 for start, end in gaps] if all(a <= b for a, b in gaps) else []


def _split_line(
    line: str, column_count: int, gap: str | None, boundaries: list[float]
) -> list[str] | None:
    """Split at a constant `gap`, or else at `boundaries`; return None if neither fits."""
    if '"' in line:
        return None
    if gap and len(cells := line.split(gap)) == column_count and " " not in "".join(cells):
        return cells
    words = list(_WORD.finditer(line))
    by_column = {bisect(boundaries, sum(word.span()) / 2): word[0] for word in words}
    if not boundaries or len(by_column) < len(words):
        return None
    return [by_column.get(column, "") for column in range(column_count)]
