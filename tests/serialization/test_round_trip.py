"""Every kind of model gives the same results after saving or pickling."""

import json
import pickle
import pickletools
import re
import zipfile
from fractions import Fraction
from functools import cache
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from serialization.model_cases import (
    CASES,
    DATES,
    NOISE,
    TABLE,
    X,
    Y,
    assert_outputs_match,
    compute_outputs,
)

import workbench as wb
from workbench.core.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAVED_DIRECTORY = Path(__file__).parents[1] / "data" / "saved"
SAVED_OUTPUTS = json.loads((SAVED_DIRECTORY / "expected.json").read_text())


@cache
def build_model(name):
    return CASES[name]()


@pytest.fixture
def reload_model(tmp_path):
    def save_and_load(model):
        wb.save_model(model, tmp_path / "model.zip")
        return wb.load_model(tmp_path / "model.zip")

    return save_and_load


@pytest.mark.parametrize("name", CASES)
def test_loaded_model_gives_the_same_outputs(name, reload_model):
    model = build_model(name)
    loaded = reload_model(model)
    assert type(loaded) is type(model)
    assert repr(loaded) == repr(model)
    assert_outputs_match(compute_outputs(loaded, True), compute_outputs(model, True), 1e-10)


@pytest.mark.parametrize("name", CASES)
def test_pickle_holds_the_saved_state_and_no_internal_name(name, tmp_path):
    model = build_model(name)
    data = pickle.dumps(model)
    texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    assert {text for text in texts if "workbench" in text} == {"workbench"}
    wb.save_model(model, tmp_path / "original")
    wb.save_model(pickle.loads(data), tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "original").read_bytes()


@pytest.mark.parametrize("file_name", SAVED_OUTPUTS)
def test_committed_file_gives_its_recorded_outputs(file_name):
    outputs = compute_outputs(wb.load_model(SAVED_DIRECTORY / file_name))
    assert_outputs_match(outputs, SAVED_OUTPUTS[file_name], 1e-8)


def test_every_case_has_a_committed_file_without_module_paths():
    assert {name.split(".")[0] for name in SAVED_OUTPUTS} == CASES.keys()
    for name in SAVED_OUTPUTS:
        with zipfile.ZipFile(SAVED_DIRECTORY / name) as archive:
            assert not re.search(rb"(workbench|sympy|numpy|pandas)\.", archive.read("model.json"))


@pytest.mark.parametrize("name", ["plain", "estimated_rho", "curves", "digits", "mixed", "anova"])
def test_loading_repeats_no_search(name, reload_model, monkeypatch):
    model = build_model(name)
    for search in (
        "inference.smoothing.search_log_alpha",
        "inference.smoothing.refine_log_alpha",
        "inference.parameter_estimation.ParameterLikelihood.__init__",
        "inference.variance_search.VarianceSearch.__init__",
    ):
        monkeypatch.setattr(f"workbench.{search}", lambda *_: pytest.fail("a search ran"))
    with pytest.raises(pytest.fail.Exception):
        CASES[name]()
    np.testing.assert_allclose(
        *(np.array(m.predict(), float) for m in (reload_model(model), model))
    )


def test_pickling_stores_and_builds_no_solver(monkeypatch):
    fit = wb.fit(X, Y, solver="dense")
    size = len(pickle.dumps(fit))
    assert fit.influence.shape == fit.covariance().shape
    assert len(pickle.dumps(fit)) == size
    monkeypatch.setattr("workbench.inference.precision.build_solver", None)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).fitted, fit.fitted)


def test_function_weight_is_pickled_but_not_saved(tmp_path):
    fit = wb.fit(wb.integral(0, X[:8], weight=lambda u: 1 + u), Y[:8], lam=1e-3)
    with pytest.raises(InputError, match=r"Python function '<lambda>'.*formula in wb\.x"):
        wb.save_model(fit, tmp_path / "model.zip")
    assert not list(tmp_path.iterdir())
    assert pickle.loads(cloudpickle.dumps(fit)).predict(0.5) == fit.predict(0.5)


def test_prior_of_another_class_is_pickled_but_not_saved(tmp_path):
    class CustomPrior:
        parameters, domain = (), None
        space = wb.kriging("exp(-abs(s - t))")
        evaluate_null_basis, compute_gram = space.evaluate_null_basis, space.compute_gram

    fit = wb.fit(X, Y, CustomPrior(), lam=1e-2)
    with pytest.raises(InputError, match=r"model\.prior"):
        wb.save_model(fit, tmp_path / "model.zip")
    assert pickle.loads(cloudpickle.dumps(fit)).predict(0.5) == fit.predict(0.5)


