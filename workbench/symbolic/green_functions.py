"""Kernels from Green's functions.

With f and its first m − 1 derivatives 0 at a, the kernel is K₀(s, t) = ∫ G(s, u) G(t, u)/p(u) du
from a to s. Other side conditions subtract, in s and in t, the null function with the same values
of the conditions. On a circle the kernel is a Fourier series, summed here by residues.
"""

from collections.abc import Sequence
from functools import reduce
from math import factorial
from operator import add, mul

import sympy
from sympy.polys.appellseqs import bernoulli_poly

from workbench.core.errors import InputError
from workbench.core.shared_precision import use_flint_precision
from workbench.symbolic.balls import compute_enclosure
from workbench.symbolic.conditions import Condition, Domain
from workbench.symbolic.expansions import (
    Expansion,
    build_expansion,
    compute_dot_product,
    sum_expansions,
)
from workbench.symbolic.mesh import SiteMesh
from workbench.symbolic.operators import Penalty
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.rational_functions import RationalFunction, invert_matrix
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.roots import Root
from workbench.symbolic.symbols import s, t, x

type RootMultiplicities = dict[RationalFunction, int]
type CellBranches = dict[tuple[int, int], Expansion]


def build_bernoulli_kernel(order: int, domain: Domain, is_periodic: bool) -> sympy.Expr:
    """k_m(s) k_m(t) + (−1)^(m−1) k_2m(t − s) on [0, 1], without the first term if periodic."""
    a, b = domain
    kernel = (-1) ** (order - 1) * build_scaled_bernoulli(2 * order, t - s, b - a)
    if is_periodic:
        return kernel
    return kernel + (b - a) * sympy.Mul(
        *(build_scaled_bernoulli(order, v - a, b - a) for v in (s, t))
    )


def build_scaled_bernoulli(n: int, offset: sympy.Expr, length: sympy.Expr) -> sympy.Expr:
    """length^(n−1)·B_n(offset/length)/n!, whose n-th derivative integrates to 1."""
    coefficients = bernoulli_poly(n, x, polys=True).all_coeffs()
    terms = (
        c / factorial(n) * length ** (k - 1) * offset ** (n - k) for k, c in enumerate(coefficients)
    )
    return sympy.Add(*terms)


def build_exponential_basis(roots: RootMultiplicities) -> list[Expansion]:
    """A complex basis of the null space, in s."""
    field = next(iter(roots)).field
    offset = field.convert_formula(s - field.origin)
    return [Expansion(field, [(r * offset, offset**k)]) for r, n in roots.items() for k in range(n)]


def build_real_null_basis(roots: RootMultiplicities) -> list[sympy.Expr]:
    """A real basis of the null space: x^k·exp(αx), times cos βx and sin βx."""
    basis, remaining = [], sorted(roots, key=bool)
    while remaining:
        root = remaining.pop(0)
        field, conjugate = root.field, _find_conjugate(root, remaining)
        offset = field.convert_formula(x - field.origin)
        if conjugate is None:
            root_modes = [sympy.exp(convert_to_real_formula(root * offset))]
        else:
            remaining.remove(conjugate)
            rate = (root + conjugate) * offset / 2
            angle = (root - conjugate) * offset / (field.i * 2)
            angle = -angle if angle.numerator.leading_coefficient() < 0 else angle
            growth, phase = sympy.exp(convert_to_real_formula(rate)), convert_to_real_formula(angle)
            root_modes = [
                growth * f(phase, evaluate=not phase.has(sympy.I)) for f in (sympy.cos, sympy.sin)
            ]
        basis += [(x - field.origin) ** k * mode for k in range(roots[root]) for mode in root_modes]
    return basis


def _find_conjugate(
    root: RationalFunction, others: list[RationalFunction]
) -> RationalFunction | None:
    """The complex conjugate of `root` among `others`: by its formula, or else by its value."""
    if (conjugate := root.split_real_imaginary()[0] * 2 - root) in others:
        return conjugate
    if not ((formula := convert_to_real_formula(root)).has(Root) and formula.is_number):
        return None
    with use_flint_precision(1024):
        expected = compute_enclosure(formula).conjugate()
        return next(
            (
                r
                for r in others
                if convert_to_real_formula(r).is_number
                and compute_enclosure(convert_to_real_formula(r)).overlaps(expected)
            ),
            None,
        )


