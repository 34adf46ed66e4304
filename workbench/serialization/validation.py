"""The check of an untrusted state against the schema.

SymPy evaluates text that it receives in place of an expression, so no state from a file may be
restored before it passes this check.
"""

import re
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Literal, TypeAliasType, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np

from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.serialization.schema import Number

_get_field_types = cache(get_type_hints)


def validate_value(value: object, annotation: object, path: str) -> None:
    """Raise `InputError`, naming `path`, unless `value` has the type `annotation`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Array:
        is_valid = isinstance(value, np.ndarray) and value.dtype.kind in "biufO"
        if isinstance(value, np.ndarray) and value.dtype == object:
            for cell in {type(cell): cell for cell in value.flat}.values():
                validate_value(cell, Number, f"an entry of {path}")
    elif isinstance(annotation, TypeAliasType):
        return validate_value(value, annotation.__value__, path)
    elif origin is UnionType:
        return _validate_union(value, arguments, path)
    elif is_typeddict(annotation) and isinstance(value, dict):
        field_types = _get_field_types(annotation)
        if "kind" in field_types:  # first, so that the error of a union is that of the right kind
            validate_value(value.get("kind"), field_types["kind"], f"{path}.kind")
        if names := sorted(field_types.keys() ^ value.keys()):
            raise InputError(f"{path} has missing or unknown fields: {', '.join(names):.200}")
        for name, field_type in field_types.items():
            validate_value(value[name], field_type, f"{path}.{name}")
        is_valid = True
    elif origin is dict and isinstance(value, dict):
        return validate_value(list(value.items()), list[tuple[arguments]], path)  # type: ignore[valid-type]
    elif origin in (list, tuple) and type(value) is origin and isinstance(value, list | tuple):
        item_types = arguments * len(value) if origin is list else arguments
        is_valid = len(value) == len(item_types)
        for index, (item, item_type) in enumerate(zip(value, item_types, strict=False)):
            validate_value(item, item_type, f"{path}[{index}]")
    elif origin is Literal:
        is_valid = isinstance(value, str) and value in arguments
    elif origin is Callable and callable(value):
        raise InputError(
            f"{path} is the Python function {getattr(value, '__name__', value)!r:.80}, and a model"
            " file holds no code: write it as a formula in wb.x, or pickle the model instead"
        )
    else:
        is_class = isinstance(annotation, type) and not is_typeddict(annotation)
        is_valid = is_class and isinstance(value, annotation)  # type: ignore[arg-type]
    if not is_valid:
        shown = repr(value) if isinstance(value, str) else f"of type {type(value).__name__}"
        raise InputError(f"{path} cannot be {shown:.80}")
    return None


def _validate_union(value: object, members: tuple[object, ...], path: str) -> None:
    errors = []
    for member in members:
        try:
            return validate_value(value, member, path)
        except InputError as error:
            errors.append(error)
    raise max(errors, key=_rank_error)


def _rank_error(error: InputError) -> tuple[int, bool]:
    """The member of a union that matched the most has the longest path, and the right kind."""
    path = re.findall(r"model\S*", str(error))[0]
    return len(path.removesuffix(".kind")), "cannot be" not in str(error)