@pytest.mark.parametrize("name", ["spline", "listed_conditions", "weighted_space"])
def test_loaded_space_is_equal_and_provable(name, reload_model):
    loaded = reload_model(build_model(name))
    assert loaded == build_model(name)
    assert loaded.verify().status == "proved"


def test_loaded_fit_checks_kinds_indexes_and_levels(reload_model):
    groups = pd.Series(list("uv") * 12, DATES.index)
    fit = reload_model(wb.fit(DATES, Y, covariates={"g": groups}, solver="dense"))
    pd.testing.assert_index_equal(fit.observations.index, DATES.index)
    with pytest.raises(InputError, match=r"levels are \['u', 'v'\]"):
        fit.predict("2020-01-03", covariates={"g": "w"})
    with pytest.raises(InputError, match="durations"):
        fit.predict(pd.Timedelta(days=1))


def test_notes_survive(reload_model):
    assert "confounded" in reload_model(build_model("confounded_rho")).notes[0]


def test_interval_of_a_negative_coefficient_survives(reload_model):
    fit = wb.fit(X[::2], Y[::2], "D + a*x", lam=1e-2)
    assert fit.interval("a")[0] < 0
    np.testing.assert_allclose(reload_model(fit).interval("a"), fit.interval("a"), rtol=1e-9)


def test_reference_solver_survives(reload_model):
    fit = wb.fit(X[:6], Y[:6], wb.spline(2), lam=1e-3, solver="reference", digits=30)
    loaded = reload_model(fit)
    assert (loaded.solver, loaded.predict(0.5)) == ("reference", fit.predict(0.5))


@pytest.mark.parametrize("na_values", [(), [-99.99]])
def test_missing_value_codes_keep_their_meaning(na_values, reload_model):
    table = TABLE.assign(y=TABLE.y.mask(TABLE.index == 5, -99.99))
    fit = wb.mixed("y ~ x + (1 | g)", table, na_values=na_values)
    loaded = reload_model(fit)
    assert loaded.n == fit.n == 23 - len(na_values)
    np.testing.assert_array_equal(loaded.residuals, fit.residuals)


def test_formula_model_saves_a_copy_of_only_the_columns_it_reads(reload_model, tmp_path):
    table = {"y": Y.copy(), "g": pd.Categorical(TABLE.g), "unused": ["confidential"] * 24}
    fit = wb.mixed("y ~ (1 | g)", table, variances={"g": 1, "Residual": 1})
    table["y"][:], table["g"][:12] = 0, "a"
    np.testing.assert_array_equal(reload_model(fit).fitted, fit.fitted)
    assert b"confidential" not in (tmp_path / "model.zip").read_bytes()


def test_random_effects_in_another_basis_give_the_same_fit():
    fit = build_model("mixed")
    restore, (version, state) = fit.__reduce__()
    term, change = state["random_terms"][0], np.array([[2.0, 1], [-1, 3]])
    term["basis"], term["factor"] = term["basis"] @ change, np.linalg.solve(change, term["factor"])
    np.testing.assert_allclose(restore(version, state).fitted, fit.fitted, rtol=1e-11)


def test_mixed_fit_beyond_float64_survives(reload_model):
    fit = wb.mixed("y ~ x + (1 | g)", TABLE, variances={"g": 1, "Residual": Fraction(1, 10**20)})
    assert fit.__reduce__()[1][1]["working_digits"]
    np.testing.assert_array_equal(reload_model(fit).std_error(), fit.std_error())


def test_anova_with_a_truncated_basis_survives(reload_model):
    rng = np.random.default_rng(1)
    table = {"a": rng.uniform(size=240), "b": rng.uniform(size=240)}
    table["y"] = np.sin(6 * table["a"]) * table["b"] + 0.1 * np.resize(NOISE, 240)
    fit = wb.anova("y ~ a * b", table, rank=20)
    loaded, new = reload_model(fit), {"a": X, "b": X[::-1]}
    np.testing.assert_allclose(loaded.predict(new), fit.predict(new), rtol=0, atol=1e-10)
    np.testing.assert_allclose(loaded.std_error(new), fit.std_error(new), rtol=1e-10)
