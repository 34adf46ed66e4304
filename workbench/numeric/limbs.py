"""Multiprecision dot products with a single rounding, for kernels whose terms cancel."""

import math

import numpy as np

from workbench.core.inputs import Array
from workbench.numeric.codegen import compile_lazily

LIMB_BITS = 24


def split_into_limbs(mantissas: list[int], length: int) -> Array:
    """Return each of `mantissas` as `length` signed base-2²⁴ limbs, most significant first."""
    raw = b"".join(abs(m).to_bytes(3 * length, "big") for m in mantissas)
    digits = np.frombuffer(raw, np.uint8).reshape(-1, length, 3) @ np.array([2**16, 2**8, 1])
    return digits * np.array([-1 if m < 0 else 1 for m in mantissas])[:, None]


@compile_lazily
def compute_dot_products(
    u: Array, u_exponents: Array, v: Array, v_exponents: Array, is_pending: Array, out: Array
) -> None:
    """Set out[i, j] = Σ_k u[i, k]·v[j, k] where `is_pending`, and clear that flag on success.

    A number is Σ_p limbs[p]·2^(24 (exponent − p − 1)), to within 2 units of its last limb. Success
    means a relative error below 2⁻⁵⁰, or a result below the range of float64.
    """
    rank, length = u.shape[1:]
    total = np.zeros(length, np.int64)
    error_bound = 8.0 * rank * length
    for i in range(len(u)):
        for j in range(len(v)):
            if not is_pending[i, j]:
                continue
            max_exponent = u_exponents[i, 0] + v_exponents[j, 0]
            for k in range(rank):
                max_exponent = max(max_exponent, u_exponents[i, k] + v_exponents[j, k])
            total[:] = 0
            for k in range(rank):
                shift = max_exponent - u_exponents[i, k] - v_exponents[j, k]
                for limb in range(length - shift):
                    partial_sum = 0
                    for p in range(limb + 1):
                        partial_sum += u[i, k, p] * v[j, k, limb - p]
                    total[limb + shift] += partial_sum
            for limb in range(length - 1, 0, -1):
                total[limb - 1] += total[limb] >> 24
                total[limb] &= 2**24 - 1
            # Exact for as long as the leading digits cancel.
            value, limb = float(total[0]), 0
            while limb < length - 2 and abs(value) < 2.0**100:
                limb += 1
                value = value * 2.0**24 + total[limb]
            scale = 24 * (max_exponent - 2 - limb)
            out[i, j] = math.ldexp(value, max(min(scale, 2000), -2000))
            is_pending[i, j] = abs(value) < error_bound * 2.0**50 and scale > -1160
