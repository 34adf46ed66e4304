"""The validated arguments of `wb.fit`, and the `ModelSpec` of the rows that are observations."""

from collections.abc import Mapping, Sequence, Sized
from datetime import date, timedelta
from typing import NamedTuple, Protocol, SupportsFloat, cast

import numpy as np
import sympy
from numpy.typing import ArrayLike

from workbench.core.alignment import (
    get_pandas_index,
    require_aligned_indexes,
    require_equal_indexes,
)
from workbench.core.coordinates import CoordinateKind, require_length
from workbench.core.errors import InputError
from workbench.core.functionals import Functional, as_functional, get_evaluation_points
from workbench.core.inputs import Array, parse_numbers, require_all_rows, to_float64
from workbench.core.missing_codes import MissingValues, resolve_missing_codes
from workbench.core.noise import AR1
from workbench.core.types import ExactReal
from workbench.design.covariates import (
    Covariate,
    build_matrix,
    get_column_indexes,
    get_column_names,
    infer_covariate,
    split_columns,
)
from workbench.solvers.protocol import ModelSpec
from workbench.symbolic.operators import Operator, Penalty, read_parameter_values
from workbench.symbolic.parsing import convert_to_expression
lazy from workbench.kernels.protocol import Kernel
lazy from workbench.spaces.space import Space

# The bound on y, weights, covariates and their reciprocals, so that squares do not overflow.
MAX_MAGNITUDE = 1e100

type RealLike = ExactReal | SupportsFloat
type ColumnLike = ArrayLike | Sequence[RealLike | date | timedelta | None]
type TableLike = ColumnLike | Sequence[ColumnLike] | Shaped[tuple[int, ...]]
type CovariatesLike = TableLike | Mapping[str, ColumnLike]
type FunctionalLike = ColumnLike | Functional | RealLike | date | timedelta
type PenaltyLike = str | Operator | Penalty | Space | Kernel
type NoiseLike = AR1 | TableLike
type ParameterValues = Mapping[str, RealLike] | Mapping[sympy.Symbol, RealLike]


class Shaped[Shape](Protocol):
    """An array, a series or a data frame, by the type of its shape."""

    @property
    def shape(self) -> Shape: ...


