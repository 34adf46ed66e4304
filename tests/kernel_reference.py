"""Reference kernels, independent of workbench: matrix exponentials and Fourier series."""

import mpmath
import numpy as np


def build_monic_coefficients(roots):
    """The coefficients of Π (z − r), from the constant one up."""
    coefficients = [mpmath.mpf(1)]
    for root in roots:
        pairs = zip([0, *coefficients], [*coefficients, 0], strict=True)
        coefficients = [a - root * b for a, b in pairs]
    return [mpmath.re(c) for c in coefficients]


def compute_initial_kernel(coefficients, points, digits=150):
    """K at increasing `points` for Σ c_k D^k with conditions at 0, and the null basis there.

    The state's covariance is carried from point to point by Van Loan's block exponential.
    """
    with mpmath.workdps(digits):
        *lower, leading = map(mpmath.mpf, coefficients)
        m, n = len(lower), len(points)
        drift = mpmath.matrix([*np.eye(m, k=1)[:-1].tolist(), [-c / leading for c in lower]])
        block = mpmath.zeros(2 * m)
        block[:m, :m], block[m:, m:], block[m - 1, 2 * m - 1] = -drift, drift.T, leading**-2
        kernel, basis = mpmath.zeros(n), mpmath.zeros(n, m)
        transition, covariance, cross_covariances = mpmath.eye(m), mpmath.zeros(m), []
        for j, (previous_point, point) in enumerate(zip([0, *points], points, strict=False)):
            block_exponential = mpmath.expm(block * (mpmath.mpf(point) - previous_point))
            step = block_exponential[m:, m:].T
            transition, covariance = (
                step * transition,
                step * (covariance * step.T + block_exponential[:m, m:]),
            )
            cross_covariances = [*(step * cross for cross in cross_covariances), covariance[:, 0]]
            basis[j, :] = transition[0, :]
            for i, cross in enumerate(cross_covariances):
                kernel[i, j] = kernel[j, i] = cross[0]
        return kernel, basis


def compute_dirichlet_kernel(coefficients, points, site_indices, digits=150):
    """K at `points` for the functions that are 0 at the points with indices `site_indices`."""
    kernel, basis = compute_initial_kernel(coefficients, points, digits)
    with mpmath.workdps(digits):
        selection = mpmath.matrix(np.eye(len(points))[site_indices].tolist())
        projection = mpmath.eye(len(points)) - basis * mpmath.inverse(selection * basis) * selection
        return projection * kernel * projection.T


def compute_periodic_kernel(coefficients, lag, resonant=(), term_count=20_000):
    """The Fourier series for period 1, in float64."""
    k = np.setdiff1d(np.arange(-term_count, term_count + 1), [*resonant, *(-r for r in resonant)])
    symbol = np.polynomial.polynomial.polyval(2j * np.pi * k, np.array(coefficients, float))
    return np.cos(2 * np.pi * np.multiply.outer(lag, k)) @ abs(symbol) ** -2.0


def compute_relative_error(actual, expected):
    """The largest difference, relative to √(K(s, s) K(t, t))."""
    expected = np.array(expected.tolist(), dtype=float)
    scale = np.sqrt(expected.diagonal())
    return np.max(abs(actual - expected) / np.maximum(np.outer(scale, scale), 1e-300))
