"""Print the coverage of 95% deconvolution bands on short records."""

import numpy as np

import workbench as wb

KERNEL = [0.2, 0.6, 0.2]
CURVES = {
    "line": lambda t: t,
    "sine": lambda t: np.sin(2 * np.pi * t),
    "bump": lambda t: np.exp(-30 * (t - 0.5) ** 2),
    "step": lambda t: np.tanh(12 * (t - 0.5)),
}
NOISE_RATIOS = [0.05, 0.3] * 20


def measure_coverage(signal: np.ndarray, rng: np.random.Generator) -> float:
    blurred, truth, coverages = np.convolve(signal, KERNEL, "valid"), signal[1:-1], []
    for ratio in NOISE_RATIOS:
        y = blurred + ratio * truth.std() * rng.normal(size=len(truth))
        lower, upper = wb.deconvolve(y, KERNEL).band()
        coverages.append((lower < truth) & (truth < upper))
    return float(np.mean(coverages))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    print(f"| n | {' | '.join(CURVES)} |\n" + "|--:" * (len(CURVES) + 1) + "|")
    for n in 8, 16, 32:
        signals = (curve(np.arange(-1, n + 1) / n) for curve in CURVES.values())
        print(f"| {n} |", *(f"{measure_coverage(signal, rng):.0%} |" for signal in signals))
