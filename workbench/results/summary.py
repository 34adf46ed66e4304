"""The inputs, settings and text summary that `Fit` and `Curves` share."""

import html
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple, cast
lazy from datetime import timedelta

import numpy as np
lazy import mpmath
lazy import sympy
lazy from matplotlib.axes import Axes

from workbench.core.arithmetic import Arithmetic
from workbench.core.copies import copy_result
from workbench.core.functionals import Functional, get_evaluation_points
from workbench.core.inputs import Array
from workbench.core.noise import AR1
from workbench.core.pickling import Saveable
from workbench.core.types import Digits
from workbench.design.spline_data import RealLike, SplineData
from workbench.inference.precision import Lam, PrecisionController
from workbench.inference.smoothing import CriterionName, SmoothingCriterion
from workbench.solvers.protocol import ModelSpec
from workbench.symbolic.operators import Penalty
lazy from workbench.inference.parameter_estimation import ParameterLikelihood
lazy from workbench.plots.curves import plot as plot_fit

_CRITERION_LABELS = frozendict(
    given="given", df="to reach df", gml="by GML", gcv="by GCV", ubr="by UBR"
)


class Effect[Value](NamedTuple):
    """The coefficient of a covariate."""

    estimate: Value
    std_error: Value


class FitResult[Value: float | Array](Saveable):
    """The base of `Fit` and `Curves`. `Value` is the type of a per-curve statistic."""

    _data: SplineData
    _controller: PrecisionController
    _criterion: SmoothingCriterion
    _likelihood: ParameterLikelihood | None = None
    df: Value
    sigma: Value

    @property
    def effects(self) -> Mapping[str, Effect[Value]]:
        raise NotImplementedError

    @property
    def _problem(self) -> ModelSpec:
        return self._controller.problem

    @property
    def observations(self) -> Functional:
        """The functional of each input row."""
        return self._data.observations

    @property
    def y(self) -> Array:
        """The response, with NaN where it is missing."""
        return copy_result(self._data.y)

    @property
    def weights(self) -> Array | None:
        """The weight of each input row, if weights were given."""
        return copy_result(self._data.weights)

    @property
    def covariates(self) -> Array | None:
        """The design matrix of the covariates, if any were given."""
        return copy_result(self._data.covariates)

    @property
    def dates(self) -> bool:
        """Whether x was given as dates."""
        return self._data.has_dates

    @property
    def period(self) -> sympy.Expr | None:
        """The exact period, if f is periodic."""
        return self._controller.problem.period

    @property
    def noise(self) -> AR1 | Array | None:
        """The errors' correlation model or covariance matrix; None if they are independent."""
        return copy_result(self._controller.problem.noise)

    @property
    def digits(self) -> Digits:
        """The number of verified digits, "exact", or None for float64."""
        return self._controller.digits

    @property
    def solver(self) -> Literal["linear", "dense", "reference"]:
        """The solver's name: "linear", "dense" or "reference"."""
        return cast("Literal['linear', 'dense', 'reference']", self._controller.solver_name)

    @property
    def criterion(self) -> CriterionName:
        """How λ was set: "gml", "gcv", "ubr", "df" or "given"."""
        return self._criterion.name

    @property
    def x(self) -> Array | None:
        """The points, dates as days, if the observations are values of f."""
        return copy_result(get_evaluation_points(self.observations))

    @property
    def n(self) -> int:
        """The number of observations used."""
        return len(self._controller.problem.y)

    @property
    def penalty(self) -> Penalty | None:
        """The penalty, or None if the space is defined by a covariance."""
        return self._controller.problem.penalty

    @property
    def lam(self) -> Value:
        """The smoothing parameter λ."""
        return self._convert_to_public(self._controller.lam)

    @property
    def params(self) -> dict[str, Value]:
        """The values of the penalty's parameters, given or estimated, and "rho" of AR(1) errors."""
        noise = self._controller.problem.noise
        rho = {"rho": noise.rho} if isinstance(noise, AR1) else {}
        return {
            k: self._convert_to_public(v)
            for k, v in (rho | dict(self._controller.problem.params)).items()
        }

    @property
    def notes(self) -> tuple[str, ...]:
        """Warnings about the estimated parameters."""
        return tuple(self._likelihood.notes) if self._likelihood else ()

    def plot(
        self,
        kind: str = "fit",
        ax: Axes | None = None,
        forecast: RealLike | timedelta = 0,
        level: float = 0.95,
    ) -> Axes:
        """Plot the fit with Matplotlib.

        Parameters
        ----------
        kind : {"fit", "residuals", "selection"}
            The data with the curve and its band, the residuals, or the criterion against λ.
        ax : Axes, optional
            The axes to draw on.
        forecast : float or timedelta
            How far to extend the curve beyond the last x.
        level : float
            The coverage probability of the band.

        Returns
        -------
        Axes
        """
        return plot_fit(self, kind, ax, forecast, level)  # type: ignore[arg-type]

    def summary(self) -> str:
        """Return a text table of the model, the estimates and the solver."""
        rows = self._build_summary_rows()
        width = max(len(name) for name, _ in rows)
        return "\n".join(f"{name:<{width}}  {text}" for name, text in rows)

    __repr__ = summary

    def _repr_html_(self) -> str:
        row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
        rows = (row.format(*map(html.escape, cells)) for cells in self._build_summary_rows())
        return f"<table>{''.join(rows)}</table>"

    def _build_summary_rows(self) -> list[tuple[str, str]]:
        problem, unobserved_count = self._controller.problem, len(self._data.y) - np.max(self.n)
        model = f"{problem.space if self.penalty is None else self.penalty}"
        digits = self.digits
        arithmetic = f"{digits} digits" if isinstance(digits, int) else digits or "float64"
        estimated_names = self._likelihood.names if self._likelihood else ()
        rows = [
            ("penalty", model + (f", period {float(self.period):g}" if self.period else "")),
            (
                "n",
                self._format_value(self.n)
                + f" ({unobserved_count} rows only predicted)" * bool(unobserved_count),
            ),
            ("lam", f"{self._format_value(self.lam)} ({_CRITERION_LABELS[self.criterion]})"),
            ("df", self._format_value(self.df)),
            (
                "sigma",
                self._format_value(self.sigma) + " (given)" * (self._criterion.sigma is not None),
            ),
        ]
        for name, value in self.params.items():
            rows.append(
                (name, self._format_value(value) + " (estimated)" * (name in estimated_names))
            )
        for name, effect in self.effects.items():
            rows.append((name, " ± ".join(map(self._format_value, effect))))
        rows += [("note", note) for note in self.notes]
        return [*rows, ("solver", f"{self.solver}, {arithmetic}")]

    def _format_value(self, value: float | Array) -> str:
        """Format a number, or the range of an array."""
        if isinstance(value, np.ndarray) and value.ndim:
            return " to ".join(dict.fromkeys(map(self._format_value, (min(value), max(value)))))
        if isinstance(value, int | np.integer):
            return str(value)
        if hasattr(value, "_mpf_"):
            return mpmath.nstr(value, self.digits)
        return f"{float(value):.6g}"

    def _convert_to_public(self, value: Lam | sympy.Expr) -> Value:
        if self.digits is None:
            return cast("Value", value if isinstance(value, np.ndarray) else float(value))
        with self._controller.get_arithmetic(0).use_precision():
            working = (
                value if value == math.inf else self._controller.get_arithmetic(0).to_number(value)
            )
            return cast("Value", Arithmetic(self.digits).to_public(working))
