"""Time every feature against its peers, on one thread, and print a table for each topic.

    python benchmarks/run.py [topic ...]

The peers are R with gss, mgcv, lme4, wavethresh and jsonlite, the `bench` extra, and celerite2,
which is installed in a Python 3.14 environment of its own.
"""

import os
import re
import sys
from importlib import import_module
from pathlib import Path

for library in ("OPENBLAS", "OMP", "MKL", "NUMBA"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
os.environ["POLARS_MAX_THREADS"] = "1"

TOPICS = ("splines", "dense", "kernels", "mixed", "wavelets", "command_line")
PLOT_PATH = Path(__file__).parents[1] / "docs" / "scaling.png"


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def format_speedup(speedup):
    return f"{speedup:,.1f}× faster" if speedup >= 1 else f"{1 / speedup:,.1f}× the time"


def format_row(row):
    speedup = row.peer_seconds / row.seconds
    is_missed = row.target is not None and speedup < row.target
    target = "" if row.target is None else format_speedup(row.target).replace(".0×", "×")
    errors = ("" if e is None else f"{e:.0e}" for e in (row.error, row.peer_error))
    name = row.name + f" ({row.note})" * bool(row.note)
    times = format_duration(row.seconds), row.peer, format_duration(row.peer_seconds)
    cells = [name, *times, format_speedup(speedup), target + ", **missed**" * is_missed, *errors]
    return f"| {' | '.join(cells)} |"


def plot_scaling(rows):
    from matplotlib.figure import Figure

    matches = [(re.fullmatch(r"cubic, GCV, n = ([\d,]+), sorted", row.name), row) for row in rows]
    n, rows = zip(*[(int(m[1].replace(",", "")), row) for m, row in matches if m], strict=True)
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = [("seconds", "seconds", "peer_seconds"), ("error", "error", "peer_error")]
    for ax, (label, own_field, peer_field) in zip(figure.subplots(1, 2), panels, strict=True):
        for name, field in [("workbench", own_field), ("R smooth.spline", peer_field)]:
            ax.loglog(n, [getattr(row, field) for row in rows], "o-", label=name)
        ax.set(xlabel="n", ylabel=label)
        ax.legend(frameon=False)
    figure.suptitle("The cubic smoothing spline by GCV")
    figure.savefig(PLOT_PATH, dpi=120)


for topic in sys.argv[1:] or TOPICS:
    print(f"\n### {topic}\n")
    print(
        "| job | time | peer | its time | ratio | target | error | its error |\n" + "|---" * 8 + "|"
    )
    rows = []
    for row in import_module(topic).run_benchmarks():
        rows.append(row)
        print(format_row(row), flush=True)
    if topic == "splines":
        plot_scaling(rows)
