"""The reference implementations of `Solver` and `CoefficientPosterior`."""

import math
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Concatenate

import gmpy2
import numpy as np
from gmpy2 import mpfr

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import Functional
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.kernels.protocol import Kernel
from workbench.numeric.criteria import Profile
from workbench.solvers.protocol import ModelSpec
from workbench.solvers.reference.equations import PredictorEquations
from workbench.solvers.reference.gram import SymbolicKernel
from workbench.solvers.reference.matrices import (
    compute_log_determinant,
    create_zeros,
    multiply_matrices,
    solve_system,
)
from workbench.solvers.reference.noise import build_noise_covariance
from workbench.solvers.reference.representers import CovarianceSpace, Representers
from workbench.solvers.validation import require_identifiable

MAX_ROWS = 300
_TARGET_BATCH_SIZE = 16


def require_row_count(row_count: int) -> None:
    """Raise InputError if the reference solver does not take `row_count` observations."""
    if row_count > MAX_ROWS:
        raise InputError(
            f"the reference solver takes at most {MAX_ROWS} observations, not {row_count:,}: to "
            "check a larger fit, repeat it by the default solver with digits=30 (--digits 30)"
        )


class ReferenceSolver:
    """Solves the derived equations with the space's own kernel, in cubic time for each α.

    It works with over twice the bits of `arithmetic`, and rounds its results to that arithmetic.
    """

    name, is_stable = "reference", False

    def __init__(
        self, problem: ModelSpec, arithmetic: Arithmetic, is_perturbed: bool = False
    ) -> None:
        require_row_count(len(problem.y))
        if arithmetic.is_exact:
            raise InputError('solver="reference" has no exact arithmetic: give digits= a number')
        require_identifiable(problem)
        self.problem, self.arithmetic = problem, arithmetic
        self.bits = (100 if is_perturbed else 80) if arithmetic.is_float64 else arithmetic.bits
        self.working = Arithmetic(math.ceil((2 * self.bits + 64) * math.log10(2)))
        self.kernel: Kernel = problem.space  # a wavelet prior has matrices but no formula
        if problem.penalty is not None or isinstance(problem.space, CovarianceSpace):
            # The quadrature's last pass has 3/2 of the nodes of the pass that it confirms.
            self.kernel = SymbolicKernel(Representers(problem, arithmetic), self.bits * 2 // 3)
        self.equations = PredictorEquations()
        with self.working.use_precision():
            self.y = self.working.to_array(problem.y)
            self.noise = build_noise_covariance(problem, self.working)
            self.basis = self.build_basis(problem.observations, problem.covariates)
            self.nullity = self.basis.shape[1]
            self._require_full_rank()
            self.gram = self.build_cross(problem.observations, problem.observations)
            self.noise_inverse = solve_system(self.noise, np.eye(len(self.y)))
        if problem.penalty is None:
            self._require_semidefinite()

    @property
    def is_resolved(self) -> bool:
        return self._eigenvalue_bounds[2]

    def compute_span(self) -> tuple[float, float]:
        return self._eigenvalue_bounds[:2]

    def compute_typical_span(self) -> tuple[float, float]:
        return self.compute_span()

    def build_sketch(self) -> None:
        return None

    def compute_profile(self, alpha: Array, slopes: bool, curves: Array | None = None) -> Profile:
        profiles = [self.compute_posterior(value).profile for value in alpha]
        return Profile(*map(np.array, zip(*profiles, strict=True)))

    def compute_log_volume(self) -> Number:
        with self.working.use_precision():
            return self.round_values(_compute_log_volume(self.basis))

    def compute_posterior(self, alpha: Number | Array) -> ReferencePosterior:
        with self.working.use_precision():
            if alpha == 0:  # the limit is reached to within the rounding of `arithmetic`
                alpha = gmpy2.exp(self.compute_span()[0]) / 2**self.bits
            return ReferencePosterior(self, 1 / mpfr(alpha))

    def build_basis(self, target: Functional, covariates: Array | None) -> Array:
        """Return T for `target`, with the columns of the covariates zero unless they are given."""
        if hasattr(self.problem.space, "require_bounded"):
            self.problem.space.require_bounded(target, self.problem.params)
        if covariates is None:
            covariates = np.zeros((target.size, len(self.problem.covariate_names)))
        basis = self.kernel.evaluate_null_basis(target, self.problem.params, self.working)
        return np.hstack([basis, self.working.to_array(covariates)])

    def build_cross(self, left: Functional, right: Functional) -> Array:
        return self.kernel.compute_gram(left, right, self.problem.params, self.working)

    def round_values(self, values: Array | mpfr) -> Array:
        if self.arithmetic.is_float64:
            return np.asarray(values, dtype=float)[()]
        return self.arithmetic.to_array(values)[()]

    @cached_property
    def _eigenvalue_bounds(self) -> tuple[float, float, bool]:
        """The result of `compute_span`, by bisection on df, and whether it is resolved."""

        def compute_df(log_alpha: float) -> float:
            return float(ReferencePosterior(self, gmpy2.exp(-log_alpha)).compute_df())

        with self.working.use_precision():
            row_count = len(self.y)
            trace = (ReferencePosterior(self, mpfr(0)).inverse[:row_count] * self.gram).sum()
            if row_count == self.nullity or not trace > 0:
                return 0.0, 0.0, row_count == self.nullity or trace == 0
            greatest = upper = float(gmpy2.log(trace))
            lower = upper - self.bits * math.log(2)
            max_df = compute_df(lower)
            while upper - lower > 1:
                middle = (lower + upper) / 2
                is_saturated = compute_df(middle) > max_df - 0.5
                lower, upper = (middle, upper) if is_saturated else (lower, middle)
            return lower, greatest, bool(abs(max_df - np.rint(max_df)) < 1e-3)

    def _require_full_rank(self) -> None:
        """If T is singular, det T'T is rounding error, and changes with the precision."""
        problem, higher_precision = self.problem, Arithmetic(self.working.bits // 2)
        with higher_precision.use_precision():
            basis = self.basis.copy()
            functions = self.kernel.evaluate_null_basis(
                problem.observations, problem.params, higher_precision
            )
            basis[:, : functions.shape[1]] = functions
            log_volume = _compute_log_volume(basis)
        if not abs(log_volume - _compute_log_volume(self.basis)) < 1:
            raise InputError(
                "the observations do not determine the fixed effects: the unpenalised functions "
                "and the covariates are linearly dependent on them"
            )

    def _require_semidefinite(self) -> None:
        gram = self.gram.astype(float)
        contrasts = np.linalg.qr(self.basis.astype(float), mode="complete").Q[:, self.nullity :]
        least = np.linalg.eigvalsh(contrasts.T @ gram @ contrasts).min(initial=0)
        if least < -1e-8 * abs(gram).max():
            raise InputError(f"the covariance gives a contrast the negative variance {least:.3g}")


def _compute_log_volume(basis: Array) -> mpfr:
    return compute_log_determinant(multiply_matrices(basis.T, basis))


def _round_result[**P](
    method: Callable[Concatenate[ReferencePosterior, P], Array],
) -> Callable[Concatenate[ReferencePosterior, P], Array]:
    """Run `method` at the working precision, and round its result to the caller's arithmetic."""

    @wraps(method)
    def call_method(self: ReferencePosterior, /, *args: P.args, **kwargs: P.kwargs) -> Array:
        with self.solver.working.use_precision():
            return self.solver.round_values(method(self, *args, **kwargs))

    return call_method


class ReferencePosterior:
    """The predictors at `scale` = 1/α. Construct it at the solver's working precision.

    A target's weights and multipliers are matrix⁻¹·rhs, so its estimate is (y, 0)'·matrix⁻¹·rhs.
    """

    def __init__(self, solver: ReferenceSolver, scale: mpfr) -> None:
        self.solver, self.scale, self.row_count = solver, scale, len(solver.y)
        self.matrix = solver.equations.build_matrix(scale, solver.gram, solver.noise, solver.basis)
        self.inverse = solve_system(self.matrix, np.eye(len(self.matrix), self.row_count))
        self.coefficients = self.inverse @ solver.y
        self.observed_rhs = solver.equations.build_rhs(scale, solver.gram, solver.basis)

    @property
    @_round_result
    def fitted(self) -> Array:
        return self.coefficients @ self.observed_rhs

    @property
    @_round_result
    def leverage(self) -> Array:
        return (self.inverse * self.observed_rhs).sum(axis=0)

    @property
    @_round_result
    def influence(self) -> Array:
        return multiply_matrices(self.observed_rhs.T, self.inverse)

    @property
    @_round_result
    def c(self) -> Array:
        return self.coefficients[: self.row_count] * self.scale

    @property
    @_round_result
    def d(self) -> Array:
        return self.coefficients[self.row_count :]

    def compute_df(self) -> mpfr:
        return (self.inverse * self.observed_rhs).sum()

    @cached_property
    def profile(self) -> Profile:
        solver = self.solver
        with solver.working.use_precision():
            df, residuals = self.compute_df(), solver.y - self.coefficients @ self.observed_rhs
            profile = Profile(
                logdet=compute_log_determinant(self.matrix),
                quadratic=self.coefficients[: self.row_count] @ solver.y,
                df=df,
                rss=residuals @ solver.noise_inverse @ residuals,
                residual_df=self.row_count - df,
            )
            return Profile(*map(solver.round_values, profile))

    @property
    def effects(self) -> tuple[Array, Array]:
        count = len(self.solver.problem.covariate_names)
        target, covariates = Functional(count, ()), np.eye(count)
        return self.compute_mean(target, covariates), self.compute_covariance(target, covariates)

    @_round_result
    def compute_mean(self, target: Functional, covariates: Array | None = None) -> Array:
        return self.coefficients @ self._build_rhs(target, covariates)

    @_round_result
    def compute_part(
        self, which: str, target: Functional, covariates: Array | None = None
    ) -> Array:
        rows = slice(self.row_count) if which == "random" else slice(self.row_count, None)
        return self.coefficients[rows] @ self._build_rhs(target, covariates)[rows]

    @_round_result
    def compute_variance(self, target: Functional, covariates: Array | None = None) -> Array:
        rhs, prior_variances = self._build_rhs(target, covariates), create_zeros(target.size)
        for start in range(0, target.size, _TARGET_BATCH_SIZE):
            rows = slice(start, start + _TARGET_BATCH_SIZE)
            batch = target[rows]
            prior_variances[rows] = self.solver.build_cross(batch, batch).diagonal()
        return self.scale * prior_variances - (rhs * solve_system(self.matrix, rhs)).sum(axis=0)

    @_round_result
    def compute_covariance(self, target: Functional, covariates: Array | None = None) -> Array:
        """The stationary value of the mean squared error, as a bilinear form in the targets."""
        rhs = self._build_rhs(target, covariates)
        explained = multiply_matrices(rhs.T, solve_system(self.matrix, rhs))
        return self.scale * self.solver.build_cross(target, target) - explained

    def _build_rhs(self, target: Functional, covariates: Array | None) -> Array:
        solver = self.solver
        basis = solver.build_basis(target, covariates)
        cross = solver.build_cross(solver.problem.observations, target)
        return solver.equations.build_rhs(self.scale, cross, basis)
