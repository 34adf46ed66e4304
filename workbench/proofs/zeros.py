"""An exact test that a scalar is 0, under equations and inequalities."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import sympy
from sympy.core.function import UndefinedFunction
from sympy.core.relational import Relational
from sympy.functions.elementary.hyperbolic import HyperbolicFunction, InverseHyperbolicFunction
from sympy.functions.elementary.trigonometric import TrigonometricFunction
from sympy.polys.polyerrors import BasePolynomialError

from workbench.proofs.balls import evaluate_integrals, is_finite_result, is_nonzero_number
from workbench.proofs.cases import generate_cases
from workbench.proofs.coefficients import find_generators
from workbench.proofs.sums import split_sums
from workbench.proofs.trusted import (
    BINDER_TYPES,
    evaluate_closed_form,
    evaluate_derivatives,
    expand_finite_range,
    is_closed_form_reliable,
    is_smooth,
)
from workbench.symbolic.balls import UndefinedValueError

# Raised by SymPy if it has no algorithm, or if a point is outside a function's domain.
SYMPY_FAILURES = (
    ArithmeticError,
    AttributeError,
    IndexError,
    RuntimeError,
    TypeError,
    ValueError,
    BasePolynomialError,
)

MAX_FACTORED_INTEGER = 10**200  # above this, factoring takes minutes and ignores timeouts

# The values of symbols, indexed entries and unknown functions.
type Point = dict[sympy.Basic | UndefinedFunction, sympy.Basic]


def is_zero_under_hypotheses(difference: sympy.Expr, given: Sequence[Relational] = ()) -> bool:
    """Whether `difference` is proved to be 0 in every case that `given` allows."""
    with suppress(*SYMPY_FAILURES):
        signed_symbols = create_signed_symbols(given)
        difference = difference.subs(signed_symbols)
        given = [
            g.func(*(split_sums(side.subs(signed_symbols)) for side in g.args), evaluate=False)
            for g in given
        ]
        nonzero_scalars = get_nonzero_differences(given)
        for expr, zeros in generate_cases(split_sums(difference), given):
            evaluated_expr = _evaluate_calculus(expr)
            parts = (
                generate_cases(evaluated_expr, [*given, *create_zero_equations(zeros)])
                if evaluated_expr != expr
                else [(expr, zeros)]
            )
            if not all(
                is_zero_on_variety(part, case_zeros, nonzero_scalars) for part, case_zeros in parts
            ):
                return False
        return True
    return False


def _evaluate_calculus(expr: sympy.Expr) -> sympy.Expr:
    """Evaluate the derivatives in `expr`, and each integral, sum and limit where that is safe."""
    return evaluate_derivatives(expr).replace(
        lambda e: isinstance(e, BINDER_TYPES), _evaluate_binder
    )


def _evaluate_binder(node: sympy.Expr) -> sympy.Expr:
    if not isinstance(node, sympy.Integral):
        if is_closed_form_reliable(node):
            return _guard_singularities(evaluate_closed_form(node), {})
        return node if (terms := expand_finite_range(node)) is None else _evaluate_calculus(terms)
    # For an integer k, SymPy would cancel (exp(2πik) − 1)/k to 0, and lose the case k = 0.
    integer_symbols = {s for s in node.free_symbols if s.is_integer}
    if not is_closed_form_reliable(node):  # but xⁿ is smooth only for an integer n
        integer_symbols &= sympy.Tuple(*node.atoms(sympy.Function)).free_symbols
    real_symbols = {s: sympy.Dummy(real=True, positive=s.is_positive) for s in integer_symbols}
    methods = (
        [evaluate_closed_form]
        if is_closed_form_reliable(node)
        else [_integrate_by_antiderivative, *[evaluate_integrals] * (not node.free_symbols)]
    )
    for method in methods:
        with suppress(UndefinedValueError):
            return _guard_singularities(
                method(node.subs(real_symbols)), {v: s for s, v in real_symbols.items()}
            )
    return node


def _guard_singularities(value: sympy.Expr, renaming: Point) -> sympy.Expr:
    """Apply `renaming` to the closed form `value`; use an unknown wherever it is not finite."""
    if isinstance(value, sympy.Piecewise):
        return sympy.Piecewise(
            *((_guard_singularities(v, renaming), c.subs(renaming)) for v, c in value.args)
        )
    nonzero_conditions = (sympy.Ne(d.subs(renaming), 0) for d in find_denominators([value]))
    is_valid = sympy.And(is_finite_result(value), *nonzero_conditions)
    return sympy.Piecewise((value.subs(renaming), is_valid), (sympy.Dummy(), True))


def _integrate_by_antiderivative(integral: sympy.Integral) -> sympy.Expr:
    """Return F(b) − F(a), for SymPy's antiderivative F, once it is proved smooth and correct."""
    integrand = integral.function
    for variable, lower, upper in integral.limits:
        x = sympy.Dummy(real=True)
        integrand = integrand.subs(variable, x)
        if not (lower.is_real and upper.is_real and is_smooth(integrand, x, lower, upper)):
            raise UndefinedValueError(integral)
        antiderivative = sympy.integrate(integrand, x, conds="none")
        if not (
            is_smooth(antiderivative, x, lower, upper)
            and is_zero(antiderivative.diff(x) - integrand)
        ):
            raise UndefinedValueError(integral)
        integrand = antiderivative.subs(x, upper) - antiderivative.subs(x, lower)
    return integrand


