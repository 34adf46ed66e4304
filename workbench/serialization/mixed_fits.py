"""Conversion of the result of `wb.mixed` to and from its state."""

from fractions import Fraction

import numpy as np

from workbench.core.arithmetic import EXACT, FLOAT64, Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers
from workbench.design.formula.model import FormulaModel
from workbench.results.mixed_fit import MixedFit, VarianceEstimate
from workbench.serialization import schema
from workbench.solvers.sparse.henderson import HendersonEquations
from workbench.solvers.sparse.solution import HendersonSolution

_MAX_WORKING_DIGITS = 20_000


def export_formula_model(fit: MixedFit) -> schema.FormulaModelState:
    """Return the fields that `mixed` and `anova` share."""
    model, solution = fit._model, fit._solution

    def export_numbers(values: Array) -> Array:
        return (
            values
            if fit._working_arithmetic.is_float64
            else EXACT.to_public(EXACT.to_array(values))
        )

    terms = zip(
        model.random_codings,
        solution.equations.bases,
        solution.factors,
        solution.diagonals,
        strict=False,
    )
    return {
        "formula": fit.formula,
        "columns": list(model.input_columns.items()),
        "weights": model.input_weights,
        "na_values": parse_numbers(model.input_na_values, "na_values"),
        "method": fit.method,  # type: ignore[typeddict-item]
        "random_terms": [
            {
                "group": coding.group,
                "effects": list(coding.names),
                "basis": export_numbers(basis),
                "factor": export_numbers(factor),
                "diagonal": export_numbers(diagonal),
            }
            for coding, basis, factor, diagonal in terms
        ],
        "residual_variance": (
            float(fit._variance)
            if fit._working_arithmetic.is_float64
            else Fraction(*map(int, fit._variance.as_integer_ratio()))
        ),
    }


def export_mixed(fit: MixedFit) -> schema.MixedState:
    return {
        "kind": "mixed",
        **export_formula_model(fit),
        "reml": bool(fit.reml),
        "digits": fit._output_arithmetic.digits,
        "working_digits": fit._working_arithmetic.digits,
    }


def restore_mixed(state: schema.MixedState) -> MixedFit:
    """Return the fit from one solution of Henderson's equations, at the stored variances."""
    output_arithmetic = Arithmetic.from_digits(state["digits"])
    working = Arithmetic.from_digits(state["working_digits"], _MAX_WORKING_DIGITS)
    with working.use_precision():
        model = FormulaModel(
            state["formula"],
            dict(state["columns"]),
            state["weights"],
            FLOAT64 if output_arithmetic.is_float64 else working,
            has_given_variances=state["method"] == "given variances",
            na_values=tuple(state["na_values"].tolist()),
        )
        y, fixed, terms, weights = model.build_data()
        y, fixed, weights = map(working.to_array, (y, fixed, weights))
        terms = [term._replace(columns=working.to_array(term.columns)) for term in terms]
        equations = HendersonEquations(y, fixed, terms, weights, working)
        factors = restore_factors(state["random_terms"], model, equations)
        diagonals = [working.to_array(term["diagonal"]) for term in state["random_terms"]]
        solution = HendersonSolution(equations, factors, diagonals)
        estimate = VarianceEstimate(
            solution, working.to_number(state["residual_variance"]), state["method"]
        )
    return MixedFit(model, estimate, output_arithmetic, state["reml"])


def restore_factors(
    terms: list[schema.RandomTermState], model: FormulaModel, equations: HendersonEquations
) -> list[Array]:
    """Return each random term's covariance factor, in the basis that `equations` uses."""
    expected = [(coding.group, list(coding.names)) for coding in model.random_codings]
    if (stored := [(term["group"], term["effects"]) for term in terms]) != expected:
        raise InputError(f"the formula has the random terms {expected}, but the state has {stored}")
    factors, convert = [], equations.arithmetic.to_array
    for term, basis in zip(terms, equations.bases, strict=True):
        factor, change = convert(term["factor"]), convert(term["basis"]).copy()
        if not np.array_equal(change, basis):
            for row in reversed(range(len(basis))):  # `basis` is upper triangular
                change[row] -= basis[row, row + 1 :] @ change[row + 1 :]
                change[row] /= basis[row, row]
            factor = change @ factor
        factors.append(factor)
    return factors
