"""The selection of λ, against independently computed scores."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import workbench as wb
from workbench.solvers.state_space.solver import MarkovSolver


def build_reference_score(x, y, criterion, sigma=None):
    """From the eigenvalues of Reinsch's matrix K, with A = (I + αK)⁻¹."""
    n, h = len(x), np.diff(x)
    q = np.diff(np.diff(np.eye(n), axis=0) / h[:, None], axis=0)
    r = np.diag(h[1:] + h[:-1]) / 3 + (np.diag(h[1:-1], 1) + np.diag(h[1:-1], -1)) / 6
    _, roots, vectors = np.linalg.svd(np.linalg.solve(np.linalg.cholesky(r), q), False)
    z = vectors @ y

    def compute_score(log_lam):
        rest = 1 / (1 + 1 / (n * np.exp(log_lam) * roots**2))
        if criterion == "gml":
            return np.log(rest @ z**2) - np.log(rest).mean()
        rss = rest**2 @ z**2
        return rss / rest.sum() ** 2 if criterion == "gcv" else rss - 2 * sigma**2 * rest.sum()

    return compute_score


@pytest.mark.parametrize("criterion", ["gml", "gcv", "ubr"])
@pytest.mark.parametrize("ripple", [0, 0.15, 0.2, 0.25, 0.3, 0.5])
def test_the_optimum_is_global(criterion, ripple):
    """A ripple gives the criteria a second minimum, which is the global one if it is strong."""
    rng = np.random.default_rng(5)
    x = (np.arange(200) + 0.6 * rng.random(200)) / 200
    y = 3 * np.sin(4 * x) + ripple * np.sin(110 * x) + 0.3 * rng.normal(size=200)
    sigma = 0.3 if criterion == "ubr" else None
    compute_score, grid = build_reference_score(x, y, criterion, sigma), np.linspace(-32, 5, 1500)
    k = np.argmin([compute_score(t) for t in grid])
    expected = minimize_scalar(compute_score, grid[k - 1 : k + 2], tol=1e-10).x
    assert np.log(wb.fit(x, y, lam=criterion, sigma=sigma).lam) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"lam": "gcv"}, {"df": 30}, {"period": 1}])
@pytest.mark.parametrize(("ripple", "noise"), [(0, 0.3), (0.1, 0.3), (0.3, 0.3), (0, 1e-7)])
@pytest.mark.parametrize("frequency", [700, 9000])
def test_sketch_search_matches_full_search(options, ripple, noise, frequency, monkeypatch):
    rng = np.random.default_rng(6)
    x = rng.random(40_000)
    y = np.sin(2 * np.pi * x) + ripple * np.sin(frequency * x) + noise * rng.normal(size=len(x))
    sketch_fit = wb.fit(x, y, **options)
    monkeypatch.setattr(MarkovSolver, "build_sketch", lambda self: None)
    assert sketch_fit.df == pytest.approx(wb.fit(x, y, **options).df, rel=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_sketch_separates_clusters(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    x = rng.integers(40, size=10_000) / 40 + 1e-3 * rng.random(10_000)
    y = 30 * np.sin(6 * x) + rng.random() * np.sin(1600 * x) + rng.normal(size=len(x))
    sketch_fit = wb.fit(x, y)
    monkeypatch.setattr(MarkovSolver, "build_sketch", lambda self: None)
    assert sketch_fit.df == pytest.approx(wb.fit(x, y).df, rel=1e-4)


@pytest.mark.parametrize("solver", ["linear", "dense"])
@pytest.mark.parametrize("criterion", ["gml", "gcv"])
def test_selected_lam_reaches_zero_and_infinity(criterion, solver):
    x = np.linspace(0, 1, 30)
    for y in (0 * x, 2 - 3 * x, 1e9 + x, x + 0.1 * (-1) ** np.arange(30)):
        fit = wb.fit(x, y, lam=criterion, solver=solver)
        assert (fit.lam, round(fit.df, 9)) == (np.inf, 2)
    fit = wb.fit(x, np.sin(3 * x), lam=criterion, solver=solver)
    assert fit.lam == 0
    assert_allclose(fit.fitted, np.sin(3 * x), atol=1e-13)
    assert np.isfinite(fit.std_error(0.51))


@pytest.mark.parametrize("solver", ["linear", "dense"])
@pytest.mark.parametrize("df", [2, 2.000001, 8, 39.5, 39.99999, 40])
def test_a_target_df_is_met(df, solver):
    x, y = np.random.default_rng(7).random((2, 40))
    assert wb.fit(x, y, df=df, solver=solver).df == pytest.approx(df, abs=1e-9)


@pytest.mark.parametrize("options", [{}, {"lam": "gcv"}, {"df": 5}])
def test_selected_lam_has_requested_digits(options):
    rng = np.random.default_rng(8)
    x = rng.random(15)
    y = np.sin(5 * x) + 0.1 * rng.normal(size=15)
    fit, other = (
        wb.fit(x, y, digits=40, **options),
        wb.fit(x, y, digits=55, solver="dense", **options),
    )
    with mpmath.workdps(60):
        assert abs(fit.lam / other.lam - 1) < 1e-40
        assert "df" not in options or abs(fit.df - 5) < 1e-39
