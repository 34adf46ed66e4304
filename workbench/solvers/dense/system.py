"""The dense system of Wahba's lecture, for y = Td + Z + σε with Cov y = σ²(R + Σ/α) = σ²M.

The rows are transformed so that R becomes I and T becomes a triangular T₁ above zeros. The lower
rows, the contrasts, do not depend on d, and only their block M₂₂ = Q₂'MQ₂ is factored: Σ may be
singular, and need only be positive on contrasts. After one tridiagonal reduction of that block,
each further α costs O(n). Exact arithmetic has no square roots, so it keeps R and uses Gaussian
elimination instead of Householder reflections.
"""

import math
from functools import cached_property

import numpy as np

from workbench.core.arithmetic import FLOAT64, Arithmetic
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric import linalg
from workbench.numeric.codegen import CompiledFunction, compile_lazily
from workbench.numeric.criteria import Profile
from workbench.numeric.linalg import PositiveDefiniteMatrix, multiply_matrices, solve_triangular

_CONCLUSIVE_BITS = 350  # a Σ₂₂ that is within rounding error of zero at this precision is zero
_UNRESOLVED_MARGIN = 10.0  # in log α: this far below the rounding floor, the profile is undefined


class ContrastRotation:
    """E = (I − VU')·(a permutation)·L⁻¹, with ET = [T₁; 0] and, where roots exist, LL' = R.

    `noise` is R, or its diagonal, or None for I.
    """

    def __init__(self, basis: Array, noise: Array | None, arithmetic: Arithmetic) -> None:
        self.basis, self.noise, self.arithmetic = basis, noise, arithmetic
        self.root: Array | None = None
        if noise is not None and not arithmetic.is_exact:
            self.root = (
                arithmetic.compute_sqrt(noise)
                if noise.ndim == 1
                else linalg.compute_cholesky(noise.copy())
            )
        work = self._whiten_rows(basis.copy())
        n, p = work.shape
        self.order, self.v, self.u = (
            np.arange(n),
            arithmetic.create_zeros(n, p),
            arithmetic.create_zeros(n, p),
        )
        for k in range(p):
            # Pivot on the largest row, so that its rounding error does not spread to small rows.
            pivot = k + int(np.argmax(abs(work[k:, k])))
            for rows in (work, self.order, self.v, self.u):
                rows[[k, pivot]] = rows[[pivot, k]]
            v, u = self.v[:, k], arithmetic.create_zeros(n)
            if arithmetic.is_exact:
                v[k + 1 :], u[k] = work[k + 1 :, k] / work[k, k], arithmetic.to_number(1)
            else:
                v[k:], tau = linalg.compute_reflector(work[k:, k], arithmetic)
                u = v * tau
            work -= np.outer(v, u @ work)
            self.u[:, k] = u - self.u @ (u @ self.v)
        self.triangle = work[:p]
        self.permuted_rows = np.flatnonzero(self.order != np.arange(n))

    @property
    def is_definite(self) -> bool:
        """Whether R, given as a matrix, is positive definite."""
        assert self.noise is not None
        root = linalg.compute_cholesky(self.noise.astype(float)) if self.root is None else self.root
        return bool((root.diagonal() > 0).all())

    def multiply_by_noise(self, rows: Array) -> Array:
        """Return R·rows."""
        if self.noise is None:
            return rows
        return (
            self.noise[:, None] * rows
            if self.noise.ndim == 1
            else multiply_matrices(self.noise, rows)
        )

    def solve_coefficients(self, column: Array) -> Array:
        """Return the d with Td = column, for a `column` in the range of T."""
        top = self.rotate_rows(column[:, None].copy())[: len(self.triangle), 0]
        return solve_triangular(self.triangle.T, top, transposed=True)

    def rotate_rows(self, rows: Array) -> Array:
        """Return E·rows, overwriting `rows`."""
        rows = self._whiten_rows(rows)
        rows[self.permuted_rows] = rows[self.order[self.permuted_rows]]
        linalg.subtract_product(rows, self.v, self.u.T @ rows)
        return rows

    def rotate_symmetric(self, matrix: Array) -> Array:
        """Return E·matrix·E', overwriting the symmetric `matrix`."""
        matrix = np.ascontiguousarray(self._whiten_rows(self._whiten_rows(matrix).T).T)
        matrix[self.permuted_rows] = matrix[self.order[self.permuted_rows]]
        matrix[:, self.permuted_rows] = matrix[:, self.order[self.permuted_rows]]
        if not self.arithmetic.is_float64:
            linalg.subtract_symmetric(
                matrix, self.v, _compute_update_factor(matrix, self.v, self.u)
            )
            return matrix
        # The component in the null space dominates, and a reflection would amplify its rounding
        # error by √n in the leading rows. It is therefore subtracted first and restored afterwards.
        p = len(self.triangle)
        basis = np.eye(len(matrix), p) - self.u @ self.v[:p].T
        null_component = _compute_update_factor(matrix, basis, basis)
        linalg.subtract_symmetric(matrix, basis, null_component)
        linalg.subtract_symmetric(matrix, self.v, _compute_update_factor(matrix, self.v, self.u))
        null_component -= self.v @ (self.u.T @ null_component)
        matrix[:, :p] += null_component
        matrix[:p] += null_component.T
        return matrix

    def rotate_rows_back(self, rows: Array) -> Array:
        """Return E'·rows, overwriting `rows`."""
        linalg.subtract_product(rows, self.u, self.v.T @ rows)
        rows[self.order[self.permuted_rows]] = rows[self.permuted_rows]
        return self._whiten_rows(rows, transposed=True)

    def compute_logdet(self) -> Number:
        """Return log|T₁'T₁| + log|LL'|."""
        pivots = self.triangle.diagonal()
        if self.root is not None:
            root = self.root if self.root.ndim == 1 else self.root.diagonal()
            pivots = np.concatenate([pivots, root])
        return 2 * self.arithmetic.compute_log(abs(pivots)).sum()

    def _whiten_rows(self, rows: Array, transposed: bool = False) -> Array:
        if self.root is None:
            return rows
        if self.root.ndim == 2:
            return solve_triangular(self.root, rows, transposed)
        rows /= self.root[:, None]
        return rows


