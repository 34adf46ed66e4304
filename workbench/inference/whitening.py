"""The float64 transformation that makes a problem's errors independent, with equal variances."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from workbench.core.arithmetic import FLOAT64
from workbench.core.functionals import compute_locations
from workbench.core.inputs import Array, to_float64
from workbench.core.noise import AR1
from workbench.solvers.protocol import ModelSpec


class Whitener(NamedTuple):
    """A factorisation of R, the errors' covariance matrix over σ²."""

    matrix: Array | sparse.sparray  # B, with B'B = R⁻¹
    log_determinant: float  # log|R|


def build_whitener(problem: ModelSpec, weight_unit: float = 1.0) -> Whitener:
    """Factor R = W^(−½) C W^(−½), where W holds the weights divided by `weight_unit`."""
    noise, weights = problem.noise, problem.weights
    weights = np.ones(len(problem.y)) if weights is None else to_float64(weights, "weights")
    weights = weights / weight_unit
    root_weights, log_determinant = sparse.diags_array(np.sqrt(weights)), -np.log(weights).sum()
    if noise is None:
        return Whitener(root_weights, log_determinant)
    if not isinstance(noise, AR1):
        factor = linalg.cholesky(to_float64(noise, "noise"), lower=True)
        matrix = linalg.solve_triangular(factor, root_weights.toarray(), lower=True)
        return Whitener(matrix, log_determinant + 2 * np.log(factor.diagonal()).sum())
    times = compute_locations(problem.observations) if noise.continuous else problem.rows
    order = np.argsort(times)
    correlations = noise.compute_correlation(np.diff(times[order]), FLOAT64)
    scales = np.r_[1, (1 - correlations**2).clip(1e-16) ** -0.5]
    innovations = sparse.diags_array([scales, -correlations * scales[1:]], offsets=[0, -1])
    matrix = innovations @ root_weights.tocsr()[order]
    return Whitener(matrix, log_determinant - 2 * np.log(scales).sum())
