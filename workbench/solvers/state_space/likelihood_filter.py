"""The loops that compute the selection criteria: one forward filter, for many θ at once.

Each θ is a lane, and the loop over the lanes is innermost so that it vectorises.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from workbench.numeric.codegen import GeneratedLoop
from workbench.numeric.information_filter import GivensRotation, InformationState, Row
from workbench.numeric.tracing import Dual, Operand, Tape, compute_reciprocal, split_dual
from workbench.solvers.state_space.markov import LoopWriter, StateShape, TransitionStep

MAX_LANES = 64
RADIX = 2**400
_EXTRA_ENTRIES = 5  # that `emit_joint_sweep` stores after each curve's filter state


class FilterSums(NamedTuple):
    """The accumulators of a sweep: y'Py, and the determinant or the derivatives in log θ."""

    quadratic: Operand = 0
    quadratic_slope: Operand = 0
    logdet_slope: Operand = 0
    mantissa: Operand = 1
    exponent: Operand = 0  # of RADIX

    def add_square(self, square: Operand) -> FilterSums:
        value, slope = split_dual(square)
        return FilterSums(self.quadratic + value, self.quadratic_slope + slope, *self[2:])

    def multiply_determinant(
        self, tape: Tape, factors: Row, slopes: bool, can_underflow: bool
    ) -> FilterSums:
        """Multiply the determinant by `factors`, and rescale its mantissa by RADIX if needed."""
        if slopes:
            log_slopes = (
                slope * compute_reciprocal(value) for value, slope in map(split_dual, factors)
            )
            return self._replace(logdet_slope=sum(log_slopes, self.logdet_slope))
        mantissa, exponent = self.mantissa, self.exponent
        for factor in factors:
            mantissa = mantissa * factor
        for power, test, bound in [(1, ">", RADIX), (-1, "<", compute_reciprocal(RADIX))][
            : 1 + can_underflow
        ]:
            choice = "{2} if {0} " + test + " {1} else {3}"
            exponent = tape.emit_operation(choice, mantissa, bound, exponent + power, exponent)
            mantissa = tape.emit_operation(
                choice, mantissa, bound, mantissa * compute_reciprocal(bound), mantissa
            )
        return self._replace(mantissa=mantissa, exponent=exponent)


@cache
def emit_sweep(shape: StateShape, slopes: bool, across_curves: bool = False) -> GeneratedLoop:
    """Emit the loop that sets out[:, c] to the `FilterSums` of `curves[c]` at `thetas[c]`.

    With `across_curves`, the lanes are the columns of y and case c uses only thetas[c, 0], so the
    terms that do not depend on y are computed once.
    """
    writer = LoopWriter(shape, "sweep", "tables curves thetas out")
    tape, entries, sum_count = writer.tape, shape.entry_count, len(FilterSums())
    # The layout of a lane: its sums, its filter state, the derivatives of that state, and θ.
    start = [*FilterSums(), *writer.build_initial_state(), *[0] * (entries if slopes else 0)]
    y_indices = [sum_count + row[-1] for row in writer.unpack_state(list(range(entries))).rows]
    per_lane = {0, 1, *y_indices, *(k + entries for k in y_indices if slopes)}
    shared = [k for k in range(len(start) + 1) if across_curves and k not in per_lane]

    def format_location(k: int) -> str:
        return f"carry[{k * MAX_LANES}]" if k in shared else f"carry[{k * MAX_LANES} + lane]"

    @contextmanager
    def iterate_lanes() -> Iterator[tuple[FilterSums, InformationState, Operand]]:
        """Open a loop over the lanes, and yield the sums, the filter state and θ."""
        loaded = {k: tape.emit_load(format_location(k)) for k in shared}
        with tape.open_block("for lane in range(out.shape[2]):"):
            numbers: Row = [
                loaded.get(k) or tape.emit_load(format_location(k)) for k in range(len(start) + 1)
            ]
            *state, theta = numbers[sum_count:]
            if slopes:
                state, theta = (
                    list(map(Dual, state[:entries], state[entries:], strict=False)),
                    Dual(theta, theta),
                )
            yield FilterSums(*numbers[:sum_count]), writer.unpack_state(state), theta

    tape.emit_line(f"carry = np.empty({(len(start) + 1) * MAX_LANES}, x.dtype)")
    with tape.open_block("for case in range(len(thetas)):"):
        tape.emit_line(f"curve = {'0' if across_curves else 'curves[case]'}")
        with tape.open_block("for lane in range(out.shape[2]):"):
            writer.store_entries(
                format_location,
                [*start, tape.emit_load(f"thetas[case, {0 if across_curves else 'lane'}]")],
            )
        with _iterate_sites(writer) as (row, weight, step):
            with iterate_lanes() as (sums, state, theta):
                row[-1] = tape.emit_load("y[i, lane]") if across_curves else row[-1]
                sums = sums.add_square(state.add_observation(row, weight).weighted_square)
                totals = [noise.total_precision for noise in step.advance_state(state, theta)]
                sums = sums.multiply_determinant(
                    tape, totals, slopes, can_underflow=bool(shape.slots)
                )
                values, tangents = zip(*map(split_dual, state.to_entries()), strict=True)
                carry = [*sums, *values, *tangents][: len(start)]
                for k in sorted(set(range(len(start))) - set(shared)):
                    tape.emit_store(format_location(k), carry[k])
            for k in shared[:-1]:
                tape.emit_store(format_location(k), carry[k])
        with iterate_lanes() as (sums, state, _):
            sums = sums.add_square(writer.apply_end_constraints(state))
            for pivot in state.weights:
                sums = sums.multiply_determinant(tape, [pivot], slopes, can_underflow=True)
            writer.store_entries(lambda k: f"out[{k}, case, lane]", list(sums))
    return GeneratedLoop(tape.generate_source(), "sweep")


