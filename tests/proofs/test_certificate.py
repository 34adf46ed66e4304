from dataclasses import replace

import pytest
import sympy
from proofs.matrix_cases import TRUE, A, T, n, p

import workbench as wb
from workbench.proofs.certificate import (
    Certificate,
    FactMultiple,
    Lemma,
    WordPolynomial,
    build_identity,
)

CASE_NAMES = [
    "woodbury, scaled",
    "Q2, by dimension",
    "generalised inverse",
    "scalars commute",
    "trace of a ridge",
]
ONE = sympy.S.One


@pytest.fixture(scope="module", params=CASE_NAMES)
def certificate(request):
    return wb.verify(*TRUE[request.param]).certificate


def list_mutations(items, mutate):
    """Copies of `items`, each with `mutate` applied to one element."""
    return [(*items[:i], mutate(item), *items[i + 1 :]) for i, item in enumerate(items)]


def perturb_polynomial(polynomial):
    word = next(iter(polynomial.terms))
    return polynomial + WordPolynomial(polynomial.shape, {word: sympy.Rational(1, 10**80)})


def test_valid_certificate_is_accepted(certificate):
    assert certificate.check()


def test_every_mutation_of_a_certificate_is_rejected(certificate):
    def double_coefficient(term):
        return term._replace(coefficient=2 * term.coefficient)

    mutations = {
        "goal": [perturb_polynomial(certificate.goal)],
        "axioms": list_mutations(certificate.axioms, perturb_polynomial),
        "lemmas": list_mutations(
            certificate.lemmas, lambda lemma: replace(lemma, zero=perturb_polynomial(lemma.zero))
        ),
        "terms": list_mutations(certificate.terms, double_coefficient),
        "traces": list_mutations(certificate.traces, lambda t: (t[0], t[1] + 1, t[2])),
    }
    for field, values in mutations.items():
        assert not any(replace(certificate, **{field: value}).check() for value in values)


LETTERS = {"0": T, "1": T.T, "2": A, "3": A.T}
ORTHONORMAL = WordPolynomial((p, p), {"10": ONE, "": -ONE})
COMPLETE = WordPolynomial((n, n), {"": ONE, "01": -ONE})
SKEW = WordPolynomial((n, n), {"2": ONE, "3": -ONE})
FACTORS = ((WordPolynomial((p, n), {"1": ONE}), WordPolynomial((n, p), {"0": ONE})),)
CITES_AXIOM, CITES_LEMMA = (FactMultiple(ONE, "", 0, ""),), (FactMultiple(ONE, "", 1, ""),)


@pytest.mark.parametrize(
    "lemma",
    [
        pytest.param(Lemma("sum", COMPLETE, CITES_LEMMA), id="cites itself"),
        pytest.param(
            Lemma("sum", COMPLETE, (FactMultiple(ONE, "", 9, ""),)), id="index out of range"
        ),
        pytest.param(Lemma("axiom", COMPLETE), id="no such rule"),
        pytest.param(Lemma("rank", COMPLETE, CITES_AXIOM, FACTORS), id="not square"),
        pytest.param(Lemma("rank", COMPLETE, CITES_AXIOM * 2, FACTORS), id="no bound on the size"),
        pytest.param(Lemma("rank", build_identity(n)), id="no factors"),
        pytest.param(Lemma("scalar", SKEW), id="not 1 by 1"),
        pytest.param(Lemma("scalar", replace(SKEW, shape=(ONE, ONE))), id="false shape"),
        pytest.param(
            Lemma("sum", replace(ORTHONORMAL, shape=(n, n)), CITES_AXIOM), id="other identity"
        ),
        pytest.param(
            Lemma("sum", SKEW, (FactMultiple(sympy.nan, "0", 0, "1"),)), id="not a number"
        ),
    ],
)
def test_invalid_lemma_is_rejected(lemma):
    assert not Certificate(LETTERS, (ORTHONORMAL,), (lemma,), lemma.zero, CITES_LEMMA).check()
