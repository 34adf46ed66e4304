"""SymPy expressions as JSON trees over an allow-list of node types. No text is evaluated."""

import re

import sympy
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.functions.special.hyper import TupleArg

from workbench.core.errors import InputError
from workbench.symbolic.roots import Root

type Json = bool | int | float | str | list[Json] | dict[str, Json] | None

# `lambdify` writes symbol names into source code, so they may hold no call, attribute or quote.
_SYMBOL_NAME = re.compile(r"[\w\\{}^]+")
_CONSTANTS = {
    name: getattr(sympy.S, name)
    for names in (
        "Pi Exp1 ImaginaryUnit EulerGamma Catalan GoldenRatio TribonacciConstant",
        "Infinity NegativeInfinity ComplexInfinity NaN",
    )
    for name in names.split()
} | {"BooleanTrue": sympy.true, "BooleanFalse": sympy.false}
# Built with evaluate=False, which preserves the tree and does not compute a power such as 9^9^9.
_UNEVALUATED_TYPES = {
    name: getattr(sympy, name)
    for names in (
        "Add Mul Pow Piecewise Min Max Abs sign Heaviside floor ceiling frac Mod",
        "Equality Unequality StrictLessThan LessThan StrictGreaterThan GreaterThan",
        "re im arg conjugate exp exp_polar polar_lift log LambertW DiracDelta KroneckerDelta",
        "sin cos tan cot sec csc sinc asin acos atan acot asec acsc atan2",
        "sinh cosh tanh coth sech csch asinh acosh atanh acoth asech acsch",
        "erf erfc erfi erfinv Ei expint li Li Si Ci Shi Chi fresnels fresnelc",
        "gamma loggamma lowergamma uppergamma digamma trigamma polygamma beta",
        "factorial binomial RisingFactorial FallingFactorial harmonic bernoulli euler",
        "zeta polylog lerchphi elliptic_k elliptic_e elliptic_f hyper meijerg",
        "besselj bessely besseli besselk jn yn airyai airybi airyaiprime airybiprime",
        "legendre assoc_legendre chebyshevt chebyshevu gegenbauer jacobi hermite hermite_prob",
        "laguerre assoc_laguerre",
    )
    for name in names.split()
} | {"Root": Root}
_NODE_TYPES = _UNEVALUATED_TYPES | {"ExprCondPair": ExprCondPair, "TupleArg": TupleArg}
_NODE_TYPES |= {
    name: getattr(sympy, name)
    for name in ("Tuple", "Integral", "Sum", "Derivative", "Subs", "And", "Or", "Not", "ITE")
}
NODE_NAMES = frozenset({*_CONSTANTS, *_NODE_TYPES})
_NAMES_BY_TYPE = {node_type: name for name, node_type in _NODE_TYPES.items()}
_NAMES_BY_TYPE |= {type(constant): name for name, constant in _CONSTANTS.items()}


def encode_expression(node: sympy.Basic) -> Json:
    """Return `[name, *operands]`. Integers are hexadecimal text, which has no length limit."""
    if isinstance(node, sympy.Rational):
        return ["Rational", hex(node.p), hex(node.q)]
    if isinstance(node, sympy.Float):
        return ["Float", encode_expression(sympy.Rational(node)), node._prec]
    if type(node) in (sympy.Symbol, sympy.Dummy):
        is_plain_real = node.assumptions0 == sympy.Symbol("x", real=True).assumptions0
        assumptions = {"real": True} if is_plain_real else node.assumptions0
        dummy_index = hex(node.dummy_index) if node.is_Dummy else None
        return ["Symbol", validate_symbol_name(node.name), assumptions, dummy_index]
    if type(node) not in _NAMES_BY_TYPE:
        raise InputError(f"the format has no node type {type(node).__name__}, as in {node}")
    return [_NAMES_BY_TYPE[type(node)], *map(encode_expression, node.args)]


def decode_expression(tree: object) -> sympy.Basic:
    """Return the expression of a tree from `encode_expression`."""
    match tree:
        case ["Rational", str(numerator), str(denominator)]:
            return sympy.Rational(int(numerator, 16), int(denominator, 16))
        case ["Float", ["Rational", *_] as value, int(precision)] if precision < 2**20:
            return sympy.Float(decode_expression(value), precision=precision)
        case ["Symbol", str(name), dict(assumptions), None]:
            return sympy.Symbol(validate_symbol_name(name), **assumptions)
        case ["Symbol", str(name), dict(assumptions), str(dummy_index)]:
            return sympy.Dummy(validate_symbol_name(name), int(dummy_index, 16), **assumptions)
        case [str(name)] if name in _CONSTANTS:
            return _CONSTANTS[name]
        case [str(name), *operands] if name in _NODE_TYPES:
            options = {"evaluate": False} if name in _UNEVALUATED_TYPES else {}
            return _NODE_TYPES[name](*map(decode_expression, operands), **options)
    raise InputError(f"{tree!r:.80} is not an expression of the format")


def validate_symbol_name(name: str) -> str:
    if not _SYMBOL_NAME.fullmatch(name):
        raise InputError(rf"the symbol name {name!r:.80} may hold only letters, digits and _\{{}}^")
    return name
