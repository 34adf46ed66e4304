"""Piecewise polynomial approximation of a penalty's coefficients, to the working precision."""

from collections.abc import Callable

import mpmath
import numpy as np
from numpy.polynomial.chebyshev import chebvander

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.core.types import Number

MAX_PANELS = 100_000


class CoefficientPanels:
    """Chebyshev interpolants of `functions` (rows c_0, …, c_(m−1), b) on a bisection of `span`.

    A panel is accepted when the interpolants have converged on it and the null space varies slowly
    across it. Bisection isolates a jump or a kink down to the floating-point resolution.
    """

    def __init__(
        self,
        functions: Callable[[Array], Array],
        span: tuple[Number, Number],
        unit: Number,
        arithmetic: Arithmetic,
    ) -> None:
        self.unit, self.arithmetic = unit, arithmetic
        count = arithmetic.bits // 3
        # Chebyshev's extreme points include the ends, so that a jump near one is not missed.
        nodes = arithmetic.to_array([mpmath.cospi(mpmath.mpf(k) / count) for k in range(count + 1)])
        transform = chebvander(nodes, count) * 2 / count
        transform[[0, -1]] /= 2
        transform[:, [0, -1]] /= 2

        pending, accepted = arithmetic.to_array([span]), list[tuple[Number, Array]]()
        min_radius = max(map(abs, span)) / 2 ** (arithmetic.bits - 2)
        self.intensity = (np.inf, 0.0)
        while len(pending):
            centre, radius = pending.sum(axis=1) / 2, (pending[:, 1] - pending[:, 0]) / 2
            points = np.clip(
                centre[:, None] + radius[:, None] * nodes, pending[:, :1], pending[:, 1:]
            )
            values = functions(points.ravel()).reshape(-1, *points.shape)
            series = values @ transform
            is_short, is_converged = self._check_panels(points, values, series, radius)
            is_narrowest = radius <= min_radius
            series[:, is_narrowest & ~is_converged, 1:] *= 0
            b = values[-1].astype(float)
            if (
                is_singular := is_narrowest
                & ~(is_short & (b.max(axis=1) < 1e12 * self._median_intensity))
            ).any():
                raise _create_singularity_error(centre[is_singular][0])
            is_accepted = is_narrowest | (is_short & is_converged)
            accepted += zip(
                pending[is_accepted, 0], series.swapaxes(0, 1)[is_accepted], strict=True
            )
            self.intensity = (min(self.intensity[0], b.min()), max(self.intensity[1], b.max()))
            halves = np.stack([pending[:, 0], centre, centre, pending[:, 1]], axis=1)
            pending = halves[~is_accepted].reshape(-1, 2)
            if len(accepted) + len(pending) > MAX_PANELS:
                raise InputError(
                    f"the penalty varies too fast near x = {float(pending[0, 0]):g}: "
                    f"it needs more than {MAX_PANELS:,} panels"
                )
        accepted.sort(key=lambda panel: panel[0])
        self.edges = arithmetic.to_array([panel[0] for panel in accepted] + [span[1]])
        self.radius = np.diff(self.edges) / 2
        self.order = len(values) - 1
        self._monomial_coefficients = (
            np.array([panel[1] for panel in accepted])
            @ _compute_chebyshev_monomials(count, arithmetic)
        ).T

    def _check_panels(
        self, points: Array, values: Array, series: Array, radius: Array
    ) -> tuple[Array, Array]:
        """Return whether each panel is short relative to the null space, and has converged."""
        rounded = values.astype(float)
        is_invalid = ~np.isfinite(rounded).all(axis=0) | ~(rounded[-1] > 0)
        if is_invalid.any():
            raise _create_singularity_error(points[is_invalid][0])
        if self.intensity[1] == 0:
            self._median_intensity = np.median(rounded[-1])
        magnitude = np.abs(rounded).max(axis=2)
        radius_powers = (radius * self.unit).astype(float) ** np.arange(len(values) - 1, 0, -1)[
            :, None
        ]
        is_short = (magnitude[:-1] * radius_powers <= 1).all(axis=0)
        # The effect of a coefficient over a panel is c·radius_powers, and x itself is rounded.
        scale = np.concatenate([1 / radius_powers, rounded[-1:].min(axis=2)])
        rounding_error = (
            np.abs(points).max(axis=1).astype(float)
            / radius.astype(float)
            * np.ptp(rounded, axis=2)
        )
        tail = (np.abs(series[..., -3:]).max(axis=2) * 2**self.arithmetic.bits).astype(float)
        is_intensity_uniform = rounded[-1].max(axis=1) <= 4 * rounded[-1].min(axis=1)
        return is_short, is_intensity_uniform & (
            tail <= 64 * scale + np.minimum(4 * rounding_error, 1e6 * scale)
        ).all(axis=0)

    def find_panels(self, x: Array) -> Array:
        return np.clip(np.searchsorted(self.edges, x, side="right") - 1, 0, len(self.radius) - 1)

    def compute_taylor_coefficients(self, x: Array, panel: Array, count: int) -> Array:
        """Return `count` Taylor coefficients in u about each x: (term, function, point)."""
        radius = self.radius[panel]
        offset = (x - self.edges[panel]) / radius - 1
        terms, scale = self._monomial_coefficients[:, :, panel], radius * 0 + 1
        for k in range(min(count, len(terms))):
            for j in range(len(terms) - 2, k - 1, -1):
                terms[j] += terms[j + 1] * offset
            terms[k] *= scale
            # A panel at a jump is too narrow to divide by, and has no higher terms.
            is_exhausted = ~(terms[k + 1 :] != 0).any(axis=(0, 1))
            scale = scale / np.where(is_exhausted, 1, radius * self.unit)
        return terms[:count]


def _compute_chebyshev_monomials(degree: int, arithmetic: Arithmetic) -> Array:
    """Return the matrix whose row k holds the coefficients of the Chebyshev polynomial T_k."""
    rows = np.identity(degree + 1, dtype=object)
    for k in range(2, degree + 1):
        rows[k] = 2 * np.roll(rows[k - 1], 1) - rows[k - 2]
    return arithmetic.to_array(rows)


def _create_singularity_error(x: Number) -> InputError:
    return InputError(
        f"the penalty is singular at x = {float(x):.6g}: over the data and the prediction points, "
        "its coefficients must be finite, its leading one nonzero and its weight positive"
    )
