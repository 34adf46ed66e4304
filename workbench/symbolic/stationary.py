"""The generalised covariance of a constant penalty, a function of |t − s|.

It has the kernel's derivative jump at s = t. On contrasts it equals every kernel of the penalty,
and it is far smaller than the kernel for initial conditions. For D^m it is
(−1)^m |t − s|^(2m−1)/(2 (2m − 1)!).
"""

from collections import Counter
from functools import lru_cache

import sympy
from flint import arb

from workbench.core.errors import ConvergenceError
from workbench.core.shared_precision import use_flint_precision
from workbench.symbolic import green_functions as green
from workbench.symbolic.balls import compute_enclosure
from workbench.symbolic.expansions import Expansion
from workbench.symbolic.operators import Penalty
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.roots import Root
from workbench.symbolic.symbols import s, t, x

_MAX_LOG_GROWTH = 2  # a mode that grows by more than exp of this across the data is dropped


@lru_cache(maxsize=64)
def derive_generalized_covariance(
    penalty: Penalty, scale: int, bits: int
) -> tuple[sympy.Expr, list[sympy.Expr]]:
    """The branch s ≤ t and a null basis, accurate to `bits` over a length of 2^scale.

    Half the difference of a kernel's branches has the derivative jump. It is odd, so growing and
    decaying modes are paired; doubling the latter and dropping the former adds only null functions.
    """
    field, zero = AtomField(sympy.S.Zero), sympy.S.Zero
    roots = {
        field.convert_formula(z): n
        for z, n in _compute_rounded_roots(penalty, bits + scale + 32).items()
    }
    antiderivative = green.integrate_constant_green_product(
        penalty, field, roots
    ).substitute_variable(s, zero)
    terms = []
    for z, c in (
        antiderivative.substitute_variable(x, zero) - antiderivative.substitute_variable(x, t)
    ).terms.items():
        growth = (
            convert_to_real_formula(z.compute_derivative(t).split_real_imaginary()[0])
            * sympy.Integer(2) ** scale
        )
        if growth <= _MAX_LOG_GROWTH:
            terms.append((z, c if growth < -_MAX_LOG_GROWTH else c / 2))
    return convert_to_real_formula(Expansion(field, terms)).xreplace(
        {t: t - s}
    ), green.build_real_null_basis(roots)


def _compute_rounded_roots(penalty: Penalty, bits: int) -> Counter[sympy.Expr]:
    """The roots rounded to multiples of 2^−bits, so that no closed form is needed."""
    roots: Counter[sympy.Expr] = Counter()
    polynomial = sympy.Poly(penalty.operator.coefficients[::-1], x, extension=True)
    for factor, multiplicity in polynomial.sqf_list()[1]:
        for k in range(factor.degree()):
            with use_flint_precision(4 * max(bits, 0) + 1024):
                ball = compute_enclosure(Root(k, *factor.all_coeffs()[::-1])) * arb(2) ** bits
                if not ball.rad() < 1:
                    raise ConvergenceError(
                        f"the roots of {penalty} cannot be isolated at {bits} bits"
                    )
                real, imaginary = (
                    int((part.mid() + 0.5).floor().fmpz()) / sympy.Integer(2) ** bits
                    for part in (ball.real, ball.imag)
                )
            if imaginary >= 0:
                roots.update(
                    dict.fromkeys(
                        {real + sympy.I * imaginary, real - sympy.I * imaginary}, multiplicity
                    )
                )
    return roots
