import numpy as np
import pytest
from pytest import approx

from workbench.core.arithmetic import FLOAT64, Arithmetic
from workbench.core.errors import InputError
from workbench.numeric import sparse_cholesky as sparse


def test_factor_above_max_entries_is_reordered_or_rejected(monkeypatch):
    """Reordering removes most fill-in of a shuffled grid, but not that of a random graph."""
    monkeypatch.setattr(sparse, "MAX_ENTRIES", 100_000)
    rng = np.random.default_rng(0)
    grid = rng.permutation(3600).reshape(60, 60)
    rows, columns = np.append(grid[1:], grid[:, 1:]), np.append(grid[:-1], grid[:, :-1])
    assert sparse.SparsityPattern(3600, rows, columns, FLOAT64).length < 200_000
    with pytest.raises(InputError, match="crossed too densely"):
        sparse.SparsityPattern(3600, *rng.integers(3600, size=(2, 20_000)), FLOAT64)


def test_higher_precision_lowers_the_work_limit():
    rows, columns = np.triu_indices(100)  # a full matrix, which takes 100³/3 multiplications
    assert sparse.SparsityPattern(100, rows, columns, Arithmetic(100)).work == approx(
        1e6 / 3, rel=0.02
    )
    with pytest.raises(InputError, match="the limit at this precision"):
        sparse.SparsityPattern(100, rows, columns, Arithmetic(10_000))
