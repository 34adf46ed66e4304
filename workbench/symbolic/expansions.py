"""Sums of exponentials in x, s and t, and their calculus, for deriving and proving kernels."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add, mul

import sympy

from workbench.symbolic.parsing import FormulaLike
from workbench.symbolic.rational_field import EXPONENTIAL_FORMS, AtomField
from workbench.symbolic.rational_functions import RationalFunction, contains_atoms
from workbench.symbolic.symbols import VARIABLES


class Expansion:
    """Σ c·exp(z) over `terms` {z: c}, where each z is linear in x, s and t and 0 at the origin.

    The terms are stored separately because a common denominator causes expression swell.
    """

    def __init__(
        self, field: AtomField, terms: Iterable[tuple[RationalFunction, RationalFunction]] = ()
    ) -> None:
        summed: dict[RationalFunction, RationalFunction] = {}
        for z, c in terms:
            summed[z] = summed[z] + c if z in summed else c
        self.field, self.terms = field, {z: c for z, c in summed.items() if c}

    @staticmethod
    def from_rational_function(ratio: RationalFunction) -> Expansion:
        return Expansion(ratio.field, [(ratio.field.zero, ratio)])

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: Expansion) -> Expansion:
        return sum_expansions(self.field, [self, other])

    def __neg__(self) -> Expansion:
        return self * -1

    def __sub__(self, other: Expansion) -> Expansion:
        return self + -other

    def __mul__(self, other: Expansion | RationalFunction | int) -> Expansion:
        own_terms = self.terms.items()
        if not isinstance(other, Expansion):
            return Expansion(self.field, ((z, c * other) for z, c in own_terms))
        return Expansion(
            self.field, ((z + y, c * b) for z, c in own_terms for y, b in other.terms.items())
        )

    def compute_reciprocal(self) -> Expansion:
        if len(self.terms) != 1:
            return Expansion.from_rational_function(self.to_rational_function() ** -1)
        return Expansion(self.field, ((-z, c**-1) for z, c in self.terms.items()))

    def to_rational_function(self) -> RationalFunction:
        return reduce(
            add,
            (c * self.field.compute_exponential(z) for z, c in self.terms.items()),
            self.field.zero,
        )

    def compute_derivative(self, variable: sympy.Symbol, order: int = 1) -> Expansion:
        terms = []
        for z, c in self.terms.items():
            rate = z.compute_derivative(variable)
            for _ in range(order):
                c = c.compute_derivative(variable) + c * rate
            terms.append((z, c))
        return Expansion(self.field, terms)

    def compute_derivatives(self, variable: sympy.Symbol, count: int) -> list[Expansion]:
        """The derivatives of orders 0 to `count` − 1."""
        derivatives = [self]
        while len(derivatives) < count:
            derivatives.append(derivatives[-1].compute_derivative(variable))
        return derivatives

    def substitute_variable(self, variable: sympy.Symbol, value: sympy.Expr) -> Expansion:
        field, terms = self.field, []
        for z, c in self.terms.items():
            z, c = z.substitute_variable(variable, value), c.substitute_variable(variable, value)
            if z and value not in VARIABLES:
                offset = _evaluate_at_origin(z)
                z, c = z - offset, c * field.compute_exponential(offset)
            terms.append((z, c))
        return Expansion(field, terms)

    def swap_arguments(self) -> Expansion:
        """Exchange s and t. The expansion must be free of x."""
        x, s, t = VARIABLES
        return self.substitute_variable(s, x).substitute_variable(t, s).substitute_variable(x, t)

    def integrate_terms(self, variable: sympy.Symbol) -> tuple[Expansion, Expansion]:
        """An antiderivative of the terms that are polynomials times exponentials, and the rest."""
        field, integrated, remaining = self.field, [], []
        variable_atom, *dependent_atoms = field.dependent_atoms[variable]
        for z, c in self.terms.items():
            if contains_atoms(c.numerator, dependent_atoms) or contains_atoms(
                c.denominator, [variable_atom, *dependent_atoms]
            ):
                remaining.append((z, c))
            elif not (rate := z.compute_derivative(variable)):
                integrated.append(
                    (z, RationalFunction(field, c.numerator.integral(variable_atom), c.denominator))
                )
            else:  # integrate by parts until the polynomial's derivative is 0
                inverse = rate**-1
                while c:
                    integrated.append((z, c := c * inverse))
                    c = -c.compute_derivative(variable)
        return Expansion(field, integrated), Expansion(field, remaining)

    def drop_zero_terms(self) -> Expansion:
        """Remove the terms that are proved to be 0."""
        nonzero = Expansion(
            self.field, ((z, c) for z, c in self.terms.items() if not c.is_provably_zero())
        )
        varying_exponentials = [
            k for k, z in self.field.exponents.items() if z.depends_on_variables
        ]
        if (
            any(c.contains_atoms(varying_exponentials) for c in nonzero.terms.values())
            and nonzero.to_rational_function().is_provably_zero()
        ):
            return Expansion(self.field)
        return nonzero


def sum_expansions(field: AtomField, parts: Iterable[Expansion]) -> Expansion:
    return Expansion(field, (term for part in parts for term in part.terms.items()))


def compute_dot_product(
    left: Sequence[Expansion], right: Sequence[Expansion | RationalFunction]
) -> Expansion:
    return sum_expansions(
        left[0].field, (a * b for a, b in zip(left, right, strict=True) if a and b)
    )


def build_expansion(field: AtomField, formula: FormulaLike) -> Expansion:
    node = sympy.S(formula)
    exponents = (f.args[-1] for f in node.atoms(sympy.exp, sympy.Pow, *EXPONENTIAL_FORMS))
    if not any(z.has(*VARIABLES) for z in exponents):
        return Expansion.from_rational_function(field.convert_formula(node))
    return field.get_or_compute((build_expansion, node), lambda: _expand_node(field, node))


def _expand_node(field: AtomField, node: sympy.Expr) -> Expansion:
    if node.is_Add or node.is_Mul:
        parts = [build_expansion(field, part) for part in node.args]
        return sum_expansions(field, parts) if node.is_Add else reduce(mul, parts)
    if node.is_Pow and node.exp.is_Integer:
        base = build_expansion(field, node.base)
        return reduce(
            mul, [base if node.exp > 0 else base.compute_reciprocal()] * abs(int(node.exp))
        )
    if node.is_Pow or node.func is sympy.exp or node.func in EXPONENTIAL_FORMS:
        i_power, sign = EXPONENTIAL_FORMS.get(node.func, (0, 0))
        factor = field.convert_formula(sympy.log(node.base)) if node.is_Pow else field.i**i_power
        z = field.convert_formula(node.args[-1]) * factor
        if _is_rational_in_variables(z) and not any(
            z.compute_derivative(variable).depends_on_variables for variable in VARIABLES
        ):
            offset = _evaluate_at_origin(z)
            terms = [
                (z - offset, field.compute_exponential(offset)),
                (offset - z, field.compute_exponential(-offset) * sign),
            ]
            return Expansion(field, terms) * (field.i ** -(i_power * (sign < 0)) / (1 + abs(sign)))
    return Expansion.from_rational_function(field.convert_formula(node))


def _is_rational_in_variables(z: RationalFunction) -> bool:
    return not any(z.contains_atoms(atoms[1:]) for atoms in z.field.dependent_atoms.values())


def _evaluate_at_origin(z: RationalFunction) -> RationalFunction:
    origin: dict[str | int, int] = dict.fromkeys(
        (atoms[0] for atoms in z.field.dependent_atoms.values()), 0
    )
    return RationalFunction(z.field, z.numerator.subs(origin), z.denominator)
