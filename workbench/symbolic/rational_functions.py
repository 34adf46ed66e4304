"""Rational functions in FLINT, whose indeterminates are the atoms of an `AtomField`."""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from operator import mod, mul
from typing import TYPE_CHECKING

import sympy
from flint import fmpq, fmpq_mpoly, fmpq_mpoly_ctx

from workbench.core.errors import InputError

if TYPE_CHECKING:  # rational_field imports this module
    from workbench.symbolic.rational_field import AtomField

MAX_ATOMS = 64

# FLINT cannot be interrupted by a timeout or by Ctrl-C, so the size of each operation is limited.
MAX_TERMS = 40_000  # of one polynomial
MAX_PRODUCT_COST = 3 * 10**6  # term pairs in one product, weighted by coefficient length
MAX_FACTORED_DEGREE = 32  # in any one atom

# Later atoms come first in this order, so a remainder rewrites an atom in earlier ones.
RING = fmpq_mpoly_ctx.get(("g", MAX_ATOMS), "lex")
GENERATORS = RING.gens()
IMAGINARY_INDEX = MAX_ATOMS - 1  # the index of i, the first atom
ONE_POLYNOMIAL = RING.constant(1)


class RationalFunction:
    """numerator/denominator, in lowest terms and with a monic denominator."""

    def __init__(
        self, field: AtomField, numerator: fmpq_mpoly, denominator: fmpq_mpoly = ONE_POLYNOMIAL
    ) -> None:
        for relation in field.radicals:
            numerator %= relation
        _check_size(max(len(numerator), len(denominator)), MAX_TERMS, "term count")
        if not denominator.is_one():
            reduced = reduce(mod, field.radicals, denominator)
            if reduced.is_zero():
                raise ZeroDivisionError
            # Reducing a squared determinant would hide that it is a square.
            if reduced != denominator and (
                len(denominator) == 1 or not contains_atoms(denominator, field.exponents)
            ):
                denominator = reduced
            common = numerator.gcd(denominator) * denominator.leading_coefficient()
            numerator, denominator = numerator / common, denominator / common
        self.field, self.numerator, self.denominator = field, numerator, denominator

    def __bool__(self) -> bool:
        return not self.numerator.is_zero()

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, RationalFunction)
            and self.numerator == other.numerator
            and self.denominator == other.denominator
        )

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(str(self.numerator))

    def __add__(self, other: RationalFunction) -> RationalFunction:
        if not (self and other):
            return self or other
        if self.denominator == other.denominator:
            return RationalFunction(self.field, self.numerator + other.numerator, self.denominator)
        common = self.denominator.gcd(other.denominator)
        own_cofactor, other_cofactor = self.denominator / common, other.denominator / common
        numerator = multiply_polynomials(self.numerator, other_cofactor)
        numerator += multiply_polynomials(other.numerator, own_cofactor)
        return RationalFunction(
            self.field, numerator, multiply_polynomials(own_cofactor, other.denominator)
        )

    def __neg__(self) -> RationalFunction:
        return self * -1

    def __sub__(self, other: RationalFunction) -> RationalFunction:
        return self + -other

    def __mul__(self, other: RationalFunction | int | fmpq) -> RationalFunction:
        if not isinstance(other, RationalFunction):
            return RationalFunction(self.field, self.numerator * other, self.denominator)
        return RationalFunction(
            self.field,
            multiply_polynomials(self.numerator, other.numerator),
            multiply_polynomials(self.denominator, other.denominator),
        )

    def __truediv__(self, other: RationalFunction | int | fmpq) -> RationalFunction:
        return self * (other**-1 if isinstance(other, RationalFunction) else fmpq(1) / other)

    def __pow__(self, n: int) -> RationalFunction:
        if n < 0:
            conjugate = self.field.compute_rationalizing_factor(self.numerator)
            reciprocal = RationalFunction(
                self.field,
                multiply_polynomials(self.denominator, conjugate),
                multiply_polynomials(self.numerator, conjugate),
            )
            return reciprocal**-n
        if len(self.numerator) == len(self.denominator) == 1:
            return RationalFunction(self.field, self.numerator**n, self.denominator**n)
        return reduce(mul, [self] * n, self.field.one)

    def contains_atoms(self, atom_indices: Iterable[int]) -> bool:
        return contains_atoms(self.numerator, atom_indices) or contains_atoms(
            self.denominator, atom_indices
        )

    @property
    def depends_on_variables(self) -> bool:
        return any(
            self.contains_atoms(atom_indices)
            for atom_indices in self.field.dependent_atoms.values()
        )

    def split_real_imaginary(self) -> tuple[RationalFunction, RationalFunction]:
        """The terms without i, and the factor of i."""
        imaginary, real = divmod(self.numerator, GENERATORS[IMAGINARY_INDEX])
        return (
            RationalFunction(self.field, real, self.denominator),
            RationalFunction(self.field, imaginary, self.denominator),
        )

    def compute_derivative(self, variable: sympy.Symbol) -> RationalFunction:
        field, total = self.field, self.field.zero
        for k in list(field.dependent_atoms[variable]):
            numerator, denominator = self.numerator.derivative(k), self.denominator.derivative(k)
            if denominator.is_zero():
                denominator = self.denominator
            else:
                numerator = multiply_polynomials(numerator, self.denominator)
                numerator -= multiply_polynomials(self.numerator, denominator)
                denominator = multiply_polynomials(self.denominator, self.denominator)
            if not numerator.is_zero():
                partial_derivative = RationalFunction(field, numerator, denominator)
                total += partial_derivative * field.differentiate_atom(k, variable)
        return total

    def substitute_variable(self, variable: sympy.Symbol, value: sympy.Expr) -> RationalFunction:
        """Substitute `value`, which must be free of `variable`, for `variable`."""
        result = self
        for k in list(self.field.dependent_atoms[variable]):
            if result.contains_atoms([k]):
                image = self.field.substitute_in_atom(k, variable, value)
                numerator = _evaluate_horner(result.numerator, k, image)
                result = (
                    numerator
                    if result.denominator.is_one()
                    else numerator / _evaluate_horner(result.denominator, k, image)
                )
        return result

    def reduce_by_relations(self) -> RationalFunction:
        """Apply the relations among roots. Doing so in every operation would enlarge results."""
        return RationalFunction(
            self.field, reduce(mod, self.field.relations, self.numerator), self.denominator
        )

    def is_provably_zero(self) -> bool:
        """Whether the coefficient of every exponential reduces to 0."""
        parts = self.field.compute_spectrum(self.numerator).values()
        return not any(RationalFunction(self.field, part).reduce_by_relations() for part in parts)


