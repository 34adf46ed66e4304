"""A lower bound on REML's σ for equally spaced samples that contain noise."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from workbench.core.inputs import Array
from workbench.numeric.degeneracy import MAX_DEVIANCE_INCREASE, estimate_noise_variance

_LOG_STEP, _MAX_STEP_COUNT = 2.0, 60
_REJECTION_DEVIANCE = 10.83  # the 0.999 quantile of χ² with 1 degree of freedom
_INVERSION_TOLERANCE = 1e-7  # of the range of the signal


def increase_alpha(
    compute_profile: Callable[[float], tuple[float, float]], alpha: float, y: Array, signal: Array
) -> float:
    """Increase an `alpha` that interpolates `y` until σ² equals the local estimate from `y`.

    `compute_profile` maps α to the REML criterion and σ², and `signal` is the BLUP at `alpha`. The
    criterion may increase by at most `MAX_DEVIANCE_INCREASE`. `alpha` is returned unchanged if
    either array shows no noise, or if the likelihood rejects the local estimate.
    """
    min_deviance, variance = compute_profile(alpha)
    noise_variance = estimate_noise_variance(np.arange(len(y), dtype=float), y, np.ones(len(y)))
    if variance >= noise_variance or _is_piecewise_polynomial(signal):
        return alpha

    def find_alpha(max_increase: float) -> float:
        def compute_excess(log_alpha: float) -> float:
            deviance, variance = compute_profile(np.exp(log_alpha))
            return max(deviance - min_deviance - max_increase, variance / noise_variance - 1)

        for log_alpha in np.log(alpha) + _LOG_STEP * np.arange(1, _MAX_STEP_COUNT):
            if compute_excess(log_alpha) > 0:
                return float(
                    np.exp(brentq(compute_excess, log_alpha - _LOG_STEP, log_alpha, xtol=1e-3))
                )
        return float(np.exp(log_alpha))

    increase = compute_profile(find_alpha(_REJECTION_DEVIANCE + 1))[0] - min_deviance
    return alpha if increase > _REJECTION_DEVIANCE else find_alpha(MAX_DEVIANCE_INCREASE)


def _is_piecewise_polynomial(signal: Array) -> bool:
    """Return whether most differences of some order up to 4 vanish, which noise would prevent."""
    tolerance = _INVERSION_TOLERANCE * np.ptp(signal)
    orders = range(1, min(5, len(signal)))
    return any(np.median(abs(np.diff(signal, order))) < tolerance for order in orders)
