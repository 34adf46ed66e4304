"""The transition and the process noise of the state z = (f, f', …) between two points.

A penalty ∫ (f^(m) + Σ c_k f^(k))²/b makes z a Markov process, dz = Az du + √b e_m dW for the
companion matrix A. Over a step h the transition Φ and the step covariance Q solve Φ' = AΦ and Q' =
AQ + QA' + b e_m e_m'. Their power series need no roots and do not cancel as h or a coefficient
tends to zero or as roots merge. Extra sites keep the steps short enough for the series.

Here u = x·unit.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric.information_filter import Row, factorize_covariance
from workbench.numeric.panels import CoefficientPanels
from workbench.numeric.tracing import Operand, Tape, TracedValue

type Monomial = tuple[Fraction, int]  # c·h^k
type NoiseFactors = list[tuple[Row, Operand]]  # the pairs (g, q) of Q = Σ q g g'

MAX_STEPS = 10_000_000
_BATCH_SIZE = 4096


class StepForm(Protocol):
    """The representation from which a generated loop obtains Φ and the factors of Q."""

    @property
    def size(self) -> int: ...

    def __hash__(self) -> int: ...

    def trace_step(
        self, tape: Tape, h: Operand, sign: Operand, side: str, i: str
    ) -> tuple[list[Row], NoiseFactors]:
        """Emit Φ and the factors of Q for a step `h` of the given `sign`.

        tables[side] comes from `Dynamics.compute_table`, and `i` is the step's index in it.
        """


class ClosedStepForm(NamedTuple):
    """Φ and Q = Σ q g g' as monomials in h."""

    size: int
    transition: tuple[tuple[Monomial, ...], ...]
    noise: tuple[tuple[tuple[Monomial, ...], Monomial], ...]

    def __hash__(self) -> int:
        return self.size

    def trace_step(
        self, tape: Tape, h: Operand, sign: Operand, side: str, i: str
    ) -> tuple[list[Row], NoiseFactors]:
        transition = [[c * h**k for c, k in row] for row in self.transition]
        noise = [([c * h**k for c, k in g], sign * q[0] * h ** q[1]) for g, q in self.noise]
        return transition, noise


class TabulatedStepForm(NamedTuple):
    """Φ and Q in the rows of a table: one row for each step, or for each term of one series.

    A row holds only `entries`. A series is that of an entry divided by its leading power of h.
    """

    size: int
    polynomial_count: int  # how many of 1, x, x², … are in the null space; Φ is triangular there
    is_series: bool

    @property
    def entries(self) -> list[tuple[int, int, int]]:
        """Row, column and leading power, in Φ stacked on Q."""
        size, pairs = self.size, list(product(range(self.size), repeat=2))
        transition_entries = [
            (j, k, max(k - j, 0)) for j, k in pairs if j < k or k >= self.polynomial_count
        ]
        return transition_entries + [
            (size + j, k, 2 * size - 1 - j - k) for j, k in pairs if j <= k
        ]

    def trace_step(
        self, tape: Tape, h: Operand, sign: Operand, side: str, i: str
    ) -> tuple[list[Row], NoiseFactors]:
        columns = range(len(self.entries))
        if not self.is_series:
            return self._build_matrices(
                [tape.emit_load(f"tables[{side}, {i}, {k}]") for k in columns], 1, sign
            )
        assert isinstance(h, TracedValue)
        for k in columns:
            tape.emit_line(f"entry{k} = tables[0, 0, {k}]")
        with tape.open_block("for term in range(1, tables.shape[1]):"):
            for k in columns:
                tape.emit_line(f"entry{k} = entry{k} * {h.name} + tables[0, term, {k}]")
        return self._build_matrices([tape.emit_load(f"entry{k}") for k in columns], h, sign)

    def _build_matrices(
        self, values: Row, h: Operand, sign: Operand
    ) -> tuple[list[Row], NoiseFactors]:
        size = self.size
        rows: list[Row] = [[int(j == k) for k in range(size)] for j in range(2 * size)]
        for (j, k, power), value in zip(self.entries, values, strict=True):
            rows[j][k] = value * h**power
        return rows[:size], [(g, sign * q) for g, q in factorize_covariance(rows[size:])]


class Dynamics(Protocol):
    """The source of Φ and Q for one penalty."""

    intensity: tuple[float, float]  # the minimum and maximum of b
    rate: float  # the approximate maximum frequency or growth rate of the null space, in u
    has_local_table: bool  # whether a table is valid only for the steps that it was computed for

    @property
    def form(self) -> StepForm: ...

    def compute_breakpoints(self, x: Array) -> Array:
        """Return the sites to add to the sorted `x` so that every step is short."""

    def compute_table(self, start: Array, end: Array) -> Array:
        """Return the table that `form` reads for short steps from each `start` to its `end`."""


class PolynomialDynamics:
    """The dynamics of D^m, which are exact for a step of any length."""

    intensity, rate, has_local_table = (1.0, 1.0), 0.0, False

    def __init__(self, form: ClosedStepForm) -> None:
        self.form: StepForm = form

    def compute_breakpoints(self, x: Array) -> Array:
        return x[:0]

    def compute_table(self, start: Array, end: Array) -> Array:
        return np.empty((0, 0), start.dtype)


