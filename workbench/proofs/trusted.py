"""The conditions under which SymPy's calculus is reliable.

Elsewhere its results may hold only for most values of the parameters, or for one sign of them, or
be taken across a branch cut: SymPy evaluates ∫₀¹ dx/(x² + c) to 0 for a real c.
"""

import sympy
from sympy.concrete.expr_with_limits import ExprWithLimits
from sympy.core.function import AppliedUndef

EXPONENTIAL_FUNCTIONS = (sympy.exp, sympy.sin, sympy.cos, sympy.sinh, sympy.cosh)
ENTIRE_TYPES = (sympy.Add, sympy.Mul, *EXPONENTIAL_FUNCTIONS, sympy.erf, sympy.erfi, sympy.Si)
PIECEWISE_TYPES = (sympy.Piecewise, sympy.Abs, sympy.sign, sympy.Heaviside, sympy.Min, sympy.Max)
BINDER_TYPES = (sympy.Integral, sympy.Sum, sympy.Product, sympy.Limit)
MAX_EXPONENT = 20_000  # above this, one uninterruptible operation may exceed any timeout
MAX_TERMS = 1000  # of a sum or product that is expanded term by term

_NONSMOOTH_TYPES = (
    *PIECEWISE_TYPES,
    sympy.floor,
    sympy.ceiling,
    sympy.frac,
    sympy.Mod,
    sympy.arg,
    sympy.atan2,
)
_REAL_ANALYTIC = (sympy.atan, sympy.asinh, sympy.tanh)
_TRIGONOMETRIC = (sympy.tan, sympy.cot, sympy.coth, sympy.asin, sympy.acos, sympy.sinc)
_FACTORIALS = (sympy.gamma, sympy.factorial, sympy.binomial, sympy.harmonic)
_SPECIAL = (sympy.erfc, sympy.besselj, *_FACTORIALS)
_CLASSICAL = (sympy.Pow, sympy.log, *ENTIRE_TYPES, *_REAL_ANALYTIC, *_TRIGONOMETRIC, *_SPECIAL)


class FormalFunction(sympy.Function):
    """A smooth function that is never evaluated, even if mpmath has a function of its name."""

    is_number = False
    _diff_wrt = True

    def _eval_evalf(self, prec: int) -> None:
        return None


def get_own_variables(node: sympy.Basic) -> tuple[sympy.Symbol, ...]:
    """The variables of a derivative, an integral, a sum, a product or a limit."""
    if isinstance(node, sympy.Derivative):  # its `variables` raises if the order is a symbol
        return tuple(variable for variable, _ in node.variable_count)
    return (node.args[1],) if isinstance(node, sympy.Limit) else getattr(node, "variables", ())


def find_bound_variables(expr: sympy.Basic) -> set[sympy.Symbol]:
    return {v for node in expr.atoms(*BINDER_TYPES, sympy.Subs) for v in get_own_variables(node)}


def is_closed_form_reliable(node: sympy.Expr) -> bool:
    """Whether a closed form of an integral, sum, product or limit holds wherever it is finite."""
    if isinstance(node, sympy.Integral):
        return _is_standard_integral(node)
    body, variables = node.args[0], get_own_variables(node)
    parts = [e for e in sympy.preorder_traversal(body) if e.args and e.has(*variables)]
    has_no_parameters = body.free_symbols <= {*variables}
    if (
        _may_accumulate_poles(node, parts)
        if isinstance(node, sympy.Limit)
        else _has_pole_in_range(node, parts)
    ):
        return False
    integer_limits = sympy.Tuple(*getattr(node, "limits", ())).atoms(sympy.Integer)
    if any(abs(limit) > MAX_EXPONENT for limit in integer_limits):
        return isinstance(node, sympy.Sum) and bool(body.is_polynomial(*variables))
    if isinstance(node, sympy.Product):
        return has_no_parameters and bool(body.is_rational_function(*variables))
    if has_no_parameters:
        return all(isinstance(part, _CLASSICAL) for part in parts)
    if isinstance(node, sympy.Sum):
        return all(
            _is_exponential_polynomial_node(part, variables)
            or _is_simple_power_or_log(part, *variables)
            for part in parts
        )
    limit = node.args[2]
    if not (body.is_rational_function(*variables) and (limit.is_infinite or limit == 0)):
        return False
    denominator = sympy.Poly(body.as_numer_denom()[1], *variables)
    return (denominator.EC() if limit == 0 else denominator.LC()).is_zero is False


