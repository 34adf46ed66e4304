"""The columns of a data file, parsed as numbers, dates or labels."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import click
import numpy as np
import polars as pl

from workbench.core import inputs
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.core.row_errors import remap_error_rows
from workbench.io import cells
from workbench.io.grids import CellGrid, read_grid
from workbench.io.headers import format_names, match_columns, normalize_name
from workbench.io.non_data_rows import drop_non_data_rows, drop_rows
from workbench.io.reading import Reading

_DATE_COLUMN_NAME = re.compile(r"(?!.*julian)(.* )?(date|datum|fecha)( ?time)?")
_YEAR_AND_MONTH = r"^(1[89]|20)\d\d\.(0[1-9]|1[0-2]?)$"


@dataclass
class Table:
    """The data rows of a file. `notes` report what was dropped or assumed in parsing."""

    source: str
    grid: CellGrid
    reading: Reading
    names: Sequence[str]
    dropped_count: int
    notes: list[str]
    response: str | None = None  # the column of observations, whose merged cells count once
    _column_cache: dict[str, pl.Series] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.grid.cells)

    def get_labels(self, name: str) -> Array:
        """Return a column as text, with "" for an empty cell."""
        column = self._get_raw_column(name)
        if column.dtype == pl.Duration:
            column = column.dt.to_string("polars")
        return column.cast(pl.String).fill_null("").to_numpy()

    def get_title(self, name: str) -> str:
        """Return a column's name as it appears in the header."""
        return self.grid.header[self._find_column_index(name)] or name

    def parse_numbers(self, name: str, exact: bool = False) -> Array:
        """Return a column as float64, or as Fractions if `exact`. A missing cell is NaN."""
        column = self._get_masked_column(name)
        if column.dtype == pl.String:
            text, column = column, cells.normalize_decimals(column, self._infer_decimal_mark(name))
            self._require_parsed(name, text, column, "a number (if it means missing, give --na)")
        elif column.dtype == pl.Boolean:
            column = column.cast(pl.UInt8)
        elif not column.dtype.is_numeric():
            raise InputError(f"{self.source}: column {name!r} holds {column.dtype}, not numbers")
        if exact:
            with self.map_error_rows():
                return inputs.parse_numbers(np.array(column.to_list(), dtype=object), repr(name))
        return column.cast(pl.Float64).to_numpy()

    def parse_coordinates(self, name: str, exact: bool = False) -> Array:
        """Return a column of dates as datetime64 in UTC, and any other as in `parse_numbers`."""
        column = self._get_masked_column(name)
        if column.dtype in (pl.Date, pl.Datetime):
            return column.to_numpy()
        date_format = self.reading.date_format
        if date_format == "serial" or (date_format is None and self._may_be_serial(name)):
            return self._parse_serial_dates(name)
        if date_format == "none":
            return self.parse_numbers(name, exact)
        if date_format is None and not self._may_be_dates(name):
            self._reject_decimal_months(name)
            return self.parse_numbers(name, exact)
        text = column.cast(pl.String)
        with self.map_error_rows(f"{self.source}, column {name!r}: "):
            times, date_format = cells.parse_dates(text, date_format)
        expected = f"a date like {date_format}" if date_format else "a number or a date"
        self._require_parsed(name, text, times, f"{expected} (see --date-format and --na)")
        if date_format != cells.ISO_DATE_FORMAT and times.is_not_null().any():
            first_time, first_cell = times.drop_nulls()[0], text.drop_nulls()[0]
            self.notes.append(f"dates read as {date_format}: {first_cell} is {first_time:%Y-%m-%d}")
        return times.to_numpy()

    def is_numeric(self, name: str) -> bool:
        """Return whether most non-missing cells of a column are numbers."""
        column = self._get_masked_column(name).drop_nulls().head(1000)
        if column.dtype != pl.String:
            return column.dtype.is_numeric() or column.dtype == pl.Time
        return any(
            2 * cells.normalize_decimals(column, mark).null_count() <= len(column) for mark in ".,"
        )

    def get_cell(self, name: str, row: int) -> str:
        """Return the text of one cell, in the form that `--na` matches."""
        return str(self._get_scalars(name)[row : row + 1].cast(pl.String)[0])

    def match_na(self, name: str) -> pl.Series:
        """Return which cells of a column `--na` declares missing."""
        codes = []
        for code in self.reading.na:
            scope, equals_sign, text = code.rpartition("=")
            if not (equals_sign and (indexes := match_columns(self.grid.header, scope))):
                codes.append(code)
            elif self._find_column_index(name) in indexes:
                codes.append(text)
        return self.match_cells(name, codes)

    def match_cells(self, name: str, codes: Sequence[str]) -> pl.Series:
        """Return which cells equal one of `codes`, as text in any case or as numbers."""
        if not codes:
            return pl.repeat(False, len(self), eager=True)
        expected = pl.Series([code.strip().lower() for code in codes], dtype=pl.String)
        texts = self._get_scalars(name).cast(pl.String).fill_null("").str.to_lowercase()
        values, expected_values = (  # -99 also stands for -99.0, −99 and -99,00
            series.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64, strict=False)
            for series in (texts, expected)
        )
        is_equal = values.is_in(expected_values.drop_nulls().to_list()).fill_null(False)
        return is_equal | texts.is_in(expected.to_list())

    def drop_na_rows(self, names: Sequence[str]) -> Table:
        """Return the table without the rows in which `--na` matches one of the columns `names`."""
        table = self
        for name in names:
            if not (is_missing := table.match_na(name).to_numpy()).any():
                continue
            if is_missing.all():
                raise InputError(f"{self.source}: --na matches every cell of column {name!r}")
            grid, note = drop_rows(table.grid, is_missing, f"missing {table.get_title(name)!r}")
            dropped_count, notes = table.dropped_count + int(is_missing.sum()), [*table.notes, note]
            table = replace(
                table, grid=grid, dropped_count=dropped_count, notes=notes, _column_cache={}
            )
        return table

    def map_error_rows(self, prefix: str = "") -> AbstractContextManager[None]:
        """Return a context that rewrites "row N" (from 0) in errors as the location in the file."""
        return remap_error_rows(self.grid.format_location, prefix)

    def _find_column_index(self, name: str) -> int:
        header = self.grid.header
        if not (indexes := match_columns(header, name)):
            hint = " (if these are not its names, give --header-line)" * (not self.grid.is_typed)
            raise InputError(
                f"{self.source} has no column {name!r}, only {format_names(header)}{hint}"
            )
        if len(indexes) > 1:
            choices = " or ".join(str(index + 1) for index in indexes)
            raise InputError(f"{self.source} has several columns {name!r}: give {choices} instead")
        return indexes[0]

    def _get_raw_column(self, name: str) -> pl.Series:
        index = self._find_column_index(name)
        column = self.grid.cells.to_series(index)
        if column.dtype.is_nested() or column.dtype == pl.Object:
            raise InputError(f"{self.source}: column {name!r} holds {column.dtype}, not scalars")
        if column.dtype == pl.Binary:
            decoded = [(cell or b"").decode(errors="backslashreplace") or None for cell in column]
            return pl.Series(decoded, dtype=pl.String)
        merged_cells = self.grid.merged_cells.get(index)
        if not merged_cells or (self.response and index == self._find_column_index(self.response)):
            return column
        texts = column.to_numpy().copy()
        for first_line, last_line, text in merged_cells:
            start, stop = np.searchsorted(self.grid.line_numbers, [first_line, last_line + 1])
            texts[start:stop] = text
        return pl.Series(texts.tolist(), dtype=pl.String)

    def _get_scalars(self, name: str) -> pl.Series:
        """Return a column with durations in days, and decimals and categories as text."""
        column = self._get_raw_column(name)
        if column.dtype == pl.Duration:
            return pl.Series(inputs.parse_numbers(column.to_numpy(), name), nan_to_null=True)
        is_textual = column.dtype in (pl.Decimal, pl.Categorical, pl.Enum, pl.Null)
        return column.cast(pl.String) if is_textual else column

    def _get_masked_column(self, name: str) -> pl.Series:
        """Return a column in which every missing-value marker is null."""
        if name in self._column_cache:
            return self._column_cache[name]
        column = self._get_scalars(name)
        if column.dtype == pl.String and not cells.are_plain_numbers(column):
            column = column.set(column.str.to_lowercase().is_in(cells.MISSING_MARKERS), None)
        if self.reading.na:
            column = column.set(self.match_na(name), None)
        return self._column_cache.setdefault(name, column)

    def _may_be_dates(self, name: str) -> bool:
        column = self._get_masked_column(name)
        sample = column.drop_nulls().head(1000).cast(pl.String)
        if sample.str.contains(cells.COMPACT_DATE).all():
            return len(sample) > 0 and column.cast(pl.String).str.contains(cells.COMPACT_DATE).all()
        return not self.is_numeric(name)

    def _reject_decimal_months(self, name: str) -> None:
        """Raise if a numeric column runs 2020.11, 2020.12, 2021.01, which is not a number line."""
        if (
            not self._get_masked_column(name)
            .head(20)
            .cast(pl.String)
            .str.contains(_YEAR_AND_MONTH)
            .all()
        ):
            return
        texts = self._get_masked_column(name).drop_nulls().cast(pl.String)
        if texts.str.contains(_YEAR_AND_MONTH).all() and texts.str.head(4).n_unique() > 1:
            raise InputError(
                f"{self.source}: {texts[0]!r} in column {name!r} may be a year and a month, or a "
                "number: give --date-format '%Y.%m' or --date-format none"
            )

    def _may_be_serial(self, name: str) -> bool:
        """Return whether a column is named as a date and holds serial days for 1954 to 2036."""
        if not (
            _DATE_COLUMN_NAME.fullmatch(normalize_name(self.get_title(name)))
            and self.is_numeric(name)
        ):
            return False
        days = self.parse_numbers(name)
        return not ((days < 20_000) | (days > 50_000)).any() and not np.isnan(days).all()

    def _parse_serial_dates(self, name: str) -> Array:
        days = self.parse_numbers(name)
        with self.map_error_rows():
            inputs.require_all_rows(
                ~(abs(days) > 3e6), days, "a spreadsheet's dates end at 3 million"
            )
        times = np.datetime64(self.grid.epoch) + np.round(days * 864e5).astype("timedelta64[ms]")
        self.notes.append(
            f"dates read as a spreadsheet's day numbers: {days[0]:g} is "
            f"{times[0].astype('datetime64[D]')} (--date-format none keeps the numbers)"
        )
        return times

    def _infer_decimal_mark(self, name: str) -> str:
        """Infer the mark from the column, else the other requested columns, else the separator."""
        if self.reading.decimal:
            return self.reading.decimal
        column = self._get_masked_column(name)
        has_mark = column.str.contains("[.,]")
        marks = cells.detect_decimal_marks(column) if has_mark.any() else "."
        if len(marks) == 1:
            return marks
        others = [self._get_masked_column(other) for other in self.names if other != name]
        unambiguous_marks = {
            cells.detect_decimal_marks(c) for c in others if c.dtype == pl.String
        } - {".,"}
        if len(unambiguous_marks) == 1:
            return unambiguous_marks.pop()
        row, default_mark = has_mark.arg_true()[0], "," if self.grid.separator == ";" else "."
        if (
            default_mark in column[row]
            or cells.normalize_decimals(column[row : row + 1], default_mark).null_count()
        ):
            return default_mark
        raise InputError(
            f"{self.source}, {self.grid.format_location(row)}: {column[row]!r} "
            f"in column {name!r} may hold a decimal mark or a thousands mark: "
            "give --decimal . or --decimal ,"
        )

    def _require_parsed(self, name: str, text: pl.Series, values: pl.Series, expected: str) -> None:
        failed_rows = (values.is_null() & text.is_not_null()).arg_true()
        if len(failed_rows):
            cell, location = text[failed_rows[0]][:60], self.grid.format_location(failed_rows[0])
            raise InputError(
                f"{self.source}, {location}: {cell!r} in column {name!r} is not {expected}"
            )


