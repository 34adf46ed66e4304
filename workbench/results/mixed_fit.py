"""A fitted linear mixed model."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from html import escape
from typing import NamedTuple

import gmpy2
import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from workbench.core.arithmetic import Arithmetic
from workbench.core.copies import CopiedResult
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.core.pickling import Saveable
from workbench.core.types import Number
from workbench.design.formula.model import DerivativeOrder, FormulaModel, PredictionRows
from workbench.design.formula.table_columns import TableLike
from workbench.inference.quantiles import Seed, compute_student_quantiles, require_target_count
from workbench.inference.satterthwaite import Satterthwaite, compute_sigma_points
from workbench.inference.variance_search import VarianceSearch
from workbench.numeric.averaging import Moments, average_moments
from workbench.results.copied_tables import CopiedTables
from workbench.results.group_effects import GroupEffects
from workbench.results.joint_errors import (
    compute_row_covariance,
    compute_simultaneous_multiplier,
    draw_rows,
)
from workbench.solvers.sparse.solution import HendersonSolution
lazy from workbench.plots.residuals import plot_against_fitted


class VarianceEstimate(NamedTuple):
    solution: HendersonSolution
    variance: Number  # σ²
    method: str  # "REML", "ML", "GCV", "given λ" or "given variances"
    variance_limit: float = np.inf  # of the search


class MixedFit(Saveable):
    """The result of `mixed`, with lme4's names.

    Standard errors treat the variances as known; bands and intervals allow for their estimation.
    Each access to an array, a table or a dict returns a new copy.

    Attributes
    ----------
    formula, method : str
        The model formula, and the source of the variances, such as "REML" or "given variances".
    sigma : float
        The residual standard deviation σ.
    log_likelihood, aic, bic : float
        As in lme4: from the restricted likelihood if `reml`.
    reml_criterion : float or None
        −2 log restricted likelihood, or None unless `reml`.
    n, n_missing : int
        The numbers of observations, and of rows omitted for a missing value.
    """

    title = "Linear mixed model"

    def __init__(
        self,
        model: FormulaModel,
        estimate: VarianceEstimate,
        output_arithmetic: Arithmetic,
        reml: bool = True,
    ) -> None:
        solution, variance, self.method, _ = estimate
        self._model, self._estimate, self._output_arithmetic = model, estimate, output_arithmetic
        self._solution, self._variance = solution, variance
        self._group_effects = GroupEffects(model, solution)
        equations, p = solution.equations, solution.equations.p
        self._working_arithmetic = working_arithmetic = equations.arithmetic
        self.formula, self.reml = model.text, reml
        self.n, self.n_missing = equations.n, int(model.is_missing.sum())
        with working_arithmetic.use_precision():
            self.sigma = output_arithmetic.to_public(working_arithmetic.compute_sqrt(variance))
            self._deviance = solution.compute_logdet(reml) + solution.quadratic / variance
            self._deviance += (self.n - p * reml) * gmpy2.log(2 * gmpy2.const_pi() * variance)
            self.reml_criterion = output_arithmetic.to_public(self._deviance) if reml else None
            self.log_likelihood = output_arithmetic.to_public(-self._deviance / 2)
        self._is_estimated = not self.method.startswith("given")
        parameter_count = p + (self.method != "given variances")
        parameter_count += self._is_estimated * sum(
            math.comb(len(f) + 1, 2) for f in solution.factors
        )
        parameter_count += self._is_estimated * model.redundant_parameter_count  # as lme4 counts
        self.aic = float(self._deviance) + 2 * parameter_count
        self.bic = float(self._deviance) + math.log(self.n) * parameter_count

    @CopiedResult
    def groups(self) -> dict[str, int]:
        """The number of levels of each group."""
        return dict(self._group_effects.level_counts)

    @CopiedResult
    def dropped(self) -> list[str]:
        """The names of the columns that were dropped as linearly dependent."""
        return list(self._model.columns.dropped)

    @CopiedTables
    def fixed(self) -> pd.Series:
        """The fixed effects β = (X'V⁻¹X)⁻¹X'V⁻¹y for V = Cov y, indexed by column name."""
        equations = self._solution.equations
        with self._working_arithmetic.use_precision():
            beta = self._output_arithmetic.to_public(
                equations.basis @ self._solution.beta[: equations.p]
            )
        return pd.Series(beta, self._model.columns.names)

    @CopiedTables
    def fixed_covariance(self) -> pd.DataFrame:
        """The covariance matrix (X'V⁻¹X)⁻¹ of `fixed`."""
        with self._working_arithmetic.use_precision():
            matrix = self._output_arithmetic.to_public(
                self._variance * self._compute_fixed_covariance()
            )
        return pd.DataFrame(matrix, self.fixed.index, self.fixed.index)

    @CopiedTables
    def fixed_std_error(self) -> pd.Series:
        """The square roots of the diagonal of `fixed_covariance`."""
        with self._working_arithmetic.use_precision():
            errors = self._output_arithmetic.to_public(
                self._compute_scaled_sd(self._compute_fixed_covariance().diagonal())
            )
        return pd.Series(errors, self.fixed.index)

    @CopiedTables
    def variances(self) -> dict[str, pd.DataFrame | float]:
        """The covariance matrix of each group's effects, and σ² as "Residual"."""
        solution = self._solution
        variances = {}
        with self._working_arithmetic.use_precision():
            for group, names in self._group_effects.effect_names.items():
                total = self._working_arithmetic.create_zeros(len(names), len(names))
                for i, columns in self._group_effects.find_effect_indexes(group):
                    factor = solution.equations.bases[i] @ solution.factors[i]
                    matrix = self._variance * factor * solution.diagonals[i] @ factor.T
                    total[np.ix_(columns, columns)] += (matrix + matrix.T) / 2
                variances[group] = pd.DataFrame(
                    self._output_arithmetic.to_public(total), names, names
                )
            return variances | {"Residual": self._output_arithmetic.to_public([self._variance])[0]}

    @property
    def singular(self) -> bool:
        """Whether a variance is zero or a correlation perfect: the fit lies on the boundary."""
        factors = [
            factor.astype(float)
            for factor in self._solution.factors[: len(self._model.random_codings)]
        ]
        return any(np.linalg.matrix_rank(factor) < len(factor) for factor in factors)

    @CopiedTables
    def random(self) -> dict[str, pd.DataFrame]:
        """The BLUPs: for each group a table with a row for each level."""
        return self._build_group_tables(self._group_effects.compute_effects)

    @CopiedTables
    def random_std_error(self) -> dict[str, pd.DataFrame]:
        """The root mean squared errors of `random`, with the uncertainty of the fixed effects."""
        return self._build_group_tables(lambda group: self._compute_effect_errors(group, False))

    @CopiedTables
    def random_conditional_sd(self) -> dict[str, pd.DataFrame]:
        """The errors of `random` at known fixed effects: the square roots of lme4's `condVar`."""
        return self._build_group_tables(lambda group: self._compute_effect_errors(group, True))

    @CopiedResult
    def fitted(self) -> Array:
        """One value for each row of the table; NaN where a predictor is missing."""
        with self._working_arithmetic.use_precision():
            return self._expand_to_all_rows(
                self._model.y[self._model.is_used] - self._solution.residuals, self._compute_mean
            )

    @CopiedResult
    def residuals(self) -> Array:
        """y − `fitted` for each row of the table; NaN where a value is missing."""
        model = self._model
        with self._working_arithmetic.use_precision():
            values = self._expand_to_all_rows(
                self._solution.residuals,
                lambda rows: model.y[~model.is_used] - self._compute_mean(rows),
            )
        return np.where(model.is_missing, np.nan, values)

    @CopiedResult
    def leverage(self) -> Array:
        """The diagonal of the influence matrix, as lme4's `hatvalues`; 0 in an unused row."""
        with self._working_arithmetic.use_precision():
            values = self._working_arithmetic.create_zeros(len(self._model.is_used))
            values[self._model.is_used] = self._solution.compute_leverage().clip(0, 1)
            return self._output_arithmetic.to_public(values)

    @cached_property
    def df(self) -> float:
        """The effective degrees of freedom tr A, for the influence matrix A."""
        with self._working_arithmetic.use_precision():
            is_float64 = self._output_arithmetic.is_float64
            return self._solution.df if is_float64 else self.leverage.sum()

    def predict(
        self,
        new: TableLike | None = None,
        *,
        random: bool = True,
        new_levels: bool = False,
        deriv: DerivativeOrder = 0,
    ) -> Array:
        """Compute the BLUP x'β + z'b, plus any offset.

        Parameters
        ----------
        new : DataFrame or dict, optional
            The rows to predict; by default the fitted table.
        random : bool, default True
            Whether to include the random effects z'b.
        new_levels : bool, default False
            Whether a group's level that was not fitted has b = 0. Otherwise it is an `InputError`.
        deriv : int or dict, default 0
            For `anova` only, the order of a derivative in one numeric variable, as in {"x": 1}, and
            below the order of its penalty. An integer refers to the only smooth variable.

        Returns
        -------
        ndarray
            One value per row; NaN where a predictor is missing.
        """
        return self._evaluate_rows(
            self._read_rows(new, random, new_levels, deriv), self._compute_mean
        )

    def std_error(
        self,
        new: TableLike | None = None,
        *,
        random: bool = True,
        new_levels: bool = False,
        deriv: DerivativeOrder = 0,
    ) -> Array:
        """Compute the root mean squared error of `predict`, at known variances.

        Parameters
        ----------
        new, random, new_levels, deriv
            As for `predict`. A new level adds the prior variance of its b.

        Returns
        -------
        ndarray
            One value per row; NaN where a predictor is missing.
        """
        return self._evaluate_rows(
            self._read_rows(new, random, new_levels, deriv), self._compute_std_error
        )

    def covariance(
        self,
        new: TableLike | None = None,
        *,
        random: bool = True,
        new_levels: bool = False,
        deriv: DerivativeOrder = 0,
    ) -> Array:
        """Compute the covariance matrix of the errors of `predict`, at known variances.

        Parameters
        ----------
        new, random, new_levels, deriv
            As for `predict`, with at most 5,000 rows. Rows of one new level share its b.

        Returns
        -------
        ndarray
            Its diagonal is the square of `std_error`; NaN where a predictor is missing.
        """
        rows = self._read_rows(new, random, new_levels, deriv)
        with self._working_arithmetic.use_precision():
            matrix = self._variance * compute_row_covariance(rows, self._solution)
            is_known = rows.is_known[:, None] & rows.is_known
            return np.where(is_known, self._output_arithmetic.to_public(matrix), np.nan)

    def draws(
        self,
        new: TableLike | None = None,
        size: int = 100,
        seed: Seed = 0,
        *,
        random: bool = True,
        new_levels: bool = False,
        deriv: DerivativeOrder = 0,
    ) -> Array:
        """Draw the means that `predict` estimates from their posterior, at known variances.

        Parameters
        ----------
        new, random, new_levels, deriv
            As for `covariance`.
        size : int, default 100
            The number of draws.
        seed : int or Generator, default 0
            The argument of `numpy.random.default_rng`.

        Returns
        -------
        ndarray
            float64, with one row per draw; NaN where a predictor is missing.
        """
        covariance = self.covariance(new, random=random, new_levels=new_levels, deriv=deriv)
        mean = self.predict(new, random=random, new_levels=new_levels, deriv=deriv)
        return draw_rows(mean, covariance, size, seed)

    def band(
        self,
        new: TableLike | None = None,
        level: float = 0.95,
        simultaneous: bool = False,
        *,
        random: bool = True,
        new_levels: bool = False,
        deriv: DerivativeOrder = 0,
    ) -> tuple[Array, Array]:
        """Compute limits for the mean that `predict` estimates.

        The limits use Student's quantile. Without random effects its degrees of freedom are
        Satterthwaite's, as in lmerTest. With them the mean squared error is also averaged over the
        uncertainty of the variances, after Kass and Steffey.

        Parameters
        ----------
        new, random, new_levels, deriv
            As for `predict`.
        level : float, default 0.95
            The coverage probability.
        simultaneous : bool, default False
            Whether to cover all rows at once, of which there may be at most 5,000.

        Returns
        -------
        lower, upper : ndarray
            The limits, in float64. They exclude the noise of a new observation.
        """
        rows = self._read_rows(new, random, new_levels, deriv)
        table = self._build_interval_table(rows, level, simultaneous)
        return table.lower.to_numpy(copy=True), table.upper.to_numpy(copy=True)

    def fixed_intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Compute confidence intervals for the fixed effects, by the method of `band`.

        Parameters
        ----------
        level : float, default 0.95
            The pointwise coverage probability.

        Returns
        -------
        DataFrame
            `estimate`, `std_error`, `lower` and `upper` for each fixed effect, in float64.
        """
        p = len(self.fixed)
        units = np.eye(p, len(self._solution.beta), dtype=int)
        rows = self._model.build_population_rows(units)
        return self._build_interval_table(rows, level).set_axis(self.fixed.index)

    def plot(self, kind: str = "residuals", ax: Axes | None = None) -> Axes:
        """Plot the observations' residuals, times √weight, against their fitted values.

        Parameters
        ----------
        kind : {"residuals"}
            The kind of plot.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        if kind != "residuals":
            raise InputError(f'kind must be "residuals", not {kind!r}')
        is_used, weights = self._model.is_used, self._solution.equations.weights
        return plot_against_fitted(self.fitted[is_used], self.residuals[is_used], weights, ax)

    def tidy(self) -> pd.DataFrame:
        """Tabulate each fixed effect, standard deviation and correlation.

        Returns
        -------
        DataFrame
            The columns `effect`, `group`, `term`, `estimate`, `std_error` and `t`, in float64.
        """
        errors = self.fixed_std_error
        variances: dict[str, pd.DataFrame] = self.variances
        rows: list[tuple[str, str, str, float, float]] = [
            ("fixed", "", name, float(estimate), float(errors[name]))
            for name, estimate in self.fixed.items()
        ]
        for coding in self._model.random_codings:
            matrix = variances[coding.group].loc[coding.names, coding.names].to_numpy(float)
            sd = np.sqrt(matrix.diagonal())
            rows += [
                ("sd", coding.group, name, sd[j], np.nan) for j, name in enumerate(coding.names)
            ]
            for i, j in zip(*np.triu_indices(len(sd), 1), strict=True):
                pair, scale = f"{coding.names[i]}, {coding.names[j]}", sd[i] * sd[j] or np.nan
                rows.append(("correlation", coding.group, pair, matrix[i, j] / scale, np.nan))
        rows.append(("sd", "Residual", "", float(self.sigma), np.nan))
        table = pd.DataFrame(rows, columns=["effect", "group", "term", "estimate", "std_error"])
        table = table.drop_duplicates(ignore_index=True)  # effects that two terms share
        return table.assign(t=table.estimate / table.std_error)

    def summary(self) -> str:
        """Format the fit as text.

        Returns
        -------
        str
            The method, the counts, the criterion and the table of `tidy`.
        """
        table = self.tidy().to_string(index=False, na_rep="", float_format="{:.6g}".format)
        return "\n".join([*self._format_heading(), "", *map(str.rstrip, table.splitlines())])

    __repr__ = summary

    def _repr_html_(self) -> str:
        table = self.tidy().to_html(index=False, na_rep="", float_format="{:.6g}".format)
        return f"<p>{'<br>'.join(map(escape, self._format_heading()))}</p>{table}"

    def _format_heading(self) -> list[str]:
        groups = [
            f"{parameter_count:,} levels of {group}"
            for group, parameter_count in self.groups.items()
        ]
        notes = {
            f"Rows left out for a missing value: {self.n_missing:,}": self.n_missing,
            f"Columns dropped as dependent: {', '.join(self.dropped)}": self.dropped,
            "On the boundary: a variance is 0, or a correlation is perfect": self.singular,
        }
        return [
            f"{self.title} {'by' if self._is_estimated else 'at'} {self.method}: {self.formula}",
            ", ".join([f"{self.n:,} observations", *groups]),
            *self._format_criterion().splitlines(),
            *(note for note, applies in notes.items() if applies),
        ]

    def _format_criterion(self) -> str:
        return f"{'REML criterion' if self.reml else 'Deviance'} {float(self._deviance):.4f}"

    def _read_rows(
        self, new: TableLike | None, random: bool, new_levels: bool, deriv: DerivativeOrder
    ) -> PredictionRows:
        if deriv != 0:
            raise InputError(f"deriv must be 0 for a fit of wb.mixed, not {deriv!r}: use wb.anova")
        return self._model.read_rows(new, random, new_levels)

    def _expand_to_all_rows(
        self, observed: Array, compute_unobserved: Callable[[PredictionRows], Array]
    ) -> Array:
        """Return a value for each row of the table, given the values at the observations."""
        is_used, observed = self._model.is_used, self._output_arithmetic.to_public(observed)
        values = np.empty(len(is_used), observed.dtype)
        values[is_used] = observed
        if not is_used.all():
            values[~is_used] = self._evaluate_rows(
                self._model.select_rows(~is_used), compute_unobserved
            )
        return values

    def _evaluate_rows(
        self, rows: PredictionRows, compute: Callable[[PredictionRows], Array]
    ) -> Array:
        with self._working_arithmetic.use_precision():
            return np.where(rows.is_known, self._output_arithmetic.to_public(compute(rows)), np.nan)

    def _compute_mean(self, rows: PredictionRows) -> Array:
        return self._solution.compute_mean(rows.fixed, rows.terms) + rows.offset

    def _compute_std_error(self, rows: PredictionRows) -> Array:
        return self._compute_scaled_sd(
            self._solution.compute_variance(rows.fixed, rows.terms, rows.remainder)
        )

    def _build_interval_table(
        self, rows: PredictionRows, level: float, is_simultaneous: bool = False
    ) -> pd.DataFrame:
        """Estimates, standard errors, and limits that allow for the error of the variances."""
        if is_simultaneous:
            require_target_count(len(rows.fixed))
        mean, variance = moments = self._compute_moments(rows, self._solution)
        band_variance, dof = self._compute_band_variance(rows, moments)
        multipliers = compute_student_quantiles(level, dof)
        if is_simultaneous and rows.is_known.any():
            multipliers = multipliers.clip(
                compute_simultaneous_multiplier(rows, self._solve_for_correlations(), level, dof)
            )
        half_width = multipliers * np.sqrt(band_variance)
        lower, upper = mean - half_width, mean + half_width
        offset = np.asarray(rows.offset, float)
        table = {"estimate": mean + offset, "std_error": np.sqrt(variance)}
        table |= {"lower": lower + offset, "upper": upper + offset}
        return pd.DataFrame({name: np.where(rows.is_known, v, np.nan) for name, v in table.items()})

    def _solve_for_correlations(self) -> HendersonSolution:
        """Return the solution whose error correlations set the width of a simultaneous band."""
        return self._solution

    def _compute_band_variance(self, rows: PredictionRows, moments: Moments) -> tuple[Array, Array]:
        """Return the variance and Student's degrees of freedom of every band and interval.

        `moments` holds the estimates at `rows`, without `rows.offset`, and their mean squared
        errors at the estimated variances. All arrays are float64.
        """
        mean, variance = moments
        total, inverse_dof = variance, np.zeros(len(mean))
        if self._is_estimated:
            is_random = np.zeros(len(mean), bool)
            for term in rows.terms:
                is_random |= (term.columns != 0).any(axis=1)
            if not is_random.all():
                inverse_dof = self._satterthwaite.compute_inverse_dof(
                    variance, lambda factors: self._compute_moments_at_factors(rows, factors)[1]
                )
            if is_random.any():
                averaged, averaged_inverse_dof = average_moments(
                    moments, self._build_random_axes(rows), 1
                )
                averaged_inverse_dof = (averaged_inverse_dof + 1 / (self.n - len(self.fixed))).clip(
                    max=1
                )
                total, inverse_dof = np.where(
                    is_random, [averaged, averaged_inverse_dof], [total, inverse_dof]
                )
        elif self.method != "given variances":
            inverse_dof += 1 / max(self.n - len(self.fixed), 1)
        return total, 1 / inverse_dof.clip(1e-300)

    def _compute_moments(self, rows: PredictionRows, solution: HendersonSolution) -> Moments:
        """Return the estimates and mean squared errors at `solution`, with σ² profiled there."""
        with self._working_arithmetic.use_precision():
            variance = (
                solution.compute_variance(rows.fixed, rows.terms, rows.remainder) * self._variance
            )
            if solution is not self._solution:
                variance *= solution.quadratic / self._solution.quadratic
            mean = solution.compute_mean(rows.fixed, rows.terms).astype(float)
            return Moments(mean, abs(variance.astype(float)))

    def _compute_moments_at_factors(self, rows: PredictionRows, factors: list[Array]) -> Moments:
        with self._working_arithmetic.use_precision():
            return self._compute_moments(rows, self._solution.solve_at_factors(factors))

    def _build_random_axes(self, rows: PredictionRows) -> Iterator[list[tuple[float, Moments]]]:
        """For each axis of the random terms' variances, the moments one standard error each way."""
        for pair in self._sigma_points if self._model.random_codings else ():
            yield [(0.5, self._compute_moments_at_factors(rows, factors)) for factors in pair]

    @cached_property
    def _sigma_points(self) -> list[list[list[Array]]]:
        with self._working_arithmetic.use_precision():
            return compute_sigma_points(*self._build_search()) if self._is_estimated else []

    @cached_property
    def _satterthwaite(self) -> Satterthwaite:
        with self._working_arithmetic.use_precision():
            return Satterthwaite(*self._build_search())

    def _build_search(self) -> tuple[VarianceSearch, list[Array]]:
        """Return the likelihood and the estimated Λ of each term."""
        solution = self._solution
        search = VarianceSearch(
            solution.equations, "REML" if self.reml else "ML", self._estimate.variance_limit
        )
        return search, [factor.astype(float) for factor in solution.factors]

    def _compute_fixed_covariance(self) -> Array:
        """Return Cov β / σ² in the caller's columns."""
        basis = self._solution.equations.basis
        return basis @ self._solution.covariance[: len(basis), : len(basis)] @ basis.T

    def _compute_scaled_sd(self, variance: Array) -> Array:
        return self._working_arithmetic.compute_sqrt(self._variance * abs(variance))

    def _compute_effect_errors(self, group: str, is_beta_known: bool) -> Array:
        variances = self._group_effects.compute_error_variances(group, is_beta_known)
        return self._compute_scaled_sd(variances)

    def _build_group_tables(self, compute: Callable[[str], Array]) -> dict[str, pd.DataFrame]:
        levels = {coding.group: coding.levels for coding in self._model.random_codings}
        with self._working_arithmetic.use_precision():
            return {
                group: pd.DataFrame(
                    self._output_arithmetic.to_public(compute(group)), levels[group].labels, names
                ).rename_axis(group)
                for group, names in self._group_effects.effect_names.items()
            }
