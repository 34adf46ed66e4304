"""The posterior of the linear-time solver at one α."""

from functools import cached_property

import numpy as np

from workbench.core.functionals import (
    Functional,
    PointEvaluation,
    derivative,
    get_evaluation_points,
    integral,
)
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric.criteria import Profile
from workbench.solvers.state_space.chain import SmootherPass
from workbench.solvers.state_space.context import SolverContext
from workbench.solvers.state_space.layout import build_local_rows
from workbench.solvers.state_space.nonlocal_targets import NonlocalTargets
lazy from workbench.kernels.process import Process
lazy from workbench.solvers.priors import KernelSelector

_MAX_EAGER_SITES = 20_000  # beyond this, the filter states are stored only on first use


class MarkovPosterior:
    """The `Posterior` of a model without covariates. It ignores the `covariates` arguments.

    For several curves, only `fitted` and `profile` are available.
    """

    def __init__(self, solver: SolverContext, thetas: Array, store_residuals: bool = False) -> None:
        self.solver, self.thetas, self.arithmetic = solver, thetas, solver.arithmetic
        self.is_single_curve = solver.problem.y.ndim == 1
        store_states = self.is_single_curve and len(solver.chain.x) <= _MAX_EAGER_SITES
        self.smoother = SmootherPass(solver.chain, thetas, store_states, store_residuals)
        # Merged ties count as one observation.
        self._observation_count = len(solver.problem.y if solver.ties is None else solver.layout.x)
        self._last_prediction: tuple[Array, Array] | None = None
        self._extended_smoother: tuple[tuple[Number, Number], SmootherPass] | None = None

    @property
    def fitted(self) -> Array:
        layout, ties = self.solver.chain.layout, self.solver.ties
        fitted = self.smoother.fitted[0] if self.is_single_curve else self.smoother.fitted.T
        fitted = layout.select_main_values(fitted, self._observation_count)
        if any(layout.slots):
            fitted[self._integral_indices] -= self.arithmetic.to_array(
                self.solver.problem.y[self._integral_indices]
            )
        return fitted if ties is None else ties.expand_fitted(fitted)

    @property
    def leverage(self) -> Array:
        layout, ties = self.solver.chain.layout, self.solver.ties
        leverage = layout.sum_by_observation(
            self._stored_smoother.leverage, self._observation_count
        )
        if any(layout.slots):
            leverage[self._integral_indices] -= 1
        return leverage if ties is None else ties.expand_leverage(leverage)

    @property
    def weighted_residuals(self) -> Array:
        """Py = R⁻¹(y − fitted), without cancellation. Requires `store_residuals`."""
        return self.solver.chain.layout.sum_by_observation(
            self.smoother.weighted_residuals, self._observation_count
        )

    @property
    def _integral_indices(self) -> Array:
        """The indices of the observations that are integrals."""
        arrays = self.solver.layout.get_arrays()
        return arrays["owner"][~arrays["is_main"]]

    @property
    def profile(self) -> Profile:
        """The profile without logdet, which is not needed at a single α."""
        solver, sums = self.solver, self.smoother.sums
        if solver.ties is not None:
            merged, within_squares = (
                len(solver.problem.y) - self._observation_count,
                solver.ties.within_squares,
            )
            sums = np.array(
                [sums[0] + within_squares, sums[1], sums[2] + merged, sums[3] + within_squares]
            )
        quadratic, df, free, rss = sums[:, 0] if self.is_single_curve else sums
        return Profile(
            None, quadratic, df - (len(solver.layout.x) - self._observation_count), rss, free
        )

    @property
    def effects(self) -> tuple[Array, Array]:
        return self.arithmetic.create_zeros(0), self.arithmetic.create_zeros(0, 0)

    def compute_mean(self, target: Functional, covariates: Array | None = None) -> Array:
        if _is_local(target):
            return self._predict_local(target)[0]
        return self._build_targets(target).compute_mean()

    def compute_variance(self, target: Functional, covariates: Array | None = None) -> Array:
        if _is_local(target):
            return self._predict_local(target)[1]
        return self._build_targets(target).compute_variance()

    def compute_covariance(self, target: Functional, covariates: Array | None = None) -> Array:
        return self._build_targets(target).compute_covariance()

    def compute_part(
        self, which: str, target: Functional, covariates: Array | None = None
    ) -> Array:
        """The fixed part is the null-space function that equals f under the side conditions."""
        space = KernelSelector(self.solver.problem).space
        conditions = space.conditions[len(space.conditions) - len(space.dual_basis) :]
        values = self.arithmetic.create_zeros(len(conditions))
        for k, condition in enumerate(conditions):
            terms = [scale * derivative(at, order) for scale, at, order in condition.points]
            for weight, a, b in condition.integrals:
                terms.append(
                    weight * integral(a, b) if weight.is_number else integral(a, b, weight)
                )
            values[k] = sum(self.compute_mean(term)[0] for term in terms)
        dual = Process(
            space.kernel, tuple(space.dual_basis), space.domain if space.periodic else None
        )
        fixed = dual.evaluate_null_basis(target, {}, self.arithmetic) @ values
        return fixed if which == "fixed" else self.compute_mean(target) - fixed

    def _build_targets(self, target: Functional) -> NonlocalTargets:
        return NonlocalTargets(self.solver, self.thetas, target)

    @cached_property
    def _stored_smoother(self) -> SmootherPass:
        has_states = self.smoother.has_states
        return self.smoother if has_states else SmootherPass(self.solver.chain, self.thetas, True)

    def _predict_local(self, target: Functional) -> Array:
        """Return the means and the variances, as two rows."""
        solver, arithmetic, order = self.solver, self.arithmetic, self.solver.system.order
        if (x := get_evaluation_points(target)) is None:
            return self._predict_at(
                *build_local_rows(target, order, solver.unit, solver.circle, arithmetic)[1:3]
            )
        # One pass gives both means and variances, which are often requested consecutively.
        if self._last_prediction is None or not np.array_equal(self._last_prediction[0], x):
            self._last_prediction = (
                x,
                self._predict_at(solver.chain.wrap_coordinates(x), arithmetic.to_array([[1]])),
            )
        return self._last_prediction[1].copy()

    def _predict_at(self, at: Array, rows: Array) -> Array:
        chain = self.solver.chain
        if not len(at):
            return self.arithmetic.create_zeros(2, 0)
        ends = min(at.min(), chain.x[0]), max(at.max(), chain.x[-1])
        if ends == (chain.x[0], chain.x[-1]):
            return self._stored_smoother.predict_targets(at, chain.embed_rows(rows))
        if self._extended_smoother is None or self._extended_smoother[0] != ends:
            extended_chain = self.solver.build_chain(self.solver.layout, np.array(ends))
            self._extended_smoother = ends, SmootherPass(extended_chain, self.thetas, True)
        return self._extended_smoother[1].predict_targets(at, chain.embed_rows(rows))


def _is_local(target: Functional) -> bool:
    """Return whether each target is one derivative at one point."""
    points = (
        len(term.rows) if isinstance(term, PointEvaluation) else np.inf for term in target.terms
    )
    return sum(points) == target.size
