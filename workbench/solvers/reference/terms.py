"""Functionals as lists of point terms and integral terms, reduced to one period."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import gmpy2
import numpy as np
import sympy
from gmpy2 import mpfr

from workbench.core.arithmetic import Arithmetic, map_elements
from workbench.core.errors import InputError
from workbench.core.functionals import Functional, PointEvaluation, WeightedIntegral
from workbench.core.inputs import Array
from workbench.solvers.reference.formulas import evaluate_formula
from workbench.solvers.reference.representers import ANTIDERIVATIVE, Representers
from workbench.symbolic.parsing import convert_to_expression
from workbench.symbolic.symbols import x

type _WeightFunction = sympy.Expr | Callable[[float], float]


class ReducedPoint(NamedTuple):
    """Adds scale·f^(order)(site) to `row`."""

    row: int
    scale: mpfr
    site: mpfr


class ReducedIntegral(NamedTuple):
    """Adds scale·∫ weight(offset + sign·u) f(u) du, from `lower` to `upper`, to `row`."""

    row: int
    scale: mpfr
    lower: mpfr
    upper: mpfr
    weight: _WeightFunction
    offset: mpfr
    sign: int

    def evaluate_weight(self, nodes: Array) -> Array:
        arguments = self.offset + self.sign * nodes
        if isinstance(self.weight, sympy.Expr):
            return self.scale * evaluate_formula(self.weight, {x: arguments})
        return self.scale * map_elements(
            lambda z: mpfr(float(self.weight(np.float64(z)))), arguments
        )


class ExpandedTerms(NamedTuple):
    row_count: int
    points: dict[int, list[ReducedPoint]]  # by the order of the derivative
    integrals: list[ReducedIntegral]


def expand_functional(
    functional: Functional, model: Representers, working: Arithmetic
) -> ExpandedTerms:
    """Return the terms. An integral with a closed form becomes two values of an antiderivative."""
    points: dict[int, list[ReducedPoint]] = defaultdict(list)
    integrals: list[ReducedIntegral] = []
    start, end = working.to_array(model.domain)
    period = None if model.period is None else end - start
    for term in functional.terms:
        if isinstance(term, PointEvaluation):
            sites = working.to_array(term.location)
            sites = sites if period is None else start + (sites - start) % period
            scales = working.to_array(term.scale)
            points[term.order] += map(ReducedPoint, term.rows, scales, sites, strict=True)
            continue
        is_closed_form = term.weight is None and model.derive_antiderivatives()
        for integral in _expand_integral(term, start, end, period, working):
            for piece in [integral] if period is None else _split_periods(integral, start, period):
                if is_closed_form:
                    points[ANTIDERIVATIVE].append(ReducedPoint(piece.row, piece.scale, piece.upper))
                    points[ANTIDERIVATIVE].append(
                        ReducedPoint(piece.row, -piece.scale, piece.lower)
                    )
                elif piece.lower < piece.upper:
                    integrals.append(piece)
    return ExpandedTerms(
        functional.size, {k: terms for k, terms in points.items() if terms}, integrals
    )


def _expand_integral(
    term: WeightedIntegral, start: mpfr, end: mpfr, period: mpfr | None, working: Arithmetic
) -> Iterator[ReducedIntegral]:
    weight = _parse_weight(1 if term.weight is None else term.weight)
    for index, row in enumerate(term.rows):
        scale = working.to_number(term.scale[index])
        offset, sign = (
            (mpfr(0), 1) if term.location is None else (working.to_number(term.location[index]), -1)
        )
        if term.lower is not None and term.upper is not None:
            lower, upper = (
                working.to_number(term.lower[index]),
                working.to_number(term.upper[index]),
            )
        elif period is None:
            lower, upper = start, end
        else:
            lower, upper = offset - period / 2, offset + period / 2
        scale /= upper - lower if term.is_mean else 1
        if upper < lower:
            scale, lower, upper = -scale, upper, lower
        yield ReducedIntegral(row, scale, lower, upper, weight, offset, sign)


def _split_periods(term: ReducedIntegral, start: mpfr, period: mpfr) -> Iterator[ReducedIntegral]:
    first, last = (int(gmpy2.floor((end - start) / period)) for end in (term.lower, term.upper))
    boundaries = (start + period * index for index in range(first + 1, last + 1))
    for index, (lower, upper) in enumerate(pairwise([term.lower, *boundaries, term.upper]), first):
        shift = index * period
        offset = term.offset + term.sign * shift
        yield term._replace(lower=lower - shift, upper=upper - shift, offset=offset)


def _parse_weight(weight: object) -> _WeightFunction:
    """Return a formula in x, unless `weight` is a function that rejects a symbol."""
    if callable(weight) and not isinstance(weight, sympy.Expr):
        with suppress(Exception):  # the caller's function may raise any exception on a symbol
            return _parse_weight(sympy.S(weight(x) * 1))
        return weight
    formula = convert_to_expression(weight)
    if formula.free_symbols - {x}:
        raise InputError(f"the weight of an integral must be a formula in x alone, not {formula}")
    return formula
