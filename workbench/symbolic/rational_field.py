"""Exact arithmetic on formulas, as ratios of FLINT polynomials in their atoms.

An atom is a symbol, a radical, a root, an exponential or any other function value. Sines and
cosines are written in exponentials. Only true relations among the atoms are used, so a formula that
comes out as 0 is 0 wherever it is defined. One that does not may still be 0.
"""

from collections.abc import Callable
from functools import reduce
from math import gcd, lcm
from operator import add, mul
from typing import Any

import sympy
from flint import fmpq, fmpz_mat

from workbench.core.errors import InputError
from workbench.symbolic.rational_functions import (
    GENERATORS,
    MAX_ATOMS,
    RING,
    UNIT,
    Ratio,
    coefficients,
    factored,
    rational,
    times,
    uses,
)
from workbench.symbolic.roots import Root
from workbench.symbolic.symbols import VARIABLES

MAX_POWER = 1000
MAX_RADICAL = 64  # higher roots are taken as exponentials of logarithms

# Each function as exp(i^turns·z) and its inverse: (turns, sign between them).
WAVES = {sympy.cos: (1, 1), sympy.sin: (1, -1), sympy.cosh: (0, 1), sympy.sinh: (0, -1)}
QUOTIENTS: dict[Any, Callable[[Any], Any]] = {
    sympy.tan: lambda z: sympy.sin(z) / sympy.cos(z),
    sympy.cot: lambda z: sympy.cos(z) / sympy.sin(z),
    sympy.sec: lambda z: 1 / sympy.cos(z),
    sympy.csc: lambda z: 1 / sympy.sin(z),
    sympy.tanh: lambda z: sympy.sinh(z) / sympy.cosh(z),
}


