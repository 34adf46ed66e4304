"""The fits of `workbench fit`, reported as a summary, JSON, a table and a plot."""

import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike

import workbench as wb
from workbench.core.errors import WorkbenchError
from workbench.core.inputs import Array, parse_numbers, to_float64
from workbench.core.timeout import run_with_timeout
from workbench.core.types import Digits
from workbench.io.covariates import encode_covariates, read_covariates
from workbench.io.output import Scalar, format_json
from workbench.io.reading import Reading
from workbench.io.sentinels import reject_missing_codes
from workbench.io.tables import Table, read_table
from workbench.proofs.verdict import Verdict
from workbench.results.forecasts import (
    build_forecast_points,
    compute_mean_covariates,
    parse_forecast_horizon,
)
from workbench.results.spline_fit import Fit
from workbench.symbolic.operators import Penalty
lazy from workbench.models.parallel import fit_row_groups, group_rows
lazy from workbench.plots.axes import create_headless_axes, escape_mathtext, save_plot
lazy from workbench.plots.curves import plot_together
lazy from workbench.solvers.reference.solver import require_row_count

PROOF_TIMEOUT_SECONDS = 3.0
_MILLISECONDS_PER_DAY = 864e5


class CommandOptions(TypedDict):
    """The command-line options that are passed to `wb.fit` unchanged."""

    penalty: str
    params: dict[str, str]
    lam: str
    df: str | None
    sigma: str | None
    period: str | None
    digits: Digits
    solver: str | None


@dataclass(frozen=True)
class ColumnSelection:
    """The name or position of the column in each role."""

    x: str
    y: str
    weights: str | None
    covariates: tuple[str, ...]
    by: str | None

    @property
    def names(self) -> list[str]:
        return [name for name in (self.x, self.y, self.weights, *self.covariates, self.by) if name]


