"""The space of one variable, split as constants ⊕ parts that each average to zero."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product, starmap
from typing import TypedDict

import numpy as np
import pandas as pd
import sympy
from numpy.typing import ArrayLike
from scipy.linalg import helmert

from workbench.core.errors import InputError
from workbench.core.inputs import Array, contains_dates, parse_numbers, require_all_rows, to_float64
from workbench.design.formula.frame import ModelFrame
from workbench.design.formula.kernel_evaluators import (
    build_kernel_evaluator,
    evaluate_kernel_derivative,
)
from workbench.design.formula.matrices import FactorLevels, format_level
from workbench.design.formula.parser import FormulaVariable
from workbench.spaces.space import Space, derive, spline
from workbench.symbolic.evaluation import evaluate_expression
from workbench.symbolic.operators import D, Operator, Penalty
from workbench.symbolic.symbols import s, t, x

_SPAN_GAP_COUNT = 4  # so that pairs of nearly tied values are not classified as clusters

type PenaltyOption = str | Operator | Penalty | Space | None


class MarginalOptions(TypedDict, total=False):
    """The entries of `anova`'s `penalty` and `domain` for one variable."""

    penalty: PenaltyOption
    domain: ArrayLike


@dataclass
class LinearPart:
    """The multiples of one unpenalised function: `scale` × `formula` at (point − origin)/unit."""

    name: str
    formula: sympy.Expr
    origin: float
    unit: float = 1
    scale: float = 1
    deriv: int = 0  # as in `SplinePart`
    is_penalised = False

    @property
    def labels(self) -> list[str]:
        return [self.name]

    def evaluate_function(self, points: Array, deriv: int) -> Array:
        points, scale = (points - self.origin) / self.unit, self.scale / self.unit**deriv
        formula = self.formula.diff(x, deriv) if deriv else self.formula
        constant, variable_part = formula.as_coeff_Add()
        if variable_part == x:  # the usual case, for which `evaluate` takes 10% of a small fit
            return scale * (points + float(constant))
        return scale * evaluate_expression(formula, {x: points})

    def compute_columns(self, points: Array) -> Array:
        return self.evaluate_function(points, self.deriv)[:, None]

    compute_root = compute_columns

    def compute_gram(self, left: Array, right: Array) -> Array:
        return np.outer(self.evaluate_function(left, self.deriv), self.evaluate_function(right, 0))

    def compute_covariance(self, points: Array) -> Array:
        values = self.evaluate_function(points, self.deriv)
        return np.outer(values, values)

    def compute_diagonal(self, points: Array) -> Array:
        return self.evaluate_function(points, self.deriv) ** 2


class FactorPart:
    """The effects of a factor's levels, which sum to zero. Points are level indices."""

    def __init__(self, name: str, levels: pd.Index, is_penalised: bool) -> None:
        self.name, self.is_penalised = f"s({name})" if is_penalised else name, is_penalised
        self.labels = [name + format_level(level) for level in levels[:-1]]
        self.level_count = len(levels)

    def compute_columns(self, points: Array) -> Array:
        return (
            1.0 * (points[:, None] == range(self.level_count - 1))
            - (points == self.level_count - 1)[:, None]
        )

    def compute_root(self, points: Array) -> Array:
        """Z with ZZ' = `gram`."""
        return helmert(self.level_count).T[points.astype(int)]

    def compute_gram(self, left: Array, right: Array) -> Array:
        return (left[:, None] == right) - 1 / self.level_count

    def compute_covariance(self, points: Array) -> Array:
        return self.compute_gram(points, points)

    def compute_diagonal(self, points: Array) -> Array:
        return np.full(len(points), 1 - 1 / self.level_count)


