import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from workbench.core.errors import ConvergenceError
from workbench.numeric.optimization import find_local_minimum


def test_finds_the_minimum_with_a_gradient():
    minimum = find_local_minimum(lambda x: (rosen(x), rosen_der(x)), [-1.2, 1, 0.5], gradient=True)
    assert minimum.x == pytest.approx([1, 1, 1], abs=1e-6)


def test_finds_the_minimum_without_a_gradient():
    minimum = find_local_minimum(lambda x: 1e4 + rosen(x), [-1.2, 1])
    assert minimum.x == pytest.approx([1, 1], abs=1e-4)
    assert minimum.value == pytest.approx(1e4, abs=1e-8)


def test_minimum_on_a_bound_equals_the_bound():
    minimum = find_local_minimum(
        lambda x: (x[0] + 1) ** 2 + (x[1] - 2) ** 2, [3, 3], [(0, None), (None, 5)]
    )
    assert minimum.x[0] == 0
    assert minimum.x[1] == pytest.approx(2, abs=1e-6)


def test_backtracks_from_non_finite_values():
    minimum = find_local_minimum(lambda x: 10 * x[0] - np.log(x[0]) if x[0] > 0 else np.nan, 0.6)
    assert minimum.x == pytest.approx([0.1], abs=1e-6)


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: (np.nan, x),
        lambda x: (x[0], [1.0]) if x[0] > -2 else (np.nan, [1.0]),
        lambda x: (x[0], [1.0]),
    ],
    ids=["nowhere finite", "decreases into NaN", "unbounded below"],
)
def test_failure_is_reported(objective):
    with pytest.raises(ConvergenceError, match="the search for rho"):
        find_local_minimum(objective, 0.0, gradient=True, what="rho")
