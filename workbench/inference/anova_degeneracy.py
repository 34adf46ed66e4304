"""The rules of `numeric.degeneracy` for a model with several variances."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.core.inputs import Array
from workbench.design.formula.model import FormulaData
from workbench.inference.variance_paths import Factors, match_noise_variance
from workbench.inference.variance_search import VarianceSearch
from workbench.numeric import degeneracy
from workbench.solvers.sparse.contrasts import CriterionPoint
from workbench.solvers.sparse.graded import solve_equations
from workbench.solvers.sparse.henderson import HendersonEquations
from workbench.solvers.sparse.solution import HendersonSolution


@dataclass
class DegeneracyCheck:
    """`build_equations` takes the indices of some rows of `data`, whose predictors are `points`.

    `x` is the variable of the smooth terms if they have only one.
    """

    data: FormulaData
    points: Array
    x: Array | None
    build_equations: Callable[[Array | slice], HendersonEquations]
    variance_limit: float

    def correct_estimate(
        self, search: VarianceSearch, estimate: HendersonSolution
    ) -> CriterionPoint | None:
        """Return a replacement for `estimate`, the minimum of `search`, or None to keep it."""
        row_count, df = search.equations.n, estimate.df
        distinct = self.solve_distinct_rows(df)
        if distinct is not None:
            ratio = math.sqrt(distinct[0].equations.n / row_count)  # for the same λ
            term_count = len(self.data.terms)
            factors = [f * ratio ** (k >= term_count) for k, f in enumerate(distinct[1].factors)]
        elif search.method == "GCV" and df > degeneracy.GCV_DF_FRACTION * row_count:
            factors = list(self._solve_reference(search.equations, slice(None))[1].factors)
        else:
            corrected = self._correct_interpolation(search, estimate, slice(None))
            return None if corrected is None else search.evaluate_criterion(corrected)

        reference = solve_equations(search.equations, factors)
        min_quadratic = degeneracy.MIN_QUADRATIC_RATIO * reference.quadratic
        max_df = degeneracy.MAX_DF_RATIO * reference.df
        if estimate.quadratic >= min_quadratic and (df <= max_df or not self._has_zero_pure_error):
            return None
        local = search.find_local_minimum(factors)
        solution = solve_equations(search.equations, local.factors)
        is_admissible = solution.quadratic >= min_quadratic and solution.df <= max_df
        return local if is_admissible else search.evaluate_criterion(factors)

    def solve_distinct_rows(self, df: float) -> tuple[VarianceSearch, HendersonSolution] | None:
        """The reference fit if there are repeated rows, and a fit with `df` nearly interpolates."""
        # A local search does not reach the limit λ = 0, however low the criterion is there.
        df = math.inf if self._has_zero_pure_error else df
        max_row_count = df / degeneracy.REPEATED_DF_FRACTION
        rows = degeneracy.find_few_distinct_rows(self._coordinates, self.data.y, max_row_count)
        if rows is None or len(rows) < self.data.fixed.shape[1] + 2:
            return None
        return self._solve_reference(self.build_equations(rows), rows)

    @cached_property
    def _has_zero_pure_error(self) -> bool:
        return degeneracy.has_zero_pure_error(self._coordinates, self.data.y)

    @cached_property
    def _coordinates(self) -> Array:
        # Codes are integers, so rows of different groups are never nearly equal.
        return np.column_stack([self.points, *(term.codes for term in self.data.terms)])

    def _solve_reference(
        self, equations: HendersonEquations, rows: Array | slice
    ) -> tuple[VarianceSearch, HendersonSolution]:
        search = VarianceSearch(equations, "REML", self.variance_limit)
        solution = solve_equations(search.equations, search.find_best_minimum().factors)
        corrected = self._correct_interpolation(search, solution, rows)
        return search, solution if corrected is None else solve_equations(
            search.equations, corrected
        )

    def _correct_interpolation(
        self, search: VarianceSearch, estimate: HendersonSolution, rows: Array | slice
    ) -> Factors | None:
        if estimate.df <= search.equations.n - 1:
            return None
        y, weights = self.data.y[rows], self.data.weights[rows]
        if self.x is not None and not self.data.terms:
            variance = degeneracy.estimate_noise_variance(
                self.x[rows], y, weights, self.data.fixed[rows]
            )
            return match_noise_variance(search, estimate, variance) if variance else None
        # With several variables, noise is detectable only from the σ that the likelihood permits.
        factors = match_noise_variance(search, estimate, math.inf)
        variance = solve_equations(search.equations, factors).quadratic / search.dof
        return None if degeneracy.is_negligible(variance, y, weights) else factors
