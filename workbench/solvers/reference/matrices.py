"""Linear algebra by FLINT on arrays of gmpy2 numbers, at gmpy2's current precision."""

import gmpy2
import numpy as np
from flint import arb, arb_mat

from workbench.core.arithmetic import map_elements
from workbench.core.inputs import Array
from workbench.core.shared_precision import use_flint_precision

_MIN_FLINT_SIZE = 32  # below it, converting the entries costs more than FLINT saves


def create_zeros(*shape: int) -> Array:
    return np.full(shape, gmpy2.mpfr(0), dtype=object)


def multiply_matrices(left: Array, right: Array) -> Array:
    if 0 < min(*left.shape, *right.shape) < _MIN_FLINT_SIZE:
        return left @ right
    with use_flint_precision(gmpy2.get_context().precision):
        return _convert_from_flint(_convert_to_flint(left) * _convert_to_flint(right))


def solve_system(matrix: Array, rhs: Array) -> Array:
    """Return matrix⁻¹·rhs, or NaN if `matrix` is singular at this precision."""
    with use_flint_precision(gmpy2.get_context().precision):
        solution = _convert_to_flint(matrix).solve(
            _convert_to_flint(rhs), nonstop=True, algorithm="approx"
        )
        return _convert_from_flint(solution)


def compute_log_determinant(matrix: Array) -> gmpy2.mpfr:
    """Return log|det matrix|, or NaN if rounding leaves the determinant undetermined."""
    with use_flint_precision(gmpy2.get_context().precision):
        return convert_ball(abs(_convert_to_flint(matrix).det()).log())


def convert_ball(ball: arb) -> gmpy2.mpfr:
    """Return the midpoint of `ball`."""
    if not ball.is_finite():
        return gmpy2.nan()
    mantissa, exponent = ball.mid().man_exp()
    return gmpy2.exp2(int(exponent)) * int(mantissa)


def _convert_to_flint(matrix: Array) -> arb_mat:
    def convert_entry(entry: gmpy2.mpfr | float) -> arb:
        if isinstance(entry, float):
            return arb(entry)
        if not gmpy2.is_finite(entry):
            return arb("nan")
        mantissa, exponent = gmpy2.mpfr(entry).as_mantissa_exp()
        return arb((int(mantissa), int(exponent)))

    return arb_mat(len(matrix), matrix.shape[1], [convert_entry(entry) for entry in matrix.flat])


def _convert_from_flint(matrix: arb_mat) -> Array:
    return map_elements(convert_ball, matrix.entries()).reshape(matrix.nrows(), matrix.ncols())
