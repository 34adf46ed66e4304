"""Kriging against the standard bordered system, solved in mpmath."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy

import workbench as wb
from workbench.core.errors import InputError

s, t = wb.s, wb.t
RNG = np.random.default_rng(2)
X = RNG.uniform(0.1, 1, 10)
Y = np.cos(5 * X) + 0.1 * RNG.normal(size=10)
NEW = [0.05, X[3], 1.4]


def solve_bordered_system(covariance, basis, alpha):
    """Yield the prediction at each of NEW, and its mean squared error over σ²."""
    x, n = [mpmath.mpf(u) for u in X], len(X)
    system = mpmath.zeros(n + len(basis))
    for i, u in enumerate(x):
        for j, entry in enumerate([covariance(u, v) / alpha for v in x] + [f(u) for f in basis]):
            system[i, j] = system[j, i] = entry + (i == j)
    for u in map(mpmath.mpf, NEW):
        rhs = [covariance(u, v) / alpha for v in x] + [f(u) for f in basis]
        solution = mpmath.lu_solve(system, rhs)
        yield mpmath.fdot(solution[:n], Y), covariance(u, u) / alpha - mpmath.fdot(solution, rhs)


@pytest.mark.parametrize(("digits", "tolerance"), [(None, 1e-8), (50, 1e-48)])
@pytest.mark.parametrize(
    ("formula", "covariance", "basis"),
    [
        ("exp(-3*abs(s - t))", lambda u, v: mpmath.exp(-3 * abs(u - v)), ["1"]),
        ("exp(-8*(s - t)^2)", lambda u, v: mpmath.exp(-8 * (u - v) ** 2), []),
        (sympy.Min(s, t), min, ["1", "log(x)"]),
        ("-sqrt(abs(s - t))", lambda u, v: -mpmath.sqrt(abs(u - v)), ["1", "x"]),
        ("sin(9*(s - t))/(s - t)", lambda u, v: 9 * mpmath.sinc(9 * (u - v)), ["1"]),
        ("s*t", lambda u, v: u * v, ["1"]),
        (sympy.Max(0, 1 - 4 * abs(s - t)), lambda u, v: max(0, 1 - 4 * abs(u - v)), ["1"]),
        (
            sympy.Piecewise((s * (2 - t), s < t), (t * (2 - s), True)),
            lambda u, v: min(u, v) * (2 - max(u, v)),
            ["sin(x)"],
        ),
        (
            s * t + sympy.Piecewise((1, sympy.Eq(s, t)), (0, True)),
            lambda u, v: u * v + (u == v),
            ["1"],
        ),
    ],
)
def test_universal_kriging(formula, covariance, basis, digits, tolerance):
    space = wb.kriging(formula, basis)
    fit = wb.fit(X, Y, space, lam=2.0**-10, sigma=1, digits=digits)
    functions = [sympy.lambdify(wb.x, f, "mpmath") for f in space.null_basis]
    with mpmath.workdps(70):
        means, variances = np.array(
            list(solve_bordered_system(covariance, functions, mpmath.mpf(10) / 1024))
        ).T
        assert max(abs(fit.predict(NEW) - means)) < tolerance
        assert max(abs(fit.std_error(NEW) ** 2 / variances - 1)) < tolerance


def test_brownian_motion_is_the_linear_spline():
    ends = [Fraction(k * k + 1, 9) for k in range(7)]
    observations, y = wb.mean(ends[:-1], ends[1:]), [3, 1, 4, 1, 5, 9]
    spline = wb.fit(observations, y, "D", Fraction(1, 7))
    kriged = wb.fit(observations, y, wb.kriging(sympy.Min(s, t)), Fraction(1, 7), digits="exact")
    assert list(kriged.fitted) == list(spline.fitted)


def test_cubic_covariance_accepts_derivatives_and_integrals():
    observations = wb.stack(wb.value(X[:4]), wb.derivative(X[4:7]), wb.integral(0, X[7:]))
    spline = wb.fit(observations, Y)
    kriged = wb.fit(observations, Y, wb.kriging("abs(s - t)^3/12", [1, "x"]))
    assert kriged.predict(NEW) == pytest.approx(spline.predict(NEW), rel=1e-6)


def test_a_basis_far_from_the_origin():
    x = (X * 1000).round()
    space = wb.kriging("exp(-abs(s - t)/200)", [1, "x", "x^2"])
    far, near = wb.fit(x + 1.7e9, Y, space, 0.01), wb.fit(x, Y, space, 0.01)
    assert far.fitted == pytest.approx(near.fitted, abs=1e-10)
    assert far.d[2] == pytest.approx(near.d[2], rel=1e-8)


def test_a_range_is_estimated():
    x = np.linspace(0, 30, 90)
    noise = np.random.default_rng(3).normal(size=(2, 90))
    covariance = np.exp(-((x[:, None] - x) ** 2) / 4) + 1e-12 * np.eye(90)
    y = np.linalg.cholesky(covariance) @ noise[0] + 0.1 * noise[1]
    low, high = wb.fit(x, y, wb.kriging("exp(-(s - t)^2/r^2)")).interval("r")
    assert 1 < low < 2 < high < 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.kriging("exp(s - t)"), "symmetric"),
        (lambda: wb.kriging("exp(-x^2)"), "in s and t"),
        (lambda: wb.kriging("s*t", ["t"]), "formula in x"),
        (lambda: wb.fit(X, Y, wb.kriging("abs(s - t)")), "no covariance"),
        (lambda: wb.fit(X, Y, wb.kriging("1/abs(s - t)")), "no finite value"),
        (lambda: wb.fit(X, Y, wb.kriging("s*t", ["1", "2"])), "do not determine"),
        (lambda: wb.fit(X, Y, wb.kriging("exp(-abs(s - t))")).predict(1, 1), "not a bounded"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()
