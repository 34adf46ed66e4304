"""Contrasts, integrals and covariances in the linear-time solver."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb

RNG = np.random.default_rng(0)
X = RNG.random(30_000)  # too many for the dense solver
Y = np.sin(2 * np.pi * X) + RNG.normal(size=len(X))
TARGETS = wb.stack(
    wb.value([-0.2, X[2], 0.5, 0.5, 1.3]),
    wb.integral([-0.5, 0.9, 0.2, 0.1], [2.6, 0.3, 0.2, 0.4]),
    wb.mean(0.3, 0.3 + 2.0**-30),
    wb.value(0.1) - wb.derivative(0.8) + 2 * wb.mean(0, 1),
)


@pytest.mark.parametrize("options", [{}, {"period": 1}, {"noise": wb.AR1(0.5)}])
def test_any_targets_agree_with_the_dense_solver(options):
    arguments = np.sort(X[:12]), Y[:12], "D^2", 1e-4
    linear, dense = (
        wb.fit(*arguments, **options),
        wb.fit(*arguments, **options, solver="dense", digits=12),
    )
    for method in ("predict", "std_error", "covariance"):
        expected = getattr(dense, method)(TARGETS).astype(float)
        assert_allclose(getattr(linear, method)(TARGETS), expected, rtol=1e-10, atol=1e-13)
    assert "dense" not in vars(linear._controller)


def test_covariances_are_exact():
    arguments = [0, 1, 3, 4, 6], [1, 5, 2, 2, 0], "D^2", Fraction(1, 7)
    targets = wb.stack(wb.value([-1, 2, 7]), wb.integral([0, 1], [5, 2]))
    linear, dense = (wb.fit(*arguments, solver=s).covariance(targets) for s in ("linear", "dense"))
    assert linear.tolist() == dense.tolist()


def test_least_squares_matches_its_closed_form_for_large_n(monkeypatch):
    monkeypatch.setattr(
        "workbench.solvers.state_space.nonlocal_targets.MAX_OPERATIONS_PER_CALL", 50_000
    )
    fit, ends = wb.fit(X, Y, lam=np.inf), np.linspace(0.01, 2, 700)
    design, rows = np.c_[np.ones(len(X)), X], np.c_[ends, ends**2 / 2]
    covariance = fit.sigma**2 * rows @ np.linalg.inv(design.T @ design) @ rows.T
    areas = wb.integral(0, ends)
    assert_allclose(fit.predict(areas), rows @ np.linalg.lstsq(design, Y)[0], atol=1e-12)
    assert_allclose(fit.std_error(areas), covariance.diagonal() ** 0.5, rtol=1e-10)
    assert_allclose(fit.covariance(areas), covariance, atol=1e-14)


def test_contrast_of_close_points_is_accurate():
    fit, step = wb.fit(X[:50], Y[:50], lam=1e-4), 2.0**-34
    slope = (wb.value(0.5 + step) - wb.value(0.5)) * (1 / step)
    assert fit.std_error(slope) == pytest.approx(fit.std_error(0.5, deriv=1), rel=1e-8)


def test_zero_and_empty_targets():
    fit = wb.fit(X[:50], Y[:50])
    assert (fit.predict(wb.integral(0.3, 0.3)), fit.std_error(wb.integral(0.3, 0.3))) == (0, 0)
    assert fit.draws([], size=3).shape == (3, 0)
    assert [limit.size for limit in fit.band([], simultaneous=True)] == [0, 0]