def evaluate_closed_form(node: sympy.Expr) -> sympy.Expr:
    """Return SymPy's closed form. It may truncate a series at a zero term, so split those off."""
    if not isinstance(node, sympy.Sum):
        return node.doit(deep=False)
    value = node.function
    for index, first, last in node.limits:
        if first == -sympy.oo:
            value, first, last = value.subs(index, -index), -last, sympy.oo
        numerator_factors = sympy.Mul.make_args(
            sympy.factor(sympy.expand_func(value)).as_numer_denom()[0]
        )
        factors = (f.as_base_exp()[0].as_poly(index) for f in numerator_factors if last.is_infinite)
        zeros = [-p.TC() / p.LC() - first for p in factors if p is not None and p.degree() == 1]
        zeros = [k for k in zeros if not (k.is_nonpositive or (k.is_finite and k.is_noninteger))]
        if not all(k.is_Integer and k < MAX_TERMS for k in zeros):
            return node
        head_count = max(zeros, default=-1) + 1
        tail = sympy.Sum(value, (index, first + head_count, last)).doit(deep=False)
        value = sympy.Add(*(value.subs(index, first + k) for k in range(head_count)), tail)
    return value


def expand_finite_range(node: sympy.Basic) -> sympy.Expr | None:
    """Expand a sum or product over its outer index; None unless it has at most MAX_TERMS terms."""
    if not isinstance(node, sympy.Sum | sympy.Product):
        return None
    *inner_limits, (index, first, last) = node.limits
    if not ((count := last - first + 1).is_Integer and 0 <= count <= MAX_TERMS):
        return None
    body = node.func(node.function, *inner_limits) if inner_limits else node.function
    terms = (body.subs(index, first + k) for k in range(count))
    return sympy.Add(*terms) if isinstance(node, sympy.Sum) else sympy.Mul(*terms)


def _has_pole_in_range(node: sympy.Expr, parts: list[sympy.Expr]) -> bool:
    """Whether a term of a sum or product certainly divides by 0, which telescoping may hide."""
    for index, first, last in node.limits:
        denominators = (p.base.as_poly(index) for p in parts if p.is_Pow and p.exp.is_negative)
        poles = (k for p in denominators if p is not None for k in p.ground_roots() if k.is_integer)
        if any(
            all(distance.is_extended_nonnegative for distance in (k - first, last - k))
            for k in poles
        ):
            return True
    return False


def _may_accumulate_poles(limit: sympy.Limit, parts: list[sympy.Expr]) -> bool:
    """Whether poles may accumulate at the limit point: SymPy takes exp(−x)/cos(x) to tend to 0."""

    def take_limit(expr: sympy.Expr) -> sympy.Expr:
        return sympy.Limit(expr, *limit.args[1:]).doit(deep=False)

    def is_oscillating(expr: sympy.Expr) -> bool:
        oscillations = expr.atoms(
            sympy.sin, sympy.cos, sympy.tan, sympy.cot, sympy.sinc, sympy.besselj
        )
        return any(take_limit(call.args[-1]).is_infinite for call in oscillations)

    for part in parts:
        argument = part.args[0]
        if isinstance(part, sympy.tan | sympy.cot) and is_oscillating(part):
            return True
        if isinstance(part, _FACTORIALS) and take_limit(argument) == -sympy.oo:
            return True
        is_singular = isinstance(part, sympy.log) or (part.is_Pow and not part.exp.is_positive)
        if is_singular and is_oscillating(argument):
            value = take_limit(argument)
            is_bounded = isinstance(value, sympy.AccumBounds)
            if not (0 not in value if is_bounded else value.is_extended_nonzero):
                return True
    return False


def _is_standard_integral(integral: sympy.Integral) -> bool:
    """Whether the integrand is polynomials times exponentials, sinusoids and Gaussians.

    Powers and logarithms are also allowed on the positive axis and on the whole line.
    """
    variables, (x, *limits) = tuple(integral.variables), integral.limits[0]
    parts = [e for e in sympy.preorder_traversal(integral.function) if e.args and e.has(*variables)]
    if any(p.is_Pow and p.exp.has(*variables) and not p.base.is_positive for p in parts):
        return False
    others = [part for part in parts if not _is_exponential_polynomial_node(part, variables)]
    if not others:
        return True
    is_on_positive_axis = limits[0].is_nonnegative and limits[1].is_extended_positive
    if len(variables) > 1 or not (is_on_positive_axis or limits == [-sympy.oo, sympy.oo]):
        return False
    interior = {x: sympy.Dummy(positive=True) if is_on_positive_axis else sympy.Dummy(real=True)}
    return all(
        _is_simple_power_or_log(part, x)
        and (
            part.args[0].xreplace(interior).is_positive
            or _is_removable_singularity(part, integral.function, x)
        )
        and all(symbol.is_positive for symbol in part.args[0].free_symbols - {x})
        for part in others
    )


def _is_exponential_polynomial_node(node: sympy.Expr, variables: tuple[sympy.Symbol, ...]) -> bool:
    """Whether `node` can occur in a polynomial times the exponential of a quadratic."""
    if node.is_Pow and node.base.has(*variables):
        return bool(node.exp.is_Integer and node.exp > 0)
    if node.is_Pow or isinstance(node, EXPONENTIAL_FUNCTIONS):
        exponent = node.args[-1].as_poly(*variables)
        return exponent is not None and exponent.total_degree() <= 2
    return bool(node.is_Add or node.is_Mul)


