"""Model matrices, coded and named as R does."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
import pandas as pd
from scipy import linalg

from workbench.core.arithmetic import FLOAT64, Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.design.formula.bases import compute_polynomial_contrasts
from workbench.design.formula.frame import ModelFrame
from workbench.design.formula.parser import FormulaVariable, Product, RandomEffectTerm
from workbench.design.formula.table_columns import find_labels, require_unrounded_labels
from workbench.numeric.linalg import compute_reflector
from workbench.solvers.sparse.henderson import RandomEffectDesign

MAX_CELLS = 200_000_000  # of a model matrix
MAX_COLUMNS = 5_000
MAX_EFFECTS = 40  # for each level of one random term
# A column is dependent if its relative distance from the span of the others is at most this.
_DEPENDENCE_TOLERANCE = 1e-11


@dataclass(frozen=True, eq=False)
class FactorLevels:
    """The combinations of some factors' levels that occur in the rows used."""

    factors: Product
    index: pd.Index

    @classmethod
    def from_frame(cls, factors: Product, frame: ModelFrame, is_used: Array) -> FactorLevels:
        labels = [frame.read_factor(factor)[is_used] for factor in factors]
        for factor, values in zip(factors, labels, strict=True):
            require_unrounded_labels(values.categories, factor.name)
        if len(labels) == 1:
            return cls(factors, labels[0].categories[np.bincount(labels[0].codes).nonzero()[0]])
        return cls(factors, pd.MultiIndex.from_arrays(labels).unique().sort_values())

    def compute_codes(self, frame: ModelFrame) -> Array:
        """Return the index of each row's level, or −1 for a new level."""
        labels = [frame.read_factor(factor) for factor in self.factors]
        if len(labels) == 1:
            return _find_codes(self.index, labels[0])
        levels = [level.astype(level.categories.dtype) for level in self.index.levels]
        codes = pd.MultiIndex.from_arrays(list(map(_find_codes, levels, labels, strict=True)))
        return pd.MultiIndex.from_arrays(self.index.codes).get_indexer(codes)

    def require_fitted_levels(self, is_new: Array, frame: ModelFrame, advice: str = "") -> None:
        """Raise `InputError` for the first row that `is_new` and is not missing."""
        if len(rows := np.flatnonzero(is_new & ~frame.is_missing)):
            name = ":".join(factor.name for factor in self.factors)
            level = ":".join(str(frame.read_factor(factor)[rows[0]]) for factor in self.factors)
            raise InputError(f"{name} is {level!r} in row {rows[0]}, a level not fitted{advice}")

    @property
    def labels(self) -> pd.Index:
        if len(self.factors) == 1:
            return self.index
        return pd.Index([":".join(map(format_level, levels)) for levels in self.index])


def _find_codes(levels: pd.Index, labels: pd.Categorical) -> Array:
    return np.append(find_labels(levels, labels.categories), -1)[labels.codes]


