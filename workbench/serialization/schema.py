"""The state of each kind of model in format version 1.

Every key and literal here is written to users' files, so none may be renamed. docs/saving.md gives
their meanings.
"""

from collections.abc import Callable, Hashable
from decimal import Decimal
from fractions import Fraction
from typing import Literal, TypedDict

import mpmath
import numpy as np
import sympy
lazy import pandas as pd

from workbench.core.errors import InputError
from workbench.core.inputs import Array

FORMAT_VERSION = 1

# Aliases are evaluated lazily, so a worker that unpickles a fit does not import pandas.
type PandasIndex = pd.Index
type PandasColumn = pd.Series
type Number = float | int | Fraction | np.number | mpmath.mpf | sympy.Expr
type Digits = int | Literal["exact"] | None
type CoordinateKind = Literal["number", "text", "date", "duration"] | None
type SolverName = Literal["linear", "dense", "reference"] | None


class PenaltyState(TypedDict):
    kind: Literal["penalty"]
    coefficients: list[sympy.Expr]
    solutions: list[sympy.Expr]
    weight: sympy.Expr


class ConditionState(TypedDict):
    points: list[tuple[sympy.Expr, sympy.Expr, int]]  # scale, location, derivative order
    integrals: list[tuple[sympy.Expr, sympy.Expr, sympy.Expr]]  # weight, lower, upper


class DifferentialSpaceState(TypedDict):
    kind: Literal["differential_space"]
    penalty: PenaltyState
    domain: list[sympy.Expr]
    given_conditions: Literal["initial", "bernoulli", "periodic"] | list[ConditionState]
    given_null_basis: list[sympy.Expr] | None
    conditions: list[ConditionState]
    null_basis: list[sympy.Expr]
    kernel: sympy.Expr


class KrigingState(TypedDict):
    kind: Literal["kriging"]
    covariance: sympy.Expr
    null_basis: list[sympy.Expr]
    domain: list[sympy.Expr] | None


class WaveletBasisState(TypedDict):
    name: str
    low_pass_filter: list[float]
    size: int
    level_count: int


class WaveletPriorState(TypedDict):
    kind: Literal["wavelet_prior"]
    wavelet: WaveletBasisState
    domain: list[sympy.Expr]
    smoothness: Number | Decimal | str | None
    variances: Array | None


type SpaceState = DifferentialSpaceState | KrigingState | WaveletPriorState


class PointState(TypedDict):
    kind: Literal["point"]
    rows: Array | None
    scale: Array | None
    location: Array
    derivative_order: int


class IntegralState(TypedDict):
    kind: Literal["integral"]
    rows: Array | None
    scale: Array | None
    lower: Array | None
    upper: Array | None
    weight: Callable[..., object] | Number | Decimal | str | None  # a function is only pickled
    convolution_location: Array | None
    is_mean: bool


class CovariateState(TypedDict):
    name: str
    coordinate_kind: CoordinateKind
    levels: list[Hashable]


class DataState(TypedDict):
    terms: list[PointState | IntegralState]
    is_scalar: bool
    coordinate_kind: CoordinateKind
    index: PandasIndex | None
    y: Array
    weights: Array | None
    is_observed: Array | None
    covariate_matrix: Array | None
    covariates: list[CovariateState]


class AR1State(TypedDict):
    rho: Number
    is_continuous: bool


class CriterionState(TypedDict):
    name: Literal["gml", "gcv", "ubr", "df", "given"]
    value: Number | None
    sigma: Number | None


class ScanState(TypedDict):
    parameter: str
    points: Array
    deviances: Array


class EstimationState(TypedDict):
    parameters: list[str]
    rows: Array | None
    solver: SolverName
    scans: list[ScanState]
    notes: list[str]


class FitState(TypedDict):
    kind: Literal["fit"]
    data: DataState
    prior: PenaltyState | SpaceState
    period: sympy.Expr | None
    noise: AR1State | Array | None
    criterion: CriterionState
    solver: SolverName
    digits: Digits
    precision_level: int
    merged_x: Array | None
    params: dict[str, sympy.Expr]
    estimation: EstimationState | None
    lam: Number | Array
    df: Number | Array
    sigma: Number | Array
    fitted: Array


class SeparateCurvesState(TypedDict):
    kind: Literal["separate_curves"]
    data: DataState
    fits: list[FitState]


class GroupsState(TypedDict):
    kind: Literal["groups"]
    fits: list[tuple[Hashable, FitState | SeparateCurvesState]]
    skipped: list[tuple[Hashable, str]]


class RandomTermState(TypedDict):
    group: str
    effects: list[str]
    basis: Array
    factor: Array
    diagonal: Array


class FormulaModelState(TypedDict):
    formula: str
    columns: list[tuple[str, PandasColumn]]
    weights: str | PandasColumn | None
    na_values: Array
    method: Literal["REML", "ML", "GCV", "given λ", "given variances"]
    random_terms: list[RandomTermState]
    residual_variance: Number


class MixedState(FormulaModelState):
    kind: Literal["mixed"]
    reml: bool
    digits: Digits
    working_digits: Digits


class CholeskyBasisState(TypedDict):
    kind: Literal["cholesky"]
    knots: Array
    factor: Array


class IntervalBasisState(TypedDict):
    kind: Literal["interval"]
    knots: Array
    knot_basis: Array | None
    singular_basis: Array | None


class SmoothTermState(TypedDict):
    name: str
    relative_sd: float
    basis: CholeskyBasisState | IntervalBasisState


class AnovaState(FormulaModelState):
    kind: Literal["anova"]
    penalties: list[tuple[str, str | PenaltyState | DifferentialSpaceState | None]]
    domains: list[tuple[str, Array]]
    smooth_terms: list[SmoothTermState]
    variance_limit: float


class ShrinkageState(TypedDict):
    kind: Literal["shrinkage"]
    wavelet: WaveletBasisState
    rule: Literal["blupwave", "blup"]
    axis: int
    shift_count: int
    index: PandasIndex | None
    fitted: Array
    residuals: Array
    df: Number | Array
    sigma: Number | Array
    threshold: Number | Array | None
    variances: Array | None
    factors: Array | None
    lam: Number | Array | None


class DeconvolutionState(TypedDict):
    kind: Literal["deconvolution"]
    wavelet: WaveletBasisState
    y: Array
    index: PandasIndex | None
    kernel: Array
    origin: int
    boundary: Literal["free", "zero", "periodic"]
    solver: str
    signal: Array
    level_variances: Array
    candidate_level_variances: list[Array]
    is_lam_estimated: bool
    smoothness: float | None
    lam: float
    sigma: float
    df: float


class ColumnDeconvolutionsState(TypedDict):
    kind: Literal["column_deconvolutions"]
    columns: list[DeconvolutionState]


type SplineFitState = FitState | SeparateCurvesState | GroupsState
type SignalState = ShrinkageState | DeconvolutionState | ColumnDeconvolutionsState
type ModelState = SpaceState | SplineFitState | MixedState | AnovaState | SignalState


def require_supported_version(version: object) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"the model has format version {version!r:.20}, and this release reads version"
            f" {FORMAT_VERSION}: upgrade workbench to load a newer format"
        )
