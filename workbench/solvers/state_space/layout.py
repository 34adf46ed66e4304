"""The observations of a model as rows on the state, at sites sorted by x.

An observation that spans two sites, such as an integral or an AR(1) innovation, becomes two rows
that share a slot of the state. Each has half the variance, and because the slot has a diffuse
prior, only their difference is informative about f.
"""

from dataclasses import dataclass, replace

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import (
    Functional,
    PointEvaluation,
    WeightedIntegral,
    compute_bounds,
    get_evaluation_points,
)
from workbench.core.inputs import Array
from workbench.core.noise import AR1, require_distinct_x
from workbench.core.types import Number
from workbench.kernels.periods import Circle
from workbench.solvers.protocol import ModelSpec, NotMarkovError

MAX_SLOTS = 4


@dataclass
class SiteLayout:
    """Each array has one entry per site. None is the default: unit-weight values of f, in order.

    A row has one column per slot and one per derivative of f.
    """

    x: Array
    y: Array  # a row for each curve
    weight: Array | None = None
    rows: Array | None = None
    targets: Array | None = None  # the row that gives the fitted value of the site's observation
    reset: Array | None = None  # whether each slot is reset before the site
    owner: Array | None = None  # the index of the site's observation, or −1
    y_factor: Array | None = None  # the site's y divided by its observation's y
    is_main: Array | None = None  # whether the observation's fitted value is read at this site
    slots: tuple[bool, ...] = ()  # whether each slot integrates f

    def get_arrays(self) -> dict[str, Array]:
        return {name: a for name, a in vars(self).items() if isinstance(a, np.ndarray)}

    def replace_arrays(self, arrays: dict[str, Array], slots: tuple[bool, ...]) -> SiteLayout:
        return replace(self, slots=slots, **arrays)

    def sort_sites(self) -> SiteLayout:
        if not np.count_nonzero(self.x[1:] < self.x[:-1]):
            return self
        # A stable sort is several times slower, so it is used only where slots require it.
        order = np.argsort(self.x, kind="stable" if self.slots else None)
        selected = {k: a.take(order, axis=int(k == "y")) for k, a in self.get_arrays().items()}
        return self.replace_arrays({"owner": order} | selected, self.slots)

    def insert_empty_sites(
        self, x: Array, arithmetic: Arithmetic, at: Array | None = None
    ) -> SiteLayout:
        """Insert zero-weight sites at the sorted `x`, before the indices `at` if given."""
        if not len(x):
            return self
        at = np.searchsorted(self.x, x, side="right") if at is None else at
        arrays, zero = self.get_arrays(), arithmetic.to_number(0)
        arrays.setdefault("weight", arithmetic.create_zeros(len(self.x)) + 1)
        arrays.setdefault("owner", np.arange(len(self.x)))
        fill: dict[str, Array | int] = {"x": x, "owner": -1, "is_main": False}
        extended_arrays = {
            name: np.insert(array, at, fill.get(name, zero), axis=int(name == "y"))
            for name, array in arrays.items()
        }
        return self.replace_arrays(extended_arrays, self.slots)

    def scatter_values(self, values: Array) -> Array:
        """Return the `y` of the sites for observations with these `values`."""
        y = values if self.owner is None else values[self.owner]
        return np.ascontiguousarray(y if self.y_factor is None else y * self.y_factor)[None]

    def select_main_values(self, values: Array, count: int) -> Array:
        """Return the values at the main sites, in the order of their `count` observations."""
        if self.owner is None:
            return values
        selected = np.empty((count + 1, *values.shape[1:]), values.dtype)
        selected[self.owner if self.is_main is None else np.where(self.is_main, self.owner, -1)] = (
            values
        )
        return selected[:-1]  # the last entry receives the values of all other sites

    def sum_by_observation(self, values: Array, count: int) -> Array:
        """Return, for each of `count` observations, Σ values·y_factor over its sites."""
        if self.owner is None:
            return values
        sums = np.full(count + 1, 0 * values[0])  # the last entry is for sites without an owner
        np.add.at(sums, self.owner, values if self.y_factor is None else values * self.y_factor)
        return sums[:-1]

    def expand_rows(self, order: int, arithmetic: Arithmetic) -> SiteLayout:
        """Return the layout with explicit `rows`, `targets` and `reset`."""
        if self.rows is not None:
            return self
        rows = arithmetic.create_zeros(len(self.x), order)
        rows[:, 0] += 1
        return replace(self, rows=rows, targets=rows, reset=arithmetic.create_zeros(len(self.x), 0))


