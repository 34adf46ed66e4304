"""Splines and their kernels for scikit-learn, which the `sklearn` extra installs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, Self

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.gaussian_process.kernels import Kernel
from sklearn.metrics import r2_score
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from workbench.core.alignment import require_aligned_indexes
from workbench.core.coordinates import CoordinateKind, parse_coordinates, require_compatible_kind
from workbench.core.errors import InputError
from workbench.core.functionals import value
from workbench.core.inputs import Array, parse_numbers, require_all_rows, to_float64
from workbench.core.missing_codes import MissingValues, resolve_missing_codes
from workbench.models.spline import FitOptions, fit
lazy from workbench.core.functionals import Functional
lazy from workbench.design.spline_data import ParameterValues, PenaltyLike, RealLike
lazy from workbench.results.spline_fit import Fit
lazy from workbench.spaces.space import Space


class SplineRegressor(RegressorMixin, BaseEstimator):
    """A smoothing spline in one column of X, plus a linear term in the other columns.

    A row whose y is masked or NaN is missing, in `fit` and in `score`.

    Parameters
    ----------
    penalty, lam, df, sigma, params, period, na_values
        As in `wb.fit`.
    column : int or str
        The position or name of the spline's column.

    Attributes
    ----------
    fit_ : Fit
        The result of `wb.fit`. `lam_`, `df_` and `sigma_` are its estimates.
    coef_ : ndarray
        One coefficient per column of X: 0 for the spline's, and for linearly dependent columns.
    """

    # The kinds of the non-numeric columns, by index.
    _column_kinds: Mapping[int, CoordinateKind] = frozendict()

    def __init__(
        self,
        penalty: PenaltyLike = "D^2",
        lam: RealLike = "gml",
        *,
        df: float | None = None,
        sigma: float | None = None,
        params: ParameterValues | None = None,
        period: RealLike | timedelta | None = None,
        column: int | str = 0,
        na_values: MissingValues = None,
    ) -> None:
        self.penalty = penalty
        self.lam = lam
        self.df = df
        self.sigma = sigma
        self.params = params
        self.period = period
        self.column = column
        self.na_values = na_values

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model and return `self`. `sample_weight` is the `weights` of `wb.fit`."""
        _validate_rows(X, y, sample_weight)
        X, self._column_kinds = _convert_times_to_days(X)
        y, is_missing = _fill_missing(y)
        matrix, y = validate_data(self, X, y, dtype=float, y_numeric=True, ensure_min_samples=2)
        weights = _check_sample_weight(sample_weight, matrix, ensure_non_negative=True)
        y = resolve_missing_codes(np.where(is_missing, np.nan, y), "y", self.na_values, weights > 0)
        self.column_ = _find_column_index(
            self.column, matrix, getattr(self, "feature_names_in_", ())
        )
        options: FitOptions = {"params": self.params, "period": self.period}
        options["weights"] = None if sample_weight is None else weights
        weights = np.where(np.isnan(y), 0, weights)
        self.linear_, has_residual_df = self._find_independent_columns(matrix, y, weights, options)
        # Without a residual degree of freedom, every λ gives the same fit.
        lam, df = (self.lam, self.df) if has_residual_df else (np.inf, None)
        x, covariates = self._split_design(matrix)
        options |= {"df": df, "sigma": self.sigma, "na_values": self.na_values}
        options["covariates"] = covariates
        self.fit_: Fit = fit(x, y, self.penalty, lam, **options)
        self.lam_, self.df_, self.sigma_ = self.fit_.lam, self.fit_.df, self.fit_.sigma
        self.coef_ = np.zeros(matrix.shape[1])
        self.coef_[self.linear_] = [effect.estimate for effect in self.fit_.effects.values()]
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Return the estimate at each row of X, and with `return_std` also its standard error."""
        check_is_fitted(self)
        _require_unmasked(X, "X")
        X, kinds = _convert_times_to_days(X)
        target, covariates = self._split_design(validate_data(self, X, dtype=float, reset=False))
        for index, kind in kinds.items():
            name, expected_kind = f"column {index} of X", self._column_kinds.get(index, "number")
            require_compatible_kind(kind, name, expected_kind, "the fitted column")
        mean = self.fit_.predict(target, covariates=covariates)
        return (mean, self.fit_.std_error(target, covariates=covariates)) if return_std else mean

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R² of `predict(X)`, over the rows whose y is not missing."""
        _validate_rows(X, y, sample_weight)
        filled_y, is_missing = _fill_missing(y)
        if self.na_values is not None:
            is_missing = is_missing | np.isnan(
                resolve_missing_codes(np.ravel(filled_y), "y", self.na_values)
            )
        mean = self.predict(X)
        weights = np.where(is_missing, 0, _check_sample_weight(sample_weight, mean))
        return float(r2_score(filled_y, mean, sample_weight=weights))

    def _split_design(self, X: Array) -> tuple[Functional, Array | None]:
        """Return the spline's points and the linear term's columns."""
        covariates = X[:, self.linear_] if len(self.linear_) else None
        kind = self._column_kinds.get(self.column_, "number")
        return replace(value(X[:, self.column_]), kind=kind), covariates

    def _find_independent_columns(
        self, X: Array, y: Array, weights: Array, options: FitOptions
    ) -> tuple[Array, bool]:
        """Return the columns independent modulo the null space, and whether residual df remain.

        Pipelines routinely produce dependent columns, such as a full set of indicators.
        """
        indices = np.delete(np.arange(X.shape[1]), self.column_)
        x, root_weights = X[:, self.column_], np.sqrt(weights)[:, None]
        options = options | {"na_values": ()}
        null_fit = fit(x, y, self.penalty, np.inf, **options)
        if len(indices):
            options = options | {"params": null_fit.params or None, "weights": weights}
            residuals = (
                root_weights * fit(x, X[:, indices], self.penalty, np.inf, **options).residuals
            )
            norms = np.linalg.norm(root_weights * X[:, indices], axis=0)
            triangle, order = scipy.linalg.qr(
                residuals / np.where(norms, norms, 1), mode="r", pivoting=True
            )
            indices = np.sort(indices[order[: np.sum(np.abs(triangle.diagonal()) > 1e-9)]])
        return indices, null_fit.n > round(null_fit.df) + len(indices)