class RotatedSystem:
    """The model in rotated rows. `gram`, which is Σ, is overwritten.

    `tie_count` is the nullity of Σ₂₂. If it is None, eigenvalues below `floor` count as zero.
    """

    def __init__(
        self, gram: Array, rotation: ContrastRotation, y: Array, tie_count: int | None
    ) -> None:
        self.rotation, self.y, self.tie_count = rotation, y, tie_count
        self.arithmetic = arithmetic = rotation.arithmetic
        self.n, self.p = n, p = rotation.basis.shape
        self.gram = rotation.rotate_symmetric(gram)
        self.z = rotation.rotate_rows(y[:, None].copy())[:, 0]
        self.rotated_noise: Array | None = None
        self.floor: Number = 0  # a bound on the rounding error of an eigenvalue of Σ₂₂
        if arithmetic.is_exact:
            self.rotated_noise = rotation.rotate_symmetric(
                rotation.multiply_by_noise(linalg.create_identity(n, arithmetic))
            )
            return
        self.floor = linalg.compute_frobenius_norm(self.gram, arithmetic) / 2 ** (
            arithmetic.bits - 5
        )
        if tie_count == n - p or (arithmetic.bits > _CONCLUSIVE_BITS and self._trace <= self.floor):
            self.gram[p:, p:], self.floor, self.tie_count = arithmetic.to_number(0), 0, n - p

    def is_semidefinite(self) -> bool:
        """Return whether Σ₂₂ is positive semidefinite, to a tolerance well above float64's."""
        gram = self.gram.astype(float)
        tolerance = 1e-11 * linalg.compute_frobenius_norm(gram, FLOAT64)
        block = gram[self.p :, self.p :] + tolerance * np.eye(self.n - self.p)
        return not (tolerance > 0 and block.size and np.isnan(linalg.compute_cholesky(block)[0, 0]))

    def compute_log_volume(self) -> Number:
        """Return log|M₂₂| − (log|M| + log|T'M⁻¹T| − log|T'T|), which does not depend on α."""
        basis = self.rotation.basis
        if self.arithmetic.is_exact:
            basis_logdet = PositiveDefiniteMatrix(basis.T @ basis, self.arithmetic).compute_logdet()
        else:
            basis_logdet = ContrastRotation(basis, None, self.arithmetic).compute_logdet()
        return basis_logdet - self.rotation.compute_logdet()

    def compute_profile(self, alpha: Array) -> Profile:
        """Return the profile at each α > 0, NaN below the rounding of Σ. Not for exact fits."""
        return self._factor_reduced(alpha)[0]

    def solve_reduced(self, alpha: Number) -> tuple[Array, Profile] | None:
        """Return M₂₂⁻¹z₂ and the profile in O(n²) if the reduction is cached, and else None."""
        if "_reduced" not in vars(self) or not 0 < alpha < np.inf:
            return None
        reduced = self._reduced
        profile, (pivots,) = self._factor_reduced(np.array([alpha]))

        def solve_factored(right: Array) -> Array:
            self._run_loop(_solve_tridiagonal, reduced.subdiagonal / alpha, pivots, right)
            return reduced.apply_rotation(right, back=True)

        contrast = solve_factored(self._reduced_z.copy())
        if self.arithmetic.is_float64:  # one refinement step removes the reduction's rounding error
            product_vector = self.gram[self.p :, self.p :] @ contrast / alpha + contrast
            contrast += solve_factored(reduced.apply_rotation(self.z[self.p :] - product_vector))
        return contrast, Profile(*(entry[0] for entry in profile))

    @cached_property
    def eigenvalue_bounds(self) -> tuple[float, float, bool]:
        """The logs of the least and greatest positive eigenvalue of Σ₂₂, to a factor of about 10.

        The flag is False if the least is below rounding error, and `floor` is used in its place.
        """
        if not self.floor > 0:
            return 0.0, 0.0, self.floor == 0
        low = float(self.arithmetic.compute_log(self.floor))
        if not self._trace > self.floor:
            return low - _UNRESOLVED_MARGIN, low - _UNRESOLVED_MARGIN, False
        high = float(self.arithmetic.compute_log(self._trace))
        grid = np.linspace(low, high, min(math.ceil((high - low) / 2) + 1, 50))
        counts = self._count_eigenvalues_below(
            self.arithmetic.compute_exp(self.arithmetic.to_array(grid))
        )
        least = float(grid[np.count_nonzero(counts == counts[0]) - 1])
        if self.tie_count is not None:
            return (least, high, True) if counts[0] == self.tie_count else (low, high, False)
        # True zeros are well separated; eigenvalues that decay into rounding error are not zeros.
        return least, high, bool(counts[0] == 0 or least - low > (high - low) / 3)

    @property
    def _trace(self) -> Number:
        return self.gram.diagonal()[self.p :].sum()

    @cached_property
    def _reduced(self) -> linalg.TridiagonalReduction:
        return linalg.TridiagonalReduction(self.gram[self.p :, self.p :], self.arithmetic)

    @cached_property
    def _reduced_z(self) -> Array:
        return self._reduced.apply_rotation(self.z[self.p :])

    def _factor_reduced(self, alpha: Array) -> tuple[Profile, Array]:
        """Return the profile, and the D of the reduced M₂₂ = LDL' with one row per α."""
        reduced, z = self._reduced, self._reduced_z
        pivots = self.arithmetic.create_zeros(len(alpha), len(z))
        sums = self.arithmetic.create_zeros(3, len(alpha))
        self._run_loop(
            _factor_tridiagonal, reduced.diagonal, reduced.subdiagonal, z, 1 / alpha, pivots, sums
        )
        is_unresolved = ~(pivots > 0).all(axis=1) | (self._is_singular & (alpha < self.floor))
        pivots[is_unresolved] = sums[:, is_unresolved] = self.arithmetic.to_number(np.nan)
        quadratic, free, rss = sums
        if self.arithmetic.is_float64:
            logdet = np.log(pivots).sum(axis=1)
        else:
            logdet = self.arithmetic.compute_log(pivots.prod(axis=1))
        return Profile(logdet, quadratic, self.n - free, rss, free), pivots

    @cached_property
    def _is_singular(self) -> bool:
        return bool(self._count_eigenvalues_below(self.arithmetic.to_array([self.floor]))[0])

    def _count_eigenvalues_below(self, shifts: Array) -> Array:
        counts = np.zeros(len(shifts), int)
        self._run_loop(
            _count_sturm, self._reduced.diagonal, self._reduced.subdiagonal, shifts, counts
        )
        return counts

    def _run_loop(self, loop: CompiledFunction, *arguments: Array) -> None:
        (loop if self.arithmetic.is_float64 else loop.get_interpreted_function())(*arguments)


