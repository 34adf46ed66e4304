"""The fits of data/fits.json, whose answers come from the dense formulas in 400 digits."""

import json
from pathlib import Path

import mpmath
import numpy as np
import pytest

import workbench as wb

CASES = json.loads((Path(__file__).parents[2] / "data" / "fits.json").read_text())


def fit_case(case, **options):
    x = case.get("x") or [getattr(wb, kind)(*rest) for kind, *rest in case["observations"]]
    arguments = {key: case[key] for key in ("params", "weights", "period") if key in case}
    noise = wb.AR1(case["ar1"]) if "ar1" in case else None
    return wb.fit(x, case["y"], case["penalty"], case["lam"], noise=noise, **arguments, **options)


@pytest.mark.parametrize("solver", ["linear", "dense"])
@pytest.mark.parametrize(("digits", "tolerance"), [(None, 1e-9), (50, 1e-49)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_fit_matches_recorded_case(case, digits, tolerance, solver):
    fit, new = fit_case(case, digits=digits, solver=solver), case["new"]
    actual = {"fitted": fit.fitted, "df": fit.df, "predict": fit.predict(new)}
    if "slope" in case["expected"]:
        actual["slope"] = fit.predict(new, deriv=1)
    with mpmath.workdps(60):
        actual["std_error_over_sigma"] = fit.std_error(new) / fit.sigma
        assert actual.keys() == case["expected"].keys()
        for name, values in actual.items():
            expected = np.array([mpmath.mpf(text) for text in np.ravel(case["expected"][name])])
            assert max(abs(values - expected) / abs(expected)) < tolerance, name
    assert fit.solver == solver
