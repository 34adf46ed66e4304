"""The finite checks that make a formula the reproducing kernel of a penalty, for an arbitrary f.

Lagrange's identity turns ∫ p·LK(·, t)·Lf − f(t) into values of f and its derivatives, and an
integral of f. It is 0 for every f that meets the side conditions if and only if it is a combination
of them. The checks depend only on the formula, not on its derivation.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import combinations, combinations_with_replacement, pairwise
from typing import NamedTuple

import sympy

from workbench.core.errors import InputError
from workbench.proofs.balls import is_nonzero_number
from workbench.proofs.closed_forms import ClosedFormSearch
from workbench.proofs.zeros import SYMPY_FAILURES
from workbench.symbolic import branches
from workbench.symbolic.conditions import Condition, Domain, format_derivative
from workbench.symbolic.expansions import Expansion, build_expansion, compute_dot_product
from workbench.symbolic.mesh import Piece, SiteMesh, compute_relative_position
from workbench.symbolic.operators import Penalty
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.realness import require_real
from workbench.symbolic.regularity import (
    SingularityError,
    find_analyticity_conditions,
    find_constant_divisors,
)
from workbench.symbolic.symbols import VARIABLES, s, t, x

_THIRD = Fraction(1, 3)

type SiteKey = int | sympy.Symbol  # the index of a mesh site, or t
# A functional: the coefficient of f^(k) at (site, k), and the weight of f in s at (piece, None).
type FunctionalCoefficients = dict[tuple[SiteKey, int | None], Expansion]


class KernelCheck(NamedTuple):
    """`residual` must be 0 for (s, t) near `location`; otherwise `failure_message` applies."""

    failure_message: str
    residual: Expansion
    location: tuple[Fraction, Fraction]  # in site indices: 1/2 is the midpoint of the first cell
    section: list[Piece] | None = None  # K(·, t), in a check of the reproducing property
    is_pointwise: bool = False  # whether a counterexample needs s even if `residual` has no s


class ReproducingKernelClaim:
    """A kernel, split into analytic pieces, and the conditions that it must satisfy.

    A formula that compares s with t is checked on the whole square, and any other for s ≤ t.
    """

    def __init__(
        self, kernel: sympy.Expr, penalty: Penalty, domain: Domain, conditions: Sequence[Condition]
    ) -> None:
        self.kernel = branches.rewrite_nonsmooth_functions(kernel, domain)
        self.penalty, self.conditions = penalty, conditions
        self.order = penalty.operator.order
        self.field = AtomField(domain[0] if penalty.is_constant else sympy.S.Zero)
        edges = branches.find_condition_boundaries(self.kernel, domain)
        sites = {site for c in conditions for site in c.sites}
        sites |= {
            position
            for position in edges.values()
            if position is not None and not position.is_infinite
        }
        self.mesh = SiteMesh(
            self.field, domain, sites, ClosedFormSearch(domain).find_antiderivative
        )
        self.branch_boundaries = {
            k: self.mesh.get_site_index(position) if position in sites else position
            for k, position in edges.items()
        }
        self.has_both_branches = any(boundary is None for boundary in edges.values())
        *self.coefficients, self.weight = (
            build_expansion(self.field, c.xreplace({x: s}))
            for c in (*penalty.operator.coefficients, penalty.weight)
        )
        self._expansion_cache: dict[sympy.Expr, Expansion] = {}
        self.nonvanishing_formulas: list[sympy.Expr] = []  # on the whole domain
        self.nonzero_constants: list[sympy.Expr] = []
        coefficient_formulas = [
            *penalty.operator.coefficients,
            *(w for c in conditions for w, _, _ in c.integrals),
        ]
        for formula in (
            *coefficient_formulas,
            1 / penalty.operator.coefficients[-1],
            1 / penalty.weight,
        ):
            self.require_analytic(formula)
        scales = [scale for c in conditions for scale, _, _ in c.points]
        inputs = sympy.Tuple(*coefficient_formulas, *scales, penalty.weight, *domain)
        self.assumed_real = require_real(inputs, "a penalty or side condition", {x: domain})
        expressions = sympy.Tuple(kernel, inputs)
        self.parameters = list(sympy.ordered(expressions.free_symbols - {*VARIABLES}))

    def require_analytic(self, formula: sympy.Expr) -> None:
        self.nonvanishing_formulas += find_analyticity_conditions(formula, self.mesh.domain)
        for divisor in find_constant_divisors(formula):
            if divisor.free_symbols:
                self.nonzero_constants += [] if divisor.is_nonzero else [divisor]
            elif not is_proved_nonzero(divisor):
                raise SingularityError(f"{divisor} may be 0")

    def require_convergent(self, integral: sympy.Integral) -> None:
        """The integrand must be analytic on the domain, which must contain both limits."""
        (variable, *limits), *outer_limits = integral.limits
        if outer_limits:
            raise SingularityError(f"{integral} is a multiple integral")
        self.require_analytic(integral.function.xreplace({variable: x}))
        try:
            for limit in set(limits) - {s, t}:
                compute_relative_position(limit, self.mesh.domain)
        except InputError:
            raise SingularityError(
                f"a limit of {integral} is not known to lie in the domain"
            ) from None

    def generate_checks(self) -> Iterator[KernelCheck]:
        mesh = self.mesh
        pairs = combinations_with_replacement(mesh.cells, 2)
        cells = {(j, k): self.expand_branch(get_interior_location(j, k)) for j, k in pairs}
        positions = (
            [Fraction(n, 2) for n in range(2 * len(mesh.cells) + 1)]
            if self.branch_boundaries
            else []
        )
        # A Piecewise may define separate values on the cell boundaries.
        for location in combinations_with_replacement(positions, 2):
            yield self.compare_branch(
                cells, location, "K is not continuous where its branches meet"
            )
        for k in mesh.cells:
            upper = cells[k, k].swap_arguments()
            values = [cells[j, k] if j <= k else cells[k, j].swap_arguments() for j in mesh.cells]
            section = mesh.build_section(values, k, upper)
            yield from self.check_membership(section, k)
            yield from self.check_reproduction(section, k)
        if self.has_both_branches:
            for location in (
                *(get_interior_location(k, k) for k in mesh.cells),
                *combinations(positions, 2),
            ):
                failure_message = "K is not symmetric: K(s, t) differs from K(t, s) for s > t"
                yield self.compare_branch(cells, (location[1], location[0]), failure_message)

    def generate_null_space_residuals(
        self, null_basis: Sequence[sympy.Expr]
    ) -> Iterator[tuple[str, Expansion]]:
        """Yield residuals that are 0 if the null functions and removed periodic modes are valid."""
        # Beyond m conditions, the first m are periodicity and the rest remove periodic modes.
        periodic_modes = [f for c in self.conditions[self.order :] for f, _, _ in c.integrals]
        for f in dict.fromkeys([*null_basis, *periodic_modes]):
            expansion = build_expansion(self.field, f.xreplace({x: s}))
            yield f"{f} is penalised", self.apply_operator(expansion)
            for jump in self.conditions[: self.order] if f in periodic_modes else ():
                yield (
                    f"{f} is not periodic",
                    self.mesh.apply_condition(jump, self.mesh.build_uniform_pieces(expansion)),
                )

    def expand_branch(self, location: tuple[Fraction, Fraction]) -> Expansion:
        formula = branches.select_branch(self.kernel, self.branch_boundaries, location)
        if formula.has(sympy.nan):
            relation = (
                "<" if location[0] < location[1] else ">" if location[0] > location[1] else "="
            )
            raise SingularityError(f"it is undefined at points with s {relation} t")
        if formula not in self._expansion_cache:
            evaluated = formula.xreplace(
                {i: self.evaluate_integral(i) for i in formula.atoms(sympy.Integral)}
            )
            self.require_analytic(evaluated)
            for integral in evaluated.atoms(sympy.Integral):
                self.require_convergent(integral)
            self._expansion_cache[formula] = build_expansion(self.field, evaluated)
        return self._expansion_cache[formula]

    def evaluate_integral(self, integral: sympy.Integral) -> sympy.Expr:
        """Evaluate `integral` if its integrand is polynomials times exponentials; else keep it."""
        if [*map(len, integral.limits)] != [3] or x in integral.free_symbols:
            return integral
        variable, lower, upper = integral.limits[0]
        antiderivative, remainder = build_expansion(
            AtomField(), integral.function.xreplace({variable: x})
        ).integrate_terms(x)
        if remainder or integral.function.has(sympy.Integral):
            return integral
        return convert_to_real_formula(
            antiderivative.substitute_variable(x, upper)
            - antiderivative.substitute_variable(x, lower)
        )

    def compare_branch(
        self,
        cells: dict[tuple[int, int], Expansion],
        location: tuple[Fraction, Fraction],
        failure_message: str,
    ) -> KernelCheck:
        """Check that the formula near `location` equals the symmetric extension of `cells`."""
        j, k = sorted(min(int(position), len(self.mesh.cells) - 1) for position in location)
        difference = self.expand_branch(location) - (
            cells[j, k].swap_arguments() if location[0] > location[1] else cells[j, k]
        )
        difference = (
            difference.substitute_variable(s, t) if location[0] == location[1] else difference
        )
        for variable, position in zip((s, t), location, strict=True):
            difference = (
                difference.substitute_variable(variable, self.mesh.sites[int(position)])
                if position % 1 == 0
                else difference
            )
        return KernelCheck(failure_message, difference, location, is_pointwise=True)

    def check_membership(self, section: list[Piece], k: int) -> Iterator[KernelCheck]:
        for left, right in pairwise(section):
            for order, jump in enumerate(
                (left.value - right.value).compute_derivatives(s, self.order)
            ):
                failure_message = f"derivative {order} of K(·, t) jumps at s = {left.right}"
                yield KernelCheck(
                    failure_message,
                    jump.substitute_variable(s, left.right),
                    get_interior_location(k, k),
                )
        for condition in self.conditions:
            failure_message = f"K(·, t) breaks the side condition {condition} = 0"
            yield KernelCheck(
                failure_message,
                self.mesh.apply_condition(condition, section),
                get_interior_location(k, k),
            )

    def check_reproduction(self, section: list[Piece], k: int) -> Iterator[KernelCheck]:
        vectors = [self.convert_condition(condition, section) for condition in self.conditions]
        for (site_key, order), residual in self.eliminate_conditions(
            self.apply_lagrange_identity(section), vectors
        ).items():
            location = get_interior_location(k, k)
            if order is None:
                failure_message = "L*(p·LK) is not what the side conditions allow"
                location = (
                    location[::-1]
                    if site_key == k + 1
                    else get_interior_location(section[site_key].cell, k)
                )
            elif site_key == t:
                failure_message = (
                    f"the jump at s = t gives the wrong multiple of {format_derivative(order, t)}"
                )
            else:
                derivative = format_derivative(order, self.mesh.sites[site_key])
                failure_message = f"a boundary term in {derivative} is left"
            yield KernelCheck(failure_message, residual, location, section)

    def apply_operator(self, f: Expansion) -> Expansion:
        return compute_dot_product(
            f.compute_derivatives(s, self.order + 1), self.coefficients
        ).drop_zero_terms()

    def apply_lagrange_identity(self, section: list[Piece]) -> FunctionalCoefficients:
        """Return f ↦ ∫ p·LK·Lf − f(t), integrated by parts until no derivative of f is inside."""
        vector: FunctionalCoefficients = defaultdict(partial(Expansion, self.field))
        vector[t, 0] = -Expansion.from_rational_function(self.field.one)
        for piece_index, (_, left, right, value) in enumerate(section):
            g, term = self.apply_operator(value) * self.weight, Expansion(self.field)
            for k in reversed(range(self.order)):
                term = (self.coefficients[k + 1] * g - term.compute_derivative(s)).drop_zero_terms()
                vector[self.get_site_key(right), k] += term.substitute_variable(s, right)
                vector[self.get_site_key(left), k] -= term.substitute_variable(s, left)
            vector[piece_index, None] = self.coefficients[0] * g - term.compute_derivative(s)
        return vector

    def get_site_key(self, site: sympy.Expr) -> SiteKey:
        return t if site == t else self.mesh.get_site_index(site)

    def convert_condition(
        self, condition: Condition, section: list[Piece]
    ) -> FunctionalCoefficients:
        vector: FunctionalCoefficients = defaultdict(partial(Expansion, self.field))
        for scale, site, order in condition.points:
            vector[self.get_site_key(site), order] += build_expansion(self.field, scale)
        for weight, lower, upper in condition.integrals:
            cells, sign = self.mesh.get_cell_range(lower, upper)
            for piece_index, piece in enumerate(section):
                if piece.cell in cells:
                    vector[piece_index, None] += (
                        build_expansion(self.field, weight.xreplace({x: s})) * sign
                    )
        return vector

    def eliminate_conditions(
        self, target: FunctionalCoefficients, vectors: list[FunctionalCoefficients]
    ) -> FunctionalCoefficients:
        """Reduce `target` by Gaussian elimination: to 0 exactly if `vectors` span it."""
        while vectors:
            vector = {
                key: pruned for key, v in vectors.pop().items() if (pruned := v.drop_zero_terms())
            }
            if not vector:
                continue
            key = min(
                vector,
                key=lambda k: (k[1] is None, convert_to_real_formula(vector[k]).is_number is False),
            )
            start, order = self.mesh.domain[0], 0
            while not (
                pivot := vector[key]
                .compute_derivative(s, order)
                .substitute_variable(s, start)
                .drop_zero_terms()
            ):
                order += 1
            self.require_analytic(1 / convert_to_real_formula(pivot))
            for other in (*vectors, target):
                if (
                    factor := other[key].compute_derivative(s, order).substitute_variable(s, start)
                    * pivot.compute_reciprocal()
                ):
                    for k, value in vector.items():
                        other[k] -= factor * value
        return dict(
            sorted(target.items(), key=lambda item: (item[0][1] is not None, item[0][0] != t))
        )


def get_interior_location(j: int, k: int) -> tuple[Fraction, Fraction]:
    """Return a location with s in cell `j` and t in cell `k`, and s < t if j = k."""
    return j + _THIRD, k + 2 * _THIRD


def is_proved_nonzero(number: sympy.Expr) -> bool:
    """Whether `number` is proved finite and nonzero."""
    with suppress(*SYMPY_FAILURES):
        return is_nonzero_number(number)
    return False
