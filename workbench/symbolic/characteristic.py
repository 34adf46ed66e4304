"""The roots of an operator with constant coefficients, in real radicals where those are short."""

from collections import Counter
from functools import reduce
from math import prod
from operator import add

import sympy
from sympy import I

from workbench.core.errors import InputError
from workbench.symbolic.operators import Operator
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.rational_functions import (
    RationalFunction,
    extract_coefficients,
    factor_polynomial,
    is_factorable,
    multiply_polynomials,
)
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.roots import Root
from workbench.symbolic.symbols import x

MAX_DEGREE = 6  # of a factor whose roots have no closed form
MAX_EXTENSION_DEGREE = 64  # maximum field extension degree: SymPy is uninterruptible above it


def find_characteristic_roots(field: AtomField, operator: Operator) -> dict[RationalFunction, int]:
    """The distinct roots of Σ a_k z^k, with their multiplicities."""
    multiplicities: Counter[RationalFunction] = Counter()
    for factor, multiplicity in _factor_characteristic_polynomial(field, operator):
        # p(z) and p(−z) must share their atoms, or zero sums of roots would go undetected.
        odd_coefficient = next((c / factor[-1] for c in factor[-2::-2] if c), None)
        sign = -1 if odd_coefficient and odd_coefficient.numerator.leading_coefficient() < 0 else 1
        for root in _solve_irreducible([c * sign**k for k, c in enumerate(factor[::-1])][::-1]):
            multiplicities[root * sign] += multiplicity
    return multiplicities


def _factor_characteristic_polynomial(
    field: AtomField, operator: Operator
) -> list[tuple[list[RationalFunction], int]]:
    """The coefficients of each factor of Σ a_k z^k, and its multiplicity."""
    operator_coefficients = [field.convert_formula(c) for c in operator.coefficients]
    if len(field.radicals) > 1:  # FLINT would treat the radicals as indeterminates
        radicals = (a for a in field.atoms.values() if isinstance(a, sympy.Pow) and a.is_number)
        if prod(radical.exp.q for radical in radicals) > MAX_EXTENSION_DEGREE:
            raise InputError(
                f"the operator has too many radicals "
                f"(extension degree above {MAX_EXTENSION_DEGREE}): write them as decimals"
            )
        polynomial = sympy.Add(*(c * x**k for k, c in enumerate(operator.coefficients)))
        factors = sympy.factor_list(polynomial.as_numer_denom()[0], extension=True)[1]
        coefficient_lists = [
            (sympy.Poly(f, x).all_coeffs()[::-1], n) for f, n in factors if f.has(x)
        ]
        return [([field.convert_formula(c) for c in factor], n) for factor, n in coefficient_lists]
    z, atom_index = (
        field.convert_formula(x) - field.convert_formula(field.origin),
        field.dependent_atoms[x][0],
    )
    factors = factor_polynomial(
        reduce(add, (c * z**k for k, c in enumerate(operator_coefficients))).numerator
    )[1]
    if any(f.degrees()[atom_index] > 2 and not is_factorable(f) for f, _ in factors):
        raise InputError("the operator contains powers that are too high for root finding")
    coefficient_lists = [
        ([RationalFunction(field, c) for c in extract_coefficients(f, atom_index)], n)
        for f, n in factors
    ]
    return [(factor, n) for factor, n in coefficient_lists if len(factor) > 1]


def _solve_irreducible(factor: list[RationalFunction]) -> list[RationalFunction]:
    """The roots of an irreducible polynomial, given from its constant term up."""
    field, degree = factor[0].field, len(factor) - 1
    c, b, *rest = monic = [part / factor[-1] for part in factor]
    if degree == 1:
        return [-c]
    if degree == 2:
        return [(_compute_square_root(b * b - c * 4) * sign - b) / 2 for sign in (1, -1)]
    if degree == 3 and not (b or rest[0]):
        real = -field.convert_formula(sympy.cbrt(convert_to_real_formula(c)))
        return [real * field.convert_formula((-1 + I * sympy.sqrt(3)) / 2) ** k for k in range(3)]
    if any(monic[1::2]) or degree % 2:
        return _build_indexed_roots(factor)
    if degree > 4:
        square_roots = [
            field.convert_formula(sympy.sqrt(convert_to_real_formula(root)))
            for root in _build_indexed_roots(factor[::2])
        ]
    elif _is_negative_at_test_point(convert_to_real_formula(rest[0] ** 2 - c * 4)):
        real, imaginary = (
            _compute_square_root(_compute_square_root(c) * 2 + rest[0] * sign) / 2
            for sign in (-1, 1)
        )
        square_roots = [real + field.i * imaginary, real - field.i * imaginary]
    else:
        square_roots = [_compute_square_root(root) for root in _solve_irreducible(factor[::2])]
    return [root * sign for root in square_roots for sign in (1, -1)]


def _build_indexed_roots(factor: list[RationalFunction]) -> list[RationalFunction]:
    """The roots as `Root` atoms, for a factor that is not solved in radicals."""
    if len(factor) - 1 > MAX_DEGREE:
        raise InputError(
            f"a kernel is derived for roots without a closed form up to degree {MAX_DEGREE}, "
            f"and this operator has a factor of degree {len(factor) - 1}"
        )
    sign = -1 if factor[-1].numerator.leading_coefficient() < 0 else 1
    formulas = [convert_to_real_formula(c * sign) for c in factor]
    return [factor[0].field.convert_formula(Root(k, *formulas)) for k in range(len(factor) - 1)]


def _compute_square_root(square: RationalFunction) -> RationalFunction:
    """One square root, with square factors extracted, and as i·√ if the radicand tests negative."""
    field = square.field
    if not square:
        return square
    content, factors = factor_polynomial(multiply_polynomials(square.numerator, square.denominator))
    square_part, radicand = (
        RationalFunction(field, square.denominator) ** -1,
        field.convert_number(content),
    )
    for factor, n in factors:
        square_part *= RationalFunction(field, factor ** (n // 2))
        radicand *= RationalFunction(field, factor ** (n % 2))
    formula = sympy.expand(convert_to_real_formula(radicand))
    is_negative = _is_negative_at_test_point(formula)
    return (
        square_part
        * field.i**is_negative
        * field.convert_formula(sympy.sqrt(-formula if is_negative else formula))
    )


def _is_negative_at_test_point(formula: sympy.Expr) -> bool:
    """The sign with all parameters at 5/7. It affects the form of a root, not its correctness."""
    return bool(formula.xreplace(dict.fromkeys(formula.free_symbols, sympy.S(5) / 7)).is_negative)
