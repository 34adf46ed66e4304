"""Detection of the points of an interval at which a formula may fail to be analytic."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

import sympy
from flint import acb
from sympy.functions.special.bessel import AiryBase, BesselBase

from workbench.core.errors import InputError
from workbench.core.shared_precision import use_flint_precision
from workbench.symbolic.balls import UndefinedValueError, compute_enclosure
from workbench.symbolic.conditions import Domain
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.roots import Root
from workbench.symbolic.symbols import VARIABLES, x

MAX_BISECTION_STEPS = 4000

# For each supported function, the formula that must be nonzero for it to be analytic.
_CRITICAL_FACTORS: Mapping[str, Callable[[sympy.Expr], sympy.Expr]] = frozendict(
    {
        name: critical
        for names, critical in (
            ("exp sin cos sinh cosh erf erfc erfi Si Shi fresnels fresnelc", lambda z: sympy.S.One),
            ("airyai airybi airyaiprime airybiprime", lambda z: sympy.S.One),
            ("log Ei Ci Chi Abs sign besselj bessely besseli besselk", lambda z: z),
            ("tan sec", sympy.cos),
            ("cot csc", sympy.sin),
            ("tanh", sympy.cosh),
            ("atan asinh", lambda z: 1 + z**2),
            ("asin acos atanh acosh", lambda z: 1 - z**2),
        )
        for name in names.split()
    }
)


class SingularityError(ArithmeticError):
    """A formula is not known to be analytic on the interval. The message gives the location."""


def find_analyticity_conditions(formula: sympy.Expr, domain: Domain) -> list[sympy.Expr]:
    """Parametric formulas in x such that `formula` is analytic if none vanishes on `domain`.

    Analyticity is in each of x, s and t. Raises SingularityError if it fails for all parameters.
    """
    conditions = []
    for critical in dict.fromkeys(_generate_critical_factors(formula)):
        variables = critical.free_symbols & {*VARIABLES}
        if len(variables) > 1:
            raise SingularityError(f"{critical} may vanish")
        critical = critical.xreplace(dict.fromkeys(variables, x))
        if not variables or critical.is_positive or critical.is_negative:
            continue
        if sympy.Tuple(critical, *domain).free_symbols - {x}:
            if any(critical.subs(x, end) == 0 for end in domain):
                raise SingularityError(f"{critical} vanishes at an end")
            if critical.has(sympy.I):
                raise SingularityError(f"{critical} may cross a branch cut")
            conditions.append(critical)
        else:
            _exclude_zeros(simplify_wronskian(critical, domain[0]), domain)
    return list(dict.fromkeys(conditions))


@lru_cache(maxsize=128)
def simplify_wronskian(formula: sympy.Expr, start: sympy.Expr) -> sympy.Expr:
    """Rewrite a Wronskian W of Airy or Bessel functions as W(start) times a power (Abel).

    Other formulas are returned unchanged. The terms of W cancel, so its enclosure excludes 0 only
    on tiny balls. W is recognised by W'/W, which is 0 or k/(x − c).
    """
    if formula.is_Add and formula.has(AiryBase, BesselBase):
        wronskian, initial_value = AtomField().convert_formula(formula), formula.subs(x, start)
        with suppress(ZeroDivisionError):
            if not (log_derivative := wronskian.compute_derivative(x) / wronskian):
                return initial_value
            if (
                slope := convert_to_real_formula((log_derivative**-1).compute_derivative(x))
            ).is_Rational and slope:
                ratio = convert_to_real_formula(
                    log_derivative.substitute_variable(x, start) / log_derivative
                )
                return initial_value * ratio ** (1 / slope)
    return formula


def find_constant_divisors(formula: sympy.Expr) -> list[sympy.Expr]:
    """The factors, free of x, s and t, that `formula` divides by or takes logarithms of."""
    formula = formula.xreplace(
        {i: i.function.subs(i.variables[0], x) for i in formula.atoms(sympy.Integral)}
    )
    bases = [p.base for p in formula.atoms(sympy.Pow) if p.exp.is_negative]
    bases += [f.args[0] for f in formula.atoms(sympy.log)]
    factors = {f.as_base_exp()[0] for base in bases for f in sympy.Mul.make_args(base)}
    constant_factors = (
        f for f in factors if not (f.is_Rational or f.has(*VARIABLES) or f is sympy.E)
    )
    return list(
        sympy.ordered({-f if f.could_extract_minus_sign() else f for f in constant_factors})
    )


def find_degeneracies(formula: sympy.Expr) -> list[sympy.Expr]:
    """Formulas in the parameters, at whose zeros `formula` is undefined."""
    degeneracies = [
        d for d in find_constant_divisors(formula) if d.free_symbols and not d.is_nonzero
    ]
    roots = formula.atoms(Root)
    if root_divisors := [d for d in degeneracies if d.has(Root) and d.is_polynomial(*roots)]:
        with suppress(InputError):  # if too large, they stay in terms of the roots
            degeneracies = [d for d in degeneracies if d not in root_divisors] + _eliminate_roots(
                root_divisors
            )
    return list(dict.fromkeys(d for d in degeneracies if d.free_symbols))


def _eliminate_roots(root_divisors: list[sympy.Expr]) -> list[sympy.Expr]:
    """The divisors' product is symmetric in the roots up to sign, so its square has no roots."""
    field = AtomField()
    product = field.one
    for divisor in root_divisors:
        product = (product * field.convert_formula(divisor)).reduce_by_relations()
    return find_constant_divisors(
        1 / convert_to_real_formula((product * product).reduce_by_relations())
    )


