"""Each variant of examples/co2.csv parses to the same values, or raises an actionable error."""

import csv
import datetime as dt
import io
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

from workbench.core.errors import InputError
from workbench.io.reading import Reading
from workbench.io.tables import read_table

CLEAN = (Path(__file__).parents[2] / "examples" / "co2.csv").read_text()
ROWS = [
    (dt.date.fromisoformat(day), float(value) if value else None)
    for day, value in list(csv.reader(io.StringIO(CLEAN)))[1:]
]
DATES = np.array([day for day, _ in ROWS], dtype="datetime64[D]")
VALUES = np.array([value for _, value in ROWS], dtype=float)
BODY = CLEAN.partition("\n")[2]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, names=("x", "y"), **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(str(path), names, Reading(**options))

    return read_content


def assert_co2(table, x="date", y="co2"):
    np.testing.assert_array_equal(table.parse_coordinates(x), DATES)
    np.testing.assert_array_equal(table.parse_numbers(y), VALUES)


def format_with_dates(date_format):
    return "date,co2\n" + "".join(f'"{day:{date_format}}",{value or ""}\n' for day, value in ROWS)


def build_workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def build_parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


VARIANTS = {
    "clean": (CLEAN, 0),
    "crlf": (CLEAN.replace("\n", "\r\n"), 0),
    "cr": (CLEAN.replace("\n", "\r"), 0),
    "no last newline": (CLEAN.strip(), 0),
    "bom": (CLEAN.encode("utf-8-sig"), 0),
    "utf-16 with tabs": (CLEAN.replace(",", "\t").encode("utf-16"), 0),
    "windows-1252": (("CO2 in µmol, gemessen bei 20 °C\n" + GERMAN).encode("cp1252"), 1),
    "decimal commas": (GERMAN, 0),
    "decimal commas and tabs": (GERMAN.replace(";", "\t"), 0),
    "quoted decimal commas": (re.sub(r"(\d+)\.(\d)", r'"\1,\2"', CLEAN), 0),
    "bars": (CLEAN.replace(",", " | "), 0),
    "aligned": ("# date  co2\n" + BODY.replace(",", "    "), 0),
    "short rows": (CLEAN.replace(",\n", "\n"), 0),
    "quoted": (re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(",", ", "), 0),
    "names": (" Date ,CO2\n" + BODY, 0),
    "title": ("co2\n\nWeekly co2, by date, 1958 to 2001\n" + CLEAN, 3),
    "details": ('Station,42\nNote,"5" inlet\n,\n' + CLEAN, 3),
    "comments": ("# NOAA\n" * 80 + CLEAN.replace("\n1970-01-03", "\n# new, 2, 3\n1970-01-03"), 81),
    "units": ("date,co2\nYYYY-MM-DD,µmol mol-1\n" + BODY, 1),
    "empty rows": (CLEAN.replace("\n1970-01-03", "\n\n  \n,\n1970-01-03") + "\n", 4),
    "footer": (CLEAN + "Total,756816.5\nMean,340.1\n\nSource: Keeling, Whorf, CDIAC\n", 4),
    "inches": (CLEAN.replace("co2\n", "co2,note\n").replace("316.1\n", '316.1,5" inlet\n'), 0),
    "row names": ('"",' + re.sub(r"\n(?=.)", '\n"1",', CLEAN), 0),
    "trailing separators": (CLEAN.replace("\n", ",,\n"), 0),
    **{na: (CLEAN.replace(",\n", f",{na}\n"), 0) for na in ("NA", "n/a", "#N/A", "-", ".", "NULL")},
    **{
        date_format: (format_with_dates(date_format), 0)
        for date_format in (
            *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
            *("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%y-%m-%d", "%d-%b-%Y", "%d%b%Y"),
            *("%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%A, %B %d, %Y", "%a %d %b %Y"),
            *("%Y-%m-%d 00:00:00", "%Y-%m-%dT00:00:00Z", "%Y-%m-%d 02:00:00+02:00"),
            *("%Y-%m-%d 00:00", "%d/%m/%Y 00:00", "%m/%d/%Y 12:00:00 AM", "%m/%d/%y 0:00"),
            "%Y-%m-%d 00:00:00 UTC",
        )
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_parses_to_expected_values_and_counts_dropped_rows(read_content, variant):
    content, dropped_count = VARIANTS[variant]
    table = read_content(content, ["date", "co2"])
    assert_co2(table)
    assert table.dropped_count == dropped_count
    assert bool(dropped_count) == any("dropped" in note for note in table.notes)


def test_serial_days_are_dates_in_a_column_named_date(read_content):
    body = "".join(f"{(day - dt.date(1899, 12, 30)).days},{value or ''}\n" for day, value in ROWS)
    table = read_content("Sample date,co2\n" + body, ["1", "co2"])
    assert_co2(table, "1")
    assert "21273 is 1958-03-29" in table.notes[0]
    assert_co2(read_content("x,y\n" + body, date_format="serial"), "x", "y")
    assert read_content("x,y\n" + body).parse_coordinates("x")[0] == 21273
    assert (
        read_content("date,y\n" + body, ["date"], date_format="none").parse_coordinates("date")[0]
        == 21273
    )


def test_workbook_sheet_selection(read_content):
    rows = [["Mauna Loa"], [], [None, "Date", "CO2"], *([None, *row] for row in ROWS)]
    assert_co2(
        read_content(build_workbook(About=[["See the next sheet"]], Data=rows), ["date", "co2"])
    )
    two_sheets = build_workbook(A=[["x", "y"], [1, 2]], B=[["x", "y"], [3, 0.1], [4, "oops"]])
    with pytest.raises(InputError, match=r"'A', 'B'.*--sheet"):
        read_content(two_sheets)
    with pytest.raises(InputError, match="row 3: 'oops'"):
        read_content(two_sheets, sheet="b").parse_numbers("y")
    with pytest.raises(InputError, match="no sheet 'C'"):
        read_content(two_sheets, sheet="C")


def test_parquet_date_types(read_content):
    frame = pl.DataFrame(ROWS, ["date", "co2"], orient="row")
    assert_co2(read_content(build_parquet(frame), ["date", "co2"]))
    zoned = pl.col("date").cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone("Asia/Tokyo")
    assert_co2(read_content(build_parquet(frame.with_columns(zoned)), ["date", "co2"]))
    compact = pl.col("date").dt.to_string("%Y%m%d").cast(pl.Int64)
    assert_co2(read_content(build_parquet(frame.with_columns(compact)), ["date", "co2"]))


def test_columns_by_position_and_by_normalized_name(read_content):
    assert_co2(read_content(BODY, ["1", "2"]), "1", "2")
    assert_co2(read_content(CLEAN, ["1", "2"]), "1", "2")
    names = "sample_date", "co2, ppm"
    assert_co2(read_content('Sample  Date,"CO2, ppm"\n' + BODY, names), *names)
    assert_co2(read_content('date,"CO2\n(ppm)"\n' + BODY, ["date", "co2 (ppm)"]), y="co2 (ppm)")
    assert read_content("x,2020,2021\n1,5,6\n", ["x", "2021"]).parse_numbers("2021") == [6]


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        ('x,y\n1,"1,234.5"\n2,"12,345"', {}, [1234.5, 12345]),
        ("x;y\n1;1.234,5\n2;12.345", {}, [1234.5, 12345]),
        ("x;y\n1;1 234,5\n2;−1,5e-3", {}, [1234.5, -0.0015]),
        ("x;y\n1;1'234.5\n2;３", {}, [1234.5, 3]),
        ("x;y\n1,5;1.234\n2;5", {}, [1234, 5]),
        ("x;y\n1.5;1.234\n2;5", {}, [1.234, 5]),
        ("x;y\n1;1,234\n2;5", {}, [1.234, 5]),
        ("x,y\n1,1.234\n2,5", {}, [1.234, 5]),
        ("x;y\n1;1.234\n2;5", {"decimal": ","}, [1234, 5]),
        ("x,y\n1,-99.0\n2,bdl", {"na": ("-99", "BDL")}, [np.nan, np.nan]),
        ("y\n1,5\n\n2,5\n\n", {}, [1.5, np.nan, 2.5]),
        ('y\nNA\n""\n2', {}, [np.nan, np.nan, 2]),
        ("x,y\n1,0.30000000000000004\n2,2.2250738585072014e-308", {}, [0.1 + 0.2, 2.0**-1022]),
    ],
)
def test_number_formats(read_content, cells, options, values):
    table = read_content(cells, re.findall("[xy]", cells[:3]), **options)
    np.testing.assert_array_equal(table.parse_numbers("y"), values)


