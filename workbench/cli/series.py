"""The options, input and output shared by the commands on equally spaced samples."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypedDict

import click
lazy import numpy as np

from workbench.cli.options import INPUT_FILE, add_reading_options, compose_decorators
from workbench.core.errors import InputError
from workbench.io.reading import Reading
lazy from workbench.core.inputs import Array, parse_numbers, require_all_rows
lazy from workbench.io.output import format_json, stage_outputs, write_table
lazy from workbench.io.sentinels import reject_missing_codes
lazy from workbench.io.tables import read_table
lazy from workbench.models.deconvolution import Deconvolution
lazy from workbench.models.shrinkage import Shrinkage
lazy from workbench.plots.axes import create_headless_axes, escape_mathtext, save_plot

# NamedTuple evaluates its annotations, which would resolve the lazy imports; aliases defer that.
type SeriesResult = Shrinkage | Deconvolution
type OutputColumns = dict[str, Array]

_SPACING_TOLERANCE = 0.15  # relative to the median step; calendar months differ by 0.1


class SeriesOptions(TypedDict):
    """The input and output options that `add_series_options` adds to a command."""

    file: str
    reading: Reading
    x: str | None
    y: str
    out: str | None
    plot: str | None
    as_json: bool


class SeriesReport(NamedTuple):
    result: SeriesResult
    summary_fields: tuple[str, ...]  # the attributes of `result` to print
    columns: OutputColumns


# Takes the samples in order of x, and their spacing if it is known.
type SeriesEstimator = Callable[[Array, float | None], SeriesReport]

add_series_options = compose_decorators(
    click.argument("file", type=INPUT_FILE),
    click.option("--y", required=True, metavar="COLUMN", help="The samples; a name or position."),
    click.option("--x", metavar="COLUMN", help="Their coordinates or dates, equally spaced."),
    click.option("--wavelet", default="sym8", show_default=True, help="haar, dbN, symN or coifN."),
    click.option("--smoothness", metavar="S", help="Variances follow the Sobolev law 2^(-2lS)."),
    click.option("--lam", default="gml", show_default=True, help="The weight of that law."),
    click.option("--out", metavar="FILE", help="Write the signal: .csv, .tsv, .parquet or -."),
    click.option("--plot", metavar="FILE", help="Plot data and signal: .png, .svg or .pdf."),
    click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON."),
    add_reading_options,
)


def process_series(
    estimate_signal: SeriesEstimator,
    file: str,
    reading: Reading,
    x: str | None,
    y: str,
    out: str | None,
    plot: str | None,
    as_json: bool,
) -> None:
    """Read the samples, pass them to `estimate_signal` sorted by x, and report in file order."""
    with stage_outputs(file, out, plot) as (table_path, plot_path):
        table = read_table(file, [name for name in (x, y) if name], reading, response=y)
        samples, coordinates = table.parse_numbers(y), table.parse_coordinates(x) if x else None
        reject_missing_codes(table, y, samples)
        if x and coordinates is not None:
            reject_missing_codes(table, x, coordinates)
        with table.map_error_rows(f"{table.source}: "):
            message = "y must be finite and not missing (workbench fit accepts missing values)"
            require_all_rows(np.isfinite(samples), samples, message)
            order, spacing = np.arange(len(table)), None
            if coordinates is not None:
                order, spacing = _compute_order_and_spacing(coordinates)
        result, summary_fields, columns = estimate_signal(samples[order], spacing)
        if table_path:
            inputs = {"y": samples} if coordinates is None else {"x": coordinates, "y": samples}
            estimates = {name: values[np.argsort(order)] for name, values in columns.items()}
            write_table(table_path, inputs | estimates)
        if plot_path:
            ax = result.plot(
                ax=create_headless_axes(), x=None if coordinates is None else coordinates[order]
            )
            ax.set_xlabel(escape_mathtext(table.get_title(x)) if x else "sample")
            ax.set_ylabel(escape_mathtext(table.get_title(y)))
            save_plot(ax, plot_path)
    summary: dict[str, object] = {"n": len(samples)}
    summary |= {
        name: value for name in summary_fields if (value := getattr(result, name)) is not None
    }
    text = (
        format_json(summary | {"notes": table.notes})
        if as_json
        else _format_summary(summary, table.notes)
    )
    click.echo(text, err="-" in (out, plot))


def _compute_order_and_spacing(coordinates: Array) -> tuple[Array, float | None]:
    """Return the permutation that sorts equally spaced `coordinates`, and their spacing."""
    x = parse_numbers(coordinates, "x")
    require_all_rows(np.isfinite(x), coordinates, "x must be finite and not missing")
    order = np.argsort(x, kind="stable")
    if not len(steps := np.diff(x[order])):
        return order, None
    median_step = np.median(steps)
    if (is_uneven := np.abs(steps - median_step) >= _SPACING_TOLERANCE * median_step).any():
        index = is_uneven.argmax()
        raise InputError(
            f"x must be equally spaced, but the step to row {order[index + 1]} is {steps[index]:g} "
            f"and the median step is {median_step:g}; workbench fit accepts any spacing"
        )
    return order, float(steps.mean())


def _format_summary(summary: Mapping[str, object], notes: list[str]) -> str:
    values = (f"{value:.6g}" if isinstance(value, float) else value for value in summary.values())
    lines = [f"{name:<12}{value}" for name, value in zip(summary, values, strict=True)]
    return "\n".join(lines + [f"note: {note}" for note in notes])
