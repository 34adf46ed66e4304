"""Selects the smoothness and α of a deconvolution by REML."""

from collections.abc import Callable
from functools import partial

from workbench.core.inputs import Array
from workbench.inference.noise_floor import increase_alpha
from workbench.solvers.spectral.deconvolution import DirectDeconvolver, IterativeDeconvolver

MAX_DEFAULT_DENSE_LENGTH = 300


def estimate_signal(
    solver: DirectDeconvolver | IterativeDeconvolver,
    priors: dict[float | None, Array],
    given_alpha: float | None,
) -> tuple[float | None, float, float, Array]:
    """Return REML's smoothness and α, the df of the wavelet coefficients, and the BLUP.

    `priors` maps each candidate smoothness to the relative variance of each level.
    """
    # A short record has too few frequencies for Whittle's likelihood, whichever the solver.
    is_short = (
        isinstance(solver, IterativeDeconvolver) and solver.blur.n <= MAX_DEFAULT_DENSE_LENGTH
    )
    likelihood = DirectDeconvolver(solver.blur, solver.basis, solver.y) if is_short else solver
    candidates = {}
    for s, prior in priors.items():
        spectrum = likelihood.compute_spectrum(prior)
        score, alpha = (
            spectrum.minimize_criterion()
            if given_alpha is None
            else spectrum.evaluate_criterion(given_alpha)
        )
        candidates[s] = score, alpha, spectrum
    s = min(candidates, key=lambda s: candidates[s][:2])
    _, alpha, spectrum = candidates[s]
    f = solver.solve_signal(priors[s], alpha)
    compute_profile: Callable[[float], tuple[float, float]] = spectrum.compute_profile
    compute_df: Callable[[float], float] = spectrum.compute_df
    if isinstance(likelihood, IterativeDeconvolver):
        if (given_alpha is None or len(priors) > 1) and likelihood.has_likelihood_mismatch(
            f, priors[s], alpha
        ):
            optima = {
                s: likelihood.minimize_exact_criterion(prior, given_alpha, f)
                for s, prior in priors.items()
            }
            s = min(optima, key=optima.__getitem__)
            alpha = optima[s][1]
            f = solver.solve_signal(priors[s], alpha)
            compute_profile = likelihood.create_profile(priors[s], f)
        compute_df = partial(likelihood.compute_df, priors[s])
    if given_alpha is None and compute_df(alpha) > solver.contrast_count - 1:
        increased = increase_alpha(compute_profile, alpha, solver.y, f[solver.blur.record_slice])
        if increased != alpha:
            alpha, f = increased, solver.solve_signal(priors[s], increased)
    return s, alpha, compute_df(alpha), f
