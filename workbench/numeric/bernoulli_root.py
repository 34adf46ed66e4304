"""An explicit square root of the Bernoulli kernel of Dᵐ on [0, 1], for unevenly spread points.

The process is the m-fold integral of white noise, less the polynomial that gives it and its first
m − 1 derivatives a mean of zero. The noise is expanded in Legendre polynomials of degree up to m
between knots. No kernel entry is formed, so relative variances down to ε² survive, not only to ε.
With `deriv` < m, each function describes that derivative of the process, on the same expansion.
"""

from functools import cache
from math import comb, factorial

import numpy as np
from numpy.polynomial import Legendre, Polynomial
from scipy.interpolate import PPoly

from workbench.core.inputs import Array


def evaluate_kernel_root(points: Array, knots: Array, order: int, deriv: int = 0) -> Array:
    """Return Z, with `order` + 1 columns for each interval of `knots`, which run from 0 to 1."""
    widths, size = np.diff(knots), order + 1
    indices = np.arange(len(widths))
    coefficients = np.zeros((size, len(widths) + 2, len(widths), size))
    scales = widths[:, None] ** -(np.arange(size)[:, None, None] + 0.5)
    coefficients[::-1, indices + 1, indices] = _compute_legendre_table(order)[:, None] * scales
    # The outer two intervals have no noise, so Z continues as a polynomial beyond the domain.
    integral = PPoly(coefficients.reshape(size, len(widths) + 2, -1), np.r_[-1, knots, 2])
    integral = integral.antiderivative(size)
    bernoulli, values = Polynomial([1.0]), []
    for _ in range(order):
        values.append(bernoulli.deriv(deriv)(points))
        bernoulli = bernoulli.integ()
        bernoulli -= bernoulli.integ()(1)
    means = np.array([integral(1, derivative) for derivative in range(order)])
    root = integral(points, 1 + deriv)
    root -= np.transpose(values) @ means
    return root


def compute_remainder(points: Array, knots: Array, order: int, deriv: int = 0) -> Array:
    """Return the diagonal of K − ZZ', which is 0 at the knots."""
    offset, width, explained = _expand_at_nearest_knot(points, knots, order, deriv)[1:]
    order -= deriv
    variance = abs(offset) ** (2 * order - 1) / ((2 * order - 1) * factorial(order - 1) ** 2)
    return (variance - width ** (2 * order - 1) * (explained**2).sum(axis=0)).clip(0)


def compute_remainder_matrix(points: Array, knots: Array, order: int, deriv: int = 0) -> Array:
    """Return K − ZZ', which is 0 between different intervals of `knots`."""
    nearest, offset, width, explained = _expand_at_nearest_knot(points, knots, order, deriv)
    order -= deriv
    is_reflected = offset < 0
    # Reflection changes the signs of the odd Legendre polynomials, and of each integral.
    explained[:, is_reflected] *= (-1) ** (np.arange(len(explained)) + order)[:, None]
    explained *= width ** (order - 0.5)
    matrix, intervals = np.zeros((len(points), len(points))), nearest - is_reflected
    for interval in np.unique(intervals):
        rows = np.flatnonzero(intervals == interval)
        distance = abs(offset[rows])
        shorter, gap = np.minimum.outer(distance, distance), abs(distance[:, None] - distance)
        integral = sum(  # of (u(u + gap))^(order − 1), from 0 to `shorter`
            comb(order - 1, k) * gap ** (order - 1 - k) * shorter ** (order + k) / (order + k)
            for k in range(order)
        )
        covariance = integral * (nearest[rows, None] == nearest[rows]) / factorial(order - 1) ** 2
        matrix[np.ix_(rows, rows)] = covariance - explained[:, rows].T @ explained[:, rows]
    return matrix


def _expand_at_nearest_knot(
    points: Array, knots: Array, order: int, deriv: int
) -> tuple[Array, Array, Array, Array]:
    """Return each point's nearest knot's index, its offset from it, and its interval's width.

    The last array has the integrals of the Legendre polynomials over that offset, at unit width.
    """
    index = (knots.searchsorted(points) - 1).clip(0, len(knots) - 2)
    left, right = knots[index], knots[index + 1]
    nearest = index + (abs(right - points) < abs(points - left))
    offset, width = points - knots[nearest], right - left
    integrals = np.polynomial.polynomial.polyint(_compute_legendre_table(order), order - deriv)
    is_interior = (left < points) & (points < right)
    explained = np.polynomial.polynomial.polyval(abs(offset) * is_interior / width, integrals)
    return nearest, offset, width, explained


@cache
def _compute_legendre_table(order: int) -> Array:
    """Entry (k, d) is the coefficient of uᵏ in the orthonormal polynomial of degree d on [0, 1]."""
    table = np.zeros((order + 1, order + 1))
    for degree in range(order + 1):
        polynomial = Legendre.basis(degree, [0, 1]).convert(kind=Polynomial)
        table[: degree + 1, degree] = polynomial.coef * np.sqrt(2 * degree + 1)
    return table
