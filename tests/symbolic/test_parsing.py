from fractions import Fraction

import pytest
import sympy

import workbench as wb
from workbench import D, x
from workbench.symbolic.operators import Penalty
from workbench.symbolic.parsing import convert_to_expression

w = sympy.Symbol("w", real=True)


@pytest.mark.parametrize(
    ("text", "operator"),
    [
        ("D^2*(D^2 + w^2)", D**4 + w**2 * D**2),
        ("D²(D² − w²)", D**4 - w**2 * D**2),
        ("D**2 + 0.1*D", D**2 + Fraction(1, 10) * D),
        ("D*x", x * D + 1),
        ("D*exp(x)*D", sympy.exp(x) * (D**2 + D)),
        ("-D^2/2", D**2 * Fraction(-1, 2)),
    ],
)
def test_operator_text_parses_and_round_trips(text, operator):
    assert (
        Penalty.from_input(text).operator == operator == Penalty.from_input(str(operator)).operator
    )


def test_products_compose():
    f, first, second = sympy.sin(x) / x, x * D**2 + w, sympy.exp(x) * D - x
    assert sympy.expand((first * second)(f) - first(second(f))) == 0


def test_names_that_python_and_sympy_reserve_are_parameters():
    penalty = Penalty.from_input("lambda*D + gamma + E + I + N + S")
    assert penalty.parameters == ("E", "I", "N", "S", "gamma", "lambda")


def test_floats_are_binary_and_text_is_decimal():
    assert convert_to_expression(0.1) == sympy.Rational(*(0.1).as_integer_ratio())
    assert convert_to_expression("0.1") == sympy.Rational(1, 10)


@pytest.mark.parametrize(
    "text",
    [
        *["", "3", "D +", "(D", "D.order", "print('D')", "len(D)", "D + t", "D + sqrt(-1)"],
        *["D^-1", "D^0.5", "2^D", "1/D", "exp(D)", "D/0", "D + 9^9^9^9", "D + 1e99999"],
        *["(D + a + b + c + d)^30", "D + (a + b + c)^150", "(" * 5000 + "D" + ")" * 5000],
    ],
    ids=lambda text: text[:24],
)
def test_invalid_penalty_text_is_rejected(text):
    with pytest.raises(wb.WorkbenchError):
        Penalty.from_input(text)


TEXT_ENTRY_POINTS = {
    "verify": lambda text: wb.verify(text, "x"),
    "penalty": lambda text: wb.derive(f"D + {text}"),
    "weight": lambda text: wb.derive("D", weight=text),
    "domain": lambda text: wb.derive("D", (0, text)),
    "parameter value": lambda text: wb.derive("D + w").at({"w": text}),
    "check_kernel": lambda text: wb.check_kernel(text, "D"),
    "kriging": wb.kriging,
    "deconvolve": lambda text: wb.deconvolve(list(range(32)), text),
    "adjoint": lambda text: wb.adjoint(text, wb.L2(0, 1), wb.L2(0, 1)),
}


@pytest.mark.parametrize("entry_point", TEXT_ENTRY_POINTS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("e^x", "e is a real parameter, not Euler's number"),
        ("E^(-x^2)", "E is a real parameter, not Euler's number"),
        ("oo", "oo is ambiguous"),
        ("sin^2(x)", "sin is a function"),
    ],
)
def test_ambiguous_notation_is_rejected_at_every_entry_point(entry_point, text, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        TEXT_ENTRY_POINTS[entry_point](text)


@pytest.mark.parametrize("name", ["e", "E", "i", "I", "gamma", "lambda", "S", "N", "O", "Q"])
def test_name_is_the_same_real_parameter_in_formulas_and_penalties(name):
    parameter = sympy.Symbol(name, real=True)
    assert convert_to_expression(f"{name}^2 + pi") == parameter**2 + sympy.pi
    assert Penalty.from_input(f"D + {name}^2 + pi").operator == D + parameter**2 + sympy.pi
    assert wb.verify(f"({name} + 1)^2", f"{name}^2 + 1").status == "refuted"


@pytest.mark.parametrize(
    ("lhs", "rhs", "constant"),
    [
        ("log(E)", 1, "Euler's number"),
        ("e^2", "exp(2)", "Euler's number"),
        ("exp(i*pi)", -1, "imaginary unit"),
        ("I^2*log(e)", -1, "imaginary unit"),
        ("sin(Pi)", 0, "π"),
        ("gamma", sympy.EulerGamma, "0.577"),
    ],
)
def test_claim_that_holds_for_the_constant_is_not_refuted(lhs, rhs, constant):
    with pytest.raises(wb.WorkbenchError, match=f"ambiguous name.*{constant}"):
        wb.verify(lhs, rhs)


def test_sympy_symbol_is_never_ambiguous():
    assert wb.verify(sympy.Symbol("E"), "exp(1)").status == "refuted"


@pytest.mark.parametrize(
    ("entry_point", "text"),
    [("check_kernel", "s*log(E)"), ("parameter value", "E"), ("deconvolve", "exp(-x^2)/E")],
)
def test_undeclared_ambiguous_name_is_explained(entry_point, text):
    with pytest.raises(wb.WorkbenchError, match="E is a real parameter, not Euler's number"):
        TEXT_ENTRY_POINTS[entry_point](text)
