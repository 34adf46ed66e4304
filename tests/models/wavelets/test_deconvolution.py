import math
import tracemalloc

import flint
import numpy as np
import pytest
import sympy
from scipy import special
from scipy.optimize import minimize_scalar

import workbench as wb
from workbench.solvers.spectral import deconvolution as spectral_deconvolution

KERNELS = {
    "skewed": np.array([0.1, 0.5, 0.25, 0.1, 0.05]),
    "box": np.ones(8) / 8,
    "gaussian": np.exp(-(np.arange(-20, 21) ** 2) / 18) / 7,
    "long tail": np.append(np.zeros(59), 0.9 ** np.arange(60)),
}
PADDING = {"zero": "constant", "periodic": "wrap"}


def convolve_signal(f, kernel, boundary):
    """Apply `np.convolve` to `f`, which extends beyond the record for a free boundary."""
    if boundary != "free":
        f = np.pad(f, (len(kernel) // 2, (len(kernel) - 1) // 2), PADDING[boundary])
    return np.convolve(f, kernel, "valid")


def simulate_record(n, kernel, sigma=0.02, boundary="free"):
    """Return the signal at the samples of the record, and the record."""
    before, after = (len(kernel) // 2, (len(kernel) - 1) // 2) if boundary == "free" else (0, 0)
    t = np.arange(-before, n + after) / n
    f = 2 * t + np.abs(np.sin(9 * t))
    noise = sigma * np.random.default_rng(0).normal(size=n)
    return f[before : before + n], convolve_signal(f, kernel, boundary) + noise


def build_dense_model(result, kernel):
    """K, and the covariance of f over σ² at lam = 1."""
    size, kernel = result.basis.n, np.asarray(kernel)
    if result.blur.boundary == "free":
        kernel = np.trim_zeros(kernel)
    blur = np.transpose([convolve_signal(e, kernel, result.blur.boundary) for e in np.eye(size)])
    functions = result.basis.analyse(np.eye(size))
    return blur, functions * result.basis.spread([0, *result.law]) @ functions.T


@pytest.mark.parametrize("solver", ["dense", "iterative"])
@pytest.mark.parametrize("boundary", ["free", "zero", "periodic"])
@pytest.mark.parametrize("name", KERNELS)
def test_deconvolution_is_the_blup_of_theorem_2_2(name, boundary, solver):
    kernel = KERNELS[name]
    _, y = simulate_record(128, kernel, boundary=boundary)
    result = wb.deconvolve(y, kernel, boundary=boundary, solver=solver, smoothness=1, lam=3e-7)
    blur, prior = build_dense_model(result, kernel)
    prior, null = prior / 3e-7, blur.sum(axis=1)
    bordered = np.block([[np.eye(128) + blur @ prior @ blur.T, null[:, None]], [null, 0]])
    weights = np.linalg.solve(bordered, np.vstack([blur @ prior, np.ones(len(prior))]))[:-1].T
    assert np.abs(result.extended - weights @ y).max() < 1e-8
    estimation_error = weights @ blur - np.eye(len(prior))
    error = np.sqrt(
        (estimation_error @ prior @ estimation_error.T + weights @ weights.T).diagonal()
    )
    assert np.allclose(
        result.std_error(), result.sigma * error[result.blur.record_slice], rtol=1e-6
    )
    assert result.sigma**2 == pytest.approx(y @ (y - blur @ weights @ y) / (len(y) - 1), rel=1e-3)
    assert result.df == pytest.approx(np.trace(blur @ weights), rel=1e-6)


@pytest.mark.parametrize("solver", ["dense", "iterative"])
@pytest.mark.parametrize(
    ("n", "kernel", "boundary", "smoothness", "lam"),
    [
        (17, [0, 0, 0.001, 0.6, 0.399], "zero", 1, 1e-15),  # the last value is barely identifiable
        (40, np.ones(9) / 9, "zero", 0.5, 1e-16),  # the matrix is singular
        (64, KERNELS["gaussian"], "periodic", 6, 1e-28),  # the variances span 18 decades
    ],
)
def test_solvers_are_accurate_without_noise(n, kernel, boundary, smoothness, lam, solver):
    _, y = simulate_record(n, kernel, sigma=0, boundary=boundary)
    prior = {"smoothness": smoothness, "lam": lam}
    result = wb.deconvolve(y, kernel, boundary=boundary, solver=solver, **prior)
    blur, functions = build_dense_model(result, kernel)[0], result.basis.analyse(np.eye(n))
    penalty = np.diag(result.basis.spread([0, *lam / result.law]))
    with flint.ctx.workprec(300):
        K, W, D, Y = (flint.arb_mat(m.tolist()) for m in (blur, functions, penalty, y[:, None]))
        Xt = (K * W).transpose()
        expected = np.array((W * (Xt * K * W + D).solve(Xt * Y)).entries(), float)
    assert np.abs(result.fitted - expected).max() < 1e-8


@pytest.mark.parametrize("n", [4, 17])
def test_solvers_select_equal_parameters_on_short_records(n):
    _, y = simulate_record(n, KERNELS["skewed"], 0.01, "zero")
    dense, iterative = (
        wb.deconvolve(y, KERNELS["skewed"], boundary="zero", solver=solver).fitted
        for solver in ("dense", "iterative")
    )
    assert np.abs(dense - iterative).max() < 1e-10


@pytest.mark.parametrize(
    "shape", [lambda t: 60 * t, lambda t: 150 * np.exp(-60 * abs(t))], ids=["trend", "transient"]
)
def test_structure_omitted_by_periodogram_is_recovered(shape):
    f, kernel = shape(np.arange(-2, 312) / 310), KERNELS["skewed"]
    y = convolve_signal(f, kernel, "free") + np.random.default_rng(0).normal(size=310)
    result = wb.deconvolve(y, kernel)
    exact = wb.deconvolve(y, kernel, solver="dense")
    assert result.solver == "iterative"
    assert np.std(result.fitted - f[2:-2]) < 1.2 * np.std(exact.fitted - f[2:-2])
    assert result.df == pytest.approx(exact.df, rel=0.3)


def test_lam_maximises_the_dense_restricted_likelihood():
    _, y = simulate_record(90, KERNELS["skewed"])
    result = wb.deconvolve(y, KERNELS["skewed"], smoothness=1.5)
    blur, prior = build_dense_model(result, KERNELS["skewed"])
    contrasts = np.linalg.svd(np.ones((90, 1)))[0][:, 1:]
    gram, z = contrasts.T @ blur @ prior @ blur.T @ contrasts, y @ contrasts

    def compute_deviance(log_lam):
        m = np.eye(89) + gram / np.exp(log_lam)
        return np.linalg.slogdet(m)[1] + 89 * np.log(z @ np.linalg.solve(m, z))

    best = minimize_scalar(compute_deviance, bounds=(-16, 0), options={"xatol": 1e-8}).x
    assert result.lam == pytest.approx(np.exp(best), rel=1e-4)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("shape", ["kinked", "peak"])
def test_selected_lam_is_near_oracle(name, shape):
    kernel = KERNELS[name]
    f, y = simulate_record(1001, kernel, sigma=0.05)
    if shape == "peak":  # its spectrum is steep, and there is no trend
        peak = np.exp(-(np.linspace(-12, 12, 1001) ** 2))
        f, y = (
            peak,
            convolve_signal(peak, kernel, "zero")
            + 0.05 * np.random.default_rng(1).normal(size=1001),
        )
    result = wb.deconvolve(y, kernel)
    others = (
        wb.deconvolve(y, kernel, smoothness=result.smoothness, lam=result.lam * 10.0**k)
        for k in (-3, -2, -1, 1, 2, 3)
    )
    assert np.std(result.fitted - f) < 1.3 * min(np.std(other.fitted - f) for other in others)
    assert result.sigma == pytest.approx(0.05, rel=0.1)


@pytest.mark.parametrize("n", [200, 1000])
def test_asymmetric_kernel_does_not_shift_signal(n):
    f = np.exp(-(((np.arange(n) - 80) / 3) ** 2))
    kernel = 0.1 * 0.9 ** np.arange(100)
    y = np.convolve(f, kernel)[:n] + 1e-4 * np.random.default_rng(0).normal(size=n)
    assert np.abs(wb.deconvolve(y, kernel, origin=0).fitted - f).max() < 0.02


def test_kernel_in_fft_order_is_detected():
    kernel, (_, y) = KERNELS["skewed"], simulate_record(64, [1.0])
    wrapped = np.roll(np.pad(kernel, (0, 59)), -2)
    one, other = (wb.deconvolve(y, k, boundary="periodic").fitted for k in (kernel, wrapped))
    assert np.abs(one - other).max() < 1e-9


X = sympy.Symbol("u")
CAUSAL = [
    lambda u: np.exp(-u / 3) / 3 * (u > 0),
    lambda u: math.exp(-u / 3) / 3 if u > 0 else 0,
    sympy.exp(-X / 3) / 3 * sympy.Heaviside(X),
    sympy.Piecewise((sympy.exp(-X / 3) / 3, X > 0), (0, True)),
    "exp(-x/3)/3 * (1 + sign(x))/2",
]


@pytest.mark.parametrize(
    ("kernel", "primitive"),
    [
        *((kernel, lambda u: -np.expm1(-np.maximum(u, 0) / 3)) for kernel in CAUSAL),
        (lambda u: 1.0 * (abs(u - 1) < 2.501), lambda u: np.clip(u, -1.501, 3.501)),
        ("exp(-(1000*x)^2)", lambda u: np.sqrt(np.pi) / 2000 * special.erf(1000 * u)),
        (
            "exp(-abs(x))/sqrt(abs(x))",
            lambda u: np.sqrt(np.pi) * np.sign(u) * special.erf(np.sqrt(abs(u))),
        ),
    ],
)
def test_a_function_is_integrated_over_the_cells(kernel, primitive):
    _, y = simulate_record(
        2400, [1.0]
    )  # long enough for exp(−u/3) to overflow in the inactive branch
    blur = wb.deconvolve(y, kernel, spacing=1, smoothness=1, lam=1).blur
    expected = np.diff(primitive(np.arange(len(blur.kernel) + 1) - blur.origin - 0.5))
    assert np.abs(blur.kernel - expected).max() < 1e-10 * expected.max()
    assert blur.kernel.sum() == pytest.approx(primitive(1e3) - primitive(-1e3), rel=1e-10)


def test_default_spacing_is_reciprocal_of_length():
    _, y = simulate_record(100, [1.0])
    one = wb.deconvolve(y, "exp(-(50*x)^2)*50").fitted
    assert np.allclose(one, wb.deconvolve(y, "exp(-(x/2)^2)/2", spacing=1).fitted, atol=1e-7)


@pytest.mark.parametrize("n", [64, 1024])
@pytest.mark.parametrize("kernel", [np.ones(8) / 8, np.array([1.0, -1])], ids=["box", "difference"])
def test_prior_regularizes_zeros_of_transfer_function(kernel, n):
    f = np.sin(2 * np.pi * np.arange(n) / n)
    y = convolve_signal(f, kernel, "periodic") + 1e-4 * np.random.default_rng(0).normal(size=n)
    result = wb.deconvolve(y, kernel, boundary="periodic")
    assert np.abs(result.fitted - f).max() < 0.02
    with pytest.raises(wb.WorkbenchError, match="vanishes"):
        result.empirical()


def test_duals_empirical_coefficients_and_the_first_order_formula():
    kernel, (_, y) = [0.1, 0.7, 0.2], simulate_record(24, [1.0])
    gaps = []
    for lam in (1e-6, 1e-7):
        result = wb.deconvolve(y, kernel, "db2", boundary="periodic", smoothness=1, lam=lam)
        design = build_dense_model(result, kernel)[0] @ result.basis.analyse(np.eye(24))
        assert np.abs(result.duals() @ design - np.eye(24)).max() < 1e-13
        empirical, penalty = np.linalg.solve(design, y), result.basis.spread([0, *1 / result.law])
        assert np.abs(result.empirical() - empirical).max() < 1e-13
        published_formula = empirical - lam * np.linalg.solve(
            design.T @ design, penalty * empirical
        )
        assert np.abs(result.first_order() - published_formula).max() < 1e-13
        gaps.append(np.abs(published_formula - result.coefficients).max())
    assert gaps[0] / gaps[1] == pytest.approx(100, rel=0.01)


def test_identity_kernel_matches_linear_rule():
    _, y = simulate_record(500, [1.0])
    prior = {"variances": 3.0 ** -np.arange(9), "sigma": 0.1}
    shrunk = wb.shrink(y, rule="blup", levels=9, **prior)
    assert np.abs(wb.deconvolve(y, [1], **prior).fitted - shrunk.fitted).max() < 1e-10


@pytest.mark.parametrize("n", [4, 40, 400])
@pytest.mark.parametrize("level", [0, 3.0])
def test_a_constant_is_recovered(n, level):
    assert np.allclose(wb.deconvolve(np.full(n, level), [0.5, 1, 0.5]).fitted, level / 2)


def test_a_kernel_that_passes_only_the_mean_gives_the_mean():
    result = wb.deconvolve([1, 2, 3, 4, 6], np.ones(5) / 5, boundary="periodic")
    assert np.allclose(result.fitted, 3.2)


@pytest.mark.parametrize("n", [100, 500])
def test_result_is_scale_equivariant(n):
    _, y = simulate_record(n, KERNELS["box"])
    moved = wb.deconvolve(1e-120 * (y + 1e4), -1e9 * KERNELS["box"]).fitted * -1e129 - 1e4
    assert np.abs(moved - wb.deconvolve(y, KERNELS["box"]).fitted).max() < 1e-6


def test_nonconvergence_falls_back_to_dense_solver(monkeypatch):
    _, y = simulate_record(320, KERNELS["gaussian"])
    prior = {"smoothness": 1, "lam": 1e-6}
    expected = wb.deconvolve(y, KERNELS["gaussian"], **prior)
    monkeypatch.setattr(spectral_deconvolution, "_MAX_ITERATIONS", 2)
    result = wb.deconvolve(y, KERNELS["gaussian"], **prior)
    assert (expected.solver, result.solver) == ("iterative", "dense")
    assert np.abs(result.fitted - expected.fitted).max() < 1e-8
    assert expected.df == pytest.approx(result.df, rel=0.15)
    with pytest.raises(wb.WorkbenchError, match="did not converge"):
        wb.deconvolve(y, KERNELS["gaussian"], solver="iterative")


def test_memory_is_linear():
    peaks = []
    for n in (2**14, 2**16):
        f, y = simulate_record(n, KERNELS["gaussian"])
        tracemalloc.start()
        result = wb.deconvolve(y, KERNELS["gaussian"])
        peaks.append(tracemalloc.get_traced_memory()[1] / y.nbytes)
        tracemalloc.stop()
        assert np.std(result.fitted - f) < 0.004  # a fifth of the noise
    assert peaks[1] < 1.1 * peaks[0] < 60


@pytest.mark.parametrize(
    ("y", "kernel", "options", "message"),
    [
        ([1, np.nan, 3, 4], [1], {}, "finite.*row 1"),
        ([1, 2], [1], {}, "too short"),
        (np.ones((5, 5)), [1], {}, "one column"),
        (range(9), [1, np.nan], {}, "kernel must be finite"),
        (range(9), [0, 0], {}, "zero everywhere"),
        (range(9), [], {}, "one column of samples"),
        (range(9), [1e200], {}, "rescale"),
        (range(9), [1, 2], {"origin": 2}, "origin must"),
        (range(9), [1, 2], {"spacing": 2}, "only to a kernel function"),
        (range(9), "exp(-x^2)", {}, "does not decay"),
        (range(9), "exp(-a*x^2)", {}, "one variable"),
        (range(9), "sqrt(x)", {}, "not finite"),
        (range(9), "1/abs(x)", {}, "quadrature .* did not converge"),
        (range(9), [1], {"wavelet": "rbio3.1"}, "not orthogonal"),
        (range(9), [1], {"boundary": "mirror"}, "boundary must"),
        (range(9), [1], {"lam": 0}, "lam must"),
        (range(9), [1], {"sigma": 1}, "does not settle"),
        (range(9), [1], {"solver": "fft"}, "solver must"),
        (range(6000), [1], {"solver": "dense"}, "5,000 values"),
    ],
)
def test_invalid_input_raises_descriptive_error(y, kernel, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.deconvolve(y, kernel, **options)
