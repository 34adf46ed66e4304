from fractions import Fraction

import numpy as np
import pytest
import pywt
import sympy
from scipy.optimize import minimize_scalar

import workbench as wb

THRESHOLDS = np.linspace(0.05, 4.5, 90)
RNG = np.random.default_rng(0)
RANDOM_WALKS = RNG.normal(size=(3, 150)).cumsum(axis=1) / 2 + RNG.normal(size=(3, 150))


def create_signal(name, n):
    f = np.sin(np.arange(n) * 7 / n) if name == "sine" else pywt.data.demo_signal(name, n)[:n]
    return 7 * f / f.std()


def threshold_periodized(y, threshold, mode):
    coarse, *details = pywt.wavedec(y, "sym8", "periodization")
    shrunk = [pywt.threshold(level, threshold, mode) for level in details]
    return pywt.waverec([coarse, *shrunk], "sym8", "periodization")[:, : y.shape[1]]


def compute_oracle_error(f, estimates):
    """Return the mean over the replicates of each replicate's minimum error."""
    return np.min([((estimate - f) ** 2).mean(axis=1) for estimate in estimates], axis=0).mean()


def build_dense_model(result, variances):
    """T and the covariance of the random part."""
    functions, fixed = result.basis.analyse(np.eye(result.basis.n)), result.basis.sizes[0]
    return functions[:, :fixed], functions * result.basis.spread([0, *variances]) @ functions.T


def compute_influence_matrix(null, gram, inverse=np.linalg.inv):
    """The influence matrix of Theorem 2.2, for gram = WA/α and R = I."""
    identity = np.eye(len(gram), dtype=int)
    precision = inverse(identity + gram)
    fixed = null @ inverse(null.T @ precision @ null) @ null.T @ precision
    return fixed + gram @ precision @ (identity - fixed)


@pytest.mark.parametrize("wavelet", ["haar", "db3", "sym8"])
@pytest.mark.parametrize("n", [64, 101, 150])
@pytest.mark.parametrize(
    "prior", [{}, {"sigma": 0.8}, {"smoothness": 1.25}, {"variances": [7, 0, 0.4], "sigma": 1.7}]
)
def test_the_linear_rule_is_the_dense_blup(wavelet, n, prior):
    y = RANDOM_WALKS[0, :n]
    result = wb.shrink(y, wavelet, "blup", levels=3, **prior)
    null, gram = build_dense_model(result, prior.get("variances", result.variances))
    influence = compute_influence_matrix(null, gram / prior.get("sigma", result.sigma) ** 2)
    assert np.abs(result.fitted - influence @ y).max() < 1e-10
    assert result.df == pytest.approx(influence.trace(), abs=1e-10)
    estimation_error = influence - np.eye(n)
    error = estimation_error @ gram @ estimation_error.T + result.sigma**2 * influence @ influence.T
    assert np.abs(result.std_error() - np.sqrt(error.diagonal())).max() < 1e-10


def test_haar_on_fractions_is_exact():
    y, lam = [Fraction(k**3 % 17, 3) for k in range(16)], Fraction(2, 7)
    null, gram = np.kron(np.eye(2, dtype=int), np.ones((8, 1), int)), 0
    for level in (1, 2, 3):
        signs = np.kron(np.eye(2**level, dtype=int), np.repeat([1, -1], 8 >> level))
        gram += (signs.T @ signs * 2**level).astype(object) * Fraction(1, 4**level) / (16 * lam)
    expected = compute_influence_matrix(null, gram, lambda m: np.array(sympy.Matrix(m).inv())) @ y
    result = wb.shrink(y, "haar", "blup", levels=3, smoothness=1, lam=lam)
    assert list(result.fitted) == list(expected)
    assert all(isinstance(value, Fraction) for value in result.fitted)


