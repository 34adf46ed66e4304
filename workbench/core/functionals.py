"""Linear functionals, which represent side conditions, observations and prediction targets."""

import numbers
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple
lazy import datetime
lazy from decimal import Decimal
lazy from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike
lazy import sympy

from workbench.core.alignment import PandasIndex, get_pandas_index, require_equal_indexes
from workbench.core.coordinates import CoordinateKind, combine_kinds, parse_coordinates
from workbench.core.errors import InputError
from workbench.core.inputs import Array, require_all_rows, to_float64
from workbench.core.types import Number

type Coordinate = float | Fraction | Decimal | str | datetime.date | datetime.timedelta | sympy.Expr
type Coordinates = Coordinate | Sequence[Coordinate] | ArrayLike
type WeightLike = sympy.Expr | str | float | Callable[..., ArrayLike]  # a function of x

_ONE = np.ones(1)
_ONE.flags.writeable = False


@dataclass(frozen=True, eq=False)
class PointEvaluation:
    """The term `scale · f^(order)(location)`, added to each of `rows`."""

    rows: Array
    scale: Array
    location: Array
    order: int

    @property
    def is_unscaled(self) -> bool:
        return self.scale.base is _ONE or bool((self.scale == 1).all())


@dataclass(frozen=True, eq=False)
class WeightedIntegral:
    """The term `scale · ∫ g(u) f(u) du` from `lower` to `upper`, added to each of `rows`.

    g is 1 without a `weight`, weight(u) with one, and weight(location − u) for a convolution. A
    weight is a SymPy expression in x, or a callable. Limits of None are the endpoints of the
    domain. With `is_mean`, the integral is divided by upper − lower.
    """

    rows: Array
    scale: Array
    lower: Array | None
    upper: Array | None
    weight: WeightLike | None = None
    location: Array | None = None
    is_mean: bool = False


FunctionalTerm = PointEvaluation | WeightedIntegral


@dataclass(frozen=True, eq=False)
class Functional:
    """A vector of linear functionals, each the sum of the terms that include its row.

    Functionals support addition, subtraction, scaling, indexing and iteration.

    Attributes
    ----------
    size : int
        The number of rows.
    terms : tuple of PointEvaluation or WeightedIntegral
        The arrays of a term have one entry for each of its rows, as `parse_numbers` returns
        them. No term includes a row twice.
    is_scalar : bool
        Whether the arguments were scalars, so that results are scalars too.
    kind : CoordinateKind
        Whether x was given as numbers, dates or durations.
    index : pandas.Index or None
        The pandas index of x, if any.
    """

    size: int
    terms: tuple[FunctionalTerm, ...]
    is_scalar: bool = False
    kind: CoordinateKind = None
    index: PandasIndex | None = None

    __array_ufunc__ = None  # so that array * functional dispatches to __rmul__
    __pandas_priority__ = 5000  # and likewise Series * functional

    @property
    def rows(self) -> Array:
        has_full_term = self.terms and len(self.terms[0].rows) == self.size
        return self.terms[0].rows if has_full_term else np.arange(self.size)

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Functional]:
        return (self[row] for row in range(self.size))

    def __getitem__(self, index: int | np.integer | slice | Sequence[int] | Array) -> Functional:
        selected_rows = np.arange(self.size)[index]
        terms: list[FunctionalTerm] = []
        for term in self.terms:
            term_indices = np.full(self.size, -1)
            term_indices[term.rows] = np.arange(len(term.rows))
            term_indices = term_indices[np.atleast_1d(selected_rows)]
            rows = np.flatnonzero(term_indices >= 0)
            columns = {
                k: v[term_indices[rows]] for k, v in vars(term).items() if isinstance(v, np.ndarray)
            }
            if len(rows):
                fields = vars(term).copy()
                fields.update(columns, rows=rows)
                terms.append(type(term)(**fields))
        return Functional(
            np.size(selected_rows), tuple(terms), np.ndim(selected_rows) == 0, self.kind
        )

    def __add__(self, other: Functional) -> Functional:
        if not isinstance(other, Functional):
            return NotImplemented
        if other.size != self.size:
            raise InputError(f"cannot add {other.size} functionals to {self.size}")
        kind = combine_kinds((self.kind, other.kind), "a sum of functionals")
        index = require_equal_indexes({"the left term": self.index, "the right term": other.index})
        is_scalar = self.is_scalar and other.is_scalar
        return Functional(self.size, self.terms + other.terms, is_scalar, kind, index)

    def __mul__(self, factor: ArrayLike | Fraction | sympy.Expr) -> Functional:
        index = require_equal_indexes({"x": self.index, "factor": get_pandas_index(factor)})
        factors = _parse_arguments(factor=factor, functional=np.zeros(self.size)).columns[0]
        if len(factors) != self.size:
            raise InputError(f"cannot scale {self.size} functionals by {len(factors)} factors")
        terms = (replace(t, scale=_multiply_exactly(t.scale, factors[t.rows])) for t in self.terms)
        return replace(self, terms=tuple(terms), index=index)

    __rmul__ = __mul__

    def __neg__(self) -> Functional:
        return self * -1

    def __sub__(self, other: Functional) -> Functional:
        return self + -other


