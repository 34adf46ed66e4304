"""Smoothing-spline ANOVA: additive and tensor-product models, with optional random effects.

Each penalised subspace's kernel matrix is factored as ZZ', which makes the whole a mixed model.
"""

from collections.abc import Mapping
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from workbench.core.arithmetic import FLOAT64
from workbench.core.errors import ConvergenceError, InputError
from workbench.core.inputs import Array, parse_numbers, to_float64
from workbench.core.missing_codes import MissingValues
from workbench.core.types import ExactReal
from workbench.design.formula.marginals import PenaltyOption
from workbench.design.formula.matrices import MAX_CELLS, MAX_COLUMNS
from workbench.design.formula.model import FormulaData, WeightsLike
from workbench.design.formula.table_columns import TableLike
from workbench.design.formula.tensor import TensorModel, TensorOptions
from workbench.inference.anova_degeneracy import DegeneracyCheck
from workbench.inference.variance_search import VarianceSearch
from workbench.models.mixed_model import EXACT_FIT_TOLERANCE, check_estimable, compute_checked_start
from workbench.models.smooth_term_basis import SmoothTermBasis
from workbench.results.anova_fit import AnovaFit
from workbench.results.mixed_fit import VarianceEstimate
from workbench.solvers.sparse.contrasts import CriterionPoint
from workbench.solvers.sparse.graded import GradedEquations, solve_equations
from workbench.solvers.sparse.henderson import HendersonEquations
from workbench.solvers.sparse.solution import HendersonSolution

# On θ‖K − ZZ'‖ in the Frobenius norm, which approximates the norm of the fit's error over σ.
_TRUNCATION_TOLERANCE = 0.01
_MIN_RELATIVE_VARIANCE = 30  # the minimum θ tr K that a basis is built for.
_ROUGH_RANKS = 250, 1000
# Upper bounds on θ tr K, for noise-free data. The next is tried if a factorisation fails.
_VARIANCE_LIMITS = 1e15, 1e12, 1e9
_MIN_RESOLVED_DF = 5  # that float64 must resolve for a term of a concentrated variable
_MIN_ROUGH_DF = 30  # the same if its residuals are autocorrelated


