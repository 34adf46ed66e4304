"""Convolution with a kernel as a linear map from a signal to a record, applied by the FFT."""

from typing import Literal

import numpy as np
from scipy import fft, linalg, sparse

from workbench.core.inputs import Array

Boundary = Literal["free", "zero", "periodic"]


class Blur:
    """The convolution y_i = Σ_j kernel[j] f(i + origin − j), for i < n.

    The signal f has `size` values, of which `record_slice` selects f(0) … f(n − 1).
    """

    def __init__(self, kernel: Array, origin: int, n: int, boundary: Boundary) -> None:
        self.kernel, self.origin, self.n, self.boundary = kernel.copy(), origin, n, boundary
        self.kernel.flags.writeable = False
        indices = np.arange(origin + 1 - len(kernel), n + origin)
        first = indices[0] if boundary == "free" else 0
        self.size = len(indices) if boundary == "free" else n
        self.record_slice = slice(-first, n - first)
        columns = indices % n if boundary == "periodic" else indices - first
        rows = np.flatnonzero((columns >= 0) & (columns < self.size))
        self._extension_matrix = sparse.csr_array(
            (np.ones(len(rows)), (rows, columns[rows])), shape=(len(indices), self.size)
        )
        self._fft_length = fft.next_fast_len(len(indices), real=True)
        self._transform = fft.rfft(kernel, self._fft_length)
        self.gain = np.abs(kernel).sum()  # a bound on the operator norm
        # The image of the fixed effect, or None if it is in the null space of the convolution.
        image = self.convolve_signal(np.ones(self.size))
        self.constant_image = image if np.abs(image).max() > 1e-9 * self.gain else None

    def convolve_signal(self, f: Array) -> Array:
        full = fft.irfft(
            fft.rfft(self._extension_matrix @ f, self._fft_length) * self._transform,
            self._fft_length,
        )
        return full[len(self.kernel) - 1 :][: self.n]

    def apply_adjoint(self, y: Array) -> Array:
        padded = fft.rfft(np.pad(y, (len(self.kernel) - 1, 0)), self._fft_length)
        full = fft.irfft(padded * self._transform.conj(), self._fft_length)
        return self._extension_matrix.T @ full[: self._extension_matrix.shape[0]]

    def matrix(self) -> Array:
        """Return the dense matrix of the convolution.

        Returns
        -------
        numpy.ndarray
            K of shape (`n`, `size`), such that Kf is the blurred record. It takes O(n²) memory.
        """
        columns = self._extension_matrix.shape[0]
        return linalg.convolution_matrix(self.kernel, columns, "valid") @ self._extension_matrix

    def compute_transfer_function(self, period: int) -> Array:
        """Return the kernel's transform at the frequencies 2πj/`period` from 0 to π."""
        lags = np.arange(len(self.kernel)) - self.origin
        return fft.rfft(np.bincount(lags % period, self.kernel, period))

    def fit_constant(self, y: Array) -> float:
        """Return the constant signal whose image is nearest to `y`, in least squares."""
        image = self.constant_image
        return 0.0 if image is None else float(image @ y / (image @ image))