def invert_matrix(matrix: Sequence[Sequence[RationalFunction]]) -> list[list[RationalFunction]]:
    """Invert by fraction-free elimination, so that the determinant is the only divisor."""
    field, size = matrix[0][0].field, len(matrix)
    rows = []
    for i, entries in enumerate(matrix):
        scale = compute_lcm(entry.denominator for entry in entries)
        unit = [scale * int(i == j) for j in range(size)]
        rows.append(
            [multiply_polynomials(entry.numerator, scale / entry.denominator) for entry in entries]
            + unit
        )
    # Remove each column's common factor, such as e^r − 1, which would enlarge the minors.
    column_factors = [compute_gcd(row[j] for row in rows) for j in range(size)]
    if any(
        factor.is_zero() or RationalFunction(field, factor).is_provably_zero()
        for factor in column_factors
    ):
        raise ZeroDivisionError
    rows = [[a / b for a, b in zip(row, column_factors, strict=False)] + row[size:] for row in rows]
    previous_pivot = ONE_POLYNOMIAL
    for k in range(size):
        candidate_rows = [i for i in range(k, size) if not rows[i][k].is_zero()]
        if not candidate_rows:
            raise ZeroDivisionError
        pivot_index = min(candidate_rows, key=lambda i: len(rows[i][k]))
        rows[k], rows[pivot_index] = rows[pivot_index], rows[k]
        pivot = rows[k]
        for i, row in enumerate(rows):
            if i != k:
                entry_pairs = zip(row, pivot, strict=True)
                rows[i] = [
                    (multiply_polynomials(a, pivot[k]) - multiply_polynomials(b, row[k]))
                    / previous_pivot
                    for a, b in entry_pairs
                ]
        previous_pivot = pivot[k]
    determinant = RationalFunction(field, previous_pivot)
    if determinant.is_provably_zero():
        raise ZeroDivisionError
    reciprocal = determinant**-1
    scales = (reciprocal / RationalFunction(field, factor) for factor in column_factors)
    pairs = zip(rows, scales, strict=True)
    return [
        [RationalFunction(field, entry) * scale for entry in row[size:]] for row, scale in pairs
    ]


