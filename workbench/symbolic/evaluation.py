"""Evaluation of formulas to full relative accuracy, regardless of cancellation.

The float64 pass carries a running error bound. Entries whose bound exceeds the tolerance are
recomputed in ball arithmetic, at a precision that doubles until the radius is small enough.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import cast

import gmpy2
import numpy as np
import sympy
from flint import acb, arb, fmpq
from numpy.typing import ArrayLike
from sympy.logic.boolalg import Boolean

from workbench.core.arithmetic import EXACT, FLOAT64, Arithmetic, map_elements
from workbench.core.errors import ConvergenceError, InputError
from workbench.core.inputs import Array
from workbench.core.shared_precision import use_flint_precision
from workbench.core.types import Number
from workbench.symbolic.balls import UndefinedValueError, compute_enclosure
from workbench.symbolic.parsing import FormulaLike, convert_to_expression
from workbench.symbolic.primitives import enclose_cumulative_integrals

type Ball = arb | acb
type BoundedValue = tuple[Array | float, Array | float]  # a value and its error bound

RELATIVE_TOLERANCE = 2.0**-44
MAX_BITS = 2**16

_UNIT_ROUNDOFF = 2.0**-53
_MIN_SUBNORMAL = 2.0**-1074
_ELEMENTARY_FUNCTIONS = frozendict(
    {getattr(sympy, f): getattr(np, f) for f in ("exp", "sin", "cos", "sinh", "cosh")}
)
_LOGICAL_OPERATORS = (sympy.And, sympy.Or, sympy.Not, sympy.ITE)
_RELATIONS = frozendict(
    {
        "<": np.less,
        "<=": np.less_equal,
        ">": np.greater,
        ">=": np.greater_equal,
        "==": np.equal,
        "!=": np.not_equal,
    }
)


def evaluate_expression(
    formula: FormulaLike,
    values: Mapping[sympy.Symbol, ArrayLike | FormulaLike],
    arithmetic: Arithmetic = FLOAT64,
) -> Array:
    """Evaluate the real `formula` at exact `values`, which broadcast, in working numbers.

    In float64 the relative error of each entry is below `RELATIVE_TOLERANCE`.
    """
    formula = sympy.S(formula)
    require_values(formula, values)
    arrays = {name: np.asarray(array) for name, array in values.items()}
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    if arithmetic.is_exact:
        return np.broadcast_to(_RationalEvaluator(arrays)(formula), shape).copy()
    result, is_pending = arithmetic.create_zeros(*shape), np.ones(shape, bool)
    if arithmetic.is_float64:
        with np.errstate(all="ignore"):
            result[...], error = _FloatEvaluator(arrays)(formula)
            is_pending[...] = ~(error <= RELATIVE_TOLERANCE * abs(result)) | ~np.isfinite(result)
    for bits in generate_precisions(arithmetic):
        if not is_pending.any():
            return result
        pending_values = {
            k: np.broadcast_to(v, shape)[is_pending] if v.ndim else v for k, v in arrays.items()
        }
        with use_flint_precision(bits):
            balls = np.broadcast_to(BallEvaluator(pending_values)(formula), is_pending.sum())
            result[is_pending], is_pending[is_pending] = round_balls(balls, arithmetic)
    if not is_pending.any():
        return result
    location = ", ".join(
        f"{k} = {np.broadcast_to(v, shape)[is_pending][0]}" for k, v in arrays.items()
    )
    raise ConvergenceError(f"at {location} the formula is undefined, or needs over {MAX_BITS} bits")


def require_values(formula: sympy.Expr, bound_symbols: Iterable[sympy.Symbol]) -> None:
    if missing := formula.free_symbols - set(bound_symbols):
        raise InputError(f"give a value to {', '.join(sorted(map(str, missing)))} in params=")


def generate_precisions(arithmetic: Arithmetic) -> Iterator[int]:
    bits = arithmetic.bits + 139
    while bits <= MAX_BITS + 4 * arithmetic.bits:
        yield bits
        bits *= 2


def round_balls(balls: Sequence[Ball] | Array, arithmetic: Arithmetic) -> tuple[Array, Array]:
    """Return `balls` as working numbers, and a mask of those whose radius is too large."""
    # A ball cannot prove a zero, so one below the underflow threshold is flushed to 0.
    flush_threshold = arb(2) ** (-1080 if arithmetic.is_float64 else -4000 - 2 * arithmetic.bits)
    result, is_inaccurate = arithmetic.create_zeros(len(balls)), np.zeros(len(balls), bool)
    for i, ball in enumerate(balls):
        if ball.is_finite() and ball.rel_accuracy_bits() > arithmetic.bits + 2:
            if isinstance(ball, acb) and not ball.imag.contains(0):
                raise InputError(f"the formula is not real: it takes the value {ball.str(6)}")
            result[i] = _round_midpoint(ball.real, arithmetic)
        else:
            is_inaccurate[i] = not abs(ball) < flush_threshold
    return result, is_inaccurate


def _round_midpoint(ball: arb, arithmetic: Arithmetic) -> Number:
    if arithmetic.is_float64:
        return float(ball)
    mantissa, exponent = map(int, ball.mid().man_exp())
    with gmpy2.context(precision=arithmetic.bits):
        return gmpy2.mpfr(mantissa) * gmpy2.exp2(exponent)


class _Evaluator[Value]:
    """Evaluates a formula on arrays, memoizing each distinct subexpression."""

    def __init__(self, values: Mapping[sympy.Symbol, Array]) -> None:
        self.values = values
        self.cache: dict[sympy.Expr, Value] = {}

    def __call__(self, node: sympy.Expr) -> Value:
        if node not in self.cache:
            self.cache[node] = self.evaluate_node(node)
        return self.cache[node]

    def evaluate_node(self, node: sympy.Expr) -> Value:
        if node.is_Add or node.is_Mul:
            return reduce(operator.add if node.is_Add else operator.mul, map(self, node.args))
        if isinstance(node, sympy.Piecewise):
            branches = [self(branch) for branch, _ in node.args]
            return cast("Value", self.select_branches(node, branches))
        return self.evaluate_function(node)

    def evaluate_function(self, node: sympy.Expr) -> Value:
        raise NotImplementedError

    def select_branches(
        self, node: sympy.Piecewise, branches: Sequence[Value | Array | float]
    ) -> Array:
        masks = [self.evaluate_condition(condition) for _, condition in node.args]
        return np.select(masks, cast("list[Array]", branches), np.nan)

    def evaluate_condition(self, condition: Boolean) -> Array:
        if condition.is_Relational:
            difference = evaluate_expression(condition.lhs - condition.rhs, self.values)
            return _RELATIONS[condition.rel_op](difference, 0)
        if condition.args and not isinstance(condition, _LOGICAL_OPERATORS):
            raise InputError(f"cannot evaluate the condition {condition}")
        parts = [self.evaluate_condition(part) for part in condition.args]
        if isinstance(condition, sympy.And | sympy.Or):
            return reduce(np.logical_and if condition.func is sympy.And else np.logical_or, parts)
        if isinstance(condition, sympy.ITE):
            return np.where(*parts)
        return ~parts[0] if isinstance(condition, sympy.Not) else np.array(bool(condition))

    def evaluate_pointwise(
        self, node: sympy.Expr, convert: Callable[[sympy.Expr], Ball | Number]
    ) -> Array | Ball | Number:
        """The slow fallback for any function: substitute each point into `node`."""
        symbols = list(node.free_symbols)

        def evaluate_point(*point: FormulaLike) -> Ball | Number:
            exact_point = dict(zip(symbols, map(_convert_to_exact, point), strict=True))
            return convert(node.subs(exact_point))

        if not symbols:
            return convert(node)
        return map_elements(evaluate_point, *(self.values[name] for name in symbols))


class _FloatEvaluator(_Evaluator[BoundedValue]):
    """Evaluates in float64 with first-order error bounds. Unsupported nodes give NaN."""

    def evaluate_node(self, node: sympy.Expr) -> BoundedValue:
        if node.is_Symbol:
            points = self.values[node].astype(float)
            return points, _UNIT_ROUNDOFF * abs(points) * (self.values[node].dtype != float)
        if node.is_Integer and abs(node) < 2**53:
            return np.float64(node), 0.0
        if not node.free_symbols:
            with use_flint_precision(256):
                ball = _enclose_constant(node)
            value = np.float64(ball if isinstance(ball, arb) else np.nan)
            return value, float(ball.rad()) + _UNIT_ROUNDOFF * abs(value) + _MIN_SUBNORMAL
        if node.is_Add or node.is_Mul:
            return reduce(
                _add_with_bounds if node.is_Add else _multiply_with_bounds, map(self, node.args)
            )
        if isinstance(node, sympy.Piecewise):
            values, errors = zip(*(self(branch) for branch, _ in node.args), strict=True)
            return self.select_branches(node, values), self.select_branches(node, errors)
        return self.evaluate_function(node)

    def evaluate_function(self, node: sympy.Expr) -> BoundedValue:
        is_power = node.is_Pow and node.exp.is_Rational
        if not (is_power or node.func in _ELEMENTARY_FUNCTIONS or node.func is sympy.log):
            return np.float64(np.nan), np.nan
        z, error = self(node.args[0])
        if is_power or node.func is sympy.log:
            value = z ** float(node.exp) if is_power else np.log(z)
            error = error / np.abs(z)
            slope = abs(float(node.exp) * value) if is_power else 1
            if is_power and node.exp.q > 2:  # the exponent itself is rounded
                error = error + _UNIT_ROUNDOFF * abs(np.log(z))
        else:
            value = _ELEMENTARY_FUNCTIONS[node.func](z)
            is_trigonometric = node.func in (sympy.sin, sympy.cos)
            slope = 1 if is_trigonometric else abs(value) + (node.func is not sympy.exp)
        propagated_error = np.where(error < 1e-6, slope * error, np.inf)
        return value, propagated_error + 2 * _UNIT_ROUNDOFF * abs(value) + _MIN_SUBNORMAL


def _add_with_bounds(a: BoundedValue, b: BoundedValue) -> BoundedValue:
    value = a[0] + b[0]
    return value, a[1] + b[1] + _UNIT_ROUNDOFF * np.abs(value)


def _multiply_with_bounds(a: BoundedValue, b: BoundedValue) -> BoundedValue:
    value = a[0] * b[0]
    propagated_error = a[1] * (np.abs(b[0]) + b[1]) + b[1] * np.abs(a[0])
    return value, propagated_error + _UNIT_ROUNDOFF * np.abs(value) + _MIN_SUBNORMAL


class BallEvaluator(_Evaluator[Array]):
    """Evaluates enclosures at Arb's working precision: real where possible, else complex."""

    def evaluate_function(self, node: sympy.Expr) -> Array:
        if node.is_Symbol:
            return map_elements(_convert_to_ball, self.values[node])
        if isinstance(node, sympy.Integral) and [*map(len, node.limits)] == [3]:
            variable, lower, upper = node.limits[0]
            if not (lower.free_symbols or node.function.free_symbols - {variable}):
                with _translate_undefined_error():
                    return map_elements(
                        _narrow_to_real, enclose_cumulative_integrals(node, self(upper))
                    )
        if not (node.free_symbols or node.has(sympy.Integral)):
            return np.array(_enclose_constant(node), dtype=object)
        if node.func in _ELEMENTARY_FUNCTIONS:
            return map_elements(operator.methodcaller(node.func.__name__), self(node.args[0]))
        if node.is_Pow and node.exp.is_Integer:
            return map_elements(_compute_integer_power, self(node.base), int(node.exp))
        if node.is_Pow:
            return map_elements(
                lambda z, p: _narrow_to_real(acb(z) ** p), self(node.base), self(node.exp)
            )
        if node.func is sympy.log:
            return map_elements(lambda z: _narrow_to_real(acb(z).log()), self(node.args[0]))
        return np.asarray(self.evaluate_pointwise(node, _enclose_constant), dtype=object)

    def select_branches(self, node: sympy.Piecewise, branches: Sequence[Array | float]) -> Array:
        return map_elements(
            lambda z: arb(z) if isinstance(z, float) else z, super().select_branches(node, branches)
        )


