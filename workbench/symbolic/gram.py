"""Gram matrices of a two-branch formula in s and t.

A kernel's branch is a short sum Σ u_k(s)·v_k(t), so ball arithmetic runs only once per point,
and each entry is one multiprecision dot product.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import pairwise

import numpy as np
import sympy
from flint import acb, arb_mat

from workbench.core.arithmetic import FLOAT64, Arithmetic
from workbench.core.inputs import Array
from workbench.core.shared_precision import use_flint_precision
from workbench.numeric import limbs
from workbench.symbolic.evaluation import (
    BallEvaluator,
    evaluate_expression,
    generate_precisions,
    require_values,
    round_balls,
)
from workbench.symbolic.symbols import s, t

type SeparatedTerms = dict[sympy.Expr, sympy.Expr]

_ENTRYWISE_BLOCK_SIZE = 2**16  # entries per batch of entrywise evaluation, to bound memory
_PRODUCT_BLOCK_SIZE = 2**20  # entries per batch of dot products
_MAX_LIMB_BITS = 4000
_ONE = sympy.S.One


def compute_gram_matrix(
    lower: sympy.Expr,
    left: Array,
    right: Array,
    arithmetic: Arithmetic = FLOAT64,
    upper: sympy.Expr | None = None,
    zeros: Sequence[float] = (),
) -> Array:
    """The matrix of `lower` at s = left[i] ≤ t = right[j], and of `upper` elsewhere.

    `upper` defaults to `lower` with s and t swapped. Entries are as accurate as
    `evaluate_expression`'s. Those with s or t in `zeros` are set to 0, which ball arithmetic is
    slow to establish.
    """
    left, right = np.asarray(left), np.asarray(right)
    swapped = lower if upper is None else upper.xreplace({s: t, t: s})
    require_values(sympy.Tuple(lower, swapped), (s, t))
    result = arithmetic.create_zeros(len(left), len(right))
    is_lower = _compare_points(left, right)
    is_upper = ~is_lower
    for is_pending in is_lower, is_upper:
        is_pending[np.isin(left, zeros)] = is_pending[:, np.isin(right, zeros)] = False
    _fill_entries(result, is_lower, lower, left, right, arithmetic)
    if upper is None and np.array_equal(left, right):
        for rows in _generate_slices(len(left), _PRODUCT_BLOCK_SIZE // max(len(left), 1)):
            np.copyto(result[rows], result[:, rows].T.copy(), where=is_upper[rows])
    else:
        _fill_entries(result.T, is_upper.T, swapped, right, left, arithmetic)
    return result


@lru_cache(maxsize=128)
def separate_variables(formula: sympy.Expr) -> SeparatedTerms | None:
    """Return {u(s): v(t)} such that `formula` is Σ u·v, or None if no such sum is found."""
    try:
        return _separate_node(formula)
    except NotImplementedError:
        return None


def _compare_points(left: Array, right: Array) -> Array:
    if object in (left.dtype, right.dtype):
        all_points = Arithmetic(1200).to_array(np.concatenate([left, right], dtype=object))
        left, right = np.split(np.unique(all_points, return_inverse=True)[1], [len(left)])
    return left[:, None] <= right


def _fill_entries(
    result: Array,
    is_pending: Array,
    formula: sympy.Expr,
    left: Array,
    right: Array,
    arithmetic: Arithmetic,
) -> None:
    """Fill the entries in `is_pending` (mutated): by dot products while many, then entrywise."""
    for bits in generate_precisions(arithmetic):
        rows, columns = np.flatnonzero(is_pending.any(1)), np.flatnonzero(is_pending.any(0))
        has_few_entries = np.count_nonzero(is_pending) < 500 + 4 * (len(rows) + len(columns))
        if (
            has_few_entries
            or arithmetic.is_exact
            or bits > _MAX_LIMB_BITS
            or not (terms := separate_variables(formula))
        ):
            break
        with use_flint_precision(bits + 64):
            u, v = _enclose_factors(terms, left[rows], right[columns])
            if arithmetic.is_float64:
                u_limbs, v_limbs = (
                    _split_into_limbs(side, bits // limbs.LIMB_BITS) for side in (u, v)
                )
            for row_slice in _generate_slices(len(rows), _PRODUCT_BLOCK_SIZE // len(columns)):
                block = np.ix_(rows[row_slice], columns)
                out, block_pending = (np.ascontiguousarray(a[block]) for a in (result, is_pending))
                if arithmetic.is_float64:
                    _compute_native_products(
                        [a[row_slice] for a in u_limbs], v_limbs, block_pending, out
                    )
                else:
                    balls = (arb_mat(u[row_slice].tolist()) * arb_mat(v.T.tolist())).entries()
                    pending_balls = [balls[i] for i in np.flatnonzero(block_pending)]
                    out[block_pending], block_pending[block_pending] = round_balls(
                        pending_balls, arithmetic
                    )
                result[block], is_pending[block] = out, block_pending
    batches = np.count_nonzero(is_pending, axis=1).cumsum() // _ENTRYWISE_BLOCK_SIZE
    for batch in np.unique(batches):
        rows = np.flatnonzero(batches == batch)
        i, j = np.nonzero(is_pending[rows])
        if len(i):
            result[rows[i], j] = evaluate_expression(
                formula, {s: left[rows[i]], t: right[j]}, arithmetic
            )


def _generate_slices(length: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step + 1) for start in range(0, length, step + 1))


def _enclose_factors(terms: SeparatedTerms, left: Array, right: Array) -> tuple[Array, Array]:
    """Real balls U and V such that the real part of Σ u·v is U·V'."""
    evaluate_left, evaluate_right, pairs = BallEvaluator({s: left}), BallEvaluator({t: right}), []
    for s_factor, t_factor in terms.items():
        u = np.broadcast_to(evaluate_left(s_factor), len(left))
        v = np.broadcast_to(evaluate_right(t_factor), len(right))
        pairs.append(([z.real for z in u], [z.real for z in v]))
        if all(any(isinstance(z, acb) for z in side) for side in (u, v)):
            pairs.append(([-z.imag for z in u], [z.imag for z in v]))
    us, vs = zip(*pairs, strict=True)
    return np.array(us, dtype=object).T, np.array(vs, dtype=object).T


