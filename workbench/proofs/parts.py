"""A normal form for integrals of unknown smooth functions, by integration by parts.

Derivatives are ranked by order, then by name. While a term is linear in its highest derivative,
and lowering that leaves it highest, it is integrated by parts (Bilge, 1992). What remains has no
primitive in the same terms, and is given a formal one.
"""

from collections.abc import Callable, Iterable
from functools import cache

import sympy
from sympy.core.function import AppliedUndef, UndefinedFunction

from workbench.proofs.sums import factor_out
from workbench.proofs.trusted import ENTIRE_TYPES, FormalFunction, evaluate_derivatives, is_smooth
from workbench.proofs.zeros import rewrite_as_exponentials

XI, ETA = sympy.Dummy("xi", real=True), sympy.Dummy("eta", real=True)


class Jet(FormalFunction):
    """A derivative of an unknown function of one variable. `get_jet_class` creates subclasses."""

    unknown: UndefinedFunction
    order: int

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return get_jet_class(self.unknown, self.order + 1)(*self.args)


class Primitive(FormalFunction):
    """An antiderivative of `integrand` in XI. `get_primitive_class` creates subclasses."""

    integrand: sympy.Expr

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return self.integrand.subs(XI, self.args[0])


@cache
def get_jet_class(function: UndefinedFunction, order: int) -> type[Jet]:
    name = function.name + ("'" * order if order < 4 else f"^({order})")
    return _create_function_class(name, Jet, unknown=function, order=order)


@cache
def get_primitive_class(integrand: sympy.Expr) -> type[Primitive]:
    return _create_function_class(f"∫[{integrand}]", Primitive, integrand=integrand)


def _create_function_class[Function: FormalFunction](
    name: str, base: type[Function], **attributes: object
) -> type[Function]:
    metaclass: Callable[..., type[Function]] = type(base)
    return metaclass(name, (base,), attributes)


def convert_to_jets(expr: sympy.Basic) -> sympy.Basic:
    """Replace each derivative of an unknown function, in any SymPy representation, by a `Jet`."""
    expr = expr.replace(
        lambda e: isinstance(e, AppliedUndef) and len(e.args) == 1,
        lambda e: get_jet_class(e.func, 0)(*e.args),
    )
    return evaluate_derivatives(expr)


def convert_from_jets(expr: sympy.Expr, variable: sympy.Symbol = XI) -> sympy.Expr:
    def convert_jet(node: Jet) -> sympy.Expr:
        return node.unknown(variable).diff(variable, node.order).subs(variable, *node.args)

    return sympy.S(expr).replace(lambda e: isinstance(e, Jet), convert_jet)


def has_unknown_function(expr: sympy.Basic) -> bool:
    return bool(expr.has(Jet, Primitive, AppliedUndef))


