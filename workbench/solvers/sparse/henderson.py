"""Henderson's equations for y = Xβ + Zb + σε, where each level of a term has Cov b = σ²ΛDΛ'.

D is diagonal, and avoids square roots in exact arithmetic.

A smooth term is a block of dense columns whose coefficients are independent, of variance σ²Λ² for a
1 × 1 Λ. Its columns follow those of X, and its Λ follows the terms' Λ.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement, pairwise, starmap
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.numeric.linalg import PositiveDefiniteMatrix
from workbench.numeric.sparse_cholesky import SparsityPattern


class RandomEffectDesign(NamedTuple):
    """Row i of Z holds `columns[i]` under the effects of level `codes[i]`; −1 is a new level."""

    columns: Array
    codes: Array
    level_count: int

    def select_rows(self, rows: Array | slice) -> RandomEffectDesign:
        return RandomEffectDesign(self.columns[rows], self.codes[rows], self.level_count)


class _GramBlocks(NamedTuple):
    """The blocks of Z'WZ between two terms, one for each pair of levels that share a row."""

    left: int
    right: int
    values: Array
    rows: Array
    columns: Array


class HendersonEquations:
    """The parts of the equations that are independent of the variances.

    Build and use it with `arithmetic` active. Normal equations square the condition number, so the
    columns of X and of each term are first orthonormalised, X ← X·`basis` and Z ← Z·`bases[i]`, and
    y is replaced by its least-squares residual. Λ, β and b refer to the new columns. `fixed` ends
    with `smooth_widths[k]` columns for each smooth term k.
    """

    def __init__(
        self,
        y: Array,
        fixed: Array,
        terms: Sequence[RandomEffectDesign],
        weights: Array,
        arithmetic: Arithmetic,
        smooth_widths: Sequence[int] = (),
    ) -> None:
        self.arithmetic, self.weights, self.smooth_widths = arithmetic, weights, smooth_widths
        self.n, self.p = len(y), (p := fixed.shape[1] - sum(smooth_widths))
        self.smooth_slices = list(starmap(slice, pairwise(np.cumsum([p, *smooth_widths]))))
        self.basis = self._compute_orthonormal_basis(fixed[:, :p])
        self.bases = [self._compute_orthonormal_basis(term.columns) for term in terms]
        self.fixed, self.terms = self.transform_rows(fixed, terms)
        weighted = self.fixed if (weights == 1).all() else self.fixed * weights[:, None]
        self.gram = weighted.T @ self.fixed
        self.ols_coefficients = arithmetic.create_zeros(fixed.shape[1])
        self.ols_coefficients[:p] = PositiveDefiniteMatrix(
            self.gram[:p, :p].copy(), arithmetic
        ).solve_system(y @ weighted[:, :p])
        self.y = y - self.fixed[:, :p] @ self.ols_coefficients[:p]
        self.moment = self.y @ weighted
        basis_logdet = 2 * arithmetic.compute_log(abs(self.basis.diagonal())).sum()
        # The contributions of the weights to log|M|, and of the change of basis to log|X'M⁻¹X|.
        self.logdet_offsets = -arithmetic.compute_log(weights).sum(), -basis_logdet

        # Terms with more levels come first: for nested factors that order has no fill-in.
        self.effect_count, self.term_slices = 0, [slice(0)] * len(terms)
        for i in np.argsort([-term.level_count for term in terms], kind="stable"):
            start, self.effect_count = (
                self.effect_count,
                self.effect_count + terms[i].level_count * len(self.bases[i]),
            )
            self.term_slices[i] = slice(start, self.effect_count)
        self.right_hand_sides = arithmetic.create_zeros(self.effect_count, fixed.shape[1] + 1)
        row_indices = np.arange(self.n)
        for term, right in zip(self.terms, self.split_effects(self.right_hand_sides), strict=True):
            for k, column in enumerate(term.columns.T):
                sums = _build_coo_matrix(
                    column * weights, term.codes, row_indices, (term.level_count, self.n)
                )
                right[:, k] = np.hstack([sums @ self.fixed, sums @ self.y[:, None]])

        pairs = combinations_with_replacement(range(len(terms)), 2)
        self.blocks = [self._compute_gram_blocks(*pair) for pair in pairs]
        mirrored = [
            b._replace(rows=b.columns, columns=b.rows) for b in self.blocks if b.left != b.right
        ]
        values, rows, columns = (
            np.concatenate(
                [row_indices[:0], *(getattr(b, part).ravel() for b in self.blocks + mirrored)]
            )
            for part in ("values", "rows", "columns")
        )
        self.random_gram = _build_coo_matrix(
            values, rows, columns, (self.effect_count, self.effect_count)
        )
        self.pattern = SparsityPattern(self.effect_count, rows, columns, arithmetic)
        self.block_indices = [self.pattern.find_indices(b.rows, b.columns) for b in self.blocks]
        self.diagonal_indices = self.pattern.find_indices(*[np.arange(self.effect_count)] * 2)

    @property
    def cost(self) -> float:
        """The cost of one solution and its gradients, in the sparse pattern's units."""
        # The last two terms are overheads.
        width = len(self.gram)
        return (
            self.pattern.work
            + (self.effect_count + width) * width**2 / 20
            + self.n * (width + 10)
            + 4e5
        )

    def transform_rows(
        self, fixed: Array, terms: Sequence[RandomEffectDesign]
    ) -> tuple[Array, list[RandomEffectDesign]]:
        """Transform rows from the caller's columns to the orthonormal ones."""
        p, transformed = self.p, np.empty_like(fixed, np.result_type(fixed, self.basis))
        np.matmul(fixed[:, :p], self.basis, out=transformed[:, :p])
        transformed[:, p:] = fixed[:, p:]
        pairs = zip(terms, self.bases, strict=True)
        return transformed, [term._replace(columns=term.columns @ basis) for term, basis in pairs]

    def split_effects(self, stacked: Array) -> list[Array]:
        """Return a view of `stacked` for each term, indexed by level and then by column."""
        return [
            stacked[span].reshape(term.level_count, term.columns.shape[1], *stacked.shape[1:])
            for span, term in zip(self.term_slices, self.terms, strict=True)
        ]

    def multiply_block_diagonal(self, matrices: Sequence[Array], stacked: Array) -> Array:
        """Multiply `stacked` by the block diagonal matrix with `matrices[i]` along term i."""
        result = np.empty_like(stacked)
        for part, out, matrix in zip(
            *map(self.split_effects, (stacked, result)), matrices, strict=False
        ):
            out[:] = np.tensordot(matrix, part, (1, 1)).swapaxes(0, 1)
        return result

    def _compute_orthonormal_basis(self, columns: Array) -> Array:
        column_count = columns.shape[1]
        if self.arithmetic.is_exact or not column_count:
            return self.arithmetic.to_array(np.eye(column_count))
        scaled = columns.astype(float, order="F")
        scaled *= np.sqrt(self.weights.astype(float) / len(columns))[:, None]
        triangle = linalg.qr(scaled, mode="raw", overwrite_a=True, check_finite=False)[1]
        return self.arithmetic.to_array(linalg.solve_triangular(triangle, np.eye(column_count)))

    def _compute_gram_blocks(self, i: int, j: int) -> _GramBlocks:
        left, right = self.terms[i], self.terms[j]
        if np.array_equal(left.codes, right.codes):
            pair_codes, levels = left.codes, (np.arange(left.level_count),) * 2
        else:
            keys, pair_codes = np.unique(
                left.codes * right.level_count + right.codes, return_inverse=True
            )
            levels = np.divmod(keys, right.level_count)
        values = self.arithmetic.create_zeros(
            len(levels[0]), len(self.bases[i]), len(self.bases[j])
        )
        for a, b in np.ndindex(values.shape[1:]):
            np.add.at(
                values[:, a, b], pair_codes, self.weights * left.columns[:, a] * right.columns[:, b]
            )
        index = self.split_effects(np.arange(self.effect_count))
        rows, columns = index[i][levels[0], :, None], index[j][levels[1], None, :]
        return _GramBlocks(i, j, values, *np.broadcast_arrays(rows, columns))


class _ObjectCooMatrix(NamedTuple):
    """A COO matrix of dtype object, which SciPy does not support."""

    values: Array
    rows: Array
    columns: Array
    row_count: int

    def __matmul__(self, right: Array) -> Array:
        result = np.full((self.row_count, right.shape[1]), 0 * self.values[0], dtype=object)
        np.add.at(result, self.rows, self.values[:, None] * right[self.columns])
        return result


def _build_coo_matrix(
    values: Array, rows: Array, columns: Array, shape: tuple[int, int]
) -> _ObjectCooMatrix | sparse.coo_array:
    if values.dtype == object:
        return _ObjectCooMatrix(values, rows, columns, shape[0])
    return sparse.coo_array((values, (rows, columns)), shape)
