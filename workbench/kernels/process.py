"""The matrices T and Σ: functionals applied to a null basis and to a kernel."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import ConvergenceError, InputError
from workbench.core.functionals import Functional
from workbench.core.inputs import Array
from workbench.kernels import branches
from workbench.kernels.branches import (
    KernelBranches,
    build_symmetric_kernel,
    differentiate_kernel,
    integrate_kernel,
)
from workbench.kernels.breakpoints import find_breakpoint_nodes, integrate_piecewise_terms
from workbench.kernels.functional_terms import (
    FunctionalPart,
    Period,
    assemble_rows,
    decompose_functional,
)
from workbench.kernels.protocol import ParameterValues
from workbench.numeric import linalg, quadrature
from workbench.symbolic.evaluation import evaluate_expression
from workbench.symbolic.symbols import s, t, x

_MAX_CANCELLATION = 256  # the largest factor by which a closed form may cancel in float64


class BranchEvaluator(Protocol):
    """A function of s and t with one smooth branch on each side of the diagonal."""

    def compute_degree(self) -> int | None:
        """Return the maximum degree in s or t, or None unless it is a polynomial."""

    def compute_matrix(self, left: Array, right: Array, arithmetic: Arithmetic) -> Array:
        """Return the matrix of values at s = left[i] and t = right[j]."""

    def evaluate_branches(
        self, left: Array, right: Array, is_upper: Array, arithmetic: Arithmetic
    ) -> Array:
        """Evaluate the branch for s > t where `is_upper` is true, and else that for s ≤ t."""


class BaseProcess(ABC):
    """A `Kernel` without parameters. `is_perturbed` changes the rounding of its float64 values."""

    parameters: tuple[str, ...] = ()
    period: Period | None = None
    origin: float = 0.0  # subtracted from the arguments of the kernel and of the basis
    is_perturbed: bool = False

    @property
    @abstractmethod
    def nullity(self) -> int: ...

    @abstractmethod
    def evaluate_null_functions(self, order: int, at: Array, arithmetic: Arithmetic) -> Array:
        """Return one column per null basis function: its derivative of `order` at `at`."""

    @abstractmethod
    def differentiate_kernel(self, s_order: int, t_order: int) -> BranchEvaluator:
        """Return the partial derivative of the kernel of these orders."""

    def evaluate_null_basis(
        self, functional: Functional, params: ParameterValues, arithmetic: Arithmetic
    ) -> Array:
        parts = decompose_functional(functional, self.period, arithmetic, self.origin)
        if not (parts and self.nullity):
            return arithmetic.create_zeros(functional.size, self.nullity)
        blocks = [
            (part, self._perturb_values(self._evaluate_part_basis(part, arithmetic)))
            for part in parts
        ]
        return assemble_rows(blocks, functional.size, arithmetic)

    def compute_gram(
        self,
        left: Functional,
        right: Functional,
        params: ParameterValues,
        arithmetic: Arithmetic,
    ) -> Array:
        first = decompose_functional(left, self.period, arithmetic, self.origin)
        second = (
            first
            if left is right
            else decompose_functional(right, self.period, arithmetic, self.origin)
        )
        if not (first and second):
            return arithmetic.create_zeros(left.size, right.size)
        blocks: dict[tuple[FunctionalPart, FunctionalPart], Array] = {}
        for a in first:
            for b in second:
                blocks[a, b] = (
                    blocks[b, a].T if (b, a) in blocks else self._compute_block(a, b, arithmetic)
                )
        rows = [
            (a, assemble_rows([(b, blocks[a, b].T) for b in second], right.size, arithmetic).T)
            for a in first
        ]
        return np.ascontiguousarray(assemble_rows(rows, left.size, arithmetic))

    def compute_diagonal(self, functional: Functional, arithmetic: Arithmetic) -> Array | None:
        """Return the diagonal of the Gram matrix, or None unless each row is at one point."""
        parts = decompose_functional(functional, self.period, arithmetic, self.origin)
        if len(parts) != 1 or (part := parts[0]).densities or not part.covers_rows(functional.size):
            return None
        kernel = self.differentiate_kernel(part.order, part.order)
        values = kernel.evaluate_branches(part.at, part.at, np.array(False), arithmetic)
        return self._perturb_values(values) * part.scale**2

    def _perturb_values(self, values: Array) -> Array:
        return linalg.perturb_values(values) if self.is_perturbed else values

    def _evaluate_part_basis(
        self, part: FunctionalPart, arithmetic: Arithmetic, degree: int | None = None
    ) -> Array:
        if part.densities is None:
            return self.evaluate_null_functions(part.order, part.at, arithmetic)
        arithmetic.require_rounding("these integrals")
        functions = partial(self.evaluate_null_functions, 0, arithmetic=arithmetic)
        return quadrature.integrate_functions(functions, degree, part.densities, arithmetic)

    def _compute_block(self, a: FunctionalPart, b: FunctionalPart, arithmetic: Arithmetic) -> Array:
        if a.densities and not b.densities:
            return self._compute_block(b, a, arithmetic).T
        kernel = self.differentiate_kernel(a.order, b.order)
        if not b.densities:
            return self._perturb_values(kernel.compute_matrix(a.at, b.at, arithmetic))
        closed_form, cancellation = self._integrate_closed_form(a, b, arithmetic)
        if closed_form is not None and cancellation <= _MAX_CANCELLATION:
            return closed_form
        arithmetic.require_rounding("these integrals")

        # A perturbed process also perturbs the nodes, because they are rounded too.
        def evaluate_kernel(left: Array, right: Array, is_upper: Array) -> Array:
            try:
                return kernel.evaluate_branches(
                    left, self._perturb_values(right.copy()), is_upper, arithmetic
                )
            except (ConvergenceError, InputError) as error:
                raise quadrature.UnresolvedKernelError(
                    f"integrals need a kernel that is smooth on each side of s = t, up to the "
                    f"diagonal itself, but {error}"
                ) from None

        degree = kernel.compute_degree()
        try:
            if a.densities:
                block = quadrature.integrate_kernel_twice(
                    evaluate_kernel, degree, a.densities, b.densities, arithmetic
                )
            else:
                block = quadrature.integrate_kernel_once(
                    evaluate_kernel, degree, a.at, b.densities, arithmetic
                )
        except quadrature.UnresolvedKernelError:
            if closed_form is None:
                raise
            return closed_form
        return self._perturb_values(block)

    def _integrate_closed_form(
        self, a: FunctionalPart, b: FunctionalPart, arithmetic: Arithmetic
    ) -> tuple[Array | None, float]:
        """Return the block from a primitive of the kernel, and its cancellation in float64."""
        return None, 0


@dataclass(frozen=True)
class Process(BaseProcess):
    """A process given by formulas. `kernel` is the branch for s ≤ t."""

    kernel: sympy.Expr
    null_basis: tuple[sympy.Expr, ...]
    period: Period | None = None
    origin: float = 0.0
    is_perturbed: bool = False

    @property
    def nullity(self) -> int:
        return len(self.null_basis)

    def shift_origin(self, origin: float) -> Process:
        """Return the process with arguments measured from `origin`, for float64 resolution."""
        if not origin:
            return self
        shift = {v: v + sympy.Rational(origin) for v in (s, t, x)}
        basis = tuple(f.xreplace(shift) for f in self.null_basis)
        return Process(self.kernel.xreplace(shift), basis, origin=origin)

    def evaluate_null_functions(self, order: int, at: Array, arithmetic: Arithmetic) -> Array:
        return _evaluate_columns(
            [f.diff(x, order) if order else f for f in self.null_basis], at, arithmetic
        )

    def differentiate_kernel(self, s_order: int, t_order: int) -> KernelBranches:
        return differentiate_kernel(
            build_symmetric_kernel(self.kernel, self.period), s_order, t_order
        )

    def _evaluate_part_basis(
        self, part: FunctionalPart, arithmetic: Arithmetic, degree: int | None = None
    ) -> Array:
        if part.densities and part.weight and not arithmetic.is_float64:
            primitives = [branches.find_primitive(f * part.weight, x) for f in self.null_basis]
            if None not in primitives:
                lower, upper = (
                    _evaluate_columns(primitives, end, arithmetic) for end in part.densities[:2]
                )
                return upper - lower
        return super()._evaluate_part_basis(
            part, arithmetic, branches.compute_degree(self.null_basis, x)
        )

    def _compute_block(self, a: FunctionalPart, b: FunctionalPart, arithmetic: Arithmetic) -> Array:
        if not (b.densities and find_breakpoint_nodes(self.kernel)):
            return super()._compute_block(a, b, arithmetic)
        block, remainder = integrate_piecewise_terms(self.kernel, a, b, arithmetic)
        if remainder == 0:
            return self._perturb_values(block)
        smooth_process = replace(self, kernel=remainder)
        return self._perturb_values(block) + smooth_process._compute_block(a, b, arithmetic)

    def _integrate_closed_form(
        self, a: FunctionalPart, b: FunctionalPart, arithmetic: Arithmetic
    ) -> tuple[Array | None, float]:
        kernel = self.differentiate_kernel(a.order, b.order)
        for part, variable in ((b, t), (a, s)):
            if part.densities:
                integral = integrate_kernel(kernel, variable, part.weight) if part.weight else None
                if integral is None:
                    return None, 0
                kernel = integral
        (left, i), (right, j) = _index_limits(a), _index_limits(b)
        corners = self._perturb_values(
            kernel.compute_matrix(left, left if a is b else right, arithmetic)
        )
        block = corners[:, j[1]] - corners[:, j[0]]
        block = block[i[1]] - block[i[0]] if a.densities else block
        if not arithmetic.is_float64:
            return block, 0
        areas = np.outer(left[i[1]] - left[i[0]] if a.densities else 1, right[j[1]] - right[j[0]])
        return block, abs(corners).max() / areas.min() / (abs(block / areas).max() or 1e-300)


@dataclass(frozen=True)
class SplineProcess(Process):
    """The process of D^m: a `kernel` in t − s, and the powers of (x − centre)/radius.

    `null_basis` holds the unscaled powers. They are shifted and evaluated without SymPy, which
    would dominate the time of a small fit.
    """

    centre: sympy.Expr = sympy.S.Zero  # measured from the origin
    radius: sympy.Expr = sympy.S.One

    def evaluate_null_functions(self, order: int, at: Array, arithmetic: Arithmetic) -> Array:
        centre, radius = map(arithmetic.to_number, (self.centre, self.radius))
        u, values = (at - centre) / radius, arithmetic.create_zeros(len(at), self.nullity)
        for k in range(order, self.nullity):
            values[:, k] = u ** (k - order) * (math.perm(k, order) / radius**order)
        return values

    def _evaluate_part_basis(
        self, part: FunctionalPart, arithmetic: Arithmetic, degree: int | None = None
    ) -> Array:
        if part.densities is None:
            return self.evaluate_null_functions(part.order, part.at, arithmetic)
        scaled_basis = tuple(
            f.xreplace({x: (x - self.centre) / self.radius}) for f in self.null_basis
        )
        return Process(self.kernel, scaled_basis)._evaluate_part_basis(part, arithmetic)


def _evaluate_columns(formulas: Sequence[sympy.Expr], at: Array, arithmetic: Arithmetic) -> Array:
    return np.column_stack(
        [evaluate_expression(formula, {x: at}, arithmetic) for formula in formulas]
    )


def _index_limits(part: FunctionalPart) -> tuple[Array, Array]:
    """Return the distinct coordinates, and the indices of any lower and upper limits in them."""
    if not part.densities:
        return part.at, np.empty((2, 0), int)
    coordinates, index = np.unique(np.concatenate(part.densities[:2]), return_inverse=True)
    return coordinates, index.reshape(2, -1)
