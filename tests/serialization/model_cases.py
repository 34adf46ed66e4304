"""A small model of each kind, and the outputs that must survive saving it."""

from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import sympy

import workbench as wb

RNG = np.random.default_rng(0)
X = np.sort(RNG.uniform(0, 1, 24))
NOISE = RNG.normal(size=(4, 24))
Y = np.sin(6 * X) + 0.2 * NOISE[0]
WEIGHTS = np.where(np.arange(24) == 3, 0, 1 + X)
Y_MISSING = np.where(np.arange(24) == 7, np.nan, Y)
DATES = pd.Series(pd.date_range("2020-01-01", periods=24, tz="Europe/Paris"), range(5, 29))
CORRELATION = 0.4 ** abs(np.arange(24)[:, None] - np.arange(24))
GRID = np.linspace(0, 1, 24)
SIGNAL = np.sin(np.arange(32) / 4) + 0.1 * RNG.normal(size=32)
TABLE = pd.DataFrame({"x": X, "g": list("abcd") * 6, "z": NOISE[1], "w": WEIGHTS})
TABLE["y"] = Y_MISSING + np.tile([1, -1, 0.5, 0], 6) * (1 + 2 * X)


def evaluate_properties(model, names):
    for name in names.split():
        getattr(model, name)
    return model


def build_functionals():
    return wb.stack(
        wb.value(X[:6]),
        2 * wb.derivative(X[6:8]) - wb.value(X[8:10]),
        wb.mean(X[10:12], X[12:14]),
        wb.integral(0, X[14], weight=wb.x**2),
        wb.convolution("1 - x^2", X[15], over=(0, 1)),
    )


SPACES = {
    "spline": lambda: wb.spline(2),
    "periodic_space": lambda: wb.spline(2, periodic=True),
    "parametric_space": lambda: evaluate_properties(wb.derive("D + a"), "dual_basis degenerate"),
    "listed_conditions": lambda: wb.derive("D^2", conditions=[wb.value(0), wb.mean(0, 0.5)]),
    "weighted_space": lambda: wb.derive("D", domain=(1, 2), weight="x"),
    "integral_kernel": lambda: wb.derive("D", weight="exp(x^3) + x"),
    "kriging_space": lambda: wb.kriging("exp(-abs(s - t)/r)", basis=[1, "x"], domain=(0, 1)),
    "wavelet_space": lambda: wb.wavelet("db2", 1.5, resolution=16),
}
FITS = {
    "plain": lambda: wb.fit(X, Y),
    "cached": lambda: evaluate_properties(
        wb.fit(X, Y, lam="gcv", covariates=NOISE[1], solver="dense"),
        "fitted residuals leverage effects c d influence",
    ),
    "dates": lambda: wb.fit(DATES, pd.Series(Y, DATES.index), df=5),
    "weights": lambda: wb.fit(X, Y_MISSING, weights=WEIGHTS, lam="ubr", sigma=0.2),
    "covariates": lambda: wb.fit(X, Y_MISSING, covariates={"z": NOISE[1]}, solver="dense"),
    "ar1": lambda: wb.fit(X, Y, noise=wb.AR1(0.3, continuous=True), solver="dense"),
    "estimated_rho": lambda: wb.fit(X, Y, noise=wb.AR1(), solver="dense"),
    "confounded_rho": lambda: wb.fit(X, NOISE[2].cumsum(), noise=wb.AR1(), solver="dense"),
    "noise_matrix": lambda: wb.fit(X, Y_MISSING, noise=CORRELATION),
    "period": lambda: wb.fit(X, Y, period="pi/3", solver="dense"),
    "functionals": lambda: wb.fit(build_functionals(), Y[:12], lam=1e-3, solver="dense"),
    "given_params": lambda: wb.fit(X, Y, wb.derive("D + a"), params={"a": 2}, solver="dense"),
    "estimated_frequency": lambda: wb.fit(X, Y, "D^2 + w^2"),
    "estimated_range": lambda: wb.fit(X, Y, wb.kriging("exp(-abs(s - t)/r)"), lam=1e-2),
    "digits": lambda: wb.fit(X[::2], Y[::2], digits=30),
    "exact": lambda: wb.fit([0, 1, 3, 4], [1, Fraction(1, 3), 2, 5], lam=Fraction(1, 7)),
    "interpolation": lambda: wb.fit(X, Y, lam=0),
    "rounded_ties": lambda: wb.fit(np.r_[X, X + 2e-16], np.r_[Y, Y + 1e-4 * NOISE[1]], lam="gcv"),
    "wavelet_prior": lambda: wb.fit(X, Y, wb.wavelet("haar", resolution=8, variances=[4, 2, 1])),
    "curves": lambda: evaluate_properties(wb.fit(X, np.c_[Y, Y**2]), "fitted leverage"),
    "separate_curves": lambda: wb.fit(X, np.c_[Y, Y_MISSING]),
    "plain_groups": lambda: wb.fit_groups(X, Y, ["a", "b"] * 12),
}
RELEASED_CASES = SPACES | FITS
CASES = RELEASED_CASES | {
    "factor": lambda: wb.fit(X, Y, covariates={"g": TABLE.g}, solver="dense"),
    "groups": lambda: wb.fit_groups(X, Y, [2001] * 12 + ["b"] * 11 + [("c", 1)]),
    "mixed": lambda: wb.mixed("y ~ poly(z, 2) + (x | g)", TABLE, weights="w"),
    "mixed_ml": lambda: wb.mixed("y ~ x + (1 | g)", TABLE, weights=WEIGHTS, reml=False),
    "mixed_exact": lambda: wb.mixed(
        "y ~ x + (1 | g)", TABLE, variances={"g": Fraction(1, 3), "Residual": 2}, digits="exact"
    ),
    "mixed_digits": lambda: wb.mixed(
        "y ~ x + (x | g)", TABLE, variances={"g": [[2, 1], [1, 3]], "Residual": 3}, digits=30
    ),
    "anova": lambda: wb.anova("y ~ x + z + (1 | g)", TABLE, penalty={"z": None}),
    "anova_options": lambda: wb.anova(
        "y ~ x * g", TABLE, lam="gcv", penalty={"x": wb.D**2, "g": "ridge"}, domain={"x": (-1, 2)}
    ),
    "anova_given": lambda: wb.anova(
        "y ~ x", TABLE, lam={"s(x)": 1e-3}, penalty={"x": wb.spline(2)}
    ),
    "anova_outlier": lambda: wb.anova("y ~ x", {"x": np.r_[X[:-1], 1e4], "y": Y}),
    "shrink": lambda: wb.shrink(pd.Series(SIGNAL, range(3, 35)), "db2", shifts=2),
    "shrink_blup": lambda: wb.shrink(np.c_[SIGNAL, SIGNAL**2], "db2", "blup", axis=0, smoothness=1),
    "shrink_exact": lambda: wb.shrink(
        [Fraction(k**2, 3) for k in range(8)], "haar", "blup", smoothness=1, lam=Fraction(1, 5)
    ),
    "deconvolve": lambda: wb.deconvolve(SIGNAL, [1, 2, 1], "db2"),
    "deconvolve_columns": lambda: wb.deconvolve(
        pd.DataFrame({"a": SIGNAL, "b": SIGNAL**2}), [3, 1], "haar", boundary="periodic"
    ),
}


