"""The decomposition of a column of functionals into parts of one kind each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import sympy

from workbench.core.arithmetic import FLOAT64, Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import Functional, PointEvaluation, WeightedIntegral
from workbench.core.inputs import Array
from workbench.kernels import weight_functions as weights
from workbench.kernels.periods import Circle, add_guard_digits
from workbench.numeric.densities import Densities
from workbench.symbolic.parsing import convert_to_expression
from workbench.symbolic.symbols import x

MAX_PERIOD_COUNT = 64  # that a weighted integral may span

type _Columns = tuple[Array, ...]
type Period = tuple[sympy.Expr, sympy.Expr]


@dataclass(frozen=True, eq=False)
class FunctionalPart:
    """Adds `scale` times a functional of one kind to each of `rows`, which may repeat.

    It is the derivative of `order` at `at`, or else the integral over `densities`. If all the
    densities share one `weight`, a formula in x, the integral may have a closed form.
    """

    rows: Array
    scale: Array
    at: Array = field(default_factory=lambda: np.empty(0))
    order: int = 0
    densities: Densities | None = None
    weight: sympy.Expr | None = None

    def covers_rows(self, size: int) -> bool:
        """Return whether `rows` is exactly 0, 1, …, size − 1."""
        return np.array_equal(self.rows, np.arange(size))

    def get_densities(self) -> Densities:
        """Return `densities`, of a part that is known to hold integrals."""
        assert self.densities is not None
        return self.densities


class _Intervals(NamedTuple):
    """`scale` times ∫ weight(shift + direction·u) f(u) du from `lower` to `upper`, for `rows`."""

    rows: Array
    scale: Array
    lower: Array
    upper: Array
    shift: Array
    direction: Array

    def select_rows(self, index: Array | list[int]) -> _Intervals:
        return _Intervals(*(column[index] for column in self))


def decompose_functional(
    functional: Functional, period: Period | None, arithmetic: Arithmetic, origin: float = 0.0
) -> list[FunctionalPart]:
    """Return the parts, with coordinates wrapped into `period` or measured from `origin`."""
    points: dict[int, list[_Columns]] = defaultdict(list)
    integrals: dict[sympy.Expr | None, list[_Columns]] = defaultdict(list)  # by the part's weight
    weight_indices: dict[weights.WeightSpec, int] = {}
    for term in functional.terms if functional.size else ():
        if isinstance(term, PointEvaluation):
            at = _wrap_into_period(_subtract_origin(term.location, origin), period, arithmetic)
            points[term.order].append((term.rows, arithmetic.to_array(term.scale), at))
            continue
        for weight, intervals in _split_integral(term, period, arithmetic, origin):
            if weight is None:
                integrals[sympy.S.One].append(intervals)
            elif arithmetic.is_exact:
                for i, (shift, sign) in enumerate(
                    zip(intervals.shift, intervals.direction, strict=True)
                ):
                    polynomial = _substitute_polynomial(
                        weight, convert_to_expression(shift) + int(sign) * x
                    )
                    integrals[polynomial].append(intervals.select_rows([i]))
            else:
                weight_index = np.full(
                    len(intervals.rows), weight_indices.setdefault(weight, len(weight_indices))
                )
                integrals[None].append((*intervals, weight_index))

    parts = []
    for order, terms in points.items():
        rows, scale, at = _concatenate_columns(terms)
        parts.append(FunctionalPart(rows, scale, at, order))
    for weight, terms in integrals.items():
        rows, scale, lower, upper, *rest = _concatenate_columns(terms)
        functions = (
            ()
            if weight is not None
            else (weights.build_weight(w, arithmetic) for w in weight_indices)
        )
        densities = Densities(lower, upper, tuple(functions), *rest)
        parts.append(FunctionalPart(rows, scale, densities=densities, weight=weight))
    return parts


def assemble_rows(
    blocks: list[tuple[FunctionalPart, Array]], size: int, arithmetic: Arithmetic
) -> Array:
    """Return the `size` rows of a functional, given a block of rows for each of its parts."""
    part, block = blocks[0]
    if len(blocks) == 1 and part.covers_rows(size):
        return block if (part.scale == 1).all() else block * part.scale[:, None]
    result = arithmetic.create_zeros(size, block.shape[1])
    for part, block in blocks:
        np.add.at(result, part.rows, block * part.scale[:, None])
    return result


def apply_default_limits(
    functional: Functional, domain: Sequence[sympy.Expr], period: sympy.Expr | None
) -> Functional:
    """Give convolutions without limits those of `domain`, or one period around their centres."""
    terms = []
    for term in functional.terms:
        if not isinstance(term, PointEvaluation) and term.lower is None:
            if period is None:
                lower, upper = (np.full(len(term.rows), end, object) for end in domain)
            else:
                centres = np.array([convert_to_expression(at) for at in term.location])  # type: ignore[union-attr]
                lower, upper = centres - period / 2, centres + period / 2
            term = replace(term, lower=lower, upper=upper)
        terms.append(term)
    return replace(functional, terms=tuple(terms))


def _concatenate_columns(terms: list[_Columns]) -> list[Array]:
    return [np.concatenate(columns) for columns in zip(*terms, strict=True)]


def _subtract_origin(coordinates: Array, origin: float) -> Array:
    if not origin:
        return coordinates
    if coordinates.dtype != object:
        return coordinates - origin
    with (guarded := add_guard_digits(FLOAT64)).use_precision():
        return (guarded.to_array(coordinates) - origin).astype(float)


def _wrap_into_period(coordinates: Array, period: Period | None, arithmetic: Arithmetic) -> Array:
    """Return the coordinates within the period, mapping its end to its start."""
    if period is None:
        return arithmetic.to_array(coordinates)
    circle = Circle(period[0], period[1] - period[0], arithmetic)
    wrapped = circle.wrap_coordinates(coordinates)
    return np.where(wrapped < arithmetic.to_number(period[1]), wrapped, circle.start)


def _split_integral(
    term: WeightedIntegral, period: Period | None, arithmetic: Arithmetic, origin: float
) -> list[tuple[weights.WeightSpec | None, _Intervals]]:
    """Return the intervals of `term` by weight, split and shifted with guard digits."""
    if term.lower is None or term.upper is None:
        raise InputError("this space has no domain, so a convolution needs over=(a, b)")
    with (guarded := add_guard_digits(arithmetic)).use_precision():
        zero, scale = guarded.to_number(origin), guarded.to_array(term.scale)
        a, b = guarded.to_array(term.lower) - zero, guarded.to_array(term.upper) - zero
        scale = scale / abs(b - a) if term.is_mean else np.where(a < b, scale, -scale)
        shift = a * 0 + zero if term.location is None else guarded.to_array(term.location) - zero
        direction = np.full(len(a), 1 if term.location is None else -1)
        intervals = _Intervals(
            term.rows, scale, np.minimum(a, b), np.maximum(a, b), shift, direction
        )
        if period is not None:
            intervals = _split_at_period_ends(intervals, period, term.weight is not None, guarded)
        segments = _split_between_poles(term.weight, intervals, guarded)
        segments = [
            (weight, part.select_rows(part.lower < part.upper)) for weight, part in segments
        ]
        lengths = [part.upper - part.lower for _, part in segments]
    return [
        (weight, _round_intervals(part, length, arithmetic))
        for (weight, part), length in zip(segments, lengths, strict=True)
        if len(length)
    ]


def _split_at_period_ends(
    intervals: _Intervals, period: Period, is_weighted: bool, arithmetic: Arithmetic
) -> _Intervals:
    """Split the intervals at the ends of the period, and shift them into it."""
    start, end = arithmetic.to_array(period)
    lower, upper = (
        _wrap_into_period(limit, period, arithmetic) for limit in (intervals.lower, intervals.upper)
    )
    crossing_count = (
        2 * (intervals.upper - intervals.lower - upper + lower) / (end - start) + 1
    ) // 2
    if is_weighted and crossing_count.max() > MAX_PERIOD_COUNT:
        raise InputError(f"an integral with a weight may span at most {MAX_PERIOD_COUNT} periods")
    # Without a weight, one scaled interval represents all the whole periods.
    counts = 1 + (crossing_count if is_weighted else np.minimum(crossing_count, 2)).astype(int)
    index = np.repeat(np.arange(len(counts)), counts)
    period_index = np.arange(len(index)) - (counts.cumsum() - counts)[index]
    is_first, is_last = period_index == 0, period_index == counts[index] - 1
    moved = (intervals.lower - lower)[index] + arithmetic.to_array(period_index) * (end - start)
    arcs = intervals.select_rows(index)
    return arcs._replace(
        scale=arcs.scale * np.where(is_first | is_last | is_weighted, 1, crossing_count[index] - 1),
        lower=np.where(is_first, lower[index], start),
        upper=np.where(is_last, upper[index], end),
        shift=arcs.shift + arcs.direction * moved,
    )


def _split_between_poles(
    weight: weights.WeightSpec | None, intervals: _Intervals, arithmetic: Arithmetic
) -> list[tuple[weights.WeightSpec | None, _Intervals]]:
    """Split midway between the poles of `weight`, and shift each part's own pole to zero.

    Only near zero are floats dense enough to resolve a singularity.
    """
    formula = None if weight is None or arithmetic.is_exact else weights.parse_weight(weight)
    if formula is None:
        return [(weight, intervals)]
    shift, direction = intervals.shift, intervals.direction
    weight_arguments = np.concatenate(
        [shift + direction * end for end in (intervals.lower, intervals.upper)]
    )
    low, high = weight_arguments.min(), weight_arguments.max()
    shifted_weights = {
        arithmetic.to_number(p): moved for p, moved in weights.find_poles(formula).items()
    }
    poles = [p for p in shifted_weights if low - (high - low) <= p <= high + (high - low)]
    if not poles:
        return [(weight, intervals)]
    boundaries = [-np.inf, *((p + q) / 2 for p, q in pairwise(poles)), np.inf]
    parts = []
    for pole, ends in zip(poles, pairwise(boundaries), strict=True):
        a, b = ((end - shift) * direction for end in ends)
        lower = np.maximum(intervals.lower, np.minimum(a, b))
        upper = np.minimum(intervals.upper, np.maximum(a, b))
        parts.append(
            (
                shifted_weights[pole],
                intervals._replace(lower=lower, upper=upper, shift=shift - pole),
            )
        )
    return parts


def _round_intervals(intervals: _Intervals, length: Array, arithmetic: Arithmetic) -> _Intervals:
    """Convert to working numbers. Rounding may shift a short interval, but preserves its mass."""
    scale, lower, upper, shift, length = map(arithmetic.to_array, (*intervals[1:5], length))
    lower = np.where(lower < upper, lower, upper - abs(upper) / 2 ** (arithmetic.bits - 1))
    scale = scale * (length / (upper - lower))
    return _Intervals(intervals.rows, scale, lower, upper, shift, intervals.direction)


def _substitute_polynomial(weight: weights.WeightSpec, argument: sympy.Expr) -> sympy.Expr:
    formula = weights.parse_weight(weight)
    if formula is None or not formula.is_polynomial(x):
        raise InputError("in an exact fit the weight of an integral must be a polynomial in wb.x")
    return sympy.expand(formula.xreplace({x: argument}))
