import numpy as np
import pytest
from scipy.optimize import minimize

from workbench.solvers.spectral.shrinkage import (
    ThresholdSearch,
    compute_min_residual_df,
    estimate_level_variances,
    replace_with_residuals,
)


def apply_rule(gamma, c):
    return np.maximum(1 - c / gamma**2, 0) * gamma


def compute_rss_and_residual_df(gamma, c):
    divergence = (1 + c / gamma**2)[gamma**2 > c].sum()
    return ((gamma - apply_rule(gamma, c)) ** 2).sum(), len(gamma) - divergence


def draw_sparse_coefficients(n, rows=1, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, n)) * np.where(rng.random((rows, n)) < 0.1, 12, 1)


@pytest.mark.parametrize("n", [2, 3, 15, 16, 100, 700])
def test_selected_constant_minimizes_gcv(n):
    gammas = draw_sparse_coefficients(n, rows=4)
    for gamma, selected, sigma in zip(gammas, *ThresholdSearch(gammas).minimize_gcv(), strict=True):
        candidates = np.concatenate([gamma**2, np.geomspace(1e-4, 1e4, 500)])
        rss, residual_df = np.transpose([compute_rss_and_residual_df(gamma, c) for c in candidates])
        is_allowed = residual_df >= compute_min_residual_df(n)
        best = (rss[is_allowed] / residual_df[is_allowed] ** 2).min()
        at_selected = compute_rss_and_residual_df(gamma, selected)
        assert at_selected[0] / at_selected[1] ** 2 == pytest.approx(best, rel=1e-12)
        assert sigma**2 == pytest.approx(at_selected[0] / at_selected[1], rel=1e-12)


def test_constant_minimizes_stein_risk_for_known_sigma():
    gammas, sigmas = draw_sparse_coefficients(400, rows=3), np.array([1, 0.5, 1e-9])
    for gamma, sigma, selected in zip(
        gammas, sigmas, ThresholdSearch(gammas).minimize_risk(sigmas), strict=True
    ):
        candidates = np.append(0, gamma**2)
        rss, residual_df = np.transpose([compute_rss_and_residual_df(gamma, c) for c in candidates])
        assert selected == candidates[np.argmin(rss - 2 * sigma**2 * residual_df)]


def test_min_residual_df_excludes_spurious_minima():
    gammas = draw_sparse_coefficients(1000, rows=200)
    smallest = np.sort(gammas**2)[:, 0]
    scores = [
        [
            rss / residual_df**2
            for rss, residual_df in (compute_rss_and_residual_df(gamma, c) for c in pair)
        ]
        for gamma, *pair in zip(
            gammas, smallest, ThresholdSearch(gammas).minimize_gcv()[0], strict=True
        )
    ]
    assert np.mean(np.less(*np.transpose(scores))) > 0.5  # unconstrained GCV would select these
    assert ThresholdSearch(gammas).minimize_gcv()[0].min() > 0.3


def test_zero_threshold_gives_zero_residuals():
    removed = np.array([[3, 0, -0.5]])
    assert replace_with_residuals(removed, 0, np.zeros(1)) == 0
    assert (removed == 0).all()


def test_level_variances_maximize_likelihood():
    counts = np.array([8, 16, 32, 64])
    squares = counts * np.array([9, 0.7, 3, 1.2])

    def compute_deviance(p):
        total = np.append(p[:3], 0) + p[3]
        return counts @ np.log(total) + (squares / total).sum()

    best = minimize(
        compute_deviance, np.ones(4), bounds=[(0, None)] * 3 + [(0.1, None)], tol=1e-14
    ).x
    variances, noise = estimate_level_variances(squares, counts)
    assert [*variances[:3], noise] == pytest.approx(best, abs=1e-4)
