import pickle

import numpy as np
import pytest
import sympy
from sympy import cos, exp, log, pi, sin

import workbench as wb
from workbench import D, s, t, x

w = sympy.Symbol("w", real=True)


def are_equivalent(a, b):
    return sympy.simplify((a - b).rewrite(exp)) == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("D",), s),
        (("D^2", (2, 5)), (s - 2) ** 2 * (3 * t - s - 4) / 6),
        (("D", (0, 1), [wb.value(1)]), 1 - t),
        (("D^2", (0, 1), "f(0), f(1)"), s * (1 - t) * (2 * t - s**2 - t**2) / 6),
        (("D", (0, 1), "periodic"), ((t - s) ** 2 - (t - s)) / 2 + sympy.Rational(1, 12)),
        (("D + w",), (exp(w * (s - t)) - exp(-w * (s + t))) / (2 * w)),
        (("D", (1, 2), "initial", "x"), log(s)),
        (("D + tan(x)",), sin(s) * cos(t)),
    ],
    ids=str,
)
def test_known_kernels(arguments, expected):
    assert are_equivalent(wb.derive(*arguments).kernel, expected)


def test_the_resonant_periodic_kernel():
    space = wb.derive("D^2 + 4*pi^2", conditions="periodic")
    assert space.null_basis == (cos(2 * pi * x), sin(2 * pi * x))
    assert are_equivalent(
        space.kernel.subs({s: 0, t: 0}), (pi**2 / 6 - sympy.Rational(3, 8)) / (16 * pi**4)
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ("D^2*(D^2 + w^2)", (0, 1), "bernoulli"),
        ("D*(D^2 + w^2)*(D^2 + 4*w^2)",),
        ("(D^2 + w^2)^3", ("a", "b")),
        ("D^2 + 2*z*w*D + w^2",),
        ("D^4 + k",),
        ("D^4 - w^4", (0, 1), "f(0), f'(0), f(1), f'(1)"),
        ("(D - sqrt(2))^2*(D + 1)",),
        ("lambda*D^2 + gamma*D + E*N*S",),
        ("(D - 0.1)*(D^2 + 2.3*D + 7.7)", (0.5, 2), "bernoulli"),
        ("D*(D^2 + (2*pi/T)^2)", (0, "T"), "periodic"),
        ("D^2 + pi^2", (0, 1), "f(0), f(1/5)"),
        ("(D + 1)*(D^2 + 1e-3)", (0, 2), "f(0), f(2), f'(0)"),
        ("D^2 - x",),
        ("D", (1, 2), "periodic", "2^x"),
        ("D^2", (1, 2), "bernoulli", "sqrt(1 + x)"),
        ("x*D^2 - (x + 1)*D + 1", (1, 2)),
        ("D^2", (0, 1), [wb.integral(0, "1/2"), wb.integral(1, "1/2", weight=x)]),
        ("D^2", (0, 1), "f(0) - c*f'(0), f(1) + integral(0, 1, exp(x))"),
        ("x*D^2 + D", (1, 2), "bernoulli"),
        ("D*x*D", (-2, -1)),
        ("x^2*D^2 + x*D - r^2", (1, 2)),
        ("x^3*D^3 + x*D - 1", (1, 3)),
        ("(1 + x)^2*D^2 - 2",),
        ("D^2", (1, 4), "initial", "x^p"),
        ("D^2", (0, 1), "periodic", "1/(2 + cos(2*pi*x))"),
        ("D", (0, 1), "periodic", "2 + cos(2*pi*x)"),
    ],
    ids=str,
)
def test_derived_kernels_are_real_and_proved(arguments):
    space = wb.derive(*arguments)
    assert not sympy.Tuple(space.kernel, *space.null_basis).has(sympy.I)
    assert space.verify().status == "proved"


