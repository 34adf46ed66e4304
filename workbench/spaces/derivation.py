"""The validated specification of a space, and the derivation of its kernel."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import sympy

from workbench.core.errors import InputError
from workbench.core.timeout import run_with_timeout
from workbench.proofs.closed_forms import ClosedFormSearch, is_proved_zero
from workbench.symbolic import characteristic
from workbench.symbolic import green_functions as green
from workbench.symbolic.conditions import (
    CONDITION_NAMES,
    Condition,
    ConditionsLike,
    Domain,
    build_named_conditions,
    read_conditions,
)
from workbench.symbolic.expansions import Expansion, build_expansion
from workbench.symbolic.mesh import SiteMesh, compute_relative_position
from workbench.symbolic.operators import Penalty, PenaltyLike
from workbench.symbolic.parsing import FormulaLike, convert_to_expression
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.rational_functions import invert_matrix
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.realness import read_formula, require_real
from workbench.symbolic.regularity import SingularityError, find_analyticity_conditions
from workbench.symbolic.symbols import VARIABLES, s, x

DERIVATION_TIMEOUT_SECONDS = 15.0

type Formulas = tuple[sympy.Expr, ...]


@dataclass(frozen=True)
class SpaceSpecification:
    """A penalty on a domain, with named or explicit side conditions and an optional null basis."""

    penalty: Penalty
    domain: Domain
    conditions: str | tuple[Condition, ...]
    basis: Formulas | None = None

    @staticmethod
    def from_input(
        penalty: PenaltyLike,
        domain: Sequence[FormulaLike],
        conditions: ConditionsLike,
        weight: FormulaLike | None,
        basis: Iterable[FormulaLike] | None,
    ) -> SpaceSpecification:
        penalty = Penalty.from_input(penalty)
        if weight is not None:
            validated_weight = Penalty(penalty.operator, weight).weight
            penalty = Penalty(penalty.operator, penalty.weight * validated_weight)
        if isinstance(domain, str) or not hasattr(domain, "__len__") or len(domain) != 2:
            raise InputError(f"domain must be a pair of ends, such as (0, 1), not {domain!r:.80}")
        a, b = (read_formula(end, "an end of the domain") for end in domain)
        if basis is not None:
            if isinstance(basis, str) or not hasattr(basis, "__iter__"):
                raise InputError('null_basis must be a list of formulas, such as [1, "log(x)"]')
            basis = tuple(map(convert_to_expression, basis))
        elif not penalty.operator.is_constant:
            basis = penalty.operator.solutions or None
        if isinstance(conditions, str) and conditions.lower() in CONDITION_NAMES:
            return SpaceSpecification(penalty, (a, b), conditions.lower(), basis)
        return SpaceSpecification(penalty, (a, b), read_conditions(conditions, (a, b)), basis)

    def __post_init__(self) -> None:
        (a, b), operator, weight = self.domain, self.penalty.operator, self.penalty.weight
        if any(end.has(*VARIABLES) or end.is_real is False for end in self.domain):
            raise InputError(f"the ends of the domain must be real constants, not {a} and {b}")
        if (b - a).is_nonpositive:
            raise InputError(f"the domain must run from left to right, not from {a} to {b}")
        parts = [(c, "a coefficient is singular") for c in operator.coefficients]
        parts += [(1 / operator.coefficients[-1], "the leading coefficient vanishes")]
        parts += [(weight, "the weight is singular"), (1 / weight, "the weight vanishes")]
        for formula, description in parts:
            with self._translate_singularity_error(description):
                find_analyticity_conditions(formula, self.domain)
            if formula.xreplace({x: a}).is_real is False:
                raise InputError(f"{formula} is not real on the domain [{a}, {b}]")
        inputs = sympy.Tuple(*operator.coefficients, weight, a, b)
        require_real(inputs, "a penalty and its domain", {x: self.domain})
        if weight.xreplace({x: a}).is_nonpositive:
            raise InputError(f"the weight {weight} must be positive on the domain [{a}, {b}]")
        if not isinstance(self.conditions, str):
            self._check_conditions(self.conditions)
        if self.basis is not None:
            self._check_basis(self.basis)

    def _check_conditions(self, conditions: tuple[Condition, ...]) -> None:
        m = self.penalty.operator.order
        if len(conditions) != m:
            raise InputError(
                f"to determine the null space of an operator of order {m}, "
                f"give {m} side conditions, not {len(conditions)}"
            )
        for condition in conditions:
            if any(order >= m for _, _, order in condition.points):
                raise InputError(
                    f"side conditions may use derivatives below {m}, unlike {condition}"
                )
            constants = sympy.Tuple(*condition.points, *condition.sites)
            if constants.has(x) or condition.free_symbols & {*VARIABLES}:
                raise InputError(f"in {condition}, only the weight of an integral may vary, with x")
            terms = sympy.Tuple(*condition.points, *condition.integrals)
            require_real(terms, "a side condition", {x: self.domain})
            for site in condition.sites:
                compute_relative_position(site, self.domain)
            for weight, _, _ in condition.integrals:
                with self._translate_singularity_error(f"the weight in {condition} is singular"):
                    find_analyticity_conditions(weight, self.domain)

    def _check_basis(self, basis: Formulas) -> None:
        operator = self.penalty.operator
        if len(basis) != operator.order:
            raise InputError(f"null_basis must have {operator.order} functions, not {len(basis)}")
        for f in basis:
            if unknown_names := {v.name for v in f.free_symbols - {x}} - {*self.parameters}:
                raise InputError(f"{f} in null_basis uses {min(unknown_names)}: its variable is x")
            with self._translate_singularity_error(f"{f} in null_basis is singular"):
                find_analyticity_conditions(f, self.domain)
            if not is_proved_zero(operator(f)):
                raise InputError(
                    f"{f} in null_basis could not be shown to solve ({operator}) f = 0"
                )
        if not are_independent(basis, self.domain[0]):
            raise InputError("the functions of null_basis are not linearly independent")

    @contextmanager
    def _translate_singularity_error(self, description: str) -> Iterator[None]:
        try:
            yield
        except SingularityError as error:
            raise InputError(f"{description} in the domain {list(self.domain)}: {error}") from None

    @property
    def parameters(self) -> tuple[str, ...]:
        given = () if isinstance(self.conditions, str) else self.conditions
        symbols = sympy.Tuple(*self.domain).free_symbols.union(*(c.free_symbols for c in given))
        return tuple(sorted({*self.penalty.parameters, *(v.name for v in symbols)}))

    def substitute_parameters(
        self, values: Mapping[sympy.Symbol, sympy.Expr]
    ) -> SpaceSpecification:
        """Substitute `values` for parameters. A null basis is kept unless it becomes dependent."""
        penalty_values = {k: v for k, v in values.items() if k.name in self.penalty.parameters}
        a, b = (end.xreplace(values) for end in self.domain)
        conditions, basis = self.conditions, None
        if not isinstance(conditions, str):
            conditions = tuple(c.substitute_values(values) for c in conditions)
        if self.basis is not None:
            basis = tuple(f.xreplace(values) for f in self.basis)
            basis = basis if are_independent(basis, a) else None
        return SpaceSpecification(
            self.penalty.substitute_parameters(penalty_values), (a, b), conditions, basis
        )


class Derivation:
    """Derives the null basis, the side conditions and the kernel of a specification."""

    def __init__(self, specification: SpaceSpecification) -> None:
        self.specification = specification
        self.penalty, self.domain = specification.penalty, specification.domain
        operator, search = self.penalty.operator, ClosedFormSearch(self.domain)
        self.field = AtomField(self.domain[0] if self.penalty.is_constant else sympy.S.Zero)
        self.is_periodic = specification.conditions == "periodic"
        self.period = self.domain[1] - self.domain[0]
        self.is_polynomial = not any(operator.coefficients[:-1])
        self.roots = (
            characteristic.find_characteristic_roots(self.field, operator)
            if self.penalty.is_constant
            else None
        )
        if self.roots is None:
            self.solutions = specification.basis or search.find_null_basis(operator)
            self.basis = self._expand_functions(self.solutions)
        else:
            self.basis = green.build_exponential_basis(self.roots)
        conditions = specification.conditions
        if isinstance(conditions, str):
            conditions = build_named_conditions(conditions, operator.order, self.domain)
        self.conditions: tuple[Condition, ...] = conditions
        sites = {site for condition in conditions for site in condition.sites}
        self.mesh = SiteMesh(self.field, self.domain, sites, search.find_antiderivative)
        self.periodic_basis: list[sympy.Expr] = []  # of the periodic null functions
        self.redundant_conditions: list[Condition] = []  # not needed to fix the null space
        if self.is_periodic:
            if self.roots is not None:
                self.periodic_basis = green.build_real_null_basis(
                    green.find_resonant_roots(self.roots, self.period)
                )
            else:
                periodic_basis, self.redundant_conditions = self.mesh.restrict_basis(
                    self.basis, conditions
                )
                self.periodic_basis = [
                    convert_to_real_formula(f.substitute_variable(s, x)) for f in periodic_basis
                ]
            self.conditions += tuple(
                Condition(integrals=((f, *self.domain),)) for f in self.periodic_basis
            )

    def compute_null_basis(self) -> Formulas:
        if self.is_periodic:
            return tuple(self.periodic_basis)
        if self.specification.basis is not None:
            return self.specification.basis
        if self.is_polynomial:
            return self.compute_dual_basis()
        return tuple(
            self.solutions if self.roots is None else green.build_real_null_basis(self.roots)
        )

    def compute_dual_basis(self) -> Formulas:
        """Raises InputError if the side conditions do not determine the null space."""
        a, orders = self.domain[0], range(len(self.basis))
        if self.is_polynomial and self.specification.conditions == "initial":
            return tuple((x - a) ** k / sympy.factorial(k) for k in orders)
        if self.is_polynomial and self.specification.conditions == "bernoulli":
            return tuple(green.build_scaled_bernoulli(k, x - a, self.period) for k in orders)
        return tuple(
            convert_to_real_formula(f.substitute_variable(s, x))
            for f in self.compute_dual_expansions()
        )

    def compute_dual_expansions(self) -> list[Expansion]:
        basis = self._expand_functions(self.periodic_basis) if self.is_periodic else self.basis
        conditions = self.conditions[len(self.conditions) - len(basis) :]
        return green.compute_dual_basis(self.mesh, basis, conditions) if basis else []

    def compute_kernel(self) -> sympy.Expr:
        penalty, name = self.penalty, self.specification.conditions
        if self.is_polynomial and penalty.is_constant and name in ("bernoulli", "periodic"):
            kernel = green.build_bernoulli_kernel(
                penalty.operator.order, self.domain, self.is_periodic
            )
            return kernel / (penalty.weight * penalty.operator.coefficients[-1] ** 2)
        if self.is_periodic and self.roots is not None:
            return convert_to_real_formula(
                green.build_periodic_kernel(penalty, self.field, self.roots, self.period)
            )
        basis, mesh = self.basis, self.mesh
        conditions = [c for c in self.conditions if c not in self.redundant_conditions]
        duals = None if name == "initial" else green.compute_dual_basis(mesh, basis, conditions)
        if self.roots is None:
            antiderivative = green.integrate_variable_green_product(penalty, mesh, basis)
        else:
            antiderivative = green.integrate_constant_green_product(penalty, self.field, self.roots)
        if duals is None:
            return convert_to_real_formula(
                antiderivative.substitute_variable(x, s)
                - antiderivative.substitute_variable(x, self.domain[0])
            )
        # The lower limit gives products of null functions, which the projection would remove.
        cells = green.project_kernel(
            antiderivative.substitute_variable(x, s), mesh, duals, conditions
        )
        for condition in self.redundant_conditions:
            cells[0, 0] = green.constrain_kernel(cells[0, 0], mesh, condition)
        return green.join_cell_branches(cells, mesh)

    def _expand_functions(self, functions: Sequence[sympy.Expr]) -> list[Expansion]:
        return [build_expansion(self.field, f.xreplace({x: s})) for f in functions]


def run_derivation[T](compute: Callable[[], T]) -> T:
    """Return `compute()`, or raise InputError after `DERIVATION_TIMEOUT_SECONDS`."""
    result = run_with_timeout(DERIVATION_TIMEOUT_SECONDS, compute)
    if result is None:
        raise InputError(
            f"no closed form was found in {DERIVATION_TIMEOUT_SECONDS:g} seconds. "
            "A fit needs no kernel"
        )
    return result


def build_side_conditions(specification: SpaceSpecification) -> tuple[Condition, ...]:
    """The conditions as functionals, validated where that needs no search for a null basis."""
    penalty, conditions = specification.penalty, specification.conditions
    if conditions == "periodic" or (penalty.is_constant and conditions != "initial"):
        derivation = Derivation(specification)
        derivation.compute_dual_expansions()
        return derivation.conditions
    if isinstance(conditions, str):
        return build_named_conditions(conditions, penalty.operator.order, specification.domain)
    return conditions


def are_independent(solutions: Formulas, point: sympy.Expr) -> bool:
    """Test the Wronskian at `point`, which decides independence for solutions of one equation."""
    if not solutions:
        return True
    field = AtomField()
    try:
        rows = [build_expansion(field, f).compute_derivatives(x, len(solutions)) for f in solutions]
        invert_matrix(
            [
                [entry.substitute_variable(x, point).to_rational_function() for entry in row]
                for row in rows
            ]
        )
    except ZeroDivisionError:
        return False
    return True
