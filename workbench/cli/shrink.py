"""`workbench shrink`: wavelet shrinkage of a column of a file."""

from typing import Literal, Unpack

import click

import workbench as wb
from workbench.cli.series import SeriesOptions, SeriesReport, add_series_options, process_series
lazy from workbench.core.inputs import Array

_SUMMARY_FIELDS = "rule", "wavelet", "levels", "c", "lam", "df", "sigma"


@click.command("shrink")
@click.option(
    "--rule",
    type=click.Choice(["blupwave", "blup"]),
    default="blupwave",
    show_default=True,
    help="blup is linear, and takes --smoothness and --lam.",
)
@click.option("--levels", type=int, help="Number of levels to shrink.")
@click.option("--shifts", default=1, show_default=True, help="Number of shifts to average.")
@click.option("--c", metavar="NUMBER", help="BLUPWAVE's constant, instead of choosing it by GCV.")
@click.option("--sigma", metavar="NUMBER", help="The errors' standard deviation, if known.")
@add_series_options
def run_shrink(
    rule: Literal["blupwave", "blup"],
    levels: int | None,
    shifts: int,
    c: str | None,
    sigma: str | None,
    wavelet: str,
    smoothness: str | None,
    lam: str,
    **options: Unpack[SeriesOptions],
) -> None:
    """Denoise a column of equally spaced samples in FILE.

    FILE is delimited text, a workbook or Parquet, or - for standard input.
    """

    def estimate_signal(y: Array, spacing: float | None) -> SeriesReport:
        result = wb.shrink(
            y,
            wavelet,
            rule,
            levels=levels,
            shifts=shifts,
            c=c,
            sigma=sigma,
            smoothness=smoothness,
            lam=lam,
        )
        columns = {"fitted": result.fitted, "residual": result.residuals}
        if result.rule == "blup" and options["out"]:
            columns["std_error"] = result.std_error()
        return SeriesReport(result, _SUMMARY_FIELDS, columns)

    process_series(estimate_signal, **options)
