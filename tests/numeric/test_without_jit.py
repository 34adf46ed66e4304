"""With NUMBA_DISABLE_JIT=1 every solver gives the results of the compiled code."""

import os
import pickle
import subprocess
import sys

import numba
import numpy as np
from numpy.testing import assert_allclose

import workbench as wb
from workbench.numeric.codegen import CompiledFunction


def compute_results():
    x, rng = np.linspace(0, 1, 20), np.random.default_rng(0)
    y, z = np.sin(6 * x) + 0.1 * rng.normal(size=20), rng.normal(size=20)
    fits = [
        wb.fit(x, y),
        wb.fit(x, y, lam=0),
        wb.fit(x, y, lam="gcv", covariates=z),
        wb.fit(x, y, solver="dense"),
        wb.fit(x, y, wb.wavelet(resolution=32)),
    ]
    results = [fit.fitted for fit in (*fits, wb.shrink(y), wb.deconvolve(y, [0.2, 0.7, 0.1]))]
    return results + [fit.std_error(wb.integral(0, [0.3, 0.8])) for fit in fits[::2]]


def test_every_solver_runs_without_jit(tmp_path):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "WORKBENCH_CACHE": str(tmp_path)}
    command = [sys.executable, "-W", "error::RuntimeWarning", __file__]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    for actual, expected in zip(pickle.loads(output), compute_results(), strict=True):
        assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)
    assert not list(tmp_path.iterdir())


def test_division_by_zero_is_infinite_without_jit(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    assert CompiledFunction("def divide(a, b):\n    return a / b\n", "divide")(1.0, 0.0) == np.inf


if __name__ == "__main__":
    pickle.dump(compute_results(), sys.stdout.buffer)
