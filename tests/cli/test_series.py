import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import workbench as wb
from workbench.cli.main import main

X = np.arange(101) / 4
Y = np.sin(X / 3) + 0.1 * np.random.default_rng(0).normal(size=101)
TABLE = pl.DataFrame({"t": X, "v": Y})


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(line, table=TABLE, expect_failure=False):
        table.write_csv("in.csv")
        command, *options = line.split()
        output = [] if "--out" in options else ["--out", "out.csv"]
        arguments = [command, "in.csv", "--y", "v", *output, *options]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert bool(result.exit_code) == expect_failure, result.output
        assert Path("out.csv").exists() != expect_failure
        return result.stderr if expect_failure else (result.stdout, pl.read_csv("out.csv"))

    return run_command


def test_shrink_command_matches_the_function(run_command):
    text, table = run_command("shrink --wavelet db4 --shifts 4 --json --plot p.png")
    expected = wb.shrink(Y, "db4", shifts=4)
    assert np.array_equal(table["fitted"], expected.fitted)
    assert json.loads(text)["c"] == expected.c
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["c", "sigma"])
def test_numbers_may_be_fractions(run_command, name):
    _, table = run_command(f"shrink --{name} 1/8")
    assert np.array_equal(table["fitted"], wb.shrink(Y, **{name: 0.125}).fitted)


def test_output_rows_are_in_file_order(run_command):
    order = np.random.default_rng(1).permutation(101)
    text, table = run_command("shrink --x t --rule blup --smoothness 1.5", TABLE[order])
    expected = wb.shrink(Y, rule="blup", smoothness=1.5)
    assert np.allclose(table["fitted"], expected.fitted[order])
    assert np.allclose(table["std_error"], expected.std_error()[order])
    assert f"{expected.lam:.6g}" in text


def test_months_are_equally_spaced(run_command):
    months = (np.datetime64("2001-01") + np.arange(101).astype("m8[M]")).astype("datetime64[D]")
    _, table = run_command("shrink --x t --plot p.svg", TABLE.with_columns(t=pl.Series(months)))
    assert table["x"][1] == "2001-02-01"
    assert "2004" in Path("p.svg").read_text()


@pytest.mark.parametrize(
    ("options", "kernel", "arguments"),
    [
        ("--kernel 0.6,0.3,0.1 --origin 0 --plot p.png", [0.6, 0.3, 0.1], {"origin": 0}),
        ("--kernel-file k.csv w --boundary zero", [0.6, 0.3, 0.1], {"boundary": "zero"}),
        ("--kernel exp(-x^2) --x t", "exp(-x^2)", {"spacing": 0.25}),
        ("--kernel max(0,1-abs(x)) --x t", lambda u: np.maximum(0, 1 - abs(u)), {"spacing": 0.25}),
        ("--kernel exp(-x^2) --spacing 1/2 --lam 1e-4", "exp(-x^2)", {"spacing": 0.5, "lam": 1e-4}),
    ],
)
def test_deconvolve_accepts_each_kernel_specification(run_command, options, kernel, arguments):
    Path("k.csv").write_text("w\n0.6\n0.3\n0.1\n")
    _, table = run_command(f"deconvolve {options}")
    assert np.allclose(table["fitted"], wb.deconvolve(Y, kernel, **arguments).fitted)


@pytest.mark.parametrize(
    ("line", "table", "message"),
    [
        ("shrink", TABLE.with_columns(v=pl.Series(Y).scatter(7, None)), "line 9"),
        ("shrink --x t", TABLE.filter(X != 5), "step to line 22 is 0.5"),
        ("shrink --x t", TABLE.with_columns(t=1), "equally spaced"),
        ("shrink --x t", TABLE[:1], "too short"),
        ("shrink --wavelet bior2.2", TABLE, "not orthogonal"),
        ("shrink --plot p.xyz", TABLE, "cannot write"),
        ("deconvolve", TABLE, "--kernel or --kernel-file"),
        ("deconvolve --kernel 1,a", TABLE, "not a number"),
        ("deconvolve --kernel-file k.csv w --out k.csv", TABLE, "holds the kernel"),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_written(run_command, line, table, message):
    Path("k.csv").write_text("w\n1\n")
    assert message in run_command(line, table, expect_failure=True)
