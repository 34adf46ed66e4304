"""The dense BLUP at one α: coefficients, influence and mean squared errors."""

from functools import cached_property

import numpy as np

from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric import linalg
from workbench.numeric.criteria import Profile
from workbench.numeric.linalg import PositiveDefiniteMatrix, multiply_matrices, solve_triangular
from workbench.solvers.dense.system import RotatedSystem


class Blup:
    """Solves (Σ + αR)c + Td = y and T'c = 0, by one factorisation of M₂₂ = Σ₂₂/α + R₂₂.

    At α = 0, the contrasts in the null space of Σ₂₂, such as differences of ties, are pure noise,
    and the others are fitted exactly. R₂₂ is then replaced by its projection on that null space.

    A target is specified by its covariances with the observations (`cross`, n × k) and its values
    on the null basis (`basis`, k × p).
    """

    def __init__(self, system: RotatedSystem, alpha: Number, is_perturbed: bool = False) -> None:
        self.is_perturbed = is_perturbed
        self.system, self.arithmetic, self.is_interpolating = system, system.arithmetic, alpha == 0
        p, gram, noise = system.p, system.gram, system.rotated_noise
        if self.is_interpolating:
            self.scale = self.arithmetic.to_number(1) / (gram[p:, p:].trace() or 1)
        else:
            self.scale = self.arithmetic.to_number(0) if alpha == np.inf else 1 / alpha
        self.leading_columns = gram[:, :p] * self.scale  # the first p columns of M
        if self.is_interpolating:
            self.projection, self.nullity = self._compute_null_projection()
        elif noise is None:
            self.leading_columns[np.diag_indices(p)] += 1
        else:
            self.leading_columns += noise[:, :p]
        if reduced := system.solve_reduced(alpha):
            self.contrast, self.profile = reduced
        else:
            self.contrast = self.block.solve_system(system.z[p:])
        top = system.z[:p] - self.contrast @ self.leading_columns[p:]
        # The rotated R⁻¹r. Adding 0·contrast propagates the NaN of a failed factorisation.
        self.precision = self._project_noise(self.contrast[:, None]) + 0 * self.contrast[:, None]
        if self.is_interpolating and noise is not None:
            top -= noise[:p, p:] @ self.precision[:, 0]
        self.d = solve_triangular(system.rotation.triangle.T, top, transposed=True)

    @cached_property
    def block(self) -> PositiveDefiniteMatrix:
        """M₂₂."""
        system, p = self.system, self.system.p
        block = system.gram[p:, p:] * self.scale
        if self.is_interpolating:
            block += self.projection
        elif system.rotated_noise is None:
            block[np.diag_indices(len(block))] += 1
        else:
            block += system.rotated_noise[p:, p:]
        return PositiveDefiniteMatrix(block, self.arithmetic, system.floor * self.scale / 4)

    @cached_property
    def c(self) -> Array:
        """At α = 0, ties leave c undetermined; the component that does not affect f is dropped."""
        contrast = self.contrast[:, None] - (self.precision if self.is_interpolating else 0)
        return self._expand_contrasts(contrast)[:, 0] * self.scale

    @cached_property
    def fitted(self) -> Array:
        return (
            self.system.y
            - self.system.rotation.multiply_by_noise(self._expand_contrasts(self.precision))[:, 0]
        )

    @cached_property
    def profile(self) -> Profile:
        system, precision = self.system, self.precision[:, 0]
        p, noise = system.p, system.rotated_noise
        rss = precision @ (precision if noise is None else noise[p:, p:] @ precision)
        if self.is_interpolating:
            logdet = np.inf if self.nullity < system.n - p else self.block.compute_logdet()
            return Profile(
                logdet, rss, self.arithmetic.to_number(system.n - self.nullity) + 0 * rss, rss
            )
        if noise is None:
            free = self.block.compute_inverse_trace()
        else:
            free = (self.block.compute_inverse() * noise[p:, p:]).sum()
        return Profile(
            self.block.compute_logdet(), system.z[p:] @ self.contrast, system.n - free, rss, free
        )

    def compute_influence(self) -> Array:
        """Return A = I − RP, for P = Q₂M₂₂⁻¹Q₂'."""
        half = self._expand_contrasts(self._project_noise(self.block.compute_inverse()))
        matrix = -self.system.rotation.multiply_by_noise(self._expand_contrasts(half.T))
        matrix[np.diag_indices(len(matrix))] += 1
        return matrix

    def compute_leverage(self) -> Array:
        """Return the diagonal of A from two factors of P, without forming P."""
        noise, (a, b) = self.system.rotation.noise, self.block.factor_inverse()
        left = self._expand_contrasts(self._project_noise(a.T))
        right = left if a is b and not self.is_interpolating else self._expand_contrasts(b.T)
        if noise is not None and noise.ndim == 2:
            return 1 - np.einsum("ij,ij->i", multiply_matrices(noise, left), right)
        return 1 - np.einsum("ij,ij->i", left, right) * (1 if noise is None else noise)

    def compute_mean(self, cross: Array, basis: Array) -> Array:
        # A cancelling sum is a few ulps of its terms, so the perturbed solver rescales the terms.
        unit = 0.7 if self.is_perturbed else 1
        return (self.c * unit @ cross + basis @ (self.d * unit)) / unit

    def compute_error_covariance(self, cross: Array, basis: Array, prior: Array) -> Array:
        """Return the error covariance over σ², or its diagonal if `prior` is one-dimensional.

        `prior` is the prior covariance of the targets. At α = 0, only the part due to the noise is
        returned: the rest is zero or infinite.
        """
        multiply = multiply_matrices if prior.ndim == 2 else lambda a, b: (a.T * b).sum(axis=0)
        if self.is_interpolating:
            weights = self.compute_weights(cross, basis)
            return multiply(weights.T, self.system.rotation.multiply_by_noise(weights))
        u, top, remainder = self._split_target(cross, basis)
        a, b = self.block.factor_inverse_form(remainder)
        fixed_term = multiply(u.T, self.leading_columns[: self.system.p] @ u - top) - multiply(
            top.T, u
        )
        explained = multiply(a.T, b)
        errors = prior * self.scale + fixed_term - explained
        if self.arithmetic.is_exact:
            return errors
        # Add a fraction of an ulp, so that two results that are pure rounding error never agree.
        return errors + explained * (0.7 if self.is_perturbed else 0.1) / 2**self.arithmetic.bits

    def compute_weights(self, cross: Array, basis: Array) -> Array:
        """Return the columns w for which the estimates of the targets are w'y."""
        u, _, remainder = self._split_target(cross, basis)
        p, noise = self.system.p, self.system.rotated_noise
        if self.is_interpolating and noise is not None:
            remainder -= self._project_noise(noise[p:, :p], transposed=True) @ u
        return self.system.rotation.rotate_rows_back(
            np.concatenate([u, self.block.solve_system(remainder)])
        )

    def _split_target(self, cross: Array, basis: Array) -> tuple[Array, Array, Array]:
        """Return the weights u fixed by unbiasedness, and the two blocks of covariances left."""
        rotation, p = self.system.rotation, self.system.p
        u = solve_triangular(rotation.triangle.T, basis.T)
        cross = rotation.rotate_rows(cross * self.scale)
        return u, cross[:p], cross[p:] - self.leading_columns[p:] @ u

    def _compute_null_projection(self) -> tuple[Array, int]:
        """Return R₂₂N(N'R₂₂N)⁻¹N'R₂₂ for the null vectors N of Σ₂₂, and their number."""
        system, p = self.system, self.system.p
        null = self.arithmetic.create_zeros(system.n - p, 0)
        if system.tie_count != 0:
            null = linalg.compute_null_vectors(system.gram[p:, p:], system.floor, self.arithmetic)
        if system.tie_count not in (None, null.shape[1]):
            null = self.arithmetic.create_zeros(system.n - p, 1) * np.nan
        noise = system.rotated_noise
        noise_null = null if noise is None else multiply_matrices(noise[p:, p:], null)
        self._null = null
        self._dual = PositiveDefiniteMatrix(
            multiply_matrices(null.T, noise_null), self.arithmetic
        ).solve_system(noise_null.T)
        return multiply_matrices(noise_null, self._dual), null.shape[1]

    def _project_noise(self, contrasts: Array, transposed: bool = False) -> Array:
        """Return R₂₂⁻¹ times the noise component of M₂₂·contrasts."""
        if not self.is_interpolating:
            return contrasts
        first, second = (self._null.T, self._dual.T) if transposed else (self._dual, self._null)
        return multiply_matrices(second, multiply_matrices(first, contrasts))

    def _expand_contrasts(self, contrasts: Array) -> Array:
        top = self.arithmetic.create_zeros(self.system.p, contrasts.shape[1])
        return self.system.rotation.rotate_rows_back(np.concatenate([top, contrasts]))
