"""Dense linear algebra on working numbers: LAPACK in float64, FLINT and GMP beyond it.

The entries of an array determine its arithmetic, whose precision must be in effect. A factorisation
that breaks down under rounding returns NaN.
"""

from collections.abc import Callable
from functools import partial

import flint
import gmpy2
import numpy as np
from scipy.linalg import blas, lapack

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric import fixed_point
from workbench.numeric.codegen import compile_lazily

# Below this size in any dimension, converting to FLINT's numbers costs more than it saves.
_MIN_FLINT_SIZE = 16


def multiply_matrices(a: Array, b: Array) -> Array:
    """Return a @ b."""
    if a.dtype != object or a.ndim < 2 or b.ndim < 2 or min(*a.shape, *b.shape) < _MIN_FLINT_SIZE:
        return a @ b
    if isinstance(a.flat[0], gmpy2.mpq):
        return _from_flint_matrix(_to_flint_matrix(a) * _to_flint_matrix(b))
    return _call_or_fill_nan((len(a), b.shape[1]), fixed_point.multiply_matrices, a, b)


def subtract_product(matrix: Array, a: Array, b: Array) -> None:
    """Compute matrix −= a @ b in place, without a temporary where BLAS allows."""
    if matrix.dtype != object and matrix.flags.c_contiguous and matrix.size and a.size:
        blas.dgemm(-1.0, b.T, a.T, 1.0, matrix.T, overwrite_c=True)
    else:
        matrix -= multiply_matrices(a, b)


def subtract_symmetric(matrix: Array, a: Array, b: Array) -> None:
    """Compute matrix −= ab' + ba' in place. For object arrays, one triangle is mirrored."""
    left, right = np.hstack([a, b]), np.hstack([b, a])
    if matrix.dtype != object:
        subtract_product(matrix, left, right.T)
        return
    for i, row in enumerate(left):
        matrix[i, : i + 1] -= right[: i + 1] @ row
        matrix[:i, i] = matrix[i, :i]


def compute_frobenius_norm(matrix: Array, arithmetic: Arithmetic) -> Number:
    """Return the Frobenius norm, even if the squares would overflow. Not for rationals."""
    entries = matrix.ravel()
    return (
        blas.dnrm2(entries) if arithmetic.is_float64 else arithmetic.compute_sqrt(entries @ entries)
    )


def perturb_values(values: Array) -> Array:
    """Perturb each of the floats `values` by a pseudorandom rounding error, overwriting them."""
    values = np.ascontiguousarray(values)
    _perturb_in_place(values.reshape(-1))
    return values


@compile_lazily
def _perturb_in_place(values: Array) -> None:
    # A hash of the value itself, so that equal entries stay equal and a matrix symmetric.
    bits = values.view(np.int64)
    for i in range(len(values)):
        values[i] *= 1 + 2.0**-52 * (((bits[i] * 0x2545F4914F6CDD1D) >> 62) | 1)


def compute_cholesky(matrix: Array) -> Array:
    """Return the lower triangular L with LL' = matrix, which is overwritten. Not for rationals."""
    if matrix.dtype != object:
        lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        return lower * np.nan if failed else lower
    return _call_or_fill_nan(matrix.shape, fixed_point.compute_cholesky, matrix)


def solve_triangular(lower: Array, right: Array, transposed: bool = False) -> Array:
    """Return L⁻¹·right, or L⁻ᵀ·right if `transposed`, for a lower triangular L."""
    if not right.size:
        return right
    if lower.dtype != object:
        is_flipped = not lower.flags.f_contiguous  # pass the transpose, to avoid a copy
        triangle, trans = lower.T if is_flipped else lower, transposed != is_flipped
        solved, singular = lapack.dtrtrs(triangle, right, lower=not is_flipped, trans=trans)
        return right * np.nan if singular else solved
    if transposed:
        return solve_triangular(lower.T[::-1, ::-1], right[::-1])[::-1]
    if right.ndim == 2 and min(right.shape) > 8 and isinstance(lower[0, 0], gmpy2.mpfr):
        return _call_or_fill_nan(right.shape, fixed_point.solve_lower_triangular, lower, right)
    solved = right.copy()
    for i, row in enumerate(lower):
        solved[i] = (right[i] - row[:i] @ solved[:i]) / row[i]
    return solved


