"""The building blocks of the emitted loops, for a Markov state along a chain of sites.

The sites are sorted by x. Each has a row to observe, possibly with zero weight. Between sites the
state follows the penalty's dynamics, with process noise θ = 1/α times the step covariance.
"""

from collections.abc import Callable
from typing import NamedTuple

from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric.dynamics import NoiseFactors, StepForm
from workbench.numeric.information_filter import (
    DiffusionUpdate,
    InformationState,
    Row,
    compute_dot_product,
)
from workbench.numeric.tracing import Dual, Operand, Tape, compute_reciprocal


class StateShape(NamedTuple):
    """The state consists of the slots, f and its derivatives, and their values at the cut.

    A slot links two sites. It holds a constant or an antiderivative of f, and is diffuse after a
    reset. The cut is the start of the period: both ends of the chain are constrained to equal it.
    """

    form: StepForm
    slots: tuple[bool, ...] = ()  # whether each integrates f
    is_periodic: bool = False
    is_plain: bool = True  # every site observes f itself
    is_exact: bool = False

    @property
    def order(self) -> int:
        return self.form.size - any(self.slots)

    @property
    def size(self) -> int:
        return len(self.slots) + self.order * (1 + self.is_periodic)

    @property
    def entry_count(self) -> int:
        return self.size * (self.size + 3) // 2


class SiteArrays(NamedTuple):
    """The leading arguments of every loop. Arrays that a state shape does not use are empty."""

    min_weight: Number  # the weight that represents a diffuse prior
    flush_threshold: Number  # values far below it are rounded to zero, to avoid denormals
    constraint_weight: Number  # the weight that represents an exact constraint
    unit: Number  # a step length is a difference of x times this
    x: Array
    y: Array  # one row per curve
    weight: Array  # one per site, or one for all sites
    rows: Array
    reset: Array  # whether each slot is reset in the step to each site


class LoopWriter:
    """Emits the code that the loops share."""

    def __init__(self, shape: StateShape, name: str, arguments: str) -> None:
        self.shape = shape
        self.tape = Tape(name, [*SiteArrays._fields, *arguments.split()])
        self.min_weight, self.flush_threshold, self.constraint_weight, self.unit = map(
            self.tape.emit_load, SiteArrays._fields[:4]
        )
        self.tape.emit_line("n, stride = len(x), int(len(weight) > 1)")

    def build_initial_state(self) -> Row:
        """Return the packed state of a filter before its first observation."""
        shape = self.shape
        state = self.unpack_state(
            [self.min_weight] * shape.size + [0] * (shape.entry_count - shape.size)
        )
        for k, row in enumerate(self.constraint_rows, len(shape.slots)):
            state.weights[k], state.rows[k] = self.constraint_weight, row
        return state.to_entries()

    def apply_end_constraints(self, state: InformationState) -> Operand:
        """Observe the periodic constraints at the end of the chain; return their term of y'Py."""
        return sum(
            state.add_observation(row, self.constraint_weight).weighted_square
            for row in self.constraint_rows
        )

    def flush_denormal(self, entry: Operand) -> Operand:
        """Return `entry`, or zero if it has decayed so far that it would become a denormal."""
        flush_threshold = (
            Dual(self.flush_threshold, self.flush_threshold)
            if isinstance(entry, Dual)
            else self.flush_threshold
        )
        return entry + flush_threshold - flush_threshold

    @property
    def constraint_rows(self) -> list[Row]:
        m, columns = self.shape.order * self.shape.is_periodic, range(self.shape.size + 1)
        entries = range(len(self.shape.slots), len(self.shape.slots) + m)
        return [[int(j == k) - int(j == k + m) for j in columns] for k in entries]

    def load_state(self, format_location: Callable[[int], str]) -> InformationState:
        return self.unpack_state(
            [self.tape.emit_load(format_location(k)) for k in range(self.shape.entry_count)]
        )

    def unpack_state(self, entries: Row) -> InformationState:
        return InformationState.from_entries(entries, self.shape.size, guarded=self.shape.is_exact)

    def store_entries(self, format_location: Callable[[int], str], entries: Row) -> None:
        for k, entry in enumerate(entries):
            self.tape.emit_store(format_location(k), entry)

    def load_vector(self, array: str, index: str) -> Row:
        return [self.tape.emit_load(f"{array}[{index}, {k}]") for k in range(self.shape.size)]

    def load_site(self, i: str) -> tuple[Row, Operand]:
        """Return the row of site `i` with y appended, and its weight."""
        shape, load = self.shape, self.tape.emit_load
        row: Row = [1, *[0] * (shape.size - 1)] if shape.is_plain else self.load_vector("rows", i)
        return [*row, load(f"y[curve, {i}]")], load(f"weight[{i} * stride]")

    def load_step(
        self, distance: str, sign: Operand, side: str, i: str, reset: str | None
    ) -> TransitionStep:
        """Return the step over `distance` = old x − new x, whose sign is `sign`."""
        h = self.tape.emit_load(distance) * self.unit
        transition, noise = self.shape.form.trace_step(self.tape, h, sign, side, i)
        slots = range(len(self.shape.slots))
        resets: Row = (
            [self.tape.emit_load(reset.format(slot=slot)) for slot in slots] if reset else []
        )
        return TransitionStep(self, transition, noise, resets)


class TransitionStep:
    """The transition and the process noise between two sites."""

    def __init__(
        self, writer: LoopWriter, transition: list[Row], noise: NoiseFactors, resets: Row
    ) -> None:
        shape = writer.shape
        self.writer, self.resets = writer, resets
        # With integrating slots, the dynamics start with an antiderivative that all slots share.
        first = int(any(shape.slots))
        source = [0 if integrates else None for integrates in shape.slots]
        source += range(first, shape.form.size)
        # The shortest direction is first, since it does not depend on the update of later rows.
        self.noise = [
            ([g[k] if k is not None and k < len(g) else 0 for k in source], variance)
            for g, variance in reversed(noise)
        ]
        self.matrix: list[Row] = [
            [int(j == k) for k in range(shape.size)] for j in range(shape.size)
        ]
        for j, k in enumerate(source):
            if k is not None:
                self.matrix[j][len(shape.slots) : len(source)] = transition[k][first:]

    def advance_state(self, state: InformationState, theta: Operand) -> list[DiffusionUpdate]:
        """Apply the step to `state` in place, and return the update of each noise source."""
        writer, noises = self.writer, []
        for slot, reset in enumerate(self.resets):
            noises.append(state.add_process_noise([0] * slot + [1], reset, 1 - reset))
            state.weights[slot] = state.weights[slot] + reset * writer.min_weight
        noises += [state.add_process_noise(g, theta * variance) for g, variance in self.noise]
        state.transform_state(self.matrix)
        dynamic_count = len(writer.shape.slots) + writer.shape.order
        for row in state.rows[:dynamic_count]:
            row[dynamic_count:-1] = map(writer.flush_denormal, row[dynamic_count:-1])
        return noises

    def compute_previous_mean(self, z: Row, noises: list[DiffusionUpdate]) -> Row:
        """Return the mean state before `advance_state`, given the state `z` after it and y = 0."""
        z = [compute_dot_product(row, z) for row in self.matrix]
        for k, (direction, pull, total) in reversed(list(enumerate(noises))):
            if k < len(self.resets):  # cleared first, or its rounding error would persist
                z[k] = z[k] * (1 - self.resets[k])
            shift = compute_dot_product(pull, z) * compute_reciprocal(total)
            z[: len(direction)] = [a - g * shift for a, g in zip(z, direction, strict=False)]
        return z