class IntegralNormalizer:
    """Computes normal forms of integrals, assuming that `nonzero_scalars` are not 0."""

    def __init__(self, nonzero_scalars: Iterable[sympy.Expr]) -> None:
        self.nonzero_factors = {
            f for scalar in nonzero_scalars for f in _find_vanishing_factors(scalar)
        }
        self.assumed_nonzero: set[type[Jet]] = set()  # unknown functions in a denominator

    def normalize_integrals(
        self, expr: sympy.Expr, outer_variables: frozenset[sympy.Symbol] = frozenset()
    ) -> sympy.Expr:
        """Normalize the integrals in `expr`. Enclosing integrals bind `outer_variables`."""
        if not (expr.has(sympy.Integral) and (outer_variables or has_unknown_function(expr))):
            return expr
        if not isinstance(expr, sympy.Integral):
            return expr.func(*(self.normalize_integrals(arg, outer_variables) for arg in expr.args))
        *inner_limits, (old_variable, *limits) = expr.limits
        if len(limits) != 2:
            return expr
        x = sympy.Dummy("x", real=True)
        integrand = (
            sympy.Integral(expr.function, *inner_limits) if inner_limits else expr.function
        ).subs(old_variable, x)
        lower, upper = (self.normalize_integrals(limit, outer_variables) for limit in limits)
        terms = _collect_terms(self.normalize_integrals(integrand, outer_variables | {x}), x)
        return sympy.Add(
            *(
                c * self._integrate_definite(t, x, lower, upper, outer_variables)
                for t, c in terms.items()
            )
        )

    def _integrate_definite(
        self,
        term: sympy.Expr,
        x: sympy.Symbol,
        lower: sympy.Expr,
        upper: sympy.Expr,
        outer_variables: frozenset[sympy.Symbol],
    ) -> sympy.Expr:
        if term.has(sympy.Integral):
            return _normalize_double_integral(term, x, lower, upper)
        arguments = {j.args[0] for j in term.atoms(Jet) if j.has(x)}
        y = arguments.pop() if len(arguments) == 1 else x
        if y != x and (slope := y.diff(x)).is_number and slope.is_nonzero:
            substituted = term.subs(x, (x - y.subs(x, 0)) / slope).expand() / slope
            limits = y.subs(x, lower), y.subs(x, upper)
            return self.normalize_integrals(
                sympy.Integral(substituted, (x, *limits)), outer_variables
            )
        has_finite_limits = not sympy.Tuple(lower, upper).has(sympy.oo, -sympy.oo)
        if not (
            has_finite_limits
            and not term.free_symbols & outer_variables
            and self._check_smoothness(term, x, lower, upper)
        ):
            variable = ETA if term.free_symbols & outer_variables else XI
            variable = x if term.has(variable) else variable
            return sympy.Integral(term.xreplace({x: variable}), (variable, lower, upper))
        if not (outer_variables or has_unknown_function(term)):
            return sympy.Integral(term, (x, lower, upper))
        integral = self.integrate_indefinite(term, x)
        return integral.subs(x, upper) - integral.subs(x, lower)

    def integrate_indefinite(self, expr: sympy.Expr, x: sympy.Symbol) -> sympy.Expr:
        return sympy.Add(
            *(c * self._integrate_by_parts(term, x) for term, c in _collect_terms(expr, x).items())
        )

    def _integrate_by_parts(self, term: sympy.Expr, x: sympy.Symbol) -> sympy.Expr:
        powers = term.as_powers_dict()
        primitives = [f for f in term.atoms(Primitive) if f.has(x)]
        if len(primitives) == 1 and powers.get(primitives[0]) == 1 and primitives[0].args == (x,):
            return self._integrate_primitive_product(primitives[0], term / primitives[0], x)
        jets = sorted((j for j in term.atoms(Jet) if j.has(x)), key=_get_rank)
        if not has_unknown_function(term):
            return self._integrate_elementary(term, x)
        if jets and not primitives and all(j.args == (x,) for j in jets) and jets[-1].order:
            highest, lowered = jets[-1], get_jet_class(jets[-1].unknown, jets[-1].order - 1)(x)
            power = sympy.S(powers.get(lowered, 0))
            cofactor = term / highest / lowered**power
            is_reducible = all(
                _get_rank(j) < _get_rank(lowered) for j in cofactor.atoms(Jet) if j.has(x)
            )
            if is_reducible and power.is_Integer and power != -1:
                raised = lowered ** (power + 1) / (power + 1)
                return cofactor * raised - self.integrate_indefinite(cofactor.diff(x) * raised, x)
        return get_primitive_class(term.subs(x, XI))(x)

    def _integrate_primitive_product(
        self, first: Primitive, cofactor: sympy.Expr, x: sympy.Symbol
    ) -> sympy.Expr:
        """Return ∫ `first`·`cofactor`. For primitives F and G, only one of ∫ F'G, ∫ FG' stays."""
        second, derivative = self.integrate_indefinite(cofactor, x), first.diff(x)
        total = first * second
        for term, c in _collect_terms(second, x).items():
            if not isinstance(term, Primitive):
                total -= c * self.integrate_indefinite(derivative * term, x)
            elif term == first:
                total -= c * first**2 / 2
            else:
                a, b = sorted([first, term], key=lambda f: sympy.default_sort_key(f.integrand))
                canonical = get_primitive_class((a.diff(x) * b).subs(x, XI))(x)
                total -= c * (canonical if a == first else a * b - canonical)
        return total

    def _integrate_elementary(self, term: sympy.Expr, x: sympy.Symbol) -> sympy.Expr:
        rate = (term.diff(x) / term).expand().coeff(x, 0)
        polynomial = sympy.powsimp(term * sympy.exp(-rate * x)).expand()
        if polynomial.is_polynomial(x) and not rate.has(x):
            if rate == 0:
                return sympy.Poly(polynomial, x).integrate().as_expr()
            if _find_vanishing_factors(rate) <= self.nonzero_factors:
                return (
                    term / rate
                    - self.integrate_indefinite(polynomial.diff(x) * sympy.exp(rate * x), x) / rate
                )
        return get_primitive_class(term.subs(x, XI))(x)

    def _check_smoothness(
        self, term: sympy.Expr, x: sympy.Symbol, lower: sympy.Expr, upper: sympy.Expr
    ) -> bool:
        """Whether `term` is smooth if its unknown divisors have no zero, which is recorded."""
        powers = (p for p in term.atoms(sympy.Pow) if isinstance(p.base, Jet) and p.has(x))
        divisors = {p: p.base for p in powers if p.exp.is_integer and not p.exp.is_nonnegative}
        if is_regular := is_smooth(term.xreplace(divisors), x, lower, upper):
            self.assumed_nonzero |= {base.func for base in divisors.values()}
        return is_regular


