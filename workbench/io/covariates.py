"""The `--covariate` columns of a table, with factors encoded alike in every group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.core.errors import InputError
from workbench.core.inputs import Array, require_all_rows
from workbench.design.covariates import MAX_LEVELS
from workbench.io.sentinels import reject_missing_codes, reject_missing_labels
from workbench.io.tables import Table


class CovariateColumn(NamedTuple):
    values: Array
    levels: tuple[str, ...] = ()  # of a factor, in order of first appearance in the file


def read_covariates(table: Table, names: Sequence[str], exact: bool) -> dict[str, CovariateColumn]:
    """Return the columns `names` by title. A column that is mostly text is a factor."""
    columns: dict[str, CovariateColumn] = {}
    for name in names:
        title = table.get_title(name)
        if table.grid.header.count(title) > 1:
            title = f"{title} ({name})"
        if table.is_numeric(name):
            columns[title] = CovariateColumn(table.parse_numbers(name, exact))
            reject_missing_codes(table, name, columns[title].values)
            continue
        reject_missing_labels(table, name)
        labels = table.get_labels(name)
        levels = tuple(level for level in dict.fromkeys(labels) if level)
        if not 2 <= len(levels) <= MAX_LEVELS:
            raise InputError(
                f"covariate {title!r} is text with {len(levels):,} different values, "
                f"but a factor has 2 to {MAX_LEVELS}"
            )
        with table.map_error_rows():
            is_present = labels != ""
            message = f"covariate {title!r} must not be missing"
            require_all_rows(is_present, np.broadcast_to("empty", len(labels)), message)
        columns[title] = CovariateColumn(labels, levels)
    return columns


def encode_covariates(columns: dict[str, CovariateColumn], rows: Array | slice) -> dict[str, Array]:
    """Return `rows` of `columns`, with an indicator for each level present except the first."""
    encoded = {}
    for title, (values, levels) in columns.items():
        values = values[rows]
        if not levels:
            encoded[title] = values
            continue
        present = set(values)
        for level in [level for level in levels if level in present][1:]:
            encoded[f"{title}[{level}]"] = 1.0 * (values == level)
    return encoded
