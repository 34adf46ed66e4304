import numpy as np
import pytest
import pywt

from workbench.numeric import wavelet_transform as wavelets

WAVELET_NAMES = ["haar", "db2", "db5", "sym8", "coif3", "db38"]


def build_basis(name, n, levels=None, shift=0):
    levels = wavelets.choose_levels(n, levels, coarsest=1)
    return wavelets.get_wavelet_basis(wavelets.get_orthogonal_taps(name), n, levels, shift)


@pytest.mark.parametrize("name", WAVELET_NAMES)
@pytest.mark.parametrize("n", [4, 5, 6, 11, 31, 33, 64, 101, 190, 321])
@pytest.mark.parametrize("shift", [0, 1, 3])
def test_the_basis_is_orthonormal_at_any_length(name, n, shift):
    basis = build_basis(name, n, shift=shift)
    matrix = basis.analyse(np.eye(n))
    assert np.abs(matrix @ matrix.T - np.eye(n)).max() < 1e-14
    assert np.abs(basis.synthesise(np.eye(n)) - matrix.T).max() < 1e-14
    assert basis.sizes.sum() == n and (shift or basis.sizes.min() >= 1)


@pytest.mark.parametrize("name", ["haar", "db4", "sym8", "coif2"])
def test_interior_coefficients_match_pywavelets(name):
    y, basis = np.random.default_rng(0).normal(size=1024), build_basis(name, 1024, 4)
    actual_levels = np.split(basis.analyse(y), np.cumsum(basis.sizes[:-1]))
    edge = len(basis.taps) // 2
    for actual, expected in zip(
        actual_levels, pywt.wavedec(y, name, "periodization", 4), strict=True
    ):
        assert np.abs(actual - expected)[edge:-edge].max() < 1e-10


@pytest.mark.parametrize(("name", "degree"), [("haar", 0), ("db2", 1), ("db4", 3), ("sym8", 3)])
@pytest.mark.parametrize(("n", "shift"), [(512, 0), (513, 0), (391, 5), (70, 0)])
def test_polynomials_have_no_wavelet_coefficients(name, degree, n, shift):
    basis = build_basis(name, n, 4, shift)
    coefficients = basis.analyse(np.linspace(-1, 2, n) ** degree)
    assert np.abs(coefficients[basis.sizes[0] :]).max() < 1e-9


@pytest.mark.parametrize("name", ["haar", "db2", "sym8"])
@pytest.mark.parametrize(("n", "levels", "shift"), [(40, 4, 0), (701, 3, 0), (600, 5, 7)])
def test_the_diagonal_is_that_of_the_matrix(name, n, levels, shift):
    basis, factors = build_basis(name, n, levels, shift), np.linspace(1, 0.1, levels + 1)
    expected = basis.analyse(np.eye(n)) ** 2 @ basis.spread(factors)
    assert np.abs(basis.compute_diagonal(factors) - expected).max() < 1e-13


@pytest.mark.parametrize("n", [2049, 2051, 2100, 4104])
@pytest.mark.parametrize("name", ["haar", "sym8"])
def test_boundary_scaling_functions_have_bounded_leverage(name, n):
    leverage = build_basis(name, n, 7).compute_diagonal(np.eye(8)[0])
    assert leverage.max() < 0.1


def test_the_spectrum_is_that_of_the_covariance_averaged_over_shifts():
    basis, variances = build_basis("db2", 256, 3), np.array([5, 2, 0.3])
    matrix = basis.analyse(np.eye(256))
    covariance = matrix * basis.spread([0, *variances]) @ matrix.T
    lags = np.mean([np.roll(covariance[i], -i) for i in range(128, 136)], axis=0)
    assert np.allclose(
        basis.compute_power_spectrum(variances, 256)[1:], np.fft.rfft(lags).real[1:], atol=1e-12
    )
