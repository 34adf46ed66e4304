"""The covariance matrix R of the errors."""

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import get_location_columns
from workbench.core.inputs import Array
from workbench.core.noise import AR1, require_distinct_x
from workbench.solvers.protocol import ModelSpec


def build_noise_covariance(problem: ModelSpec, working: Arithmetic) -> Array:
    """Return R = W^(−½) C W^(−½), for the weights W and the matrix C of `problem.noise`."""
    noise, row_count = problem.noise, len(problem.y)
    if isinstance(noise, AR1):
        sites = problem.rows
        if noise.continuous:
            sites = working.create_zeros(row_count)
            for term in problem.observations.terms:
                sites[term.rows] = np.mean(
                    [*map(working.to_array, get_location_columns(term))], axis=0
                )
            require_distinct_x(np.sort(sites))
        matrix = noise.compute_correlation(sites[:, None] - sites, working)
    else:
        matrix = working.to_array(np.eye(row_count) if noise is None else noise)
        try:
            np.linalg.cholesky(matrix.astype(float))
        except np.linalg.LinAlgError:
            raise InputError(
                "the covariance matrix of the noise is not positive definite"
            ) from None
    if problem.weights is None:
        return matrix
    roots = working.compute_sqrt(working.to_array(problem.weights))
    return matrix / np.outer(roots, roots)