class _ParsedArguments(NamedTuple):
    """A functional's arguments as finite columns of one length, and their common attributes."""

    columns: list[Array]
    is_scalar: bool
    kind: CoordinateKind
    pandas_index: PandasIndex | None

    def build_functional(self, term: FunctionalTerm) -> Functional:
        return Functional(len(term.rows), (term,), self.is_scalar, self.kind, self.pandas_index)


def value(x: Coordinates) -> Functional:
    """Return the evaluation functionals L f = f(x).

    Parameters
    ----------
    x : scalar or array_like
        Finite numbers, dates or durations, in one column.

    Returns
    -------
    Functional
        One row for each x.
    """
    return derivative(x, order=0)


def derivative(x: Coordinates, order: int = 1) -> Functional:
    """Return the functionals L f = f^(order)(x).

    Parameters
    ----------
    x : scalar or array_like
        Finite numbers, dates or durations, in one column.
    order : int, default 1
        The order of the derivative, at least 0. The functions of the space must have it.

    Returns
    -------
    Functional
        One row for each x.
    """
    if not isinstance(order, int | numbers.Integral) or order < 0:
        raise InputError(f"the order of a derivative must be 0, 1, 2, …, not {order!r}")
    location, is_scalar, kind = _parse_column(x, "x")
    term = PointEvaluation(*_create_rows_and_scales(location), location, int(order))
    return Functional(len(location), (term,), is_scalar, kind, get_pandas_index(x))


def integral(a: Coordinates, b: Coordinates, weight: WeightLike | None = None) -> Functional:
    """Return the functionals L f = ∫ weight(u) f(u) du from `a` to `b`.

    Parameters
    ----------
    a, b : scalar or array_like
        Finite limits, paired by position. A scalar is broadcast.
    weight : sympy.Expr or callable, optional
        An expression in `wb.x`, or a function of x. The default is 1.

    Returns
    -------
    Functional
        One row for each pair of limits.
    """
    weight = None if weight is None else _parse_weight(weight, "a weight")
    arguments = _parse_arguments(a=a, b=b)
    lower, upper = arguments.columns
    return arguments.build_functional(
        WeightedIntegral(*_create_rows_and_scales(lower), lower, upper, weight)
    )


def mean(a: Coordinates, b: Coordinates) -> Functional:
    """Return the functionals L f = ∫ f(u) du / (b − a), integrated from `a` to `b`.

    Parameters
    ----------
    a, b : scalar or array_like
        Finite limits with a ≠ b, paired by position. A scalar is broadcast.

    Returns
    -------
    Functional
        One row for each pair of limits.
    """
    arguments = _parse_arguments(a=a, b=b)
    lower, upper = arguments.columns
    require_all_rows(lower != upper, lower, "a mean needs two different ends")
    return arguments.build_functional(
        WeightedIntegral(*_create_rows_and_scales(lower), lower, upper, is_mean=True)
    )


