"""Parameters of the penalty and of the noise, by the marginal likelihood.

That is the likelihood of orthonormal contrasts Q₂'y. The restricted likelihood differs from it by
log|T'T|, which depends on the basis of the null space and so cannot be compared as that moves.
"""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np
import sympy
lazy from scipy.optimize import brentq

from workbench.core.errors import ConvergenceError, InputError
from workbench.core.inputs import Array
from workbench.core.noise import AR1
from workbench.inference import quantiles
from workbench.inference.parameter_candidates import SearchAxis, build_axes
from workbench.inference.precision import PrecisionController
from workbench.inference.smoothing import SmoothingCriterion
from workbench.numeric.optimization import Minimum, find_local_minimum
from workbench.solvers.protocol import ModelSpec

MAX_UNKNOWNS = 4
_MAX_STARTS = 3
_MAX_DESCENT = 10  # of the deviance, from a minimum of a scan to the local minimum near it
_CONFOUNDING_NOTE = (
    "trend and noise are confounded: these data cannot tell AR(1) errors from a random walk "
    "(rho = 1), so rho and the smoothness of the curve are poorly determined"
)


class ParameterLikelihood:
    """The deviance, −2 log likelihood, of a problem's unknowns, profiled over σ and a free λ."""

    _scans: Mapping[int, tuple[Array, Array]] = frozendict()  # points and deviances, by axis

    def __init__(
        self, problem: ModelSpec, criterion: SmoothingCriterion, solver_name: str | None
    ) -> None:
        self.problem, self.solver_name, self.names = (
            problem,
            solver_name,
            problem.unknown_parameters,
        )
        if len(self.names) > MAX_UNKNOWNS or len(set(self.names)) < len(self.names):
            raise InputError(
                f"at most {MAX_UNKNOWNS} parameters, with different names, can be estimated, not "
                f"{', '.join(self.names)}: give values with params"
            )
        self.criterion = (
            criterion
            if criterion.name == "given"
            else SmoothingCriterion("gml", None, criterion.sigma)
        )
        if criterion.name == "given" and criterion.value == 0:
            raise InputError(f"with lam=0 there is no likelihood to estimate {self.names[0]} from")
        self.scale = float(np.abs(problem.y.astype(float)).max())
        self.axes: list[SearchAxis] = build_axes(problem)
        self.notes: list[str] = []
        self._failure: Exception | None = None
        self._nullity = len(problem.y)

    def build_problem(self, point: Array) -> ModelSpec:
        """Return the problem with its unknowns set from `point`, their coordinates on the axes."""
        values = {
            axis.name: axis.compute_value(u) for axis, u in zip(self.axes, point, strict=True)
        }
        noise = self.problem.noise
        if self.problem.has_unknown_rho:
            noise = replace(cast("AR1", noise), rho=values.pop("rho"))
        exact_values = {name: sympy.Rational(value) for name, value in values.items()}
        return replace(self.problem, noise=noise, params={**self.problem.params, **exact_values})

    def __call__(self, point: Array) -> float:
        """Return the deviance at `point`, or ∞ where the model is invalid."""
        try:
            controller = PrecisionController(
                self.build_problem(point), self.solver_name, None, self.scale
            )
            min_score = controller.search_log_alpha(self.criterion)[1][0]
            with controller.current_arithmetic.use_precision():
                deviance = min_score - float(controller.current_solver.compute_log_volume())
            # At a harmonic, a periodic null space is larger and there are fewer contrasts.
            if self.problem.period is not None and controller.nullity > self._nullity:
                return math.inf
        except (InputError, ConvergenceError) as error:
            self._failure = error
            return math.inf
        return deviance if math.isfinite(deviance) else math.inf

    def estimate_parameters(self) -> ModelSpec:
        """Scan each axis in turn, then minimise from the lowest local minima of the last scan."""
        point = np.array([axis.start for axis in self.axes])
        self._require_information(point)
        for k in [*range(len(point))] * min(len(point), 2):
            points = np.tile(point, (len(self.axes[k].candidates), 1))
            points[:, k] = self.axes[k].candidates
            deviances = np.array([self(p) for p in points])
            self._scans = {**self._scans, k: (points, deviances)}
            point = points[deviances.argmin()] if deviances.min() < math.inf else point
        if deviances.min() == math.inf:
            raise self._failure or ConvergenceError(f"no value of {self.names[0]} gives a fit")
        for k, axis in enumerate(self.axes):
            scan = self._scans[k][1]
            if (
                axis.signed_axis
                and scan[0]
                <= scan.min() + quantiles.compute_pointwise_quantile(0.95, math.inf) ** 2
            ):
                self.axes[k], self._failure = axis.signed_axis, None
                return self.estimate_parameters()
        starts = _find_local_minima(deviances)[:_MAX_STARTS]
        minima = sorted(
            (self._find_local_minimum(points[i]) for i in starts), key=lambda m: m.value
        )
        self.minimum = minima[0]
        if self.problem.has_unknown_rho:
            self._check_confounding(minima)
        return self.build_problem(self.minimum.x)

    def compute_interval(self, name: str, level: float) -> tuple[float, float]:
        """Return the hull of the values whose profile is within the χ² quantile of its minimum.

        A limit may be a bound of the search. Both are, for a cycle that noise alone could produce.
        """
        k, quantile = (
            self.names.index(name),
            quantiles.compute_pointwise_quantile(level, math.inf) ** 2,
        )
        axis, limits = (
            self.axes[k],
            self._find_crossings(k, self.minimum, self.minimum.value + quantile),
        )
        if k in self._scans:
            points, deviances = self._scans[k]
            minima = [
                i
                for i in _find_local_minima(deviances)
                if not limits[0] <= points[i, k] <= limits[1]
            ]
            # Of isolated peaks the likelihood ratio has an exponential tail, heavier than χ²₁'s.
            margin = -2 * math.log(1 - level) if axis.frequency_count else quantile
            if minima and self._is_false_alarm(k, limits, level):
                limits, minima = list(axis.candidates[[0, -1]]), []
            for i in minima[:_MAX_STARTS]:
                if deviances[i] < deviances.min() + margin + _MAX_DESCENT:
                    local_minimum = self._find_local_minimum(points[i])
                    if local_minimum.value < self.minimum.value + margin:
                        limits += self._find_crossings(
                            k, local_minimum, self.minimum.value + margin
                        )
        low, high = sorted(map(axis.compute_value, (min(limits), max(limits))))
        return low, high

    def _is_false_alarm(self, k: int, limits: list[float], level: float) -> bool:
        """Test whether noise gives as high a peak at some frequency with probability 1 − `level`.

        That probability is about N √z exp(−z), for N frequencies and a log likelihood ratio z.
        """
        points, deviances = self._scans[k]
        is_outside = (points[:, k] < limits[0]) | (points[:, k] > limits[1])
        ratio = max((np.median(deviances[is_outside]) - deviances.min()) / 2, 1)
        return (
            self.axes[k].frequency_count * math.sqrt(min(ratio, 1e3)) * math.exp(-ratio) > 1 - level
        )

    def _find_crossings(self, k: int, minimum: Minimum, threshold: float) -> list[float]:
        """Return the coordinates on each side of `minimum` where the profile equals `threshold`."""
        axis, centre = self.axes[k], minimum.x[k]

        def compute_excess(u: float) -> float:
            return min(self._compute_profile_deviance(k, u, minimum) - threshold, 1e3)

        crossings = []
        for bound in axis.candidates[[0, -1]]:
            inner, step = centre, math.copysign(axis.compute_spacing(centre) / 16, bound - centre)
            while inner != bound:
                outer = bound if abs(step) >= abs(bound - centre) else centre + step
                if compute_excess(outer) > 0:
                    inner = brentq(compute_excess, inner, outer, xtol=1e-6 * abs(step))
                    break
                inner, step = outer, 2 * step
            crossings.append(inner)
        return crossings

    def _require_information(self, point: Array) -> None:
        """Raise if the least-squares fit, at a generic point near `point`, has no residuals."""
        controller = PrecisionController(
            self.build_problem(point * 0.987), self.solver_name, None, self.scale, math.inf
        )
        with suppress(InputError, ConvergenceError):  # other parameter values may be valid
            self._nullity, sigma = (
                controller.nullity,
                controller.compute_summary(SmoothingCriterion("gml"))[2],
            )
            if sigma <= 1e-13 * self.scale * math.sqrt(self.problem.mean_weight):
                self._failure = InputError(
                    f"the unpenalised part fits y exactly, which leaves nothing to estimate "
                    f"{self.names[0]} by"
                )
        if self._failure:
            raise self._failure

    def _compute_profile_deviance(self, k: int, u: float, minimum: Minimum) -> float:
        point = minimum.x.copy()
        point[k] = u
        value = self(point)
        return (
            value
            if len(point) == 1 or value == math.inf
            else self._find_local_minimum(point, k).value
        )

    def _find_local_minimum(self, start: Array, fixed_index: int | None = None) -> Minimum:
        """Minimise from `start`, in units of the scan's spacing so as to stay in the same basin."""
        free_indices = [k for k in range(len(start)) if k != fixed_index]
        spacings = np.array([self.axes[k].compute_spacing(start[k]) for k in free_indices])
        limits = np.array([self.axes[k].candidates[[0, -1]] for k in free_indices])

        def apply_steps(steps: Array) -> Array:
            point = start.copy()
            point[free_indices] = np.clip(point[free_indices] + steps * spacings, *limits.T)
            return point

        bounds = ((limits.T - start[free_indices]) / spacings).T.tolist()
        description = ", ".join(self.names)
        minimum = find_local_minimum(
            lambda u: self(apply_steps(u)), 0 * spacings, bounds, tolerance=1e-4, what=description
        )
        return Minimum(apply_steps(minimum.x), minimum.value)

    def _check_confounding(self, minima: list[Minimum]) -> None:
        """Prefer a comparable interior minimum to rho = 1: a random walk can imitate any trend."""
        upper_bound, margin = (
            self.axes[-1].candidates[-1],
            quantiles.compute_pointwise_quantile(0.95, math.inf) ** 2,
        )
        if (
            self._compute_profile_deviance(len(self.axes) - 1, upper_bound, self.minimum)
            > self.minimum.value + margin
        ):
            return
        interior = [
            m for m in minima if m.x[-1] < upper_bound - 1 and m.value < self.minimum.value + margin
        ]
        self.minimum = (interior or minima)[0]
        self.notes.append(_CONFOUNDING_NOTE)
        warnings.warn(_CONFOUNDING_NOTE, stacklevel=5)


def _find_local_minima(values: Array) -> Array:
    """Return the indices of the local minima, in increasing order of value."""
    padded = np.pad(values, 1, constant_values=math.inf)
    minima = np.flatnonzero((values < padded[:-2]) & (values <= padded[2:]))
    return minima[np.argsort(values[minima])]