def test_roots_without_a_closed_form():
    space = wb.derive("D^5 - D + 1")
    assert space.verify()
    values = np.array([[complex(f.subs(x, p).evalf()) for p in range(5)] for f in space.null_basis])
    assert abs(values.imag).max() < 1e-12
    assert np.linalg.matrix_rank(values.real) == 5


def test_the_dual_basis_is_dual():
    space = wb.derive("D^2 + 1", conditions="bernoulli")
    matrix = sympy.Matrix([[c(f).doit() for f in space.dual_basis] for c in space.conditions])
    assert sympy.simplify(matrix) == sympy.eye(2)


def test_degenerate_values_are_named_and_give_limits():
    space = wb.derive("(D - a)*(D - b)")
    assert {str(e.lhs) for e in space.degenerate} == {"a", "b", "a + b", "a - b"}
    assert space.at({"a": 0}).at({"b": 0}).kernel == wb.derive("D^2").kernel
    weighted = wb.derive("D", (1, 2), weight="x^p")
    assert [str(e.lhs) for e in weighted.degenerate] == ["p - 1"]
    assert weighted.at({"p": 1}).kernel == log(s)


def test_degenerate_values_of_roots_without_a_closed_form():
    actual = {str(e.lhs) for e in wb.derive("D^3 + a*D + b").degenerate}
    assert actual == {"b", "4*a**3 + 27*b**2"}


def test_degenerate_values_stay_in_the_roots_if_their_product_is_too_large(monkeypatch):
    space = wb.derive("D^3 + c*D + 1")
    monkeypatch.setattr("workbench.symbolic.rational_functions.MAX_TERMS", 3)
    assert len(space.degenerate) == 9  # three roots, and their sums and differences in pairs


def test_high_powers_are_not_factored():
    rate = sympy.sympify("a**120 - b**120*c**120 + e**120*f**120")
    space = wb.derive(D + rate)
    assert space.gram([1], params=dict.fromkeys("abcef", 1))[0, 0] == pytest.approx(
        (1 - np.exp(-2)) / 2
    )