@dataclass
class FitReport:
    """`fits` and their `rows` in `table`, by group label. Without groups the only label is "".

    `skipped` gives the reason for each group that has rows but no fit.
    """

    table: Table
    columns: ColumnSelection
    x: Array
    y: Array
    fits: dict[str, Fit]
    skipped: dict[str, str]
    rows: dict[str, Array]
    params: dict[str, str]
    horizon: float  # of the forecast, in units of x; 0 for no forecast
    level: float
    reference_errors: dict[Fit, float] = field(default_factory=dict)  # set by `check_accuracy`

    @property
    def digits(self) -> int | None:
        """The number of significant digits to write. Fractions are written as decimals."""
        return 50 if self._first_fit.digits == "exact" else self._first_fit.digits

    def check_accuracy(self) -> None:
        """Compare each fit with the reference solver, for the summary and the JSON."""
        require_row_count(max(fit.n for fit in self.fits.values()))
        self.reference_errors = {fit: fit.check_accuracy() for fit in self.fits.values()}

    def format_summary(self) -> str:
        table, counts = self.table, self._count_rows()
        y, x = table.get_title(self.columns.y), table.get_title(self.columns.x)
        row_summary = ", ".join(
            f"{count:,} {category}" for category, count in counts.items() if count
        )
        lines = [f"{y} against {x}, from {table.source}", f"rows: {row_summary}".replace("_", " ")]
        lines += [f"note: {note}" for note in self._get_notes()]
        verdict = self._verify_kernel()
        assumptions = "".join(f", if {assumption}" for assumption in verdict.assumptions)
        lines.append(f"reproducing kernel: {verdict.status} ({verdict.scope}{assumptions})")
        for label, fit in self.fits.items():
            lines += ["", *[f"{table.get_title(self.columns.by or x)} = {label}"] * bool(label)]
            lines.append(fit.summary())
            if fit in self.reference_errors:
                lines.append(
                    f"accuracy: {self.reference_errors[fit]:.1e} "
                    "(largest relative difference from the reference solver)"
                )
            if self.horizon:
                endpoint = {
                    name: value if isinstance(value, str) else f"{float(value):g}"
                    for name, value in self._compute_endpoint(fit).items()
                }
                lines.append(
                    f"forecast at {endpoint['x']}: {endpoint['fitted']}, "
                    f"with {100 * self.level:g}% band {endpoint['lower']} to {endpoint['upper']}"
                )
        return "\n".join(lines)

    def format_json(self) -> str:
        def build_record(fit: Fit) -> dict[str, object]:
            names = "n", "lam", "df", "sigma", "params", "solver", "criterion"
            extra_fields: dict[str, object] = {
                "effects": {name: effect._asdict() for name, effect in fit.effects.items()}
            }
            extra_fields |= {"forecast": self._compute_endpoint(fit)} if self.horizon else {}
            accuracy = {"accuracy": self.reference_errors[fit]} if self.reference_errors else {}
            return {name: getattr(fit, name) for name in names} | extra_fields | accuracy

        records = {label: build_record(fit) for label, fit in self.fits.items()}
        notes = [
            *self._get_notes(),
            *(
                f"{label}: {note}" if label else note
                for label, fit in self.fits.items()
                for note in fit.notes
            ),
        ]
        verdict = self._verify_kernel()
        kernel = {name: getattr(verdict, name) for name in ("status", "scope", "assumptions")}
        shared_fields = {
            "penalty": str(self._first_fit.penalty),
            "kernel": kernel,
            "rows": self._count_rows(),
        }
        fits = {"groups": records, "skipped": self.skipped} if self.columns.by else records[""]
        return format_json(fits | shared_fields | {"notes": notes}, self.digits)

    def build_output_columns(self) -> dict[str, Array]:
        """Return a row for each row of `table`, in the same order, followed by the forecasts."""
        blocks: list[dict[str, ArrayLike]] = []
        row_indexes = []
        for label, fit in self.fits.items():
            inputs: dict[str, ArrayLike] = {
                "group": label,
                "x": self.x[self.rows[label]],
                "y": fit.y,
            }
            estimates = _compute_estimates(fit, self.level)
            blocks.append({**inputs, **estimates, "residual": fit.residuals})
            row_indexes.append(self.rows[label])
            if self.horizon:
                forecast = self._compute_forecast(fit)
                blocks.append({**forecast, "group": label, "y": np.nan, "residual": np.nan})
                row_indexes.append(np.full(len(forecast["x"]), len(self.x)))
        for label in self.skipped:
            rows = self.rows[label]
            inputs = {"group": label, "x": self.x[rows], "y": self.y[rows]}
            blocks.append({**dict.fromkeys(blocks[0], np.nan), **inputs})
            row_indexes.append(rows)
        order = np.argsort(np.concatenate(row_indexes), kind="stable")
        input_names = {"group": self.columns.by, "x": self.columns.x, "y": self.columns.y}
        output_columns = {}
        for key in list(blocks[0])[not self.columns.by :]:
            name = self.table.get_title(input_names[key] or "") if key in input_names else key
            while name in output_columns or (
                key in input_names and name in set(blocks[0]) - set(input_names)
            ):
                name += "_"
            cells = [np.broadcast_to(block[key], np.shape(block["x"])) for block in blocks]
            output_columns[name] = np.concatenate(cells)[order]
        return output_columns

    def write_plot(self, path: Path) -> None:
        ax = plot_together(self.fits, create_headless_axes(), self.horizon, self.level)
        x, y = (
            escape_mathtext(self.table.get_title(name)) for name in (self.columns.x, self.columns.y)
        )
        ax.set(xlabel=x, ylabel=y + ", at the mean covariates" * bool(self.columns.covariates))
        save_plot(ax, path)

    @property
    def _first_fit(self) -> Fit:
        return next(iter(self.fits.values()))

    def _get_notes(self) -> list[str]:
        """Return the notes on the table, and one for each skipped group."""
        title = self.table.get_title(self.columns.by) if self.columns.by else ""
        skipped = (
            f"no fit for {title} = {label}: {reason}" for label, reason in self.skipped.items()
        )
        return [*self.table.notes, *skipped]

    def _verify_kernel(self) -> Verdict:
        """Verify that the kernel derived from the penalty is its reproducing kernel."""
        fit, period = self._first_fit, self._first_fit.period
        penalty = cast(Penalty, fit.penalty)  # `--penalty` is an operator, never a bare kernel
        shared_parameters = (
            () if self.columns.by else penalty.parameters
        )  # each group has its estimates
        penalty = penalty.substitute_parameters(
            {name: fit.params[name] for name in shared_parameters} | self.params
        )
        domain: tuple[Scalar | str, Scalar | str] = 0, 1
        conditions = "initial"
        if period is not None:
            domain, conditions = (0, period), "periodic"
        elif not penalty.is_constant:
            x = to_float64(parse_numbers(self.x, "x"), "x")
            domain = f"{x.min()}", f"{x.max()}"
        elif not any(penalty.operator.coefficients[:-1]):
            conditions = "bernoulli"
        try:
            verdict = run_with_timeout(
                PROOF_TIMEOUT_SECONDS, lambda: wb.derive(penalty, domain, conditions).verify()
            )
        except WorkbenchError:
            verdict = None
        if verdict is None:
            return Verdict("undecided", "no closed form was found, and the fit needs none")
        return verdict

    def _count_rows(self) -> dict[str, int]:
        """Count the rows of the file, other than the header, by how they were used."""
        used_count = sum(fit.n for fit in self.fits.values())
        missing_count = sum(int((fit.y != fit.y).sum()) for fit in self.fits.values())
        skipped_count = sum(len(self.rows[label]) for label in self.skipped)
        zero_weight_count = len(self.x) - used_count - missing_count - skipped_count
        counts = {"used": used_count, "missing": missing_count, "zero_weight": zero_weight_count}
        counts |= {"skipped": skipped_count} if skipped_count else {}
        return counts | {"dropped": self.table.dropped_count}

    def _compute_forecast(self, fit: Fit, steps: slice = slice(None)) -> dict[str, Array]:
        points = build_forecast_points(fit, self.horizon)[steps]
        x = (
            np.round(points * _MILLISECONDS_PER_DAY).astype("datetime64[ms]")
            if fit.dates
            else points
        )
        return {"x": x} | _compute_estimates(
            fit, self.level, points, compute_mean_covariates(fit, len(points))
        )

    def _compute_endpoint(self, fit: Fit) -> dict[str, Scalar | str]:
        """Return the estimates at the end of the forecast horizon."""
        endpoint = {
            name: values[0] for name, values in self._compute_forecast(fit, slice(-1, None)).items()
        }
        return endpoint | {
            "x": str(np.datetime_as_string(endpoint["x"], "auto")) if fit.dates else endpoint["x"]
        }