class PositiveDefiniteMatrix:
    """A factorised positive definite M, which is overwritten. A pivot ≤ `floor` gives NaN."""

    def __init__(self, matrix: Array, arithmetic: Arithmetic, floor: Number = 0) -> None:
        self.arithmetic, self.size = arithmetic, len(matrix)
        # Rationals have no roots, and FLINT solves them far faster than elimination would.
        self._is_unfactored = arithmetic.is_exact or not self.size
        self.factor = matrix if self._is_unfactored else compute_cholesky(matrix)
        if not self._is_unfactored and not (self.factor.diagonal() ** 2 > floor).all():
            self.factor *= np.nan

    def solve_system(self, right: Array) -> Array:
        if not self._is_unfactored:
            return solve_triangular(
                self.factor, solve_triangular(self.factor, right), transposed=True
            )
        if not right.size:
            return right
        solved = _to_flint_matrix(self.factor).solve(_to_flint_matrix(right.reshape(self.size, -1)))
        return _from_flint_matrix(solved).reshape(right.shape)

    def factor_inverse_form(self, right: Array) -> tuple[Array, Array]:
        """Return a and b with a'b = right'·M⁻¹·right."""
        if self._is_unfactored:
            return right, self.solve_system(right)
        root = solve_triangular(self.factor, right)
        return root, root

    def compute_inverse(self) -> Array:
        if self._is_unfactored:
            return self.solve_system(create_identity(self.size, self.arithmetic))
        root = self._invert_factor()
        if not self.arithmetic.is_float64:
            return multiply_matrices(root.T, root)
        lower = lapack.dlauum(root, lower=True, overwrite_c=True)[0]
        return lower + np.tril(lower, -1).T

    def factor_inverse(self) -> tuple[Array, Array]:
        """Return a and b with a'b = M⁻¹."""
        if self._is_unfactored:
            return create_identity(self.size, self.arithmetic), self.compute_inverse()
        root = self._invert_factor()
        return root, root

    def compute_inverse_trace(self) -> Number:
        if self._is_unfactored:
            return self.compute_inverse().trace()
        if self.arithmetic.is_float64:
            entries = self._invert_factor().ravel("K")
            return entries @ entries
        return _call_or_fill_nan((), fixed_point.compute_inverse_trace, self.factor)[()]

    def compute_logdet(self) -> Number:
        if not self._is_unfactored:
            return 2 * self.arithmetic.compute_log(self.factor.diagonal()).sum()
        if not self.size:
            return self.arithmetic.to_number(0)
        return gmpy2.log(_from_flint_rational(_to_flint_matrix(self.factor).det()))

    def _invert_factor(self) -> Array:
        if self.arithmetic.is_float64:
            return lapack.dtrtri(self.factor, lower=True)[0]
        return solve_triangular(self.factor, create_identity(self.size, self.arithmetic))


def create_identity(size: int, arithmetic: Arithmetic) -> Array:
    matrix = arithmetic.create_zeros(size, size)
    np.fill_diagonal(matrix, arithmetic.to_number(1))
    return matrix


def compute_reflector(column: Array, arithmetic: Arithmetic) -> tuple[Array, Number]:
    """Return Householder's v, with v[0] = 1, and τ: I − τvv' zeroes `column` after entry 0."""
    length = compute_frobenius_norm(column, arithmetic)
    if not length:
        return column, length
    leading_entry = column[0] + (length if column[0] >= 0 else -length)
    v = column / leading_entry
    v[0] = arithmetic.to_number(1)
    return v, abs(leading_entry) / length


