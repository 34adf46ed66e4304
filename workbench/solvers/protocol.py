"""The model specification, and the protocols that every spline solver implements."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
lazy import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import Functional
from workbench.core.inputs import Array
from workbench.core.noise import AR1
from workbench.core.types import Number
from workbench.numeric.criteria import Profile
lazy from workbench.symbolic.operators import Penalty


class NotMarkovError(InputError):
    """The linear-time solver does not apply."""


class TooManyRowsError(InputError):
    """The number of observations exceeds the limit of the dense solver."""


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """Minimise r'R⁻¹r + α J(f), for r = y − observations(f) − covariates·β.

    It holds only the validated rows that count as observations, in the caller's order. Arrays are
    float64, or objects if float64 would round them. R = W^(−½) C W^(−½), for the weights W and
    the matrix C of `noise`.
    """

    observations: Functional
    y: Array
    penalty: Penalty | None  # None if `space` is a Kernel
    space: Any  # the caller's Space or Kernel, or None; a Kernel may be any class of the caller's
    params: Mapping[str, sympy.Expr]  # exact numbers, by name
    rows: Array  # the index of each observation among the caller's rows
    weights: Array | None = None
    noise: AR1 | Array | None = None
    covariates: Array | None = None
    covariate_names: tuple[str, ...] = ()
    period: sympy.Expr | None = None  # an exact number

    @property
    def unknown_parameters(self) -> tuple[str, ...]:
        """The parameters that have no value yet."""
        names = (self.space if self.penalty is None else self.penalty).parameters
        return (
            *(name for name in names if name not in self.params),
            *["rho"] * self.has_unknown_rho,
        )

    @property
    def has_unknown_rho(self) -> bool:
        return isinstance(self.noise, AR1) and self.noise.rho is None

    @property
    def mean_weight(self) -> float:
        """An approximation of σ² divided by the variance of one error."""
        weight = 1.0 if self.weights is None else float(self.weights.mean())
        if self.noise is None or isinstance(self.noise, AR1):
            return weight
        return weight / float(self.noise.diagonal().mean())

    def select_rows(self, indices: Array) -> ModelSpec:
        """Return the same model for the observations at `indices`."""
        noise, weights, covariates = self.noise, self.weights, self.covariates
        return replace(
            self,
            observations=self.observations[indices],
            y=self.y[indices],
            rows=self.rows[indices],
            weights=None if weights is None else weights[indices],
            noise=noise[np.ix_(indices, indices)] if isinstance(noise, np.ndarray) else noise,
            covariates=None if covariates is None else covariates[indices],
        )


class Posterior(Protocol):
    """The BLUP at one α, in working numbers. Variances are mean squared errors divided by σ².

    A target is its functional of f, plus its row of `covariates` times β if `covariates` is given.
    """

    @property
    def fitted(self) -> Array: ...

    @property
    def leverage(self) -> Array:
        """The diagonal of the influence matrix A."""

    @property
    def profile(self) -> Profile: ...

    @property
    def effects(self) -> tuple[Array, Array]:
        """β and its covariance."""

    def compute_mean(self, target: Functional, covariates: Array | None = None) -> Array: ...

    def compute_part(
        self, which: str, target: Functional, covariates: Array | None = None
    ) -> Array:
        """Return the "fixed" or the "random" part of `compute_mean`."""

    def compute_variance(self, target: Functional, covariates: Array | None = None) -> Array: ...

    def compute_covariance(self, target: Functional, covariates: Array | None = None) -> Array: ...


class CoefficientPosterior(Posterior, Protocol):
    """A posterior of the dense or the reference solver: f = Σ d_ν φ_ν + Σ c_i ξ_i."""

    @property
    def c(self) -> Array:
        """The coefficients of the representers ξ_i of the observations."""

    @property
    def d(self) -> Array:
        """The coefficients of the null basis, followed by those of the covariates."""

    @property
    def influence(self) -> Array:
        """The matrix A, with fitted values Ay."""


class Solver(Protocol):
    """Constructed as `Solver(problem, arithmetic, is_perturbed)`; used with `arithmetic` active.

    A solver does not estimate its own rounding error. The caller compares it with a second solver,
    at a higher precision or, in float64, with `is_perturbed=True`, which changes every rounding,
    including that of the kernel's values. On numerical breakdown a solver returns NaN.
    """

    name: str
    is_stable: bool  # whether float64 loses no digits, so that no perturbed solver is needed
    problem: ModelSpec
    arithmetic: Arithmetic

    @property
    def nullity(self) -> int:
        """The number of fixed effects, covariates included."""

    @property
    def is_resolved(self) -> bool:
        """False if the lower end of `compute_span` is limited by rounding error."""

    def compute_span(self) -> tuple[float, float]:
        """Return approximate logs of the least and greatest positive eigenvalue of Σ."""

    def compute_typical_span(self) -> tuple[float, float]:
        """Return `compute_span`, or a narrower range without a few of the least eigenvalues."""

    def build_sketch(self) -> Solver | None:
        """Return a faster solver with nearly the same profile except at small α, or None."""

    def compute_profile(self, alpha: Array, slopes: bool, curves: Array | None = None) -> Profile:
        """Return the profile at each α: df and rss if `slopes`, else logdet up to a constant.

        `curves` indexes the columns of a two-dimensional y, and `alpha` then has a row for each.
        Only the linear-time solver accepts such a y.
        """

    def compute_log_volume(self) -> Number:
        """Return the constant logdet − (log|M| + log|T'M⁻¹T| − log|T'T|)."""

    def compute_posterior(self, alpha: Number | Array) -> Posterior:
        """Return the posterior at α, which may be 0 or infinite; one α per curve of y."""
