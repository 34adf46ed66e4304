"""Candidate values for a parameter, spaced by their effect on the model and so free of units."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import cast

import numpy as np
import sympy
lazy from scipy.optimize import brentq

from workbench.core.errors import InputError
from workbench.core.functionals import compute_locations
from workbench.core.inputs import Array
from workbench.core.noise import AR1
from workbench.inference.frequencies import detect_frequencies
from workbench.solvers.protocol import ModelSpec
from workbench.symbolic import transition
from workbench.symbolic.operators import D, Penalty
from workbench.symbolic.symbols import get_real_symbol
lazy from workbench.kernels.kriging import Kriging

_MAGNITUDES = 10.0 ** np.arange(-60, 60, 1 / 8)


@dataclass(frozen=True)
class SearchAxis:
    """A coordinate along which one parameter is searched. The end candidates bound the search."""

    name: str
    candidates: Array
    start: float
    compute_value: Callable[[float], float] = float  # from a coordinate
    frequency_count: float = 0  # of independent frequencies, if the parameter sets a frequency
    # Replaces a positive axis unless the data reject its lower bound.
    signed_axis: SearchAxis | None = None

    def compute_spacing(self, u: float) -> float:
        """Return the spacing of the candidates near the coordinate `u`."""
        k = int(np.abs(self.candidates - u).argmin())
        return float(np.diff(self.candidates[max(k - 1, 0) : k + 2]).min())


def build_axes(problem: ModelSpec) -> list[SearchAxis]:
    """Return an axis for each unknown, with that of rho last."""
    x = compute_locations(problem.observations)
    distinct_x = np.unique(x)
    if len(distinct_x) < 3:
        raise InputError(f"estimating {problem.unknown_parameters[0]} takes at least 3 distinct x")
    length, gap = distinct_x[-1] - distinct_x[0], float(np.median(np.diff(distinct_x)))
    is_rho_unknown = problem.has_unknown_rho
    names = problem.unknown_parameters[: -1 if is_rho_unknown else None]
    if names and problem.penalty is not None and problem.penalty.operator.is_constant:
        axes = _build_root_axes(problem, names, length, gap)
    elif problem.penalty is None and isinstance(problem.space, Kriging):
        axes = _build_kriging_axes(problem, names, length, gap)
    else:
        axes = [_build_coefficient_axis(problem, name, length, gap) for name in names]
    if is_rho_unknown:
        axes.append(_build_correlation_axis(cast("AR1", problem.noise).continuous, length, gap))
    return axes


def _build_correlation_axis(is_continuous: bool, length: float, gap: float) -> SearchAxis:
    """ρ increases along the axis, until the errors are a random walk over the range of x."""
    if not is_continuous:
        u = np.concatenate([[-5, -3, -2], np.arange(-1.5, 3, 0.375), [3, 4, 5.5, 7]])
        return SearchAxis("rho", u, 0.375, math.tanh)
    if not (gap > 0.01 and length < 1e12):
        raise InputError(
            "rho is the correlation at one unit of x (a day, for dates), which floats cannot hold "
            f"when x is {gap:.1g} apart: give x in units nearer to its spacing"
        )
    u = np.linspace(math.log(max(gap / 20, 1 / 700)), math.log(100 * length), 20)
    return SearchAxis("rho", u, math.log(gap), _convert_log_range_to_rho)


def _convert_log_range_to_rho(log_range: float) -> float:
    return math.exp(-math.exp(-log_range))


def _build_log_axis(name: str, length: float, gap: float) -> SearchAxis:
    """Return the axis of a positive parameter that may be a length, a rate or dimensionless."""
    upper = math.log(10 * max(length, 1 / gap, 3))
    lower = math.log(min(gap, 1 / length, 1 / 3) / 10)
    return SearchAxis(name, np.linspace(lower, upper, 41), 0.0, math.exp)


def _build_coefficient_axis(problem: ModelSpec, name: str, length: float, gap: float) -> SearchAxis:
    """Return a logarithmic axis, with a `signed_axis` if the penalty depends on the sign."""
    axis, penalty = _build_log_axis(name, length, gap), problem.penalty
    if penalty is None:
        return axis
    formulas = sympy.Tuple(*penalty.operator.coefficients, penalty.weight)
    if formulas.xreplace({get_real_symbol(name): -get_real_symbol(name)}) == formulas:
        return axis
    smallest, largest = np.exp(axis.candidates[[0, -1]]) * [10, 1]
    candidates = np.linspace(-1, 1, 40) * math.asinh(largest / smallest)
    signed = SearchAxis(name, candidates, math.asinh(1 / smallest), partial(_scale_sinh, smallest))
    return replace(axis, signed_axis=signed)


def _scale_sinh(scale: float, u: float) -> float:
    return float(scale * math.sinh(u))


def _build_kriging_axes(
    problem: ModelSpec, names: tuple[str, ...], length: float, gap: float
) -> list[SearchAxis]:
    """Return axes in each parameter's dimension. A frequency's includes the periodogram's peaks."""
    pilot = replace(problem, penalty=Penalty(D**2), space=None, params={})
    space = cast("Kriging", problem.space)
    axes, get_frequencies = [], cache(lambda: detect_frequencies(pilot, gap))
    for name in names:
        axis = _build_log_axis(name, length, gap)
        if power := space.find_length_power(name):
            log_values = np.sort(power * np.linspace(math.log(gap / 10), math.log(10 * length), 25))
            axis = SearchAxis(name, log_values, power * math.log(gap * length) / 2, math.exp)
        if formulas := space.find_frequencies(name, problem.params):
            slowest = min(formulas, key=lambda f: abs(f.subs(get_real_symbol(name), 1)))
            axis = _build_frequency_axis(name, slowest, get_frequencies(), length, gap) or axis
        axes.append(axis)
    return axes


