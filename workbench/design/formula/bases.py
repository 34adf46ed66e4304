"""R's `bs`, `ns`, `poly`, `scale` and `contr.poly`.

Each `build_*` function takes the values of the fitted table and R's arguments, and returns the
function that maps those or any other values to columns of the model matrix. It can be pickled.
"""

from collections.abc import Callable, Mapping
from functools import partial
from math import gcd

import numpy as np
from formulaic.transforms import TRANSFORMS
from scipy import linalg
lazy from scipy.interpolate import BSpline

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array

MAX_BASIS = 500  # the degree and the df of a basis, and the levels of an ordered factor

type Basis = Callable[[Array], Array]


def build_bspline_basis(
    x: Array,
    df: int | None = None,
    knots: Array | float | None = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Array | None = None,
) -> Basis:
    """B-splines, whose first and last polynomial pieces continue beyond the boundary knots."""
    _require_count(degree, "degree", 1)
    sequence = _build_knot_sequence(x, df, degree + intercept, knots, boundary_knots, degree)
    coefficients = np.eye(len(sequence) - degree - 1)[:, not intercept :]
    return BSpline(sequence, coefficients, degree)


def build_natural_spline_basis(
    x: Array,
    df: int | None = None,
    knots: Array | float | None = None,
    intercept: bool = False,
    boundary_knots: Array | None = None,
) -> Basis:
    """Natural cubic splines, which are linear beyond the boundary knots."""
    sequence = _build_knot_sequence(x, df, 1 + intercept, knots, boundary_knots, 3)
    boundary, identity = sequence[[0, -1]], np.eye(len(sequence) - 4)[:, not intercept :]
    constraints = BSpline(sequence, identity, 3)(boundary, nu=2)
    spline = BSpline(sequence, identity @ linalg.qr(constraints.T)[0][:, 2:], 3)
    return partial(_extrapolate_linearly, spline, boundary)


def _extrapolate_linearly(spline: BSpline, boundary: Array, values: Array) -> Array:
    clipped = values.clip(*boundary)
    slopes = spline(boundary, nu=1)[(values > clipped).astype(int)]
    return spline(clipped) + (values - clipped)[:, None] * slopes


def build_polynomial_basis(x: Array, degree: int = 1, raw: bool = False) -> Basis:
    """Polynomials that are orthonormal on `x`, or with `raw` its powers."""
    _require_count(degree, "degree", 1)
    if not raw and degree >= (distinct_count := len(np.unique(x))):
        raise ValueError(f"degree {degree} needs more than {distinct_count} distinct values")
    return _fit_transform("poly", x, degree=degree, raw=raw)


def build_scaling(x: Array, center: bool | float = True, scale: bool | float = True) -> Basis:
    """(x − center) / scale, by default with the mean and the standard deviation of `x`."""
    return _fit_transform("scale", x, center=center, scale=scale)


def _fit_transform(name: str, x: Array, **options: float) -> Basis:
    """Return a transform of formulaic, whose first call stores its coefficients in `_state`."""
    basis = partial(_apply_transform, name, options | {"_state": {}})
    basis(x)
    return basis


def _apply_transform(name: str, options: Mapping[str, object], values: Array) -> Array:
    return np.asarray(TRANSFORMS[name](values, **options))


BASIS_BUILDERS: Mapping[str, Callable[..., Basis]] = frozendict(
    scale=build_scaling,
    poly=build_polynomial_basis,
    bs=build_bspline_basis,
    ns=build_natural_spline_basis,
)


def compute_polynomial_contrasts(level_count: int, name: str, arithmetic: Arithmetic) -> Array:
    """Return the orthonormal polynomials on equally spaced levels: column k has degree k.

    The discrete Chebyshev recurrence runs in integers, because it is unstable in floating point.
    In exact arithmetic only each column's norm is rounded, which leaves the fitted values exact.
    """
    if level_count > MAX_BASIS:
        raise InputError(
            f"the ordered factor {name} has {level_count:,} levels, and the limit is {MAX_BASIS}:"
            f" write factor({name}, ordered = FALSE)"
        )
    scores = np.arange(1 - level_count, level_count, 2).astype(object)
    previous, current = 0 * scores, 0 * scores + 1
    contrasts = arithmetic.create_zeros(level_count, level_count)
    for k in range(level_count):
        reduced = current // gcd(*current)
        column = arithmetic.to_array(reduced)
        norm = arithmetic.compute_sqrt(arithmetic.to_number(reduced @ reduced))
        contrasts[:, k] = column / arithmetic.to_number(norm)
        next_polynomial = (2 * k + 1) * scores * current - k * (level_count**2 - k**2) * previous
        previous, current = current, next_polynomial // (k + 1)
    return contrasts


def _build_knot_sequence(
    x: Array,
    df: int | None,
    min_df: int,
    knots: Array | float | None,
    boundary_knots: Array | None,
    degree: int,
) -> Array:
    """Return all knots. Without `knots`, there are `df` − `min_df` interior ones, at quantiles."""
    boundary = np.sort(np.ravel([x.min(), x.max()] if boundary_knots is None else boundary_knots))
    if len(boundary) != 2 or not boundary[0] < boundary[1]:
        raise ValueError(f"the boundary knots must be two distinct numbers, not {boundary}")
    if knots is None:
        df = min_df if df is None else df
        _require_count(df, "df", min_df)
        probabilities = np.linspace(0, 1, df - min_df + 2)[1:-1]
        knots = np.quantile(x[(boundary[0] <= x) & (x <= boundary[1])], probabilities)
    interior = np.sort(np.ravel(knots))
    _require_count(len(interior), "the number of knots", 0)
    if not ((boundary[0] < interior) & (interior < boundary[1])).all():
        raise ValueError(f"the knots {interior} must lie inside the boundary knots {boundary}")
    return np.concatenate([[boundary[0]] * (degree + 1), interior, [boundary[1]] * (degree + 1)])


def _require_count(count: int, name: str, minimum: int) -> None:
    if not (isinstance(count, int) and minimum <= count <= MAX_BASIS):
        raise ValueError(
            f"{name} must be an integer of at least {minimum} and at most {MAX_BASIS}, not {count}"
        )
