from dataclasses import replace

import numpy as np
import pytest
import sympy
from sympy import Eq, Integral, Matrix, Rational, exp

import workbench as wb
from workbench import D, x

u, w = sympy.symbols("u w", real=True)
h, k, p = sympy.symbols("h k p", cls=sympy.Function)
HALF, THIRD = Rational(1, 2), Rational(1, 3)
UNIT_L2 = wb.L2(0, 1)
R = Matrix([[2, 1], [1, 3]])
CUBIC, BROWNIAN = wb.spline(2), wb.derive("D")


def build_integral_operator(formula):
    return lambda f: Integral(formula * f.subs(x, u), (u, 0, 1))


def build_h_derivative(point):
    return h(x).diff(x).subs(x, point)


CASES = {
    "variable coefficients": (x * D**2 + exp(x) * D + w, UNIT_L2, UNIT_L2),
    "weighted": ("D^2", wb.L2(0, 1, weight=1 + x), wb.L2(0, 1, weight="exp(x)")),
    "unknown coefficient": (lambda f: (p(x) * f.diff(x)).diff(x), wb.L2("a", "b"), wb.L2("a", "b")),
    "fourth order": ("D^4", wb.L2(conditions=[wb.value([0, 1]), wb.derivative(0)]), UNIT_L2),
    "unknown kernel": (build_integral_operator(k(x, u)), UNIT_L2, UNIT_L2),
    "other interval": (build_integral_operator(k(x, u)), UNIT_L2, wb.L2(2, 5)),
    "green": (build_integral_operator(sympy.Min(x, u)), UNIT_L2, UNIT_L2),
    "volterra": (wb.integral(0, x), UNIT_L2, UNIT_L2),
    "upper integral": (wb.integral(x, 1), UNIT_L2, UNIT_L2),
    "convolution": (wb.convolution(exp(-(x**2)), at=x), UNIT_L2, UNIT_L2),
    "causal convolution": (wb.convolution(exp(-x), at=x, over=(0, x)), UNIT_L2, UNIT_L2),
    "sum": (lambda f: (D**2)(f) + build_integral_operator(x * u**2)(f), UNIT_L2, UNIT_L2),
    "product": ((wb.integral(0, x), x * D), UNIT_L2, UNIT_L2),
    "averages": (wb.mean([0, THIRD], [HALF, 1]), UNIT_L2, wb.Vectors(R)),
    "sampling": (wb.value([THIRD, HALF]), CUBIC, wb.Vectors(R)),
    "mixed functionals": ([wb.derivative(THIRD), wb.integral(0, HALF)], CUBIC, 2),
    "periodic sampling": (wb.value(THIRD), wb.spline(2, periodic=True), 1),
    "l-spline sampling": (wb.value(HALF), wb.derive("D + w"), 1),
    "embedding": (1, BROWNIAN, UNIT_L2),
    "derivative from a space": ("D", CUBIC, UNIT_L2),
    "projection": (CUBIC, CUBIC, CUBIC),
    "into a space": (lambda f: f[0] * x + f[1] * x**3, wb.Vectors(R), CUBIC),
    "numeric matrix": (np.array([[1, 2], [0, 1], [4, 0.5]]), wb.Vectors(R), 3),
}


@pytest.mark.parametrize("name", CASES)
def test_every_adjoint_proves_its_identity(name):
    assert wb.adjoint(*CASES[name]).verify().status == "proved"


@pytest.mark.parametrize(
    "name", ["weighted", "volterra", "sampling", "embedding", "numeric matrix"]
)
def test_a_wrong_adjoint_is_refuted(name):
    adjoint = wb.adjoint(*CASES[name])
    assert replace(adjoint, formula=2 * adjoint.formula).verify().status == "refuted"


def test_formal_adjoint():
    adjoint = wb.adjoint(x * D**2 + w * D, domain="L2", codomain=(0, 1))
    assert adjoint.operator == D**2 * x - w * D
    assert adjoint(x**2) == 6 * x - 2 * w * x


@pytest.mark.parametrize(
    ("operator", "conditions", "zeros"),
    [
        ("D", [wb.value(0)], [h(1)]),
        ("D", [wb.value(1) - wb.value(0)], [h(0) - h(1)]),
        ("D", [wb.value([0, 1])], []),
        ("D", "f(0) - 2*f(1)", [2 * h(0) - h(1)]),
        ("D^2", [wb.value([0, 1])], [h(0), h(1)]),
        ("D^2", [wb.value(0), wb.derivative(0)], [h(1), build_h_derivative(1)]),
        (
            "D^2 + D",
            [wb.derivative([0, 1])],
            [h(0) - build_h_derivative(0), h(1) - build_h_derivative(1)],
        ),
    ],
)
def test_adjoint_boundary_conditions(operator, conditions, zeros):
    actual = wb.adjoint(operator, wb.L2(conditions=conditions), UNIT_L2).conditions
    assert len(actual) == len(zeros)
    assert all(wb.verify(zero, given=actual) for zero in zeros)


def test_too_few_adjoint_conditions_are_refuted():
    adjoint = wb.adjoint("D^2", wb.L2(conditions=[wb.value([0, 1])]), UNIT_L2)
    assert replace(adjoint, conditions=adjoint.conditions[:1]).verify().status == "refuted"