def _compute_update_factor(matrix: Array, v: Array, u: Array) -> Array:
    """Return the W with (I − VU')·matrix·(I − UV') = matrix − VW' − WV'."""
    w = matrix @ u
    return w - v @ (u.T @ w / 2)


@compile_lazily
def _count_sturm(diagonal: Array, below: Array, shifts: Array, counts: Array) -> None:
    """Count the eigenvalues of a tridiagonal matrix below each shift."""
    for k in range(len(shifts)):
        pivot = shifts[k]
        for i in range(len(diagonal)):
            pivot = diagonal[i] - shifts[k] - below[i] * (below[i] / pivot)
            counts[k] += not pivot > 0


@compile_lazily
def _solve_tridiagonal(below: Array, pivots: Array, x: Array) -> None:
    """Overwrite x with (LDL')⁻¹x."""
    for i in range(1, len(x)):
        x[i] -= below[i] / pivots[i - 1] * x[i - 1]
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - below[i + 1] * x[i + 1] if i + 1 < len(x) else x[i]) / pivots[i]


@compile_lazily
def _factor_tridiagonal(
    diagonal: Array, below: Array, z: Array, scale: Array, pivots: Array, sums: Array
) -> None:
    """Factor M = scale·(tridiagonal) + b·I as LDL' at b = 1, with its derivative in b.

    `sums` receives z'M⁻¹z, tr M⁻¹ and z'M⁻²z.
    """
    for a in range(len(scale)):
        zero = sums[0, a]
        d, d_slope, w, w_slope = zero + 1, zero, zero, zero
        for i in range(len(z)):
            e = scale[a] * below[i]
            ratio = e / d
            ratio_slope = -ratio * d_slope / d
            d, d_slope = 1 + scale[a] * diagonal[i] - ratio * e, 1 - ratio_slope * e
            w, w_slope = z[i] - ratio * w, -ratio_slope * w - ratio * w_slope
            pivots[a, i] = d
            sums[0, a] += w * w / d
            sums[1, a] += d_slope / d
            sums[2, a] += (w * d_slope / d - 2 * w_slope) * w / d