def build_circle(problem: ModelSpec, arithmetic: Arithmetic) -> Circle | None:
    if problem.period is None:
        return None
    # With this start, reducing x to the period has no rounding error.
    start = 0 if compute_bounds(problem.observations)[0] >= 0 else -problem.period / 2
    return Circle(start, problem.period, arithmetic)


def convert_coordinates(x: Array, circle: Circle | None, arithmetic: Arithmetic) -> Array:
    """Return the caller's `x` as coordinates of the chain, in working numbers."""
    return arithmetic.to_array(x) if circle is None else circle.wrap_coordinates(x)


def build_point_rows(
    term: PointEvaluation, order: int, unit: Number, arithmetic: Arithmetic
) -> Array:
    """Return `term` as rows on f and its derivatives with respect to u = x·unit."""
    rows = arithmetic.create_zeros(len(term.rows), order)
    rows[:, term.order] = arithmetic.to_array(term.scale) * unit**term.order
    return rows


def convert_integral(
    term: WeightedIntegral, unit: Number, arithmetic: Arithmetic
) -> tuple[Array, Array, Array]:
    """Return (lower, upper, area) such that `term` is area·∫ f du from lower to upper."""
    if term.weight is not None:
        raise NotMarkovError("integrals against a weight need the dense solver")
    a, b, scale = map(arithmetic.to_array, (term.lower, term.upper, term.scale))
    lower, upper = np.minimum(a, b), np.maximum(a, b)
    return (
        lower,
        upper,
        (scale / (upper - lower) if term.is_mean else scale * np.sign(b - a)) / unit,
    )


def build_local_rows(
    functional: Functional, order: int, unit: Number, circle: Circle | None, arithmetic: Arithmetic
) -> tuple[Array, Array, Array, Array]:
    """Return (start, end, rows, area), with points wrapped into `circle`.

    Each functional is rows·z(end) + area·∫ f du from start to end, where one term is zero.
    """
    start, end, area = arithmetic.create_zeros(3, functional.size)
    rows = arithmetic.create_zeros(functional.size, order)
    is_seen = np.zeros(functional.size, bool)
    for term in functional.terms:
        if isinstance(term, PointEvaluation):
            lower = upper = convert_coordinates(term.location, circle, arithmetic)
            rows[term.rows] += build_point_rows(term, order, unit, arithmetic)
        else:
            lower, upper, factor = convert_integral(term, unit, arithmetic)
            area[term.rows] += factor
        if (is_seen[term.rows] & ((start[term.rows] != lower) | (end[term.rows] != upper))).any():
            raise NotMarkovError(
                "sums of functionals at different coordinates need the dense solver"
            )
        start[term.rows], end[term.rows], is_seen[term.rows] = lower, upper, True
    return start, end, rows, area


def build_layout(
    problem: ModelSpec, order: int, unit: Number, circle: Circle | None, arithmetic: Arithmetic
) -> tuple[SiteLayout, float]:
    """Return the sorted layout, and the log determinant of its rows minus that of R⁻¹.

    The covariates become curves that precede y.
    """
    y = problem.y if problem.covariates is None else np.c_[problem.covariates, problem.y]
    y = np.ascontiguousarray(arithmetic.to_array(y).T).reshape(-1, len(y))
    weight = None if problem.weights is None else arithmetic.to_array(problem.weights)
    x = get_evaluation_points(problem.observations)
    if x is not None and problem.noise is None:
        return SiteLayout(convert_coordinates(x, circle, arithmetic), y, weight).sort_sites(), 0.0

    start, end, rows, area = build_local_rows(problem.observations, order, unit, circle, arithmetic)
    ones = arithmetic.create_zeros(len(end)) + 1
    weight = ones if weight is None else weight
    layout = SiteLayout(
        end, y, weight, rows, rows, rows[:, :0], np.arange(len(end)), ones, np.ones(len(end), bool)
    )
    if problem.noise is None and not area.any():
        return layout.sort_sites(), 0.0
    if problem.period is not None:
        raise NotMarkovError(
            "periodic fits of integrals or correlated errors need the dense solver"
        )
    if problem.noise is None:
        return _split_integrals(layout, start, area, arithmetic)
    if area.any() or not isinstance(problem.noise, AR1):
        raise NotMarkovError("errors that are not Markov along x need the dense solver")
    return _split_innovations(layout, problem.noise, problem.rows, arithmetic)


