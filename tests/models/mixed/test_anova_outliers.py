"""Predictors with outliers, clusters, heavy skew or a wide domain."""

import mpmath
import numpy as np
import pytest
from pytest import approx

import workbench as wb
from workbench.core.errors import InputError


def generate_predictor(layout, distance, row_count=100):
    uniform = np.random.default_rng(0).random(row_count)
    return {
        "right": np.r_[uniform, distance],
        "left": np.r_[uniform, -distance],
        "both": np.r_[uniform, distance, -distance / 3],
        "clusters": uniform + distance * (np.arange(row_count) % 3),
        "skewed": distance ** (uniform**6) + uniform,
    }[layout]


def add_noise(mean):
    return mean + 0.1 * np.random.default_rng(1).normal(size=len(mean))


@pytest.mark.parametrize(
    ("layout", "distance", "penalty", "lam"),
    [
        ("right", 1e5, "D^2", "gml"),
        ("left", 1e7, "D^2", "gml"),
        ("both", 1e6, "D^2", "gcv"),
        ("clusters", 1e6, "D^2", "gml"),
        ("skewed", 1e3, "D^2", "gml"),
        ("right", 1e3, "D^3", "gml"),
        ("both", 1e6, "D", "gml"),
    ],
)
def test_one_term_matches_the_state_space_solver(layout, distance, penalty, lam):
    x, new = generate_predictor(layout, distance), np.array([-3, 0.4, 50, 2 * distance])
    y = add_noise(np.sin(6 * x))
    fit = wb.anova("y ~ x", {"x": x, "y": y}, lam=lam, penalty={"x": penalty})
    expected = wb.fit(x, y, penalty, lam=lam)
    assert fit.df == approx(expected.df, rel=1e-4)
    assert fit.fitted == approx(expected.fitted, abs=1e-4)
    assert fit.std_error({"x": new}) == approx(expected.std_error(new), rel=1e-3)


def test_a_truncated_basis_matches_the_state_space_solver():
    x = generate_predictor("both", 1e6, row_count=1000)
    y = add_noise(np.sin(6 * x))
    fit, expected = wb.anova("y ~ x", {"x": x, "y": y}), wb.fit(x, y)
    assert max(abs(fit.fitted - expected.fitted) / expected.std_error()) < 0.02
    assert wb.anova("y ~ x", {"x": x, "y": y}, rank=4).df <= 6


@pytest.mark.parametrize("option", ["domain", "penalty"])
def test_a_wide_domain_does_not_change_the_fit(option):
    x, domain = np.linspace(0, 1, 60), (-(10**5), 10**6)
    y = add_noise(np.sin(6 * x))
    value = domain if option == "domain" else wb.spline(2, domain=domain)
    fit = wb.anova("y ~ x", {"x": x, "y": y}, **{option: {"x": value}})
    assert fit.fitted == approx(wb.fit(x, y).fitted, abs=1e-4)


@pytest.mark.parametrize("terms", ["x + z", "x + (1 | g)", "x * factor(g)", "x * z"])
def test_outliers_do_not_change_a_fit_with_other_terms(terms):
    x, rng = generate_predictor("both", 1e6), np.random.default_rng(2)
    z, g = rng.random(102), np.arange(102) // 34
    y = add_noise(np.sin(6 * x) + (np.cos(5 * z) if "z" in terms else g))
    table = {"x": x, "y": y, "z": z, "g": g}
    expected = wb.anova(f"y ~ {terms}", {name: column[:100] for name, column in table.items()})
    fit = wb.anova(f"y ~ {terms}", table)
    assert np.std(fit.fitted[:100] - expected.fitted) < 0.15 * expected.sigma


def test_components_with_shared_outliers_match_kriging_in_high_precision():
    x = generate_predictor("both", 1e5, row_count=18)
    z = np.r_[np.random.default_rng(2).random(18), x[-2:]]
    y, lam = add_noise(np.sin(6 * x) + z.clip(0, 1) ** 2), {"s(x)": 1e-4, "s(z)": 1e-3}
    fit = wb.anova("y ~ x + z", {"x": x, "z": z, "y": y}, lam=lam)

    with mpmath.workdps(70):
        low, width = mpmath.mpf(x.min()), mpmath.mpf(x.max()) - x.min()
        units = [(np.array([*map(mpmath.mpf, column)]) - low) / width for column in (x, z)]
        kernels = []
        for u, value in zip(units, lam.values(), strict=True):
            k2, gap = (u * u - u) / 2 + mpmath.mpf(1) / 12, abs(u[:, None] - u)
            k4 = (gap**2 * (1 - gap) ** 2 - mpmath.mpf(1) / 30) / 24
            kernels.append((np.outer(k2, k2) - k4) * (width**3 / (20 * value)))
        basis = np.column_stack([np.ones(20), *((u - 0.5) * width for u in units)])
        system = np.block([[sum(kernels) + np.eye(20), basis], [basis.T, np.zeros((3, 3))]])
        inverse = np.array(mpmath.inverse(mpmath.matrix(system.tolist())).tolist())
        c, d = np.split(inverse[:, :20] @ y, [20])
        component = (kernels[0] @ c + basis[:, 1] * d[1]).astype(float)
        fitted, errors = (y - c).astype(float), np.sqrt(-inverse.diagonal()[20:].astype(float))
        smooth_df = [float((inverse[:20, :20] * kernel).sum()) for kernel in kernels]

    assert fit.fitted == approx(fitted, abs=1e-5)
    assert list(fit.smooth_df.values()) == approx(smooth_df, abs=1e-4)
    assert list(fit.fixed_std_error) == approx(fit.sigma * errors, rel=1e-4)
    assert max(abs(fit.fixed - d.astype(float)) / errors) < 1e-3
    actual = fit.component("x", {"x": x})
    assert max(abs(actual.estimate - component) / actual.std_error) < 1e-3


@pytest.mark.parametrize(("distance", "penalty"), [(1e9, "D^2"), (1e14, "D^2"), (1e6, "D^3")])
def test_a_range_beyond_float64_is_an_error(distance, penalty):
    x = generate_predictor("right", distance)
    with pytest.raises(InputError, match=r"s\(x\) cannot be resolved: values of x lie"):
        wb.anova("y ~ x", {"x": x, "y": add_noise(np.sin(6 * x))}, penalty={"x": penalty})


def test_an_interaction_that_an_outlier_suppresses_is_an_error():
    x, z = generate_predictor("right", 1e4, row_count=140), np.random.default_rng(2).random(141)
    with pytest.raises(InputError, match=r"s\(x\):s\(z\) cannot be resolved"):
        wb.anova("y ~ x * z", {"x": x, "z": z, "y": add_noise(np.sin(6 * x * z))})
