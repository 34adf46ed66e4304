"""Atomic writing of result files, and the formatting of tables and JSON."""

import json
import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from numbers import Integral
from pathlib import Path

import click
lazy import mpmath
lazy import numpy as np
lazy import polars as pl
lazy import sympy
lazy from numpy.typing import ArrayLike

from workbench.core.errors import InputError
lazy from workbench.core.shared_precision import lock_precision
lazy from workbench.core.types import Number

type Scalar = Number | mpmath.mpf | sympy.Expr

_FORMULA = r"^\s*[=+@-]|^[\t\r]"
_NUMBER = r"^[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?$"


@contextmanager
def replace_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path with the same name, which replaces `path` if no exception occurs.

    Symbolic links are followed and permissions preserved. A pipe, a device or "-" is appended to.
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a directory")
    is_stream = (
        path == Path("-") or path.parent == Path("/dev") or (path.exists() and not path.is_file())
    )
    target = path.resolve()
    try:
        temporary_directory = tempfile.TemporaryDirectory(
            prefix=".", dir=None if is_stream else target.parent
        )
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    with temporary_directory as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        if is_stream:
            with click.open_file(path, "ab") as stream:
                stream.write(temporary_path.read_bytes())
            return
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)


@contextmanager
def stage_outputs(source: str, *paths: str | Path | None) -> Iterator[list[Path | None]]:
    """Apply `replace_atomically` to each of `paths` that is given: on failure, none changes.

    The paths must differ from each other and from `source`, the input file.
    """
    resolved_paths = [Path(path).resolve() for path in (source, *paths) if path and path != "-"]
    for path in resolved_paths:
        if resolved_paths.count(path) > 1:
            raise InputError(f"cannot write {path.name}: it is the input or another output")
    with ExitStack() as stack:
        yield [stack.enter_context(replace_atomically(path)) if path else None for path in paths]


def write_table(path: Path, columns: Mapping[str, ArrayLike], digits: int | None = None) -> None:
    """Write `columns` as CSV, or as TSV or Parquet according to the suffix of `path`.

    Call it inside `replace_atomically`. NaN is an empty cell, and multiprecision numbers have
    `digits` digits. Text that a spreadsheet would evaluate as a formula is prefixed with "'".
    """
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".json"):
        raise InputError(f"cannot write {path.name}: tables are written as .csv, .tsv or .parquet")
    frame = pl.DataFrame(
        [_build_series(values, digits).alias(name) for name, values in columns.items()]
    )
    if suffix == ".parquet":
        frame.write_parquet(path)
        return

    def escape_formulas(text: pl.Series) -> pl.Series:
        is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
        return ("'" + text).zip_with(is_formula, text).alias(text.name)

    frame = frame.with_columns(
        escape_formulas(column) for column in frame if column.dtype == pl.String
    )
    frame.columns = escape_formulas(pl.Series(frame.columns)).to_list()
    frame.write_csv(path, separator="\t" if suffix == ".tsv" else ",")


def format_json(value: object, digits: int | None = None) -> str:
    """Return strict JSON: NaN is null, ∞ is "Infinity", multiprecision has `digits` digits."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        pairs = (f"{json.dumps(str(key))}: {format_json(v, digits)}" for key, v in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(format_json(item, digits) for item in value) + "]"
    if value is None or isinstance(value, str | int):
        return json.dumps(value)
    number: Scalar = value
    if abs(number) == math.inf:
        return '"Infinity"' if number > 0 else '"-Infinity"'
    return _format_number(number, digits) or "null"


def _format_number(number: Scalar, digits: int | None) -> str | None:
    if number != number:
        return None
    if isinstance(number, Integral):
        return str(number)
    if digits is None or isinstance(number, float):
        return repr(float(number))
    with lock_precision(), mpmath.workdps(digits + 5):
        exact = number.evalf(digits + 5) if hasattr(number, "evalf") else number
        return str(mpmath.nstr(mpmath.mpmathify(exact), digits))


def _build_series(values: ArrayLike, digits: int | None) -> pl.Series:
    array = np.asarray(values)
    if array.dtype.kind == "M":
        whole_days = array.astype("datetime64[D]")
        are_dates = ((whole_days == array) | np.isnat(array)).all()
        return pl.Series(whole_days if are_dates else array.astype("datetime64[us]"))
    if array.dtype == object:
        text = [cell if isinstance(cell, str) else _format_number(cell, digits) for cell in array]
        return pl.Series(text, dtype=pl.String)
    return pl.Series(array, nan_to_null=True)