@cache
def emit_joint_sweep(shape: StateShape, slopes: bool) -> GeneratedLoop:
    """Emit the loop for Y'PY = U'DU: out[j, k, 0] is D_j if k = j, and U_jk if k > j.

    The innovations of each observation form a row of a least-squares problem in the curves Y,
    which is accumulated into `out`. The loops over the curves are not unrolled, so one source
    serves any number of them. With `slopes`, out[j, k, 1] is the derivative in log θ.

    One call processes the sites in range(first, last). `work` holds the filter states between
    calls, in one row per curve plus one, each of length `compute_work_size`.
    """
    writer = LoopWriter(shape, "sweep_jointly", "tables thetas work out first last")
    tape, entries = writer.tape, shape.entry_count
    error, weight, keep, gain, theta = range(entries, entries + _EXTRA_ENTRIES)
    lane_loop = "for lane in range(len(thetas)):"

    def locate_work(curve: str, k: int) -> list[str]:
        """Use constant offsets, from which the compiler infers that entries do not alias."""
        return [f"work[{curve}, {(2 * k + part) * MAX_LANES} + lane]" for part in range(1 + slopes)]

    def locate_output(j: str, k: str) -> list[str]:
        return [f"out[{j}, {k}, {part}, lane]" for part in range(1 + slopes)]

    def load_operand(locations: list[str]) -> Operand:
        return Dual(*map(tape.emit_load, locations)) if slopes else tape.emit_load(*locations)

    def store_operand(locations: list[str], number: Operand) -> None:
        for location, part in zip(locations, split_dual(number), strict=False):
            tape.emit_store(location, part)

    def observe_row(row: Row, row_weight: Operand, step: TransitionStep | None = None) -> None:
        """Update every filter with `row`, and the triangular factor with their innovations."""
        with tape.open_block("for curve in range(len(y)):"):
            row = [*row[:-1], tape.emit_load("y[curve, i]")] if step else row
            with tape.open_block(lane_loop):
                state = writer.unpack_state(
                    [load_operand(locate_work("curve", k)) for k in range(entries)]
                )
                innovation = state.add_observation(row, row_weight)
                if step:
                    step.advance_state(state, load_operand(locate_work("curve", theta)))
                    for state_row in state.rows:  # an indicator covariate is zero over long ranges
                        state_row[-1] = writer.flush_denormal(state_row[-1])
                for k, number in enumerate(
                    [*state.to_entries(), innovation.error, innovation.precision]
                ):
                    store_operand(locate_work("curve", k), number)
        with tape.open_block("for j in range(len(y)):"):
            with tape.open_block(lane_loop):
                lead, previous_weight = (
                    load_operand(locate_work("j", error)),
                    load_operand(locate_work("j", weight)),
                )
                rotation = GivensRotation.from_weights(
                    load_operand(locate_output("j", "j")), lead, previous_weight, shape.is_exact
                )
                store_operand(locate_output("j", "j"), rotation.weight)
                store_operand(locate_work("j", keep), rotation.retention)
                store_operand(locate_work("j", gain), rotation.gain)
                store_operand(locate_work("j + 1", weight), previous_weight * rotation.retention)
            with tape.open_block("for k in range(j + 1, len(y)):"), tape.open_block(lane_loop):
                rotation = GivensRotation(
                    0, *(load_operand(locate_work("j", k)) for k in (error, keep, gain))
                )
                pivot, remainder = rotation.rotate_entries(
                    load_operand(locate_output("j", "k")), load_operand(locate_work("k", error))
                )
                store_operand(locate_output("j", "k"), pivot)
                store_operand(locate_work("k", error), remainder)

    tape.emit_line("curve = 0")
    with (
        tape.open_block("for j in range(len(y) if first == 0 else 0):"),
        tape.open_block(lane_loop),
    ):
        for k, number in enumerate(writer.build_initial_state()):
            store_operand(locate_work("j", k), number)
        store_operand(locate_work("j", theta), Dual(*[tape.emit_load("thetas[lane]")] * 2))
        store_operand(
            locate_output("j", "j"), load_operand(locate_output("j", "j")) + writer.min_weight
        )
    with _iterate_sites(writer, "first, last") as site:
        observe_row(*site)
    for row in writer.constraint_rows:
        with tape.open_block("if last == n:"):
            observe_row(row, writer.constraint_weight)
    return GeneratedLoop(tape.generate_source(), "sweep_jointly")


def compute_work_size(shape: StateShape) -> int:
    return 2 * (shape.entry_count + _EXTRA_ENTRIES) * MAX_LANES


@contextmanager
def _iterate_sites(
    writer: LoopWriter, sites: str = "n"
) -> Iterator[tuple[Row, Operand, TransitionStep]]:
    """Open a loop over the sites, and yield the row, the weight and the step to the next site."""
    with writer.tape.open_block(f"for i in range({sites}):"):
        writer.tape.emit_line("j = min(i + 1, n - 1)")
        yield (
            *writer.load_site("i"),
            writer.load_step("x[i] - x[j]", -1, "0", "i", "reset[i + 1, {slot}]"),
        )
