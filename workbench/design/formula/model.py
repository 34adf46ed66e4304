"""A formula applied to a table: the observations to fit, and the rows to predict."""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import comb
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array, require_all_rows
from workbench.core.missing_codes import MissingValues
from workbench.design.formula.frame import FittedState, ModelFrame
from workbench.design.formula.matrices import (
    ColumnCoding,
    build_random_codings,
    merge_overlapping_terms,
    remove_redundant_codings,
)
from workbench.design.formula.parser import FormulaVariable, Product, parse_formula
from workbench.design.formula.table_columns import TableLike, convert_column
from workbench.solvers.sparse.henderson import RandomEffectDesign

type WeightsLike = ArrayLike | str | None  # a column or its name
type DerivativeOrder = int | Mapping[str, int]  # an order, or one by a variable's name


class FixedEffectCoding(Protocol):
    """The columns of the fixed effects."""

    @property
    def names(self) -> list[str]: ...

    @property
    def dropped(self) -> Sequence[str]: ...

    def build_matrix(self, frame: ModelFrame) -> tuple[Array, Array]:
        """Return the matrix, and a mask of the non-estimable rows."""


class FormulaData(NamedTuple):
    """The observations. The offset is already subtracted from `y`."""

    y: Array
    fixed: Array
    terms: list[RandomEffectDesign]
    weights: Array


class PredictionRows(NamedTuple):
    """Rows to predict."""

    fixed: Array
    terms: Sequence[RandomEffectDesign]
    offset: Array
    is_known: Array  # false where the prediction is NaN
    remainder: Array | None = None  # the diagonal of K − ZZ', for each smooth term
    compute_remainder_matrix: Callable[[int], Array] | None = None  # K − ZZ' of one smooth term
    level_keys: Sequence[Array] = ()  # for each random term, rows that identify new levels too


