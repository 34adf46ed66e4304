"""Closed-form null spaces and antiderivatives from SymPy, with timeouts and verification."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

import sympy
from sympy.functions.special.bessel import AiryBase, BesselBase

from workbench.core.errors import InputError
from workbench.core.timeout import run_with_timeout
from workbench.proofs.zeros import SYMPY_FAILURES, is_zero
from workbench.symbolic.characteristic import find_characteristic_roots
from workbench.symbolic.conditions import Domain
from workbench.symbolic.expansions import build_expansion
from workbench.symbolic.gram import separate_variables
from workbench.symbolic.green_functions import build_real_null_basis
from workbench.symbolic.operators import D, Operator
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.regularity import find_analyticity_conditions
from workbench.symbolic.symbols import s, t, x

DSOLVE_SECONDS = 3.0
INTEGRAL_SECONDS = 1.5
MAX_FAILED_INTEGRATIONS = 3  # in one derivation

_U = sympy.Dummy("u", real=True)


class ClosedFormSearch:
    """A search for closed forms that are analytic on `domain`."""

    def __init__(self, domain: Domain) -> None:
        self.domain, self.failed_integrands = domain, set[sympy.Expr]()

    def find_null_basis(self, operator: Operator) -> list[sympy.Expr]:
        """Return m independent solutions of Lf = 0, for `operator` L of order m."""
        monic = Operator(sympy.cancel(c / operator.coefficients[-1]) for c in operator.coefficients)
        if monic.is_constant:
            return build_real_null_basis(
                find_characteristic_roots(AtomField(self.domain[0]), monic)
            )
        if monic.coefficients[0] == 0:  # an equation for f'
            derivative_basis = self.find_null_basis(Operator(monic.coefficients[1:]))
            return [sympy.S.One, *map(self._integrate_formula, derivative_basis)]
        if monic.order == 1:
            return [sympy.exp(-self._integrate_formula(monic.coefficients[0]))]
        for method in _solve_euler_equation, self._reduce_order, _solve_with_dsolve:
            if basis := _try_with_timeout(DSOLVE_SECONDS, method, monic, self.domain):
                return basis
        raise InputError(
            f"no closed form was found for the solutions of ({operator}) f = 0: give "
            f"{operator.order} of them as the null_basis. Fitting does not need them"
        )

    def find_antiderivative(self, formula: sympy.Expr, variable: sympy.Symbol) -> sympy.Expr:
        """Return an antiderivative, with an `Integral` for each term that has no closed form."""
        terms = (
            separate_variables(formula)
            if variable == s and formula.has(t)
            else {formula: sympy.S.One}
        )
        if terms is None:
            raise InputError(f"cannot integrate {formula} in {variable}")
        parts = ((self._integrate_formula(u.xreplace({variable: x})), v) for u, v in terms.items())
        return sympy.Add(*(u.xreplace({x: variable}) * v for u, v in parts))

    def _reduce_order(self, monic: Operator, domain: Domain) -> list[sympy.Expr] | None:
        """Solve by reduction of order if some exp(rx) is a solution, and otherwise return None."""
        rate = sympy.Dummy()
        characteristic = sympy.Add(*(c * rate**k for k, c in enumerate(monic.coefficients)))
        factors = sympy.factor_list(characteristic.as_numer_denom()[0])[1]
        for factor, _ in factors:
            if not factor.has(x) and sympy.degree(factor, rate) == 1:
                exponential = sympy.exp(sympy.solve(factor, rate)[0] * x)
                basis = self.find_null_basis(1 / exponential * (monic * exponential))
                return [
                    convert_to_real_formula(build_expansion(AtomField(), exponential * f))
                    for f in basis
                ]
        return None

    def _integrate_formula(self, formula: sympy.Expr) -> sympy.Expr:
        if inner_integrals := [i for i in formula.atoms(sympy.Integral) if i.has(x)]:
            return self._integrate_by_parts(formula, next(sympy.ordered(inner_integrals)))
        integrated, remainder = build_expansion(AtomField(), formula).integrate_terms(x)
        if not remainder:
            return convert_to_real_formula(integrated)
        # A failed search is slow, so it is not repeated for each polynomial multiple.
        nonpolynomial_factor = sympy.Mul(
            *(f for f in sympy.Mul.make_args(formula) if not f.is_polynomial(x))
        )
        if (
            nonpolynomial_factor not in self.failed_integrands
            and len(self.failed_integrands) < MAX_FAILED_INTEGRATIONS
        ):
            if (found := _find_cached_antiderivative(formula, self.domain)) is not None:
                return found
            self.failed_integrands.add(nonpolynomial_factor)
        # Split into terms, so that equal integrands always give identical `Integral` nodes.
        numerator, denominator = convert_to_real_formula(
            AtomField().convert_formula(formula)
        ).as_numer_denom()
        scale, denominator = sympy.factor_terms(denominator).as_independent(x, as_Add=False)
        terms = []
        for term in sympy.Add.make_args(sympy.expand_mul(numerator)):
            c, f = term.as_independent(x, as_Add=False)
            terms.append(
                c / scale * sympy.Integral((f / denominator).subs(x, _U), (_U, self.domain[0], x))
            )
        return sympy.Add(*terms)

    def _integrate_by_parts(self, formula: sympy.Expr, inner: sympy.Integral) -> sympy.Expr:
        placeholder = sympy.Dummy()
        remainder, factor = (
            formula.xreplace({inner: 0}),
            formula.xreplace({inner: placeholder}).diff(placeholder),
        )
        if factor.has(placeholder, _U) or (outer := self._integrate_formula(factor)).has(_U):
            raise InputError("this kernel needs integrals of integrals that have no closed form")
        parts = sympy.Add.make_args(remainder - outer * inner.diff(x))
        return outer * inner + sympy.Add(*map(self._integrate_formula, parts))


def is_proved_zero(formula: sympy.Expr) -> bool:
    """True only if `formula` is proved to be 0."""
    return not build_expansion(AtomField(), formula).drop_zero_terms() or bool(
        _try_with_timeout(2, is_zero, formula)
    )


@lru_cache(maxsize=512)
def _find_cached_antiderivative(formula: sympy.Expr, domain: Domain) -> sympy.Expr | None:
    return _try_with_timeout(INTEGRAL_SECONDS, _integrate_symbolically, formula, domain)


def _integrate_symbolically(formula: sympy.Expr, domain: Domain) -> sympy.Expr | None:
    if formula.has(AiryBase, BesselBase):  # SymPy is slow to fail on their products
        return None
    bases = (f.args[0] for f in sympy.ordered(formula.atoms(sympy.log, sympy.Pow)))
    centers = dict.fromkeys([*(x - b / b.diff(x) for b in bases if b.diff(x) in (1, -1)), 0])
    attempts = (
        _integrate_in_logarithm(formula, _get_distance(center, domain)) for center in centers
    )
    found = next((result for result in attempts if result is not None), None)
    if found is None:
        found = _make_logarithms_real(sympy.integrate(formula, x, conds="none"), domain)
    if found.has(sympy.Integral, sympy.I):
        return None
    find_analyticity_conditions(found, domain)
    return (
        None if build_expansion(AtomField(), found.diff(x) - formula).drop_zero_terms() else found
    )


def _integrate_in_logarithm(formula: sympy.Expr, distance: sympy.Expr) -> sympy.Expr | None:
    """The antiderivative, if in u = log(distance) the terms are polynomials times exponentials."""
    sign, exponential = distance.diff(x), sympy.exp(x)
    substituted = (
        formula.xreplace({x: sign * (exponential - distance.subs(x, 0))}) * exponential * sign
    )
    integrated, remainder = build_expansion(AtomField(), substituted).integrate_terms(x)
    return (
        None if remainder else _substitute_logarithm(convert_to_real_formula(integrated), distance)
    )


def _substitute_logarithm(formula: sympy.Expr, distance: sympy.Expr) -> sympy.Expr:
    return convert_to_real_formula(
        AtomField().convert_formula(formula.xreplace({x: sympy.log(distance)}))
    )


def _get_distance(center: sympy.Expr, domain: Domain) -> sympy.Expr:
    return center - x if (domain[0] - center).is_negative else x - center


def _make_logarithms_real(formula: sympy.Expr, domain: Domain) -> sympy.Expr:
    """Replace log(u) by log(−u), which has the same derivative, where u is negative."""
    logarithms = (f for f in formula.atoms(sympy.log) if f.has(x))
    negative = (f for f in logarithms if f.args[0].subs(x, domain[0]).is_negative)
    return formula.xreplace({f: sympy.log(-f.args[0]) for f in negative})


def _solve_euler_equation(monic: Operator, domain: Domain) -> list[sympy.Expr] | None:
    """An Euler operator about c, times (x − c)^m, has constant coefficients in log |x − c|."""
    lowest, m = monic.coefficients[0], monic.order
    center = sympy.cancel(x + m * lowest / lowest.diff(x))
    if center.has(x, sympy.zoo):
        return None
    transformed, falling_factorial = Operator([0]), Operator([1])
    for k, c in enumerate(monic.coefficients):
        transformed += falling_factorial * sympy.cancel(c * (x - center) ** (m - k))
        falling_factorial *= D - k
    if not transformed.is_constant:
        return None
    return [
        _substitute_logarithm(f, _get_distance(center, domain))
        for f in build_real_null_basis(find_characteristic_roots(AtomField(), transformed))
    ]


def _solve_with_dsolve(monic: Operator, domain: Domain) -> list[sympy.Expr] | None:
    f = sympy.Function("f")(x)
    # SymPy's patterns require polynomial coefficients, and Bessel's equation a leading x².
    for factor in sympy.lcm([c.as_numer_denom()[1] for c in monic.coefficients]), x**2:
        terms = (sympy.cancel(factor * c) * f.diff(x, k) for k, c in enumerate(monic.coefficients))
        equation = sympy.Add(*terms)
        for hint in sympy.classify_ode(equation, f):
            if "series" in hint or hint.endswith("Integral"):
                continue
            with suppress(*SYMPY_FAILURES):
                general = sympy.dsolve(equation, f, hint).rhs
                constants = sympy.ordered(general.free_symbols - equation.free_symbols)
                basis = [
                    _make_logarithms_real(_simplify_solution(general.diff(c)), domain)
                    for c in constants
                ]
                if len(basis) == monic.order and _is_null_basis(monic, basis, domain):
                    return basis
    return None


def _simplify_solution(solution: sympy.Expr) -> sympy.Expr:
    """Drop the constant factor, and expand Bessel functions of half-integer order."""
    # Y at an imaginary argument is a combination of I and K, and the other solution is I.
    solution = solution.replace(
        lambda f: isinstance(f, sympy.bessely) and f.argument.has(sympy.I),
        lambda f: sympy.besselk(f.order, f.argument / sympy.I),
    )
    if any(f.order.is_Rational and f.order.q == 2 for f in solution.atoms(BesselBase)):
        solution = sympy.expand_power_base(sympy.besselsimp(solution), force=True)
    return solution.as_independent(x, as_Add=False)[1]


def _is_null_basis(operator: Operator, basis: Sequence[sympy.Expr], domain: Domain) -> bool:
    with suppress(*SYMPY_FAILURES):
        find_analyticity_conditions(sympy.Add(*basis, evaluate=False), domain)
        return all(is_proved_zero(operator(f)) for f in basis)
    return False


def _try_with_timeout[*Arguments, Result](
    seconds: float, function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result | None:
    """Return `function(*arguments)`, or None if it times out or SymPy fails."""
    with suppress(*SYMPY_FAILURES):
        return run_with_timeout(seconds, lambda: function(*arguments))
    return None
