import datetime as dt

import matplotlib.dates
import numpy as np
import pytest

import workbench as wb
from workbench.core.errors import InputError
from workbench.plots import plot_kernel, plot_together
from workbench.plots.axes import create_headless_axes, downsample_points

RNG = np.random.default_rng(0)
X = np.linspace(0, 1, 30)
Y = np.sin(6 * X) + 0.1 * RNG.normal(size=30)


@pytest.fixture
def ax():
    return create_headless_axes()


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_plot_contains_data_curve_and_band(ax):
    fit = wb.fit(X, Y)
    curve, data, forecast = fit.plot(ax=ax, forecast=0.5, level=0.8).lines
    np.testing.assert_array_equal(data.get_data(), [X, Y])
    np.testing.assert_allclose(curve.get_ydata(), fit.predict(curve.get_xdata()))
    assert forecast.get_xdata()[[0, -1]].tolist() == [1, 1.5]
    outline = ax.collections[0].get_paths()[0].vertices
    assert set(outline[outline[:, 0] == 0, 1].round(9)) == set(np.round(fit.band(0, 0.8), 9))
    assert get_legend_labels(ax) == ["data", "fit, 80% band", "forecast"]


def test_y_limits_clip_a_wide_forecast_band(ax):
    wb.fit(X, Y, "D", lam=1e-4).plot(ax=ax, forecast=1000)
    assert np.ptp(ax.get_ylim()) < 3.1 * np.ptp(Y)


def test_dates_use_a_date_axis(ax):
    days = np.datetime64("2020-01-01") + np.arange(30)
    forecast = wb.fit(days, Y).plot(ax=ax, forecast=dt.timedelta(weeks=1)).lines[-1]
    assert matplotlib.dates.num2date(forecast.get_xdata()[-1]).date() == dt.date(2020, 2, 6)


def test_data_are_shown_at_the_mean_covariates(ax):
    z = 2000 + np.arange(30) % 2
    data = wb.fit(X, Y + 5 * z, covariates=z).plot(ax=ax).lines[1]
    np.testing.assert_allclose(data.get_ydata(), Y + 5 * z.mean(), atol=0.1)


def test_each_observation_type_has_its_own_marker(ax):
    observed = wb.stack(wb.integral(0, 2), wb.derivative(1), wb.value([0, 1, 2]))
    wb.fit(observed, [6, 1, 2, 3, 4], lam=1.0).plot(ax=ax)
    assert get_legend_labels(ax)[:3] == ["means", "slopes", "data"]
    assert ax.lines[1].get_ydata()[0] == 3


def test_residuals_are_weighted(ax):
    fit = wb.fit(X, Y, weights=np.full(30, 4))
    points = fit.plot("residuals", ax).lines[0]
    np.testing.assert_allclose(points.get_ydata(), 2 * (Y - fit.fitted))


@pytest.mark.parametrize(("lam", "name"), [("gcv", "GCV"), ("gml", "GML")])
def test_selected_lam_minimizes_the_selection_curve(ax, lam, name):
    curve, marker = wb.fit(X, Y, lam=lam).plot("selection", ax).lines
    minimizer = curve.get_xdata()[np.nanargmin(curve.get_ydata())]
    assert marker.get_xdata()[0] == pytest.approx(minimizer, rel=0.3)
    assert ax.get_ylabel() == f"{name} score"


@pytest.mark.parametrize(("kind", "line_count"), [("fit", 4), ("residuals", 3), ("selection", 4)])
def test_multiple_curves_share_the_axes(ax, kind, line_count):
    assert len(wb.fit(X, np.c_[Y, -Y]).plot(kind, ax).lines) == line_count


def test_downsampling_preserves_an_outlier():
    x, y = RNG.uniform(size=(2, 100_000))
    y[777] = 50
    kept = downsample_points(x, y)[1]
    assert len(kept) < 10_000
    assert 50 in kept


def test_the_kernel_of_brownian_motion(ax):
    (section,) = plot_kernel(wb.derive("D"), at=0.3, ax=ax).lines
    np.testing.assert_allclose(section.get_ydata(), np.minimum(section.get_xdata(), 0.3))


def test_kernel_legend_is_outside_the_axes(ax):
    plot_kernel(wb.spline(1), ax=ax).figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x1 <= box.x0 and box.x1 <= ax.figure.bbox.x1


def test_long_labels_do_not_shrink_the_axes(ax):
    fit = wb.fit(X, Y)
    plot_together({f"{k} Station of the north" * 3: fit for k in range(4)}, ax)
    ax.figure.draw_without_rendering()
    assert ax.get_position().width > 0.9


@pytest.mark.parametrize("options", [{"kind": "qq"}, {"forecast": -1}, {"level": 95}])
def test_error_names_the_invalid_argument(ax, options):
    with pytest.raises(InputError, match=next(iter(options))):
        wb.fit(X, Y).plot(ax=ax, **options)
