"""The inner products between which an adjoint is taken, and their Riesz representers."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import sympy
from numpy.typing import ArrayLike

from workbench.core.errors import InputError
from workbench.proofs.parts import has_unknown_function
from workbench.proofs.statement import is_matrix, parse_side
from workbench.spaces.space import Space
from workbench.symbolic.conditions import Condition, ConditionsLike, Domain, read_conditions
from workbench.symbolic.parsing import FormulaLike
from workbench.symbolic.realness import read_formula, require_real, sample_interval
from workbench.symbolic.symbols import get_real_symbol, s, t, x


@dataclass(frozen=True, init=False)
class L2:
    """The inner product ⟨f, g⟩ = ∫ weight·f·g dx from a to b.

    Parameters
    ----------
    a, b : str, number or sympy.Expr, default 0 and 1
        The ends of the interval, with a < b. They may be infinite.
    weight : str, number or sympy.Expr, default 1
        A positive formula in x.
    conditions : str or list of functionals, optional
        Boundary conditions: functionals that are 0 on every element.
    """

    domain: Domain
    weight: sympy.Expr
    conditions: tuple[Condition, ...]

    def __init__(
        self,
        a: FormulaLike = 0,
        b: FormulaLike = 1,
        weight: FormulaLike = 1,
        conditions: ConditionsLike = (),
    ) -> None:
        domain = tuple(
            sympy.S(e) if e in (np.inf, -np.inf) else read_formula(e, "an end of L2")
            for e in (a, b)
        )
        weight = read_formula(weight, "the weight of L2")
        require_real(sympy.Tuple(*domain), "an end of L2")
        if sympy.Tuple(*domain).has(x) or (domain[1] - domain[0]).is_extended_nonpositive:
            raise InputError(f"L2 needs constants a < b, not {a} and {b}")
        require_real(weight, "the weight of L2", {x: domain})
        samples = (weight.subs(x, point) for point in sample_interval(domain))
        if weight.is_nonpositive or any(sample.is_negative for sample in samples):
            raise InputError(f"the weight of L2 must be positive, not {weight}")
        conditions = read_conditions(conditions, domain)
        terms = sympy.Tuple(*(term for c in conditions for term in (*c.points, *c.integrals)))
        require_real(terms, "a condition of L2", {x: domain})
        vars(self).update(domain=domain, weight=weight, conditions=conditions)

    def build_element(self, name: str) -> sympy.Expr:
        return sympy.Function(name)(x)

    def compute_inner_product(self, f: sympy.Expr, g: sympy.Expr) -> sympy.Expr:
        return sympy.Integral(self.weight * f * g, (x, *self.domain))

    def build_hypotheses(self, f: sympy.Expr) -> list[sympy.Eq]:
        """The equations that every element satisfies, excluding the boundary conditions."""
        return []

    def compute_representer(self, functional: Condition) -> sympy.Expr:
        """The representer of the integrals in `functional`: L2 has none for values at points."""
        total = sympy.S.Zero
        for density, *ends in functional.integrals:
            _require_inside(self.domain, *ends)
            if tuple(ends) == self.domain:
                total += density
            else:
                steps = (sympy.Piecewise((density, x >= end), (0, True)) for end in ends)
                total += next(steps) - next(steps)
        return total / self.weight


@dataclass(frozen=True, init=False)
class Vectors:
    """The inner product ⟨u, v⟩ = u'R⁻¹v of column vectors.

    Parameters
    ----------
    covariance : matrix, int or sympy.Symbol
        The symmetric positive definite matrix R, or a number of entries, for R = I.
    """

    covariance: sympy.MatrixExpr

    def __init__(self, covariance: MatrixLike | sympy.Symbol) -> None:
        matrix = parse_side(covariance)
        require_real(matrix, "the covariance matrix or size of Vectors")
        if not is_matrix(matrix):
            if matrix.is_integer is False or matrix.is_positive is False:
                raise InputError(f"Vectors takes a covariance matrix or a size, not {covariance}")
            matrix = sympy.Identity(matrix)
        if matrix.rows != matrix.cols:
            raise InputError(f"a covariance matrix must be square, not of shape {matrix.shape}")
        if isinstance(matrix, sympy.MatrixBase):
            matrix = convert_to_exact_matrix(matrix)
        is_identity = isinstance(matrix, sympy.Identity)
        if sympy.S(matrix.rows).is_Integer and not (is_identity or matrix.has(sympy.MatrixSymbol)):
            entries = convert_to_exact_matrix(matrix.as_explicit())
            if not entries.is_symmetric() or entries.is_positive_definite is False:
                raise InputError("a covariance matrix must be symmetric and positive definite")
        vars(self).update(covariance=matrix)

    @property
    def size(self) -> sympy.Expr:
        return sympy.S(self.covariance.rows)

    def build_element(self, name: str) -> sympy.ImmutableMatrix:
        if not self.size.is_Integer:
            raise InputError("to and from functions, vectors need a size that is a number")
        return sympy.ImmutableMatrix([get_real_symbol(f"{name}_{i}") for i in range(self.size)])

    def compute_inner_product(self, u: sympy.MatrixExpr, v: sympy.MatrixExpr) -> sympy.Expr:
        if not (is_matrix(v) and v.shape == (self.size, 1)):
            raise InputError(f"the codomain has vectors of {self.size} entries, not {v}")
        if not isinstance(u, sympy.MatrixBase):
            return sympy.Trace(u.T * self.covariance.inv() * v)
        return (u.T * self.get_explicit_covariance().inv() * v)[0]

    def build_hypotheses(self, u: sympy.MatrixExpr) -> list[sympy.Eq]:
        matrix_symbols = self.covariance.atoms(sympy.MatrixSymbol)
        return [sympy.Eq(self.covariance.T, self.covariance)] if matrix_symbols else []

    def get_explicit_covariance(self) -> sympy.ImmutableMatrix:
        if self.covariance.has(sympy.MatrixSymbol):
            raise InputError("to and from functions, a covariance matrix needs explicit entries")
        return sympy.ImmutableMatrix(self.covariance.doit())


@dataclass(frozen=True)
class NativeInnerProduct:
    """A space's own inner product: Σ M_ν f·M_ν g + ∫ weight·Lf·Lg, for its conditions M_ν."""

    space: Space

    @property
    def domain(self) -> Domain:
        return self.space.domain

    @property
    def _condition_groups(self) -> tuple[Sequence[Condition], Sequence[Condition]]:
        """The periodicity conditions, which every element satisfies, and the M_ν."""
        first = len(self.space.conditions) - len(self.space.null_basis)
        return self.space.conditions[:first], self.space.conditions[first:]

    def build_element(self, name: str) -> sympy.Expr:
        return sympy.Function(name)(x)

    def compute_inner_product(self, f: sympy.Expr, g: sympy.Expr) -> sympy.Expr:
        operator, weight = self.space.operator, self.space.penalty.weight
        penalty = sympy.Integral(weight * operator(f) * operator(g), (x, *self.domain))
        return penalty + sum(condition(f) * condition(g) for condition in self._condition_groups[1])

    def build_hypotheses(self, f: sympy.Expr) -> list[sympy.Eq]:
        return [sympy.Eq(condition(f), 0) for condition in self._condition_groups[0]]

    def remove_null_component(self, f: sympy.Expr) -> sympy.Expr:
        """P₁f: f minus its component in the null space."""
        pairs = zip(self.space.dual_basis, self._condition_groups[1], strict=True)
        return f - sum(phi * condition(f) for phi, condition in pairs)

    def compute_representer(self, functional: Condition) -> sympy.Expr:
        """The functional applied to the whole kernel K(x, ·), that of the null space included."""
        if functional.integrals and self.space.kernel.has(sympy.Piecewise):
            raise InputError(
                "the adjoint of an integral needs a space with its side conditions at the ends"
            )
        (a, b), u = self.domain, sympy.Dummy("u", real=True)
        null_kernel = sum(phi * phi.subs(x, u) for phi in self.space.dual_basis)
        before, after = (
            self.space.kernel.xreplace({s: p, t: q}) + null_kernel for p, q in ((u, x), (x, u))
        )
        total = sympy.S.Zero
        for scale, point, order in functional.points:
            _require_inside(self.domain, point)
            if order >= self.space.operator.order:
                raise InputError(f"a derivative of order {order} is not bounded on this space")
            right, left = (
                branch.diff(u, order).subs(u, point).expand() for branch in (before, after)
            )
            total += scale * self._join_branches(left, point, right)

        def integrate_branch(
            density: sympy.Expr, branch: sympy.Expr, start: sympy.Expr, stop: sympy.Expr
        ) -> sympy.Expr:
            integral = sympy.Integral(density.subs(x, u) * branch, (u, start, stop))
            return integral if has_unknown_function(density) else integral.doit()

        for density, lower, upper in functional.integrals:
            _require_inside(self.domain, lower, upper)
            for sign, end in (1, upper), (-1, lower):  # each as an integral from a
                if end != a:
                    left = integrate_branch(density, before, a, x) + integrate_branch(
                        density, after, x, end
                    )
                    right = None if end == b else integrate_branch(density, before, a, end)
                    total += sign * self._join_branches(left, end, right)
        return total

    def _join_branches(self, left: sympy.Expr, point: sympy.Expr, right: sympy.Expr) -> sympy.Expr:
        """The function that is `left` up to `point`, and `right` beyond it."""
        if point in self.domain:
            return right if point == self.domain[0] else left
        return sympy.Piecewise((left, x <= point), (right, True))


