import subprocess
import sys

import numpy as np
from scipy import sparse

from workbench.numeric.ordering import compute_order_with_timeout

UNGUARDED_SCRIPT = """
import multiprocessing
import numpy as np
import workbench as wb

print("started")
multiprocessing.current_process().daemon = True  # as in a worker of multiprocessing.Pool
rng = np.random.default_rng(0)
a = np.tile(np.arange(16_000), 4)
b = (a + np.repeat([0, 1, 127, 128], 16_000)) % 16_000
a, b = rng.permutation(16_000)[a], rng.permutation(16_000)[b]
table = {"y": rng.normal(size=64_000), "a": a, "b": b}
fit = wb.mixed("y ~ (1|a) + (1|b)", table, variances={"a": 1, "b": 1, "Residual": 1})
print(abs(fit.fixed.iloc[0] - table["y"].mean()) < 1e-12)  # equal in a balanced design
"""


def test_script_without_a_main_guard_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    output = subprocess.check_output([sys.executable, script], text=True, timeout=300)
    assert output.split() == ["started", "True"]


def test_timeout_gives_the_identity_order():
    edges = np.random.default_rng(0).integers(4000, size=(2, 16_000))
    graph = sparse.csr_array((np.ones(16_000), edges), (4000, 4000))
    graph = graph + graph.T + sparse.eye_array(4000)
    assert list(compute_order_with_timeout(graph, 0.001)) == list(range(4000))
