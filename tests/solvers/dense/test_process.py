"""Gram entries of integrals, against mpmath's quadrature and against exact answers."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy

import workbench as wb
from workbench.core.arithmetic import EXACT, FLOAT64, Arithmetic
from workbench.core.errors import ConvergenceError, InputError
from workbench.kernels.process import Process

s, t, x = wb.s, wb.t, wb.x
CUBIC = Process(s**2 * (3 * t - s) / 6, (sympy.S.One, x))
DECAY = Process(sympy.exp(3 * (s - t)), (sympy.cos(x),))
HALF = Fraction(1, 2)

# Each case is a weight, its mpmath equivalent, and its breakpoints.
WEIGHTS = [
    ("exp(-200*x^2)", lambda z: mpmath.exp(-200 * z * z), [-0.2, 0, 0.2]),
    ("exp(-5*abs(x))", lambda z: mpmath.exp(-5 * abs(z)), [0]),
    (sympy.Max(0, 1 - 8 * abs(x)), lambda z: max(0, 1 - 8 * abs(z)), [-0.125, 0, 0.125]),
    (sympy.Heaviside(x) * sympy.exp(-x), lambda z: mpmath.exp(-z) * (z > 0), [0]),
    ("sin(40*x)", lambda z: mpmath.sin(40 * z), [-0.2, 0, 0.2]),
]
FUNCTIONS = [
    (lambda z: np.exp(-1e6 * z * z), lambda z: mpmath.exp(-1e6 * z * z), [-0.007, 0, 0.007]),
    (
        lambda z: math.cos(z) if abs(z) < 0.1 else 0,
        lambda z: mpmath.cos(z) * (abs(z) < 0.1),
        [-0.1, 0.1],
    ),
]


def integrate_unit_interval(function, *breaks):
    return mpmath.quad(function, sorted({0, 1, *(b for b in breaks if 0 < b < 1)}))


@pytest.mark.parametrize(
    ("given", "weight", "breaks", "digits"),
    [(*case, None) for case in WEIGHTS + FUNCTIONS] + [(*case, 40) for case in WEIGHTS],
)
def test_convolutions_against_points(given, weight, breaks, digits):
    centres, points, arithmetic = [0.0625, 0.625], [0.5625, 0.625, 1.5], Arithmetic(digits)
    blurred = wb.convolution(given, centres, over=(0, 1))
    with arithmetic.use_precision():
        cross = arithmetic.to_public(DECAY.compute_gram(blurred, wb.value(points), {}, arithmetic))
        basis = arithmetic.to_public(DECAY.evaluate_null_basis(blurred, {}, arithmetic))
    functions = [*(lambda u, p=p: mpmath.exp(-3 * abs(u - p)) for p in points), mpmath.cos]
    with mpmath.workdps((digits or 16) + 4):
        for at, row in zip(centres, np.hstack([cross, basis]), strict=True):
            breakpoints = [mpmath.mpf(at) - b for b in breaks] + points
            expected = [
                integrate_unit_interval(lambda u, f=f, at=at: weight(at - u) * f(u), *breakpoints)
                for f in functions
            ]
            assert max(abs(row - expected)) < 10.0 ** (3 - (digits or 16)) * max(map(abs, expected))


@pytest.mark.parametrize("digits", [None, 40])
def test_quadrature_matches_exact_double_integrals(digits):
    ends = (
        [0, Fraction(1, 4), Fraction(3, 8)],
        [1, Fraction(3, 4), Fraction(3, 8) + Fraction(1, 2**20)],
    )
    functionals = wb.stack(
        wb.integral(*ends, weight=1 - x**3),
        wb.mean(*ends),
        wb.convolution(x**2, [HALF, 2], over=(0, 1)),
        wb.value(HALF) - wb.derivative(Fraction(1, 4)),
    )
    exact, arithmetic = CUBIC.compute_gram(functionals, functionals, {}, EXACT), Arithmetic(digits)
    with arithmetic.use_precision():
        error = CUBIC.compute_gram(functionals, functionals, {}, arithmetic) - arithmetic.to_array(
            exact
        )
    assert abs(error).max() < (1e-14 if digits is None else 1e-27)


def test_exact_integrals_match_sympy():
    left, right = wb.integral(0, 1, weight=x), wb.integral(HALF, 2)
    lower, upper = CUBIC.kernel, CUBIC.kernel.xreplace({s: t, t: s})
    inner = sympy.integrate(s * lower, (s, 0, t)) + sympy.integrate(s * upper, (s, t, 1))
    expected = sympy.integrate(inner, (t, HALF, 1)) + sympy.integrate(
        s * lower, (s, 0, 1), (t, 1, 2)
    )
    assert CUBIC.compute_gram(left, right, {}, EXACT)[0, 0] == Fraction(expected.p, expected.q)


@pytest.mark.parametrize(("digits", "tolerance"), [(None, 1e-14), (40, 1e-37)])
def test_exponential_double_integrals(digits, tolerance):
    """∫∫ e^(as) e^(−3|s − t|) e^(bt) over the unit square has a closed form."""
    functionals = wb.stack(wb.integral(0, 1), *(wb.integral(0, 1, f"exp({a}*x)") for a in (1, 7)))
    with (arithmetic := Arithmetic(digits)).use_precision():
        actual = arithmetic.to_public(DECAY.compute_gram(functionals, functionals, {}, arithmetic))

    def integrate_exponential(rate):
        return mpmath.expm1(rate) / rate if rate else mpmath.mpf(1)

    def integrate_triangle(a, b):
        return (integrate_exponential(a + b) - integrate_exponential(b - 3)) / (a + 3)

    with mpmath.workdps(50):
        expected = [
            [integrate_triangle(a, b) + integrate_triangle(b, a) for b in (0, 1, 7)]
            for a in (0, 1, 7)
        ]
        assert abs(actual / np.array(expected) - 1).max() < tolerance


@pytest.mark.parametrize(
    ("functional", "mass", "moment"),
    [
        (wb.integral(0, 1, "1/sqrt(x)"), 2, 2 / 3),
        (wb.integral(0, 1, "x^(-3/4)"), 4, 4 / 5),
        (wb.integral(0, 1, "1/sqrt(x - x^2)"), np.pi, np.pi / 2),
        (wb.integral(1, 0, "log(1 - x)"), 1, 3 / 4),
        (wb.integral(Fraction(-2, 3), Fraction(4, 3), "1/sqrt(abs(x - 1/3))"), 4, 4 / 3),
        (wb.convolution("1/sqrt(1 - x^2)", 3, over=(2, 4)), np.pi, 3 * np.pi),
    ],
    ids=range(6),
)
def test_a_singular_weight(functional, mass, moment):
    assert CUBIC.evaluate_null_basis(functional, {}, FLOAT64)[0] == pytest.approx(
        [mass, moment], rel=1e-12
    )


def test_a_weight_that_is_an_unhashable_function():
    actual = CUBIC.evaluate_null_basis(wb.integral(0, 1, np.poly1d([3, 0, 0])), {}, FLOAT64)
    assert actual[0] == pytest.approx([1, 3 / 4], rel=1e-14)


def test_interval_shorter_than_an_ulp_preserves_its_mass():
    actual = CUBIC.evaluate_null_basis(wb.mean(HALF, HALF + Fraction(1, 10**20)), {}, FLOAT64)
    assert actual[0] == pytest.approx([1, 0.5], rel=1e-14)


def test_a_steep_kernel_far_from_zero():
    steep = Process(sympy.exp(500 * (s - t)), ())
    actual = steep.compute_gram(wb.value(0.75), wb.integral(0, 1, "x"), {}, FLOAT64)
    assert actual[0, 0] == pytest.approx(0.75 * 2 / 500, rel=1e-12)


def test_too_many_poles_are_rejected():
    with pytest.raises(ConvergenceError, match="too many kinks or poles"):
        CUBIC.evaluate_null_basis(
            wb.convolution("1/sqrt(abs(x))", np.arange(400), (0, 400)), {}, FLOAT64
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.convolution(None, 0), "formula in x or a function"),
        (lambda: wb.integral(0, 1, [1, 2]), "formula in x or a function"),
        (lambda: wb.convolution("x", 0, over=3), "two limits"),
        (lambda: wb.convolution("x", 0, over=(0, 1, 2)), "two limits"),
    ],
)
def test_invalid_functionals_are_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_weight_whose_formula_cancels():
    actual = CUBIC.evaluate_null_basis(wb.integral(0, 1, "(1 - cos(x/10^6))*10^12"), {}, FLOAT64)
    assert actual[0] == pytest.approx([1 / 6, 1 / 8], rel=1e-12)


def test_deconvolution_reproduces_the_null_space():
    at = np.linspace(0, 1, 30)
    nodes, weights = np.polynomial.legendre.leggauss(80)
    u = (nodes + 1) / 2
    y = np.exp(-50 * (at[:, None] - u) ** 2) @ ((2 - 3 * u) * weights / 2)
    fit = wb.fit(wb.convolution(lambda z: np.exp(-50 * z**2), at), y, lam=1e-6)
    assert fit.predict(at) == pytest.approx(2 - 3 * at, abs=1e-9)


@pytest.mark.parametrize(
    ("weight", "digits", "error", "message"),
    [
        ("1/x", None, ConvergenceError, "not integrable"),
        ("log(x - 1/2)", None, InputError, "not a finite number"),
        ("a*x", None, InputError, "x alone"),
        (np.exp, 70, InputError, "formula in wb.x"),
    ],
)
def test_invalid_weights_are_rejected(weight, digits, error, message):
    with pytest.raises(error, match=message):
        CUBIC.evaluate_null_basis(wb.integral(0, 1, weight), {}, Arithmetic(digits))
