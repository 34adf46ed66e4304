"""λ stays positive for repeated rows, near ties and small samples, and is 0 without noise."""

import numpy as np
import pytest
from cubic_reference import CubicReference

import workbench as wb
from workbench.estimator import SplineRegressor


def fit_anova(x, y, **options):
    return wb.anova("y ~ x", {"x": x, "y": y}, **options)


both_front_ends = pytest.mark.parametrize("fit_model", [wb.fit, fit_anova])
both_criteria = pytest.mark.parametrize("criterion", ["gml", "gcv"])


def draw_sample(seed, row_count=200):
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 1, row_count)
    return x, np.sin(6 * x) + 0.3 * rng.normal(size=row_count), rng


def draw_resample(seed, row_count=200):
    x, y, rng = draw_sample(seed, row_count)
    rows = rng.integers(row_count, size=row_count)
    return x[rows], y[rows], rng


@both_front_ends
@both_criteria
def test_a_bootstrap_resample_is_smoothed(fit_model, criterion):
    for seed in range(5):
        fit = fit_model(*draw_resample(seed)[:2], lam=criterion)
        assert 6 < fit.df < 20
        assert fit.sigma == pytest.approx(0.3, abs=0.07)


@both_front_ends
def test_a_resample_takes_the_interior_mode_of_the_likelihood(fit_model):
    x, y, _ = draw_resample(0)
    expected = CubicReference(x, y).find_local_df("gml", (-9, -3))
    assert fit_model(x, y).df == pytest.approx(expected, rel=1e-4)


@both_front_ends
def test_one_repeated_row_leaves_the_interior_minimum_of_gcv(fit_model):
    x, y, _ = draw_sample(0, 120)
    x, y = np.append(x, x[70]), np.append(y, y[70])
    expected = CubicReference(x, y).find_local_df("gcv", (-10, -4))
    assert fit_model(x, y, lam="gcv").df == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("x_jitter", "y_jitter"), [(1e-9, 0), (1e-4, 0), (0, 1e-4), (1e-6, 1e-6)])
def test_nearly_repeated_rows_give_the_fit_of_repeated_ones(x_jitter, y_jitter):
    for seed in range(10):
        x, y, rng = draw_resample(seed)
        noise = rng.normal(size=(2, len(x)))
        fit = wb.fit(x + x_jitter * noise[0], y + y_jitter * noise[1])
        assert fit.df == pytest.approx(wb.fit(x, y).df, rel=0.02)


@both_front_ends
def test_a_data_set_stacked_five_times_has_the_lam_of_one_copy(fit_model):
    x, y, _ = draw_sample(1, 30)
    expected = CubicReference(x, y).find_local_df("gml", (-10, -2))
    assert fit_model(np.tile(x, 5), np.tile(y, 5)).df == pytest.approx(expected, rel=1e-4)


def test_every_interface_of_fit_smooths_a_resample():
    x, y, _ = draw_resample(2, 60)
    expected = wb.fit(x, y).df
    assert expected < 15
    assert wb.fit(x, y, solver="dense").df == pytest.approx(expected, rel=1e-5)
    assert float(wb.fit(x, y, digits=20).df) == pytest.approx(expected, rel=1e-5)
    assert wb.fit(x, np.column_stack([y, -y])).df == pytest.approx(expected, rel=1e-5)
    assert SplineRegressor().fit(x[:, None], y).df_ == pytest.approx(expected, rel=1e-5)
    assert wb.fit(wb.mean(x, x + 1e-3), y).df == pytest.approx(expected, rel=1e-3)


def test_a_frequency_is_estimated_from_a_resample():
    rng = np.random.default_rng(0)
    x = np.arange(200.0)
    y, rows = np.sin(x / 2) + 0.3 * rng.normal(size=200), rng.integers(200, size=200)
    fit = wb.fit(x[rows], y[rows], "D^2 + w^2")
    assert fit.params["w"] == pytest.approx(0.5, abs=0.003)
    assert fit.sigma == pytest.approx(0.3, abs=0.06)


@pytest.mark.parametrize("repeats_y", [False, True])
def test_gcv_does_not_jump_between_x_that_differ_by_float32_rounding(repeats_y):
    for seed in range(100):
        x, y, rng = draw_sample(seed, 20)
        rows = rng.choice(np.arange(1, 19), 2, replace=False)
        added_y = y[rows] if repeats_y else np.sin(6 * x[rows]) + 0.3 * rng.normal(size=2)
        fit = wb.fit(np.append(x, x[rows].astype(np.float32)), np.append(y, added_y), lam="gcv")
        assert np.abs(fit.predict(np.linspace(0, 1, 400))).max() < 2


@both_front_ends
def test_precise_replicates_keep_their_pure_error(fit_model):
    x = np.repeat(np.linspace(0, 1, 6), 5)
    y = np.repeat([0, 1, 0.2, 0.9, 0.1, 1], 5) + 1e-4 * np.random.default_rng(0).normal(size=30)
    pure_error = np.sqrt(y.reshape(6, 5).var(axis=1, ddof=1).mean())
    assert fit_model(x, y).sigma == pytest.approx(pure_error, rel=1e-3)


