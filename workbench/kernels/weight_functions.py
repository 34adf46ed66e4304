"""The weight functions of integrals and convolutions, in the form that quadrature takes."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np
import sympy
from numpy.typing import ArrayLike

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import ConvergenceError, InputError
from workbench.core.inputs import Array
from workbench.core.types import ExactReal, Number
from workbench.kernels.formulas import (
    evaluate_in_bulk,
    is_float64_accurate,
    lambdify_float64,
    rewrite_as_piecewise,
)
from workbench.numeric.densities import WeightFunction, detect_breakpoints
from workbench.symbolic.evaluation import evaluate_expression
from workbench.symbolic.parsing import convert_to_expression
from workbench.symbolic.symbols import x

type WeightSpec = sympy.Expr | ExactReal | Callable[..., ArrayLike]

# A float64 fit may be verified at up to this many digits, for which a function of floats suffices.
_CHECKING_DIGITS = 50


def parse_weight(specification: WeightSpec) -> sympy.Expr | None:
    """Return the weight as an expression in x, or None for a function that rejects a symbol."""
    if callable(specification) and not isinstance(specification, sympy.Expr):
        with suppress(Exception):  # the caller's function may raise any exception on a symbol
            return parse_weight(sympy.S(specification(x) * 1))  # type: ignore[operator]
        return None
    formula = convert_to_expression(specification)
    if others := sorted(symbol.name for symbol in formula.free_symbols - {x}):
        raise InputError(f"a weight is a formula in x alone, but {formula} has {', '.join(others)}")
    return rewrite_as_piecewise(formula)


def build_weight(specification: WeightSpec, arithmetic: Arithmetic) -> WeightFunction:
    """Return the `WeightFunction` for text, a SymPy expression or a function."""
    if (formula := parse_weight(specification)) is not None:
        return _FormulaWeight(formula, arithmetic)
    if isinstance(arithmetic.digits, int) and arithmetic.digits > _CHECKING_DIGITS:
        raise InputError(
            "this fit needs more digits than a function of floats has: write the weight as a "
            "formula in wb.x"
        )
    assert callable(specification)
    return _CallableWeight(specification, arithmetic)


@lru_cache(maxsize=64)
def find_poles(formula: sympy.Expr) -> dict[sympy.Expr, sympy.Expr]:
    """Return formula(p + x) for each point p at which a power or a logarithm may be infinite."""
    bases = [power.base for power in formula.atoms(sympy.Pow) if power.exp.is_negative]
    bases += [log.args[0] for log in formula.atoms(sympy.log)]
    factors = [
        factor
        for base in bases
        for factor in (*sympy.Mul.make_args(base), *_find_switching_functions(base))
    ]
    poles = {root for factor in factors for root in _find_exact_roots(factor)}
    return {
        p: formula.xreplace({x: p + x}).replace(_is_polynomial_sum, sympy.expand)
        for p in sorted(poles)
    }


def _is_polynomial_sum(node: sympy.Basic) -> bool:
    return bool(node.is_Add and node.is_polynomial(x))


class _CallableWeight:
    bits = 53

    def __init__(self, function: Callable[..., ArrayLike], arithmetic: Arithmetic) -> None:
        self.function, self.arithmetic = function, arithmetic

    def __call__(self, z: Array) -> Array:
        values = self._evaluate_float64(z.astype(float))
        if not np.isfinite(values).all():
            location = float(z[~np.isfinite(values)][0])
            raise InputError(f"the weight of an integral is not a finite number at {location:.6g}")
        return self.arithmetic.to_array(values)

    def find_breakpoints(self, low: Number, high: Number) -> Array:
        return self.arithmetic.to_array(
            detect_breakpoints(self._evaluate_float64, float(low), float(high))
        )

    def _evaluate_float64(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            try:
                values = self.function(z.ravel())
            except TypeError, ValueError:  # the function accepts only scalars
                values = np.array([self.function(point) for point in z.ravel().tolist()])
        if np.iscomplexobj(values) or np.shape(values) not in ((), (z.size,)):
            raise InputError("the weight of an integral must give one real number for each point")
        return np.broadcast_to(np.asarray(values, dtype=float), z.size).reshape(z.shape)


class _FormulaWeight(_CallableWeight):
    def __init__(self, formula: sympy.Expr, arithmetic: Arithmetic) -> None:
        super().__init__(lambdify_float64(formula, x), arithmetic)
        self.formula, self.bits = formula, arithmetic.bits

    def __call__(self, z: Array) -> Array:
        if self.arithmetic.is_float64:
            return super().__call__(z)
        return evaluate_in_bulk(self.formula, {x: z}, self.arithmetic)

    def find_breakpoints(self, low: Number, high: Number) -> Array:
        grid = np.linspace(float(low), float(high), 67)[1:-1]
        try:
            is_accurate = is_float64_accurate(self.formula, x, grid, has_rounded_arguments=True)
        except InputError, ConvergenceError:  # the quadrature reports it if it is affected
            is_accurate = True
        if not is_accurate:
            self.function = lambda z: evaluate_expression(self.formula, {x: z})
        breakpoints = self.arithmetic.to_array(
            [
                root
                for factor in _find_switching_functions(self.formula)
                for root in _find_exact_roots(factor)
            ]
        )
        detected = super().find_breakpoints(low, high)
        is_distinct = abs(detected[:, None] - breakpoints) > (high - low) / 2**12
        return np.concatenate([breakpoints, detected[is_distinct.all(axis=1)]])


def _find_switching_functions(formula: sympy.Expr) -> list[sympy.Expr]:
    """Return the expressions that change sign where `formula` switches between pieces."""
    return [r.lhs - r.rhs for r in formula.atoms(sympy.core.relational.Relational)]


def _find_exact_roots(factor: sympy.Expr) -> list[sympy.Expr]:
    """Return the real roots of a linear or quadratic `factor`. Others are found numerically."""
    if not (factor.is_polynomial(x) and sympy.degree(factor, x) <= 2):
        return []
    return [root for root in sympy.solve(factor, x) if root.is_real]