def test_timeout_covers_the_whole_derivation(monkeypatch):
    monkeypatch.setattr("workbench.spaces.derivation.DERIVATION_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(wb.WorkbenchError, match="seconds"):
        wb.derive("D^5 - D + 1", conditions="bernoulli")
    with pytest.raises(wb.WorkbenchError, match="seconds"):
        wb.annihilator([1 / (x**2 + k) for k in range(1, 30)])


def test_explicit_null_basis_is_used():
    legendre = "(1 - x^2)*D^2 - 2*x*D + 2"
    space = wb.derive(legendre, (-0.5, 0.5), null_basis=["x", "x*atanh(x) - 1"])
    assert space.verify()
    euler = wb.derive("x^2*D^2 + x*D - r^2", (1, 2), null_basis=["x^r", "x^-r"])
    assert euler.at({"r": 0}).null_basis == (1, log(x))


def test_search_timeout_error_names_null_basis(monkeypatch):
    monkeypatch.setattr("workbench.proofs.closed_forms.DSOLVE_SECONDS", 0.2)
    with pytest.raises(wb.WorkbenchError, match="null_basis"):
        wb.derive("D^2 + x*D + sin(x)")


def test_annihilator_has_the_given_null_space():
    assert wb.annihilator([1, x, sin(w * x), cos(w * x)]) == D**2 * (D**2 + w**2)
    assert wb.annihilator("exp(2*x)", "x*exp(2*x)") == (D - 2) ** 2
    assert wb.annihilator(1, log(x)) == D**2 + 1 / x * D
    space = wb.derive(wb.annihilator(x, x * log(x) ** 2), (2, 3), weight=x * log(x) ** 2)
    assert space.null_basis == (x, x * log(x) ** 2)
    assert space.verify()
    with pytest.raises(wb.WorkbenchError, match="independent"):
        wb.annihilator(1, sin(x) ** 2, cos(2 * x))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x*D^2 + D",), "leading coefficient vanishes"),
        (("(3*x - 1)^2*D",), "leading coefficient vanishes"),
        (("cos(2*x)*D",), "leading coefficient vanishes"),
        (("x*D", (0, "L")), "leading coefficient vanishes"),
        (("D + 1/(2*x - 1)",), "singular"),
        (("D + sqrt(x - 2)",), "not real"),
        (("D", (0, 1), "initial", "x - 2"), "positive"),
        (("D", (0, 1), "initial", "x - 1/2"), "weight vanishes"),
        (("sin(D)",), "not a linear"),
        (("D^33",), "32 at most"),
        (("D^7 + D + 1",), "degree 6"),
        (("D^3 + a^100*D + b^99",), "too high"),
        (("D^2 + 2^(1/9)*D + 3^(1/11)",), "too many radicals"),
        (("D^2", (0, 1), "initial", "(2 + sin(x) + cos(3*x))^60"), "too large"),
        (("D", (1, 0)), "left to right"),
        (("D", 1), "pair"),
        (("D", (0, np.inf)), "finite"),
        (("D", (0, 1), "natural"), "initial, bernoulli, periodic"),
        (("D", (0, 1), "f(0)^2"), "linear"),
        (("D", (0, 1), [0]), "functionals"),
        (("D^2", (0, 1), []), "give 2 side conditions"),
        (("D^2", (0, 1), [wb.value(0)]), "give 2 side conditions"),
        (("D^2", (0, 1), wb.value([0, 0])), "do not determine"),
        (("D^2 + pi^2", (0, 1), wb.value([0, 1])), "do not determine"),
        (("D^2 + pi^2", (0, 2), "f(1/7), f(8/7)"), "do not determine"),
        (("D^2 + 4*pi^2", (0, 1), "bernoulli"), "do not determine"),
        (("D^2", (0, 1), wb.value([0, 2])), "outside the domain"),
        (("D^2", (0, 1), "f(0), f''(1)"), "derivatives below 2"),
        (("x*D^2 + D", (1, 2), "initial", None, [1, x]), "solve"),
        (("x*D^2 + D", (1, 2), "initial", None, [1, 2]), "independent"),
        (("x*D^2 + D", (1, 2), "initial", None, [1]), "2 functions"),
    ],
    ids=str,
)
def test_invalid_specifications_are_rejected(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message) as error:
        wb.derive(*arguments)
    assert isinstance(error.value, ValueError)


@pytest.mark.parametrize("m", [0, -1, 1.5, "2", 10**9])
def test_invalid_spline_orders_are_rejected(m):
    with pytest.raises(wb.WorkbenchError, match="order"):
        wb.spline(m)


@pytest.mark.parametrize("penalty", ["D^2 + w^2", "D^3 + D + 1"])
def test_spaces_pickle_and_print(penalty):
    space = wb.derive(penalty)
    copy = pickle.loads(pickle.dumps(space))
    assert (copy.kernel, copy.penalty, copy.conditions) == (
        space.kernel,
        space.penalty,
        space.conditions,
    )
    assert copy.verify()
    assert penalty in repr(space)
    assert sympy.latex(space.kernel) in space._repr_latex_()


def test_a_space_is_a_kernel_for_scikit_learn():
    ridge = pytest.importorskip("sklearn.kernel_ridge").KernelRidge
    svm = pytest.importorskip("sklearn.svm")
    space, points = wb.spline(2), np.linspace(0, 1, 12)[:, None]
    y, gram = np.sin(6 * points[:, 0]), space.gram(points)
    fitted = ridge(alpha=1e-3, kernel=space).fit(points, y).predict(points)
    np.testing.assert_allclose(fitted, gram @ np.linalg.solve(gram + 1e-3 * np.eye(12), y))
    expected = svm.SVR(kernel="precomputed").fit(gram, y).predict(gram)
    np.testing.assert_allclose(svm.SVR(kernel=space).fit(points, y).predict(points), expected)
