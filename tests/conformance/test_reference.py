"""The reference solver against independent answers; its limits, and `check_accuracy`."""

import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pytest
from click.testing import CliRunner

import workbench as wb
from workbench.cli.fit import run_fit
from workbench.core.errors import InputError
from workbench.results.curves import Curves
from workbench.results.spline_fit import Fit
from workbench.solvers.reference.solver import MAX_ROWS

CASES = json.loads((Path(__file__).parents[1] / "data" / "fits.json").read_text())
X = np.arange(10) / 8
Y = np.sin(5 * X) + 0.2 * np.random.default_rng(0).normal(size=10)


def fit_case(case, **options):
    x = case.get("x") or [getattr(wb, kind)(*rest) for kind, *rest in case["observations"]]
    options |= {key: case[key] for key in ("params", "weights", "period") if key in case}
    noise = wb.AR1(case["ar1"]) if "ar1" in case else None
    return wb.fit(x, case["y"], case["penalty"], case["lam"], noise=noise, **options)


def run_command(directory, x, y, *options):
    path = directory / "data.csv"
    np.savetxt(path, np.column_stack([x, y]), delimiter=",", header="x,y", comments="")
    return CliRunner().invoke(run_fit, [str(path), "--x", "x", "--y", "y", *options])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case_matches_to_48_digits(case):
    fit, new = fit_case(case, solver="reference", digits=50), case["new"]
    actual = {"fitted": fit.fitted, "df": fit.df, "predict": fit.predict(new)}
    if "slope" in case["expected"]:
        actual["slope"] = fit.predict(new, deriv=1)
    with mpmath.workdps(60):
        actual["std_error_over_sigma"] = fit.std_error(new) / fit.sigma
        for name, texts in case["expected"].items():
            expected = np.array([mpmath.mpf(text) for text in np.ravel(texts)])
            assert max(abs(actual[name] - expected) / abs(expected)) < 1e-48, name
    assert fit.solver == "reference"
    assert fit_case(case).check_accuracy() < 1e-9


def test_quadrature_matches_exact_fit_to_48_digits():
    observations = wb.stack(wb.value(0), wb.integral([0, 1, 2], [2, 4, 3], "1 + x^2"))
    exact, reference = (
        wb.fit(observations, [1, 5, 2, 3], lam=Fraction(1, 7), **options).predict(Fraction(3, 2))
        for options in ({"digits": "exact"}, {"digits": 50, "solver": "reference"})
    )
    with mpmath.workdps(60):
        assert abs(reference * exact.denominator / exact.numerator - 1) < 1e-48


def test_float64_fit_selects_lambda():
    y = Y + 0.2 * (-1) ** np.arange(10)  # noisy enough for an interior minimum of the criterion
    fit = wb.fit(X, y, solver="reference")
    assert fit.fitted.dtype == float
    assert 3 < fit.df < 7
    assert fit.lam == pytest.approx(wb.fit(X, y).lam, rel=1e-7, abs=0)


@pytest.mark.parametrize(("digits", "tolerance"), [(40, 1e-39), ("exact", 1e-15)])
def test_check_resolves_the_digits_of_the_fit(digits, tolerance):
    difference = wb.fit(X, Y, lam=1e-3, digits=digits).check_accuracy()
    assert type(difference) is float
    assert difference < tolerance


@pytest.mark.parametrize("method", ["predict", "std_error"])
def test_check_measures_an_error_beyond_the_data(method, monkeypatch):
    compute_result = getattr(Fit, method)

    def compute_perturbed_result(fit, points):
        values = compute_result(fit, points)
        error = 1e-6 * abs(values).max() * (points > X.max())
        return values if fit.solver == "reference" else values + error

    monkeypatch.setattr(Fit, method, compute_perturbed_result)
    assert wb.fit(X, Y, lam=1e-3).check_accuracy() == pytest.approx(1e-6, rel=1e-3)


def test_check_covers_the_joint_computation_of_curves(monkeypatch):
    curves = wb.fit(X, np.column_stack([Y, Y**2]), lam=1e-3)
    assert curves.check_accuracy() < 1e-9
    perturbed_df = curves.df + np.array([0, 1e-4])
    monkeypatch.setattr(Curves, "df", property(lambda _: perturbed_df))
    assert curves.check_accuracy() > 1e-6


def test_reference_fits_many_curves():
    y = np.column_stack([Y, Y**2])
    curves = wb.fit(X, y, lam=1e-3, solver="reference")
    assert curves.solver == "reference"
    np.testing.assert_allclose(curves.fitted, wb.fit(X, y, lam=1e-3).fitted, atol=1e-12)


def test_large_fit_is_refused():
    x = np.linspace(0, 1, MAX_ROWS + 1)
    message = f"at most {MAX_ROWS} observations.*digits="
    for y in np.sin(x), np.column_stack([x, x**2]):
        with pytest.raises(InputError, match=message):
            wb.fit(x, y, lam=1e-3).check_accuracy()
        with pytest.raises(InputError, match=message):
            wb.fit(x, y, solver="reference")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"digits": "exact"}, "no exact arithmetic"),
        ({"penalty": "D^2 + 64*pi^2"}, "do not determine the fixed effects"),
        ({"noise": np.eye(10) - 0.5}, "not positive definite"),
        ({"penalty": wb.kriging("abs(s - t)")}, "negative variance"),
        ({"x": wb.derivative(X), "penalty": wb.kriging("exp(-abs(s - t))")}, "not a bounded"),
        ({"x": wb.integral(0, X + 1, "a*x")}, "formula in x alone"),
        ({"x": wb.integral(0, X + 1, lambda u: np.exp(u)), "digits": 50}, "function of floats"),
    ],
)
def test_invalid_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        wb.fit(**{"x": X, "y": Y, "lam": 1e-3, "solver": "reference"} | options)


def test_command_reports_accuracy(tmp_path):
    assert "\naccuracy: " in run_command(tmp_path, X, Y, "--check").output
    assert "accuracy" not in json.loads(run_command(tmp_path, X, Y, "--json").output)
    assert json.loads(run_command(tmp_path, X, Y, "--check", "--json").output)["accuracy"] < 1e-9


def test_command_runs_reference_solver(tmp_path):
    result = run_command(tmp_path, X, Y, "--solver", "reference", "--lam", "1e-3", "--digits", "30")
    assert "reference, 30 digits" in result.output


def test_command_refuses_to_check_a_large_fit(tmp_path):
    x = np.linspace(0, 1, MAX_ROWS + 1)
    result = run_command(tmp_path, x, np.sin(x), "--lam", "1e-3", "--check")
    assert isinstance(result.exception, InputError)
    assert "digits=" in str(result.exception)


@pytest.mark.parametrize(
    ("statement", "packages"),
    [
        ("import workbench.solvers.reference.solver", (".state_space.solver", ".dense", ".blup")),
        ("import workbench; workbench.fit([0, 1, 3], [1, 5, 2], lam=0.1)", (".reference",)),
    ],
)
def test_solvers_do_not_import_each_other(statement, packages):
    script = f"{statement}; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    modules = [name for name in modules if name.startswith("workbench.")]
    assert modules
    assert not [name for name in modules if name.endswith(packages)]
