"""LDL' of a sparse positive definite matrix in any arithmetic, with entries of its inverse.

The leading columns, the head, are eliminated one by one. Fill-in makes the trailing ones, the tail,
nearly full, so LAPACK or FLINT factorises them as one dense block. The values are stored in one
array: the head by columns, each with its diagonal first, and then the tail.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric.codegen import CompiledFunction, compile_lazily
from workbench.numeric.linalg import PositiveDefiniteMatrix
from workbench.numeric.ordering import compute_minimum_degree_order, compute_order_with_timeout

MAX_ENTRIES = 120_000_000  # of the factor: a full triangle of order 15,000
MAX_PRECISE_WORK = 10**8  # multiplications, beyond float64
ORDERING_SECONDS = 15  # of CPU time, to find an order within MAX_ENTRIES
_REFERENCE_BITS = 500  # more bits lower MAX_PRECISE_WORK, and soon gain nothing from FLINT
_MAX_UNTIMED_WORK = 1e10  # with less work than this, ordering needs no timeout
_MAX_DENSE_SIZE = 300  # up to this order LAPACK alone finishes before numba has loaded
_DENSE_SPEEDUP = 60  # LAPACK's or FLINT's multiplications in the time of one in the head


class SparsityPattern:
    """The layout of the factor of any symmetric matrix with entries at (`rows`, `columns`)."""

    def __init__(self, size: int, rows: Array, columns: Array, arithmetic: Arithmetic) -> None:
        self.size, self.arithmetic = size, arithmetic
        self.order, self.work = np.arange(size), size**3 / _DENSE_SPEEDUP
        self.head, self.starts, self.rows = 0, np.zeros(1, int), np.zeros(0, int)
        if size > _MAX_DENSE_SIZE or not arithmetic.is_float64:
            graph = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (size, size))
            self._analyse_graph(graph + graph.T + sparse.eye_array(size))
        self.rank = np.argsort(self.order)
        self.tail = size - self.head
        self.length = len(self.rows) + self.tail**2
        self._keys = np.repeat(np.arange(self.head), np.diff(self.starts)) * size + self.rows

    def find_indices(self, rows: Array, columns: Array) -> Array:
        """Return the indices of these entries in the value array; −1 outside the pattern."""
        rows, columns = self.rank[rows], self.rank[columns]
        rows, columns = np.maximum(rows, columns), np.minimum(rows, columns)
        indices = len(self.rows) + (columns - self.head) * self.tail + rows - self.head
        is_in_head = columns < self.head
        keys = columns[is_in_head] * self.size + rows[is_in_head]
        matches = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        indices[is_in_head] = np.where(self._keys[matches] == keys, matches, -1)
        return indices

    def select_implementation(self, function: CompiledFunction[None]) -> Callable[..., None]:
        """Return `function` compiled in float64, else interpreted; a no-op if there is no head."""
        if not self.head:
            return lambda *_: None
        return function if self.arithmetic.is_float64 else function.get_interpreted_function()

    def _analyse_graph(self, graph: sparse.csr_array) -> None:
        work, head, counts = self._choose_split(graph, self.order)
        if work > 1000 * graph.nnz:  # enough to amortise a fill-reducing order
            if work < _MAX_UNTIMED_WORK:
                order = compute_minimum_degree_order(graph)
            else:
                order = compute_order_with_timeout(graph, ORDERING_SECONDS)
            if (plan := self._choose_split(graph, order))[0] < work:
                self.order, (work, head, counts) = order, plan
        if work == np.inf:
            raise InputError(
                f"the {self.size:,} random effects are crossed too densely: their Cholesky factor"
                f" would exceed the limit of {MAX_ENTRIES:,} entries"
            )
        if not self.arithmetic.is_float64:
            work = (counts**2.0).sum()
            limit = MAX_PRECISE_WORK / max(1, self.arithmetic.bits / _REFERENCE_BITS) ** 1.5
            if work > limit:
                raise InputError(
                    f"beyond float64 this model needs {work:.1e} multiplications,"
                    f" and the limit at this precision is {limit:.1e}"
                )
        self.work, self.head, self.starts = work, head, np.append(0, np.cumsum(counts[:head]))
        self.rows = np.empty(self.starts[-1], int)
        self._compute_structure(graph, self.order, self.starts, self.rows)

    def _choose_split(self, graph: sparse.csr_array, order: Array) -> tuple[float, int, Array]:
        """Return the minimal work, the head size that attains it, and the column lengths."""
        counts = self._compute_structure(graph, order, np.zeros(1, int), np.zeros(0, int))
        if counts.sum() > MAX_ENTRIES:
            return np.inf, 0, counts
        tails = np.arange(self.size, -1, -1.0)
        speed = _DENSE_SPEEDUP if self.arithmetic.bits < 2 * _REFERENCE_BITS else 1
        work = np.append(0, np.cumsum(counts**2.0)) + tails**3 / speed
        work[tails**2 > 2 * MAX_ENTRIES] = np.inf
        return work.min(), int(work.argmin()), counts

    def _compute_structure(
        self, graph: sparse.csr_array, order: Array, starts: Array, rows: Array
    ) -> Array:
        is_compiled = self.size > _MAX_DENSE_SIZE
        return (_compute_fill if is_compiled else _compute_fill.get_interpreted_function())(
            graph.indptr.astype(int), graph.indices.astype(int), order, starts, rows, MAX_ENTRIES
        )


class SparseFactor:
    """The factor of the matrix with these `values`, which it overwrites."""

    def __init__(self, pattern: SparsityPattern, values: Array) -> None:
        self.pattern, self._values = pattern, values
        head, tail = pattern.starts[:-1], self._get_tail_block(values)
        diagonal = np.append(values[head], tail.diagonal())
        pattern.select_implementation(_eliminate_head)(
            pattern.starts, pattern.rows, pattern.tail, values
        )
        if not pattern.arithmetic.is_float64:  # LAPACK reads one triangle, FLINT both
            tail = np.triu(tail) + np.triu(tail, 1).T
        self._pivots, self._dense = values[head], PositiveDefiniteMatrix(tail, pattern.arithmetic)
        require_accurate_pivots(diagonal, self._dense, self._pivots)

    def compute_logdet(self) -> Number:
        return (
            self.pattern.arithmetic.compute_log(self._pivots).sum() + self._dense.compute_logdet()
        )

    def solve_system(self, right: Array) -> Array:
        pattern = self.pattern
        substitute, solution = (
            pattern.select_implementation(_substitute_head),
            np.ascontiguousarray(right[pattern.order]),
        )
        substitute(pattern.starts, pattern.rows, self._values, solution, True)
        solution[pattern.head :] = self._dense.solve_system(solution[pattern.head :])
        substitute(pattern.starts, pattern.rows, self._values, solution, False)
        return solution[pattern.rank]

    @cached_property
    def inverse(self) -> Array:
        """The entries of the inverse on the pattern, laid out like the values."""
        pattern = self.pattern
        inverse = pattern.arithmetic.create_zeros(pattern.length)
        self._get_tail_block(inverse)[:] = self._dense.compute_inverse()
        pattern.select_implementation(_invert_head)(
            pattern.starts, pattern.rows, pattern.tail, self._values, inverse
        )
        return inverse

    def compute_inverse_entries(self, rows: Array, columns: Array) -> Array:
        """Return entries of the inverse. Each column with one outside the pattern costs a solve."""
        indices = self.pattern.find_indices(rows, columns)
        entries, is_outside = self.inverse[indices], indices < 0
        missing_columns = np.unique(columns[is_outside])
        for first in range(0, len(missing_columns), 64):
            batch = missing_columns[first : first + 64]
            units = self.pattern.arithmetic.create_zeros(self.pattern.size, len(batch))
            units[batch, np.arange(len(batch))] += 1
            is_in_batch = is_outside & (columns >= batch[0]) & (columns <= batch[-1])
            entries[is_in_batch] = self.solve_system(units)[
                rows[is_in_batch], np.searchsorted(batch, columns[is_in_batch])
            ]
        return entries

    def _get_tail_block(self, values: Array) -> Array:
        return values[len(self.pattern.rows) :].reshape(self.pattern.tail, self.pattern.tail)


def require_accurate_pivots(
    diagonal: Array, dense: PositiveDefiniteMatrix, head_pivots: Array | tuple[()] = ()
) -> None:
    """Raise LinAlgError if a pivot has cancelled to fewer than six digits of its `diagonal` entry.

    The pivots are `head_pivots`, then those of `dense`.
    """
    if not dense.arithmetic.is_exact:
        pivots = np.append(head_pivots, dense.factor.diagonal() ** 2)
        if not (pivots > diagonal / 2 ** (dense.arithmetic.bits - 20)).all():
            raise np.linalg.LinAlgError


@compile_lazily
def _compute_fill(
    pointers: Array, neighbours: Array, order: Array, starts: Array, rows: Array, limit: int
) -> Array:
    """Count each column of L, up to `limit` in all, and fill `rows` for those with `starts`.

    Row i of L is the union of the paths up the elimination tree from the entries of row i.
    """
    size, total = len(order), 0
    rank, counts = np.empty_like(order), np.empty_like(order)
    parent, last_visited = np.empty_like(order), np.empty_like(order)
    for i in range(size):
        rank[order[i]], counts[i], parent[i], last_visited[i] = i, 0, -1, -1
    for i in range(size):
        for entry in range(pointers[order[i]], pointers[order[i] + 1]):
            j = rank[neighbours[entry]]
            while 0 <= j <= i and last_visited[j] != i:
                if j < len(starts) - 1:
                    rows[starts[j] + counts[j]] = i
                if j < i and parent[j] < 0:
                    parent[j] = i
                last_visited[j] = i
                counts[j] += 1
                total += 1
                j = parent[j]
        if total > limit:
            break
    return counts


@compile_lazily
def _eliminate_head(starts: Array, rows: Array, tail: int, values: Array) -> None:
    """Turn the head into D and L, and the tail into its Schur complement."""
    head = len(starts) - 1
    for j in range(head):
        end = starts[j + 1]
        for a in range(starts[j] + 1, end):
            i, multiplier = rows[a], values[a] / values[starts[j]]
            if i >= head:
                column = len(rows) + (i - head) * tail - head
                for b in range(a, end):
                    values[column + rows[b]] -= multiplier * values[b]
            else:
                index = starts[i]
                for b in range(a, end):
                    while rows[index] != rows[b]:
                        index += 1
                    values[index] -= multiplier * values[b]
            values[a] = multiplier


@compile_lazily
def _substitute_head(
    starts: Array, rows: Array, values: Array, right: Array, forward: bool
) -> None:
    head = len(starts) - 1
    for step in range(head):
        j = step if forward else head - 1 - step
        if not forward:
            for k in range(right.shape[1]):
                right[j, k] /= values[starts[j]]
        for a in range(starts[j] + 1, starts[j + 1]):
            target, source = (rows[a], j) if forward else (j, rows[a])
            for k in range(right.shape[1]):
                right[target, k] -= values[a] * right[source, k]


@compile_lazily
def _invert_head(starts: Array, rows: Array, tail: int, values: Array, inverse: Array) -> None:
    """Takahashi's recurrence S = D⁻¹L⁻¹ + (I − L')S, which never leaves the pattern of L."""
    head = len(starts) - 1
    for j in range(head - 1, -1, -1):
        end, diagonal = starts[j + 1], 1 / values[starts[j]]
        for a in range(starts[j] + 1, end):
            i = rows[a]
            column = len(rows) + (i - head) * tail - head
            index = column + i if i >= head else starts[i]
            total = inverse[a] - inverse[index] * values[a]
            for b in range(a + 1, end):
                if i >= head:
                    index = column + rows[b]
                else:
                    while rows[index] != rows[b]:
                        index += 1
                inverse[b] -= inverse[index] * values[a]
                total -= inverse[index] * values[b]
            inverse[a] = total
            diagonal -= values[a] * total
        inverse[starts[j]] = diagonal
