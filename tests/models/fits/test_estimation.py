"""Parameter estimates are free of units, and intervals and bands have nominal coverage."""

import warnings

import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter

import workbench as wb

X = np.sort(np.random.default_rng(0).random(150))
NOISE = np.random.default_rng(1).normal(size=150)


def simulate_ar1(rho, n, seed):
    innovations = np.random.default_rng(seed).normal(size=n + 100)
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], innovations)[100:]


@pytest.mark.parametrize(
    ("penalty", "signal", "truth"),
    [
        ("D^2 + w^2", np.sin(6 * X + 1), {"w": 6}),
        ("D^2 + w^2", np.sin(140 * X), {"w": 140}),
        ("D^2 + (2*pi/T)^2", np.sin(2 * np.pi * X / 0.13), {"T": 0.13}),
        ("D^2 + g*D", 1 + 3 * np.exp(-5 * X), {"g": 5}),
        ("D^2 + g*D", 1 + 0.1 * np.exp(4 * X), {"g": -4}),
        ("(D + a)^2 + w^2", np.exp(-2 * X) * np.sin(30 * X), {"a": 2, "w": 30}),
    ],
)
def test_parameters_are_recovered(penalty, signal, truth):
    assert wb.fit(X, signal + 0.02 * NOISE, penalty).params == pytest.approx(truth, rel=0.03)


@pytest.mark.parametrize("w", [600, 750, 2000])
def test_irregular_x_resolve_frequencies_above_nyquist(w):
    fit = wb.fit(X, np.sin(w * X) + 0.3 * NOISE, "D^2 + w^2")
    assert fit.params["w"] == pytest.approx(w, abs=1)


@pytest.mark.parametrize("kept", [1, 0.4])
def test_lattice_gives_lowest_alias_frequency(kept):
    x = np.flatnonzero(np.random.default_rng(5).random(150) < kept)
    fit = wb.fit(x, np.sin(2.9 * x) + 0.3 * NOISE[x], "D^2 + w^2")
    assert fit.params["w"] == pytest.approx(2.9, abs=0.01)


def test_rho_in_continuous_time_on_hourly_dates():
    hours, y = np.arange(300), simulate_ar1(0.7, 300, 6)
    date_fit, numeric_fit = (
        wb.fit(x, y, noise=wb.AR1(continuous=True)) for x in (hours.astype("datetime64[h]"), hours)
    )
    assert date_fit.params["rho"] ** (1 / 24) == pytest.approx(numeric_fit.params["rho"], rel=1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1e7])
def test_estimates_are_invariant_to_units(unit):
    y = np.sin(20 * X) + 0.3 * NOISE
    expected = wb.fit(X, y, "D^2 + w^2").params["w"]
    assert wb.fit(X * unit, y, "D^2 + w^2").params["w"] * unit == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("solver", ["linear", "dense"])
def test_the_criterion_is_the_likelihood_of_orthonormal_contrasts(solver):
    x, lam = X[::3], 1e-2
    y = np.exp(-3 * x) + 0.05 * NOISE[::3]

    def compute_deviance(g):
        """For D + g, the kernel is that of an Ornstein–Uhlenbeck process started at zero."""
        kernel = (np.exp(-g * abs(x - x[:, None])) - np.exp(-g * (x + x[:, None]))) / (2 * g)
        q = null_space(np.exp(-g * x)[None])
        m, z = q.T @ (np.eye(50) + kernel / (50 * lam)) @ q, q.T @ y
        return np.linalg.slogdet(m)[1] + 49 * np.log(z @ np.linalg.solve(m, z))

    fit, best = (
        wb.fit(x, y, "D + g", lam, solver=solver),
        minimize_scalar(compute_deviance, (1, 3, 9)),
    )
    assert fit.params["g"] == pytest.approx(best.x, rel=1e-4)
    for end in fit.interval("g"):
        assert compute_deviance(end) - best.fun == pytest.approx(3.8415, abs=1e-3)


