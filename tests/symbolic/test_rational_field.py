import pytest
import sympy

from workbench import s, t, x
from workbench.symbolic.expansions import build_expansion
from workbench.symbolic.parsing import convert_to_expression
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.real_form import convert_to_real_formula

FORMULAS = [
    "sin(w*(s - t))^3/(2 + cos(w))",
    "exp(s/3 + 1)*cosh(2*t - s)/(1 + exp(1/2)) + sinh(s/7)",
    "tan(s)/(1 + sqrt(s)) + tanh(w*t)",
    "s^w*log(6*t)*cos(log(s)) + s^0.123456789",
    "sqrt(1 - w^2/4)*s/(sqrt(2) + sqrt(6) + 12^(1/6)) + (w/(1 + t))^(3/4)",
    "abs(w)*sin(pi*(s + 1/3))/(w + sqrt(w^2 + 1))",
    "(-w)^(1/3)*(-2)^(1/2) + sqrt(w*s)",
]


@pytest.mark.parametrize("w", ["7/10", "-3"])
@pytest.mark.parametrize("text", FORMULAS)
def test_calculus_agrees_with_sympy(text, w):
    formula = convert_to_expression(text)
    point = {
        s: convert_to_expression("6/5"),
        t: convert_to_expression("7/4"),
        convert_to_expression("w"): convert_to_expression(w),
    }
    expansion = build_expansion(AtomField(sympy.S.Half), formula)
    pairs = [
        (expansion, formula),
        (expansion.compute_derivative(s, 2), formula.diff(s, 2)),
        (expansion.substitute_variable(s, sympy.S(2)), formula.subs(s, 2)),
        (expansion.swap_arguments(), formula.xreplace({s: t, t: s})),
    ]
    for actual, expected in pairs:
        value = complex(expected.xreplace(point).evalf(30))
        assert complex(convert_to_real_formula(actual).xreplace(point).evalf(30)) == pytest.approx(
            value, rel=1e-14
        )


@pytest.mark.parametrize(
    ("text", "is_zero"),
    [
        ("sin(2*x) - 2*sin(x)*cos(x)", True),
        ("cosh(w)^2 - 2*cosh(w/2)^2*cosh(w) + cosh(w)", True),
        ("tan(x)*cos(x) - sin(x)", True),
        ("1/(1 + sqrt(2)) - sqrt(2) + 1", True),
        ("log(12) - log(3) - 2*log(2)", True),
        ("sqrt(w^2) - w", False),
        ("sqrt(w*x) - sqrt(w)*sqrt(x)", False),
        ("log(w^2) - 2*log(w)", False),
        ("exp(x/10^30) - 1", False),
    ],
)
def test_zero_test_accepts_only_identities(text, is_zero):
    assert (
        not build_expansion(AtomField(), convert_to_expression(text)).drop_zero_terms()
    ) == is_zero


def test_integration_splits_off_unsupported_terms():
    formula = convert_to_expression("x^3*exp(a*x)*sin(b*x + 1) + x + exp(x)*log(x)")
    integrated, remaining = build_expansion(AtomField(), formula).integrate_terms(x)
    assert convert_to_real_formula(remaining) == sympy.exp(x) * sympy.log(x)
    assert not (
        integrated.compute_derivative(x) + remaining - build_expansion(integrated.field, formula)
    ).drop_zero_terms()
