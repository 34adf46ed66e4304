"""The tensor product of the variables' spaces: a subspace for each choice of their parts."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import product
from math import prod
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from workbench.core.arithmetic import FLOAT64
from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.core.missing_codes import MissingValues
from workbench.design.formula.frame import ModelFrame
from workbench.design.formula.interval_features import IntervalFeatures
from workbench.design.formula.marginals import (
    Marginal,
    MarginalOptions,
    PenaltyOption,
)
from workbench.design.formula.matrices import (
    build_dependence_error,
    check_matrix_size,
    find_independent_columns,
)
from workbench.design.formula.model import FormulaModel, PredictionRows, WeightsLike
from workbench.design.formula.parser import Product
from workbench.design.formula.subspace import INTERCEPT, Subspace
from workbench.design.formula.table_columns import TableLike
from workbench.numeric.low_rank import LowRankFactorization

MAX_SUBSPACES = 200


class TensorOptions(TypedDict):
    """The `penalty` and `domain` arguments of `anova`, keyed by variable name."""

    penalty: Mapping[str, PenaltyOption]
    domain: Mapping[str, ArrayLike]


class TensorProduct:
    """The subspaces of a formula's terms. As a model's `columns` it gives the unpenalised ones."""

    dropped: Sequence[str] = ()

    def __init__(
        self, terms: Sequence[Product], frame: ModelFrame, is_used: Array, options: TensorOptions
    ) -> None:
        if () not in terms:
            raise InputError("the terms of anova each average to zero, so it needs its intercept")
        variables = list(dict.fromkeys(variable for term in terms for variable in term))
        names = [variable.name for variable in variables]
        for option, given in options.items():
            if not isinstance(given, Mapping) or not given.keys() <= set(names):
                raise InputError(f"{option} must be a dict whose keys are among {names}")
        self.marginals = [
            Marginal(v, frame, is_used, _select_options(options, v.name)) for v in variables
        ]
        self.terms = {
            ":".join(v.name for v in term) or INTERCEPT: list(map(variables.index, term))
            for term in terms
        }
        choices = {
            name: [self.marginals[j].parts for j in indices] for name, indices in self.terms.items()
        }
        if (
            subspace_count := sum(prod(map(len, parts)) for parts in choices.values())
        ) > MAX_SUBSPACES:
            raise InputError(
                f"the terms make {subspace_count:,} subspaces; the limit is {MAX_SUBSPACES}"
            )
        subspaces = [
            Subspace(name, self.terms[name], choice)
            for name, parts in choices.items()
            for choice in product(*parts)
        ]
        self.fixed = [subspace for subspace in subspaces if not subspace.is_penalised]
        self.smooths: list[Subspace] = [subspace for subspace in subspaces if subspace.is_penalised]
        self.names: list[str] = []
        for subspace in self.fixed:
            width = prod(len(part.labels) for part in subspace.unpenalised_parts)
            check_matrix_size(len(self.names) + width, frame.row_count, subspace.name)
            self.names += subspace.labels

        self.points: Array = np.zeros((frame.row_count, len(variables)))
        self._is_unknown = np.zeros(frame.row_count, bool)
        for column, marginal in zip(self.points.T, self.marginals, strict=True):
            column[:], is_unknown = marginal.read_points(frame)
            self._is_unknown |= is_unknown
        blocks = [
            subspace.compute_columns(self.points[:, subspace.variable_indices])
            for subspace in self.fixed
        ]
        self._matrix = np.hstack(blocks)
        matrix = self._matrix[is_used]
        kept, relations = find_independent_columns(matrix)
        if len(kept) < len(self.names):
            first = min(set(range(len(self.names))) - set(kept))
            raise build_dependence_error(first, relations[:, 0], matrix, self.names)

    def build_matrix(self, frame: ModelFrame) -> tuple[Array, Array]:
        """As `ColumnCoding.build_matrix`, for the table that is being fitted."""
        return self._matrix, self._is_unknown

    def read_points(self, frame: ModelFrame, terms: Collection[str]) -> Array:
        """Return the points of a table to predict, which needs only the variables of `terms`."""
        points = np.zeros((frame.row_count, len(self.marginals)))
        for j in sorted({j for term in terms for j in self.terms[term]}):
            points[:, j], is_unknown = self.marginals[j].read_points(frame)
            self.marginals[j].require_known_points(is_unknown, frame)
        return points


def _select_options(options: TensorOptions, name: str) -> MarginalOptions:
    selected: MarginalOptions = {}
    if name in options["penalty"]:
        selected["penalty"] = options["penalty"][name]
    if name in options["domain"]:
        selected["domain"] = options["domain"][name]
    return selected


class TensorModel(FormulaModel):
    """A model whose rows end with the `features` of each penalised subspace, which fitting sets."""

    columns: TensorProduct
    features: Sequence[LowRankFactorization]

    def __init__(
        self,
        text: str,
        table: TableLike,
        weights: WeightsLike,
        options: TensorOptions,
        na_values: MissingValues = (),
    ) -> None:
        super().__init__(
            text,
            table,
            weights,
            FLOAT64,
            partial(TensorProduct, options=options),
            na_values=na_values,
        )
        self.input_options: TensorOptions = {
            "penalty": dict(options["penalty"]),
            "domain": deepcopy(dict(options["domain"])),
        }

    def select_rows(self, selection: Array | slice) -> PredictionRows:
        rows = super().select_rows(selection)
        return self.expand_points(self.columns.points[selection], self.columns.terms)._replace(
            terms=rows.terms, offset=rows.offset, is_known=rows.is_known, level_keys=rows.level_keys
        )

    def expand_points(self, points: Array, terms: Collection[str]) -> PredictionRows:
        """Return population rows with the columns of all subspaces, zero outside `terms`."""
        tensor, remainder = self.columns, np.zeros((len(points), len(self.features)))
        blocks = [
            s.compute_columns(points[:, s.variable_indices]) * (s.term in terms)
            for s in tensor.fixed
        ]
        for k, (subspace, features) in enumerate(zip(tensor.smooths, self.features, strict=True)):
            columns = np.zeros((len(points), features.rank))
            if subspace.term in terms:
                columns, remainder[:, k] = features.evaluate_features(
                    points[:, subspace.variable_indices]
                )
            blocks.append(columns)

        def compute_remainder_matrix(k: int) -> Array:
            subspace, features = tensor.smooths[k], self.features[k]
            if subspace.term not in terms:
                return np.zeros((len(points), len(points)))
            values = points[:, subspace.variable_indices]
            if isinstance(features, IntervalFeatures):
                return features.compute_remainder_matrix(values)
            columns = blocks[len(tensor.fixed) + k]
            return subspace.compute_covariance(values) - columns @ columns.T

        return self.build_population_rows(np.hstack(blocks))._replace(
            remainder=remainder, compute_remainder_matrix=compute_remainder_matrix
        )

    def _read_population_rows(self, frame: ModelFrame) -> PredictionRows:
        return self.expand_points(
            self.columns.read_points(frame, self.columns.terms), self.columns.terms
        )
