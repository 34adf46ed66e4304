import csv
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.interpolate import make_smoothing_spline

import workbench as wb
from workbench.cli.main import main

RNG = np.random.default_rng(0)
X = RNG.permutation(24)
W, GROUP = RNG.integers(1, 5, 24), np.array(["=b", "$a_$"] * 12)
Y = (np.sin(X / 3) + 0.1 * RNG.normal(size=24)).round(3)
RANDOM_WALK = RNG.normal(size=24).cumsum()
TABLE = pl.DataFrame({"x": X, "y": Y, "w": W, "g": GROUP}).write_csv()


@pytest.fixture
def run_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_fit(options="", table=TABLE, exit_code=0, file="in.csv"):
        Path("in.csv").write_text(table)
        response = [] if "--y" in options else ["--y", "y"]
        arguments = ["fit", file, "--x", "x", *response, *options.split()]
        result = CliRunner().invoke(main, arguments, input=table, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        if exit_code:
            return result.stderr
        return json.loads(result.stdout) if "--json" in options else result.stdout

    return run_fit


def test_output_matches_scipy_spline_in_file_order(run_fit):
    run_fit("--lam 0.1 --weights w --out out.csv")
    output, order = pl.read_csv("out.csv"), X.argsort()
    assert output.columns == ["x", "y", "fitted", "std_error", "lower", "upper", "residual"]
    expected = make_smoothing_spline(X[order], Y[order], W[order], lam=2.4)
    np.testing.assert_allclose(output["fitted"], expected(X), atol=1e-10)
    np.testing.assert_allclose(output["residual"], Y - expected(X), atol=1e-10)


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("", {}),
        ("--lam GCV", {"lam": "gcv"}),
        ("--lam ubr --sigma 0.1", {"lam": "ubr", "sigma": 0.1}),
        ("--df 5", {"df": 5}),
        ("--period 6*pi", {"period": 6 * np.pi}),
        ("--ar1 -0.5", {"noise": wb.AR1(-0.5)}),
        ("--solver dense", {"solver": "dense"}),
        ("--penalty D^2+a --param a=1/9", {"penalty": "D^2 + a", "params": {"a": 1 / 9}}),
        ("--covariate W --covariate g", {"covariates": {"w": W, "g[$a_$]": GROUP == "$a_$"}}),
    ],
)
def test_each_option_is_passed_to_fit(run_fit, options, arguments):
    output, fit = run_fit(f"--json {options}"), wb.fit(X, Y, **arguments)
    for name in ("n", "lam", "df", "sigma", "params"):
        assert output[name] == pytest.approx(getattr(fit, name), rel=1e-5)
    assert output["solver"] == fit.solver
    assert list(output["effects"]) == list(fit.effects)
    assert output["kernel"]["status"] == "proved"


@pytest.mark.parametrize(
    ("penalty", "status", "scope"),
    [("D+1/(x+1)", "proved", "[0, 23]"), ("D^2+exp(sin(x))/100", "undecided", "no closed form")],
)
def test_kernel_verdict_for_variable_coefficients(run_fit, penalty, status, scope):
    kernel = run_fit(f"--penalty {penalty} --lam 1 --json")["kernel"]
    assert kernel["status"] == status
    assert scope in kernel["scope"]


def test_estimation_warning_is_reported_as_a_note(run_fit):
    output = run_fit(
        "--ar1 estimate --json", "x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(RANDOM_WALK))
    )
    assert 0 < output["params"]["rho"] < 1
    assert "confounded" in output["notes"][0]


def test_cells_are_parsed_as_exact_decimals(run_fit):
    output = run_fit("--penalty D --lam 1/2 --digits 40 --out -", "x,y\n0,0.1\n1,0.2\n")
    first, _ = csv.DictReader(output.splitlines())
    assert Decimal(first["fitted"]) == Decimal("0.1" + "3" * 39)


