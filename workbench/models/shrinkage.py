"""Wavelet shrinkage: the BLUP, and BLUPWAVE (Huang and Lu 2001, Remark 2 and Example 2)."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
lazy import pywt
lazy from matplotlib.axes import Axes
lazy from numpy.typing import ArrayLike

from workbench.core.alignment import PandasIndex, get_pandas_index
from workbench.core.arithmetic import EXACT
from workbench.core.copies import CopiedFields
from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers, to_float64
from workbench.core.pickling import Saveable
from workbench.core.signal_validation import (
    is_data_frame,
    normalize_signals,
    parse_lam,
    require_prior_arguments,
    reshape_to_rows,
)
from workbench.core.types import ExactReal, Number
from workbench.inference.shrinkage_rules import (
    LinearRulePrior,
    apply_blupwave_rule,
    apply_exact_linear_rule,
    apply_linear_rule,
    choose_level_count,
)
from workbench.numeric import wavelet_transform as wavelets
from workbench.numeric.wavelet_transform import WaveletBasis
lazy from workbench.plots.signals import plot_shrinkage

MAX_SHIFTS = 1024
MAX_VALUES = 2**28

type PerSignal = Number | Array  # a scalar for one signal, and an array for several


@dataclass(frozen=True, eq=False, repr=False)
class Shrinkage(CopiedFields, Saveable):
    """The result of `shrink`.

    For several signals, each scalar attribute is an array with one entry per signal.

    Attributes
    ----------
    y, fitted, residuals : numpy.ndarray
        The data, the denoised signals, and their difference.
    df : float
        The divergence Σ ∂fitted_i/∂y_i, at fixed parameters.
    sigma : float
        The standard deviation of the noise.
    c, threshold : float or None
        The constant of the "blupwave" rule, and its square root.
    variances, factors : numpy.ndarray or None
        For the "blup" rule, each level's variance v and factor v/(v + σ²), coarsest first along
        the last axis.
    lam : float or None
        The smoothing parameter of the "blup" rule with a `smoothness`.
    levels : int
        The number of wavelet levels.
    """

    fitted: Array
    residuals: Array
    rule: str
    wavelet: str
    axis: int
    bases: tuple[WaveletBasis, ...]  # one for each shift
    df: PerSignal
    sigma: PerSignal
    threshold: PerSignal | None = None
    variances: Array | None = None
    factors: Array | None = None
    lam: PerSignal | None = None
    index: PandasIndex | None = None  # of the samples, if y is a pandas object

    @property
    def c(self) -> PerSignal | None:
        return None if self.threshold is None else self.threshold**2

    @property
    def basis(self) -> WaveletBasis:
        return self.bases[0]

    @property
    def levels(self) -> int:
        return self.basis.levels

    @property
    def y(self) -> Array:
        return self.fitted + self.residuals

    def std_error(self) -> Array:
        """Return the root mean squared error of the BLUP, σ√A_ii, with A averaged over shifts.

        Returns
        -------
        numpy.ndarray
            An array with the shape of `fitted`.

        Raises
        ------
        InputError
            If the rule is "blupwave", which is not linear.
        """
        if self.factors is None:
            raise InputError('standard errors require the linear rule: use rule="blup"')
        factors = np.insert(self.factors.astype(float), 0, 1, axis=-1)
        leverage = sum(basis.compute_diagonal(factors) for basis in self.bases) / len(self.bases)
        errors = np.asarray(self.sigma)[..., None] * np.sqrt(np.maximum(leverage, 0))
        return np.moveaxis(errors, -1, self.axis)

    def plot(self, kind: str = "fit", ax: Axes | None = None, x: ArrayLike | None = None) -> Axes:
        """Plot the data with the fit, or the wavelet coefficients.

        Parameters
        ----------
        kind : {"fit", "coefficients"}, default "fit"
            "coefficients" draws each level of a single signal.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a figure is created.
        x : array_like, optional
            The coordinate of each sample. By default 0, 1, ….

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_shrinkage(self, kind, ax, x)

    def __repr__(self) -> str:
        description = f"{self.rule}, {self.wavelet}, {self.levels} levels"
        description += f", {len(self.bases)} shifts" * (len(self.bases) > 1)
        if self.fitted.ndim > 1:
            return f"Shrinkage({description}, {np.size(self.df)} signals of {self.basis.n})"
        return (
            f"Shrinkage({description}, n={self.basis.n}, df={float(self.df):.4g}, "
            f"sigma={self.sigma:.4g})"
        )


