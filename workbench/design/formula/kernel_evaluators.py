"""A space's kernel and its partial derivatives at points within its domain."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np
import sympy

from workbench.core.inputs import Array
from workbench.spaces.space import Space
from workbench.symbolic.evaluation import evaluate_expression
from workbench.symbolic.gram import compute_gram_matrix, separate_variables
from workbench.symbolic.symbols import s, t, x


def evaluate_kernel_derivative(
    kernel: sympy.Expr, left: Array, right: Array, orders: tuple[int, int]
) -> Array:
    """Return the matrix of a partial derivative of K, given its branch `kernel` for s ≤ t."""
    (left, rows), (right, columns) = (np.unique(v, return_inverse=True) for v in (left, right))
    if not any(orders):
        return compute_gram_matrix(kernel, left, right)[np.ix_(rows, columns)]
    left, right = np.broadcast_arrays(left[:, None], right)
    matrix = np.empty(left.shape)
    for mask, first, second in (left <= right, s, t), (left > right, t, s):
        if mask.any():
            branch = kernel.diff(first, orders[0], second, orders[1])
            matrix[mask] = evaluate_expression(branch, {first: left[mask], second: right[mask]})
    return matrix[np.ix_(rows, columns)]


class ExactKernel:
    """A kernel with each entry at full relative precision."""

    def __init__(self, space: Space) -> None:
        self.space = space

    def compute_gram(self, left: Array, right: Array, orders: tuple[int, int] = (0, 0)) -> Array:
        return evaluate_kernel_derivative(self.space.kernel, left, right, orders)

    def compute_diagonal(self, points: Array, deriv: int) -> Array:
        kernel = self.space.kernel.diff(s, deriv, t, deriv)
        return evaluate_expression(kernel, {s: points, t: points})


class SeparatedKernel:
    """K = Σ u(s)·v(t) for s ≤ t in float64, which is much faster."""

    def __init__(self, terms: Mapping[sympy.Expr, sympy.Expr], centre: sympy.Expr) -> None:
        self.centre, self.term_count = float(centre), len(terms)
        self._formulas = [f.subs({s: x, t: x}) for f in (*terms, *terms.values())]
        self._factors_by_order: dict[int, Callable[[Array], Sequence[Array]]] = {}

    def compute_gram(self, left: Array, right: Array, orders: tuple[int, int] = (0, 0)) -> Array:
        (u, v), (w, z) = map(self._evaluate_factors, (left, right), orders, strict=True)
        matrix = v.T @ w
        np.copyto(matrix, u.T @ z, where=left[:, None] <= right)
        return matrix

    def compute_diagonal(self, points: Array, deriv: int) -> Array:
        return np.einsum("ij,ij->j", *self._evaluate_factors(points, deriv))

    def _evaluate_factors(self, points: Array, deriv: int) -> tuple[Array, Array]:
        if deriv not in self._factors_by_order:
            formulas = [f.diff(x, deriv) for f in self._formulas]
            self._factors_by_order[deriv] = sympy.lambdify(x, formulas)
        values = np.empty((2 * self.term_count, len(points)))
        factors = self._factors_by_order[deriv](points - self.centre)
        for row, value in zip(values, factors, strict=True):
            row[:] = value
        return values[: self.term_count], values[self.term_count :]


@lru_cache(maxsize=32)
def build_kernel_evaluator(space: Space) -> ExactKernel | SeparatedKernel:
    """Return the separated form if its cancellation error on a grid is small enough to factor."""
    a, b = space.domain
    exact, centre = ExactKernel(space), (a + b) / 2
    if terms := separate_variables(sympy.expand(space.kernel.subs({s: s + centre, t: t + centre}))):
        separated, grid = SeparatedKernel(terms, centre), np.linspace(float(a), float(b), 12)
        with np.errstate(all="ignore"):
            error = abs(
                separated.compute_gram(grid, grid) - (matrix := exact.compute_gram(grid, grid))
            ).max()
        if error < 2e-14 * matrix.max():
            return separated
    return exact
