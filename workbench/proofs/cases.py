"""Case analysis for Piecewise, Abs, sign, Heaviside, Min and Max."""

from collections.abc import Iterator, Sequence

import sympy
from sympy.core.relational import Relational

from workbench.proofs.trusted import PIECEWISE_TYPES, find_bound_variables

type Inequality = tuple[
    sympy.Expr, bool
]  # an expression that is ≥ 0, and whether the inequality is strict


def generate_cases(
    expr: sympy.Expr, given: Sequence[Relational]
) -> Iterator[tuple[sympy.Expr, list[sympy.Expr]]]:
    """Yield `expr` on each region that `given` may allow, with the expressions that are 0 there."""
    zeros = [g.lhs - g.rhs for g in given if isinstance(g, sympy.Eq)]
    bounds = [(g.gts - g.lts, "=" not in g.rel_op) for g in given if hasattr(g, "gts")]
    for symbol in sympy.ordered(expr.free_symbols):
        bounds += [(symbol, bool(symbol.is_positive))] * bool(symbol.is_nonnegative)
        bounds += [(-symbol, bool(symbol.is_negative))] * bool(symbol.is_nonpositive)
    yield from _split_on_relations(_rewrite_as_piecewise(split_integrals(expr)), zeros, bounds)


def split_integrals(expr: sympy.Expr) -> sympy.Expr:
    """Split each integral at every linear boundary between the branches of its integrand."""

    def split_integral(integral: sympy.Integral) -> sympy.Expr:
        (variable, *limits), *outer_limits = integral.limits
        integrand = _rewrite_as_piecewise(integral.function)
        for relation in sympy.ordered(integrand.atoms(Relational)) if len(limits) == 2 else ():
            difference = relation.lhs - relation.rhs
            slope = difference.diff(variable)
            is_linear = difference.is_polynomial(variable) and slope.is_number and slope.is_nonzero
            if is_linear and difference.free_symbols <= integrand.free_symbols:
                root = -difference.subs(variable, 0) / slope
                total = sympy.S.Zero
                for side, clamp in (-1, sympy.Min), (1, sympy.Max):
                    lower, upper = (clamp(end, root) for end in limits)
                    branch = _select_branch(integrand, difference, side * sympy.sign(slope))
                    if lower != upper and branch != 0:
                        total += split_integral(sympy.Integral(branch, (variable, lower, upper)))
                return (
                    split_integral(sympy.Integral(total, *outer_limits)) if outer_limits else total
                )
        return integral

    def is_splittable(node: sympy.Basic) -> bool:
        return (
            isinstance(node, sympy.Integral)
            and node.has(*PIECEWISE_TYPES)
            and not node.has(sympy.DiracDelta)
            and all(end.is_extended_real for limit in node.limits for end in limit[1:])
        )

    return expr.replace(is_splittable, lambda node: split_integral(_make_variables_real(node)))


def _make_variables_real(integral: sympy.Integral) -> sympy.Integral:
    return integral.xreplace(
        {
            v: sympy.Dummy(v.name, real=True)
            for v in integral.variables
            if not v.is_real and v not in integral.free_symbols
        }
    )


def _rewrite_as_piecewise(expr: sympy.Expr) -> sympy.Expr:
    return expr.replace(
        lambda e: isinstance(e, PIECEWISE_TYPES), lambda e: e.rewrite(sympy.Piecewise)
    )


def _split_on_relations(
    expr: sympy.Expr, zeros: list[sympy.Expr], bounds: list[Inequality]
) -> Iterator[tuple[sympy.Expr, list[sympy.Expr]]]:
    dummy_variables = find_bound_variables(expr)
    relations = [r for r in expr.atoms(Relational) if not r.has(sympy.Piecewise, *dummy_variables)]
    if not relations:
        yield expr, zeros
        return
    relation = next(sympy.ordered(relations))
    difference = relation.lhs - relation.rhs
    if isinstance(relation, sympy.Eq | sympy.Ne) and not difference.is_real:
        is_equality = isinstance(relation, sympy.Eq)
        yield from _split_on_relations(
            expr.xreplace({relation: is_equality}), [*zeros, difference], bounds
        )
        yield from _split_on_relations(expr.xreplace({relation: not is_equality}), zeros, bounds)
        return
    for sign in 1, -1, 0:
        case_zeros = zeros if sign else [*zeros, difference]
        case_bounds = [*bounds, (sign * difference, True)] if sign else bounds
        zero_bounds = [(side * z, False) for z in case_zeros if z.is_real for side in (1, -1)]
        if _is_feasible(case_bounds + zero_bounds):
            yield from _split_on_relations(
                _select_branch(expr, difference, sign), case_zeros, case_bounds
            )


def _select_branch(expr: sympy.Expr, difference: sympy.Expr, sign: int) -> sympy.Expr:
    """Simplify `expr` for the case that `difference` has the sign `sign`."""
    truth_values = {}
    for relation in expr.atoms(Relational):
        for side in 1, -1:
            if sympy.expand(relation.lhs - relation.rhs - side * difference) == 0:
                truth_values[relation] = relation.func(side * sign, 0)
    return expr.xreplace(truth_values)


def _is_feasible(bounds: list[Inequality]) -> bool:
    """False only if `bounds` is infeasible, by Fourier–Motzkin with monomials as variables."""
    rows = {(sympy.expand(e), is_strict) for e, is_strict in bounds}
    while True:
        if any(e.is_negative or (is_strict and e == 0) for e, is_strict in rows):
            return False
        monomials = {m for e, _ in rows for m in e.as_coefficients_dict() if m != 1}
        if not monomials:
            return True
        monomial = next(sympy.ordered(monomials))
        slopes = [
            (e.as_coefficients_dict().get(monomial, 0), e, is_strict) for e, is_strict in rows
        ]
        rows = {(e, is_strict) for slope, e, is_strict in slopes if slope == 0} | {
            (sympy.expand(e / a - f / b), p or q)
            for a, e, p in slopes
            for b, f, q in slopes
            if a > 0 > b
        }
