"""The cache of compiled code is disposable: no damage to it changes a result."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from workbench.numeric.codegen import CompiledFunction

SOURCE = "def cube(v):\n    return math.pow(v, 3)\n"
BUSY_LOOP_SOURCE = """
def run_busy_loop(n):
    v = np.ones(1)
    for _ in range(n):
        v[0] = math.cos(v[0])
    return v, v
"""
PROGRAM = f"""
from {CompiledFunction.__module__} import {CompiledFunction.__name__}
print({CompiledFunction.__name__}({SOURCE!r}, "cube")(2.0))
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run_processes(process_count=1):
    command = [sys.executable, "-c", PROGRAM]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(process_count)]
    return [process.communicate()[0].strip() for process in processes]


def test_concurrent_processes_populate_the_cache(cache_directory):
    assert run_processes(3) == [b"8.0"] * 3
    cached_function = CompiledFunction(SOURCE, "cube")
    assert cached_function(3.0) == 27
    assert cached_function._function.stats.cache_hits


@pytest.mark.parametrize("pattern", ["*.py", "*.nbi", "*.nbc"])
def test_truncated_cache_file_is_ignored(cache_directory, pattern):
    CompiledFunction(SOURCE, "cube")(2.0)
    (path,) = cache_directory.rglob(pattern)
    os.truncate(path, path.stat().st_size // 2)
    assert [CompiledFunction(SOURCE, "cube")(3.0) for _ in range(2)] == [27, 27]


def test_cache_key_depends_on_the_source(cache_directory):
    assert CompiledFunction(SOURCE, "cube")(2.0) == 8
    assert CompiledFunction(SOURCE.replace("3", "4"), "cube")(2.0) == 16


def test_unwritable_cache_directory_is_ignored(cache_directory):
    cache_directory.write_text("a regular file at this path blocks even root")
    assert CompiledFunction(SOURCE, "cube")(2.0) == 8


def test_ctrl_c_in_compiled_code_is_a_keyboard_interrupt():
    run_busy_loop = CompiledFunction(BUSY_LOOP_SOURCE, "run_busy_loop")
    run_busy_loop(1)
    timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
    # A job that a shell runs in the background ignores SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        run_busy_loop(10**7)
        timer.join()
    signal.signal(signal.SIGINT, previous_handler)
