"""The check that pandas arguments, whose rows are paired by position, have the same index."""

import sys
from bisect import bisect_left
from collections.abc import Mapping
from typing import Protocol, Self

from workbench.core.errors import InputError


class PandasIndex(Protocol):
    """The part of `pandas.Index` that the check uses."""

    def __len__(self) -> int: ...
    def __getitem__(self, key: slice) -> Self: ...
    def equals(self, other: object) -> bool: ...
    def tolist(self) -> list[object]: ...


def get_pandas_index(values: object) -> PandasIndex | None:
    """Return the row index of a Series, a DataFrame or functionals built from one, else None."""
    index = getattr(values, "index", None)
    if index is None or callable(index):  # `list.index` is a method
        return None
    pandas = sys.modules.get("pandas")
    return index if pandas and isinstance(index, pandas.Index) else None


def require_aligned_indexes(columns: Mapping[str, object]) -> None:
    """Raise `InputError` unless all pandas objects in `columns` have equal row indexes.

    Parameters
    ----------
    columns
        Argument values by the name to show in the error. Values without a pandas index are
        ignored.
    """
    for values in columns.values():
        if getattr(values, "index", None) is not None:  # arrays never reach the comparison
            require_equal_indexes({name: get_pandas_index(item) for name, item in columns.items()})
            return


def require_equal_indexes(indexes: Mapping[str, PandasIndex | None]) -> PandasIndex | None:
    """Return the index that all of `indexes` other than None equal, or raise `InputError`."""
    first_name, first_index = "", None
    for name, index in indexes.items():
        if index is None:
            continue
        if first_index is None:
            first_name, first_index = name, index
        elif not first_index.equals(index):
            raise InputError(
                f"{first_name} and {name} have different pandas indexes"
                f"{_describe_difference(first_name, first_index, name, index)}. To pair the rows "
                "by label, give both the same index with .reindex() or .loc[]; to pair them by "
                "position, pass .to_numpy()"
            )
    return first_index


def _describe_difference(
    first_name: str, first: PandasIndex, second_name: str, second: PandasIndex
) -> str:
    if len(first) != len(second):
        return (
            f" and unequal lengths: {first_name} has {len(first)} rows and "
            f"{second_name} has {len(second)}"
        )
    # Prefixes are compared with `equals` because `!=` mishandles NaN labels and MultiIndexes.
    row = bisect_left(
        range(len(first)), True, key=lambda row: not first[: row + 1].equals(second[: row + 1])
    )
    first_labels, second_labels = (index[row : row + 3].tolist() for index in (first, second))
    return (
        f": from row {row}, {first_name} has the labels {first_labels} and "
        f"{second_name} has {second_labels}"
    )
