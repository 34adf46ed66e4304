import ctypes
import runpy
import shutil
import subprocess

import numpy as np
import pytest

import workbench as wb

POINTS = np.array([0, 1e-9, 1e-3, 0.25, 0.25 + 2**-40, 0.7, 1])

CASES = [
    (("D^2*(D^2 + w^2)",), [[6], [0.01], [1e-12], [0]]),
    (("D^2 + a*D + b",), [[2, 1], [2, 1 + 1e-14], [5, 1], [0, -3600], [-90, 0]]),
    (("D^2 - w^2", (0, 1), "bernoulli"), [[1e-5], [200]]),
    (("D^3", (0, 1), "bernoulli"), [[]]),
    (("D^2 + 4*pi^2", (0, 1), "periodic"), [[]]),
    (("D^2 + lambda*D", (0, 1), "f(1/4), f'(1/3)"), [[0.5]]),
    (("(1 + x)*D^2 + D", (0, 1), "initial", "1 + x"), [[]]),
    (("D^2", (0, 1), "initial", "1 + x^2"), [[]]),
    (("D^3 + D + 1",), [[]]),
]


def load_python_export(space, output_directory):
    (output_directory / "kernel.py").write_text(space.export("python"), encoding="utf-8")
    module = runpy.run_path(str(output_directory / "kernel.py"))
    return module["kernel"], module["null_basis"]


def load_c_export(space, output_directory):
    if not (compiler := shutil.which("cc")):
        pytest.skip("no C compiler")
    (output_directory / "kernel.c").write_text(space.export("c"), encoding="utf-8")
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"]
    subprocess.run(
        [compiler, *flags, "kernel.c", "-o", "kernel.so", "-lm"], cwd=output_directory, check=True
    )
    library = ctypes.CDLL(str(output_directory / "kernel.so"))
    library.kernel.restype = library.null_basis.restype = ctypes.c_double

    def evaluate_null_basis(x, *params):
        inputs = [[ctypes.c_double(v) for v in (point, *params)] for point in x]
        return [
            [library.null_basis(k, *row) for k in range(len(space.null_basis))] for row in inputs
        ]

    return np.vectorize(
        lambda *inputs: library.kernel(*map(ctypes.c_double, inputs))
    ), evaluate_null_basis


def run_r_script(script, output_directory):
    """The numbers that `script` prints with `emit`, after it has loaded the exported file."""
    prelude = 'options(warn = 2); source("kernel.R"); emit <- function(v) cat(sprintf("%.17g", v))'
    (output_directory / "run.R").write_text(f"{prelude}\n{script}\n", encoding="utf-8")
    output = subprocess.check_output(["Rscript", "--vanilla", "run.R"], cwd=output_directory)
    return np.array(output.split(), dtype=float)


def load_r_export(space, output_directory):
    if not shutil.which("Rscript"):
        pytest.skip("Rscript is not installed")
    (output_directory / "kernel.R").write_text(space.export("r"), encoding="utf-8")

    def call_function(name, *inputs):
        # Hexadecimal literals are exact.
        vectors = (", ".join(float(v).hex() for v in np.ravel(array)) for array in inputs)
        arguments = ", ".join(f"c({vector})" for vector in vectors).replace("nan", "NaN")
        return run_r_script(f"emit({name}({arguments}))", output_directory)

    def evaluate_kernel(*inputs):
        inputs = np.broadcast_arrays(*inputs)
        return call_function("kernel", *inputs).reshape(inputs[0].shape)

    def evaluate_null_basis(x, *params):
        return call_function("null_basis", x, *params).reshape(-1, len(x)).T

    return evaluate_kernel, evaluate_null_basis


@pytest.mark.parametrize("load_export", [load_python_export, load_c_export])
@pytest.mark.parametrize(("arguments", "values"), CASES, ids=[str(case[0]) for case in CASES])
def test_exports_are_as_accurate_as_gram(load_export, arguments, values, tmp_path):
    space = wb.derive(*arguments)
    kernel, null_basis = load_export(space, tmp_path)
    for params in values:
        bound_space = space.at(dict(zip(space.parameters, params, strict=True)))
        with np.errstate(all="ignore"):  # the C code leaves floating-point exception flags set
            actual = kernel(POINTS[:, None], POINTS, *params)
        np.testing.assert_allclose(actual, bound_space.gram(POINTS), rtol=1e-12)
        exact = [f.evalf(30, {wb.x: 0.75}, maxn=1000) for f in bound_space.dual_basis]
        expected = [complex(value).real for value in exact]
        np.testing.assert_allclose(null_basis([0.75], *params)[0], expected, rtol=1e-12, atol=1e-30)


