"""The dense solver: any kernel, functionals and error covariance, in cubic time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import gmpy2
import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import (
    Functional,
    PointEvaluation,
    get_evaluation_points,
    get_location_columns,
)
from workbench.core.inputs import Array
from workbench.core.noise import AR1, require_distinct_x
from workbench.core.types import Number
from workbench.kernels.functional_terms import apply_default_limits, decompose_functional
from workbench.kernels.process import BaseProcess, Process
from workbench.kernels.propagated import PropagatedProcess
from workbench.kernels.protocol import Kernel
from workbench.numeric import linalg
from workbench.numeric.criteria import Profile
from workbench.solvers import priors
from workbench.solvers.dense.blup import Blup
from workbench.solvers.dense.system import ContrastRotation, RotatedSystem
from workbench.solvers.protocol import ModelSpec, TooManyRowsError
from workbench.solvers.validation import require_identifiable, require_rank

MAX_ROWS = 12_000  # in float64, where a fit holds five n × n matrices or more
MAX_PRECISE_ROWS = 2_000
MAX_LONG_ROWS = 700  # with more than _LONG_DIGITS working digits
_LONG_DIGITS = 200
MAX_EXACT_ROWS = 300  # the fractions grow with n, so time is O(n⁴) and memory O(n³)
_INTEGRAL_BATCH_SIZE = 256  # the quadrature evaluates each target at the limits of every other
_BATCH_ENTRIES = 2**22  # covariances between observations and targets, per batch


class DenseSolver:
    """The `Solver` for any `Kernel`."""

    name, is_stable = "dense", False

    def __init__(
        self, problem: ModelSpec, arithmetic: Arithmetic, is_perturbed: bool = False
    ) -> None:
        _require_size(len(problem.y), arithmetic)
        require_identifiable(problem)
        self.problem, self.arithmetic, self.is_perturbed = problem, arithmetic, is_perturbed
        self.selector = priors.KernelSelector(problem)
        self.kernel = self._perturb_kernel(self.selector.build_conditioned_kernel(arithmetic))
        self.observations = self.prepare_functional(problem.observations)
        self._basis = self.build_basis(self.kernel, self.observations, problem.covariates)
        self.nullity = self._basis.shape[1]
        if not is_perturbed and (
            problem.covariates is not None or not self._has_polynomial_null_space
        ):
            require_rank(self._basis.astype(float), problem.covariate_names)

    @cached_property
    def system(self) -> RotatedSystem:
        problem, arithmetic = self.problem, self.arithmetic
        noise = _build_noise_covariance(problem, arithmetic)
        noise = linalg.perturb_values(noise) if self.is_perturbed and noise is not None else noise
        rotation = ContrastRotation(self._basis, noise, arithmetic)
        if isinstance(problem.noise, np.ndarray) and not rotation.is_definite:
            raise InputError("the covariance matrix of the noise is not positive definite")
        gram = self.build_gram(self.kernel, self.observations, self.observations)
        system = RotatedSystem(gram, rotation, arithmetic.to_array(problem.y), self._count_ties())
        if problem.penalty is None and not self.is_perturbed and not system.is_semidefinite():
            raise InputError(
                "this is no covariance: it gives a negative variance to a combination of the "
                "observations that is free of the fixed effects"
            )
        return system

    @property
    def is_resolved(self) -> bool:
        return self.system.eigenvalue_bounds[2]

    def compute_span(self) -> tuple[float, float]:
        if not self.arithmetic.is_exact:
            return self.system.eigenvalue_bounds[:2]
        with (rounded := Arithmetic(60)).use_precision():
            return DenseSolver(self.problem, rounded).compute_span()

    def compute_typical_span(self) -> tuple[float, float]:
        return self.compute_span()

    def build_sketch(self) -> None:
        return None

    def compute_profile(self, alpha: Array, slopes: bool, curves: Array | None = None) -> Profile:
        return self.system.compute_profile(alpha)

    def compute_log_volume(self) -> Number:
        return self.system.compute_log_volume()

    def compute_posterior(self, alpha: Number | Array) -> DensePosterior:
        return DensePosterior(self, Blup(self.system, alpha, self.is_perturbed))

    def prepare_functional(self, functional: Functional) -> Functional:
        """Check that `functional` is bounded, and give its convolutions their default limits."""
        if not isinstance(self.kernel, BaseProcess):
            return functional
        self.selector.require_bounded(functional)
        return apply_default_limits(functional, self.selector.domain, self.problem.period)

    def build_basis(self, kernel: Kernel, target: Functional, covariates: Array | None) -> Array:
        """Return T, with one column per covariate, which is zero if `covariates` is None."""
        basis = self._perturb_values(
            kernel, kernel.evaluate_null_basis(target, self.problem.params, self.arithmetic)
        )
        if covariates is not None:
            return np.hstack([basis, self.arithmetic.to_array(covariates)])
        return np.hstack(
            [basis, self.arithmetic.create_zeros(target.size, len(self.problem.covariate_names))]
        )

    def build_gram(self, kernel: Kernel, left: Functional, right: Functional) -> Array:
        return self._perturb_values(
            kernel, kernel.compute_gram(left, right, self.problem.params, self.arithmetic)
        )

    @cached_property
    def stated_kernel(self) -> Kernel:
        """The basis and kernel of the space. `kernel` gives the same fit more accurately."""
        return self._perturb_kernel(self.selector.stated_kernel)

    @property
    def _has_polynomial_null_space(self) -> bool:
        """Whether distinct points suffice to determine the null space."""
        penalty, x = self.problem.penalty, get_evaluation_points(self.observations)
        return x is not None and penalty is not None and not any(penalty.operator.coefficients[:-1])

    def _perturb_kernel(self, kernel: Kernel) -> Kernel:
        if isinstance(kernel, Process | PropagatedProcess):
            return replace(kernel, is_perturbed=self.is_perturbed)
        return kernel

    def _perturb_values(self, kernel: Kernel, values: Array) -> Array:
        if isinstance(kernel, BaseProcess):
            return values
        return linalg.perturb_values(values.copy()) if self.is_perturbed else values.copy()

    def _count_ties(self) -> int | None:
        """Return the nullity of Σ on the contrasts, or None to detect it beyond float64."""
        problem, period = self.problem, getattr(self.kernel, "period", None)
        if get_evaluation_points(problem.observations) is None:
            return 0 if self.arithmetic.is_float64 else None
        if self.arithmetic.is_float64 or (
            problem.penalty is not None and problem.covariates is None
        ):
            (points,) = decompose_functional(problem.observations, period, self.arithmetic)
            return min(len(points.at) - len(np.unique(points.at)), len(points.at) - self.nullity)
        return None


class DensePosterior:
    """The `CoefficientPosterior` of the dense solver, with c and d in the stated space."""

    def __init__(self, solver: DenseSolver, blup: Blup) -> None:
        self.solver, self.blup = solver, blup

    @property
    def fitted(self) -> Array:
        return self.blup.fitted

    @property
    def profile(self) -> Profile:
        return self.blup.profile

    @property
    def leverage(self) -> Array:
        return self.blup.compute_leverage()

    @property
    def influence(self) -> Array:
        return self.blup.compute_influence()

    @property
    def c(self) -> Array:
        return self.blup.c

    @cached_property
    def d(self) -> Array:
        solver = self.solver
        basis = solver.build_basis(
            solver.stated_kernel, solver.observations, solver.problem.covariates
        )
        fixed = self.fitted - self._compute_random_part(solver.observations)
        return ContrastRotation(basis, None, solver.arithmetic).solve_coefficients(fixed)

    @property
    def effects(self) -> tuple[Array, Array]:
        solver, zeros = self.solver, self.solver.arithmetic.create_zeros
        count = len(solver.problem.covariate_names)
        basis = linalg.create_identity(solver.nullity, solver.arithmetic)[solver.nullity - count :]
        errors = self.blup.compute_error_covariance(
            zeros(len(self.fitted), count), basis, zeros(count, count)
        )
        return basis @ self.blup.d, errors

    def compute_mean(self, target: Functional, covariates: Array | None = None) -> Array:
        def compute_batch(batch: Functional, rows: Array | None) -> Array:
            return self.blup.compute_mean(*self._build_target_matrices(batch, rows))

        return self._map_batches(compute_batch, target, covariates)

    def compute_part(
        self, which: str, target: Functional, covariates: Array | None = None
    ) -> Array:
        """Return the "fixed" or the "random" part of `compute_mean`."""
        solver = self.solver
        if which == "random":
            return self._compute_random_part(target)
        return (
            solver.build_basis(solver.stated_kernel, solver.prepare_functional(target), covariates)
            @ self.d
        )

    def compute_variance(self, target: Functional, covariates: Array | None = None) -> Array:
        def compute_batch(batch: Functional, rows: Array | None) -> Array:
            return self.blup.compute_error_covariance(
                *self._build_target_matrices(batch, rows), self._compute_prior_variance(batch)
            )

        return self._map_batches(compute_batch, target, covariates)

    def compute_covariance(self, target: Functional, covariates: Array | None = None) -> Array:
        solver = self.solver
        target = solver.prepare_functional(target)
        prior_covariance = solver.build_gram(solver.kernel, target, target)
        return self.blup.compute_error_covariance(
            *self._build_target_matrices(target, covariates), prior_covariance
        )

    def _build_target_matrices(
        self, target: Functional, covariates: Array | None
    ) -> tuple[Array, Array]:
        solver = self.solver
        cross = solver.build_gram(solver.kernel, solver.observations, target)
        return cross, solver.build_basis(solver.kernel, target, covariates)

    def _compute_random_part(self, target: Functional) -> Array:
        solver = self.solver

        def compute_batch(batch: Functional, _: Array | None) -> Array:
            return self.c @ solver.build_gram(solver.stated_kernel, solver.observations, batch)

        return self._map_batches(compute_batch, target, None)

    def _compute_prior_variance(self, target: Functional) -> Array:
        solver, kernel = self.solver, self.solver.kernel
        if isinstance(kernel, BaseProcess):
            diagonal = kernel.compute_diagonal(target, solver.arithmetic)
            if diagonal is not None:
                return diagonal
        batches = (target[rows] for rows in _iterate_slices(target.size, 128))
        return np.concatenate(
            [solver.build_gram(kernel, batch, batch).diagonal() for batch in batches]
        )

    def _map_batches(
        self,
        compute_batch: Callable[[Functional, Array | None], Array],
        target: Functional,
        covariates: Array | None,
    ) -> Array:
        """Concatenate the results of `compute_batch` on batches of bounded memory."""
        target, arithmetic = self.solver.prepare_functional(target), self.solver.arithmetic
        step = _BATCH_ENTRIES // len(self.fitted) // (1 if arithmetic.is_float64 else 16)
        if not all(isinstance(term, PointEvaluation) for term in target.terms):
            step = min(step, max(_INTEGRAL_BATCH_SIZE, len(self.fitted)))
        results = [
            compute_batch(target[rows], None if covariates is None else covariates[rows])
            for rows in _iterate_slices(target.size, step)
        ]
        result = np.concatenate([arithmetic.create_zeros(0), *results])
        return result + 0 * result  # overflow becomes NaN, which triggers a higher precision


def _iterate_slices(size: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, size, step))


def _require_size(n: int, arithmetic: Arithmetic) -> None:
    if n > MAX_ROWS:
        raise TooManyRowsError(
            f"the dense solver takes {MAX_ROWS:,} observations at most: for {n:,} it would need "
            f"over {math.floor(40e-9 * n * n):,} GB of memory"
        )
    if arithmetic.is_exact and n > MAX_EXACT_ROWS:
        raise InputError(
            f"an exact fit by the dense solver takes {MAX_EXACT_ROWS} observations at most, not "
            f"{n:,}: give digits=50"
        )
    if isinstance(arithmetic.digits, int):
        is_long = arithmetic.digits > _LONG_DIGITS
        if n > (max_rows := MAX_LONG_ROWS if is_long else MAX_PRECISE_ROWS):
            requirement = (
                f"over {_LONG_DIGITS} digits" if is_long else "more digits than float64 has"
            )
            raise InputError(
                f"this fit needs {requirement}, and with those the dense solver takes {max_rows:,} "
                f"observations at most, not {n:,}"
            )


def _build_noise_covariance(problem: ModelSpec, arithmetic: Arithmetic) -> Array | None:
    """Return R, or its diagonal if R is diagonal, or None for the identity."""
    noise = problem.noise
    variances = None if problem.weights is None else 1 / arithmetic.to_array(problem.weights)
    if noise is None:
        return variances
    if isinstance(noise, AR1):
        at = (
            _compute_noise_coordinates(problem.observations, arithmetic)
            if noise.continuous
            else problem.rows
        )
        matrix = noise.compute_correlation(at[:, None] - at, arithmetic)
    else:
        matrix = arithmetic.to_array(noise)
        matrix = (matrix + matrix.T) / 2
    if variances is None:
        return matrix
    roots = (
        _compute_rational_roots(variances)
        if arithmetic.is_exact
        else arithmetic.compute_sqrt(variances)
    )
    return matrix * np.outer(roots, roots)


def _compute_noise_coordinates(observations: Functional, arithmetic: Arithmetic) -> Array:
    """Return the coordinates of continuous-time errors. An interval's is its midpoint."""
    if arithmetic.is_exact:
        raise InputError("AR(1) errors in continuous time are not rational: give digits=")
    x = arithmetic.create_zeros(observations.size)
    for term in observations.terms:
        ends = get_location_columns(term)
        x[term.rows] = sum(map(arithmetic.to_array, ends)) / len(ends)
    require_distinct_x(np.sort(x))
    return x


def _compute_rational_roots(squares: Array) -> Array:
    parts = [(square.numerator, square.denominator) for square in squares]
    if not all(gmpy2.is_square(part) for pair in parts for part in pair):
        raise InputError("correlated errors with these weights are not rational: give digits=")
    return np.array([gmpy2.mpq(*map(gmpy2.isqrt, pair)) for pair in parts])
