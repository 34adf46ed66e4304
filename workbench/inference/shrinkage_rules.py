"""The wavelet shrinkage rules, with the estimation of their parameters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from numpy.typing import ArrayLike

from workbench.core.arithmetic import EXACT, FLOAT64, Arithmetic
from workbench.core.inputs import Array
from workbench.core.signal_validation import (
    parse_level_variances,
    parse_positive_number,
    parse_smoothness,
)
from workbench.core.types import ExactReal, Number
from workbench.inference.noise_floor import increase_alpha
from workbench.inference.padding import remove_padding
from workbench.inference.quantization import detect_quantization
from workbench.numeric import wavelet_transform as wavelets
from workbench.numeric.wavelet_transform import WaveletBasis
from workbench.solvers.spectral.shrinkage import (
    ThresholdSearch,
    estimate_level_variances,
    replace_with_residuals,
    select_blupwave_constant,
)
from workbench.solvers.spectral.spectrum import Spectrum


def choose_level_count(n: int, levels: int | None) -> int:
    return wavelets.choose_levels(n, levels, coarsest=min(max(n // 4, 2), 1.5 * np.log2(n)))


def _create_segment_basis(basis: WaveletBasis, sample_count: int) -> WaveletBasis:
    return wavelets.get_wavelet_basis(
        basis.taps, sample_count, choose_level_count(sample_count, None)
    )


def _select_constant(rows: Array, details: Array, basis: WaveletBasis) -> tuple[Array, Array]:
    """Return c and σ for each row. Both exclude padding and are corrected for rounding."""
    c, sigma = select_blupwave_constant(rows, details)
    for index, samples in remove_padding(rows):
        segment_basis = _create_segment_basis(basis, len(samples))
        segment_details = segment_basis.analyse(samples[None])[:, segment_basis.sizes[0] :]
        (c[index],), (sigma[index],) = select_blupwave_constant(samples[None], segment_details)
    for index, quantization in detect_quantization(rows):
        corrected = quantization.correct_sigma(sigma[index], details[index, -basis.sizes[-1] :])
        if quantization.is_coarse or corrected > sigma[index]:
            # The noise varies along a rounded signal, and is step/2 midway between two multiples.
            peak_sigma = np.array([max(corrected, quantization.step / 2)])
            c[index], sigma[index] = (
                ThresholdSearch(details[[index]]).minimize_risk(peak_sigma)[0],
                corrected,
            )
    return c, sigma


def apply_blupwave_rule(
    rows: Array,
    scale: Array,
    bases: tuple[WaveletBasis, ...],
    given_c: ExactReal | None,
    sigma: ExactReal | None,
) -> tuple[Array, dict[str, Array]]:
    """Return the residuals of the BLUPWAVE rule, and its estimates by attribute name."""
    sigma = None if sigma is None else float(parse_positive_number(sigma, "sigma"))
    threshold = (
        None if given_c is None else float(parse_positive_number(given_c, "c", zero=True)) ** 0.5
    )
    coefficients = bases[0].analyse(rows)
    details, noise = coefficients[:, bases[0].sizes[0] :], None
    if threshold is not None:
        c = _divide_by_scale(threshold, scale) ** 2
    elif sigma is not None:
        c = ThresholdSearch(details).minimize_risk(_divide_by_scale(sigma, scale))
    else:
        c, noise = _select_constant(rows, details, bases[0])
    residual_df = replace_with_residuals(coefficients, bases[0].sizes[0], c)
    if noise is None:
        rss = np.vecdot(coefficients, coefficients)
        noise = np.sqrt(
            np.divide(rss, residual_df, out=np.where(rss > 0, np.nan, 0), where=residual_df > 0)
        )
    removed = bases[0].synthesise(coefficients)
    for basis in bases[1:]:
        coefficients = basis.analyse(rows)
        residual_df += replace_with_residuals(coefficients, basis.sizes[0], c)
        removed += basis.synthesise(coefficients)
    removed *= scale[:, None] / len(bases)
    return removed, {
        "df": rows.shape[1] - residual_df / len(bases),
        "sigma": noise * scale if sigma is None else np.full(len(c), sigma),
        "threshold": np.sqrt(c) * scale if threshold is None else np.full(len(c), threshold),
    }


def _divide_by_scale(size: float, scale: Array) -> Array:
    """Return `size`/`scale`, clipped so that its square does not overflow."""
    with np.errstate(over="ignore"):
        return np.minimum(size / scale, 1e100)


@dataclass(frozen=True)
class LinearRulePrior:
    """The parameters of the linear rule that the caller fixed; the others are None."""

    variances: ArrayLike | None
    smoothness: ExactReal | None
    lam: ExactReal | None
    sigma: ExactReal | None

    def estimate_parameters(
        self, squares: Array, scale: Array, rows: Array, basis: WaveletBasis, arithmetic: Arithmetic
    ) -> dict[str, Array]:
        """Estimate each signal's parameters from its levels' sums of squares, in units of `scale`.

        `rows` holds the signals in float64, in the same units.
        """
        corrections = _estimate_corrected_noise(rows, basis)
        per_signal = [
            self._estimate_signal_parameters(
                squares[index], scale[index], row, corrections.get(index), basis, arithmetic
            )
            for index, row in enumerate(rows)
        ]
        signal, noise, lam = (np.array(column) for column in zip(*per_signal, strict=True))
        total = signal + noise[:, None]
        factors = signal / np.where(total > 0, total, 1)
        with np.errstate(over="ignore"):
            variances = signal * scale[:, None] * scale[:, None]
        estimates = {"factors": factors, "variances": variances}
        estimates["sigma"] = np.sqrt(noise.astype(float)) * scale.astype(float)
        return estimates if self.smoothness is None else estimates | {"lam": lam}

    def _estimate_signal_parameters(
        self,
        squares: Array,
        scale: Number,
        row: Array,
        correction: _NoiseCorrection | None,
        basis: WaveletBasis,
        arithmetic: Arithmetic,
    ) -> tuple[Array, Number, Number | None]:
        """Return the variance of each level, σ², and `lam` if there is a `smoothness`."""

        def convert_values(values: Array) -> Array:
            return arithmetic.to_public(arithmetic.to_array(values))

        def convert_number(value: ExactReal) -> Number:
            return arithmetic.to_public(arithmetic.to_array([value]))[0]

        counts = basis.sizes[1:].astype(squares.dtype)
        noise = None
        if correction is not None:
            counts = counts * convert_number(correction.data_fraction)
            noise = convert_number(correction.variance)
        if self.smoothness is not None:
            smoothness = parse_smoothness(self.smoothness)
            relative_variances = convert_values(
                wavelets.compute_sobolev_variances(basis.n, basis.levels, smoothness)
            )
            lam = self.lam
            if lam is None:
                spectrum = Spectrum(
                    *(v.astype(float) for v in (relative_variances, counts, squares))
                )
                lam = _select_lam(spectrum, row, None if noise is None else float(noise))
            lam = convert_number(lam)
            if noise is None:
                noise = Spectrum(relative_variances, counts, squares).estimate_variance(lam)
            return noise * relative_variances / lam, noise, lam
        if self.sigma is not None:
            noise = (convert_number(parse_positive_number(self.sigma, "sigma")) / scale) ** 2
        if self.variances is None:
            return *estimate_level_variances(squares, counts, noise), None
        return (
            convert_values(parse_level_variances(self.variances, basis.levels)) / scale / scale,
            noise,
            None,
        )


class _NoiseCorrection(NamedTuple):
    """σ² of a padded or rounded signal, and the fraction of its samples that are not padding."""

    variance: float
    data_fraction: float


def _estimate_corrected_noise(rows: Array, basis: WaveletBasis) -> dict[int, _NoiseCorrection]:
    """Return a correction for the index of each row that is padded or coarsely rounded."""
    corrections = {}
    for index, samples in remove_padding(rows):
        segment_basis = _create_segment_basis(basis, len(samples))
        squares = _sum_level_squares(segment_basis.analyse(samples[None]), segment_basis)[0]
        variance = estimate_level_variances(squares, segment_basis.sizes[1:])[1]
        corrections[index] = _NoiseCorrection(variance, len(samples) / basis.n)
    for index, quantization in detect_quantization(rows):
        if quantization.is_coarse:
            sigma = quantization.correct_sigma(0, basis.analyse(rows[index])[-basis.sizes[-1] :])
            corrections[index] = _NoiseCorrection(sigma**2, quantization.data_fraction)
    return corrections


def _sum_level_squares(coefficients: Array, basis: WaveletBasis) -> Array:
    return np.add.reduceat(coefficients**2, np.cumsum(basis.sizes[:-1]), axis=1)


def _select_lam(spectrum: Spectrum, row: Array, noise_variance: float | None) -> float:
    """Return REML's `lam` for one signal, at `noise_variance` unless that is None."""
    if noise_variance:
        return spectrum.select_alpha(noise_variance)
    lam = spectrum.minimize_criterion()[1]
    if spectrum.compute_df(lam) > spectrum.counts.sum() - 1:
        return increase_alpha(spectrum.compute_profile, lam, row, row)
    return lam


