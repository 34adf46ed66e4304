"""The selection of λ for a problem: the search, the degeneracy checks and the refinement."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.core.types import Digits
from workbench.inference import degeneracy, smoothing
from workbench.inference.precision import PrecisionController, build_solver
from workbench.inference.smoothing import SmoothingCriterion
from workbench.solvers.protocol import ModelSpec


def select_smoothing_parameter(
    problem: ModelSpec,
    criterion: SmoothingCriterion,
    digits: Digits,
    solver_name: str | None,
    scale: float | Array,
) -> PrecisionController:
    """Return a controller at the λ of `criterion`, searched at the precision that its fit needs."""
    is_single = problem.y.ndim == 1
    if criterion.name == "given":
        given_lam = cast("float", criterion.value)
        lam = given_lam if is_single else np.full(problem.y.shape[1], float(given_lam))
        return PrecisionController(problem, solver_name, digits, scale, lam)
    controller = PrecisionController(problem, solver_name, None, scale)
    row_count, level = len(problem.y), -1
    while level < controller.precision_level:
        t = controller.search_log_alpha(criterion)[0]
        level = controller.precision_level
        controller.set_lam(math.exp(t[0]) / row_count if is_single else np.exp(t) / row_count)
        if digits is None and (
            merged := smoothing.merge_rounding_ties(controller.get_solver(level), t)
        ):
            return select_smoothing_parameter(merged, criterion, None, solver_name, scale)
        is_suspect = degeneracy.is_suspect(controller, criterion)

    is_minimum = True
    if not is_single:
        _correct_curves(controller, criterion, np.flatnonzero(is_suspect))
    elif is_suspect and (
        choice := degeneracy.correct_choice(
            controller, criterion, controller.compute_summary(criterion)[1]
        )
    ):
        t, is_minimum = np.array([choice[0]]), choice[1]
        # The rejected fit may have needed more digits than its replacement does.
        if controller.precision_level:
            controller = controller.copy_with()
        controller.set_lam(math.exp(t[0]) / row_count)
    if not isinstance(digits, int):
        return controller
    while is_minimum and 0 < controller.lam < math.inf:
        search_digits = int(controller.current_arithmetic.digits or 16)
        arithmetic = Arithmetic(3 * (digits + search_digits) // 2)
        with arithmetic.use_precision():
            solver = build_solver(problem, controller.solver_name, arithmetic)
            log_alpha = smoothing.refine_log_alpha(solver, criterion, t[0], digits)
            if log_alpha is not None:
                return controller.copy_with(
                    digits=digits, lam=arithmetic.compute_exp(log_alpha) / row_count
                )
        controller.increase_precision()
    return controller.copy_with(digits=digits)


def _correct_curves(
    controller: PrecisionController, criterion: SmoothingCriterion, indices: Array
) -> None:
    """Replace the degenerate λ among the curves at `indices`, one curve at a time."""
    problem, lam = controller.problem, np.array(controller.lam)
    df, scale = np.asarray(controller.compute_summary(criterion)[1]), np.asarray(controller.scale)
    for index in indices:
        curve = replace(problem, y=np.ascontiguousarray(problem.y[:, index]))
        single = controller.copy_with(problem=curve, scale=scale[index], lam=lam[index])
        if choice := degeneracy.correct_choice(single, criterion, df[index]):
            lam[index] = math.exp(choice[0]) / len(problem.y)
    if (lam != controller.lam).any():
        controller.set_lam(lam)
