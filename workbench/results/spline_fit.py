"""The result of `wb.fit` for one column of y."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Literal

import numpy as np
lazy import sympy
lazy from scipy.interpolate import PPoly

from workbench.core.arithmetic import Arithmetic
from workbench.core.copies import CopiedResult
from workbench.core.errors import InputError
from workbench.core.inputs import Array, to_float64
from workbench.design.spline_data import CovariatesLike, FunctionalLike, SplineData
from workbench.inference import quantiles, smoothing
from workbench.inference.averaged_bands import BandAveraging
from workbench.inference.precision import PrecisionController, compute_std_deviation
from workbench.inference.quantiles import Seed
from workbench.inference.smoothing import SmoothingCriterion
from workbench.results.summary import Effect, FitResult
from workbench.results.targets import estimate_target_scale, parse_target
from workbench.solvers.protocol import Posterior
lazy from workbench.inference.conditional_likelihood import compute_log_likelihood
lazy from workbench.inference.parameter_estimation import ParameterLikelihood
lazy from workbench.kernels.protocol import Kernel
lazy from workbench.results import accuracy, piecewise
lazy from workbench.solvers.priors import KernelSelector
lazy from workbench.spaces.space import Space


class Fit(FitResult[float]):
    """The BLUP of f, as `wb.fit` returns it.

    Arrays have an entry per input row, and each access returns a copy. Numbers are floats, or
    mpmath numbers with `digits`, or Fractions in an exact fit.

    Attributes
    ----------
    df : float
        The effective degrees of freedom, tr A for the influence matrix A.
    sigma : float
        The standard deviation of an error of weight 1, given or estimated.
    """

    def __init__(
        self,
        data: SplineData,
        controller: PrecisionController,
        criterion: SmoothingCriterion,
        likelihood: ParameterLikelihood | None = None,
    ) -> None:
        self._data, self._controller = data, controller
        self._criterion, self._likelihood = criterion, likelihood
        self._fitted, self.df, self.sigma = controller.compute_summary(criterion)

    @CopiedResult
    def fitted(self) -> Array:
        """The estimate for each row, including rows that are not observations."""
        return self._expand_to_all_rows(self._fitted, self.predict)

    @CopiedResult
    def residuals(self) -> Array:
        """y minus the fitted values; NaN where y is missing."""
        y, fitted = self._data.y, self.fitted
        is_present = ~np.isnan(to_float64(y, "y"))
        residuals = np.full(len(is_present), math.nan, fitted.dtype)
        with self._arithmetic.use_precision():
            y = self._arithmetic.to_public(self._arithmetic.to_array(y[is_present]))
            residuals[is_present] = y - fitted[is_present]
        return residuals

    @CopiedResult
    def leverage(self) -> Array:
        """The diagonal of the influence matrix; 0 in a row that is no observation."""
        (leverage,) = self._controller.compute_verified_values(
            lambda s: [s.leverage], lambda _: [1]
        )
        if self.digits is None and self.noise is None:  # clip rounding errors
            leverage = leverage.clip(0, 1)
        return self._expand_to_all_rows(leverage, lambda target, covariates: 0 * leverage[0])

    @CopiedResult
    def effects(self) -> dict[str, Effect[float]]:
        """The estimate and the standard error of each covariate's coefficient."""
        if (covariates := self._data.covariates) is None:
            return {}
        scales = self._data.scale / np.abs(to_float64(covariates, "covariates")).max(axis=0)
        (estimates,) = self._controller.compute_verified_values(
            lambda s: s.effects[:1], lambda b: [b + scales]
        )
        errors = self._compute_std_errors(lambda s: s.effects[1].diagonal(), scales)
        return dict(
            zip(
                self._data.covariate_names, map(Effect, estimates, errors, strict=True), strict=True
            )
        )

    @cached_property
    def log_likelihood(self) -> float:
        """The Gaussian log likelihood, conditional on the fitted values, in float64.

        It is −(n log 2πσ² + log|R| + r'R⁻¹r/σ²)/2, for residuals r with covariance σ²R. Unless
        `sigma` was given, σ² = r'R⁻¹r/n, and an interpolant's value is ∞.
        """
        known_sigma = None if self._criterion.sigma is None else float(self._criterion.sigma)
        if known_sigma is None and self.sigma == 0:  # the residuals are rounding errors
            return math.inf
        residuals = self.residuals[self._problem.rows].astype(float)
        return compute_log_likelihood(self._problem, residuals, known_sigma)

    @property
    def aic(self) -> float:
        """−2 `log_likelihood` + 2k, where k counts df, and σ and `params` if estimated."""
        return -2 * self.log_likelihood + 2 * self._parameter_count

    @property
    def bic(self) -> float:
        """−2 `log_likelihood` + k log n, with k as in `aic`."""
        return -2 * self.log_likelihood + math.log(self.n) * self._parameter_count

    def predict(
        self,
        new: FunctionalLike | None = None,
        deriv: int = 0,
        covariates: CovariatesLike | None = None,
        part: Literal["fixed", "random"] | None = None,
    ) -> Array:
        """Return the BLUP of a target.

        Parameters
        ----------
        new : array_like or Functional, optional
            The target: points, dates or functionals. By default, the input rows.
        deriv : int
            The order of the derivative at the points.
        covariates : array_like, table or mapping, optional
            The covariates' values at `new`. Without them, `new` excludes their effects.
        part : {"fixed", "random"}, optional
            Only the component in the null space, or the one that meets the side conditions.

        Returns
        -------
        ndarray
            One value per target, or a scalar for a scalar target.
        """
        if part not in (None, "fixed", "random"):
            raise InputError(f'part must be "fixed" or "random", not {part!r}')
        target, matrix = parse_target(self._data, self._problem, new, deriv, covariates)
        min_scale = estimate_target_scale(self._data, self._problem, target)

        def compute_means(solution: Posterior) -> list[Array]:
            return [
                solution.compute_part(part, target, matrix)
                if part
                else solution.compute_mean(target, matrix)
            ]

        (mean,) = self._controller.compute_with_fallback(
            compute_means, lambda m: [m.max(initial=min_scale)]
        )
        return mean[0] if target.is_scalar else mean.copy()  # `mean` may be the solver's own array

    def std_error(
        self,
        new: FunctionalLike | None = None,
        deriv: int = 0,
        covariates: CovariatesLike | None = None,
    ) -> Array:
        """Return the root mean squared error of `predict`, at the fit's λ, σ and parameters.

        It includes the uncertainty of the fixed effects. The parameters and the shape of the
        result are those of `predict`.
        """
        target, matrix = parse_target(self._data, self._problem, new, deriv, covariates)
        errors = self._compute_std_errors(
            lambda s: s.compute_variance(target, matrix),
            estimate_target_scale(self._data, self._problem, target),
        )
        return errors[0] if target.is_scalar else errors

    def covariance(
        self,
        new: FunctionalLike | None = None,
        deriv: int = 0,
        covariates: CovariatesLike | None = None,
    ) -> Array:
        """Return the covariance matrix of the prediction errors, for at most 5,000 targets.

        The parameters are those of `predict`. The diagonal is the square of `std_error`.
        """
        target, matrix = parse_target(self._data, self._problem, new, deriv, covariates)
        quantiles.require_target_count(target.size)
        min_scale = 1e-7 * estimate_target_scale(self._data, self._problem, target) ** 2

        def compute_covariance(solution: Posterior) -> list[Array]:
            variance = self._variance_controller.compute_noise_variance(
                self._criterion, solution.profile
            )
            return [variance * solution.compute_covariance(target, matrix)]

        return self._variance_controller.compute_with_fallback(
            compute_covariance, lambda c: [10 * c.max(initial=min_scale)]
        )[0]

    def band(
        self,
        new: FunctionalLike | None = None,
        level: float = 0.95,
        simultaneous: bool = False,
        deriv: int = 0,
        covariates: CovariatesLike | None = None,
    ) -> tuple[Array, Array]:
        """Return a band around `predict` that allows for the estimation of λ, σ and parameters.

        Student distributions are averaged over the posterior of λ, under the reference prior of
        Berger, De Oliveira and Sansó.

        Parameters
        ----------
        new, deriv, covariates
            The target, as in `predict`.
        level : float
            The coverage probability.
        simultaneous : bool
            Whether to cover all targets at once, of which there may be at most 5,000.

        Returns
        -------
        lower, upper : ndarray
        """
        arguments = new, deriv, covariates
        if self._averaging.axes:
            target, matrix = parse_target(self._data, self._problem, *arguments)
            half_width = self._averaging.compute_half_width(
                target, matrix, level, simultaneous, lambda: self.std_error(*arguments)
            )
            half_width = half_width[0] if target.is_scalar else half_width
        elif simultaneous:
            quantile = quantiles.compute_simultaneous_quantile(
                self.covariance(*arguments), level, self._sigma_dof
            )
            half_width = quantile * self.std_error(*arguments)
        else:
            half_width = quantiles.compute_pointwise_quantile(
                level, self._sigma_dof
            ) * self.std_error(*arguments)
        mean = self.predict(*arguments)
        with self._arithmetic.use_precision():
            return mean - half_width, mean + half_width

    def draws(
        self,
        new: FunctionalLike | None = None,
        size: int = 100,
        seed: Seed = 0,
        deriv: int = 0,
        covariates: CovariatesLike | None = None,
    ) -> Array:
        """Draw the targets from their Gaussian posterior at the fit's λ and σ.

        Parameters
        ----------
        new, deriv, covariates
            The target, as in `predict`, with at most 5,000 entries.
        size : int
            The number of draws.
        seed : int or Generator
            The argument of `numpy.random.default_rng`.

        Returns
        -------
        ndarray
            float64, with one row per draw.
        """
        errors = quantiles.draw_gaussian(self.covariance(new, deriv, covariates), size, seed)
        return np.asarray(self.predict(new, deriv, covariates), dtype=float) + errors

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """Return the profile-likelihood interval of an estimated parameter.

        Parameters
        ----------
        name : str
            A key of `params` that was estimated.
        level : float
            The coverage probability.

        Returns
        -------
        lower, upper : float
            A limit that the data do not determine is the bound of the search.
        """
        if self._likelihood is None or name not in self._likelihood.names:
            raise InputError(f"{name} is not among the parameters that were estimated")
        return self._likelihood.compute_interval(name, level)

    def selection_curve(self) -> tuple[Array, Array, Array]:
        """Evaluate the criterion over the range of λ in which df is between its limits.

        Returns
        -------
        lam, score, df : ndarray
            The score is GML's if `lam` or `df` was given.
        """
        controller = (
            self._controller if self.digits is None else self._controller.copy_with(digits=None)
        )
        with controller.current_arithmetic.use_precision():
            t, score, df = smoothing.compute_selection_curve(
                controller.current_solver, self._criterion
            )
        return np.exp(t) / self.n, score, df

    @property
    def space(self) -> Space | Kernel:
        """The space that `c`, `d` and the fixed and random parts refer to."""
        return KernelSelector(self._controller.problem).space

    @CopiedResult
    def c(self) -> Array:
        """The coefficients of the representers, one for each observation."""
        return self._compute_dense_result("c")

    @CopiedResult
    def d(self) -> Array:
        """The coefficients of the null basis, then of the covariates."""
        return self._compute_dense_result("d")

    @CopiedResult
    def influence(self) -> Array:
        """A(λ), which takes the observations to their fitted values."""
        return self._compute_dense_result("influence")

    def check_accuracy(self) -> float:
        """Compare the fit with the reference solver, at the same λ and parameters.

        Returns
        -------
        float
            The largest relative difference in the fitted values, df, σ, and the predictions and
            standard errors between and beyond the data. See docs/accuracy.md.

        Raises
        ------
        InputError
            If there are over 300 observations, or the kernel has no closed form.
        """
        return self._compare_with_reference()

    def to_ppoly(self) -> PPoly:
        """Return the curve of a D^m fit as a SciPy `PPoly`, which extrapolates as the fit does."""
        return piecewise.build_ppoly(self)

    def to_piecewise(self) -> sympy.Expr:
        """Return the curve of a D^m fit as a SymPy `Piecewise` in `wb.x`, exact if the fit is.

        The fit may have at most 2,000 observations.
        """
        return piecewise.build_piecewise(self)

    def _compare_with_reference(self, overrides: Mapping[str, Array] = frozendict()) -> float:
        """Run `check_accuracy`, with `overrides` in place of the results of the same names."""
        data, problem = self._data, self._problem
        reference = Fit(
            data, accuracy.build_reference_controller(self._controller), self._criterion
        )
        differences = accuracy.compute_differences(self, reference, data, problem, overrides)
        return max(differences.values())

    def _compute_dense_result(self, name: str) -> Array:
        return self._controller.dense.compute_verified_values(
            lambda s: [getattr(s, name)], lambda v: [v.max(initial=0)]
        )[0]

    def _expand_to_all_rows(
        self, observed: Array, compute_unobserved: Callable[..., Array]
    ) -> Array:
        """Return `observed` in the observed rows, and `compute_unobserved` in the others."""
        is_observed, covariates = self._data.is_observed, self._data.covariates
        if is_observed is None:
            return observed
        values = np.empty(len(is_observed), observed.dtype)
        values[is_observed] = observed
        columns = (
            None if covariates is None else self._data.label_covariates(covariates[~is_observed])
        )
        values[~is_observed] = compute_unobserved(
            self.observations[~is_observed], covariates=columns
        )
        return values

    def _compute_std_errors(
        self, get_variance: Callable[[Posterior], Array], scale: float | Array
    ) -> Array:
        """Return σ √get_variance(solution), for estimates whose magnitude is about `scale`."""

        def compute_errors(controller: PrecisionController) -> Array:
            def get_quantities(solution: Posterior) -> list[Array]:
                noise_variance = controller.compute_noise_variance(
                    self._criterion, solution.profile
                )
                return [compute_std_deviation(noise_variance * get_variance(solution))]

            return controller.compute_with_fallback(
                get_quantities, lambda e: [10 * e + 1e-3 * scale]
            )[0]

        controller = self._variance_controller
        errors = compute_errors(controller)
        if self._controller.lam == 0 and self.sigma > 0:
            # An error that grows as λ → 0 belongs to a target that the data do not determine.
            smoother_errors = compute_errors(controller.copy_with(lam=controller.lam * 100))
            errors[errors > 2 * smoother_errors] *= math.inf
        return errors

    @property
    def _parameter_count(self) -> float:
        estimated_count = len(self._likelihood.names) if self._likelihood else 0
        return float(self.df) + estimated_count + (self._criterion.sigma is None)

    @property
    def _sigma_dof(self) -> float:
        """The degrees of freedom of the estimate of σ."""
        if self._criterion.sigma is not None:
            return math.inf
        return max(
            self.n - (float(self.df) if self.criterion == "gcv" else self._controller.nullity), 1
        )

    @cached_property
    def _averaging(self) -> BandAveraging:
        return BandAveraging.from_controller(
            self._controller, self._criterion, self._likelihood, self._sigma_dof
        )

    @cached_property
    def _variance_controller(self) -> PrecisionController:
        """The controller for variances. At λ = 0, a tiny λ gives their limit, as σ → 0."""
        controller = self._controller
        if controller.lam != 0:
            return controller
        digits = self.digits if isinstance(self.digits, int) else None
        with controller.current_arithmetic.use_precision():
            t = controller.current_solver.compute_span()[0] - math.log(10) * (
                2 * (digits or 10) + 6
            )
        return controller.copy_with(digits=digits, lam=math.exp(max(t, -690)) / self.n)

    @property
    def _arithmetic(self) -> Arithmetic:
        return Arithmetic(self.digits)
