"""The loops that compute the posterior at one θ, each emitted for one state shape.

One filter runs from each end of the chain, and merging the two gives the posterior at any point.
"""

from functools import cache

from workbench.numeric.codegen import GeneratedLoop
from workbench.numeric.information_filter import Row
from workbench.numeric.tracing import Operand
from workbench.solvers.state_space.markov import LoopWriter, StateShape


@cache
def emit_smoother(shape: StateShape) -> GeneratedLoop:
    """Emit both filters at one θ per curve, and the fitted value at every site.

    The filters alternate, so that the processor overlaps their divisions, and the second to reach
    a site merges both states. states[side, i] is a filter's state before it observes site i, for
    the last curve. `states` may be allocated for one side only, and `leverage` and
    `weighted_residuals` for one site only. On return, carry[0] is the posterior at the last site,
    and sums[:, curve] holds y'Py, the sums of the leverages and of their complements, and the
    weighted sum of squared residuals.
    """
    arguments = "tables targets thetas carry states fitted leverage weighted_residuals sums"
    writer = LoopWriter(shape, "smooth", arguments)
    tape, format_location = writer.tape, "carry[side, {}]".format
    tape.emit_line("keep, residual_stride = len(states) - 1, int(len(weighted_residuals) > 1)")

    def emit_addition(total: str, term: Operand) -> None:
        tape.emit_store(total, tape.emit_load(total) + term)

    with tape.open_block("for curve in range(len(y)):"):
        theta = tape.emit_load("thetas[curve]")
        writer.store_entries("total{}".format, [0] * 4)
        with tape.open_block("for side in range(2):"):
            writer.store_entries(format_location, writer.build_initial_state())
        with tape.open_block("for turn in range(2 * n):"):
            tape.emit_line("side = turn & 1")
            tape.emit_line("i = n - 1 - (turn >> 1) if side else turn >> 1")
            tape.emit_line("j = max(i - 1, 0) if side else min(i + 1, n - 1)")
            state, (row, weight) = writer.load_state(format_location), writer.load_site("i")
            prior_entries, sign = state.to_entries(), tape.emit_load("one * (2 * side - 1)")
            emit_addition(
                "total0",
                tape.emit_load("one * (1 - side)")
                * state.add_observation(row, weight).weighted_square,
            )
            reset = "reset[i + 1 - side, {slot}]"
            step = writer.load_step("x[i] - x[j]", sign, "side", "i", reset)
            step.advance_state(state, theta)
            writer.store_entries(format_location, state.to_entries())
            with tape.open_block("if turn >= n:"):
                posterior = writer.load_state(lambda k: f"states[(1 - side) * keep, i, {k}]")
                posterior.merge_state(writer.unpack_state(prior_entries))
                innovation = posterior.add_observation(row, weight)
                target = row if shape.is_plain else writer.load_vector("targets", "i")
                tape.emit_store("fitted[curve, i]", posterior.compute_mean(target))
                leverage = (
                    innovation.leverage
                    if shape.is_plain
                    else weight * posterior.compute_covariance(target, row)
                )
                tape.emit_store("leverage[i * keep]", leverage)
                observed, residual = (
                    tape.emit_operation("one * ({} > 0)", weight),
                    innovation.error * innovation.leverage_complement,
                )
                tape.emit_store("weighted_residuals[i * residual_stride]", weight * residual)
                emit_addition("total1", observed * innovation.leverage)
                emit_addition("total2", observed * innovation.leverage_complement)
                emit_addition("total3", weight * residual * residual)
            with tape.open_block("if keep or turn < n:"):
                writer.store_entries(lambda k: f"states[side * keep, i, {k}]", prior_entries)
        state = writer.load_state("carry[0, {}]".format)
        emit_addition("total0", writer.apply_end_constraints(state))
        writer.store_entries("carry[0, {}]".format, state.to_entries())
        totals: Row = [tape.emit_load(f"total{k}") for k in range(4)]
        writer.store_entries(lambda k: f"sums[{k}, curve]", totals)
    return GeneratedLoop(tape.generate_source(), "smooth")


@cache
def emit_predictor(shape: StateShape) -> GeneratedLoop:
    """Emit the loop that sets out[:, k] to the mean and variance of `targets[k]`·z at `at[k]`.

    That point lies between the sites left[k] and left[k] + 1. `targets` may be one shared row.
    """
    writer = LoopWriter(shape, "predict", "tables targets thetas states at left out steps")
    tape = writer.tape
    tape.emit_line("curve, target_stride = 0, int(len(targets) > 1)")
    theta = tape.emit_load("thetas[0]")
    with tape.open_block("for k in steps:"):
        tape.emit_line("i = left[k]")
        tape.emit_line("j = i + 1")
        sides = []
        for side, (site, sign, reset) in enumerate([("i", -1, "reset[j, {slot}]"), ("j", 1, None)]):
            state = writer.load_state(f"states[{side}, {site}, {{}}]".format)
            state.add_observation(*writer.load_site(site))
            writer.load_step(f"x[{site}] - at[k]", sign, str(side), "k", reset).advance_state(
                state, theta
            )
            sides.append(state)
        posterior, target = sides[0], writer.load_vector("targets", "k * target_stride")
        posterior.merge_state(sides[1])
        tape.emit_store("out[0, k]", posterior.compute_mean(target))
        tape.emit_store("out[1, k]", posterior.compute_covariance(target, target))
    return GeneratedLoop(tape.generate_source(), "predict", independent=True)


@cache
def emit_regression(shape: StateShape) -> GeneratedLoop:
    """Emit the loop for the posterior regression of the state at site at[k] on that at at[k − 1].

    The result is out[k], which must be initialised to the identity matrix.
    """
    writer = LoopWriter(shape, "regress", "tables thetas states at out")
    tape, format_location = writer.tape, "out[k, {}, column]".format
    tape.emit_line("curve = 0")
    theta = tape.emit_load("thetas[0]")
    with (
        tape.open_block("for k in range(1, len(at)):"),
        tape.open_block("for i in range(at[k - 1], at[k]):"),
    ):
        tape.emit_line("j = i + 1")
        state = writer.load_state("states[1, j, {}]".format)
        state.add_observation(*writer.load_site("j"))
        step = writer.load_step("x[j] - x[i]", 1, "1", "j", "reset[j, {slot}]")
        noises = step.advance_state(state, theta)
        with tape.open_block(f"for column in range({shape.size}):"):
            z: Row = [tape.emit_load(format_location(row)) for row in range(shape.size)]
            writer.store_entries(
                format_location,
                list(map(writer.flush_denormal, step.compute_previous_mean(z, noises))),
            )
    return GeneratedLoop(tape.generate_source(), "regress")
