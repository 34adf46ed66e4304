"""Linear mixed models from a formula and a table."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from workbench.core.arithmetic import EXACT, FLOAT64, Arithmetic
from workbench.core.errors import ConvergenceError, InputError
from workbench.core.inputs import Array, parse_numbers, to_float64
from workbench.core.missing_codes import MissingValues
from workbench.core.types import Digits, ExactReal
from workbench.design.formula.matrices import RandomEffectCoding
from workbench.design.formula.model import FormulaModel, WeightsLike
from workbench.design.formula.parser import parse_formula
from workbench.design.formula.table_columns import TableLike
from workbench.inference.variance_search import VarianceSearch
from workbench.results.mixed_fit import MixedFit, VarianceEstimate
from workbench.solvers.sparse.contrasts import CriterionPoint
from workbench.solvers.sparse.henderson import HendersonEquations
from workbench.solvers.sparse.solution import HendersonSolution

type CovarianceLike = ExactReal | ArrayLike  # a number, a diagonal or a matrix

EXACT_FIT_TOLERANCE = 2e-15  # residuals below this fraction of max |y| are rounding error
_FALLBACK_ARITHMETIC = Arithmetic(70)  # for variance ratios too large for float64
_MAX_FALLBACK_COST = 3_000_000  # multiplications per iteration of the search


def mixed(
    formula: str,
    table: TableLike,
    *,
    weights: WeightsLike = None,
    reml: bool = True,
    variances: Mapping[str, CovarianceLike] | None = None,
    digits: Digits = None,
    na_values: MissingValues = None,
) -> MixedFit:
    """Fit the linear mixed model y = Xβ + Zb + σε.

    β and b solve Henderson's mixed model equations. The variances maximise the restricted or the
    full likelihood, as in lme4.

    Parameters
    ----------
    formula : str
        The model in lme4's syntax, such as "y ~ x + (x | g)", with at least one random term.
    table : DataFrame or dict
        A pandas or Polars table, or a dict of columns. Rows with a missing value are omitted and
        counted.
    weights : array_like or str, optional
        A column or its name. Row i has the residual variance σ²/wᵢ.
    reml : bool, default True
        Whether to use REML rather than maximum likelihood.
    variances : dict, optional
        Known variances, in the form of a result's `variances`: a number or a matrix for each group,
        and σ² as "Residual".
    digits : int or "exact", optional
        The number of significant digits, or "exact" for rationals. Requires `variances`.
    na_values : optional
        The codes that mean missing in numeric variables, as for `fit`.

    Returns
    -------
    MixedFit
        The estimates, with predictions, standard errors and bands.

    Raises
    ------
    InputError
        If an argument is invalid, or a variance is not identifiable.
    ConvergenceError
        If the search does not converge, or rounding error exceeds the residual variance.

    Notes
    -----
    The response is Gaussian, with independent errors. The model matrix is limited to 5,000 columns
    and 2·10⁸ cells, and a random term to 40 correlated effects per level.
    """
    if not parse_formula(formula).random_terms:
        raise InputError(f"{formula!r} has no random term, such as (1 | g)")
    if digits is not None and variances is None:
        raise InputError("digits= needs variances=: they are estimated in float64 only")
    output_arithmetic = Arithmetic.from_digits(digits)

    def solve_in_arithmetic(arithmetic: Arithmetic) -> tuple[FormulaModel, VarianceEstimate]:
        with arithmetic.use_precision():
            model = FormulaModel(
                formula,
                table,
                weights,
                arithmetic,
                has_given_variances=variances is not None,
                na_values=na_values,
            )
            return model, _solve_model(model, "REML" if reml else "ML", variances)

    if isinstance(output_arithmetic.digits, int):
        return MixedFit(
            *_solve_to_digits(solve_in_arithmetic, output_arithmetic.digits),
            output_arithmetic,
            reml,
        )
    return MixedFit(*solve_in_arithmetic(output_arithmetic), output_arithmetic, reml)


def _solve_to_digits(
    solve_in_arithmetic: Callable[[Arithmetic], tuple[FormulaModel, VarianceEstimate]], digits: int
) -> tuple[FormulaModel, VarianceEstimate]:
    """Add guard digits until two runs agree, with an absolute tolerance for entries that are 0."""
    previous = None
    for guard_digits in 25, 50, 200, 800:
        try:
            model, estimate = solve_in_arithmetic(Arithmetic(digits + guard_digits))
        except ConvergenceError:
            continue
        with model.arithmetic.use_precision():
            solution = estimate.solution
            current = [
                solution.beta,
                solution.u,
                solution.sparse_factor.inverse,
                solution.covariance,
            ]
            if previous and all(
                (abs(a - b) * 10**digits <= abs(a) + abs(a).max(initial=0) / 10**10).all()
                for a, b in zip(current, previous, strict=True)
            ):
                return model, estimate
        previous = current
    raise ConvergenceError(f"cancellation leaves fewer than {digits} digits")


def _solve_model(
    model: FormulaModel, method: str, variances: Mapping[str, CovarianceLike] | None
) -> VarianceEstimate:
    """Solve in the model's arithmetic, falling back to higher precision if float64 fails."""
    y, fixed, terms, weights = model.build_data()
    for arithmetic in (
        [FLOAT64, _FALLBACK_ARITHMETIC] if model.arithmetic.is_float64 else [model.arithmetic]
    ):
        with arithmetic.use_precision():
            if arithmetic is _FALLBACK_ARITHMETIC:
                y, fixed, weights = map(arithmetic.to_array, (y, fixed, weights))
                terms = [t._replace(columns=arithmetic.to_array(t.columns)) for t in terms]
            equations = HendersonEquations(y, fixed, terms, weights, arithmetic)
            try:
                if variances is not None:
                    return _solve_at_given_variances(equations, model.random_codings, variances)
                check_estimable(equations, model.random_codings, y)
                search = VarianceSearch(equations, method)
                best = search.find_multistart_minimum(
                    compute_checked_start(search, [coding.group for coding in model.random_codings])
                )
                solution = HendersonSolution(
                    equations, list(map(arithmetic.to_array, best.factors))
                )
                if abs(solution.residuals).max() > EXACT_FIT_TOLERANCE * abs(y).max():
                    return VarianceEstimate(solution, solution.quadratic / search.dof, method)
            except np.linalg.LinAlgError:
                if equations.pattern.work + len(y) * (equations.p + 10) > _MAX_FALLBACK_COST:
                    break
    raise ConvergenceError(
        "the residual variance is below the rounding error of the other variances:"
        " the random effects fit the response almost exactly"
    )


