"""`wb.fit`: argument validation, parameter estimation and the selection of λ."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction
from numbers import Integral, Rational
from typing import Literal, TypedDict, Unpack, overload
lazy from decimal import Decimal

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import PointEvaluation
from workbench.core.inputs import Array
from workbench.core.missing_codes import MissingValues
from workbench.core.noise import AR1
from workbench.core.types import Digits
from workbench.design.spline_data import (
    ColumnLike,
    CovariatesLike,
    FunctionalLike,
    NoiseLike,
    ParameterValues,
    PenaltyLike,
    RealLike,
    Shaped,
    SplineData,
    TableLike,
)
from workbench.inference import degeneracy
from workbench.inference.precision import MAX_DIGITS, PrecisionController, build_solver
from workbench.inference.selection import select_smoothing_parameter
from workbench.inference.smoothing import SmoothingCriterion
from workbench.results.curves import Curves
from workbench.results.spline_fit import Fit
from workbench.solvers.protocol import ModelSpec
lazy from workbench.inference.parameter_estimation import ParameterLikelihood

MAX_EXACT_ROWS = 1000  # the length of the fractions grows with the number of rows

type SolverName = Literal["auto", "linear", "dense", "reference"]


class FitOptions(TypedDict, total=False):
    """The keyword-only parameters of `fit`."""

    df: RealLike | None
    sigma: RealLike | None
    params: ParameterValues | None
    weights: ColumnLike | None
    period: RealLike | timedelta | None
    noise: NoiseLike | None
    covariates: CovariatesLike | None
    digits: Digits
    solver: SolverName | None
    na_values: MissingValues


type _Cell = float | Fraction | Decimal | str | None


# An array whose shape is not known statically matches the first overload.
@overload
def fit(  # type: ignore[overload-overlap]
    x: FunctionalLike,
    y: Shaped[tuple[int]] | Sequence[_Cell],
    penalty: PenaltyLike = "D^2",
    lam: RealLike = "gml",
    **options: Unpack[FitOptions],
) -> Fit: ...
@overload
def fit(
    x: FunctionalLike,
    y: Shaped[tuple[int, int]] | Sequence[Sequence[_Cell]],
    penalty: PenaltyLike = "D^2",
    lam: RealLike = "gml",
    **options: Unpack[FitOptions],
) -> Curves: ...
@overload
def fit(
    x: FunctionalLike,
    y: TableLike,
    penalty: PenaltyLike = "D^2",
    lam: RealLike = "gml",
    **options: Unpack[FitOptions],
) -> Fit | Curves: ...


def fit(
    x: FunctionalLike,
    y: TableLike,
    penalty: PenaltyLike = "D^2",
    lam: RealLike = "gml",
    *,
    df: RealLike | None = None,
    sigma: RealLike | None = None,
    params: ParameterValues | None = None,
    weights: ColumnLike | None = None,
    period: RealLike | timedelta | None = None,
    noise: NoiseLike | None = None,
    covariates: CovariatesLike | None = None,
    digits: Digits = None,
    solver: SolverName | None = None,
    na_values: MissingValues = None,
) -> Fit | Curves:
    """Fit the f that minimises (1/n) Σ w_i (y_i − L_i f)² + lam ∫ (Lf)².

    This L-spline is also the BLUP of f in the equivalent mixed model (Kimeldorf and Wahba).

    Parameters
    ----------
    x : array_like or Functional
        Points or dates, or the functionals L_i, such as `wb.mean(a, b)`.
    y : array_like
        One column, or one column per curve.
    penalty : str, Operator or Space
        The operator L, or a space.
    lam : float or {"gml", "gcv", "ubr"}
        The smoothing parameter, or the criterion that selects it.
    df : float, optional
        The target for tr A, in place of `lam`.
    sigma : float, optional
        The known standard deviation of an error of weight 1. "ubr" requires it.
    params : mapping, optional
        Values of the penalty's parameters. Omitted ones are estimated, at most four with rho.
    weights : array_like, optional
        The w_i. A row with weight 0, or with y missing, is only predicted.
    period : float or timedelta, optional
        Makes f periodic.
    noise : AR1 or array_like, optional
        `wb.AR1(rho)`, `wb.AR1()` to estimate rho, or the errors' covariance matrix over σ².
    covariates : array_like, table or mapping of columns, optional
        Further fixed effects. A text or categorical column is a factor, whose first value is the
        reference level.
    digits : int or "exact", optional
        The number of correct digits, at most 1,000. Fractions at a given `lam` give an exact fit,
        of at most 1,000 rows.
    solver : {"linear", "dense", "reference"}, optional
        By default, the linear-time solver wherever it applies.
    na_values : sequence of float, optional
        Codes for a missing y, such as [-99.99]. By default a conventional code far from the rest
        of its column is an error; [] treats every value as data.

    Returns
    -------
    Fit or Curves
        `Fit` if `y` is one-dimensional, and `Curves` if it is two-dimensional.

    Raises
    ------
    InputError
        If an argument is invalid, or the observations do not determine the unpenalised part.
    """
    if solver not in (None, "auto", "linear", "dense", "reference"):
        raise InputError(f'solver must be "linear", "dense" or "reference", not {solver!r}')
    criterion, data = (
        SmoothingCriterion.from_arguments(lam, df, sigma),
        SplineData.from_arguments(x, y, weights, covariates, noise, na_values),
    )
    model_arguments = penalty, params, period, noise
    if digits is None and criterion.name == "given" and _contains_fractions(lam, x, y, weights):
        digits = (
            "exact" if _has_rational_solution(data.build_problem(*model_arguments), lam) else None
        )
    digits = Arithmetic.from_digits(digits, MAX_DIGITS).digits
    if digits == "exact":
        _require_exact(criterion, len(data.y))
    solver_name = None if solver == "auto" else solver
    if digits == "exact" and criterion.value == 0:  # a limit, which the filters only approach
        solver_name = solver_name or "dense"

    def fit_curve(data: SplineData) -> Fit:
        return _fit_problem(
            data, data.build_problem(*model_arguments), criterion, digits, solver_name
        )

    if data.y.ndim == 1:
        return fit_curve(data)
    has_common_rows = (
        data.is_observed is None or (data.is_observed == data.is_observed[:, :1]).all()
    )
    if has_common_rows and digits is None and covariates is None and solver_name != "reference":
        problem = data.build_problem(*model_arguments)
        first_curve = replace(problem, y=problem.y[:, 0])
        if (
            not problem.unknown_parameters
            and build_solver(first_curve, solver_name, Arithmetic()).name == "linear"
        ):
            scale = np.abs(problem.y.astype(float, copy=False)).max(axis=0)
            controller = select_smoothing_parameter(problem, criterion, None, "linear", scale)
            return Curves(data, criterion, controller, [])
    return Curves(
        data, criterion, None, [fit_curve(data.select_curve(j)) for j in range(data.y.shape[1])]
    )


def _fit_problem(
    data: SplineData,
    problem: ModelSpec,
    criterion: SmoothingCriterion,
    digits: Digits,
    solver_name: str | None,
) -> Fit:
    likelihood = None
    if problem.unknown_parameters:
        if digits == "exact":
            raise InputError(
                f"an exact fit needs a value for {', '.join(problem.unknown_parameters)}"
            )
        # The reference solver would derive a kernel for each trial value of the parameters.
        search_solver = None if solver_name == "reference" else solver_name
        likelihood = ParameterLikelihood(problem, criterion, search_solver)
        estimated = likelihood.estimate_parameters()
        if likelihood.criterion == SmoothingCriterion("gml"):
            # Where repeated rows make the likelihood unbounded, count them once.
            df = degeneracy.compute_unchecked_df(
                PrecisionController(estimated, search_solver, None, data.scale)
            )
            if (distinct := degeneracy.remove_repeated_rows(problem, df)) is not problem:
                likelihood = ParameterLikelihood(distinct, criterion, search_solver)
                estimated = likelihood.estimate_parameters()
        problem = replace(problem, params=estimated.params)
        if problem.has_unknown_rho:
            problem = replace(problem, noise=estimated.noise)
    controller = select_smoothing_parameter(problem, criterion, digits, solver_name, data.scale)
    return Fit(data, controller, criterion, likelihood)


def _contains_fractions(*arguments: object) -> bool:
    """Test whether any of `arguments` holds a non-integer rational type."""
    for values in arguments:
        if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
            cell_types = set(map(type, np.ravel(np.array(values, dtype=object))))
        else:
            cell_types = {type(values)}
        if any(
            issubclass(cell_type, Rational) and not issubclass(cell_type, Integral)
            for cell_type in cell_types
        ):
            return True
    return False


def _has_rational_solution(problem: ModelSpec, lam: RealLike) -> bool:
    """Test whether the solution is rational and depends on no float that may be rounded."""
    penalty, noise = problem.penalty, problem.noise
    if penalty is None or problem.unknown_parameters or isinstance(lam, float):
        return False
    penalty = penalty.substitute_parameters(problem.params)
    *lower, leading = penalty.operator.coefficients
    if any(lower) or not (leading**2 * penalty.weight).is_Rational:
        return False
    if problem.period is not None and not problem.period.is_Rational:
        return False
    arrays: list[Array | AR1 | None] = [problem.y, problem.weights, problem.covariates, noise]
    if isinstance(noise, AR1):
        if noise.continuous or problem.weights is not None:
            return False
        arrays[-1] = np.array([noise.rho], dtype=object)
    for term in problem.observations.terms:
        if not isinstance(term, PointEvaluation) and term.weight is not None:
            return False
        arrays += [a for a in vars(term).values() if isinstance(a, np.ndarray)]
    cells = (cell for array in arrays if isinstance(array, np.ndarray) for cell in array.flat)
    return all(c.is_integer() if isinstance(c, float) else isinstance(c, Rational) for c in cells)


def _require_exact(criterion: SmoothingCriterion, row_count: int) -> None:
    if criterion.name != "given":
        raise InputError("an exact fit needs lam as a number: a chosen one is not rational")
    if row_count > MAX_EXACT_ROWS:
        raise InputError(
            f"an exact fit takes {MAX_EXACT_ROWS:,} rows at most, not {row_count:,}: give "
            "digits=50, or floats in place of fractions"
        )
