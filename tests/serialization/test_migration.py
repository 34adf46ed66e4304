"""Pickles of commit 9d98b02 load with the outputs that it recorded. Other pickles are refused."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import sympy
from serialization.model_cases import RELEASED_CASES, assert_outputs_match, compute_outputs

import workbench as wb
from workbench.core.errors import InputError

DIRECTORY = Path(__file__).parents[1] / "data" / "released"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())


@pytest.mark.parametrize("name", RELEASED_CASES)
def test_released_pickle_gives_its_recorded_outputs(name, tmp_path):
    """All protocols of a case must give one file, so only that file's outputs are computed."""
    path, contents = tmp_path / "model.zip", set()
    for pickle_path in DIRECTORY.glob(f"{name}.*"):
        wb.save_model(wb.load_model(pickle_path), path)
        contents.add(path.read_bytes())
    assert len(contents) == 1
    outputs, expected = compute_outputs(wb.load_model(path)), dict(EXPECTED[name])
    # The ends of an interval are roots found to 1e-6 of a search step.
    for key in [key for key in expected if key.startswith("interval")]:
        assert_outputs_match(outputs.pop(key), expected.pop(key), 1e-6)
    assert_outputs_match(outputs, expected, 1e-9)


class Call:
    """An object whose pickle calls `function(*arguments)`."""

    def __init__(self, function, *arguments):
        self.reduction = function, arguments

    def __reduce__(self):
        return self.reduction


@pytest.mark.parametrize("protocol", range(2, 6))
@pytest.mark.parametrize("function", [exec, eval, sympy.sympify])
def test_pickle_that_calls_a_function_is_refused(function, protocol, tmp_path):
    marker, path = tmp_path / "marker", tmp_path / "model.pickle"
    path.write_bytes(pickle.dumps(Call(function, f"open({str(marker)!r}, 'x').close()"), protocol))
    with pytest.raises(InputError, match=f"{function.__name__}, which is not admitted"):
        wb.load_model(path)
    assert not marker.exists()
    pickle.loads(path.read_bytes())
    assert marker.exists()


def test_call_inside_a_joblib_object_array_is_refused(tmp_path):
    marker, path = tmp_path / "marker", tmp_path / "model.joblib"
    joblib.dump(np.array([Call(open, str(marker), "x")]), path)
    with pytest.raises(InputError, match="open, which is not admitted"):
        wb.load_model(path)
    assert not marker.exists()


def test_admitted_sympy_class_evaluates_no_text(tmp_path):
    marker, path = tmp_path / "marker", tmp_path / "model.pickle"
    path.write_bytes(pickle.dumps(Call(sympy.sin, f"open({str(marker)!r}, 'x').close() or 1")))
    with pytest.raises(InputError, match="corrupt"):
        wb.load_model(path)
    assert not marker.exists()
    pickle.loads(path.read_bytes())
    assert marker.exists()


def test_pickle_of_another_object_is_refused(tmp_path):
    path = tmp_path / "model.pickle"
    for value, message in [(np.ones(2), "neither a space"), (wb.spline(2), "with pickle.load")]:
        path.write_bytes(pickle.dumps(value))
        with pytest.raises(InputError, match=message):
            wb.load_model(path)


@pytest.mark.parametrize("file_name", ["exact.4.pickle", "curves.joblib"])
def test_truncated_pickle_is_refused(file_name, tmp_path):
    data = (DIRECTORY / file_name).read_bytes()
    for length in range(0, len(data), 61):
        (tmp_path / file_name).write_bytes(data[:length])
        with pytest.raises(InputError, match="truncated"):
            wb.load_model(tmp_path / file_name)
