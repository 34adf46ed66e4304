import numpy as np
import pytest
import sympy

import workbench as wb
from workbench import s, t, x
from workbench.symbolic.evaluation import evaluate_expression
from workbench.symbolic.gram import compute_gram_matrix


def test_cancellation_preserves_relative_accuracy():
    points = 10.0 ** np.arange(-250, 1, 10)
    actual = evaluate_expression(sympy.exp(x) - 1, {x: points})
    np.testing.assert_allclose(actual, np.expm1(points), rtol=1e-13)


def test_constant_broadcasts_to_point_shape():
    assert evaluate_expression(1, {x: np.linspace(0, 1, 100)}).tolist() == [1] * 100


def test_unselected_branch_may_divide_by_zero():
    assert compute_gram_matrix(s / t, np.array([0.0, 1.0]), np.array([2.0, 4.0])).tolist() == [
        [0, 0],
        [0.5, 0.25],
    ]
    sinc = sympy.Piecewise((sympy.sin(x) / x, x > 0), (1, True))
    assert evaluate_expression(sinc, {x: np.array([0, 2.0])}) == pytest.approx(
        [1, np.sin(2) / 2], rel=1e-14
    )


@pytest.mark.parametrize(
    ("formula", "message"), [(1 / x, "undefined"), (sympy.sqrt(x - 1), "real")]
)
def test_undefined_and_complex_values_raise(formula, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        evaluate_expression(formula, {x: np.array([0.0])})
