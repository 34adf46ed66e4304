"""Matrix algebra beyond float64, on rows of fixed-point numbers packed into one integer each.

Scaling a whole row is then one call to GMP, so Python executes n² steps for n³ arithmetic
operations. Errors are of the order of one rounding of the largest entry. Arguments and results hold
gmpy2's floats. A numerical breakdown raises ArithmeticError.
"""

from collections.abc import Callable, Iterator
from operator import mul

import flint
import gmpy2
import numpy as np

from workbench.core.inputs import Array
from workbench.core.types import Number

type Reflection = tuple[Array, Number]  # Householder's (v, τ)

_GUARD_BITS = 16  # the top bits of a slot, which stay zero unless it overflows
_to_integers = np.frompyfunc(gmpy2.mpz, 1, 1)


class _PackedRowFormat:
    """Rows of up to `count` multiples of 2^−bits; a slot fits a `factor_count`-fold product."""

    def __init__(self, count: int, factor_count: float) -> None:
        self.bits = _get_fraction_bits()
        self.width = int(factor_count * self.bits) + 24
        self.one = gmpy2.exp2(self.bits)
        self.bias = gmpy2.mpz(1) << (self.width - 1)  # GMP cannot pack negative numbers
        ones = gmpy2.pack([1] * count, self.width)
        self._biases = ones * self.bias
        self._value_mask = (ones << (self.width - self.bits)) - ones
        self._guard_mask = ones * (2**_GUARD_BITS - 1) << (self.width - _GUARD_BITS)

    def to_fixed_point(self, values: Array, scale: Array | Number = 1) -> Array:
        return _to_integers(values * (scale * self.one))

    def pack_row(self, integers: Array) -> gmpy2.mpz:
        try:
            biased = gmpy2.pack((integers + self.bias).tolist(), self.width)
        except TypeError:
            raise OverflowError from None
        return biased - self.truncate_slots(self._biases, len(integers))

    def unpack_row(self, packed: gmpy2.mpz, count: int) -> Array:
        """Return the first `count` slots."""
        marked = self.truncate_slots(packed + self._biases, count).bit_set(count * self.width)
        return np.fromiter(gmpy2.unpack(marked, self.width), object, count) - self.bias

    def truncate_slots(self, packed: gmpy2.mpz, count: int) -> gmpy2.mpz:
        return gmpy2.f_mod_2exp(packed, count * self.width)

    def rescale_products(self, packed: gmpy2.mpz, count: int) -> gmpy2.mpz:
        """Return the first `count` slots, which hold products, rescaled to `bits` fraction bits."""
        offset = self.truncate_slots(self._biases, count) >> _GUARD_BITS
        shifted = self.truncate_slots(packed + offset, count)
        if shifted & self._guard_mask:
            raise OverflowError
        return (shifted >> self.bits & self._value_mask) - (offset >> self.bits)


def _get_fraction_bits() -> int:
    return gmpy2.get_context().precision + 8


def multiply_matrices(a: Array, b: Array) -> Array:
    """Return a @ b, using FLINT's integer matrix product."""
    one, factors, units = gmpy2.exp2(_get_fraction_bits()), [], []
    for matrix, axis in (a, 1), (b, 0):
        sizes = abs(matrix).max(axis=axis, keepdims=True)
        units.append(np.where(sizes, sizes, 1) / one)
        rows = [list(map(int, row)) for row in _to_integers(matrix / units[-1])]
        factors.append(flint.fmpz_mat(rows))
    entries = np.fromiter(map(int, (factors[0] * factors[1]).entries()), object)
    return entries.reshape(len(a), -1) * units[0] * units[1]


def compute_cholesky(matrix: Array) -> Array:
    """Return the lower Cholesky factor, reading only the upper triangle."""
    n, row_format = len(matrix), _PackedRowFormat(len(matrix), 2)
    roots = np.array([gmpy2.sqrt(entry) for entry in matrix.diagonal()])
    scales, inverse_scales = row_format.one / roots, roots / row_format.one
    lower, integers = np.full((n, n), gmpy2.mpfr(0)), np.empty((n, n), object)
    columns: list[gmpy2.mpz] = []  # in reverse row order, so that truncation drops finished rows
    for j in range(n):
        if j % 8 == 0:
            columns = [row_format.truncate_slots(column, n - j) for column in columns]
        row = integers[j, :j]
        column = _to_integers(matrix[j, j:] * scales[j:] * scales[j])
        if (square := column[0] - row @ row) <= 0:
            raise ArithmeticError
        remainder = row_format.rescale_products(
            row_format.pack_row(column[::-1]) - sum(map(mul, row, columns, strict=False)), n - j
        )
        reciprocal = (1 << 2 * row_format.bits) // gmpy2.isqrt(square)
        columns.append(row_format.rescale_products(remainder * reciprocal, n - j))
        integers[j:, j] = row_format.unpack_row(columns[-1], n - j)[::-1]
        lower[j:, j] = integers[j:, j] * inverse_scales[j:]
    return lower