class _RationalEvaluator(_Evaluator[Array]):
    """Evaluates in exact rational arithmetic."""

    def evaluate_function(self, node: sympy.Expr) -> Array:
        if node.is_Symbol:
            return EXACT.to_array(self.values[node])
        if node.is_Pow and node.exp.is_Integer:
            return self(node.base) ** int(node.exp)
        return np.asarray(self.evaluate_pointwise(node, EXACT.to_number), dtype=object)


def _convert_to_exact(value: FormulaLike) -> sympy.Expr:
    if hasattr(value, "as_integer_ratio"):
        return sympy.Rational(*map(int, value.as_integer_ratio()))
    return convert_to_expression(value)


def _convert_to_ball(value: FormulaLike) -> Ball:
    if isinstance(value, float | int):
        return arb(value)
    if hasattr(value, "as_integer_ratio"):
        return arb(fmpq(*map(int, value.as_integer_ratio())))
    return _enclose_constant(convert_to_expression(value))


def _enclose_constant(number: sympy.Expr) -> Ball:
    with _translate_undefined_error():
        return _narrow_to_real(compute_enclosure(number))


@contextmanager
def _translate_undefined_error() -> Iterator[None]:
    try:
        yield
    except UndefinedValueError as error:
        raise InputError(f"{error} has no value that can be computed") from None


def _narrow_to_real(ball: acb) -> Ball:
    return ball.real if ball.imag.is_zero() else ball


def _compute_integer_power(z: Ball, exponent: int) -> Ball:
    # Arb's own power is undefined on some balls around 0.
    return reduce(operator.mul, [z] * exponent) if exponent > 0 and z.contains(0) else z**exponent
