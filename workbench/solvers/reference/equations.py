"""The definition of the best linear unbiased predictor, and the equations derived from it."""

import gmpy2
import numpy as np
import sympy

from workbench.core.inputs import Array
from workbench.spaces import normal_equations


class PredictorEquations:
    """The stationarity equations of a predictor's mean squared error, from `wb.normal_equations`.

    The data are y = Td + z + e with Cov z = vΣ and Cov e = R, where v = 1/α. A target has the mean
    φ'd and the covariance vk with y. Its predictor w'y minimises the mean squared error subject
    to unbiasedness, T'w = φ, whose Lagrange multipliers are μ.
    """

    def __init__(self) -> None:
        n, p = sympy.symbols("n p", integer=True, positive=True)
        v = sympy.Symbol("v", positive=True)
        gram, noise = (sympy.MatrixSymbol(name, n, n) for name in ("Sigma", "R"))
        w, k = (sympy.MatrixSymbol(name, n, 1) for name in ("w", "k"))
        mu, phi = (sympy.MatrixSymbol(name, p, 1) for name in ("mu", "phi"))
        basis = sympy.MatrixSymbol("T", n, p)
        # The target's own variance is constant in w, and is omitted.
        squared_error = w.T * (v * gram + noise) * w - 2 * v * w.T * k
        bias = basis.T * w - phi
        equations = normal_equations.normal_equations(squared_error + 2 * mu.T * bias, [w, mu])
        matrix, rhs = (side.blocks.tolist() for side in (equations.matrix, equations.rhs))
        self._matrix = sympy.lambdify([v, gram, noise, basis, n, p], matrix, "numpy")
        self._rhs = sympy.lambdify([v, k, phi], rhs, "numpy")

    def build_matrix(self, scale: gmpy2.mpfr, gram: Array, noise: Array, basis: Array) -> Array:
        return np.block(self._matrix(scale, gram, noise, basis, *basis.shape))

    def build_rhs(self, scale: gmpy2.mpfr, cross: Array, basis: Array) -> Array:
        """Return one column per target, given k as columns of `cross` and φ as rows of `basis`."""
        return np.block(self._rhs(scale, cross, basis.T))
