"""The kernel of a penalty that has no closed form, computed from its state-space dynamics.

Let Φ(x) be the transition matrix from the midpoint of the data to x, and C(x) the covariance of the
process noise accumulated over that interval, mapped back to the midpoint. The first row φ of Φ is a
null basis, and for s ≤ t the kernel is φ(s) C(s) φ(t)'. Derivatives use the later rows of Φ.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.kernels.process import BaseProcess
from workbench.kernels.state_space import get_state_space
from workbench.numeric.dynamics import TabulatedStepForm
from workbench.numeric.linalg import create_identity, multiply_matrices
from workbench.symbolic.operators import Penalty


@dataclass(frozen=True)
class PropagatedProcess(BaseProcess):
    """The `Kernel` of a penalty without parameters, centred on the data's range `hull`."""

    penalty: Penalty
    hull: tuple[sympy.Expr, sympy.Expr]
    is_perturbed: bool = False

    def differentiate_kernel(self, s_order: int, t_order: int) -> _PropagatedKernel:
        return _PropagatedKernel(self, s_order, t_order)

    def evaluate_null_functions(self, order: int, at: Array, arithmetic: Arithmetic) -> Array:
        return self.compute_factors(order, at, arithmetic)[0]

    @property
    def nullity(self) -> int:
        return self.penalty.operator.order

    def compute_factors(self, order: int, at: Array, arithmetic: Arithmetic) -> tuple[Array, ...]:
        """Return φ and φC for the derivative of `order`, along a new last axis."""
        if arithmetic.is_exact:
            raise InputError(f"a fit with the penalty {self.penalty} is not rational: give digits=")
        low, high = arithmetic.to_array(self.hull)
        ends = min(low, at.min(initial=low)), max(high, at.max(initial=high))
        points, index = np.unique(at, return_inverse=True)
        factors = _get_transition_table(self, ends, arithmetic).compute_factors(order, points)
        return tuple(self._perturb_values(factor)[index.reshape(at.shape)] for factor in factors)


@dataclass(frozen=True)
class _PropagatedKernel:
    """The `BranchEvaluator` of one partial derivative of a `PropagatedProcess`."""

    process: PropagatedProcess
    s_order: int
    t_order: int

    def compute_degree(self) -> None:
        return None

    def compute_matrix(self, left: Array, right: Array, arithmetic: Arithmetic) -> Array:
        (a, ac), (b, bc) = self._compute_factor_pairs(left, right, arithmetic)
        return np.where(
            left[:, None] <= right, multiply_matrices(ac, b.T), multiply_matrices(a, bc.T)
        )

    def evaluate_branches(
        self, left: Array, right: Array, is_upper: Array, arithmetic: Arithmetic
    ) -> Array:
        (a, ac), (b, bc) = self._compute_factor_pairs(left, right, arithmetic)
        return np.where(is_upper, (a * bc).sum(axis=-1), (ac * b).sum(axis=-1))

    def _compute_factor_pairs(
        self, left: Array, right: Array, arithmetic: Arithmetic
    ) -> Iterator[tuple[Array, ...]]:
        sides = (self.s_order, left), (self.t_order, right)
        return (self.process.compute_factors(order, at, arithmetic) for order, at in sides)


class _TransitionTable:
    """Φ, Φ⁻¹ and C at nodes between the two `ends`, so that any point is one short step away."""

    def __init__(
        self, process: PropagatedProcess, ends: tuple[Number, Number], arithmetic: Arithmetic
    ) -> None:
        system, (low, high) = (
            get_state_space(process.penalty, {}),
            arithmetic.to_array(process.hull),
        )
        unit = math.ldexp(0.7 if process.is_perturbed else 1.0, -math.frexp(high - low)[1])
        self.unit, self.identity_matrix = (
            arithmetic.to_number(unit),
            create_identity(system.order, arithmetic),
        )
        self.gain = system.compute_gain(self.unit, arithmetic)
        self.dynamics = system.build_dynamics(ends, self.unit, False, arithmetic)
        sites = np.array([ends[0], (low + high) / 2, ends[1]])
        self.nodes = np.unique(np.concatenate([sites, self.dynamics.compute_breakpoints(sites)]))
        self.states = np.tile(
            [self.identity_matrix, self.identity_matrix, self.identity_matrix * 0],
            (len(self.nodes), 1, 1, 1),
        )
        middle = int(np.searchsorted(self.nodes, sites[1]))
        for path in np.arange(middle, len(self.nodes)), np.arange(middle, -1, -1):
            steps = self._compute_steps(self.nodes[path[:-1]], self.nodes[path[1:]])
            for k, *step in zip(range(len(path) - 1), *steps, strict=True):
                self.states[path[k + 1]] = _advance_state(self.states[path[k]], step)

    def compute_factors(self, order: int, points: Array) -> tuple[Array, Array]:
        node = np.searchsorted((self.nodes[:-1] + self.nodes[1:]) / 2, points)
        start = self.states[node].swapaxes(0, 1)
        forward, _, noise = _advance_state(start, self._compute_steps(self.nodes[node], points))
        row = forward[:, order] * self.unit**order
        return row, (row[:, None] @ noise)[:, 0] * self.gain

    def _compute_steps(self, start: Array, end: Array) -> tuple[Array, Array, Array]:
        """Return the forward and backward transitions, and the noise of the backward step."""
        form = self.dynamics.form
        assert isinstance(form, TabulatedStepForm)  # the coefficients are variable
        m, (j, k, _) = len(self.identity_matrix), np.transpose(form.entries)
        tables = np.tile(
            np.vstack([self.identity_matrix, self.identity_matrix]), (2, len(start), 1, 1)
        )
        for table, pair in zip(tables, [(start, end), (end, start)], strict=True):
            table[:, j, k] = self.dynamics.compute_table(*pair)
        upper = tables[1, :, m:]
        return tables[0, :, :m], tables[1, :, :m], np.where(np.tri(m), upper.swapaxes(1, 2), upper)


def _advance_state(state: Iterable[Array], step: Iterable[Array]) -> tuple[Array, Array, Array]:
    """Apply one step. Its backward noise is its forward noise, mapped back and negated."""
    (forward, back, noise), (step_forward, step_back, step_noise) = state, step
    return (
        step_forward @ forward,
        back @ step_back,
        noise - back @ step_noise @ back.swapaxes(-1, -2),
    )


_get_transition_table = lru_cache(maxsize=8)(_TransitionTable)