def anova(
    formula: str,
    table: TableLike,
    *,
    lam: str | Mapping[str, ExactReal] = "gml",
    penalty: Mapping[str, PenaltyOption] | None = None,
    domain: Mapping[str, ArrayLike] | None = None,
    weights: WeightsLike = None,
    rank: int | None = None,
    na_values: MissingValues = None,
) -> AnovaFit:
    """Fit a smoothing-spline ANOVA model: a sum of smooth terms, with optional random effects.

    The fit minimises (1/n) Σ wᵢrᵢ² + Σ λ_k J_k(f), with one λ for each penalised subspace of the
    tensor product of the variables' spaces, as `ssanova0` in R's gss does.

    Parameters
    ----------
    formula : str
        Such as "y ~ a + b", "y ~ a * b" or "y ~ t + (t | subject)".
    table : DataFrame or dict
        A pandas or Polars table, or a dict of columns. Rows with a missing value are omitted and
        counted.
    lam : {"gml", "reml", "gcv"} or dict, default "gml"
        The criterion that selects each λ; "reml" is an alias of "gml". Without random terms, a dict
        in the form of a result's `lam` gives the values.
    penalty : dict, optional
        By variable name: a string, an operator, a `Space`, or None for a straight line. The default
        is a cubic spline. A factor is unpenalised unless its entry is "ridge".
    domain : dict, optional
        By variable name: the interval over which its components average to zero. The default is the
        range of the data.
    weights : array_like or str, optional
        A column or its name. Row i has the residual variance σ²/wᵢ.
    rank : int, optional
        The maximum rank of each subspace's basis. By default a basis grows until its truncation
        error is negligible.
    na_values : optional
        The codes that mean missing in numeric variables, as for `fit`.

    Returns
    -------
    AnovaFit
        The estimates, with components, standard errors and bands.

    Raises
    ------
    InputError
        If an argument is invalid, or float64 cannot resolve a predictor's range.
    ConvergenceError
        If the search does not converge, or rounding error exceeds the residual variance.

    Notes
    -----
    The computation is in float64. It is limited to 200 subspaces, and to 5,000 columns and 2·10⁸
    cells including the bases. The search can miss the global minimum of the criterion.
    """
    criterion = lam.strip().lower() if isinstance(lam, str) else None
    if not isinstance(lam, Mapping) and criterion not in ("gml", "reml", "gcv"):
        raise InputError(f'lam must be "gml", "reml", "gcv" or a dict, not {lam!r}')
    if rank is not None and not (isinstance(rank, Integral) and rank > 0):
        raise InputError(f"rank must be a positive integer, not {rank!r}")
    options: TensorOptions = {"penalty": penalty or {}, "domain": domain or {}}
    model = TensorModel(formula, table, weights, options, na_values)
    if not model.columns.smooths:
        raise InputError(f"{formula!r} has no penalised term, such as a variable of three values")
    data, points = model.build_data(), model.columns.points[model.is_used]
    marginals = model.columns.marginals
    smooths = [SmoothTermBasis(s, marginals, points, data.weights) for s in model.columns.smooths]
    model.features = [smooth.features for smooth in smooths]
    for variance_limit in _VARIANCE_LIMITS:
        try:
            estimator = AnovaEstimator(model, data, smooths, rank, variance_limit)
            estimate = estimator.estimate_variances(criterion or lam)
        except np.linalg.LinAlgError:
            continue
        return AnovaFit(model, estimate, estimator.degeneracy_check)
    for smooth in smooths:
        if smooth.concentrated_marginals:
            raise smooth.build_resolution_error()
    raise ConvergenceError(
        "the residual variance is below the rounding error:"
        " the model fits the response almost exactly"
    )


