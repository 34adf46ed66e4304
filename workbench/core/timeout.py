"""A CPU-time limit for symbolic searches, which SymPy's routines do not offer."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import FrameType

from workbench.core.shared_precision import preserve_precision

# An interrupt in one of these is lost, or leaves process-wide state incomplete. SymPy publishes
# its table of Meijer G-functions before filling it, and never rebuilds a partial table.
_UNINTERRUPTIBLE_FUNCTIONS = {"_create_lookup_table", "_find_and_load", "__del__"}
_UNINTERRUPTIBLE_MODULES = {"weakref", "_weakrefset"}
_POLL_SECONDS = 0.05
_RETRY_SECONDS = 0.5


def run_with_timeout[T](seconds: float, search: Callable[[], T]) -> T | None:
    """Return `search()`, or None if it exceeds `seconds` of this thread's CPU time.

    Calls nest and, unlike a signal handler, work in any thread. SymPy sets mpmath's process-wide
    precision, so searches are serialised, and `search` must not wait for a search in another
    thread.
    """
    with preserve_precision():
        return _run_with_watchdog(seconds, search)


def _get_thread_clock() -> Callable[[], float]:
    """Return a clock of the calling thread's CPU time, which another thread can read."""
    if not hasattr(time, "pthread_getcpuclockid"):  # macOS and Windows
        return time.process_time
    return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))


def _is_interruptible(frame: FrameType | None, base_frame_id: int) -> bool:
    """Return whether every call from the frame `base_frame_id` to `frame` may be aborted."""
    while frame is not None and id(frame) != base_frame_id:
        if (
            frame.f_code.co_name in _UNINTERRUPTIBLE_FUNCTIONS
            or frame.f_globals.get("__name__") in _UNINTERRUPTIBLE_MODULES
        ):
            return False
        frame = frame.f_back
    return True


def _run_with_watchdog[T](seconds: float, search: Callable[[], T]) -> T | None:
    class TimeoutInterrupt(BaseException):
        """Not an Exception, which SymPy would catch; one class per call, so that calls nest."""

    read_clock = _get_thread_clock()
    thread_id, deadline = threading.get_ident(), read_clock() + seconds
    base_frame_id = id(sys._getframe())  # the frame itself would form a reference cycle
    done, lock = threading.Event(), threading.Lock()
    interrupt = ctypes.pythonapi.PyThreadState_SetAsyncExc

    def enforce_deadline() -> None:
        poll_interval = _POLL_SECONDS
        while not done.wait(poll_interval):
            with lock:
                # `done` first: the clock of a thread that has exited is invalid.
                if done.is_set() or read_clock() <= deadline:
                    continue
                if _is_interruptible(sys._current_frames()[thread_id], base_frame_id):
                    interrupt(ctypes.c_ulong(thread_id), ctypes.py_object(TimeoutInterrupt))
                    poll_interval = _RETRY_SECONDS  # in case `search` suppresses the exception

    try:
        try:
            threading.Thread(target=enforce_deadline, daemon=True).start()
            return search()
        finally:
            with lock:
                done.set()
    except TimeoutInterrupt:
        return None
    except SystemError:  # how TimeoutInterrupt comes out of a callback from compiled code
        if read_clock() <= deadline:
            raise
        return None
    finally:
        done.set()  # TimeoutInterrupt may have preempted the inner `done.set()`