def test_the_adjoint_of_sampling_is_the_representer():
    representer = wb.adjoint(wb.value(THIRD), BROWNIAN, 1)([1])
    assert wb.verify(representer, 1 + sympy.Min(x, THIRD))


def test_volterra_adjoint_integrates_to_right_end():
    assert wb.adjoint(wb.integral(0, x), UNIT_L2, UNIT_L2)(x).doit() == (1 - x**2) / 2


def test_the_projection_is_self_adjoint_only_in_its_own_space():
    assert sympy.expand(wb.adjoint(BROWNIAN, BROWNIAN, BROWNIAN)(3 + x**2).doit()) == x**2
    assert wb.adjoint(BROWNIAN, UNIT_L2, UNIT_L2).boundary != 0


def test_the_adjoint_in_h_r_is_not_the_l2_adjoint():
    n, m = sympy.symbols("n m", integer=True, positive=True)
    A, R, W = (sympy.MatrixSymbol(*spec) for spec in [("A", n, m), ("R", n, n), ("W", m, m)])
    weighted, plain = wb.adjoint(A, wb.Vectors(W), wb.Vectors(R)), wb.adjoint(A, wb.Vectors(W), n)
    assert weighted.matrix == W * A.T * R.I
    assert weighted.verify()
    assert wb.verify(weighted.matrix, plain.matrix * R.I)
    assert wb.verify(weighted.matrix, plain.matrix, [Eq(R.T, R)]).status == "refuted"


def test_repr_and_latex_show_formula_and_conditions():
    adjoint = wb.adjoint("D", wb.L2(conditions=[wb.value(0)]), UNIT_L2)
    assert repr(adjoint).splitlines() == [
        "A*h = -Derivative(h(x), x)",
        "boundary terms: -f(0)*h(0) + f(1)*h(1)",
        "adjoint condition: h(1) = 0",
    ]
    assert r"\frac{d}{d x}" in adjoint._repr_latex_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((wb.value(HALF), UNIT_L2, 1), "not bounded on L2"),
        ((wb.derivative(HALF, 2), CUBIC, 1), "not bounded on this space"),
        ((wb.value(2), CUBIC, 1), "outside the domain"),
        ((wb.value([0, 1]), CUBIC, 3), "3 entries"),
        ((wb.value([0, 1]), CUBIC, UNIT_L2), "must be wb.Vectors"),
        ((lambda f: f**2, UNIT_L2, UNIT_L2), "not linear"),
        ((lambda f: h(x) * f, UNIT_L2, UNIT_L2), "rename"),
        ((lambda f: f * f.T * f, 2, 2), "not linear"),
        ((wb.integral(0, 2), UNIT_L2, 1), "outside the domain"),
        ((lambda f: f + 1, UNIT_L2, UNIT_L2), "not linear"),
        ((lambda f: f + Matrix([1, 1]), 2, 2), "not linear"),
        ((Matrix([[1, 2]]), 3, 1), "shape"),
        (("D", "Sobolev", UNIT_L2), "domain must be"),
        (("D", UNIT_L2, wb.L2(0, 2)), r"codomain's interval \[0, 2\].*outside the domain's"),
        ((wb.integral(0, x), CUBIC, wb.L2(-1, 1)), "codomain's interval"),
        ((1, UNIT_L2, wb.L2(0, np.inf)), "codomain's interval"),
        (("D", wb.L2(0, 2), UNIT_L2), "ends inside the domain's"),
        (("D", 2, 2), "acts on functions"),
        (("D", wb.L2(-np.inf, np.inf), wb.L2(-np.inf, np.inf)), "finite ends"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.adjoint(*arguments)


@pytest.mark.parametrize("arguments", [(1, 0), (0, x), (0, 1, "x - 1/1000"), (0, np.inf, "x - 1")])
def test_invalid_l2_arguments_are_rejected(arguments):
    with pytest.raises(wb.WorkbenchError, match="L2"):
        wb.L2(*arguments)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((wb.value(wb.t), CUBIC, wb.Vectors(1)), {"0 <= t", "t <= 1"}),
        ((wb.value(wb.t), wb.derive("D", ("a", "b")), 1), {"a < b", "a <= t", "t <= b"}),
        ((wb.value(HALF), wb.derive("D", (0, "b")), 1), {"1/2 <= b"}),
        ((wb.integral(w, wb.t), UNIT_L2, 1), {"0 <= w", "w <= 1", "0 <= t", "t <= 1"}),
        ((wb.integral(w, x), UNIT_L2, UNIT_L2), {"0 <= w", "w <= 1"}),
        ((1, UNIT_L2, wb.L2(0, "b")), {"0 < b", "b <= 1"}),
    ],
)
def test_symbolic_points_and_limits_are_assumed_to_lie_in_the_domain(arguments, expected):
    verdict = wb.adjoint(*arguments).verify()
    assert verdict.status == "proved"
    assert expected <= set(verdict.assumptions)


def test_a_wrong_representer_is_refuted_inside_the_domain():
    adjoint = wb.adjoint(wb.value(wb.t), BROWNIAN, 1)
    assert adjoint([1]).subs({x: HALF, wb.t: THIRD}) == 1 + THIRD
    verdict = replace(adjoint, formula=2 * adjoint.formula).verify()
    assert 0 <= verdict.counterexample[wb.t] <= 1
