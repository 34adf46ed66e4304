"""The coverage and the width of default 95% bands on fixed curves: the table of docs/fitting.md."""

import itertools

import numpy as np

import workbench as wb

CURVES = {
    "line": lambda x: x,
    "one cycle": lambda x: np.sin(2 * np.pi * x),
    "1.5 cycles": lambda x: np.cos(3 * np.pi * x),
    "two cycles": lambda x: np.sin(4 * np.pi * x),
    "gentle step": lambda x: 1 / (1 + np.exp(4 - 10 * x)),
    "steep step": lambda x: 1 / (1 + np.exp(15 - 30 * x)),
    "wide bump": lambda x: np.exp(-((5 * x - 3) ** 2)),
    "narrow bump": lambda x: np.exp(-((10 * x - 5) ** 2)),
}
ROW_COUNTS = 14, 20, 30, 45, 70
NOISE_RATIOS = 0.05, 0.15, 0.3
SIGNAL_MEASURES = np.std, np.ptp
SAMPLE_COUNT = 200


def measure_setting(curve, row_count, noise_ratio, measure_signal, rng):
    """Return the mean coverage and the median width over σ, on a grid across the data."""
    x, grid = np.linspace(0, 1, row_count), np.linspace(0, 1, 101)
    truth = curve(grid)[:, None]
    sigma = noise_ratio * measure_signal(truth)
    y = curve(x)[:, None] + sigma * rng.normal(size=(row_count, SAMPLE_COUNT))
    lower, upper = wb.fit(x, y).band(grid)
    return ((lower < truth) & (truth < upper)).mean(), np.median(upper - lower) / sigma


def format_cell(results):
    coverages, widths = np.reshape(results, (-1, 2)).T
    return f"{coverages.mean():.0%}, {coverages.min():.0%}, {np.median(widths):.1f}σ"


def main():
    rng, all_results = np.random.default_rng(0), []
    print("| curve |", " | ".join(f"n = {count}" for count in ROW_COUNTS), "|")
    print("|---" * (len(ROW_COUNTS) + 1) + "|")
    for name, curve in CURVES.items():
        noises = list(itertools.product(NOISE_RATIOS, SIGNAL_MEASURES))
        row = [[measure_setting(curve, n, *noise, rng) for noise in noises] for n in ROW_COUNTS]
        print(f"| {name} |", " | ".join(map(format_cell, row)), "|", flush=True)
        all_results.append(row)
    coverages, widths = np.reshape(all_results, (-1, 2)).T
    print(f"mean {coverages.mean():.1%}, least {coverages.min():.1%}, {np.median(widths):.2f}σ")


if __name__ == "__main__":
    main()