def convert_to_sympy_rational(number: int | fmpq) -> sympy.Expr:
    return sympy.Rational(int(number.numerator), int(number.denominator))


def contains_atoms(polynomial: fmpq_mpoly, atom_indices: Iterable[int]) -> bool:
    return any(not polynomial.derivative(k).is_zero() for k in atom_indices)


def extract_coefficients(polynomial: fmpq_mpoly, atom_index: int) -> list[fmpq_mpoly]:
    """The coefficients of the powers of one atom, in increasing degree."""
    coefficients = []
    while not polynomial.is_zero():
        polynomial, remainder = divmod(polynomial, GENERATORS[atom_index])
        coefficients.append(remainder)
    return coefficients


def multiply_polynomials(a: fmpq_mpoly, b: fmpq_mpoly) -> fmpq_mpoly:
    cost = len(a) * len(b)
    if cost > 10_000:  # below this, measuring the coefficients is not worth its cost
        cost *= 1 + _count_coefficient_words(a) * _count_coefficient_words(b) // 50
    _check_size(cost, MAX_PRODUCT_COST, "multiplication cost")
    return a * b


def compute_gcd(polynomials: Iterable[fmpq_mpoly]) -> fmpq_mpoly:
    return reduce(lambda a, b: a.gcd(b), polynomials)


def compute_lcm(polynomials: Iterable[fmpq_mpoly]) -> fmpq_mpoly:
    multiple = ONE_POLYNOMIAL
    for polynomial in polynomials:
        multiple = multiply_polynomials(multiple / multiple.gcd(polynomial), polynomial)
        _check_size(len(multiple), MAX_TERMS, "term count")
    return multiple


def is_factorable(polynomial: fmpq_mpoly) -> bool:
    """Whether factoring is fast. Sparse input is slow: seconds for a trinomial of degree 30."""
    return max(polynomial.degrees()) <= min(MAX_FACTORED_DEGREE, 17 + len(polynomial))


def factor_polynomial(polynomial: fmpq_mpoly) -> tuple[fmpq, list[tuple[fmpq_mpoly, int]]]:
    """The content, and square-free factors with multiplicities: irreducible if `is_factorable`."""
    content, parts = polynomial.factor_squarefree()
    factors = []
    for part, n in parts:
        scale, part_factors = (
            part.factor() if len(part) > 1 and is_factorable(part) else (1, [(part, 1)])
        )
        content *= scale**n
        factors += [(factor, int(n)) for factor, _ in part_factors]
    return content, factors


def _count_coefficient_words(polynomial: fmpq_mpoly) -> int:
    return 1 + max(c.height_bits() for c in polynomial.coeffs()) // 64


def _check_size(size: int, limit: int, quantity: str) -> None:
    if size > limit:
        raise InputError(
            f"the closed form is too large: a polynomial's {quantity} is {size}; "
            f"the limit is {limit}"
        )


def _evaluate_horner(
    polynomial: fmpq_mpoly, atom_index: int, value: RationalFunction
) -> RationalFunction:
    result = value.field.zero
    for c in reversed(extract_coefficients(polynomial, atom_index)):
        result = result * value + RationalFunction(value.field, c)
    return result
