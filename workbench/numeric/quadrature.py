"""Integrals of a kernel with a kink at s = t against weight functions, for all pairs at once.

Each branch of the kernel is interpolated on a few cells, so a weight enters through its moments
against the cells' Lagrange polynomials. That is exact wherever s and t lie in different cells.
Within a cell the branch s ≤ t is used throughout, and the difference of the branches is added over
t < s, from moments that accumulate along a finer mesh. No rule ever straddles the kink, and the
work is linear in the number of panels.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import ConvergenceError
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric.densities import AdaptiveMesh, Densities, Panel
from workbench.numeric.gauss_legendre import get_gauss_rule, get_panel_node_count
from workbench.numeric.linalg import multiply_matrices

# K(s, t, is_beyond), elementwise: the branch s ≥ t where `is_beyond` holds, for any s and t.
type PiecewiseKernel = Callable[[Array, Array, Array], Array]

MAX_CELLS = 400
_PANEL_BATCH_SIZE = 32


class UnresolvedKernelError(ConvergenceError):
    """The branches of a kernel are not smooth enough to be interpolated."""


class PanelSample(NamedTuple):
    """One panel of one family: g at its nodes, for the rows that cover it."""

    panel: Panel
    cell: int
    lagrange: Array  # the cell's polynomials at the panel's nodes
    rows: Array
    g: Array
    moments: Array  # ∫ g·(the cell's polynomials) over the panel


class CellQuadrature:
    """Cells on which `sample_cell` is a polynomial, of `degree` if that is known, and their mesh.

    `sample_cell(t)` maps the nodes of one cell to a matrix with a column for each function, and the
    magnitudes of the functions.
    """

    def __init__(
        self,
        sample_cell: Callable[[Array], tuple[Array, Array]],
        degree: int | None,
        families: list[Densities],
        arithmetic: Arithmetic,
    ) -> None:
        self.arithmetic = arithmetic
        self.cell_rule = get_gauss_rule(
            get_panel_node_count(arithmetic) if degree is None else degree + 1, arithmetic
        )
        limits = _compute_range(families)
        self.edges = (
            np.array(limits) if degree is not None else self._find_cell_edges(sample_cell, *limits)
        )
        self.nodes = self.edges[:-1, None] + np.diff(self.edges)[:, None] * self.cell_rule.nodes
        self.mesh = AdaptiveMesh(families, self.edges, arithmetic)
        self.panel_rule = get_gauss_rule(self.cell_rule.size + self.mesh.degree, arithmetic)

    def sample_panels(self, family: Densities) -> Iterator[PanelSample]:
        cells = np.searchsorted(self.edges, self.mesh.edges, side="right") - 1
        samples = self.mesh.sample_densities(family, self.panel_rule.nodes)
        for panel, (rows, g) in zip(self.mesh, samples, strict=True):
            low, high = self.edges[cells[panel.gap] :][:2]
            points = (panel.anchor - low) + panel.start + panel.width * self.panel_rule.nodes
            lagrange = self.cell_rule.evaluate_lagrange_basis(points / (high - low))
            moments = multiply_matrices(
                g, lagrange * (panel.width * self.panel_rule.weights)[:, None]
            )
            yield PanelSample(panel, cells[panel.gap], lagrange, rows, g, moments)

    def create_zero_moments(self, family: Densities) -> Array:
        """Return zeros of shape (row, cell, node)."""
        return self.arithmetic.create_zeros(len(family.lower), *self.nodes.shape)

    def _find_cell_edges(
        self, sample_cell: Callable[[Array], tuple[Array, Array]], low: Number, high: Number
    ) -> Array:
        checks, lagrange_at_checks, _ = self.cell_rule.check_table
        points = np.concatenate([checks, self.cell_rule.nodes])
        edges, pending = [low], [(high, np.inf)]
        while pending:
            start, (end, previous_error) = edges[-1], pending.pop()
            values, size = sample_cell(start + (end - start) * points)
            error = (
                abs(lagrange_at_checks @ values[4:] - values[:4]).max(axis=0)
                * 2**self.arithmetic.bits
            )
            # Rounding of the nodes changes a steep function by many ulps.
            rounding_error = np.ptp(values, axis=0) * max(abs(start), abs(end)) / (end - start)
            size = size + np.minimum(rounding_error / 16, 16 * size)
            error = float((error / np.where(size, size, 1)).max())
            # An error that bisection no longer reduces is the rounding error of the values.
            if error < 128 or previous_error / 8 < error < 2 ** (self.arithmetic.bits // 3):
                edges.append(end)
            elif len(edges) + len(pending) > MAX_CELLS or len(pending) > 60:
                raise UnresolvedKernelError(
                    "the kernel or its null basis varies too fast, or is not finite, over the "
                    f"integrals: their quadrature would need more than {MAX_CELLS} cells"
                )
            else:
                pending += [(end, error), ((start + end) / 2, error)]
        return np.array(edges)


def integrate_functions(
    functions: Callable[[Array], Array],
    degree: int | None,
    densities: Densities,
    arithmetic: Arithmetic,
) -> Array:
    """Return ∫ g_i φ_ν, for `functions` that give a column for each φ."""
    max_magnitudes = abs(functions(_compute_probe_points([densities], arithmetic))).max(axis=0)

    def sample_cell(t: Array) -> tuple[Array, Array]:
        values = functions(t)
        return values, np.maximum(abs(values).max(axis=0), max_magnitudes)

    rule = CellQuadrature(sample_cell, degree, [densities], arithmetic)
    moments = rule.create_zero_moments(densities)
    for sample in rule.sample_panels(densities):
        moments[sample.rows, sample.cell] += sample.moments
    return multiply_matrices(_flatten_moments(moments), functions(rule.nodes.ravel()))


def integrate_kernel_once(
    kernel: PiecewiseKernel, degree: int | None, s: Array, right: Densities, arithmetic: Arithmetic
) -> Array:
    """Return ∫ K(s_i, t) g_j(t) dt."""
    rule = CellQuadrature(
        _build_kernel_sampler(kernel, [right], s, arithmetic), degree, [right], arithmetic
    )
    panels, cell = rule.mesh.panels, np.searchsorted(rule.edges, s, side="right") - 1
    starts = np.append(panels.anchor + panels.start, rule.edges[-1])
    order = np.argsort(s)
    bounds = np.searchsorted(s[order], starts)
    inside = order[bounds[0] : bounds[-1]]
    jump = arithmetic.create_zeros(len(s), rule.cell_rule.size)
    jump[inside] = _compute_branch_difference(kernel, s[inside, None], rule.nodes[cell[inside]])

    result = arithmetic.create_zeros(len(s), len(right.lower))
    moments = rule.create_zero_moments(right)
    for sample, first, last in zip(rule.sample_panels(right), bounds, bounds[1:], strict=False):
        if len(panel_rows := order[first:last]):
            _, anchor, start, width = sample.panel
            partial = rule.panel_rule.integrate_lagrange_basis(
                np.clip((s[panel_rows] - anchor - start) / width, 0, 1)
            )
            near = partial * width * multiply_matrices(jump[panel_rows], sample.lagrange.T)
            result[panel_rows] = multiply_matrices(jump[panel_rows], moments[:, sample.cell].T)
            result[np.ix_(panel_rows, sample.rows)] += multiply_matrices(near, sample.g.T)
        moments[sample.rows, sample.cell] += sample.moments
    return result + multiply_matrices(
        _evaluate_by_cell(kernel, s, cell, rule), _flatten_moments(moments).T
    )


def integrate_kernel_twice(
    kernel: PiecewiseKernel,
    degree: int | None,
    left: Densities,
    right: Densities,
    arithmetic: Arithmetic,
) -> Array:
    """Return ∫∫ g_i(s) K(s, t) g_j(t) ds dt, for a symmetric K."""
    families = [left] if left is right else [left, right]
    sample_cell = _build_kernel_sampler(kernel, families, arithmetic.create_zeros(0), arithmetic)
    rule = CellQuadrature(sample_cell, degree, families, arithmetic)
    jump = _compute_branch_difference(kernel, rule.nodes[:, :, None], rule.nodes[:, None, :])
    triangle = rule.panel_rule.weights[:, None] * rule.panel_rule.integration_matrix

    result = arithmetic.create_zeros(len(left.lower), len(right.lower))
    left_moments, right_moments = rule.create_zero_moments(left), rule.create_zero_moments(right)
    right_samples = rule.sample_panels(right)
    cross_panel_sum = _ProductAccumulator(result, arithmetic)
    same_panel_sum = _ProductAccumulator(result, arithmetic)
    all_columns = np.arange(len(right.lower))
    for a in rule.sample_panels(left):
        b = a if left is right else next(right_samples)
        cross_panel_sum.add_product(
            a.rows, a.moments @ jump[a.cell], all_columns, right_moments[:, a.cell].copy()
        )
        if len(a.rows) and len(b.rows):
            panel_block = triangle * multiply_matrices(
                multiply_matrices(a.lagrange, jump[a.cell]), a.lagrange.T
            )
            same_panel_sum.add_product(
                a.rows, multiply_matrices(a.g * a.panel.width**2, panel_block), b.rows, b.g
            )
        left_moments[a.rows, a.cell] += a.moments
        right_moments[b.rows, b.cell] += b.moments
    cross_panel_sum.flush_products()
    same_panel_sum.flush_products()
    smooth = _evaluate_by_cell(kernel, rule.nodes.ravel(), _get_node_cells(rule), rule)
    return result + multiply_matrices(
        multiply_matrices(_flatten_moments(left_moments), smooth), _flatten_moments(right_moments).T
    )


class _ProductAccumulator:
    """Adds many low-rank products uv' to blocks of a matrix, batched into a few larger ones."""

    def __init__(self, matrix: Array, arithmetic: Arithmetic) -> None:
        self.matrix, self.arithmetic = matrix, arithmetic
        self.pending: list[tuple[tuple[Array, Array], ...]] = []

    def add_product(self, rows: Array, u: Array, columns: Array, v: Array) -> None:
        self.pending.append(((rows, u), (columns, v)))
        if len(self.pending) == _PANEL_BATCH_SIZE or not self.arithmetic.is_float64:
            self.flush_products()

    def flush_products(self) -> None:
        if self.pending:
            (rows, u), (columns, v) = map(
                self._concatenate_factors, zip(*self.pending, strict=True)
            )
            self.matrix[np.ix_(rows, columns)] += multiply_matrices(u, v.T)
            self.pending = []

    def _concatenate_factors(self, factors: tuple[tuple[Array, Array], ...]) -> tuple[Array, Array]:
        union = np.unique(np.concatenate([rows for rows, _ in factors]))
        concatenated = self.arithmetic.create_zeros(
            len(union), len(factors), factors[0][1].shape[1]
        )
        for k, (rows, factor) in enumerate(factors):
            concatenated[union.searchsorted(rows), k] = factor
        return union, concatenated.reshape(
            len(union), concatenated.shape[1] * concatenated.shape[2]
        )