def is_outside_domain(domain: Domain, point: sympy.Expr) -> bool:
    """Whether `point` is provably outside `domain`. A symbolic point may be undecided."""
    a, b = domain
    return bool((point - a).is_extended_negative or (b - point).is_extended_negative)


def _require_inside(domain: Domain, *points: sympy.Expr) -> None:
    for point in points:
        if is_outside_domain(domain, point):
            raise InputError(f"{point} is outside the domain {list(domain)}")


type InnerProduct = L2 | Vectors | NativeInnerProduct
type MatrixLike = ArrayLike | sympy.MatrixBase | sympy.MatrixExpr
type InnerProductLike = L2 | Vectors | Space | str | tuple[FormulaLike, FormulaLike] | MatrixLike


def read_inner_product(value: InnerProductLike, parameter_name: str) -> InnerProduct:
    """Convert `value` to an inner product. `parameter_name` labels the error message."""
    if isinstance(value, L2 | Vectors):
        return value
    if isinstance(value, Space):
        return NativeInnerProduct(value)
    if isinstance(value, str) and value.upper() == "L2":
        return L2()
    if isinstance(value, tuple) and len(value) == 2:
        return L2(*value)
    if isinstance(value, Integral | sympy.Symbol):
        return Vectors(value)
    if is_matrix(value) or isinstance(value, np.ndarray):
        return Vectors(Vectors(value).covariance.inv())
    raise InputError(
        f"{parameter_name} must be wb.L2(a, b), wb.Vectors(R), a Gram matrix or a space, "
        f"not {value!r:.80}"
    )


def convert_to_exact_matrix(matrix: MatrixLike) -> sympy.ImmutableMatrix:
    return sympy.ImmutableMatrix(matrix).applyfunc(lambda e: read_formula(e, "a matrix entry"))
