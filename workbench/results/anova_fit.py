"""A fitted smoothing-spline ANOVA model."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from workbench.core.arithmetic import FLOAT64
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.design.formula.derivatives import parse_derivative, read_derivative_rows
from workbench.design.formula.model import DerivativeOrder, PredictionRows
from workbench.design.formula.subspace import INTERCEPT
from workbench.design.formula.table_columns import TableLike
from workbench.design.formula.tensor import TensorModel
from workbench.inference.anova_degeneracy import DegeneracyCheck
from workbench.inference.variance_paths import Factors, scan_posterior
from workbench.inference.variance_search import VarianceSearch
from workbench.numeric.averaging import Moments, average_moments
from workbench.numeric.criteria import compute_gcv
from workbench.results.mixed_fit import MixedFit, VarianceEstimate
from workbench.solvers.sparse.graded import get_reference_traces, solve_equations
from workbench.solvers.sparse.solution import HendersonSolution
lazy from workbench.plots.components import plot_component

_GRID_POINT_COUNTS = frozendict({1: 200, 2: 40})  # per numeric variable, by their number
_PLOT_KINDS = "fit", "residuals"


class AnovaFit(MixedFit):
    """The result of `anova`: a mixed model whose population mean is a sum of components.

    `log_likelihood` is conditional on the fitted values, and `aic` and `bic` count df + 1
    parameters, so all three are independent of the predictors' units. Other attributes are those of
    `MixedFit`.
    """

    title = "Smoothing-spline ANOVA"
    _model: TensorModel

    def __init__(
        self, model: TensorModel, estimate: VarianceEstimate, check: DegeneracyCheck
    ) -> None:
        with np.errstate(invalid="ignore"):  # 0/0 if σ = 0
            super().__init__(model, estimate, FLOAT64)
        self._tensor, solution = model.columns, estimate.solution
        self._degeneracy_check = check
        log_determinant = solution.equations.logdet_offsets[0]  # of the errors' covariance, over σ²
        if estimate.variance:
            deviance = self.n * (math.log(2 * math.pi * solution.rss / self.n) + 1)
        else:
            self.reml_criterion = deviance = -math.inf
        self.log_likelihood = -float(deviance + log_determinant) / 2
        del self.aic, self.bic  # those of the restricted likelihood would hide the properties

    @cached_property
    def aic(self) -> float:  # type: ignore[override]
        """−2 `log_likelihood` + 2(df + 1)."""
        return -2 * self.log_likelihood + 2 * (self.df + 1)

    @cached_property
    def bic(self) -> float:  # type: ignore[override]
        """−2 `log_likelihood` + (df + 1) log n."""
        return -2 * self.log_likelihood + math.log(self.n) * (self.df + 1)

    @property
    def terms(self) -> list[str]:
        """The names of the formula's terms, without the intercept."""
        return [term for term in self._tensor.terms if term != INTERCEPT]

    @property
    def lam(self) -> dict[str, float]:
        """Each λ_k of (1/n) Σ wᵢrᵢ² + Σ λ_k J_k(f), in the variables' own units."""
        variances = np.ravel(self._solution.factors[len(self._model.random_codings) :]) ** 2
        with np.errstate(divide="ignore"):
            values = (1 / (self.n * variances)).tolist()
        return dict(zip((smooth.name for smooth in self._tensor.smooths), values, strict=True))

    @property
    def smooth_df(self) -> dict[str, float]:
        """The contribution of each penalised subspace to `df`."""
        return dict(
            zip(self.lam, self._solution.term_dfs[len(self._model.random_codings) :], strict=True)
        )

    @property
    def fixed(self) -> pd.Series:  # type: ignore[override]
        """The coefficients of the unpenalised subspaces, indexed by column name."""
        return pd.Series(self._fixed_map @ self._solution.beta, self._tensor.names)

    @cached_property
    def gcv(self) -> float:
        """The generalised cross-validation score n RSS / (n − df)²."""
        return compute_gcv(self._solution.rss, min(self.df, self.n - 1e-9), self.n)

    def component(
        self,
        terms: str | Iterable[str],
        new: TableLike | None = None,
        level: float = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Estimate a term, or the sum of several, with its standard error and band.

        Parameters
        ----------
        terms : str or iterable of str
            Names from `terms`, or "(Intercept)".
        new : DataFrame or dict, optional
            The rows to evaluate, which need only the terms' variables. The default is a grid, which
            is limited to one or two variables.
        level : float, default 0.95
            The coverage probability.
        simultaneous : bool, default False
            Whether to cover all rows at once, of which there may be at most 5,000.

        Returns
        -------
        DataFrame
            `estimate`, `std_error`, `lower` and `upper`, after the grid's columns if `new` is None.
        """
        terms = self._validate_terms(terms)
        if new is None:
            grid, points = self._build_grid(terms)
            is_known = np.ones(len(points), bool)
        else:
            frame = self._model.build_frame(new)
            grid = pd.DataFrame()
            points = self._tensor.read_points(frame, terms)
            is_known = ~frame.is_missing
        rows = self._model.expand_points(points, terms)._replace(is_known=is_known)
        return pd.concat([grid, self._build_interval_table(rows, level, simultaneous)], axis=1)

    def plot(  # type: ignore[override]
        self,
        terms: str | Iterable[str] | None = None,
        ax: Axes | None = None,
        level: float = 0.95,
        *,
        kind: str = "fit",
    ) -> Axes:
        """Plot a `component` of one or two variables, or the residuals.

        Parameters
        ----------
        terms : str or iterable of str, optional
            As for `component`; by default the whole population mean. A `kind` that is not the name
            of a term may be passed here, as in `plot("residuals")`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.
        level : float, default 0.95
            The pointwise coverage probability.
        kind : {"fit", "residuals"}
            The component with its band, or the residuals times √weight against the fitted values.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        if isinstance(terms, str) and terms in _PLOT_KINDS and terms not in self.terms:
            return self.plot(None, ax, level, kind=terms)
        if kind not in _PLOT_KINDS:
            raise InputError(f'kind must be "fit" or "residuals", not {kind!r}')
        if kind == "residuals":
            if terms is not None:
                raise InputError(f'kind="residuals" takes no terms, but terms is {terms!r}')
            return super().plot(kind, ax)
        terms = self._validate_terms([INTERCEPT, *self.terms] if terms is None else terms)
        marginals = [self._tensor.marginals[j] for j in self._find_variable_indices(terms)]
        return plot_component(marginals, self.component(terms, level=level), " + ".join(terms), ax)

    def tidy(self) -> pd.DataFrame:
        """Tabulate the estimates, with λ and the degrees of freedom of each penalised subspace.

        The unpenalised part of a smooth term has no `t`, which would not test the term.

        Returns
        -------
        DataFrame
            The columns of `MixedFit.tidy`, and `df`.
        """
        table, tensor = super().tidy(), self._tensor
        smooth_terms = {subspace.term for subspace in tensor.smooths}
        labels = [label for s in tensor.fixed if s.term in smooth_terms for label in s.labels]
        is_part = (table.effect == "fixed") & table.term.isin(labels)
        table.loc[is_part, ["group", "t"]] = ["unpenalised part", np.nan]
        if not self.sigma:
            table["t"] = np.nan
        smooths = pd.DataFrame({"estimate": self.lam, "df": self.smooth_df})
        smooths = smooths.reset_index(names="term").assign(effect="lam", group="")
        return pd.concat([table, smooths], ignore_index=True)

    def _read_rows(
        self, new: TableLike | None, random: bool, new_levels: bool, deriv: DerivativeOrder
    ) -> PredictionRows:
        index, order = (0, 0) if deriv == 0 else parse_derivative(self._tensor, deriv)
        if order:
            return read_derivative_rows(self._model, new, random, index, order)
        return self._model.read_rows(new, random, new_levels)

    def _format_criterion(self) -> str:
        estimate = self._estimate
        equations = estimate.solution.equations
        traces = get_reference_traces(equations)
        is_at_limit = (
            min(self.n * np.array([*self.lam.values()]) / traces) * estimate.variance_limit < 1.001
        )
        note = "\nThe data are almost free of noise: λ is as small as float64 allows" * bool(
            is_at_limit
        )
        return f"Conditional AIC {self.aic:.4f}, GCV {self.gcv:.6g}, df {self.df:.4g}{note}"

    @cached_property
    def _fixed_map(self) -> Array:
        """The matrix that maps all coefficients of the equations to the fixed effects."""
        equations = self._solution.equations
        units = np.eye(equations.p, len(equations.gram))
        return equations.transform_rows(units, self._model.build_population_designs(equations.p))[0]

    def _compute_fixed_covariance(self) -> Array:
        return self._fixed_map @ self._solution.covariance @ self._fixed_map.T

    def _solve_for_correlations(self) -> HendersonSolution:
        """Solve at the lower quartile of each λ, as small λ dominate the maximum error."""
        quartiles = []
        for nodes in self._smooth_axes[1] if self._is_estimated and self.sigma else ():
            index = np.searchsorted(np.cumsum([weight for weight, _ in nodes]), 0.25)
            quartiles.append(nodes[int(index)][1])
        if not quartiles:
            return self._solution
        start = len(self._model.random_codings)
        smooth_factors = np.abs([factors[start:] for factors in quartiles]).max(axis=0)
        return self._solution.solve_at_factors([*self._solution.factors[:start], *smooth_factors])

    def _compute_band_variance(self, rows: PredictionRows, moments: Moments) -> tuple[Array, Array]:
        if not self._is_estimated or not self.sigma:
            variance, inverse_dof = moments.variance, np.array(1 / max(self.n - len(self.fixed), 1))
        else:
            search, axes = self._smooth_axes

            def compute_moments(factors: Factors) -> Moments:
                solution = solve_equations(search.equations, factors)
                error = abs(solution.compute_variance(rows.fixed, rows.terms, rows.remainder))
                mean = solution.compute_mean(rows.fixed, rows.terms)
                return Moments(mean, error * solution.quadratic / search.dof)

            smooth_axes = (
                ((w, compute_moments(factors)) for w, factors in nodes) for nodes in axes
            )
            variance, inverse_dof = average_moments(
                moments, chain(smooth_axes, self._build_random_axes(rows)), 2 if self.groups else 4
            )
            inverse_dof = (inverse_dof + 1 / search.dof).clip(max=1)
        return variance, 1 / inverse_dof

    @cached_property
    def _smooth_axes(self) -> tuple[VarianceSearch, list[list[tuple[float, Factors]]]]:
        """The likelihood that bands average over, and the weighted nodes of each smooth term."""

        def scan_terms(
            search: VarianceSearch, estimate: HendersonSolution
        ) -> tuple[list[list[tuple[float, Factors]]], float]:
            indices = range(len(self._model.random_codings), len(estimate.factors))
            scans = [scan_posterior(search, estimate, index) for index in indices]
            return [nodes for nodes, _ in scans if nodes], max(df for _, df in scans)

        search = self._build_search()[0]
        axes, df = scan_terms(search, self._solution)
        # Where repeated rows make the likelihood unbounded, it has no posterior.
        if distinct := self._degeneracy_check.solve_distinct_rows(df):
            return distinct[0], scan_terms(*distinct)[0]
        return search, axes

    def _validate_terms(self, terms: str | Iterable[str]) -> list[str]:
        terms = [terms] if isinstance(terms, str) else list(terms)
        if not terms or not set(terms) <= self._tensor.terms.keys():
            raise InputError(f"the terms of this fit are {list(self._tensor.terms)}, not {terms}")
        return terms

    def _find_variable_indices(self, terms: Sequence[str]) -> list[int]:
        return sorted({j for term in terms for j in self._tensor.terms[term]})

    def _build_grid(self, terms: Sequence[str]) -> tuple[pd.DataFrame, Array]:
        variable_indices = self._find_variable_indices(terms)
        marginals = [self._tensor.marginals[j] for j in variable_indices]
        if not 0 < len(variable_indices) <= 2:
            raise InputError(
                f"{terms} has {len(variable_indices)} variables, but a grid needs 1 or 2: pass new"
            )
        point_count = _GRID_POINT_COUNTS.get(sum(not marginal.levels for marginal in marginals), 0)
        axes = [marginal.build_grid(point_count) for marginal in marginals]
        points = np.zeros(
            (np.prod([len(values) for values, _ in axes]), len(self._tensor.marginals))
        )
        points[:, variable_indices] = pd.MultiIndex.from_product(
            [values for values, _ in axes]
        ).to_frame()
        return pd.MultiIndex.from_product([labels for _, labels in axes]).to_frame(False), points
