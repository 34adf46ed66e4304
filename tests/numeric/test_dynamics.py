"""Step transitions and covariances against Van Loan's exponential in 150 digits."""

import mpmath
import numpy as np
import pytest

from workbench.core.arithmetic import FLOAT64
from workbench.numeric.dynamics import ConstantDynamics


def compute_van_loan_matrices(coefficients, h):
    m = len(coefficients)
    companion = mpmath.matrix(np.vstack([np.eye(m)[1:], -coefficients]).tolist())
    block = mpmath.zeros(2 * m)
    block[:m, :m], block[m:, m:], block[m - 1, 2 * m - 1] = -companion, companion.T, 1
    exponential = mpmath.expm(block * h)
    transition = exponential[m:, m:].T
    matrices = transition, transition * exponential[:m, m:]
    return [np.array(matrix.tolist(), dtype=float) for matrix in matrices]


@pytest.mark.parametrize(
    "roots",
    [
        [0, 0, 6j, -6j],
        [0, 0, 1e-9j, -1e-9j],
        [1, 1 + 1e-9, 1 - 1e-9],
        [60, -60],
        [0, 900],
        [-1e4, 1],
    ],
)
@pytest.mark.parametrize("step_fraction", [1, 1e-3, 1e-12])
def test_steps_are_accurate(roots, step_fraction):
    coefficients = np.poly(roots).real[:0:-1]
    dynamics = ConstantDynamics(coefficients, 0, 1.0, FLOAT64)
    h = step_fraction * min(1, 1 / (2 * dynamics.rate))  # the longest undivided step
    series = dynamics.compute_table(np.zeros(1), np.full(1, h))
    with mpmath.workdps(150):
        transition, covariance = compute_van_loan_matrices(coefficients, h)
    m, deviations = len(roots), np.sqrt(covariance.diagonal())
    expected = np.vstack([transition, covariance])
    scale = np.vstack([np.outer(deviations, 1 / deviations), np.outer(deviations, deviations)])
    for (j, k, power), column in zip(dynamics.form.entries, series.T, strict=True):
        assert abs(np.polyval(column, h) * h**power - expected[j, k]) < 1e-14 * scale[j, k]
    assert len(dynamics.form.entries) == m * m + m * (m + 1) // 2
