"""Headers, preambles, encodings, workbooks and Parquet types, read by `read_table`."""

import datetime as dt
import io
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import openpyxl
import polars as pl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900

from workbench.core.errors import InputError
from workbench.io.reading import Reading
from workbench.io.tables import read_table

X, Y = [10, 20, 30, 40], [1.5, 2.25, 0.5, 4.75]


def format_rows(template, start=0, stop=4):
    rows = (template.format(i=i + 1, x=X[i], y=Y[i], name="abcd"[i]) for i in range(start, stop))
    return "".join(f"{row}\n" for row in rows)


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, names=("x", "y"), **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(str(path), names, Reading(**options), response=names[1])

    return read_content


YEAR_TABLE = '"Source","Census",\n\n"Revised","2021-06-30",\n\n"Name","Id","1995","2005",\n' + (
    format_rows('"Area {i}","{name}","{x}","{y}",')
)
RDB_TABLE = "# gauge\nsite\tx\ty\n15s\t8n\t14n\n" + format_rows("A\t{x}\t{y}")
PAGE_HEADER = "x    y\n(m)  (kg)\n"
LAYOUTS = {
    "R row names": ('"x" "y"\n' + format_rows('"{i}" {x} {y}'), "x", "y"),
    "R row names, subset": ('"x","y"\n' + format_rows('"7{x}",{x},{y}'), "x", "y"),
    "R row names, text last": ('"x" "y" "g"\n' + format_rows('"{i}" {x} {y} "a"'), "x", "y"),
    "unquoted row numbers": ("x\ty\n" + format_rows("{i}\t{x}\t{y}"), "x", "y"),
    "unquoted row labels": ("x,y\n" + format_rows("{name},{x},{y}"), "x", "y"),
    "row number sign": ("# x y\n" + format_rows("{i} {x} {y}"), "x", "y"),
    "unnamed remarks": ("x,y\n" + format_rows("{x},{y},ok"), "x", "y"),
    "unused last name": ("x y flag\n" + format_rows("{x} {y}"), "x", "y"),
    "percent marker": ("% x y\n" + format_rows("{x} {y}"), "x", "y"),
    "marker cell": ("#\tx\ty\n" + format_rows("{x}\t{y}"), "x", "y"),
    "label before names": ("Columns: x y\n" + format_rows("{x} {y}"), "x", "y"),
    "unit after name": ("t (s) y z\n" + format_rows("{x} {y} 7"), "t (s)", "y"),
    "two-word names": ("run time  net mass\n" + format_rows("{x}  {y}"), "run time", "net mass"),
    "names in a comment": ("# y versus x\nx y\n" + format_rows("{x} {y}"), "x", "y"),
    "format row": (RDB_TABLE, "x", "y"),
    "format row, by position": (RDB_TABLE, "2", "3"),
    "units with digits": ("x,y\n1/s,1000 t\n" + format_rows("{x},{y}"), "x", "y"),
    "repeated header": (
        PAGE_HEADER
        + format_rows("{x}   {y}", stop=2)
        + f"\n{PAGE_HEADER}"
        + format_rows("{x}   {y}", start=2)
        + "\nLast revised in 2021 by the office.\n",
        "x",
        "y",
    ),
    "statistics footer": ("x,y\n" + format_rows("{x},{y}") + "Max,4.75\nStd dev,1.8\n", "x", "y"),
    "year names": (YEAR_TABLE, "1995", "2005"),
    "year names, by position": (YEAR_TABLE, "3", "4"),
    "only year names": ("Counts\n1995,2005\n" + format_rows("{x},{y}"), "1995", "2005"),
    "only years, by position": ("1995,2005\n" + format_rows("{x},{y}"), "1", "2"),
    "comment without a space": (
        "x,y\n" + format_rows("{x},{y}", stop=2) + "#moved\n" + format_rows("{x},{y}", start=2),
        "x",
        "y",
    ),
    "all quoted, by position": ('"x"\t"y"\n' + format_rows('"{x}"\t"{y}"'), "1", "2"),
    "numeric names": ("id,0.5,400\n" + format_rows("{i},{x},{y}"), "0.5", "400"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_all_rows(read_content, layout):
    content, x, y = LAYOUTS[layout]
    table = read_content(content, [x, y])
    assert (table.parse_coordinates(x).tolist(), table.parse_numbers(y).tolist()) == (X, Y)


@pytest.mark.parametrize(
    ("preamble", "expected_titles"),
    [
        ("# Gauge log\n# These readings were never checked by anyone\n", ["1", "2"]),
        ("# Use with care.\n", ["1", "2"]),
        ("# Old gauge log\n# Unchecked\n", ["1", "2"]),
        ("Log\n", ["1", "2"]),
        ("# Gauge log of 1998, as typed\n# depth flow site\n# -----\n", ["depth", "flow"]),
    ],
)
def test_comment_is_header_only_with_a_name_per_column(read_content, preamble, expected_titles):
    table = read_content(preamble + format_rows("{x} {y} 7"), ["1", "2"])
    assert [table.get_title("1"), table.get_title("2")] == expected_titles
    assert table.parse_numbers("2").tolist() == Y


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2,5\n2,3,25\n3,4,5\n", "line 2: more cells"),  # decimal commas
        ("x,y\n1,1,234.5\n2,1,240.5\n", "line 2: more cells"),  # thousands commas
        ("x y\n0.5 1.5 7\n0.7 2.5 8\n", "line 2: more cells.*--header-line"),
        ("x y\n1 3.1 7\n2 4.2 8\n3 3.7 9\n", "line 2: more cells"),  # 1, 2, 3 may be x
        ("x,y\n2 s,3 m\n3,4\n4,5\n", "line 2: '2 s'"),
        ("x,y\n1,2.5,\n2,3.5,\n3,4.5,5\n", "line 4: more cells"),
        ("sample id x y z\n1 2 3 4\n2 3 4 5\n", "5 words.*4 columns"),
        ("x,y\n1,2\ny,x\n4,3\n", "line 3: 'y'"),
        ("x,y\n1/13/25,1\n1/13/28,2\n1/13/32,3\n", "century"),
        ("x,y\n2020.11,1\n2020.12,2\n2021.01,3\n", "--date-format '%Y.%m' or --date-format none"),
        ("x,y\n1,2\n2,nil\n3,4\n", "'nil'.*--na"),
    ],
)
def test_ambiguous_content_is_rejected(read_content, content, message):
    with pytest.raises(InputError, match=message):
        table = read_content(content)
        table.parse_coordinates("x"), table.parse_numbers("y")


