"""Decomposition of a kernel with Piecewise, Min, Max or Abs into one formula per region."""

from collections.abc import Mapping
from fractions import Fraction

import sympy
from sympy.core.relational import Relational

from workbench.symbolic.conditions import Domain
from workbench.symbolic.regularity import SingularityError
from workbench.symbolic.symbols import s, t

_NONSMOOTH_FUNCTIONS = (sympy.Min, sympy.Max, sympy.Abs, sympy.sign, sympy.Heaviside)


def rewrite_nonsmooth_functions(kernel: sympy.Expr, domain: Domain) -> sympy.Expr:
    """Rewrite non-smooth functions, with breakpoints at s = t or constant s or t, as Piecewise."""
    if kernel.has(sympy.frac, sympy.Mod):  # of ±(s − t), modulo the length of the domain
        a, b = domain
        for u, v in (s, t), (t, s):
            is_full_period = sympy.Eq(u, b) & sympy.Eq(v, a)
            lag = sympy.Piecewise((u - v + b - a, u < v), (0, is_full_period), (u - v, True))
            kernel = kernel.xreplace(
                {sympy.frac((u - v) / (b - a)): lag / (b - a), sympy.Mod(u - v, b - a): lag}
            )

    def is_nonsmooth(node: sympy.Basic) -> bool:
        has_polynomial_arguments = isinstance(node, _NONSMOOTH_FUNCTIONS) and all(
            a.is_polynomial(s, t) for a in node.args
        )
        return has_polynomial_arguments and node.has(s, t)

    return (
        kernel.replace(is_nonsmooth, lambda k: k.rewrite(sympy.Piecewise))
        if kernel.has(*_NONSMOOTH_FUNCTIONS)
        else kernel
    )


def find_condition_boundaries(
    kernel: sympy.Expr, domain: Domain
) -> dict[Relational, sympy.Expr | None]:
    """Map each relation to its boundary: ±∞ if that is outside `domain`, None if it is s = t."""
    boundaries: dict[Relational, sympy.Expr | None] = {}
    for relation in kernel.atoms(Relational):
        difference = sympy.expand(relation.lhs - relation.rhs)
        slope_s, slope_t = difference.diff(s), difference.diff(t)
        offset, slope = difference.subs({s: 0, t: 0}), slope_s + slope_t
        is_linear = difference.is_polynomial(s, t) and slope_s.is_number and slope_t.is_number
        if not (is_linear and (slope_s or slope_t)):
            raise SingularityError(
                f"the condition {relation} must compare s with t, or s or t with a constant"
            )
        if slope_s and slope_t and (slope or offset):
            raise SingularityError(
                f"the condition {relation} must compare s with t, or s or t with a constant"
            )
        boundaries[relation] = boundary = -offset / slope if slope else None
        if slope and ((boundary - domain[0]).is_negative or (boundary - domain[1]).is_positive):
            boundaries[relation] = sympy.oo * sympy.sign(boundary - domain[0])
    return boundaries


def select_branch(
    kernel: sympy.Expr,
    boundaries: Mapping[Relational, int | sympy.Expr | None],
    position: tuple[Fraction, Fraction],
) -> sympy.Expr:
    """Return the formula at (s, t) = `position`. It and `boundaries` are in mesh site indices."""
    truth_values = {}
    for relation, boundary in boundaries.items():
        difference = relation.lhs - relation.rhs
        slopes = difference.diff(s), difference.diff(t)
        linear_part = sum(
            slope * sympy.Rational(p) for slope, p in zip(slopes, position, strict=True)
        )
        truth_values[relation] = relation.func(linear_part - sum(slopes) * (boundary or 0), 0)
    return kernel.xreplace(truth_values)
