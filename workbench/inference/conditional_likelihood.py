"""The Gaussian likelihood of the observations, conditional on their fitted values."""

import math

from scipy import linalg

from workbench.core.inputs import Array
from workbench.inference.whitening import build_whitener
from workbench.solvers.protocol import ModelSpec


def compute_log_likelihood(problem: ModelSpec, residuals: Array, sigma: float | None) -> float:
    """Return the log density of `residuals` under N(0, σ²R), for the R of `problem`.

    If `sigma` is None, σ² is its maximum-likelihood estimate, r'R⁻¹r / n.
    """
    whitener, row_count = build_whitener(problem), len(residuals)
    whitened = whitener.matrix @ residuals
    if not (norm := float(linalg.norm(whitened))) and sigma is None:
        return math.inf
    sigma = norm / math.sqrt(row_count) if sigma is None else sigma
    ratio = norm / sigma
    deviance = row_count * (math.log(2 * math.pi) + 2 * math.log(sigma)) + ratio * ratio
    return -float(deviance + whitener.log_determinant) / 2
