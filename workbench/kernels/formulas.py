"""Fast evaluation of user formulas at many points."""

import math
import operator
from collections.abc import Callable
from functools import lru_cache, reduce

import gmpy2
import numpy as np
import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.symbolic.evaluation import evaluate_expression

_NONSMOOTH_FUNCTIONS = sympy.Abs, sympy.sign, sympy.Heaviside, sympy.Min, sympy.Max
_OPERATIONS = frozendict(
    {sympy.Add: operator.add, sympy.Mul: operator.mul, sympy.Pow: operator.pow}
)
_MPFR_FUNCTIONS = (
    sympy.exp,
    sympy.log,
    sympy.sin,
    sympy.cos,
    sympy.sinh,
    sympy.cosh,
    sympy.tanh,
    sympy.erf,
)
_SAMPLE_SIZE = 16


def rewrite_as_piecewise(formula: sympy.Expr) -> sympy.Expr:
    """Return `formula` with every discontinuity and kink expressed by an inequality."""
    return formula.replace(
        lambda e: isinstance(e, _NONSMOOTH_FUNCTIONS), lambda e: e.rewrite(sympy.Piecewise)
    )


@lru_cache(maxsize=128)
def lambdify_float64(formula: sympy.Expr, variable: sympy.Symbol) -> Callable[[Array], Array]:
    """Return a NumPy function with no control of cancellation. It returns NaN on failure."""
    function = sympy.lambdify(
        variable, formula, ["scipy", "numpy"], cse=not formula.has(sympy.Piecewise)
    )

    def evaluate_points(at: Array) -> Array:
        with np.errstate(all="ignore"):
            try:
                result = np.broadcast_to(function(at), at.shape)
            except ArithmeticError, NameError, TypeError:
                return at * np.nan
        return result.astype(float, copy=False) if result.dtype.kind in "fi" else at * np.nan

    return evaluate_points


def evaluate_in_bulk(
    formula: sympy.Expr, values: dict[sympy.Symbol, Array], arithmetic: Arithmetic
) -> Array:
    """Evaluate `formula` at many points.

    Beyond float64 it first uses 64 guard bits, which is ten times as fast as ball arithmetic, and
    keeps that result if a sample of it agrees with ball arithmetic.
    """
    shape = np.broadcast_shapes(*(v.shape for v in values.values()))
    if arithmetic.is_float64 or arithmetic.is_exact or math.prod(shape) < 8 * _SAMPLE_SIZE:
        return evaluate_expression(formula, values, arithmetic)
    guarded = Arithmetic(arithmetic.bits // 3 + 20)
    with guarded.use_precision():
        result = np.broadcast_to(_evaluate_node(formula, dict(values), guarded), shape)
    index = np.linspace(0, result.size - 1, _SAMPLE_SIZE).astype(int)
    sample = {k: np.broadcast_to(v, shape).flat[index] for k, v in values.items()}
    expected = evaluate_expression(formula, sample, arithmetic)
    is_close = abs(result.flat[index] - expected) <= abs(expected).max() / 2 ** (
        arithmetic.bits - 2
    )
    if is_close.all() and all(map(gmpy2.is_finite, result.flat)):
        return +result
    return evaluate_expression(formula, values, arithmetic)


def _evaluate_node(
    node: sympy.Expr, cache: dict[sympy.Expr, Array], arithmetic: Arithmetic
) -> Array:
    if node not in cache:
        operands = (_evaluate_node(part, cache, arithmetic) for part in node.args)
        if node.free_symbols and node.func in _OPERATIONS:
            cache[node] = reduce(_OPERATIONS[node.func], operands)
        elif node.free_symbols and node.func in _MPFR_FUNCTIONS:
            cache[node] = np.frompyfunc(getattr(gmpy2, node.func.__name__), 1, 1)(*operands)
        elif isinstance(node, sympy.Piecewise):
            points, count = {v: cache[v] for v in node.free_symbols}, len(node.args)
            selector = sympy.Piecewise(
                *((k, condition) for k, (_, condition) in enumerate(node.args))
            )
            piece_index = evaluate_expression(selector, points)
            pieces = [_evaluate_node(piece, cache, arithmetic) for piece, _ in node.args]
            cache[node] = np.select([piece_index == k for k in range(count)], pieces)
        else:
            cache[node] = evaluate_expression(
                node, {v: cache[v] for v in node.free_symbols}, arithmetic
            )
    return cache[node]


def is_float64_accurate(
    formula: sympy.Expr, variable: sympy.Symbol, sample: Array, has_rounded_arguments: bool = False
) -> bool:
    """Return whether `lambdify_float64` is accurate on `sample`, to a few ulps of the maximum.

    That suffices for a weight or a Gram matrix, and is much faster than elementwise relative
    accuracy. `has_rounded_arguments` adds the effect of rounding the arguments to the tolerance.
    """
    expected = evaluate_expression(formula, {variable: sample})
    tolerance = 2e-15 * abs(expected).max()
    if has_rounded_arguments:
        tolerance += abs(
            evaluate_expression(formula, {variable: sample * (1 + 2.0**-50)}) - expected
        )
    return bool((abs(lambdify_float64(formula, variable)(sample) - expected) <= tolerance).all())
