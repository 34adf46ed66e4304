"""σ and bands on short, rounded and padded signals, against the simulated truth."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import workbench as wb
from workbench.core.errors import InputError

KERNEL = np.array([0.2, 0.6, 0.2])
CURVE = 3 * np.sin(9 * np.arange(2048) / 2048)
NOISE = np.random.default_rng(0).normal(size=2048)
RULES = {
    "blupwave": {},
    "blup": {"rule": "blup"},
    "sobolev": {"rule": "blup", "smoothness": 2},
}


@pytest.mark.parametrize("sample_count", [8, 16])
def test_short_noisy_records_have_positive_sigma_and_covering_bands(sample_count):
    signal = np.tanh(12 * (np.arange(-1, sample_count + 1) / sample_count - 0.5))
    rng, coverages = np.random.default_rng(1), []
    for _ in range(8):
        y = np.convolve(signal, KERNEL, "valid") + 0.05 * rng.normal(size=sample_count)
        result = wb.deconvolve(y, KERNEL)
        assert result.sigma > 0.005
        lower, upper = result.band()
        coverages.append((lower < signal[1:-1]) & (signal[1:-1] < upper))
    assert np.mean(coverages) > 0.9


@pytest.mark.parametrize("solver", ["dense", "iterative"])
@pytest.mark.parametrize(
    "signal",
    [
        np.arange(8.0) ** 2,
        np.repeat([0.0, 1, 0], [5, 7, 4]),
        np.sin(2 * np.pi * np.arange(16) / 16),
        NOISE[:100].cumsum(),
    ],
    ids=["parabola", "box", "sine", "random walk"],
)
def test_noise_free_records_are_inverted(signal, solver):
    y = np.convolve(np.pad(signal, 1, "wrap"), KERNEL, "valid")
    result = wb.deconvolve(y, KERNEL, boundary="periodic", solver=solver)
    assert result.fitted == pytest.approx(signal, abs=1e-7)


def test_band_at_given_parameters_is_student_or_normal():
    y = CURVE[::256] + NOISE[:8]
    for prior, quantile in [
        ({"smoothness": 1, "lam": 0.01}, stats.t.ppf(0.95, 7)),
        ({"variances": [4, 2, 1], "sigma": 1}, stats.norm.ppf(0.95)),
    ]:
        result = wb.deconvolve(pd.DataFrame({"a": y, "b": 2 * y}), KERNEL, **prior)
        lower, upper = result.band(0.9)
        assert upper - result.fitted == pytest.approx(quantile * result.std_error())
        assert result.fitted - lower == pytest.approx(quantile * result.std_error())
    with pytest.raises(InputError, match="level"):
        result.band(95)


def test_band_of_a_constant_record_has_zero_width():
    assert np.array(wb.deconvolve(np.zeros(8), KERNEL).band()) == pytest.approx(0)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("wavelet", ["haar", "sym8"])
@pytest.mark.parametrize("noise_in_steps", [0, 0.1, 0.2, 0.5])
def test_sigma_of_rounded_data_is_the_total_error(noise_in_steps, wavelet, rule):
    y = 0.1 * np.round(CURVE + noise_in_steps * NOISE)
    result, error = wb.shrink(y, wavelet, **RULES[rule]), np.std(y - 0.1 * CURVE)
    assert result.sigma == pytest.approx(error, rel=0.15)
    if noise_in_steps or wavelet != "haar":  # an exact staircase is sparse in Haar's basis
        assert np.std(result.fitted - 0.1 * CURVE) < 0.9 * error


@pytest.mark.parametrize("levels", [np.arange(8), [0, 1] * 8, [0, 3, 1, 7, 2, 4, 0, 5]])
def test_noise_free_integer_steps_are_unchanged(levels):
    y = np.repeat(levels, 256)
    assert wb.shrink(y).fitted == pytest.approx(y, abs=1e-12)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("is_rounded", [False, True])
def test_padding_does_not_lower_sigma(is_rounded, rule):
    signal = CURVE[::4]
    y = signal + 0.4 * NOISE[:512]
    y = np.round(y) if is_rounded else y
    result, error = wb.shrink(np.pad(y, (300, 1200)), **RULES[rule]), np.std(y - signal)
    assert result.sigma == pytest.approx(error, rel=0.1)
    assert np.std(result.fitted[300:812] - signal) < 0.5 * error


def test_exact_linear_rule_ignores_padding():
    y = [Fraction(value) for value in np.pad(NOISE[:128], (0, 128))]
    result = wb.shrink(y, "haar", "blup")
    assert isinstance(result.fitted[0], Fraction)
    assert result.sigma == pytest.approx(NOISE[:128].std(), rel=0.1)
