from fractions import Fraction

import kernel_reference as reference
import mpmath
import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp

import workbench as wb

POINTS = [0.0, 1e-9, 1e-3, 0.25, 0.25 + 2**-40, 0.7, 1.0]

ILL_CONDITIONED_CASES = [
    *[("D^2*(D^2 + w^2)", {"w": w}) for w in (0, 1e-30, 1e-8, 0.01, 1, 300)],
    *[("(D - a)*(D - b)", {"a": 1.5, "b": b}) for b in (1.5, 1.5 + 1e-13, -1.5, -1.5 + 1e-9, 0)],
    *[("D^2 + a*D + b", {"a": 2, "b": b}) for b in (1, 1 - 1e-15, 1 + 1e-15, 1e-20)],
    ("D^2 - w^2", {"w": 60}),
    ("D*(D - 90)", {}),
    ("(D + 120)*(D + 1/1000)", {}),
    ("(D^2 + w^2)*(D^2 + v^2)", {"w": 3, "v": 3 + 1e-12}),
    ("D^5 - D + 1", {}),
    ("D^3 + a*D + b", {"a": -3, "b": 2 + 1e-15}),
    ("D^6 + D^2 + 1", {}),
    ("3*D^4 + 5", {}),
    ("D^3 - 2", {}),
]


def get_mpmath_coefficients(space):
    with mpmath.workdps(150):
        return [mpmath.mpf(c.evalf(150)) for c in space.operator.coefficients]


@pytest.mark.parametrize(("penalty", "params"), ILL_CONDITIONED_CASES, ids=str)
def test_ill_conditioned_kernels_match_reference(penalty, params):
    space = wb.derive(penalty)
    expected, _ = reference.compute_initial_kernel(
        get_mpmath_coefficients(space.at(params)), POINTS
    )
    assert reference.compute_relative_error(space.gram(POINTS, POINTS, params), expected) < 1e-13


@pytest.mark.parametrize("seed", range(16))
def test_random_operators_match_reference(seed):
    rng = np.random.default_rng(seed)
    operator = wb.D**0
    while operator.order < 1 + seed % 4:
        rate, frequency = rng.choice([-1, 1]) * 10 ** rng.uniform(-6, 1.5, 2)
        factor = [wb.D, wb.D - rate, (wb.D - rate) ** 2 + frequency**2, wb.D**2 + frequency**2]
        operator *= factor[rng.integers(4)] ** int(rng.choice([1, 1, 1, 2]))
    points = np.sort(10 ** rng.uniform(-4, 0, 4)).tolist()
    space = wb.derive(operator)
    assert space.verify()
    expected, _ = reference.compute_initial_kernel(get_mpmath_coefficients(space), points)
    assert reference.compute_relative_error(space.gram(points), expected) < 1e-13


@pytest.mark.parametrize("w", [1e-7, 2, 80])
def test_point_conditions_match_reference(w):
    points = [0.0, 1e-6, 0.25, 0.3, 0.75 - 1e-9, 0.75, 0.9, 1.0]
    space = wb.derive("D*(D^2 - w^2)", conditions=wb.value([0.25, 0.75, 1]))
    expected = reference.compute_dirichlet_kernel(
        get_mpmath_coefficients(space.at({"w": w})), points, [2, 5, 7], 250
    )
    free = [0, 1, 3, 4, 6]
    actual = space.gram(points, params={"w": w})
    expected = np.array(expected.tolist())[np.ix_(free, free)]
    assert reference.compute_relative_error(actual[np.ix_(free, free)], expected) < 1e-13
    assert not actual[[2, 5, 7]].any()


@pytest.mark.parametrize(
    ("penalty", "params", "resonant"),
    [
        ("D^2", {}, [0]),
        ("D^2 + w^2", {"w": 3}, []),
        ("D^2 + w^2", {"w": "2*pi"}, [1]),
        ("D^2 + w^2", {"w": 0}, [0]),
        ("D*(D^2 + 16*pi^2)^2", {}, [0, 2]),
        ("(D - 40)*(D^2 + D + 1)", {}, []),
        ("D^3 + D + 1", {}, []),
    ],
    ids=str,
)
def test_periodic_kernels_are_their_fourier_series(penalty, params, resonant):
    space, points = (
        wb.derive(penalty, conditions="periodic"),
        np.array([-1.75, 0, 0.1, 0.65, 1, 3.5]),
    )
    lags = np.subtract.outer(points, points)
    expected = reference.compute_periodic_kernel(
        get_mpmath_coefficients(space.at(params)), lags, resonant
    )
    assert reference.compute_relative_error(space.gram(points, params=params), expected) < 1e-12


