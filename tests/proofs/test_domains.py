"""Claims that are true, or have no value, wherever their symbols are in their domains."""

import re

import pytest
import sympy
from sympy import (
    Abs,
    Derivative,
    Eq,
    I,
    Idx,
    IndexedBase,
    Integral,
    KroneckerDelta,
    Limit,
    MatrixSymbol,
    Q,
    Rational,
    Subs,
    Sum,
    Trace,
    log,
    oo,
    sqrt,
)

import workbench as wb
from workbench.proofs import integrals, matrices, scalars
from workbench.proofs.zeros import is_zero_under_hypotheses

z, w = sympy.symbols("z w")
x, y = sympy.symbols("x y", real=True)
a = sympy.Symbol("a", positive=True)
n = sympy.Symbol("n", integer=True, positive=True)
i, j = sympy.symbols("i j", integer=True)
f = sympy.Function("f")
Y = IndexedBase("Y")
A, B = MatrixSymbol("A", n, n), MatrixSymbol("B", n, n)
DIVERGENT = Sum(1 / i, (i, 1, oo))


def differentiate_at(expr, value):
    return Subs(Derivative(expr, x), x, value)


@pytest.mark.parametrize(
    ("lhs", "rhs", "reason"),
    [
        (Sum(sympy.Max(a, -1), (a, -2, 2)), 1, "Sum.*range of a"),
        (Integral(sqrt(a**2), (a, -1, 1)), 1, "Integral.*range of a"),
        (Integral(sympy.re(x), (x, 0, I)), 0, "Integral.*range of x"),
        (Integral(sympy.floor(i), (i, 0, 1)), 0, "Integral.*i must be a continuous"),
        (Subs(Abs(a), a, -1), 1, "Subs.*range of a"),
        (Limit(sympy.sign(a) + a, a, 0, "-"), -1, "Limit.*range of"),
        (Sum(i, (i, Rational(1, 2), 3)), Rational(9, 2), "Sum.*differ by an integer"),
        (Derivative(sympy.sin(sympy.pi * i) + i, i), 1, "Derivative.*continuous"),
        (Derivative(sympy.re(z), z), 1, "re is not differentiable in z"),
        (differentiate_at(sympy.SingularityFunction(x, 0, 1), 0), 1, "not differentiable"),
        (Derivative(Trace(A), A[0, 0]), 1, "Derivative.*must be a Symbol"),
        (Integral(sympy.DiracDelta(x), (x, 0, 1)), Rational(1, 2), "DiracDelta"),
        (Sum(i * A, (i, 1, 3)), 6 * A, "Sum.*scalar operands"),
        (Sum(Trace(A), (n, 1, 2)), 2 * Trace(A), "Sum.*size of a matrix"),
        (Limit(sympy.besselj(0.5, -1 - I * x), x, 0), -sympy.besselj(0.5, -1), "Limit.*Bessel"),
        (sympy.Function("g", commutative=False)(x), 0, "commutative"),
    ],
    ids=str,
)
def test_node_outside_its_domain_is_named(lhs, rhs, reason):
    verdict = wb.verify(lhs, rhs)
    assert verdict.status == "undecided"
    assert re.search(reason, verdict.steps[0])


@pytest.mark.parametrize(
    ("lhs", "rhs", "given"),
    [
        (z, sympy.conjugate(z), [z > w]),
        (sympy.im(f(z)), 0, []),
        (Y[z] * sympy.floor(z), Y[z] * z, []),
        (IndexedBase("Y", shape=(1,))[i] * i * (i - 1), 0, []),
        (IndexedBase("Y", shape=(3,))[1], Y[1], []),
        (Y[Idx("i", (1, 1))], Y[1], []),
        (A[i, i] * sympy.Heaviside(i, 1), A[i, i], []),
        (Y[i] * KroneckerDelta(i, j) * A, Y[j] * KroneckerDelta(i, j) * A, []),
        (differentiate_at(sympy.asech(x), -2), I * sqrt(3) / 6, []),
    ],
    ids=str,
)
def test_true_claim_is_not_refuted_outside_its_domain(lhs, rhs, given):
    assert wb.verify(lhs, rhs, given, seconds=0.3).status != "refuted"


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        (DIVERGENT + 1, DIVERGENT),
        (y * DIVERGENT, 1),
        (y * (DIVERGENT + 1), y * DIVERGENT + y),
        (Sum(1 / log(i), (i, 1, 2)), 1 / log(2)),
        (differentiate_at(sympy.acot(x), 0), -1),
        (differentiate_at(log(I * x - 1), 0), -I),
        (differentiate_at(sqrt(I * x - 1), 0), 7),
    ],
    ids=str,
)
def test_claim_without_a_value_is_undecided(lhs, rhs):
    assert wb.verify(lhs, rhs, seconds=0.3).status == "undecided"