class SplinePart:
    """The penalised part of a space, for a variable that is `origin` + `unit` × its coordinate.

    Outside the domain a function extends in the null space, and its variance keeps increasing.
    """

    is_penalised = True
    deriv = 0  # the order of the derivative at every point but `right` of `compute_gram`

    def __init__(self, name: str, space: Space, origin: float, unit: float) -> None:
        self.name, self.space, self.origin, self.unit = f"s({name})", space, origin, unit
        self.endpoints, self.order = np.array(space.domain, float), space.operator.order
        self.scale = unit ** (2 * self.order - 1)

    def has_bernoulli_kernel(self) -> bool:
        """Whether the space is that of Dᵐ with Bernoulli's conditions, on any domain."""
        space = self.space
        if space.penalty != Penalty(D**self.order):
            return False
        return space.kernel == spline(self.order, domain=space.domain).kernel

    def normalise_points(self, points: Array) -> Array:
        """Return `points` with the domain mapped to [0, 1]."""
        return (self._compute_coordinates(points)[0] - self.endpoints[0]) / (
            self.endpoints[1] - self.endpoints[0]
        )

    def compute_concentration(self, distinct: Array) -> float:
        """Return the density of the densest quarter of `distinct`, relative to a uniform grid."""
        values = self.normalise_points(distinct)
        values = np.sort(values)
        gap_count = min(_SPAN_GAP_COUNT, (len(values) + 4) // 7)
        spans = np.sort(values[gap_count:] - values[: len(values) - gap_count])
        return gap_count / len(values) / max(spans[len(spans) // 4], 1e-100)

    def compute_gram(self, left: Array, right: Array) -> Array:
        """`right` must lie in the domain."""
        matrix = self._compute_cross_covariance(left, right, 0)
        matrix *= self.scale / self.unit**self.deriv
        return matrix

    def compute_covariance(self, points: Array) -> Array:
        """Return the kernel's matrix at `points`, which may lie outside the domain."""
        matrix = self._compute_cross_covariance(points, points, self.deriv)
        points = self._compute_coordinates(points)[0]
        extrapolations = list(self._generate_extrapolations(points))
        for _, is_outside, _ in extrapolations:
            matrix[:, is_outside] = matrix[is_outside].T
        for (a, rows, left), (b, columns, right) in product(extrapolations, repeat=2):
            block = left @ self._compute_endpoint_covariance(a, b) @ right.T
            if a == b:
                distance, orders = abs(points[rows] - a), (self.deriv, self.deriv)
                kernel = self._derive_extension_kernel(a)
                block += evaluate_kernel_derivative(kernel, distance, distance, orders)
            matrix[np.ix_(rows, columns)] = block
        return self.scale / self.unit ** (2 * self.deriv) * matrix

    def compute_diagonal(self, points: Array) -> Array:
        (points, clipped), deriv = self._compute_coordinates(points), self.deriv
        variance = build_kernel_evaluator(self.space).compute_diagonal(clipped, deriv)
        for end, is_outside, weights in self._generate_extrapolations(points):
            covariance = self._compute_endpoint_covariance(end, end)
            distance = abs(points[is_outside] - end)
            kernel = self._derive_extension_kernel(end).diff(s, deriv, t, deriv)
            variance[is_outside] = (weights @ covariance * weights).sum(axis=1)
            variance[is_outside] += evaluate_expression(kernel, {s: distance, t: distance})
        return self.scale / self.unit ** (2 * deriv) * variance

    def _compute_cross_covariance(self, left: Array, right: Array, right_deriv: int) -> Array:
        """Return the kernel's matrix in the space's units, with `right` clipped to the domain."""
        left, clipped = self._compute_coordinates(left)
        right, orders = self._compute_coordinates(right)[1], (self.deriv, right_deriv)
        matrix = build_kernel_evaluator(self.space).compute_gram(clipped, right, orders)
        for end, is_outside, weights in self._generate_extrapolations(left):
            outer, inner = (s, t) if end == self.endpoints[0] else (t, s)
            at, kernel = {outer: end, inner: right}, self.space.kernel.diff(inner, right_deriv)
            derivatives = [
                evaluate_expression(kernel.diff(outer, j), at) for j in range(self.order)
            ]
            matrix[is_outside] = weights @ np.array(derivatives)
        return matrix

    def _compute_endpoint_covariance(self, a: float, b: float) -> Array:
        """Return the covariances of the derivatives below `order` at `a` with those at `b`."""
        kernel, orders, at = self.space.kernel, range(self.order), {s: min(a, b), t: max(a, b)}
        matrix = np.array(
            [[evaluate_expression(kernel.diff(s, i, t, j), at) for j in orders] for i in orders]
        )
        return matrix if a <= b else matrix.T

    def _derive_extension_kernel(self, end: float) -> sympy.Expr:
        """Return the kernel beyond `end`, given the derivatives there, in distances from it."""
        sign = 1 if end == self.endpoints[1] else -1
        operator = Operator(c * sign**k for k, c in enumerate(self.space.operator.coefficients))
        return derive(Penalty(operator, self.space.penalty.weight)).kernel

    def _compute_coordinates(self, points: Array) -> tuple[Array, Array]:
        """Return `points` in the space's units: unclipped, and clipped to the domain."""
        points, (a, b) = (points - self.origin) / self.unit, self.endpoints
        if self.space.periodic:
            points = (a + (points - a) % (b - a)).clip(a, b)
        return points, points.clip(a, b)

    def _generate_extrapolations(self, points: Array) -> Iterator[tuple[float, Array, Array]]:
        """Yield each endpoint, a mask of the points outside it, and extrapolation weights.

        The weights give the values at those points from the derivatives at the endpoint.
        """
        for end, is_outside in zip(
            self.endpoints, [points < self.endpoints[0], points > self.endpoints[1]], strict=True
        ):
            if is_outside.any():
                values = [
                    evaluate_expression(f.diff(x, self.deriv), {x: points[is_outside]})
                    for f in self.space.null_basis
                ]
                wronskian = [
                    [evaluate_expression(f.diff(x, j), {x: end}) for j in range(self.order)]
                    for f in self.space.null_basis
                ]
                yield end, is_outside, np.linalg.solve(wronskian, values).T


MarginalPart = LinearPart | FactorPart | SplinePart


class Marginal:
    """One variable and the `parts` of its space."""

    def __init__(
        self, variable: FormulaVariable, frame: ModelFrame, is_used: Array, options: MarginalOptions
    ) -> None:
        self.variable, self.name = variable, variable.name
        self.levels: FactorLevels | None = None
        self.parts: list[MarginalPart]
        self._valid_range = -np.inf, np.inf
        self.concentration = 1.0  # of the values, if there is a smooth part
        if isinstance(frame[variable], pd.Categorical):
            self.levels = FactorLevels.from_frame((variable,), frame, is_used)
            if len(self.levels.index) < 2:
                raise InputError(f"the factor {self.name} has only one level")
            if "domain" in options or options.get("penalty") not in (None, "ridge"):
                raise InputError(
                    f'the factor {self.name} takes no domain, and no penalty but "ridge"'
                )
            self.parts = [FactorPart(self.name, self.levels.index, bool(options.get("penalty")))]
            return
        values, penalty = frame.read_numeric(variable), options.get("penalty", "D^2")
        distinct = np.unique(values[is_used])
        self._has_dates = not variable.is_call and contains_dates(frame.table[self.name])
        if len(distinct) < 2:
            raise InputError(f"{self.name} has only one value")
        if isinstance(penalty, Space) and "domain" in options:
            raise InputError(f"the space of {self.name} has its own domain: omit domain=")
        self.domain = a, b = self._parse_domain(penalty, options.get("domain", distinct[[0, -1]]))
        if not getattr(penalty, "periodic", False):
            is_inside = ~is_used | ((a <= values) & (values <= b))
            require_all_rows(
                is_inside, values, f"{self.name} must lie in its domain, from {a:g} to {b:g}"
            )
        if penalty is None:
            self.parts = [LinearPart(self.name, x, (a + b) / 2)]
        else:
            self.parts = self._build_parts(penalty, len(distinct))
            if isinstance(smooth := self.parts[-1], SplinePart):
                self.concentration = smooth.compute_concentration(distinct)

    def read_points(self, frame: ModelFrame) -> tuple[Array, Array]:
        """Return the points, and a mask of the rows with a new level or a value out of range."""
        if self.levels:
            codes = self.levels.compute_codes(frame)
            return codes.clip(0), codes < 0
        values = frame.read_numeric(self.variable)
        values = np.where(frame.missing_by_variable[self.variable], self.domain[0], values)
        return values.clip(*self._valid_range), values != values.clip(*self._valid_range)

    def require_known_points(self, is_unknown: Array, frame: ModelFrame) -> None:
        if self.levels:
            self.levels.require_fitted_levels(is_unknown, frame)
        else:
            message = f"under a penalty that varies with it, {self.name} must lie in its domain"
            require_all_rows(~is_unknown, frame.read_numeric(self.variable), message)

    def build_grid(self, point_count: int) -> tuple[Array, pd.Index]:
        """Return a grid over the domain, as points and as an index in the user's type."""
        if self.levels:
            return np.arange(len(self.levels.index)), self.levels.index.rename(self.name)
        points = np.linspace(*self.domain, point_count)
        return points, pd.Index(
            pd.to_datetime(points, unit="D") if self._has_dates else points, name=self.name
        )

    def _parse_domain(self, penalty: PenaltyOption, endpoints: ArrayLike) -> tuple[float, float]:
        name = f"the domain of {self.name}"
        given = penalty.domain if isinstance(penalty, Space) else endpoints
        endpoints = to_float64(parse_numbers(given, name), name)
        if endpoints.shape != (2,) or not -np.inf < endpoints[0] < endpoints[1] < np.inf:
            raise InputError(f"{name} must be two finite numbers, the lower first")
        return float(endpoints[0]), float(endpoints[1])

    def _build_parts(
        self, penalty: str | Operator | Penalty | Space, distinct_count: int
    ) -> list[MarginalPart]:
        origin, unit = 0.0, 1.0
        if isinstance(penalty, Space):
            space = penalty
        else:
            penalty = Penalty.from_input(penalty)
            if unit_space := _derive_unit_spline(penalty):
                space = unit_space
                origin, unit = self.domain[0], self.domain[1] - self.domain[0]
            else:
                space = derive(penalty, self.domain, "bernoulli")
        if space.parameters:
            raise InputError(f"the penalty of {self.name} needs numbers for {space.parameters}")
        nonconstant_basis = [f for f in space.dual_basis if f.has(x)]
        if len(nonconstant_basis) == len(space.dual_basis):
            raise InputError(
                f"the penalty of {self.name} must leave constants unpenalised, as D^2 does,"
                " and all its conditions but one must vanish on them"
            )
        if not space.penalty.is_constant and not space.periodic:
            self._valid_range = self.domain

        def build_line(k: int, f: sympy.Expr) -> LinearPart:
            name = self.name if len(nonconstant_basis) == 1 else f"{self.name}[{k}]"
            return LinearPart(name, f, origin, unit, unit**k)

        # Omit the parts that are not identifiable from `distinct_count` values.
        parts: list[MarginalPart] = [
            *starmap(build_line, enumerate(nonconstant_basis, 1)),
            SplinePart(self.name, space, origin, unit),
        ]
        return parts[: distinct_count - 1]


@lru_cache(maxsize=32)
def _derive_unit_spline(penalty: Penalty) -> Space | None:
    """The space on [0, 1] of a power of D, which rescales to any domain."""
    order = penalty.operator.order
    return spline(order) if penalty == Penalty(D**order) else None
