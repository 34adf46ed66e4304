"""The state-space dynamics of a symbolic penalty, in working numbers."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache

import mpmath
import numpy as np
import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.kernels.periods import Harmonics
from workbench.kernels.protocol import ParameterValues
from workbench.numeric.dynamics import (
    ConstantDynamics,
    Dynamics,
    PolynomialDynamics,
    VariableDynamics,
)
from workbench.symbolic import transition
from workbench.symbolic.operators import Penalty
from workbench.symbolic.symbols import x


class StateSpace:
    """A penalty without free parameters, in the monic form ∫ (f^(m) + Σ c_k f^(k))²/b."""

    def __init__(self, penalty: Penalty) -> None:
        self.order, self.is_constant = penalty.operator.order, penalty.is_constant
        self.coefficients, self.intensity = transition.compute_monic_form(penalty)
        # The number of monomials 1, x, x², … in the null space.
        self.monomial_count = next(
            (k for k, c in enumerate(self.coefficients) if c != 0), self.order
        )
        self.is_polynomial = self.is_constant and self.monomial_count == self.order
        self._gain = float(self.intensity) if self.is_constant else 1.0

    def compute_gain(self, unit: Number, arithmetic: Arithmetic) -> Number:
        """Return θα, the process noise at α = 1 of the dynamics in u = x·unit."""
        b = self._gain if arithmetic.is_float64 or not self.is_constant else self.intensity
        return arithmetic.to_number(b) / unit ** (2 * self.order - 1)

    def build_dynamics(
        self,
        ends: tuple[Number, Number],
        unit: Number,
        has_antiderivative: bool,
        arithmetic: Arithmetic,
    ) -> Dynamics:
        """Return the dynamics between `ends`, with ∫ f first in the state if requested."""
        if self.is_polynomial:
            return PolynomialDynamics(
                transition.derive_polynomial_dynamics(self.order + has_antiderivative)
            )
        scales = [unit ** (k - self.order) for k in range(self.order)]
        monomial_count = self.monomial_count + has_antiderivative
        if self.is_constant:
            scaled = [0] * has_antiderivative + list(
                arithmetic.to_array(self.coefficients) * scales
            )
            return ConstantDynamics(arithmetic.to_array(scaled), monomial_count, unit, arithmetic)

        def evaluate_scaled_coefficients(at: Array) -> Array:
            values = self._evaluate_coefficients(at, arithmetic) * np.array([*scales, 1])[:, None]
            return np.vstack([arithmetic.create_zeros(int(has_antiderivative), len(at)), values])

        with arithmetic.use_multiprecision():
            return VariableDynamics(
                evaluate_scaled_coefficients, monomial_count, ends, unit, arithmetic
            )

    def analyse_harmonics(self, period: Number, arithmetic: Arithmetic) -> tuple[int, float]:
        """Return the dimension of the periodic null space, and min |L e^(iωx)| outside it."""
        if self.is_polynomial:
            return 1, (2 * math.pi / float(period)) ** self.order
        harmonics = Harmonics.from_coefficients((*self.coefficients, 1), period, arithmetic)
        return harmonics.nullity, harmonics.min_response

    @cached_property
    def _coefficient_function(self) -> Callable[[mpmath.mpf], list[mpmath.mpf]]:
        return sympy.lambdify(x, [*self.coefficients, self.intensity], "mpmath")

    def _evaluate_coefficients(self, at: Array, arithmetic: Arithmetic) -> Array:
        """Return c_k and b, with NaN where they are not real. mpmath suffices for few points."""
        rows = []
        with mpmath.extraprec(64):
            for point in arithmetic.to_public(at):
                try:
                    rows.append(
                        [mpmath.mpf(v) for v in self._coefficient_function(mpmath.mpf(point))]
                    )
                except ZeroDivisionError, TypeError, ValueError:
                    rows.append([math.nan] * (self.order + 1))
        return arithmetic.to_array(rows).T


def get_state_space(penalty: Penalty, params: ParameterValues) -> StateSpace:
    return _build_state_space(penalty, tuple(params.items()))


@lru_cache(maxsize=64)
def _build_state_space(penalty: Penalty, params: tuple[tuple[str, sympy.Expr], ...]) -> StateSpace:
    return StateSpace(penalty.substitute_parameters(dict(params)))
