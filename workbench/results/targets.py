"""The targets of a prediction: their parsing, and the scale for their error tolerance."""

from workbench.core.coordinates import require_compatible_kind
from workbench.core.copies import copy_result
from workbench.core.functionals import (
    Functional,
    as_functional,
    compute_extent,
    estimate_magnitude,
    get_evaluation_points,
)
from workbench.core.inputs import Array
from workbench.design.covariates import Covariate, build_target_matrix
from workbench.design.spline_data import CovariatesLike, FunctionalLike, SplineData
from workbench.solvers.protocol import ModelSpec
from workbench.solvers.validation import require_bounded


def parse_target(
    data: SplineData,
    problem: ModelSpec,
    new: FunctionalLike | None,
    deriv: int,
    covariates: CovariatesLike | None,
) -> tuple[Functional, Array | None]:
    """Return the functional and the covariate matrix for the arguments of `Fit.predict`."""
    if new is None:
        points = copy_result(get_evaluation_points(data.observations)) if deriv else None
        target = as_functional(data.observations if points is None else points, deriv)
        index, default_matrix = data.observations.index, None if deriv else data.covariates
    else:
        target = as_functional(new, deriv)
        index, default_matrix = target.index, None
        require_compatible_kind(target.kind, "the target", data.axis_kind, "the fit's x")
    require_bounded(target, problem.penalty)
    if covariates is None:
        return target, default_matrix
    encodings = data.encodings or [Covariate(name) for name in data.covariate_names]
    return target, build_target_matrix(encodings, covariates, target.size, index)


def estimate_target_scale(data: SplineData, problem: ModelSpec, target: Functional) -> float:
    """Return the magnitude of `target` for an f with the magnitude that y implies."""
    length = compute_extent(problem.observations)
    return (
        data.scale
        * estimate_magnitude(target, length)
        / estimate_magnitude(problem.observations, length)
    )
