"""`wb.fit_groups` and `wb.simulate`, serially and on a local Dask cluster."""

import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster

import workbench as wb
from workbench.core.errors import InputError

RNG = np.random.default_rng(0)
X, W, Z = RNG.uniform(1, 2, (3, 36))
Y = np.sin(6 * X) + 0.1 * RNG.normal(size=36)
GROUPS = np.array(["b", "a", "c"] * 12)


@pytest.mark.parametrize("column", [np.array, list, pl.Series, lambda v: pd.Series(v, Z)])
def test_each_group_gets_the_fit_of_its_rows(column):
    x, y, groups, w, z = (column(values.tolist()) for values in (X, Y, GROUPS, W, Z))
    fits = wb.fit_groups(x, y, groups, weights=w, covariates={"z": z}, lam=1e-4)
    assert list(fits) == ["b", "a", "c"]
    single_fit = wb.fit(X[1::3], Y[1::3], weights=W[1::3], covariates=Z[1::3], lam=1e-4)
    np.testing.assert_array_equal(fits["a"].fitted, single_fit.fitted)


def test_noise_matrix_is_split_by_rows_and_columns():
    fits = wb.fit_groups(X, Y, GROUPS, noise=np.diag(1 / W), lam=1e-4)
    single_fit = wb.fit(X[1::3], Y[1::3], weights=W[1::3], lam=1e-4)
    np.testing.assert_allclose(fits["a"].fitted, single_fit.fitted, atol=1e-9)


@pytest.mark.parametrize(
    ("y", "groups", "message"),
    [
        (np.where(np.arange(36) == 7, np.inf, Y), GROUPS, "group 'a'.*row 7 is inf"),
        (Y, [*GROUPS[:-1], None], "row 35"),
        (Y[1:], GROUPS, "unequal lengths"),
    ],
)
def test_errors_report_input_row_numbers(y, groups, message):
    with pytest.raises(InputError, match=message):
        wb.fit_groups(X, y, groups)


def test_small_group_is_skipped_with_warning():
    x, y, groups = np.r_[0, 1, X], np.r_[5, 7, Y], ["tiny", "tiny", *GROUPS]
    with pytest.warns(UserWarning, match="1 of 4 groups.*'tiny'.*there are 2"):
        fits = wb.fit_groups(x, y, groups)
    assert list(fits) == ["b", "a", "c"]
    np.testing.assert_array_equal(fits["a"].fitted, wb.fit(X[1::3], Y[1::3]).fitted)
    assert list(pickle.loads(pickle.dumps(fits)).skipped) == ["tiny"]
    with pytest.raises(KeyError, match="'tiny' has no fit"):
        fits["tiny"]


def test_failure_of_every_group_raises():
    with pytest.raises(InputError, match="lam must not be negative"):
        wb.fit_groups(X, Y, GROUPS, lam=-1)


@pytest.mark.parametrize("reordered", ["y", "groups", "weights", "z"])
def test_differing_pandas_indexes_are_rejected(reordered):
    frame = pd.DataFrame({"x": X, "y": Y, "groups": GROUPS, "weights": W, "z": Z})
    columns = dict(frame.items()) | {reordered: frame[reordered][::-1]}
    covariates = {"z": columns.pop("z")}
    with pytest.raises(InputError, match=f"{reordered}'? have different pandas indexes"):
        wb.fit_groups(**columns, covariates=covariates)


def test_run_depends_only_on_seed_and_index():
    def draw_values(runs, seed):
        return wb.simulate(lambda rng: rng.random(), runs, seed=seed)

    assert draw_values(5, 1)[:3] == draw_values(3, 1)
    assert len({*draw_values(5, 1), *draw_values(5, 2)}) == 10


def test_a_dask_cluster_gives_the_serial_results():
    x = X

    def run_study(rng):
        return wb.fit(x, np.sin(6 * x) + 0.1 * rng.normal(size=len(x))).df

    def compute_results():
        fits = wb.fit_groups(X, Y, GROUPS).values()
        return wb.simulate(run_study, 6, seed=3), [fit.predict([1.5, 3]).tolist() for fit in fits]

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            remote = compute_results()
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert remote == compute_results()