class ConstantDynamics:
    """Constant `coefficients` c_k, in units of u, and b = 1."""

    intensity, has_local_table = (1.0, 1.0), False

    def __init__(
        self, coefficients: Array, polynomial_count: int, unit: Number, arithmetic: Arithmetic
    ) -> None:
        self.coefficients, self.unit, self.arithmetic = coefficients, unit, arithmetic
        self.form = TabulatedStepForm(len(coefficients), polynomial_count, is_series=True)
        self.rate = float(np.abs(np.roots([1, *coefficients[::-1].astype(float)])).max())

    def compute_breakpoints(self, x: Array) -> Array:
        return subdivide_intervals(x, np.diff(x).astype(float) * (2 * self.rate * float(self.unit)))

    def compute_table(self, start: Array, end: Array) -> Array:
        scaled_step = 2 * self.rate * float(np.abs(end - start).max() * self.unit)
        size, term_count, log2_error = self.form.size, 1, 1.0
        while scaled_step > 0 and log2_error > -self.arithmetic.bits - size:
            log2_error += math.log2(scaled_step / term_count)
            term_count += 1
        one = self.arithmetic.to_array([[1]])
        terms = compute_step_series(self.coefficients[None, :, None], one, 2 * size + term_count)
        columns = [terms[power : power + term_count, j, k, 0] for j, k, power in self.form.entries]
        return np.column_stack(columns)[::-1].copy()


class VariableDynamics:
    """c_k and b as functions of x: `functions(x)` has a row for each c_k, and one for b."""

    has_local_table = True

    def __init__(
        self,
        functions: Callable[[Array], Array],
        polynomial_count: int,
        span: tuple[Number, Number],
        unit: Number,
        arithmetic: Arithmetic,
    ) -> None:
        self.panels = CoefficientPanels(functions, span, unit, arithmetic)
        self.form = TabulatedStepForm(self.panels.order, polynomial_count, is_series=False)
        self.unit, self.bits, self.intensity = unit, arithmetic.bits, self.panels.intensity
        self.rate = 1 / float(self.panels.radius[-1] * unit)

    def compute_breakpoints(self, x: Array) -> Array:
        edges = self.panels.edges
        return np.concatenate(
            [edges[1:-1], subdivide_intervals(edges, np.full(len(edges) - 1, 8.0))]
        )

    def compute_table(self, start: Array, end: Array) -> Array:
        j, k, _ = np.transpose(self.form.entries)
        table = np.empty((len(start), len(j)), start.dtype)
        for first in range(0, len(start), _BATCH_SIZE):
            a, b = start[first : first + _BATCH_SIZE], end[first : first + _BATCH_SIZE]
            panel = self.panels.find_panels((a + b) / 2)
            ratio = float(np.abs((b - a) / self.panels.radius[panel]).max())
            term_count = math.ceil(self.bits / math.log2(2 / ratio)) + 1 if ratio else 1
            taylor = self.panels.compute_taylor_coefficients(a, panel, term_count)
            total, h = 0, (b - a) * self.unit
            for term in compute_step_series(
                taylor[:, :-1], taylor[:, -1], 2 * self.form.size + term_count
            )[::-1]:
                total = total * h + term[j, k]
            table[first : first + _BATCH_SIZE] = np.transpose(total)
        return table


def compute_step_series(coefficients: Array, intensity: Array, count: int) -> Array:
    """Return `count` Taylor coefficients of Φ stacked on Q: (term, row, column, step).

    `coefficients` is (term, k, step) and `intensity` is (term, step): the Taylor series of c and b.
    """
    _, size, step_count = coefficients.shape
    terms = np.full((count, 2, size, size, step_count), 0 * intensity[0, 0], dtype=intensity.dtype)
    terms[0, 0, range(size), range(size)] += 1
    for k in range(count - 1):
        next_term = terms[k + 1]
        next_term[:, :-1] = terms[k, :, 1:]
        for j, c in enumerate(coefficients[: k + 1]):
            next_term[:, -1] -= (c[:, None] * terms[k - j]).sum(axis=1)
        next_term[1] = next_term[1] + next_term[1].swapaxes(0, 1)
        if k < len(intensity):
            next_term[1, -1, -1] += intensity[k]
        next_term /= k + 1
    return terms.reshape(count, 2 * size, size, step_count)


def subdivide_intervals(x: Array, min_counts: Array) -> Array:
    """Return the points that divide each interval of `x` into at least `min_counts` equal parts."""
    if not min_counts.sum() < MAX_STEPS:
        raise InputError(
            f"the penalty's null space oscillates or grows by more than {MAX_STEPS // 2:,} "
            "radians or e-folds between these points: check that its parameters are in the "
            "units of x"
        )
    gaps = np.flatnonzero(min_counts > 1)
    counts = np.ceil(min_counts[gaps]).astype(int)
    gap, part_counts = np.repeat(gaps, counts - 1), np.repeat(counts, counts - 1)
    index = np.arange(len(gap)) - np.searchsorted(gap, gap) + 1
    return x[gap] + (x[gap + 1] - x[gap]) * index.astype(x.dtype) / part_counts.astype(x.dtype)
