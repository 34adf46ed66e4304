"""The state-space form of a penalty, from which the linear-time solver is generated."""

from fractions import Fraction
from functools import cache

import sympy

from workbench.numeric.dynamics import ClosedStepForm, Monomial
from workbench.symbolic.operators import Penalty

h = sympy.Symbol("h", positive=True)


def compute_monic_form(penalty: Penalty) -> tuple[tuple[sympy.Expr, ...], sympy.Expr]:
    """The c_k and the b with which the penalty is ∫ (f^(m) + Σ c_k f^(k))²/b."""
    *lower, leading = penalty.operator.coefficients
    return tuple(c / leading for c in lower), 1 / (penalty.weight * leading**2)


@cache
def derive_polynomial_dynamics(order: int) -> ClosedStepForm:
    """Φ and the factors of Q for D^order, from its Green's function."""
    green = h ** (order - 1) / sympy.factorial(order - 1)
    response = sympy.Matrix([green.diff(h, k) for k in range(order)])
    transition = sympy.Matrix.hstack(*(response.diff(h, k) for k in reversed(range(order))))
    covariance = (response * response.T).applyfunc(lambda e: sympy.Poly(e, h).integrate().as_expr())
    lower, diagonal = covariance[::-1, ::-1].LDLdecomposition(hermitian=False)
    noise = (
        (tuple(map(_convert_to_monomial, lower[k:, k][::-1])), _convert_to_monomial(diagonal[k, k]))
        for k in range(order)
    )
    rows = (tuple(map(_convert_to_monomial, row)) for row in transition.tolist())
    return ClosedStepForm(order, tuple(rows), tuple(noise))


def _convert_to_monomial(expression: sympy.Expr) -> Monomial:
    coefficient, power = expression.as_coeff_exponent(h)
    return Fraction(coefficient.p, coefficient.q), int(power)
