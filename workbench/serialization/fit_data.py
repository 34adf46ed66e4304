"""Conversion of the rows of `wb.fit` to and from their state."""

import numpy as np

from workbench.core.errors import InputError
from workbench.core.functionals import Functional, FunctionalTerm, PointEvaluation, WeightedIntegral
from workbench.core.inputs import to_float64
from workbench.design.covariates import Covariate, get_column_names
from workbench.design.spline_data import SplineData
from workbench.serialization import schema

type TermState = schema.PointState | schema.IntegralState


def export_data(data: SplineData) -> schema.DataState:
    observations = data.observations
    encodings = data.encodings or [Covariate(name) for name in data.covariate_names]
    return {
        "terms": [_export_term(term, observations.size) for term in observations.terms],
        "is_scalar": bool(observations.is_scalar),
        "coordinate_kind": data.axis_kind,
        "index": observations.index,
        "y": data.y,
        "weights": data.weights,
        "is_observed": data.is_observed,
        "covariate_matrix": data.covariates,
        "covariates": [
            {"name": item.name, "coordinate_kind": item.kind, "levels": list(item.levels)}
            for item in encodings
        ],
    }


def restore_data(state: schema.DataState) -> SplineData:
    y, is_observed, kind = state["y"], state["is_observed"], state["coordinate_kind"]
    columns = state["weights"], is_observed, state["covariate_matrix"]
    if any(column is not None and len(column) != len(y) for column in columns):
        raise InputError(f"the weights, the covariates and y must all have {len(y)} rows")
    terms = tuple(_restore_term(term, len(y)) for term in state["terms"])
    encodings = tuple(
        Covariate(item["name"], item["coordinate_kind"], tuple(item["levels"]))
        for item in state["covariates"]
    )
    return SplineData(
        observations=Functional(len(y), terms, state["is_scalar"], kind, state["index"]),
        y=y,
        weights=state["weights"],
        covariates=state["covariate_matrix"],
        covariate_names=get_column_names(encodings),
        has_dates=kind == "date",
        is_observed=is_observed,
        scale=float(abs(to_float64(y if is_observed is None else y[is_observed], "y")).max()),
        encodings=encodings,
    )


def _export_term(term: FunctionalTerm, row_count: int) -> TermState:
    rows = None if len(term.rows) == row_count else term.rows
    scale = None if term.scale.dtype == float and (term.scale == 1).all() else term.scale
    if isinstance(term, PointEvaluation):
        return {
            "kind": "point",
            "rows": rows,
            "scale": scale,
            "location": term.location,
            "derivative_order": term.order,
        }
    return {
        "kind": "integral",
        "rows": rows,
        "scale": scale,
        "lower": term.lower,
        "upper": term.upper,
        "weight": term.weight,
        "convolution_location": term.location,
        "is_mean": term.is_mean,
    }


def _restore_term(state: TermState, row_count: int) -> FunctionalTerm:
    rows = np.arange(row_count) if state["rows"] is None else state["rows"]
    scale = np.ones(len(rows)) if state["scale"] is None else state["scale"]
    # The compiled filters do not check array bounds.
    if any(isinstance(item, np.ndarray) and item.shape != rows.shape for item in state.values()):
        raise InputError(f"each array of an observation term must have {len(rows)} entries")
    if state["rows"] is not None and not ((rows >= 0) & (rows < row_count)).all():
        raise InputError(f"the rows of an observation term must be from 0 to {row_count - 1}")
    if state["kind"] == "point":
        if state["derivative_order"] < 0:
            raise InputError(f"derivative_order must not be negative: {state['derivative_order']}")
        return PointEvaluation(rows, scale, state["location"], state["derivative_order"])
    limits, location = (state["lower"], state["upper"]), state["convolution_location"]
    return WeightedIntegral(rows, scale, *limits, state["weight"], location, state["is_mean"])