def test_year_and_month_format(read_content):
    table = read_content("x,y\n2020.10,1\n2021.01,3\n", date_format="%Y.%m")
    assert table.parse_coordinates("x").tolist() == [
        dt.datetime(2020, 10, 1),
        dt.datetime(2021, 1, 1),
    ]


def test_header_line_selects_the_header(read_content):
    content = '"unclosed\n' + "7,8\n" * 1200 + "3,5\n" + format_rows("{x},{y}")
    table = read_content(content, ["3", "5"], header_line=1202)
    assert (table.parse_numbers("5").tolist(), table.grid.format_location(0)) == (Y, "line 1203")
    assert table.dropped_count == 1201
    with pytest.raises(InputError, match="--header-line is 2000"):
        read_content(content, header_line=2000)


def test_header_line_zero_selects_by_position(read_content):
    table = read_content("a b\n" + format_rows("0.5 {x} {y}"), ["2", "3"], header_line=0)
    assert table.parse_numbers("3").tolist() == Y


def test_space_between_date_and_time(read_content):
    table = read_content("x y\n2021-03-04 06:00 1.5\n2021-03-04 18:30 2.5\n")
    assert table.parse_coordinates("x")[1] == np.datetime64("2021-03-04T18:30")
    assert table.parse_numbers("y").tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    "content",
    [
        "x      y     z\n1    1.5  10.0\n2          7.0\n3   12.5   8.0\n4    2.5\n",
        "x y z\n1 1.5 10.0\n2  7.0\n3 12.5 8.0\n4 2.5 \n",
    ],
)
def test_blank_cell_does_not_shift_space_separated_row(read_content, content):
    table = read_content(content, ["x", "y", "z"])
    np.testing.assert_array_equal(table.parse_numbers("y"), [1.5, np.nan, 12.5, 2.5])
    np.testing.assert_array_equal(table.parse_numbers("z"), [10, 7, 8, np.nan])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encoding_is_detected_from_the_whole_file(read_content, encoding):
    content = "x,y\n" + "1,abcdefghijklmnopqrstuvwxyz\n" * 8000 + "2,20 °C\n"
    assert read_content(content.encode(encoding)).get_labels("y")[-1] == "20 °C"


def test_explicit_encoding_skips_byte_order_mark(read_content):
    table = read_content("x,y\n1,2\n".encode("utf-8-sig"), encoding="utf-8")
    assert table.get_title("x") == "x"


