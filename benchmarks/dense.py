"""The dense solver against gss and mpmath. Errors are of the fitted values, at each fit's own λ."""

import mpmath
import numpy as np
from harness import Comparison, measure_time, measure_time_in_r
from splines import generate_sample

import workbench as wb


def compare_gcv(n):
    x, y, _ = generate_sample(n, "unsorted")

    def run_fit():
        fit = wb.fit(x, y, lam="gcv", solver="dense")
        return fit.fitted, fit.lam

    def compute_error(fitted, lam):
        return float(abs(fitted - wb.fit(x, y, lam=lam, digits=20).fitted).max())

    seconds, result = measure_time(run_fit)
    peer_seconds, peer = measure_time_in_r(
        'ssanova0(y ~ x, type = list(x = list("cubic", c(0, 1))), method = "v")',
        {"x": x, "y": y},
        setup="library(gss)",
        report="list(fitted = fitted(result), lam = 10^(result$nlambda - result$theta))",
    )
    errors = compute_error(*result), compute_error(np.array(peer["fitted"]), peer["lam"] / n)
    target = 1.5 if n == 2000 else None
    return Comparison(
        f"dense, GCV, n = {n:,}", seconds, "gss ssanova0", peer_seconds, target, *errors
    )


def compare_fifty_digits(n, solver, lam=2.0**-16):
    x, y, _ = generate_sample(n, "unsorted")
    seconds, fitted = measure_time(lambda: wb.fit(x, y, lam=lam, digits=50, solver=solver).fitted)
    with mpmath.workdps(50):
        points, system = [mpmath.mpf(u) for u in x], mpmath.zeros(n + 2)
        for i, u in enumerate(points):
            for j, v in enumerate(points):
                system[i, j] = abs(u - v) ** 3 / 12 + n * lam * (i == j)
            system[i, n] = system[n, i] = 1
            system[i, n + 1] = system[n + 1, i] = u
        peer_seconds, solution = measure_time(
            lambda: mpmath.lu_solve(system, [*y, 0, 0]), repeats=3
        )
        peer = np.array([y[i] - n * lam * solution[i] for i in range(n)])
    with mpmath.workdps(70):
        reference = wb.fit(x, y, lam=lam, digits=70).fitted
        errors = (float(abs(values - reference).max()) for values in (fitted, peer))
        name = f"50 digits, n = {n}, {solver or 'default'} solver"
        return Comparison(name, seconds, "mpmath lu_solve", peer_seconds, 20, *errors)


def run_benchmarks():
    yield from map(compare_gcv, (200, 1000, 2000))
    yield compare_fifty_digits(100, None)
    yield compare_fifty_digits(100, "dense")
