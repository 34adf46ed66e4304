"""Bands that allow for the estimation of λ, σ and parameters, in `fit` and `anova`."""

import pickle

import numpy as np
import pytest
from cubic_reference import CubicReference
from scipy import stats

import workbench as wb

CURVES = {
    "line": lambda x: x,
    "one cycle": lambda x: np.sin(2 * np.pi * x),
    "two cycles": lambda x: np.sin(4 * np.pi * x),
    "step": lambda x: 1 / (1 + np.exp(10 - 20 * x)),
    "bump": lambda x: np.exp(-((10 * x - 5) ** 2)),
}


def draw_sample(curve, row_count, noise_ratio, seed=0, size=()):
    x = np.linspace(0, 1, row_count)
    truth = CURVES[curve](x)
    noise = np.random.default_rng(seed).normal(size=(*size, row_count))
    return x, truth, (truth + noise_ratio * truth.std() * noise).T


def get_half_width(limits):
    return (limits[1] - limits[0]) / 2


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("row_count", [14, 40])
@pytest.mark.parametrize("criterion", ["gml", "gcv"])
def test_the_width_matches_dense_integration(curve, row_count, criterion):
    x, _, y = draw_sample(curve, row_count, 0.2)
    reference = CubicReference(x, y)
    for fit in wb.fit(x, y, lam=criterion), wb.anova("y ~ x", {"x": x, "y": y}, lam=criterion):
        limits = fit.band(level=0.9)
        assert np.mean(limits, axis=0) == pytest.approx(fit.fitted, abs=1e-9)
        expected = reference.compute_half_width(fit.fitted, 0.9)
        assert get_half_width(limits) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("curve", "row_count"),
    [("one cycle", 15), ("two cycles", 15), ("two cycles", 30), ("step", 60), ("line", 20)],
)
def test_bands_cover_at_low_noise(curve, row_count):
    x, truth, y = draw_sample(curve, row_count, 0.07, size=(100,))
    lower, upper = wb.fit(x, y).band()
    assert ((truth > lower.T) & (truth < upper.T)).mean() > 0.9


def test_simultaneous_bands_cover():
    x, truth, y = draw_sample("one cycle", 20, 0.1, size=(60,))
    lower, upper = wb.fit(x, y).band(simultaneous=True)
    assert ((truth > lower.T) & (truth < upper.T)).all(axis=1).mean() > 0.88


@pytest.mark.parametrize("options", [{"lam": 1e-5}, {"df": 6}])
def test_given_lam_or_df_uses_student_quantiles(options):
    x, _, y = draw_sample("one cycle", 20, 0.2)
    fit = wb.fit(x, y, **options)
    assert get_half_width(fit.band()) == pytest.approx(stats.t.ppf(0.975, 18) * fit.std_error())


def test_std_error_is_conditional_on_lam():
    x, _, y = draw_sample("step", 20, 0.2)
    fit = wb.fit(x, y)
    assert fit.std_error() == pytest.approx(wb.fit(x, y, lam=fit.lam).std_error(), rel=1e-9)


def test_every_solver_and_precision_gives_the_same_band():
    x, _, y = draw_sample("bump", 25, 0.2)
    fit, target = wb.fit(x, y), wb.stack(wb.value(1.2), wb.derivative(0.5), wb.mean(0, 1))
    expected = get_half_width(fit.band(target))
    others = wb.fit(x, y, solver="dense"), wb.fit(x, y, digits=20), pickle.loads(pickle.dumps(fit))
    for other in others:
        assert get_half_width(other.band(target)).astype(float) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("curve", ["line", "one cycle"])
def test_large_data_approximations_preserve_width(curve, monkeypatch):
    x, _, y = draw_sample(curve, 70_000, 3)
    width = get_half_width(wb.fit(x, y).band())
    monkeypatch.setattr("workbench.inference.posterior_nodes._LARGE_ROW_COUNT", len(x))
    assert width[::97] == pytest.approx(get_half_width(wb.fit(x, y).band(x[::97])), rel=0.02)


def test_partial_residuals_approximate_large_covariate_model(monkeypatch):
    x, _, y = draw_sample("line", 30_000, 3)
    z = np.random.default_rng(1).normal(size=len(x))
    target = {"new": x[::300], "covariates": z[::300]}
    width = get_half_width(wb.fit(x, y + z, covariates=z).band(**target))
    monkeypatch.setattr("workbench.inference.averaged_bands._LARGE_ROW_COUNT", len(x))
    expected = get_half_width(wb.fit(x, y + z, covariates=z).band(**target))
    assert width == pytest.approx(expected, rel=0.02)


def test_a_forecast_allows_for_the_estimated_frequency():
    x, sigma, distant_x = np.arange(100.0), 0.3, 60 * np.pi
    y = np.sin(x / 2) + sigma * np.random.default_rng(1).normal(size=100)
    # The delta method for a·sin(wx) + b·cos(wx), in the parameters a, b and w.
    points = np.append(x, distant_x)
    gradients = np.column_stack([np.sin(points / 2), *np.cos(points / 2) * [points**0, points]])
    variance = gradients[-1] @ np.linalg.solve(gradients[:-1].T @ gradients[:-1], gradients[-1])
    fit = wb.fit(x, y, "D^2 + w^2")
    assert get_half_width(fit.band(distant_x)) > 0.9 * 1.96 * fit.sigma * np.sqrt(variance)


@pytest.mark.parametrize("scale", [1e-95, 1e95])
def test_the_width_is_proportional_to_extreme_scales_of_y(scale):
    x = np.linspace(0, 1, 20)
    y = np.sin(6 * x) + 0.3 * np.random.default_rng(0).normal(size=20)
    targets = [0.5, 2, 1e6]
    expected = get_half_width(wb.fit(x, y).band(targets))
    actual = get_half_width(wb.fit(x, scale * y).band(targets)) / scale
    assert actual == pytest.approx(expected, rel=1e-5)