def _build_frequency_axis(
    name: str, frequency: sympy.Expr, peaks: Array, length: float, gap: float
) -> SearchAxis | None:
    """Space positive values as for a penalty with the root i·`frequency`, if any is resolved."""
    evaluate = sympy.lambdify(get_real_symbol(name), frequency)

    def compute_roots(values: Array | float) -> Array:
        with np.errstate(all="ignore"):
            return 1j * evaluate(np.asarray(values))[..., None]

    root_table = compute_roots(_MAGNITUDES)
    if not len(values := _select_spaced_values(_MAGNITUDES, root_table, length, gap)):
        return None
    at_peaks = _round_values(_solve_for_frequencies(compute_roots, _MAGNITUDES, root_table, peaks))
    log_values = np.log(np.union1d(values, at_peaks))
    return SearchAxis(
        name, log_values, math.log(values[len(values) // 2]), math.exp, length / gap / 2
    )


def _build_root_axes(
    problem: ModelSpec, names: tuple[str, ...], length: float, gap: float
) -> list[SearchAxis]:
    """Return axes that move the roots of L from the scale of `length` to that of `gap`."""
    penalty = cast("Penalty", problem.penalty).substitute_parameters(problem.params)
    symbols = [get_real_symbol(name) for name in names]
    coefficients = sympy.Tuple(*transition.compute_monic_form(penalty)[0])
    evaluate = sympy.lambdify(symbols, coefficients, ["scipy", "numpy"])

    def compute_roots(point: Array, k: int, values: Array | float) -> Array:
        """Return the roots of L, with a row for each of `values` of the k-th parameter."""
        with np.errstate(all="ignore"):
            columns = evaluate(*point[:k], np.float64(values), *point[k + 1 :])
            c = np.stack(np.broadcast_arrays(*columns, values)[:-1], axis=-1).astype(float)
        is_finite = np.isfinite(c).all(axis=-1, keepdims=True)
        companion = np.zeros((*c.shape, c.shape[-1])) + np.eye(c.shape[-1], k=-1)
        companion[..., 0, :] = np.where(is_finite, -c[..., ::-1], 0)
        return np.where(is_finite, np.linalg.eigvals(companion), np.nan)

    point, axes = np.full(len(names), 1 / length), {}
    slowest, paths = dict.fromkeys(names, 1.0), {}
    for k in [*range(len(names))] * min(len(names), 2):
        if not coefficients.has(symbols[k]):
            if not penalty.weight.free_symbols - set(symbols):
                raise InputError(f"{names[k]} only scales lam, so it cannot be estimated")
            axes[k] = _build_coefficient_axis(problem, names[k], length, gap)
            continue
        get_roots = partial(compute_roots, point.copy(), k)
        is_even = coefficients.xreplace({symbols[k]: -symbols[k]}) == coefficients
        grids = [sign * _MAGNITUDES for sign in (1, -1)[: 2 - is_even]]
        paths[k] = [(get_roots, grid, get_roots(grid)) for grid in grids]
        candidates_by_sign = [
            _select_spaced_values(grid, root_table, length, gap) for _, grid, root_table in paths[k]
        ]
        if not any(map(len, candidates_by_sign)):
            raise InputError(f"no value of {names[k]} suits the spacing of x: give it in params")
        zero = [0.0] if np.isfinite(get_roots(0.0)).all() else []
        start = next(filter(len, candidates_by_sign))
        point[k] = start[len(start) // 4]
        slowest[names[k]] = start[abs(get_roots(start)).sum(axis=1).argmin()]
        axes[k] = SearchAxis(
            names[k], np.unique(np.concatenate([zero, *candidates_by_sign])), point[k]
        )

    # The minimum at a cycle's frequency has width 1/length, which no fixed grid resolves.
    exact_values = {name: sympy.Rational(value) for name, value in slowest.items()}
    pilot = replace(problem, params={**problem.params, **exact_values})
    get_frequencies = cache(lambda: detect_frequencies(pilot, gap))
    for k, path in paths.items():
        for get_roots, grid, root_table in path:
            rates = np.nan_to_num(abs(root_table).max(axis=1), nan=np.inf)
            root_frequencies = abs(root_table[rates < _compute_max_rate(rates, gap)].imag)
            if len(root_frequencies) and np.ptp(root_frequencies.sum(axis=1)) * length > 1:
                is_near = rates < 3 * get_frequencies().max(initial=0)
                values = _round_values(
                    _solve_for_frequencies(
                        get_roots, grid[is_near], root_table[is_near], get_frequencies()
                    )
                )
                merged = np.union1d(axes[k].candidates, values)
                axes[k] = replace(axes[k], candidates=merged, frequency_count=length / gap / 2)
    return list(axes.values())


def _compute_max_rate(rates: Array, gap: float) -> float:
    return max(1.01 * math.pi / gap, 4 * rates.min())


def _round_values(values: Iterable[float]) -> Array:
    """Round to 8 digits, so that duplicates merge."""
    return np.array([float(f"{value:.8g}") for value in values])


def _select_spaced_values(values: Array, root_table: Array, length: float, gap: float) -> Array:
    """Return the `values` between which the roots in `root_table` change significantly."""
    rates = np.nan_to_num(np.abs(root_table).max(axis=1), nan=np.inf)
    is_resolved = rates < _compute_max_rate(rates, gap)
    values, root_table = values[is_resolved], root_table[is_resolved]

    # A significant change is 1/length, or half the magnitude of a large root.
    parts = np.hstack([np.sort(np.abs(root_table.real)), np.sort(np.abs(root_table.imag))])
    changes = np.abs(np.diff(np.arcsinh(parts * length), axis=0)).max(axis=1, initial=0)
    if (arc_length := np.append(0, changes.cumsum()))[-1] < 0.2:
        return values[:0]
    thresholds = np.linspace(0.1, arc_length[-1] - 0.02, math.ceil(arc_length[-1] / 0.55) + 1)
    return _round_values(values[np.searchsorted(arc_length, thresholds)])


def _solve_for_frequencies(
    compute_roots: Callable[[float], Array], values: Array, root_table: Array, frequencies: Array
) -> Iterator[float]:
    """Yield the values at which a root has one of `frequencies`. `root_table` is at `values`."""

    def compute_frequency_error(value: float, j: int, omega: float) -> float:
        return np.sort(np.abs(compute_roots(value).imag))[j] - omega

    root_frequencies = np.sort(np.abs(root_table.imag))
    for j, omega in product(np.unique(root_frequencies, axis=1, return_index=True)[1], frequencies):
        for i in np.flatnonzero(np.diff(root_frequencies[:, j] > omega))[:1]:
            yield brentq(
                compute_frequency_error,
                *values[i : i + 2],
                args=(j, omega),
                xtol=1e-300,
                rtol=1e-10,
            )