def _select_sites(layout: SiteLayout, index: Array, zeros: Array) -> dict[str, Array]:
    """Return the arrays of the sites at `index`, with the columns of `zeros` for new slots."""
    selected = {k: a.take(index, axis=int(k == "y")) for k, a in layout.get_arrays().items()}
    return selected | {k: np.hstack([zeros, selected[k]]) for k in ("rows", "targets", "reset")}


def _split_integrals(
    layout: SiteLayout, start: Array, area: Array, arithmetic: Arithmetic
) -> tuple[SiteLayout, float]:
    """Observe area·F(start) = 0 and area·F(end) = y, for an antiderivative F held in a slot."""
    integral_indices = np.flatnonzero(area)
    integral_indices = integral_indices[np.argsort(start[integral_indices], kind="stable")]
    for depth in range(1, MAX_SLOTS + 1):
        if (layout.x[integral_indices[:-depth]] <= start[integral_indices[depth:]]).all():
            break
    else:
        raise NotMarkovError(
            f"integrals that overlap more than {MAX_SLOTS} deep need the dense solver"
        )
    index = np.concatenate([np.repeat(integral_indices, 2), np.flatnonzero(area == 0)])
    sites = _select_sites(layout, index, arithmetic.create_zeros(len(index), depth))
    rows, weight = sites["rows"], sites["weight"]
    start_indices, slot = (
        2 * np.arange(len(integral_indices)),
        np.arange(len(integral_indices)) % depth,
    )
    pivots = 4 * weight[start_indices] * area[integral_indices] ** 2
    sites["x"][start_indices], sites["is_main"][start_indices] = start[integral_indices], False
    for array in (sites["y"].T, sites["y_factor"], rows):
        array[start_indices] *= 0
    rows[start_indices, slot] = rows[start_indices + 1, slot] = area[integral_indices]
    weight[: 2 * len(integral_indices)] *= 2
    sites["reset"][start_indices[depth:], slot[depth:]] += 1
    # Each row has half the residual, so the fitted value is twice the second row's, minus y.
    sites["targets"][start_indices + 1] = 2 * rows[start_indices + 1]
    layout = layout.replace_arrays(sites, (True,) * depth)
    return layout.sort_sites(), np.log(pivots.astype(float)).sum()


def _split_innovations(
    layout: SiteLayout, noise: AR1, row_indices: Array, arithmetic: Arithmetic
) -> tuple[SiteLayout, float]:
    """Observe φ·e(before) + c = 0 and e(after) + c = 0, for standardised errors e and a slot c."""
    x, n = layout.x, len(layout.x)
    if noise.continuous:
        order = np.argsort(x)
        distance = np.diff(x[order])
        require_distinct_x(x[order])
    else:
        order = np.arange(n)[:: -1 if x[0] > x[-1] else 1]
        distance = np.diff(row_indices[order])
        if (np.diff(x[order]) < 0).any():
            raise NotMarkovError(
                "AR(1) errors in row order, with x out of order, need the dense solver"
            )
    if arithmetic.is_exact and (noise.continuous or np.any(layout.weight != 1)):
        raise InputError("AR(1) errors with weights or in continuous time are not rational")
    phi = noise.compute_correlation(distance, arithmetic)
    index = np.repeat(order, 2)[:-1]
    sites = _select_sites(layout, index, arithmetic.create_zeros(2 * n - 1, int(n > 1)))
    if not arithmetic.is_exact:
        sites["y_factor"] = arithmetic.compute_sqrt(sites["weight"])
    factor = sites["y_factor"]
    factor[1::2] *= phi
    sites["y"], sites["rows"] = sites["y"] * factor, sites["rows"] * factor[:, None]
    sites["rows"][1:, 0] += 1
    sites["reset"][3::2] += 1
    sites["is_main"][1::2] = False
    precision = 1 / ((1 - phi) * (1 + phi))
    sites["weight"] = np.concatenate([arithmetic.to_array([1]), np.repeat(2 * precision, 2)])
    log_determinant = np.log((4 * precision**2).astype(float)).sum()
    return layout.replace_arrays(sites, (False,) * (n > 1)), log_determinant