class AnovaEstimator:
    """Alternates between estimating the variances and extending the bases."""

    def __init__(
        self,
        model: TensorModel,
        data: FormulaData,
        smooths: list[SmoothTermBasis],
        rank: int | None,
        variance_limit: float,
    ) -> None:
        self.model = model
        self.data = data
        self.smooths = smooths
        self.variance_limit = variance_limit
        self.max_rank = rank or MAX_COLUMNS + 1
        self.is_graded = any(smooth.concentrated_marginals for smooth in smooths)
        self.max_column_count = min(MAX_COLUMNS, MAX_CELLS // len(data.y))
        points = model.columns.points[model.is_used]
        columns = {
            index for subspace in model.columns.smooths for index in subspace.variable_indices
        }
        x = points[:, columns.pop()] if len(columns) == 1 else None
        self.degeneracy_check = DegeneracyCheck(
            data, points, x, self.build_equations, variance_limit
        )

    def estimate_variances(self, lam: str | Mapping[str, ExactReal]) -> VarianceEstimate:
        if isinstance(lam, Mapping):
            variances = self._convert_given_lambdas(lam)
            self._extend_bases(variances)
            equations = self._build_checked_equations()
            solution = solve_equations(equations, list(np.sqrt(variances).reshape(-1, 1, 1)))
            return VarianceEstimate(
                solution, solution.quadratic / (equations.n - equations.p), "given λ"
            )

        self._extend_bases(np.zeros(len(self.smooths)))
        names = [part.group for part in self.model.random_codings] + [s.name for s in self.smooths]
        equations, method = self._build_checked_equations(), "GCV" if lam == "gcv" else "REML"
        if self._is_exact_fit(equations):
            sizes = [*map(len, equations.bases), *[1] * len(self.smooths)]
            return VarianceEstimate(
                HendersonSolution(equations, [np.zeros((k, k)) for k in sizes]), 0.0, method
            )
        search = VarianceSearch(equations, method, self.variance_limit)
        start = compute_checked_start(search, names)
        best = search.scan_variances() if self.is_graded else search.find_multistart_minimum(start)
        search, best = self._refine_bases(search, best)
        # A high frequency, such as seasonality on a trend, gives a second minimum at small λ.
        solution = solve_equations(search.equations, best.factors)
        for k, smooth in enumerate(self.smooths, len(self.model.random_codings)):
            for rank in _ROUGH_RANKS:
                if smooth.has_residual_autocorrelation(solution.residuals * self.data.weights):
                    search, best = self._refine_bases(
                        *self._search_from_rough_start(search, best, k, smooth, rank)
                    )
                    solution = solve_equations(search.equations, best.factors)
        if corrected := self.degeneracy_check.correct_estimate(search, solution):
            best, solution = corrected, solve_equations(search.equations, corrected.factors)
        if self.is_graded:
            self._check_resolution(search, solution)
        variance, n = solution.quadratic / search.dof, search.equations.n
        if lam == "gcv":  # RSS/(n − df), without the subtraction
            variance = np.sqrt(np.exp(best.value / n) * solution.rss / n)
        return VarianceEstimate(solution, variance, search.method, self.variance_limit)

    def _is_exact_fit(self, equations: HendersonEquations) -> bool:
        """Whether y lies in the unpenalised space, and n exceeds its dimension."""
        tolerance = EXACT_FIT_TOLERANCE * abs(self.data.y).max()
        return equations.n > equations.p and abs(equations.y).max() <= tolerance

    def _check_resolution(self, search: VarianceSearch, solution: HendersonSolution) -> None:
        """Raise InputError if rounding error, not the criterion, determined a term's smoothness."""
        equations = search.equations
        if solution.rss < 1e-8 * equations.y**2 @ equations.weights:
            return
        for k, smooth in enumerate(self.smooths):
            index = len(self.model.random_codings) + k
            residuals = solution.residuals * equations.weights
            if smooth.is_degenerate_product and smooth.compute_neighbour_score(residuals) > 3:
                raise smooth.build_resolution_error()
            limit, eigenvalues = search.factor_limits[index], equations.gram.diagonal()
            max_df = np.sum(limit**2 * eigenvalues[equations.smooth_slices[k]] > 1)
            if not smooth.concentrated_marginals or max_df >= min(
                len(smooth.weights) // 3, self.max_rank // 2
            ):
                continue
            is_underfitted = max_df < _MIN_ROUGH_DF and smooth.has_residual_autocorrelation(
                residuals
            )
            is_unresolved = max_df < _MIN_RESOLVED_DF and not smooth.is_degenerate_product
            is_near_limit = solution.factors[index].item() > limit / 3
            if is_unresolved or is_underfitted or is_near_limit:
                raise smooth.build_resolution_error()

    def _refine_bases(
        self, search: VarianceSearch, best: CriterionPoint
    ) -> tuple[VarianceSearch, CriterionPoint]:
        while self._extend_bases(np.ravel(best.factors[-len(self.smooths) :]) ** 2):
            search = VarianceSearch(
                self._build_checked_equations(), search.method, self.variance_limit
            )
            best = search.find_local_minimum(best.factors)
        return search, best

    def _search_from_rough_start(
        self,
        search: VarianceSearch,
        best: CriterionPoint,
        k: int,
        smooth: SmoothTermBasis,
        rank: int,
    ) -> tuple[VarianceSearch, CriterionPoint]:
        """Restart with a large k-th variance, and a basis of `rank` if the size limits allow."""
        features, previous_column_count = smooth.features, self._count_columns()
        rank = min(
            rank, self.max_rank, features.rank + self.max_column_count - previous_column_count
        )
        while features.rank < rank and features.residual_diagonal.any():
            features.increase_rank(rank - features.rank)
        if self._count_columns() > previous_column_count:
            search = VarianceSearch(
                self._build_checked_equations(), search.method, self.variance_limit
            )
            best = search.find_local_minimum(best.factors)
        factor = smooth.compute_rough_factor()
        if self.is_graded:  # the diagonal holds the term's eigenvalues
            span = search.equations.smooth_slices[k - len(self.model.random_codings)]
            factor[:] = np.median(search.equations.gram.diagonal()[span]) ** -0.5
        factor = factor.clip(max=search.factor_limits[k])
        other = search.find_local_minimum([*best.factors[:k], factor, *best.factors[k + 1 :]])
        return search, search.select_best_point(best, other)

    def _extend_bases(self, variances: Array) -> bool:
        """Extend each basis to the tolerance at its variance. Return whether any was extended."""
        previous_column_count = self._count_columns()
        for smooth, variance in zip(self.smooths, variances, strict=True):
            features, variance = (
                smooth.features,
                max(variance, _MIN_RELATIVE_VARIANCE / smooth.trace),
            )
            tolerance = _TRUNCATION_TOLERANCE
            while (
                smooth.estimate_truncation_error(variance) > tolerance
                and features.rank < self.max_rank
            ):
                features.increase_rank(self.max_rank - features.rank)
                tolerance = _TRUNCATION_TOLERANCE / 2  # a margin for changes in the variance
                if self._count_columns() > self.max_column_count:
                    suggested_rank = (self.max_column_count - self.data.fixed.shape[1]) // len(
                        self.smooths
                    )
                    raise InputError(
                        f"{smooth.name} needs a basis that makes the model exceed {MAX_COLUMNS:,}"
                        f" columns or {MAX_CELLS:,} cells: limit it with rank={suggested_rank}"
                    )
        return self._count_columns() > previous_column_count

    def _count_columns(self) -> int:
        return self.data.fixed.shape[1] + sum(smooth.features.rank for smooth in self.smooths)

    def _build_checked_equations(self) -> HendersonEquations:
        equations = self.build_equations(slice(None))
        if not self._is_exact_fit(equations):
            check_estimable(equations, self.model.random_codings, self.data.y)
        return equations

    def build_equations(self, rows: Array | slice) -> HendersonEquations:
        data, smooth_widths = self.data, [smooth.features.rank for smooth in self.smooths]
        fixed = np.empty((len(data.y), self._count_columns()), order="F")
        start = data.fixed.shape[1]
        fixed[:, :start] = data.fixed
        for smooth, block in zip(
            self.smooths,
            np.split(fixed.T[start:], np.cumsum(smooth_widths[:-1], dtype=int)),
            strict=True,
        ):
            smooth.features.columns.T.take(smooth.point_indices, axis=1, out=block, mode="clip")
        terms = [term.select_rows(rows) for term in data.terms]
        arguments = data.y[rows], fixed[rows], terms, data.weights[rows]
        return (
            GradedEquations(
                *arguments, smooth_widths, [smooth.min_trace for smooth in self.smooths]
            )
            if self.is_graded
            else HendersonEquations(*arguments, FLOAT64, smooth_widths)
        )

    def _convert_given_lambdas(self, lam: Mapping[str, ExactReal]) -> Array:
        names = [smooth.name for smooth in self.smooths]
        if self.model.random_codings:
            raise InputError('with random effects lam must be "gml" or "gcv"')
        if lam.keys() != set(names):
            raise InputError(f"lam must have the keys {names}")
        values = to_float64(parse_numbers([lam[name] for name in names], "lam"), "lam")
        if values.ndim > 1 or not (values > 0).all():
            raise InputError("each lam must be a positive number")
        for smooth, value in zip(self.smooths, values, strict=True):
            if value < (min_lam := smooth.min_trace / len(self.data.y) / _VARIANCE_LIMITS[0]) / 2:
                raise InputError(
                    f"in float64 the lam of {smooth.name} must be at least {min_lam:.2g}"
                )
        return 1 / (len(self.data.y) * values)
