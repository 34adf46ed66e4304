"""The selection of the basis and the kernel that a dense fit computes with.

A fit depends on the null space but not on its basis, and on the kernel only through contrasts. The
solver may therefore use the best-conditioned choice, whichever space the caller specified.
"""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import Functional, compute_exact_bounds, compute_locations
from workbench.core.inputs import Array
from workbench.kernels.breakpoints import validate_breakpoints
from workbench.kernels.kriging import Kriging
from workbench.kernels.periods import snap_resonant_roots
from workbench.kernels.process import Process, SplineProcess
from workbench.kernels.propagated import PropagatedProcess
from workbench.kernels.protocol import Kernel
from workbench.solvers.protocol import ModelSpec
from workbench.spaces.space import Space, derive
from workbench.symbolic.evaluation import evaluate_expression
from workbench.symbolic.operators import Penalty
from workbench.symbolic.parsing import convert_to_expression
from workbench.symbolic.stationary import derive_generalized_covariance
from workbench.symbolic.symbols import x

type _NullBasis = tuple[sympy.Expr, ...]

_ELEMENTARY_FUNCTIONS = sympy.exp, sympy.log, sympy.sin, sympy.cos, sympy.sinh, sympy.cosh


class KernelSelector:
    """The kernel of a model specification, both as stated and in a well-conditioned form."""

    def __init__(self, problem: ModelSpec) -> None:
        self.problem = problem
        low, high = map(convert_to_expression, compute_exact_bounds(problem.observations))
        self.hull = low, high if high != low else low + 1

    @cached_property
    def domain(self) -> tuple[sympy.Expr, sympy.Expr]:
        given = getattr(self.problem.space, "domain", None)
        if self.problem.period is not None:
            start = given[0] if given and given[0].is_number else sympy.S.Zero
            return start, start + self.problem.period
        return given if given and all(end.is_number for end in given) else self.hull

    @cached_property
    def space(self) -> Any:
        """The caller's Space or Kernel, or a Space with initial conditions at the first x."""
        problem, given = self.problem, self.problem.space
        if problem.penalty is None:
            return given
        if given is not None and (
            problem.period is None or (given.periodic and given.domain == self.domain)
        ):
            return given.at(problem.params)
        conditions = "initial" if problem.period is None else "periodic"
        penalty = problem.penalty.substitute_parameters(problem.params)
        return derive(penalty, self.domain, conditions, null_basis=self._given_basis)

    @cached_property
    def stated_kernel(self) -> Kernel:
        if self.problem.penalty is None:
            is_kriging = isinstance(self.space, Kriging)
            return self.space.build_process(self.problem.params) if is_kriging else self.space
        period = None if self.problem.period is None else self.domain
        return Process(self.space.kernel, tuple(self.space.null_basis), period)

    def build_conditioned_kernel(self, arithmetic: Arithmetic) -> Kernel:
        """Return a kernel with the same null space and contrasts, and less rounding error."""
        problem = self.problem
        if problem.penalty is None:
            if not isinstance(self.space, Kriging):
                return self.stated_kernel
            process = self.space.build_process(problem.params)
            if self.space.parameters:
                validate_breakpoints(process.kernel, self.space.covariance, problem.observations)
            return self._build_orthonormal_process(process.kernel, process.null_basis, arithmetic)
        penalty = problem.penalty.substitute_parameters(problem.params)
        if problem.period is not None:
            penalty = snap_resonant_roots(penalty, problem.period, arithmetic)
            space = derive(penalty, self.domain, "periodic", null_basis=self._given_basis)
            return Process(space.kernel, space.null_basis, self.domain)
        if not penalty.is_constant:
            if elementary := _derive_elementary_space(penalty, self.hull, self._given_basis):
                return self._build_orthonormal_process(
                    elementary.kernel, elementary.null_basis, arithmetic
                )
            return PropagatedProcess(penalty, self.hull)
        low, high = self.hull
        centre = (low + high) / 2
        if not any(penalty.operator.coefficients[:-1]):
            powers = tuple(x**k for k in range(penalty.operator.order))
            kernel, origin = (
                derive_generalized_covariance(penalty, 0, 0)[0],
                self._select_origin(arithmetic),
            )
            centre -= sympy.Rational(origin) if origin else 0
            return SplineProcess(
                kernel, powers, origin=origin, centre=centre, radius=(high - low) / 2
            )
        kernel, modes = derive_generalized_covariance(
            penalty, math.frexp(high - low)[1], arithmetic.bits
        )
        basis = tuple(f.xreplace({x: x - centre}) for f in modes)
        return self._build_orthonormal_process(kernel, basis, arithmetic)

    def _build_orthonormal_process(
        self, kernel: sympy.Expr, basis: _NullBasis, arithmetic: Arithmetic
    ) -> Process:
        basis = _orthonormalise_basis(basis, _sample_points(self.problem.observations, *self.hull))
        return Process(kernel, basis).shift_origin(self._select_origin(arithmetic))

    def _select_origin(self, arithmetic: Arithmetic) -> float:
        """Return the origin for x: nonzero if the data are far from zero for their range."""
        low, high = map(float, self.hull)
        return low if arithmetic.is_float64 and abs(low) > 4 * (high - low) else 0.0

    def require_bounded(self, functional: Functional) -> None:
        if isinstance(self.problem.space, Kriging):
            self.problem.space.require_bounded(functional, self.problem.params)

    @property
    def _given_basis(self) -> _NullBasis | None:
        """The caller's null basis, which SymPy might be unable to derive."""
        given = self.problem.space
        return None if given is None else given.at(self.problem.params).specification.basis


