"""Enclosures, at many upper limits, of a kernel's integrals that have no closed form."""

from functools import lru_cache

import numpy as np
import sympy
from flint import acb

from workbench.core.errors import ConvergenceError
from workbench.core.inputs import Array
from workbench.symbolic.balls import compute_enclosure, enclose_integral
from workbench.symbolic.regularity import simplify_wronskian
from workbench.symbolic.symbols import x

MAX_NODES = 200_000  # of the quadrature between two consecutive limits


def enclose_cumulative_integrals(integral: sympy.Integral, upper_limits: Array) -> Array:
    """Enclose `integral` at each ball in `upper_limits`, accumulating in increasing order."""
    variable, lower, _ = integral.limits[0]
    upper_limits = np.asarray(upper_limits, dtype=object)
    result, total, start = np.empty(upper_limits.shape, object), acb(0), compute_enclosure(lower)
    limits: list[acb] = list(upper_limits.flat)
    order = sorted(range(upper_limits.size), key=lambda i: limits[i].real.mid())
    integrand = integral.function.xreplace({variable: x})
    integrand = integrand.xreplace(
        {divisor: simplify_wronskian(divisor, lower) for divisor in _find_sum_divisors(integrand)}
    )
    integrand = _rescale_divisors(integrand, [start, *upper_limits.flat[order[-1:]]])
    # Arb's tolerance is absolute for a small integral, so a constant factor stays outside.
    constant_factor, integrand = integrand.as_independent(x, as_Add=False)
    for i in order:
        stop = limits[i]
        increment, has_converged = enclose_integral(integrand, x, start, stop, MAX_NODES)
        if not has_converged:
            raise ConvergenceError(
                f"the integral of {integrand} from {float(start.real):g} to {float(stop.real):g} "
                f"needs over {MAX_NODES} nodes"
            )
        total, start = total + increment, stop
        result.flat[i] = total * compute_enclosure(constant_factor)
    return result


def _rescale_divisors(integrand: sympy.Expr, ends: list[acb]) -> sympy.Expr:
    """Factor the largest exponential out of each divisor: e^z/(e^z + 1) becomes 1/(1 + e^−z).

    Otherwise the enclosure of a sum with a huge exponential contains 0.
    """
    for divisor in _find_sum_divisors(integrand):
        magnitudes = {
            exponential: sum(
                abs(compute_enclosure(exponential, {x: acb(end)})).mid() for end in ends
            )
            for term in divisor.args
            for exponential in sympy.Mul.make_args(term)
            if isinstance(exponential, sympy.exp) and exponential.has(x)
        }
        if magnitudes and magnitudes[largest := max(magnitudes, key=magnitudes.__getitem__)] > 100:
            rest = sympy.Add(*(term / largest for term in divisor.args))
            integrand = integrand.xreplace({divisor: largest * rest})
    return _complete_squares(integrand)


@lru_cache(maxsize=128)
def _complete_squares(integrand: sympy.Expr) -> sympy.Expr:
    """Combine products of exponentials and complete their squares, to avoid cancellation."""

    def build_exponential(exponent: sympy.Expr) -> sympy.Expr:
        polynomial = exponent.as_poly(x)
        if polynomial is None or polynomial.degree() != 2:
            return sympy.exp(exponent)
        a, b, c = polynomial.all_coeffs()
        return sympy.exp(a * (x + b / (2 * a)) ** 2 + c - b**2 / (4 * a))

    return sympy.powsimp(integrand, deep=True, combine="exp").replace(sympy.exp, build_exponential)


def _find_sum_divisors(integrand: sympy.Expr) -> set[sympy.Expr]:
    return {p.base for p in integrand.atoms(sympy.Pow) if p.exp.is_negative and p.base.is_Add}