@pytest.mark.parametrize(
    ("penalty", "weight", "green"),
    [
        ("x*D^2 + D", 1, lambda s, u: mpmath.log(s / u)),
        ("D^2", "1 + x^2", lambda s, u: s - u),
        ("D^2", "2 + sin(x)", lambda s, u: s - u),
        ("D + x", 1, lambda s, u: mpmath.exp((u**2 - s**2) / 2)),
        ("x^2*D^2 + x*D + 1", "sqrt(x)", lambda s, u: mpmath.sin(mpmath.log(s / u)) / u),
    ],
)
def test_variable_coefficients_against_quadrature(penalty, weight, green):
    space, points = wb.derive(penalty, (1, 2), weight=weight), [1 + 1e-7, 1.5, 2]
    p = sympy.lambdify(wb.x, space.penalty.weight, "mpmath")

    def compute_entry(s, t):
        return mpmath.quad(lambda u: green(s, u) * green(t, u) / p(u), [1, min(s, t)])

    with mpmath.workdps(50):
        expected = mpmath.matrix([[compute_entry(s, t) for t in points] for s in points])
    assert space.verify()
    assert reference.compute_relative_error(space.gram(points), expected) < 1e-13


def test_integrals_that_need_many_nodes():
    period_counts = np.array([30, 1, 12])  # over each, 1/(2 + sin x) integrates to 2π/√3
    actual = wb.derive("D", (0, 200), weight="2 + sin(x)").gram(2 * np.pi * period_counts)
    np.testing.assert_allclose(
        actual, np.minimum.outer(period_counts, period_counts) * 2 * np.pi / 3**0.5, 1e-13
    )
    peak = wb.derive("D", weight="1 + a*x^2").gram([1e-7, 1], params={"a": 1e12})
    np.testing.assert_allclose(peak.diagonal(), np.arctan([0.1, 1e6]) / 1e6, 1e-13)


def test_weight_with_a_narrow_peak():
    actual = wb.derive("D", (0, 100), weight="1 + exp(-(x - 40)^2)").gram([100])[0, 0]
    # 1/(1 + e^(−x²)) = 1 − Σ (−1)^(k−1) e^(−kx²), term by term.
    assert actual == pytest.approx(100 - np.pi**0.5 * float(mpmath.altzeta(0.5)), rel=1e-13)


def test_exceeding_max_nodes_raises(monkeypatch):
    monkeypatch.setattr("workbench.symbolic.primitives.MAX_NODES", 500)
    with pytest.raises(wb.WorkbenchError, match="from 0 to 200 needs over 500 nodes"):
        wb.derive("D", (0, 200), weight="2 + sin(x)").gram([200])


@pytest.mark.parametrize(
    ("penalty", "compute_derivatives"),
    [
        ("D^2 + x", lambda u, f, df: (df, -u * f)),
        ("x^2*D^2 + x*D + x^2 - 1/9", lambda u, f, df: (df, -df / u - f + f / (9 * u**2))),
        ("x^2*D^2 + x*D - x^2 - 1", lambda u, f, df: (df, -df / u + f + f / u**2)),
    ],
    ids=["Airy", "Bessel", "modified Bessel"],
)
def test_special_functions_over_several_oscillations(penalty, compute_derivatives):
    space = wb.derive(penalty, (1, 12))
    leading = sympy.lambdify(wb.x, space.operator.coefficients[-1])

    def evaluate_lyapunov_rhs(u, flat_covariance):
        drift = np.array(compute_derivatives(u, *np.eye(2))) @ flat_covariance.reshape(2, 2)
        return (drift + drift.T + np.diag([0, leading(u) ** -2])).ravel()

    states = solve_ivp(
        evaluate_lyapunov_rhs, (1, 12), np.zeros(4), "DOP853", [5, 12], rtol=1e-13, atol=1e-15
    )
    np.testing.assert_allclose(space.gram([5, 12]).diagonal(), states.y[0], rtol=1e-11)
    assert space.verify()


