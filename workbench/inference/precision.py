"""Precision control: a result is returned once two differently rounded computations agree."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import TypedDict, Unpack, cast

import numpy as np

from workbench.core.arithmetic import EXACT, FLOAT64, Arithmetic
from workbench.core.errors import ConvergenceError, InputError
from workbench.core.functionals import compute_extent
from workbench.core.inputs import Array
from workbench.core.types import Digits, Number
from workbench.inference import smoothing
from workbench.inference.smoothing import SmoothingCriterion
from workbench.kernels.periods import snap_resonant_roots
from workbench.numeric.criteria import Profile
from workbench.solvers.protocol import (
    ModelSpec,
    NotMarkovError,
    Posterior,
    Solver,
    TooManyRowsError,
)
from workbench.solvers.state_space.partial import PartialSolver
from workbench.solvers.state_space.solver import MarkovSolver, compute_state_size
from workbench.solvers.validation import require_bounded, require_scale
lazy from workbench.solvers.dense.solver import DenseSolver
lazy from workbench.solvers.reference.solver import ReferenceSolver

MAX_DIGITS = 1000
TOLERANCE = 1e-10  # in float64
_GUARD_DIGITS = (18, 30, 54, 102, 200, 400, 800)  # by precision level

type Quantities = Callable[[Posterior], Sequence[Array]]
type Lam = Number | Fraction | Array
type Scales = Callable[..., Sequence[float | Array]]  # takes the magnitudes of the quantities


def build_solver(
    problem: ModelSpec, name: str | None, arithmetic: Arithmetic, is_perturbed: bool = False
) -> Solver:
    """Return the solver `name`, or by default the linear-time solver if it applies."""
    require_bounded(problem.observations, problem.penalty)
    if name == "reference":
        return ReferenceSolver(problem, arithmetic, is_perturbed)
    # For a wide state and few rows, the dense solver is faster than numba's compilation.
    is_wide = (
        problem.penalty is not None and compute_state_size(problem) > 10 and len(problem.y) <= 2000
    )
    if name == "linear" or (name is None and not (is_wide and arithmetic.is_float64)):
        try:
            solver_class = MarkovSolver if problem.covariates is None else PartialSolver
            return solver_class(problem, arithmetic, is_perturbed)
        except NotMarkovError as reason:
            if name:
                raise
            with explain_dense_fallback(reason):
                return build_solver(problem, "dense", arithmetic, is_perturbed)
    if problem.penalty is not None:
        require_scale(compute_extent(problem.observations), problem.penalty.operator.order)
    return DenseSolver(problem, arithmetic, is_perturbed)


@contextmanager
def explain_dense_fallback(reason: NotMarkovError) -> Iterator[None]:
    """Add `reason` to the error if the problem has too many rows for the dense solver."""
    try:
        yield
    except TooManyRowsError as error:
        raise InputError(f"{reason}, and {error}") from None


class _ControllerChanges(TypedDict, total=False):
    problem: ModelSpec
    solver_name: str | None
    digits: Digits
    scale: float | Array
    lam: Lam


@dataclass(eq=False)
class PrecisionController:
    """Solvers of one problem at increasing precisions, and their solutions at `lam`.

    In float64, level 0 is a solver and level 1 its perturbed copy. `precision_level` is the lowest
    level that has not failed the tolerance check.
    """

    problem: ModelSpec
    solver_name: str | None
    digits: Digits
    scale: float | Array  # max |y| of each curve
    lam: Lam = math.nan  # NaN until it is selected
    precision_level: int = 0
    _solvers: dict[int, Solver] = field(default_factory=dict, init=False)
    _solutions: dict[int, Posterior] = field(default_factory=dict, init=False)
    _summary: tuple[Array, float, float] | None = field(default=None, init=False)

    def get_arithmetic(self, level: int) -> Arithmetic:
        if self.digits is None and level < 2:
            return FLOAT64
        if self.digits == "exact":
            return EXACT
        step = level - 2 * (self.digits is None)
        if step >= len(_GUARD_DIGITS):
            raise ConvergenceError(
                f"the fit still depends on rounding with {_GUARD_DIGITS[-1]} extra digits: the "
                "observations do not determine it"
            )
        return Arithmetic((self.digits or 16) + _GUARD_DIGITS[step])

    def get_solver(self, level: int) -> Solver:
        """Return the solver at `level`, whose arithmetic must be active."""
        if level not in self._solvers:
            problem, is_perturbed = self.problem, self.digits is None and level == 1
            if self.digits is None and level > 1 and problem.penalty and problem.period is not None:
                # A frequency that is a harmonic in float64, such as 2*np.pi, must remain one.
                penalty = snap_resonant_roots(
                    problem.penalty.substitute_parameters(problem.params), problem.period, FLOAT64
                )
                problem = replace(problem, penalty=penalty, params={})
            self._solvers[level] = build_solver(
                problem, self.solver_name, self.get_arithmetic(level), is_perturbed
            )
            self.solver_name = self._solvers[level].name
        return self._solvers[level]

    @property
    def current_arithmetic(self) -> Arithmetic:
        return self.get_arithmetic(self.precision_level)

    @property
    def current_solver(self) -> Solver:
        """The solver at `precision_level`. `current_arithmetic` must be active."""
        return self.get_solver(self.precision_level)

    def copy_with(self, **changes: Unpack[_ControllerChanges]) -> PrecisionController:
        """Return a controller with `changes`, at the lowest precision level and without solvers."""
        controller = replace(self, **changes)
        controller.precision_level = 0
        return controller

    @cached_property
    def dense(self) -> PrecisionController:
        is_dense = self.solver_name in ("dense", "reference")
        return self if is_dense else self.copy_with(solver_name="dense")

    @cached_property
    def sketch(self) -> Solver:
        """The coarsest sketch of the solver, or the solver itself if it has none."""
        solver = self.current_solver
        while (coarser := solver.build_sketch()) is not None:
            solver = coarser
        return solver

    def get_solution(self) -> Posterior:
        """Return the solution at `lam` and the current precision level."""
        return self._evaluate_at_level(lambda solution: solution, self.precision_level)

    @property
    def nullity(self) -> int:
        if not self._solvers:
            with self.current_arithmetic.use_precision():
                self.get_solver(self.precision_level)
        return next(iter(self._solvers.values())).nullity

    def set_lam(self, lam: Lam) -> None:
        self.lam, self._solutions, self._summary = lam, {}, None

    def increase_precision(self) -> None:
        self.precision_level += 2 if self._is_checked_by_perturbation else 1
        self._solvers = {k: v for k, v in self._solvers.items() if k >= self.precision_level}
        self._solutions = {k: v for k, v in self._solutions.items() if k >= self.precision_level}

    def search_log_alpha(self, criterion: SmoothingCriterion) -> tuple[Array, Array]:
        """Run `smoothing.search_log_alpha` at the lowest precision level that resolves it."""
        while True:
            try:
                with self.current_arithmetic.use_precision():
                    return smoothing.search_log_alpha(self.current_solver, criterion, self.scale)
            except smoothing.InsufficientPrecision:
                self.increase_precision()

    def compute_summary(self, criterion: SmoothingCriterion) -> tuple[Array, float, float]:
        """Return the fitted values, df and σ. For several curves, df and σ are arrays."""

        def get_quantities(solution: Posterior) -> list[Array]:
            profile = solution.profile
            sigma = compute_std_deviation(self.compute_noise_variance(criterion, profile))
            return [solution.fitted, profile.df, sigma]

        def compute_scales(fitted: Array, df: Array, sigma: Array) -> list[float | Array]:
            noise_scale = self.scale * math.sqrt(self.problem.mean_weight)
            return [self.scale, df + 1e-4, 10 * sigma + 1e-3 * noise_scale]

        if self._summary is None:
            fitted, *statistics = self.compute_verified_values(get_quantities, compute_scales)
            df, sigma = cast("tuple[float, float]", statistics)
            if self.digits is None and self.problem.y.ndim == 1:  # clip rounding errors
                df = min(max(float(df), self.nullity), len(fitted)) * 1.0
            self._summary = fitted, df, sigma
        return self._summary

    def compute_noise_variance(self, criterion: SmoothingCriterion, profile: Profile) -> Array:
        """Return the criterion's estimate of σ², or 0 if there is no residual degree of freedom."""
        n, zero = len(self.problem.y), profile.quadratic * 0
        if criterion.sigma is not None:
            return (zero + criterion.sigma) ** 2
        if n == (nullity := self.nullity):
            return zero
        residual_df = n - profile.df if profile.residual_df is None else profile.residual_df
        sum_of_squares, dof = profile.quadratic, n - nullity
        if criterion.name == "gcv":
            sum_of_squares, dof = profile.rss, residual_df
        if (is_lam_zero := self.lam == 0) is False:
            return sum_of_squares / dof
        is_interpolant = is_lam_zero * (residual_df < 0.5) * 1
        return sum_of_squares / (dof + is_interpolant) * (1 - is_interpolant)

    def compute_verified_values(
        self, get_quantities: Quantities, compute_scales: Scales
    ) -> Sequence[Array]:
        """Return `get_quantities(solution)` in the public number types, verified against rounding.

        In float64, each error is below `TOLERANCE` times its entry of `compute_scales(*values)`.
        Otherwise each entry has `digits` correct digits, unless it is below 1e-10 of that scale.
        """
        values = self._evaluate_at_level(get_quantities, self.precision_level)
        if self.digits == "exact":
            return self._convert_to_public(values)
        if (
            self._is_checked_by_perturbation
            and self._solvers[0].is_stable
            and _is_finite(values[-1])
        ):
            return values
        while True:
            check_values = self._evaluate_at_level(get_quantities, self.precision_level + 1)
            is_perturbed = self._is_checked_by_perturbation
            with self.get_arithmetic(self.precision_level + 1).use_precision():
                scales = compute_scales(*map(_compute_magnitudes, check_values))
                if all(self._compare_values(values, check_values, scales)):
                    return self._convert_to_public(values if is_perturbed else check_values)
            self.increase_precision()
            if is_perturbed:
                values = self._evaluate_at_level(get_quantities, self.precision_level)
            else:
                values = check_values

    def compute_with_fallback(
        self, get_quantities: Quantities, compute_scales: Scales
    ) -> Sequence[Array]:
        """Run `compute_verified_values`, on the dense solver if the linear-time one fails."""
        try:
            return self.compute_verified_values(get_quantities, compute_scales)
        except NotMarkovError as reason:
            with explain_dense_fallback(reason):
                return self.dense.compute_verified_values(get_quantities, compute_scales)

    @property
    def _is_checked_by_perturbation(self) -> bool:
        return self.digits is None and self.precision_level == 0

    def _evaluate_at_level[T](self, function: Callable[[Posterior], T], level: int) -> T:
        arithmetic = self.get_arithmetic(level)
        with arithmetic.use_precision():
            if level not in self._solutions:
                alpha = self.lam
                if isinstance(alpha, np.ndarray):
                    alpha = arithmetic.to_array(alpha)
                elif alpha != math.inf:
                    alpha = arithmetic.to_number(alpha)
                self._solutions[level] = self.get_solver(level).compute_posterior(
                    alpha * len(self.problem.y)
                )
            return function(self._solutions[level])

    def _compare_values(
        self,
        values: Sequence[Array],
        check_values: Sequence[Array],
        scales: Sequence[float | Array],
    ) -> Iterator[bool]:
        for a, b, scale in zip(values, check_values, scales, strict=True):
            if self.digits is None:
                yield bool(np.all((a == b) | (abs(a - b) <= TOLERANCE * scale)))
            else:
                is_close = abs(a - b) * 10 ** cast("int", self.digits) <= abs(b) + scale / 1e10
                yield bool(np.all((a == b) | is_close))

    def _convert_to_public(self, values: Sequence[Array]) -> list[Array]:
        return list(map(Arithmetic(self.digits).to_public, values))


def compute_std_deviation(variance: Array) -> Array:
    """Return √|variance| in any arithmetic: rounding can make a zero variance negative."""
    return abs(variance) ** 0.5


def _is_finite(values: float | Array) -> bool:
    return math.isfinite(values if isinstance(values, float) else values.sum())


def _compute_magnitudes(values: Array) -> Array:
    return np.abs(np.asarray(values, dtype=float))
