"""The BLUP of f from y = k ∗ f + σε, for a constant fixed effect and random wavelet coefficients.

With X the convolution of the wavelet basis and D = diag(0, 1/λ), its coefficients solve the
mixed-model equations (X'X + αD)θ = X'y. A direct and an iterative solver give the same θ.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, linalg, optimize

from workbench.core.arithmetic import FLOAT64
from workbench.core.errors import ConvergenceError
from workbench.core.inputs import Array
from workbench.numeric.criteria import compute_reml
from workbench.numeric.linalg import compute_reflector
from workbench.numeric.wavelet_transform import WaveletBasis
from workbench.solvers.spectral.convolution import Blur
from workbench.solvers.spectral.spectrum import Periodogram, Spectrum

type LinearMap = Callable[[Array], Array]

_MAX_ITERATIONS = 5000
_MAX_RESTARTS = 8
_PROBE_COUNT = 6
_MAX_LEVINSON_ORDER = 8192  # Levinson's recursion takes quadratic time
_CONVERGENCE_MESSAGE = "the iterative deconvolution did not converge: give a larger lam"


@dataclass(frozen=True, eq=False)
class DeconvolutionProblem:
    """y = Xθ + σε. Methods take λ as `variances`, the relative variance of each level."""

    blur: Blur
    basis: WaveletBasis
    y: Array

    @property
    def contrast_count(self) -> int:
        return self.blur.n - (self.blur.constant_image is not None)

    def compute_sums_of_squares(
        self, f: Array, variances: Array, alpha: float
    ) -> tuple[float, float]:
        """Return the residual sum of squares and the penalty. At the BLUP their sum is y'Py."""
        residuals, theta = self.y - self.blur.convolve_signal(f), self.basis.analyse(f)
        return residuals @ residuals, theta**2 @ self.basis.spread(np.append(0, alpha / variances))

    def _compute_gradient(self, theta: Array, penalty: Array, y: Array | float = 0.0) -> Array:
        """Return (X'X + αD)θ − X'y. Forming Xθ − y first limits rounding error to that of y."""
        residuals = self.blur.convolve_signal(self.basis.synthesise(theta)) - y
        return self.basis.analyse(self.blur.apply_adjoint(residuals)) + penalty * theta

    def _compute_penalty_diagonal(self, variances: Array, alpha: float) -> Array:
        """Return the diagonal of αD. A constant in the kernel's null space is fixed at zero."""
        constant_penalty = (
            0.0 if self.blur.constant_image is not None else (1e16 * self.blur.gain) ** 2
        )
        return self.basis.spread(np.append(constant_penalty, alpha / variances))


class DirectDeconvolver(DeconvolutionProblem):
    """Forms X as a matrix: O(n³) time, with exact REML and error variances."""

    def compute_spectrum(self, variances: Array) -> Spectrum:
        """Return the spectrum from the singular values of XΛ^½ on the contrasts."""
        roots = self.basis.spread(np.sqrt([0, *variances]))
        augmented = np.column_stack([self._design * roots, self.y])
        if (
            self.blur.constant_image is not None
        ):  # a Householder reflection moves the fixed effect to row 0
            normal, tau = compute_reflector(self.blur.constant_image, FLOAT64)
            augmented = (augmented - np.outer(tau * normal, normal @ augmented))[1:]
        left, singular_values, _ = linalg.svd(augmented[:, :-1], full_matrices=False)
        singular_values[singular_values < 1e-15 * self.blur.gain * roots.max()] = (
            0  # rounding error
        )
        return Spectrum(
            singular_values**2, np.ones(len(singular_values)), (augmented[:, -1] @ left) ** 2
        )

    def solve_signal(self, variances: Array, alpha: float) -> Array:
        triangle, rotated = self._factorize_system(variances, alpha)
        theta, penalty = (
            linalg.solve_triangular(triangle, rotated),
            self._compute_penalty_diagonal(variances, alpha),
        )
        for _ in range(2):  # iterative refinement: the rounding error of X perturbs a small penalty
            theta -= linalg.cho_solve(
                (triangle, False), self._compute_gradient(theta, penalty, self.y)
            )
        return self.basis.synthesise(theta)

    def compute_error_variance(self, variances: Array, alpha: float) -> Array:
        """Return the mean squared error of each value of f, divided by σ²."""
        root = linalg.lapack.dtrtri(self._factorize_system(variances, alpha)[0])[0]
        return (self.basis.synthesise(root.T) ** 2).sum(axis=0)

    @cached_property
    def _design(self) -> Array:
        return self.basis.analyse(self.blur.matrix())

    def _factorize_system(self, variances: Array, alpha: float) -> tuple[Array, Array]:
        """Return R and Q'y of the least-squares problem that stacks √(αD) on X.

        Unlike singular values, they stay accurate for any ratio between the variances.
        """
        penalty_rows = np.diag(
            np.append(np.sqrt(self._compute_penalty_diagonal(variances, alpha)), 0)
        )
        data_rows = np.column_stack([self._design, self.y])
        factor = linalg.lapack.dtpqrt(0, min(len(penalty_rows), 32), penalty_rows, data_rows)[0]
        return factor[:-1, :-1], factor[:-1, -1]


