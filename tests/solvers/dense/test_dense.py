"""The dense solver against the linear-time one, which shares none of its numerics."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy

import workbench as wb
from workbench.core.arithmetic import FLOAT64
from workbench.core.errors import InputError
from workbench.design.spline_data import SplineData
from workbench.solvers.dense.solver import DenseSolver

RNG = np.random.default_rng(5)
N = 18
X = np.sort(RNG.uniform(1, 2, N))
Y = np.sin(6 * X) + 0.2 * RNG.normal(size=N)
Z = RNG.normal(size=(N, 2))
WEIGHTS = RNG.uniform(0.2, 5, N)
EDGES = np.append(X, 2.0)
NEW = np.array([0.9, 1.3, X[4], 2.2])

PENALTIES = {
    "D^2": 1e-4,
    "3*D^4": 1e-10,
    "D*(D^2 + 49)": 1e-7,
    "D^2*(D^2 + 1e-6)": 1e-9,
    "D*(D - 90)": 1e-7,
    "D^2 - 3600": 1e-8,
    "(D + 2)^2 + 25": 1e-5,
    "D^5 - D + 1": 1e-12,
}
DESIGNS = {
    "weights": {"x": X, "weights": WEIGHTS},
    "ar1": {"x": X, "noise": wb.AR1(-0.4), "weights": WEIGHTS},
    "continuous": {"x": X[::-1], "noise": wb.AR1(1e-5, continuous=True), "covariates": Z},
    "means": {"x": wb.mean(EDGES[:-1], EDGES[1:]), "covariates": Z},
    "mixed": {
        "x": wb.stack(
            wb.value(X[:6]), wb.derivative(X[6:12]) * 0.1, wb.integral(X[12:], EDGES[13:]) * 9
        )
    },
}


def assert_close(actual, expected, tolerance):
    with mpmath.workdps(80):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert actual.shape == expected.shape
        assert np.max(abs(actual - expected)) <= tolerance * np.max(abs(expected))


def assert_solvers_agree(tolerance, new=NEW, **arguments):
    dense = wb.fit(**arguments, solver="dense")
    # With digits=, the linear-time solver needs no compilation.
    linear = wb.fit(**arguments | {"digits": dense.digits or 12}, solver="linear")
    for get_result in (
        lambda fit: fit.fitted,
        lambda fit: fit.df,
        lambda fit: fit.sigma,
        lambda fit: fit.leverage,
        lambda fit: fit.predict(new),
        lambda fit: fit.predict(new, deriv=1),
        lambda fit: fit.std_error(new),
    ):
        assert_close(get_result(dense), get_result(linear), tolerance)
    for name, effect in dense.effects.items():
        assert_close(list(effect), list(linear.effects[name]), tolerance)
    return dense, linear


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("penalty", PENALTIES)
def test_solvers_agree_for_each_penalty_and_design(penalty, design):
    assert_solvers_agree(1e-8, y=Y, penalty=penalty, lam=PENALTIES[penalty], **DESIGNS[design])


@pytest.mark.parametrize(
    ("penalty", "design"), [*zip(PENALTIES, [*reversed(DESIGNS)] * 2, strict=False)]
)
def test_solvers_agree_to_fifty_digits(penalty, design):
    lam = PENALTIES[penalty]
    assert_solvers_agree(1e-49, y=Y, penalty=penalty, lam=lam, digits=50, **DESIGNS[design])


@pytest.mark.parametrize("penalty", ["D^2", "D^3", "D*(D^2 + 4*pi^2)", "D^2 + 3*D + 1"])
def test_periodic_fits_agree(penalty):
    assert_solvers_agree(1e-8, x=5 * X - 7, y=Y, penalty=penalty, lam=1e-6, period=1, covariates=Z)


@pytest.mark.parametrize(
    "criterion", [{"lam": "gml"}, {"lam": "gcv"}, {"lam": "ubr", "sigma": 0.2}, {"df": 5.5}]
)
@pytest.mark.parametrize(("digits", "tolerance"), [(None, 1e-6), (30, 1e-29)])
def test_selected_lam_agrees(criterion, digits, tolerance):
    dense, linear = assert_solvers_agree(
        tolerance, y=Y, digits=digits, **DESIGNS["means"], **criterion
    )
    assert_close(dense.lam, linear.lam, 10 * tolerance)


@pytest.mark.parametrize("lam", [0, 1e-30, 1e30, np.inf])
@pytest.mark.parametrize("x", [X, X.round(1), np.append(X[1:], X[1] + 2.0**-40)])
def test_extreme_lam_agrees(x, lam):
    dense, linear = (wb.fit(x, Y, lam=lam, solver=s) for s in ("dense", "linear"))
    assert_close(dense.fitted, linear.fitted, 1e-8)
    assert_close(dense.predict(NEW), linear.predict(NEW), 1e-8)
    assert dense.df == pytest.approx(linear.df, abs=1e-8)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_fit_is_invariant_to_the_scale_of_x(scale):
    unscaled = wb.fit(X, Y, "D^3", "gcv", solver="dense")
    assert_close(wb.fit(X * scale, Y, "D^3", "gcv", solver="dense").fitted, unscaled.fitted, 1e-6)


@pytest.mark.parametrize("penalty", ["x*D^2 + D", "D^2 + sin(x)*D + x^3"])
def test_variable_coefficients_with_and_without_a_closed_form(penalty):
    fits = (wb.fit(DESIGNS["mixed"]["x"], Y, penalty, 1e-4, solver=s) for s in ("dense", "linear"))
    assert_close(*([*fit.predict(NEW), *fit.std_error(NEW), fit.df] for fit in fits), 1e-9)


@pytest.mark.parametrize("row", range(8))
def test_cancelling_variance_is_accurate(row):
    fit = wb.fit(X, Y, "D*(D - 90)", 1e-30, sigma=1, solver="dense")
    assert fit.std_error(X[row]) == pytest.approx(1)


def test_variance_that_overflows_float64():
    fit = wb.fit(X, Y, "D + 2000", 1e-6, sigma=1, solver="dense")
    near, far = fit.std_error([X[0] - 0.1, X[0] - 0.2])
    assert far / near == pytest.approx(np.exp(200))


def test_a_periodic_weight_is_a_change_of_variable():
    space = wb.derive("D", conditions="periodic", weight="1/(2 + cos(2*pi*x))")
    warped = wb.fit(2 * X + np.sin(2 * np.pi * X) / (2 * np.pi), Y, "D", 0.01, period=2, digits=12)
    assert_close(wb.fit(X, Y, space, 0.01).fitted, warped.fitted, 1e-9)


def test_rounded_resonant_root_is_resonant():
    rounded, exact = (
        wb.fit(X, Y, "D*(D^2 + w^2)", 1e-6, params={"w": w}, period=1, solver="dense")
        for w in (2 * np.pi, "2*pi")
    )
    assert rounded.sigma == pytest.approx(exact.sigma, rel=1e-10)


def test_interpolation_of_linearly_dependent_integrals():
    fit = wb.fit(wb.integral([0, 1, 0, 2], [1, 2, 2, 3]), [1, 2, 6, 4], lam=0, solver="dense")
    assert fit.fitted == pytest.approx([2, 3, 5, 4])
    assert fit.df == pytest.approx(3)


@pytest.mark.parametrize("period", [None, "pi/4"])
@pytest.mark.parametrize("offset", [-3, 10**12])
def test_short_intervals_far_from_the_origin(offset, period):
    start = np.array([offset + Fraction(k * k, 307) for k in range(N)])
    observations = wb.integral(start, start + Fraction(1, 10**9)) * 10**9
    float64_fit, precise_fit = (
        wb.fit(observations, Y, lam=1e-4, period=period, digits=digits, solver="dense")
        for digits in (None, 20)
    )
    assert_close(float64_fit.fitted, precise_fit.fitted, 1e-9)


@pytest.mark.parametrize("observe", [wb.mean, lambda a, b: wb.convolution("1 + x", a, (a, b))])
def test_integrals_many_periods_away(observe):
    start = np.array([Fraction(k, 11) for k in range(N)])
    near, far = (
        wb.fit(
            observe(start + period_count, start + period_count + Fraction(1, 4)),
            Y,
            lam=1e-4,
            period=1,
        )
        for period_count in (0, 10**18)
    )
    assert_close(far.fitted, near.fitted, 1e-12)


def test_an_empty_part_of_a_stack():
    stacked = wb.fit(wb.stack(wb.mean([], []), wb.value(X)), Y, lam=1e-4, solver="dense")
    assert_close(stacked.fitted, wb.fit(X, Y, lam=1e-4).fitted, 1e-12)


def test_two_distinct_x_give_the_group_means():
    fit = wb.fit([0, 0, 1, 1, 1], [1, 3, 4, 5, 9], solver="dense")
    assert fit.fitted == pytest.approx([2, 2, 6, 6, 6])


def test_exact_fits_agree():
    x = [Fraction(k * k, 7) for k in range(7)]
    y = [Fraction(k**3 % 5, 3) for k in range(7)]
    for observations, noise in ((x, wb.AR1(Fraction(1, 3))), (wb.mean(x, [*x[1:], 6]), None)):
        dense, _ = assert_solvers_agree(
            1e-15, [Fraction(1, 2), 9], x=observations, y=y, lam=Fraction(1, 5), noise=noise
        )
        assert all(isinstance(value, Fraction) for value in dense.fitted)


@pytest.mark.parametrize("noise", [None, wb.AR1(Fraction(1, 2))])
def test_exact_interpolation_of_ties(noise):
    x, y = [0, 1, 1, 2, 4], [1, 2, 5, 3, 0]
    exact = wb.fit(x, y, lam=0, noise=noise, digits="exact", solver="dense")
    approximate = wb.fit(x, y, lam=1e-14, noise=noise)
    assert_close(exact.predict([1, 3]).astype(float), approximate.predict([1, 3]), 1e-10)
    assert exact.df == 4


def test_coefficients_solve_the_bordered_system():
    """c, d and A are those of the stated space, and the two parts sum to the fit."""
    space, alpha = wb.spline(2), 0.003
    x, lag = X - 1, abs(np.subtract.outer(*[np.arange(N)] * 2))
    noise = 2 * 0.6**lag + np.diag(WEIGHTS)
    fit = wb.fit(x, Y, space, alpha / N, noise=noise, covariates=Z)
    gram = space.gram(x, x)
    basis = [[float(f.subs(wb.x, u)) for f in space.null_basis] for u in x]
    basis = np.hstack([basis, Z])
    system = np.block([[gram + alpha * noise, basis], [basis.T, np.zeros((4, 4))]])
    inverse = np.linalg.inv(system)[:, :N]
    assert fit.solver == "dense"
    assert_close(fit.c, inverse[:N] @ Y, 1e-9)
    assert_close(fit.d, inverse[N:] @ Y, 1e-9)
    assert_close(fit.influence, np.hstack([gram, basis]) @ inverse, 1e-9)
    assert_close(fit.predict(part="random"), gram @ fit.c, 1e-9)
    assert_close(fit.predict(part="fixed"), basis @ fit.d, 1e-9)


def test_periodic_integrals_wrap_around():
    fit = wb.fit(X, Y, lam=1e-5, period=1, solver="dense")
    curve = wb.fit(X, Y, lam=1e-5, period=1, solver="linear")
    nodes, weights = np.polynomial.legendre.leggauss(12)
    edges = np.unique(np.concatenate([X + k for k in range(-3, 3)] + [[-0.7, 2.6]]))
    edges = edges[(edges >= -0.7) & (edges <= 2.6)]
    u = edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2
    areas = curve.predict(u.ravel()).reshape(u.shape) * np.diff(edges)[:, None] * weights / 2
    assert fit.predict(wb.integral(-0.7, 2.6)) == pytest.approx(areas.sum(), rel=1e-10)
    weighted = fit.predict(wb.integral(2.6, -0.7, sympy.exp(wb.x)))
    assert weighted == pytest.approx(-(areas * np.exp(u)).sum(), rel=1e-10)


def test_estimated_rho_agrees():
    dense, linear = (wb.fit(X, Y, noise=wb.AR1(), lam=1e-3, solver=s) for s in ("dense", "linear"))
    assert dense.params["rho"] == pytest.approx(linear.params["rho"], abs=1e-4)


def test_large_fit_stays_in_float64():
    x = np.random.default_rng(0).uniform(size=400)
    y = np.sin(6 * x) + 0.3 * np.random.default_rng(1).normal(size=400)
    dense = wb.fit(x, y, lam="gcv", solver="dense")
    assert_close(dense.fitted, wb.fit(x, y, lam="gcv").fitted, 1e-7)
    assert_close(dense.fitted, wb.fit(x, y, lam=dense.lam).fitted, 1e-13)
    assert dense._controller.precision_level == 0


def test_profile_below_rounding_error_is_nan():
    x = np.append(X[1:], X[1] + 2.0**-40)
    solver = DenseSolver(
        SplineData.from_arguments(x, Y).build_problem("D^2", None, None, None), FLOAT64
    )
    assert not solver.is_resolved
    assert np.isnan(solver.compute_profile(np.array([1e-25, 1e-3]), True).df).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.arange(50_000), "y": np.ones(50_000)}, "GB of memory"),
        ({"x": np.arange(3000), "y": np.ones(3000), "digits": 30}, "2,000 observations at most"),
        ({"x": np.arange(701), "y": np.ones(701), "digits": 300}, "700 observations at most"),
        ({"x": np.arange(301), "y": np.ones(301), "digits": "exact"}, "300 observations at most"),
        ({"noise": np.ones((N, N))}, "not positive definite"),
        ({"noise": -np.eye(N), "digits": 30}, "not positive definite"),
        ({"x": X.round(1), "noise": wb.AR1(0.5, continuous=True)}, "is tied"),
        ({"x": wb.derivative(X, 2)}, "not a bounded functional"),
        ({"x": wb.derivative(X)}, "do not determine"),
        ({"x": np.arange(N), "penalty": "D*(D^2 + pi^2)"}, "do not determine"),
        ({"covariates": {"wave": np.sin(X)}, "penalty": "D^2 + 1"}, "'wave' is linearly dependent"),
        ({"x": wb.convolution("exp(-x^2)", X), "digits": "exact"}, "must be a polynomial"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        wb.fit(**{"x": X, "y": Y, "lam": 1, "solver": "dense"} | arguments)