def apply_linear_rule(
    rows: Array, scale: Array, bases: tuple[WaveletBasis, ...], prior: LinearRulePrior
) -> tuple[Array, dict[str, Array]]:
    """Return the residuals of the linear rule, and its estimates by attribute name."""
    coefficients = bases[0].analyse(rows)
    squares = _sum_level_squares(coefficients, bases[0])
    estimates = prior.estimate_parameters(squares, scale, rows, bases[0], FLOAT64)
    factors = np.insert(estimates["factors"], 0, 1, axis=1)
    removed = sum(
        basis.synthesise(
            basis.spread(1 - factors) * (basis.analyse(rows) if shift else coefficients)
        )
        for shift, basis in enumerate(bases)
    )
    df = factors @ np.mean([basis.sizes for basis in bases], axis=0)
    return removed * (scale[:, None] / len(bases)), estimates | {"df": df}


def apply_exact_linear_rule(
    rows: Array, basis: WaveletBasis, prior: LinearRulePrior
) -> tuple[Array, dict[str, Array]]:
    """Like `apply_linear_rule`, in rational arithmetic for the Haar basis."""
    parts = np.stack(wavelets.compute_haar_projections(rows, basis.levels)[1:], axis=1)
    squares, scale = (parts**2).sum(axis=2), np.ones(len(rows), object)
    estimates = prior.estimate_parameters(squares, scale, rows.astype(float), basis, EXACT)
    fixed_count, *counts = basis.sizes.tolist()
    removed = ((1 - estimates["factors"])[..., None] * parts).sum(axis=1)
    return removed, estimates | {
        "df": fixed_count + estimates["factors"] @ np.array(counts, object)
    }