def test_forecast_preserves_precision(run_fit):
    output = run_fit("--lam 1 --digits 40 --forecast 0.1 --out -", "x,y\n0,0\n1,1\n2,2\n")
    assert output.splitlines()[-1].startswith("2.1,,2.1,")


def test_every_row_is_counted(run_fit):
    table = "Title\nx,y,w\n1,1,1\n2,NA,\n\n3,2,0\n4,3,1\n5,5,1\n6,4,2\nTotal,15,5\n"
    counts = run_fit("--weights w --json", table)["rows"]
    assert counts == {"used": 4, "missing": 1, "zero_weight": 1, "dropped": 3}
    summary = run_fit("--weights w", table, file="-")
    assert "4 used, 1 missing, 1 zero weight, 3 dropped" in summary
    assert "line 10" in summary
    assert "proved" in summary


def test_forecast_uses_the_spacing_of_the_dates(run_fit):
    table = "x,y\n2024-01-01,1\n2024-01-08,2\n2024-01-15,3\n2024-01-29,5\n"
    endpoint = run_fit("--lam 1 --forecast 17.5 --out out.csv --json", table)["forecast"]
    assert (endpoint["x"], endpoint["fitted"]) == ("2024-02-15T12:00", pytest.approx(7.5))
    forecast_rows = pl.read_csv("out.csv")[4:]
    np.testing.assert_allclose(forecast_rows["fitted"], [6, 7, 7.5])
    assert forecast_rows["y"].is_null().all()


def test_groups_keep_their_rows_and_their_labels_stay_text(run_fit):
    groups = run_fit("--by g --lam 1 --out out.csv --plot fit.svg --json")["groups"]
    single_fit, output = wb.fit(X[1::2], Y[1::2], lam=1), pl.read_csv("out.csv")
    assert groups["$a_$"]["df"] == pytest.approx(single_fit.df)
    np.testing.assert_allclose(output["fitted"][1::2], single_fit.fitted)
    assert output["g"][:2].to_list() == ["'=b", "$a_$"]
    assert "<!-- $a_$ -->" in Path("fit.svg").read_text()


def test_input_column_is_renamed_on_collision(run_fit):
    run_fit("--y fitted --out out.csv", TABLE.replace("x,y", "x,fitted"))
    np.testing.assert_array_equal(pl.read_csv("out.csv")["fitted_"], Y)


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ("", "Title\nx,y\n1,2\n\n2,inf\n3,4\n", "line 5"),
        ("", "x,y\n1,2\n,3\n3,4\n", "line 3"),
        ("--weights w", "x,y,w\n1,2,1\n2,3,-1\n3,4,1\n", "line 3"),
        ("--by g", TABLE + "30,inf,1,=b\n", "line 26"),
        ("--by g", TABLE + "30,1,1,\n", "line 26"),
        ("--covariate g", TABLE + "30,1,1,\n", "line 26"),
        ("", "x,y\n1,2\n1,3\n1,4\n", "distinct"),
        ("--y z", TABLE, "only 'x', 'y', 'w', 'g'"),
        ("--lam -1", TABLE, "negative"),
        ("--penalty D^^2", TABLE, "cannot read"),
        ("--param w=1", TABLE, "no parameter w"),
        ("--forecast -1", TABLE, "forecast"),
        ("--forecast 1e30", "x,y\n2024-01-01,1\n2024-01-08,2\n", "forecast"),
        ("--ar1 2", TABLE, "rho"),
        ("--plot fit.doc", TABLE, ".png"),
        ("--plot absent/fit.png", TABLE, "cannot write"),
        ("--out in.csv", TABLE, "it is the input"),
    ],
    ids=lambda text: text[:20],
)
def test_error_names_its_cause_and_preserves_existing_output(run_fit, options, table, message):
    Path("out.csv").write_text("old")
    output = "" if "--out" in options else "--out out.csv"
    assert message in run_fit(f"{output} {options}", table, exit_code=1)
    assert {p.name: p.read_text() for p in Path().iterdir()} == {"in.csv": table, "out.csv": "old"}
