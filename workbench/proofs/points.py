"""Exact points that satisfy hypotheses, and the evaluation of scalars at them."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress

import sympy
from sympy.core.function import AppliedUndef, UndefinedFunction
from sympy.core.relational import Relational
from sympy.functions.combinatorial.factorials import CombinatorialFunction

from workbench.proofs.balls import integrate_polynomials, is_finite_result, is_nonzero_number
from workbench.proofs.sums import factor_out
from workbench.proofs.trusted import (
    BINDER_TYPES,
    MAX_EXPONENT,
    evaluate_closed_form,
    evaluate_derivatives,
    expand_finite_range,
    is_closed_form_reliable,
)
from workbench.proofs.zeros import (
    SYMPY_FAILURES,
    Point,
    is_zero_under_hypotheses,
    iterate_unconditional_nodes,
)
from workbench.symbolic.balls import UndefinedValueError

DEFAULT_POINT_COUNT = 48

_GENERIC_VALUES = [*sympy.S("2, 3, 1/2, 1/3, 3/4, 2/5, 5, 4, 1/4, 5/7, 7/3, 3/2, 1/5")]
_EDGE_CASE_VALUES = [sympy.S(v) for v in (0, 0, 1, 1, -1, 6, 7, 12, 101, -10)] + [
    -v for v in _GENERIC_VALUES
]
_IRRATIONAL_AND_COMPLEX_VALUES = [
    a + b * sympy.I for a, b in [(0, 1), (1, 4), (-1, -5), (-2, 1)]
] + [
    sympy.sqrt(2),
    sympy.pi,
]


def sample_exact_value(symbol: sympy.Expr, rng: random.Random, attempt: int) -> sympy.Expr:
    """Return a small exact value: generic for a low `attempt`, then an edge case or complex."""
    pool = (
        _GENERIC_VALUES
        if attempt < 6
        else _GENERIC_VALUES + _EDGE_CASE_VALUES
        if attempt < 28
        else _EDGE_CASE_VALUES
    )
    for values in (
        _IRRATIONAL_AND_COMPLEX_VALUES if attempt >= 35 else pool,
        _EDGE_CASE_VALUES + _IRRATIONAL_AND_COMPLEX_VALUES,
    ):
        if allowed := [value for value in values if satisfies_assumptions(symbol, value)]:
            return rng.choice(allowed)
    raise UndefinedValueError(symbol)


def satisfies_assumptions(symbol: sympy.Expr | UndefinedFunction, value: sympy.Expr) -> bool:
    """Whether `value` satisfies the assumptions on `symbol`, which may be an unknown function."""
    facts = symbol._kwargs if isinstance(symbol, UndefinedFunction) else symbol.assumptions0
    return all(getattr(value, f"is_{k}") is v for k, v in facts.items())


def is_relation_satisfied(relation: Relational, point: Point) -> bool:
    """Whether `relation` is proved to hold at `point`."""
    with suppress(*SYMPY_FAILURES):
        difference = evaluate_at_point(relation.lhs, point) - evaluate_at_point(relation.rhs, point)
        if is_nonzero_number(difference):
            return relation.rel_op == "!=" or bool(relation.func(difference, 0))
        return relation.rel_op in ("==", "<=", ">=") and is_zero_under_hypotheses(difference)
    return False


def evaluate_at_point(expr: sympy.Expr, point: Point) -> sympy.Expr:
    """Evaluate `expr` at `point`. Raises Undefined if a subexpression is undefined there."""
    # SymPy evaluates 1/log(0) to 0, so check each subexpression that can be infinite first.
    for part in iterate_unconditional_nodes(expr):
        may_be_infinite = (part.is_Pow or part.is_Function) and part.free_symbols <= point.keys()
        if may_be_infinite and (
            _is_too_large(part, point) or _substitute_point(part, point).has(sympy.nan, sympy.zoo)
        ):
            raise UndefinedValueError(expr)
    value = _evaluate_safely(_substitute_point(evaluate_derivatives(expr), point))
    value = value.xreplace({k: v for k, v in point.items() if isinstance(k, sympy.Indexed)})
    if value.has(sympy.nan, sympy.zoo):
        raise UndefinedValueError(expr)
    return value


def instantiate_expression(expr: sympy.Expr, point: Point) -> sympy.Expr:
    """Substitute the functions and numbers in `point` into `expr`, and evaluate it."""
    functions = {f: value for f, value in point.items() if isinstance(value, sympy.Lambda)}
    expr = expr.replace(
        lambda e: isinstance(e, AppliedUndef) and e.func in functions,
        lambda e: functions[e.func](*e.args),
    )
    numbers = {k: v for k, v in point.items() if k not in functions}
    return integrate_polynomials(evaluate_at_point(evaluate_derivatives(expr), numbers)).replace(
        lambda node: isinstance(node, sympy.Integral), _integrate_gaussian_moments
    )


def _integrate_gaussian_moments(integral: sympy.Integral) -> sympy.Expr:
    """∫ polynomial·exp(−a x²) from −∞ or 0 to ∞, which would take SymPy seconds."""
    (variable, *limits), *outer_limits = integral.limits
    if outer_limits or limits not in ([-sympy.oo, sympy.oo], [0, sympy.oo]):
        return integral
    total = sympy.S.Zero
    for term in sympy.Add.make_args(integral.function.expand()):
        constant, part = factor_out(term, variable)
        power, gaussian = part.as_independent(sympy.exp)
        k, a = (
            power.as_coeff_exponent(variable)[1],
            -sympy.expand(gaussian.diff(variable) / gaussian / variable / 2),
        )
        if power != variable**k or not (k.is_Integer and k >= 0 and a.is_Rational and a > 0):
            return integral
        symmetry_factor = 1 if limits[0] == 0 else 1 + (-1) ** k
        total += (
            symmetry_factor
            * constant
            * gaussian.subs(variable, 0)
            * sympy.gamma((k + 1) / 2)
            / a ** ((k + 1) / 2)
            / 2
        )
    return total


def _evaluate_safely(expr: sympy.Expr) -> sympy.Expr:
    """Like `doit(integrals=False)`, but evaluate sums, products and limits only where reliable."""
    if not expr.has(sympy.Sum, sympy.Product, sympy.Limit):
        return expr.doit(integrals=False)
    if (terms := expand_finite_range(expr)) is not None:
        return _evaluate_safely(terms)
    node = expr.func(*map(_evaluate_safely, expr.args))
    if not isinstance(node, BINDER_TYPES):
        return node.doit(deep=False)
    if node.free_symbols or not is_closed_form_reliable(node):
        return node
    if not is_finite_result(value := evaluate_closed_form(node)):
        raise UndefinedValueError(expr)
    return value


def _is_too_large(part: sympy.Expr, point: Point) -> bool:
    """Whether a power or factorial has too many digits to compute at `point`."""
    is_factorial = isinstance(part, CombinatorialFunction | sympy.gamma)
    values = (
        _substitute_point(arg, point)
        for arg in (part.args if is_factorial else part.args[1:] * part.is_Pow)
    )
    return any(value.is_Rational and abs(value.p) > MAX_EXPONENT for value in values)


def _substitute_point(expr: sympy.Expr, point: Point) -> sympy.Expr:
    """Like `subs`, which is slow and is needed only for bound variables and inactive branches."""
    if expr.has(*BINDER_TYPES, sympy.Derivative, sympy.Subs, sympy.Piecewise, sympy.Lambda):
        return expr.subs(point, simultaneous=True)
    return expr.xreplace(point)


def generate_points(
    exprs: Sequence[sympy.Basic], given: Sequence[Relational], count: int = DEFAULT_POINT_COUNT
) -> Iterator[Point]:
    """Yield distinct exact points that satisfy the relations `given`."""
    expressions = sympy.Tuple(*exprs, *given)
    labels = {i.base.label for i in expressions.atoms(sympy.Indexed)}
    symbols = [s for s in sympy.ordered(expressions.free_symbols - labels) if s.is_Symbol]
    sums = expressions.atoms(sympy.Sum, sympy.Product)
    limit_symbols = {s for node in sums for limit in node.limits for s in limit.free_symbols}
    zeros = [g.lhs - g.rhs for g in given if isinstance(g, sympy.Eq)]
    indexed_zeros, zeros = sympy.sift(zeros, lambda zero: zero.has(sympy.Indexed), binary=True)
    boundaries = [*sympy.ordered(_find_branch_boundaries(sympy.Tuple(*exprs)))]
    rng, seen = random.Random(0), set()
    for attempt in range(count * (5 if given else 1)):
        with suppress(*SYMPY_FAILURES):
            point = {s: sample_exact_value(s, rng, attempt % count) for s in symbols}
            point |= {
                s: sympy.S(rng.randint(0 if attempt > 5 else 1, 5))
                for s in symbols
                if s in limit_symbols
            }
            targets = (
                [rng.choice(boundaries) + rng.choice((0, 0, 1, -1))]
                if boundaries and attempt % 2
                else []
            )
            point = solve_for_random_coordinates([*zeros, *targets], point, rng)
            key = tuple(point.values())
            if key in seen or not all(satisfies_assumptions(s, v) for s, v in point.items()):
                continue
            if expressions.has(sympy.Indexed):
                sides = (*exprs, *(side for g in given for side in g.args))
                entries = {
                    i for e in sides for i in evaluate_at_point(e, point).atoms(sympy.Indexed)
                }
                values = {i: sample_exact_value(i, rng, attempt) for i in sympy.ordered(entries)}
                point |= solve_for_random_coordinates(
                    [evaluate_at_point(zero, point) for zero in indexed_zeros], values, rng
                )
                if not all(satisfies_assumptions(i, point[i]) for i in entries):
                    continue
            seen.add(key)
            if all(is_relation_satisfied(relation, point) for relation in given):
                yield point
        if len(seen) >= count * (3 if given else 1):
            return


def _find_branch_boundaries(expr: sympy.Basic) -> set[sympy.Expr]:
    """Expressions at whose zeros `expr` changes branch."""
    relations = expr.atoms(sympy.core.relational.Relational)
    nonsmooth_calls = expr.atoms(sympy.Abs, sympy.sign, sympy.Heaviside)
    pairs = expr.atoms(sympy.Min, sympy.Max, sympy.KroneckerDelta) | relations
    return {k.args[0] for k in nonsmooth_calls} | {p.args[0] - p.args[1] for p in pairs}


def solve_for_random_coordinates(
    zeros: Sequence[sympy.Expr], point: Point, rng: random.Random
) -> Point:
    """Change one random coordinate of `point` per equation, so that all `zeros` become 0."""
    involved = [s for s in point if any(zero.has(s) for zero in zeros)]
    if not involved:
        return point
    unknowns = rng.sample(involved, min(len(zeros), len(involved)))
    fixed = {s: v for s, v in point.items() if s not in unknowns}
    roots = sympy.solve([zero.subs(fixed) for zero in zeros], unknowns, dict=True, simplify=False)
    root = rng.choice(roots) if roots else {}
    return point | {s: v.subs(point) for s, v in root.items()}