def compute_outputs(model, include_bands=False):
    """Return the public results of `model` by name, as JSON values."""
    if isinstance(model, dict):
        fits = {repr(label): compute_outputs(fit, include_bands) for label, fit in model.items()}
        return fits | {"skipped": repr(list(getattr(model, "skipped", ())))}
    if hasattr(model, "dual_basis"):
        names = "kernel null_basis conditions domain operator"
        outputs = {name: str(getattr(model, name)) for name in names.split()}
        a, b = map(float, model.domain)
        outputs["gram"] = model.gram(a + (b - a) * X[::6], None, dict.fromkeys(model.parameters, 2))
    elif hasattr(model, "parameters"):  # a covariance or a wavelet prior
        fit = wb.fit(X, Y, model, 1e-2, params=dict.fromkeys(model.parameters, 2))
        outputs = {"text": str(model), "domain": str(model.domain), "fitted": fit.fitted}
    elif hasattr(model, "criterion"):
        outputs = compute_fit_outputs(model, include_bands)
    else:
        names = "fitted residuals sigma df lam threshold variances factors smoothness coefficients"
        names += " fixed fixed_covariance random log_likelihood aic method n_missing formula"
        outputs = {name: getattr(model, name, None) for name in names.split()}
        if hasattr(model, "formula"):
            if not hasattr(model, "terms"):  # the recorded outputs of `wb.mixed` have no df
                outputs["df"] = None
            outputs["predict"] = model.predict(TABLE[:3].assign(x=0.5))
            outputs["band"] = model.band() if include_bands else None
        if getattr(model, "rule", None) != "blupwave":
            outputs["std_error"] = model.std_error()
        outputs["index"] = list(model.index) if getattr(model, "index", None) is not None else None
    return convert_to_json(outputs)


def compute_fit_outputs(fit, include_bands):
    names = "fitted residuals lam df sigma params effects notes n criterion solver digits dates"
    outputs = {name: getattr(fit, name) for name in names.split()}
    new = ["2020-01-05", "2020-02-01"] if fit.dates else [Fraction(1, 4), Fraction(3, 4)]
    new = np.array(new, "datetime64[D]") if fit.dates else new
    outputs |= {"predict": fit.predict(new), "std_error": fit.std_error(new)}
    for name in fit.params:
        if any(line.split()[0] == name and "estimated" in line for line in repr(fit).splitlines()):
            outputs[f"interval of {name}"] = fit.interval(name)
    return outputs | ({"band": fit.band(new), "summary": fit.summary()} if include_bands else {})


def convert_to_json(value):
    """Exact and multiprecision numbers become text, so that they are compared exactly."""
    match value:
        case dict():
            return {str(key): convert_to_json(item) for key, item in value.items()}
        case pd.Series() | pd.DataFrame():
            return convert_to_json(value.to_dict())
        case np.ndarray() | np.generic():
            return convert_to_json(value.tolist())
        case list() | tuple():
            return [convert_to_json(item) for item in value]
        case mpmath.mpf():
            return mpmath.nstr(value, 30)
        case Fraction() | sympy.Basic():
            return str(value)
    return value


def assert_outputs_match(actual, expected, tolerance, path="outputs"):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for key in expected:
            assert_outputs_match(actual[key], expected[key], tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        for index, items in enumerate(zip(actual, expected, strict=True)):
            assert_outputs_match(*items, tolerance, f"{path}[{index}]")
    elif isinstance(expected, float):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance / 100, err_msg=path)
    else:
        assert actual == expected, path
