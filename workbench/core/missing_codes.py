"""Detection of sentinel values, such as -99.99 or 1e20, that encode a missing observation."""

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers, to_float64

type MissingValues = float | Collection[float] | None

MIN_REGULAR_COUNT = 4  # fewer values do not define a range for a code to lie outside
MIN_SIGN_TEST_COUNT = 20
NORMAL_TAIL_WEIGHT = 6  # largest over mean absolute deviation, for a million normal values
FILL_VALUE_THRESHOLD = 1e15
FILL_VALUE_RATIO = 1e6  # 1e20 is a regular member of a logarithmic grid that contains 1e19


def _build_codes() -> frozenset[float]:
    """Return the conventional codes, in float64 and as rounded to float32."""
    unsigned = [
        float(f"{'9' * integer_digits}.{'9' * decimal_digits}")
        for integer_digits in range(2, 11)
        for decimal_digits in range(6)
    ]
    unsigned += [7777, 8888, 9998, 2**15 - 1, 2**31 - 1]
    unsigned += [float(f"{m}e{e}") for m in (1, 9.9, 9.99, 9.999) for e in range(20, 38)]
    # The netCDF fill value and the largest float32, as commonly printed.
    unsigned += [9.96921e36, 9.969209968386869e36, 1e38, 3.4e38, 3.40282e38, 3.402823e38]
    unsigned += [3.4028235e38]
    codes = [*unsigned, *(-code for code in unsigned)]
    codes += [-9.99, -9.999, -777, -888, -998, -999.25, -(2**15), -(2**31), 2**16 - 1, 2**32 - 1]
    # In float32, a long run of nines rounds to a power of ten, which is an ordinary value.
    rounded = set(np.array(codes, np.float32).tolist()) - {
        s * 10.0**k for s in (1, -1) for k in range(11)
    }
    return frozenset([*map(float, codes), *rounded])


_CODES = _build_codes()


def resolve_missing_codes(
    values: Array, name: str, na_values: MissingValues, is_used: Array | None = None
) -> Array:
    """Return the columns `values` with NaN for `na_values`. If that is None, reject any code.

    Rows outside the mask `is_used` are not checked.
    """
    rounded = to_float64(values, name)
    if na_values is not None:
        listed = list(na_values) if isinstance(na_values, Collection) else [na_values]
        codes = to_float64(parse_numbers(listed, "na_values"), "na_values")
        with np.errstate(over="ignore"):  # the data may have been stored as float32
            is_code = np.isin(rounded, np.append(codes, codes.astype(np.float32)))
        return np.where(is_code, np.nan, values) if is_code.any() else values
    if is_used is not None:
        rounded = np.where(is_used, rounded.T, np.nan).T
    columns = [rounded]
    if rounded.ndim > 1:
        extremes = np.stack([np.fmin.reduce(rounded), np.fmax.reduce(rounded)])
        columns = list(rounded.T[np.isin(extremes, list(_CODES)).any(axis=0)])
    for column in columns:
        if (code := find_missing_code(column)) is not None:
            raise InputError(
                f"{name} is {code:.7g} in row {np.argmax(column == code)}, which is far from its "
                f"other values and may be a code for missing. If it is, give "
                f"na_values=[{code!r}]; if it is a real value, give na_values=[]"
            )
    return values


def find_missing_code(values: ArrayLike) -> float | None:
    """Return a conventional missing-value code that lies far from all other `values`, or None.

    Parameters
    ----------
    values
        One column of real numbers; further dimensions are flattened. NaN is ignored.

    Notes
    -----
    Only the extremes can be codes, so a column without one costs a minimum and a maximum. A code
    inside the range of the other values is not detectable.
    """
    regular = np.asarray(values, dtype=float).ravel()
    if regular.size <= MIN_REGULAR_COUNT:
        return None
    # argmin has a third of the overhead of a reduction, which counts in a small fit.
    minimum, maximum = regular.item(regular.argmin()), regular.item(regular.argmax())
    if not (math.isnan(minimum) or minimum in _CODES or maximum in _CODES):
        return None
    candidates: list[tuple[float, int]] = []
    while regular.size > MIN_REGULAR_COUNT:
        extreme = float(np.fmin.reduce(regular))
        if extreme not in _CODES and (extreme := float(np.fmax.reduce(regular))) not in _CODES:
            break
        # All codes are removed before any is tested, so that -999 does not mask -99.
        is_code = regular == extreme
        candidates.append((extreme, int(np.count_nonzero(is_code))))
        regular = regular[~is_code & np.isfinite(regular)]
    if regular.size < MIN_REGULAR_COUNT:
        return None
    for code, count in candidates:
        if _is_isolated(code, count, regular):
            return code
    return None


def _is_isolated(code: float, count: int, regular: NDArray[np.float64]) -> bool:
    """Return whether `code`, which occurs `count` times, is implausible as a tail of `regular`."""
    minimum, maximum = float(regular.min()), float(regular.max())
    if abs(code) > FILL_VALUE_THRESHOLD:
        return abs(code) > FILL_VALUE_RATIO * max(-minimum, maximum)
    nearest = min(max(code, minimum), maximum)
    gap = abs(code - nearest)
    if 2 * gap <= max(abs(code), abs(nearest)):  # within a factor of 2, as 999 is of 950
        return False
    if minimum == maximum:  # two levels, such as the doses 0 and 99
        return code < 0
    is_only_negative = code < 0 <= minimum and regular.size >= MIN_SIGN_TEST_COUNT
    if is_only_negative and gap > 3 * (np.quantile(regular, 0.05) - minimum):
        return True
    median = float(np.median(regular))
    tail_length = abs(nearest - median)
    # The heavier the tail, the larger the gap that a real extreme can leave.
    tail_weight = tail_length / float(np.abs(regular - median).mean())
    required_ratio = min(max(2.0, tail_weight, tail_weight**2 / NORMAL_TAIL_WEIGHT), 100.0)
    if count > 1 or not code.is_integer():  # a real extreme rarely matches a code in these ways
        required_ratio = 1.0 if code < 0 else min(required_ratio, 5.0)
    elif abs(code) < 100:
        required_ratio *= 2
    return gap > max(required_ratio * tail_length, (maximum - minimum) / 2)
