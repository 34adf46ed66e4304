"""Proofs of matrix statements by rewriting, with a case split on each divisor that may be 0."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations

import sympy
from sympy import Q
from sympy.core.relational import Relational

from workbench.core.errors import InputError
from workbench.core.timeout import run_with_timeout
from workbench.proofs.algebra import FreeAlgebra, push_conjugate
from workbench.proofs.certificate import Certificate, WordPolynomial
from workbench.proofs.coefficients import CoefficientField, find_generators
from workbench.proofs.completion import InconsistentAxiomsError
from workbench.proofs.examples import list_matrix_sizes
from workbench.proofs.search import search_certificates
from workbench.proofs.statement import Statement, has_matrices, is_matrix
from workbench.proofs.trusted import get_own_variables
from workbench.proofs.verdict import ProofLine, Verdict, format_line
from workbench.proofs.zeros import (
    SYMPY_FAILURES,
    create_signed_symbols,
    eliminate_symbols,
    find_denominators,
    get_nonzero_differences,
    is_zero_under_hypotheses,
)

MAX_CASE_DEPTH = 3  # divisors set to zero simultaneously
RADICAND_TIMEOUT_SECONDS = 0.5  # to prove that the matrix under a root is symmetric
MAX_PRINTED_LEMMAS = 6
MAX_LEMMA_CHARACTERS = 160
REALNESS_ASSUMPTION = "all entries and scalars are real"

_INVERTIBILITY_PREDICATES = (Q.invertible, Q.fullrank, Q.positive_definite)
_RULE_DESCRIPTIONS = frozendict(
    gram="a real matrix Z with Z'Z = 0 is 0",
    scalar="a 1 × 1 matrix is symmetric",
    rank="UV = I gives VU = I where U, perhaps in blocks, is square",
)


class RewritingProver:
    """A statement as polynomials, with the constraints on its scalars."""

    def __init__(self, statement: Statement) -> None:
        algebra = self.algebra = FreeAlgebra()
        whole, given = statement.expression_tree, statement.given
        scalars = whole.atoms(sympy.Symbol, sympy.Pow, sympy.Function, type(sympy.I))
        algebra.is_real = not any(scalar.is_real is False for scalar in scalars)
        nodes = sympy.preorder_traversal(whole)
        self.bound_variables = {variable for node in nodes for variable in get_own_variables(node)}
        self.case_steps: list[ProofLine] = []
        self.zeros: list[sympy.Expr] = []
        nonzeros = find_denominators(whole)
        predicates = [g for g in given if not isinstance(g, Relational)]
        diagonals = [g.arguments[0] for g in predicates if g.function == Q.diagonal]
        equations = [g.args for g in given if isinstance(g, sympy.Eq)]
        if whole.has(sympy.Adjoint):
            equations += [tuple(map(push_conjugate, e)) for e in equations if is_matrix(e[0])]
        try:
            for lhs, rhs in [*equations, *((a * b, b * a) for a, b in combinations(diagonals, 2))]:
                if is_matrix(lhs):
                    algebra.axioms.append(algebra.to_polynomial(lhs) - algebra.to_polynomial(rhs))
                else:
                    self.zeros.append(algebra.normalize_scalar(lhs - rhs))
            coefficients = (c for axiom in algebra.axioms for c in axiom.terms.values())
            # The scalars that cannot vary independently while the hypotheses hold.
            self.constrained_symbols = sympy.Tuple(
                *self.zeros, *coefficients, *find_matrix_roots(whole), *list_matrix_sizes(whole)
            ).free_symbols
            for matrix in iterate_invertible_matrices(given):
                algebra.to_polynomial(sympy.Inverse(matrix))
            self.goal = algebra.to_polynomial(statement.lhs) - algebra.to_polynomial(statement.rhs)
            algebra.axioms += algebra.build_kronecker_axioms()
        except sympy.ShapeError as error:
            raise InputError(f"the shapes of the matrices do not fit: {error}") from None
        self.nonzeros = [
            *map(
                algebra.normalize_scalar,
                (*nonzeros, *get_nonzero_differences(given), *list_matrix_sizes(whole)),
            )
        ]
        self.scalar_hypotheses = [g for g in given if not has_matrices(g)]
        self.signed_symbols = create_signed_symbols(
            [*self.scalar_hypotheses, *(size > 0 for size in list_matrix_sizes(whole))]
        )
        # A principal root is a polynomial in its radicand, so it inherits the radicand's symmetry.
        self.symmetry_goals = [
            (Statement(base.T, base, tuple(g for g in given if not find_matrix_roots(g))), root)
            for base, root in algebra.roots
            if not find_matrix_roots(base)
        ]

    def find_proof(self) -> Verdict | None:
        """A proof with one checked certificate for each case. The caller adds its scope."""
        with suppress(InconsistentAxiomsError, *SYMPY_FAILURES):
            while self.symmetry_goals:
                symmetry, root = self.symmetry_goals.pop()
                proof = run_with_timeout(
                    RADICAND_TIMEOUT_SECONDS, RewritingProver(symmetry).find_proof
                )
                if proof and not proof.assumptions:
                    self.algebra.axioms.append(root - root.T)
            if cases := self._prove_case(self.zeros):
                assumes_real = any(lemma.rule == "gram" for case in cases for lemma in case.lemmas)
                return Verdict(
                    "proved",
                    assumptions=(REALNESS_ASSUMPTION,) * assumes_real,
                    steps=(*self._describe_certificate(cases[0]), *self.case_steps),
                    certificate=cases[0] if len(cases) == 1 else tuple(cases),
                )
        return None

    def _prove_case(self, zeros: list[sympy.Expr]) -> list[Certificate] | None:
        """Certificates for the case `zeros` = 0: empty if it is infeasible, None on failure."""
        values = eliminate_symbols(zeros)[0]
        if values.keys() & self.bound_variables:  # substitution would change their meaning
            return None
        nonzeros = [scalar.xreplace(values) for scalar in self.nonzeros]
        if any(sympy.expand(scalar) == 0 for scalar in nonzeros):
            return []
        field = CoefficientField(nonzeros)
        nonzero_factors = {
            f for s in nonzeros for f in field.list_factors(field.from_expression(s))
        }
        constrained = self.constrained_symbols | sympy.Tuple(*zeros).free_symbols

        def is_unconstrained(factor: sympy.Expr) -> bool:
            return all(
                type(g) is sympy.Symbol and g not in constrained for g in find_generators(factor)
            )

        @cache
        def is_nonzero(factor: sympy.Expr) -> bool:
            is_assumed = bool({factor, -factor} & nonzero_factors)
            return is_assumed or factor.xreplace(self.signed_symbols).is_zero is False

        @cache
        def is_safe_divisor(factor: sympy.Expr) -> bool:
            return is_nonzero(factor) or is_unconstrained(factor)

        axioms = [axiom.substitute_scalars(values) for axiom in self.algebra.axioms]
        terms = self.goal.substitute_scalars(values).terms.items()
        goal = WordPolynomial(self.goal.shape, {w: c for w, c in terms if not self._is_zero(c)})
        for certificate in search_certificates(self.algebra, axioms, goal, is_safe_divisor):
            if certificate is None or not certificate.check():
                continue
            certificates, case_steps = [certificate], []
            for divisor in [d for d in _list_divisors(certificate) if not is_nonzero(d)]:
                formula = self.algebra.restore_traces(divisor)
                if is_unconstrained(divisor):
                    case_steps.append(
                        format_line("where ", formula, " = 0 the claim follows by continuity")
                    )
                    continue
                case_zeros = [*zeros, divisor]
                is_solvable = len(eliminate_symbols(case_zeros)[0]) > len(values)
                if not is_solvable or len(case_zeros) > len(self.zeros) + MAX_CASE_DEPTH:
                    break
                if (case := self._prove_case(case_zeros)) is None:
                    break
                certificates += case
                case_steps.append(format_line("the case ", formula, " = 0 is settled on its own"))
            else:
                self.case_steps = case_steps
                return certificates
        return None

    def _is_zero(self, scalar: sympy.Expr) -> bool:
        """Whether a coefficient is 0 by an identity unknown to the search, as sin² + cos² − 1."""
        is_rational = all(generator.is_Symbol for generator in find_generators(scalar))
        has_equations = any(g.rel_op == "==" for g in self.scalar_hypotheses)
        if has_matrices(scalar) or (is_rational and not has_equations):
            return False
        return is_zero_under_hypotheses(scalar, self.scalar_hypotheses)

    def _describe_certificate(self, certificate: Certificate) -> Iterator[ProofLine]:
        """The rules used, the last lemmas that are short and not redundant, and the conclusion."""
        algebra, lines = self.algebra, []
        seen_supports = [axiom.terms.keys() for axiom in certificate.axioms]
        for lemma in certificate.lemmas:
            zero = lemma.zero
            is_nontrivial = len(lemma.terms) > 1 or lemma.rule in _RULE_DESCRIPTIONS
            if is_nontrivial and zero.terms.keys() not in seen_supports and zero.terms:
                (word, c), *others = zero.terms.items()
                sides = {word: c}, {w: -d for w, d in others}
                left, right = (
                    algebra.to_expression(WordPolynomial(zero.shape, side)) for side in sides
                )
                if not algebra.abbreviations & set("".join(zero.terms)):
                    lines.append(format_line(left, " = ", right))
            seen_supports += [zero.terms.keys(), zero.T.terms.keys()]
        for trace, value, _ in (t for t in certificate.traces if t[0] != t[1]):
            lines.append(
                format_line(algebra.restore_traces(trace), " = ", algebra.restore_traces(value))
            )
        rules = {lemma.rule for lemma in certificate.lemmas}
        yield from (format_line(text) for rule, text in _RULE_DESCRIPTIONS.items() if rule in rules)
        yield from [s for s in lines if len(s) <= MAX_LEMMA_CHARACTERS][-MAX_PRINTED_LEMMAS:]
        yield format_line(
            "the difference of the sides rewrites to 0, as the checker confirmed by expansion"
            f" (relations: {len(certificate.axioms)}, lemmas: {len(certificate.lemmas)})"
        )


def iterate_invertible_matrices(given: Sequence[sympy.Basic]) -> Iterator[sympy.MatrixExpr]:
    """The matrices that a hypothesis in `given` declares invertible."""
    for hypothesis in given:
        if not isinstance(hypothesis, Relational):
            (matrix,) = hypothesis.arguments
            if hypothesis.function in _INVERTIBILITY_PREDICATES and matrix.rows == matrix.cols:
                yield matrix
        elif hypothesis.rel_op in ("!=", "<", ">"):
            if isinstance(hypothesis.lhs, sympy.Determinant) and hypothesis.rhs == 0:
                yield hypothesis.lhs.arg
            elif is_matrix(hypothesis.lhs) and hypothesis.rel_op != "!=":
                raise InputError(f"write {hypothesis} with Q.positive_definite")


def find_matrix_roots(expr: sympy.Basic) -> list[sympy.MatPow]:
    """The matrix powers in `expr` whose exponent is not an integer literal."""
    return [power for power in expr.atoms(sympy.MatPow) if not power.exp.is_Integer]


def _list_divisors(certificate: Certificate) -> list[sympy.Expr]:
    """The irreducible factors of all denominators in `certificate`."""
    trace_lemmas = (lemma for *_, lemmas in certificate.traces for lemma in lemmas)
    lemmas = [*certificate.lemmas, *trace_lemmas]
    terms = [*certificate.terms, *(term for lemma in lemmas for term in lemma.terms)]
    polynomials = [p for lemma in lemmas for p in (lemma.zero, *sum(lemma.factors, ()))]
    scalars = {term.coefficient for term in terms}
    scalars |= {c for polynomial in polynomials for c in polynomial.terms.values()}
    scalars |= {value for _, value, _ in certificate.traces}
    divisors = {scalar.as_numer_denom()[1] for scalar in scalars}
    field = CoefficientField(divisors)
    factors = {
        f for divisor in divisors for f in field.list_factors(field.from_expression(divisor))
    }
    return list(sympy.ordered(factors))
