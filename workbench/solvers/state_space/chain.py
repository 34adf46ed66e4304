"""A site layout prepared for the emitted loops, with short steps and periodic constraints."""

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.kernels.periods import Circle
from workbench.kernels.state_space import StateSpace
from workbench.numeric.codegen import MAX_OPERATIONS_PER_CALL
from workbench.numeric.dynamics import PolynomialDynamics
from workbench.numeric.information_filter import InformationState
from workbench.solvers.state_space import likelihood_filter, smoother
from workbench.solvers.state_space.layout import SiteLayout, convert_coordinates
from workbench.solvers.state_space.markov import SiteArrays, StateShape

MAX_PRECISE_ENTRIES = 20_000_000  # in all the states of a chain, at about 100 bytes each


def require_chain_size(sites: int, size: int, arithmetic: Arithmetic, curves: int = 1) -> None:
    """Reject a multiprecision chain whose states of `size` would exceed the memory limit."""
    if not arithmetic.is_float64 and sites > (
        max_sites := 2 * MAX_PRECISE_ENTRIES // (curves * size * (size + 3))
    ):
        raise InputError(
            f"with more digits than float64 has, this model takes {max_sites:,} points at most, "
            f"not {sites:,}"
        )


class Chain:
    """The sites of `layout`, plus `extra_sites` and any empty sites that the filters require."""

    def __init__(
        self,
        layout: SiteLayout,
        system: StateSpace,
        unit: Number,
        circle: Circle | None,
        arithmetic: Arithmetic,
        is_perturbed: bool,
        extra_sites: Array | None = None,
    ) -> None:
        self.arithmetic, self.circle, self.unit = arithmetic, circle, unit
        self.one, order = arithmetic.to_number(1), system.order
        if circle is not None:
            period_ends = circle.start, circle.start + circle.length
            extra_sites = np.array([*period_ends, *(() if extra_sites is None else extra_sites)])
        if extra_sites is not None:
            layout = layout.insert_empty_sites(np.unique(extra_sites), arithmetic)
        ends = layout.x[0], layout.x[-1]
        if ends[0] == ends[1]:
            ends = ends[0], ends[0] + 1 / unit
        self.dynamics = system.build_dynamics(ends, unit, any(layout.slots), arithmetic)
        if not system.is_polynomial:
            layout = layout.insert_empty_sites(
                np.sort(self.dynamics.compute_breakpoints(layout.x)), arithmetic
            )
        if len(layout.x) == 1:
            layout = layout.insert_empty_sites(layout.x, arithmetic)

        self.layout, self.x = layout, layout.x
        rows = reset = self.targets = np.empty((0, 0), layout.x.dtype)
        dynamic_count, constrained_count = len(layout.slots) + order, 0 if circle is None else order
        if layout.rows is not None and layout.reset is not None and layout.targets is not None:
            rows = np.insert(layout.rows, [dynamic_count] * constrained_count, 0, axis=1)
            self.targets = np.insert(layout.targets, [dynamic_count] * constrained_count, 0, axis=1)
            reset = np.vstack([layout.reset, arithmetic.create_zeros(1, len(layout.slots))])
        form, is_periodic, is_plain = self.dynamics.form, circle is not None, layout.rows is None
        self.shape = StateShape(form, layout.slots, is_periodic, is_plain, arithmetic.is_exact)
        if arithmetic.is_float64:
            # The perturbed solver uses another minimum weight, which exposes any dependence on it.
            min_weight, flush_threshold = 1e-230 if is_perturbed else 1e-250, 1e-130
        else:
            flush_threshold = arithmetic.to_number(0)
            min_weight = flush_threshold if arithmetic.is_exact else (self.one / 2) ** 100_000_000
        weight = np.array([self.one]) if layout.weight is None else layout.weight
        constraint_weight = (
            weight.sum() * 2 ** (2 * arithmetic.bits + 40) if is_periodic else self.one
        )
        self.sites = SiteArrays(
            min_weight,
            flush_threshold,
            constraint_weight,
            unit,
            self.x,
            layout.y,
            weight,
            rows,
            reset,
        )
        self.tables = self._build_step_tables()

    def wrap_coordinates(self, x: Array) -> Array:
        return convert_coordinates(x, self.circle, self.arithmetic)

    def embed_rows(self, rows: Array) -> Array:
        """Return rows on f and its derivatives as rows on the whole state."""
        state_rows, first = (
            self.arithmetic.create_zeros(len(rows), self.shape.size),
            len(self.shape.slots),
        )
        state_rows[:, first : first + rows.shape[1]] = rows
        return state_rows

    def _build_step_tables(self) -> Array:
        """Tabulate the step to each site from the next and, if it differs, from the previous."""
        if isinstance(self.dynamics, PolynomialDynamics):
            return self.dynamics.compute_table(self.x, self.x)[None]
        x = np.concatenate([self.x[:1], self.x, self.x[-1:]])
        starts = [x[2:], x[:-2]][: 1 + self.dynamics.has_local_table]
        return np.array([self.dynamics.compute_table(start, self.x) for start in starts])

    def run_sweep(self, thetas: Array, curves: Array, slopes: bool) -> Array:
        """Run the loop of `likelihood_filter.emit_sweep`."""
        if len(curves) >= likelihood_filter.MAX_LANES:
            return self._sweep_across_curves(thetas, curves, slopes)
        if thetas.shape[1] > likelihood_filter.MAX_LANES:
            parts = np.split(thetas, [likelihood_filter.MAX_LANES], axis=1)
            return np.dstack([self.run_sweep(part.copy(), curves, slopes) for part in parts])
        out = np.empty((len(likelihood_filter.FilterSums._fields), *thetas.shape), self.x.dtype)
        loop = likelihood_filter.emit_sweep(self.shape, slopes)
        loop(len(self.x) * thetas.size, self.one, *self.sites, self.tables, curves, thetas, out)
        return out

    def run_joint_sweep(self, start: Array, thetas: Array, slopes: bool) -> Array:
        """Run the loop of `likelihood_filter.emit_joint_sweep`."""
        out = self.arithmetic.create_zeros(*start.shape, 1 + slopes, len(thetas))
        out[:, :, 0] = start[..., None]
        work = np.empty(
            (len(start) + 1, likelihood_filter.compute_work_size(self.shape)), out.dtype
        )
        loop = likelihood_filter.emit_joint_sweep(self.shape, slopes)
        inputs = *self.sites, self.tables, thetas
        n, batch = len(self.x), MAX_OPERATIONS_PER_CALL // out.size + 1
        for first in range(0, n, batch):
            stop = min(first + batch, n)
            steps = (stop - first) * len(start) * len(thetas)
            loop(steps, self.one, *inputs, work, out, first, stop)
        return out

    def _sweep_across_curves(self, thetas: Array, curves: Array, slopes: bool) -> Array:
        """`run_sweep` for many curves, grouped by their rows of θ, which the first θ identifies."""
        out = np.empty((len(likelihood_filter.FilterSums._fields), *thetas.shape), self.x.dtype)
        loop = likelihood_filter.emit_sweep(self.shape, slopes, across_curves=True)
        for first in np.unique(thetas[:, 0]):
            matching = np.flatnonzero(thetas[:, 0] == first)
            for cases in np.split(
                matching,
                range(likelihood_filter.MAX_LANES, len(matching), likelihood_filter.MAX_LANES),
            ):
                sites = self.sites._replace(y=self.sites.y[curves[cases]].T.copy())
                part = np.empty((len(out), thetas.shape[1], len(cases)), self.x.dtype)
                inputs = *sites, self.tables, curves, thetas[cases[0], :, None].copy()
                loop(len(self.x) * part[0].size, self.one, *inputs, part)
                out[:, cases] = part.swapaxes(1, 2)
        return out


