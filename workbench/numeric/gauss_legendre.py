"""Gauss–Legendre rules in any precision, with Lagrange interpolation at their nodes."""

from functools import cached_property, lru_cache

import flint
import gmpy2
import numpy as np
from numpy.polynomial.legendre import legvander

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.core.shared_precision import use_flint_precision
from workbench.numeric.linalg import multiply_matrices


class GaussRule:
    """`size` ascending nodes and their weights, on [0, 1].

    Instances are shared, so cached properties use `arithmetic`, not the caller's precision.
    """

    def __init__(self, size: int, arithmetic: Arithmetic) -> None:
        with use_flint_precision(arithmetic.bits + 20):
            pairs = [flint.arb.legendre_p_root(size, k, weight=True) for k in range(size)]
            mapped_pairs = [
                (_get_midpoint((1 - node) / 2), _get_midpoint(weight / 2)) for node, weight in pairs
            ]
        self.size, self.arithmetic = size, arithmetic
        self.nodes, self.weights = arithmetic.to_array(mapped_pairs).T

    def evaluate_lagrange_basis(self, points: Array) -> Array:
        """Return the Lagrange polynomials at `points` in [0, 1], along a new last axis."""
        return self._compute_node_products(points) / self._norms

    @cached_property
    def check_table(self) -> tuple[Array, Array, Array]:
        """Test points for an interpolant, and the Lagrange polynomials and their derivatives there.

        The points are the two endpoints, and two interior points that are not nodes.
        """
        points = self.arithmetic.to_array([0, 0.3125, 0.59375, 1])
        with self.arithmetic.use_precision():
            values, poles = self.evaluate_lagrange_basis(points), 1 / (points[:, None] - self.nodes)
            return points, values, values * (poles.sum(axis=1, keepdims=True) - poles)

    def integrate_lagrange_basis(self, points: Array) -> Array:
        """Return the integrals of the Lagrange polynomials from 0 to each of `points`."""
        # ∫P_k = (P_(k+1) − P_(k−1))/(2k + 1), with P_(−1) = −1.
        legendre = legvander(2 * points - 1, self.size)
        previous = np.column_stack([-legendre[:, 0], legendre[:, :-2]])
        return multiply_matrices(legendre[:, 1:] - previous, self._legendre_transform)

    @cached_property
    def integration_matrix(self) -> Array:
        """`integrate_lagrange_basis` up to the nodes themselves."""
        with self.arithmetic.use_precision():
            return self.integrate_lagrange_basis(self.nodes)

    @cached_property
    def _legendre_transform(self) -> Array:
        with self.arithmetic.use_precision():
            return legvander(2 * self.nodes - 1, self.size - 1).T * self.weights / 2

    @cached_property
    def _norms(self) -> Array:
        with self.arithmetic.use_precision():
            return self._compute_node_products(self.nodes).diagonal()

    def _compute_node_products(self, points: Array) -> Array:
        """Return Π (point − node) over all nodes but one, without dividing by zero at a node."""
        differences = 4 * (points[..., None] - self.nodes)
        one = np.ones_like(differences[..., :1])
        prefix_products = np.cumprod(np.concatenate([one, differences[..., :-1]], axis=-1), axis=-1)
        suffix_products = np.cumprod(
            np.concatenate([one, differences[..., :0:-1]], axis=-1), axis=-1
        )
        return prefix_products * suffix_products[..., ::-1]


def _get_midpoint(ball: flint.arb) -> gmpy2.mpq:
    mantissa, exponent = map(int, ball.mid().man_exp())
    return mantissa * gmpy2.mpq(2) ** exponent


get_gauss_rule = lru_cache(maxsize=64)(GaussRule)


def get_panel_node_count(arithmetic: Arithmetic) -> int:
    """Return the number of nodes per panel for a function not known to be a polynomial."""
    return arithmetic.bits // 5 + 6