def create_signed_symbols(given: Sequence[sympy.Basic]) -> Point:
    """Map each symbol whose sign an inequality fixes to a symbol with that sign assumption."""
    signed_symbols = {}
    for g in (g for g in given if hasattr(g, "gts")):
        is_nonstrict = "=" in g.rel_op
        for symbol, bound, facts in (
            (g.gts, g.lts, ("positive", "nonnegative")),
            (g.lts, -g.gts, ("negative", "nonpositive")),
        ):
            if symbol.is_Symbol and bound.is_nonnegative:
                fact = facts[is_nonstrict and not bound.is_positive]
                if getattr(symbol, f"is_{fact}") is None:
                    signed_symbols[symbol] = sympy.Dummy(
                        symbol.name, **symbol.assumptions0, **{fact: True}
                    )
    return signed_symbols


def is_zero(expr: sympy.Expr) -> bool:
    """True only if `expr` is proved to be 0 wherever it is defined."""
    expr = sympy.S(expr)
    if expr.has(sympy.Float, sympy.nan, sympy.zoo):
        return False
    # `simplify` would evaluate these, and rewrites binomials as gamma ratios even at poles.
    unsafe_nodes = expr.atoms(*BINDER_TYPES, sympy.Derivative, sympy.Subs)
    unsafe_nodes |= {b for b in expr.atoms(sympy.binomial) if not b.args[0].is_nonnegative}
    # It applies the reflection formula to these, which holds only for an integer count.
    unsafe_nodes |= {f for f in expr.atoms(sympy.rf, sympy.ff) if f.args[0].is_nonpositive}
    expr = expr.xreplace({node: sympy.Dummy() for node in unsafe_nodes})
    numerator = _expand_numerator(expr)
    if numerator == 0 or _expand_numerator(rewrite_as_exponentials(numerator)) == 0:
        return True
    if all(generator.is_Symbol for generator in find_generators(numerator)):
        return False
    if numerator.is_number:
        with suppress(UndefinedValueError):
            if is_nonzero_number(numerator):
                return False
        with suppress(*SYMPY_FAILURES):
            return bool(sympy.minimal_polynomial(numerator).is_Symbol)
    if any(max(abs(n.p), n.q) > MAX_FACTORED_INTEGER for n in expr.atoms(sympy.Rational)):
        return False
    rewritten = sympy.expand_func(numerator.rewrite(sympy.binomial, sympy.factorial, sympy.gamma))
    rewritten = rewritten.replace(
        lambda e: isinstance(e, InverseHyperbolicFunction), lambda e: e.rewrite(sympy.log)
    )
    rewritten = rewritten.replace(
        lambda e: e.is_Pow and not e.exp.is_Integer, lambda e: e.base.factor() ** e.exp
    )
    return _expand_numerator(rewritten) == 0 or sympy.simplify(expr) == 0


