"""SciPy's L-BFGS-B, with a check that it stopped at a local minimum."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize import minimize

from workbench.core.errors import ConvergenceError
from workbench.core.inputs import Array

type Bounds = Sequence[tuple[float | None, float | None]]
type ValueAndGradient = tuple[float, ArrayLike]

_MAX_RESTARTS = 12
_MAX_ITERATIONS = 500
_PROBE_STEPS = 10.0 ** -np.arange(8)


class Minimum(NamedTuple):
    x: Array
    value: float


def find_local_minimum(
    objective: Callable[[Array], float | ValueAndGradient],
    start: ArrayLike,
    bounds: Bounds | None = None,
    *,
    gradient: bool = False,
    tolerance: float = 1e-7,
    what: str = "the parameters",
) -> Minimum:
    """Return a local minimum of `objective`, whose arguments should be scaled to order 1.

    With `gradient` the objective returns its value and its gradient; otherwise central differences
    are used. The line search backtracks from a non-finite value. The search ends when no component
    of the projected gradient exceeds `tolerance`, or when rounding error masks any further descent.
    Otherwise it raises ConvergenceError, naming `what`. A minimum on a bound is returned unchanged.
    """
    x = np.atleast_1d(np.asarray(start, dtype=float))
    limits = np.array(bounds if bounds is not None else [(None, None)] * len(x), dtype=float)
    lower, upper = np.where(np.isnan(limits), [-np.inf, np.inf], limits).T
    x = np.clip(x, lower, upper)
    barrier_value = np.inf

    def evaluate_with_barrier(point: Array) -> tuple[float, Array]:
        nonlocal barrier_value
        output = objective(point)
        value, slope = cast("ValueAndGradient", output if gradient else (output, 0.0))
        if not (np.isfinite(value) and np.isfinite(slope).all()):
            if barrier_value == np.inf:
                raise ConvergenceError(f"the search for {what} has no finite value to start from")
            value, slope = barrier_value, np.zeros(len(point))
        elif barrier_value == np.inf:  # the line search can backtrack only from a finite value
            barrier_value = float(value) + abs(float(value)) + 1
        return float(value), np.asarray(slope, dtype=float)

    def evaluate_value(point: Array) -> float:
        return evaluate_with_barrier(point)[0]

    for _ in range(_MAX_RESTARTS):
        result = minimize(
            evaluate_with_barrier if gradient else evaluate_value,
            x,
            method="L-BFGS-B",
            jac=True if gradient else "3-point",
            bounds=list(zip(lower, upper, strict=True)),
            options={"gtol": tolerance, "ftol": 1e-15, "maxiter": _MAX_ITERATIONS, "maxcor": 30},
        )
        x = result.x
        direction = np.clip(-result.jac, lower - x, upper - x)
        max_slope = np.abs(direction).max()
        if max_slope <= tolerance:
            return Minimum(x, float(result.fun))
        # L-BFGS-B also stops when it stalls, so probe the descent direction at every scale.
        direction *= max(1, np.abs(x).max()) / max_slope
        points = [np.clip(x + step * direction, lower, upper) for step in (0, *_PROBE_STEPS)]
        values = [evaluate_value(point) for point in points]
        if min(values) >= values[0] - 1e-11 * abs(values[0]):
            if values[-1] == barrier_value:
                break
            return Minimum(x, values[0])
        x = points[int(np.argmin(values))]
    raise ConvergenceError(f"the search for {what} did not converge: the criterion still decreases")