def _is_removable_singularity(node: sympy.Expr, body: sympy.Expr, x: sympy.Symbol) -> bool:
    """Whether `node` is an integer power of `x`, and `body` is bounded at 0, like sin(x)/x."""
    is_integer_power = node.is_Pow and node.base == x and node.exp.is_Integer
    return bool(is_integer_power and sympy.limit(body, x, 0).is_finite)


def _is_simple_power_or_log(node: sympy.Expr, *variables: sympy.Symbol) -> bool:
    """Whether `node` is a fixed power, or the logarithm, of ax + b or ax² + b."""
    if not (isinstance(node, sympy.log) or (node.is_Pow and not node.exp.has(*variables))):
        return False
    base = node.args[0].as_poly(*variables)
    return base is not None and {sum(k) for k in base.monoms()} - {0} in ({1}, {2})


def is_smooth(expr: sympy.Expr, x: sympy.Symbol, lower: sympy.Expr, upper: sympy.Expr) -> bool:
    """Whether `expr` is proved infinitely differentiable for `x` in [`lower`, `upper`]."""
    if not expr.has(x) or expr == x:
        return True
    if isinstance(expr, sympy.Derivative | sympy.Subs):
        is_unknown_function = isinstance(expr.expr, AppliedUndef | sympy.Derivative)
        return is_unknown_function and is_smooth(expr.expr, x, lower, upper)
    if not all(is_smooth(arg, x, lower, upper) for arg in expr.args):
        return False
    if isinstance(expr, (*ENTIRE_TYPES, FormalFunction, AppliedUndef)):
        return True
    if not (expr.is_Pow or isinstance(expr, (sympy.log, *_REAL_ANALYTIC))):
        return False
    base, is_integer_power = expr.args[0], expr.is_Pow and expr.exp.is_integer
    if isinstance(expr, _REAL_ANALYTIC):
        return bool(base.is_real)
    if base.is_positive or (is_integer_power and expr.exp.is_nonnegative):
        return True
    # u in [0, ∞) parametrizes x in [lower, upper).
    u = sympy.Dummy(nonnegative=True)
    values = [
        sympy.factor(base.subs(x, position)) for position in ((lower + upper * u) / (1 + u), upper)
    ]
    return any(
        all((s * v).is_positive for v in values) for s in ((1, -1) if is_integer_power else (1,))
    )


def evaluate_derivatives(expr: sympy.Basic) -> sympy.Basic:
    """Evaluate the derivatives in `expr`. The result is valid if `is_differentiable(expr)`."""
    derivative_types = sympy.Derivative | sympy.Subs
    return expr.replace(lambda e: isinstance(e, derivative_types), lambda e: e.doit(deep=False))


def is_differentiable(expr: sympy.Basic) -> bool:
    """Whether each derivative in `expr` may be taken branch by branch, and term by term."""
    for derivative in expr.atoms(sympy.Derivative):
        variables = get_own_variables(derivative)
        if any(
            node.has(*variables) for node in derivative.expr.atoms(*_NONSMOOTH_TYPES, sympy.Limit)
        ):
            return False
        if not all(
            _satisfies_leibniz_rule(node, variables)
            for node in derivative.expr.atoms(ExprWithLimits)
        ):
            return False
    return True


def _satisfies_leibniz_rule(node: ExprWithLimits, variables: tuple[sympy.Symbol, ...]) -> bool:
    """Whether the factors in `variables` are smooth on a finite range, or the body decays."""
    variables = tuple({*variables} - {*node.variables})
    factors = [f for f in sympy.Mul.make_args(node.function) if f.has(*variables)]
    if factors and any(limit.has(sympy.oo, -sympy.oo) for limit in node.limits):
        return _decays_exponentially(node)
    return not isinstance(node, sympy.Integral) or all(
        isinstance(f, sympy.Integral) or is_smooth(f, *limit)
        for f in factors
        for limit in node.limits
    )


def _decays_exponentially(node: ExprWithLimits) -> bool:
    """Whether the body is at most a polynomial times exp(−ax²), or times exp(−ax) as x → ∞."""
    (variable, *limits), *outer_limits = node.limits
    x, bounded = sympy.Dummy(real=True), sympy.Dummy()
    factors = sympy.Mul.make_args(node.function.subs(variable, x))
    envelope, others = sympy.sift(factors, lambda f: isinstance(f, sympy.exp), binary=True)
    exponent, cofactor = sympy.Add(*(f.exp for f in envelope)).as_poly(x), sympy.Mul(*others)
    sinusoids = (w for w in cofactor.atoms(sympy.sin, sympy.cos) if w.args[0].is_polynomial(x))
    cofactor = cofactor.xreplace({call: bounded for call in sinusoids if call.args[0].is_real})
    if outer_limits or exponent is None or not cofactor.is_polynomial(x, bounded):
        return False
    has_decaying_degree = exponent.degree() == 2 or (
        exponent.degree() == 1 and -sympy.oo not in limits
    )
    return bool(has_decaying_degree and exponent.LC().is_negative)
