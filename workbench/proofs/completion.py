"""Noncommutative rewriting with completion (Bergman, Mora), which records every inference.

Each known zero becomes a rule that rewrites its leading word. Where two rules overlap, the
difference of their results is a new zero. Completion may not terminate, so the caller sets a limit.
"""

import heapq
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from workbench.proofs.certificate import FactMultiple, InferenceRule, Shape, transpose_word
from workbench.proofs.coefficients import Coefficient

type Terms = dict[str, Coefficient]  # coefficients by word
type RewriteStep = FactMultiple[Coefficient]


class InconsistentAxiomsError(Exception):
    """The facts imply that an identity matrix is 0."""


@dataclass
class Fact:
    """A `Lemma`, with coefficients in the field of the search. An axiom has no `rule`."""

    shape: Shape
    terms: Terms
    rule: InferenceRule | None = None
    steps: Iterable[RewriteStep] = ()
    factors: tuple[tuple[Fact, Fact], ...] = ()


class _PendingZero(NamedTuple):
    """A queue entry: the sum of `steps`, obsolete once a rule in `required_rules` is removed."""

    priority: int
    sequence_number: int
    steps: list[RewriteStep]
    required_rules: tuple[str, ...]
    is_deferrable: bool


class Rewriter:
    """Rules from the `axioms`. Words are ordered by the sum of `weights`, then by their letters.

    A zero is deferred if its leading coefficient fails `is_safe_divisor`.
    """

    def __init__(
        self,
        axioms: Iterable[Fact],
        shapes: Mapping[str, Shape],
        weights: Mapping[str, int],
        one: Coefficient,
        is_safe_divisor: Callable[[Coefficient], bool],
    ) -> None:
        self.facts, self.shapes, self.one = list(axioms), shapes, one
        self.is_safe_divisor = is_safe_divisor
        self.rules: dict[str, int] = {}  # fact indices by leading word
        self.size_bounds: dict[Shape, int] = {}  # for (n, m), the index of an axiom implying n ≤ m
        self.operation_count = 0
        # In this encoding, length is weight, and a heap yields the largest word of a length first.
        self._encoding = {ord(k): chr(0xD000 - i) * w for i, (k, w) in enumerate(weights.items())}
        self._queue: list[_PendingZero] = []
        self._sequence_numbers = count()
        self._one_sided_inverses: list[tuple[Fact, Fact, int]] = []  # U, V, the index of UV = I
        self._combined_pairs: set[tuple[int, int]] = set()
        for index, axiom in enumerate(self.facts[:]):
            self._enqueue_zero(0, [self.cite_fact(index)])
            steps = [self.cite_fact(index)]
            self.add_fact(Fact(axiom.shape[::-1], transpose_terms(axiom.terms), "transpose", steps))

    def run_completion(self, operation_limit: int) -> bool:
        """Process about `operation_limit` more terms. Return whether any zeros are still queued."""
        final_count = self.operation_count + operation_limit
        while self._queue and (self.operation_count < final_count or self._queue[0].priority == 0):
            pending = heapq.heappop(self._queue)
            if all(word in self.rules for word in pending.required_rules):
                self._derive_rule(pending.steps, pending.is_deferrable)
        self._combine_one_sided_inverses()
        return bool(self._queue)

    def reduce_terms(self, terms: Terms) -> tuple[Terms, list[RewriteStep]]:
        """The normal form of `terms`, leading word first, and steps that sum to the difference."""
        terms = dict(terms)
        remainder: Terms = {}
        steps: list[RewriteStep] = []
        heap = [self.get_sort_key(word) for word in terms]
        heapq.heapify(heap)
        while heap:
            word = heapq.heappop(heap)[-1]
            if not (c := terms.pop(word)):
                continue
            self.operation_count += 1
            pattern = next((pattern for pattern in self.rules if pattern in word), None)
            if pattern is None:
                remainder[word] = c
                continue
            left, _, right = word.partition(pattern)
            steps.append(FactMultiple(c, left, self.rules[pattern], right))
            c = -c
            for replacement, d in self.facts[self.rules[pattern]].terms.items():
                if replacement != pattern:
                    self.operation_count += 1
                    new_word = left + replacement + right
                    if new_word in terms:
                        terms[new_word] += c * d
                    else:
                        terms[new_word] = c * d
                        heapq.heappush(heap, self.get_sort_key(new_word))
        return remainder, steps

    def get_sort_key(self, word: str) -> tuple[int, str, str]:
        encoded = word.translate(self._encoding)
        return -len(encoded), encoded, word

    def expand_steps(self, steps: Iterable[RewriteStep]) -> Terms:
        return collect_terms(
            (left + word + right, c * d)
            for c, left, index, right in steps
            for word, d in self.facts[index].terms.items()
        )

    def cite_fact(self, index: int) -> RewriteStep:
        """The step that is the fact at `index` itself."""
        return FactMultiple(self.one, "", index, "")

    def record_fact(self, fact: Fact) -> int:
        self.facts.append(fact)
        return len(self.facts) - 1

    def add_fact(self, fact: Fact, priority: int = 0) -> None:
        """Record `fact`, and enqueue it to become a rule."""
        self._enqueue_zero(priority, [self.cite_fact(self.record_fact(fact))])

    def _get_weight(self, word: str) -> int:
        return len(word.translate(self._encoding))

    def _enqueue_zero(
        self,
        priority: int,
        steps: list[RewriteStep],
        required_rules: tuple[str, ...] = (),
        is_deferrable: bool = True,
    ) -> None:
        sequence_number = next(self._sequence_numbers)
        pending = _PendingZero(priority, sequence_number, steps, required_rules, is_deferrable)
        heapq.heappush(self._queue, pending)

    def _derive_rule(self, steps: list[RewriteStep], is_deferrable: bool) -> None:
        """Reduce the sum of `steps`, and make a nonzero remainder into a rule."""
        remainder, reductions = self.reduce_terms(self.expand_steps(steps))
        if not remainder:
            return
        leading_word, pivot = next(iter(remainder.items()))
        if not self.is_safe_divisor(pivot):
            if leading_word and is_deferrable:
                priority = 3 * self._get_weight(leading_word) + 3
                self._enqueue_zero(priority, steps, is_deferrable=False)
            if is_deferrable or not leading_word:
                return
        if not leading_word:
            raise InconsistentAxiomsError
        _, left, index, right = steps[0]
        row_count, column_count = self.facts[index].shape
        shape = (
            self.shapes[left[0]][0] if left else row_count,
            self.shapes[right[-1]][1] if right else column_count,
        )
        steps = scale_steps(steps, self.one / pivot) + scale_steps(reductions, -self.one / pivot)
        monic_terms = {word: c / pivot for word, c in remainder.items()}
        index = self.record_fact(Fact(shape, monic_terms, "sum", steps))
        for reducible_word in [word for word in self.rules if leading_word in word]:
            self._enqueue_zero(0, [self.cite_fact(self.rules.pop(reducible_word))])
        self.rules[leading_word] = index
        for other_word in self.rules:
            self._enqueue_overlaps(leading_word, other_word)
            if other_word != leading_word:
                self._enqueue_overlaps(other_word, leading_word)
        if "" in remainder:
            self._detect_inverses(index)
        self._detect_shifted_inverses(index, leading_word)

    def _enqueue_overlaps(self, first: str, second: str) -> None:
        """Enqueue a critical pair for each suffix of `first` that is a prefix of `second`."""
        for length in range(1, min(len(first), len(second))):
            if first.endswith(second[:length]):
                first_index, second_index = self.rules[first], self.rules[second]
                steps = [
                    FactMultiple(self.one, "", first_index, second[length:]),
                    FactMultiple(-self.one, first[:-length], second_index, ""),
                ]
                term_count = sum(len(self.facts[i].terms) for i in (first_index, second_index))
                priority = self._get_weight(first + second[length:]) + term_count // 4
                self._enqueue_zero(priority, steps, (first, second))

    def _detect_inverses(self, index: int) -> None:
        """Record each factorization of a fact as UV = I, by a common prefix or suffix."""
        fact = self.facts[index]
        if not self.is_safe_divisor(fact.terms[""]):
            return
        scale, size = -self.one / fact.terms[""], fact.shape[0]
        product = {word: c * scale for word, c in fact.terms.items() if word}
        factorizations = []
        for k in range(1, min(map(len, product)) + (len(product) > 1)):
            prefixes, suffixes = {word[:k] for word in product}, {word[-k:] for word in product}
            if len(prefixes) == 1:
                prefix, cofactor = min(prefixes), {word[k:]: c for word, c in product.items()}
                factorizations.append((self.shapes[prefix[-1]][1], {prefix: self.one}, cofactor))
            if len(suffixes) == 1 and len(product) > 1:
                suffix, cofactor = min(suffixes), {word[:-k]: c for word, c in product.items()}
                factorizations.append((self.shapes[suffix[0]][0], cofactor, {suffix: self.one}))
        for inner_size, u, v in factorizations:
            steps = [FactMultiple(scale, "", index, "")]
            left, right = Fact((size, inner_size), u, steps=steps), Fact((inner_size, size), v)
            if inner_size == size:
                self._apply_rank_rule([(left, right)], steps)
            else:
                self._one_sided_inverses.append((left, right, index))

    def _detect_shifted_inverses(self, index: int, leading_word: str) -> None:
        """Factor uv + au + bv + c = 0 as (u + b)(v + a) = ab − c, so that u and v commute."""
        fact = self.facts[index]
        for u, v in ((leading_word[:k], leading_word[k:]) for k in range(1, len(leading_word))):
            if u != v and fact.terms.keys() - {""} == {leading_word, u, v}:
                a, b = fact.terms[u], fact.terms[v]
                constant = a * b + -fact.terms[""] if "" in fact.terms else a * b
                if constant and self.is_safe_divisor(constant):
                    scale = self.one / constant
                    left = Fact(fact.shape, {u: scale, "": b * scale})
                    right = Fact(fact.shape, {v: self.one, "": a})
                    self._apply_rank_rule([(left, right)], [FactMultiple(scale, "", index, "")])

    def _combine_one_sided_inverses(self) -> None:
        """Apply the rank rule to U₁V₁ = I and U₂V₂ = I if V₂ spans the null space of U₁."""
        rule_indices = set(self.rules.values())
        active = [
            (i, u, v)
            for i, (u, v, fact_index) in enumerate(self._one_sided_inverses)
            if fact_index in rule_indices
        ]
        for i, u1, v1 in active:
            for j, u2, v2 in active:
                size, row_count = u1.shape[1], u1.shape[0] + u2.shape[0]
                is_square = row_count == size or (size, row_count) in self.size_bounds
                if (i, j) in self._combined_pairs or size != u2.shape[1] or not is_square:
                    continue
                product = multiply_terms(u1.terms, v2.terms)
                remainder, steps = self.reduce_terms(product)
                if not remainder:
                    self._combined_pairs.add((i, j))
                    index = self.record_fact(
                        Fact((u1.shape[0], v2.shape[1]), product, "sum", steps)
                    )
                    premises = [*u1.steps, *u2.steps, self.cite_fact(index)]
                    if row_count != size:
                        premises.append(self.cite_fact(self.size_bounds[size, row_count]))
                    self._apply_rank_rule([(u1, v1), (u2, v2)], premises)

    def _apply_rank_rule(self, pairs: list[tuple[Fact, Fact]], premises: list[RewriteStep]) -> None:
        product, size = {"": self.one}, pairs[0][0].shape[1]
        for u, v in pairs:
            image = multiply_terms(multiply_terms(v.terms, u.terms), product)
            product = collect_terms([*product.items(), *((w, -c) for w, c in image.items())])
        priority = max(map(self._get_weight, product), default=0) + 1
        self.add_fact(Fact((size, size), product, "rank", premises, tuple(pairs)), priority)


def collect_terms[K](terms: Iterable[tuple[K, Coefficient]]) -> dict[K, Coefficient]:
    """The nonzero sums of the coefficients in `terms`, by key."""
    sums: dict[K, Coefficient] = {}
    for key, c in terms:
        sums[key] = sums[key] + c if key in sums else c
    return {key: c for key, c in sums.items() if c}


def multiply_terms(left: Terms, right: Terms) -> Terms:
    return collect_terms((v + w, c * d) for v, c in left.items() for w, d in right.items())


def transpose_terms(terms: Terms) -> Terms:
    return {transpose_word(word): c for word, c in terms.items()}


def scale_steps(steps: Iterable[RewriteStep], factor: Coefficient) -> list[RewriteStep]:
    return [FactMultiple(c * factor, left, index, right) for c, left, index, right in steps]
