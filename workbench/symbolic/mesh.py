"""Functions that are smooth between the sites of the side conditions, and their functionals."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import sympy

from workbench.core.errors import InputError
from workbench.symbolic.conditions import Condition, Domain
from workbench.symbolic.expansions import Expansion, build_expansion, sum_expansions
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.symbols import s, t, x

MAX_SITES = 8

# An antiderivative in the given variable, of a formula that needs SymPy's search.
type AntiderivativeSearch = Callable[[sympy.Expr, sympy.Symbol], sympy.Expr]


class Piece(NamedTuple):
    """A function of s from `left` to `right`, within the mesh cell of index `cell`."""

    cell: int
    left: sympy.Expr
    right: sympy.Expr
    value: Expansion


class SiteMesh:
    """The partition of the domain into cells at `sites`."""

    def __init__(
        self,
        field: AtomField,
        domain: Domain,
        sites: Iterable[sympy.Expr],
        search: AntiderivativeSearch,
    ) -> None:
        self.field, self.domain, self.search = field, domain, search
        self.positions = {
            site: compute_relative_position(site, domain) for site in (*sites, *domain)
        }
        site_by_position = {position: site for site, position in self.positions.items()}
        self.sorted_positions = sorted(site_by_position)
        self.sites = [site_by_position[position] for position in self.sorted_positions]
        self.cells = range(len(self.sites) - 1)
        if len(self.sites) > MAX_SITES + 2:
            raise InputError(
                f"side conditions may use at most {MAX_SITES} points inside the domain, "
                f"not {len(self.sites) - 2}"
            )

    def get_site_index(self, site: sympy.Expr) -> int:
        return self.sorted_positions.index(self.positions[site])

    def build_pieces(self, values: Sequence[Expansion]) -> list[Piece]:
        return [Piece(k, *ends, values[k]) for k, ends in enumerate(pairwise(self.sites))]

    def build_uniform_pieces(self, value: Expansion) -> list[Piece]:
        return self.build_pieces([value] * len(self.cells))

    def build_section(self, values: Sequence[Expansion], k: int, upper: Expansion) -> list[Piece]:
        """The pieces of K(·, t) for t in cell k, where it is `values[k]` and then `upper`."""
        pieces = self.build_pieces(values)
        below, above = pieces[k]._replace(right=t), pieces[k]._replace(left=t, value=upper)
        return [*pieces[:k], below, above, *pieces[k + 1 :]]

    def get_cell_range(self, lower: sympy.Expr, upper: sympy.Expr) -> tuple[range, int]:
        """The cells of an integral, and its sign."""
        first, last = self.get_site_index(lower), self.get_site_index(upper)
        return range(min(first, last), max(first, last)), 1 if first <= last else -1

    def apply_condition(self, condition: Condition, pieces: Sequence[Piece]) -> Expansion:
        field, parts = self.field, []
        for scale, at, order in condition.points:
            k = self.get_site_index(at)
            piece = next((p for p in pieces if p.cell == k), pieces[-1])
            parts.append(
                piece.value.compute_derivative(s, order).substitute_variable(s, at)
                * field.convert_formula(scale)
            )
        for weight, lower, upper in condition.integrals:
            cells, sign = self.get_cell_range(lower, upper)
            density = build_expansion(field, weight.xreplace({x: s})) * sign
            for cell, left, right, value in pieces:
                if cell in cells:
                    primitive = self.find_antiderivative(value * density, s)
                    parts += [
                        primitive.substitute_variable(s, right),
                        -primitive.substitute_variable(s, left),
                    ]
        return sum_expansions(field, parts)

    def restrict_basis(
        self, functions: Sequence[Expansion], conditions: Sequence[Condition]
    ) -> tuple[list[Expansion], list[Condition]]:
        """A basis of the combinations that satisfy `conditions`, and the redundant conditions."""
        remaining, redundant = list(functions), []
        for condition in conditions:
            values = [
                self.apply_condition(condition, self.build_uniform_pieces(f)).drop_zero_terms()
                for f in remaining
            ]
            pivot_index = next((k for k, value in enumerate(values) if value), None)
            if pivot_index is None:
                redundant.append(condition)
                continue
            pivot = remaining.pop(pivot_index) * values.pop(pivot_index).compute_reciprocal()
            remaining = [f - pivot * value for f, value in zip(remaining, values, strict=True)]
        return remaining, redundant

    def find_antiderivative(self, integrand: Expansion, variable: sympy.Symbol) -> Expansion:
        integrated, remaining = integrand.integrate_terms(variable)
        return (
            integrated
            + build_expansion(self.field, self.search(convert_to_real_formula(remaining), variable))
            if remaining
            else integrated
        )


def compute_relative_position(site: sympy.Expr, domain: Domain) -> sympy.Expr:
    """The position of `site`, from 0 at the left end of `domain` to 1 at the right end."""
    a, b = domain
    if site in domain:
        return sympy.Integer(site == b)
    position = (site - a) / (b - a)
    position = position if position.is_Rational else sympy.cancel(position)
    if not (position.is_number and position.is_real):
        raise InputError(f"cannot determine where {site} lies in the domain [{a}, {b}]")
    if not 0 <= position <= 1:
        raise InputError(f"a side condition uses the point {site}, outside the domain [{a}, {b}]")
    return position