@pytest.mark.parametrize("criterion", ["gml", "ubr"])
def test_a_tiny_known_sigma_gives_the_errors_of_interpolation(criterion):
    x = np.linspace(0, 1, 10)
    expected = wb.fit(x, np.sin(6 * x), lam=0).std_error(0.5)
    fit = wb.fit(x, np.sin(6 * x), lam=criterion, sigma=1e-7)
    assert fit.std_error(0.5) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("row_count", "cycles", "sigma"), [(15, 1, 0.05), (15, 2, 0.05), (30, 2, 0.03), (100, 1, 1e-5)]
)
def test_noisy_data_never_have_sigma_zero(row_count, cycles, sigma):
    x = np.linspace(0, 1, row_count)
    noise = sigma * np.random.default_rng(0).normal(size=(row_count, 100))
    y = np.sin(2 * np.pi * cycles * x)[:, None] + noise
    estimates = wb.fit(x, y).sigma
    assert estimates.min() > sigma / 10
    assert np.median(estimates) == pytest.approx(sigma, rel=0.5)
    assert wb.fit(x, y, lam="gcv").sigma.min() > sigma / 100
    assert fit_anova(x, y[:, 0]).sigma == pytest.approx(estimates[0], rel=0.05)


@both_criteria
@pytest.mark.parametrize("row_count", [12, 15, 30, 300])
@pytest.mark.parametrize("function", [np.exp, np.square, lambda x: np.sin(2 * np.pi * x)])
def test_noise_free_data_are_interpolated(criterion, row_count, function):
    x = np.linspace(0, 1, row_count)
    for points in x, np.append(x, x[::3]):
        fit = wb.fit(points, function(points), lam=criterion)
        assert np.abs(fit.residuals).max() < 1e-9
        assert fit.sigma < 1e-9


@both_criteria
@pytest.mark.parametrize("outlier", [1e5, 1e9, 1e12])
def test_a_distant_outlier_leaves_the_fit_of_the_other_points(criterion, outlier):
    x, y, _ = draw_sample(3, 100)
    fit = wb.fit(np.append(x, outlier), np.append(y, 0), lam=criterion)
    assert np.abs(fit.fitted[:-1] - np.sin(6 * x)).mean() < 0.1


def find_global_df(x, y):
    """Return the df at the minimum of the dense GML score."""
    reference, t = CubicReference(x, y), np.arange(-25, 5, 0.1)
    best_t = t[reference.compute_gml(t).argmin()]
    return reference.find_local_df("gml", (best_t - 0.1, best_t + 0.1))


@both_front_ends
@pytest.mark.parametrize("replicated_count", [20, 30])
def test_a_steep_trend_does_not_turn_replicates_into_repeats(fit_model, replicated_count):
    rng = np.random.default_rng(0)
    sites = np.append(np.arange(30), np.tile(np.arange(replicated_count), 2))
    x, y = sites / 29, rng.normal(size=30)[sites] + 0.1 * rng.normal(size=len(sites))
    assert fit_model(x, y + 1e3 * x).df == pytest.approx(find_global_df(x, y), rel=1e-4)


@both_front_ends
def test_rounded_replicates_that_mostly_agree_all_count(fit_model):
    x = np.repeat(np.linspace(0, 1, 20), 2)
    y = np.repeat(np.random.default_rng(0).integers(50, size=20), 2).astype(float)
    y[7] += 1
    assert fit_model(x, y).df == pytest.approx(find_global_df(x, y), rel=1e-4)


@both_front_ends
@pytest.mark.parametrize("means", [[0, 1, 4], [0, 0, 1, 1, 1], [0.1, 0.3, 0.2, 0.6, 0.1]])
def test_discrete_replicates_that_all_agree_are_interpolated(fit_model, means):
    x, y = np.repeat(np.linspace(0, 1, len(means)), 6), np.repeat(means, 6)
    assert np.asarray(fit_model(x, y).fitted) == pytest.approx(y, abs=1e-6)


@both_front_ends
@pytest.mark.parametrize("copy_count", [3, 5, 10])
def test_stacked_copies_with_a_tied_x_are_smoothed(fit_model, copy_count):
    x, y, _ = draw_sample(1, 30)
    x[1] = x[0]
    fit = fit_model(np.tile(x, copy_count), np.tile(y, copy_count))
    assert fit.sigma == pytest.approx(0.3, abs=0.1)


def test_gcv_with_known_sigma_smooths_a_resample():
    x, y, _ = draw_resample(2, 60)
    expected = CubicReference(x, y).find_local_df("gcv", (-9, -3))
    assert wb.fit(x, y, lam="gcv", sigma=0.3).df == pytest.approx(expected, rel=1e-4)
    curves = wb.fit(x, np.column_stack([y, -y]), lam="gcv", sigma=0.3)
    assert curves.df == pytest.approx(expected, rel=1e-4)


def test_a_covariate_that_separates_repeated_rows_stays_identified():
    x, y, _ = draw_resample(2, 60)
    indicator = np.append(np.zeros(60), 1)
    fit = wb.fit(np.append(x, x[0]), np.append(y, y[0]), covariates=indicator)
    assert fit.sigma == pytest.approx(0.3, abs=0.1)
    assert fit.residuals[-1] == pytest.approx(0, abs=1e-9)  # the indicator fits its row exactly
    assert np.isfinite(fit.band()).all()


@both_front_ends
def test_a_large_offset_does_not_hide_noise(fit_model):
    x = np.linspace(0, 1, 15)
    y = np.sin(2 * np.pi * x) + 0.005 * np.random.default_rng(0).normal(size=15)
    assert fit_model(x, y + 1e9).sigma == pytest.approx(0.005, rel=0.7)
