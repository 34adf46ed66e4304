import numpy as np
import pytest
from pytest import approx

from workbench.core.arithmetic import FLOAT64
from workbench.inference.variance_search import VarianceSearch, evaluate_likelihood
from workbench.numeric.criteria import compute_gcv
from workbench.solvers.sparse.contrasts import ContrastCriteria, evaluate_at_factors
from workbench.solvers.sparse.henderson import HendersonEquations, RandomEffectDesign
from workbench.solvers.sparse.solution import HendersonSolution


def build_equations(n, level_counts, widths=(3, 4)):
    """Two crossed terms, smooth ones and weights."""
    rng = np.random.default_rng(0)
    terms = [
        RandomEffectDesign(rng.normal(size=(n, width)), rng.permutation(n) % count, count)
        for width, count in zip((2, 1), level_counts, strict=True)
    ]
    y, fixed, weights = rng.normal(size=n), rng.normal(size=(n, 9)), rng.uniform(1, 3, n)
    factors = [rng.normal(size=(width, width)) for width in (2, 1, *[1] * len(widths))]
    return HendersonEquations(y, fixed, terms, weights, FLOAT64, widths), factors


@pytest.mark.parametrize(("n", "level_counts"), [(20, (5, 4)), (60, (5, 4)), (500, (150, 60))])
def test_the_sparse_and_the_dense_form_agree(n, level_counts):
    equations, factors = build_equations(n, level_counts)
    contrasts, solution = ContrastCriteria(equations), HendersonSolution(equations, factors)
    dense = evaluate_at_factors(contrasts.evaluate_reml, factors)
    sparse = evaluate_likelihood(equations, True, factors)
    for actual, expected in zip(dense.gradients, sparse.gradients, strict=True):
        assert actual == approx(expected, rel=1e-8)
    value = evaluate_at_factors(contrasts.evaluate_gcv, factors).value
    assert np.exp(value / n) == approx(compute_gcv(solution.rss, solution.df, n))


@pytest.mark.parametrize(("method", "widths"), [("REML", [3, 4]), ("GCV", [3, 4]), ("ML", [])])
def test_gradients_match_finite_differences(method, widths):
    equations, factors = build_equations(60, (5, 4), widths)
    evaluate_criterion, step = VarianceSearch(equations, method).evaluate_criterion, 1e-5
    for i, gradient in enumerate(evaluate_criterion(factors).gradients):
        for entry in np.ndindex(gradient.shape):
            values = []
            for sign in 1, -1:
                perturbed = [factor.copy() for factor in factors]
                perturbed[i][entry] += sign * step
                values.append(evaluate_criterion(perturbed).value)
            assert gradient[entry] == approx((values[0] - values[1]) / (2 * step), abs=1e-6)


@pytest.mark.parametrize("method", ["REML", "GCV"])
def test_newton_and_quasi_newton_find_the_same_minimum(method):
    rng = np.random.default_rng(0)
    fixed = rng.normal(size=(60, 26))
    y = fixed @ (rng.normal(size=26) * np.repeat([1, 3, 0.3, 0], [2, 8, 8, 8]))
    equations = HendersonEquations(
        y + rng.normal(size=60), fixed, [], np.ones(60), FLOAT64, [8, 8, 8]
    )
    search = VarianceSearch(equations, method, 1e12)
    newton = search.find_local_minimum(search.evaluate_start().factors)
    general = search._run_descent(search.evaluate_start())
    assert newton.value == approx(general.value, abs=1e-8)
    assert abs(np.ravel(newton.factors)) == approx(abs(np.ravel(general.factors)), rel=1e-4)
