"""The conversion of a polynomial spline to piecewise polynomials for SciPy and SymPy."""

import math
from fractions import Fraction
from typing import cast

import numpy as np
import sympy
lazy from scipy.interpolate import PPoly

from workbench.core.errors import InputError
from workbench.core.functionals import FunctionalTerm, PointEvaluation
from workbench.core.inputs import Array, parse_numbers, to_float64
from workbench.design.spline_data import RealLike, TableLike
from workbench.results.curve_protocol import FittedCurve
from workbench.symbolic import symbols

MAX_PIECES = 2000  # of a Piecewise

_convert_to_fractions = np.frompyfunc(Fraction, 1, 1)


def build_ppoly(fit: FittedCurve) -> PPoly:
    """Implement `Fit.to_ppoly`."""
    breaks, coefficients = _compute_pieces(fit)
    extrapolation = True if fit.period is None else "periodic"
    return PPoly(coefficients[::-1].astype(float), breaks.astype(float), extrapolate=extrapolation)


def build_piecewise(fit: FittedCurve) -> sympy.Expr:
    """Implement `Fit.to_piecewise`."""
    if fit.n > MAX_PIECES:
        raise InputError(f"a Piecewise takes {MAX_PIECES:,} observations at most: use to_ppoly")
    breaks, coefficients = _compute_pieces(fit)

    def convert_to_sympy(value: float | Fraction) -> sympy.Expr:
        exact = sympy.Rational(Fraction(value))
        return exact if fit.digits == "exact" else exact.evalf(fit.digits or 17)

    x = symbols.x if fit.period is None else sympy.Mod(symbols.x, fit.period)
    formulas = [
        sympy.Add(
            *(convert_to_sympy(c) * (x - convert_to_sympy(start)) ** k for k, c in enumerate(piece))
        )
        for start, piece in zip(breaks, coefficients.T, strict=False)
    ]
    if fit.digits == "exact":  # rounded coefficients would cancel if multiplied out
        formulas = [formula.expand() for formula in formulas]
    conditions = [*(x < convert_to_sympy(end) for end in breaks[1:-1]), True]
    return sympy.Piecewise(*zip(formulas, conditions, strict=True))


def _compute_pieces(fit: FittedCurve) -> tuple[Array, Array]:
    """Return the breakpoints, and each piece's coefficients of ascending powers of x − its start.

    Without a period, the first and last pieces have zero length and hold the null-space tails.
    """
    m, terms = _get_derivative_order(fit), fit.observations.terms
    is_exact = fit.digits is not None

    def convert_numbers(values: TableLike | RealLike) -> Array:
        array = parse_numbers(values, "x")
        return cast("Array", _convert_to_fractions(array)) if is_exact else to_float64(array, "x")

    knots = convert_numbers(np.concatenate([end for term in terms for end in _get_knots(term)]))
    if fit.period is not None:
        period = convert_numbers(fit.period if fit.period.is_Rational else fit.period.evalf(1100))
        knots = np.concatenate([knots % period, [0 * period, period]])
    knots = np.unique(knots)
    low_coefficients = np.array(
        [convert_numbers(fit.predict(knots, deriv=k)) / math.factorial(k) for k in range(m)]
    )
    h = np.diff(knots)

    # The fit gives f and m − 1 derivatives; those at a piece's right end fix its other powers.
    # An observed integral adds one more power, which the value at the middle fixes.
    conditions: list[tuple[int | Fraction, int, Array]] = [
        (1, k, low_coefficients[k, 1:]) for k in range(m)
    ]
    if not all(isinstance(term, PointEvaluation) for term in terms):
        conditions.append(
            (Fraction(1, 2), 0, convert_numbers(fit.predict((knots[1:] + knots[:-1]) / 2)))
        )
    degrees = range(m, m + len(conditions))
    system = [[math.comb(j, k) * u ** (j - k) for j in degrees] for u, k, _ in conditions]
    inverse = convert_numbers(sympy.Matrix(system).inv().tolist())

    def compute_defects(coefficients: Array) -> Array:
        return np.array(
            [
                (expected - _compute_shifted_coefficient(coefficients, h * convert_numbers(u), k))
                * h**k
                for u, k, expected in conditions
            ]
        )

    high_coefficients = np.tensordot(inverse, compute_defects(low_coefficients[:, :-1]), 1) / [
        h**j for j in degrees
    ]
    coefficients = np.concatenate([low_coefficients[:, :-1], high_coefficients])
    if not (is_exact or fit.period or fit.x is None) and 0 < fit.lam < math.inf:
        # On a short piece those differences cancel, and the residuals are more accurate.
        alternative = np.concatenate(
            [low_coefficients[:, :-1], _compute_from_residuals(fit, knots, m)]
        )
        is_consistent = (
            np.abs(compute_defects(alternative)).max(axis=0)
            <= 1e-13 * np.abs(low_coefficients[0]).max()
        )
        coefficients[:, is_consistent] = alternative[:, is_consistent]
    if fit.period is not None:
        return knots, coefficients
    tails = np.zeros((len(coefficients), 2), coefficients.dtype)
    tails[:m] = low_coefficients[:, [0, -1]]
    breaks = np.concatenate([knots[:1], knots, knots[-1:]])
    return breaks, np.concatenate([tails[:, :1], coefficients, tails[:, 1:]], axis=1)


def _compute_from_residuals(fit: FittedCurve, knots: Array, m: int) -> Array:
    """Return the coefficients of degrees m to 2m − 1.

    f^(2m−1) starts at 0 and jumps by (−1)^m w r / α at each x.
    """
    weights = 1 if fit.weights is None else to_float64(fit.weights, "weights")
    x = np.asarray(fit.x, float)
    jumps = np.bincount(knots.searchsorted(x), np.nan_to_num(weights * fit.residuals), len(knots))
    coefficients, h = np.zeros((2 * m, len(knots) - 1)), np.diff(knots)
    coefficients[-1] = (
        np.cumsum(jumps[:-1]) * (-1) ** m / (fit.n * fit.lam * math.factorial(2 * m - 1))
    )
    for k in range(2 * m - 2, m - 1, -1):
        coefficients[k, 1:] = np.cumsum(_compute_shifted_coefficient(coefficients, h, k))[:-1]
    return coefficients[m:]


def _compute_shifted_coefficient(coefficients: Array, h: Array, k: int) -> Array | int:
    """Return the coefficient of degree `k` after the expansion point is shifted by `h`."""
    return sum(
        math.comb(j, k) * coefficients[j] * h ** (j - k) for j in range(k, len(coefficients))
    )


def _get_derivative_order(fit: FittedCurve) -> int:
    penalty = fit.penalty
    if penalty is None or not penalty.is_constant or any(penalty.operator.coefficients[:-1]):
        raise InputError(f"only a penalty D^m gives polynomial pieces, not {penalty or 'a prior'}")
    return int(penalty.operator.order)


def _get_knots(term: FunctionalTerm) -> list[Array]:
    if isinstance(term, PointEvaluation):
        return [term.location]
    if term.weight is not None or term.lower is None or term.upper is None:
        raise InputError("weighted integrals and convolutions do not give polynomial pieces")
    return [term.lower, term.upper]
