"""Concurrent calls change no process-wide precision and corrupt no cache."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import flint
import gmpy2
import mpmath
import numpy as np
import pytest
import sympy

import workbench as wb
from workbench.core.arithmetic import Arithmetic
from workbench.numeric.gauss_legendre import GaussRule


@pytest.fixture
def run_concurrently():
    def run_tasks(tasks):
        expected = flint.ctx.prec, mpmath.mp.prec
        with ThreadPoolExecutor(6) as executor:
            results = list(executor.map(lambda task: task(), tasks))
        assert (flint.ctx.prec, mpmath.mp.prec) == expected
        return results

    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield run_tasks
    sys.setswitchinterval(switch_interval)


def test_gauss_rules_built_beside_gram_integrate_exactly(run_concurrently):
    space, points = wb.derive("D^2*(D^2 + w^2)").at({"w": "1/100"}), np.linspace(0.1, 1, 8)
    arithmetic = Arithmetic(200)
    results = run_concurrently(
        [partial(space.gram, points), partial(GaussRule, 60, arithmetic)] * 12
    )
    with arithmetic.use_precision():
        for rule in results[1::2]:
            assert abs(rule.weights @ rule.nodes**99 * 100 - 1) < 1e-195


def test_fits_verdicts_and_gram_run_concurrently(run_concurrently):
    space = wb.derive("D + 1")
    tasks = [
        lambda: wb.fit([0, 1, 2], [0, 1, 0], lam=1, digits=60).fitted[1],
        lambda: space.gram([1], digits=60)[0, 0],
        lambda: wb.verify(sympy.erf(wb.x) + sympy.erfc(wb.x), sympy.gamma(wb.x / 7)).status,
    ]
    results = run_concurrently(tasks * 4)
    assert set(results[2::3]) == {"refuted"}
    with mpmath.workdps(70):
        # Reinsch: y − 3·Q(2/3 + 3·Q'Q)⁻¹Q'y for Q = (1, −2, 1)'. The kernel is (1 − e⁻²)/2.
        assert all(abs(value - mpmath.mpf(5) / 14) < 1e-58 for value in results[0::3])
        assert all(abs(2 * value - 1 + mpmath.exp(-2)) < 1e-58 for value in results[1::3])


def test_cached_rule_properties_ignore_the_callers_precision():
    arithmetic = Arithmetic(100)
    rule = GaussRule(5, arithmetic)
    with gmpy2.context(precision=20):
        integrals, interpolants = rule.integration_matrix, rule.check_table[1]
    with arithmetic.use_precision():
        assert max(abs(integrals.sum(axis=1) - rule.nodes)) < 1e-95
        assert max(abs(interpolants.sum(axis=1) - 1)) < 1e-95