@lru_cache(maxsize=64)
def _derive_elementary_space(
    penalty: Penalty, domain: tuple[sympy.Expr, sympy.Expr], basis: _NullBasis | None
) -> Space | None:
    """Return the space if its kernel has an elementary closed form, and else None."""
    try:
        space = derive(penalty, domain, null_basis=basis)
    except InputError:
        return None
    parts = space.kernel.atoms(sympy.Function, sympy.Integral)
    is_elementary = all(isinstance(f, _ELEMENTARY_FUNCTIONS) for f in parts if f.free_symbols)
    return space if is_elementary else None


def _sample_points(observations: Functional, low: sympy.Expr, high: sympy.Expr) -> Array:
    """Return some observed coordinates, and Chebyshev points, which alias with no period."""
    observed = np.unique(compute_locations(observations))
    observed = observed[np.linspace(0, len(observed) - 1, 12).astype(int)]
    inner = float(low) + float(high - low) * (np.polynomial.chebyshev.chebpts1(41) + 1) / 2
    return np.concatenate([observed, inner])


def _orthonormalise_basis(basis: _NullBasis, points: Array) -> _NullBasis:
    """Return a basis of the same span, by Gram–Schmidt on `points` at sufficient precision."""
    combined = list(basis)
    for digits in (40, 160, 640) if basis else ():
        with (arithmetic := Arithmetic(digits)).use_precision():
            columns = [evaluate_expression(f, {x: points}, arithmetic) for f in basis]
            work = np.hstack([columns, arithmetic.to_array(np.eye(len(basis)))])
            values, independent = work[:, : len(points)], list[int]()
            for k, column in enumerate(columns):
                for j in independent * 2:
                    work[k] -= (values[j] @ values[k]) * work[j]
                length = arithmetic.compute_sqrt(values[k] @ values[k])
                if length * 10 ** (digits - 20) > abs(column).max():
                    work[k] /= length
                    independent.append(k)
            for k in independent:
                coefficients = map(convert_to_expression, work[k, len(points) :])
                combined[k] = sympy.Add(*(c * f for c, f in zip(coefficients, basis, strict=True)))
        if len(independent) == len(basis):
            break
    return tuple(combined)
