"""Periodic fits: the reduction of x to one period, and the unpenalised harmonics."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import mpmath
import numpy as np
import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.symbolic.operators import Operator, Penalty
from workbench.symbolic.parsing import convert_to_expression
from workbench.symbolic.symbols import x

_RESONANCE_ULPS = 64  # a harmonic is resonant if |L e^(iωx)| is below this many ulps of its terms


class Circle:
    """One period from `start`, given exactly and converted to working numbers."""

    def __init__(self, start: sympy.Expr | int, period: sympy.Expr, arithmetic: Arithmetic) -> None:
        self._exact_bounds, self.arithmetic = (start, period), arithmetic
        self.start, self.length = map(arithmetic.to_number, self._exact_bounds)
        # The exact period minus its float64 value.
        self._length_error = (
            float(period - convert_to_expression(self.length)) if arithmetic.is_float64 else 0
        )

    def wrap_coordinates(self, at: Array) -> Array:
        """Return `at` reduced to [start, start + length], in working numbers.

        Rounding follows the reduction, so that coordinates whole periods apart are exactly tied.
        """
        start, length, rounded = self.start, self.length, self.arithmetic.to_array(at)
        if not len(at) or (rounded.min() >= start and rounded.max() <= start + length):
            return rounded
        if self.arithmetic.is_float64 and at.dtype != object and -length < start <= 0:
            return self._wrap_floats(at)
        with (guarded := add_guard_digits(self.arithmetic)).use_precision():
            start, length = guarded.to_array(self._exact_bounds)
            offsets = guarded.to_array(at) - start
            remainder = offsets % length
            tolerance = 0 if guarded.is_exact else abs(offsets) / 2 ** (guarded.bits - 4)
            remainder[np.minimum(remainder, length - remainder) <= tolerance] *= 0
            remainder += start
            remainder[abs(remainder) <= tolerance] *= 0
        return self.arithmetic.to_array(remainder)

    def _wrap_floats(self, at: Array) -> Array:
        def compute_remainder(at: Array) -> Array:
            remainder = np.fmod(at, self.length)  # fmod is exact
            return remainder + self.length * (
                (remainder < self.start) * 1 - (remainder > self.start + self.length)
            )

        remainder = compute_remainder(at)
        if not self._length_error:
            return remainder
        remainder -= np.rint((at - remainder) / self.length) * self._length_error
        return compute_remainder(remainder * (abs(remainder) > abs(at) * 2.0**-100))


def add_guard_digits(arithmetic: Arithmetic) -> Arithmetic:
    """Return a more precise arithmetic, for differences that cancel."""
    return arithmetic if arithmetic.is_exact else Arithmetic(arithmetic.bits // 3 + 20)


class Harmonics(NamedTuple):
    """The response of a constant-coefficient L to e^(iωx), for ω = 2πk/period and k ≥ 0."""

    resonant: Counter[int]  # the multiplicity of iω as a root of L, by k
    min_response: float  # the minimum of |L e^(iωx)| over all other k

    @staticmethod
    def from_coefficients(
        coefficients: Sequence[sympy.Expr], period: Number, arithmetic: Arithmetic
    ) -> Harmonics:
        """Analyse the L with these `coefficients`, in ascending order of the derivative.

        A root that equals a harmonic to the working precision, such as 2π in float64, is resonant.
        """
        roots = np.roots([float(c) for c in coefficients[::-1]])
        nearest = {round(abs(root.imag) * float(period) / (2 * math.pi)) for root in roots} | {0}
        resonant, min_response = Counter[int](), math.inf
        with arithmetic.use_multiprecision():
            symbol = arithmetic.to_public(arithmetic.to_array(coefficients[::-1]))
            step = 2 * mpmath.pi / arithmetic.to_public(arithmetic.to_number(period))
            for k in sorted({abs(k + shift) for k in nearest for shift in (-1, 0, 1)}):
                if count := _compute_multiplicity(symbol, k * step):
                    resonant[k] = count
                else:
                    min_response = min(
                        min_response, float(abs(mpmath.polyval(list(symbol), 1j * k * step)))
                    )
        return Harmonics(resonant, min_response)

    @property
    def nullity(self) -> int:
        """The dimension of the periodic null space."""
        return sum(2 if k else 1 for k in self.resonant)


def snap_resonant_roots(penalty: Penalty, period: sympy.Expr, arithmetic: Arithmetic) -> Penalty:
    """Return `penalty` with its resonant roots set exactly to their harmonics."""
    coefficients = penalty.operator.coefficients
    if not (penalty.is_constant and any(coefficients[:-1])) or arithmetic.is_exact:
        return penalty
    resonant = Harmonics.from_coefficients(coefficients, period, arithmetic).resonant
    factors = (x**2 + (2 * sympy.pi * k / period) ** 2 if k else x for k in resonant.elements())
    resonant_factor = sympy.Poly(sympy.Mul(*factors), x)
    symbol = sympy.Poly(coefficients[::-1], x).quo(resonant_factor) * resonant_factor
    return Penalty(Operator(symbol.all_coeffs()[::-1]), penalty.weight)


def _compute_multiplicity(symbol: Array, omega: mpmath.mpf) -> int:
    """Return the multiplicity of the root iω of `symbol`, whose leading coefficient is first."""
    value = abs(mpmath.polyval(list(symbol), 1j * omega))
    if value > _RESONANCE_ULPS * mpmath.eps * mpmath.polyval(list(abs(symbol)), omega):
        return 0
    return 1 + _compute_multiplicity(np.polyder(symbol), omega)
