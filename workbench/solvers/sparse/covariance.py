"""The covariance matrix of prediction errors, from a solution of Henderson's equations."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from workbench.core.inputs import Array
from workbench.solvers.sparse.henderson import RandomEffectDesign
from workbench.solvers.sparse.solution import HendersonSolution

_BATCH_SIZE = 64  # right-hand sides per solve, each with an entry for every random effect


def compute_error_covariance(
    solution: HendersonSolution,
    fixed: Array,
    terms: Sequence[RandomEffectDesign],
    level_keys: Sequence[Array],
) -> Array:
    """Return the covariance of the errors of `solution.compute_mean`, in units of σ².

    Rows with a new level of term i share its effects if their rows of `level_keys[i]` are equal.
    The smooth terms' remainders K − ZZ' are excluded.
    """
    equations = solution.equations
    fixed, terms = equations.transform_rows(fixed, terms)
    entries = solution.eliminate_effects(fixed, terms)
    total = fixed @ solution.covariance @ fixed.T
    random_rows = np.flatnonzero(sum(loading != 0 for loading, _ in entries))
    for batch in map(list, batched(random_rows, _BATCH_SIZE, strict=False)):
        right = equations.arithmetic.create_zeros(equations.effect_count, len(batch))
        for loading, effect in entries:
            right[effect[batch], np.arange(len(batch))] += loading[batch]
        solved = solution.sparse_factor.solve_system(right)
        total[:, batch] += sum(loading[:, None] * solved[effect] for loading, effect in entries)
    for i, term in enumerate(terms):
        if len(rows := np.flatnonzero(term.codes < 0)):
            loadings, keys = term.columns[rows] @ solution.factors[i], level_keys[i][rows]
            prior = loadings * solution.diagonals[i] @ loadings.T
            total[np.ix_(rows, rows)] += np.where((keys[:, None] == keys).all(axis=2), prior, 0)
    return total