@pytest.mark.parametrize("n", [4, 5, 6, 7, 11, 23, 49])
@pytest.mark.parametrize("most", [False, True])
def test_fractions_and_floats_agree_at_any_length(n, most):
    y, levels = RANDOM_WALKS[1, :n], (n // 3).bit_length() + 1 if most else None
    exact = wb.shrink([Fraction(v) for v in y], "haar", "blup", levels=levels)
    rounded = wb.shrink(y, "haar", "blup", levels=levels)
    assert np.abs(exact.fitted.astype(float) - rounded.fitted).max() < 1e-13


def test_lam_maximises_the_dense_restricted_likelihood():
    y = RANDOM_WALKS[0]
    result = wb.shrink(y, "db2", "blup", levels=4, smoothness=1)
    null, gram = build_dense_model(result, (2.0 ** np.arange(4, 0, -1) / len(y)) ** 2)
    contrasts = np.linalg.svd(null)[0][:, null.shape[1] :]

    def compute_deviance(log_lam):
        m, z = contrasts.T @ (np.eye(len(y)) + gram / np.exp(log_lam)) @ contrasts, y @ contrasts
        return np.linalg.slogdet(m)[1] + len(z) * np.log(z @ np.linalg.solve(m, z))

    best = minimize_scalar(compute_deviance, bounds=(-12, 0), options={"xatol": 1e-8}).x
    assert result.lam == pytest.approx(np.exp(best), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "n"),
    [
        *((name, 2048) for name in ("Blocks", "Bumps", "HeaviSine", "Doppler")),
        *((name, 1999) for name in ("Ramp", "Piece-Regular", "Piece-Polynomial", "HeaviSine")),
        *((name, 3001) for name in ("Blocks", "HypChirps", "QuadChirp", "TwoChirp")),
        *((name, 2048) for name in ("LoSine", "Riemann", "WernerSorrows", "sine")),
        *((name, 257) for name in ("Doppler", "MishMash")),
    ],
)
def test_blupwave_is_near_the_best_constant_and_beats_the_universal_threshold(name, n):
    f = create_signal(name, n)
    y = f + np.random.default_rng(1).normal(size=(30 if n == 2048 else 100, n))
    error = ((wb.shrink(y).fitted - f) ** 2).mean()
    # The basis is orthonormal, so the coefficients determine the error of any c.
    basis = wb.shrink(y[0]).basis
    gamma, shrunk = basis.analyse(y), np.arange(n) >= basis.sizes[0]
    each = (gamma * np.maximum(1 - shrunk * (t / gamma) ** 2, 0) for t in THRESHOLDS)
    assert error <= 1.15 * compute_oracle_error(basis.analyse(f), each)
    assert (
        error <= 0.6 * ((threshold_periodized(y, np.sqrt(2 * np.log(n)), "soft") - f) ** 2).mean()
    )


@pytest.mark.parametrize("name", ["Blocks", "Bumps", "HeaviSine", "Doppler"])
def test_on_sparse_signals_the_constant_is_that_of_gcv(name):
    result = wb.shrink(create_signal(name, 2048) + np.random.default_rng(1).normal(size=2048))
    squares = result.basis.analyse(result.y)[result.basis.sizes[0] :] ** 2
    knots = squares[squares > 0.3][:, None]
    factors = np.minimum(knots / squares, 1)
    free = np.where(squares > knots, -factors, 1).sum(axis=1)
    assert result.c == pytest.approx(knots[np.argmin(factors**2 @ squares / free**2), 0])


@pytest.mark.parametrize("name", ["HiSine", "TwoChirp", "Riemann"])
def test_dense_signal_is_not_classified_as_noise(name):
    y = create_signal(name, 2048) + np.random.default_rng(1).normal(size=(20, 2048))
    assert wb.shrink(y).sigma.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", ["Blocks", "Bumps", "HeaviSine", "Doppler"])
def test_blupwave_is_near_oracle_garrote_on_periodic_signals(name):
    f = create_signal(name, 2048)
    y = f + np.random.default_rng(1).normal(size=(30, 2048))
    best = compute_oracle_error(f, (threshold_periodized(y, t, "garrote") for t in THRESHOLDS))
    assert ((wb.shrink(y).fitted - f) ** 2).mean() <= 1.15 * best


def test_blupwave_is_the_garrote_of_pywavelets():
    y = RANDOM_WALKS[0, :128]
    coarse, *details = pywt.wavedec(y, "haar", level=4)
    shrunk = [pywt.threshold(level, 1.5, "garrote") for level in details]
    fitted = wb.shrink(y, "haar", levels=4, c=1.5**2).fitted
    assert np.abs(fitted - pywt.waverec([coarse, *shrunk], "haar")).max() < 1e-13


@pytest.mark.parametrize("shifts", [1, 4])
@pytest.mark.parametrize(
    "rule", [{"c": 2}, {"rule": "blup", "smoothness": 1, "lam": 1e-3}], ids=["blupwave", "blup"]
)
def test_df_is_the_divergence(rule, shifts):
    y, step = RANDOM_WALKS[0, :101], 1e-7 * np.eye(101)
    up, down = (wb.shrink(y + h, shifts=shifts, **rule).fitted for h in (step, -step))
    assert wb.shrink(y, shifts=shifts, **rule).df == pytest.approx(np.trace(up - down) / 2e-7)


@pytest.mark.parametrize("rule", ["blupwave", "blup"])
@pytest.mark.parametrize("n", [4, 5, 17, 101])
def test_any_length_is_supported(rule, n):
    fitted = wb.shrink(list(RANDOM_WALKS[0, :n]), rule=rule).fitted
    assert fitted.shape == (n,) and np.isfinite(fitted).all()


