import numpy as np
import pytest

from workbench.core.missing_codes import find_missing_code

RNG = np.random.default_rng(0)
CO2 = np.linspace(313, 374, 200)
CELSIUS = (10 + 25 * np.sin(np.arange(200))).round(1)
RAINFALL = (RNG.exponential(40, 200) * (RNG.random(200) < 0.4)).round(1)


@pytest.mark.parametrize("count", [1, 5, 300])
@pytest.mark.parametrize("regular", [CO2, CELSIUS, RAINFALL], ids=["co2", "celsius", "rainfall"])
@pytest.mark.parametrize("code", [-99.99, -99.9, -999, -999.25, -9999, 9999, -32768, 1e20, -1e30])
def test_isolated_code_is_found(code, regular, count):
    assert find_missing_code(np.r_[regular, np.nan, [code] * count]) == code


@pytest.mark.parametrize("code", [-99.99, 1e20, 9.96921e36])
def test_float32_code_is_found(code):
    assert find_missing_code(np.r_[CO2, code].astype(np.float32)) == float(np.float32(code))


def test_codes_do_not_mask_each_other():
    assert find_missing_code(np.r_[CO2, -9999, -999, 9999]) == -9999
    assert find_missing_code(np.r_[np.arange(100), 9999]) == 9999


@pytest.mark.parametrize(
    "values",
    [
        [],
        [np.nan] * 9,
        [1, 2, 999],
        [-999] * 9,
        [0, 99] * 9,
        [*range(900, 910), 999],
        [*range(1010, 1020), 999],
        [0, 0, 1, 1, 1, 2, 2, 3, 5, 8, 13, 30, 99],
        [1, 3, 10, 30, 100, 300, 999],
        [*CO2, -1234.5],
        np.arange(-99, 100),
        np.arange(-99, 3000, 100),
        10.0 ** np.arange(21),
        2 ** np.arange(17) - 1,
    ],
)
def test_regular_column_has_no_code(values):
    assert find_missing_code(values) is None


def test_heavy_tail_that_ends_on_a_code_is_regular():
    rng = np.random.default_rng(1)
    samples = rng.lognormal(0, 2, (200, 100))
    scaled = (999 * samples / samples.max(axis=1, keepdims=True)).round()
    assert sum(find_missing_code(sample) is not None for sample in scaled) <= 4
