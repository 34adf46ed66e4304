"""Conversion of the operators that `wb.adjoint` accepts to functions of a SymPy expression."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import sympy

from workbench.core.errors import InputError
from workbench.core.functionals import Functional, FunctionalTerm, as_functional
from workbench.proofs.statement import is_matrix, parse_side
from workbench.spaces.inner_products import (
    InnerProduct,
    MatrixLike,
    NativeInnerProduct,
    convert_to_exact_matrix,
)
from workbench.spaces.space import Space
from workbench.symbolic.conditions import Domain, convert_functional
from workbench.symbolic.operators import D, Operator
from workbench.symbolic.parsing import FormulaLike, convert_to_expression, parse_expression
from workbench.symbolic.realness import read_formula, require_real_symbols
from workbench.symbolic.symbols import x

type LinearMap = Callable[[sympy.Expr], sympy.Expr]
type OperatorLike = (
    FormulaLike
    | Operator
    | Functional
    | list[Functional]
    | MatrixLike
    | Space
    | LinearMap
    | tuple[OperatorLike, ...]
)


def build_linear_map(operator: OperatorLike, source: InnerProduct) -> LinearMap:
    """The operator as a function of an expression in x, or of a vector."""
    if isinstance(operator, tuple) and operator:
        outer_map = build_linear_map(operator[0], source)
        inner_map = build_linear_map(operator[1:], source)
        return lambda f: outer_map(inner_map(f))
    if isinstance(operator, tuple):
        return lambda f: f
    if isinstance(operator, str):
        return build_linear_map(parse_expression(operator, {"D": D}), source)
    if isinstance(operator, Space):
        return lambda f: NativeInnerProduct(operator).remove_null_component(_require_function(f))
    if isinstance(operator, Functional) or (
        isinstance(operator, list) and operator and isinstance(operator[0], Functional)
    ):
        return lambda f: _apply_functional(
            as_functional(operator), _require_function(f), getattr(source, "domain", None)
        )
    if isinstance(operator, Operator):
        return lambda f: operator(_require_function(f))
    if callable(operator) and not isinstance(operator, sympy.Basic):
        return lambda f: _read_image(operator(f))
    factor = _read_image(operator)
    factor = convert_to_exact_matrix(factor) if isinstance(factor, sympy.MatrixBase) else factor

    def apply_factor(f: sympy.Expr) -> sympy.Expr:
        if is_matrix(factor) and not (is_matrix(f) and factor.cols == f.rows):
            raise InputError(
                f"a matrix of shape {factor.shape} acts on vectors of {factor.cols} entries"
            )
        return (factor if is_matrix(factor) else convert_to_expression(factor)) * f

    return apply_factor


def _read_image(value: object) -> sympy.Expr:
    """`value` as a scalar or matrix, checked before a later factor makes its symbols real."""
    image = parse_side(value)
    require_real_symbols(image, "the operator")
    return image


def _require_function(f: sympy.Expr) -> sympy.Expr:
    if is_matrix(f):
        raise InputError("this operator acts on functions, not on vectors")
    return f


def _apply_functional(functional: Functional, f: sympy.Expr, domain: Domain | None) -> sympy.Expr:
    """The functional of f: a vector, or a function if x is among its points and limits."""
    outer, inner = sympy.symbols("_outer u", real=True)
    substitute_outer = np.frompyfunc(
        lambda value: read_formula(value, "a functional").subs(x, outer), 1, 1
    )

    def rename_variable(term: FunctionalTerm) -> FunctionalTerm:
        fields = {k: getattr(term, k, None) for k in ("scale", "at", "lower", "upper")}
        return replace(term, **{k: substitute_outer(v) for k, v in fields.items() if v is not None})

    while f.has(inner):
        inner = sympy.Symbol(inner.name + "u", real=True)
    conditions = convert_functional(
        replace(functional, terms=tuple(map(rename_variable, functional.terms))), domain
    )
    rows = [c(convert_to_expression(f.subs(x, inner)), inner).subs(outer, x) for c in conditions]
    return rows[0] if functional.is_scalar else sympy.ImmutableMatrix(rows)
