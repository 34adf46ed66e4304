"""Data frames, padding and in-place edits in `shrink`, `deconvolve` and `wavelet`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import workbench as wb
from workbench.core.errors import InputError
from workbench.plots.axes import create_headless_axes

TRUTH = 5 * np.sin(np.arange(400) / 20)
SIGNALS = TRUTH[:40, None] + np.random.default_rng(0).normal(size=(40, 5))
KERNEL = np.array([0.2, 0.7, 0.1])
METHODS = {
    "shrink": lambda y, kernel=None: wb.shrink(y, rule="blup"),
    "deconvolve": lambda y, kernel=KERNEL: wb.deconvolve(y, kernel),
}


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_each_column_of_a_data_frame_is_a_signal(method, table):
    result = method(table(SIGNALS))
    for index, column in enumerate(SIGNALS.T):
        expected = method(column)
        assert_allclose(result.fitted[:, index], expected.fitted)
        assert_allclose(result.std_error()[:, index], expected.std_error())
        assert result.sigma[index] == pytest.approx(expected.sigma)
    assert_allclose(result.plot(ax=create_headless_axes()).lines[-1].get_ydata(), expected.fitted)


def test_an_explicit_axis_overrides_the_columns():
    expected = wb.shrink(SIGNALS[:, 0]).fitted
    assert_allclose(wb.shrink(pd.DataFrame(SIGNALS.T), axis=1).fitted[0], expected)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_plot_rejects_x_with_another_index(method):
    y = pd.Series(SIGNALS[:, 0])
    with pytest.raises(InputError, match="y and x have different pandas indexes"):
        method(y).plot(ax=create_headless_axes(), x=y[::-1])


def read_arrays(result):
    names = [
        "y",
        "fitted",
        "residuals",
        "factors",
        "variances",
        "extended",
        "blurred",
        "coefficients",
        "law",
    ]
    arrays = [getattr(result, name) for name in names if hasattr(result, name)]
    return [*arrays, result.std_error(), result.basis.sizes]


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_result_ignores_edits(method, is_pickled):
    y, kernel = SIGNALS[:, 0].copy(), KERNEL.copy()
    result = method(y, kernel)
    expected = [array.copy() for array in read_arrays(result)]
    if is_pickled:
        result = pickle.loads(pickle.dumps(result))
    for array in (y, kernel, *read_arrays(result)):
        array -= 5
    assert_equal(read_arrays(result), expected)


def test_a_wavelet_prior_ignores_edits_of_its_variances():
    variances, x = np.array([1, 0.5, 0.1]), np.linspace(0, 1, 40)
    fit = wb.fit(x, SIGNALS[:, 0], wb.wavelet("haar", resolution=8, variances=variances), lam=0.1)
    expected = fit.predict(0.3)
    variances *= 5
    assert fit.predict(0.3) == expected


@pytest.mark.parametrize("wavelet", ["haar", "sym8"])
@pytest.mark.parametrize("pad_widths", [(0, 250), (0, 600), (2000, 2000)])
def test_padding_does_not_hide_the_noise(pad_widths, wavelet):
    y = TRUTH + np.random.default_rng(1).normal(size=400)
    result = wb.shrink(np.pad(y, pad_widths), wavelet)
    assert result.sigma == pytest.approx(1, abs=0.15)
    assert np.mean((result.fitted[pad_widths[0] :][:400] - TRUTH) ** 2) < 0.6  # 1 for y itself


def test_noise_free_pulses_between_constant_runs_are_unchanged():
    y = np.tile(np.pad([1.0, 4, -3, 2, 5], 100), 20)
    assert_array_equal(wb.shrink(y).fitted, y)
