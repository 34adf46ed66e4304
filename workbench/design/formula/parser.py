"""Model formulas in lme4's syntax, expanded by the rules of R's `terms.formula`.

formulaic only tokenises the text: its term algebra treats 0 and 1 as terms, which R's does not.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from workbench.core.errors import InputError

MAX_TERMS = 100_000  # of one product, before duplicates are merged

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 3, ":": 4, "^": 6, "**": 6}
_UNARY_PRECEDENCE = 5
_ADDITIVE_ONLY = "random terms and offsets can only be added to a formula"
_MISSING_BRACKETS = "a random term must be in parentheses, as in y ~ x + (1 | g)"


class FormulaVariable(NamedTuple):
    """A column, or if `is_call` a transformation such as log(x)."""

    name: str
    is_call: bool = False


Product = tuple[FormulaVariable, ...]  # the empty one is the intercept


class RandomEffectTerm(NamedTuple):
    """(terms | group), where the group is each combination of the levels of `factors`."""

    terms: tuple[Product, ...]
    factors: Product
    group: str


class Formula(NamedTuple):
    response: FormulaVariable
    terms: tuple[Product, ...]  # in R's order: by degree, then as written
    random_terms: tuple[RandomEffectTerm, ...]
    offsets: Product


type _Token = FormulaVariable | str
type _Term = frozenset[FormulaVariable]


class _Expansion(NamedTuple):
    """The value of a subexpression. As in R, 0 and 1 set `intercept` and contribute no term."""

    terms: tuple[_Term, ...] = ()
    variables: Product = ()  # in order of first appearance, which orders those of a term
    intercept: bool | None = None  # None if the subexpression does not set it
    random_terms: tuple[RandomEffectTerm, ...] = ()
    offsets: Product = ()

    def sort_terms(self) -> tuple[Product, ...]:
        """Return the terms in R's order, after the intercept if there is one."""
        rank = {variable: index for index, variable in enumerate(self.variables)}
        terms = [tuple(sorted(term, key=rank.__getitem__)) for term in self.terms]
        return ((),) * (self.intercept is not False) + tuple(sorted(terms, key=len))


def parse_formula(text: str) -> Formula:
    if not isinstance(text, str):
        raise InputError(
            f"the formula must be a string such as 'y ~ x + (1 | g)', not {type(text)}"
        )
    try:
        return _parse_cached(text)
    except FormulaicError, RecursionError, SyntaxError:
        raise InputError(f"cannot parse the formula {text!r}: check its operators") from None


@lru_cache(maxsize=64)
def _parse_cached(text: str) -> Formula:
    match list(_generate_tokens(text)):
        case [FormulaVariable() as response, "~", *tokens] if "~" not in tokens:
            expansion = _FormulaParser(tokens).parse_all()
        case _:
            raise InputError(f"the formula {text!r} must have one response, then ~, then the terms")
    if any(response in term for term in expansion.terms):
        raise InputError(f"the response appears on both sides of {text!r}")
    return Formula(response, expansion.sort_terms(), expansion.random_terms, expansion.offsets)


def _generate_tokens(text: str) -> Iterator[_Token]:
    for token in tokenize(text):
        if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
            yield FormulaVariable(token.token, token.kind is Token.Kind.PYTHON)
        elif token.kind is Token.Kind.VALUE:
            if not re.fullmatch("0|[1-9][0-9]?", token.token):
                raise InputError(
                    f"{token.token} is not valid in a formula; put names in `backticks`"
                )
            yield token.token
        else:  # formulaic joins adjacent operators, and strips the % signs
            for operator in re.findall(r"in|\|\||\*\*|\S", token.token):
                yield "%in%" if operator == "in" else operator