class SmootherPass:
    """The forward and the backward filter along a chain.

    For one curve, `store_states` enables leverages and predictions, and `store_residuals` fills
    `weighted_residuals`.
    """

    def __init__(
        self, chain: Chain, thetas: Array, store_states: bool, store_residuals: bool = False
    ) -> None:
        self.chain, self.thetas, self.has_states = chain, thetas, store_states
        n, entries, dtype = len(chain.x), chain.shape.entry_count, chain.x.dtype
        require_chain_size(n, chain.shape.size, chain.arithmetic)
        self.states = np.empty((1 + store_states, n, entries), dtype)
        self.fitted = np.empty((len(thetas), n), dtype)
        self.leverage = np.empty(n if store_states else 1, dtype)
        self.weighted_residuals = np.empty(n if store_residuals else 1, dtype)
        self.sums = np.empty((4, len(thetas)), dtype)
        self._carry = np.empty((2, entries), dtype)
        inputs = *chain.sites, chain.tables, chain.targets, thetas
        outputs = (
            self._carry,
            self.states,
            self.fitted,
            self.leverage,
            self.weighted_residuals,
            self.sums,
        )
        smoother.emit_smoother(chain.shape)(n * len(thetas), chain.one, *inputs, *outputs)
        if not store_states:
            del self.states

    @property
    def last_state(self) -> InformationState:
        """The posterior at the last site."""
        return InformationState.from_entries(
            list(self._carry[0]), self.chain.shape.size, guarded=True
        )

    def compute_site_posteriors(self, at: Array) -> InformationState:
        """Return the posteriors at the empty sites `at`, with each entry an array along them."""
        size, exact = self.chain.shape.size, self.chain.shape.is_exact
        posterior, right = (
            InformationState.from_entries(list(side[at].T), size, exact) for side in self.states
        )
        posterior.merge_state(right)
        return posterior

    def compute_regressions(self, at: Array) -> Array:
        """Run the loop of `smoother.emit_regression`."""
        chain = self.chain
        out = np.tile(chain.arithmetic.to_array(np.identity(chain.shape.size)), (len(at), 1, 1))
        inputs = *chain.sites, chain.tables, self.thetas, self.states, at
        smoother.emit_regression(chain.shape)(at[-1] - at[0], chain.one, *inputs, out)
        return out

    def predict_targets(self, at: Array, targets: Array) -> Array:
        """Return the means and the variances of `targets`·z at points within the chain."""
        chain, order = self.chain, None
        if len(at) > 4096 and (at[1:] < at[:-1]).any():  # sorting improves cache locality
            order = np.argsort(at)
            at, targets = at[order], targets[order] if len(targets) > 1 else targets
        left = np.searchsorted(chain.x[1:-1], at, side="right")
        tables = chain.tables
        if chain.dynamics.has_local_table:
            tables = np.array([chain.dynamics.compute_table(at, chain.x[left + k]) for k in (0, 1)])
        out = np.empty((2, len(at)), chain.x.dtype)
        inputs = tables, targets, self.thetas, self.states, np.ascontiguousarray(at), left
        smoother.emit_predictor(chain.shape)(len(at), chain.one, *chain.sites, *inputs, out)
        for row in out if order is not None else ():
            row[order] = row.copy()
        return out
