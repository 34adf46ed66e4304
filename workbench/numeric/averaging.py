"""Confidence limits that allow for the estimation of smoothing parameters and of σ.

Each smoothing parameter is integrated out along t = log α, with the restricted likelihood and the
reference prior of Berger, De Oliveira and Sansó. The resulting mixture of predictive distributions
is reduced to one Student distribution about the reported estimate.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from workbench.core.inputs import Array

MAX_NODE_SPACING = 1.5  # in t; predictions are analytic in the strip |Im t| < π
_MIN_NODE_WEIGHT = 2e-4
_MAX_STEP_TRIALS = 12
# With this many penalised df and four times as many residual ones, log λ has a standard error
# below 0.3, and averaging would widen a band by about 1%.
_MIN_CONCENTRATED_DF = 40


class Moments(NamedTuple):
    """The predictions of some targets and their mean squared errors, in float64."""

    mean: Array
    variance: Array


def is_likelihood_concentrated(penalised_df: float, residual_df: float) -> bool:
    """Return whether a smoothing parameter's likelihood is so narrow that averaging is needless."""
    return penalised_df >= _MIN_CONCENTRATED_DF and residual_df >= 4 * _MIN_CONCENTRATED_DF


def compute_quadrature(
    t: Array, deviance: Array, df: Array, contrast_count: float
) -> tuple[Array, Array]:
    """Return indices into the equally spaced, increasing `t`, and their posterior weights.

    `deviance` is −2 log restricted likelihood, and `df` is the trace of the influence matrix that
    this smoothing parameter controls. `contrast_count` is n − p, or infinite if σ is known.
    """
    step = t[1] - t[0]
    # The symmetrised Kullback-Leibler divergence of adjacent models is step² times the information.
    # Unlike a finite difference of df, it stays accurate in both tails.
    forward, backward = np.expm1(-step) * df[:-1], np.expm1(step) * df[1:]
    if contrast_count < np.inf:
        forward, backward = contrast_count * np.log1p(
            np.stack([forward, backward]) / contrast_count
        )
    distances = np.sqrt((forward + backward).clip(1e-300))
    weights = np.exp((deviance.min() - deviance) / 2) * np.convolve(distances, [1, 1])
    weights /= weights.sum()

    deviation = np.sqrt(weights @ (t - weights @ t) ** 2)
    stride = max(1, int(min(1.5 * deviation, MAX_NODE_SPACING) / step + 1e-9))
    indices = np.arange(weights.argmax() % stride, len(t), stride)
    indices = indices[weights[indices] * stride > _MIN_NODE_WEIGHT]
    return indices, weights[indices] / weights[indices].sum()


def average_moments(
    estimate: Moments, axes: Iterable[Iterable[tuple[float, Moments]]], min_dof: float = 4
) -> tuple[Array, Array]:
    """Return the mean squared error of `estimate.mean` and its inverse Satterthwaite dof.

    Each of `axes` gives the weights and the moments at the nodes of one parameter, with the other
    parameters at their estimates. The effects of the axes add. `min_dof` limits the effect of rare
    nodes with a very large variance.
    """
    # The square of a variance can overflow, so second moments are accumulated as their roots.
    increase, decrease, variance_deviation = np.zeros((3, len(estimate.mean)))
    for nodes in axes:
        squared_bias, first_moment, root_mean_square = np.zeros((3, len(estimate.mean)))
        for weight, (mean, variance) in nodes:
            squared_bias += weight * (mean - estimate.mean) ** 2
            first_moment += weight * variance
            root_mean_square = np.hypot(root_mean_square, np.sqrt(weight) * variance)
        change = squared_bias + first_moment - estimate.variance
        increase += change.clip(0)
        decrease = np.minimum(decrease, change)  # a sum of decreases could exceed the variance
        excess = (root_mean_square - first_moment).clip(0)
        deviation = np.sqrt(excess) * np.sqrt(root_mean_square + first_moment)
        variance_deviation = np.hypot(variance_deviation, deviation)
    total = estimate.variance + increase + decrease
    ratio = np.divide(variance_deviation, total, out=np.zeros_like(total), where=total > 0)
    return total, (ratio**2 / 2).clip(max=1 / min_dof)


def find_unit_step(compute_increase: Callable[[float], float], step: float, limit: float) -> float:
    """Return the step from a minimum, up to `limit`, at which a deviance increases by about 1.

    `step` is the first trial. The result never has an infinite increase.
    """
    lower, upper = 0.0, np.inf
    for _ in range(_MAX_STEP_TRIALS):
        increase = compute_increase(step)
        if abs(increase - 1) < 0.1 or (increase < 1 and step == limit):
            return step
        lower, upper = (step, upper) if increase < 1 else (lower, step)
        step /= np.sqrt(max(increase, 1 / 64))  # exact for a parabola
        step = min(step if lower < step < upper else (lower + upper) / 2, limit)
    return lower
