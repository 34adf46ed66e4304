"""Sums over an index: a normal form by linearity, and sums of matrix entries as traces."""

from itertools import permutations

import sympy
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement

MAX_DEPTH = 4
_INDICES = [sympy.Dummy(f"i{k}", integer=True) for k in range(MAX_DEPTH)]


def factor_out(term: sympy.Expr, *variables: sympy.Symbol) -> tuple[sympy.Expr, sympy.Expr]:
    """Return the factors of `term` that are independent of `variables`, and the other factors."""
    dependent, independent = sympy.sift(
        sympy.Mul.make_args(term), lambda f: bool(f.free_symbols & set(variables)), binary=True
    )
    return sympy.Mul(*independent), sympy.Mul(*dependent)


def split_sums(expr: sympy.Basic) -> sympy.Basic:
    """Split finite sums of unknowns term by term, and give their indices canonical names."""

    def is_splittable(node: sympy.Basic) -> bool:
        if not (isinstance(node, sympy.Sum) and node.has(sympy.Indexed, AppliedUndef)):
            return False
        bounds = sympy.Tuple(*(bound for limit in node.limits for bound in limit[1:]))
        return not bounds.has(sympy.oo, -sympy.oo, *node.variables)

    def split_sum(node: sympy.Sum) -> sympy.Expr:
        terms = sympy.Add.make_args(node.function.expand())
        return sympy.Add(*(_normalize_term(term, list(node.limits)) for term in terms))

    return expr.replace(is_splittable, split_sum)


def _normalize_term(term: sympy.Expr, limits: list[sympy.Tuple]) -> sympy.Expr:
    constant, term = factor_out(term, *(limit[0] for limit in limits))
    for index, lower, upper in limits:
        outer, inner = factor_out(term, index)
        other_limits = [limit for limit in limits if limit[0] != index]
        if other_limits and not inner.free_symbols & {limit[0] for limit in other_limits}:
            return (
                constant
                * _normalize_term(inner, [(index, lower, upper)])
                * _normalize_term(outer, other_limits)
            )
        if inner == 1:
            return constant * (upper - lower + 1)
    depth = sum(len(node.limits) for node in term.atoms(sympy.Sum))  # inner sums keep their names
    if depth + len(limits) > MAX_DEPTH:
        return constant * sympy.Sum(term, *limits)
    candidates = []
    for order in permutations(limits):
        names = dict(zip((limit[0] for limit in order), _INDICES[depth:], strict=False))
        candidates.append(sympy.Sum(term.xreplace(names), *((names[i], a, b) for i, a, b in order)))
    return constant * min(candidates, key=sympy.default_sort_key)


def rewrite_as_traces(expr: sympy.Basic) -> sympy.Basic:
    """Rewrite sums of matrix entries, such as SymPy's (u'Av)[0, 0], as traces where possible."""
    if not (isinstance(expr, sympy.Basic) and expr.has(MatrixElement) and expr.args):
        return expr
    if isinstance(expr, sympy.Sum | MatrixElement):
        try:
            return _contract_indices(expr, {})
        except ValueError:
            return expr
    return expr.func(*map(rewrite_as_traces, expr.args))


def _contract_indices(expr: sympy.Expr, sizes: dict[sympy.Symbol, sympy.Expr]) -> sympy.Expr:
    """Sum `expr` over each index i in `sizes`, for 0 ≤ i < sizes[i]."""
    terms = sympy.Add.make_args(sympy.expand_mul(expr, deep=False))
    if len(terms) > 1:
        return sympy.Add(*(_contract_indices(term, sizes) for term in terms))
    factors = sympy.Mul.make_args(terms[0])
    for k, node in enumerate(factors):
        if isinstance(node, sympy.Sum) and all(limit[1] == 0 for limit in node.limits):
            fresh = {index: sympy.Dummy(integer=True) for index in node.variables}
            inner_sizes = {fresh[index]: upper + 1 for index, _, upper in node.limits}
            inner = node.function.xreplace(fresh)
            return _contract_indices(
                sympy.Mul(inner, *factors[:k], *factors[k + 1 :]), sizes | inner_sizes
            )
    scalar, entries = sympy.S.One, []
    for base, power in (factor.as_base_exp() for factor in factors):
        if isinstance(base, MatrixElement) and power.is_Integer and power > 0:
            entries += [(base.i, base.j, base.parent)] * power
        elif (base**power).has(MatrixElement, *sizes):
            raise ValueError
        else:
            scalar *= base**power
    index_sizes = [(i, size) for *pair, m in entries for i, size in zip(pair, m.shape, strict=True)]
    is_paired = all(index_sizes.count(end) == 2 for end in sizes.items())
    if not is_paired or any(end != (0, 1) and end not in sizes.items() for end in index_sizes):
        raise ValueError
    while entries:  # a chain of factors connects two vectors, or is a cycle
        start = end = 0 if any(0 in entry[:2] for entry in entries) else entries[0][0]
        chain: list[sympy.MatrixExpr] = []
        while not chain or end != start:
            i, j, matrix = entries.pop(
                next(k for k, entry in enumerate(entries) if end in entry[:2])
            )
            chain.append(matrix if i == end else matrix.T)
            end = j if i == end else i
        scalar *= sympy.Trace(sympy.MatMul(*chain))
    return scalar
