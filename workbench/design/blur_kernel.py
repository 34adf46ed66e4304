"""Converts a convolution kernel, given as samples, a function or a formula, to weights."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers, require_all_rows, to_float64
from workbench.core.signal_validation import parse_positive_number
from workbench.core.types import ExactReal
lazy from workbench.design.kernel_formula import compile_kernel

_MAX_BISECTIONS = 400
_NEGLIGIBLE_WEIGHT = 1e-17  # relative to the largest weight
# A Python function can only be sampled. Each pair is a maximum lag and a count of panels per cell.
_SUBDIVISIONS = (32, 256), (1024, 16)
# A peak may vanish at its own center, so panels also shrink geometrically towards each center.
_GRADED_OFFSETS, _MAX_GRADED_CENTERS = 4.0 ** -np.arange(1, 16), 256


def compute_kernel_weights(
    kernel: object, n: int, origin: int | None, spacing: ExactReal | None, allow_truncation: bool
) -> tuple[Array, int]:
    """Return the weights, without leading or trailing zeros, and the index of lag 0.

    With `allow_truncation`, the kernel need not decay within the `n` samples of the record.
    """
    if callable(kernel) or isinstance(kernel, str) or hasattr(kernel, "free_symbols"):
        if origin is not None:
            raise InputError("origin= applies only to a sampled kernel; a function has lag 0 at 0")
        step = 1 / n if spacing is None else float(parse_positive_number(spacing, "spacing"))
        with np.errstate(all="ignore"):  # an inactive branch may overflow
            function, edges = _partition_kernel(kernel, n, step)
            samples, origin = _integrate_cells(function, edges, n, step), n - 1
        if not allow_truncation and np.abs(samples[[0, -1]]).max() > 1e-3 * np.abs(samples).max():
            raise InputError(
                f"the kernel does not decay within the record's length, {n * step:g}: give "
                'spacing=, the distance between samples in the kernel\'s units, or boundary="zero"'
            )
    else:
        if spacing is not None:
            raise InputError(
                "spacing= applies only to a kernel function; samples are used as weights"
            )
        samples, origin = _validate_samples(kernel, n, origin)
    if not samples.any():
        raise InputError("the kernel is zero everywhere, so the signal is not identifiable")
    if not 1e-50 < np.abs(samples).max() < 1e50:
        raise InputError("the kernel's largest weight must be between 1e-50 and 1e50: rescale it")
    nonzero_indices = np.flatnonzero(np.abs(samples) > _NEGLIGIBLE_WEIGHT * np.abs(samples).max())
    first, last = min(nonzero_indices[0], origin), max(nonzero_indices[-1], origin)
    return samples[first : last + 1], int(origin - first)


def _validate_samples(kernel: object, n: int, origin: int | None) -> tuple[Array, int]:
    samples = to_float64(parse_numbers(kernel, "the kernel"), "the kernel")
    if samples.ndim != 1 or not 1 <= len(samples) <= max(2 * n + 1, 1024):
        raise InputError(
            "the kernel must be one column of samples, no more than twice as long as y, "
            f"but has shape {samples.shape}"
        )
    require_all_rows(np.isfinite(samples), samples, "the kernel must be finite and not missing")
    if origin is None:
        middle = (len(samples) - 1) // 2
        end_mass = np.abs(np.roll(samples, n // 4)[: n // 2]).sum()
        if len(samples) == n >= 16 and end_mass > 0.9 * np.abs(samples).sum():  # FFT order
            return np.roll(samples, middle), middle
        return samples, middle
    if not isinstance(origin, int | np.integer) or not 0 <= origin < len(samples):
        raise InputError(f"origin must be an index from 0 to {len(samples) - 1}, not {origin!r}")
    return samples, int(origin)


def _partition_kernel(
    kernel: object, n: int, step: float
) -> tuple[Callable[[Array], Array], Array]:
    """Return K as a function of arrays, and the initial edges of its quadrature, in samples."""
    edges = np.arange(1 - 2 * n, 2 * n) / 2  # 0 is an edge, since K may jump there
    function: Callable[..., object]
    if callable(kernel) and not hasattr(kernel, "free_symbols"):
        function, centers = kernel, np.zeros(1)
        extra_edges = [np.arange(-lag, lag, 1 / count) for lag, count in _SUBDIVISIONS]
    else:
        function, centers = compile_kernel(kernel, edges * step)
        centers = np.union1d(0, centers / step)
        extra_edges = [centers]
    if len(centers) <= _MAX_GRADED_CENTERS:
        extra_edges += [np.add.outer(centers, side * _GRADED_OFFSETS).ravel() for side in (-1, 1)]
    extra = np.concatenate(extra_edges)
    return _vectorize_kernel(function), np.union1d(edges, extra[abs(extra) < n - 0.5])


def _vectorize_kernel(kernel: Callable[..., object]) -> Callable[[Array], Array]:
    def evaluate_kernel(lags: Array) -> Array:
        try:
            result = np.broadcast_to(np.asarray(kernel(lags)), lags.shape)
        except TypeError, ValueError:  # the function accepts only scalars
            result = np.array([kernel(lag) for lag in lags.tolist()])
        return to_float64(parse_numbers(result, "the kernel"), "the kernel")

    return evaluate_kernel


def _integrate_cells(kernel: Callable[[Array], Array], edges: Array, n: int, step: float) -> Array:
    """∫K over the cell around each lag from 1 − n to n − 1, by bisection of `edges`."""
    gauss, gauss_weights = legendre.leggauss(8)
    # Lobatto's rule includes a panel's endpoints, so it detects jumps that Gauss's rule misses.
    legendre_6 = legendre.Legendre.basis(6)
    lobatto = np.concatenate([[-1], legendre_6.deriv().roots().real, [1]])
    lobatto_weights = 1 / (21 * legendre_6(lobatto) ** 2)
    lobatto[[0, -1]] *= 1 - 1e-9

    def apply_rule(nodes: Array, weights: Array) -> Array:
        pairs = zip(nodes, weights, strict=True)
        return radius * sum(w * kernel(midpoints + u * radius) for u, w in pairs)

    radius, max_integral, cells = np.diff(edges) * (step / 2), 0.0, np.zeros(2 * n - 1)
    midpoints = (edges[:-1] + edges[1:]) * (step / 2)
    cell_indices = np.searchsorted(np.arange(1 - n, n) + 0.5, edges[:-1], side="right")
    for _ in range(_MAX_BISECTIONS):
        integrals = apply_rule(gauss, gauss_weights)
        max_integral = np.abs(integrals).max(initial=max_integral, where=np.isfinite(integrals))
        is_unconverged = (
            np.abs(integrals - apply_rule(lobatto, lobatto_weights)) > 1e-13 * max_integral
        )
        is_unconverged &= np.isfinite(integrals)
        np.add.at(cells, cell_indices[~is_unconverged], integrals[~is_unconverged])
        if not is_unconverged.any():
            return _require_finite_cells(cells, step)
        if is_unconverged.sum() > 8 * n + 4096:
            break
        midpoints = (
            midpoints[is_unconverged, None] + np.outer(radius[is_unconverged], [-0.5, 0.5])
        ).ravel()
        radius, cell_indices = (
            radius[is_unconverged].repeat(2) / 2,
            cell_indices[is_unconverged].repeat(2),
        )
    raise InputError(
        "the quadrature of the kernel over the cells did not converge: give its weights instead"
    )


def _require_finite_cells(cells: Array, step: float) -> Array:
    """Replace NaN away from the support, where 0·exp(x) overflows, by 0; reject it elsewhere."""
    is_nonzero = np.isfinite(cells) & (cells != 0)
    is_near_support = np.convolve(is_nonzero, np.ones(3), "same") > 0 if is_nonzero.any() else True
    if len(
        invalid_indices := np.flatnonzero(np.isinf(cells) | (np.isnan(cells) & is_near_support))
    ):
        raise InputError(
            f"the kernel is not finite near {(invalid_indices[0] - len(cells) // 2) * step:g}"
        )
    return np.nan_to_num(cells)