class Field:
    """The atoms met so far. x, s and t are measured from `origin`."""

    def __init__(self, origin: sympy.Expr = sympy.S.Zero) -> None:
        self.atoms: dict[int, Any] = {}  # by place in RING; None for an exponential
        self.exponents: dict[int, Ratio] = {}
        self.moving: dict[sympy.Symbol, list[int]] = {v: [] for v in VARIABLES}
        self.relations: list[Any] = []  # the latest first
        self.radicals: list[Any] = []  # the relations that are applied at every step
        self._squares: list[int] = []
        self._units: dict[Any, list[tuple[fmpq, Ratio]]] = {}
        self._known: dict[Any, Any] = {}
        self.zero, self.one = self.number(0), self.number(1)
        self.i = self._known[sympy.I] = self._radical(sympy.I, -self.one, 2)
        shift = self.read(origin)
        for variable in VARIABLES:
            self._known[variable] = self._atom(variable - origin) + shift
        self.origin = origin

    def number(self, value: Any) -> Ratio:
        return Ratio(self, RING.constant(value))

    def read(self, formula: Any) -> Ratio:
        return self.once(formula, lambda: self._read(sympy.S(formula)))

    def exp(self, exponent: Ratio) -> Ratio:
        result = self.one
        for powers, size in exponent.top.terms():
            result *= self._exp(Ratio(self, RING.term(1, powers), exponent.bottom), size)
        return result

    def slope(self, k: int, variable: sympy.Symbol) -> Ratio:
        def compute() -> Ratio:
            if k in self.exponents:
                return self.exponents[k].diff(variable) * Ratio(self, GENERATORS[k])
            return self.read(self.atoms[k].diff(variable))

        return self.once(("slope", k, variable), compute)

    def image(self, k: int, variable: sympy.Symbol, value: sympy.Expr) -> Ratio:
        def compute() -> Ratio:
            if k in self.exponents:
                return self.exp(self.exponents[k].at(variable, value))
            return self.read(self.atoms[k].xreplace({variable: value}))

        return self.once(("image", k, variable, value), compute)

    def spectrum(self, polynomial: Any) -> dict[Ratio, Any]:
        """{z: c} such that `polynomial` is Σ c·exp(z), with each c free of exponentials."""
        parts = {self.zero: polynomial}
        for k, exponent in self.exponents.items():
            if uses(polynomial, [k]):
                whole, parts = parts, {}
                for z, part in whole.items():
                    for n, c in enumerate(coefficients(part, k)):
                        if not c.is_zero():
                            key = z + exponent * n
                            parts[key] = parts.get(key, 0) + c
        return {z: c for z, c in parts.items() if not c.is_zero()}

    def conjugate(self, polynomial: Any) -> Any:
        """What clears `polynomial` of square roots, where that brings in no zeros along x."""
        result = UNIT
        if uses(polynomial, self._squares):
            avoided = [*self.exponents, *(k for ks in self.moving.values() for k in ks)]
            if uses(polynomial, avoided):
                plain = (f**n for f, n in factored(polynomial)[1] if not uses(f, avoided))
                polynomial = reduce(mul, plain, UNIT)
            for k in self._squares:
                if uses(polynomial, [k]):
                    other = 2 * (polynomial % GENERATORS[k]) - polynomial
                    if norm := Ratio(self, times(polynomial, other)):
                        polynomial, result = norm.top, times(result, other)
        return result

    def once(self, key: Any, compute: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def _read(self, node: Any) -> Ratio:
        if node.is_Rational:
            return self.number(fmpq(node.p, node.q))
        if node.is_Add or node.is_Mul:
            return reduce(add if node.is_Add else mul, map(self.read, node.args))
        if node.is_Pow and node.exp.is_Rational and node.exp.q <= MAX_RADICAL:
            return self._power(node.base, node.exp.p, node.exp.q)
        if node.is_Pow:
            return self.exp(self.read(node.exp) * self.read(sympy.log(node.base)))
        if node is sympy.E or node.func is sympy.exp:
            return self.exp(self.read(node.as_base_exp()[1]))
        if node.func in WAVES:
            turns, sign = WAVES[node.func]
            wave = self.exp(self.read(node.args[0]) * self.i**turns)
            return (wave + wave**-1 * sign) / (self.i ** (turns * (sign < 0)) * 2)
        if node.func in QUOTIENTS:
            return self.read(QUOTIENTS[node.func](node.args[0]))
        if isinstance(node, Root):
            self._roots(node)
            return self._known[node]
        if node in (sympy.nan, sympy.zoo, sympy.oo, -sympy.oo):
            raise ZeroDivisionError
        return self._special(node)

    def _special(self, node: Any) -> Ratio:
        if node.func is sympy.Abs and node.args[0].is_real:
            return self._radical(node, self.read(node.args[0]) ** 2, 2)
        if node.func is sympy.log and node.args[0].is_Rational:
            primes = _primes(fmpq(node.args[0].p, node.args[0].q))
            if [n for _, n in primes] != [1]:
                return self.read(sympy.Add(*(n * sympy.log(p) for p, n in primes)))
        if isinstance(node, sympy.Integral) and len({*node.limits[0][1:]}) == 1 < len(
            node.limits[0]
        ):
            return self.zero
        if isinstance(node, sympy.functions.special.bessel.BesselBase):
            lowered = sympy.expand_func(node)
            if lowered != node:
                return self.read(lowered)
        return self._atom(node)

    def _atom(self, formula: Any, exponent: Ratio | None = None) -> Ratio:
        if len(self.atoms) == MAX_ATOMS:
            raise InputError(f"a kernel may hold {MAX_ATOMS} parameters, roots and function values")
        k = MAX_ATOMS - 1 - len(self.atoms)
        self.atoms[k] = formula
        if exponent is not None:
            self.exponents[k] = exponent
        for variable, atoms in self.moving.items():
            if variable in formula.free_symbols if exponent is None else exponent.uses(atoms):
                atoms.append(k)
        return Ratio(self, GENERATORS[k])

    def _radical(self, formula: Any, base: Ratio, degree: int) -> Ratio:
        """The atom `formula`, whose power `degree` is the polynomial `base`."""
        if not base.bottom.is_one():
            return self._atom(formula)
        atom = self._atom(formula)
        self.relations.insert(0, atom.top**degree - base.top)
        self.radicals.insert(0, self.relations[0])
        self._squares[:0] = [min(self.atoms)] * (degree == 2)
        return atom

    def _power(self, base: Any, p: int, q: int) -> Ratio:
        """The principal value of base^(p/q), through one atom for each prime power in q."""
        if abs(p) > MAX_POWER * q:
            raise InputError(f"a kernel may hold powers up to {MAX_POWER}")
        value = self.read(base)
        if q == 1 or not value:
            return value**p
        if not 0 < p < q or p > 1:
            return value ** (p // q) * self._power(base, 1, q) ** (p % q)
        prime, count = _primes(fmpq(q))[0]
        if prime**count < q:
            first, second = prime**count, q // prime**count
            u = pow(second, -1, first)
            return self._power(base, u, first) * self._power(
                base, (1 - u * second) // first, second
            )
        size = _content(value.top) / _content(value.bottom)
        primes = _primes(size)
        if base.is_Integer and base > 0 and [n for _, n in primes] == [1]:
            size, primes = fmpq(1), []
        scale = reduce(mul, (self._power(sympy.Integer(b), n, q) for b, n in primes), self.one)

        def new() -> Ratio:
            bottom = 1 if value.bottom.is_one() else base.as_numer_denom()[1]
            formula = bottom * base ** sympy.Rational(1, q) / rational(size) ** sympy.Rational(1, q)
            power = self._power(base, 1, q // prime) * (self.read(bottom) / scale) ** prime
            return self._radical(formula, power, prime) / self.read(bottom)

        return scale if value / size == self.one else scale * self.once((value / size, q), new)

    def _roots(self, root: Root) -> None:
        """All roots of one polynomial. Each is a root of the quotient by those before it."""
        *lower, leading = map(self.read, root.args[1:])
        scale = sympy.S.One if root.args[-1].is_Rational else root.args[-1]
        n, factor = len(lower), self.read(scale)
        quotient = [self.one, *(c / leading * factor**k for k, c in enumerate(lower[::-1], 1))]
        for k in range(n):
            formula = Root(k, *root.args[1:])
            atom = self._atom(formula * scale)
            for j in range(1, len(quotient)):
                quotient[j] += quotient[j - 1] * atom
            self.relations.insert(0, quotient.pop().top)
            self._known[formula] = atom / factor

    def _exp(self, unit: Ratio, size: fmpq) -> Ratio:
        """exp(size·unit), as a product of small powers of known exponentials if it is one."""
        multiple = rational(size)
        if sympy.pi in self._known and unit == self._known[sympy.pi] * self.i and 12 % size.q == 0:
            return self.read(
                sympy.cos(multiple * sympy.pi) + sympy.I * sympy.sin(multiple * sympy.pi)
            )
        known = self._units.setdefault(unit, [])
        for k, atom in self.atoms.items():
            if isinstance(atom, sympy.log) and unit == Ratio(self, GENERATORS[k]):
                if size.q <= MAX_RADICAL:
                    return self.read(atom.args[0] ** multiple)
                if not known:
                    known.append((fmpq(1), self.read(atom.args[0])))
        powers = _combination(size, [q for q, _ in known])
        if powers is None:
            known.append((abs(size), self._atom(None, unit * abs(size))))
            return known[-1][1] ** (1 if size > 0 else -1)
        return reduce(mul, (atom**n for (_, atom), n in zip(known, powers, strict=True)))


def _content(polynomial: Any) -> fmpq:
    sizes = polynomial.coeffs()
    return fmpq(gcd(*(int(c.p) for c in sizes)), lcm(*(int(c.q) for c in sizes)))


def _primes(number: fmpq) -> list[tuple[int, int]]:
    """Factors and their powers. Large factors need not be prime."""
    sides = (number.p, 1), (number.q, -1)
    return [(int(p), sign * int(n)) for side, sign in sides for p, n in side.factor_smooth(15)]


def _combination(target: fmpq, sizes: list[fmpq]) -> list[int] | None:
    """Small integers n with Σ n·size = target, if lattice reduction finds any."""
    numbers = [*sizes, -target]
    scale = 2**20 * lcm(*(int(q.q) for q in numbers))
    rows = [
        [int(i == j) for j in range(len(numbers))] + [(q * scale).p] for i, q in enumerate(numbers)
    ]
    for *powers, last, rest in fmpz_mat(rows).lll().tolist():
        if rest == 0 and abs(last) == 1 and max(map(abs, powers)) <= 16:
            return [int(n * last) for n in powers]
    return None