def compute_checked_start(search: VarianceSearch, names: Sequence[str]) -> CriterionPoint:
    """Return the starting point; raise `InputError` if a term's variance is not identifiable."""
    start = search.evaluate_start()
    for name, factor, gradient in zip(names, start.factors, start.logdet_gradients, strict=True):
        if np.linalg.eigvalsh(factor @ gradient)[0] < 1e-7:  # twice Λ'Z'PZΛ, summed over levels
            raise InputError(
                f"the fixed effects absorb random effects of {name},"
                " so their variance is not identifiable"
            )
    return start


def check_estimable(
    equations: HendersonEquations, codings: Sequence[RandomEffectCoding], y: Array
) -> None:
    n = equations.n
    if n <= equations.p:
        raise InputError(f"{n} observations are too few for {equations.p} fixed effects")
    if abs(equations.y).max() <= EXACT_FIT_TOLERANCE * abs(y).max():
        raise InputError("the fixed effects fit the response exactly: the residual variance is 0")
    for coding, term in zip(codings, equations.terms, strict=True):
        if term.level_count < 2:
            raise InputError(f"the group {coding.group} has only one level")
        if (effect_count := term.level_count * len(coding.names)) >= n:
            raise InputError(
                f"{coding.group} has {effect_count} random effects for {n} observations,"
                " so their variance is confounded with the residual variance"
            )
    for (a, first), (b, second) in combinations(zip(codings, equations.terms, strict=True), 2):
        if (
            a.group != b.group
            and first.level_count == second.level_count
            and set(a.names) & set(b.names)
        ):
            pairs = pd.unique(first.codes * second.level_count + second.codes)
            if len(pairs) == first.level_count:
                raise InputError(
                    f"{a.group} and {b.group} define the same grouping: keep one of them"
                )