def test_value_condition_gives_zeros_when_other_entries_overflow():
    actual = wb.derive("D - 1e8").gram([0, 1e-8, 0.5])
    assert not actual[0].any()
    assert (actual[1, 1], actual[2, 2]) == (pytest.approx(np.expm1(2) / 2e8, 1e-13, 0), np.inf)


@pytest.mark.parametrize("t", [None, np.linspace(0, 1, 70)], ids=["symmetric", "rectangular"])
@pytest.mark.parametrize("digits", [None, 20])
def test_matrices_are_filled_block_by_block(monkeypatch, t, digits):
    monkeypatch.setattr("workbench.symbolic.gram._ENTRYWISE_BLOCK_SIZE", 50)
    monkeypatch.setattr("workbench.symbolic.gram._PRODUCT_BLOCK_SIZE", 800)
    s = np.random.default_rng(1).random(60)
    low, high = (f.outer(s, s if t is None else t) for f in (np.minimum, np.maximum))
    actual = wb.derive("D^2").gram(s, t, digits=digits).astype(float)
    np.testing.assert_allclose(actual, low**2 * (3 * high - low) / 6, rtol=1e-13)


@pytest.mark.parametrize(
    ("penalty", "conditions"),
    [("D^2*(D^2 + 1e-6)", "bernoulli"), ("D^3 + D + 1", "initial"), ("D^2 - 900", "f(0), f(1/2)")],
)
def test_large_matrices_agree_with_single_rows(penalty, conditions):
    space, rng = wb.derive(penalty, conditions=conditions), np.random.default_rng(0)
    s, t = np.append(rng.random(90) ** 4, 0), rng.random(80)
    rows = np.vstack([space.gram(point, t) for point in s[::10]])
    np.testing.assert_allclose(space.gram(s, t)[::10], rows, rtol=2e-13)


def test_large_domain_offset_preserves_accuracy():
    start, offsets = 1.7e9, np.array([0, 2**-20, 0.5, 1])
    shifted = wb.derive("D*(D - 90)", (start, start + 1)).gram(start + offsets)
    np.testing.assert_allclose(shifted, wb.derive("D*(D - 90)").gram(offsets), rtol=2e-13)


def test_multiprecision_entries_match_reference():
    actual = wb.derive("D^2*(D^2 + w^2)").gram(POINTS[1:4], params={"w": 2**-10}, digits=50)
    expected, _ = reference.compute_initial_kernel([0, 0, 2**-20, 0, 1], POINTS[1:4])
    with mpmath.workdps(80):
        assert max(abs(actual[i, j] / expected[i, j] - 1) for i, j in np.ndindex(3, 3)) < 1e-49


def test_exact_entries():
    assert wb.derive("D^2").gram(["1/3"], [1], digits="exact")[0, 0] == Fraction(4, 81)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"s": [0.5]}, "give a value to w"),
        ({"s": [0.5], "params": {"v": 1}}, "no parameter v"),
        ({"s": [0.5, 1.5], "params": {"w": 1}}, "domain.*row 1"),
        ({"s": [np.nan], "params": {"w": 1}}, "finite"),
        ({"s": np.zeros((2, 2)), "params": {"w": 1}}, "one column"),
        ({"s": [0.5], "params": {"w": "2*pi"}}, "do not determine"),
        ({"s": [0.5], "params": {"w": 1}, "digits": -1}, "digits"),
        ({"s": [0.5], "params": {"w": 1}, "digits": True}, "digits"),
        ({"s": np.zeros(2**15 + 1), "params": {"w": 1}}, "entries at most"),
        ({"s": np.zeros(5000), "params": {"w": 1}, "digits": np.int64(50)}, "entries at most"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.derive("D^2 + w^2", conditions="bernoulli").gram(**arguments)


def test_a_float_that_rounds_below_the_left_end_is_read_as_that_end():
    actual = wb.derive("D", ("0.3", 1)).gram([0.3, 0.5])
    np.testing.assert_allclose(actual, [[0, 0], [0, 0.2]], rtol=1e-13)
