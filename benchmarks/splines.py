"""The linear-time solver against R, csaps and celerite2.

Errors are of the fitted values, relative to their largest magnitude. Ours is against 30 digits at
the same λ. A peer's is against our fit by the same criterion, so it includes the error of using
few knots.
"""

import tracemalloc

import mpmath
import numpy as np
from accuracy import compute_reference, compute_relative_error
from harness import Comparison, measure_time, measure_time_in_peer_python, measure_time_in_r
from scipy.signal import lfilter

import workbench as wb

MILLION = 10**6
CELERITE_FIT = """
process = celerite2.GaussianProcess(celerite2.terms.Matern32Term(sigma=1, rho=0.3))
process.compute(x, yerr=0.3)
process.predict(y)
"""
SEASONAL_OPTIONS = {"penalty": "D^2*(D^2 + w^2)", "params": {"w": 30}}


def evaluate_true_curve(x):
    return np.sin(2 * np.pi * x) + 0.5 * np.exp(-200 * (x - 0.6) ** 2)


def generate_sample(n, design="sorted"):
    rng = np.random.default_rng(n)
    x = {
        "sorted": lambda: np.sort(rng.random(n)),
        "unsorted": lambda: rng.random(n),
        "weighted": lambda: np.sort(rng.random(n)),
        "equally spaced": lambda: np.linspace(0, 1, n),
        "clustered": lambda: np.sort(rng.integers(40, size=n) / 40 + 1e-3 * rng.random(n)),
        "tied": lambda: np.sort(rng.integers(5000, size=n) / 5000),
    }[design]()
    weights = rng.lognormal(size=n) if design == "weighted" else np.ones(n)
    return x, evaluate_true_curve(x) + 0.3 * rng.normal(size=n) / np.sqrt(weights), weights


def time_fit(*arguments, loop_count=1, **options):
    """Return the time to fit and compute the fitted values, and the fit."""

    def run_fits():
        for _ in range(loop_count):
            fit = wb.fit(*arguments, **options)
            _ = fit.fitted
        return fit

    seconds, fit = measure_time(run_fits)
    return seconds / loop_count, fit


def compute_own_error(fit):
    return compute_relative_error(fit.fitted, compute_reference(fit)[0])