class SplineData(NamedTuple):
    """All input rows, as parsed numbers. `y` is a vector, or has one column per curve."""

    observations: Functional
    y: Array
    weights: Array | None
    covariates: Array | None
    covariate_names: tuple[str, ...]
    has_dates: bool
    is_observed: Array | None  # mask of the entries of y; None if all are observations
    scale: float  # max |y| over the observations
    encodings: tuple[Covariate, ...] = ()  # one per input covariate

    @staticmethod
    def from_arguments(
        x: FunctionalLike,
        y: TableLike,
        weights: ColumnLike | None = None,
        covariates: CovariatesLike | None = None,
        noise: NoiseLike | None = None,
        na_values: MissingValues = (),
    ) -> SplineData:
        """Validate the arguments of `wb.fit`. Of `noise`, only the pandas index is checked."""
        observations = as_functional(x)
        row_count = observations.size
        arguments: dict[str, object] = {
            "x": observations,
            "y": y,
            "weights": weights,
            "noise": noise,
        }
        y = parse_numbers(y, "y").copy(order="K")
        if y.ndim not in (1, 2) or 0 in y.shape:
            raise InputError(f"y must be a column, or one for each curve, but has shape {y.shape}")
        if len(y) != row_count:
            hint = ": curves go in columns" if y.shape[1:] == (row_count,) else ""
            raise InputError(f"unequal lengths: x has {row_count} rows and y has {len(y)}{hint}")
        require_aligned_indexes(arguments)
        has_weight = None
        if weights is not None:
            weights, has_weight = _parse_weights(weights, row_count, na_values)
        y = resolve_missing_codes(y, "y", na_values, has_weight)
        float_y, is_observed = to_float64(y, "y"), None
        scale = abs(float_y).max()
        if not scale <= MAX_MAGNITUDE:
            require_all_rows(~np.isinf(float_y), float_y, "y must be finite or missing")
            require_all_rows(
                ~(np.abs(float_y) > MAX_MAGNITUDE), float_y, f"|y| may be {MAX_MAGNITUDE:g} at most"
            )
            is_observed = ~np.isnan(float_y)
        if has_weight is not None and not has_weight.all():
            is_observed = (~np.isnan(float_y).T & has_weight).T
        if is_observed is not None:
            if not is_observed.any(axis=0).all():
                raise InputError("there are no observations: every y is missing or has weight 0")
            scale = np.abs(float_y[is_observed]).max()
        if 0 < scale < 1 / MAX_MAGNITUDE:
            raise InputError(f"every |y| is below {1 / MAX_MAGNITUDE:g}: rescale y")
        matrix = None
        encodings: tuple[Covariate, ...] = ()
        if covariates is not None:
            matrix, encodings = _encode_covariates(covariates, row_count, arguments)
        names = get_column_names(encodings) if encodings else ()
        if not isinstance(na_values, Sized) or len(na_values):
            is_row_used = (
                None if is_observed is None else is_observed.reshape(row_count, -1).any(axis=1)
            )
            if (points := get_evaluation_points(observations)) is not None:
                _reject_missing_codes(points, "x", na_values, is_row_used)
            for name, column in zip(names, () if matrix is None else matrix.T, strict=True):
                _reject_missing_codes(column, f"covariate {name!r}", na_values, is_row_used)
        has_dates = observations.kind == "date"
        return SplineData(
            observations, y, weights, matrix, names, has_dates, is_observed, float(scale), encodings
        )

    @property
    def axis_kind(self) -> CoordinateKind:
        """Whether x holds numbers, dates or durations."""
        return "date" if self.has_dates else self.observations.kind

    def label_covariates(self, matrix: Array) -> dict[str, Array]:
        """Return the columns of a design matrix by name, as `Fit.predict` takes them."""
        return dict(zip(self.covariate_names, matrix.T, strict=True))

    def select_curve(self, index: int) -> SplineData:
        """Return the data for column `index` of y."""
        y, mask = np.ascontiguousarray(self.y[:, index]), self.is_observed
        is_observed = None if mask is None or mask[:, index].all() else mask[:, index]
        scale = np.abs(to_float64(y if is_observed is None else y[is_observed], "y")).max()
        return self._replace(y=y, is_observed=is_observed, scale=float(scale))

    def build_problem(
        self,
        prior: PenaltyLike,
        params: ParameterValues | None,
        period: RealLike | timedelta | None,
        noise: NoiseLike | None,
    ) -> ModelSpec:
        """Return the problem of the observed rows, which must be the same in all columns of y."""
        if period is not None and not isinstance(period, str):
            require_length(period, "period", self.axis_kind)
        space, penalty, exact_period = _parse_prior(prior, period)
        names = cast("Kernel", space).parameters if penalty is None else penalty.parameters
        values = (
            {str(k): v for k, v in read_parameter_values(params, names).items()} if params else {}
        )
        noise = _parse_noise(noise, len(self.y))
        observations, y = self.observations, self.y
        weights, covariates = self.weights, self.covariates
        if self.is_observed is None:
            rows = observations.rows
        else:
            rows = np.flatnonzero(self.is_observed.reshape(len(y), -1)[:, 0])
            observations, y = observations[rows], y[rows]
            weights = None if weights is None else weights[rows]
            covariates = None if covariates is None else covariates[rows]
            noise = noise[np.ix_(rows, rows)] if isinstance(noise, np.ndarray) else noise
        optional_fields = weights, noise, covariates, self.covariate_names, exact_period
        return ModelSpec(observations, y, penalty, space, values, rows, *optional_fields)


