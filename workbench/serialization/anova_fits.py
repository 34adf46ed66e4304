"""Conversion of the result of `wb.anova` to and from its state."""

from typing import cast

import numpy as np
from scipy.spatial import KDTree

from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers
from workbench.design.formula.interval_features import IntervalFeatures
from workbench.design.formula.marginals import PenaltyOption
from workbench.design.formula.tensor import TensorModel, TensorOptions
from workbench.models.anova_model import AnovaEstimator
from workbench.models.smooth_term_basis import SmoothTermBasis
from workbench.numeric.low_rank import CholeskyFeatures, LowRankFactorization
from workbench.results.anova_fit import AnovaFit
from workbench.results.mixed_fit import VarianceEstimate
from workbench.serialization import schema, spaces
from workbench.serialization.mixed_fits import export_formula_model, restore_factors
from workbench.solvers.sparse.graded import solve_equations
from workbench.spaces.space import Space
from workbench.symbolic.operators import Penalty

type BasisState = schema.CholeskyBasisState | schema.IntervalBasisState
type PenaltyOptionState = str | schema.PenaltyState | schema.DifferentialSpaceState | None


def export_anova(fit: AnovaFit) -> schema.AnovaState:
    model = fit._model
    penalties, domains = model.input_options["penalty"], model.input_options["domain"]
    smooths = zip(
        fit.lam, fit._solution.factors[len(model.random_codings) :], model.features, strict=True
    )
    return {
        "kind": "anova",
        **export_formula_model(fit),
        "penalties": [(name, _export_penalty_option(item)) for name, item in penalties.items()],
        "domains": [(name, parse_numbers(ends, "domain")) for name, ends in domains.items()],
        "smooth_terms": [
            {"name": name, "relative_sd": float(factor.item()), "basis": _export_basis(features)}
            for name, factor, features in smooths
        ],
        "variance_limit": float(fit._estimate.variance_limit),
    }


def restore_anova(state: schema.AnovaState) -> AnovaFit:
    """Return the fit from one solution of its equations, at the stored bases and variances."""
    options: TensorOptions = {
        "penalty": {name: _restore_penalty_option(item) for name, item in state["penalties"]},
        "domain": dict(state["domains"]),
    }
    table, na_values = dict(state["columns"]), tuple(state["na_values"].tolist())
    model = TensorModel(state["formula"], table, state["weights"], options, na_values)
    data, tensor, terms = model.build_data(), model.columns, state["smooth_terms"]
    points = tensor.points[model.is_used]
    smooths = [SmoothTermBasis(s, tensor.marginals, points, data.weights) for s in tensor.smooths]
    expected, stored = [smooth.name for smooth in smooths], [term["name"] for term in terms]
    if stored != expected:
        raise InputError(f"the formula has the smooth terms {expected}, but the state has {stored}")
    model.features = [smooth.features for smooth in smooths]
    for features, term in zip(model.features, terms, strict=True):
        _restore_basis(features, term["basis"])
    estimator = AnovaEstimator(model, data, smooths, None, state["variance_limit"])
    equations = estimator.build_equations(slice(None))
    factors = restore_factors(state["random_terms"], model, equations)
    factors += [np.array([[term["relative_sd"]]]) for term in terms]
    solution = solve_equations(equations, factors)
    estimate = VarianceEstimate(
        solution, state["residual_variance"], state["method"], state["variance_limit"]
    )
    return AnovaFit(model, estimate, estimator.degeneracy_check)


def _export_penalty_option(option: PenaltyOption) -> PenaltyOptionState:
    if isinstance(option, Space):
        return spaces.export_differential_space(option)
    return (
        option
        if isinstance(option, str | None)
        else spaces.export_penalty(Penalty.from_input(option))
    )


def _restore_penalty_option(state: PenaltyOptionState) -> PenaltyOption:
    if not isinstance(state, dict):
        return state
    if state["kind"] == "penalty":
        return spaces.restore_penalty(state)
    return cast("Space", spaces.restore_space(state))


def _export_basis(features: LowRankFactorization) -> BasisState:
    if isinstance(features, IntervalFeatures):
        return {
            "kind": "interval",
            "knots": features._knots,
            "knot_basis": features._knot_basis,
            "singular_basis": features._singular_basis,
        }
    assert isinstance(features, CholeskyFeatures)
    knots = features.knots
    return {"kind": "cholesky", "knots": features.points[knots], "factor": features.columns[knots]}


def _restore_basis(features: LowRankFactorization, state: BasisState) -> None:
    """Give `features`, which has rank 0, the stored knots and its columns at them."""
    if state["kind"] == "interval" and isinstance(features, IntervalFeatures):
        features._knots, features._knot_basis = state["knots"], state["knot_basis"]
        features._singular_basis = state["singular_basis"]
        features.columns, features.residual_diagonal = features.evaluate_features(features.points)
    elif state["kind"] == "cholesky" and isinstance(features, CholeskyFeatures):
        features.knots = _find_nearest_rows(features.points, state["knots"])
        features.columns = np.zeros((len(features.points), features.rank))
        features.columns[features.knots] = state["factor"]
        features.columns, features.residual_diagonal = features.evaluate_features(features.points)
        features.columns[features.knots] = state["factor"]
    else:
        raise InputError(f"a smooth term cannot have a basis of kind {state['kind']!r} on its data")


def _find_nearest_rows(points: Array, knots: Array) -> Array:
    """A knot such as log(x) may differ from its point in the last bit on another platform."""
    return KDTree(points).query(knots)[1]
