from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy

import workbench as wb
from workbench.proofs.claims import Claim, ClaimCheck, run_check
from workbench.proofs.evidence import Evidence

GENERAL = wb.Verdict("proved", "every size n", is_general=True)
OTHER_GENERAL = wb.Verdict("proved", "every size N, p", is_general=True)
INSTANCE, UNDECIDED = wb.Verdict("proved", "this instance"), wb.Verdict("undecided")
REFUTED = wb.Verdict("refuted", "this instance", counterexample={"a": 2})
CONFIRMED, UNCONFIRMED = (
    Evidence("confirmed", "9 digits", ()),
    Evidence("undecided", "9 digits", ()),
)


def run_result(result, **options):
    return run_check(ClaimCheck(Claim("id", "statement", **options), lambda: result))


@pytest.mark.parametrize(
    ("result", "status", "scope", "is_general"),
    [
        (GENERAL, "proved", "every size n", True),
        ([GENERAL, "so", (OTHER_GENERAL,)], "proved", "every size N, n, p", True),
        ([GENERAL, INSTANCE], "proved", "every size n; this instance", False),
        ([GENERAL, CONFIRMED], "confirmed", "9 digits", False),
        ([CONFIRMED, UNCONFIRMED], "undecided", "", False),
        ([GENERAL, UNDECIDED, CONFIRMED], "undecided", "", False),
        ([UNDECIDED, REFUTED, GENERAL], "refuted", "this instance", False),
    ],
)
def test_outcome_has_the_status_of_the_weakest_step(result, status, scope, is_general):
    actual = run_result(result)
    assert (actual.status, actual.scope, actual.is_general) == (status, scope, is_general)
    assert actual.is_expected == (status == "proved")


def test_generality_is_independent_of_the_scope_text():
    assert not run_result(wb.Verdict("proved", "every entry of this matrix")).is_general
    assert run_result(wb.Verdict("proved", "all sizes", is_general=True)).is_general
    assert run_result(GENERAL & wb.Verdict("proved")).is_general
    assert not run_result(GENERAL & INSTANCE).is_general


def test_a_declared_scope_counts_only_for_a_proof():
    assert run_result(INSTANCE, scope="each m ≤ 3").is_general
    assert run_result(CONFIRMED, scope="every m").scope == "9 digits"
    assert run_result(REFUTED, scope="every m").scope == "this instance"


def test_a_refutation_needs_its_premises():
    actual = run_result([{"m": 1}, "first", INSTANCE, REFUTED, "last"], expect="refuted")
    assert actual.is_expected
    assert dict(actual.counterexample) == {"m": "1", "a": "2"}
    assert [step.words for step in actual.steps] == ["first", "", "last"]
    for steps in (
        [REFUTED, REFUTED],
        [REFUTED, INSTANCE],
        [UNDECIDED, REFUTED],
        [CONFIRMED, REFUTED],
    ):
        actual = run_result(steps, expect="refuted")
        assert (actual.status, actual.counterexample) == ("undecided", ())


@pytest.mark.parametrize("result", [True, np.True_, None, [], "proved", [GENERAL, 1], sympy.true])
def test_result_without_a_verdict_is_an_error(result):
    assert run_result(result).status == "error"


def test_error_message_contains_the_source_location():
    actual = run_check(ClaimCheck(Claim("id", "statement"), lambda: 1 / 0))
    assert actual.error.startswith("ZeroDivisionError: division by zero (test_claims.py, line")


@pytest.mark.parametrize(
    "options",
    [{"id": ""}, {"statement": None}, {"expect": "true"}, {"affects": "x"}, {"check": INSTANCE}],
)
def test_invalid_declaration_is_rejected(options):
    with pytest.raises(wb.WorkbenchError):
        wb.claim(**{"id": "a", "statement": "b", "check": lambda: INSTANCE} | options)


def test_agree_uses_the_requested_digits():
    third, initial_precision = Fraction(1, 3), mpmath.mp.dps
    assert wb.agree([third + Fraction(1, 10**51), 0], sympy.Matrix([third, 0])).scope == "50 digits"
    assert wb.agree(third + Fraction(1, 10**51), third)
    assert not wb.agree(third + Fraction(1, 10**50), third)
    assert wb.agree(np.pi, sympy.pi, 15) and not wb.agree(np.pi, sympy.pi, 17)
    assert not wb.agree(1e-60, 2e-60)
    assert wb.agree([1e-60, 0], 0) and not wb.agree([1e-40, 0], 0)
    assert mpmath.mp.dps == initial_precision


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_agree_never_confirms_nonfinite_values(value):
    assert not wb.agree([1, value], [1, value], 3)
    assert not wb.agree([1, 1], [1, value], 3)


@pytest.mark.parametrize(
    "sides", [([], []), ([1, 2], [1, 2, 3]), (1, [1, 1]), (wb.x, 1), (1, 1, 0)]
)
def test_agreement_needs_numbers_of_one_shape(sides):
    with pytest.raises(wb.WorkbenchError):
        wb.agree(*sides)


def test_monte_carlo_tolerance_scales_with_the_standard_error():
    def sample_rows(rng):
        return rng.exponential([1, 2], size=(10_000, 2))

    actual = wb.monte_carlo(sample_rows, [1, 2], seed=0)
    assert actual.scope == "seed 0, 10,000 draws, standard error ≤ 0.02"
    assert actual and actual == wb.monte_carlo(sample_rows, [1, 2], seed=0)
    assert not wb.monte_carlo(sample_rows, [1, 2.2], seed=0)
    assert wb.monte_carlo(sample_rows, 0.9, seed=0, above=True)
    assert not wb.monte_carlo(sample_rows, 0.99, seed=0, above=True)


@pytest.mark.parametrize(
    ("draws", "mean", "seed"),
    [
        (np.ones(5), 1, 0),
        (np.full(200, np.nan), 1, 0),
        (np.ones(200), [1, 1], 0),
        (np.ones(200), 1, None),
    ],
)
def test_invalid_simulation_is_rejected(draws, mean, seed):
    with pytest.raises(wb.WorkbenchError):
        wb.monte_carlo(lambda rng: draws, mean, seed=seed)
