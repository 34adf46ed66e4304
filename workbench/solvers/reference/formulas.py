"""SymPy formulas: their values on arrays, their breakpoints and their antiderivatives."""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, partial, reduce

import gmpy2
import mpmath
import numpy as np
import sympy

from workbench.core.arithmetic import map_elements
from workbench.core.errors import InputError
from workbench.core.inputs import Array

type ComplexNumber = gmpy2.mpfr | gmpy2.mpc

_OPERATORS = frozendict(
    {
        sympy.Add: operator.add,
        sympy.Mul: operator.mul,
        sympy.And: operator.and_,
        sympy.Or: operator.or_,
        sympy.Lt: operator.lt,
        sympy.Le: operator.le,
        sympy.Gt: operator.gt,
        sympy.Ge: operator.ge,
        sympy.Eq: operator.eq,
        sympy.Ne: operator.ne,
    }
)
# MPFR is ten times as fast as mpmath for these, which have no branch cuts.
_MPFR_FUNCTIONS = frozendict({sympy.exp: gmpy2.exp, sympy.sin: gmpy2.sin, sympy.cos: gmpy2.cos})
_MODULES = [
    {
        "airyaiprime": partial(mpmath.airyai, derivative=1),
        "airybiprime": partial(mpmath.airybi, derivative=1),
    },
    "mpmath",
]
_NONSMOOTH = sympy.Abs, sympy.sign, sympy.Heaviside, sympy.Min, sympy.Max
_TRIGONOMETRIC = sympy.sin, sympy.cos, sympy.sinh, sympy.cosh


def evaluate_formula(formula: sympy.Expr, arguments: Mapping[sympy.Symbol, Array]) -> Array:
    """Evaluate a real formula on broadcast arrays, at the current precision.

    Each subexpression is evaluated on the axes of its own symbols only, so the functions in a
    separable kernel cost one mpmath call per point instead of one per pair of points.
    """
    cache: dict[sympy.Basic, Array] = dict(arguments)

    def evaluate_node(node: sympy.Basic) -> Array:
        if node not in cache:
            cache[node] = np.asarray(compute_node(node))
        return cache[node]

    def compute_node(node: sympy.Basic) -> Array | ComplexNumber:
        if node is sympy.true:
            return np.array(True)
        if node.is_number:
            return _evaluate_constant(node, mpmath.mp.dps)
        if node.func in _OPERATORS:
            return reduce(_OPERATORS[node.func], map(evaluate_node, node.args))
        if node.func in _MPFR_FUNCTIONS:
            return map_elements(_MPFR_FUNCTIONS[node.func], evaluate_node(node.args[0]))
        if node.is_Pow:
            exponent = int(node.exp) if node.exp.is_Integer else evaluate_node(node.exp)
            return evaluate_node(node.base) ** exponent
        if isinstance(node, sympy.Piecewise):
            values, conditions = (
                [*map(evaluate_node, part)] for part in zip(*node.args, strict=True)
            )
            return np.select(conditions, values, gmpy2.nan())
        is_call = all(isinstance(argument, sympy.Expr) for argument in node.args)
        inputs = node.args if is_call else tuple(sympy.ordered(node.free_symbols))
        function = _lambdify_node(node, inputs, is_call)
        return map_elements(partial(_call_mpmath, function), *map(evaluate_node, inputs))

    values = map_elements(operator.attrgetter("real"), evaluate_node(formula))
    return np.broadcast_to(values, np.broadcast_shapes(*(a.shape for a in arguments.values())))


@lru_cache(maxsize=64)
def find_breakpoints(formula: sympy.Expr, variable: sympy.Symbol) -> set[sympy.Expr]:
    """Return the values of `variable` at which `formula` switches between pieces."""
    pieces = [part.rewrite(sympy.Piecewise) for part in formula.atoms(*_NONSMOOTH)]
    relations = sympy.Tuple(formula, *pieces).atoms(sympy.Rel)
    return {root for r in relations for root in _find_roots(r.lhs - r.rhs, variable)}


def find_singularities(formula: sympy.Expr, variable: sympy.Symbol) -> set[sympy.Expr]:
    """Return the branch points of the fractional powers and logarithms in `formula`."""
    bases = [power.base for power in formula.atoms(sympy.Pow) if not power.exp.is_Integer]
    bases += [logarithm.args[0] for logarithm in formula.atoms(sympy.log)]
    return {root for base in bases for root in _find_roots(base, variable)}


