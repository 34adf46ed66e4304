"""Kernel peaks that are much narrower than a sample, against their masses in closed form."""

import numpy as np
import pytest
import sympy

import workbench as wb
from workbench.core.errors import InputError

Y = np.sin(np.arange(400) / 9)
ROOT_PI = np.sqrt(np.pi)


def compute_weights(kernel):
    """The weights at the lags from −399 to 399."""
    blur = wb.deconvolve(Y, kernel, spacing=1, boundary="zero", smoothness=1, lam=1).blur
    return np.pad(blur.kernel, (399 - blur.origin, 400 + blur.origin - len(blur.kernel)))


@pytest.mark.parametrize(
    ("peak", "lag", "mass"),
    [
        ("1000*exp(-(1000*(x - 2.31))^2)", 2, ROOT_PI),
        ("10^5*exp(-(10^5*(x + 7.163))^2)", -7, ROOT_PI),
        ("1000*exp(-(1000*(x - 300.09))^2)", 300, ROOT_PI),
        ("1000*exp(-(1000*(abs(x - 1) + x - 5.18))^2)", 3, ROOT_PI / 2),
        ("10^15*x^2*exp(-(10^5*x)^2)", 0, ROOT_PI / 2),
        ("1000*Max(0, 1 - 1000*abs(x - 1.21))", 1, 1),
        (sympy.Piecewise((1000, (wb.x > 3.2) & (wb.x < 3.201)), (0, True)), 3, 1),
        (lambda u: 1000 * np.exp(-((1000 * (u - 2.31)) ** 2)), 2, ROOT_PI),
        (lambda u: 1000 * np.exp(-((1000 * (u - 300.09)) ** 2)), 300, ROOT_PI),
        (lambda u: 1000.0 * (abs(u + 4.173) < 0.0005), -4, 1),
    ],
)
def test_narrow_peak_adds_its_mass_to_one_weight(peak, lag, mass):
    def add_background(u):
        return peak(u) + np.exp(-abs(u))

    if isinstance(peak, str):
        kernel = peak + " + exp(-abs(x))"
    else:
        kernel = peak + sympy.exp(-abs(wb.x)) if isinstance(peak, sympy.Expr) else add_background
    edges = np.arange(-399.5, 400)
    expected = np.diff(-np.sign(edges) * np.expm1(-abs(edges)))
    expected[399 + lag] += mass
    assert compute_weights(kernel) == pytest.approx(expected, abs=1e-9)


def test_dirac_delta_is_rejected():
    with pytest.raises(InputError, match="DiracDelta"):
        compute_weights(sympy.DiracDelta(wb.x - 1) + sympy.exp(-(wb.x**2)))
