"""A convolution kernel given as a formula, and the lags at which it can have a narrow peak."""

from collections.abc import Callable

import numpy as np
import sympy
from sympy.core.relational import Relational

from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.symbolic.parsing import convert_to_expression, describe_ambiguous_names

_BISECTION_COUNT = 52
_OSCILLATORY_OR_LOG = sympy.sin, sympy.cos, sympy.tan, sympy.log


def compile_kernel(kernel: object, grid: Array) -> tuple[Callable[[Array], Array], Array]:
    """Return K as a NumPy function, and the zeros and extrema of its subexpressions.

    A narrow peak is a steep function of a subexpression that itself varies slowly, so the equally
    spaced `grid` brackets its center even if K is zero at every grid point.
    """
    formula = convert_to_expression(kernel.expr if isinstance(kernel, sympy.Lambda) else kernel)
    if len(names := sorted(map(str, formula.free_symbols))) != 1:
        hint = describe_ambiguous_names(names)
        message = f"the kernel must have one variable, but {formula} has {names or 0}"
        raise InputError(f"{message}: {hint}" if hint else message)
    if formula.has(sympy.DiracDelta):
        raise InputError(f"the kernel {formula} contains DiracDelta: give its weights instead")
    (variable,) = formula.free_symbols

    def compile_node(node: sympy.Expr) -> Callable[[Array], Array]:
        return sympy.lambdify([variable], node, ["scipy", "numpy"], dummify=True)

    nodes = formula.atoms(sympy.Add, *_OSCILLATORY_OR_LOG) - {formula}
    nodes |= {condition.lhs - condition.rhs for condition in formula.atoms(Relational)}
    for extremum in formula.atoms(sympy.Min, sympy.Max):
        nodes |= {first - second for first in extremum.args for second in extremum.args}
    centers: list[Array] = [np.zeros(0)]
    for node in filter(lambda node: node.has(variable), nodes):
        if node.is_polynomial(variable):
            coefficients = np.array(sympy.Poly(node, variable).all_coeffs(), complex)
            centers.append(np.roots(coefficients).real)
        else:
            centers.append(_find_zeros_and_extrema(compile_node(node), grid))
    return compile_node(formula), np.concatenate(centers)


def _find_zeros_and_extrema(function: Callable[[Array], Array], grid: Array) -> Array:
    offset = 1e-6 * (grid[1] - grid[0])

    def compute_difference(points: Array) -> Array:
        return function(points + offset) - function(points - offset)

    extrema = _find_sign_changes(compute_difference, grid)
    return np.append(extrema, _find_sign_changes(function, np.union1d(grid, extrema)))


def _find_sign_changes(function: Callable[[Array], Array], grid: Array) -> Array:
    try:
        signs = np.sign(function(grid).real)
    except TypeError, ValueError:  # the function accepts only scalars
        function = np.vectorize(function)
        signs = np.sign(function(grid).real)
    indices = np.flatnonzero(abs(np.diff(signs)) > 0)
    lower, upper = grid[indices], grid[indices + 1]
    for _ in range(_BISECTION_COUNT if len(indices) else 0):
        middle = (lower + upper) / 2
        is_below = np.sign(function(middle).real) == signs[indices]
        lower, upper = np.where(is_below, middle, lower), np.where(is_below, upper, middle)
    return upper