class SplineKernel(Kernel):
    """The kernel of a space, for KernelRidge, SVR, KernelPCA and GaussianProcessRegressor.

    It is the kernel of the penalised part, without the null space.

    Parameters
    ----------
    space : Space
        A result of `wb.derive` or `wb.spline`.
    params : mapping, optional
        Values of the space's parameters.
    column : int, optional
        The column to act on, if X has several. Sums and products of kernels combine columns.
    """

    def __init__(
        self, space: Space, params: ParameterValues | None = None, column: int | None = None
    ) -> None:
        self.space = space
        self.params = params
        self.column = column

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Array | tuple[Array, Array]:
        """Return the Gram matrix, and with `eval_gradient` an empty gradient."""
        s = self._select_points(X)
        gram = self.space.gram(s, s if Y is None else self._select_points(Y), params=self.params)
        return (gram, np.empty((*gram.shape, 0))) if eval_gradient else gram

    def diag(self, X: ArrayLike) -> Array:
        """Return the diagonal of the Gram matrix of X."""
        s = self._select_points(X)
        blocks = np.array_split(s, len(s) // 128 + 1)
        return np.concatenate([self.space.gram(b, b, self.params).diagonal() for b in blocks])

    def is_stationary(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"SplineKernel({self.space.penalty})"

    def _select_points(self, X: ArrayLike) -> Array:
        X = to_float64(parse_numbers(X, "X"), "X")
        X = X.reshape(len(X), -1)
        if self.column is None and X.shape[1] > 1:
            raise InputError(f"X has {X.shape[1]} columns: select the kernel's with column=")
        return X[:, _find_column_index(self.column or 0, X, ())]


def _validate_rows(X: object, y: object, sample_weight: object) -> None:
    """Check the indexes and masks, which scikit-learn's validation discards."""
    require_aligned_indexes({"X": X, "y": y, "sample_weight": sample_weight})
    _require_unmasked(X, "X")
    _require_unmasked(sample_weight, "sample_weight")


def _require_unmasked(values: object, name: str) -> None:
    if isinstance(values, np.ma.MaskedArray):
        require_all_rows(
            ~np.ma.getmaskarray(values), values, f"{name} must not be masked or missing"
        )


def _fill_missing(y: ArrayLike) -> tuple[ArrayLike, Array]:
    """Return `y` with 0 for each missing value, and a flat mask of the missing values."""
    if y is None or np.asarray(y).dtype.kind == "c":  # scikit-learn reports these
        return y, np.zeros(1, bool)
    values = to_float64(parse_numbers(y, "y"), "y")
    is_missing = np.isnan(values)
    return np.where(is_missing, 0, values), is_missing.ravel()


# X is a pandas or Polars frame, or array-like, and is told apart by its attributes.
def _convert_times_to_days(X: Any) -> tuple[Any, dict[int, CoordinateKind]]:
    """Return X with dates and durations in days, and the kind of each column that is not numeric.

    scikit-learn would count times in the unit of their dtype.
    """
    if not hasattr(X, "columns"):
        array = np.asarray(X)
        if array.ndim != 2 or array.dtype.kind not in "MmOU":
            return X, {}
        columns = list(array.T)
    else:
        columns = [X[name] for name in X.columns]
    kinds: dict[int, CoordinateKind] = {}
    for index, column in enumerate(columns):
        # scikit-learn reports a column that holds neither numbers nor times.
        with suppress(InputError):
            columns[index], kind = parse_coordinates(column, f"column {index} of X")
            if kind != "number":
                kinds[index] = kind
    if not kinds:
        return X, kinds
    if not hasattr(X, "columns"):
        return np.column_stack(columns), kinds
    converted = {X.columns[index]: to_float64(columns[index], "X") for index in kinds}
    if hasattr(X, "with_columns"):  # Polars
        return X.with_columns(**converted), kinds
    X = X.copy(deep=False)
    for name, days in converted.items():
        X[name] = days
    return X, kinds


def _find_column_index(column: int | str, X: Array, names: Sequence[str]) -> int:
    if isinstance(column, str) and column in names:
        return list(names).index(column)
    if isinstance(column, int | np.integer) and -X.shape[1] <= column < X.shape[1]:
        return int(column) % X.shape[1]
    raise InputError(f"X has no column {column!r}, only {list(names) or f'0 to {X.shape[1] - 1}'}")
