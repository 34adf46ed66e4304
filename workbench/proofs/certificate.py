"""Certificates of matrix identities, and their checker, which shares no code with the search.

A matrix expression is a polynomial in noncommuting letters. A word is a string of letters, the
empty word is an identity matrix, and the code points 2k and 2k + 1 are transposes of each other.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import sympy

type Shape = tuple[sympy.Expr, sympy.Expr]
type InferenceRule = Literal["sum", "transpose", "gram", "scalar", "rank"]


def transpose_word(word: str) -> str:
    return "".join(chr(ord(letter) ^ 1) for letter in reversed(word))


def list_rotations(word: str) -> list[str]:
    """The cyclic rotations of `word` and of its transpose, all of which have the same trace."""
    return [w[i:] + w[:i] for w in (word, transpose_word(word)) for i in range(len(word))]


class TraceSymbol(sympy.Symbol):
    """A symbol for the trace of the word that is its name."""

    def _sympystr(self, printer: sympy.StrPrinter) -> str:
        return f"tr({self.name})"


@dataclass(frozen=True)
class WordPolynomial:
    """Σ coefficient·word. Arithmetic on incompatible shapes raises ShapeError."""

    shape: Shape
    terms: Mapping[str, sympy.Expr]

    @staticmethod
    def from_terms(shape: Shape, terms: Iterable[tuple[str, sympy.Expr]]) -> WordPolynomial:
        """The sum of the (word, coefficient) pairs in `terms`, without zero coefficients."""
        summands = defaultdict(list)
        for word, coefficient in terms:
            summands[word].append(coefficient)
        sums = {word: sympy.Add(*coefficients) for word, coefficients in summands.items()}
        return WordPolynomial(shape, {word: c for word, c in sums.items() if c != 0})

    def __add__(self, other: WordPolynomial) -> WordPolynomial:
        _require_equal_sizes(self.shape, other.shape)
        return WordPolynomial.from_terms(self.shape, [*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: WordPolynomial) -> WordPolynomial:
        return self + other * -1

    def __mul__(self, scalar: sympy.Expr | int) -> WordPolynomial:
        return WordPolynomial.from_terms(
            self.shape, ((w, c * scalar) for w, c in self.terms.items())
        )

    def __matmul__(self, other: WordPolynomial) -> WordPolynomial:
        _require_equal_sizes(self.shape[1], other.shape[0])
        terms = ((v + w, b * c) for v, b in self.terms.items() for w, c in other.terms.items())
        return WordPolynomial.from_terms((self.shape[0], other.shape[1]), terms)

    @property
    def T(self) -> WordPolynomial:
        return WordPolynomial(
            self.shape[::-1], {transpose_word(w): c for w, c in self.terms.items()}
        )

    def compute_trace(self) -> sympy.Expr:
        """The trace, with each word represented by its lexicographically smallest rotation."""
        _require_equal_sizes(*self.shape)
        size, terms = self.shape[0], self.terms.items()
        return sympy.Add(
            *(c * (TraceSymbol(min(list_rotations(w))) if w else size) for w, c in terms)
        )

    def substitute_scalars(self, values: Mapping[sympy.Expr, sympy.Expr]) -> WordPolynomial:
        return WordPolynomial.from_terms(
            self.shape, ((w, c.xreplace(values)) for w, c in self.terms.items())
        )


def build_identity(size: sympy.Expr) -> WordPolynomial:
    return WordPolynomial((size, size), {"": sympy.S.One})


class FactMultiple[C](NamedTuple):
    """coefficient · left · (the fact at index `fact`) · right, for words `left` and `right`."""

    coefficient: C
    left: str
    fact: int
    right: str


@dataclass(frozen=True)
class Lemma:
    """`zero` = 0, by one of five rules. Each of `terms` is 0, being a multiple of an earlier fact.

    sum        `zero` is the sum of the terms.
    transpose  The transpose of `zero` is the sum of the terms.
    gram       zero'·zero is the sum of the terms, and the entries are real.
    scalar     `zero` is 1 × 1 and skew-symmetric.
    rank       For the pairs (Uᵢ, Vᵢ) in `factors`, the terms are UᵢVᵢ − I and UᵢVⱼ for i < j, and
               the stacked Uᵢ are square. Then `zero` is … (I − V₂U₂)(I − V₁U₁). The stack never
               has more rows than columns, so it is also square if one further term factors I
               through its row count, as QQ' − I does for a Q with that many columns.
    """

    rule: InferenceRule
    zero: WordPolynomial
    terms: tuple[FactMultiple[sympy.Expr], ...] = ()
    factors: tuple[tuple[WordPolynomial, WordPolynomial], ...] = ()


@dataclass(frozen=True)
class Certificate:
    """A proof that `goal` is 0 if the `axioms` are, wherever no coefficient divides by zero.

    Attributes
    ----------
    letters : mapping
        The matrix that each letter represents.
    axioms, lemmas : tuple
        The facts, indexed in this order.
    goal : WordPolynomial
        The difference of the sides.
    terms : tuple of FactMultiple
        Their sum is `goal`, after the values in `traces` are substituted.
    traces : tuple
        An entry (τ, value, lemmas) states that τ − value is the sum of the traces of the lemmas.
    """

    letters: Mapping[str, sympy.MatrixExpr]
    axioms: tuple[WordPolynomial, ...]
    lemmas: tuple[Lemma, ...]
    goal: WordPolynomial
    terms: tuple[FactMultiple[sympy.Expr], ...]
    traces: tuple[tuple[TraceSymbol, sympy.Expr, tuple[Lemma, ...]], ...] = ()

    def check(self) -> bool:
        """Check every inference by polynomial expansion.

        Returns
        -------
        bool
            Whether each lemma follows from earlier facts, and `goal` from all of them.

        Notes
        -----
        The translation of the claim into `axioms` and `goal` is trusted, not checked.
        """
        facts: list[WordPolynomial] = []
        try:
            facts += map(self._validate_shape, self.axioms)
            for lemma in self.lemmas:
                if not self._is_valid_lemma(lemma, facts):
                    return False
                facts.append(lemma.zero)
            for symbol, value, lemmas in self.traces:
                total = sum(lemma.zero.compute_trace() for lemma in lemmas)
                are_valid = all(self._is_valid_lemma(lemma, facts) for lemma in lemmas)
                if not (are_valid and _is_zero_scalar(symbol - value - total)):
                    return False
            goal = self._validate_shape(self.goal)
            remainder = goal - self._sum_terms(goal.shape, self.terms, facts)
        except sympy.ShapeError, LookupError:
            return False
        trace_values = {symbol: value for symbol, value, _ in self.traces}
        return _is_zero_polynomial(remainder.substitute_scalars(trace_values))

    def _is_valid_lemma(self, lemma: Lemma, facts: list[WordPolynomial]) -> bool:
        zero = self._validate_shape(lemma.zero)
        if lemma.rule == "scalar":
            return zero.shape == (1, 1) and _is_zero_polynomial(zero + zero.T)
        if lemma.rule == "rank":
            return self._is_valid_rank_lemma(lemma, facts)
        total = {"sum": zero, "transpose": zero.T, "gram": zero.T}[lemma.rule]
        if lemma.rule == "gram":
            total @= zero
        return _is_zero_polynomial(total - self._sum_terms(total.shape, lemma.terms, facts))

    def _is_valid_rank_lemma(self, lemma: Lemma, facts: list[WordPolynomial]) -> bool:
        zero = lemma.zero
        pairs = [(self._validate_shape(u), self._validate_shape(v)) for u, v in lemma.factors]
        premises = [u @ v - build_identity(u.shape[0]) for u, v in pairs]
        premises += [u @ v for i, (u, _) in enumerate(pairs) for _, v in pairs[i + 1 :]]
        product = identity = build_identity(zero.shape[0])
        for u, v in pairs:
            product = (identity - v @ u) @ product
        size_bounds = [zero.shape[0]]
        for term in lemma.terms[len(premises) :]:
            cited_fact = self._sum_terms(zero.shape, [term], facts)
            size_bounds.append(compute_size_bound(cited_fact, self.letters))
        return (
            len(premises) <= len(lemma.terms)
            and all(
                _is_zero_polynomial(premise - self._sum_terms(premise.shape, [term], facts))
                for premise, term in zip(premises, lemma.terms, strict=False)
            )
            and sum(u.shape[0] for u, _ in pairs) in size_bounds
            and _is_zero_polynomial(zero - product)
        )

    def _sum_terms(
        self, shape: Shape, terms: Iterable[FactMultiple[sympy.Expr]], facts: list[WordPolynomial]
    ) -> WordPolynomial:
        summands = []
        for coefficient, left, fact_index, right in terms:
            fact = facts[fact_index]
            _require_equal_sizes(self._get_column_count(shape[0], left), fact.shape[0])
            _require_equal_sizes(self._get_column_count(fact.shape[1], right), shape[1])
            summands += [(left + word + right, coefficient * c) for word, c in fact.terms.items()]
        return WordPolynomial.from_terms(shape, summands)

    def _validate_shape(self, polynomial: WordPolynomial) -> WordPolynomial:
        row_count, column_count = polynomial.shape
        for word in polynomial.terms:
            _require_equal_sizes(self._get_column_count(row_count, word), column_count)
        return polynomial

    def _get_column_count(self, row_count: sympy.Expr, word: str) -> sympy.Expr:
        """The number of columns of `word`, which must have `row_count` rows."""
        size = row_count
        for letter in word:
            _require_equal_sizes(size, self.letters[letter].rows.expand())
            size = self.letters[letter].cols.expand()
        return size


def compute_size_bound(
    zero: WordPolynomial, letters: Mapping[str, sympy.MatrixExpr]
) -> sympy.Expr | None:
    """If `zero` is cI + Σ letter·(…), those letters' total column count, which bounds its size."""
    if not zero.terms.get("", sympy.nan).is_Rational:
        return None
    return sum(letters[first].cols.expand() for first in {word[0] for word in zero.terms if word})


def _require_equal_sizes(first: sympy.Expr | Shape, second: sympy.Expr | Shape) -> None:
    if first != second:
        raise sympy.ShapeError(f"the sizes {first} and {second} must be equal")


def _is_zero_polynomial(polynomial: WordPolynomial) -> bool:
    return all(map(_is_zero_scalar, polynomial.terms.values()))


def _is_zero_scalar(scalar: sympy.Expr) -> bool:
    numerator, denominator = sympy.S(scalar).as_numer_denom()
    return bool(numerator.expand() == 0 and denominator.expand() != 0)