class _FormulaParser:
    """A precedence-climbing parser that expands each subexpression as it is read."""

    def __init__(self, tokens: Sequence[_Token]) -> None:
        self.tokens, self.index = [*tokens, ""], 0

    def parse_all(self) -> _Expansion:
        expansion = self._parse_expression()
        if (token := self._pop_token()) in ("|", "||"):
            raise InputError(_MISSING_BRACKETS)
        if token:
            raise SyntaxError
        return expansion

    def _pop_token(self) -> _Token:
        self.index += 1
        return self.tokens[self.index - 1]

    def _parse_expression(self, min_precedence: int = 0) -> _Expansion:
        left = self._parse_operand()
        while _PRECEDENCE.get(operator := str(self.tokens[self.index]), 0) > min_precedence:
            self.index += 1
            if operator in ("^", "**"):
                left = _expand_power(left, self._parse_exponent())
            else:
                right = self._parse_expression(_PRECEDENCE[operator])
                left = _apply_operator(operator, left, right)
        return left

    def _parse_exponent(self) -> int:
        if (token := self._pop_token()) == "(":
            exponent = self._parse_exponent()
            if self._pop_token() == ")":
                return exponent
        elif isinstance(token, str) and token.isdecimal() and token != "0":
            return int(token)
        raise InputError("the power of a sum of terms must be a positive integer")

    def _parse_operand(self) -> _Expansion:
        match token := self._pop_token():
            case FormulaVariable(name, True) if name.startswith("offset("):
                return _Expansion(offsets=(token,))
            case FormulaVariable():
                return _Expansion((frozenset([token]),), (token,))
            case "0" | "1":
                return _Expansion(intercept=token == "1")
            case "+" | "-":
                operand = self._parse_expression(_UNARY_PRECEDENCE)
                return _apply_operator(token, _Expansion(), operand)
            case "(":
                return self._parse_brackets()
            case str() if token.isdecimal():
                raise InputError("a formula cannot scale a term; write arithmetic as I(2 * x)")
        raise SyntaxError

    def _parse_brackets(self) -> _Expansion:
        inner = self._parse_expression()
        if (token := self._pop_token()) == ")":
            return inner
        if token not in ("|", "||"):
            raise SyntaxError
        start, groups = self.index, self._parse_expression()
        is_nested = "/" in self.tokens[start : self.index]
        if self._pop_token() != ")":
            raise InputError(_MISSING_BRACKETS)
        return _Expansion(
            random_terms=tuple(_generate_random_terms(inner, groups, token == "|", is_nested))
        )


def _apply_operator(operator: str, left: _Expansion, right: _Expansion) -> _Expansion:
    operands = {"+": [], "-": [right]}.get(operator, [left, right])
    if any(operand.random_terms or operand.offsets for operand in operands):
        raise InputError(_ADDITIVE_ONLY)
    terms: Iterable[_Term]
    match operator:
        case "+":
            terms = left.terms + right.terms
        case "-":
            removed = set(right.terms)
            terms = [term for term in left.terms if term not in removed]
        case ":":
            terms = _multiply_terms(left.terms, right.terms)
        case "%in%":
            terms = _multiply_terms(left.terms, [frozenset().union(*right.terms)])
        case _ if not left.terms:  # R expands 1 * x and 1 / x to no term
            terms = ()
        case "*":
            terms = left.terms + right.terms + _multiply_terms(left.terms, right.terms)
        case _:
            terms = left.terms + _multiply_terms([frozenset().union(*left.terms)], right.terms)
    return _Expansion(
        _remove_duplicates(terms),
        _remove_duplicates(left.variables + right.variables),
        left.intercept if right.intercept is None else right.intercept != (operator == "-"),
        left.random_terms + right.random_terms,
        _remove_duplicates(left.offsets + right.offsets),
    )


def _expand_power(base: _Expansion, exponent: int) -> _Expansion:
    if base.random_terms or base.offsets:
        raise InputError(_ADDITIVE_ONLY)
    terms = base.terms
    for _ in range(exponent - 1):
        terms = _multiply_terms(base.terms, terms)
    return base._replace(terms=terms)


def _multiply_terms(left: Sequence[_Term], right: Sequence[_Term]) -> tuple[_Term, ...]:
    if len(left) * len(right) > MAX_TERMS:
        raise InputError(f"the formula expands to more than {MAX_TERMS:,} terms")
    return _remove_duplicates(first | second for first in left for second in right)


def _remove_duplicates[T](items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def _generate_random_terms(
    effects: _Expansion, groups: _Expansion, is_correlated: bool, is_nested: bool
) -> Iterator[RandomEffectTerm]:
    terms = effects.sort_terms()
    if (
        not terms
        or not groups.terms
        or any(side.random_terms or side.offsets for side in (effects, groups))
    ):
        raise InputError("a random term has effects, a bar and a group, as in (1 + x | g)")
    for factors in filter(None, groups.sort_terms()):
        name = ":".join(factor.name for factor in factors)
        if is_nested:  # lme4 names a/b/c from the inside out: c:(b:a)
            factors, name = factors[::-1], factors[0].name
            for depth, factor in enumerate(factors[-2::-1]):
                name = f"{factor.name}:({name})" if depth else f"{factor.name}:{name}"
        for block in [terms] if is_correlated else [(term,) for term in terms]:
            yield RandomEffectTerm(block, factors, name)