def _encode_covariates(
    covariates: object, row_count: int, other_arguments: dict[str, object]
) -> tuple[Array, tuple[Covariate, ...]]:
    """Return the design matrix and the encodings. Indexes must equal those of `other_arguments`."""
    columns = split_columns(covariates, row_count)
    indexes = {name: get_pandas_index(values) for name, values in other_arguments.items()}
    require_equal_indexes(indexes | get_column_indexes(columns))
    encodings = tuple(infer_covariate(name, values) for name, values in columns.items())
    matrix = build_matrix(encodings, columns, row_count)
    for name, column in zip(get_column_names(encodings), matrix.T, strict=True):
        max_magnitude = np.abs(to_float64(column, name)).max()
        if max_magnitude > MAX_MAGNITUDE or 0 < max_magnitude < 1 / MAX_MAGNITUDE:
            raise InputError(f"covariate {name!r} has size {max_magnitude:.1e}: rescale it")
    return matrix, encodings


def _reject_missing_codes(
    values: Array, name: str, na_values: MissingValues, is_used: Array | None
) -> None:
    """Raise if a used row holds one of `na_values`: a predictor cannot be missing."""
    if (resolved := resolve_missing_codes(values, name, na_values, is_used)) is not values:
        is_valid = (resolved == resolved) | (False if is_used is None else ~is_used)
        require_all_rows(is_valid, values, f"{name} must not be one of na_values: remove such rows")


def _parse_weights(
    values: ColumnLike, row_count: int, na_values: MissingValues
) -> tuple[Array, Array]:
    """Return the weights, with 0 for each of `na_values`, and the mask of the positive ones."""
    weights = parse_numbers(values, "weights").copy()
    if weights.shape != (row_count,):
        raise InputError(
            f"unequal lengths: x has {row_count} rows and weights has shape {weights.shape}"
        )
    if (resolved := resolve_missing_codes(weights, "weights", na_values)) is not weights:
        weights = np.where(np.equal(resolved, weights) | (weights != weights), weights, 0)
    float_weights = to_float64(weights, "weights")
    require_all_rows(
        (float_weights >= 0) & (float_weights < np.inf),
        float_weights,
        "weights must be finite and not negative",
    )
    is_in_range = (float_weights == 0) | (
        (float_weights >= 1 / MAX_MAGNITUDE) & (float_weights <= MAX_MAGNITUDE)
    )
    require_all_rows(
        is_in_range,
        float_weights,
        f"weights must be 0, or from {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}",
    )
    return weights, float_weights > 0


def _parse_prior(
    prior: PenaltyLike, period: RealLike | timedelta | None
) -> tuple[Space | Kernel | None, Penalty | None, sympy.Expr | None]:
    """Return the space if `prior` is one, the penalty if it has one, and the exact period."""
    exact_period = None
    if period is not None:
        period = period if isinstance(period, str) else parse_numbers(period, "period")[()]
        exact_period = convert_to_expression(period)
        if not (exact_period.is_number and exact_period.is_positive):
            raise InputError(f"period must be a positive number, not {exact_period}")
    # isinstance(prior, Space) would import the derivation modules for every fit.
    if hasattr(prior, "compute_gram") and not hasattr(prior, "penalty"):
        if exact_period is not None:
            raise InputError("period= requires a differential penalty, not a covariance")
        return cast("Kernel", prior), None, None
    if not hasattr(prior, "penalty"):
        return None, Penalty.from_input(prior), exact_period
    space = cast("Space", prior)
    if space.periodic and exact_period is None:
        exact_period = space.domain[1] - space.domain[0]
        if not exact_period.is_number:
            raise InputError(f"the space's period is {exact_period}: give a number with period=")
    return space, space.penalty, exact_period


def _parse_noise(noise: NoiseLike | None, n: int) -> AR1 | Array | None:
    if noise is None or isinstance(noise, AR1):
        return noise
    matrix = parse_numbers(noise, "noise").copy()
    if matrix.shape != (n, n):
        raise InputError(
            f"noise must be wb.AR1(…) or a covariance matrix of shape {(n, n)}, not {matrix.shape}"
        )
    float_matrix = to_float64(matrix, "noise")
    require_all_rows(
        np.isfinite(float_matrix), float_matrix, "the covariance matrix of the noise must be finite"
    )
    if np.abs(float_matrix - float_matrix.T).max() > 1e-12 * np.abs(float_matrix).max():
        raise InputError("the covariance matrix of the noise is not symmetric")
    return matrix