def compare_lam_selection(n, design, criteria=("gcv",), target=None):
    x, y, w = generate_sample(n, design)
    loop_count, is_weighted = max(1, 20_000 // n), design == "weighted"
    # fitted() is faster, but is NA at the points that R has merged with a close neighbour.
    call = f"fitted(spline <- smooth.spline(x, y{', w' * is_weighted}))"
    columns, report = {"x": x, "y": y, "w": w}, "predict(spline, x)$y"
    peer_seconds, fitted = measure_time_in_r(call, columns, report=report, loop_count=loop_count)
    for lam in criteria:
        seconds, fit = time_fit(
            x, y, lam=lam, weights=w if is_weighted else None, loop_count=loop_count
        )
        errors = (
            compute_own_error(fit),
            compute_relative_error(np.array(fitted), fit.fitted) if lam == "gcv" else None,
        )
        name = f"cubic, {lam.upper()}, n = {n:,}, {design}"
        yield Comparison(name, seconds, "R smooth.spline", peer_seconds, target, *errors)


def compare_with_bam():
    x, y, _ = generate_sample(MILLION)
    call = 'fitted(bam(y ~ s(x, bs = "cr", k = 50), discrete = TRUE))'
    peer_seconds, fitted = measure_time_in_r(
        call, {"x": x, "y": y}, "library(mgcv)", "as.vector(result)"
    )
    for lam in ("gml", "gcv"):
        seconds, fit = time_fit(x, y, lam=lam)
        peer_error = compute_relative_error(np.array(fitted), fit.fitted) if lam == "gml" else None
        yield Comparison(
            f"cubic, {lam.upper()}, n = 1e6", seconds, "mgcv bam", peer_seconds, 5, None, peer_error
        )


def compare_fixed_lam(lam=1e-8):
    import csaps

    x, y, _ = generate_sample(MILLION)
    seconds, fit = time_fit(x, y, lam=lam)
    reference, name = compute_reference(fit)[0], "cubic, λ given, n = 1e6"
    own_error = compute_relative_error(fit.fitted, reference)
    peer_seconds = measure_time_in_peer_python("celerite2", CELERITE_FIT, {"x": x, "y": y})
    yield Comparison(name, seconds, "celerite2 Matérn 3/2", peer_seconds, 1, own_error)
    peer_seconds, fitted = measure_time(
        lambda: csaps.csaps(x, y, x, smooth=1 / (1 + MILLION * lam)), 2
    )
    yield Comparison(
        name,
        seconds,
        "csaps",
        peer_seconds,
        10,
        own_error,
        compute_relative_error(fitted, reference),
    )


def compare_with_cubic():
    x, y, _ = generate_sample(MILLION)
    new = np.random.default_rng(1).random(MILLION)
    for lam in ("gml", "gcv"):
        cubic_seconds, peer = time_fit(x, y, lam=lam)[0], f"our cubic, {lam.upper()}"
        for name, options, max_slowdown in [
            ("D²(D² + w²)", SEASONAL_OPTIONS, 10),
            ("periodic", {"period": 1}, 5),
        ]:
            seconds, fit = time_fit(x, y, lam=lam, **options)
            own_error = compute_own_error(fit) if lam == "gml" else None
            yield Comparison(
                f"{name}, {lam.upper()}, n = 1e6",
                seconds,
                peer,
                cubic_seconds,
                1 / max_slowdown,
                own_error,
            )
        fits = [wb.fit(x, y, lam=lam) for _ in range(4)]  # each predicts for the first time

        def predict_new_points(fits=fits):
            fit = fits.pop()
            return fit.predict(new), fit.std_error(new)

        name = "values and standard errors at 1e6 unsorted points"
        yield Comparison(name, measure_time(predict_new_points, 3)[0], peer, cubic_seconds, 1 / 3)


def measure_scaling():
    baseline_seconds = time_fit(*generate_sample(MILLION)[:2], lam="gcv")[0]
    x, y, _ = generate_sample(10 * MILLION)
    seconds = time_fit(x, y, lam="gcv")[0]
    tracemalloc.start()
    wb.fit(x, y, lam="gcv")
    note = f"{tracemalloc.get_traced_memory()[1] / len(x):.0f} bytes a point"
    tracemalloc.stop()
    yield Comparison(
        "cubic, GCV, n = 1e7", seconds, "the same at 1e6", baseline_seconds, 1 / 13, note=note
    )


def compare_many_curves():
    x = generate_sample(500)[0]
    y = evaluate_true_curve(x)[:, None] + 0.3 * np.random.default_rng(2).normal(size=(500, 1000))
    call = "apply(matrix(y, 500), 2, function(curve) fitted(smooth.spline(x, curve)))"
    peer_seconds, _ = measure_time_in_r(call, {"x": x, "y": y.T})
    seconds, fits = time_fit(x, y, lam="gcv")
    own_error = max(compute_own_error(fits[j]) for j in range(0, 1000, 100))
    yield Comparison(
        "1,000 curves of 500 points, GCV", seconds, "R smooth.spline", peer_seconds, 10, own_error
    )


def measure_fifty_digits():
    times = {}
    for n in (100, 10_000):
        x, y, _ = generate_sample(n)
        times[n], fit = time_fit(x, y, lam=2.0**-16, digits=50)
    with mpmath.workdps(70):
        own_error = compute_relative_error(fit.fitted, wb.fit(x, y, lam=2.0**-16, digits=70).fitted)
    yield Comparison(
        "50 digits, n = 10,000", times[10_000], "the same at 100", times[100], 1 / 130, own_error
    )


def compare_ar1_noise(n=2000):
    x = np.linspace(0, 1, n)
    y = evaluate_true_curve(x) + 0.3 * lfilter(
        [0.51**0.5], [1, -0.7], np.random.default_rng(3).normal(size=n)
    )
    call = 'gamm(y ~ s(x, bs = "cr", k = 30), correlation = corAR1(), method = "REML")'
    report = "coef(result$lme$modelStruct$corStruct, unconstrained = FALSE)[[1]]"
    peer_seconds, rho = measure_time_in_r(
        call, {"x": x, "y": y}, "library(mgcv)", report, repeats=1
    )
    seconds, fit = time_fit(x, y, noise=wb.AR1())
    note = f"ρ = {fit.params['rho']:.4f}; gamm has {rho:.4f}"
    yield Comparison(
        "cubic with AR(1), n = 2,000",
        seconds,
        "mgcv gamm",
        peer_seconds,
        20,
        compute_own_error(fit),
        note=note,
    )


def compare_covariates(n=100_000):
    x, y, _ = generate_sample(n, "unsorted")
    for count in 2, 20:
        z = np.random.default_rng(count).normal(size=(n, count))
        columns, setup = {"x": x, "y": y + z.sum(axis=1), "z": z.T}, "library(mgcv)"
        call = 'fitted(bam(y ~ s(x, bs = "cr", k = 50) + z, discrete = TRUE))'
        setup += "; z <- matrix(z, length(x))"
        peer_seconds, fitted = measure_time_in_r(call, columns, setup, "as.vector(result)")
        seconds, fit = time_fit(x, columns["y"], covariates=z)
        errors = (
            compute_own_error(fit) if count < 5 else None,
            compute_relative_error(fitted, fit.fitted),
        )
        yield Comparison(
            f"cubic and {count} covariates, n = 1e5", seconds, "mgcv bam", peer_seconds, 2, *errors
        )


def measure_joint_inference():
    x, y, _ = generate_sample(MILLION)
    cubic_seconds, fit = time_fit(x, y)
    new, peer = np.linspace(0, 1, 200), "our cubic, GML"
    seconds = measure_time(lambda: fit.band(new, simultaneous=True))[0]
    yield Comparison("a simultaneous band at 200 points, n = 1e6", seconds, peer, cubic_seconds)
    seconds = measure_time(lambda: fit.std_error(wb.integral(0, new)))[0]
    yield Comparison(
        "standard errors of 200 cumulative integrals, n = 1e6", seconds, peer, cubic_seconds
    )


def measure_first_band():
    """A faint curve has few df, so its band averages over λ; the usual curve's does not."""
    x, y, _ = generate_sample(MILLION)
    curve = evaluate_true_curve(x)
    for label, response in ("the usual curve", y), ("a faint curve", y - 0.99 * curve):
        fit_seconds = time_fit(x, response)[0]
        seconds = measure_time(lambda y=response: wb.fit(x, y).band())[0] - fit_seconds
        name = f"the first band at all points, {label}, n = 1e6"
        yield Comparison(name, seconds, "its fit", fit_seconds, 1 / 3)


def run_benchmarks():
    for n, target in [(100, 2), (1000, 2), (10**4, None), (10**5, None), (MILLION, 20)]:
        yield from compare_lam_selection(n, "sorted", ("gcv", "gml"), target)
    for design in ("unsorted", "equally spaced", "clustered", "tied", "weighted"):
        yield from compare_lam_selection(MILLION, design, target=20)
    for benchmark in (
        compare_with_bam,
        compare_fixed_lam,
        compare_with_cubic,
        measure_joint_inference,
        measure_first_band,
        measure_scaling,
        compare_many_curves,
    ):
        yield from benchmark()
    for benchmark in (measure_fifty_digits, compare_ar1_noise, compare_covariates):
        yield from benchmark()
