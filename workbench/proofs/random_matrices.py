"""Random rational matrices with small entries, generic or with a special structure."""

import random

from flint import fmpq_mat

from workbench.proofs.instances import build_shifted_identity

_SPECTRA = ((0, 1), (0, 1), (1, -1), (1, 2, 3), (1, 4, 9), (0, 1, 2, -1), (1,), (0,))


class MatrixSampler:
    """Random matrices for one attempt: often sparse or singular if `prefers_degenerate`."""

    def __init__(self, rng: random.Random, prefers_degenerate: bool) -> None:
        self.rng, self.prefers_degenerate = rng, prefers_degenerate
        self._orthogonal_matrices: dict[int, fmpq_mat] = {}

    def sample_entry(self) -> int:
        values = (0, 0, 0, 1, 1, -1) if self.prefers_degenerate else (-2, -1, 0, 1, 1, 2, 3)
        return self.rng.choice(values)

    def sample_generic(self, row_count: int, column_count: int) -> fmpq_mat:
        if max(row_count, column_count) > 20:  # a random 3 × 3 block keeps the denominators small
            left = build_shifted_identity(row_count, 3)
            block = left * self._sample_dense(3, 3) * build_shifted_identity(3, column_count)
            return build_shifted_identity(row_count, column_count) + block
        if self.prefers_degenerate and self.rng.random() < 0.3:
            return self._sample_dense(row_count, 1) * self._sample_dense(1, column_count)
        return self._sample_dense(row_count, column_count)

    def sample_structured(self, row_count: int, column_count: int) -> fmpq_mat:
        """A matrix of a random class: orthonormal, idempotent, positive definite, nilpotent etc."""
        if row_count < column_count:
            return self.sample_structured(column_count, row_count).transpose()
        rng, orthogonal = self.rng, self._get_orthogonal_matrix(row_count)
        if row_count > column_count or rng.random() < 0.25:
            max_offset = row_count - column_count
            offset = rng.choice((0, max_offset, 0, max_offset, rng.randint(0, max_offset)))
            orthonormal = orthogonal * build_shifted_identity(row_count, column_count, offset)
            same_range = orthonormal * self.sample_generic(column_count, column_count)
            generic = self.sample_generic(row_count, column_count)
            return rng.choice([orthonormal] * 4 + [same_range] * 2 + [generic])
        size, spectrum = row_count, rng.choice(_SPECTRA)
        canonical, generic = fmpq_mat(size, size), self.sample_generic(size, size)
        for i in range(size):
            canonical[i, i] = rng.choice(spectrum)
        if spectrum == (0,) and rng.random() < 0.7:
            canonical = build_shifted_identity(size, size, rng.randint(1, max(size - 1, 1)))
        rotated = orthogonal * canonical * orthogonal.transpose()
        positive_definite = generic.transpose() * generic + build_shifted_identity(size, size)
        candidates = [canonical, rotated, positive_definite]
        if generic.det() != 0:
            candidates.append(generic * canonical * generic.inv())
        return rng.choice([*candidates, rotated, generic])

    def _sample_dense(self, row_count: int, column_count: int) -> fmpq_mat:
        entries = [self.sample_entry() for _ in range(row_count * column_count)]
        return fmpq_mat(row_count, column_count, entries)

    def _get_orthogonal_matrix(self, size: int) -> fmpq_mat:
        """A Cayley transform, cached by `size` so that disjoint column slices are orthogonal."""
        if size not in self._orthogonal_matrices:
            identity, skew = build_shifted_identity(size, size), self.sample_generic(size, size)
            skew -= skew.transpose()
            self._orthogonal_matrices[size] = (identity - skew) * (identity + skew).inv()
        return self._orthogonal_matrices[size]
