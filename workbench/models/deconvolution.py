"""Deconvolution by the BLUP under a wavelet prior (Huang and Lu 2001, Example 3)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

import numpy as np
from scipy import fft, special
lazy import pywt
lazy import sympy
lazy from matplotlib.axes import Axes
lazy from numpy.typing import ArrayLike

from workbench.core.alignment import PandasIndex, get_pandas_index
from workbench.core.copies import CopiedFields
from workbench.core.errors import ConvergenceError, InputError
from workbench.core.inputs import Array, parse_numbers, to_float64
from workbench.core.pickling import Saveable
from workbench.core.signal_validation import (
    is_data_frame,
    normalize_signals,
    parse_lam,
    parse_level_variances,
    parse_positive_number,
    parse_smoothness,
    require_prior_arguments,
)
from workbench.core.types import ExactReal
from workbench.design.blur_kernel import compute_kernel_weights
from workbench.inference.deconvolution_averaging import generate_posterior_nodes
from workbench.inference.deconvolution_selection import MAX_DEFAULT_DENSE_LENGTH, estimate_signal
from workbench.models.column_deconvolution import ColumnDeconvolutions
from workbench.numeric import wavelet_transform as wavelets
from workbench.numeric.averaging import Moments, average_moments
from workbench.numeric.wavelet_transform import WaveletBasis
from workbench.solvers.spectral.convolution import Blur, Boundary
from workbench.solvers.spectral.deconvolution import DirectDeconvolver, IterativeDeconvolver
lazy from workbench.plots.signals import plot_deconvolution

MAX_SAMPLES = 2**24
MAX_DENSE_SIZE = 5000  # unknowns, in any operation that forms a dense matrix
_SMOOTHNESS_CANDIDATES = 0.5, 1.0, 1.5, 2.0, 3.0


@dataclass(frozen=True, eq=False, repr=False)
class Deconvolution(CopiedFields, Saveable):
    """The result of `deconvolve` for one record.

    Attributes
    ----------
    y : numpy.ndarray
        The record.
    fitted : numpy.ndarray
        The recovered signal at the samples of `y`.
    extended : numpy.ndarray
        The recovered signal, including its values beyond the record if the boundary is free.
    blurred, residuals : numpy.ndarray
        The convolution of the recovered signal with the kernel, and `y` minus that.
    law : numpy.ndarray
        λ_l of each level, coarsest first. The level's variance is σ²λ_l/lam.
    lam, smoothness, sigma, df : float
        The parameters and degrees of freedom. `smoothness` is None if `variances` were given.
    """

    y: Array
    extended: Array
    blur: Blur
    basis: WaveletBasis
    law: Array
    lam: float
    smoothness: float | None
    sigma: float
    df: float
    wavelet: str
    solver: str
    index: PandasIndex | None = None  # of the samples, if y is a pandas object
    candidate_laws: tuple[Array, ...] = ()  # REML's candidates for `law`; empty if σ is given
    is_lam_estimated: bool = False

    @property
    def fitted(self) -> Array:
        """The recovered signal, at the samples of `y`."""
        return self.extended[self.blur.record_slice]

    @property
    def blurred(self) -> Array:
        return self.blur.convolve_signal(self.extended)

    @property
    def residuals(self) -> Array:
        return self.y - self.blurred

    @property
    def coefficients(self) -> Array:
        """θ: the constant's, then the wavelets' from the coarsest level to the finest."""
        return self.basis.analyse(self.extended)

    def std_error(self) -> Array:
        """Return the root mean squared error of `fitted`, at fixed `lam` and `smoothness`.

        Returns
        -------
        numpy.ndarray
            One value per sample. The signal may have at most 5,000 values.
        """
        _require_dense(self.blur, "standard errors")
        errors = DirectDeconvolver(self.blur, self.basis, self.y).compute_error_variance(
            self.law, self.lam
        )
        return self.sigma * np.sqrt(errors[self.blur.record_slice])

    def band(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return pointwise limits that account for estimating σ, `lam` and `smoothness`.

        Parameters
        ----------
        level : float, default 0.95
            The coverage probability, strictly between 0 and 1.

        Returns
        -------
        lower, upper : numpy.ndarray
            Limits centered on `fitted`. The signal may have at most 5,000 values.
        """
        if (probability := float(parse_positive_number(level, "level"))) >= 1:
            raise InputError(f"level must lie strictly between 0 and 1, not {level!r}")
        _require_dense(self.blur, "the band")
        if self.candidate_laws:
            offset, scale, y = _normalize_record(self.y, self.blur)
            solver = DirectDeconvolver(self.blur, self.basis, y)
            alpha = None if self.is_lam_estimated else self.lam
            nodes = generate_posterior_nodes(solver, self.candidate_laws, alpha)
            estimate = Moments((self.extended - offset) / scale, np.zeros(self.blur.size))
            variance, inverse_dof = average_moments(estimate, [nodes])
            error = scale * np.sqrt(variance[self.blur.record_slice])
            dof = 1 / (inverse_dof[self.blur.record_slice] + 1 / solver.contrast_count)
            half_width = error * special.stdtrit(dof, (1 + probability) / 2)
        else:
            half_width = self.std_error() * special.ndtri((1 + probability) / 2)
        return self.fitted - half_width, self.fitted + half_width

    def duals(self) -> Array:
        """Return the dual functions, with transforms ψ̂/conj(K̂), biorthogonal to the K ∗ ψ.

        Returns
        -------
        numpy.ndarray
            One row for each basis function ψ.

        Raises
        ------
        InputError
            If the boundary is not periodic, K̂ has a zero, or there are over 5,000 samples.
        """
        _require_dense(self.blur, "the duals")
        return self._divide_spectrum(
            self.basis.synthesise(np.eye(len(self.y))), self._transfer_function.conj()
        )

    def empirical(self) -> Array:
        """Return the inner products of `y` with the duals.

        Returns
        -------
        numpy.ndarray
            θ_e, the estimate of `coefficients` without a prior.

        Raises
        ------
        InputError
            If the boundary is not periodic, or K̂ has a zero.
        """
        return self.basis.analyse(self._divide_spectrum(self.y, self._transfer_function))

    def first_order(self) -> Array:
        """Return the BLUP to first order in `lam`: Huang and Lu (2001), formula (6.1).

        Returns
        -------
        numpy.ndarray
            (I − lam (X'X)⁻¹D) θ_e, where θ_e is `empirical()`, whose restrictions apply.
        """
        empirical, penalty = self.empirical(), self.basis.spread(np.append(0, self.lam / self.law))
        correction = self._divide_spectrum(
            self.basis.synthesise(penalty * empirical), abs(self._transfer_function) ** 2
        )
        return empirical - self.basis.analyse(correction)

    def plot(self, ax: Axes | None = None, x: ArrayLike | None = None) -> Axes:
        """Plot the record with the recovered signal.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a figure is created.
        x : array_like, optional
            The coordinate of each sample. By default 0, 1, ….

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_deconvolution(self, ax, x)

    def __repr__(self) -> str:
        prior = "" if self.smoothness is None else f"smoothness={self.smoothness:g}, "
        return (
            f"Deconvolution({self.wavelet}, {self.blur.boundary} boundary, n={len(self.y)}, {prior}"
            f"lam={self.lam:.4g}, df={self.df:.4g}, sigma={self.sigma:.4g})"
        )

    @property
    def _transfer_function(self) -> Array:
        if self.blur.boundary != "periodic":
            raise InputError('the duals require circular convolution: use boundary="periodic"')
        transfer = self.blur.compute_transfer_function(len(self.y))
        if (gain := np.abs(transfer)).min() <= 1e-13 * gain.max():
            raise InputError(
                f"the kernel's transform vanishes at frequency {gain.argmin()}/{len(self.y)}, so "
                "there are no duals; the BLUP in `fitted` needs none"
            )
        return transfer

    def _divide_spectrum(self, values: Array, divisor: Array) -> Array:
        return fft.irfft(fft.rfft(values) / divisor, len(self.y))


def deconvolve(
    y: ArrayLike,
    kernel: ArrayLike | Callable[..., object] | sympy.Expr,
    wavelet: str | pywt.Wavelet = "sym8",
    *,
    boundary: Boundary = "free",
    origin: int | None = None,
    spacing: ExactReal | None = None,
    smoothness: ExactReal | None = None,
    lam: ExactReal = "gml",
    variances: ArrayLike | None = None,
    sigma: ExactReal | None = None,
    solver: str | None = None,
) -> Deconvolution | ColumnDeconvolutions:
    """Compute the BLUP of f from equally spaced samples y = kernel ∗ f + σε.

    The mean of f is a fixed effect, and its wavelet coefficients are random. The coefficients θ
    solve (X'X + lam·D)θ = X'y, where X is the convolved basis and D = diag(0, 1/λ_l).

    Parameters
    ----------
    y : array_like or data frame
        One record, or a data frame with a record in each column: at most 2^24 values.
    kernel : array_like, callable, sympy.Expr or str
        Weights, as for `numpy.convolve`; or K in ∫ K(t − u) f(u) du.
    wavelet : str or pywt.Wavelet, default "sym8"
        An orthogonal wavelet.
    boundary : {"free", "zero", "periodic"}, default "free"
        The values of f beyond the record. "free" estimates them.
    origin : int, optional
        The index of lag 0 in the weights. By default the middle, as with `mode="same"`.
    spacing : float, optional
        The distance between samples, in the units of K. By default 1/n.
    smoothness : float, optional
        s in the variance σ² 2^(−2ls)/lam of the level with 2^l wavelets. By default REML selects
        it.
    lam : float or "gml", default "gml"
        The smoothing parameter. "gml" estimates it by REML.
    variances : array_like, optional
        The variance of each level, coarsest first, instead of `smoothness` and `lam`.
    sigma : float, optional
        The standard deviation of the noise. It must be given together with `variances`.
    solver : {"dense", "iterative"}, optional
        "dense" takes at most 5,000 unknowns, and is the default up to 300 samples. "iterative"
        forms no matrix.

    Returns
    -------
    Deconvolution or ColumnDeconvolutions
        The latter if `y` is a data frame.

    References
    ----------
    Huang and Lu (2001), Example 3.
    """
    records, index = _split_records(y), get_pandas_index(y)
    fixed_lam = parse_lam(lam)
    prior_arguments = {
        "variances": variances,
        "smoothness": smoothness,
        "lam": fixed_lam,
        "sigma": sigma,
    }
    given = [name for name, value in prior_arguments.items() if value is not None]
    require_prior_arguments(
        given, ["smoothness"], ["lam"], ["smoothness", "lam"], ["variances", "sigma"]
    )
    if boundary not in get_args(Boundary):
        raise InputError(f'boundary must be "free", "zero" or "periodic", not {boundary!r}')
    n, taps = len(records[0]), wavelets.get_orthogonal_taps(wavelet)
    weights, origin = compute_kernel_weights(
        kernel, n, origin, spacing, allow_truncation=boundary == "zero"
    )
    blur = Blur(weights, origin, n, boundary)
    basis = wavelets.get_wavelet_basis(
        taps, blur.size, wavelets.choose_levels(blur.size, None, coarsest=1)
    )
    priors = _create_candidate_priors(basis, blur, smoothness, variances)
    name = getattr(wavelet, "name", wavelet)
    sigma = None if sigma is None else float(parse_positive_number(sigma, "sigma"))
    alpha = fixed_lam if sigma is None else sigma**2
    alpha = None if alpha is None else float(alpha)
    results = tuple(
        _deconvolve_record(record, blur, basis, priors, alpha, sigma, solver, name, index)
        for record in records
    )
    return ColumnDeconvolutions(results) if is_data_frame(y) else results[0]


def _deconvolve_record(
    y: Array,
    blur: Blur,
    basis: WaveletBasis,
    priors: dict[float | None, Array],
    alpha: float | None,
    sigma: float | None,
    solver: str | None,
    wavelet_name: str,
    index: PandasIndex | None,
) -> Deconvolution:
    """Solve for one record. `alpha` and `sigma` are estimated if they are None."""
    solver_name = _select_solver(solver, blur)
    candidate_laws, is_lam_estimated = (
        tuple(priors.values()) if sigma is None else (),
        alpha is None,
    )
    offset, scale, normalized = _normalize_record(y, blur)
    data = blur, basis, normalized

    problem = DirectDeconvolver(*data) if solver_name == "dense" else IterativeDeconvolver(*data)
    try:
        s, alpha, df, f = estimate_signal(problem, priors, alpha)
    except ConvergenceError:
        if solver or blur.size > MAX_DENSE_SIZE:
            raise
        solver_name, (s, alpha, df, f) = (
            "dense",
            estimate_signal(DirectDeconvolver(*data), priors, alpha),
        )
    prior = priors[s]
    if sigma is None:
        sigma = float(
            scale
            * np.sqrt(
                sum(problem.compute_sums_of_squares(f, prior, alpha)) / problem.contrast_count
            )
        )
    df += blur.n - problem.contrast_count
    signal = offset + scale * f
    return Deconvolution(
        y,
        signal,
        blur,
        basis,
        prior,
        alpha,
        s,
        sigma,
        df,
        wavelet_name,
        solver_name,
        index,
        candidate_laws,
        is_lam_estimated,
    )


def _normalize_record(y: Array, blur: Blur) -> tuple[float, float, Array]:
    """Return the constant signal nearest to `y`, the residual's scale, and the scaled residual."""
    offset = blur.fit_constant(y)
    residual = y if blur.constant_image is None else y - offset * blur.constant_image
    scale = np.abs(residual).max() or 1.0
    return offset, scale, residual / scale


def _split_records(table: object) -> list[Array]:
    """Return a validated copy of each column of a data frame, or of a single record."""
    y = to_float64(parse_numbers(table, "y"), "y")
    if y.ndim > 1 + is_data_frame(table) or y.size > MAX_SAMPLES:
        raise InputError(
            f"y must be one column, or a data frame, of {MAX_SAMPLES:,} values at most, "
            f"but has shape {y.shape}"
        )
    normalize_signals(y, 0)
    return [record.copy() for record in y.reshape(len(y), -1).T]


def _select_solver(name: str | None, blur: Blur) -> str:
    if name not in (None, "dense", "iterative"):
        raise InputError(f'solver must be "dense" or "iterative", not {name!r}')
    if name == "dense":
        _require_dense(blur, "the dense solver")
    return name or ("dense" if blur.n <= MAX_DEFAULT_DENSE_LENGTH else "iterative")


def _create_candidate_priors(
    basis: WaveletBasis, blur: Blur, smoothness: ExactReal | None, variances: ArrayLike | None
) -> dict[float | None, Array]:
    """Map each candidate smoothness to the relative variance of each level."""
    if variances is not None:
        return {
            None: to_float64(
                parse_level_variances(variances, basis.levels, zero=False), "variances"
            )
        }
    if smoothness is not None:
        candidates = [float(parse_smoothness(smoothness))]
    else:
        # The wavelet's regularity limits the smoothness that a prior can express. A steep prior
        # would also amplify low-frequency noise if the kernel removes those frequencies.
        removes_mean = abs(blur.kernel.sum()) < 0.01 * blur.gain
        candidates = [
            s
            for s in _SMOOTHNESS_CANDIDATES
            if s <= min(len(basis.taps) / 4, 1 if removes_mean else 3)
        ]
    return {
        s: wavelets.compute_sobolev_variances(blur.n, basis.levels, s).astype(float)
        for s in candidates
    }


def _require_dense(blur: Blur, operation: str) -> None:
    if blur.size > MAX_DENSE_SIZE:
        raise InputError(
            f"a dense matrix is required for {operation}, so the signal may have "
            f"{MAX_DENSE_SIZE:,} values at most, not {blur.size:,}"
        )
