"""Rational functions in FLINT: the coefficients of the search, many times faster than SymPy's."""

from collections.abc import Iterable
from math import comb
from typing import Protocol, Self, cast

import sympy
from flint import fmpq, fmpq_mpoly, fmpq_mpoly_ctx

# A power with more terms is a generator: FLINT cannot be interrupted, and aborts if out of memory.
MAX_TERMS = 10_000


class Coefficient(Protocol):
    """An element of a `CoefficientField`: an `fmpq` or a `PolynomialFraction`. Zero is falsy."""

    def __add__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: Self, /) -> Self: ...
    def __truediv__(self, other: Self, /) -> Self: ...
    def __neg__(self) -> Self: ...


class PolynomialFraction:
    """numerator/denominator in lowest terms."""

    __slots__ = ("denominator", "numerator")

    def __init__(self, numerator: fmpq_mpoly, denominator: fmpq_mpoly) -> None:
        if not denominator.is_one():
            divisor = numerator.gcd(denominator) * denominator.leading_coefficient()
            numerator, denominator = numerator / divisor, denominator / divisor
        self.numerator, self.denominator = numerator, denominator

    def __add__(self, other: PolynomialFraction) -> PolynomialFraction:
        if self.denominator == other.denominator:
            return PolynomialFraction(self.numerator + other.numerator, self.denominator)
        return PolynomialFraction(
            self.numerator * other.denominator + other.numerator * self.denominator,
            self.denominator * other.denominator,
        )

    def __mul__(self, other: PolynomialFraction) -> PolynomialFraction:
        return PolynomialFraction(
            self.numerator * other.numerator, self.denominator * other.denominator
        )

    def __truediv__(self, other: PolynomialFraction) -> PolynomialFraction:
        return PolynomialFraction(
            self.numerator * other.denominator, self.denominator * other.numerator
        )

    def __neg__(self) -> PolynomialFraction:
        return PolynomialFraction(-self.numerator, self.denominator)

    def __bool__(self) -> bool:
        return not self.numerator.is_zero()


class CoefficientField:
    """The rational functions of the generators of `scalars`, or the rationals if there are none."""

    def __init__(self, scalars: Iterable[sympy.Expr]) -> None:
        self._generators = list(sympy.ordered({g for s in scalars for g in find_generators(s)}))
        self._ring = fmpq_mpoly_ctx.get(("g", len(self._generators) or 1))
        self.one = self.from_expression(sympy.S.One)

    def from_expression(self, scalar: sympy.Expr) -> Coefficient:
        if not self._generators:
            return fmpq(scalar.p, scalar.q)
        return self._build_fraction(scalar)

    def to_expression(self, element: Coefficient) -> sympy.Expr:
        if not isinstance(element, PolynomialFraction):
            return _convert_rational(cast(fmpq, element))
        return self._to_factored(element.numerator) / self._to_factored(element.denominator)

    def list_factors(self, element: Coefficient) -> list[sympy.Expr]:
        """The nonconstant irreducible factors of the numerator of `element`."""
        if not isinstance(element, PolynomialFraction):
            return []
        return [self._to_expanded(factor) for factor, _ in element.numerator.factor()[1]]

    def _build_fraction(self, scalar: sympy.Expr) -> PolynomialFraction:
        one = self._ring.constant(1)
        if scalar.is_Rational:
            return PolynomialFraction(one * fmpq(scalar.p, scalar.q), one)
        if scalar.is_Add or scalar.is_Mul:
            total, *operands = map(self._build_fraction, scalar.args)
            for operand in operands:
                total = total + operand if scalar.is_Add else total * operand
            return total
        base, exponent = _split_integer_power(scalar)
        if exponent == 1:
            return PolynomialFraction(self._ring.gen(self._generators.index(base)), one)
        fraction = self._build_fraction(base)
        powers = fraction.numerator ** abs(exponent), fraction.denominator ** abs(exponent)
        return PolynomialFraction(*(powers if exponent > 0 else powers[::-1]))

    def _to_factored(self, polynomial: fmpq_mpoly) -> sympy.Expr:
        constant, factors = polynomial.factor()
        powers = (self._to_expanded(factor) ** int(exponent) for factor, exponent in factors)
        return sympy.Mul(_convert_rational(constant), *powers)

    def _to_expanded(self, polynomial: fmpq_mpoly) -> sympy.Expr:
        terms = []
        for exponents, coefficient in polynomial.terms():
            monomial = (g ** int(k) for g, k in zip(self._generators, exponents, strict=True))
            terms.append(sympy.Mul(_convert_rational(coefficient), *monomial))
        return sympy.Add(*terms)


def find_generators(scalar: sympy.Expr) -> set[sympy.Expr]:
    """The outermost subexpressions other than rationals, sums, products and integer powers."""
    if scalar.is_Rational or scalar.is_Add or scalar.is_Mul:
        return {generator for arg in scalar.args for generator in find_generators(arg)}
    base, exponent = _split_integer_power(scalar)
    return {base} if exponent == 1 else find_generators(base)


def _convert_rational(value: fmpq) -> sympy.Rational:
    return sympy.Rational(int(value.p), int(value.q))


def _split_integer_power(scalar: sympy.Expr) -> tuple[sympy.Expr, int]:
    """`scalar` as a base and an integer exponent: a^(−3/2) is (√a)⁻³."""
    if scalar.is_Pow and scalar.exp.is_Rational and _is_expandable(scalar):
        return scalar.base ** sympy.Rational(1, scalar.exp.q), scalar.exp.p
    return scalar, 1


def _is_expandable(power: sympy.Pow) -> bool:
    degree, term_count = abs(power.exp.p), len(sympy.Add.make_args(power.base))
    return bool(degree <= MAX_TERMS and comb(degree + term_count - 1, degree) <= MAX_TERMS)
