"""The reduction of coordinates to one period, and resonant roots, in both solvers."""

from fractions import Fraction

import numpy as np
import pytest
import sympy

import workbench as wb
from workbench.core.arithmetic import FLOAT64, Arithmetic
from workbench.kernels.periods import Harmonics, snap_resonant_roots
from workbench.symbolic.operators import Penalty

Y = np.sin(np.arange(12.0) ** 2)


@pytest.mark.parametrize("solver", ["linear", "dense"])
@pytest.mark.parametrize("digits", [None, 25])
@pytest.mark.parametrize(
    ("x", "period"),
    [
        ([Fraction(k, 10) for k in range(12)], Fraction(3, 10)),
        ([Fraction(k - 5, 7) + 10**15 for k in range(12)], Fraction(3, 7)),
        ([k * sympy.pi / 3 for k in range(-4, 8)], "pi"),
        (np.arange(12), Fraction(3, 5)),
        (np.arange(-7, 5), Fraction(3, 7)),
    ],
    ids=["tenths", "far", "angles", "whole", "negative"],
)
def test_coordinates_whole_periods_apart_are_tied(x, period, digits, solver):
    fit = wb.fit(x, Y, lam=0, period=period, digits=digits, solver=solver)
    means = np.tile(Y.reshape(4, 3).mean(axis=0), 4)
    assert fit.fitted.astype(float) == pytest.approx(means, abs=1e-12)


def test_resonance_depends_on_the_working_precision():
    symbolic = Penalty.from_input("D*(D^2 + w^2)^2*(D^2 + 9*w^2)*(D + 1)")
    rounded, exact = (
        symbolic.substitute_parameters({"w": 2 * np.pi}),
        symbolic.substitute_parameters({"w": "2*pi"}),
    )
    for penalty, arithmetic, resonant in [
        (rounded, FLOAT64, {0: 1, 1: 2, 3: 1}),
        (rounded, Arithmetic(50), {0: 1}),
        (exact, Arithmetic(50), {0: 1, 1: 2, 3: 1}),
        (snap_resonant_roots(rounded, sympy.S.One, FLOAT64), Arithmetic(50), {0: 1, 1: 2, 3: 1}),
    ]:
        assert (
            Harmonics.from_coefficients(penalty.operator.coefficients, 1, arithmetic).resonant
            == resonant
        )
