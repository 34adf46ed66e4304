"""Fill-reducing orders for sparse Cholesky factorisation.

SuperLU holds the GIL and can run for minutes, so a large graph is ordered in a subprocess, which a
timeout or Ctrl-C can stop. `multiprocessing` does not suit: its children import the caller's main
module again, and its daemonic workers cannot have children.
"""

import pickle
import signal
import subprocess
import sys

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

from workbench.core.inputs import Array

_HAS_CPU_TIMER = hasattr(signal, "setitimer")
_WORKER_SOURCE = (
    f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import run_worker; run_worker()"
)


def compute_minimum_degree_order(graph: sparse.csr_array) -> Array:
    """Return SuperLU's multiple minimum degree order, with dense rows, which slow it, last."""
    degrees = np.diff(graph.indptr)
    is_dense = degrees > 10 * np.sqrt(len(degrees))
    rows = np.flatnonzero(~is_dense)
    if len(rows):
        # SciPy gives the order only with a factorisation, so request one that drops every entry.
        dominant = sparse.csc_array(graph[rows][:, rows] + 1e12 * sparse.eye_array(len(rows)))
        options = {"SymmetricMode": True}
        factor = spilu(dominant, 1, 1, permc_spec="MMD_AT_PLUS_A", options=options)
        rows = rows[np.argsort(factor.perm_c)]
    return np.append(rows, np.flatnonzero(is_dense))


def compute_order_with_timeout(graph: sparse.csr_array, timeout: float) -> Array:
    """Return the minimum degree order, or the identity if that takes over `timeout` seconds.

    The timeout counts CPU time, so that the result does not depend on the system load. On Windows
    it counts wall-clock time. Without an interpreter to start, there is no timeout.
    """
    if not sys.executable or getattr(sys, "frozen", False):  # a frozen executable is the caller
        return compute_minimum_degree_order(graph)
    try:
        worker = subprocess.run(
            [sys.executable, "-c", _WORKER_SOURCE, *map(str, sys.path)],
            input=pickle.dumps((graph, timeout)),
            capture_output=True,
            timeout=None if _HAS_CPU_TIMER else timeout,
        )
    except subprocess.TimeoutExpired:
        return np.arange(graph.shape[0])
    except OSError:
        return compute_minimum_degree_order(graph)
    if _HAS_CPU_TIMER and worker.returncode == -signal.SIGPROF:
        return np.arange(graph.shape[0])
    if worker.returncode:
        return compute_minimum_degree_order(graph)
    # Start-up hooks such as sitecustomize may write to stdout before the worker does.
    return np.frombuffer(worker.stdout[-8 * graph.shape[0] :], np.int64).copy()


def run_worker() -> None:
    """Read a pickled graph and timeout from stdin, and write the order to stdout as int64."""
    graph, timeout = pickle.load(sys.stdin.buffer)
    if _HAS_CPU_TIMER:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)  # the default action ends the process
        signal.setitimer(signal.ITIMER_PROF, timeout)
    order = compute_minimum_degree_order(graph)
    sys.stdout.flush()
    sys.stdout.buffer.write(order.astype(np.int64).tobytes())
