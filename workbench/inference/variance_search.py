"""The variances of a linear mixed model, by REML, maximum likelihood or GCV.

Where the dense form applies and every variance is one number, Newton's method finds them.

Otherwise the search runs over full, unconstrained factors Λ. Then Σ = ΛΛ' reaches every boundary
smoothly, and a boundary that is no minimum is a saddle. Descent can still stop at a saddle,
so the result must pass the test for a minimum over Σ ≥ 0: ∂criterion/∂Σ has no negative eigenvalue.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise, starmap

import numpy as np

from workbench.core.errors import ConvergenceError
from workbench.core.inputs import Array
from workbench.inference.variance_coordinates import FactorCoordinates, compute_matrix_power
from workbench.numeric.average_information import CriterionEvaluation, minimize_by_newton
from workbench.numeric.criteria import compute_reml, compute_reml_derivative
from workbench.numeric.optimization import find_local_minimum
from workbench.solvers.sparse.contrasts import (
    ContrastCriteria,
    CriterionPoint,
    convert_score_to_point,
    evaluate_at_factors,
)
from workbench.solvers.sparse.graded import (
    GradedEquations,
    get_reference_traces,
    get_unmerged_equations,
    solve_equations,
)
from workbench.solvers.sparse.henderson import HendersonEquations

type _StartScale = float | tuple[float, float]  # a pair applies to alternate terms

_MAX_DESCENT_ROUNDS = 8
_VALUE_TOLERANCE = 1e-7  # a smaller change in the criterion is negligible
_COARSE_TOLERANCE, _FINE_TOLERANCE = 1e-3, 1e-12  # on the predicted decrease of a Newton step
_MIN_RELATIVE_SD = 1e-3  # in standard errors of an effect; a smaller standard deviation may be zero
_MIN_UNIMODAL_DF = 10  # with more degrees of freedom per variance, a second minimum is very rare
_START_SCALES: Sequence[_StartScale] = (0.05, 0.05), (8.0, 8.0), (0.05, 8.0), (8.0, 0.05)
# For Newton's method. Further starts seldom lower REML, and lower GCV only with worse fits.
_SMOOTH_START_SCALES: Mapping[str, Sequence[_StartScale]] = frozendict(
    REML=(1, 0.05, (4, 0.05)), GCV=(1, 0.3, 0.05, (1, 0.05))
)
# Multiplications per iteration, up to which a search uses several starts.
_MAX_MULTISTART_COST = 3e6
_MAX_SCAN_INCREASE = 30  # above the minimum; a scan that has reached the finest scale stops there
_SMOOTH_LEVEL_COUNT = 4  # a smooth term's variance is about as precise as one from this many levels
_MIN_RESTART_SD = 1e3  # of a random term, in units of σ
_MAX_RESTARTS = 10
_RESTART_TOLERANCE = 1e-6  # on the decrease of the criterion


class VarianceSearch:
    """Minimises `method`: "REML", "ML" or "GCV". Use with the equations' arithmetic active.

    Each Λ is float64 in every arithmetic. A smooth term's variance, summed over the rows, is at
    most `variance_limit` times σ².
    """

    def __init__(
        self, equations: HendersonEquations, method: str, variance_limit: float = np.inf
    ) -> None:
        equations = get_unmerged_equations(equations)
        self.equations, self.dof = equations, equations.n - equations.p * (method != "ML")
        self.method = method
        term_count, smooths = len(equations.terms), equations.smooth_slices
        self.level_counts = [term.level_count for term in equations.terms]
        self.level_counts += [_SMOOTH_LEVEL_COUNT] * len(smooths)
        # The standard error, over σ, of one level's effect estimated on its own.
        self.effect_std_errors = [
            np.sqrt(term.level_count / equations.n) for term in equations.terms
        ]
        self.effect_std_errors += [
            equations.gram.diagonal()[span].sum() ** -0.5 for span in smooths
        ]
        traces = get_reference_traces(equations)
        self.factor_limits = [np.inf] * term_count + [
            np.sqrt(variance_limit / trace) for trace in traces
        ]

        contrasts = ContrastCriteria(equations)
        self.evaluate_criterion: Callable[[list[Array]], CriterionPoint] = partial(
            evaluate_likelihood, equations, method != "ML"
        )
        self.cost, self._newton_criterion = equations.cost, None
        is_dense_faster = equations.arithmetic.is_float64 and contrasts.cost < self.cost
        if method == "GCV" or (method == "REML" and is_dense_faster):
            criterion = contrasts.evaluate_gcv if method == "GCV" else contrasts.evaluate_reml
            self.evaluate_criterion = partial(evaluate_at_factors, criterion)
            self.cost = contrasts.cost * (2 if method == "GCV" else 1)
            if all(len(basis) == 1 for basis in equations.bases):
                self._newton_criterion = criterion

    def evaluate_start(self) -> CriterionPoint:
        return self.evaluate_criterion(self._build_initial_factors(1))

    def find_multistart_minimum(self, start: CriterionPoint) -> CriterionPoint:
        """Return the lowest minimum found, from several starts if the variances are imprecise."""
        return self._restart_at_large_factors(self._find_unrefined_minimum(start))

    def _find_unrefined_minimum(self, start: CriterionPoint) -> CriterionPoint:
        # GCV's minima at very small λ give worse fits than a smooth one, even when lower.
        has_smooth_terms = bool(self.equations.smooth_slices)
        allows_rough_starts = self.method != "GCV"
        if self._newton_criterion:
            scales = _SMOOTH_START_SCALES[self.method] if has_smooth_terms else [1, *_START_SCALES]
            if self.cost > _MAX_MULTISTART_COST:
                scales = [1, 8] if has_smooth_terms and allows_rough_starts else [1]
            return self._run_newton(
                self._newton_criterion, list(map(self._build_initial_factors, scales))
            )
        starts = (
            [start, self.evaluate_criterion(self._build_initial_factors(8))]
            if has_smooth_terms and allows_rough_starts
            else [start]
        )
        best = self._run_descent(
            min(map(self._run_fixed_point, starts), key=lambda point: point.value)
        )
        pairs = zip(best.factors, best.logdet_gradients, strict=True)
        is_well_determined = all(
            np.linalg.eigvalsh(factor.T @ gradient)[0] > 2 * _MIN_UNIMODAL_DF
            for factor, gradient in pairs
        )
        if self.cost > _MAX_MULTISTART_COST or (is_well_determined and not has_smooth_terms):
            return best
        scales = _START_SCALES[: 2 * len(self.level_counts) if allows_rough_starts else 1]
        return self.select_best_point(
            best, *(self._run_local_search(self._build_initial_factors(scale)) for scale in scales)
        )

    def find_best_minimum(self) -> CriterionPoint:
        """Return the lowest minimum, by a grid scan for graded equations and else by multistart."""
        is_graded = isinstance(self.equations, GradedEquations)
        return (
            self.scan_variances()
            if is_graded
            else self.find_multistart_minimum(self.evaluate_start())
        )

    def find_local_minimum(self, factors: list[Array]) -> CriterionPoint:
        """Return the local minimum of a search that starts at `factors`."""
        return self._restart_at_large_factors(self._run_local_search(factors))

    def _restart_at_large_factors(self, point: CriterionPoint) -> CriterionPoint:
        """Restart the search at a large Λ of a random term until the criterion stops decreasing.

        The gradient tolerance is in the units of the starting point, so a search that multiplies Λ
        by a large factor stops early. A smooth term's coordinates rescale with its Λ.
        """
        random_factors = point.factors[: len(self.equations.terms)]
        if any(abs(factor).max() > _MIN_RESTART_SD for factor in random_factors):
            for _ in range(_MAX_RESTARTS):
                previous, point = point, self._run_local_search(point.factors)
                if point.value > previous.value - _RESTART_TOLERANCE:
                    break
        return point

    def _run_local_search(self, factors: list[Array]) -> CriterionPoint:
        if self._newton_criterion:
            return self._run_newton(self._newton_criterion, [factors])
        return self._run_descent(self._run_fixed_point(self.evaluate_criterion(factors)))

    def scan_variances(self) -> CriterionPoint:
        """Return the minimum from the best grid point, scanning each smooth term's range in turn.

        Clustered points give the criterion a minimum at the scale of each cluster and gap.
        """
        term_count, is_cheap = len(self.equations.terms), self.cost <= _MAX_MULTISTART_COST
        traces = get_reference_traces(self.equations)
        starts = self._build_initial_factors(1)[:term_count] + [
            30 / np.sqrt([[trace]]) for trace in traces
        ]
        factors = list(map(np.minimum, starts, self.factor_limits, strict=True))
        for k in [*range(term_count, len(factors))] * (2 if is_cheap and len(factors) > 1 else 1):
            points, (low, high) = [], np.log([self.effect_std_errors[k], self.factor_limits[k]])
            for value in [0, *np.exp(np.arange(low, high, 0.6 if is_cheap else 1.5))]:
                candidate = [*factors[:k], np.array([[value]]), *factors[k + 1 :]]
                try:
                    points.append(self.evaluate_criterion(candidate))
                except np.linalg.LinAlgError:
                    break
                if (
                    value > starts[k]
                    and points[-1].value > min(p.value for p in points) + _MAX_SCAN_INCREASE
                ):
                    break
            if points:
                factors = self.select_best_point(*points).factors
        return self.find_local_minimum(factors)

    def select_best_point(self, *minima: CriterionPoint) -> CriterionPoint:
        """Return the first of `minima` whose merit is within the tolerance of the lowest."""
        scores = []
        for point in minima:
            pairs = zip(point.factors, point.logdet_gradients, strict=True)
            df = sum((factor * gradient).sum() for factor, gradient in pairs) / 2
            scores.append(self._compute_merit(point.value, df))
        return minima[np.argmax(np.array(scores) <= min(scores) + _VALUE_TOLERANCE)]

    def _compute_merit(self, value: float, df: float | Array) -> float:
        """Return `value`, penalised near interpolation. `df` excludes the fixed effects.

        GCV often has a spurious minimum near interpolation, so there it must be ten times lower.
        """
        is_near_interpolation = self.method == "GCV" and df > 0.9 * self.dof
        return value + is_near_interpolation * self.equations.n * np.log(10)

    def _run_newton(
        self, score: Callable[[Array], CriterionEvaluation], starts: list[list[Array]]
    ) -> CriterionPoint:
        """Run Newton's method to a coarse tolerance from each start, then refine the best."""
        upper_bounds = np.square(self.factor_limits)
        minima: list[CriterionEvaluation] = []
        for factors in starts:
            first = score(np.minimum(np.ravel(factors) ** 2, upper_bounds))
            minima.append(
                minimize_by_newton(score, first, upper_bounds, _COARSE_TOLERANCE, minima)[0]
            )
        best = min(
            minima,
            key=lambda result: self._compute_merit(
                result.value, result.variances @ result.logdet_gradient
            ),
        )
        best, has_converged = minimize_by_newton(score, best, upper_bounds, _FINE_TOLERANCE)
        point = convert_score_to_point(best, list(np.sqrt(best.variances).reshape(-1, 1, 1)))
        # Near interpolation the criterion is constant within rounding, and descent never ends.
        is_interpolating = best.variances @ best.logdet_gradient > self.dof - 0.01
        return point if has_converged or is_interpolating else self._run_descent(point)

    def _run_descent(self, point: CriterionPoint) -> CriterionPoint:
        for _ in range(_MAX_DESCENT_ROUNDS):
            point = self._run_quasi_newton(point)
            if (lower := self._escape_saddle(point)) is None:
                return self._project_to_boundary(point)
            point = lower
        raise ConvergenceError("the search for the variances did not converge")

    def _build_initial_factors(self, scales: _StartScale) -> list[Array]:
        """At scale 1 a random term has the errors' variance, and a cubic spline about 5 df."""
        bases, term_scales = self.equations.bases, np.resize(scales, len(self.effect_std_errors))
        return [
            scale * np.eye(len(bases[i]))
            if i < len(bases)
            else np.array([[30 * scale**2 * std_error]])
            for i, (scale, std_error) in enumerate(
                zip(term_scales, self.effect_std_errors, strict=True)
            )
        ]

    def _run_fixed_point(self, point: CriterionPoint) -> CriterionPoint:
        """Take Fellner–Schall fixed-point steps, which find the scale of each Σ quickly.

        Λ'∂criterion/∂Λ = 2(B − A), where A sums uu'/σ² over the levels and B is its expectation.
        The step Λ ← Λ B^(−½) A^(½) would make them equal if B were constant.
        """
        for _ in range(20):
            factors = []
            for i, factor in enumerate(point.factors):
                expected = factor.T @ point.logdet_gradients[i]
                observed = expected - factor.T @ point.gradients[i]
                floor = 1e-3 * np.trace(expected) / len(factor)
                inverse_root = compute_matrix_power(expected, -0.5, floor)
                step = inverse_root @ compute_matrix_power(observed, 0.5, floor)
                factors.append((factor @ step).clip(-self.factor_limits[i], self.factor_limits[i]))
            candidate = self.evaluate_criterion(factors)
            if not candidate.value < point.value - 1:
                return candidate if candidate.value < point.value else point
            point = candidate
        return point

    def _run_quasi_newton(self, start: CriterionPoint) -> CriterionPoint:
        coordinates = [
            FactorCoordinates(*term)
            for term in zip(
                start.factors,
                self.effect_std_errors,
                self.level_counts,
                self.factor_limits,
                strict=True,
            )
        ]
        spans = list(starmap(slice, pairwise(np.cumsum([0, *(f.size for f in start.factors)]))))
        origin = np.zeros(spans[-1].stop)
        cache = {origin.tobytes(): start}

        def evaluate_objective(x: Array) -> tuple[float, Array]:
            if x.tobytes() not in cache:
                factors = [
                    term_coordinates.compute_factor(x[span])
                    for term_coordinates, span in zip(coordinates, spans, strict=True)
                ]
                cache[x.tobytes()] = self.evaluate_criterion(factors)
            point = cache[x.tobytes()]
            gradients = map(
                FactorCoordinates.compute_gradient,
                coordinates,
                point.factors,
                point.gradients,
                strict=True,
            )
            return point.value, np.concatenate(list(gradients))

        result = find_local_minimum(
            evaluate_objective,
            origin,
            [bound for term_coordinates in coordinates for bound in term_coordinates.bounds],
            gradient=True,
            tolerance=3e-7 * np.sqrt(self.dof),  # limited by the criterion's rounding error
            what="the variances",
        )
        return cache[result.x.tobytes()]

    def _escape_saddle(self, point: CriterionPoint) -> CriterionPoint | None:
        """Return a lower point from adding variance in a low-variance direction, or None."""
        axes = [np.linalg.svd(factor)[:2] for factor in point.factors]
        if all(
            sd.min() > 0.1 * std_error
            for (_, sd), std_error in zip(axes, self.effect_std_errors, strict=True)
        ):
            return None
        regularised = [
            v * sd.clip(_MIN_RELATIVE_SD * e)
            for (v, sd), e in zip(axes, self.effect_std_errors, strict=True)
        ]
        for i, gradient in enumerate(self.evaluate_criterion(regularised).gradients):
            covariance_gradient = gradient @ np.linalg.inv(regularised[i])  # 2 ∂/∂Σ
            eigenvalues, directions = np.linalg.eigh(covariance_gradient)
            for variance in self.effect_std_errors[i] ** 2 * 0.1 ** np.arange(6):
                if eigenvalues[0] * variance / 2 > -_VALUE_TOLERANCE:
                    break
                candidate = self._add_rank_one(
                    point, i, regularised[i], variance**0.5 * directions[:, 0]
                )
                if candidate.value < point.value - _VALUE_TOLERANCE:
                    while (variance := 100 * variance) < min(self.factor_limits[i] ** 2 / 2, 1e12):
                        extended = self._add_rank_one(
                            point, i, regularised[i], variance**0.5 * directions[:, 0]
                        )
                        if not extended.value < candidate.value:
                            break
                        candidate = extended
                    return candidate
        return None

    def _add_rank_one(
        self, point: CriterionPoint, i: int, factor: Array, column: Array
    ) -> CriterionPoint:
        root = compute_matrix_power(factor @ factor.T + np.outer(column, column), 0.5)
        return self.evaluate_criterion([*point.factors[:i], root, *point.factors[i + 1 :]])

    def _project_to_boundary(self, point: CriterionPoint) -> CriterionPoint:
        """Set to exactly zero the variances that converge to the boundary."""
        for i, std_error in enumerate(self.effect_std_errors):
            axes, sd, _ = np.linalg.svd(point.factors[i])
            for rank in range(np.sum(sd > 0.1 * std_error), len(sd)):
                factor = axes * np.where(np.arange(len(sd)) < rank, sd, 0)
                candidate = self.evaluate_criterion(
                    [*point.factors[:i], factor, *point.factors[i + 1 :]]
                )
                max_value = point.value + _VALUE_TOLERANCE / 100 + 1e-14 * abs(point.value)
                if candidate.value <= max_value:
                    point = candidate
                    break
        return point


def evaluate_likelihood(
    equations: HendersonEquations, is_restricted: bool, factors: list[Array]
) -> CriterionPoint:
    solution = solve_equations(equations, list(map(equations.arithmetic.to_array, factors)))
    dof = equations.n - equations.p * is_restricted
    pairs = solution.compute_gradients(is_restricted)
    value = compute_reml(solution.compute_logdet(is_restricted), solution.quadratic, dof)
    gradients = [
        compute_reml_derivative(*pair, solution.quadratic, dof).astype(float) for pair in pairs
    ]
    return CriterionPoint(
        factors, float(value), gradients, [pair[0].astype(float) for pair in pairs]
    )
