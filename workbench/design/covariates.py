"""Covariates as a design matrix: numeric columns unchanged, and factors as indicator columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workbench.core.alignment import PandasIndex, get_pandas_index, require_equal_indexes
from workbench.core.coordinates import CoordinateKind, parse_coordinates, require_compatible_kind
from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers, require_all_rows, to_float64

MAX_LEVELS = 200  # of a factor


class Covariate(NamedTuple):
    """The encoding of one covariate. A factor has `levels`, the first of which is the reference."""

    name: str
    kind: CoordinateKind = None
    levels: tuple[object, ...] = ()

    @property
    def column_names(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels[1:]] or [self.name]

    def encode_values(self, values: object, row_count: int) -> list[Array]:
        """Return the columns of the design matrix for `values`. A scalar is repeated."""
        label = f"covariate {self.name!r}"
        if self.levels:
            column = self._find_level_indexes(values)
        else:
            column, kind = parse_coordinates(values, label)
            require_compatible_kind(kind, label, self.kind, f"the fit's {label}")
        if column.ndim and column.shape != (row_count,):
            raise InputError(
                f"unequal lengths: x has {row_count} rows and {self.name!r} has {len(column)}"
            )
        is_finite = np.isfinite(to_float64(column, self.name))
        require_all_rows(is_finite, column, f"{label} must be finite and not missing")
        column = np.broadcast_to(column, row_count)
        return [1.0 * (column == index) for index in range(1, len(self.levels))] or [column]

    def _find_level_indexes(self, values: object) -> Array:
        """Return the index in `levels` of each value, or NaN for a missing value."""
        labels = _get_labels(values)
        indexes = {None: np.nan} | {level: index for index, level in enumerate(self.levels)}
        try:
            return np.array([indexes[label] for label in labels.flat], float).reshape(labels.shape)
        except KeyError as error:
            raise InputError(
                f"covariate {self.name!r} has no level {error}: the fit's levels are "
                f"{list(self.levels)!r:.200}"
            ) from None


def split_columns(table: object, row_count: int) -> dict[str, object]:
    """Return the columns of an array, a data frame or a mapping. Unnamed ones are z0, z1, …"""
    labels = list(getattr(table, "columns", table if isinstance(table, Mapping) else ()))
    if len(set(map(str, labels))) < len(labels):
        raise InputError(f"covariates must have different names, not {labels}")
    if labels:
        return {str(label): table[label] for label in labels}  # type: ignore[index]
    if isinstance(table, Mapping):
        raise InputError("covariates has no columns")
    name = getattr(table, "name", None)
    if getattr(table, "shape", None) == (row_count,):
        return {str(name or "z0"): table}  # keeps its dtype and its index
    array = np.atleast_1d(_convert_to_array(table))
    if array.ndim > 2 or not array.size:
        raise InputError(f"covariates must be a table, but have shape {array.shape}")
    array = array.reshape(1 if row_count == 1 else len(array), -1)
    return {str(name or f"z{k}"): column for k, column in enumerate(array.T)}


def get_column_indexes(columns: Mapping[str, object]) -> dict[str, PandasIndex | None]:
    """Return the pandas index of each covariate, by the name to show in an error."""
    return {f"covariate {name!r}": get_pandas_index(values) for name, values in columns.items()}


def infer_covariate(name: str, values: object) -> Covariate:
    """Categorical `values`, and text other than numbers, are a factor in order of appearance."""
    dtype_name = type(getattr(values, "dtype", None)).__name__
    if dtype_name not in ("CategoricalDtype", "Categorical", "Enum") and not _has_labels(values):
        return Covariate(name, parse_coordinates(values, f"covariate {name!r}")[1])
    levels = tuple(label for label in dict.fromkeys(_get_labels(values).flat) if label is not None)
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise InputError(
            f"covariate {name!r} is text or categorical with {len(levels):,} different values, "
            f"but a factor has 2 to {MAX_LEVELS}"
        )
    return Covariate(name, None, levels)


def get_column_names(covariates: Sequence[Covariate]) -> tuple[str, ...]:
    """Return the names of the design matrix's columns."""
    names = [name for covariate in covariates for name in covariate.column_names]
    if len(set(names)) < len(names):
        raise InputError(f"covariates must have different names, not {names}")
    return tuple(names)


def build_matrix(
    covariates: Sequence[Covariate], columns: Mapping[str, object], row_count: int
) -> Array:
    """Return the design matrix of `columns`, which has an entry for each of `covariates`."""
    blocks = (item.encode_values(columns[item.name], row_count) for item in covariates)
    return np.column_stack([column for block in blocks for column in block])


def build_target_matrix(
    covariates: Sequence[Covariate], table: object, row_count: int, index: PandasIndex | None
) -> Array:
    """Return the design matrix for `row_count` targets, whose pandas index is `index`.

    `table` holds the fit's `covariates` or their encoded columns, by name or else by position.
    """
    names = [covariate.name for covariate in covariates]
    encoded = [Covariate(name) for name in get_column_names(covariates)]
    columns = split_columns(_convert_row_to_dict(table, names, row_count), row_count)
    require_equal_indexes({"the target": index} | get_column_indexes(columns))
    is_positional = list(columns) == [f"z{k}" for k in range(len(columns))]
    for candidate in (covariates, encoded):
        if set(columns) == {covariate.name for covariate in candidate}:
            return build_matrix(candidate, columns, row_count)
    for candidate in (covariates, encoded):
        if is_positional and len(columns) == len(candidate):
            renamed = dict(zip((item.name for item in candidate), columns.values(), strict=True))
            return build_matrix(candidate, renamed, row_count)
    raise InputError(f"the fit's covariates are {names}, not {list(columns)}")


def _convert_row_to_dict(table: object, names: Sequence[str], row_count: int) -> object:
    """Return a Series that is a row of a data frame as a dict, and any other `table` as it is."""
    if (index := get_pandas_index(table)) is None or np.ndim(table) != 1:  # type: ignore[arg-type]
        return table
    labels = index.tolist()
    is_row = set(labels) == set(names) or len(labels) != row_count
    if is_row and all(isinstance(label, str) for label in labels):
        return dict(zip(labels, np.array(table, object), strict=True))
    return table


def _has_labels(values: object) -> bool:
    """Return whether `values` is text in which fewer than half of the cells are numbers."""
    if _convert_to_array(values).dtype.kind not in "OUT":
        return False
    counts = Counter(label for label in _get_labels(values).flat if label is not None)
    if not all(isinstance(label, str) for label in counts):
        return False
    return 2 * sum(count for label, count in counts.items() if _is_number(label)) < counts.total()


def _convert_to_array(values: object) -> Array:
    """Return `values` as an array, without converting numbers that are among text to text."""
    try:
        array = np.asanyarray(values)
    except ValueError:
        raise InputError("the rows of covariates have unequal lengths") from None
    return np.array(values, object, subok=True) if array.dtype.kind == "U" else array


def _is_number(text: object) -> bool:
    try:
        parse_numbers(text, "text")
    except InputError:
        return False
    return True


def _get_labels(values: object) -> Array:
    """Return `values` as objects, with text stripped and None for each missing value."""

    def normalize_label(label: object) -> object:
        if isinstance(label, str):
            return label.strip() or None
        return None if type(label).__name__ == "NAType" or label != label else label

    cells = _convert_to_array(values).astype(object)
    labels = np.where(np.ma.getmask(cells), np.nan, cells)
    return np.asarray(np.frompyfunc(normalize_label, 1, 1)(labels), object)
