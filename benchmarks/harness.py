"""Timing against peers. Each topic's `run_benchmarks()` yields `Comparison`s."""

import json
import os
import resource
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

PEER_MEMORY_BYTES = 12 * 2**30
PEER_TIMEOUT_SECONDS = 600
PEER_PYTHON = "python3.14"  # for peers that have no build for the project's Python


@dataclass
class Comparison:
    """`target` is the minimum of peer_seconds / seconds: 0.1 means "at most 10 times slower"."""

    name: str
    seconds: float
    peer: str
    peer_seconds: float
    target: float | None = None
    error: float | None = None
    peer_error: float | None = None
    note: str = ""


def measure_time(call, repeats=5, time_limit=10):
    """Return the minimum time of up to `repeats` calls after a warm-up call, and the result."""
    result, times = call(), []
    while len(times) < repeats and sum(times) < time_limit:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def run_peer(command, working_directory):
    """Run a peer's process on one thread, within PEER_MEMORY_BYTES and PEER_TIMEOUT_SECONDS."""
    subprocess.run(
        command,
        cwd=working_directory,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(
            resource.RLIMIT_AS, (PEER_MEMORY_BYTES, PEER_MEMORY_BYTES)
        ),
        timeout=PEER_TIMEOUT_SECONDS,
        stdout=subprocess.DEVNULL,
        check=True,
    )


def prepare_peer_python(package):
    """Return an interpreter that has `package`: $WORKBENCH_PEER_PYTHON, or a cached venv's."""
    if configured_python := os.environ.get("WORKBENCH_PEER_PYTHON"):
        return os.path.abspath(shutil.which(configured_python) or configured_python)
    cache_directory = os.environ.get("WORKBENCH_CACHE") or platformdirs.user_cache_dir("workbench")
    environment = Path(cache_directory, "peers", package).absolute()
    python = environment / "bin" / "python"
    if not python.exists():
        if shutil.which(PEER_PYTHON) is None:
            raise SystemExit(
                f"{package} needs {PEER_PYTHON} on PATH, or WORKBENCH_PEER_PYTHON set to an "
                "interpreter that has it installed"
            )
        subprocess.run([PEER_PYTHON, "-m", "venv", environment], check=True)
    install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", package]
    subprocess.run(install, check=True)
    return python


def measure_time_in_peer_python(package, statement, columns, repeats=5):
    """Return the best time of `statement` after a first run, in the environment of `package`.

    `statement` can use the imported `package` and the arrays in `columns` by name.
    """
    script = f"""
import pathlib, timeit, numpy, {package}
globals().update(numpy.load("columns.npz"))
seconds = timeit.repeat({statement!r}, number=1, repeat={repeats + 1}, globals=globals())
pathlib.Path("seconds.txt").write_text(str(min(seconds[1:])))
"""
    with tempfile.TemporaryDirectory() as directory:
        np.savez(Path(directory, "columns.npz"), **columns)
        run_peer([prepare_peer_python(package), "-I", "-c", script], directory)
        return float(Path(directory, "seconds.txt").read_text())


def measure_time_in_r(call, columns=None, setup="", report="NULL", repeats=3, loop_count=1):
    """Return the minimum time of the R expression `call`, and `report` evaluated on `result`.

    `columns` become numeric vectors. Each timing is the mean of `loop_count` calls.
    """
    with tempfile.TemporaryDirectory() as directory:
        lines = []
        for name, column in (columns or {}).items():
            np.asarray(column, dtype=float).tofile(Path(directory, name))
            lines.append(f'{name} <- readBin("{name}", "double", {np.size(column)})')
        lines.append(f"""
            suppressMessages({{ {setup} }})
            best <- Inf
            for (.repeat in 1:{repeats}) {{
                .start <- Sys.time()
                for (.iteration in 1:{loop_count}) result <- {{ {call} }}
                best <- min(best, as.numeric(Sys.time() - .start, units = "secs") / {loop_count})
            }}
            jsonlite::write_json(list(seconds = best, report = {{ {report} }}), "output.json",
                                 digits = NA, auto_unbox = TRUE)""")
        Path(directory, "job.R").write_text("\n".join(lines))
        run_peer(["Rscript", "job.R"], directory)
        output = json.loads(Path(directory, "output.json").read_text())
    return output["seconds"], output["report"]
