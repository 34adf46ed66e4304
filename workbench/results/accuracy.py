"""The comparison of a fit with the reference solver."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from workbench.core.arithmetic import FLOAT64, Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import compute_bounds, compute_extent
from workbench.core.inputs import Array
from workbench.design.spline_data import SplineData
from workbench.inference.precision import PrecisionController
from workbench.kernels.periods import snap_resonant_roots
from workbench.results.curve_protocol import FittedCurve
from workbench.results.targets import estimate_target_scale, parse_target
from workbench.solvers.protocol import ModelSpec
from workbench.solvers.reference.solver import require_row_count

_GUARD_DIGITS = 4
_EXACT_FIT_DIGITS = 50
# Fractions of the range of the data. They avoid the nodes of regular designs.
_INTERIOR_FRACTIONS = np.array([0.031, 0.173, 0.337, 0.509, 0.661, 0.829, 0.971])
_EXTERIOR_FRACTIONS = np.array([-0.047, 1.047])


def build_reference_controller(controller: PrecisionController) -> PrecisionController:
    """Return a controller for the reference solver at the same λ, with guard digits."""
    problem, digits = controller.problem, controller.digits
    require_row_count(len(problem.y))
    if digits is None and problem.penalty is not None and problem.period is not None:
        # A frequency that float64 treats as a harmonic, such as 2*np.pi, must remain one.
        penalty = snap_resonant_roots(
            problem.penalty.substitute_parameters(problem.params), problem.period, FLOAT64
        )
        problem = replace(problem, penalty=penalty, params={})
    digits = (_EXACT_FIT_DIGITS if digits == "exact" else digits or 16) + _GUARD_DIGITS
    return controller.copy_with(problem=problem, solver_name="reference", digits=digits)


def compute_differences(
    fit: FittedCurve,
    reference: FittedCurve,
    data: SplineData,
    problem: ModelSpec,
    overrides: Mapping[str, Array],
) -> dict[str, float]:
    """Return each result's relative difference between `fit` and `reference`.

    `overrides` replace the results of `fit` that have the same names.
    """
    points = _select_points(fit, problem)
    actual, expected = (_collect_results(result, points) for result in (fit, reference))
    actual |= {name: np.atleast_1d(values) for name, values in overrides.items()}
    # Where the data lie in the null space, σ and the standard errors are rounding errors.
    floor = 1e-4 * data.scale
    floors = {"df": 1e-4, "sigma": floor * problem.mean_weight**0.5, "fitted": floor}
    target = parse_target(data, problem, points, 0, None)[0]
    floor = 1e-4 * estimate_target_scale(data, problem, target)
    with (arithmetic := Arithmetic(reference.digits)).use_precision():
        return {
            name: _compute_relative_difference(
                arithmetic.to_array(actual[name]),
                arithmetic.to_array(expected[name]),
                floors.get(name, floor),
            )
            for name in actual
        }


def _collect_results(fit: FittedCurve, points: Array) -> dict[str, Array]:
    results: dict[str, float | Array] = {"fitted": fit.fitted, "df": fit.df, "sigma": fit.sigma}
    results |= {"predict": fit.predict(points), "std_error": fit.std_error(points)}
    return {name: np.atleast_1d(values) for name, values in results.items()}


def _select_points(fit: FittedCurve, problem: ModelSpec) -> Array:
    """Return points between the observations, and beyond them where the model is defined."""
    start, length = compute_bounds(problem.observations)[0], compute_extent(problem.observations)
    interior, exterior = (start + length * f for f in (_INTERIOR_FRACTIONS, _EXTERIOR_FRACTIONS))
    return np.concatenate([interior, [point for point in exterior if _is_defined(fit, point)]])


def _is_defined(fit: FittedCurve, point: float) -> bool:
    try:
        fit.predict(point)
    except InputError:  # beyond a singular coefficient, or outside a wavelet prior's domain
        return False
    return True


def _compute_relative_difference(actual: Array, expected: Array, floor: float) -> float:
    """Return max|actual − expected| over max(|expected|, floor). Equal infinities agree."""
    is_different = actual != expected
    if not is_different.any():
        return 0.0
    scale = max([floor, *(abs(value) for value in expected if abs(value) < np.inf)])
    ratios = (abs(actual - expected)[is_different] / scale).astype(float)
    return float(np.where(np.isnan(ratios), np.inf, ratios).max())