def build_xlsx(rows, epoch=CALENDAR_WINDOWS_1900, merged_ranges=()):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.epoch = epoch
    for row in rows:
        book.active.append(row)
    for merged_range in merged_ranges:
        book.active.merge_cells(merged_range)
    book.save(buffer)
    return buffer.getvalue()


def build_workbook(file_format, year):
    """Return the rows (42000, 0.5) and (42001, 1.5) of date and y, with "a" merged in g."""
    if file_format == "xls":
        return (Path(__file__).parent / "data" / f"epoch_{year}.xls").read_bytes()
    if file_format == "xlsx":
        rows = [["date", "y", "g"], [42000, 0.5, "a"], [42001, 1.5]]
        epoch = CALENDAR_MAC_1904 if year == 1904 else CALENDAR_WINDOWS_1900
        return build_xlsx(rows, epoch, ["C2:C3"])
    text = '<table:table-cell office:value-type="string"{}><text:p>{}</text:p></table:table-cell>'
    number = '<table:table-cell office:value-type="float" office:value="{}"/>'
    merged = text.format(' table:number-rows-spanned="2"', "a")
    rows = [
        "".join(text.format("", name) for name in ("date", "y", "g")),
        number.format(42000) + number.format(0.5) + merged,
        number.format(42001) + number.format(1.5) + "<table:covered-table-cell/>",
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    null_date = '<table:null-date table:date-value="1904-01-01"/>' * (year == 1904)
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f"<table:calculation-settings>{null_date}</table:calculation-settings>"
            '<table:table table:name="Data">'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return buffer.getvalue()


@pytest.mark.parametrize("file_format", ["xlsx", "xls", "ods"])
@pytest.mark.parametrize(("year", "expected"), [(1900, "2014-12-27"), (1904, "2018-12-28")])
def test_workbook_epoch_and_merged_labels(read_content, file_format, year, expected):
    table = read_content(build_workbook(file_format, year), ["date", "y", "g"])
    assert table.parse_coordinates("date")[0] == np.datetime64(expected)
    assert table.get_labels("g").tolist() == ["a", "a"]


def test_merged_observation_counts_once(read_content):
    content = build_xlsx(
        [["x", "y"], [1, 5], [None, 6], [2, 7], [3]], merged_ranges=["A2:A3", "B4:B5"]
    )
    table = read_content(content)
    assert table.parse_coordinates("x").tolist() == [1, 1, 2, 3]
    np.testing.assert_array_equal(table.parse_numbers("y"), [5, 6, 7, np.nan])


def test_header_line_in_workbook(read_content):
    table = read_content(build_xlsx([[7, 8], [3, 5], [1, 2]]), ["3", "5"], header_line=2)
    assert (table.parse_numbers("5").tolist(), table.grid.format_location(0)) == ([2], "row 3")


def test_positions_do_not_choose_between_sheets(read_content):
    book = openpyxl.load_workbook(io.BytesIO(build_xlsx([["x", "y"], [1, 2]])))
    book.copy_worksheet(book.active)
    book.save(buffer := io.BytesIO())
    with pytest.raises(InputError, match="give --sheet"):
        read_content(buffer.getvalue(), ["1", "2"])


def test_durations_count_in_days(read_content):
    durations = [dt.timedelta(hours=6), dt.timedelta(hours=36)]
    pl.DataFrame({"x": durations, "y": durations}).write_parquet(buffer := io.BytesIO())
    xlsx = build_xlsx([["x", "y"], *zip(durations, durations, strict=True)])
    for content in (buffer.getvalue(), xlsx):
        table = read_content(content)
        assert (
            table.parse_coordinates("x").tolist()
            == table.parse_numbers("y").tolist()
            == [0.25, 1.5]
        )
        assert len(set(table.get_labels("x"))) == 2


def test_parquet_types_matter_only_in_requested_columns(read_content):
    columns = {"id": pl.Series([2**100] * 4, dtype=pl.Int128), "tags": [[1]] * 4, "x": X, "y": Y}
    pl.DataFrame(columns).write_parquet(buffer := io.BytesIO())
    assert read_content(buffer.getvalue(), ["3", "y"]).parse_numbers("3").tolist() == X
    assert read_content(buffer.getvalue(), ["id", "y"]).parse_numbers("id")[0] == 2.0**100
    with pytest.raises(InputError, match="'tags' holds List"):
        read_content(buffer.getvalue(), ["tags", "y"]).get_labels("tags")
