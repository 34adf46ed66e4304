"""Conversion of the search for a fit's parameters to and from its state.

The state holds parameter values, not search coordinates, so it outlives a change of the search.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from scipy.optimize import brentq

from workbench.core.inputs import Array
from workbench.core.noise import AR1
from workbench.inference.smoothing import SmoothingCriterion
from workbench.serialization.schema import EstimationState, ScanState
from workbench.solvers.protocol import ModelSpec
lazy from workbench.inference.parameter_candidates import SearchAxis
lazy from workbench.inference.parameter_estimation import ParameterLikelihood
lazy from workbench.numeric.optimization import Minimum


@dataclass(eq=False)
class DeferredLikelihood:
    """A proxy that builds the `ParameterLikelihood` when an interval or a band first needs it."""

    state: EstimationState
    estimated_problem: ModelSpec
    fit_criterion: SmoothingCriterion

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.state["parameters"])

    @property
    def notes(self) -> list[str]:
        return self.state["notes"]

    def __call__(self, point: Array) -> float:
        return self._likelihood(point)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") or name == "_likelihood":
            raise AttributeError(name)
        return getattr(self._likelihood, name)

    @cached_property
    def _likelihood(self) -> ParameterLikelihood:
        problem, state, names = self.estimated_problem, self.state, self.names
        estimates = dict(problem.params)
        given = {name: value for name, value in estimates.items() if name not in names}
        if isinstance(problem.noise, AR1) and "rho" in names and "rho" not in estimates:
            estimates["rho"] = problem.noise.rho
            problem = replace(problem, noise=replace(problem.noise, rho=None))
        if state["rows"] is not None:
            problem = problem.select_rows(problem.rows.searchsorted(state["rows"]))
        likelihood = ParameterLikelihood(
            replace(problem, params=given), self.fit_criterion, state["solver"]
        )
        axes = likelihood.axes
        for scan in state["scans"]:
            index = names.index(scan["parameter"])
            if (signed_axis := axes[index].signed_axis) and scan["points"][:, index].min() < 0:
                axes[index] = signed_axis
        likelihood._require_information(np.array([axis.start for axis in axes]))
        point = _find_coordinates(axes, np.array([[float(estimates[name]) for name in names]]))[0]
        likelihood.minimum = Minimum(point, likelihood(point))
        likelihood._scans = {
            names.index(s["parameter"]): (_find_coordinates(axes, s["points"]), s["deviances"])
            for s in state["scans"]
        }
        return likelihood


def export_estimation(
    likelihood: ParameterLikelihood | DeferredLikelihood, observation_count: int
) -> EstimationState:
    if isinstance(likelihood, DeferredLikelihood):
        return likelihood.state
    scans: list[ScanState] = []
    for index, (points, deviances) in likelihood._scans.items():
        columns = zip(likelihood.axes, points.T, strict=True)
        values = np.column_stack(
            [list(map(axis.compute_value, column)) for axis, column in columns]
        )
        name = likelihood.names[index]
        scans.append({"parameter": name, "points": values, "deviances": deviances})
    rows = likelihood.problem.rows
    return {
        "parameters": list(likelihood.names),
        "rows": None if len(rows) == observation_count else rows,
        "solver": likelihood.solver_name,  # type: ignore[typeddict-item]
        "scans": scans,
        "notes": list(likelihood.notes),
    }


def _find_coordinates(axes: list[SearchAxis], points: Array) -> Array:
    """Return the search coordinates of `points`, which has a column of values for each axis."""
    columns = []
    for axis, values in zip(axes, points.T, strict=True):
        known = {axis.compute_value(candidate): candidate for candidate in axis.candidates}
        known |= {value: _invert_axis(axis, value) for value in set(values) - known.keys()}
        columns.append([known[value] for value in values])
    return np.column_stack(columns)


def _invert_axis(axis: SearchAxis, value: float) -> float:
    with suppress(OverflowError):
        if axis.compute_value(value) == value:
            return value
    ends = axis.candidates[[0, -1]]
    errors = [axis.compute_value(end) - value for end in ends]
    if errors[0] * errors[1] >= 0:
        return ends[np.argmin(np.abs(errors))]
    return brentq(lambda coordinate: axis.compute_value(coordinate) - value, *ends, xtol=1e-15)
