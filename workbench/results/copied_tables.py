"""Read-only result attributes that hold pandas objects."""

from typing import cast

import pandas as pd

from workbench.core.copies import CopiedResult


class CopiedTables[Owner, Value](CopiedResult[Owner, Value]):
    """A `CopiedResult` for a Series, a DataFrame or a dict of them."""

    def __get__(self, instance: Owner | None, owner: type | None = None) -> Value:
        return _copy_tables(super().__get__(instance, owner))


def _copy_tables[Value](value: Value) -> Value:
    if isinstance(value, dict):
        return cast("Value", {key: _copy_tables(item) for key, item in value.items()})
    return value.copy() if isinstance(value, pd.Series | pd.DataFrame) else value
