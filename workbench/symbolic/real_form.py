"""Conversion of expansions to real SymPy formulas: factored, with conjugate terms paired."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import reduce
from operator import add

import sympy
from flint import fmpq_mpoly

from workbench.symbolic.expansions import Expansion
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.rational_functions import (
    IMAGINARY_INDEX,
    RING,
    RationalFunction,
    compute_gcd,
    compute_lcm,
    contains_atoms,
    convert_to_sympy_rational,
    factor_polynomial,
    multiply_polynomials,
)

type Spectrum = dict[RationalFunction, fmpq_mpoly]
type TrigonometricTerms = dict[
    tuple[RationalFunction, sympy.FunctionClass, RationalFunction], fmpq_mpoly
]

_MAX_FACTORED_TERMS = 400  # longer numerators are slow to factor and do not simplify


def convert_to_real_formula(value: Expansion | RationalFunction) -> sympy.Expr:
    expansion = (
        Expansion.from_rational_function(value) if isinstance(value, RationalFunction) else value
    )
    varying_exponentials = [
        k for k, z in expansion.field.exponents.items() if z.depends_on_variables
    ]
    # Exponentials in a denominator may cancel against those of the terms.
    if any(contains_atoms(c.denominator, varying_exponentials) for c in expansion.terms.values()):
        expansion = Expansion.from_rational_function(expansion.to_rational_function())
    conjugate_groups = defaultdict(list)
    for z, c in expansion.terms.items():
        key = tuple(_split_sign(part)[0] for part in z.split_real_imaginary())
        conjugate_groups[key].append((z, c))
    return sympy.Add(
        *(_convert_conjugate_group(expansion.field, terms) for terms in conjugate_groups.values())
    )


def _convert_conjugate_group(
    field: AtomField, terms: list[tuple[RationalFunction, RationalFunction]]
) -> sympy.Expr:
    """Σ c·exp(z) over one denominator, with the common factors in front."""
    denominator = compute_lcm(c.denominator for _, c in terms)
    numerators = [multiply_polynomials(c.numerator, denominator / c.denominator) for _, c in terms]
    common = compute_gcd(numerators)
    if len(common) > _MAX_FACTORED_TERMS:
        common = common.term_content()
    # The cofactor that is not extracted, such as a phase, is multiplied into the sum.
    factors, shift, cofactor = [], field.zero, field.one
    growing_exponentials = [
        k
        for k, z in field.exponents.items()
        if z.depends_on_variables and z.split_real_imaginary()[0]
    ]
    for polynomial, sign in (common, 1), (denominator, -1):
        coefficient, factorization = factor_polynomial(polynomial)
        cofactor *= coefficient**sign
        complex_factors: dict[int, fmpq_mpoly] = {}
        for factor, n in _merge_exponential_factors(field, factorization):
            is_distributed = (
                sign > 0 and len(factor) > 1 and contains_atoms(factor, growing_exponentials)
            )
            if not is_distributed and (real_factor := _extract_real_factor(field, factor)):
                formula, centre, phase = real_factor
                factors.append(formula ** (sign * n))
                shift, cofactor = shift + centre * (sign * n), cofactor * phase ** (sign * n)
            elif sign > 0:
                cofactor *= RationalFunction(field, factor**n)
            else:
                complex_factors[n] = complex_factors.get(n, 1) * factor
        for n, factor in complex_factors.items():
            factor = RationalFunction(field, factor).numerator
            fallback = (
                _convert_spectrum(field, field.compute_spectrum(factor)),
                field.zero,
                field.one,
            )
            formula, centre, phase = _extract_real_factor(field, factor) or fallback
            factors.append(formula**-n)
            shift, cofactor = shift - centre * n, cofactor * phase**-n
    spectrum: Spectrum = defaultdict(lambda: RING.constant(0))
    for (z, _), numerator in zip(terms, numerators, strict=True):
        term = cofactor * RationalFunction(field, numerator / common)
        for y, c in field.compute_spectrum(term.numerator).items():
            spectrum[z + y + shift] += c
    if len(rates := {z.split_real_imaginary()[0] for z in spectrum}) == 1 and (rate := rates.pop()):
        factors.append(_build_exponential(convert_to_real_formula(rate)))
        spectrum = {z - rate: c for z, c in spectrum.items()}
    coefficient, rest = _convert_spectrum(field, spectrum).primitive()
    return sympy.Mul(coefficient, *factors, rest)


def _merge_exponential_factors(
    field: AtomField, factors: list[tuple[fmpq_mpoly, int]]
) -> list[tuple[fmpq_mpoly, int]]:
    """Merge factors such as (e^w − 1)(e^w + 1), which would otherwise give half angles."""
    groups: dict[tuple[Hashable, int], fmpq_mpoly] = {}
    for index, (factor, n) in enumerate(factors):
        other_atoms = field.atoms.keys() - field.exponents.keys()
        group: Hashable = index
        if len(factor) > 1 and not contains_atoms(factor, other_atoms):
            group = tuple(k for k in field.exponents if contains_atoms(factor, [k]))
        key = group, n
        groups[key] = groups.get(key, 1) * factor
    return [(factor, n) for (_, n), factor in groups.items()]


def _extract_real_factor(
    field: AtomField, factor: fmpq_mpoly
) -> tuple[sympy.Expr, RationalFunction, RationalFunction] | None:
    """(f, z, phase) such that the factor is phase·exp(z)·f, for a real formula f."""
    if not contains_atoms(factor, [*field.exponents, IMAGINARY_INDEX]):
        return _convert_polynomial(field, factor), field.zero, field.one
    spectrum = field.compute_spectrum(factor)
    centre = reduce(add, spectrum) / len(spectrum)
    if RationalFunction(field, factor).depends_on_variables or not all(
        centre * 2 - z in spectrum for z in spectrum
    ):
        centre = centre.split_real_imaginary()[1] * field.i
    for phase in field.one, field.i:
        rotated = {
            z - centre: (RationalFunction(field, c) / phase).numerator for z, c in spectrum.items()
        }
        if not any(
            contains_atoms(c, [IMAGINARY_INDEX])
            for c in _pair_conjugate_terms(field, rotated).values()
        ):
            return _convert_spectrum(field, rotated), centre, phase
    return None


def _pair_conjugate_terms(field: AtomField, spectrum: Spectrum) -> TrigonometricTerms:
    """{(α, f, β): c} for the terms c·exp(α)·f(β), where f is cos or sin."""
    table: TrigonometricTerms = defaultdict(lambda: RING.constant(0))
    for z, c in spectrum.items():
        real, imaginary = z.split_real_imaginary()
        angle, sign = _split_sign(imaginary)
        table[real, sympy.cos, angle] += c
        if angle:
            table[real, sympy.sin, angle] += (field.i * RationalFunction(field, c * sign)).numerator
    return {key: c for key, c in table.items() if not c.is_zero()}


def _convert_spectrum(field: AtomField, spectrum: Spectrum) -> sympy.Expr:
    table, terms = _pair_conjugate_terms(field, spectrum), []
    while table:
        (real, function, angle), c = table.popitem()
        oscillation = _apply_cached(function, angle) if angle else 1
        if (opposite := table.pop((-real, function, angle), None)) is None:
            growth = _apply_cached(_build_exponential, real) if real else 1
            terms.append(_build_factored_product(field, c, oscillation, growth))
            continue
        for hyperbolic, coefficient in (sympy.cosh, c + opposite), (sympy.sinh, c - opposite):
            if not coefficient.is_zero():
                growth = _apply_cached(hyperbolic, real)
                terms.append(_build_factored_product(field, coefficient, oscillation, growth))
    return sympy.Add(*terms)


def _apply_cached(function: Callable[[sympy.Expr], sympy.Expr], z: RationalFunction) -> sympy.Expr:
    return z.field.get_or_compute((function, z), lambda: function(convert_to_real_formula(z)))


def _build_factored_product(
    field: AtomField, polynomial: fmpq_mpoly, *others: sympy.Expr
) -> sympy.Expr:
    should_factor = 1 < len(polynomial) <= _MAX_FACTORED_TERMS
    coefficient, factorization = (
        factor_polynomial(polynomial) if should_factor else (1, [(polynomial, 1)])
    )
    return sympy.Mul(
        convert_to_sympy_rational(coefficient),
        *(_convert_polynomial(field, f) ** n for f, n in factorization),
        *others,
    )


def _build_exponential(exponent: sympy.Expr) -> sympy.Expr:
    """exp(exponent), with exp(r·log x) written as x^r."""
    powers: list[sympy.Expr] = []
    for logarithm in exponent.atoms(sympy.log):
        rest, part = sympy.expand_mul(exponent).as_independent(logarithm, as_Add=True)
        if not (power := sympy.expand_mul(part / logarithm)).has(sympy.log):
            exponent, powers = rest, [*powers, logarithm.args[0] ** power]
    return sympy.Mul(sympy.exp(exponent), *powers)


def _convert_polynomial(field: AtomField, polynomial: fmpq_mpoly) -> sympy.Expr:
    atoms = [(k, atom) for k, atom in field.atoms.items() if contains_atoms(polynomial, [k])]
    return sympy.Add(
        *(
            sympy.Mul(
                convert_to_sympy_rational(coefficient),
                *(atom ** int(powers[k]) for k, atom in atoms if powers[k]),
            )
            for powers, coefficient in polynomial.terms()
        )
    )


def _split_sign(z: RationalFunction) -> tuple[RationalFunction, int]:
    return (-z, -1) if z and z.numerator.leading_coefficient() < 0 else (z, 1)
