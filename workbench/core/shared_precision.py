"""Serialised access to the process-wide precisions of FLINT and mpmath."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import gmpy2
import mpmath
lazy import flint

_LOCK = threading.Lock()
_THREAD_STATE = threading.local()


@contextmanager
def lock_precision() -> Iterator[None]:
    """Exclude other threads from code that reads or sets either precision.

    Only the outermost call acquires the lock. An RLock would stay acquired if the asynchronous
    exception of a timeout interrupted a nested release.
    """
    if getattr(_THREAD_STATE, "owns_lock", False):
        yield
        return
    with _LOCK:
        try:
            _THREAD_STATE.owns_lock = True
            yield
        finally:
            _THREAD_STATE.owns_lock = False


@contextmanager
def use_flint_precision(bits: int) -> Iterator[None]:
    """Run ball arithmetic at a precision of `bits`, under the lock."""
    with lock_precision(), flint.ctx.workprec(bits):
        yield


@contextmanager
def preserve_precision() -> Iterator[None]:
    """Hold the lock, and restore every precision on exit, for code that may be interrupted."""
    with (
        lock_precision(),
        flint.ctx.workprec(flint.ctx.prec),
        mpmath.workprec(mpmath.mp.prec),
        gmpy2.get_context().copy(),
    ):
        yield