class TridiagonalReduction:
    """H'·matrix·H for a symmetric matrix and an orthogonal H. `subdiagonal` starts with a zero."""

    def __init__(self, matrix: Array, arithmetic: Arithmetic) -> None:
        n = len(matrix)
        self.diagonal, subdiagonal = (
            matrix.diagonal().copy(),
            arithmetic.create_zeros(max(n - 1, 0)),
        )
        # H as LAPACK packs it, or as a list of Householder's (v, τ).
        self._packed: tuple[Array, Array] | None = None
        self._reflections: list[fixed_point.Reflection] = []
        if arithmetic.is_float64 and n > 1:
            workspace_size = int(lapack.dsytrd_lwork(n, lower=True)[0])
            packed, self.diagonal, subdiagonal, tau, _ = lapack.dsytrd(
                matrix.T, lower=True, lwork=workspace_size
            )
            # From its second row on, this has the layout of a QR factorisation. The view avoids a
            # copy, and has the first row at the bottom.
            packed[0] = 0
            self._packed = packed.ravel("F")[1 : 1 + n * (n - 1)].reshape(-1, n).T, tau
        elif n > 1 and 0 < (size := compute_frobenius_norm(matrix, arithmetic)) < np.inf:
            reflect = partial(compute_reflector, arithmetic=arithmetic)
            self.diagonal, subdiagonal, self._reflections = fixed_point.reduce_to_tridiagonal(
                matrix, size, reflect
            )
        self.subdiagonal = np.concatenate([arithmetic.create_zeros(1), subdiagonal])

    def apply_rotation(self, vector: Array, back: bool = False) -> Array:
        """Return H'·vector, or H·vector if `back`."""
        vector = vector.copy()
        if self._packed:
            tail = np.append(vector[1:], 0)
            vector[1:] = lapack.dormqr("L", "N" if back else "T", *self._packed, tail, 1)[0][:-1]
        for v, tau in self._reflections[:: -1 if back else 1]:
            tail = vector[-len(v) :]
            tail -= v * (tau * (v @ tail))
        return vector


def compute_null_vectors(matrix: Array, floor: Number, arithmetic: Arithmetic) -> Array:
    """Return null vectors of a positive semidefinite matrix, treating pivots ≤ `floor` as zero."""
    size = len(matrix)
    columns, residual_diagonal = arithmetic.create_zeros(size, size), matrix.diagonal().copy()
    pivots: list[int] = []
    while (
        len(pivots) < size and residual_diagonal[pivot := int(np.argmax(residual_diagonal))] > floor
    ):
        k = len(pivots)
        weights = columns[:k, pivot] / columns[range(k), pivots]
        columns[k] = matrix[pivot] - weights @ columns[:k]
        residual_diagonal -= columns[k] ** 2 / columns[k, pivot]
        residual_diagonal[pivot] = 0
        pivots.append(pivot)
    free = np.setdiff1d(np.arange(size), pivots)
    vectors, rows = create_identity(size, arithmetic)[:, free], columns[: len(pivots)]
    vectors[pivots] = -solve_triangular(rows[:, pivots].T, rows[:, free], transposed=True)
    return vectors


def _call_or_fill_nan(
    shape: tuple[int, ...], function: Callable[..., Array], *matrices: Array
) -> Array:
    try:
        return function(*matrices)
    except ArithmeticError, ValueError:  # converting NaN to an integer raises ValueError
        return np.full(shape, gmpy2.nan())


def _to_flint_matrix(matrix: Array) -> flint.fmpq_mat:
    entries = [flint.fmpq(int(v.numerator), int(v.denominator)) for v in matrix.flat]
    return flint.fmpq_mat(len(matrix), matrix.shape[1], entries)


def _from_flint_rational(value: flint.fmpq) -> gmpy2.mpq:
    return gmpy2.mpq(int(value.p), int(value.q))


def _from_flint_matrix(matrix: flint.fmpq_mat) -> Array:
    return np.array([_from_flint_rational(v) for v in matrix.entries()]).reshape(matrix.nrows(), -1)
