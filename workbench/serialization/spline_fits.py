"""Conversion of the results of `wb.fit` and `wb.fit_groups` to and from their states."""

from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import cast

import gmpy2
import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import get_evaluation_points, value
from workbench.core.inputs import Array, parse_numbers, to_float64
from workbench.core.noise import AR1
from workbench.design.spline_data import SplineData
from workbench.inference.precision import MAX_DIGITS, PrecisionController
from workbench.inference.smoothing import SmoothingCriterion
from workbench.results.curves import Curves
from workbench.results.spline_fit import Fit
from workbench.serialization import schema, spaces
from workbench.serialization.fit_data import export_data, restore_data
from workbench.serialization.likelihood import DeferredLikelihood, export_estimation
from workbench.solvers.protocol import ModelSpec
lazy from workbench.inference.parameter_estimation import ParameterLikelihood
lazy from workbench.models.parallel import GroupFits
lazy from workbench.symbolic.operators import Penalty


def export_fit(fit: Fit | Curves) -> schema.FitState | schema.SeparateCurvesState:
    if isinstance(fit, Curves) and not fit._is_joint:
        fits = [_export_solved_problem(curve) for curve in fit]
        return {"kind": "separate_curves", "data": export_data(fit._data), "fits": fits}
    return _export_solved_problem(fit)


def restore_fit(state: schema.FitState | schema.SeparateCurvesState) -> Fit | Curves:
    """Return the fit without solving: a solver is built when a result first needs it."""
    data = restore_data(state["data"])
    if state["kind"] == "separate_curves":
        fits = [cast("Fit", restore_fit(curve)) for curve in state["fits"]]
        return Curves(data, fits[0]._criterion, None, fits)
    selection_state, problem = state["criterion"], _restore_problem(state, data)
    parameters = cast("list[float | None]", [selection_state["value"], selection_state["sigma"]])
    criterion = SmoothingCriterion(selection_state["name"], *parameters)
    likelihood = state["estimation"] and DeferredLikelihood(state["estimation"], problem, criterion)
    if state["merged_x"] is not None:
        problem = replace(problem, observations=value(state["merged_x"]))
    if state["fitted"].shape != problem.y.shape or problem.observations.size != len(problem.y):
        raise InputError(f"fitted and x must match the shape of the observed y, {problem.y.shape}")
    if not np.all(state["lam"] >= 0):
        raise InputError(f"lam must not be negative, but is {state['lam']}")
    is_single = data.y.ndim == 1
    scale = data.scale if is_single else abs(to_float64(problem.y, "y")).max(axis=0)
    digits = Arithmetic.from_digits(state["digits"], MAX_DIGITS).digits
    controller = PrecisionController(
        problem, state["solver"], digits, scale, state["lam"], state["precision_level"]
    )
    controller._summary = state["fitted"], cast("float", state["df"]), cast("float", state["sigma"])
    if is_single:
        return Fit(data, controller, criterion, cast("ParameterLikelihood | None", likelihood))
    return Curves(data, criterion, controller, [])


def export_groups(groups: GroupFits) -> schema.GroupsState:
    for label, fit in groups.items():
        if not isinstance(fit, Fit | Curves):
            raise InputError(f"group {label!r} holds a {type(fit).__name__}, not a fit")
    fits = [(label, export_fit(fit)) for label, fit in groups.items()]
    return {"kind": "groups", "fits": fits, "skipped": list(groups.skipped.items())}


def restore_groups(state: schema.GroupsState) -> GroupFits:
    groups = GroupFits((label, cast("Fit", restore_fit(fit))) for label, fit in state["fits"])
    groups.skipped = dict(state["skipped"])
    return groups


def _export_solved_problem(fit: Fit | Curves) -> schema.FitState:
    data, controller, criterion, likelihood = (
        fit._data,
        fit._controller,
        fit._criterion,
        fit._likelihood,
    )
    problem, lam, (fitted, df, sigma) = (
        controller.problem,
        controller.lam,
        controller.compute_summary(criterion),
    )
    if isinstance(lam, gmpy2.mpfr):
        lam = Fraction(*map(int, lam.as_integer_ratio()))
    has_space = problem.space is not None
    return {
        "kind": "fit",
        "data": export_data(data),
        "prior": (
            spaces.export_space(problem.space)
            if has_space
            else spaces.export_penalty(cast("Penalty", fit.penalty))
        ),
        "period": problem.period,
        "noise": _export_noise(problem.noise),
        "criterion": {"name": fit.criterion, "value": criterion.value, "sigma": criterion.sigma},
        "solver": fit.solver,
        "digits": fit.digits,
        "precision_level": controller.precision_level,
        "merged_x": _find_merged_x(data, problem),
        "params": dict(problem.params),
        "estimation": export_estimation(likelihood, len(problem.y)) if likelihood else None,
        "lam": lam,
        "df": df,
        "sigma": sigma,
        "fitted": fitted,
    }


def _export_noise(noise: AR1 | Array | None) -> schema.AR1State | Array | None:
    if not isinstance(noise, AR1):
        return noise
    rho = noise.rho if isinstance(noise.rho, Real) else parse_numbers(noise.rho, "rho")[()]
    return {"rho": rho, "is_continuous": bool(noise.continuous)}  # type: ignore[typeddict-item]


def _find_merged_x(data: SplineData, problem: ModelSpec) -> Array | None:
    """Return the x that was fitted, if values that differ only by rounding were made equal."""
    if problem.observations is data.observations:
        return None
    given, fitted = (
        get_evaluation_points(data.observations),
        get_evaluation_points(problem.observations),
    )
    if given is None or fitted is None:
        return None
    return None if np.array_equal(given[problem.rows], fitted) else fitted


def _restore_problem(state: schema.FitState, data: SplineData) -> ModelSpec:
    prior, noise = state["prior"], state["noise"]
    space = None if prior["kind"] == "penalty" else spaces.restore_space(prior)
    problem = ModelSpec(
        observations=data.observations,
        y=data.y,
        penalty=(
            spaces.restore_penalty(prior)
            if prior["kind"] == "penalty"
            else getattr(space, "penalty", None)
        ),
        space=space,
        params=state["params"],
        rows=data.observations.rows,
        weights=data.weights,
        covariates=data.covariates,
        covariate_names=data.covariate_names,
        period=state["period"],
    )
    if data.is_observed is not None:
        problem = problem.select_rows(
            np.flatnonzero(data.is_observed.reshape(len(data.y), -1)[:, 0])
        )
    if isinstance(noise, dict):
        return replace(problem, noise=AR1(noise["rho"], noise["is_continuous"]))
    return problem if noise is None else replace(problem, noise=noise)
