"""float64 against 30 digits at n = 1e6, for orders 1 to 5 across the range of λ.

    python benchmarks/accuracy.py [n]

It takes about twenty minutes and 4 GB.
"""

import sys

import numpy as np

import workbench as wb
from workbench.core.arithmetic import Arithmetic
from workbench.inference.precision import build_solver


def compute_reference(fit):
    """Return the fitted values and df of a float64 `fit`, recomputed once in 30 digits."""
    with (arithmetic := Arithmetic(30)).use_precision():
        solver = build_solver(fit._controller.problem, "linear", arithmetic)
        solution = solver.compute_posterior(arithmetic.to_number(fit.lam) * fit.n)
        return solution.fitted.astype(float), float(solution.profile.df)


def compute_relative_error(fitted, reference):
    """Return the maximum absolute error, relative to the largest magnitude in `reference`."""
    return float(np.abs(fitted - reference).max() / np.abs(reference).max())


def main(n):
    rng = np.random.default_rng(0)
    x = rng.random(n)
    y = np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=n)
    print("| penalty | df | error of the fitted values | error of df |\n|---|---|---|---|")
    for m in range(1, 6):
        for df in (m + 0.01, 30, 10 * n**0.5, 0.99 * n):
            fit = wb.fit(x, y, f"D^{m}", df=df)
            fitted, exact_df = compute_reference(fit)
            errors = (
                compute_relative_error(fit.fitted, fitted),
                compute_relative_error(fit.df, exact_df),
            )
            print(f"| D^{m} | {df:g} | {errors[0]:.0e} | {errors[1]:.0e} |", flush=True)


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if sys.argv[1:] else 10**6)
