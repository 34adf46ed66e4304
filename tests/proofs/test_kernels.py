import pytest
import sympy
from sympy import Abs, Eq, Heaviside, Max, Min, Piecewise, Rational, bernoulli, factorial, sin
from sympy.stats import Expectation, Normal

import workbench as wb
from workbench import s, t, x

CUBIC = s**2 * (3 * t - s) / 6
HALF = Rational(1, 2)


def compute_scaled_bernoulli(n, z):
    return bernoulli(n, z) / factorial(n)


def build_bernoulli_kernel(m):
    return compute_scaled_bernoulli(m, s) * compute_scaled_bernoulli(m, t) + (-1) ** (
        m - 1
    ) * compute_scaled_bernoulli(2 * m, s - t + 1)


@pytest.mark.parametrize("m", range(1, 9))
def test_the_bernoulli_kernels(m):
    verdict = wb.check_kernel(build_bernoulli_kernel(m), f"D^{m}", conditions="bernoulli")
    assert verdict.status == "proved"
    assert f"m = {m}" in verdict.scope
    assert "norm identity" in verdict.steps[-1]
    assert wb.check_kernel(
        build_bernoulli_kernel(m) - compute_scaled_bernoulli(m, s) * compute_scaled_bernoulli(m, t),
        wb.D**m,
        conditions="periodic",
    )


@pytest.mark.parametrize(
    "kernel",
    [
        "s^2*t/2 - s^3/6",
        sympy.Integral((s - x) * (t - x), (x, 0, Min(s, t))),
        CUBIC * Abs(s + 1) * Abs(t - 2) / ((s + 1) * (2 - t)),
        "min(s, t)^2*(3*max(s, t) - min(s, t))/6",
        sympy.Symbol("s") ** 2 * sympy.Symbol("t", positive=True) / 2 - s**3 / 6,
        0.5 * s**2 * t - s**3 / 6,
        Min(s, t) ** 2 * (3 * Max(s, t) - Min(s, t)) / 6,
        (Abs(s - t) ** 3 - (s + t) ** 3) / 12 + s * t * (s + t) / 2,
        Piecewise((CUBIC, s < t), (t**2 * (3 * s - t) / 6, True)),
        CUBIC * (sin(s) ** 2 + sympy.cos(s) ** 2),
    ],
)
def test_equivalent_formulas_are_proved(kernel):
    assert wb.check_kernel(kernel, "D^2").status == "proved"


@pytest.mark.parametrize(
    ("kernel", "conditions", "message"),
    [
        (2 * CUBIC, "initial", "jump at s = t"),
        (0 * CUBIC, "initial", "jump at s = t"),
        (CUBIC + 1, "initial", "side condition f(0) = 0"),
        (CUBIC + s**2 * t**2, "initial", "boundary term"),
        (CUBIC + s**2 * t**2 / 10**40, "initial", "boundary term"),
        (CUBIC + (s * t * (1 - s) * (1 - t)) ** 4, "initial", "L*(p·LK)"),
        (CUBIC + s**2 * (t - s), "initial", "derivative 1 of K(·, t) jumps"),
        (build_bernoulli_kernel(2), "initial", "side condition"),
        (build_bernoulli_kernel(2), "periodic", "side condition"),
        (
            build_bernoulli_kernel(2)
            - compute_scaled_bernoulli(2, s) * compute_scaled_bernoulli(2, t),
            "bernoulli",
            "boundary term",
        ),
        (
            compute_scaled_bernoulli(2, s) * compute_scaled_bernoulli(2, t)
            + compute_scaled_bernoulli(4, t - s),
            "bernoulli",
            "jump at s = t",
        ),
        (Piecewise((CUBIC, s < t), (7, True)), "initial", "not continuous"),
        (Piecewise((7, Eq(t, HALF)), (CUBIC, True)), "initial", "not continuous"),
        (CUBIC + Heaviside(s - HALF) * (s - HALF) ** 9 * (t - HALF) ** 9, "initial", "L*(p·LK)"),
    ],
)
def test_wrong_kernels_are_refuted(kernel, conditions, message):
    verdict = wb.check_kernel(kernel, "D^2", conditions=conditions)
    assert verdict.status == "refuted"
    assert message in verdict.steps[0]
    assert 0 <= verdict.counterexample[t] <= 1


