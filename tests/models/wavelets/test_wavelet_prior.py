"""The wavelet prior as a space for `wb.fit`."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.integrate import quad

import workbench as wb

RNG = np.random.default_rng(0)
X = RNG.uniform(2, 5, 60)
Y = np.sin(2 * X) + 0.1 * RNG.normal(size=60)


@pytest.mark.parametrize("name", ["haar", "db2", "sym8"])
@pytest.mark.parametrize("n", [64, 75])
def test_regular_design_matches_linear_shrinkage(name, n):
    x = (np.arange(n) + 0.5) / n
    y = np.sin(20 * x) + 0.3 * RNG.normal(size=n)
    fast = wb.shrink(y, name, "blup", levels=4, smoothness=1.25)
    prior = wb.wavelet(name, 1.25, resolution=n, levels=4)
    dense = wb.fit(x, y, prior, lam=fast.lam)
    assert np.abs(dense.fitted - fast.fitted).max() < 1e-10
    assert dense.df == pytest.approx(fast.df)
    assert np.allclose(dense.std_error(x) / dense.sigma, fast.std_error() / fast.sigma)
    assert wb.fit(x, y, prior).lam == pytest.approx(fast.lam, rel=1e-4)


def test_exact_haar_fit_equals_linear_shrinkage():
    x, y = ([Fraction(k**p % 11, 11) for k in range(11)] for p in (1, 3))
    fast = wb.shrink(y, "haar", "blup", levels=2, smoothness=1, lam=Fraction(2, 7))
    prior = wb.wavelet("haar", 1, resolution=11, levels=2)
    assert list(wb.fit(x, y, prior, lam=Fraction(2, 7), digits="exact").fitted) == list(fast.fitted)


def test_irregular_design_matches_penalised_haar_regression():
    def build_design(x):
        u = [(x[:, None] - 2) / 3 * 2**level - np.arange(2**level) for level in range(4)]
        signs = [((v >= 0) & (v < 1)) * np.sign(0.5 - v) * v.shape[1] ** 0.5 for v in u]
        return np.column_stack([np.ones(len(x)), *signs])

    variances, new = np.array([2, 1, 0.3, 0.01]), np.linspace(2.01, 4.99, 10)
    penalty = np.diag([0, *np.repeat(1 / variances, [1, 2, 4, 8])])
    theta = np.linalg.solve(
        build_design(X).T @ build_design(X) + 60 * 0.02 * penalty, Y @ build_design(X)
    )
    prior = wb.wavelet("haar", domain=(2, 5), resolution=16, variances=variances)
    assert (
        np.abs(wb.fit(X, Y, prior, lam=0.02).predict(new) - build_design(new) @ theta).max() < 1e-12
    )


def test_functionals_of_a_cubic_in_the_fixed_effects_are_reproduced():
    f = np.polynomial.Polynomial([1, -2, 0.5, 0.3])
    observations = wb.stack(
        wb.value(X[:5]),
        wb.derivative(X[5:8]),
        wb.derivative(X[8], order=2),
        wb.mean(2.2, 4),
        wb.convolution("exp(-abs(x))", 3),
    )
    weighted = quad(lambda u: np.exp(-abs(3 - u)) * f(u), 2, 5, points=[3])[0]
    mean = (f.integ()(4) - f.integ()(2.2)) / 1.8
    y = [*f(X[:5]), *f.deriv()(X[5:8]), f.deriv(2)(X[8]), mean, weighted]
    fit = wb.fit(observations, y, wb.wavelet(domain=(2, 5), resolution=64, levels=4), lam=1e-3)
    assert np.abs(fit.predict([2, 3.3, 5]) - f(np.array([2, 3.3, 5]))).max() < 1e-8


@pytest.mark.parametrize("name", ["haar", "db3"])
def test_integral_matches_quadrature_of_predictions(name):
    fit = wb.fit(X, Y, wb.wavelet(name, domain=(2, 5), resolution=12), lam=1e-4)
    knots = np.linspace(2, 5, 25)[3:-3]
    expected = quad(lambda u: u * fit.predict(u), 2.3, 4.7, points=knots, limit=99)[0]
    assert fit.predict(wb.integral(2.3, 4.7, weight=wb.x)) == pytest.approx(expected, abs=1e-10)


def test_more_digits_agree_with_float64():
    prior = wb.wavelet("db4", 1.3, domain=(2, 5), resolution=32)
    rounded, precise = (wb.fit(X[:20], Y[:20], prior, lam=1e-4, digits=d) for d in (None, 30))
    assert np.abs(precise.fitted.astype(float) - rounded.fitted).max() < 1e-12


def test_smoothness_is_estimated():
    x, prior = (np.arange(256) + 0.5) / 256, wb.wavelet("db4", "estimate", resolution=256)
    sizes = prior.wavelets.spread([0, *2.0 ** (-1.5 * np.arange(8))])
    rng = np.random.default_rng(1)
    y = prior.wavelets.synthesise(sizes * rng.normal(size=256)) + 1e-3 * rng.normal(size=256)
    assert wb.fit(x, y, prior).params["smoothness"] == pytest.approx(1.5, abs=0.25)


def test_many_targets_are_evaluated_in_batches(monkeypatch):
    fit = wb.fit(X, Y, wb.wavelet(domain=(2, 5), resolution=64, levels=3), lam=1e-4)
    monkeypatch.setattr("workbench.kernels.wavelet_prior._MAX_WEIGHTS", 64 * 7)
    assert np.abs(fit.predict(X[::-1]) - fit.fitted[::-1]).max() < 1e-10


def test_domain_accepts_dates():
    days = np.datetime64("2020-01-01") + np.arange(60)
    dated = wb.fit(days, Y, wb.wavelet(domain=days[[0, -1]], resolution=64), lam=1e-4)
    numeric = wb.fit(np.arange(60) / 59, Y, wb.wavelet(resolution=64), lam=1e-4)
    assert np.abs(dated.fitted - numeric.fitted).max() < 1e-9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.fit(X, Y, wb.wavelet()), "outside the wavelets' domain"),
        (lambda: wb.fit(X / 5, Y, wb.wavelet("haar")).predict(0.5, deriv=1), "no derivative"),
        (lambda: wb.fit(X / 5, Y, wb.wavelet(resolution=8), 1, digits="exact"), "not rational"),
        (lambda: wb.wavelet("bior4.4"), "not orthogonal"),
        (lambda: wb.wavelet(domain=(1, 0)), "rising order"),
        (lambda: wb.wavelet(resolution=10**6), "resolution must"),
        (lambda: wb.wavelet(smoothness=-1), "smoothness must"),
        (lambda: wb.wavelet(smoothness=1, variances=[1]), "not both"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call()
