"""Translation of row numbers in error messages from a subset to the full input."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from workbench.core.errors import WorkbenchError

_QUOTATION_OR_ROW = re.compile(r"(?<!\w)'[^']*'|\brow (\d+)")


def refers_to_row(error: WorkbenchError) -> bool:
    """Return whether the message of `error` contains "row N" outside quotation marks."""
    return any(_QUOTATION_OR_ROW.findall(str(error)))


@contextmanager
def remap_error_rows(describe_row: Callable[[int], str], prefix: str = "") -> Iterator[None]:
    """Replace each unquoted "row N" in an error's message by `describe_row(N)`."""

    def replace_row(match: re.Match[str]) -> str:
        return describe_row(int(match[1])) if match[1] else match[0]

    try:
        yield
    except WorkbenchError as error:
        message = _QUOTATION_OR_ROW.sub(replace_row, str(error))
        raise type(error)(prefix + message) from None
