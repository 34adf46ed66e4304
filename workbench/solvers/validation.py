"""Checks that reject an ill-posed model, with the reason, before a solver runs."""

import math
from collections.abc import Sequence

import numpy as np

from workbench.core.errors import InputError
from workbench.core.functionals import Functional, PointEvaluation, get_evaluation_points
from workbench.core.inputs import Array, to_float64
from workbench.solvers.protocol import ModelSpec
from workbench.symbolic.operators import Penalty

_RANK_TOLERANCE = 1e-11  # a column is dependent if its relative residual norm is below this
_SAMPLE_SIZE = 512


def require_bounded(functional: Functional, penalty: Penalty | None) -> None:
    """Reject point derivatives that a function of finite penalty need not have."""
    if penalty is None:
        return
    m = penalty.operator.order
    for term in functional.terms:
        if isinstance(term, PointEvaluation) and term.order >= m:
            raise InputError(
                f"the derivative of order {term.order} at a point is not a bounded functional "
                f"under the penalty {penalty}, which controls only the integral of the square of "
                f"derivative {m}: use an order below {m}, or a penalty of order {term.order + 1}"
            )


def require_scale(length: float, order: int) -> None:
    """Reject a range of x for which λ, which scales as length^(2·order − 1), leaves float64."""
    if abs(math.log10(length)) * (2 * order - 1) > 220:
        raise InputError(
            f"x spans {length:.1e}, which puts lam outside the range of float64: rescale x"
        )


def require_identifiable(problem: ModelSpec) -> None:
    """Reject too few distinct x, and linearly dependent covariates.

    Only the polynomials in the null space are checked here. The solvers check the rest.
    """
    x, penalty = get_evaluation_points(problem.observations), problem.penalty
    monomial_count = 0
    if x is not None and penalty is not None:
        if problem.period is None:
            _require_distinct(x, penalty.operator.order)
        if problem.covariates is not None:
            monomial_count = next(k for k, c in enumerate(penalty.operator.coefficients) if c != 0)
            monomial_count = monomial_count if problem.period is None else min(monomial_count, 1)
    if (all_covariates := problem.covariates) is None:
        return

    def build_design(stride: int) -> Array:
        covariates = to_float64(all_covariates[::stride], "covariates")
        if x is None or not monomial_count:
            return covariates
        u = to_float64(x[::stride], "x")
        u = 2 * (u - u.min()) / (np.ptp(u) or 1) - 1
        return np.column_stack(
            [np.polynomial.chebyshev.chebvander(u, monomial_count - 1), covariates]
        )

    # Columns that are independent on a subset of the rows are independent on all rows.
    stride = len(problem.y) // _SAMPLE_SIZE
    if stride < 2 or _find_dependent_columns(build_design(stride), monomial_count, monomial_count):
        require_rank(build_design(1), problem.covariate_names, known_rank=monomial_count)


def require_rank(basis: Array, covariates: Sequence[str], known_rank: int = 0) -> None:
    """Reject a rank-deficient T, assuming that its first `known_rank` columns are independent.

    The last columns are the `covariates`. The others are functions of similar magnitude.
    """
    function_count = basis.shape[1] - len(covariates)
    if not (found := _find_dependent_columns(basis, function_count, known_rank)):
        return
    # Rescale the rows, so that functionals in different units do not mask each other.
    magnitudes = abs(basis[:, :function_count]).max(axis=1, initial=0, keepdims=True)
    if not _find_dependent_columns(
        basis / np.where(magnitudes > 1e-100, magnitudes, 1), function_count, known_rank
    ):
        return
    *used, column = found
    if column < function_count:
        raise InputError(
            "the observations do not determine the unpenalised functions: there are too few "
            "distinct x, or one of those functions is zero under every observation"
        )
    dependencies = ["the unpenalised functions (the null space)"] * any(
        k < function_count for k in used
    )
    dependencies += [repr(covariates[k - function_count]) for k in used if k >= function_count]
    description = (
        f"linearly dependent on {' and '.join(dependencies)}" if dependencies else "zero throughout"
    )
    raise InputError(f"covariate {covariates[column - function_count]!r} is {description}")


def _require_distinct(x: Array, required_count: int) -> None:
    if len(set(x[:: len(x) // (2 * required_count) + 1].tolist())) >= required_count:
        return
    for found in range(required_count):
        if not len(x):
            raise InputError(
                f"the penalty needs {required_count} distinct values of x, but has {found}"
            )
        x = x[x != x[0]]


def _find_dependent_columns(basis: Array, function_count: int, known_rank: int) -> list[int]:
    """Return the columns that the first dependent one is a combination of, then its own index."""
    count = basis.shape[1]
    magnitudes = abs(basis).max(axis=0)
    magnitudes[:function_count] = magnitudes[:function_count].max(initial=0)
    triangle = np.zeros((count, count))
    triangle[: len(basis)] = np.linalg.qr(basis / np.where(magnitudes, magnitudes, 1), mode="r")
    lengths = np.maximum(np.linalg.norm(triangle, axis=0), 1)
    for k in range(known_rank, count):
        if abs(triangle[k, k]) <= _RANK_TOLERANCE * lengths[k]:
            coefficients = np.linalg.lstsq(triangle[:k, :k], triangle[:k, k])[0]
            return [*np.flatnonzero(abs(coefficients) > 1e-8).tolist(), k]
    return []
