"""Weight functions on intervals, and an adaptive mesh on which all are piecewise polynomial."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy.ndimage import maximum_filter1d

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import ConvergenceError
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric.gauss_legendre import get_gauss_rule, get_panel_node_count

MAX_PANELS = 40_000
MAX_PAIRS = 4_000_000  # of a new panel and a row that has not converged on it
_PAIR_BATCH_SIZE = 20_000  # panels times rows, evaluated at once
_SCAN_INTERVAL_COUNT = 2**14
_MAX_PEAK_WIDTH = 256  # in scan intervals; a wider peak needs no breakpoint
_MAX_BREAKPOINTS = 256
_EMPTY = np.zeros(0)


class WeightFunction(Protocol):
    bits: int  # the number of accurate bits in its values

    def __call__(self, z: Array) -> Array: ...

    def find_breakpoints(self, low: Number, high: Number) -> Array:
        """Return the jumps, kinks and narrow peaks between `low` and `high`."""


class Densities(NamedTuple):
    """g_i(u) = weights[kind_i](shift_i + direction_i·u) from lower_i up to upper_i.

    Without `weights`, g is 1 on the interval, and the remaining fields are unused.
    """

    lower: Array
    upper: Array
    weights: tuple[WeightFunction, ...] = ()
    shift: Array = _EMPTY
    direction: Array = _EMPTY
    kind: Array = _EMPTY

    def compute_edges(self) -> Array:
        """Return the endpoints of the intervals, and the weights' breakpoints inside them."""
        edges = [self.lower, self.upper]
        for k, weight in enumerate(self.weights):
            columns = self.lower, self.upper, self.shift, self.direction
            lower, upper, shift, direction = (part[self.kind == k] for part in columns)
            arguments = np.concatenate([shift + direction * lower, shift + direction * upper])
            u = (
                weight.find_breakpoints(arguments.min(), arguments.max())[:, None] - shift
            ) * direction
            edges.append(u[(lower < u) & (u < upper)])
        return np.concatenate(edges)

    def compute_arguments(
        self, rows: Array, anchor: Array | Number, offset: Array | Number
    ) -> Array:
        """Return the weight's argument at u = anchor + offset, exact near a zero at the anchor."""
        direction = self.direction[rows]
        return (self.shift[rows] + direction * anchor)[:, None] + direction[:, None] * offset

    def evaluate_weights(self, rows: Array, z: Array) -> Array:
        """Evaluate the weight of each of `rows` at its row of the arguments `z`."""
        if len(self.weights) == 1:
            return self.weights[0](z)
        values, kind = np.empty_like(z), self.kind[rows]
        for k in np.unique(kind):
            values[kind == k] = self.weights[k](z[kind == k])
        return values


class Panel(NamedTuple):
    """The interval from anchor + start to anchor + start + width, in the mesh's gap `gap`."""

    gap: int
    anchor: Number
    start: Number
    width: Number


class PanelArrays(NamedTuple):
    """The fields of `Panel`, as arrays with one entry for each panel."""

    gap: Array
    anchor: Array
    start: Array
    width: Array