def _collect_terms(expr: sympy.Expr, x: sympy.Symbol) -> dict[sympy.Expr, sympy.Expr]:
    """Expand `expr`, and map each product that depends on `x` to its constant coefficient."""
    coefficients: dict[sympy.Expr, sympy.Expr] = {}
    for term in sympy.Add.make_args(_expand_products(expr, x)):
        constant, part = factor_out(term, x)
        for fraction in _split_partial_fractions(part, x):
            number, product = factor_out(fraction, x)
            coefficients[product] = coefficients.get(product, 0) + constant * number
    return {part: c for part, c in coefficients.items() if c != 0}


def _split_partial_fractions(term: sympy.Expr, x: sympy.Symbol) -> list[sympy.Expr]:
    def is_rational(factor: sympy.Expr) -> bool:
        return factor.free_symbols == {x} and bool(factor.is_rational_function(x))

    ratio, cofactor = (
        sympy.Mul(*f) for f in sympy.sift(sympy.Mul.make_args(term), is_rational, True)
    )
    if ratio.is_polynomial(x):
        return [term]
    parts = (part.as_numer_denom() for part in sympy.Add.make_args(ratio.apart(x)))
    return [
        cofactor * t / denominator
        for numerator, denominator in parts
        for t in sympy.Add.make_args(numerator.expand())
    ]


def _expand_products(expr: sympy.Expr, x: sympy.Symbol) -> sympy.Expr:
    """Expand `expr` with trigonometric functions as exponentials; keep divisors and constants."""
    placeholders: dict[sympy.Expr, sympy.Dummy] = {}

    def mask_subexpressions(node: sympy.Expr) -> sympy.Expr:
        if node.is_Atom:
            return node
        if x in node.free_symbols:
            if node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0):
                return node.func(*map(mask_subexpressions, node.args))
            if (rewritten := rewrite_as_exponentials(node)) != node and not node.is_Pow:
                return (
                    mask_subexpressions(rewritten)
                    if isinstance(node, ENTIRE_TYPES)
                    else get_placeholder(node)
                )
            if isinstance(node, sympy.exp):
                constant, variable_part = node.exp.expand().as_independent(x, as_Add=True)
                return get_placeholder(sympy.exp(constant)) * sympy.exp(variable_part)
        return get_placeholder(node)

    def get_placeholder(node: sympy.Expr) -> sympy.Dummy:
        return placeholders.setdefault(node, sympy.Dummy())

    expanded = mask_subexpressions(expr).expand()
    return expanded.xreplace({dummy: node for node, dummy in placeholders.items()})


def _normalize_double_integral(
    term: sympy.Expr, x: sympy.Symbol, lower: sympy.Expr, upper: sympy.Expr
) -> sympy.Expr:
    """Return a double integral in a canonical order: over triangles, if its limits allow."""
    unchanged = sympy.Integral(term, (x, lower, upper))
    inner = [f for f in sympy.Mul.make_args(term) if isinstance(f, sympy.Integral)]
    if len(inner) != 1 or (term / inner[0]).has(sympy.Integral, XI, ETA):
        return unchanged
    (y, *inner_limits), *extra_limits = inner[0].limits
    if extra_limits or y != ETA or inner[0].has(XI):
        return unchanged
    integrand = term / inner[0] * inner[0].function
    poles = (p.base for p in integrand.atoms(sympy.Pow) if not (p.exp + 1).is_positive)
    if any(base.has(x) and base.has(ETA) and not base.is_positive for base in poles):
        return unchanged  # Fubini's theorem may fail
    orders = integrand.xreplace({x: XI}), integrand.xreplace({x: ETA, y: XI})
    below, above = (
        sympy.Integral(b.expand(), (ETA, lower, XI), (XI, lower, upper)) for b in orders
    )
    from_lower = {lower: 0, x: below, upper: below + above}
    if all(limit in from_lower for limit in inner_limits):
        return from_lower[inner_limits[1]] - from_lower[inner_limits[0]]
    if sympy.Tuple(*inner_limits).has(x):
        return unchanged
    ranges = [tuple(inner_limits), (lower, upper)]
    rectangle_integrals = [
        sympy.Integral(b, (ETA, *ranges[k]), (XI, *ranges[1 - k])) for k, b in enumerate(orders)
    ]
    return min(rectangle_integrals, key=sympy.default_sort_key)


def _get_rank(derivative: Jet) -> tuple[int, str]:
    return derivative.order, derivative.unknown.name


def _find_vanishing_factors(scalar: sympy.Expr) -> set[sympy.Expr]:
    """The factors of `scalar` that may be 0."""
    factors = (f.as_base_exp()[0] for f in sympy.Mul.make_args(sympy.factor(scalar)))
    return {factor for factor in factors if factor.is_zero is not False}