def find_antiderivative(formula: sympy.Expr, variable: sympy.Symbol) -> sympy.Expr | None:
    """Integrate a sum of terms xᵏ·exp(ax) or xᵏ·log(x)ʲ. Return None for any other formula."""
    if formula.has(sympy.Piecewise, sympy.Integral):
        return None
    exponential_form = formula.replace(
        lambda node: isinstance(node, _TRIGONOMETRIC) and node.has(variable),
        lambda node: node.rewrite(sympy.exp),
    )
    terms = []
    for term in sympy.Add.make_args(exponential_form.expand()):
        coefficient, factor = term.as_independent(variable, as_Add=False)
        if (integral := _integrate_factor(factor, variable)) is None:
            return None
        terms.append(coefficient * integral)
    return sympy.Add(*terms)


@lru_cache(maxsize=256)
def _integrate_factor(factor: sympy.Expr, variable: sympy.Symbol) -> sympy.Expr | None:
    exponentials, others = sympy.sift(
        sympy.Mul.make_args(factor), lambda part: isinstance(part, sympy.exp), binary=True
    )
    exponent, rest = sympy.Add(*(part.exp for part in exponentials)), sympy.Mul(*others)
    if exponent == 0:
        is_elementary = rest.is_polynomial(variable, sympy.log(variable))
        return sympy.integrate(rest, variable) if is_elementary else None
    rate, placeholder = exponent.diff(variable), sympy.Dummy(positive=True)
    if not (rate.is_number and rest.is_polynomial(variable) and abs(rate.evalf(30, chop=True))):
        return None
    integral = sympy.integrate(rest * sympy.exp(placeholder * variable), variable)
    return integral.subs(placeholder, rate)


def _find_roots(formula: sympy.Expr, variable: sympy.Symbol) -> list[sympy.Expr]:
    try:
        roots = sympy.solve(formula, variable) if formula.has(variable) else []
    except NotImplementedError:  # the quadrature then reports that it does not converge
        return []
    return [root for root in roots if isinstance(root, sympy.Expr) and root.is_real]


@lru_cache(maxsize=256)
def _lambdify_node(
    node: sympy.Expr, inputs: tuple[sympy.Expr, ...], is_call: bool
) -> Callable[..., mpmath.mpf]:
    if not is_call:
        return sympy.lambdify(inputs, node, _MODULES, dummify=True)
    parameters = [sympy.Dummy() for _ in inputs]
    return sympy.lambdify(parameters, node.func(*parameters), _MODULES)


@lru_cache(maxsize=4096)
def _evaluate_constant(constant: sympy.Expr, digits: int) -> ComplexNumber:
    value = constant.evalf(digits + 5, maxn=4 * digits)
    return _convert_from_mpmath(mpmath.mpc(*map(mpmath.mpmathify, value.as_real_imag())))


def _call_mpmath(function: Callable[..., mpmath.mpf], *arguments: ComplexNumber) -> ComplexNumber:
    try:
        return _convert_from_mpmath(mpmath.mpmathify(function(*map(_convert_to_mpmath, arguments))))
    except ArithmeticError, ValueError:  # a pole, possibly in a piece that is not selected
        return gmpy2.nan()
    except NameError as error:
        raise InputError(f"the reference solver cannot evaluate {error.name} in mpmath") from None


def _convert_to_mpmath(number: ComplexNumber) -> mpmath.mpf | mpmath.mpc:
    if number.imag:
        return mpmath.mpc(_convert_to_mpmath(number.real), _convert_to_mpmath(number.imag))
    return mpmath.mpf(tuple(map(int, number.real.as_mantissa_exp())))


def _convert_from_mpmath(number: mpmath.mpf | mpmath.mpc) -> ComplexNumber:
    if number.imag:
        return gmpy2.mpc(_convert_from_mpmath(number.real), _convert_from_mpmath(number.imag))
    if not mpmath.isfinite(number):
        return gmpy2.nan()
    sign, mantissa, exponent, _ = number.real._mpf_
    return gmpy2.mpfr(-mantissa if sign else mantissa) * gmpy2.exp2(exponent)