class IterativeDeconvolver(DeconvolutionProblem):
    """Uses conjugate gradients, in O(n) memory. Only the likelihood is approximate."""

    def compute_spectrum(self, variances: Array) -> Spectrum:
        """Return the spectrum of Whittle's likelihood, whose taper removes the ends and trend.

        `has_likelihood_mismatch` detects when that matters.
        """
        means = self._periodogram.compute_expectation(
            self._compute_blurred_power(variances, self._periodogram.n)
        )
        return Spectrum(means, np.full(len(means), 2.0), self._periodogram.squares)

    def compute_df(self, variances: Array, alpha: float) -> float:
        eigenvalues = self._approximate_eigenvalues(variances)
        return float((eigenvalues / (eigenvalues + alpha)).sum())

    def has_likelihood_mismatch(self, f: Array, variances: Array, alpha: float) -> bool:
        """Whether the BLUP `f` shows structure in y that the periodogram omits.

        At the maximum likelihood, y'Py/contrast_count and penalty/df both estimate σ².
        """
        rss, penalty = self.compute_sums_of_squares(f, variances, alpha)
        variance, periodogram_variance = (
            (rss + penalty) / self.contrast_count,
            self.compute_spectrum(variances).estimate_variance(alpha),
        )
        return (
            not periodogram_variance / 2 <= variance <= 1.25 * periodogram_variance
            or penalty > 2 * variance * self.compute_df(variances, alpha)
        )

    def create_profile(self, variances: Array, f: Array) -> Callable[[float], tuple[float, float]]:
        """Return a function from α to the REML criterion and σ², with y'Py exact.

        Each call is a solve that starts from the previous solution, and the first from `f`.
        """
        eigenvalues, theta = self._approximate_eigenvalues(variances), self.basis.analyse(f)

        def compute_profile(alpha: float) -> tuple[float, float]:
            quadratic = np.inf
            # y'Py is a minimum, so its excess is the error's energy norm, which must be below σ².
            for _, energy in self._iterate_conjugate_gradients(variances, alpha, theta):
                if energy <= 0.01 * quadratic / self.contrast_count:
                    quadratic = sum(
                        self.compute_sums_of_squares(self.basis.synthesise(theta), variances, alpha)
                    )
                if energy <= 0.01 * quadratic / self.contrast_count:
                    break
            deviance = compute_reml(
                np.log1p(eigenvalues / alpha).sum(), quadratic, self.contrast_count
            )
            return deviance, quadratic / self.contrast_count

        return compute_profile

    def minimize_exact_criterion(
        self, variances: Array, alpha: float | None, f: Array
    ) -> tuple[float, float]:
        """Return the minimum criterion of `create_profile` and its α, or that at `alpha`."""
        eigenvalues, compute_profile = (
            self._approximate_eigenvalues(variances),
            self.create_profile(variances, f),
        )
        if alpha is not None:
            return compute_profile(alpha)[0], alpha
        # The same lower limit as in `Spectrum.minimize_criterion`.
        min_alpha = max(1e-12 * eigenvalues.mean(), 1e-8 * eigenvalues.min())
        bounds = np.log(
            [
                min(min_alpha, self.compute_spectrum(variances).minimize_criterion()[1]),
                10 * eigenvalues.max(),
            ]
        )
        optimum = optimize.minimize_scalar(
            lambda log_alpha: compute_profile(np.exp(log_alpha))[0],
            bounds=bounds,
            options={"xatol": 0.5},
        )
        return optimum.fun, float(np.exp(optimum.x))

    def solve_signal(self, variances: Array, alpha: float) -> Array:
        theta, f = np.zeros((2, self.blur.size))
        penalty = self._compute_penalty_diagonal(variances, alpha)[1:]
        rounding_error = 1e-12 * np.abs(self.y).max() / self.blur.gain

        def is_error_bounded(residual: Array) -> bool:
            """Whether r'(αD)⁻¹r, which bounds the error's penalty for any data, is small.

            The energy underestimates the error where y is less informative about f than the
            preconditioner assumes.
            """
            penalty_norm = (theta[1:] ** 2 + rounding_error**2) @ penalty
            return residual[1:] @ (residual[1:] / penalty) <= 1e-18 * penalty_norm

        # Each restart recomputes the residual, so its step measures the remaining error.
        for restart in range(_MAX_RESTARTS):
            steps = self._iterate_conjugate_gradients(variances, alpha, theta)
            residual, energy = next(steps)
            energy_tolerance = 1e-12 * energy
            while energy > energy_tolerance or (restart and not is_error_bounded(residual)):
                residual, energy = next(steps)
            previous, f = f, self.basis.synthesise(theta)
            if restart and np.abs(f - previous).max() <= 1e-5 * np.abs(f).max() + rounding_error:
                return f
        raise ConvergenceError(_CONVERGENCE_MESSAGE)

    def _iterate_conjugate_gradients(
        self, variances: Array, alpha: float, theta: Array
    ) -> Iterator[tuple[Array, float]]:
        """Run conjugate gradients on `theta`, in place; yield each residual and error energy.

        SciPy's solver can stop only on the norm of the residual, which the penalty dominates.
        """
        penalty = self._compute_penalty_diagonal(variances, alpha)
        precondition = self._create_preconditioner(penalty, variances, alpha)
        residual = -self._compute_gradient(theta, penalty, self.y)
        direction, previous_energy = np.zeros(len(theta)), np.inf
        for _ in range(_MAX_ITERATIONS):
            gradient = precondition(residual)
            energy = float(residual @ gradient)
            yield residual, abs(energy)
            direction = gradient + energy / previous_energy * direction
            image = self._compute_gradient(direction, penalty)
            step, previous_energy = energy / (direction @ image), energy
            theta += step * direction
            residual -= step * image
        raise ConvergenceError(_CONVERGENCE_MESSAGE)

    @cached_property
    def _gram_diagonal(self) -> Array:
        """A randomized estimate of the diagonal of X'X."""
        draw_normal = np.random.default_rng(0).standard_normal
        probes = (
            self.basis.analyse(self.blur.apply_adjoint(draw_normal(self.blur.n)))
            for _ in range(_PROBE_COUNT)
        )
        return np.asarray(sum(probe**2 for probe in probes)) / _PROBE_COUNT

    @cached_property
    def _periodogram(self) -> Periodogram:
        return Periodogram(self.y)

    def _approximate_eigenvalues(self, variances: Array) -> Array:
        """Return approximate eigenvalues of XΛX' on the contrasts."""
        return self._compute_blurred_power(variances, self.blur.n)[1:-1]

    def _compute_blurred_power(self, variances: Array, n: int) -> Array:
        """The spectrum of k ∗ f at πj/n, for the stationary prior with the penalty's spectrum."""
        return np.abs(
            self.blur.compute_transfer_function(2 * n)
        ) ** 2 / self.basis.compute_power_spectrum(1 / variances, 2 * n)

    def _create_preconditioner(self, penalty: Array, variances: Array, alpha: float) -> LinearMap:
        """Invert the diagonal where the penalty dominates, and elsewhere a stationary problem."""
        blur, basis = self.blur, self.basis
        is_data_dominated, diagonal = (
            self._gram_diagonal > 0.3 * penalty,
            self._gram_diagonal + penalty,
        )
        stationary = _create_stationary_inverse(
            blur, lambda period: alpha / basis.compute_power_spectrum(variances, period)
        )

        def apply_inverse(residual: Array) -> Array:
            solved = basis.analyse(stationary(basis.synthesise(residual * is_data_dominated)))
            return np.where(is_data_dominated, solved, residual / diagonal)

        return apply_inverse


