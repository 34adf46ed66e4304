"""`workbench fit`: fit a spline to two columns of a file."""

from typing import Unpack

import click

from workbench.cli.options import INPUT_FILE, add_reading_options, parse_assignments
from workbench.io.reading import Reading
lazy from workbench.cli.fit_report import ColumnSelection, CommandOptions, build_fit_report
lazy from workbench.io.output import stage_outputs, write_table


def _parse_digits(text: str) -> int | str:
    if text != "exact" and not text.isdecimal():
        raise ValueError(f"{text!r} is neither an integer nor exact")
    return text if text == "exact" else int(text)


@click.command("fit")
@click.argument("file", type=INPUT_FILE)
@click.option("--x", required=True, metavar="COLUMN", help="Numbers or dates; a name or position.")
@click.option("--y", required=True, metavar="COLUMN", help="The observations.")
@click.option("--weights", metavar="COLUMN", help="Inverse variances, up to a factor.")
@click.option("--covariate", metavar="COLUMN", multiple=True, help="A linear effect, or a factor.")
@click.option("--by", metavar="COLUMN", help="Fit each group separately.")
@click.option("--penalty", default="D^2", show_default=True, help="L in the penalty ∫ (Lf)².")
@click.option(
    "--param",
    "params",
    metavar="NAME=VALUE",
    multiple=True,
    callback=parse_assignments,
    help="A parameter of the penalty. Estimated if omitted.",
)
@click.option("--lam", default="gml", show_default=True, help="A number, gml, gcv or ubr.")
@click.option("--df", metavar="NUMBER", help="Target degrees of freedom, instead of --lam.")
@click.option("--sigma", metavar="NUMBER", help="The errors' standard deviation, if known.")
@click.option("--period", metavar="LENGTH", help="Make the curve periodic; in days for dates.")
@click.option("--ar1", metavar="RHO", help='The correlation of neighbouring rows, or "estimate".')
@click.option(
    "--digits", type=_parse_digits, metavar="N", help='Correct digits to compute, or "exact".'
)
@click.option(
    "--solver",
    type=click.Choice(["linear", "dense", "reference"]),
    help="By default linear, if it applies.",
)
@click.option("--check", is_flag=True, help="Compare the fit with the reference solver.")
@click.option(
    "--forecast", default=0.0, metavar="LENGTH", help="Distance past the last x; days for dates."
)
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="The probability of the bands.",
)
@click.option("--jobs", type=click.IntRange(1), default=1, help="Number of processes for --by.")
@click.option("--out", metavar="FILE", help="Write the fitted values: .csv, .tsv, .parquet or -.")
@click.option("--plot", metavar="FILE", help="Plot data, curve and band: .png, .svg or .pdf.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@add_reading_options
def run_fit(
    file: str,
    reading: Reading,
    x: str,
    y: str,
    weights: str | None,
    covariate: tuple[str, ...],
    by: str | None,
    forecast: float,
    level: float,
    out: str | None,
    plot: str | None,
    as_json: bool,
    check: bool,
    jobs: int,
    ar1: str | None,
    **options: Unpack[CommandOptions],
) -> None:
    """Fit a smoothing spline to two columns of FILE.

    FILE is delimited text, a workbook or Parquet, or - for standard input. Dates count in days.
    """
    with stage_outputs(file, out, plot) as (table_path, plot_path):
        columns = ColumnSelection(x, y, weights, covariate, by)
        report = build_fit_report(
            file, reading, columns, options, ar1=ar1, forecast=forecast, level=level, job_count=jobs
        )
        if check:
            report.check_accuracy()
        summary = report.format_json() if as_json else report.format_summary()
        if table_path:
            write_table(table_path, report.build_output_columns(), report.digits)
        if plot_path:
            report.write_plot(plot_path)
    click.echo(summary, err="-" in (out, plot))