@pytest.mark.parametrize(
    ("lhs", "rhs", "given"),
    [
        (Derivative(log(z), z), 1 / z, []),
        (Derivative(log(-a), a), 1 / a, []),
        (Sum(2 * Y[Idx("i")], (Idx("i"), 1, n)), 2 * Sum(Y[j], (j, 1, n)), []),
        (sympy.SingularityFunction(x, 1, 2), sympy.Max(x - 1, 0) ** 2, []),
        (Trace(f(x) * A), f(x) * Trace(A), []),
        (Integral(f(x), (x, 0, 1)), 0, [Eq(f(x), 0), x > 0, x < 1]),
        (Integral(f(a), (a, 0, 1)), 0, [Eq(f(a), 0)]),
    ],
    ids=str,
)
def test_claim_inside_its_domain_is_proved(lhs, rhs, given):
    assert wb.verify(lhs, rhs, given).status == "proved"


@pytest.mark.parametrize(
    ("lhs", "given"),
    [
        (Integral(f(x), (x, 0, 2)), [Eq(f(x), 0), x > 0, x < 1]),
        (f(2) + Integral(f(x), (x, 0, 1)), [Eq(f(x), 0), x <= 1]),
        (f(-1) + Integral(f(a), (a, 0, 1)), [Eq(f(a), 0)]),
    ],
    ids=str,
)
def test_hypothesis_holds_only_in_the_range_of_its_variable(lhs, given):
    assert not wb.verify(lhs, 0, given, seconds=0.3)


def test_proof_states_the_range_of_a_signed_variable():
    verdict = wb.verify(Integral(Abs(a + 1), (a, 0, x)), x**2 / 2 + x)
    assert "the range of a satisfies the assumptions on a" in verdict.assumptions


def test_reflection_formula_is_not_applied_at_a_fractional_count():
    """At z = 1/2 the left side is Γ(1/2)/Γ(0) = 0, and the right side is i/√π."""
    reflected = (-1) ** z * sympy.gamma(z + Rational(1, 2)) / sqrt(sympy.pi)
    assert not is_zero_under_hypotheses(sympy.ff(Rational(-1, 2), z) - reflected)


SHEAR, SINGULAR = sympy.ImmutableMatrix([[1, 1], [0, 1]]), sympy.ImmutableMatrix([[1, 1], [1, 1]])
SIZE_TWO = {n: sympy.S(2), A: SHEAR, B: SINGULAR}
LINEAR = {f: sympy.Lambda(x, x - 1)}


@pytest.mark.parametrize(
    ("lhs", "rhs", "given", "point", "reason"),
    [
        (a, 1, [], {a: -1}, "assumptions on a"),
        (x, 1, [x > 3], {x: 2}, "hypothesis x > 3"),
        (x, 1, [], {x: 1}, "sides must differ"),
        (1 / log(x), 1, [], {x: 1}, "finite value"),
        (Sum(i, (i, 1, x)), 1, [], {x: Rational(5, 2)}, "differ by an integer"),
        (Integral(a, (a, 0, x)), 1, [], {x: -1}, "range of a"),
        (A.T, A, [Q.symmetric(A)], SIZE_TWO, "hypothesis"),
        (A, B, [Q.invertible(B)], SIZE_TWO, "hypothesis"),
        (A, B.I, [], SIZE_TWO, "Inverse"),
        (A, B, [], SIZE_TWO | {n: 3}, "shape"),
        (A[i, i], 7, [], {n: 2, A: SHEAR, i: -1}, "within the shape"),
        (f(0), 0, [Eq(f(2), 0)], LINEAR, "hypothesis"),
        (f(0), 0, [Eq(f(y), 0)], LINEAR | {y: 1}, "hypothesis"),
    ],
)
def test_invalid_counterexample_of_any_strategy_is_rejected(
    lhs, rhs, given, point, reason, monkeypatch
):
    def return_invalid_refutation(statement, seconds):
        return wb.Verdict("refuted", counterexample={k: sympy.S(v) for k, v in point.items()})

    for strategy in scalars, matrices, integrals:
        monkeypatch.setattr(strategy, "decide_statement", return_invalid_refutation)
    verdict = wb.verify(lhs, rhs, given)
    assert verdict.status == "undecided"
    assert reason in verdict.steps[0]
