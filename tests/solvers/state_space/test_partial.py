"""Covariates in the linear-time solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench.solvers.state_space.solver import MarkovSolver


def generate_data(n, count):
    rng = np.random.default_rng(n)
    x = rng.random(n)
    z = np.c_[x > 0.5, rng.normal(size=(n, count - 1))]
    return x, np.sin(6 * x) + z.sum(axis=1) + 0.3 * rng.normal(size=n), z


@pytest.mark.parametrize("lam", ["gml", "gcv"])
def test_many_covariates_agree_with_the_dense_solver(lam):
    x, y, z = generate_data(200, 70)
    linear, dense = (wb.fit(x, y, lam=lam, covariates=z, solver=s) for s in (None, "dense"))
    assert linear.solver == "linear"
    assert linear.lam == pytest.approx(dense.lam, rel=1e-6)
    for get_result in (
        lambda fit: [*fit.effects.values()],
        lambda fit: fit.leverage,
        lambda fit: fit.std_error([0.2, 2], covariates=z[:2]),
    ):
        assert_allclose(get_result(linear), get_result(dense), rtol=1e-6)


@pytest.mark.parametrize("lam", ["gml", "gcv"])
def test_sketch_is_used_and_preserves_the_fit(lam, monkeypatch):
    x, y, z = generate_data(20_000, 3)
    weights, evaluated_alphas, profile = 1 + x, [], MarkovSolver.compute_profile

    def record_profile(self, alpha, slopes):
        evaluated_alphas.extend(alpha if len(self.layout.x) == len(x) else [])
        return profile(self, alpha, slopes)

    monkeypatch.setattr(MarkovSolver, "compute_profile", record_profile)
    sketched = wb.fit(x, y, lam=lam, weights=weights, covariates=z)
    assert len(evaluated_alphas) == 16
    monkeypatch.setattr(MarkovSolver, "build_sketch", lambda self: None)
    reference = wb.fit(x, y, lam=lam, weights=weights, covariates=z)
    assert sketched.df == pytest.approx(reference.df, rel=1e-5)


def test_batched_sweep_equals_a_single_sweep(monkeypatch):
    x, y, z = generate_data(50, 2)
    reference = wb.fit(x, y, covariates=z, period=1)
    monkeypatch.setattr("workbench.solvers.state_space.chain.MAX_OPERATIONS_PER_CALL", 100)
    assert wb.fit(x, y, covariates=z, period=1).effects == reference.effects


def test_effects_determined_by_two_close_points_are_accurate():
    x = np.sort(np.append(np.linspace(0, 1, 12), 3 / 11 + 1e-9))
    arguments = {"x": x, "y": np.sin(5 * x) + np.cos(1e9 * x), "covariates": x**3}
    fit, exact = (wb.fit(**arguments, penalty="D", lam=1e-14, digits=d) for d in (None, "exact"))
    assert fit.effects["z0"].estimate == pytest.approx(exact.effects["z0"].estimate, rel=1e-10)


@pytest.mark.parametrize("lam", ["gml", 0, 1e-3])
def test_covariate_in_a_trigonometric_null_space_is_named(lam):
    x, y, z = generate_data(50, 2)
    with pytest.raises(wb.WorkbenchError, match="'wave' is linearly dependent"):
        wb.fit(x, y, "D^2 + 9", lam, covariates={"dose": z[:, 1], "wave": np.cos(3 * x + 1)})
