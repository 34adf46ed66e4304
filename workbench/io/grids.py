"""Text files, workbooks and Parquet as grids of cells, split at the header row."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import accumulate, chain, islice

import numpy as np
import polars as pl
lazy import chardet

from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.io.fixed_width import restore_blank_cells
from workbench.io.header_width import reconcile_header, regroup_header_words
from workbench.io.headers import (
    MAX_HEADER_ROWS,
    count_names,
    find_data_rows,
    find_header,
    format_names,
    match_columns,
)
from workbench.io.reading import SEPARATORS, Reading
lazy from workbench.io import workbooks

MAX_COLUMNS = 50_000
# Single-byte code pages cannot be told apart by the few letters in a table of numbers.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
)
_CELL_DELIMITER = "\0"  # cannot occur in a cell: `_decode_text` rejects it


@dataclass(frozen=True)
class CellGrid:
    """The cells below the header, and the line of the file on which each row begins."""

    header: list[str]
    cells: pl.DataFrame  # unless `is_typed`, text, with one more column than the header
    line_numbers: Array
    preamble_count: int = 0  # the number of rows above the header
    separator: str | None = None
    is_typed: bool = False  # as in Parquet, where every row is data
    notes: tuple[str, ...] = ()
    epoch: date = date(1899, 12, 30)  # the date of day number 0
    # By column index: the first line, last line and text of each vertically merged cell.
    merged_cells: dict[int, list[tuple[int, int, str]]] = field(default_factory=dict)

    def format_location(self, row: int) -> str:
        """Return the location of `row` in the file, such as "line 7"."""
        return f"{'line' if self.separator else 'row'} {self.line_numbers[row]}"


def read_grid(data: bytes, names: Sequence[str], reading: Reading) -> CellGrid:
    """Parse `data`, detecting its format from the leading bytes. `names` locate the header."""
    if data.startswith(b"PAR1") and b"\0" in data:
        return _read_parquet_grid(data, names)
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        return _read_workbook_grid(data, names, reading)
    return _read_text_grid(data, names, reading)


def _read_parquet_grid(data: bytes, names: Sequence[str]) -> CellGrid:
    """Decode only the columns in `names`, so that the types of the others do not matter."""
    scan = pl.scan_parquet(io.BytesIO(data))
    header = scan.collect_schema().names()
    selected = {index for name in names for index in match_columns(header, name)}
    frame = scan.select(
        (pl.nth(index) if index in selected else pl.lit(None)).alias(str(index))
        for index in range(len(header))
    ).collect()
    return CellGrid(header, frame, 1 + np.arange(len(frame)), is_typed=True)


def _decode_text(data: bytes, encoding: str | None) -> str:
    encoding = (
        encoding
        or chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    )
    if encoding is None or "\0" in (text := data.decode(encoding, "backslashreplace")):
        raise InputError("it is not text, a workbook or Parquet (if it is text, give --encoding)")
    return text.removeprefix("\ufeff").removesuffix("\x1a")  # a BOM, and DOS's end-of-file marker


def _read_text_grid(data: bytes, names: Sequence[str], reading: Reading) -> CellGrid:
    encoded = _decode_text(data, reading.encoding).encode()
    stream = io.TextIOWrapper(io.BytesIO(encoded), "utf-8")  # a quarter the size of StringIO
    skipped_count = max((reading.header_line or 0) - 1, 0)
    first_lines = list(islice(stream, skipped_count, skipped_count + MAX_HEADER_ROWS))
    separators = [SEPARATORS[reading.separator]] if reading.separator else list(SEPARATORS.values())
    # The sniffed separator takes precedence, unless another one matches more of `names`.
    separators.sort(key=_sniff_separator(first_lines).__ne__)
    csv.field_size_limit(2**31 - 1)

    def parse_records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    rows_by_separator = {
        separator: [
            [cell.strip() for cell in row[: MAX_COLUMNS + 1]]
            for row in parse_records(first_lines, separator)
        ]
        for separator in separators
    }
    separator = max(
        rows_by_separator,
        key=lambda separator: max(count_names(rows_by_separator[separator], names), default=0),
    )
    first_rows = rows_by_separator[separator]
    line_counts = ("".join(row).count("\n") + 1 for row in parse_records(first_lines, separator))
    row_lines = [
        first_lines[index]
        for index in accumulate(line_counts, initial=0)
        if index < len(first_lines)
    ]
    if separator == " ":
        first_rows = regroup_header_words(first_rows, row_lines)
    header, start, preamble_count = find_header(first_rows, names, reading.header_line, separator)
    if len(header) > MAX_COLUMNS:
        raise InputError(f"it has more than {MAX_COLUMNS:,} columns")
    layout = reconcile_header(header, first_rows[start:], row_lines[start:], names, separator)
    header = layout.header
    if len(header) == 1 and not reading.separator:
        separator = "\t"  # so that 1,5 stays one cell
    # An unclosed quotation consumes the sentinel line that is appended here.
    rows = _join_cells(parse_records(chain(first_lines, stream, [_CELL_DELIMITER]), separator))
    spans = 1 + rows.str.count_matches("\n", literal=True).to_numpy().astype(int)
    lines = 1 + skipped_count + spans.cumsum() - spans
    if rows[-1] != _CELL_DELIMITER:
        raise InputError(f"a quotation mark on line {lines[-1]} is never closed")
    rows, lines = rows[start:-1], lines[start:-1]
    if layout.has_split_timestamp:
        rows = rows.str.replace(rf"(\d){_CELL_DELIMITER}(\d\d?:\d\d)", "${1} ${2}")
    cells = _split_cells(rows, header)
    if separator == " " and not layout.has_split_timestamp:
        cells = restore_blank_cells(cells, encoded, lines)
    return CellGrid(
        header, cells, lines, skipped_count + preamble_count, separator, notes=layout.notes
    )


def _read_workbook_grid(data: bytes, names: Sequence[str], reading: Reading) -> CellGrid:
    """Read `reading.sheet`, or else the only sheet that contains `names`."""
    sheets = workbooks.read_sheets(data, reading.sheet)
    skipped_count = max((reading.header_line or 0) - 1, 0)
    rows_by_sheet = {
        title: sheet.format_rows(skipped_count, skipped_count + MAX_HEADER_ROWS)
        for title, sheet in sheets.items()
        if sheet.rows
    }
    if not rows_by_sheet:
        raise InputError("it is empty")
    match_counts = {
        title: max(count_names(rows, names), default=0) for title, rows in rows_by_sheet.items()
    }
    best_titles = [
        title for title in match_counts if match_counts[title] == max(match_counts.values())
    ]
    if len(best_titles) > 1 and (
        match_counts[best_titles[0]] or all(name.isdecimal() for name in names)
    ):
        best_titles = [
            title
            for title in best_titles
            if match_counts[title] or find_data_rows(rows_by_sheet[title])
        ] or best_titles[:1]
        if len(best_titles) > 1:
            raise InputError(
                f"the sheets {format_names(best_titles)} all have these columns: give --sheet"
            )
    sheet = sheets[best_titles[0]]
    header, start, preamble_count = find_header(
        rows_by_sheet[best_titles[0]], names, reading.header_line
    )
    start += skipped_count
    merged_cells: dict[int, list[tuple[int, int, str]]] = {}
    for column, first_row, last_row in sheet.merged_ranges:
        text = sheet.format_cell(first_row, column)
        if first_row >= start and text:
            merged_cells.setdefault(column, []).append((first_row + 1, last_row + 1, text))
        elif first_row < start <= last_row + 1 and column < len(header):
            header[column] = header[column] or text  # a header of several rows
    cells = _split_cells(_join_cells(sheet.format_rows(start)), header)
    lines = start + 1 + np.arange(len(cells))
    epoch = workbooks.read_epoch(data)
    return CellGrid(
        header, cells, lines, skipped_count + preamble_count, epoch=epoch, merged_cells=merged_cells
    )


def _sniff_separator(lines: list[str]) -> str:
    """Detect the separator from the last lines with digits, ignoring quoted text and padding."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS.values())
    masked = [re.sub(r'"[^"]*"', "q", line[:1000]) for line in lines if not line.startswith("#")]
    masked = [re.sub(" +", " ", line).strip(" \n") for line in masked]
    # If every cell is quoted, no digit remains.
    sample = [line for line in masked if re.search(r"\d", line)] or list(filter(None, masked))
    try:
        return sniffer.sniff("\n".join(sample[-30:]), "".join(sniffer.preferred)).delimiter
    except csv.Error:
        return ","


def _join_cells(rows: Iterable[list[str]]) -> pl.Series:
    """Return one string per row, which Polars ingests several times faster than separate cells."""
    return pl.Series(list(map(_CELL_DELIMITER.join, rows)), dtype=pl.String)


def _split_cells(rows: pl.Series, header: list[str]) -> pl.DataFrame:
    """Return a column per name in `header` and one for excess cells. Empty cells are null."""
    *named_columns, excess = rows.str.splitn(_CELL_DELIMITER, len(header) + 1).struct.unnest()
    cells = pl.DataFrame(
        [*named_columns, excess.str.replace_all(_CELL_DELIMITER, "", literal=True)]
    )
    return cells.select(pl.all().str.strip_chars().replace("", None))
