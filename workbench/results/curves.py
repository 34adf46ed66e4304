"""The result of `wb.fit` for several columns of y."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from workbench.core.copies import CopiedResult
from workbench.core.inputs import Array
from workbench.design.spline_data import CovariatesLike, FunctionalLike, SplineData
from workbench.inference.precision import PrecisionController
from workbench.inference.quantiles import Seed
from workbench.inference.smoothing import SmoothingCriterion
from workbench.results.spline_fit import Fit
from workbench.results.summary import Effect, FitResult
lazy from workbench.solvers.reference.solver import require_row_count


class Curves(FitResult[Array]):
    """A `Fit` for each column of y, each with its own λ: `curves[j]`.

    Attributes and methods are those of `Fit`. Their results have one more axis, the last, with an
    entry per curve.
    """

    def __init__(
        self,
        data: SplineData,
        criterion: SmoothingCriterion,
        controller: PrecisionController | None,
        fits: list[Fit],
    ) -> None:
        """Take either one `controller` that solves all columns jointly, or all the `fits`."""
        self._data, self._criterion, self._fits = data, criterion, dict(enumerate(fits))
        self._controller, self._is_joint = controller or fits[0]._controller, controller is not None
        if controller is not None:
            self._fitted = controller.compute_summary(criterion)[0]

    def __len__(self) -> int:
        return self._data.y.shape[1]

    def __iter__(self) -> Iterator[Fit]:
        return (self[j] for j in range(len(self)))

    def __getitem__(self, index: int) -> Fit:
        j, controller = range(len(self))[index], self._controller
        if j not in self._fits:
            data = self._data.select_curve(j)
            problem = replace(
                controller.problem, y=np.ascontiguousarray(controller.problem.y[:, j])
            )
            curve_controller = controller.copy_with(
                problem=problem, scale=data.scale, lam=np.asarray(controller.lam)[j]
            )
            self._fits[j] = Fit(data, curve_controller, self._criterion)
        return self._fits[j]

    @CopiedResult
    def lam(self) -> Array:
        return super().lam if self._is_joint else self._stack_results(lambda fit: fit.lam)

    @CopiedResult
    def df(self) -> Array:
        if self._is_joint:
            return np.asarray(self._controller.compute_summary(self._criterion)[1])
        return self._stack_results(lambda fit: fit.df)

    @CopiedResult
    def sigma(self) -> Array:
        if self._is_joint:
            return np.asarray(self._controller.compute_summary(self._criterion)[2])
        return self._stack_results(lambda fit: fit.sigma)

    @property
    def n(self) -> int | Array:  # type: ignore[override]
        """The number of observations: one integer if it is the same for all curves."""
        counts = [super().n] if self._is_joint else [fit.n for fit in self]
        return counts[0] if len(set(counts)) == 1 else np.array(counts)

    @property
    def params(self) -> dict[str, Array]:
        if self[0]._likelihood is None:
            return super().params
        return {name: np.array([fit.params[name] for fit in self]) for name in super().params}

    @CopiedResult
    def fitted(self) -> Array:
        is_complete = self._is_joint and self._data.is_observed is None
        return self._fitted if is_complete else self._stack_results(lambda fit: fit.fitted)

    @CopiedResult
    def residuals(self) -> Array:
        if self.digits is None:
            return self._data.y.astype(float) - self.fitted
        return self._stack_results(lambda fit: fit.residuals)

    @CopiedResult
    def leverage(self) -> Array:
        return self._stack_results(lambda fit: fit.leverage)

    @property
    def effects(self) -> dict[str, Effect[Array]]:
        def stack_effect(name: str) -> Effect[Array]:
            return Effect(*self._stack_results(lambda fit: fit.effects[name]))

        return {name: stack_effect(name) for name in self._data.covariate_names}

    @CopiedResult
    def log_likelihood(self) -> Array:
        return self._stack_results(lambda fit: fit.log_likelihood)

    @CopiedResult
    def aic(self) -> Array:
        return self._stack_results(lambda fit: fit.aic)

    @CopiedResult
    def bic(self) -> Array:
        return self._stack_results(lambda fit: fit.bic)

    def covariance(
        self,
        new: FunctionalLike | None = None,
        deriv: int = 0,
        covariates: CovariatesLike | None = None,
    ) -> Array:
        """Return `Fit.covariance` of each curve."""
        return self._stack_results(lambda fit: fit.covariance(new, deriv, covariates))

    def interval(self, name: str, level: float = 0.95) -> tuple[Array, ...]:
        """Return `Fit.interval` of each curve, as lower and upper limits."""
        return tuple(self._stack_results(lambda fit: fit.interval(name, level)))

    def predict(
        self,
        new: FunctionalLike | None = None,
        deriv: int = 0,
        covariates: CovariatesLike | None = None,
        part: Literal["fixed", "random"] | None = None,
    ) -> Array:
        """Return `Fit.predict` of each curve."""
        return self._stack_results(lambda fit: fit.predict(new, deriv, covariates, part))

    def std_error(
        self,
        new: FunctionalLike | None = None,
        deriv: int = 0,
        covariates: CovariatesLike | None = None,
    ) -> Array:
        """Return `Fit.std_error` of each curve."""
        return self._stack_results(lambda fit: fit.std_error(new, deriv, covariates))

    def band(
        self,
        new: FunctionalLike | None = None,
        level: float = 0.95,
        simultaneous: bool = False,
        deriv: int = 0,
        covariates: CovariatesLike | None = None,
    ) -> tuple[Array, ...]:
        """Return `Fit.band` of each curve, as lower and upper limits."""
        return tuple(
            self._stack_results(lambda fit: fit.band(new, level, simultaneous, deriv, covariates))
        )

    def draws(
        self,
        new: FunctionalLike | None = None,
        size: int = 100,
        seed: Seed = 0,
        deriv: int = 0,
        covariates: CovariatesLike | None = None,
    ) -> Array:
        """Return `Fit.draws` of each curve. The curves' draws are independent."""
        rng = np.random.default_rng(seed)
        return self._stack_results(lambda fit: fit.draws(new, size, rng, deriv, covariates))

    def selection_curve(self) -> tuple[Array, ...]:
        """Return `Fit.selection_curve` of each curve, as λ, the score and df."""
        return tuple(self._stack_results(Fit.selection_curve))

    def check_accuracy(self) -> float:
        """Compare every curve with the reference solver.

        Returns
        -------
        float
            The largest `Fit.check_accuracy` of the curves.
        """
        require_row_count(int(np.max(self.n)))
        # A joint solution is a separate computation from that of each `Fit`, so it is checked too.
        joint = {"fitted": self.fitted, "df": self.df, "sigma": self.sigma}
        return max(
            fit._compare_with_reference({name: array[..., index] for name, array in joint.items()})
            for index, fit in enumerate(self)
        )

    def _stack_results(self, get_result: Callable[[Fit], ArrayLike]) -> Array:
        return np.stack([np.asarray(get_result(fit)) for fit in self], axis=-1)