def test_exact_cells_keep_their_decimal_value(read_content):
    table = read_content("x;y\n1;0,1\n2;1,00000000000000000000000001\n3;NA")
    first, second, missing = table.parse_numbers("y", exact=True)
    assert (first, second) == (Fraction(1, 10), 1 + Fraction(1, 10**26))
    assert np.isnan(missing)


@pytest.mark.parametrize(
    ("cells", "options", "times"),
    [
        (["03/04/2021", "04/04/2021"], {"date_format": "%d/%m/%Y"}, ["2021-04-03", "2021-04-04"]),
        (["03/04/2021", "3/13/2021"], {}, ["2021-03-04", "2021-03-13"]),
        (["03.04.2021", "04.04.2021"], {}, ["2021-04-03", "2021-04-04"]),
        (["2021-03", "2021-04"], {}, ["2021-03-01", "2021-04-01"]),
        (["May 2021", "June 2021"], {}, ["2021-05-01", "2021-06-01"]),
        (["Dec-99", "Jan-00"], {}, ["1999-12-01", "2000-01-01"]),
        (["03/2021", "04/2021"], {}, ["2021-03-01", "2021-04-01"]),
        (["202112", "202201"], {}, ["2021-12-01", "2022-01-01"]),
        (["2021-03-04", "2021-03-04 06:00"], {}, ["2021-03-04", "2021-03-04T06"]),
        (["3/13/2021", "3/13/2021 6:00"], {}, ["2021-03-13", "2021-03-13T06"]),
        (["3/13/2021 1:30 PM", "3/13/2021 1:30 AM"], {}, ["2021-03-13T13:30", "2021-03-13T01:30"]),
        (["2021-03-28T01:00+01", "2021-03-28T03:00+02"], {}, ["2021-03-28T00", "2021-03-28T01"]),
        (["2021-03-04 06:00:00.25", "1600-01-01 00:00:00"], {}, ["2021-03-04T06:00:00.25", "1600"]),
    ],
)
def test_date_formats(read_content, cells, options, times):
    table = read_content("x,y\n" + "".join(f"{cell},1\n" for cell in cells), **options)
    np.testing.assert_array_equal(table.parse_coordinates("x"), np.array(times, "datetime64[us]"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("Title\nTime;Level\n1,5;2,5\n2,5;3,5", "no column 'x', only 'Time', 'Level'"),
        ("x,Y,Y \n1,2,3", "several columns 'y': give 2 or 3"),
        ("x,y\n\n1,2\n2,about 3\n3,4", "line 4: 'about 3' in column 'y'"),
        ('x,y,note\n1,2,"two\nlines"\n2,3x,', "line 4: '3x'"),
        ('x,y,note\n1,2,"open\n2,3,\n3,4,', "quotation mark on line 2"),
        ("x,y\n1,2\n2,3,5\n", "line 3: more cells"),
        ("x,y\n1,2\n2,3,,,5\n", "line 3: more cells"),
        ("x;y\n1;2,5\n2;3,5\n3;4.5", "line 4: '4.5'"),
        ("x;y\n1;1.234\n2;5", "line 2: '1.234'.*--decimal"),
        ('x,y\n1,"1,234"\n2,5', "line 2: '1,234'.*--decimal"),
        ("x,y\n03/04/2021,1\n04/04/2021,2", "line 2.*--date-format '%d/%m/%Y' or '%m/%d/%Y'"),
        ("x,y\n13/04/2021,1\n14/04/2021,1\n04/15/2021,2", "line 4: '04/15/2021'"),
        ("x,y\n2021-02-28,1\n2021-02-30,2", "line 3: '2021-02-30'"),
        ("x,y\n2021-02-28,1\ntoday,2", "line 3: 'today'"),
        ("x,y\n12/31/29,1\n1/1/30,2", "century"),
        ("x,y\na,1\nb,2", "line 2: 'a' in column 'x' is not a number or a date"),
        pytest.param("note\n" * 1000 + "x,y\n1,2", "first 1,000 lines", id="deep"),
        pytest.param("x,y" + ",z" * 49_999 + "\n1,2", "50,000 columns", id="wide"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text"),
        (b"PK\3\4 cut short", "not a workbook"),
        (b"PAR1\0 cut short", "cannot read"),
    ],
)
def test_error_names_the_cause_and_the_line(read_content, content, message):
    with pytest.raises(InputError, match=message):
        table = read_content(content)
        table.parse_coordinates("x"), table.parse_numbers("y")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Zürich", "µg/m³", "é", "Größe (°C)", "€"])
def test_non_ascii_text_is_decoded_in_each_encoding(read_content, encoding, name):
    table = read_content(f"x,{name}\n1,{name}\n".encode(encoding), ["x", name])
    assert table.get_labels(name).tolist() == [name]


def test_explicit_encoding_is_used(read_content):
    table = read_content("x,год\n1,2\n".encode("cp1251"), ["x", "год"], encoding="windows-1251")
    assert table.parse_numbers("год") == [2]
