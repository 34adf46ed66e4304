"""Repeated options, missing-value codes and skipped groups, tested through the commands."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.interpolate import make_smoothing_spline

from workbench.cli.main import main

RNG = np.random.default_rng(0)
X = np.arange(32.0)
Y = (np.sin(X / 5) + 0.1 * RNG.normal(size=32)).round(3)
FRAME = pl.DataFrame({"x": X, "y": Y, "w": 1 + X % 3, "z": RNG.normal(size=32).round(3)})
FIT = "fit in.csv --x x --y y"


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(line, frame=FRAME, exit_code=0):
        frame.write_csv("in.csv")
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.stderr if exit_code else json.loads(result.stdout)

    return run_command


def replace_cell(frame, name, value, row=5):
    return frame.with_columns(frame[name].clone().scatter(row, value))


@pytest.mark.parametrize(
    ("line", "option"),
    [
        (f"{FIT} --x=z", "--x"),
        (f"{FIT} --lam 1 --json --lam 2", "--lam"),
        ("shrink in.csv --y y --y z", "--y"),
        ("deconvolve in.csv --y y --kernel 1,2 --kernel 2,1", "--kernel"),
        ("kernel D --domain 0 1 --domain 0 2", "--domain"),
        ("check in.csv --html a --html b", "--html"),
    ],
)
def test_conflicting_option_values_are_rejected(run_command, line, option):
    assert f"{option} may be given once" in run_command(line, exit_code=2)


def test_identical_option_values_are_accepted(run_command):
    assert run_command(f"{FIT} --x x --json --json --na a --na b --lam 1")["n"] == 32


@pytest.mark.parametrize(
    ("name", "code"), [("y", -99.99), ("x", -999.0), ("w", 9999.0), ("z", -9999.0)]
)
def test_missing_code_is_resolved_by_na_or_not_na(run_command, name, code):
    line = f"{FIT} --weights w --covariate z --lam 1 --json"
    frame = replace_cell(FRAME, name, code)
    message = run_command(line, frame, exit_code=1)
    for fragment in ("line 7", repr(name), f"--na {code}", f"--not-na {code}"):
        assert fragment in message
    expected = run_command(line, FRAME.filter(X != 5))
    as_missing = run_command(f"{line} --na {code}", frame)
    assert (as_missing["n"], as_missing["sigma"]) == (31, pytest.approx(expected["sigma"]))
    assert run_command(f"{line} --not-na {code}", frame)["n"] == 32


@pytest.mark.parametrize("command", ["shrink", "deconvolve --kernel 0.2,0.6,0.2 --lam 1"])
def test_missing_code_in_a_series(run_command, command):
    line, frame = f"{command} in.csv --y y --json", replace_cell(FRAME, "y", -999)
    assert "--not-na -999.0" in run_command(line, frame, exit_code=1)
    assert run_command(f"{line} --not-na -999", frame)["n"] == 32


def test_missing_code_with_zero_weight_is_ignored(run_command):
    frame = replace_cell(replace_cell(FRAME, "y", -99.99), "w", 0)
    assert run_command(f"{FIT} --weights w --lam 1 --json", frame)["n"] == 31


def test_missing_code_is_scoped_to_its_column(run_command):
    frame = replace_cell(FRAME, "y", 999).with_columns(x=pl.col("x") + 980)
    assert "--na y=999.0;" in run_command(FIT, frame, exit_code=1)
    counts = run_command(f"{FIT} --na y=999 --lam 1 --json", frame)["rows"]
    assert (counts["used"], counts["missing"], counts["dropped"]) == (31, 1, 0)


def test_placeholder_date_is_a_missing_code(run_command):
    frame = FRAME.with_columns(x=(pl.col("x") + 19000).cast(pl.Int32).cast(pl.Date).cast(str))
    frame = replace_cell(frame, "x", "1900-01-01")
    assert "--na 1900-01-01" in run_command(FIT, frame, exit_code=1)
    assert run_command(f"{FIT} --na 1900-01-01 --lam 1 --json", frame)["n"] == 31


def test_covariates_with_one_title_are_both_fitted(run_command):
    frame = FRAME.rename({"w": "v", "z": "v "})
    effects = run_command(f"{FIT} --covariate 3 --covariate 4 --lam 1 --json", frame)["effects"]
    assert list(effects) == ["v (3)", "v (4)"]


def test_na_is_not_a_factor_level_by_default(run_command):
    line = f"{FIT} --covariate g --lam 1 --json"
    frame = FRAME.with_columns(g=pl.Series(["EU", "none", "EU", "NA"] * 8))
    assert "--not-na NA" in run_command(line, frame, exit_code=1)
    assert list(run_command(f"{line} --na NA", frame)["effects"]) == ["g[none]"]
    assert list(run_command(f"{line} --not-na NA", frame)["effects"]) == ["g[none]", "g[NA]"]


def test_small_group_is_reported_and_keeps_its_rows(run_command):
    frame = FRAME.with_columns(g=pl.Series(["tiny"] * 2 + ["large"] * 30))
    summary = run_command(f"{FIT} --by g --json --out out.csv", frame)
    assert (list(summary["groups"]), list(summary["skipped"])) == (["large"], ["tiny"])
    assert "no fit for g = tiny" in summary["notes"][0]
    assert summary["rows"] == {
        "used": 30,
        "missing": 0,
        "zero_weight": 0,
        "skipped": 2,
        "dropped": 0,
    }
    output = pl.read_csv("out.csv")
    assert output["y"].to_list() == Y.tolist()
    assert output["fitted"].is_null().to_list() == [True] * 2 + [False] * 30
    expected = make_smoothing_spline(X[2:], Y[2:], lam=30 * summary["groups"]["large"]["lam"])
    np.testing.assert_allclose(output["fitted"][2:], expected(X[2:]), atol=1e-9)


def test_chicks_example_fits_all_but_one_group(run_command):
    frame = pl.read_csv(Path(__file__).parents[2] / "examples" / "chicks.csv")
    summary = run_command("fit in.csv --x day --y weight --by chick --json", frame)
    assert (len(summary["groups"]), list(summary["skipped"])) == (49, ["18"])


def test_group_may_lack_a_factor_level(run_command):
    levels = ["a", "b"] * 8 + ["c", "b"] * 8
    shifts = np.array([{"a": 0, "b": 2, "c": 7}[level] for level in levels])
    frame = FRAME.with_columns(y=X + shifts, f=pl.Series(levels), g=X // 16)
    groups = run_command(f"{FIT} --by g --covariate f --lam 1 --json", frame)["groups"]
    assert groups["0.0"]["effects"]["f[b]"]["estimate"] == pytest.approx(2)
    assert groups["1.0"]["effects"]["f[c]"]["estimate"] == pytest.approx(5)
