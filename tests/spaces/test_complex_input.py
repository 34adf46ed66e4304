"""Inner products are real: complex input is rejected, and assumed realness is reported."""

import numpy as np
import pytest
import sympy
from sympy import Abs, Heaviside, I, Identity, Integral, Matrix, MatrixSymbol, exp, sqrt

import workbench as wb
from workbench import D, x

u, w = sympy.symbols("u w", real=True)
COMPLEX, IMAGINARY = sympy.Symbol("z", complex=True), sympy.Symbol("z", imaginary=True)
UNTYPED = sympy.Symbol("z")
UNIT_L2 = wb.L2(0, 1)
X, y, c = MatrixSymbol("X", 3, 2), MatrixSymbol("y", 3, 1), MatrixSymbol("c", 2, 1)
SQUARED_RESIDUAL = (y - X * c).T * (y - X * c)


def build_integral_operator(kernel, upper=1):
    return lambda f: Integral(kernel * f.subs(x, u), (u, 0, upper))


ENTRY_POINTS = {
    "matrix": lambda z: wb.adjoint(Matrix([[z]]), 1, 1),
    "matrix symbol": lambda z: wb.adjoint(z * X, 2, 3),
    "multiplier": lambda z: wb.adjoint(z, UNIT_L2, UNIT_L2),
    "differential operator": lambda z: wb.adjoint(z * D, UNIT_L2, UNIT_L2),
    "integral operator": lambda z: wb.adjoint(
        build_integral_operator(exp(z * x * u)), UNIT_L2, UNIT_L2
    ),
    "functional": lambda z: wb.adjoint(wb.integral(0, 1, weight=z * x), UNIT_L2, 1),
    "synthesis": lambda z: wb.adjoint(lambda f: f[0] * z * x, 1, UNIT_L2),
    "L2 weight": lambda z: wb.L2(0, 1, weight=2 + z * x),
    "L2 end": lambda z: wb.L2(0, 2 + z),
    "L2 condition": lambda z: wb.L2(conditions=[wb.value(0) + wb.value(1) * z]),
    "covariance": lambda z: wb.Vectors(Matrix([[2, z], [z, 2]])),
    "criterion": lambda z: wb.normal_equations(SQUARED_RESIDUAL + z * c.T * c, [c]),
    "coefficient": lambda z: wb.derive(D + z * w),
    "penalty weight": lambda z: wb.derive("D", weight=2 + z * x),
    "side condition": lambda z: wb.derive("D", conditions=[wb.value(0) + wb.value(1) * z]),
}


@pytest.mark.parametrize("value", [I, sympy.cbrt(-1), COMPLEX, IMAGINARY], ids=sympy.srepr)
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_complex_values_are_rejected(name, value):
    with pytest.raises(wb.WorkbenchError, match="must be real"):
        ENTRY_POINTS[name](value)


@pytest.mark.parametrize(
    "operator", ["sqrt(x - 1/2)", "asin(2*x)", build_integral_operator(sqrt(x - u))]
)
def test_formulas_that_are_complex_on_part_of_the_domain_are_rejected(operator):
    with pytest.raises(wb.WorkbenchError, match="must be real"):
        wb.adjoint(operator, UNIT_L2, UNIT_L2)


def test_formulas_that_are_real_where_they_are_evaluated_are_accepted():
    assert wb.adjoint("sqrt(x)", UNIT_L2, UNIT_L2)(x) == x * sqrt(x)
    for operator in (sqrt(x - u), x), (Heaviside(x - u) * sqrt(x - u), 1):
        image = wb.adjoint(build_integral_operator(*operator), UNIT_L2, UNIT_L2)(1)
        assert float(image.subs(x, 0).evalf(8)) == pytest.approx(2 / 3)


def test_verdicts_list_what_is_assumed_real():
    assert {"z is real", "X is real"} <= set(wb.adjoint(UNTYPED * X, 2, 3).verify().assumptions)
    assert "sqrt(w) is real" in wb.adjoint(Matrix([[sqrt(w)]]), 1, 1).verify().assumptions
    assert "sqrt(w) is real" in wb.derive(D + sqrt(w)).verify().assumptions


def test_normal_equations_are_not_refuted_at_complex_parameters():
    equations = wb.normal_equations(SQUARED_RESIDUAL + UNTYPED**2 * c.T * c, [c])
    verdict = equations.verify({c: (X.T * X + Abs(UNTYPED) ** 2 * Identity(2)).I * X.T * y})
    assert verdict.status == "proved"
    assert "z is real" in verdict.assumptions


def test_the_float64_solver_rejects_values_that_make_a_coefficient_complex():
    solve = wb.normal_equations(SQUARED_RESIDUAL + sqrt(w) * c.T * c, [c]).lambdify()
    with pytest.raises(wb.WorkbenchError, match="not real"):
        solve(X=np.eye(3, 2), y=[1, 2, 3], w=-1)
