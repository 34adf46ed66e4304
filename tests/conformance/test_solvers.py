"""Every solver agrees with the reference solver, unless a symbolic input is corrupted."""

from dataclasses import replace
from operator import attrgetter, methodcaller

import numpy as np
import pytest
import sympy

import workbench as wb
from workbench.spaces import adjoints, normal_equations

TOLERANCE = 1e-9
RNG = np.random.default_rng(14)
X = np.sort(RNG.random(10))
Y = np.sin(6 * X) + 0.2 * RNG.normal(size=10)
WEIGHTS, DOSE = 0.5 + RNG.random(10), RNG.normal(size=10)
EDGES = np.linspace(0, 1, 11)
MEANS = wb.mean(EDGES[:-1], EDGES[1:])
TARGETS = np.array([-0.1, 0.23, 0.5, 0.81, 1.1])
BOTH, DENSE = ("linear", "dense"), ("dense",)

# Each model has its solvers and a function that returns the arguments of `wb.fit`.
MODELS = {
    "polynomial": (BOTH, lambda: {"penalty": wb.spline(2)}),
    "polynomial-outside-domain": (BOTH, lambda: {"x": 3 * X - 1, "penalty": wb.spline(2)}),
    "polynomial-ties": (BOTH, lambda: {"x": X.round(1), "penalty": "D^3", "weights": WEIGHTS}),
    "interior-conditions": (BOTH, lambda: {"penalty": wb.derive("D^2", conditions="f(1/2), f(1)")}),
    "constant-coefficient": (BOTH, lambda: {"penalty": "D^2 + g*D", "params": {"g": 3}}),
    "constant-coefficient-means": (DENSE, lambda: {"x": MEANS, "penalty": "D^2 + 9"}),
    "variable-coefficient": (BOTH, lambda: {"x": X + 1, "penalty": "x*D^2 + D"}),
    "weighted": (BOTH, lambda: {"penalty": wb.derive("D^2", weight="1 + x")}),
    "weighted-no-closed-form": (DENSE, lambda: {"penalty": wb.derive("D", weight="exp(x^2)")}),
    "periodic": (BOTH, lambda: {"x": 3 * X, "penalty": wb.spline(2, periodic=True)}),
    "periodic-means": (DENSE, lambda: {"x": wb.mean(3 * X, 3 * X + 0.7), "period": 1.25}),
    "periodic-resonant": (
        DENSE,
        lambda: {"penalty": "D^2 + w^2", "params": {"w": 2 * np.pi}, "period": 1},
    ),
    "kriging-means": (DENSE, lambda: {"x": MEANS, "penalty": wb.kriging("exp(-3*abs(s - t))")}),
    "kriging-intrinsic": (DENSE, lambda: {"penalty": wb.kriging("-abs(s - t)")}),
    "kriging-no-basis": (DENSE, lambda: {"x": X + 1, "penalty": wb.kriging("min(s, t)", basis=())}),
    "kriging-derivatives": (
        DENSE,
        lambda: {"x": wb.value(X) + wb.derivative(X), "penalty": wb.kriging("exp(-9*(s - t)^2)")},
    ),
    "kriging-nugget": (
        DENSE,
        lambda: {
            "penalty": wb.kriging(
                sympy.Piecewise((2, sympy.Eq(wb.s, wb.t)), (sympy.exp(-abs(wb.s - wb.t)), True))
            )
        },
    ),
    "functionals": (
        BOTH,
        lambda: {"x": wb.stack(wb.value(X[:4]), wb.derivative(X[4:7]), MEANS[7:])},
    ),
    "sums": (DENSE, lambda: {"x": wb.value(X) + 2 * wb.derivative(X / 2) - wb.integral(X, 0.5)}),
    "weighted-integrals": (DENSE, lambda: {"x": wb.integral(EDGES[:-1], EDGES[1:], "1 + x^2")}),
    "convolutions": (DENSE, lambda: {"x": wb.convolution("exp(-9*x^2 + x)", X)}),
    "ar1": (BOTH, lambda: {"noise": wb.AR1(-0.4)}),
    "ar1-continuous": (BOTH, lambda: {"noise": wb.AR1(0.01, continuous=True), "weights": WEIGHTS}),
    "noise-matrix": (
        DENSE,
        lambda: {"noise": np.eye(10) + np.outer(DOSE, DOSE), "weights": WEIGHTS},
    ),
    "covariates": (BOTH, lambda: {"covariates": {"dose": DOSE}}),
    "missing-row": (
        BOTH,
        lambda: {"y": np.where(np.arange(10) == 3, np.nan, Y), "noise": wb.AR1(0.5)},
    ),
    "interpolation": (BOTH, lambda: {"x": X.round(1), "lam": 0}),
    "least-squares": (BOTH, lambda: {"lam": np.inf}),
}
# Observations that need quadrature across a kink, a period's end or a singularity.
QUADRATURE_MODELS = {
    "kinked-weight": lambda: (wb.convolution("max(0, 1 - 2*abs(x))", [0.3, 0.6], over=(0, 1)), {}),
    "periodic-convolution": lambda: (wb.convolution("1 + x", [0.2, 1.9]), {"period": 1}),
    "singular-weight": lambda: (wb.integral([0], [1], "1/sqrt(x)"), {"penalty": "D"}),
    "float-function": lambda: (wb.integral([0, 0.2], [0.7, 1], lambda u: np.exp(-u)), {}),
    "compact-covariance": lambda: (
        wb.mean([0], [1]),
        {"penalty": wb.kriging("max(0, 1 - 2*abs(s - t))")},
    ),
}


def fit_model(**arguments):
    return wb.fit(**{"x": X, "y": Y, "lam": 1e-4} | arguments)