class ColumnCoding:
    """The model matrix columns of some terms.

    A factor drops its first level where the other variables of its term are spanned by an earlier
    term. Without an intercept the first factor keeps all levels. An ordered factor that would drop
    its first level is coded by orthogonal polynomials instead.

    Interactions of factors with empty cells have dependent columns, which are `dropped`. Any other
    dependent column is an error.
    """

    def __init__(self, terms: Sequence[Product], frame: ModelFrame, is_used: Array) -> None:
        self.levels = {
            variable: FactorLevels.from_frame((variable,), frame, is_used)
            for term in terms
            for variable in term
            if isinstance(frame[variable], pd.Categorical)
        }
        self._polynomials: dict[FormulaVariable, Array] = {}
        # For each column its variables, each with an index and whether that is a degree.
        self.parts: list[list[tuple[FormulaVariable, int, bool]]] = []
        self.names: list[str] = []
        spanned: list[set[FormulaVariable]] = []
        is_droppable, has_constant = [], () in terms
        for term in terms:
            choices = []
            for variable in term:
                is_polynomial = False
                values = frame[variable]
                if isinstance(values, pd.Categorical):
                    labels = list(map(format_level, self.levels[variable].index))
                    if len(labels) < 2:
                        raise InputError(f"the factor {variable.name} has only one level")
                    other_variables = set(term) - {variable}
                    drops_first_level = has_constant and (
                        not other_variables or any(other_variables <= t for t in spanned)
                    )
                    has_constant = True
                    if is_polynomial := drops_first_level and values.ordered:
                        labels = self._add_polynomials(variable, frame.arithmetic)
                else:
                    shape, drops_first_level = values.shape[1:], False
                    labels = [str(k + 1) for k in range(shape[0])] if shape else [""]
                choices.append(
                    [(variable, k, is_polynomial, text) for k, text in enumerate(labels)][
                        drops_first_level:
                    ]
                )
            spanned.append(set(term))
            width = len(self.names) + prod(map(len, choices))
            check_matrix_size(width, frame.row_count, ":".join(variable.name for variable in term))
            for column in product(*choices[::-1]):
                self.parts.append([choice[:3] for choice in column])
                name = ":".join(variable.name + text for variable, *_, text in column[::-1])
                self.names.append(name or "(Intercept)")
                is_droppable.append(len(term) > 1 and bool(self.levels.keys() & set(term)))
        if len(set(self.names)) < len(self.names):
            duplicate = next(name for name in self.names if self.names.count(name) > 1)
            raise InputError(f"two columns of the model are named {duplicate!r}: rename a variable")
        matrix = self._build_full_matrix(frame).astype(float, copy=False)
        self._find_dependent(matrix if is_used.all() else matrix[is_used], is_droppable)

    def build_matrix(self, frame: ModelFrame) -> tuple[Array, Array]:
        """Return the matrix, and a mask of non-estimable rows: new levels and empty cells."""
        full = self._build_full_matrix(frame)
        is_unknown = np.zeros(frame.row_count, bool)
        for levels in self.levels.values():
            is_unknown |= levels.compute_codes(frame) < 0
        if not self.dropped:
            return full, is_unknown
        rounded = full.astype(float, copy=False)
        size = abs(rounded) @ abs(self._null_vectors) + self._rounding_bounds
        is_unknown |= (abs(rounded @ self._null_vectors) > 1e-7 * size).any(axis=1)
        return full[:, self._kept], is_unknown

    def build_estimable_matrix(self, frame: ModelFrame) -> Array:
        matrix, is_unknown = self.build_matrix(frame)
        for levels in self.levels.values():
            levels.require_fitted_levels(levels.compute_codes(frame) < 0, frame)
        if len(rows := np.flatnonzero(is_unknown & ~frame.is_missing)):
            raise InputError(f"row {rows[0]} lies in a cell that the data leave undetermined")
        return matrix

    def _add_polynomials(self, variable: FormulaVariable, arithmetic: Arithmetic) -> list[str]:
        """Store the contrasts of an ordered factor, and return R's suffix for each degree."""
        count = len(self.levels[variable].index)
        if variable not in self._polynomials:
            contrasts = compute_polynomial_contrasts(count, variable.name, arithmetic)
            self._polynomials[variable] = contrasts
        return ["", ".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, count))][:count]

    def _build_full_matrix(self, frame: ModelFrame) -> Array:
        codes = {variable: levels.compute_codes(frame) for variable, levels in self.levels.items()}
        matrix = np.empty(
            (frame.row_count, len(self.parts)), frame.arithmetic.create_zeros(0).dtype, "F"
        )
        matrix[:] = frame.arithmetic.to_number(1)
        for column, parts in zip(matrix.T, self.parts, strict=True):
            for variable, k, is_polynomial in parts:
                if is_polynomial:
                    column *= self._polynomials[variable][codes[variable], k]
                elif variable in codes:
                    column *= (codes[variable] == k).astype(int)
                elif frame[variable].ndim > 1:
                    column *= frame[variable][:, k]
                else:
                    column *= frame.read_numeric(variable)
        return matrix

    def _find_dependent(self, matrix: Array, is_droppable: list[bool]) -> None:
        self._kept, self._null_vectors = find_independent_columns(matrix)
        self._rounding_bounds = 1e-4 * abs(matrix).max(axis=0) @ abs(self._null_vectors)
        dropped = np.setdiff1d(range(len(self.names)), self._kept)
        for j, null_vector in zip(dropped, self._null_vectors.T, strict=True):
            if not is_droppable[j]:
                raise build_dependence_error(j, null_vector, matrix, self.names)
        self.dropped = [self.names[j] for j in dropped]
        self.names = [self.names[j] for j in self._kept]


def find_independent_columns(matrix: Array) -> tuple[list[int], Array]:
    """Return the columns independent of earlier ones, and a null vector for each other column."""
    count = matrix.shape[1]
    triangle = linalg.qr(matrix, mode="raw", check_finite=False)[1] if count else matrix[:0]
    kept: list[int] = []
    # A basis of the orthogonal complement of the kept columns, within the first j axes.
    complement = np.zeros((len(triangle), 0))
    for j, column in enumerate(triangle.T):
        if j < len(triangle):
            complement = np.hstack([complement, np.eye(len(triangle), 1, -j)])
        residual = column @ complement
        if linalg.norm(residual) > _DEPENDENCE_TOLERANCE * linalg.norm(column):
            v, tau = compute_reflector(residual, FLOAT64)
            complement = complement[:, 1:] - np.outer(complement @ v, tau * v[1:])
            kept.append(j)
    dependent_indices, rank = sorted(set(range(count)) - set(kept)), len(kept)
    null_vectors = np.equal.outer(range(count), dependent_indices).astype(float)
    if dependent_indices:
        reduced = linalg.qr(triangle[:, kept + dependent_indices], mode="r")[0][:rank]
        null_vectors[kept] = -linalg.solve_triangular(reduced[:, :rank], reduced[:, rank:])
    return kept, null_vectors


def build_dependence_error(
    j: int, null_vector: Array, matrix: Array, names: Sequence[str]
) -> InputError:
    contributions = abs(null_vector) * abs(matrix).max(axis=0)
    others = [
        name
        for k, name in enumerate(names)
        if k != j and contributions[k] > 1e-8 * contributions[j]
    ]
    reason = f"depends linearly on {', '.join(others)}" if others else "is zero in every row"
    return InputError(f"the column {names[j]} {reason}: remove it from the formula")


class RandomEffectCoding:
    """The columns and the levels of one random term."""

    def __init__(
        self, random_term: RandomEffectTerm, frame: ModelFrame, is_used: Array, levels: FactorLevels
    ) -> None:
        self.group = random_term.group
        self.levels = levels
        self.columns = ColumnCoding(random_term.terms, frame, is_used)
        self.names = self.columns.names
        if not 0 < len(self.names) <= MAX_EFFECTS:
            raise InputError(
                f"each level of {self.group} has {len(self.names)} correlated effects,"
                f" and must have from 1 to {MAX_EFFECTS}"
            )

    def read_design(self, frame: ModelFrame, new_levels: bool) -> RandomEffectDesign:
        """Return the term's design at all rows of a table to predict."""
        codes = self.levels.compute_codes(frame)
        if not new_levels:
            self.levels.require_fitted_levels(
                codes < 0, frame, ": pass new_levels=True, or random=False"
            )
        return RandomEffectDesign(
            self.columns.build_estimable_matrix(frame), codes, len(self.levels.index)
        )


def build_random_codings(
    random_terms: Sequence[RandomEffectTerm], frame: ModelFrame, is_used: Array
) -> list[RandomEffectCoding]:
    if any(random_term.group == "Residual" for random_term in random_terms):
        raise InputError("a group cannot be named Residual: rename the column")
    levels = {
        factors: FactorLevels.from_frame(factors, frame, is_used)
        for factors in {b.factors for b in random_terms}
    }
    return [
        RandomEffectCoding(random_term, frame, is_used, levels[random_term.factors])
        for random_term in random_terms
    ]


def remove_redundant_codings(codings: Sequence[RandomEffectCoding]) -> list[RandomEffectCoding]:
    """Remove each term whose effects all belong to one other term with the same grouping factors.

    Only the sum of their covariance matrices is identifiable, and the other term spans all sums.
    """
    kept: list[RandomEffectCoding] = []
    for coding in sorted(codings, key=lambda coding: -len(coding.names)):
        factors, names = set(coding.levels.factors), set(coding.names)
        if not any(factors == set(k.levels.factors) and names <= set(k.names) for k in kept):
            kept.append(coding)
    return [coding for coding in codings if coding in kept]


def merge_overlapping_terms(random_terms: Sequence[RandomEffectTerm]) -> list[RandomEffectTerm]:
    """Replace the random terms of a group that share an effect by one term with all effects."""
    merged: list[RandomEffectTerm] = []
    for random_term in random_terms:
        overlapping = [
            b
            for b in merged
            if b.group == random_term.group and set(b.terms) & set(random_term.terms)
        ]
        terms = dict.fromkeys(term for b in [*overlapping, random_term] for term in b.terms)
        index = merged.index(overlapping[0]) if overlapping else len(merged)
        merged = [b for b in merged if b not in overlapping]
        merged.insert(index, random_term._replace(terms=tuple(sorted(terms, key=len))))
    return merged


def format_level(level: object) -> str:
    if isinstance(level, bool | np.bool_):
        return str(level).upper()
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


def check_matrix_size(column_count: int, row_count: int, term: str) -> None:
    if column_count > MAX_COLUMNS or column_count * row_count > MAX_CELLS:
        raise InputError(
            f"with {term} the model matrix is {row_count:,} by {column_count:,};"
            f" the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        )
