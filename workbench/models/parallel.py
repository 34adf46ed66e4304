"""Many fits at once, through joblib: on one core, on several, or on a Dask cluster."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import cast

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm
lazy import pandas as pd

from workbench.core.alignment import require_aligned_indexes
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.functionals import Functional
from workbench.core.inputs import Array, require_all_rows
from workbench.core.pickling import Saveable
from workbench.core.row_errors import refers_to_row, remap_error_rows
from workbench.design.spline_data import (
    ColumnLike,
    FunctionalLike,
    TableLike,
)
lazy from workbench.models.spline import FitOptions, fit
lazy from workbench.results.spline_fit import Fit

# What `joblib.delayed` returns: a function, its arguments and its keyword arguments.
type _Task[Result] = tuple[Callable[..., Result], tuple[object, ...], dict[str, object]]


class GroupFits[Label: Hashable](Saveable, dict[Label, "Fit"]):
    """The fit of each group by label. `skipped` gives the reason for each group without one."""

    def __init__(self, fits: Iterable[tuple[Label, Fit]] = ()) -> None:
        super().__init__(fits)
        self.skipped: dict[Label, str] = {}

    def __missing__(self, label: Label) -> Fit:
        if label in self.skipped:
            raise KeyError(f"group {label!r} has no fit: {self.skipped[label]}")
        raise KeyError(label)


def fit_groups(
    x: FunctionalLike,
    y: TableLike,
    groups: ColumnLike | Sequence[Hashable],
    *,
    n_jobs: int | None = None,
    progress: bool = True,
    **options: object,
) -> GroupFits[Hashable]:
    """Run `wb.fit(x, y, **options)` on the rows of each group.

    Parameters
    ----------
    x, y
        As in `wb.fit`.
    groups : array_like
        The group label of each row.
    n_jobs : int, optional
        The number of joblib workers. `joblib.parallel_config` selects the backend.
    progress : bool
        Whether to show a progress bar.
    **options
        Further arguments of `wb.fit`. Weights, covariates and a noise matrix are split by group.

    Returns
    -------
    GroupFits
        A dict of fits by label, in order of first appearance. A group that cannot be fitted, for
        example because it has too few rows, is named in a warning and in `skipped`.

    Raises
    ------
    WorkbenchError
        If a row is invalid or every group fails. Row numbers refer to the whole input.
    """
    rows_by_group = group_rows(groups)
    row_count = sum(map(len, rows_by_group.values()))
    row_arguments: dict[str, object] = {"x": x, "y": y} | {
        name: options.pop(name) for name in ("weights", "covariates") if name in options
    }
    if np.ndim(cast("Array", options.get("noise", 0))) == 2:
        row_arguments["noise"] = options.pop("noise")
    covariates = row_arguments.get("covariates")
    columns = covariates.items() if isinstance(covariates, Mapping) else ()
    require_aligned_indexes(
        row_arguments
        | {"groups": groups}
        | {f"covariate {name!r}": column for name, column in columns}
    )
    row_arguments = {
        name: _convert_to_indexable(v, name, row_count)
        for name, v in row_arguments.items()
        if v is not None
    }
    fits = fit_row_groups(
        rows_by_group, lambda rows: _select_rows(row_arguments, rows), options, n_jobs, progress
    )
    if fits.skipped:
        reasons = "; ".join(f"group {label!r}: {reason}" for label, reason in fits.skipped.items())
        warnings.warn(
            f"{len(fits.skipped)} of {len(rows_by_group)} groups have no fit, and are listed in "
            f"the result's .skipped: {reasons:.1000}",
            stacklevel=2,
        )
    return fits


def fit_row_groups[Label: Hashable](
    members: Mapping[Label, Array],
    get_columns: Callable[[Array], Mapping[str, object]],
    options: Mapping[str, object],
    n_jobs: int | None,
    progress: bool,
) -> GroupFits[Label]:
    """Return `wb.fit(**get_columns(rows), **options)` for the row indexes of each of `members`."""
    tasks = (
        delayed(_fit_group)(label, rows, get_columns(rows), options)
        for label, rows in members.items()
    )
    outcomes: list[Fit | WorkbenchError] = _run_tasks(tasks, len(members), n_jobs, progress)
    results = list(zip(members, outcomes, strict=True))
    errors = {label: result for label, result in results if isinstance(result, WorkbenchError)}
    if errors and len(errors) == len(results):
        # The error of the largest group is the least likely to be about its size.
        label = max(errors, key=lambda label: len(members[label]))
        raise type(errors[label])(f"group {label!r}: {errors[label]}")
    fits = GroupFits(
        (label, result) for label, result in results if not isinstance(result, WorkbenchError)
    )
    fits.skipped = {label: str(error) for label, error in errors.items()}
    return fits


def simulate[Result](
    study: Callable[[np.random.Generator], Result],
    runs: int,
    *,
    seed: int | Sequence[int] | None = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> list[Result]:
    """Call `study(rng)` with each of `runs` independent random generators.

    Parameters
    ----------
    study : callable
        A function of a `numpy.random.Generator`.
    runs : int
        The number of calls.
    seed : int
        Run k uses child k of this seed, so its result depends neither on `runs` nor on `n_jobs`.
    n_jobs : int, optional
        The number of joblib workers. `joblib.parallel_config` selects the backend.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    list
        The result of each run, in order.
    """
    if not isinstance(runs, Integral) or runs < 0:
        raise InputError(f"runs must be 0, 1, 2, …, not {runs!r}")
    try:
        seed_sequence = np.random.SeedSequence(seed)
    except TypeError, ValueError:
        raise InputError(f"seed must be 0, 1, 2, …, not {seed!r}") from None
    tasks = (delayed(study)(np.random.default_rng(seed_sequence.spawn(1)[0])) for _ in range(runs))
    return _run_tasks(tasks, int(runs), n_jobs, progress)


def group_rows(groups: ColumnLike | Sequence[Hashable]) -> dict[Hashable, Array]:
    """Return the row indices of each label, in order of first appearance."""
    labels = groups if isinstance(groups, pd.Series) else np.asarray(groups, dtype=object)
    if labels.ndim != 1:
        raise InputError(f"groups must be one column, but has shape {labels.shape}")
    codes, distinct = pd.factorize(labels)
    require_all_rows(codes >= 0, np.asarray(labels), "groups must not be missing")
    parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
    return dict(zip(distinct.tolist(), parts[:-1], strict=True))


def _run_tasks[Result](
    tasks: Iterable[_Task[Result]], total: int, n_jobs: int | None, progress: bool
) -> list[Result]:
    results = Parallel(n_jobs=n_jobs, return_as="generator")(tasks)
    return list(tqdm(results, total=total, unit="fit", delay=1, leave=False, disable=not progress))


def _fit_group(
    label: Hashable, rows: Array, columns: dict[str, Array], options: FitOptions
) -> Fit | WorkbenchError:
    """Return the fit, or the error if it concerns the group as a whole rather than one row."""
    if "noise" in columns:
        columns["noise"] = np.asarray(columns["noise"])[:, rows]
    with remap_error_rows(lambda row: f"row {rows[row]}", f"group {label!r}: "):
        try:
            x, y = columns.pop("x"), columns.pop("y")
            return fit(x, y, **(cast("FitOptions", columns) | options))
        except WorkbenchError as error:
            if refers_to_row(error):
                raise
            return error


def _convert_to_indexable(values: object, name: str, row_count: int) -> object:
    """Return `values` in a form that `_select_rows` can index, after checking its length."""
    if isinstance(values, Mapping):
        return {
            key: _convert_to_indexable(column, key, row_count) for key, column in values.items()
        }
    if isinstance(values, Functional):
        size = len(values)
    elif hasattr(values, "shape"):
        size = (*values.shape, 1)[0]
    else:
        array = np.array(values, dtype=object)
        values = array.astype(float) if all(type(v) is float for v in array.flat) else array
        size = (*array.shape, 1)[0]
    if size != row_count:
        raise InputError(f"unequal lengths: groups has {row_count}, {name} has {size}")
    return values


def _select_rows(columns: Mapping[str, object], rows: Array) -> dict[str, object]:
    """Return `rows` of each column by position. A column may itself be a dict of columns."""
    return {
        name: _select_rows(column, rows)
        if isinstance(column, dict)
        else cast("Array", getattr(column, "iloc", column))[rows]
        for name, column in columns.items()
    }
