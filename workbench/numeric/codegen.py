"""Compilation of Python source by numba, with a disposable disk cache.

numba caches only functions that have a file, so each source gets a directory named by its hash.
"""

import hashlib
import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np
import platformdirs
lazy import numba

from workbench.core.inputs import Array
from workbench.core.types import Number

_HEADER = "import math\n\nimport numpy as np\n\n\n"

# numba takes seconds to compile a long loop body, so one with few iterations is interpreted.
_MAX_SHORT_LINES, _MAX_COMPILED_LINES = 450, 8000
_MAX_INTERPRETED_STEPS, _MAX_VECTORIZED_STEPS = 2000, 500_000
_BATCH_SIZE = 4096

MAX_OPERATIONS_PER_CALL = (
    10**8
)  # elementary operations; Ctrl-C is deferred until compiled code returns


class CompiledFunction[Result]:
    """The function `name` of `source`, which may use `math` and `np`, compiled on first call.

    With `fused`, the compiler may use fused multiply-add, which rounds once instead of twice.
    """

    def __init__(self, source: str, name: str, fused: bool = False) -> None:
        self.source, self.name, self.fused = _HEADER + source, name, fused
        key = hashlib.sha256(repr((self.source, name, fused)).encode()).hexdigest()[:32]
        cache_root = os.environ.get("WORKBENCH_CACHE") or platformdirs.user_cache_dir("workbench")
        self.path = Path(cache_root, key, "emitted.py")
        self._function: Callable[..., Result] | None = None
        self._interpreted_function: Callable[..., Result] | None = None

    @property
    def is_compiled(self) -> bool:
        """Whether any process has compiled this function before."""
        return self._function is not None or os.path.exists(self.path)

    def get_interpreted_function(self) -> Callable[..., Result]:
        """Return the same function, executed by the Python interpreter."""
        if self._interpreted_function is None:
            self._interpreted_function = self._define_function("<emitted>")
        return self._interpreted_function

    def dispatch_by_dtype(self, first: Array, *arguments: object) -> Result:
        """Run compiled code if `first` holds floats, and interpreted code if it holds objects."""
        return (self.get_interpreted_function() if first.dtype == object else self)(
            first, *arguments
        )

    def _define_function(self, filename: str) -> Callable[..., Result]:
        module = ModuleType(f"workbench_emitted_{self.path.parent.name}")
        module = sys.modules.setdefault(module.__name__, module)  # where numba's cache looks for it
        exec(compile(self.source, filename, "exec"), vars(module))
        return getattr(module, self.name)

    def __call__(self, *arguments: object) -> Result:
        if self._function is None:
            try:
                self._function = self._compile_function(arguments, cache=True)
            except Exception:
                # A read-only or damaged cache fails in too many ways to list, and an error in
                # the source itself is raised again below.
                shutil.rmtree(self.path.parent, ignore_errors=True)
                self._function = self._compile_function(arguments, cache=False)
        try:
            return self._function(*arguments)
        except SystemError as error:  # how numba reports a Ctrl-C while it returns arrays
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    def _run_without_jit(self, *arguments: object) -> Result:
        """Interpret the function with numba's error model: inf, NaN and wraparound, not errors."""
        scalars = (np.float64(item) if isinstance(item, float) else item for item in arguments)
        with np.errstate(all="ignore"):
            return self.get_interpreted_function()(*scalars)

    def _compile_function(
        self, arguments: tuple[object, ...], cache: bool
    ) -> Callable[..., Result]:
        if numba.config.DISABLE_JIT:
            return self._run_without_jit
        if cache and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.path.parent, delete=False) as file:
                file.write(self.source.encode())
            os.replace(file.name, self.path)
        fastmath = {"contract"} if self.fused else False
        decorator = numba.njit(cache=cache, nogil=True, error_model="numpy", fastmath=fastmath)
        function = decorator(self._define_function(str(self.path)))
        function.compile(tuple(map(numba.typeof, arguments)))
        return function


class GeneratedLoop:
    """Generated source, run by numba in float64 and interpreted in any other arithmetic.

    An `independent` loop takes its step indices as its last argument, and the interpreter evaluates
    them in vectorised batches.
    """

    def __init__(self, source: str, name: str, independent: bool = False) -> None:
        self._is_independent = independent
        self._is_short = source.count("\n") <= _MAX_SHORT_LINES
        # A long loop is not fused, so that Python and numba round identically.
        self._function: CompiledFunction[None] = CompiledFunction(
            source, name, fused=self._is_short
        )
        self._steps_before_compiling: float = _MAX_INTERPRETED_STEPS
        if independent:
            self._steps_before_compiling = (
                _MAX_VECTORIZED_STEPS if source.count("\n") <= _MAX_COMPILED_LINES else np.inf
            )

    def __call__(self, step_count: int, one: Number, *arguments: object) -> None:
        if isinstance(one, float):
            self._steps_before_compiling -= step_count
            if self._is_short or self._steps_before_compiling < 0 or self._function.is_compiled:
                indices = [np.arange(step_count)] if self._is_independent else []
                self._function(one, *arguments, *indices)
                return
            one = np.float64(one)
        if self._is_independent:
            batches = np.split(np.arange(step_count), range(_BATCH_SIZE, step_count, _BATCH_SIZE))
            arguments += (batches,)
        self._function.get_interpreted_function()(one, *arguments)


def compile_lazily[Result](function: Callable[..., Result]) -> CompiledFunction[Result]:
    """Decorate a module-level function whose only global names are `math` and `np`."""
    lines = inspect.getsourcelines(function)[0]
    body = "".join(line for line in lines if not line.startswith("@"))
    compiled: CompiledFunction[Result] = CompiledFunction(body, function.__name__, fused=True)
    compiled.source = "from __future__ import annotations\n\n" + compiled.source
    return compiled