@pytest.mark.parametrize("kernel", [2 * CUBIC, CUBIC + s**2 * t**2])
def test_the_counterexample_is_not_reproduced(kernel):
    example = wb.check_kernel(kernel, "D^2").counterexample
    f, at = example[sympy.Function("f")(x)].subs(x, s), example[t]
    assert f.subs(s, 0) == f.diff(s).subs(s, 0) == 0
    branches = (kernel, 0, at), (kernel.xreplace({s: t, t: s}), at, 1)
    products = ((b.subs(t, at).diff(s, 2) * f.diff(s, 2), ends) for b, *ends in branches)
    assert sum(sympy.integrate(g, (s, *ends)) for g, ends in products) != f.subs(s, at)


def test_a_kernel_that_is_right_for_one_parameter_value_is_refuted():
    kernel = wb.derive("D^2 + 1").kernel
    verdict = wb.check_kernel(kernel, "D^2 + w^2")
    assert verdict.status == "refuted"
    assert abs(next(v for name, v in verdict.counterexample.items() if str(name) == "w")) != 1


def test_a_kernel_that_is_right_for_positive_parameters_is_refuted():
    w = sympy.Symbol("w", real=True)
    assert wb.check_kernel(wb.derive("D + w").kernel.subs(w, Abs(w)), "D + w").status == "refuted"


def test_error_on_one_line_is_located():
    verdict = wb.check_kernel(Piecewise((7, Eq(t, HALF)), (CUBIC, True)), "D^2")
    assert verdict.counterexample[t] == HALF


def test_the_fractional_part_of_the_lag():
    assert wb.check_kernel(
        -compute_scaled_bernoulli(4, sympy.frac(s - t)), "D^2", conditions="periodic"
    )
    assert wb.check_kernel(
        -8 * compute_scaled_bernoulli(4, (s - t) % 2 / 2), "D^2", (0, 2), "periodic"
    )
    assert not wb.check_kernel(
        -compute_scaled_bernoulli(4, sympy.frac(s - t)), "D^2", (0, 2), "periodic"
    )


def test_the_other_branch_is_refuted_with_a_hint():
    verdict = wb.check_kernel("t^2*(3*s - t)/6", "D^2")
    assert verdict.status == "refuted"
    assert "swapped" in verdict.steps[-1]


def test_kernel_depends_on_weight():
    assert wb.check_kernel(CUBIC / 2, "D^2", weight=2)
    assert wb.check_kernel(CUBIC, "D^2", weight=2).status == "refuted"


def build_step_function(z):
    """0 for z < 0 and 1 for z > 0, though its derivative is 0 wherever it is defined."""
    return (sympy.atan(z) + sympy.atan(1 / z)) / sympy.pi + HALF


@pytest.mark.parametrize(
    "kernel",
    [
        CUBIC + build_step_function(s - HALF) * build_step_function(t - HALF),
        CUBIC + sympy.floor(2 * s),
        CUBIC + s ** (10**9),
        sympy.Sum(sin(x * s) * sin(x * t) / x**4, (x, 1, sympy.oo)),
        CUBIC * (s - HALF) ** 2 / sympy.expand((s - HALF) ** 2),
        CUBIC + sympy.Function("g")(s),
        CUBIC + 1 / (sin(1) ** 2 + sympy.cos(1) ** 2 - 1) * (sin(s) ** 2 + sympy.cos(s) ** 2 - 1),
        Piecewise((CUBIC, s + t < 1), (0, True)),
        Piecewise((CUBIC, s < t)),
        Piecewise((CUBIC, sympy.Symbol("w") > 0), (0, True)),
        s**2 * t / 2 - s**3 * (1 / 6),
    ],
)
def test_formulas_with_hidden_singularities_are_not_proved(kernel):
    assert wb.check_kernel(kernel, "D^2").status != "proved"


def test_assumptions_are_recorded():
    verdict = wb.derive("(x + c)*D + w", domain=(0, "L")).verify()
    assert verdict.status == "proved"
    assert {"0 < L", "c + x ≠ 0 for x in [0, L]", "c ≠ 0"} <= set(verdict.assumptions)


def test_unsatisfiable_assumptions_give_no_proof():
    assert wb.check_kernel("s/(sin(w) - 2)", "D", weight="sin(w) - 2").status == "undecided"
    assert wb.check_kernel("s/(w - 500)", "D", weight="w - 500")


def test_a_counterexample_respects_the_assumptions_on_symbols():
    a = sympy.Symbol("a", positive=True)
    assert wb.check_kernel(s * build_step_function(a), "D").status == "undecided"
    assert wb.check_kernel(s * a, "D").counterexample[sympy.Symbol("a", real=True)] > 0


def test_underdetermined_conditions_are_rejected():
    with pytest.raises(wb.WorkbenchError, match="do not determine"):
        wb.check_kernel(CUBIC, "D^2", conditions=[wb.derivative(0), wb.derivative(1)])


