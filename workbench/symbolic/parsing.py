"""Users' formulas as exact SymPy expressions. Text is parsed, never evaluated as Python."""

import ast
import math
import operator
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from numbers import Number
from typing import NamedTuple

import numpy as np
import sympy

from workbench.core.errors import InputError
from workbench.core.inputs import parse_numbers
from workbench.core.types import ExactReal
from workbench.symbolic.symbols import get_real_symbol

type FormulaLike = ExactReal | sympy.Expr

MAX_CHARACTERS = 20_000
MAX_DIGITS = 1_000
MAX_POWER = 200
MAX_TERMS = 5_000
ROUNDING_BITS = 10  # the trailing bits of a float that earlier rounding may have changed

_FUNCTIONS = frozendict(
    {
        name: getattr(sympy, name)
        for names in (
            ("exp", "log", "sqrt", "cbrt", "erf", "erfc", "sign", "Abs"),
            ("sin", "cos", "tan", "cot", "sec", "csc", "asin", "acos", "atan"),
            ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        )
        for name in names
    }
    | {"ln": sympy.log, "abs": sympy.Abs}
)
_EXTREMUM_FUNCTIONS = frozendict(min=sympy.Min, max=sympy.Max)
_CONSTANTS = frozendict(pi=sympy.pi)
_NONFINITE_NAMES = frozenset({"oo", "zoo", "inf", "infinity", "nan"})
_BINARY_OPERATORS = frozendict(
    {
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.Div: operator.truediv,
    }
)
_OPERATOR_TRANSLATION = str.maketrans(
    {"^": "**", "−": "-", "·": "*", "×": "*", "π": "pi", "\n": " "}
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")
_TOKEN_PATTERN = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[^\W\d]\w*")
_IMPLICIT_PRODUCT_PATTERN = re.compile(r"(\)|\['(?:D|[\d.][^']*)'\])\s*\(")  # D(D + 1), D^2(D + 1)


class ConstantReading(NamedTuple):
    """The constant that a name means in other notations, and how to write that constant."""

    value: sympy.Expr
    description: str
    spelling: str


CONSTANT_READINGS = frozendict(
    {
        name: reading
        for names, reading in (
            (
                "e E",
                ConstantReading(sympy.E, "Euler's number", "exp(1), and exp(x) for its powers"),
            ),
            ("i I j", ConstantReading(sympy.I, "the imaginary unit", "sqrt(-1)")),
            ("Pi PI", ConstantReading(sympy.pi, "π", "pi")),
            (
                "gamma γ EulerGamma",
                ConstantReading(sympy.EulerGamma, "γ = 0.577…", "sympy.EulerGamma"),
            ),
        )
        for name in names.split()
    }
)


def describe_ambiguous_names(names: Iterable[str]) -> str:
    """How text reads each of `names` that is a constant in other notations. Empty if none is."""
    return "; ".join(
        f"in text {name} is a real parameter, not {reading.description}: for the constant write "
        f"{reading.spelling}; for a parameter use another name"
        for name in names
        if (reading := CONSTANT_READINGS.get(name))
    )


def parse_expression(text: str, names: Mapping[str, object] | None = None) -> sympy.Expr:
    """The formula in `text`: numbers, names, + − * / ^, brackets and elementary functions.

    Decimals are exact. `pi` is the only constant, and any other name is a real symbol unless
    `names` gives it a meaning. Notation that would be misread under this rule is refused: `e^x`,
    a name of infinity such as `oo`, and a function without its argument, as in `sin^2(x)`.
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a formula may have {MAX_CHARACTERS} characters, not {len(text)}")
    normalized = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda m: "^" + m[0].translate(_SUPERSCRIPTS), text)
    normalized = normalized.translate(_OPERATOR_TRANSLATION)
    try:
        if invalid_match := re.search(r"[^\w\s.,+\-*/()]", normalized):
            hint = ": derivatives are powers of D, as in D^2 + 1" * (invalid_match[0] == "'")
            raise InputError(f"{invalid_match[0]!r} has no meaning in a formula{hint}")
        # Quoting lets a name be a Python keyword, and preserves all digits of a decimal.
        quoted = _TOKEN_PATTERN.sub(lambda m: f" ['{m[0]}'] ", normalized).strip()
        quoted = _IMPLICIT_PRODUCT_PATTERN.sub(r"\1 * (", quoted)
        return _convert_node(ast.parse(quoted, mode="eval").body, _CONSTANTS | dict(names or {}))
    except SyntaxError:
        reason = "check its brackets and signs, and write products with *"
    except RecursionError, MemoryError:
        reason = "it is nested too deeply"
    except InputError as error:
        reason = str(error)
    raise InputError(f"cannot read {text[:80]!r}: {reason}")


def convert_to_expression(value: object) -> sympy.Expr:
    """Convert text, a number or a SymPy expression to an exact one, with symbols matched by name.

    A float is read as its exact binary value.
    """
    if isinstance(value, str):
        return parse_expression(value)
    if isinstance(value, sympy.Expr):
        exact = {number: sympy.Rational(number) for number in value.atoms(sympy.Float)}
        return _require_finite(
            value.xreplace({v: get_real_symbol(v.name) for v in value.free_symbols} | exact)
        )
    if not (isinstance(value, Number | np.generic) or hasattr(value, "_mpf_")):
        raise InputError(f"expected a number or a formula, not {type(value).__name__}")
    number = parse_numbers(np.array(value, dtype=object), "a formula").item()
    if isinstance(number, float) and not math.isfinite(number):
        raise InputError(f"expected a finite number, not {value}")
    return sympy.Rational(Fraction(number))


def check_expression_size(value: sympy.Expr) -> sympy.Expr:
    """Return `value` if it is finite and small enough to expand, else raise InputError."""
    _require_finite(value)
    if _estimate_term_count(value) > MAX_TERMS:
        raise InputError(f"the expanded formula would have over {MAX_TERMS} terms")
    if any(max(abs(n.p), n.q) > 10**MAX_DIGITS for n in value.atoms(sympy.Rational)):
        raise InputError(f"a number may have {MAX_DIGITS} digits at most")
    return value


def _convert_node(node: ast.expr, names: Mapping[str, object]) -> sympy.Expr:
    match node:
        case ast.List([ast.Constant(str(token))]):
            return _convert_token(token, names)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _convert_node(operand, names) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, ast.Pow(), right):
            value = _build_power(_convert_node(left, names), _convert_node(right, names))
        case ast.BinOp(left, sign, right) if type(sign) in _BINARY_OPERATORS:
            value = _BINARY_OPERATORS[type(sign)](
                _convert_node(left, names), _convert_node(right, names)
            )
        case ast.Call(ast.List([ast.Constant(str(token))]), [argument], []):
            value = _apply_function(token, _convert_node(argument, names))
        case ast.Call(ast.List([ast.Constant(str(token))]), [a, b], []) if (
            token.lower() in _EXTREMUM_FUNCTIONS
        ):
            value = _apply_extremum(token, _convert_node(a, names), _convert_node(b, names))
        case _:
            raise SyntaxError
    return check_expression_size(value) if isinstance(value, sympy.Expr) else value


def _convert_token(token: str, names: Mapping[str, object]) -> sympy.Expr:
    if token in names:
        return names[token]
    if token in _FUNCTIONS:
        raise InputError(
            f"{token} is a function, not a parameter: write {token}(x) or {token}(x)^2"
        )
    if token.lower() in _NONFINITE_NAMES:
        raise InputError(
            f"{token} is ambiguous: text has only finite numbers; for a parameter use another name"
        )
    if token.isidentifier():
        return get_real_symbol(token)
    if not re.fullmatch(r"[\d.]+([eE][-+]?\d{1,4})?", token) or len(token) > MAX_DIGITS:
        raise InputError(
            f"{token[:20]!r} is neither a name nor a number of {MAX_DIGITS} digits at most"
        )
    return check_expression_size(sympy.Rational(Fraction(Decimal(token))))


def _apply_function(name: str, argument: sympy.Expr) -> sympy.Expr:
    if name not in _FUNCTIONS:
        raise InputError(f"{name} is not a known function; for a product write {name}*(…)")
    if not isinstance(argument, sympy.Expr):
        raise InputError(f"{name} of an operator is not a linear differential operator")
    if name in ("exp", "sinh", "cosh", "erfc"):
        _check_exponent(argument)
    return _FUNCTIONS[name](argument)


def _apply_extremum(name: str, *arguments: sympy.Expr) -> sympy.Expr:
    if not all(isinstance(a, sympy.Expr) and a.is_real is not False for a in arguments):
        raise InputError(f"{name} takes two real formulas")
    return _EXTREMUM_FUNCTIONS[name.lower()](*arguments)


def _build_power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    if not isinstance(exponent, sympy.Expr):
        raise InputError("an operator as an exponent is not a linear differential operator")
    if base in (get_real_symbol("e"), get_real_symbol("E")) and not exponent.is_Rational:
        raise InputError(f"a power of {base} is ambiguous: {describe_ambiguous_names([base.name])}")
    _check_exponent(exponent)
    if isinstance(base, sympy.Expr) and exponent.is_number:
        max_integer = max((max(abs(n.p), n.q) for n in base.atoms(sympy.Rational)), default=1)
        if _estimate_magnitude(exponent) * math.log10(max_integer) > 10 * MAX_DIGITS:
            raise InputError(f"a number may have {MAX_DIGITS} digits at most")
    return base**exponent


def _check_exponent(value: sympy.Expr) -> None:
    """Reject an exponent that SymPy would expand to a huge number, as in exp(10⁹ log 9 + x)."""
    for term in sympy.Add.make_args(sympy.expand_mul(value)):
        limit = 10**6 if term.is_number and not term.has(sympy.log) else MAX_DIGITS
        if (term.is_number or term.has(sympy.log)) and _estimate_magnitude(term) > limit:
            raise InputError(f"an exponent is too large: the limit is {limit}")


def _estimate_magnitude(term: sympy.Expr) -> sympy.Expr:
    return abs(term.evalf(5) if term.is_number else term.as_coeff_Mul()[0])


def _require_finite(value: sympy.Expr) -> sympy.Expr:
    if value.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo):
        raise InputError("the formula divides by zero or is infinite")
    return value


def _estimate_term_count(value: sympy.Expr) -> int:
    """An upper bound on the number of terms in `value` after expansion."""
    counts = [_estimate_term_count(part) for part in value.args]
    if value.is_Add:
        return sum(counts)
    if value.is_Pow and (constant_exponent := value.exp.as_coeff_Add()[0]).is_Rational:
        if abs(constant_exponent) > MAX_POWER:
            raise InputError(f"a power may be {MAX_POWER} at most")
        return math.comb(max(int(abs(constant_exponent)), 1) + counts[0] - 1, counts[0] - 1)
    if value.is_Mul:
        return math.prod(counts)
    return MAX_TERMS + 1 if max(counts, default=1) > MAX_TERMS else 1


def is_rounded(value: sympy.Float) -> bool:
    """Whether a float is other than a short binary fraction, such as 0.5."""
    exact = sympy.Rational(value)
    return bool(exact.p * exact.q >= 2 ** min(value._prec - ROUNDING_BITS, 40))
