"""The checks that reject an ill-posed model before a solver runs."""

import numpy as np
import pytest

import workbench as wb
from workbench.core.errors import InputError
from workbench.design.spline_data import SplineData
from workbench.solvers.validation import require_bounded, require_identifiable
from workbench.symbolic.operators import Penalty

X, Z = np.random.default_rng(0).uniform(size=(2, 3000))


def validate_model(x, covariates=None, period=None):
    require_identifiable(
        SplineData.from_arguments(x, Z, None, covariates).build_problem("D^2", None, period, None)
    )


def test_derivative_of_the_penalty_order_is_unbounded():
    require_bounded(wb.derivative(0, 1) + wb.integral(0, 1), Penalty.from_input("D^2"))
    with pytest.raises(InputError, match="order 2 at a point is not a bounded functional"):
        require_bounded(wb.value(0) + wb.derivative(0, 2), Penalty.from_input("D^2"))


def test_one_row_can_make_the_model_identifiable():
    single = np.arange(len(X)) == 1001
    validate_model(single * 1.0)
    validate_model(X, {"rare": single})
    validate_model(X, {"trend": X}, period=1)


@pytest.mark.parametrize(
    ("x", "covariates", "message"),
    [
        (0 * X, None, "needs 2 distinct values of x, but has 1"),
        (X, {"a": Z, "none": 0 * Z}, "'none' is zero"),
        (X, {"a": Z, "b": Z**2, "c": Z / 3}, "'c' is linearly dependent on 'a'$"),
        (X, {"a": Z, "b": 1e9 * (Z + X)}, "'b' is .* unpenalised .* and 'a'$"),
    ],
)
def test_invalid_input_is_rejected(x, covariates, message):
    with pytest.raises(InputError, match=message):
        validate_model(x, covariates)
