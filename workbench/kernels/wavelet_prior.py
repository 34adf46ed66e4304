"""A wavelet prior as a space for `fit` (Huang and Lu 2001, Remark 2).

The domain is divided into N equal cells, and the values of f at their midpoints have the prior of
`shrink`. Between midpoints, f is the cubic through the nearest four; for the Haar wavelet it is
constant on each cell. Every functional is therefore a row of weights on those N values.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import sympy
from numpy.polynomial import polynomial
from numpy.typing import ArrayLike
lazy import pywt

from workbench.core.arithmetic import Arithmetic
from workbench.core.coordinates import parse_coordinates
from workbench.core.errors import InputError
from workbench.core.functionals import Functional
from workbench.core.inputs import Array, to_float64
from workbench.core.pickling import Saveable
from workbench.core.signal_validation import (
    MIN_SIGNAL_LENGTH,
    parse_level_variances,
    parse_smoothness,
)
from workbench.core.types import ExactReal
from workbench.kernels.functional_terms import (
    FunctionalPart,
    apply_default_limits,
    assemble_rows,
    decompose_functional,
)
from workbench.kernels.protocol import ParameterValues
from workbench.numeric import wavelet_transform as wavelets
from workbench.numeric.densities import AdaptiveMesh
from workbench.numeric.gauss_legendre import get_gauss_rule
from workbench.numeric.linalg import multiply_matrices
from workbench.numeric.wavelet_transform import WaveletBasis
from workbench.symbolic.parsing import convert_to_expression

MAX_CELLS = 2**13
_MAX_WEIGHTS = 2**21
_ESTIMATE = "estimate"
# Six times the Lagrange cubics on the nodes 0, 1, 2 and 3: one per column, constant term first.
_CUBICS = np.array([[6, 0, 0, 0], [-11, 18, -9, 2], [6, -15, 12, -3], [-1, 3, -3, 1]])


@dataclass(frozen=True, eq=False, repr=False)
class WaveletPrior(Saveable):
    """The `Kernel` of f = Σ β_k φ_k + Σ γ_lk ψ_lk, with Var γ_lk = λ_l."""

    name: str
    wavelets: WaveletBasis
    domain: tuple[sympy.Expr, sympy.Expr]
    smoothness: ExactReal | sympy.Expr | None
    variances: Array | None

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("smoothness",) if self.smoothness == _ESTIMATE else ()

    def evaluate_null_basis(
        self, functional: Functional, params: ParameterValues, arithmetic: Arithmetic
    ) -> Array:
        if len(blocks := self._split_batches(functional)) > 1:
            return np.vstack(
                [self.evaluate_null_basis(block, params, arithmetic) for block in blocks]
            )
        weights, count = self._compute_cell_weights(functional, arithmetic), self.wavelets.sizes[0]
        if self._is_haar:
            return np.add.reduceat(weights, np.arange(count) << self.wavelets.levels, axis=1)
        scaling = self.wavelets.synthesise(np.eye(count, self.wavelets.n)) * self.wavelets.n**0.5
        return multiply_matrices(weights, arithmetic.to_array(scaling.T))

    def compute_gram(
        self,
        left: Functional,
        right: Functional,
        params: ParameterValues,
        arithmetic: Arithmetic,
    ) -> Array:
        if left.size < right.size:
            return self.compute_gram(right, left, params, arithmetic).T
        # A function of unit norm on the domain has N as the sum of its squared values.
        basis, level_variances = (
            self.wavelets,
            self._compute_level_variances(params, arithmetic) * self.wavelets.n,
        )
        build_rows = self._compute_cell_weights if self._is_haar else self._build_design
        right_rows = build_rows(right, arithmetic)
        if self._is_haar:
            parts = wavelets.compute_haar_projections(right_rows, basis.levels)[1:]
            terms = (part * variance for part, variance in zip(parts, level_variances, strict=True))
            scaled = np.asarray(sum(terms))
        else:
            scaled = right_rows * np.repeat(level_variances, basis.sizes[1:])
        left_blocks = (
            [right_rows]
            if left is right
            else (build_rows(b, arithmetic) for b in self._split_batches(left))
        )
        return np.vstack([multiply_matrices(first, scaled.T) for first in left_blocks])

    def __repr__(self) -> str:
        suffix = f", smoothness {self.smoothness}" * (
            self.variances is None and not self.parameters
        )
        return f"{self.name} wavelets on {self.domain}, {self.wavelets.levels} levels{suffix}"

    @property
    def _is_haar(self) -> bool:
        return len(self.wavelets.taps) == 2

    def _split_batches(self, functional: Functional) -> list[Functional]:
        """Split `functional` into batches of at most `_MAX_WEIGHTS` cell weights."""
        step = _MAX_WEIGHTS // self.wavelets.n
        return (
            [functional]
            if functional.size <= step
            else [functional[k : k + step] for k in range(0, functional.size, step)]
        )

    def _compute_level_variances(self, params: ParameterValues, arithmetic: Arithmetic) -> Array:
        if self.variances is not None:
            return arithmetic.to_array(self.variances)
        smoothness = parse_smoothness(params.get("smoothness", self.smoothness))
        widths = wavelets.compute_sobolev_variances(
            self.wavelets.n, self.wavelets.levels, Fraction(1, 2)
        )
        if float(2 * smoothness).is_integer():
            return arithmetic.to_array(widths ** int(2 * smoothness))
        arithmetic.require_rounding("a smoothness that is no multiple of 1/2")
        return arithmetic.to_array(widths) ** arithmetic.to_number(2 * smoothness)

    def _build_design(self, functional: Functional, arithmetic: Arithmetic) -> Array:
        """Return L_i ψ_lk, for wavelets whose vectors of cell values have unit norm."""
        arithmetic.require_rounding("any wavelet but Haar's")
        weights, fixed = self._compute_cell_weights(functional, arithmetic), self.wavelets.sizes[0]
        if arithmetic.is_float64:
            return self.wavelets.analyse(weights)[:, fixed:]
        used = np.flatnonzero((weights != 0).any(axis=0))
        table = self.wavelets.analyse(1.0 * (used[:, None] == np.arange(self.wavelets.n)))
        return multiply_matrices(weights[:, used], arithmetic.to_array(table[:, fixed:]))

    def _compute_cell_weights(self, functional: Functional, arithmetic: Arithmetic) -> Array:
        """Return each functional as a row of weights on the values at the cell midpoints."""
        parts = decompose_functional(
            apply_default_limits(functional, self.domain, None), None, arithmetic
        )
        if not parts:
            return arithmetic.create_zeros(functional.size, self.wavelets.n)
        return assemble_rows(
            [(part, self._compute_part_weights(part, arithmetic)) for part in parts],
            functional.size,
            arithmetic,
        )

    def _compute_part_weights(self, part: FunctionalPart, arithmetic: Arithmetic) -> Array:
        block = arithmetic.create_zeros(len(part.rows), self.wavelets.n)
        if part.densities is None:
            if part.order > (0 if self._is_haar else 2):
                raise InputError(f"f has no derivative of order {part.order} under {self.name}")
            columns, values = self._interpolate_cells(part.at, part.order, arithmetic)
            np.put_along_axis(block, columns, values, axis=1)
            return block
        if part.weight not in (None, 1):
            arithmetic.require_rounding("an integral with a weight")
        self._require_inside(np.concatenate(part.densities[:2]))
        start, end = arithmetic.to_array(self.domain)
        knots = np.arange(2 if self._is_haar else 1, 2 * self.wavelets.n, 2)
        knots = start + (end - start) * arithmetic.to_array(knots) / (2 * self.wavelets.n)
        mesh = AdaptiveMesh([part.densities], knots, arithmetic)
        rule = get_gauss_rule(mesh.degree + (1 if self._is_haar else 2), arithmetic)
        for panel, (rows, g) in zip(
            mesh, mesh.sample_densities(part.densities, rule.nodes), strict=True
        ):
            at = panel.anchor + (panel.start + panel.width * rule.nodes)
            columns, values = self._interpolate_cells(at, 0, arithmetic)
            block[rows[:, None], columns[0]] += (g * (panel.width * rule.weights)) @ values
        return block

    def _interpolate_cells(
        self, x: Array, order: int, arithmetic: Arithmetic
    ) -> tuple[Array, Array]:
        """Return, for each x, the cells on which f^(order)(x) depends, and their weights."""
        self._require_inside(x)
        cells, (start, end) = self.wavelets.n, arithmetic.to_array(self.domain)
        u = (x - start) * cells / (end - start)
        if self._is_haar:
            return (u // 1).astype(int).clip(0, cells - 1)[:, None], (u * 0 + 1)[:, None]
        first = ((2 * u - 3) // 2).astype(int).clip(0, cells - 4)
        cubics = arithmetic.to_array(polynomial.polyder(_CUBICS, order)) / 6
        values = polynomial.polyvander((2 * u - 1) / 2 - first, 3 - order) @ cubics
        return first[:, None] + np.arange(4), values * (cells / (end - start)) ** order

    def _require_inside(self, x: Array) -> None:
        float_x, (start, end) = x.astype(float), map(float, self.domain)
        tolerance = 1e-12 * (end - start)
        if len(outside := float_x[(float_x < start - tolerance) | (float_x > end + tolerance)]):
            raise InputError(
                f"x = {outside[0]:g} is outside the wavelets' domain ({start:g}, {end:g}): "
                "give wb.wavelet a domain= that holds all data and predictions"
            )


def wavelet(
    name: str | pywt.Wavelet = "sym8",
    smoothness: ExactReal | sympy.Expr | None = None,
    *,
    domain: ArrayLike = (0, 1),
    resolution: int = 1024,
    levels: int | None = None,
    variances: ArrayLike | None = None,
) -> WaveletPrior:
    """Return a wavelet prior, to pass to `fit` in place of a penalty.

    The penalty is J(f) = Σ ⟨f, ψ_lk⟩²/λ_l (Huang and Lu 2001, Remark 2).

    Parameters
    ----------
    name : str or pywt.Wavelet, default "sym8"
        An orthogonal wavelet.
    smoothness : number or "estimate", optional
        The s in λ_l = 2^(−2ls). By default 2, or 1 for a filter with fewer than 8 taps.
    domain : pair of numbers or dates, default (0, 1)
        The interval that is mapped to [0, 1] in J. It must contain all data and predictions.
    resolution : int, default 1024
        The number of cells at the finest level, at most 8192.
    levels : int, optional
        The number of random levels. By default all, and only the constant is a fixed effect.
    variances : array_like, optional
        The λ_l, coarsest first, as an alternative to `smoothness`.

    Returns
    -------
    WaveletPrior
        The space.

    Notes
    -----
    f is piecewise cubic between the cell midpoints, and has derivatives up to order 2. With the
    Haar wavelet it is piecewise constant and has none. The fit takes cubic time in the number of
    observations.
    """
    taps = wavelets.get_orthogonal_taps(name)
    if (
        not isinstance(resolution, int | np.integer)
        or not MIN_SIGNAL_LENGTH <= resolution <= MAX_CELLS
    ):
        raise InputError(
            f"resolution must be {MIN_SIGNAL_LENGTH} to {MAX_CELLS} cells, not {resolution!r}"
        )
    levels = wavelets.choose_levels(int(resolution), levels, coarsest=1)
    ends = parse_coordinates(domain, "domain")[0]
    if ends.shape != (2,) or not 0 < np.diff(to_float64(ends, "domain"))[0] < np.inf:
        raise InputError(f"a domain is two numbers in rising order, not {domain!s}")
    if variances is not None:
        if smoothness is not None:
            raise InputError("give smoothness= or variances=, not both")
        variances = parse_level_variances(variances, levels)
    elif smoothness is None:
        smoothness = 2 if len(taps) >= 8 else 1
    elif smoothness != _ESTIMATE:
        parse_smoothness(smoothness)
    basis, (start, end) = (
        wavelets.get_wavelet_basis(taps, int(resolution), levels),
        map(convert_to_expression, ends),
    )
    return WaveletPrior(getattr(name, "name", name), basis, (start, end), smoothness, variances)
