"""Targets that involve several coordinates: contrasts, integrals and their covariances.

Each is a sum of readings, which are linear functions of the state at sites added to the chain. The
state is Markov given the data, so after one pass over the data, the regression of each reading's
state on the previous one propagates every covariance along the chain.
"""

import numpy as np

from workbench.core.functionals import Functional, PointEvaluation
from workbench.core.inputs import Array
from workbench.numeric.codegen import MAX_OPERATIONS_PER_CALL, compile_lazily
from workbench.solvers.protocol import NotMarkovError
from workbench.solvers.state_space.chain import Chain, SmootherPass
from workbench.solvers.state_space.context import SolverContext
from workbench.solvers.state_space.layout import build_point_rows, convert_integral

_MAX_STEPS = 10**10  # between consecutive readings, summed over all targets
_READING_OWNER = -2  # the value of `SiteLayout.owner` at the site of a reading


class NonlocalTargets:
    """The readings are the values at the targets' points, then the integrals between their limits.

    Term u adds `scale[u]` times readings `first[u]` to `stop[u]` − 1 to target `owner[u]`.
    """

    def __init__(self, solver: SolverContext, thetas: Array, target: Functional) -> None:
        self.size, self.arithmetic = target.size, solver.arithmetic
        at, rows, point_owner = _collect_points(solver, target)
        start, end, area, span_owner = _collect_integrals(solver, target)
        cuts = np.unique(np.concatenate([start, end]))
        if not len(at) + len(cuts):  # every target is zero, but the loops need one reading
            cuts = solver.chain.x[[0, -1]]
        # A reference point that consecutive contrasts share is read once.
        is_new = np.append(True, (at[1:] != at[:-1]) | (rows[1:] != rows[:-1]).any(axis=1))[
            : len(at)
        ]
        points, at, rows = is_new.cumsum() - 1, at[is_new], rows[is_new]
        self.owner = np.concatenate([point_owner, span_owner])
        self.scale = np.concatenate([self.arithmetic.create_zeros(len(points)) + 1, area])
        self.first = np.concatenate([points, len(at) + cuts.searchsorted(start)])
        self.stop = np.concatenate([points + 1, len(at) + cuts.searchsorted(end)])

        self._constraint_weight = self.arithmetic.to_number(solver.typical_weight) * 2**200
        chain, self._order = self._build_chain(solver, at, cuts)
        self._sites = np.flatnonzero(chain.layout.owner == _READING_OWNER)
        self._is_integral = self._order >= len(at)
        self._rows = self.arithmetic.create_zeros(len(self._sites), chain.shape.size)
        self._rows[~self._is_integral] = chain.embed_rows(rows[self._order[~self._is_integral]])
        self._rows[self._is_integral, 0] += 1
        self._smoother = SmootherPass(chain, thetas, True)
        self._posterior = self._smoother.compute_site_posteriors(self._sites)

    def compute_mean(self) -> Array:
        means = self.arithmetic.create_zeros(len(self._sites))
        means[self._order] = self._posterior.compute_mean(list(self._rows.T))
        return self._sum_readings(means)

    def compute_variance(self) -> Array:
        return self._compute_variances(self.arithmetic.create_zeros(0, 0))

    def compute_covariance(self) -> Array:
        cross_terms = self.arithmetic.create_zeros(len(self._sites), self.size)
        nan_mask = 0 * self._compute_variances(cross_terms)
        half = self._sum_readings(cross_terms) + nan_mask
        return half + half.T

    def _build_chain(self, solver: SolverContext, at: Array, cuts: Array) -> tuple[Chain, Array]:
        """Return a chain with a site for each reading, and the order of the readings along it.

        Integrals use an extra slot, which at each cut is read, reset and constrained to zero.
        """
        coordinates = np.concatenate([at, cuts[1:], cuts[:-1]])
        order = np.argsort(coordinates, kind="stable")
        is_read = order < len(at) + len(cuts[1:])
        before = np.searchsorted(solver.layout.x, coordinates[order], side="right")
        layout = solver.layout.insert_empty_sites(coordinates[order], self.arithmetic, before)
        site_indices = before + np.arange(len(before))
        layout.get_arrays()["owner"][site_indices[is_read]] = _READING_OWNER
        if len(cuts):
            layout = layout.expand_rows(solver.system.order, self.arithmetic)
            column = self.arithmetic.create_zeros(len(layout.x), 1)
            arrays = layout.get_arrays()
            arrays |= {k: np.c_[column, arrays[k]] for k in ("rows", "targets", "reset")}
            reset_indices = site_indices[~is_read]
            arrays["rows"][reset_indices] *= 0
            arrays["rows"][reset_indices, 0] += 1
            arrays["weight"][reset_indices] = self._constraint_weight
            arrays["reset"][reset_indices[1:], 0] += 1
            layout = layout.replace_arrays(arrays, (True, *layout.slots))
        return solver.build_chain(layout), order[is_read]

    def _compute_variances(self, cross_terms: Array) -> Array:
        """Return the variances, NaN where float64 cancels too much, and fill `cross_terms`."""
        count, rank = len(self._sites), np.argsort(self._order)
        begin, end = np.full(self.size, count), np.full(self.size, count if cross_terms.size else 0)
        np.minimum.at(begin, self.owner, rank[self.first])
        np.maximum.at(end, self.owner, rank[self.stop - 1] + 1)
        steps = (end - begin).clip(0).cumsum()
        if steps.max(initial=0) > _MAX_STEPS:
            raise NotMarkovError("this many overlapping targets need the dense solver")
        units = np.identity(self._rows.shape[1], dtype=int).tolist()
        state_covariances = np.column_stack(
            [np.asarray(self._posterior.compute_covariance(u, list(self._rows.T))) for u in units]
        )
        # The constraint's own variance is too small to cause cancellation.
        state_covariances[self._is_integral, 0] -= 1 / self._constraint_weight
        if (end - begin > 1).any():
            gains = self._smoother.compute_regressions(self._sites)
        else:
            gains = self.arithmetic.create_zeros(0, 0, 0)
        by_owner = np.argsort(self.owner, kind="stable")
        terms = self.first[by_owner], self.stop[by_owner], self.scale[by_owner]
        ends = self.owner[by_owner].searchsorted(np.arange(self.size + 1))
        readings = state_covariances, self._rows, gains, self._order
        variances, magnitudes = self.arithmetic.create_zeros(2, self.size)
        for batch in np.split(
            np.arange(self.size), np.diff(steps // MAX_OPERATIONS_PER_CALL).nonzero()[0]
        ):
            variances[batch], magnitudes[batch] = _propagate_covariances.dispatch_by_dtype(
                *readings, batch, begin, end, ends, *terms, cross_terms
            )
        if self.arithmetic.is_float64:
            variances[variances < 1e-6 * magnitudes] = np.nan
        return variances

    def _sum_readings(self, values: Array) -> Array:
        """Sum one row per reading into the targets, pairwise to avoid cancellation."""
        sums = self.arithmetic.create_zeros(self.size, *values.shape[1:])
        first, stop = self.first, self.stop
        while (first < stop).any():
            for odd, index in [(first % 2, first), (stop % 2, stop - 1)]:
                u = np.flatnonzero(odd * (first < stop))
                np.add.at(sums, self.owner[u], (values[index[u]].T * self.scale[u]).T)
            first, stop, values = (first + 1) // 2, stop // 2, values[:-1:2] + values[1::2]
        return sums


def _collect_points(solver: SolverContext, target: Functional) -> list[Array]:
    """Return the coordinate, the state row and the target index of each point term."""
    order, arithmetic = solver.system.order, solver.arithmetic
    columns = [(arithmetic.create_zeros(0), arithmetic.create_zeros(0, order), np.zeros(0, int))]
    for term in target.terms:
        if isinstance(term, PointEvaluation):
            rows = build_point_rows(term, order, solver.unit, arithmetic)
            columns.append((solver.chain.wrap_coordinates(term.location), rows, term.rows))
    return list(map(np.concatenate, zip(*columns, strict=True)))


def _collect_integrals(solver: SolverContext, target: Functional) -> list[Array]:
    """Return the start, end, factor and target index of each integral within the chain."""
    arithmetic, circle = solver.arithmetic, solver.circle
    columns = [(*arithmetic.create_zeros(3, 0), np.zeros(0, int))]
    for term in target.terms:
        if isinstance(term, PointEvaluation):
            continue
        lower, upper, area = convert_integral(term, solver.unit, arithmetic)
        if circle is None:
            columns.append((lower, upper, area, term.rows))
            continue
        # The remainder of the first period, the whole periods, and the start of the last period.
        start, end = circle.wrap_coordinates(lower), circle.wrap_coordinates(upper)
        period_count = np.rint((((upper - end) - (lower - start)) / circle.length).astype(float))
        bottom, top = 0 * start + circle.start, 0 * start + circle.start + circle.length
        columns.append((start, np.where(period_count > 0, top, end), area, term.rows))
        columns.append((bottom, top, area * np.maximum(period_count - 1, 0), term.rows))
        columns.append((bottom, end, area * (period_count > 0), term.rows))
    start, end, area, owner = map(np.concatenate, zip(*columns, strict=True))
    return [column[(start < end) & (area != 0)] for column in (start, end, area, owner)]


@compile_lazily
def _propagate_covariances(
    state_covariances: Array,
    rows: Array,
    gains: Array,
    reading: Array,
    targets: Array,
    begin: Array,
    end: Array,
    ends: Array,
    first: Array,
    stop: Array,
    scale: Array,
    cross_terms: Array,
) -> tuple[Array, Array]:
    """Propagate the covariance of the state with each target's partial sum, `begin` to `end`.

    `state_covariances` is that of the state with the reading at each site. cross_terms[r, t] is
    that of reading r with the terms of target t before it, plus half of the term for r itself.
    Returns the variances, and the sums of the magnitudes of their terms.
    """
    size, zero = rows.shape[1], 0 * rows[0, 0]
    variances, magnitudes = np.full(len(targets), zero), np.full(len(targets), zero)
    z, propagated = np.full(size, zero), np.full(size, zero)
    for position, t in enumerate(targets):
        propagated[:] = zero
        for k in range(begin[t], end[t]):
            for i in range(size if k > begin[t] else 0):
                total = zero
                for j in range(size):
                    total += gains[k, i, j] * z[j]
                propagated[i] = total
            y_factor = half = zero
            for u in range(ends[t], ends[t + 1]):
                y_factor += scale[u] if first[u] <= reading[k] < stop[u] else zero
            for i in range(size):
                half += rows[k, i] * (propagated[i] + y_factor * state_covariances[k, i] / 2)
                z[i] = propagated[i] + y_factor * state_covariances[k, i]
            variances[position] += 2 * y_factor * half
            magnitudes[position] += abs(2 * y_factor * half)
            if len(cross_terms):
                cross_terms[reading[k], t] = half
    return variances, magnitudes
