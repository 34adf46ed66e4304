import numpy as np
import pytest

import workbench as wb
from workbench.plots.axes import create_headless_axes

Y = np.sin(np.arange(200) / 9) + 0.2 * np.random.default_rng(0).normal(size=200)


def test_the_linear_rule_is_drawn_with_its_band():
    result, x = wb.shrink(Y, rule="blup"), np.linspace(3, 4, 200)
    ax = result.plot(ax=create_headless_axes(), x=x)
    assert np.array_equal(ax.lines[-1].get_xydata(), np.column_stack([x, result.fitted]))
    upper_limit = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert upper_limit == pytest.approx((result.fitted + 1.96 * result.std_error()).max())


def test_each_signal_is_drawn():
    result = wb.shrink(np.column_stack([Y, -Y]), axis=0)
    curves = [line.get_ydata() for line in result.plot(ax=create_headless_axes()).lines[1::2]]
    assert np.array_equal(curves, result.fitted.T)


def test_each_coefficient_has_raw_and_shrunken_stems():
    result = wb.shrink(Y)
    ax = result.plot("coefficients", create_headless_axes())
    stem_counts = [len(level.get_segments()) for level in ax.collections]
    assert stem_counts == list(result.basis.sizes[1:].repeat(2))


def test_deconvolution_plot_shows_data_and_estimates():
    result = wb.deconvolve(Y, [0.2, 0.5, 0.3])
    drawn = [line.get_ydata() for line in result.plot(create_headless_axes()).lines]
    assert np.array_equal(drawn, [Y, result.blurred, result.fitted])


@pytest.mark.parametrize("options", [{"kind": "other"}, {"x": [1, 2]}])
def test_invalid_arguments_are_rejected(options):
    with pytest.raises(wb.WorkbenchError, match="must"):
        wb.shrink(Y).plot(**options)
