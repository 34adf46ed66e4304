"""A result cannot be changed by editing what it returns or what it was computed from."""

import copy
import mmap
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import workbench as wb
from workbench.core import copies

SHARED_NAMES = "x y weights covariates noise fitted residuals leverage effects params lam df sigma"


def make_inputs(column_count=None):
    rng = np.random.default_rng(0)
    shape = (12,) if column_count is None else (12, column_count)
    return {"x": rng.random(12), "y": rng.normal(size=shape), "weights": rng.uniform(1, 2, 12)}


def read_results(fit):
    names = SHARED_NAMES.split() + ["c", "d", "influence"] * (fit.y.ndim == 1)
    results = {name: getattr(fit, name) for name in names}
    return results | {name: getattr(fit, name)() for name in ("predict", "std_error", "covariance")}


def overwrite_values(value):
    if isinstance(value, np.ndarray):
        value -= 5
    elif isinstance(value, dict):
        overwrite_values(tuple(value.values()))
        value.clear()
    elif isinstance(value, tuple):
        for item in value:
            overwrite_values(item)


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("column_count", [None, 2])
@pytest.mark.parametrize(
    "options", [{}, {"covariates": {"z": np.arange(12.0) % 3}}, {"noise": np.eye(12) + 0.5}]
)
def test_a_fit_ignores_edits(options, column_count, is_pickled):
    inputs = make_inputs(column_count) | copy.deepcopy(options)
    expected = read_results(wb.fit(**copy.deepcopy(inputs), lam=1e-3))
    fit = wb.fit(**inputs, lam=1e-3)
    overwrite_values(inputs)
    overwrite_values(fit.fitted)
    if is_pickled:
        fit = pickle.loads(pickle.dumps(fit))
    overwrite_values(read_results(fit))
    assert_equal(read_results(fit), expected)


def test_a_result_attribute_cannot_be_assigned():
    fit = wb.fit(**make_inputs())
    with pytest.raises(AttributeError, match=r"Fit\.fitted is read-only"):
        fit.fitted -= 5


@pytest.mark.parametrize("order", ["C", "F"])
def test_repeated_copies_of_a_large_array_are_copy_on_write(order):
    source = np.arange(copies.MIN_MAPPED_BYTES, dtype=float).reshape(-1, 2).copy(order)
    expected, key = source.copy(), id(source)
    for _ in range(copies.MAX_EAGER_COPIES + 3):
        result = copies.copy_result(source)
        assert_array_equal(result, expected)
        result -= 5
    assert isinstance(result.base, mmap.mmap)
    backing_file = copies._backing_files[key]
    del source
    assert backing_file.closed
    assert_array_equal(pickle.loads(pickle.dumps(result)), expected - 5)
