"""Finiteness and zero tests for numbers, by Arb ball arithmetic and checked closed forms."""

from contextlib import suppress

import sympy
from sympy.core.evalf import PrecisionExhausted
lazy from scipy.integrate import nquad

from workbench.core.shared_precision import use_flint_precision
from workbench.proofs.cases import split_integrals
from workbench.proofs.trusted import BINDER_TYPES, is_closed_form_reliable
from workbench.symbolic.balls import UndefinedValueError, compute_enclosure

PRECISIONS = (128, 1024, 8192)  # in bits
QUADRATURE_PRECISIONS = (128, 400)


def is_nonzero_number(number: sympy.Expr) -> bool:
    """Whether a ball around `number` excludes 0. Raises Undefined if no ball is finite."""
    if number.is_Rational:
        return bool(number != 0)
    number = integrate_polynomials(split_integrals(number))
    if not number.has(sympy.Integral):
        return _excludes_zero(number, PRECISIONS)
    try:
        return _excludes_zero(number, QUADRATURE_PRECISIONS)
    except UndefinedValueError:  # an improper or multiple integral, which SymPy may evaluate
        closed_form_value = evaluate_integrals(number)
        return _excludes_zero(
            closed_form_value,
            QUADRATURE_PRECISIONS if closed_form_value.has(sympy.Integral) else PRECISIONS,
        )


def is_defined_number(number: sympy.Expr) -> bool:
    """Whether `number` is finite, by a ball or else by SymPy's value of each subexpression."""
    with suppress(UndefinedValueError):
        is_nonzero_number(number)
        return True
    with suppress(UndefinedValueError, PrecisionExhausted):
        number = evaluate_integrals(number)
        if is_finite_result(number) and not number.has(*BINDER_TYPES):
            calls = number.atoms(sympy.Function, sympy.Pow)
            return all(map(_has_value, calls))
    return False


def _has_value(call: sympy.Expr) -> bool:
    try:
        return bool(compute_enclosure(call).is_finite())
    except UndefinedValueError:  # a function that has no ball implementation
        return bool(call.evalf(strict=True).is_finite)


def is_finite_result(value: sympy.Basic) -> bool:
    """Whether a SymPy result has no infinite, NaN, interval-valued or polar subexpression."""
    if isinstance(value, BINDER_TYPES):  # unevaluated; its limits may be infinite
        return True
    is_indeterminate = value in (sympy.oo, -sympy.oo, sympy.zoo, sympy.nan)
    is_indeterminate |= isinstance(value, sympy.AccumBounds | sympy.exp_polar | sympy.polar_lift)
    return not is_indeterminate and all(map(is_finite_result, value.args))


def evaluate_integrals(number: sympy.Expr) -> sympy.Expr:
    """Evaluate the integrals in `number`. Raises Undefined unless SymPy's values are confirmed."""
    values = {}
    for integral in (i for i in number.atoms(sympy.Integral) if i.is_number):
        values[integral] = value = integral.doit()
        if not (is_finite_result(value) and _is_confirmed(integral, value)):
            raise UndefinedValueError(integral)
        if not is_closed_form_reliable(integral) and _has_small_error(integral, value):
            raise UndefinedValueError(integral)
    return number.xreplace(values)


def _has_small_error(integral: sympy.Integral, value: sympy.Expr) -> bool:
    """Whether `value` fails a check that resolves errors that `_is_confirmed` cannot.

    It must lie in Arb's enclosure of `integral` if that is finite. Otherwise each term of the
    integrand is confirmed at its own scale, unless it diverges on its own.
    """
    with suppress(UndefinedValueError), use_flint_precision(QUADRATURE_PRECISIONS[0]):
        if (error := compute_enclosure(integral - value)).is_finite():
            return not error.contains(0)
    terms = sympy.Add.make_args(sympy.expand_mul(integral.function))
    for term in terms if len(terms) > 1 else ():
        part = sympy.Integral(term.as_coeff_Mul()[1], *integral.limits)
        if is_finite_result(part_value := part.doit()) and not _is_confirmed(part, part_value):
            return True
    return False


def _is_confirmed(integral: sympy.Integral, value: sympy.Expr) -> bool:
    """Whether quadrature matches five digits of `value`, or fails and SymPy is reliable here."""
    if not (number := value.evalf()).is_finite or number.has(sympy.Integral):
        return is_closed_form_reliable(integral)
    with suppress(PrecisionExhausted, ZeroDivisionError):
        estimate = integral.evalf(8, maxn=15, strict=True)
        if not estimate.has(sympy.Integral) and estimate.is_finite:
            return bool(abs(estimate - number) <= 1e-5 * abs(estimate))
    if is_closed_form_reliable(integral) or len(integral.limits) > 2:
        return is_closed_form_reliable(integral)
    # SciPy handles double integrals, interior singularities and the value 0.
    with suppress(ArithmeticError, NameError, NotImplementedError, TypeError, ValueError):
        variables = integral.variables
        ranges = [
            sympy.lambdify(variables[k + 1 :], [*limit[1:]], "math")
            for k, limit in enumerate(integral.limits)
        ]
        integrand = sympy.lambdify(variables, integral.function, "math")
        estimate, _, _ = nquad(integrand, ranges, full_output=True)
        l1_norm, error, _ = nquad(lambda *point: abs(integrand(*point)), ranges, full_output=True)
        return bool(error < 1e-6 * l1_norm and abs(estimate - number) <= 1e-5 * l1_norm)
    return False


def integrate_polynomials(expr: sympy.Expr) -> sympy.Expr:
    """Evaluate the integrals of polynomials in `expr`, much faster than `doit`."""

    def integrate_node(node: sympy.Integral) -> sympy.Expr:
        integrand = node.function
        for variable, *limits in node.limits:
            if (
                len(limits) != 2
                or not integrand.is_polynomial(variable)
                or any(e.is_infinite for e in limits)
            ):
                return node
            antiderivative = sympy.Poly(integrand, variable).integrate().as_expr()
            integrand = antiderivative.subs(variable, limits[1]) - antiderivative.subs(
                variable, limits[0]
            )
        return integrand

    return expr.replace(lambda node: isinstance(node, sympy.Integral), integrate_node)


def _excludes_zero(number: sympy.Expr, precisions: tuple[int, ...]) -> bool:
    for bits in precisions:
        with use_flint_precision(bits):
            ball = compute_enclosure(number)
        if ball.is_finite() and not ball.contains(0):
            return True
    if not ball.is_finite():
        raise UndefinedValueError(number)
    return False
