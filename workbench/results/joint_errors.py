"""The joint distribution of the prediction errors of `mixed` and `anova`."""

import numpy as np

from workbench.core.inputs import Array
from workbench.design.formula.model import PredictionRows
from workbench.inference import quantiles
from workbench.solvers.sparse.covariance import compute_error_covariance
from workbench.solvers.sparse.solution import HendersonSolution


def compute_row_covariance(rows: PredictionRows, solution: HendersonSolution) -> Array:
    """Return the errors' covariance matrix in units of σ², in the solution's arithmetic."""
    quantiles.require_target_count(len(rows.fixed))
    with solution.equations.arithmetic.use_precision():
        matrix = compute_error_covariance(solution, rows.fixed, rows.terms, rows.level_keys)
        if rows.compute_remainder_matrix:
            for k, factor in enumerate(solution.factors[len(rows.terms) :]):
                if factor.any():
                    matrix += factor.item() ** 2 * rows.compute_remainder_matrix(k)
        return (matrix + matrix.T) / 2


def compute_simultaneous_multiplier(
    rows: PredictionRows, solution: HendersonSolution, level: float, dof: Array
) -> float:
    """Return the quantile of the largest standardised error among the known `rows`."""
    covariance = compute_row_covariance(rows, solution)[np.ix_(rows.is_known, rows.is_known)]
    covariance = covariance.astype(float)
    scale = np.sqrt(abs(covariance.diagonal())).clip(1e-150)
    # Otherwise rounding errors break ties between pivots, and a loaded model gets other draws.
    correlation = (covariance / scale / scale[:, None]).round(7)
    median_dof = float(np.median(np.broadcast_to(dof, len(rows.fixed))[rows.is_known]))
    return quantiles.compute_simultaneous_quantile(correlation, level, median_dof)


def draw_rows(mean: Array, covariance: Array, size: int, seed: quantiles.Seed) -> Array:
    """Return `size` Gaussian draws in float64, which are NaN where `mean` is."""
    mean = mean.astype(float)
    is_unknown = np.isnan(mean)
    covariance = np.where(is_unknown[:, None] | is_unknown, 0, covariance)
    return mean + quantiles.draw_gaussian(covariance, size, seed)