class AdaptiveMesh:
    """The gaps between `edges` and the densities' edges, bisected until each is resolved.

    A panel is resolved when its interpolants reproduce every weight just inside its two endpoints
    and at two more points, to a few rounding errors of ∫|g|. Panels are stored as offsets from the
    nearest edge, so that they can converge on a singularity there.
    """

    def __init__(self, families: list[Densities], edges: Array, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.edges = np.unique(
            np.concatenate([edges, *(family.compute_edges() for family in families)])
        )
        gaps = np.arange(len(self.edges) - 1)
        self.panels = PanelArrays(
            gaps, self.edges[:-1], arithmetic.create_zeros(len(gaps)), np.diff(self.edges)
        )
        self.degree = 0
        for family in families:
            if family.weights:
                self.degree = get_panel_node_count(arithmetic)
                self._refine_panels(family, min(weight.bits for weight in family.weights))
        middle = self.panels.start + self.panels.width / 2
        order = np.lexsort((middle.astype(float), middle < 0, self.panels.gap))
        self.panels = PanelArrays(*(column[order] for column in self.panels))

    def __iter__(self) -> Iterator[Panel]:
        return map(Panel, *self.panels, strict=True)

    def sample_densities(self, family: Densities, nodes: Array) -> Iterator[tuple[Array, Array]]:
        """Yield, for each panel, the rows that cover it and their g at `nodes` in [0, 1]."""
        first, last = self._find_gap_ranges(family)
        for panel in self:
            rows = np.flatnonzero((first <= panel.gap) & (panel.gap < last))
            if not (family.weights and len(rows)):
                yield rows, self.arithmetic.create_zeros(len(rows), len(nodes)) + 1
            else:
                offset = panel.start + panel.width * nodes
                g = family.evaluate_weights(
                    rows, family.compute_arguments(rows, panel.anchor, offset)
                )
                is_nonzero = (g != 0).any(axis=1)
                yield rows[is_nonzero], g[is_nonzero]

    def _find_gap_ranges(self, family: Densities) -> tuple[Array, Array]:
        return np.searchsorted(self.edges, family.lower), np.searchsorted(self.edges, family.upper)

    def _refine_panels(self, family: Densities, bits: int) -> None:
        _require_mesh_limits(len(self.panels.gap), 0, self.arithmetic)
        converged_mass = np.zeros(len(family.lower))  # each row's ∫|g| on converged panels
        unconverged = self._find_unconverged_panels(
            family, bits, self._generate_covering_pairs(family), converged_mass
        )
        for _ in range(8 * bits):  # enough to resolve |x|^(−3/4)
            (index, row, error, mass, noise), anchors = unconverged, self.panels.anchor
            total = (converged_mass + np.bincount(row, mass, len(converged_mass)))[row]
            is_unresolved = error > 256 * total + noise
            if not is_unresolved.any():
                # An error due to rounding of the argument is accepted only if it is small.
                if not (error > 2 ** (bits // 3 + 3) * total).any():
                    return
                break
            is_split = np.isin(np.arange(len(self.panels.gap)), index[is_unresolved])
            is_stale, count = is_split[index], int(is_split.sum())
            _require_mesh_limits(len(is_split) + count, 2 * int(is_stale.sum()), self.arithmetic)
            self._bisect_panels(is_split)
            # The unsplit panels now come first, then the left halves, then the right ones.
            left_indices = len(is_split) - count + is_split.cumsum()
            new_indices = np.where(is_split, left_indices, (~is_split).cumsum()) - 1
            halves = [
                (new_indices[index[is_stale]] + offset, row[is_stale]) for offset in (0, count)
            ]
            retained = (
                column[~is_stale] for column in (new_indices[index], row, error, mass, noise)
            )
            rechecked = self._find_unconverged_panels(family, bits, halves, converged_mass)
            unconverged = [np.concatenate(pair) for pair in zip(retained, rechecked, strict=True)]
        worst = np.argmax(error / np.maximum(total, 1e-300))
        z = family.compute_arguments(row[[worst]], anchors[index[worst]], 0).item()
        raise ConvergenceError(
            f"the quadrature of a weight function does not converge near x = {float(z):.6g}: "
            "it is not integrable there, or too rough for the working precision"
        )

    def _generate_covering_pairs(self, family: Densities) -> Iterator[tuple[Array, Array]]:
        """Yield batches of panel indices, each paired with every row that covers the panel."""
        low, high = self._find_gap_ranges(family)
        for first in range(0, len(self.panels.gap), step := _PAIR_BATCH_SIZE // len(low) + 1):
            gap = self.panels.gap[first : first + step, None]
            index, row = np.nonzero((low <= gap) & (gap < high))
            yield index + first, row

    def _bisect_panels(self, is_split: Array) -> None:
        gap, anchor, start, width = (column[is_split] for column in self.panels)
        end = self.edges[gap + 1]
        is_whole_gap, half = width == end - self.edges[gap], width / 2
        left = PanelArrays(gap, anchor, start, half)
        right = PanelArrays(
            gap,
            np.where(is_whole_gap, end, anchor),
            np.where(is_whole_gap, -half, start + half),
            half,
        )
        unsplit = (column[~is_split] for column in self.panels)
        self.panels = PanelArrays(*map(np.concatenate, zip(unsplit, left, right, strict=True)))

    def _find_unconverged_panels(
        self,
        family: Densities,
        bits: int,
        pairs: Iterable[tuple[Array, Array]],
        converged_mass: Array,
    ) -> list[Array]:
        """Return the (panel, row) `pairs` that may need bisection, with their error estimates.

        A weight that is accurate relative to its own mass on a panel is also accurate on the halves
        and is not checked again: its mass is added to `converged_mass`.
        """
        unconverged = []
        for indices, rows in pairs:
            for k in range(0, len(rows), _PAIR_BATCH_SIZE):
                index, row = indices[k : k + _PAIR_BATCH_SIZE], rows[k : k + _PAIR_BATCH_SIZE]
                error, mass, noise = self._estimate_errors(family, bits, index, row)
                is_converged = error <= 256 * mass
                np.add.at(converged_mass, row[is_converged], mass[is_converged])
                unconverged.append(
                    [column[~is_converged] for column in (index, row, error, mass, noise)]
                )
        return [np.concatenate(column) for column in zip(*unconverged, strict=True)]

    def _estimate_errors(self, family: Densities, bits: int, index: Array, rows: Array) -> Array:
        """Return ∫|error|, ∫|g| and the effect of argument rounding, for each panel and row.

        The first and the last are in units of the weight's least significant bit.
        """
        rule, ulp = (
            get_gauss_rule(self.degree, self.arithmetic),
            self.arithmetic.to_number(2) ** -bits,
        )
        checks, lagrange, lagrange_derivatives = rule.check_table
        _, anchor, start, width = (column[index] for column in self.panels)
        size = abs(anchor) + abs(family.shift[rows]) + width
        inset = np.minimum(8 * ulp * size / width, 2**-30)[:, None] * np.array([1, 0, 0, -1])
        points = np.column_stack([np.tile(rule.nodes, (len(rows), 1)), checks + inset])
        z = family.compute_arguments(rows, anchor, start[:, None] + width[:, None] * points)
        values = family.evaluate_weights(rows, z)
        node_values, check_values = values[:, : rule.size], values[:, rule.size :]
        interpolated = node_values @ lagrange.T + node_values @ lagrange_derivatives.T * inset
        error = abs(interpolated - check_values).max(axis=1)
        noise = 32 * abs(z).max(axis=1) * np.ptp(node_values, axis=1)
        mass = abs(node_values) @ rule.weights + abs(check_values).max(axis=1) / 2**20
        return np.array([error * width / ulp, mass * width, noise], float)


def _require_mesh_limits(panel_count: int, pair_count: int, arithmetic: Arithmetic) -> None:
    max_pairs = MAX_PAIRS if arithmetic.is_float64 else MAX_PAIRS // 20
    if panel_count > MAX_PANELS or pair_count > max_pairs:
        raise ConvergenceError(
            "the weights of these integrals oscillate too fast, or have too many kinks or poles: "
            f"their quadrature would need over {MAX_PANELS:,} panels, or to bisect "
            f"{max_pairs // 2:,} subintervals at once"
        )


def detect_breakpoints(function: Callable[[Array], Array], low: float, high: float) -> list[float]:
    """Return the jumps, kinks and narrow peaks of a float64 `function`, found on a fine grid."""
    grid = np.linspace(low, high, _SCAN_INTERVAL_COUNT + 1)
    differences, noise = _compute_fourth_differences(function, grid)
    local_maxima, wide_maxima = (
        maximum_filter1d(differences, 2 * radius + 1) for radius in (4, _MAX_PEAK_WIDTH)
    )
    padded = np.pad(differences, 5, mode="reflect")
    is_sharp = (differences == local_maxima) & (
        differences > 16 * np.maximum(padded[:-10], padded[10:])
    )
    breakpoints = []
    candidates = np.flatnonzero((is_sharp | (differences == wide_maxima)) & (differences > noise))
    for k in candidates[np.argsort(-differences[candidates])][:_MAX_BREAKPOINTS]:
        window = differences[max(k - _MAX_PEAK_WIDTH, 0) : k + _MAX_PEAK_WIDTH]
        if np.mean(window > differences[k] / 16) < 0.5 or is_sharp[k]:
            breakpoints.append(_refine_breakpoint(function, grid[k], grid[k + 4]))
    return breakpoints


def _compute_fourth_differences(
    function: Callable[[Array], Array], grid: Array
) -> tuple[Array, float]:
    """Return the absolute fourth differences on `grid`, and a bound on their rounding error."""
    values = np.nan_to_num(function(grid), posinf=0, neginf=0)
    argument_error = abs(grid).max() * np.ptp(values) / (grid[-1] - grid[0])
    return abs(np.diff(values, 4)), 2e-14 * abs(values).max() + 1e-15 * argument_error


def _refine_breakpoint(function: Callable[[Array], Array], low: float, high: float) -> float:
    """Return the shortest decimal in [low, high] that locates the largest fourth difference."""
    for _ in range(14):
        grid = np.linspace(low, high, 65)
        if not (np.diff(grid) > 0).all():
            break
        differences, noise = _compute_fourth_differences(function, grid)
        k = int(np.argmax(differences))
        if differences[k] <= noise or np.sum(differences > differences[k] / 16) > 8:
            break
        low, high = grid[k], grid[k + 4]
    shortest_decimals = (float(f"{(low + high) / 2:.{digits}e}") for digits in range(17))
    return 0.0 if low <= 0 <= high else next(z for z in shortest_decimals if low <= z <= high)
