"""Newton's method with the average information matrix, for scalar variances θ ≥ 0.

Steps are taken in log(θ + ε), where ε is approximately the θ at which a term has one degree of
freedom. This is logarithmic for a well-determined variance, and lets a poorly determined one reach
0.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from workbench.core.inputs import Array

_MAX_ITERATIONS = 60
_MAX_STEP_LENGTH = 3.0  # of an increase; a decrease may be twice as large
_MERGE_DISTANCE = 1.0  # a step that ends this close to a known minimum is assumed to converge to it
_HISTORY_LENGTH = 2  # previous iterates whose gradients correct the information matrix


class CriterionEvaluation(NamedTuple):
    """A criterion on the scale of −2 log likelihood, and its derivatives in `variances`."""

    variances: Array
    value: float
    gradient: Array
    information: Array  # a positive semidefinite approximation of the Hessian
    logdet_gradient: Array


def minimize_by_newton(
    evaluate_criterion: Callable[[Array], CriterionEvaluation],
    start: CriterionEvaluation,
    max_variances: Array,
    tolerance: float,
    minima: Sequence[CriterionEvaluation] = (),
) -> tuple[CriterionEvaluation, bool]:
    """Return the best iterate, and whether its predicted decrease is below `tolerance`.

    If the search approaches one of the known `minima`, that minimum is returned.
    """
    iterates = [start]
    for _ in range(_MAX_ITERATIONS):
        current = iterates[-1]
        df = current.variances * current.logdet_gradient
        shift = 1 / (current.logdet_gradient * (1 + df) ** 2)  # ε
        scale = current.variances + shift
        gradient, lower = current.gradient * scale, np.log(shift / scale)
        upper = np.log((max_variances + shift) / scale)
        is_free = np.where(gradient > 0, lower < 0, upper > 0)
        step = _compute_bounded_step(
            _approximate_hessian(iterates, shift, is_free), gradient, lower, upper, is_free
        )
        if (predicted_decrease := -gradient @ step) < tolerance:
            return current, True
        for minimum in minima:
            distance = np.log((minimum.variances + shift) / scale) - step
            if abs(distance).max() < _MERGE_DISTANCE and minimum.value < current.value:
                return minimum, True
        for _ in range(6):
            variances = np.minimum(shift * np.expm1(step - lower), max_variances)
            try:
                candidate = evaluate_criterion(np.where(step < upper, variances, max_variances))
            except np.linalg.LinAlgError:
                return current, False
            if candidate.value < current.value:
                iterates.append(candidate)
                break
            if predicted_decrease < 1e-9:  # below the rounding error of the criterion
                return current, True
            step *= 0.3
        else:
            break
    return iterates[-1], False


def _approximate_hessian(
    iterates: Sequence[CriterionEvaluation], shift: Array, is_free: Array
) -> Array:
    """Return the last iterate's information matrix, with BFGS updates for recent short steps."""
    current = iterates[-1]
    scale = current.variances + shift
    hessian = current.information * scale * scale[:, None]
    hessian.flat[:: len(scale) + 1] += abs(current.gradient) * scale / _MAX_STEP_LENGTH + 1e-12
    for previous in iterates[-1 - _HISTORY_LENGTH : -1]:
        previous_scale = previous.variances + shift
        step = np.log(scale / previous_scale)
        expected = hessian @ step
        observed = np.where(
            is_free, current.gradient * scale - previous.gradient * previous_scale, expected
        )
        s_h_s, s_y = step @ expected, step @ observed  # s'Hs and s'y, with y = `observed`
        if s_y > 0 and step @ step < 2:
            if s_y < s_h_s / 5:  # Powell's damping
                observed += (expected - observed) * (s_h_s / 5 - s_y) / (s_h_s - s_y)
                s_y = s_h_s / 5
            hessian += observed * (observed / s_y)[:, None] - expected * (expected / s_h_s)[:, None]
    return hessian


def _compute_bounded_step(
    hessian: Array, gradient: Array, lower: Array, upper: Array, is_free: Array
) -> Array:
    """Return Newton's step, re-solved with each coordinate that crosses a bound fixed there."""
    step = np.zeros(len(gradient))
    while is_free.any():
        step[is_free] = 0
        step[is_free] = -lapack.dgesv(
            hessian[is_free][:, is_free], (gradient + hessian @ step)[is_free]
        )[2]
        is_feasible = (lower <= step) & (step <= upper)
        if is_feasible[is_free].all():
            break
        step, is_free = step.clip(lower, upper), is_free & is_feasible
    if gradient @ step >= 0:
        step = (-gradient / hessian.diagonal()).clip(lower, upper)
    return step / max(1, step.max() / _MAX_STEP_LENGTH, -step.min() / (2 * _MAX_STEP_LENGTH))