def convolution(
    kernel: WeightLike, at: Coordinates, over: tuple[Coordinates, Coordinates] | None = None
) -> Functional:
    """Return the functionals L f = ∫ kernel(at − u) f(u) du.

    Parameters
    ----------
    kernel : sympy.Expr or callable
        An expression in `wb.x`, or a function of the lag.
    at : scalar or array_like
        The points at which the convolution is evaluated.
    over : tuple of two scalars or array_like, optional
        The finite limits of u. The default is the domain of the space.

    Returns
    -------
    Functional
        One row for each entry of `at`.
    """
    kernel = _parse_weight(kernel, "the kernel of a convolution")
    limits = tuple(over) if np.iterable(over) else ()
    if over is None:
        arguments = _parse_arguments(at=at)
        (centre,), lower, upper = arguments.columns, None, None
    elif len(limits) == 2:
        arguments = _parse_arguments(at=at, a=limits[0], b=limits[1])
        centre, lower, upper = arguments.columns
    else:
        raise InputError(f"over must be two limits, as in over=(0, 1), not {over!r:.60}")
    return arguments.build_functional(
        WeightedIntegral(*_create_rows_and_scales(centre), lower, upper, kernel, centre)
    )


def stack(*parts: Functional) -> Functional:
    """Concatenate functionals.

    Parameters
    ----------
    *parts : Functional
        Results of `value`, `derivative`, `integral`, `mean` or `convolution`, or linear
        combinations of them. Dates cannot be combined with durations.

    Returns
    -------
    Functional
        The rows of all `parts`, in order.
    """
    size, terms = 0, []
    for part in parts:
        if not isinstance(part, Functional):
            raise InputError(f"stack takes functionals such as wb.value(x), not {type(part)}")
        terms += [replace(term, rows=term.rows + size) for term in part.terms if part.size]
        size += part.size
    kind = combine_kinds((part.kind for part in parts), "a stack of functionals")
    return Functional(size, tuple(terms), kind=kind)


def as_functional(
    target: Functional | Sequence[Functional] | Coordinates, order: int = 0
) -> Functional:
    """Convert `target`: stack a list of functionals, and take the derivative `order` at points."""
    if isinstance(target, list | tuple) and target and isinstance(target[0], Functional):
        target = stack(*target)
    if not isinstance(target, Functional):
        return derivative(target, order)
    if order:
        raise InputError("deriv= applies only to points; with functionals use wb.derivative")
    return target


def _parse_weight(weight: WeightLike, name: str) -> WeightLike:
    """Return a formula or a callable in a hashable form, for use as a cache key."""
    if isinstance(weight, Hashable) and weight is not None:
        return weight
    if not callable(weight):
        raise InputError(f"{name} is a formula in x or a function, not {weight!r:.60}")
    return partial(weight)


def _parse_column(values: object, name: str) -> tuple[Array, bool, CoordinateKind]:
    """Return a finite 1-D copy of `values`, whether `values` is a scalar, and its kind."""
    parsed, kind = parse_coordinates(values, name)
    column = np.array(parsed, ndmin=1)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim > 1:
        raise InputError(f"{name} must be one column, but has shape {column.shape}")
    if column.dtype == object:
        is_finite = np.array([not isinstance(c, float) or np.isfinite(c) for c in column], bool)
    else:
        is_finite = np.isfinite(column)
    require_all_rows(is_finite, column, f"{name} must be finite and not missing")
    return column, not parsed.ndim, kind