def shrink(
    y: ArrayLike,
    wavelet: str | pywt.Wavelet = "sym8",
    rule: str = "blupwave",
    *,
    levels: int | None = None,
    shifts: int = 1,
    axis: int | None = None,
    c: ExactReal | None = None,
    variances: ArrayLike | None = None,
    smoothness: ExactReal | None = None,
    lam: ExactReal = "gml",
    sigma: ExactReal | None = None,
) -> Shrinkage:
    """Denoise equally spaced samples of any length by wavelet shrinkage.

    The scaling coefficients are fixed effects and are not shrunk. Each wavelet coefficient γ is
    multiplied by (1 − c/γ²)₊ under the "blupwave" rule, and by v/(v + σ²) under the "blup" rule,
    where v is the variance of its level.

    Parameters
    ----------
    y : array_like or data frame
        One signal, or several along `axis`: at least 4 samples each, and 2^28 values in total.
    wavelet : str or pywt.Wavelet, default "sym8"
        An orthogonal wavelet.
    rule : {"blupwave", "blup"}, default "blupwave"
        The nonlinear or the linear rule.
    levels : int, optional
        The number of wavelet levels. The default leaves 1.5 log₂ n scaling coefficients, or up to
        twice as many.
    shifts : int, default 1
        The number of shifts of the dyadic grid to average over, at most 1024. All use the
        parameters of the first.
    axis : int, optional
        The axis of the samples. By default 0 for a data frame, and −1 otherwise.
    c : float, optional
        The constant of "blupwave". By default it minimizes GCV, or the unbiased risk estimate if
        `sigma` is given or GCV's estimate of σ is unreliable.
    variances : array_like, optional
        For "blup", v of each level, coarsest first. Requires `sigma`. By default REML estimates
        them.
    smoothness : float, optional
        For "blup", s in v/σ² = 2^(−2ls)/lam, at the level with 2^l wavelets.
    lam : float or "gml", default "gml"
        The smoothing parameter for `smoothness`. "gml" estimates it by REML.
    sigma : float, optional
        The standard deviation of the noise. By default it is estimated.

    Returns
    -------
    Shrinkage
        The denoised signals and the parameters.

    Notes
    -----
    For the Haar wavelet and `y` in Fractions, the unshifted linear rule is exact if 2s is an
    integer.

    References
    ----------
    Huang and Lu (2001), Remark 2 and Example 2.
    """
    if rule not in ("blupwave", "blup"):
        raise InputError(f'rule must be "blupwave" or "blup", not {rule!r}')
    if not isinstance(shifts, int | np.integer) or not 1 <= shifts <= MAX_SHIFTS:
        raise InputError(f"shifts must be an integer from 1 to {MAX_SHIFTS}, not {shifts!r}")
    prior = LinearRulePrior(variances, smoothness, parse_lam(lam), sigma)
    _check_arguments(rule, c, prior)
    taps, parsed_y = wavelets.get_orthogonal_taps(wavelet), parse_numbers(y, "y")
    if parsed_y.size > MAX_VALUES:
        raise InputError(f"y has {parsed_y.size:,} values, and the limit is {MAX_VALUES:,}")
    if axis is None:
        axis = 0 if is_data_frame(y) else -1
    values = to_float64(parsed_y, "y")
    rows, scale = normalize_signals(values, axis)
    n = rows.shape[1]
    levels = choose_level_count(n, levels)
    bases = tuple(
        wavelets.get_wavelet_basis(taps, n, levels, s) for s in range(min(shifts, 2**levels))
    )

    if rule == "blup" and len(taps) == 2 and shifts == 1 and _is_rational(parsed_y):
        values = EXACT.to_public(EXACT.to_array(parsed_y))
        removed, estimates = apply_exact_linear_rule(reshape_to_rows(values, axis), bases[0], prior)
    elif rule == "blup":
        removed, estimates = apply_linear_rule(rows, scale, bases, prior)
    else:
        removed, estimates = apply_blupwave_rule(rows, scale, bases, c, sigma)
    batch_shape = np.moveaxis(values, axis, -1).shape[:-1]
    residuals = np.moveaxis(removed.reshape(*batch_shape, n), -1, axis)
    estimates = {name: v.reshape(batch_shape + v.shape[1:])[()] for name, v in estimates.items()}
    name = getattr(wavelet, "name", wavelet)
    index = get_pandas_index(y) if axis % values.ndim == 0 else None
    return Shrinkage(
        values - residuals, residuals, rule, name, axis, bases, index=index, **estimates
    )


def _is_rational(values: Array) -> bool:
    return values.dtype == object and all(isinstance(v, int | Fraction) for v in values.flat)


def _check_arguments(rule: str, c: ExactReal | None, prior: LinearRulePrior) -> None:
    given = [name for name, value in vars(prior).items() if value is not None]
    if rule == "blupwave" and given not in ([], ["sigma"]):
        raise InputError(f'{given[0]}= requires rule="blup"; blupwave takes c= or sigma=')
    if rule == "blup" and c is not None:
        raise InputError('c= requires rule="blupwave"')
    if rule == "blup":
        require_prior_arguments(
            given, ["sigma"], ["variances", "sigma"], ["smoothness"], ["smoothness", "lam"]
        )