def is_zero_on_variety(
    expr: sympy.Expr, zeros: Sequence[sympy.Expr], nonzeros: Sequence[sympy.Expr] = ()
) -> bool:
    """Whether `expr` is proved 0 wherever it is defined, all `zeros` are 0 and no `nonzeros` is."""
    substitutions, zeros = eliminate_symbols(zeros)
    nonzeros = [a.subs(substitutions) for a in (*nonzeros, *find_denominators([expr]))]
    if any(a == 0 for a in nonzeros):
        return True
    expr = expr.subs(substitutions)
    if not zeros:
        return is_zero(expr)
    # By the Nullstellensatz: the equations together with z·expr = 1 have no solution.
    nonzeros += [s for s in expr.free_symbols if s.is_zero is False]
    for rewrite in (lambda e: e), rewrite_as_exponentials:
        product = sympy.Mul(*(_expand_numerator(rewrite(e)) for e in (expr, *nonzeros)))
        system = [*(_expand_numerator(rewrite(z)) for z in zeros), 1 - sympy.Dummy() * product]
        if product == 0 or sympy.groebner(system, order="grevlex").exprs == [1]:
            return True
    return is_zero(expr)


def eliminate_symbols(zeros: Iterable[sympy.Expr]) -> tuple[Point, list[sympy.Expr]]:
    """Solve `zeros` for symbols with a nonzero coefficient; return those values and the rest."""
    substitutions: Point = {}
    remaining: list[sympy.Expr] = []
    for zero in zeros:
        zero = zero.subs(substitutions)
        # Prefer the symbol with the fewest assumptions, so that none is lost.
        for symbol in sorted(zero.free_symbols, key=lambda s: (len(s.assumptions0), str(s))):
            coefficient = zero.diff(symbol) if symbol.is_Symbol else sympy.S.Zero
            if coefficient.is_zero is False and not coefficient.has(symbol):
                value = sympy.expand(symbol - zero / coefficient)
                if not value.has(symbol):
                    substitutions = {k: v.subs(symbol, value) for k, v in substitutions.items()}
                    substitutions[symbol] = value
                    break
        else:
            remaining.append(zero)
    return substitutions, [z for z in (zero.subs(substitutions) for zero in remaining) if z != 0]


def get_nonzero_differences(given: Iterable[sympy.Basic]) -> list[sympy.Expr]:
    """Return lhs − rhs of each strict scalar inequality in `given`."""
    strict = (g for g in given if isinstance(g, sympy.Ne | sympy.Lt | sympy.Gt))
    return [g.lhs - g.rhs for g in strict if not g.lhs.is_Matrix]


def create_zero_equations(zeros: Iterable[sympy.Expr]) -> list[sympy.Eq]:
    return [sympy.Eq(zero, 0, evaluate=False) for zero in zeros]


def find_denominators(exprs: Iterable[sympy.Basic]) -> list[sympy.Expr]:
    """Return the denominators in `exprs`, outside any Piecewise, that may be 0."""
    expressions = sympy.Tuple(*exprs)
    powers = (
        node
        for node in iterate_unconditional_nodes(expressions)
        if node.is_Pow and node.exp.is_negative
    )
    bases = {p.base for p in powers if p.base.is_zero is not False}
    return list(
        sympy.ordered(base for base in bases if base.free_symbols <= expressions.free_symbols)
    )


def iterate_unconditional_nodes(expr: sympy.Basic) -> Iterator[sympy.Basic]:
    """Yield the nodes of `expr` that are outside any Piecewise, in postorder."""
    if not isinstance(expr, sympy.Piecewise):
        for arg in expr.args:
            yield from iterate_unconditional_nodes(arg)
        yield expr


def _expand_numerator(expr: sympy.Expr) -> sympy.Expr:
    return sympy.expand(sympy.together(expr).as_numer_denom()[0])


def rewrite_as_exponentials(expr: sympy.Expr) -> sympy.Expr:
    function_types = TrigonometricFunction | HyperbolicFunction
    return expr.replace(lambda e: isinstance(e, function_types), lambda e: e.rewrite(sympy.exp))