def _parse_arguments(**arguments: object) -> _ParsedArguments:
    """Parse arguments whose rows are paired; a scalar is broadcast."""
    parsed = (_parse_column(values, name) for name, values in arguments.items())
    columns, scalar_flags, kinds = zip(*parsed, strict=True)
    if len({len(column) for column in columns} - {1}) > 1:
        lengths = (f"{name} has {len(c)}" for name, c in zip(arguments, columns, strict=True))
        raise InputError(f"unequal lengths: {', '.join(lengths)}")
    index = require_equal_indexes({name: get_pandas_index(v) for name, v in arguments.items()})
    kind = combine_kinds(kinds, " and ".join(arguments))
    return _ParsedArguments(list(np.broadcast_arrays(*columns)), all(scalar_flags), kind, index)


def _create_rows_and_scales(column: Array) -> tuple[Array, Array]:
    """Return the row indices of `column`, and unit scales that share the memory of `_ONE`."""
    return np.arange(len(column)), np.ndarray(len(column), float, _ONE, strides=(0,))


def _multiply_exactly(a: Array, b: Array) -> Array:
    """Return a·b, in which an integer-valued float does not round an exact factor."""
    if object not in (a.dtype, b.dtype):
        return a * b
    to_integer = np.frompyfunc(
        lambda v: int(v) if isinstance(v, float) and v.is_integer() else v, 1, 1
    )
    return to_integer(a) * to_integer(b)


def get_evaluation_points(functional: Functional) -> Array | None:
    """Return x if the functionals are the evaluations f(x), else None."""
    if len(functional.terms) != 1:
        return None
    (term,) = functional.terms
    return (
        term.location
        if isinstance(term, PointEvaluation) and not term.order and term.is_unscaled
        else None
    )


def compute_exact_bounds(functional: Functional) -> tuple[Number, Number]:
    """Return the minimum and maximum x of the functionals, without rounding.

    A convolution contributes its limits or, if it has none, its centre.
    """
    extremes: list[Number] = []
    for term in functional.terms:
        for column in _get_limits(term) or get_location_columns(term):
            # argmin has a third of the overhead of min, which matters in a small fit.
            rounded = to_float64(column, "x")
            extremes += column[rounded.argmin()], column[rounded.argmax()]
    return min(extremes, key=float, default=np.inf), max(extremes, key=float, default=-np.inf)


def compute_bounds(functional: Functional) -> tuple[float, float]:
    """Return `compute_exact_bounds` as floats."""
    low, high = compute_exact_bounds(functional)
    return float(low), float(high)


def compute_extent(functional: Functional) -> float:
    """Return the length of the range of x, or 1 if the functionals share one location."""
    low, high = compute_bounds(functional)
    return high - low if high > low else 1.0


def compute_locations(functional: Functional) -> Array:
    """Return the approximate location of each functional along x."""
    x = np.zeros(functional.size)
    for term in functional.terms:
        x[term.rows] = np.mean(columns, axis=0) if (columns := _get_float_locations(term)) else 0
    return x


def estimate_magnitude(functional: Functional, length: float) -> float:
    """Estimate max |L f| for an f of magnitude 1 that varies on the scale `length`."""
    sizes = [0.0]
    for term in functional.terms:
        if isinstance(term, PointEvaluation):
            size = length**-term.order
        elif term.is_mean or term.weight is not None or term.lower is None:
            size = 1.0
        else:
            size = np.abs(np.subtract(*_get_float_locations(term))).max(initial=0)
        sizes.append(size * np.abs(term.scale.astype(float, copy=False)).max(initial=0))
    return float(max(sizes))


def get_location_columns(term: FunctionalTerm) -> list[Array]:
    """Return the points of `term` or, if it has none, its limits."""
    return _get_limits(term) if term.location is None else [term.location]


def _get_limits(term: FunctionalTerm) -> list[Array]:
    if isinstance(term, PointEvaluation) or term.lower is None or term.upper is None:
        return []
    return [term.lower, term.upper]


def _get_float_locations(term: FunctionalTerm) -> list[Array]:
    return [to_float64(column, "x") for column in get_location_columns(term)]
