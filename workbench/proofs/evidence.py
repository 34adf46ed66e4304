"""Numerical evidence, which can confirm a claim but neither prove nor refute it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import mpmath
import numpy as np
from numpy.typing import ArrayLike
lazy import sympy

from workbench.core.errors import InputError
from workbench.core.shared_precision import lock_precision

type NumericValues = ArrayLike | Fraction | mpmath.mpf | sympy.Expr | Sequence[NumericValues]

MAX_STANDARD_ERRORS = 4  # a true mean is rejected with probability 6e-5, in each column
MIN_DRAW_COUNT = 100  # for the normal approximation
_GUARD_DIGITS = 30


@dataclass(frozen=True)
class Evidence:
    """The result of a numerical comparison, truthy only if it confirms the claim.

    Attributes
    ----------
    status : {"confirmed", "undecided"}
    scope : str
        The precision of the comparison.
    steps : tuple of str
        The values that were compared.
    """

    status: str
    scope: str
    steps: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.status == "confirmed"


def agree(computed: NumericValues, expected: NumericValues, digits: int = 50) -> Evidence:
    """Test whether max|computed − expected| ≤ 10^−digits · max|expected|.

    Parameters
    ----------
    computed, expected : number or array
        Of one shape, ignoring axes of length 1; a scalar `expected` is broadcast. Floats are taken
        at their exact binary values. If `expected` is all 0, the error is absolute.
    digits : int
        The required number of significant decimal digits, 1 or more.

    Returns
    -------
    Evidence
        "confirmed", or "undecided" if the error is larger or a value is not finite.
    """
    if not isinstance(digits, int) or digits < 1:
        raise InputError(f"digits must be 1 or more, not {digits!r}")
    with lock_precision(), mpmath.workdps(digits + _GUARD_DIGITS):
        left, right = _to_mpmath_array(computed), _to_mpmath_array(expected)
        if not left.size or right.shape not in ((), left.shape):
            raise InputError(f"cannot compare values of shapes {left.shape} and {right.shape}")
        errors = [abs(a - b) for a, b in np.broadcast(left, right)]
        scale = max(map(abs, right.flat)) or 1
        error = max(errors) / scale if all(map(mpmath.isfinite, errors)) else mpmath.inf
        is_close = error <= mpmath.mpf(10) ** -digits
        steps = (
            f"the first of {left.size} values is {mpmath.nstr(left.flat[0], min(digits, 60))}",
            f"the largest relative difference is {mpmath.nstr(error, 2)}",
        )
    return Evidence("confirmed" if is_close else "undecided", f"{digits} digits", steps)


def monte_carlo(
    draw: Callable[[np.random.Generator], ArrayLike],
    mean: ArrayLike,
    *,
    seed: int,
    above: bool = False,
) -> Evidence:
    """Test whether each column of a simulation has |average − mean| ≤ 4 standard errors.

    Parameters
    ----------
    draw : callable
        Takes a random generator, and returns 100 or more independent rows of finite values.
    mean : number or array
        The expected value of a row.
    seed : int
        The nonnegative seed of the generator.
    above : bool
        Test instead that each average exceeds `mean` by more than 4 standard errors.

    Returns
    -------
    Evidence
        "confirmed" or "undecided". Under the normal approximation, a true mean is rejected with
        probability 6e-5 in each column.
    """
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"seed must be an integer, 0 or more, not {seed!r}")
    draws = np.array(draw(np.random.default_rng(seed)), dtype=float, ndmin=1)
    if len(draws) < MIN_DRAW_COUNT or not draws.size or not np.isfinite(draws).all():
        raise InputError(f"draw must return {MIN_DRAW_COUNT} rows or more, all finite")
    if np.shape(mean) not in ((), draws.shape[1:]):
        raise InputError(f"a draw has shape {draws.shape[1:]}, but its mean has {np.shape(mean)}")
    average, standard_error = draws.mean(axis=0), draws.std(axis=0, ddof=1) / np.sqrt(len(draws))
    target = np.broadcast_to(np.array(mean, dtype=float), np.shape(average))
    difference, tolerance = average - target, MAX_STANDARD_ERRORS * standard_error
    is_confirmed = np.all(difference > tolerance if above else abs(difference) <= tolerance)
    steps = tuple(
        f"average {a:.4g} ± {e:.2g}, {'to exceed' if above else 'expected'} {t:.4g}"
        for a, e, t in zip(*map(np.ravel, (average, standard_error, target)), strict=True)
    )
    scope = f"seed {seed}, {len(draws):,} draws, standard error ≤ {np.max(standard_error):.2g}"
    return Evidence("confirmed" if is_confirmed else "undecided", scope, steps)


def _to_mpmath_array(values: NumericValues) -> np.ndarray:
    """An array of mpmath numbers at the working precision, without axes of length 1."""
    entries = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
    converted = np.array([*map(_to_mpmath_number, entries.flat)], dtype=object)
    return converted.reshape(entries.shape).squeeze()


def _to_mpmath_number(value: object) -> mpmath.mpf | mpmath.mpc:
    try:
        return mpmath.mpmathify(value.evalf(mpmath.mp.dps) if hasattr(value, "evalf") else value)
    except TypeError, ValueError, AttributeError:
        raise InputError(f"{value!r:.80} is not a number") from None