def _solve_at_given_variances(
    equations: HendersonEquations,
    codings: Sequence[RandomEffectCoding],
    variances: Mapping[str, CovarianceLike],
) -> VarianceEstimate:
    arithmetic = equations.arithmetic
    names: dict[str, list[str]] = {}
    for coding in codings:
        names.setdefault(coding.group, []).extend(coding.names)
    if not isinstance(variances, Mapping) or set(variances) != {*names, "Residual"}:
        raise InputError(f"variances must be a dict with the keys {[*names, 'Residual']}")
    matrices = {group: _parse_covariance(variances[group], group, names[group]) for group in names}
    residual = _parse_covariance(variances["Residual"], "Residual", ["Residual"])[0, 0]
    if not residual > 0:
        raise InputError("the variance of Residual must be positive")
    factors, diagonals = [], []
    for coding, basis in zip(codings, equations.bases, strict=True):
        is_in_term = np.isin(names[coding.group], coding.names)
        if (matrices[coding.group][is_in_term][:, ~is_in_term] != 0).any():
            raise InputError(
                f"the formula leaves effects of {coding.group} uncorrelated, but variances does not"
            )
        factor, diagonal = map(
            arithmetic.to_array,
            _compute_ldl(
                matrices[coding.group][is_in_term][:, is_in_term] / residual, coding.group
            ),
        )
        for j in reversed(range(len(basis))):  # Λ for the orthonormal columns
            factor[j] = (factor[j] - basis[j, j + 1 :] @ factor[j + 1 :]) / basis[j, j]
        factors.append(factor)
        diagonals.append(diagonal)
    return VarianceEstimate(
        HendersonSolution(equations, factors, diagonals),
        arithmetic.to_number(residual),
        "given variances",
    )


def _parse_covariance(given: CovarianceLike, group: str, names: list[str]) -> Array:
    """Convert a number, a diagonal or a matrix to an exact symmetric matrix."""
    if isinstance(given, pd.DataFrame) and set(given.index) == set(given.columns) == set(names):
        given = given.loc[names, names]
    name = f"the variance of {group}"
    matrix = np.atleast_1d(parse_numbers(given, name))
    matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
    if matrix.shape != (len(names),) * 2 or not np.isfinite(to_float64(matrix, name)).all():
        raise InputError(f"{name} must be finite, with a row and a column for each of {names}")
    matrix = EXACT.to_array(matrix)
    if (abs(matrix - matrix.T) > 1e-14 * abs(matrix)).any():
        raise InputError(f"{name} must be symmetric")
    return (matrix + matrix.T) / 2


def _compute_ldl(matrix: Array, group: str) -> tuple[Array, Array]:
    """Return Λ and D > 0 with ΛDΛ' = `matrix`, ignoring negative pivots from rounding error."""
    size = len(matrix)
    factor = EXACT.create_zeros(size, size)
    diagonal = EXACT.create_zeros(size) + 1
    schur_complement = matrix.copy()
    sizes = np.where(matrix.diagonal() > 0, matrix.diagonal(), 1)
    for k in range(size):
        j = np.argmax(schur_complement.diagonal() / sizes)
        if schur_complement[j, j] > 0:
            factor[:, k] = schur_complement[j] / schur_complement[j, j]
            diagonal[k] = schur_complement[j, j]
            schur_complement -= np.outer(factor[:, k], schur_complement[j])
    if (schur_complement**2 > 1e-24 * np.outer(matrix.diagonal(), matrix.diagonal())).any():
        raise InputError(f"the variance of {group} must be positive semidefinite")
    return factor, diagonal
