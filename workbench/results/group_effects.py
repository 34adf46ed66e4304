"""The random effects of a solution, collected by group."""

from functools import cached_property

import numpy as np

from workbench.core.inputs import Array
from workbench.design.formula.model import FormulaModel
from workbench.solvers.sparse.henderson import RandomEffectDesign
from workbench.solvers.sparse.solution import HendersonSolution


class GroupEffects:
    """Combines the random terms of each group. Use with the solution's arithmetic active."""

    def __init__(self, model: FormulaModel, solution: HendersonSolution) -> None:
        self._model, self._solution = model, solution
        self._arithmetic = solution.equations.arithmetic
        self.level_counts = {
            coding.group: len(coding.levels.index) for coding in model.random_codings
        }

    @cached_property
    def effect_names(self) -> dict[str, list[str]]:
        """The distinct effects of each group. One that several terms share is their sum."""
        names: dict[str, dict[str, None]] = {}
        for coding in self._model.random_codings:
            names.setdefault(coding.group, {}).update(dict.fromkeys(coding.names))
        return {group: list(effects) for group, effects in names.items()}

    def find_effect_indexes(self, group: str) -> list[tuple[int, list[int]]]:
        """Return the index of each term of `group`, and those of its effects in the group's."""
        return [
            (i, [self.effect_names[group].index(name) for name in coding.names])
            for i, coding in enumerate(self._model.random_codings)
            if coding.group == group
        ]

    def compute_effects(self, group: str) -> Array:
        solution = self._solution
        effects = self._arithmetic.create_zeros(
            self.level_counts[group], len(self.effect_names[group])
        )
        for i, columns in self.find_effect_indexes(group):
            effects[:, columns] += solution.effects[i] @ solution.equations.bases[i].T
        return effects

    def compute_error_variances(self, group: str, is_beta_known: bool) -> Array:
        """Return the mean squared errors of `compute_effects`, in units of σ²."""
        solution, level_count = self._solution, self.level_counts[group]
        variances = self._arithmetic.create_zeros(level_count, len(self.effect_names[group]))
        indexes = self.find_effect_indexes(group)
        for i, columns in indexes:
            conditional, increase = solution.compute_effect_variances(i)
            variances[:, columns] = conditional if is_beta_known else conditional + increase
        term_counts = np.bincount([column for _, columns in indexes for column in columns])
        for column in np.flatnonzero(term_counts > 1):  # a sum needs the covariances between terms
            terms = self._model.build_population_designs(level_count)
            for i, columns in indexes:
                selector = np.tile(np.equal(columns, column).astype(int), (level_count, 1))
                terms[i] = RandomEffectDesign(selector, np.arange(level_count), level_count)
            fixed = self._arithmetic.create_zeros(level_count, len(solution.beta))
            variances[:, column] = solution.compute_variance(
                fixed, terms, is_beta_known=is_beta_known
            )
        return variances
