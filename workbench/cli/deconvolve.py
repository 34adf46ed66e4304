"""`workbench deconvolve`: estimate the signal from a blurred column of a file."""

from pathlib import Path
from typing import Literal, Unpack, cast

import click

import workbench as wb
from workbench.cli.options import INPUT_FILE
from workbench.cli.series import SeriesOptions, SeriesReport, add_series_options, process_series
from workbench.io.reading import Reading
lazy from workbench.core.inputs import Array
lazy from workbench.io.tables import read_table
lazy from workbench.models.deconvolution import Deconvolution

_SUMMARY_FIELDS = "wavelet", "smoothness", "lam", "df", "sigma", "solver"


@click.command("deconvolve")
@click.option("--kernel", metavar="K", help="Weights, as in 0.25,0.5,0.25, or a formula in x.")
@click.option(
    "--kernel-file", type=(INPUT_FILE, str), metavar="FILE COLUMN", help="Weights in a table."
)
@click.option("--origin", type=int, help="Which weight, from 0, is lag 0.  [default: the middle]")
@click.option("--spacing", metavar="STEP", help="For a formula.  [default: that of --x, or 1/n]")
@click.option(
    "--boundary",
    type=click.Choice(["free", "zero", "periodic"]),
    default="free",
    show_default=True,
    help="The signal beyond the record; free is unknown.",
)
@add_series_options
def run_deconvolve(
    kernel: str | None,
    kernel_file: tuple[str, str] | None,
    origin: int | None,
    spacing: str | None,
    boundary: Literal["free", "zero", "periodic"],
    wavelet: str,
    smoothness: str | None,
    lam: str,
    **options: Unpack[SeriesOptions],
) -> None:
    """Undo a known blur in a column of equally spaced samples in FILE.

    FILE is delimited text, a workbook or Parquet, or - for standard input.
    """
    blur = _read_blur_kernel(kernel, kernel_file, options["out"])

    def estimate_signal(y: Array, sample_spacing: float | None) -> SeriesReport:
        step = (spacing or sample_spacing) if isinstance(blur, str) else spacing
        result = wb.deconvolve(
            y,
            blur,
            wavelet,
            boundary=boundary,
            origin=origin,
            spacing=step,
            smoothness=smoothness,
            lam=lam,
        )
        result = cast(Deconvolution, result)  # `y` is a single column
        columns = {"fitted": result.fitted, "blurred": result.blurred, "residual": result.residuals}
        return SeriesReport(result, _SUMMARY_FIELDS, columns)

    process_series(estimate_signal, **options)


def _read_blur_kernel(
    kernel: str | None, kernel_file: tuple[str, str] | None, output_path: str | None
) -> str | list[str] | Array:
    """Return the formula or the weights that `--kernel` or `--kernel-file` specifies."""
    if kernel is not None and kernel_file is None:
        is_list = "," in kernel and "(" not in kernel  # a formula has commas only in parentheses
        return kernel.split(",") if is_list else kernel
    if kernel is not None or kernel_file is None:
        raise click.UsageError("give either --kernel or --kernel-file")
    path, column = kernel_file
    if output_path and Path(output_path).resolve() == Path(path).resolve():
        raise click.UsageError(f"cannot write {path}: it holds the kernel")
    return read_table(path, [column], Reading()).parse_numbers(column)
