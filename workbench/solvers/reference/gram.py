"""The matrices of a problem: its functionals applied to the representers and the null basis."""

from functools import cached_property, partial

import numpy as np
import sympy
from gmpy2 import mpfr

from workbench.core.arithmetic import Arithmetic
from workbench.core.functionals import Functional
from workbench.core.inputs import Array
from workbench.kernels.protocol import ParameterValues
from workbench.solvers.reference.formulas import evaluate_formula, find_breakpoints
from workbench.solvers.reference.matrices import create_zeros, multiply_matrices
from workbench.solvers.reference.quadrature import QuadratureGrid, find_panel_ends, integrate_terms
from workbench.solvers.reference.representers import Representers
from workbench.solvers.reference.terms import ExpandedTerms, ReducedPoint, expand_functional
from workbench.symbolic.symbols import s, t, x


class SymbolicKernel:
    """The `Kernel` that evaluates `model`, with quadrature accurate to `bits`."""

    parameters: tuple[str, ...] = ()

    def __init__(self, model: Representers, bits: int) -> None:
        self.model, self.bits = model, bits

    def evaluate_null_basis(
        self, functional: Functional, params: ParameterValues, arithmetic: Arithmetic
    ) -> Array:
        def evaluate_basis(order: int, sites: Array) -> Array:
            functions = self.model.derive_null_basis(order)
            return np.column_stack([evaluate_formula(f, {x: sites}) for f in functions])

        terms = expand_functional(functional, self.model, arithmetic)
        matrix = create_zeros(functional.size, len(self.model.null_basis))
        if not matrix.size:
            return matrix
        for order, points in terms.points.items():
            matrix += _sum_rows(points, evaluate_basis(order, _get_sites(points)), functional.size)
        if terms.integrals:
            kinks = find_breakpoints(sympy.Tuple(*self.model.null_basis), x)
            breakpoints = arithmetic.to_array(list(kinks))
            matrix += integrate_terms(
                terms, lambda grid: evaluate_basis(0, grid.nodes.ravel()), breakpoints, self.bits
            )
        return matrix

    def compute_gram(
        self,
        left: Functional,
        right: Functional,
        params: ParameterValues,
        arithmetic: Arithmetic,
    ) -> Array:
        rows, columns = (expand_functional(f, self.model, arithmetic) for f in (left, right))
        matrix = create_zeros(left.size, right.size)
        for order, points in rows.points.items():
            values = self._apply_points(columns, order, _get_sites(points), self.model.nugget)
            matrix += _sum_rows(points, values, left.size)
        mixed = self._pair_integrals_with_points(rows, columns)
        matrix += mixed
        matrix += (mixed if left is right else self._pair_integrals_with_points(columns, rows)).T
        if rows.integrals and columns.integrals:
            breakpoints = self._find_kinks(create_zeros(0))
            integrand = partial(self._apply_integrals, columns)
            ends = find_panel_ends(columns.integrals, breakpoints)[0]
            if len(kinks := self._find_kinks(ends)) > len(breakpoints):  # some depend on t
                integrand, breakpoints = partial(self._apply_integrals_by_node, columns), kinks
            matrix += integrate_terms(
                rows, integrand, breakpoints, self.bits, columns.integrals, self._noise_floor
            )
        return matrix

    def _apply_points(
        self, terms: ExpandedTerms, order: int, sites: Array, nugget: sympy.Expr
    ) -> Array:
        """Apply the point terms (columns) to the representers of `order` at `sites` (rows)."""
        matrix = create_zeros(terms.row_count, len(sites))
        for term_order, points in terms.points.items():
            below, above = self.model.derive_covariance(order, term_order)
            arguments = {s: sites, t: _get_sites(points)[:, None]}
            branches = (evaluate_formula(branch, arguments) for branch in (below, above))
            values = np.where(arguments[s] <= arguments[t], *branches)
            if nugget != 0 and order == term_order == 0:
                values += (arguments[s] == arguments[t]) * evaluate_formula(nugget, arguments)
            matrix += _sum_rows(points, values, terms.row_count)
        return matrix.T

    def _pair_integrals_with_points(self, rows: ExpandedTerms, columns: ExpandedTerms) -> Array:
        if not (rows.integrals and columns.points):
            return create_zeros(rows.row_count, columns.row_count)
        sites = np.concatenate([_get_sites(points) for points in columns.points.values()])
        return integrate_terms(
            rows,
            lambda grid: self._apply_points(columns, 0, grid.nodes.ravel(), sympy.S.Zero),
            [*sites, *self._find_kinks(sites)],
            self.bits,
            noise_floor=self._noise_floor,
        )

    def _apply_integrals(self, terms: ExpandedTerms, grid: QuadratureGrid) -> Array:
        """Apply the integral terms (columns) to the representers of the values at the nodes."""
        below, above = self.model.derive_covariance(0, 0)
        fractions, samples = grid.compute_partial_fractions(), grid.sample_weights(terms).T
        blocks = []
        for index, panel in enumerate(grid.nodes):
            earlier = evaluate_formula(
                above, {s: panel[:, None], t: grid.nodes[: index + 1].ravel()}
            )
            later = evaluate_formula(below, {s: panel[:, None], t: grid.nodes[index:].ravel()})
            # The kink at s = t lies in this panel, where each branch is integrated up to it.
            count = len(panel)
            diagonal = fractions * earlier[:, -count:] + (1 - fractions) * later[:, :count]
            kernel = np.hstack([earlier[:, :-count], diagonal, later[:, count:]])
            blocks.append(multiply_matrices(kernel, samples))
        return np.vstack(blocks)

    def _apply_integrals_by_node(self, terms: ExpandedTerms, grid: QuadratureGrid) -> Array:
        """As `_apply_integrals`, with a quadrature for each node, split at that node's kinks."""
        values = (
            ExpandedTerms(1, {0: [ReducedPoint(0, mpfr(1), node)]}, []) for node in grid.nodes.flat
        )
        return np.hstack([self._pair_integrals_with_points(terms, value) for value in values]).T

    def _find_kinks(self, sites: Array) -> list[mpfr]:
        """Return the s at which a branch switches between pieces, for t at each of `sites`."""
        kinks = find_breakpoints(sympy.Tuple(*self.model.derive_covariance(0, 0)), s)
        arrays = (evaluate_formula(kink, {t: sites} if kink.has(t) else {}) for kink in kinks)
        return [site for array in arrays for site in array.flat]

    @cached_property
    def _noise_floor(self) -> mpfr:
        """A magnitude far below the kernel's, for integrands that cancel identically."""
        start, end = self.model.domain
        kernel = self.model.derive_covariance(0, 0).below
        value = kernel.xreplace({s: (4 * start + 3 * end) / 7, t: (start + 6 * end) / 7})
        return abs(evaluate_formula(value, {})[()]) / 2**self.bits


def _get_sites(points: list[ReducedPoint]) -> Array:
    return np.array([point.site for point in points])


def _sum_rows(points: list[ReducedPoint], values: Array, row_count: int) -> Array:
    """Add each point's row of `values`, scaled, to the row of its functional."""
    matrix = create_zeros(row_count, values.shape[1])
    for point, row_values in zip(points, values, strict=True):
        matrix[point.row] += point.scale * row_values
    return matrix
