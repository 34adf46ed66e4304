"""Model matrices against R's. tests/data/make_mixed_formulas.py writes the expected values."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import workbench as wb
from workbench.core.arithmetic import FLOAT64
from workbench.design.formula.bases import compute_polynomial_contrasts
from workbench.design.formula.frame import FittedState, ModelFrame
from workbench.design.formula.matrices import ColumnCoding
from workbench.design.formula.parser import parse_formula

EXPECTED = json.loads((Path(__file__).parents[2] / "data" / "mixed_formulas.json").read_text())
TABLE = pd.DataFrame(EXPECTED["table"]).astype({"o": pd.CategoricalDtype(EXPECTED["levels"], True)})


def assert_matrix_matches(terms, frame, expected):
    """R's matrix includes the linearly dependent columns that `ColumnCoding` drops."""
    columns = ColumnCoding(terms, frame, np.ones(len(TABLE), bool))
    products = dict(zip(expected["names"], expected["products"], strict=True))
    assert columns.names == [name for name in products if name not in columns.dropped]
    assert len(columns.names) + len(columns.dropped) == len(products)
    actual = TABLE.y.to_numpy() @ columns.build_matrix(frame)[0]
    assert list(actual) == approx([products[name] for name in columns.names], rel=1e-9, abs=1e-10)


@pytest.mark.parametrize("case", EXPECTED["formulas"], ids=lambda case: case["formula"])
def test_formula_expands_as_in_r(case):
    formula, frame = parse_formula(case["formula"]), ModelFrame(TABLE, FLOAT64, FittedState())
    assert_matrix_matches(formula.terms, frame, case["fixed"])
    random_terms = sorted(formula.random_terms, key=lambda term: term.group)
    expected_terms = sorted(case["random"], key=lambda term: term["group"])
    for term, expected in zip(random_terms, expected_terms, strict=True):
        assert term.group == expected["group"]
        assert_matrix_matches(term.terms, frame, expected)


@pytest.mark.parametrize("case", EXPECTED["bases"], ids=lambda case: case["call"])
def test_basis_is_predicted_as_in_r_inside_and_beyond_the_data(case):
    fit = wb.mixed(f"y ~ 0 + {case['call']} + (1 | g)", TABLE, variances={"g": 1, "Residual": 1})
    fit = pickle.loads(pickle.dumps(fit))
    assert list(fit.fixed.index) == case["names"]
    predicted = fit.predict({"x": EXPECTED["new_x"]}, random=False)
    assert predicted == approx(case["matrix"] @ fit.fixed.to_numpy(), rel=1e-8)


def test_polynomial_contrasts_of_many_levels_are_orthonormal():
    contrasts = compute_polynomial_contrasts(200, "o", FLOAT64)
    assert contrasts.T @ contrasts == approx(np.eye(200), abs=1e-13)


def test_anova_reads_bracketed_terms_as_r_does():
    fit = wb.anova("y ~ (1 + a) * x", TABLE)
    assert fit.terms == ["a", "x", "a:x"]
