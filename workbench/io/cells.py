"""Parsing of text columns as numbers and dates, in the formats that spreadsheets use.

Each function returns null for a cell that it cannot parse, and rejects an ambiguous column.
"""

import re
from itertools import pairwise

import polars as pl

from workbench.core.errors import InputError

MISSING_MARKERS = [
    *("", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "missing"),
    *("nd", "n.d.", "\\n", "-", "--", "---", "–", "—", ".", "..", "...", "?"),
    *("#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
]
ISO_DATE_FORMAT = "%Y-%m-%d"
COMPACT_DATE = r"^(1[89]|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?$"
# Spreadsheets read the years 30 to 99 as 1930 to 1999, and the rest as 2000 to 2029.
PIVOT_YEAR = 2030

_FIELD_ORDERS = [
    "Ymd",
    "dmY",
    "mdY",
    "dBY",
    "BdY",
    "YBd",
    "dmy",
    "mdy",
    "dBy",
    "Ym",
    "mY",
    "BY",
    "By",
]
_DATE_FORMATS = [
    *("%" + f"{mark}%".join(order) for mark in "-/. " for order in _FIELD_ORDERS),
    *("%y-%m-%d", "%d%B%Y", "%B %d, %Y", "%d. %B %Y", "%A, %B %d, %Y", "%A %d %B %Y"),
    "%A, %d %B %Y",
]
_DATE_FORMATS = [
    pattern for pattern in _DATE_FORMATS if not pattern.startswith("%m.%d")
]  # 03.04.2021 is always in April
_TIME_FORMATS = [
    separator + time_format + zone
    for time_format in ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
    for separator in (" ", "T", ", ")
    for zone in ("", "%#z", " UTC", " GMT")
]


def are_plain_numbers(cells: pl.Series) -> bool:
    """Return whether every non-null cell parses as a float other than NaN."""
    return all(
        part.cast(pl.Float64, strict=False).fill_nan(None).null_count() == part.null_count()
        for part in (cells.head(100), cells)
    )


def normalize_decimals(cells: pl.Series, mark: str) -> pl.Series:
    """Return `cells` with decimal points and no thousands separators, given the decimal `mark`."""
    if mark == "." and cells.cast(pl.Float64, strict=False).null_count() == cells.null_count():
        return cells
    cells = cells.str.normalize("NFKC").str.replace_all("−", "-", literal=True)
    thousands_separator = r"[, '’]" if mark == "." else r"[. '’]"
    has_thousands = cells.str.contains(
        rf"^[-+]?[1-9]\d{{0,2}}({thousands_separator}\d{{3}})+([{mark}]\d*)?$"
    )
    if has_thousands.any():
        cells = cells.str.replace_all(thousands_separator, "").zip_with(has_thousands, cells)
    if mark == ",":
        cells = cells.str.replace_many([".", ","], ["?", "."])
    return cells.set(cells.cast(pl.Float64, strict=False).is_null(), None)


def detect_decimal_marks(cells: pl.Series) -> str:
    """Return the decimal mark under which more cells parse, or ".," for a tie."""
    for part in (_sample_cells(cells), cells):
        failure_counts = {mark: normalize_decimals(part, mark).null_count() for mark in ".,"}
        if failure_counts["."] != failure_counts[","]:
            return min(failure_counts, key=failure_counts.__getitem__)
    return ".,"


def parse_dates(cells: pl.Series, date_format: str | None) -> tuple[pl.Series, str | None]:
    """Return `cells` as UTC times, and their date format, which is None if none is recognized."""
    times_by_format = {
        candidate: _parse_datetimes(cells, candidate)
        for candidate in ([date_format] if date_format else _detect_date_formats(cells))
    }
    if not times_by_format:
        return cells.clear(len(cells)), None
    best, *others = sorted(
        times_by_format, key=lambda candidate: times_by_format[candidate].null_count()
    )
    times = times_by_format[best]
    for other in others:
        is_different = times_by_format[other] != times
        if times_by_format[other].null_count() == times.null_count() and is_different.any():
            raise InputError(
                f"{cells.filter(is_different)[0]!r} in row {is_different.arg_true()[0]} "
                "can be read as two dates, and no other cell resolves it: "
                f"give --date-format '{best}' or '{other}'"
            )
    if "%y" in best:
        times = times.dt.offset_by("-100y").zip_with(times.dt.year() >= PIVOT_YEAR, times)
        if _may_cross_pivot(times.drop_nulls().dt.year()):
            raise InputError("the century of its two-digit years is unknown: save them with four")
    return times, best


def _may_cross_pivot(years: pl.Series) -> bool:
    """Return whether two-digit `years` more plausibly run across the pivot, as 25, 30, 35 do."""
    distinct = years.unique().sort().to_list()
    if len(distinct) < 2:
        return False
    pivot_gap = distinct[0] + 100 - distinct[-1]
    largest_gap = max(later - earlier for earlier, later in pairwise(distinct))
    return pivot_gap == 1 or (pivot_gap < largest_gap and not years.is_sorted())


def _detect_date_formats(cells: pl.Series) -> list[str]:
    """Return the date formats that parse at least half of a sample of `cells`."""
    sample = _sample_cells(cells).str.replace(r"[T ,]+\d\d?:\d\d.*", "")
    if sample.str.contains(COMPACT_DATE).all():
        return ["%Y%m%d" if len(sample[0]) == 8 else "%Y%m"]
    if _parse_with_format(sample, ISO_DATE_FORMAT).is_not_null().all():
        return [ISO_DATE_FORMAT]
    characters = set("".join(sample))
    candidates = (
        candidate for candidate in _DATE_FORMATS if set(re.sub("%.", "", candidate)) <= characters
    )
    return [
        candidate
        for candidate in candidates
        if 2 * _parse_with_format(sample, candidate).null_count() <= len(sample)
    ]


def _parse_datetimes(cells: pl.Series, date_format: str) -> pl.Series:
    """Parse `cells`, whose time formats may differ because spreadsheets omit midnight."""
    times = cells.clear(len(cells)).cast(pl.Datetime("us"))
    for time_format in ["", *_TIME_FORMATS]:
        sample = _sample_cells(cells)
        if _parse_with_format(sample, date_format + time_format).is_not_null().any():
            times = times.fill_null(_parse_with_format(cells, date_format + time_format))
            cells = cells.set(times.is_not_null(), None)
        if not cells.str.contains(":", literal=True).any():
            break
    return times


def _sample_cells(cells: pl.Series) -> pl.Series:
    non_null = cells.drop_nulls()
    return non_null.gather_every(len(non_null) // 50 + 1)


def _parse_with_format(cells: pl.Series, date_format: str) -> pl.Series:
    try:
        times = cells.str.to_datetime(
            date_format.replace(".%f", "%.f"), time_unit="us", strict=False, cache=False
        )
    except pl.exceptions.PolarsError:
        return cells.clear(len(cells)).cast(pl.Datetime("us"))
    return times.set(times.dt.year() < 1000, None).dt.replace_time_zone(None)  # %Y also parses 58
