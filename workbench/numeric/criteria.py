"""The variance selection criteria of every model in workbench.

The model is y = Td + Zu + σε with Cov y = σ²M, where M = R + Σ/α for a spline. A is the influence
matrix, and P = R⁻¹(I − A) = M⁻¹ − M⁻¹T(T'M⁻¹T)⁻¹T'M⁻¹.
"""

import math
from typing import Any, NamedTuple, cast

import gmpy2
import numpy as np

from workbench.core.inputs import Array
from workbench.core.types import Number

# Which optional statistics exist depends on the criterion requested, which a type cannot express.
_NOT_COMPUTED: Any = None


class Profile[Value](NamedTuple):
    """The statistics that the criteria need, as scalars or as arrays along α.

    A statistic that was not computed is None.
    """

    logdet: Value  # log|M| + log|T'M⁻¹T|
    quadratic: Value  # y'Py
    df: Value = _NOT_COMPUTED  # tr A
    rss: Value = _NOT_COMPUTED  # r'R⁻¹r for r = (I − A)y
    residual_df: Value = _NOT_COMPUTED  # n − df, if the solver computes it without cancellation


def compute_reml[Value: (float, Array)](
    logdet: Value, quadratic: Array | Number, dof: int, sigma: Number | None = None
) -> Value:
    """Return −2 log restricted likelihood, for dof = n − rank T.

    If `sigma` is None it is profiled out, σ² = y'Py/dof, which gives Wahba's GML.
    """
    if sigma is not None:
        score = logdet + quadratic / sigma**2 + dof * math.log(2 * math.pi * sigma**2)
    else:
        score = logdet + dof * (1 + _compute_log(quadratic / dof) + math.log(2 * math.pi))
    return cast("Value", score)


def compute_reml_derivative[Value: (float, Array)](
    logdet_slope: Value, quadratic_slope: Value, quadratic: Value, dof: int
) -> Value:
    """Return the derivative of `compute_reml` with respect to any parameter."""
    return logdet_slope + dof * quadratic_slope / quadratic


def compute_gcv[Value: (float, Array)](rss: Value, df: Value, n: int) -> Value:
    """Return the generalised cross-validation score n·rss/(n − df)²."""
    return n * rss / (n - df) ** 2


def compute_ubr[Value: (float, Array)](rss: Value, df: Value, n: int, sigma: Number) -> Value:
    """Return the unbiased risk estimate, for a known σ."""
    return (rss + sigma**2 * (2 * df - n)) / n


def _compute_log(values: Array | Number) -> Array | Number:
    is_multiprecision = np.asarray(values).dtype == object
    return np.frompyfunc(gmpy2.log, 1, 1)(values) if is_multiprecision else np.log(values)