@pytest.mark.parametrize(
    ("arguments", "params"),
    [
        (("D^2*(D^2 + w^2)",), {"w": 0.01}),  # cancels in doubles
        (("D + w",), {"w": 0}),  # 0/0
        (("D^2 + 4*pi^2", (0, 1), "periodic"), {}),
        (("D^2", (0, 1), "f(1/4), f'(1/3)"), {}),  # piecewise
        (("D^2", (0, 1), "initial", "1 + x^2"), {}),  # logarithms
    ],
    ids=str,
)
def test_r_export_matches_ball_arithmetic(arguments, params, tmp_path):
    space, points = wb.derive(*arguments), np.array([0.125, 0.7])
    kernel, null_basis = load_r_export(space, tmp_path)
    actual = kernel(points[:, None], points, *params.values())
    np.testing.assert_allclose(actual, space.gram(points, params=params), rtol=1e-12)
    expected = [float(f.evalf(30, {wb.x: 0.7})) for f in space.at(params).dual_basis]
    np.testing.assert_allclose(null_basis([0.7], *params.values())[0], expected, rtol=1e-12)


def test_r_export_fits_in_gss_as_its_own_cubic_spline(tmp_path):
    load_r_export(wb.spline(2), tmp_path)
    if not run_r_script('emit(as.numeric(nzchar(system.file(package = "gss"))))', tmp_path)[0]:
        pytest.skip("the R package gss is not installed")
    script = """
        x <- (1:8) / 9
        y <- sin(6 * x) + 0.3 * (-1)^(1:8)
        fit <- function(type) fitted(gss::ssanova0(y ~ x, type = list(x = type), method = "m"))
        emit(c(fit(kernel_gss()), fit(list("cubic", c(0, 1)))))
    """
    actual, expected = run_r_script(script, tmp_path).reshape(2, 8)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize("load_export", [load_python_export, load_c_export, load_r_export])
def test_points_outside_the_domain_give_nan(load_export, tmp_path):
    kernel, _ = load_export(wb.spline(2), tmp_path)
    with np.errstate(all="ignore"):
        assert np.isnan(kernel(np.array([-0.1, 0.5, np.nan]), np.array([0.5, 1.1, 0.5]))).all()


@pytest.mark.parametrize("load_export", [load_python_export, load_c_export, load_r_export])
def test_large_rates_up_to_the_exponent_limit(load_export, tmp_path):
    kernel, _ = load_export(wb.derive("D^2 - w^2", conditions="f(0), f(1)"), tmp_path)
    with np.errstate(all="ignore"):
        actual = kernel(0.5, 0.5, np.array([1e8, 1e11, 1e15]))
    # Far from both ends it is the stationary variance, 1/(4w³).
    np.testing.assert_allclose(actual, [0.25e-24, 0.25e-33, np.nan], rtol=1e-12)


@pytest.mark.parametrize("load_export", [load_python_export, load_c_export, load_r_export])
def test_ends_that_are_parameters_are_exact(load_export, tmp_path):
    kernel, _ = load_export(wb.derive("D", ("a", "b"), "f(b)"), tmp_path)
    with np.errstate(all="ignore"):
        assert kernel(-1e-80, np.array([0, -1e-80]), -1, 0).tolist() == [0, 1e-80]


@pytest.mark.parametrize("load_export", [load_python_export, load_c_export, load_r_export])
def test_points_outside_a_symbolic_domain_and_negative_weights_give_nan(load_export, tmp_path):
    kernel, _ = load_export(wb.derive("D", ("a", "b"), "f(b)", weight="w"), tmp_path)
    s, t, w = np.array([[1, 0.5, 2, 2], [2, 2, 3.5, 2], [4, 4, 4, -4]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(kernel(s, t, 1, 3, w), [0.25, *[np.nan] * 3], rtol=1e-12)


def test_values_may_give_an_integral_a_closed_form(tmp_path):
    kernel, _ = load_python_export(wb.derive("D", weight="1 + a*x^2").at({"a": 4}), tmp_path)
    assert kernel(0.5, 1) == pytest.approx(np.pi / 8, rel=1e-13)


@pytest.mark.parametrize("load_export", [load_python_export, load_c_export, load_r_export])
def test_parameter_names_do_not_collide(load_export, tmp_path):
    space = wb.derive("D + I + int + lambda + lambda_ + np + ω + _kernel")
    kernel, _ = load_export(space, tmp_path)
    assert kernel(1.0, 1.0, *[1.0] * 7) == pytest.approx((1 - np.exp(-14)) / 14, rel=1e-13)


def test_special_functions_are_rejected():
    with pytest.raises(wb.WorkbenchError, match="cannot compute erfi"):
        wb.derive("D + x").export("c")
