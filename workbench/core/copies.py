"""Result attributes that return a private copy, so that a caller's edit cannot alter the result."""

import mmap
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TYPE_CHECKING, NoReturn, cast
lazy import tempfile

import numpy as np

from workbench.core.inputs import Array

# A loop over `fit.fitted[i]` would take quadratic time if each access copied the array. A large
# array that is read repeatedly is therefore written once to an anonymous file, and each further
# access maps that file copy-on-write, in constant time.
MIN_MAPPED_BYTES = 2**18
MAX_EAGER_COPIES = 16
MAX_OPEN_FILES = 32

_copy_counts: dict[int, int] = {}  # both by the id() of a live array
_backing_files: dict[int, IO[bytes]] = {}


class CopiedResult[Owner, Value]:
    """A read-only `functools.cached_property` that returns `copy_result` of the cached value."""

    def __init__(self, compute: Callable[[Owner], Value]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Owner | None, owner: type | None = None) -> Value:
        if instance is None:
            return cast("Value", self)
        cache = vars(instance)
        if self._name not in cache:
            cache[self._name] = self._compute(instance)
        return copy_result(cache[self._name])

    def __set__(self, instance: Owner, value: Value) -> NoReturn:
        raise AttributeError(f"{type(instance).__name__}.{self._name} is read-only")


class CopiedFields:
    """Base of a frozen dataclass whose array fields are copied on each access."""

    if not TYPE_CHECKING:  # mypy would otherwise accept any attribute name

        def __getattribute__(self, name: str) -> object:
            value = super().__getattribute__(name)
            is_array_field = isinstance(value, np.ndarray) and name in vars(self)
            return _copy_array(value) if is_array_field else value


def copy_result[Value](value: Value) -> Value:
    """Return a writable copy of an array, a shallow copy of a dict or list, or else `value`.

    The owner of an array must not modify it after the first call.
    """
    if isinstance(value, np.ndarray):
        return cast("Value", _copy_array(value))
    return cast("Value", value.copy()) if isinstance(value, dict | list) else value


def _copy_array(array: Array) -> Array:
    if array.nbytes >= MIN_MAPPED_BYTES and not array.dtype.hasobject:
        key = id(array)
        if key not in _copy_counts:
            weakref.finalize(array, _release_array, key)
        _copy_counts[key] = _copy_counts.get(key, 0) + 1
        if _copy_counts[key] > MAX_EAGER_COPIES:
            with suppress(OSError):  # no writable temporary directory, or a resource limit
                return _map_array(array)
    return array.copy(order="K")


def _map_array(array: Array) -> Array:
    key = id(array)
    if key not in _backing_files:
        if len(_backing_files) >= MAX_OPEN_FILES:
            return array.copy(order="K")
        with tempfile.TemporaryFile() as file:
            array.tofile(file)
            _backing_files.setdefault(key, os.fdopen(os.dup(file.fileno()), "rb"))
    descriptor = _backing_files[key].fileno()
    buffer = mmap.mmap(descriptor, array.nbytes, access=mmap.ACCESS_COPY, trackfd=False)
    return np.ndarray(array.shape, array.dtype, buffer)


def _release_array(key: int) -> None:
    _copy_counts.pop(key, None)
    if file := _backing_files.pop(key, None):
        file.close()
