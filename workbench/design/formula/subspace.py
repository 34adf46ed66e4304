"""One subspace of a tensor product, and its kernel."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import cast

import numpy as np

from workbench.core.inputs import Array
from workbench.design.formula.marginals import FactorPart, LinearPart, MarginalPart

INTERCEPT = "(Intercept)"


class Subspace:
    """The product of one part of each variable of a term. A point has a value for each."""

    def __init__(
        self, term: str, variable_indices: list[int], parts: Sequence[MarginalPart]
    ) -> None:
        self.term, self.variable_indices, self.parts = term, variable_indices, parts
        self.name = ":".join(part.name for part in parts)
        self.is_penalised = any(part.is_penalised for part in parts)

    @property
    def unpenalised_parts(self) -> Sequence[LinearPart | FactorPart]:
        """The `parts` of an unpenalised subspace, which has no spline among them."""
        return cast(Sequence[LinearPart | FactorPart], self.parts)

    @property
    def labels(self) -> list[str]:
        choices = product(*(part.labels for part in self.unpenalised_parts))
        return [":".join(choice) or INTERCEPT for choice in choices]

    def compute_columns(self, points: Array) -> Array:
        matrix = np.ones((len(points), 1))
        for part, values in zip(self.unpenalised_parts, points.T, strict=True):
            columns = part.compute_columns(values)
            matrix = np.hstack([column[:, None] * columns for column in matrix.T])
        return matrix

    def compute_gram(self, left: Array, right: Array) -> Array:
        sides = zip(self.parts, left.T, right.T, strict=True)
        return reduce(np.multiply, (part.compute_gram(a, b) for part, a, b in sides))

    def compute_diagonal(self, points: Array) -> Array:
        sides = zip(self.parts, points.T, strict=True)
        return reduce(np.multiply, (part.compute_diagonal(values) for part, values in sides))

    def compute_covariance(self, points: Array) -> Array:
        """Return the kernel's matrix at `points`, which may lie outside the domain."""
        sides = zip(self.parts, points.T, strict=True)
        return reduce(np.multiply, (part.compute_covariance(values) for part, values in sides))