def integrate_constant_green_product(
    penalty: Penalty, field: AtomField, roots: RootMultiplicities
) -> Expansion:
    """∫ G(s, x) G(t, x)/p dx, from the roots of a constant penalty."""
    green = sum_expansions(
        field, (_compute_residue(root, roots, field.convert_formula(s - x)) for root in roots)
    )
    return (
        green * green.substitute_variable(s, t) * _compute_noise_intensity(penalty, field)
    ).integrate_terms(x)[0]


def integrate_variable_green_product(
    penalty: Penalty, mesh: SiteMesh, basis: list[Expansion]
) -> Expansion:
    """∫ G(s, x) G(t, x)/p dx, by variation of parameters from a null `basis` in s."""
    field, density = mesh.field, _compute_noise_intensity(penalty, mesh.field)
    columns = [
        [
            d.to_rational_function()
            for d in f.substitute_variable(s, x).compute_derivatives(x, len(basis))
        ]
        for f in basis
    ]
    try:
        last_column = [row[-1] for row in invert_matrix(list(zip(*columns, strict=True)))]
    except ZeroDivisionError:
        raise InputError("the functions of the null basis are not independent") from None
    adjoint_basis = [build_expansion(field, convert_to_real_formula(f)) for f in last_column]
    integrals = {}
    for i, first in enumerate(adjoint_basis):
        for j, second in enumerate(adjoint_basis[: i + 1]):
            integrand = (first * second * density).drop_zero_terms()
            integrals[i, j] = integrals[j, i] = mesh.find_antiderivative(integrand, x)
    rows = [
        compute_dot_product(basis, [integrals[i, j] for i in range(len(basis))])
        for j in range(len(basis))
    ]
    return compute_dot_product(rows, [f.substitute_variable(s, t) for f in basis])


def compute_dual_basis(
    mesh: SiteMesh, basis: list[Expansion], conditions: Sequence[Condition]
) -> list[Expansion]:
    """The null functions φ_ν, in s, at which condition ν is 1 and the others are 0."""
    pieces = [mesh.build_uniform_pieces(f) for f in basis]
    try:
        weights = invert_matrix(
            [
                [mesh.apply_condition(c, f).to_rational_function() for f in pieces]
                for c in conditions
            ]
        )
        denominators = {RationalFunction(mesh.field, w.denominator) for row in weights for w in row}
        if any(map(_is_numerically_zero, denominators)):
            raise ZeroDivisionError
    except ZeroDivisionError:
        raise InputError(
            "the side conditions do not determine the null space: "
            "some unpenalised function other than 0 satisfies all of them"
        ) from None
    return [compute_dot_product(basis, column) for column in zip(*weights, strict=True)]


def project_kernel(
    lower: Expansion, mesh: SiteMesh, duals: list[Expansion], conditions: Sequence[Condition]
) -> CellBranches:
    """The kernel under `conditions`, from K₀: its branch for s ≤ t in each pair of cells."""
    upper, cells = lower.swap_arguments(), mesh.cells
    sections = [
        mesh.build_section([lower if j <= k else upper for j in cells], k, upper) for k in cells
    ]
    functionals_in_t = [
        [mesh.apply_condition(c, section) for c in conditions] for section in sections
    ]
    functionals_in_s = [[h.substitute_variable(t, s) for h in row] for row in functionals_in_t]
    condition_gram = [
        [mesh.apply_condition(c, mesh.build_pieces(h)) for h in zip(*functionals_in_s, strict=True)]
        for c in conditions
    ]
    duals_t = [f.substitute_variable(s, t) for f in duals]
    common_part = lower + compute_dot_product(
        [compute_dot_product(duals, row) for row in condition_gram], duals_t
    )
    left = [compute_dot_product(h, duals_t) for h in functionals_in_s]
    right = [compute_dot_product(duals, h) for h in functionals_in_t]
    return {(j, k): common_part - left[j] - right[k] for k in cells for j in range(k + 1)}