def _build_kernel_sampler(
    kernel: PiecewiseKernel, families: list[Densities], s: Array, arithmetic: Arithmetic
) -> Callable[[Array], tuple[Array, Array]]:
    """Return a sampler of K(s, ·) on a cell, for s in the range and both branches in the cell."""
    probe_points = _compute_probe_points(families, arithmetic)
    global_points = np.concatenate(
        [probe_points, [s.min(), s.max()] if len(s) else probe_points[:0]]
    )
    max_magnitudes = abs(
        kernel(global_points[:, None], probe_points, global_points[:, None] > probe_points)
    ).max(axis=1)
    typical_magnitude = max_magnitudes[: len(probe_points)].max()

    def sample_cell(t: Array) -> tuple[Array, Array]:
        local_points = t[:4]
        is_beyond = np.concatenate([global_points >= t[3], np.repeat([False, True], 4)])
        values = kernel(
            np.concatenate([global_points, local_points, local_points]), t[:, None], is_beyond
        )
        return values, np.concatenate(
            [np.maximum(max_magnitudes, typical_magnitude), np.full(8, typical_magnitude)]
        )

    return sample_cell


def _evaluate_by_cell(
    kernel: PiecewiseKernel, s: Array, cell: Array, rule: CellQuadrature
) -> Array:
    """Return K at the cells' nodes, on the branch s ≤ t throughout the cell of s."""
    return kernel(s[:, None], rule.nodes.ravel(), cell[:, None] > _get_node_cells(rule))


def _get_node_cells(rule: CellQuadrature) -> Array:
    return np.arange(rule.nodes.size) // rule.cell_rule.size


def _compute_branch_difference(kernel: PiecewiseKernel, s: Array, t: Array) -> Array:
    """Return the jump of `kernel` between its branches: that for s ≥ t minus that for s ≤ t."""
    return kernel(s, t, np.array(True)) - kernel(s, t, np.array(False))


def _compute_range(families: list[Densities]) -> tuple[Number, Number]:
    return min(f.lower.min() for f in families), max(f.upper.max() for f in families)


def _compute_probe_points(families: list[Densities], arithmetic: Arithmetic) -> Array:
    low, high = _compute_range(families)
    return low + (high - low) * arithmetic.to_array(np.linspace(0, 1, 9) ** 1.125)


def _flatten_moments(moments: Array) -> Array:
    return moments.reshape(len(moments), -1)
