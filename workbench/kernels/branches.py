"""A kernel as two branches, with their derivatives, primitives and values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.kernels.formulas import evaluate_in_bulk, is_float64_accurate, lambdify_float64
from workbench.kernels.functional_terms import Period
from workbench.numeric.codegen import compile_lazily
from workbench.symbolic.evaluation import evaluate_expression
from workbench.symbolic.expansions import build_expansion
from workbench.symbolic.gram import compute_gram_matrix
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.symbols import s, t, x

_LAG = sympy.Dummy("h", real=True)
_EXPONENTIAL_FUNCTIONS = sympy.exp, sympy.sin, sympy.cos, sympy.sinh, sympy.cosh
_MIN_FLOAT64_ENTRIES = 500  # below this, checking the accuracy of float64 costs more than it saves
_BLOCK_ENTRIES = 2**15


@dataclass(frozen=True)
class KernelBranches:
    """`lower` where s ≤ t, and `upper` elsewhere. `centre` is half the period, if there is one."""

    lower: sympy.Expr
    upper: sympy.Expr
    centre: sympy.Expr = sympy.S.Zero

    def compute_degree(self) -> int | None:
        """Return the maximum degree in s or t, or None unless both branches are polynomials."""
        return compute_degree([self.lower, self.upper], s, t)

    def compute_matrix(self, left: Array, right: Array, arithmetic: Arithmetic) -> Array:
        """Return the matrix of values at s = left[i] and t = right[j]."""
        if polynomials := _convert_lag_polynomials(self, arithmetic):
            result = np.empty((len(left), len(right)), left.dtype)
            if arithmetic.is_float64:
                _evaluate_horner(left, right, *polynomials, result)
                return result
            return _evaluate_horner_objects(
                left, right, *polynomials, is_symmetric=left is right and self._is_symmetric
            )
        if arithmetic.is_float64 and _rewrite_in_lag(self):
            float_values = self._evaluate_in_float64(
                abs(right - left[:, None]), left[:, None] > right
            )
            if float_values is not None:
                return float_values
        return compute_gram_matrix(
            self.lower, left, right, arithmetic, None if self._is_symmetric else self.upper
        )

    def evaluate_branches(
        self, left: Array, right: Array, is_upper: Array, arithmetic: Arithmetic
    ) -> Array:
        """Evaluate `upper` where `is_upper` is true and else `lower`, regardless of s ≤ t."""
        polynomials = _convert_lag_polynomials(self, arithmetic)
        if not (polynomials or arithmetic.is_float64):
            # Before broadcasting, a function of s alone or of t alone is evaluated only once.
            values = {s: left, t: right}
            lower = 0 if is_upper.all() else evaluate_in_bulk(self.lower, values, arithmetic)
            upper = evaluate_in_bulk(self.upper, values, arithmetic) if is_upper.any() else 0
            return np.where(is_upper, upper, lower)
        left, right, is_upper = np.broadcast_arrays(left, right, is_upper)
        if polynomials or _rewrite_in_lag(self):
            lags = np.where(is_upper, left - right, right - left)
            if polynomials:
                for row, mask in zip(polynomials[1], [~is_upper, is_upper], strict=True):
                    lags[mask] = np.polynomial.polynomial.polyval(lags[mask] - polynomials[0], row)
                return lags
            if (float_values := self._evaluate_in_float64(lags, is_upper)) is not None:
                return float_values
        result = np.empty(left.shape)
        for formula, mask in (self.lower, ~is_upper), (self.upper, is_upper):
            result[mask] = evaluate_expression(formula, {s: left[mask], t: right[mask]})
        return result

    def _evaluate_in_float64(self, lags: Array, is_upper: Array) -> Array | None:
        """Evaluate a stationary kernel in NumPy, overwriting `lags`. Return None if it cancels."""
        if lags.size < _MIN_FLOAT64_ENTRIES or not (max_lag := lags.max()) > 0:
            return None
        formulas = _rewrite_in_lag(self) or []
        min_lag = lags.min(where=lags > 0, initial=np.inf)
        sample = [
            lags.min(),
            *np.geomspace(min_lag, max_lag, 24),
            *np.linspace(min_lag, max_lag, 40),
        ]
        if not all(
            is_float64_accurate(formula, _LAG, np.array(sample)) for formula in set(formulas)
        ):
            return None
        lower, upper = (lambdify_float64(formula, _LAG) for formula in formulas)
        for start in range(0, len(lags), step := _BLOCK_ENTRIES // lags[0].size + 1):
            block, block_is_upper = lags[start : start + step], is_upper[start : start + step]
            block[:] = (
                lower(block)
                if lower is upper
                else np.where(block_is_upper, upper(block), lower(block))
            )
        return lags if np.isfinite(lags).all() else None

    @cached_property
    def _is_symmetric(self) -> bool:
        difference = self.upper - _swap_arguments(self.lower)
        return difference == 0 or bool(
            difference.is_polynomial(s, t) and sympy.expand(difference) == 0
        )


@lru_cache(maxsize=256)
def build_symmetric_kernel(lower: sympy.Expr, period: Period | None) -> KernelBranches:
    """Return the symmetric kernel whose branch for s ≤ t is `lower`."""
    centre = (period[1] - period[0]) / 2 if period else sympy.S.Zero
    return KernelBranches(lower, _swap_arguments(lower), centre)


@lru_cache(maxsize=256)
def differentiate_kernel(kernel: KernelBranches, s_order: int, t_order: int) -> KernelBranches:
    if not (s_order or t_order):
        return kernel
    lower, upper = (b.diff((s, s_order), (t, t_order)) for b in (kernel.lower, kernel.upper))
    return replace(kernel, lower=lower, upper=upper)


@lru_cache(maxsize=256)
def integrate_kernel(
    kernel: KernelBranches, variable: sympy.Symbol, weight: sympy.Expr
) -> KernelBranches | None:
    """Return ∫ weight·kernel along `variable`, or None if it has no closed form.

    The integral starts at the diagonal, so that the two branches are continuous there.
    """
    other, branches = t if variable == s else s, []
    for branch in (kernel.lower, kernel.upper):
        antiderivative = find_primitive(branch * weight.xreplace({x: variable}), variable)
        if antiderivative is None:
            return None
        branches.append(antiderivative - antiderivative.xreplace({variable: other}))
    return replace(kernel, lower=branches[0], upper=branches[1])


@lru_cache(maxsize=256)
def find_primitive(formula: sympy.Expr, variable: sympy.Symbol) -> sympy.Expr | None:
    """Return an antiderivative of a sum of polynomials times exp, sin or cos, and else None."""
    if formula.is_polynomial(variable):
        return sympy.Poly(formula, variable).integrate().as_expr()
    functions = (f for f in formula.atoms(sympy.Function, sympy.Integral) if f.has(s, t, x))
    if not all(isinstance(f, _EXPONENTIAL_FUNCTIONS) for f in functions):
        return None
    integral, remainder = build_expansion(AtomField(sympy.S.Zero), formula).integrate_terms(
        variable
    )
    return None if remainder else convert_to_real_formula(integral)


def compute_degree(formulas: Sequence[sympy.Expr], *variables: sympy.Symbol) -> int | None:
    """Return the maximum degree in any one variable, or None unless all are polynomials."""
    if not all(formula.is_polynomial(*variables) for formula in formulas):
        return None
    return max(0, *(_compute_formula_degree(formula, v) for formula in formulas for v in variables))


@lru_cache(maxsize=256)
def _compute_formula_degree(formula: sympy.Expr, variable: sympy.Symbol) -> int:
    return int(max(sympy.degree(formula, variable), 0))


def _swap_arguments(formula: sympy.Expr) -> sympy.Expr:
    return formula.xreplace({s: t, t: s})


@lru_cache(maxsize=256)
def _rewrite_in_lag(kernel: KernelBranches) -> list[sympy.Expr] | None:
    """Return the branches as functions of |t − s|, or None unless expansion shows them to be."""
    formulas = [kernel.lower.xreplace({t: s + _LAG}), kernel.upper.xreplace({s: t + _LAG})]
    formulas = [sympy.expand(f) if f.has(s, t) else f for f in formulas]
    return None if any(f.has(s, t) for f in formulas) else formulas


def _convert_lag_polynomials(
    kernel: KernelBranches, arithmetic: Arithmetic
) -> tuple[Number, Array] | None:
    """Return the centre and the coefficients of `_find_lag_polynomials`, in working numbers."""
    rows = _find_lag_polynomials(kernel)
    return (arithmetic.to_number(kernel.centre), arithmetic.to_array(rows)) if rows else None


@lru_cache(maxsize=256)
def _find_lag_polynomials(kernel: KernelBranches) -> list[list[sympy.Expr]] | None:
    """Return each branch's coefficients in powers of |t − s| − centre, if well conditioned.

    That holds for a monomial, and for a periodic kernel expanded about half its period.
    """
    if (max_degree := kernel.compute_degree()) is None or not (formulas := _rewrite_in_lag(kernel)):
        return None
    polynomials = [sympy.Poly(f.xreplace({_LAG: _LAG + kernel.centre}), _LAG) for f in formulas]
    if not (kernel.centre or all(p.is_monomial for p in polynomials)):
        return None
    return [[p.nth(k) for k in range(max_degree + 1)] for p in polynomials]


@compile_lazily
def _evaluate_horner(
    left: Array, right: Array, centre: float, coefficients: Array, out: Array
) -> None:
    for i in range(len(left)):
        at, row = left[i], out[i]
        row[:] = 0
        for k in range(coefficients.shape[1] - 1, -1, -1):
            lower, upper = coefficients[0, k], coefficients[1, k]
            for j in range(len(right)):
                lag = right[j] - at
                row[j] = row[j] * (abs(lag) - centre) + (lower if lag >= 0 else upper)


def _evaluate_horner_objects(
    left: Array, right: Array, centre: Number, coefficients: Array, is_symmetric: bool
) -> Array:
    """`_evaluate_horner` for object arrays, with the fewest arithmetic operations."""
    result = np.empty((len(left), len(right)), object)
    rank = np.unique(np.concatenate([left, right]), return_inverse=True)[1]
    is_lower = rank[: len(left), None] <= rank[len(left) :]
    for k, row in enumerate(coefficients[: 2 - is_symmetric]):
        i, j = np.nonzero(~is_lower if k else is_lower)
        lag = left[i] - right[j] if k else right[j] - left[i]
        if centre:
            result[i, j] = np.polynomial.polynomial.polyval(lag - centre, row)
        else:
            result[i, j] = lag ** (len(row) - 1) * row[-1]
    return np.where(is_lower, result, result.T) if is_symmetric else result