class FormulaModel:
    """A formula's response, weights and codings. Build it with the arithmetic active.

    `build_coding` creates the fixed effects' `columns`. Among the table's rows, `is_used` marks the
    observations and `is_missing` those with a missing value.
    """

    def __init__(
        self,
        text: str,
        table: TableLike,
        weights: WeightsLike,
        arithmetic: Arithmetic,
        build_coding: Callable[
            [Sequence[Product], ModelFrame, Array], FixedEffectCoding
        ] = ColumnCoding,
        has_given_variances: bool = False,
        na_values: MissingValues = (),
    ) -> None:
        self.text, self.formula, self.arithmetic = text, parse_formula(text), arithmetic
        self._state = FittedState(na_values=na_values)
        frame = self.build_frame(table)
        is_complete = self._find_complete_rows(frame)
        self.y = frame.read_numeric(self.formula.response)
        self._weights, self.is_missing = _read_weights(weights, frame), frame.is_missing
        self.is_used = is_used = ~frame.is_missing & (self._weights > 0)
        if not is_used.any():
            raise InputError("no row has both a response and all its predictors")

        self.columns = build_coding(self.formula.terms, frame, is_used)
        # A given covariance matrix does not say how to split an effect that two terms share.
        random_terms = self.formula.random_terms
        codings = build_random_codings(
            merge_overlapping_terms(random_terms) if has_given_variances else random_terms,
            frame,
            is_used,
        )
        self.random_codings = remove_redundant_codings(codings)
        self.redundant_parameter_count = sum(
            comb(len(coding.names) + 1, 2)
            for coding in codings
            if coding not in self.random_codings
        )
        (fixed, is_unknown), terms = self.columns.build_matrix(frame), []
        codes = {
            coding.levels: coding.levels.compute_codes(frame) for coding in self.random_codings
        }
        for coding in self.random_codings:
            matrix, is_term_unknown = coding.columns.build_matrix(frame)
            terms.append(RandomEffectDesign(matrix, codes[coding.levels], len(coding.levels.index)))
            is_unknown = is_unknown | is_term_unknown
        self._rows = PredictionRows(
            fixed,
            terms,
            self._compute_offset(frame),
            is_complete & ~is_unknown,
            level_keys=self._read_level_keys(frame),
        )
        if na_values is None:  # a few rows to predict are no evidence of a code
            self._state.na_values = ()
        # The arguments from which `restore_model` builds an equal model.
        self.input_columns = frame.copy_read_columns()
        na_values = self._state.na_values
        self.input_na_values = [*na_values] if isinstance(na_values, Collection) else [na_values]
        self.input_weights: str | pd.Series | None
        if isinstance(weights, str | None):
            self.input_weights = weights
        else:
            self.input_weights = convert_column(weights, "weights", frame.row_count).copy()

    @property
    def is_predictable(self) -> Array:
        """A mask of the table's rows that have a fitted value."""
        return self._rows.is_known

    def build_frame(self, table: TableLike) -> ModelFrame:
        return ModelFrame(table, self.arithmetic, self._state)

    def build_data(self) -> FormulaData:
        rows = self._rows
        is_used = slice(None) if self.is_used.all() else self.is_used  # a slice copies nothing
        terms = [term.select_rows(is_used) for term in rows.terms]
        return FormulaData(
            (self.y - rows.offset)[is_used], rows.fixed[is_used], terms, self._weights[is_used]
        )

    def select_rows(self, selection: Array | slice) -> PredictionRows:
        """Return the `selection` of the fitted table's rows."""
        rows = self._rows
        terms = [term.select_rows(selection) for term in rows.terms]
        return PredictionRows(
            rows.fixed[selection],
            terms,
            rows.offset[selection],
            rows.is_known[selection],
            level_keys=[keys[selection] for keys in rows.level_keys],
        )

    def read_rows(
        self, table: TableLike | None, has_random_effects: bool, new_levels: bool
    ) -> PredictionRows:
        """Return the rows of `table` to predict; None selects the fitted table."""
        if table is None:
            rows = self.select_rows(slice(None))
            return (
                rows
                if has_random_effects
                else rows._replace(terms=self.build_population_designs(len(self.y)))
            )
        with self.arithmetic.use_precision():
            frame = self.build_frame(table)
            rows = self._read_population_rows(frame)._replace(offset=self._compute_offset(frame))
            if has_random_effects:
                terms = [coding.read_design(frame, new_levels) for coding in self.random_codings]
                rows = rows._replace(terms=terms, level_keys=self._read_level_keys(frame))
        return rows._replace(is_known=~frame.is_missing)

    def build_population_rows(self, fixed: Array) -> PredictionRows:
        """Return the rows of the matrix `fixed`, with no random effects and no offset."""
        terms = self.build_population_designs(len(fixed))
        return PredictionRows(fixed, terms, np.zeros(len(fixed)), np.ones(len(fixed), bool))

    def build_population_designs(self, row_count: int) -> list[RandomEffectDesign]:
        """Return an all-zero design for each random term."""
        return [
            RandomEffectDesign(
                np.zeros((row_count, len(coding.names)), int), np.zeros(row_count, int), 1
            )
            for coding in self.random_codings
        ]

    def _read_population_rows(self, frame: ModelFrame) -> PredictionRows:
        # A subclass with another coding overrides this method.
        assert isinstance(self.columns, ColumnCoding)
        return self.build_population_rows(self.columns.build_estimable_matrix(frame))

    def _read_level_keys(self, frame: ModelFrame) -> list[Array]:
        return [
            np.column_stack([frame.read_factor(factor).codes for factor in coding.levels.factors])
            for coding in self.random_codings
        ]

    def _compute_offset(self, frame: ModelFrame) -> Array:
        return sum(
            map(frame.read_numeric, self.formula.offsets),
            self.arithmetic.create_zeros(frame.row_count),
        )

    def _find_complete_rows(self, frame: ModelFrame) -> Array:
        """Return a mask of the rows with every predictor; reading one marks its missing rows."""
        random_terms = self.formula.random_terms
        for term in self.formula.terms + tuple(
            term for random_term in random_terms for term in random_term.terms
        ):
            for variable in term:
                frame[variable]
        for random_term in random_terms:
            for variable in random_term.factors:
                frame.read_factor(variable)
        self._compute_offset(frame)
        return ~frame.is_missing


def _read_weights(given: WeightsLike, frame: ModelFrame) -> Array:
    """A missing weight is 0, and marks its row as missing in `frame`."""
    if given is None:
        return frame.arithmetic.create_zeros(frame.row_count) + 1
    if isinstance(given, str):
        weights = frame.read_numeric(FormulaVariable(given))
    else:
        weight_frame = ModelFrame(
            {"rows": frame.is_missing, "weights": given}, frame.arithmetic, FittedState()
        )
        weights = weight_frame.read_numeric(FormulaVariable("weights"))
        frame.require_alignment("weights", given)
        frame.is_missing = frame.is_missing | weight_frame.is_missing
    require_all_rows(weights >= 0, weights, "weights must not be negative")
    return weights
