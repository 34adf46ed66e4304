import csv
import json
from decimal import Decimal
from fractions import Fraction

import mpmath
import numpy as np
import polars as pl
import pytest
import sympy

from workbench.core.errors import InputError
from workbench.io.output import format_json, replace_atomically, write_table


def test_failure_preserves_target_and_removes_temporary_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_symlinks_and_permissions_are_preserved(tmp_path):
    path, link = tmp_path / "out.csv", tmp_path / "link.csv"
    path.touch(0o600)
    link.symlink_to(path)
    with replace_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink()
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("name", [".", "absent/out.csv"])
def test_unwritable_path_is_rejected_on_entry(tmp_path, name):
    with pytest.raises(InputError, match="cannot write"):
        replace_atomically(tmp_path / name).__enter__()


def test_spreadsheet_formulas_are_escaped(tmp_path):
    labels = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "-inf", "-1.5", 'a,"b"']
    write_table(tmp_path / "out.csv", {"=name": np.array(labels, object), "y": -np.ones(9)})
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'=name", "y"]
    assert [row[0] for row in rows] == ["'" + label for label in labels[:7]] + labels[7:]
    assert {row[1] for row in rows} == {"-1.0"}


def test_numbers_and_dates_round_trip(tmp_path):
    days = np.array(["2021-03-04", "1958-03-29"], "datetime64[us]")
    columns = {
        "day": days,
        "y": [0.1 + 0.2, np.nan],
        "long": np.array([Fraction(-1, 3), np.nan], object),
    }
    write_table(tmp_path / "out.tsv", columns, digits=20)
    assert (tmp_path / "out.tsv").read_text().splitlines()[1:] == [
        "2021-03-04\t0.30000000000000004\t-0.33333333333333333333",
        "1958-03-29\t\t",
    ]
    times = days + np.timedelta64(1, "us")
    write_table(tmp_path / "out.parquet", {"time": times})
    np.testing.assert_array_equal(pl.read_parquet(tmp_path / "out.parquet")["time"], times)


def test_json_is_strict_and_keeps_digits():
    values = {"a": np.inf, "b": np.array([np.nan, 1.5]), "c": sympy.pi, "d": -mpmath.inf, "n": 3}
    parsed = json.loads(
        format_json(values, digits=25), parse_float=Decimal, parse_constant=pytest.fail
    )
    pi = Decimal("3.141592653589793238462643")
    assert parsed == {"a": "Infinity", "b": [None, 1.5], "c": pi, "d": "-Infinity", "n": 3}
