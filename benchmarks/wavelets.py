"""Shrinkage against PyWavelets and wavethresh, and deconvolution against a dense solve.

Run as a script, this prints the table of errors in docs/wavelets.md. Errors are mean squares.
"""

import numpy as np
import pywt
from harness import Comparison, measure_time, measure_time_in_r
from scipy import linalg

import workbench as wb

SAMPLE_COUNT = 30
SIGNALS = [
    *((name, 2048) for name in ("Blocks", "Bumps", "HeaviSine", "Doppler")),
    *((name, 1999) for name in ("Ramp", "Piece-Regular", "Piece-Polynomial", "HypChirps")),
    ("QuadChirp", 3001),
    ("LoSine", 2048),
]
# sym8, with 16 scaling coefficients not thresholded, as PyWavelets does at n = 2,048.
WAVETHRESH = """library(wavethresh); denoise <- function(y, policy) {
    w <- wd(y, filter.number = 8, family = "DaubLeAsymm")
    wr(threshold(w, levels = 4:(nlevelsWT(w) - 1), policy = policy, type = "soft")) }"""
POLICIES = {"sure": "wavethresh SURE", "cv": "wavethresh cross-validation"}


def generate_noisy_signal(name, n, samples=()):
    f = pywt.data.demo_signal(name, n)[:n]
    f *= 7 / f.std()
    return f, f + np.random.default_rng(0).normal(size=(*samples, n))


def time_wavethresh(policy, f, y, **timing):
    call = f'apply(matrix(y, length(f)), 2, denoise, "{policy}")'
    return measure_time_in_r(call, {"y": y, "f": f}, WAVETHRESH, "mean((result - f)^2)", **timing)


def transform_and_invert(y, wavelet):
    return pywt.waverec(pywt.wavedec(y, wavelet, "periodization"), wavelet, "periodization")


def run_benchmarks():
    f, y = generate_noisy_signal("Doppler", 2**20)
    for wavelet in ("sym8", "db4", "haar"):
        own_seconds, result = measure_time(
            lambda wavelet=wavelet: wb.shrink(y, wavelet), repeats=15
        )
        peer_seconds = measure_time(
            lambda wavelet=wavelet: transform_and_invert(y, wavelet), repeats=15
        )[0]
        label, error = f"BLUPWAVE, {wavelet}, n = 2^20", np.mean((result.fitted - f) ** 2)
        yield Comparison(
            label, own_seconds, "PyWavelets transform and inverse", peer_seconds, 1 / 3, error
        )

    for n, samples in ((2048, 1), (2**17, 1), (256, 200)):
        f, y = generate_noisy_signal("Blocks", n, (samples,))
        own_seconds, result = measure_time(lambda y=y: wb.shrink(y))
        label = f"BLUPWAVE, n = {n:,}" + f", {samples} signals" * (samples > 1)
        for policy, name in POLICIES.items():
            peer_seconds, peer_error = time_wavethresh(policy, f, y)
            error, note = np.mean((result.fitted - f) ** 2), "errors of one sample" * (samples == 1)
            yield Comparison(label, own_seconds, name, peer_seconds, 2, error, peer_error, note)

    kernel = np.exp(-(np.arange(-24, 25) ** 2) / 18) / np.sqrt(18 * np.pi)
    f, y = generate_noisy_signal("HeaviSine", 2048)
    y += np.convolve(f, kernel, "same") - f
    own_seconds, result = measure_time(lambda: wb.deconvolve(y, kernel, boundary="zero"))
    peer_seconds, dense = measure_time(lambda: solve_dense_blup(result), repeats=2)
    mean_squared_errors = (np.mean((estimate - f) ** 2) for estimate in (result.fitted, dense))
    note = "ours also chooses the smoothness and lam"
    yield Comparison(
        "deconvolution, n = 2,048",
        own_seconds,
        "SciPy Cholesky",
        peer_seconds,
        2,
        *mean_squared_errors,
        note,
    )


def solve_dense_blup(result):
    design = result.basis.analyse(result.blur.matrix())
    penalty = np.diag(result.basis.spread([0, *result.lam / result.law]))
    factor = linalg.cho_factor(design.T @ design + penalty)
    return result.basis.synthesise(linalg.cho_solve(factor, result.y @ design))


def compute_errors(name, n):
    """Return the errors of BLUPWAVE, the oracle c, the universal threshold, 16 shifts and R."""
    f, y = generate_noisy_signal(name, n, (SAMPLE_COUNT,))

    def compute_loss(estimate):
        return ((estimate - f) ** 2).mean(axis=1)

    best = np.min(
        [compute_loss(wb.shrink(y, c=c).fitted) for c in np.geomspace(0.1, 30, 200)], axis=0
    )
    coarse, *details = pywt.wavedec(y, "sym8", "periodization")
    details = [pywt.threshold(level, np.sqrt(2 * np.log(n))) for level in details]
    soft = pywt.waverec([coarse, *details], "sym8", "periodization")[:, :n]
    own_errors = (
        compute_loss(wb.shrink(y).fitted),
        best,
        compute_loss(soft),
        compute_loss(wb.shrink(y, shifts=16).fitted),
    )
    is_dyadic = n.bit_count() == 1
    peer_errors = [
        time_wavethresh(policy, f, y, repeats=1)[1] if is_dyadic else None for policy in POLICIES
    ]
    return [*np.mean(own_errors, axis=1), *peer_errors]


if __name__ == "__main__":
    for name, n in SIGNALS:
        own, best, soft, *others = compute_errors(name, n)
        cells = [f"{own:.3f}", *(f"{e:.3f} ({own / e:.2f})" for e in (best, soft))]
        cells += ["" if e is None else f"{e:.3f}" for e in others]
        print("|", " | ".join([name, f"{n:,}", *cells]), "|")
