"""The error of a deconvolution, averaged over the posterior of α and of the smoothness."""

from collections.abc import Iterator, Sequence

import numpy as np

from workbench.core.inputs import Array
from workbench.numeric.averaging import Moments, compute_quadrature
from workbench.solvers.spectral.deconvolution import DirectDeconvolver
from workbench.solvers.spectral.spectrum import Spectrum

_GRID_STEP, _GRID_MARGIN = 0.25, 12.0  # in log α
_MIN_PRIOR_WEIGHT = 0.01


def generate_posterior_nodes(
    solver: DirectDeconvolver, priors: Sequence[Array], alpha: float | None
) -> Iterator[tuple[float, Moments]]:
    """Yield the weight and the moments of f at each quadrature node.

    Each of `priors` holds the relative variance of each level. `alpha` is None if it is estimated.
    """
    spectra = [solver.compute_spectrum(prior) for prior in priors]
    optima = [
        spectrum.minimize_criterion() if alpha is None else spectrum.evaluate_criterion(alpha)
        for spectrum in spectra
    ]
    deviances = np.array(optima)[:, 0]
    prior_weights = np.exp((deviances.min() - deviances) / 2)
    prior_weights[prior_weights < _MIN_PRIOR_WEIGHT] = 0
    prior_weights /= prior_weights.sum()
    for index in np.flatnonzero(prior_weights).tolist():
        prior, spectrum, best_alpha = priors[index], spectra[index], optima[index][1]
        is_fixed = alpha is not None or not (spectrum.eigenvalues.any() and spectrum.squares.any())
        nodes = [(1.0, best_alpha)] if is_fixed else _compute_alpha_nodes(spectrum, best_alpha)
        for weight, node in nodes:
            variance = spectrum.estimate_variance(node) * solver.compute_error_variance(prior, node)
            yield prior_weights[index] * weight, Moments(solver.solve_signal(prior, node), variance)


def _compute_alpha_nodes(spectrum: Spectrum, best_alpha: float) -> list[tuple[float, float]]:
    eigenvalues = spectrum.eigenvalues
    lower = min(best_alpha, eigenvalues[eigenvalues > 0].min())
    log_alphas = np.arange(
        np.log(lower) - _GRID_MARGIN, np.log(eigenvalues.max()) + _GRID_MARGIN, _GRID_STEP
    )
    alphas = np.exp(log_alphas)
    deviance, df = np.array(
        [(spectrum.evaluate_criterion(alpha)[0], spectrum.compute_df(alpha)) for alpha in alphas]
    ).T
    indices, weights = compute_quadrature(log_alphas, deviance, df, spectrum.counts.sum())
    return list(zip(weights, alphas[indices], strict=True))
