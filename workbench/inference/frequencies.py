"""Candidate frequencies for a cycle, from the residuals of pilot fits that have none.

The periodogram of R⁻¹r is the score test for adding a sinusoid to the pilot model, so it allows for
that model's trend, covariates, weights, noise and functionals.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from workbench.core.errors import ConvergenceError, InputError
from workbench.core.functionals import (
    Functional,
    PointEvaluation,
    compute_locations,
    get_evaluation_points,
    get_location_columns,
)
from workbench.core.inputs import Array, to_float64
from workbench.core.noise import AR1
from workbench.inference.precision import PrecisionController
from workbench.inference.smoothing import SmoothingCriterion
from workbench.inference.whitening import build_whitener
from workbench.numeric.periodogram import FunctionalPeriodogram, SampledTerm
from workbench.solvers.protocol import ModelSpec

_PILOT_RHO = 0.5  # between neighbouring rows, if rho is unknown


def detect_frequencies(pilot: ModelSpec, gap: float) -> Array:
    """Return angular frequencies at and beside the peaks of the periodogram.

    `pilot` has values for its penalty's parameters, and `gap` is the median spacing of x.
    """
    x, observations = compute_locations(pilot.observations), pilot.observations
    if isinstance(noise := pilot.noise, AR1) and noise.rho is None:
        rho = _PILOT_RHO ** (1 / gap) if noise.continuous else _PILOT_RHO
        pilot = replace(pilot, noise=replace(noise, rho=rho))
    max_weight = 1.0 if pilot.weights is None else to_float64(pilot.weights, "weights").max()
    whitener, draw = build_whitener(pilot, max_weight).matrix, None
    if pilot.noise is not None or get_evaluation_points(observations) is None:
        draw = whitener.T @ np.random.default_rng(0).normal(size=len(x))
    periodogram = FunctionalPeriodogram(x, gap, _build_samples(observations), draw)
    series = [whitener.T @ (whitener @ residuals) for residuals in _compute_residuals(pilot, x)]
    frequencies = periodogram.find_peaks(series)[:, None] + np.array([-2, 0, 2]) / np.ptp(x)
    return frequencies.ravel()


def _compute_residuals(pilot: ModelSpec, x: Array) -> list[Array]:
    """Return residuals at λ = ∞, at GML's λ and between, to remove a trend but not the cycle."""
    y, series = to_float64(pilot.y, "y"), []
    with suppress(InputError, ConvergenceError):  # the pilot's parameter values may be invalid
        controller = PrecisionController(pilot, None, None, float(abs(y).max()))
        gml_t = float(controller.search_log_alpha(SmoothingCriterion("gml"))[0][0])
        with controller.current_arithmetic.use_precision():
            solver = controller.current_solver
            lowest, highest = solver.compute_typical_span()
            gml_t = max(gml_t, lowest)
            log_alphas = [math.inf, (gml_t + highest) / 2, gml_t] if gml_t < highest else [math.inf]
            for alpha in map(math.exp, log_alphas):
                alpha = solver.arithmetic.to_number(alpha) if alpha < math.inf else alpha
                series.append(y - solver.compute_posterior(alpha).fitted.astype(float))
    series = [residuals for residuals in series if np.isfinite(residuals).all()]
    return series or [y - np.polynomial.Polynomial.fit(x, y, 2)(x)]


def _build_samples(observations: Functional) -> list[SampledTerm]:
    """An integral with a weight is approximated by a value at its centre."""
    samples = []
    for term in observations.terms:
        rows, scale = term.rows, to_float64(term.scale, "scale")
        positions = [to_float64(column, "x") for column in get_location_columns(term)]
        if isinstance(term, PointEvaluation):
            samples.append(SampledTerm(rows, scale, positions[0], term.order))
        elif term.weight is None and positions and (positions[0] != positions[1]).all():
            lower, upper = positions
            scale = scale / (upper - lower) if term.is_mean else scale
            samples += [SampledTerm(rows, scale, upper, -1), SampledTerm(rows, -scale, lower, -1)]
        elif positions:
            samples.append(SampledTerm(rows, scale, np.mean(positions, axis=0), 0))
    return samples