def read_table(
    path: str, names: Sequence[str], reading: Reading, response: str | None = None
) -> Table:
    """Read the table with the columns `names` from `path`, or from standard input for "-".

    A name may differ from the header's in case and spacing, or be a position counted from 1.
    """
    source = "standard input" if path == "-" else path
    try:
        with click.open_file(path, "rb") as file:
            raw_grid = read_grid(file.read(), names, reading)
    except (InputError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {source}: {error}") from None
    grid, notes = (raw_grid, []) if raw_grid.is_typed else drop_non_data_rows(raw_grid)
    dropped_count = raw_grid.preamble_count + len(raw_grid.cells) - len(grid.cells)
    table = Table(source, grid, reading, names, dropped_count, notes, response)
    for name in names:
        table.get_title(name)
    if not len(table):
        raise InputError(f"{source} has no rows of data below its header")
    if not grid.is_typed and len(
        overlong_rows := grid.cells.to_series(-1).is_not_null().arg_true()
    ):
        raise InputError(
            f"{source}, {grid.format_location(overlong_rows[0])}: "
            f"more cells than the {len(grid.header)} that the header names. Quote a cell that "
            "holds the separator; for an unnamed column, such as row names, add a name or give "
            "--header-line 0 and the columns by position"
        )
    return table