def constrain_kernel(lower: Expansion, mesh: SiteMesh, condition: Condition) -> Expansion:
    """The kernel of the functions that also satisfy `condition`, on a mesh of one cell."""
    h = mesh.apply_condition(condition, mesh.build_section([lower], 0, lower.swap_arguments()))
    return (
        lower
        - h
        * h.substitute_variable(t, s)
        * mesh.apply_condition(
            condition, mesh.build_uniform_pieces(h.substitute_variable(t, s))
        ).compute_reciprocal()
    )


def join_cell_branches(cells: CellBranches, mesh: SiteMesh) -> sympy.Expr:
    if len(cells) == 1:
        return convert_to_real_formula(cells[0, 0])
    ends, last_cell = mesh.sites[1:], len(mesh.cells) - 1
    pairs = []
    for (j, k), value in cells.items():
        relations = [
            v <= ends[i] for v, i in ((s, j), (t, k)) if i < last_cell and (v == t or j < k)
        ]
        pairs.append((convert_to_real_formula(value), sympy.And(*relations)))
    return sympy.Piecewise(*pairs, evaluate=False)


def find_resonant_roots(roots: RootMultiplicities, period: sympy.Expr) -> RootMultiplicities:
    """The roots r for which exp(r·x) is periodic with `period`."""

    def count_cycles(root: RationalFunction) -> RationalFunction:
        return root * root.field.convert_formula(period / (2 * sympy.pi * sympy.I))

    return {root: 1 for root in roots if convert_to_real_formula(count_cycles(root)).is_Integer}


def build_periodic_kernel(
    penalty: Penalty, field: AtomField, roots: RootMultiplicities, period: sympy.Expr
) -> Expansion:
    """Σ exp(iω(t − s))/(period·p·|L(iω)|²), over the harmonics ω of `period` with L(iω) ≠ 0."""
    symmetric_roots = {
        r: roots.get(r, 0) + roots.get(-r, 0) for root in roots for r in (root, -root)
    }
    poles = find_resonant_roots(symmetric_roots, period)
    length, lag = field.convert_formula(period), field.convert_formula(t - s)
    residues = []
    for root, multiplicity in symmetric_roots.items():
        # The series of exp(z·period) − 1 about the root, divided by its zero if it has one.
        multiplier, is_pole = field.compute_exponential(root * length), root in poles
        series = [multiplier * length**k / factorial(k) for k in range(multiplicity + 2)]
        series = series[1:] if is_pole else [series[0] - field.one, *series[1:]]
        residues.append(_compute_residue(root, symmetric_roots, lag, series, is_pole))
    return (
        sum_expansions(field, residues)
        * _compute_noise_intensity(penalty, field)
        * (-1) ** (penalty.operator.order + 1)
    )


def _is_numerically_zero(divisor: RationalFunction) -> bool:
    """Whether `divisor` is 0 by a relation unknown to its field, as among fifth roots of unity."""
    if len(divisor.numerator) == 1:
        return False
    formula = convert_to_real_formula(divisor)
    if not formula.is_number or formula.has(sympy.Integral):
        return False
    return all(
        use_flint_precision(bits)(compute_enclosure)(formula).contains(0)
        for bits in (128, 2**11, 2**15)
    )


def _compute_noise_intensity(penalty: Penalty, field: AtomField) -> Expansion:
    return build_expansion(field, 1 / (penalty.weight * penalty.operator.coefficients[-1] ** 2))


def _compute_residue(
    root: RationalFunction,
    roots: RootMultiplicities,
    lag: RationalFunction,
    divisor: Sequence[RationalFunction] = (),
    has_extra_pole: bool = False,
) -> Expansion:
    """The residue of exp(z·lag)/Π(z − r) at `root`.

    The function is also divided by the series `divisor` and, with `has_extra_pole`, by z − root.
    """
    field, pole_order = root.field, roots[root] + has_extra_pole
    series = [lag**k / factorial(k) for k in range(pole_order)]
    factors = [[root - r, field.one] for r, n in roots.items() if r != root for _ in range(n)]
    for first, *rest in [*factors, divisor] if divisor else factors:
        reciprocal = first**-1
        for k in range(pole_order):
            products = map(mul, rest, reversed(series[:k]), strict=False)
            series[k] = (series[k] - reduce(add, products, field.zero)) * reciprocal
    return Expansion(field, [(root * lag, series[-1])])