@pytest.mark.parametrize(
    ("kernel", "penalty"),
    [
        (Min(s, t) ** 2 * (3 * t - Min(s, t)) / 6, "D^2"),
        (s**2 * (3 * Max(s, t) - s) / 6, "D^2"),
        (Piecewise((s, s <= t), (0, True)), "D"),
        (t - Abs(s - t), "D"),
        (s + (s - t) * Heaviside(s - t), "D"),
        (s + (s - t) * (1 + sympy.sign(s - t)), "D"),
        (Min(s, t) + Piecewise((1, (s > t) & (t > HALF)), (0, True)), "D"),
        (Min(s, t) + Piecewise((1, (s > t) & Eq(t, HALF)), (0, True)), "D"),
        # Wrong only at s = 1 and t = 0, where frac(s - t) is 0.
        (t + (sympy.frac(s - t) - s + t) * (s - t), "D"),
    ],
    ids=str,
)
def test_asymmetric_formulas_are_refuted_at_a_point_with_s_above_t(kernel, penalty):
    verdict = wb.check_kernel(kernel, penalty)
    assert verdict.status == "refuted"
    row, column = verdict.counterexample[s], verdict.counterexample[t]
    assert 0 <= column < row <= 1
    assert kernel.subs({s: row, t: column}) != kernel.subs({s: column, t: row})


def test_the_diagonal_is_checked():
    def build_kernel(at_zero):
        return s * Heaviside(t - s, at_zero) + t * Heaviside(s - t, at_zero)

    assert wb.check_kernel(build_kernel(HALF), "D")
    counterexample = wb.check_kernel(build_kernel(1), "D").counterexample
    assert counterexample[s] == counterexample[t]


def test_the_scope_names_the_checked_branches():
    assert "for s ≤ t" in wb.check_kernel(s, "D").scope
    assert "for s ≤ t" in wb.check_kernel(t, "D").scope
    assert "for all s and t" in wb.check_kernel("min(s, t)", "D").scope
    assert wb.check_kernel(Piecewise((s, s <= t)), "D").status == "undecided"


@pytest.mark.parametrize(
    "node",
    [
        Normal("Z", 0, 1),
        Expectation(Normal("Z", 0, 1) ** 2),
        sympy.Trace(sympy.MatrixSymbol("A", 2, 2)),
        sympy.MatrixSymbol("A", 2, 2)[0, 0],
        sympy.IndexedBase("a")[0],
        sympy.Function("g")(1),
        sympy.Function("sin")(1),
        sympy.Limit(sin(1 / x), x, 0),
        sympy.Product(x, (x, 1, 1)),
        sympy.Integral(sympy.Symbol("u")),
        sympy.AccumBounds(0, 1),
        sympy.Symbol("A", commutative=False),
    ],
    ids=str,
)
def test_nodes_outside_the_allow_list_are_undecided(node):
    for kernel in s * node, s + node * (sin(s) ** 2 + sympy.cos(s) ** 2 - 1):
        verdict = wb.check_kernel(kernel, "D")
        assert verdict.status == "undecided"
        assert "does not support" in verdict.steps[0]


def test_a_difference_of_divergent_integrals_is_undecided():
    first, second = (sympy.Integral(x**-2, (x, -1, end)) for end in (s, 1))
    assert wb.check_kernel(first - second, "D", (1, 2), weight=x**2).status == "undecided"


def test_counterexamples_satisfy_assumptions_of_every_input():
    a, real_a = sympy.Symbol("a", negative=True), sympy.Symbol("a", real=True)
    assert wb.check_kernel(s * a, "D").counterexample[real_a] < 0
    assert wb.check_kernel("s - a", "D", (a, a + 1), weight=2).counterexample[real_a] < 0
    assert wb.check_kernel("s + abs(a)", "D", (a, 0)).status != "refuted"
    # The formula is right for a > 0, and the coefficient is not real for a < 0.
    kernel = "(exp(sqrt(a)*(s - t)) - exp(-sqrt(a)*(s + t)))/(2*sqrt(abs(a)))"
    assert wb.check_kernel(kernel, "D + sqrt(a)").status != "refuted"


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        ("10*s", {"penalty": "D", "weight": 0.1}),
        ("s - 1/3", {"penalty": "D", "domain": (1 / 3, 1)}),
        ("100*s", {"penalty": 0.1 * wb.D}),
    ],
)
def test_float_rounding_does_not_refute(kernel, arguments):
    assert wb.check_kernel(kernel, **arguments).status == "undecided"
    assert wb.check_kernel(f"2*({kernel})", **arguments).status == "refuted"