def solve_lower_triangular(lower: Array, right: Array) -> Array:
    """Return L⁻¹·right."""
    row_format, pivots = _PackedRowFormat(right.shape[1], 2.5), lower.diagonal()
    scales = np.array([1 / max(abs(row[: i + 1])) for i, row in enumerate(lower)])
    sizes = abs(right * scales[:, None]).max(axis=0)
    integers = row_format.to_fixed_point(
        right / pivots[:, None], row_format.one / np.where(sizes, sizes, 1)
    )
    rows = _generate_solved_rows(
        lower, ((row_format.pack_row(row), len(row)) for row in integers), row_format
    )
    return np.array(list(rows)) * (sizes / row_format.one)


def compute_inverse_trace(lower: Array) -> Array:
    """Return tr (LL')⁻¹. The trailing zeros of the rows of L⁻¹ are not stored."""
    row_format, min_pivot = _PackedRowFormat(len(lower), 2.5), lower.diagonal().min()
    diagonal = row_format.to_fixed_point(min_pivot / lower.diagonal(), row_format.one)
    units = ((entry << i * row_format.width, i + 1) for i, entry in enumerate(diagonal))
    squares = sum(row @ row for row in _generate_solved_rows(lower, units, row_format))
    return np.array(squares / (min_pivot * row_format.one) ** 2, object)


def _generate_solved_rows(
    lower: Array, right: Iterator[tuple[gmpy2.mpz, int]], row_format: _PackedRowFormat
) -> Iterator[Array]:
    """Yield the rows of L⁻¹B.

    `right` yields each row of B divided by L's pivot, at the scale of a product, and its length.
    """
    solved: list[gmpy2.mpz] = []
    for i, (row, count) in enumerate(right):
        ratios = row_format.to_fixed_point(lower[i, :i], 1 / lower[i, i])
        solved.append(
            row_format.rescale_products(row - sum(map(mul, ratios, solved, strict=False)), count)
        )
        yield row_format.unpack_row(solved[-1], count)


def reduce_to_tridiagonal(
    matrix: Array, norm_bound: Number, compute_reflector: Callable[[Array], Reflection]
) -> tuple[Array, Array, list[Reflection]]:
    """Return the diagonal, subdiagonal and reflections of a symmetric matrix.

    `norm_bound` is an upper bound on the norm of `matrix`.
    """
    n, row_format = len(matrix), _PackedRowFormat(len(matrix), 3)
    # Entries have twice the fraction bits, so that products are subtracted without rescaling.
    rows = [
        row_format.pack_row(row_format.to_fixed_point(row[::-1], row_format.one / norm_bound))
        for row in matrix
    ]
    diagonal, subdiagonal, reflections = [], [], []
    for remaining_count in range(n - 1, -1, -1):
        first_row = (
            row_format.unpack_row(rows.pop(0), remaining_count + 1)[::-1] / row_format.one**2
        )
        diagonal.append(first_row[0] * norm_bound)
        if not remaining_count:
            break
        v, tau = compute_reflector(first_row[1:])
        subdiagonal.append((first_row[1] - tau * (v @ first_row[1:])) * norm_bound)
        reflections.append((v, tau))
        fixed_v = row_format.to_fixed_point(v)
        w = row_format.unpack_row(sum(map(mul, fixed_v, rows, strict=False)), remaining_count)[
            ::-1
        ] * (tau / row_format.one**3)
        fixed_w = row_format.to_fixed_point(w - v * (tau * (v @ w) / 2))
        packed_v, packed_w = row_format.pack_row(fixed_v[::-1]), row_format.pack_row(fixed_w[::-1])
        for i, (a, b) in enumerate(zip(fixed_v, fixed_w, strict=True)):
            rows[i] = row_format.truncate_slots(
                rows[i] - a * packed_w - b * packed_v, remaining_count
            )
    return np.array(diagonal), np.array(subdiagonal, object), reflections
