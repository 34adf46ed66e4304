"""Invariants of every fit, on either solver, for random designs and penalties."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import workbench as wb

both_solvers = pytest.mark.parametrize("solver", ["linear", "dense"])
seeds, log_lams = st.integers(0, 2**32), st.floats(-12, 2)
penalties = st.sampled_from(["D", "D^2", "D^3", "D^2 + 9", "D^2 - 3*D"])
NEW_X = np.array([-0.2, 0.013, 0.5, 0.77, 1.3])


def draw_sample(seed, n=16):
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    x[:3] = x[3:6] + np.array([0, 1e-12, 1e-6])
    return x, np.sin(5 * x) + 0.3 * rng.normal(size=n), 10 ** rng.uniform(-1, 1, n)


def assert_fits_close(a, b, targets=NEW_X, tolerance=1e-8):
    """`b` may have digits."""
    for get_result in (
        lambda f: f.fitted,
        lambda f: f.predict(targets),
        lambda f: f.std_error(targets),
    ):
        expected = get_result(b).astype(float)
        assert_allclose(
            get_result(a), expected, rtol=tolerance, atol=tolerance * abs(expected).max()
        )
    assert a.df == pytest.approx(float(b.df), rel=tolerance)


@both_solvers
@given(seed=seeds, penalty=penalties, log_lam=log_lams)
def test_order_of_rows_and_leverages(solver, seed, penalty, log_lam):
    (x, y, w), order = draw_sample(seed), np.random.default_rng(seed).permutation(16)
    fit = wb.fit(x, y, penalty, 10**log_lam, weights=w, solver=solver)
    other = wb.fit(x[order], y[order], penalty, 10**log_lam, weights=w[order], solver=solver)
    assert_allclose(other.fitted, fit.fitted[order], atol=1e-9)
    # `leverage` is clipped to [0, 1]. The fit of a unit vector gives A[row, row] unclipped.
    for row in (order[0], fit.leverage.argmin(), fit.leverage.argmax()):
        impulse = wb.fit(x, np.eye(16)[row], penalty, 10**log_lam, weights=w, solver=solver)
        assert -1e-12 <= impulse.fitted[row] <= 1 + 1e-12
        assert fit.leverage[row] == pytest.approx(impulse.fitted[row], abs=1e-9)
    assert fit.leverage.sum() == pytest.approx(fit.df)


@both_solvers
@given(
    seed=seeds, m=st.integers(1, 3), power=st.integers(-30, 30), lam=st.sampled_from(["gml", "gcv"])
)
def test_fit_is_invariant_to_units(solver, seed, m, power, lam):
    x, y, _ = draw_sample(seed)
    fit = wb.fit(x, y, f"D^{m}", lam, solver=solver)
    other = wb.fit(x * 2.0**power, y * 7.0**-power, f"D^{m}", lam, solver=solver)
    assert_allclose(other.fitted * 7.0**power, fit.fitted, atol=1e-6)


@both_solvers
@given(seed=seeds, penalty=penalties, log_lam=log_lams)
def test_a_weight_splits_into_ties(solver, seed, penalty, log_lam):
    x, y, w = draw_sample(seed)
    fit = wb.fit(x, y, penalty, 2 * 10**log_lam, weights=w, solver=solver)
    split = wb.fit(
        [*x, *x], [*y, *y], penalty, 10**log_lam, weights=[*w / 4, *w * 0.75], solver=solver
    )
    assert_allclose(split.fitted[:16], fit.fitted, atol=1e-9)


@both_solvers
@given(seed=seeds, log_lam=log_lams)
def test_the_null_space_is_reproduced(solver, seed, log_lam):
    x, _, w = draw_sample(seed)
    for penalty, f in [("D^3", lambda x: 1 - x + x**2), ("D^2 + 9", lambda x: np.sin(3 * x + 1))]:
        fit = wb.fit(x, f(x), penalty, 10**log_lam, weights=w, solver=solver)
        assert_allclose(fit.predict(NEW_X), f(NEW_X), atol=1e-9)


@settings(max_examples=15)
@given(
    seed=seeds,
    log_lam=log_lams,
    roots=st.lists(st.sampled_from([0, 1e-6, 1, -1, 1.000001, 7, -25, 90]), max_size=2),
    pair=st.sampled_from([None, (0, 1e-3), (0, 40), (-3, 6), (20, 20)]),
)
def test_random_operators_against_the_dense_solver_in_digits(seed, log_lam, roots, pair):
    operator = wb.D if pair is None else (wb.D - pair[0]) ** 2 + pair[1] ** 2
    for root in roots:
        operator = operator * (wb.D - root)
    x, y, w = draw_sample(seed, 10)
    fit = wb.fit(x, y, operator, 10**log_lam, weights=w, solver="linear")
    assert_fits_close(
        fit, wb.fit(x, y, operator, 10**log_lam, weights=w, solver="dense", digits=12)
    )


@pytest.mark.parametrize("m", [3, 4, 5])
def test_precision_rises_where_float64_fails(m):
    """One point far from a tight cluster costs float64 up to all its digits."""
    rng = np.random.default_rng(m)
    x, y = np.append(rng.random(11) * 1e-7, 0.9), rng.normal(size=12)
    for lam in (1e-20, 10.0 ** (-8 * (2 * m - 1))):
        exact = wb.fit(x, y, f"D^{m}", lam, digits="exact")
        assert_fits_close(wb.fit(x, y, f"D^{m}", lam), exact, x[:3] * 1.01, 1e-9)


@pytest.mark.parametrize("period", [None, 1])
@pytest.mark.parametrize("m", [1, 2])
@given(seed=seeds, log_lam=st.floats(-50, 10))
def test_low_orders_need_no_perturbation_check(m, period, seed, log_lam):
    """Low orders are solved once, so this checks extreme designs, weights and λ."""
    rng = np.random.default_rng(seed)
    x = rng.choice([-0.5, 0, 0.3], 14) + 10 ** rng.uniform(-14, 0, 14)
    given = x, rng.normal(size=14), f"D^{m}", 10**log_lam
    options = {"weights": 10 ** rng.uniform(-8, 8, 14), "period": period}
    assert_fits_close(
        wb.fit(*given, **options), wb.fit(*given, **options, digits=15), tolerance=1e-10
    )


def build_mixed_observations(x):
    x = np.sort(x)
    spans = wb.mean(x[:4], x[1:5] + 0.01), wb.integral(x[7], x[9] + 0.01)
    return wb.stack(wb.value(x[5:13]), *spans, wb.derivative(x[13:]))


@pytest.mark.parametrize("penalty", ["D^2", "D^2 + 4", "(x + 1)*D^2 + D"])
@pytest.mark.parametrize("kind", ["functionals", "rows", "continuous", "covariates", "periodic"])
def test_the_solvers_agree_on_the_whole_model(penalty, kind):
    if kind == "periodic" and "x" in penalty:
        penalty = "D^2 + 4*pi^2"
    x, y, w = draw_sample(11)
    x[:3] += 0.01
    options = {
        "functionals": {"x": build_mixed_observations(x), "covariates": y[::-1]},
        "rows": {"x": np.sort(x), "noise": wb.AR1(-0.4), "y": np.where(w > 7, np.nan, y)},
        "continuous": {"x": 10 * x, "noise": wb.AR1(0.3, continuous=True)},
        "covariates": {"covariates": np.c_[x**4, w]},
        "periodic": {"x": 3 * x - 1, "period": 1, "covariates": w},
    }[kind]
    given = {"x": x, "y": y, "penalty": penalty, "weights": w} | options
    targets = wb.stack(wb.value(NEW_X), wb.derivative(0.4), wb.integral([0, 0.2], [0.5, 0.9]))
    linear, dense = (wb.fit(**given, lam=1e-3, solver=name) for name in ("linear", "dense"))
    assert_fits_close(linear, dense, targets)
    assert_allclose(*(fit.predict(NEW_X, part="fixed") for fit in (linear, dense)), atol=1e-8)
    assert_allclose(linear.leverage, dense.leverage, atol=1e-9)
    assert_allclose(linear.covariance(NEW_X), dense.covariance(NEW_X), rtol=1e-7, atol=1e-10)
    for lam in ("gml", "gcv"):
        linear, dense = (wb.fit(**given, lam=lam, solver=name) for name in ("linear", "dense"))
        assert_allclose([linear.df, linear.sigma], [dense.df, dense.sigma], rtol=1e-6, atol=1e-9)
