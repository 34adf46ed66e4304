"""Cells, merged ranges and the date epoch of xlsx, xlsb, xls and ods workbooks."""

import io
import re
from dataclasses import dataclass
from datetime import date, timedelta
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook

from workbench.core.errors import InputError
from workbench.io.headers import Rows, format_names, normalize_name

type MergedRange = tuple[int, int, int]  # column, first row and last row, from 0

EPOCH_1900 = date(1899, 12, 30)
EPOCH_1904 = date(1904, 1, 1)
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass(frozen=True)
class Sheet:
    rows: list[list[object]]
    merged_ranges: list[MergedRange]  # those that span several rows

    def format_rows(self, start: int, stop: int | None = None) -> Rows:
        return [list(map(_format_value, row)) for row in self.rows[start:stop]]

    def format_cell(self, row: int, column: int) -> str:
        is_present = row < len(self.rows) and column < len(self.rows[row])
        return _format_value(self.rows[row][column]) if is_present else ""


def read_sheets(data: bytes, sheet_name: str | None) -> dict[str, Sheet]:
    """Return the sheets by title: all of them, or those that match `sheet_name`."""
    sheets = {}
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        ods_content = _read_zip_member(data, "content.xml")
        ods_ranges = _find_ods_merged_ranges(ods_content)
        for title in book.sheet_names:
            if sheet_name is not None and normalize_name(title) != normalize_name(sheet_name):
                continue
            sheet = book.get_sheet_by_name(title, load_merged_cells=not ods_content)
            corners = [] if ods_content else sheet.merged_cell_ranges
            ranges = [(left, top, bottom) for (top, left), (bottom, _) in corners if bottom > top]
            rows: list[list[object]] = sheet.to_python(skip_empty_area=False)  # type: ignore[assignment]
            sheets[title] = Sheet(rows, ods_ranges.get(title, ranges))
    except (CalamineError, BadZipFile, ElementTree.ParseError) as error:
        raise InputError(f"it is not a workbook that can be read: {error}") from None
    if not sheets:
        raise InputError(f"it has no sheet {sheet_name!r}, only {format_names(book.sheet_names)}")
    return sheets


def read_epoch(data: bytes) -> date:
    """Return the date of day number 0, which calamine applies to formatted cells only."""
    if not data.startswith(b"PK"):  # xls: the first DATEMODE record after the workbook's BOF record
        match = re.search(b"(?s)\x09\x08.\0\0[\5\6]\5\0.*?\x22\0\2\0([\0\1])\0", data)
        return EPOCH_1904 if match and match[1] == b"\1" else EPOCH_1900
    if content := _read_zip_member(data, "content.xml"):
        match = re.search(rb"null-date\s[^>]*date-value=.(\d{4}-\d\d-\d\d)", content)
        return date.fromisoformat(match[1].decode()) if match else EPOCH_1900
    if records := _read_zip_member(data, "xl/workbook.bin"):  # xlsb: bit 0 of BrtWbProp's flags
        match = re.search(rb"(?s)\x99\x01.(.)", records)
        return EPOCH_1904 if match and match[1][0] & 1 else EPOCH_1900
    properties = _read_zip_member(data, "xl/workbook.xml")
    return EPOCH_1904 if re.search(rb"date1904\s*=\s*.(1|true)", properties) else EPOCH_1900


def _format_value(value: object) -> str:
    """Format a number as the shortest decimal that round-trips, and a duration in days."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, timedelta):
        return _format_value(value / timedelta(days=1))
    return str(value).strip()


def _read_zip_member(data: bytes, name: str) -> bytes:
    """Return the member `name`, or b"" if it is absent or `data` is not a ZIP archive."""
    if not data.startswith(b"PK"):
        return b""
    with ZipFile(io.BytesIO(data)) as archive:
        return archive.read(name) if name in archive.namelist() else b""


def _find_ods_merged_ranges(content: bytes) -> dict[str, list[MergedRange]]:
    """Return the vertical merges by sheet title; calamine does not report them for ods."""
    ranges: dict[str, list[MergedRange]] = {}
    if not re.search(rb"number-rows-spanned=.(?!1\D)", content):
        return ranges
    for table in ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table"):
        sheet_ranges = ranges.setdefault(table.get(f"{_ODS_TABLE}name", ""), [])
        row_index = 0
        for row in table.iter(f"{_ODS_TABLE}table-row"):
            column_index = 0
            for cell in row:
                if (span := int(cell.get(f"{_ODS_TABLE}number-rows-spanned", 1))) > 1:
                    sheet_ranges.append((column_index, row_index, row_index + span - 1))
                column_index += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
            row_index += int(row.get(f"{_ODS_TABLE}number-rows-repeated", 1))
    return ranges