def assert_conforms(fit):
    assert fit.check_accuracy() < TOLERANCE


def assert_close(actual, expected, tolerance=TOLERANCE):
    actual, expected = (np.asarray(values, dtype=float) for values in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize(
    ("name", "solver"), [(name, solver) for name in MODELS for solver in MODELS[name][0]]
)
def test_solver_conforms(name, solver):
    fit = fit_model(**MODELS[name][1](), solver=solver)
    assert fit.solver == solver
    assert_conforms(fit)


@pytest.mark.parametrize("name", QUADRATURE_MODELS)
def test_quadrature_conforms(name):
    integrals, options = QUADRATURE_MODELS[name]()
    observations = wb.stack(wb.value([0, 1]), integrals)
    dense, reference = (
        fit_model(x=observations, y=Y[: observations.size], solver=solver, **options)
        for solver in ("dense", "reference")
    )
    assert_close(dense.predict(0.4), reference.predict(0.4))
    assert_close(dense.df, reference.df)


@pytest.mark.parametrize("solver", BOTH)
def test_every_result_conforms(solver):
    model = {"penalty": wb.spline(2), "weights": WEIGHTS, "covariates": {"dose": DOSE}}
    fit, reference = (fit_model(**model, solver=name) for name in (solver, "reference"))
    getters = [attrgetter(name) for name in ("leverage", "influence", "c", "d", "residuals")]
    getters += [methodcaller("predict", TARGETS, part=part) for part in ("fixed", "random")]
    getters += [methodcaller(name, MEANS) for name in ("predict", "std_error", "band")]
    getters += [methodcaller("covariance", TARGETS, deriv=1), lambda f: f.effects["dose"]]
    getters += [methodcaller("std_error", TARGETS, covariates={"dose": DOSE[:5]})]
    for get_result in getters:
        assert_close(get_result(fit), get_result(reference))


@pytest.mark.parametrize("solver", BOTH)
@pytest.mark.parametrize("rule", [{"lam": "gml"}, {"lam": "gcv"}, {"df": 5}], ids=str)
def test_selected_lambda_conforms(rule, solver):
    options = {"x": X, "y": Y, "digits": 20, **rule}
    fit, reference = (wb.fit(**options, solver=name) for name in (solver, "reference"))
    assert 0 < reference.lam < np.inf
    assert abs(fit.lam - reference.lam) < 1e-19 * reference.lam


def test_haar_prior_conforms_to_its_formula():
    """W(s, t) = Σ λ_l ψ_lk(s) ψ_lk(t), with ψ_lk(x) = 2^(l/2) ψ(2^l x − k)."""

    def evaluate_haar(u):
        return sympy.Piecewise((0, u < 0), (1, 2 * u < 1), (-1, u < 1), (0, True))

    variances = [1, sympy.Rational(1, 4), sympy.Rational(1, 32)]
    covariance = sum(
        variance
        * 2**level
        * evaluate_haar(2**level * wb.s - k)
        * evaluate_haar(2**level * wb.t - k)
        for level, variance in enumerate(variances)
        for k in range(2**level)
    )
    prior = wb.wavelet("haar", resolution=8, variances=np.array(variances, dtype=float))
    fit = fit_model(penalty=prior, lam=0.01)
    reference = fit_model(penalty=wb.kriging(covariance), lam=0.01, solver="reference")
    assert_close(fit.fitted, reference.fitted)
    assert_close(fit.std_error(TARGETS[1:-1]), reference.std_error(TARGETS[1:-1]))


def test_wavelet_prior_conforms():
    assert_conforms(fit_model(x=MEANS, penalty=wb.wavelet("db2", resolution=16)))


@pytest.mark.parametrize("solver", BOTH)
@pytest.mark.parametrize(
    "corrupt_space",
    [
        lambda space: replace(space, kernel=42 * wb.s * wb.t),
        lambda space: replace(space, kernel=space.kernel * sympy.Rational("1.000001")),
        lambda space: replace(space, null_basis=(sympy.S.One, wb.x**2)),
    ],
    ids=["42st", "scaled-kernel", "null-basis"],
)
def test_corrupted_space_fails(corrupt_space, solver):
    fit = fit_model(penalty=corrupt_space(wb.spline(2)), solver=solver)
    with pytest.raises(AssertionError):
        assert_conforms(fit)


@pytest.mark.parametrize("solver", BOTH)
def test_corrupted_adjoint_fails(solver, monkeypatch):
    compute_adjoint = adjoints.adjoint

    def compute_doubled_adjoint(*arguments):
        adjoint = compute_adjoint(*arguments)
        return replace(adjoint, formula=2 * adjoint.formula)

    fit = fit_model(solver=solver)
    assert_conforms(fit)
    monkeypatch.setattr(adjoints, "adjoint", compute_doubled_adjoint)
    with pytest.raises(AssertionError):
        assert_conforms(fit)


@pytest.mark.parametrize("solver", BOTH)
@pytest.mark.parametrize("side", ["matrix", "rhs"])
def test_corrupted_equations_fail(side, solver, monkeypatch):
    derive_equations = normal_equations.normal_equations

    def derive_corrupted_equations(*arguments):
        equations = derive_equations(*arguments)
        blocks = getattr(equations, side).blocks.tolist()
        blocks[0][0] *= 2
        return replace(equations, **{side: sympy.BlockMatrix(blocks)})

    fit = fit_model(solver=solver)
    assert_conforms(fit)
    monkeypatch.setattr(normal_equations, "normal_equations", derive_corrupted_equations)
    with pytest.raises(AssertionError):
        assert_conforms(fit)
