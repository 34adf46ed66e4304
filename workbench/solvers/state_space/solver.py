"""The linear-time solver, which represents f as the first entry of a Markov state."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import compute_extent
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.kernels.state_space import get_state_space
from workbench.numeric.criteria import Profile
from workbench.solvers.protocol import ModelSpec, NotMarkovError, Posterior
from workbench.solvers.state_space.binning import Bins
from workbench.solvers.state_space.chain import Chain, SmootherPass, require_chain_size
from workbench.solvers.state_space.layout import SiteLayout, build_circle, build_layout
from workbench.solvers.state_space.likelihood_filter import RADIX, FilterSums
from workbench.solvers.state_space.solution import MarkovPosterior
from workbench.solvers.validation import require_identifiable, require_scale

MAX_STATE_SIZE = 12  # the loops are unrolled, so their length is cubic in the state size
_GAP_SAMPLE_SIZE = 256
_FIRST_CURVE = np.zeros(1, int)
_BIN_SIZE = 8
_MIN_SKETCH_SITES = 8000


class MarkovSolver:
    """The `Solver` for a differential penalty. y may have one column per curve.

    `PartialSolver` adds covariates.
    """

    name, is_resolved = "linear", True

    def __init__(
        self, problem: ModelSpec, arithmetic: Arithmetic, is_perturbed: bool = False
    ) -> None:
        if problem.penalty is None:
            raise NotMarkovError("a space without a differential penalty needs the dense solver")
        self.problem, self.arithmetic, self.is_perturbed = problem, arithmetic, is_perturbed
        self.system = system = get_state_space(problem.penalty, problem.params)
        self.period = None if problem.period is None else arithmetic.to_number(problem.period)
        if (size := compute_state_size(problem)) > MAX_STATE_SIZE:
            raise NotMarkovError("a penalty of this order needs the dense solver")
        if arithmetic.is_exact and not (system.is_polynomial and self.period is None):
            raise NotMarkovError(
                "exact fits, except non-periodic ones with D^m, need the dense solver"
            )
        if self.period is not None and not system.is_constant:
            raise NotMarkovError("periodic fits with variable coefficients need the dense solver")

        require_chain_size(len(problem.y), size, arithmetic)
        require_identifiable(problem)

        self.length = (
            compute_extent(problem.observations) if self.period is None else float(self.period)
        )
        require_scale(self.length, system.order)
        # Scaling by a power of two is exact; the factor 0.7 changes every rounding.
        unit = math.ldexp(0.7 if is_perturbed else 1.0, -math.frexp(self.length)[1])
        self.unit = arithmetic.to_number(unit)
        self.gain = system.compute_gain(self.unit, arithmetic)
        self._log_gain = math.log(self.gain)
        self.circle = build_circle(problem, arithmetic)
        layout, self._layout_logdet = build_layout(
            problem, system.order, self.unit, self.circle, arithmetic
        )
        self.ties = Bins.from_ties(layout, arithmetic) if problem.covariates is None else None
        self.layout = layout if self.ties is None else self.ties.means
        # Each curve's sum of squares about the means of its ties, or of the bins of a sketch.
        self.within_squares = None if self.ties is None else self.ties.within_squares
        self.chain = self.build_chain(self.layout)
        self.nullity, self._min_response = system.order, 0.0
        if self.period is not None:
            self.nullity, self._min_response = system.analyse_harmonics(self.period, arithmetic)
        # The periodic constraints are not data: their likelihood is a power of θ, to be removed.
        self._theta_power = 0 if self.period is None else -self.nullity
        self._max_log_eigenvalue = self._estimate_max_log_eigenvalue()
        self._min_log_eigenvalue: float | None = None
        # In this case float64 loses no digits for any data, which the tests verify.
        self.is_stable = self.chain.shape.is_plain and system.is_polynomial and system.order <= 2

    def build_chain(self, layout: SiteLayout, extra_sites: Array | None = None) -> Chain:
        return Chain(
            layout,
            self.system,
            self.unit,
            self.circle,
            self.arithmetic,
            self.is_perturbed,
            extra_sites,
        )

    def build_sketch(self) -> MarkovSolver | None:
        """For many point values, return a faster solver for their means in bins of `_BIN_SIZE`.

        Its profile approximates this solver's wherever the fit is smooth within a bin.
        """
        layout = self.layout
        if (
            len(layout.x) < _MIN_SKETCH_SITES
            or layout.rows is not None
            or not self.arithmetic.is_float64
        ):
            return None
        if self.problem.y.ndim > 1:
            return None
        gaps = self._gap_sample
        # The width is limited so that no bin mean falls inside a gap in the data.
        max_width = 5 * _BIN_SIZE * gaps[len(gaps) // 3]
        bins = Bins.from_layout(layout, _BIN_SIZE, max_width, self.arithmetic)
        return None if 3 * len(bins.counts) > len(layout.x) else self._build_binned_solver(bins)

    def _build_binned_solver(self, bins: Bins) -> Self:
        sketch = copy(self)
        sketch.layout, sketch._min_log_eigenvalue = bins.means, None
        sketch.within_squares = bins.within_squares + (
            0 if self.within_squares is None else self.within_squares
        )
        sketch.chain = self.build_chain(sketch.layout)
        return sketch

    def compute_span(self) -> tuple[float, float]:
        if self._min_log_eigenvalue is None:
            gaps = (self.chain.x[1:] - self.chain.x[:-1]).astype(float, copy=False)
            shortest = gaps[gaps.argmin()] or gaps.min(where=gaps > 0, initial=self.length)
            self._min_log_eigenvalue = self._estimate_log_eigenvalue(shortest, np.min)
        return self._min_log_eigenvalue, self._max_log_eigenvalue

    def compute_typical_span(self) -> tuple[float, float]:
        """Return `compute_span`, omitting for large n the eigenvalues of the closest points."""
        if len(self.chain.x) <= _GAP_SAMPLE_SIZE:
            return self.compute_span()
        gaps = self._gap_sample
        gaps = gaps[gaps > 0]
        if len(gaps) < _GAP_SAMPLE_SIZE // 8:
            return self.compute_span()
        lower = self._estimate_log_eigenvalue(gaps[len(gaps) // 3], np.mean)
        return lower, self._max_log_eigenvalue

    @property
    def _gap_sample(self) -> Array:
        """A sorted sample of the gaps between sites."""
        x = self.chain.x
        stride = len(x) // _GAP_SAMPLE_SIZE | 1
        return np.sort((x[1::stride] - x[:-1:stride]).astype(float))

    def _estimate_log_eigenvalue(self, gap: float, statistic: Callable[[Array], float]) -> float:
        """Return the log eigenvalue of the alternating vector on points `gap` apart."""
        m, step = self.system.order, float(gap) * float(self.unit)
        noise = math.log(self._summarise_weights(statistic) * self.chain.dynamics.intensity[0])
        return noise + self._log_gain + (2 * m - 1) * math.log(step / math.pi)

    def _estimate_max_log_eigenvalue(self) -> float:
        """Return an upper estimate of the log eigenvalue of the smoothest penalised function."""
        m, unit = self.system.order, float(self.unit)
        min_response = (
            self._min_response / unit**m or (math.pi * (m + 1) / 2 / (self.length * unit)) ** m
        )
        noise = math.log(
            self._summarise_weights(np.mean) * len(self.layout.x) / (self.length * unit)
        )
        noise += math.log(self.chain.dynamics.intensity[1])
        return noise + self._log_gain - 2 * math.log(min_response)

    @property
    def typical_weight(self) -> float:
        return self._summarise_weights(np.mean)

    def _summarise_weights(self, statistic: Callable[[Array], float]) -> float:
        """Return `statistic` of the weights, each times the squared norm of its functional."""
        layout = self.layout
        if layout.weight is None:
            return 1.0
        weight = layout.weight.astype(float, copy=False)
        if layout.rows is None:
            return float(statistic(weight))
        rows = layout.rows.astype(float)
        if layout.slots == (False,):
            rows = rows[:, 1:]
        elif layout.slots:  # a slot holds f times a length
            lengths = np.gradient(layout.x.astype(float)) * 2 * float(self.unit)
            rows[:, : len(layout.slots)] *= lengths[:, None]
        weight = weight * (rows**2).sum(axis=1)
        return float(statistic(weight[weight > 0])) if weight.any() else 1.0

    def compute_profile(self, alpha: Array, slopes: bool, curves: Array | None = None) -> Profile:
        """With `curves`, `alpha` has one row per curve."""
        thetas = self.gain / alpha
        if curves is None:
            sums = FilterSums(*self.chain.run_sweep(thetas[None], _FIRST_CURVE, slopes)[:, 0])
        else:
            sums = FilterSums(*self.chain.run_sweep(thetas, curves, slopes))
        quadratic = sums.quadratic
        if self.within_squares is not None:
            quadratic = quadratic + self.within_squares[0 if curves is None else curves[:, None]]
        if slopes:
            df = sums.logdet_slope + (self.nullity + self._theta_power)
            return Profile(None, quadratic, df, quadratic + sums.quadratic_slope)
        log = self.arithmetic.compute_log
        logdet = log(sums.mantissa) + sums.exponent * log(self.arithmetic.to_number(RADIX))
        return Profile(
            logdet + self._theta_power * log(thetas) if self._theta_power else logdet, quadratic
        )

    def compute_log_volume(self) -> Number:
        # Without process noise and correlated errors, the determinant is that of T'T.
        problem, unweighted = self.problem, self
        if problem.noise is not None or problem.weights is not None:
            unweighted = type(self)(replace(problem, noise=None, weights=None), self.arithmetic)
        alpha = self.arithmetic.to_array([math.exp(unweighted._max_log_eigenvalue + 30)])
        volume = (
            float(unweighted.compute_profile(alpha, False).logdet[0])
            - unweighted._layout_logdet
            + self._layout_logdet
        )
        weights = 1 if problem.weights is None else problem.weights.astype(float)
        return volume + np.log(weights).sum()

    def compute_posterior(self, alpha: Number | Array) -> Posterior:
        alphas = alpha if isinstance(alpha, np.ndarray) else [alpha]
        thetas = [self._convert_to_theta(a) for a in alphas]
        self.is_stable = (
            self.is_stable and max(thetas) < 1e200
        )  # far from 1/`SiteArrays.min_weight`
        posterior = MarkovPosterior(self, np.array(thetas))
        self._require_rank(posterior.smoother)
        return posterior

    def _convert_to_theta(self, alpha: Number) -> Number:
        """Return θ. For α = 0 or ∞, return a θ that reaches the limit to working precision."""
        if 0 < alpha < math.inf:
            return self.gain / alpha
        if alpha and self.period is None and self.system.is_polynomial:
            return self.gain * 0
        if self.arithmetic.is_exact:
            raise NotMarkovError("this limit of lam in exact arithmetic needs the dense solver")
        margin = (self.arithmetic.bits + 4) * math.log(2)
        log_alpha = self._max_log_eigenvalue + margin if alpha else self.compute_span()[0] - margin
        return self.arithmetic.compute_exp(self.arithmetic.to_number(self._log_gain - log_alpha))

    @property
    def _smooth_theta(self) -> Number:
        """A θ at which the process noise does not mask the fixed effects."""
        return self.arithmetic.to_number(math.exp(self._log_gain - self._max_log_eigenvalue))

    def _require_rank(self, smoother: SmootherPass) -> None:
        """The null space is determined if and only if the last posterior is proper."""
        if self.layout.rows is None and self.system.is_polynomial:  # see `require_identifiable`
            return
        thetas = np.full_like(smoother.thetas, self._smooth_theta)
        if self._is_improper(smoother) and self._is_improper(
            SmootherPass(smoother.chain, thetas, False)
        ):
            raise InputError(
                "the observations do not determine the penalty's null space: there are too "
                "few distinct x, or some function in it vanishes at all of them"
            )

    def _is_improper(self, smoother: SmootherPass) -> bool:
        """Return whether the information on some state entry is within rounding error of zero."""
        shape = self.chain.shape
        rate = max(self.chain.dynamics.rate, math.pi)
        column_squares = (
            np.tile(rate ** -np.arange(shape.order, dtype=float), 1 + shape.is_periodic) ** 2
        )
        # At the last site, a decaying mode has its most information and a growing one its least.
        column_squares *= self._summarise_weights(np.min) * 1e-3**shape.order
        pivots = smoother.last_state.weights[len(shape.slots) :]
        return bool(find_negligible_pivots(pivots, column_squares).any())


def compute_state_size(problem: ModelSpec) -> int:
    """Return the state size without slots. A periodic state also holds the state at the cut."""
    assert problem.penalty is not None
    return problem.penalty.operator.order * (1 if problem.period is None else 2)


def find_negligible_pivots(pivots: Array | Sequence[object], column_squares: Array) -> Array:
    """Return a mask of the pivots that are rounding error relative to `column_squares`."""
    return np.array(pivots, dtype=float) <= np.maximum(1e-22 * column_squares, 1e-200)
