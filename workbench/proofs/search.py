"""The search for a certificate: completion under several word orders, in round-robin."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations

import sympy

from workbench.proofs.algebra import ONE, FreeAlgebra
from workbench.proofs.certificate import (
    Certificate,
    FactMultiple,
    Lemma,
    Shape,
    TraceSymbol,
    WordPolynomial,
    compute_size_bound,
    list_rotations,
    transpose_word,
)
from workbench.proofs.coefficients import Coefficient, CoefficientField
from workbench.proofs.completion import (
    Fact,
    Rewriter,
    RewriteStep,
    Terms,
    collect_terms,
    multiply_terms,
    scale_steps,
    transpose_terms,
)

MAX_TRACES = 400

type _SolvedTrace = tuple[TraceSymbol, sympy.Expr, list[Fact]]  # a trace, its value, and the proof
type _Combination = dict[int, Coefficient]  # coefficients by the index of a zero


def search_certificates(
    algebra: FreeAlgebra,
    axioms: Sequence[WordPolynomial],
    goal: WordPolynomial,
    is_nonzero: Callable[[sympy.Expr], bool],
) -> Iterator[Certificate | None]:
    """Certificates that `goal` is 0, and None after each round of completion that finds none.

    Division by a scalar that fails `is_nonzero` is avoided where possible.
    """
    coefficients = [c for polynomial in (*axioms, goal) for c in polynomial.terms.values()]
    traces = sympy.Tuple(*coefficients).atoms(TraceSymbol)
    sizes = [size for k in algebra.letters for size in algebra.get_shape(k)] if traces else []
    field = CoefficientField([*sizes, *coefficients])
    axiom_sets = [list(axioms)]
    if trace_axioms := [a for t in sympy.ordered(traces) for a in _build_trace_axioms(algebra, t)]:
        axiom_sets.append([*axioms, *trace_axioms])
    searches = [
        _CertificateSearch(algebra, field, axiom_set, goal, weights, is_nonzero)
        for weights in _list_word_orders(algebra, axioms)
        for axiom_set in axiom_sets
    ]
    operation_limit = 100
    while searches:
        for search in list(searches):
            is_incomplete = search.rewriter.run_completion(operation_limit)
            fact_count = len(search.rewriter.facts)
            may_assume_real = algebra.is_real and (operation_limit > 2000 or not is_incomplete)
            certificate = search.find_certificate(may_assume_real)
            yield certificate
            if certificate or not (is_incomplete or search.fact_count_at_update > fact_count):
                searches.remove(search)
        operation_limit += operation_limit // 2


def _build_trace_axioms(algebra: FreeAlgebra, trace: TraceSymbol) -> list[WordPolynomial]:
    """The axiom that a 1 × 1 rotation of the word, if there is one, equals `trace`."""
    words = [word for word in list_rotations(trace.name) if algebra.get_shape(word) == (1, 1)]
    return [WordPolynomial((ONE, ONE), {word: ONE, "": -trace}) for word in words[:1]]


def _list_word_orders(
    algebra: FreeAlgebra, axioms: Sequence[WordPolynomial]
) -> list[dict[str, int]]:
    """Weights for the letters. A letter with more weight than its definition is eliminated."""
    orders: list[dict[str, int]] = []
    for expands_abbreviations, expands_definitions, inverse_weight in (
        (True, True, 1),
        (False, False, 1),
        (False, True, 3),
        (True, False, 2),
    ):
        weights = dict.fromkeys(algebra.letters, 1)
        weights |= {
            j: inverse_weight for k in algebra.inverse_letters for j in (k, transpose_word(k))
        }
        for axiom in [*axioms] * 2:
            for letter in (word for word in axiom.terms if len(word) == 1):
                others = [word for word in axiom.terms if word != letter]
                is_abbreviation = letter in algebra.abbreviations
                is_expanded = expands_abbreviations if is_abbreviation else expands_definitions
                if is_expanded and not {letter, transpose_word(letter)} & set("".join(others)):
                    max_weight = max((sum(map(weights.__getitem__, w)) for w in others), default=0)
                    weights[letter] = weights[transpose_word(letter)] = max_weight + 1
                break
        if not expands_abbreviations:  # at equal weight, the later letter is eliminated
            abbreviations = [
                j for k in sorted(algebra.abbreviations) for j in (k, transpose_word(k))
            ]
            weights = {k: weights[k] for k in (*abbreviations, *weights)}
        if not any(list(weights.items()) == list(order.items()) for order in orders):
            orders.append(weights)
    return orders


class _CertificateSearch:
    """Completion under one word order, and the reduction of the goal between its rounds."""

    def __init__(
        self,
        algebra: FreeAlgebra,
        field: CoefficientField,
        axioms: list[WordPolynomial],
        goal: WordPolynomial,
        weights: dict[str, int],
        is_nonzero: Callable[[sympy.Expr], bool],
    ) -> None:
        self.algebra, self.field, self.axioms, self.goal = algebra, field, axioms, goal
        self.rewriter = Rewriter(
            (Fact(axiom.shape, self._to_terms(axiom)) for axiom in axioms),
            {letter: algebra.get_shape(letter) for letter in algebra.letters},
            weights,
            field.one,
            lambda pivot: all(map(is_nonzero, field.list_factors(pivot))),
        )
        for index, axiom in enumerate(axioms):
            size_bound = compute_size_bound(axiom, algebra.letters)
            self.rewriter.size_bounds[axiom.shape[0], size_bound] = index
        self.remainder, self.steps = self._to_terms(goal), list[RewriteStep]()
        self.fact_count_at_update = 0  # when `find_certificate` last enqueued a fact
        self._scalar_words: set[str] = set()

    def find_certificate(self, may_assume_real: bool) -> Certificate | None:
        """A certificate from the current rules, which assumes real entries only if allowed."""
        self.remainder, steps = self.rewriter.reduce_terms(self.remainder)
        self.steps += steps
        remainder = self._to_polynomial(self.goal.shape, self.remainder)
        traces = self._solve_traces(sympy.Tuple(*remainder.terms.values()).atoms(TraceSymbol))
        remainder = remainder.substitute_scalars({symbol: value for symbol, value, _ in traces})
        if all(c.as_numer_denom()[0].expand() == 0 for c in remainder.terms.values()):
            return self._build_certificate(traces)
        if may_assume_real and len(self.remainder) <= 8 and self._apply_gram_rule():
            return self._build_certificate([])
        self._add_scalar_symmetries([*self.remainder, *self.rewriter.rules][:50])
        return None

    def _apply_gram_rule(self) -> bool:
        """Whether the remainder Z is 0 because Z'Z or ZZ' is. If so, record the inference."""
        shape, rewriter = self.goal.shape, self.rewriter
        for is_transposed, zero in (False, self.remainder), (True, transpose_terms(self.remainder)):
            gram, steps = rewriter.reduce_terms(multiply_terms(transpose_terms(zero), zero))
            if not gram:
                zero_shape = shape[::-1] if is_transposed else shape
                index = rewriter.record_fact(Fact(zero_shape, zero, "gram", steps))
                if is_transposed:
                    steps = [rewriter.cite_fact(index)]
                    index = rewriter.record_fact(Fact(shape, self.remainder, "transpose", steps))
                self.steps.append(rewriter.cite_fact(index))
                return True
        return False

    def _add_scalar_symmetries(self, words: Iterable[str]) -> None:
        """Add the facts that the 1 × 1 subwords of `words` are symmetric, and hence commute."""
        shapes, one = self.rewriter.shapes, self.field.one
        for word in words:
            boundaries = [0] * (bool(word) and shapes[word[0]][0] == 1)
            boundaries += [i for i, letter in enumerate(word, 1) if shapes[letter][1] == 1]
            for (i, start), (j, stop) in combinations(enumerate(boundaries), 2):
                subword = word[start:stop]
                if j - i > 2 or subword in self._scalar_words or subword == transpose_word(subword):
                    continue
                self._scalar_words |= {subword, transpose_word(subword)}
                skew_part = {subword: one, transpose_word(subword): -one}
                self.rewriter.add_fact(Fact((ONE, ONE), skew_part, "scalar"))
                self.fact_count_at_update = len(self.rewriter.facts)

    def _solve_traces(self, traces: set[TraceSymbol]) -> list[_SolvedTrace]:
        """Values for `traces`: reduce every rotation of their words, and solve the relations."""
        if not traces:
            return []
        field, rewriter, sort_key = self.field, self.rewriter, self.rewriter.get_sort_key
        words = sorted(trace.name for trace in traces)
        zeros: list[Fact] = []
        pivots: dict[str, tuple[Terms, _Combination]] = {}  # a relation, and its source in `zeros`

        def eliminate_pivots(row: Terms, source: _Combination) -> tuple[Terms, _Combination]:
            while pivot_words := [word for word in row if word in pivots]:
                word = min(pivot_words, key=sort_key)
                factor, (pivot_row, pivot_source) = -row[word], pivots[word]
                row = collect_terms(
                    [*row.items(), *multiply_terms({"": factor}, pivot_row).items()]
                )
                scaled_source = ((i, c * factor) for i, c in pivot_source.items())
                source = collect_terms([*source.items(), *scaled_source])
            return row, source

        for word in words:
            for rotation in dict.fromkeys(list_rotations(word)):
                remainder, steps = rewriter.reduce_terms({rotation: field.one})
                shape, zero = self.algebra.get_shape(rotation), rewriter.expand_steps(steps)
                zeros.append(Fact(shape, zero, "sum", steps))
                size = field.from_expression(shape[0])
                row = collect_terms(
                    (min(list_rotations(w)), c) if w else (w, c * size) for w, c in zero.items()
                )
                new_words = {min(list_rotations(w)) for w in remainder if w} - set(words)
                words += sorted(new_words) if len(words) < MAX_TRACES else []
                row, source = eliminate_pivots(row, {len(zeros) - 1: field.one})
                if leading_word := min(filter(None, row), key=sort_key, default=""):
                    pivot = row[leading_word]
                    pivots[leading_word] = (
                        {w: c / pivot for w, c in row.items()},
                        {i: c / pivot for i, c in source.items()},
                    )
        solved_traces = []
        for trace in sympy.ordered(trace for trace in traces if trace.name in pivots):
            row, source = eliminate_pivots({trace.name: field.one}, {})
            value = sum(
                field.to_expression(c) * (TraceSymbol(w) if w else 1) for w, c in row.items()
            )
            sums = [(zeros[i].shape, scale_steps(zeros[i].steps, -c)) for i, c in source.items()]
            facts = [Fact(shape, rewriter.expand_steps(s), "sum", s) for shape, s in sums]
            solved_traces.append((trace, sympy.S(value), facts))
        return solved_traces

    def _build_certificate(self, traces: list[_SolvedTrace]) -> Certificate:
        """The recorded inferences, without the facts on which the goal does not depend."""
        facts = self.rewriter.facts
        trace_steps = (step for *_, zeros in traces for zero in zeros for step in zero.steps)
        used_indices = {step.fact for step in (*self.steps, *trace_steps)}
        for index in reversed(range(len(facts))):
            if index in used_indices:
                used_indices |= {step.fact for step in facts[index].steps}
        new_indices = {old: new for new, old in enumerate(sorted(used_indices))}

        def convert_steps(steps: Iterable[RewriteStep]) -> tuple[FactMultiple[sympy.Expr], ...]:
            return tuple(
                FactMultiple(self.field.to_expression(c), left, new_indices[index], right)
                for c, left, index, right in steps
            )

        def convert_fact(fact: Fact) -> Lemma:
            assert fact.rule is not None
            zero = self._to_polynomial(fact.shape, fact.terms)
            pairs = tuple(
                (self._to_polynomial(u.shape, u.terms), self._to_polynomial(v.shape, v.terms))
                for u, v in fact.factors
            )
            return Lemma(fact.rule, zero, convert_steps(fact.steps), pairs)

        return Certificate(
            self.algebra.letters,
            tuple(self.axioms[index] for index in new_indices if index < len(self.axioms)),
            tuple(convert_fact(facts[index]) for index in new_indices if index >= len(self.axioms)),
            self.goal,
            convert_steps(self.steps),
            tuple((symbol, value, tuple(map(convert_fact, z))) for symbol, value, z in traces),
        )

    def _to_terms(self, polynomial: WordPolynomial) -> Terms:
        terms = polynomial.terms.items()
        return collect_terms((word, self.field.from_expression(c)) for word, c in terms)

    def _to_polynomial(self, shape: Shape, terms: Terms) -> WordPolynomial:
        return WordPolynomial(
            shape, {word: self.field.to_expression(c) for word, c in terms.items()}
        )
