"""Input validation shared by shrinkage, deconvolution and the wavelet prior."""

import numpy as np

from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers, require_all_rows, to_float64
from workbench.core.types import Number

MIN_SIGNAL_LENGTH = 4


def normalize_signals(y: Array, axis: int) -> tuple[Array, Array]:
    """Return the signals along `axis` as rows mapped to [−1, 1], and the scale of each."""
    rows = reshape_to_rows(y, axis)
    if rows.shape[1] < MIN_SIGNAL_LENGTH:
        axis_text = f" along axis {axis}" * (y.ndim > 1)
        raise InputError(
            f"y is too short: its length{axis_text} is {rows.shape[1]}, "
            f"and the minimum is {MIN_SIGNAL_LENGTH}"
        )
    low, high = rows.min(axis=1, keepdims=True) / 2, rows.max(axis=1, keepdims=True) / 2
    if not (np.isfinite(low) & np.isfinite(high)).all():
        require_all_rows(np.isfinite(y), y, "y must be finite and not missing (wb.fit allows gaps)")
    scale = np.where(high > low, high - low, 1)
    rows = rows - (high + low)
    rows /= scale
    return rows, scale[:, 0]


def is_data_frame(y: object) -> bool:
    """Return whether `y` is a table of named columns, each of which is one signal."""
    return hasattr(y, "columns")


def reshape_to_rows(y: Array, axis: int) -> Array:
    """Return `y` as a matrix with one row for each signal along `axis`."""
    if y.ndim == 0 or y.size == 0:
        raise InputError(f"y is too short: a signal needs at least {MIN_SIGNAL_LENGTH} values")
    if not isinstance(axis, int | np.integer) or not -y.ndim <= axis < y.ndim:
        raise InputError(f"y has shape {y.shape}, so there is no axis {axis!r}")
    return np.moveaxis(y, axis, -1).reshape(-1, y.shape[axis])


def parse_positive_number(
    value: object, name: str, maximum: float = np.inf, zero: bool = False
) -> Number:
    """Parse a finite scalar in (0, `maximum`], or in [0, `maximum`] with `zero`, losslessly."""
    parsed = parse_numbers(value, name)
    rounded = to_float64(parsed, name)
    if rounded.ndim or not (
        np.isfinite(rounded) and 0 <= rounded <= maximum and (zero or rounded > 0)
    ):
        limit_text = f" and at most {maximum}" * (maximum < np.inf)
        raise InputError(
            f"{name} must be a number {'≥' if zero else '>'} 0{limit_text}, not {value!r}"
        )
    return parsed[()]


def parse_smoothness(value: object) -> Number:
    return parse_positive_number(value, "smoothness", maximum=6, zero=True)


def parse_level_variances(variances: object, level_count: int, zero: bool = True) -> Array:
    """Parse one variance for each level, losslessly, into a read-only copy."""
    parsed = parse_numbers(variances, "variances")
    if parsed.shape != (level_count,):
        raise InputError(
            f"variances must hold one number for each of the {level_count} levels, coarsest first, "
            f"but has shape {parsed.shape}"
        )
    for variance in parsed.tolist():
        parse_positive_number(variance, "each of the variances", zero=zero)
    parsed = parsed.copy()
    parsed.flags.writeable = False
    return parsed


def parse_lam(lam: object) -> Number | None:
    """Return `lam` as a number, or None if REML is to estimate it."""
    if isinstance(lam, str) and lam.isalpha():
        if lam not in ("gml", "reml"):
            raise InputError(f'lam must be a positive number or "gml", not {lam!r}')
        return None
    return parse_positive_number(lam, "lam")


def require_prior_arguments(provided: list[str], *allowed: list[str]) -> None:
    """Raise `InputError` unless the `provided` prior argument names are empty or in `allowed`."""
    if provided and provided not in allowed:
        first, *others = (
            " with ".join(f"{name}=" for name in names) + " alone" * (len(names) == 1)
            for names in (provided, *allowed)
        )
        raise InputError(f"{first} does not settle the prior: give {', or '.join(others)}")
