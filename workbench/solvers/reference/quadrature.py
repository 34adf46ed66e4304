"""Composite quadrature of weighted integrals, on panels between all breakpoints."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import gmpy2
import mpmath
import numpy as np
import sympy
from flint import arb
from gmpy2 import mpfr
from numpy.polynomial.legendre import legvander

from workbench.core.arithmetic import map_elements
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.core.shared_precision import use_flint_precision
from workbench.solvers.reference import formulas
from workbench.solvers.reference.matrices import convert_ball, create_zeros, multiply_matrices
from workbench.solvers.reference.terms import ExpandedTerms, ReducedIntegral
from workbench.symbolic.symbols import x

MAX_PANEL_NODES = 1_200
MAX_KERNEL_VALUES = 6_000_000  # in one pass of the quadrature
FLOAT_WEIGHT_BITS = 44  # the accuracy of an integral whose weight is a function of floats
_MAX_FLOAT_WEIGHT_REQUEST = 128  # bits, which suffice to check a float64 fit


class QuadratureGrid(NamedTuple):
    """The nodes and weights of one rule on each panel, with one row per panel."""

    nodes: Array
    weights: Array
    is_singular: bool

    def sample_weights(self, terms: ExpandedTerms) -> Array:
        """Return the matrix that takes f at all nodes to the integral terms of each row."""
        matrix = create_zeros(terms.row_count, *self.nodes.shape)
        midpoints = self.nodes[:, self.nodes.shape[1] // 2]
        for term in terms.integrals:
            is_inside = (term.lower < midpoints) & (midpoints < term.upper)
            values = term.evaluate_weight(self.nodes[is_inside])
            is_finite = map_elements(gmpy2.is_finite, values).astype(bool)
            # The outermost tanh-sinh nodes may be rounded onto a singularity.
            if not (is_finite.any(axis=1) if self.is_singular else is_finite).all():
                raise InputError(f"the weight {term.weight} is not real and finite in its integral")
            matrix[term.row, is_inside] += np.where(is_finite, values, 0) * self.weights[is_inside]
        return matrix.reshape(terms.row_count, -1)

    def compute_partial_fractions(self) -> Array:
        """Return F such that Σⱼ F[i, j]·weightⱼ·g(nodeⱼ) integrates g over a panel up to node i."""
        count = self.nodes.shape[1]
        if self.is_singular:  # sinc indefinite integration
            lags = np.arange(1 - count, count)
            fractions = formulas.evaluate_formula(
                sympy.Si(sympy.pi * x) / sympy.pi + sympy.S.Half, {x: map_elements(mpfr, lags)}
            )
            return fractions[np.subtract.outer(np.arange(count), np.arange(count)) + count - 1]
        nodes = _compute_rule(count, False, mpmath.mp.prec)[0]
        legendre = legvander(2 * nodes - 1, count)  # the interpolant is integrated term by term
        integrals = (legendre[:, 2:] - legendre[:, :-2]) / 2
        return nodes[:, None] + multiply_matrices(integrals, legendre[:, 1:-1].T)


def integrate_terms(
    terms: ExpandedTerms,
    integrand: Callable[[QuadratureGrid], Array],
    breakpoints: Iterable[mpfr],
    bits: int,
    inner_terms: Sequence[ReducedIntegral] = (),
    noise_floor: mpfr | int = 0,
) -> Array:
    """Apply the integral terms to each column of `integrand`, refining until `bits` agree.

    `integrand` returns one row per node, and is smooth between `breakpoints`. `inner_terms` are
    those that it integrates on the same grid. Its values below `noise_floor` may be rounding error.
    """
    ends, is_singular = find_panel_ends([*terms.integrals, *inner_terms], breakpoints)
    if not all(isinstance(term.weight, sympy.Expr) for term in (*terms.integrals, *inner_terms)):
        if bits > _MAX_FLOAT_WEIGHT_REQUEST:
            raise InputError(
                "this fit needs more digits than a function of floats has: write the weight as a "
                "formula in wb.x"
            )
        bits = FLOAT_WEIGHT_BITS
    node_count, widths, previous = bits // 12, np.diff(ends)[:, None], None
    while node_count <= MAX_PANEL_NODES:
        if inner_terms and (node_count * len(widths)) ** 2 > MAX_KERNEL_VALUES:
            break
        nodes, weights = _compute_rule(node_count, is_singular, mpmath.mp.prec)
        grid = QuadratureGrid(ends[:-1, None] + widths * nodes, widths * weights, is_singular)
        samples, values = grid.sample_weights(terms), integrand(grid)
        integrals = multiply_matrices(samples, values)
        bound = np.outer(abs(samples).sum(axis=1), abs(values).max(axis=0) + noise_floor)
        if previous is not None and (abs(integrals - previous) * 2**bits <= bound).all():
            return integrals
        node_count, previous = node_count * 3 // 2, integrals
    raise InputError(
        f"the reference solver's quadrature does not reach {bits} bits with {node_count} nodes on "
        f"each of {len(widths)} panels: a weight or the covariance is too narrow or not smooth. "
        "Compare with a fit by the default solver at a higher digits="
    )


def find_panel_ends(
    terms: Sequence[ReducedIntegral], breakpoints: Iterable[mpfr]
) -> tuple[Array, bool]:
    """Return the sorted ends, and whether a weight has a branch point within its limits."""
    lower, upper = min(term.lower for term in terms), max(term.upper for term in terms)
    ends, is_singular = {point for point in breakpoints if lower < point < upper}, False
    for term in terms:
        ends |= {term.lower, term.upper}
        for point, is_branch_point in _find_weight_breakpoints(term.weight):
            site = (formulas.evaluate_formula(point, {})[()] - term.offset) * term.sign
            if term.lower <= site <= term.upper:
                ends.add(site)
                is_singular |= is_branch_point
    return np.array(sorted(ends)), is_singular


@lru_cache(maxsize=64)
def _find_weight_breakpoints(weight: object) -> list[tuple[sympy.Expr, bool]]:
    if not isinstance(weight, sympy.Expr):
        return []
    singularities = formulas.find_singularities(weight, x)
    return [(p, p in singularities) for p in formulas.find_breakpoints(weight, x) | singularities]


@lru_cache(maxsize=64)
def _compute_rule(count: int, is_singular: bool, bits: int) -> tuple[Array, Array]:
    """Return the ascending nodes and the weights on [0, 1], of tanh-sinh or Gauss–Legendre."""
    if is_singular:
        step = 2 * gmpy2.asinh(bits * gmpy2.log(2) / gmpy2.const_pi()) / count
        abscissae = step * (np.arange(count).astype(object) - count // 2)
        ratios = map_elements(gmpy2.exp, -gmpy2.const_pi() * map_elements(gmpy2.sinh, abscissae))
        slopes = gmpy2.const_pi() * map_elements(gmpy2.cosh, abscissae) * ratios / (1 + ratios) ** 2
        return 1 / (1 + ratios), step * slopes
    with use_flint_precision(bits):
        pairs = [arb.legendre_p_root(count, index, weight=True) for index in range(count)]
        roots, weights = map_elements(convert_ball, pairs).T
    return (1 - roots) / 2, weights / 2