def _create_stationary_inverse(blur: Blur, get_penalty: Callable[[int], Array]) -> LinearMap:
    """Return (K'K + P)⁻¹ on a circle that contains the record. P has spectrum `get_penalty`."""
    period = blur.n
    if blur.boundary != "periodic":
        period = fft.next_fast_len(blur.n + len(blur.kernel) + 64, real=True)
    transfer, penalty = blur.compute_transfer_function(period), get_penalty(period)
    symbol = np.abs(transfer) ** 2 + penalty
    # Woodbury's identity removes the unobserved rows beyond a free boundary.
    gap = period - blur.n if blur.boundary == "free" else 0
    capacitance = _create_toeplitz_inverse(fft.irfft(penalty / symbol + 1e-14, period)[: gap or 1])

    def apply_inverse(residual: Array) -> Array:
        circular_residual = np.roll(
            np.pad(residual, (0, period - blur.size)), -blur.record_slice.start
        )
        solved = fft.rfft(circular_residual) / symbol
        if gap:
            rows = capacitance(fft.irfft(solved * transfer, period)[blur.n :])
            solved += fft.rfft(np.pad(rows, (blur.n, 0))) * transfer.conj() / symbol
        return np.roll(fft.irfft(solved, period), blur.record_slice.start)[: blur.size]

    return apply_inverse


def _create_toeplitz_inverse(column: Array) -> LinearMap:
    """Invert by the Gohberg–Semencul formula, for the autoregression fitted to `column`."""
    size, length = len(column), fft.next_fast_len(2 * len(column), real=True)
    first = linalg.solve_toeplitz(
        column[:_MAX_LEVINSON_ORDER], np.eye(1, min(size, _MAX_LEVINSON_ORDER))[0]
    )
    first = np.pad(first, (0, size - len(first))) / np.sqrt(first[0])
    factors = fft.rfft([first, np.append(0, first[:0:-1])], length)

    def apply_inverse(values: Array) -> Array:
        halves = fft.irfft(factors.conj() * fft.rfft(values, length), length)[:, :size]
        plus, minus = factors * fft.rfft(halves, length)
        return fft.irfft(plus - minus, length)[:size]

    return apply_inverse