def _generate_critical_factors(node: sympy.Expr) -> Iterator[sympy.Expr]:
    if node.is_Atom:
        return
    if isinstance(node, sympy.Integral) and [*map(len, node.limits)] == [3]:
        variable, lower, upper = node.limits[0]
        if upper in VARIABLES and not sympy.Tuple(lower, node.function).has(*VARIABLES):
            yield from _generate_critical_factors(node.function.xreplace({variable: x}))
            return
    if node.is_Pow and not (node.exp.is_Integer and node.exp > 0):
        is_integer_power = node.exp.is_Integer
        yield from sympy.Mul.make_args(node.base) if is_integer_power else [node.base]
    elif not (node.is_Add or node.is_Mul or node.is_Pow):
        name = type(node).__name__
        if not node.has(*VARIABLES):
            return
        is_supported = name in _CRITICAL_FACTORS and type(node) is getattr(sympy, name)
        if not is_supported or any(order.has(*VARIABLES) for order in node.args[:-1]):
            raise SingularityError(f"{node} is not known to be analytic")
        yield _CRITICAL_FACTORS[name](node.args[-1])
    for part in node.args:
        yield from _generate_critical_factors(part)


def _exclude_zeros(formula: sympy.Expr, domain: Domain) -> None:
    """Cover `domain` with balls on which `formula` is nonzero and crosses no branch cut."""
    with use_flint_precision(192):
        stack = [(compute_enclosure(domain[0]).real, compute_enclosure(domain[1]).real, 0)]
        for _ in range(MAX_BISECTION_STEPS):
            a, b, depth = stack.pop()
            try:
                z = compute_enclosure(formula, {x: acb(a.union(b))})
            except UndefinedValueError:
                raise SingularityError(f"{formula} may vanish") from None
            if not (z.real > 0 or (z.real < 0 and z.imag.is_zero()) or not z.imag.contains(0)):
                if depth > 150:
                    break
                stack += [((a + b) / 2, b, depth + 1), (a, (a + b) / 2, depth + 1)]
            if not stack:
                return
    raise SingularityError(f"{formula} vanishes at or near x = {round(float(a), 30):.6g}")
