"""Integrals under covariances with breakpoints off the diagonal, against mpmath's quadrature."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy

import workbench as wb
from workbench.core.arithmetic import FLOAT64
from workbench.core.errors import InputError

TRIANGULAR = "Max(0, 1 - abs(s - t)/0.3)"
WENDLAND = "Max(0, 1 - abs(s - t)/0.3)^4*(1 + 4*abs(s - t)/0.3)"
DISTANCE = abs(wb.s - wb.t) * 10 / 3
# Each formula with its value at a distance of h ranges, for h < 1.
COVARIANCES = {
    "triangular": (TRIANGULAR, lambda h: 1 - h),
    "wendland": (WENDLAND, lambda h: (1 - h) ** 4 * (1 + 4 * h)),
    "askey": (TRIANGULAR + "^(3/2)", lambda h: (1 - h) ** 1.5),
    "tapered": (TRIANGULAR + "*exp(-((s - t)/0.3)^2)", lambda h: (1 - h) * mpmath.exp(-(h**2))),
    "spherical with nugget": (
        sympy.Piecewise(
            (2, sympy.Eq(wb.s, wb.t)),
            (1 - 3 * DISTANCE / 2 + DISTANCE**3 / 2, DISTANCE < 1),
            (0, True),
        ),
        lambda h: 1 - 1.5 * h + h**3 / 2,
    ),
}


def compute_gram(covariance, left, right):
    return wb.kriging(covariance).compute_gram(left, right, {}, FLOAT64)


def integrate_reference(profile, lag, order):
    """The primitive of the given `order` of the covariance, which is zero at lag 0."""
    radius, distance = mpmath.mpf(3) / 10, abs(mpmath.mpf(lag))
    integral = mpmath.quad(
        lambda u: profile(u / radius) * (distance - u) ** (order - 1), [0, min(distance, radius)]
    )
    return mpmath.re(integral) * mpmath.sign(lag) ** order


def integrate_rectangle(profile, a, b, c, d):
    corners = (d - a, 1), (c - b, 1), (d - b, -1), (c - a, -1)
    return sum(sign * integrate_reference(profile, lag, 2) for lag, sign in corners)


@pytest.mark.parametrize("name", COVARIANCES)
def test_gram_entries_match_the_primitives(name):
    formula, profile = COVARIANCES[name]
    limits, points = [(0.125, 0.875), (0.25, 0.375)], [0.0625, 0.5, 2]
    integrals = wb.integral(*np.transpose(limits))
    expected = [
        [
            integrate_reference(profile, d - point, 1) - integrate_reference(profile, c - point, 1)
            for c, d in limits
        ]
        for point in points
    ] + [[integrate_rectangle(profile, *row, *column) for column in limits] for row in limits]
    actual = compute_gram(formula, wb.stack(wb.value(points), integrals), integrals)
    assert actual == pytest.approx(np.array(expected, float), abs=1e-13)


def test_derivative_against_integral_is_a_difference_of_covariances():
    points, profile = np.array([0.1, 0.3, 0.6]), COVARIANCES["wendland"][1]
    lower, upper = (profile(np.minimum(abs(points - end) / 0.3, 1)) for end in (0.2, 0.5))
    actual = compute_gram(WENDLAND, wb.derivative(points), wb.integral(0.2, 0.5))
    assert actual.ravel() == pytest.approx(lower - upper, abs=1e-13)


def test_smooth_terms_add_to_piecewise_terms():
    actual = compute_gram(TRIANGULAR + " + s*t", wb.integral(0, 1), wb.integral(0, 1))
    assert actual.item() == pytest.approx(0.3 - 0.3**2 / 3 + 1 / 4, abs=1e-14)


def test_short_means_equal_point_values():
    means = wb.mean([0.4, 0.6], [0.4 + 1e-12, 0.6 + 1e-12])
    actual = compute_gram(TRIANGULAR, means, means)
    assert actual == pytest.approx(np.array([[1, 1 / 3], [1 / 3, 1]]), abs=1e-10)


@pytest.mark.parametrize(("digits", "tolerance"), [(None, 1e-12), (40, 1e-38)])
@pytest.mark.parametrize("origin", [0, 1000])
def test_fit_to_integrals_solves_the_kriging_system(digits, tolerance, origin):
    limits, y = [(0, 0.25), (0.25, 0.375), (0.5, 1)], [1, 3, 2]
    observations = wb.integral(*np.transpose(limits) + origin)
    space = wb.kriging(TRIANGULAR, basis=())
    fit = wb.fit(observations, y, space, lam=Fraction(1, 96), digits=digits)
    with mpmath.workdps(45):
        *gram, target = (
            [integrate_rectangle(lambda h: 1 - h, *row, *column) for column in limits]
            for row in [*limits, (0.125, 0.75)]
        )
        expected = mpmath.fdot(target, mpmath.lu_solve(mpmath.matrix(gram) + mpmath.eye(3) / 32, y))
        assert abs(fit.predict(wb.integral(origin + 0.125, origin + 0.75)) - expected) < tolerance


def test_weighted_integral_within_the_range():
    actual = compute_gram(TRIANGULAR, wb.value(0), wb.integral(0, 0.25, "x"))
    assert actual.item() == pytest.approx(0.25**2 / 2 - 0.25**3 / 0.9, abs=1e-15)


@pytest.mark.parametrize(
    ("covariance", "weight"), [(TRIANGULAR, "x"), (f"(1 + s*t)*{TRIANGULAR}", None)]
)
def test_unsupported_breakpoints_are_rejected(covariance, weight):
    with pytest.raises(InputError, match="breakpoint off the diagonal"):
        compute_gram(covariance, wb.value(0.5), wb.integral(0, 1, weight))


def test_estimated_range_is_not_restricted_to_the_supported_values():
    edges = np.linspace(0, 1, 9)
    observations = wb.integral(edges[:-1], edges[1:], "20 + x")
    with pytest.raises(InputError, match="breakpoint off the diagonal"):
        wb.fit(observations, np.sin(7 * edges[1:]), wb.kriging("Max(0, 1 - abs(s - t)/r)"))
