from fractions import Fraction
from math import factorial

import numpy as np
import pytest
import sympy
from sympy import MatrixSymbol, Q

import workbench as wb

n, p, q = sympy.symbols("n p q", integer=True, positive=True)
alpha = sympy.Symbol("alpha", positive=True)
S, R, T = MatrixSymbol("S", n, n), MatrixSymbol("R", n, n), MatrixSymbol("T", n, p)
Z, W = MatrixSymbol("Z", n, q), MatrixSymbol("W", q, q)
y, c, d, u = (MatrixSymbol(name, rows, 1) for name, rows in zip("ycdu", (n, n, p, q), strict=True))


@pytest.fixture(scope="module", name="spline_equations")
def derive_spline_equations():
    r = y - T * d - S * c
    criterion = r.T * R.I * r + alpha * c.T * S * c
    return wb.normal_equations(criterion, [c, d], [Q.symmetric(S), Q.symmetric(R)])


def build_kimeldorf_wahba_solution(alpha):
    M = S + alpha * R
    return {c: M.I * (y - T * d), d: (T.T * M.I * T).I * T.T * M.I * y}


def test_the_kimeldorf_wahba_formulas_are_stationary(spline_equations):
    assert spline_equations.verify(build_kimeldorf_wahba_solution(alpha)).status == "proved"
    assert spline_equations.verify(build_kimeldorf_wahba_solution(1 / alpha)).status == "refuted"


def test_hendersons_equations_are_derived():
    r = y - T * d - Z * u
    criterion = r.T * R.I * r + alpha * u.T * W.I * u
    derived = wb.normal_equations(criterion, [d, u], [Q.symmetric(R), Q.symmetric(W)])
    assert derived.matrix.blocks.tolist() == [
        [T.T * R.I * T, T.T * R.I * Z],
        [Z.T * R.I * T, alpha * W.I + Z.T * R.I * Z],
    ]
    assert list(derived.rhs.blocks) == [T.T * R.I * y, Z.T * R.I * y]


def test_symmetry_is_not_assumed():
    derived = wb.normal_equations(sympy.Trace(S * c * c.T) - 2 * sympy.Trace(y.T * c), c)
    assert derived.verify({c: 2 * (S + S.T).I * y})
    assert derived.verify({c: S.I * y}).status == "refuted"
    assert repr(derived) == "((1/2)*S + (1/2)*S.T)*c = y"


def build_knowns(x, m, alpha, covariance):
    """The spline of order m from its Taylor kernel, integrated here and not by the package."""
    s, t, v = sympy.symbols("s t v")
    kernel = sympy.integrate(((s - v) * (t - v)) ** (m - 1), (v, 0, s)) / factorial(m - 1) ** 2
    kernel = sympy.Poly(kernel, s, t)
    gram = [[kernel(*sorted((a, b))) for b in x] for a in x]
    return {"S": gram, "T": [[a**k for k in range(m)] for a in x], "R": covariance, "alpha": alpha}


X = [Fraction(k, 16) for k in (9, 0, 3, 16, 5, 5, 12, 1, 14, 7)]
Y = np.random.default_rng(4).integers(-20, 20, len(X)) / 8
WEIGHTS = np.array([1, 2, 4, 1, 8, 1, 0.5, 2, 1, 4])
LAGS = abs(np.subtract.outer(range(len(X)), range(len(X))))
NOISE_MODELS = {
    "plain": ({}, np.eye(len(X))),
    "weights": ({"weights": WEIGHTS}, np.diag(1 / WEIGHTS)),
    "correlated": ({"noise": 0.5**LAGS}, 0.5**LAGS),
}


@pytest.mark.parametrize(
    ("solver", "m", "noise_model"),
    [("linear", 2, "plain"), ("linear", 2, "weights"), ("linear", 3, "weights")]
    + [("dense", m, noise_model) for m, noise_model in zip((1, 2, 3), NOISE_MODELS, strict=True)],
)
def test_the_fast_solvers_agree_with_the_derived_equations(
    spline_equations, solver, m, noise_model
):
    lam, (options, covariance) = 2.0**-12, NOISE_MODELS[noise_model]
    values = build_knowns(X, m, len(X) * lam, covariance)
    fit = wb.fit(np.array(X, float), Y, penalty=f"D^{m}", lam=lam, solver=solver, **options)
    for solve, tolerance in (spline_equations.solve, 1e-11), (spline_equations.lambdify(), 1e-7):
        kernel_part, null_part = solve(y=Y, **values)
        fitted = np.array(values["S"]) @ kernel_part + np.array(values["T"]) @ null_part
        np.testing.assert_allclose(fit.fitted, fitted.astype(float), rtol=0, atol=tolerance)


def test_an_identity_block_takes_its_size_from_the_data():
    ridge = wb.normal_equations((y - T * d).T * (y - T * d) + alpha * d.T * d, d)
    values = {"T": [[1, 0], [0, 2], [0, 0]], "y": [1, 1, 1], "alpha": 1}
    assert list(ridge.solve(**values)[0]) == [Fraction(1, 2), Fraction(2, 5)]
    np.testing.assert_allclose(ridge.lambdify()(**values)[0], [0.5, 0.4])
    with pytest.raises(wb.WorkbenchError, match="shapes do not fit"):
        ridge.solve(**values | {"y": [1, 1]})
    with pytest.raises(wb.WorkbenchError, match="a value to each"):
        ridge.solve(y=[1])


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        (c.T * c * c.T * c, "sum of forms"),
        (c.T * (S + c * c.T).I * c, "sum of forms"),
        (sympy.log(sympy.Trace(c.T * c)), "sum of forms"),
        (S * c, "1 × 1"),
        (y.T * y, "column vectors"),
    ],
)
def test_invalid_criteria_are_rejected(criterion, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.normal_equations(criterion, c)


def test_the_float64_solver_is_invariant_to_column_scale():
    design, response = sympy.MatrixSymbol("X", 3, 2), sympy.MatrixSymbol("y", 3, 1)
    slope, offset = sympy.MatrixSymbol("c", 2, 1), sympy.MatrixSymbol("b", 2, 1)
    residual = response - design * slope
    solve = wb.normal_equations(residual.T * residual + offset.T * slope, [slope]).lambdify()
    actual = solve(X=[[1, 0], [1, 1e9], [1, 2e9]], y=[1, 2, 3], b=[0, 0])[0]
    np.testing.assert_allclose(actual, [1, 1e-9], rtol=1e-12)
    # With rank 1, the minimum-norm solution of c₀ + 2c₁ = 5.
    np.testing.assert_allclose(solve(X=[[1, 2]] * 3, y=[5] * 3, b=[0, 0])[0], [1, 2], rtol=1e-12)
    with pytest.raises(wb.WorkbenchError, match="no stationary point"):
        solve(X=[[1, 2]] * 3, y=[5] * 3, b=[1, 0])