def _compute_native_products(
    u: Sequence[Array], v: Sequence[Array], is_pending: Array, out: Array
) -> None:
    (*u_limbs, finite_rows), (*v_limbs, finite_columns) = u, v
    is_finite = finite_rows[:, None] & finite_columns
    is_deferred = is_pending & ~is_finite
    is_pending &= is_finite
    limbs.compute_dot_products(*u_limbs, *v_limbs, is_pending, out)
    is_pending |= is_deferred


def _split_into_limbs(balls: Array, limb_count: int) -> tuple[Array, Array, Array]:
    """The limbs and exponents for the limb dot product, and a mask of the finite rows."""
    mantissas, limb_exponents = [], []
    for ball in balls.flat:
        mantissa, limb_exponent = 0, 2**60 if not ball.is_finite() else -(2**50)
        if ball.is_finite() and not ball.is_zero():
            mantissa, exponent = map(int, ball.mid().man_exp())
            limb_exponent = (
                -((-exponent - mantissa.bit_length()) // limbs.LIMB_BITS)
                if mantissa
                else limb_exponent
            )
            if not ball.is_exact():
                # Pad with leading zeros, so that the last limb is no finer than the radius.
                limb_exponent = max(
                    limb_exponent,
                    limb_count - (-30 - int(ball.rad().man_exp()[1])) // limbs.LIMB_BITS,
                )
            shift = exponent - limbs.LIMB_BITS * (limb_exponent - limb_count)
            if mantissa:
                magnitude = abs(mantissa) << shift if shift > 0 else abs(mantissa) >> -shift
                mantissa = magnitude if mantissa > 0 else -magnitude
        mantissas.append(mantissa)
        limb_exponents.append(min(max(limb_exponent, -(2**50)), 2**50))
    exponent_array = np.reshape(limb_exponents, balls.shape)
    digits = limbs.split_into_limbs(mantissas, limb_count).reshape(*balls.shape, limb_count)
    return digits, exponent_array, np.asarray((exponent_array < 2**40).all(1))


def _separate_node(node: sympy.Expr) -> SeparatedTerms:
    if not node.has(s):
        return {_ONE: node}
    if node.is_Add and node.has(t):
        return _add_terms([_separate_node(part) for part in node.args])
    if node.is_Mul:
        return reduce(_multiply_terms, map(_separate_node, node.args))
    if not node.has(t):
        return {node: _ONE}
    if node.is_Pow and node.exp.is_Integer and node.exp > 0:
        return reduce(_multiply_terms, [_separate_node(node.base)] * int(node.exp))
    if isinstance(node, sympy.Piecewise):
        return _separate_piecewise(node)
    if node.func in (sympy.sinh, sympy.cosh):
        return _separate_node(node.rewrite(sympy.exp))
    if node.func in (sympy.exp, sympy.sin, sympy.cos):
        b, a = sympy.expand_mul(node.args[0]).as_independent(s, as_Add=True)
        if not a.has(t):
            if node.func is sympy.exp:
                return {sympy.exp(a): sympy.exp(b)}
            sine_factor = sympy.cos(b) if node.func is sympy.sin else -sympy.sin(b)
            return {sympy.cos(a): node.func(b), sympy.sin(a): sine_factor}
    raise NotImplementedError


def _separate_piecewise(node: sympy.Piecewise) -> SeparatedTerms:
    """Separate a Piecewise that compares s or t with numbers: one set of terms per s interval."""
    relations = [r for r in node.atoms(sympy.core.relational.Relational) if r.has(s)]
    if not all(r.lhs == s and r.rhs.is_number for r in relations):
        raise NotImplementedError
    if not relations:
        branches = [(_separate_node(branch), condition) for branch, condition in node.args]
        factors = dict.fromkeys(u for terms, _ in branches for u in terms)
        return {u: sympy.Piecewise(*((v.get(u, 0), c) for v, c in branches)) for u in factors}
    breakpoints = sorted({r.rhs for r in relations})
    samples = [
        breakpoints[0] - 1,
        *breakpoints,
        *((a + b) / 2 for a, b in pairwise(breakpoints)),
        breakpoints[-1] + 1,
    ]
    parts = []
    for truth_values in dict.fromkeys(tuple(r.subs(s, p) for r in relations) for p in samples):
        outcome = dict(zip(relations, truth_values, strict=True))
        region = sympy.And(*(r if is_true else ~r for r, is_true in outcome.items()))
        indicator = sympy.Piecewise((1, region), (0, True))
        parts.append(_multiply_terms({indicator: _ONE}, _separate_node(node.xreplace(outcome))))
    return _add_terms(parts)


def _add_terms(parts: list[SeparatedTerms]) -> SeparatedTerms:
    collected = defaultdict(list)
    for terms in parts:
        for u, v in terms.items():
            collected[u].append(v)
    return {u: sympy.Add(*vs) for u, vs in collected.items()}


def _multiply_terms(a: SeparatedTerms, b: SeparatedTerms) -> SeparatedTerms:
    return _add_terms([{u * w: v * z} for u, v in a.items() for w, z in b.items()])