def build_fit_report(
    path: str,
    reading: Reading,
    columns: ColumnSelection,
    options: CommandOptions,
    *,
    ar1: str | None,
    forecast: float,
    level: float,
    job_count: int,
) -> FitReport:
    """Read `columns` from `path` and fit each group. `ar1` is a correlation or "estimate"."""
    fit_options: dict[str, object] = {**options, "na_values": ()}  # the reader resolves them
    if ar1 is not None:
        fit_options["noise"] = wb.AR1(None if ar1.lower() == "estimate" else ar1)
    table = read_table(path, columns.names, reading, response=columns.y)
    table = table.drop_na_rows([columns.x, *columns.covariates])
    exact = options["digits"] is not None
    numeric_columns = _read_observations(table, columns, exact)
    covariates = read_covariates(table, columns.covariates, exact)
    x, y = numeric_columns["x"], numeric_columns["y"]
    horizon = parse_forecast_horizon(forecast, x.dtype.kind == "M")

    def get_columns(rows: Array | slice) -> dict[str, object]:
        selected = {name: values[rows] for name, values in numeric_columns.items()}
        return {**selected, "covariates": encode_covariates(covariates, rows) or None}

    # A fit's warnings are among its notes, which the summary prints.
    with table.map_error_rows(), warnings.catch_warnings(action="ignore", category=UserWarning):
        if columns.by:
            labels = table.get_labels(columns.by)
            labels = np.where(labels == "", np.array(None), labels)
            rows = cast(dict[str, Array], group_rows(labels))
            groups = fit_row_groups(rows, get_columns, fit_options, job_count, sys.stderr.isatty())
            fits, skipped = dict(groups), groups.skipped
        else:
            rows, skipped = {"": np.arange(len(y))}, {}
            fits = {"": wb.fit(**get_columns(slice(None)), **fit_options)}  # type: ignore[call-overload]
    return FitReport(table, columns, x, y, fits, skipped, rows, options["params"], horizon, level)


def _compute_estimates(
    fit: Fit, level: float, points: Array | None = None, covariates: dict[str, Array] | None = None
) -> dict[str, Array]:
    fitted = fit.fitted if points is None else fit.predict(points, covariates=covariates)
    # The quantile in a band is a float, whatever the digits of the fit.
    lower, upper = (
        np.asarray(limit, float) for limit in fit.band(points, level, covariates=covariates)
    )
    std_error = fit.std_error(points, covariates=covariates)
    return {"fitted": fitted, "std_error": std_error, "lower": lower, "upper": upper}


def _read_observations(table: Table, columns: ColumnSelection, exact: bool) -> dict[str, Array]:
    """Return x, y and any weights, by the names of the parameters of `wb.fit`."""
    x, y = table.parse_coordinates(columns.x, exact), table.parse_numbers(columns.y, exact)
    reject_missing_codes(table, columns.x, x)
    if not columns.weights:
        reject_missing_codes(table, columns.y, y)
        return {"x": x, "y": y}
    weights = table.parse_numbers(columns.weights, exact)
    is_unweighted = ((y != y) & (weights != weights)) | table.match_na(columns.weights).to_numpy()
    weights = np.where(is_unweighted, 0, weights)
    reject_missing_codes(table, columns.y, y, is_used=weights != 0)
    reject_missing_codes(table, columns.weights, weights)
    return {"x": x, "y": y, "weights": weights}
