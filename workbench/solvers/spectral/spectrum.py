"""REML for a model whose contrasts are independent, or nearly so as in a periodogram."""

from typing import NamedTuple

import numpy as np
from scipy import fft, optimize, special

from workbench.core.inputs import Array
from workbench.numeric.criteria import compute_reml, compute_reml_derivative
from workbench.numeric.optimization import find_local_minimum

_GRID_STEP = 2.0  # in log α
_MIN_RELATIVE_VARIANCE = 1e-12
_TAPER_FRACTION = 0.1  # the fraction of the record over which the taper rises
_LEAKAGE_BANDWIDTH = 200  # in Fourier frequencies: the taper's leakage is negligible beyond it


class Spectrum(NamedTuple):
    """Groups of `counts` contrasts of variance σ²(1 + eigenvalue/α), and their sums of squares."""

    eigenvalues: Array
    counts: Array
    squares: Array

    def estimate_variance(self, alpha: float) -> float:
        """Return the REML estimate of σ². It is exact if the fields and `alpha` are rational."""
        return self.squares @ (alpha / (self.eigenvalues + alpha)) / self.counts.sum()

    def compute_df(self, alpha: float) -> float:
        """Return the degrees of freedom of the random effects."""
        return float(self.counts @ (self.eigenvalues / (self.eigenvalues + alpha)))

    def evaluate_criterion(self, alpha: float) -> tuple[float, float]:
        """Return the REML criterion at `alpha`, and `alpha`, like `minimize_criterion`."""
        return self._compute_criterion_and_gradient(np.log(alpha))[
            0
        ] if self.squares.any() else 0.0, alpha

    def compute_profile(self, alpha: float) -> tuple[float, float]:
        """Return the REML criterion and the estimate of σ² at `alpha`."""
        return self.evaluate_criterion(alpha)[0], self.estimate_variance(alpha)

    def minimize_criterion(self) -> tuple[float, float]:
        """Return the minimum REML criterion and its α, for σ above 1e-6 of the contrasts' RMS."""
        max_eigenvalue = self.eigenvalues.max()
        mean_square = self.squares.sum() / self.counts.sum()
        if not (mean_square and max_eigenvalue):  # every α gives the same fit
            return self.evaluate_criterion(float(max_eigenvalue) or 1.0)
        grid = np.log(max_eigenvalue) + np.arange(24.0, -160, -_GRID_STEP)
        values = []
        for log_alpha in grid:
            values.append(self._compute_criterion_and_gradient(log_alpha)[0])
            is_flat = self.eigenvalues.min() > 1e8 * np.exp(log_alpha)
            if (
                is_flat
                or self.estimate_variance(np.exp(log_alpha)) < _MIN_RELATIVE_VARIANCE * mean_square
            ):
                break
        start = grid[np.argmin(values)]
        bounds = [(max(start - _GRID_STEP, log_alpha), start + _GRID_STEP)]
        optimum = find_local_minimum(
            self._compute_criterion_and_gradient, start, bounds, gradient=True, what="lam"
        )
        return optimum.value, float(np.exp(optimum.x[0]))

    def select_alpha(self, variance: float) -> float:
        """Return the α of least REML criterion for the known σ² = `variance`."""

        def compute_deviance(log_alpha: Array) -> Array:
            ratios = 1 + np.multiply.outer(np.exp(-log_alpha), self.eigenvalues)
            return np.log(ratios) @ self.counts + (1 / ratios) @ self.squares / variance

        grid = np.log(self.eigenvalues.max()) + np.arange(24.0, -160, -_GRID_STEP)
        start = grid[compute_deviance(grid).argmin()]
        bounds = start - _GRID_STEP, start + _GRID_STEP
        return float(np.exp(optimize.minimize_scalar(compute_deviance, bounds=bounds).x))

    def _compute_criterion_and_gradient(self, log_alpha: Array) -> tuple[float, Array]:
        residual_factors = 1 / (1 + self.eigenvalues * np.exp(-log_alpha))
        quadratic, dof = self.squares @ residual_factors, self.counts.sum()
        slopes = (
            self.counts @ (residual_factors - 1),
            self.squares @ (residual_factors * (1 - residual_factors)),
        )
        value = compute_reml(-self.counts @ np.log(residual_factors), quadratic, dof)
        return value, np.array([compute_reml_derivative(*slopes, quadratic, dof)])


class Periodogram:
    """The periodogram of the tapered second differences, relative to that of white noise.

    Without differencing, the lowest frequencies of a steep spectrum would leak into the others.
    Each entry of `squares` has two degrees of freedom: a sine and a cosine.
    """

    def __init__(self, y: Array) -> None:
        self.n = n = len(y) - 2
        midpoints = np.arange(n) + 0.5
        taper = special.betainc(
            4, 4, np.minimum(np.minimum(midpoints, n - midpoints) / (_TAPER_FRACTION * n), 1)
        )
        taper /= np.linalg.norm(taper)
        bandwidth = min(2 * _LEAKAGE_BANDWIDTH, n - 1)
        self._window = np.abs(fft.fft(taper, 2 * n)[np.arange(-bandwidth, bandwidth + 1)]) ** 2 / (
            2 * n
        )
        self._difference_gain = (2 * np.sin(np.pi * np.arange(n + 1) / (2 * n))) ** 4
        self._white_noise_power = self._apply_leakage(self._difference_gain)
        transform = fft.rfft(np.diff(y, 2) * taper)[1 : (n + 1) // 2]
        self.squares = 2 * np.abs(transform) ** 2 / self._white_noise_power

    def compute_expectation(self, power: Array) -> Array:
        """Return the expected periodogram for `power`, given at the frequencies πj/n up to π."""
        return self._apply_leakage(power * self._difference_gain) / self._white_noise_power

    def _apply_leakage(self, power: Array) -> Array:
        # Direct convolution: in an FFT, the rounding error of large values exceeds small ones.
        mirrored = np.pad(power, len(self._window) // 2, "reflect")
        return np.convolve(mirrored, self._window, "valid")[2 : self.n : 2]