def test_zero_constant_returns_input():
    y = np.repeat([3, 0, -0.5], 4)
    assert (wb.shrink(y, "haar", c=0).fitted == y).all()


@pytest.mark.parametrize("options", [{}, {"rule": "blup"}, {"shifts": 3}, {"sigma": 1}])
def test_batch_matches_individual_signals(options):
    cube = np.stack([RANDOM_WALKS.T, 1e6 * RANDOM_WALKS.T[::-1]])
    batch = wb.shrink(cube, axis=1, **options)
    assert batch.df.shape == (2, 3)
    for i, j in np.ndindex(2, 3):
        individual = wb.shrink(cube[i, :, j], **options)
        assert np.allclose(batch.fitted[i, :, j], individual.fitted, rtol=1e-10)
        assert batch.sigma[i, j] == pytest.approx(individual.sigma)


@pytest.mark.parametrize("n", [1000, 1024, 1025])
@pytest.mark.parametrize("options", [{}, {"rule": "blup"}, {"shifts": 8}, {"wavelet": "db4"}])
def test_unequal_endpoints_cause_no_boundary_artifact(n, options):
    f = 1000 * np.linspace(0, 1, n) ** 2
    error = wb.shrink(f + RNG.normal(size=(20, n)), **options).fitted - f
    assert np.sqrt((error**2).mean(axis=0)).max() < 0.6


def test_shifts_reduce_error():
    f = create_signal("Blocks", 1001)
    y = f + np.random.default_rng(2).normal(size=(20, len(f)))
    baseline, averaged = (np.var(wb.shrink(y, shifts=k).fitted - f) for k in (1, 16))
    assert averaged < 0.75 * baseline


@pytest.mark.parametrize("rule", ["blupwave", "blup"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9), (-3, 5)])
def test_result_is_affine_equivariant(rule, scale, offset):
    transformed = (wb.shrink(scale * RANDOM_WALKS[0] + offset, rule=rule).fitted - offset) / scale
    assert np.abs(transformed - wb.shrink(RANDOM_WALKS[0], rule=rule).fitted).max() < 1e-5


@pytest.mark.parametrize("wavelet", ["haar", "sym8"])
@pytest.mark.parametrize("y", [np.zeros(50), np.full(99, 3.3), create_signal("Blocks", 2048)])
def test_noise_free_signal_is_unchanged(wavelet, y):
    assert np.abs(wb.shrink(y, wavelet).fitted - y).max() < 1e-10


def test_noise_is_detected_despite_padding_and_rounding():
    rng, f = np.random.default_rng(3), create_signal("Doppler", 1400)
    padded = np.pad(f + rng.normal(size=len(f)), (0, 648))
    assert np.var(wb.shrink(padded).fitted[:1400] - f) < 0.25
    assert wb.shrink(np.pad(rng.normal(size=2**18), 4000)).fitted.var() < 0.01
    counts = np.round(20 * rng.normal(size=2**18))
    assert wb.shrink(counts, "haar").fitted.var() < 0.01 * counts.var()


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, 2, np.nan, 4, 5], {}, "finite.*row 2"),
        ([1, 2, 3, np.inf], {}, "finite.*row 3"),
        ([1, 2, 3], {}, "too short"),
        ([], {}, "too short"),
        (RANDOM_WALKS.T, {}, "along axis -1 is 3"),
        (RANDOM_WALKS[0] * 1j, {}, "not a number"),
        (RANDOM_WALKS, {"wavelet": "bior2.2"}, "not orthogonal"),
        (RANDOM_WALKS, {"wavelet": "dmey"}, "not orthogonal"),
        (RANDOM_WALKS, {"wavelet": "morl"}, "not a discrete orthogonal"),
        (RANDOM_WALKS, {"rule": "hard"}, "rule must"),
        (RANDOM_WALKS, {"axis": 2}, "no axis"),
        (RANDOM_WALKS, {"levels": 9}, "1 to 7 levels"),
        (RANDOM_WALKS, {"shifts": 0}, "shifts must"),
        (RANDOM_WALKS, {"c": -1}, "c must"),
        (RANDOM_WALKS, {"smoothness": 1}, "requires rule="),
        (RANDOM_WALKS, {"rule": "blup", "c": 1}, "requires rule="),
        (RANDOM_WALKS, {"rule": "blup", "variances": [1, 2, 3]}, "variances= with sigma="),
        (RANDOM_WALKS, {"rule": "blup", "variances": [1], "sigma": 1}, "each of the 3 levels"),
        (RANDOM_WALKS, {"rule": "blup", "smoothness": 1, "lam": "gcv"}, "lam must"),
    ],
)
def test_invalid_input_raises_descriptive_error(y, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.shrink(y, **options)
