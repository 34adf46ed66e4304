"""The covariance interface through which a solver evaluates a prior."""

from collections.abc import Mapping
from typing import Protocol

lazy import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.functionals import Functional
from workbench.core.inputs import Array

type ParameterValues = Mapping[str, sympy.Expr]  # exact numbers, by parameter name


class Kernel(Protocol):
    """The prior f = Σ d_ν φ_ν + Z, with fixed effects d and Cov(Z(s), Z(t)) = W(s, t)."""

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names for which `params` must hold values."""

    def evaluate_null_basis(
        self, functional: Functional, params: ParameterValues, arithmetic: Arithmetic
    ) -> Array:
        """Return the matrix T, with entries L_i φ_ν for the rows L_i of `functional`."""

    def compute_gram(
        self, left: Functional, right: Functional, params: ParameterValues, arithmetic: Arithmetic
    ) -> Array:
        """Return the Gram matrix L_i L_j W, for the rows L_i of `left` and L_j of `right`."""
