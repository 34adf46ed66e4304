"""`workbench fit` from start to exit, with a warm cache, against importing its libraries."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import Comparison, measure_time

CO2 = Path(__file__).parents[1] / "examples" / "co2.csv"
SEASONAL_OPTIONS = ["--penalty", "D^2*(D^2 + w^2)*(D^2 + 4*w^2)", "--param", "w=2*pi/365.25"]
IMPORTS = (
    "import chardet, click, gmpy2, matplotlib.figure, numba, numpy, polars, scipy.special, sympy"
)
R_SCRIPT = """
    d <- read.csv("large.csv", colClasses = "numeric")
    fit <- smooth.spline(d$x, d$y)
    write.csv(cbind(d, fitted = fitted(fit), residual = residuals(fit)), "r.csv")"""


def time_command(directory, *command, repeats=5):
    def run_command():
        subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, check=True)

    return measure_time(run_command, repeats)[0]


def run_benchmarks():
    with tempfile.TemporaryDirectory() as directory:
        fit_command = [directory, sys.executable, "-m", "workbench", "fit"]
        import_seconds = time_command(directory, sys.executable, "-c", IMPORTS)
        readme_arguments = [
            CO2,
            "--x",
            "date",
            "--y",
            "co2",
            *SEASONAL_OPTIONS,
            "--forecast",
            "1826",
        ]
        own_seconds = time_command(*fit_command, *readme_arguments, "--plot", "co2.png")
        yield Comparison(
            "the README's command",
            own_seconds,
            "importing its libraries",
            import_seconds,
            target=0.5,
        )

        rng = np.random.default_rng(0)
        x = rng.uniform(size=10**6)
        y = np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=len(x))
        pl.DataFrame({"x": x, "y": y}).write_csv(Path(directory, "large.csv"))
        own_seconds = time_command(
            *fit_command, "large.csv", "--x", "x", "--y", "y", "--out", "out.csv", repeats=2
        )
        peer_seconds = time_command(directory, "Rscript", "-e", R_SCRIPT, repeats=1)
        note = "ours also writes standard errors and bands"
        yield Comparison(
            "CSV to CSV, 1e6 rows",
            own_seconds,
            "R smooth.spline",
            peer_seconds,
            target=2,
            note=note,
        )
