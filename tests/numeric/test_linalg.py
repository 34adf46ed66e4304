"""Multiprecision linear algebra, compared with exact rationals."""

import gmpy2
import numpy as np
import pytest

from workbench.core.arithmetic import EXACT, Arithmetic
from workbench.numeric import linalg

MULTIPRECISION = Arithmetic(60)


def build_graded_matrix(n):
    """Return a positive definite matrix whose rows differ in magnitude by up to 2^200."""
    generator = np.random.default_rng(n)
    factor = generator.integers(-9, 10, (n, n + 2))
    sizes = EXACT.to_array(2.0 ** generator.integers(-100, 100, n))
    return EXACT.to_array(factor @ factor.T) * np.outer(sizes, sizes)


@pytest.mark.parametrize("n", [1, 2, 9, 40])
def test_graded_matrix_is_inverted_accurately(n):
    matrix = build_graded_matrix(n)
    exact = linalg.PositiveDefiniteMatrix(matrix, EXACT).compute_inverse()
    with MULTIPRECISION.use_precision():
        factorization = linalg.PositiveDefiniteMatrix(
            MULTIPRECISION.to_array(matrix), MULTIPRECISION
        )
        sizes = MULTIPRECISION.compute_sqrt(exact.diagonal())
        assert (
            abs(
                (
                    factorization.solve_system(linalg.create_identity(n, MULTIPRECISION)[0])
                    - exact[0]
                )
                / sizes
            ).max()
            < 1e-54 * sizes[0]
        )
        assert abs(factorization.compute_inverse().diagonal() / exact.diagonal() - 1).max() < 1e-54
        assert abs(factorization.compute_inverse_trace() / exact.trace() - 1) < 1e-54


@pytest.mark.parametrize("arithmetic", [Arithmetic(), MULTIPRECISION])
def test_the_tridiagonal_form_is_similar(arithmetic):
    half = np.random.default_rng(0).normal(size=(20, 20))
    with arithmetic.use_precision():
        matrix, vector = arithmetic.to_array(half + half.T), arithmetic.to_array(half[0])
        reduced = linalg.TridiagonalReduction(matrix, arithmetic)
        lower = np.diag(reduced.subdiagonal[1:], -1)
        image = (lower + lower.T + np.diag(reduced.diagonal)) @ reduced.apply_rotation(vector)
        error = abs(reduced.apply_rotation(image, back=True) - matrix @ vector).max()
    assert error < 2.0 ** (10 - arithmetic.bits)


@pytest.mark.parametrize("entry", [2, 1e300, np.nan, np.inf])
def test_a_breakdown_is_nan(entry):
    with MULTIPRECISION.use_precision():
        factor = linalg.compute_cholesky(MULTIPRECISION.to_array([[1, entry], [entry, 1]]))
    assert all(map(gmpy2.is_nan, factor.flat))