def test_the_profile_interval_covers():
    """The curves are drawn from the model: a cycle whose amplitude and phase drift."""
    rng, u, w, covered_count = np.random.default_rng(2), (np.arange(2000) + 0.5) / 2000, 25, 0
    x = X[::2]
    green = np.sin(w * np.maximum(x[:, None] - u, 0)) / w / np.sqrt(len(u))
    for _ in range(80):
        y = np.sin(w * x) + 8 * green @ rng.normal(size=len(u)) + 0.2 * rng.normal(size=len(x))
        low, high = wb.fit(x, y, "D^2 + w^2").interval("w", 0.9)
        covered_count += low <= w <= high
    assert 65 <= covered_count <= 78  # 72 ± 2.5 standard deviations


@pytest.mark.parametrize("continuous", [False, True])
def test_rho_is_recovered(continuous):
    x = np.arange(2000)
    fit = wb.fit(
        x, np.sin(x / 300) + 0.3 * simulate_ar1(0.7, 2000, 3), noise=wb.AR1(continuous=continuous)
    )
    assert fit.params["rho"] == pytest.approx(0.7, abs=0.04)
    assert (fit.solver, fit.notes) == ("linear", ())


def test_short_series_recover_rho_or_warn():
    x, actual = np.linspace(0, 1, 100), []
    for seed in range(10):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = wb.fit(
                x, np.sin(2 * np.pi * x) + 0.3 * simulate_ar1(0.7, 100, seed), noise=wb.AR1()
            )
        actual.append(fit.params["rho"])
        has_warning = any("confounded" in str(warning.message) for warning in caught)
        assert has_warning == ("confounded" in str(fit)) == (fit.interval("rho")[1] > 0.9999)
        assert has_warning or abs(actual[-1] - 0.7) < 0.3
    assert np.median(actual) == pytest.approx(0.7, abs=0.1)


def simulate_from_model(x, new, roughness, runs):
    """Noisy values at x of integrated Brownian motions, and their true values at `new`."""
    rng, u = np.random.default_rng(4), (np.arange(2200) + 0.5) / 2000
    green = np.maximum(np.append(x, new)[:, None] - u, 0) / np.sqrt(2000)
    curves = 3 + roughness * green @ rng.normal(size=(len(u), runs))
    return curves[: len(x)] + 0.2 * rng.normal(size=(len(x), runs)), curves[len(x) :]


@pytest.mark.parametrize(("simultaneous", "tolerance"), [(False, 0.012), (True, 0.025)])
def test_bands_cover_at_a_given_lam(simultaneous, tolerance):
    x, new = X[::5], np.linspace(0, 1.1, 12)
    y, truth = simulate_from_model(x, new, 10, 1000)
    fits = wb.fit(x, y, lam=0.2**2 / 10**2 / 30)
    first_fit = fits[0]  # all have the same width in standard errors
    width = (
        first_fit.band(new, 0.9, simultaneous)[1] - first_fit.predict(new)
    ) / first_fit.std_error(new)
    is_covered = abs(fits.predict(new) - truth) <= width[:, None] * fits.std_error(new)
    fraction = (is_covered.all(axis=0) if simultaneous else is_covered).mean()
    assert fraction == pytest.approx(0.9, abs=tolerance)


def test_bands_cover_when_the_data_determine_lam():
    new = np.linspace(0, 1, 25)
    y, truth = simulate_from_model(X, new, 100, 400)
    low, high = wb.fit(X, y).band(new)
    assert ((low <= truth) & (truth <= high)).mean() == pytest.approx(0.95, abs=0.012)


def test_draws_have_the_posterior_moments():
    fit, new = wb.fit(X, np.sin(6 * X) + 0.3 * NOISE), [0.2, 0.21, 0.8]
    draws = fit.draws(new, size=40_000)
    assert (draws - fit.predict(new)).mean(axis=0) / fit.std_error(new) == pytest.approx(
        0, abs=0.02
    )
    assert draws.std(axis=0) == pytest.approx(fit.std_error(new), rel=0.02)
    gap = fit.std_error(wb.value(0.2) - wb.value(0.21))
    assert (draws[:, 0] - draws[:, 1]).std() == pytest.approx(gap, rel=0.02)
