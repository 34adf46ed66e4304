"""Rigorous enclosures of SymPy numbers, by Arb's ball arithmetic."""

from collections.abc import Callable, Mapping
from itertools import count

import sympy
from flint import acb, arb, ctx, fmpq

_CONSTANTS: Mapping[sympy.Expr, Callable[[], arb | acb]] = frozendict(
    {
        sympy.pi: arb.pi,
        sympy.E: arb.const_e,
        sympy.EulerGamma: arb.const_euler,
        sympy.Catalan: arb.const_catalan,
        sympy.GoldenRatio: lambda: (1 + arb(5).sqrt()) / 2,
        sympy.I: lambda: acb(0, 1),
    }
)
# The methods of acb that compute SymPy's functions of one argument.
_MEROMORPHIC_METHODS = frozendict(
    {
        name: name.lower()
        for names in (
            "exp sin cos tan cot sec csc sinh cosh tanh coth sech csch sinc",
            "erf erfc erfi gamma zeta Si Shi",
        )
        for name in names.split()
    }
    | {"fresnels": "fresnel_s", "fresnelc": "fresnel_c"}
)
_BRANCHED_METHODS = frozendict(
    {"loggamma": "lgamma", "LambertW": "lambertw", "conjugate": "conjugate", "arg": "arg"}
    | {name: name for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]}
    | {name: name.lower() for name in ["Ei", "Ci", "Chi"]}
)
# Each function is off its branch cut wherever its test has a positive real part.
_BRANCH_CUT_TESTS = frozendict(
    dict.fromkeys(["atan", "asinh"], lambda z: 1 + z * z)
    | dict.fromkeys(["asin", "acos", "atanh"], lambda z: 1 - z * z)
    | dict.fromkeys(["Ei", "Ci", "Chi"], lambda z: z)
    | {"acosh": lambda z: z - 1}
)
_AIRY_INDICES = frozendict(airyai=0, airyaiprime=1, airybi=2, airybiprime=3)
_BESSEL_METHODS = frozendict({f"bessel{kind}": f"bessel_{kind}" for kind in "jyik"})


class UndefinedValueError(ArithmeticError):
    """An expression has no finite value at the given point, or none that Arb can enclose."""


def compute_enclosure(
    expr: sympy.Expr, bindings: dict[sympy.Symbol, acb] | None = None, analytic: bool = False
) -> acb:
    """Return a ball around `expr` at Arb's working precision; `bindings` gives symbols' balls.

    With `analytic`, which quadrature requires, the ball is finite only where `expr` is holomorphic.
    """
    bindings = bindings or {}
    if expr.is_Rational:
        return acb(fmpq(expr.p, expr.q))
    if expr in bindings:
        return bindings[expr]
    if expr in _CONSTANTS:
        return acb(_CONSTANTS[expr]())
    if isinstance(expr, sympy.Integral) and not bindings and [*map(len, expr.limits)] == [3]:
        variable, lower, upper = expr.limits[0]
        limits = compute_enclosure(lower), compute_enclosure(upper)
        return enclose_integral(expr.function, variable, *limits, 10 * ctx.prec)[0]
    if hasattr(expr, "_compute_enclosure"):
        return expr._compute_enclosure(
            *(compute_enclosure(arg, bindings, analytic) for arg in expr.args)
        )
    name = type(expr).__name__
    if not (expr.is_Add or expr.is_Mul or expr.is_Pow or type(expr) is getattr(sympy, name, None)):
        raise UndefinedValueError(expr)
    if not expr.args or not all(isinstance(arg, sympy.Expr) for arg in expr.args):
        raise UndefinedValueError(expr)
    first, *rest = (compute_enclosure(arg, bindings, analytic) for arg in expr.args)
    if expr.is_Add:
        return sum(rest, first)
    if expr.is_Mul:
        for factor in rest:
            first *= factor
        return first
    if expr.is_Pow:
        return first ** int(expr.exp) if expr.exp.is_Integer else first.pow(rest[0], analytic)
    if name == "log" and not rest:
        return first.log(analytic)
    if name in _MEROMORPHIC_METHODS and not rest:
        return getattr(first, _MEROMORPHIC_METHODS[name])()
    if name == "factorial":
        return (first + 1).gamma()
    if name in _AIRY_INDICES:
        return first.airy()[_AIRY_INDICES[name]]
    if name in _BESSEL_METHODS and bindings:  # their branch cut is the negative axis
        is_off_cut = rest[0].real > 0 or not rest[0].imag.contains(0)
        return getattr(rest[0], _BESSEL_METHODS[name])(first) if is_off_cut else acb("nan")
    if bindings and name in _BRANCH_CUT_TESTS:
        is_off_cut = _BRANCH_CUT_TESTS[name](first).real > 0
        return getattr(first, _BRANCHED_METHODS[name])() if is_off_cut else acb("nan")
    if not bindings:
        if name in _BRANCHED_METHODS and not rest:
            return acb(getattr(first, _BRANCHED_METHODS[name])())
        if name in _BESSEL_METHODS:
            return getattr(rest[0], _BESSEL_METHODS[name])(first)
        if name == "Abs":
            return acb(abs(first))
    raise UndefinedValueError(expr)


def enclose_integral(
    integrand: sympy.Expr, variable: sympy.Symbol, lower: acb, upper: acb, max_evaluations: int
) -> tuple[acb, bool]:
    """Return a ball around the integral, and whether it converged within `max_evaluations`."""
    errors: list[BaseException] = []
    call_counter = count()
    constant_balls = {
        f: compute_enclosure(f) for f in integrand.atoms(sympy.Function) if f.is_number
    }

    def evaluate_integrand(u: acb, analytic: bool) -> acb:
        try:
            next(call_counter)
            return (
                acb(0)
                if errors
                else compute_enclosure(integrand, constant_balls | {variable: u}, analytic)
            )
        except BaseException as error:  # Arb's callback cannot raise, not even an interrupt
            errors.append(error)
            return acb(0)

    ball = acb.integral(evaluate_integrand, lower, upper, eval_limit=max_evaluations)
    if errors:
        raise errors[0]
    return ball, next(call_counter) < max_evaluations - 1
