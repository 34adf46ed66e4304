"""`wb.verify`: the driver that runs a `ProofStrategy` on one identity and checks its result."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, product
from numbers import Real

import numpy as np
import sympy

from workbench.core.errors import InputError
from workbench.core.timeout import run_with_timeout
from workbench.proofs import node_types, scalars
from workbench.proofs.counterexamples import find_counterexample_errors
from workbench.proofs.domains import find_static_violation, get_range_assumptions
from workbench.proofs.statement import Hypotheses, SideLike, Statement
from workbench.proofs.strategies import select_strategy
from workbench.proofs.verdict import Verdict, format_line
from workbench.proofs.zeros import SYMPY_FAILURES, Point
from workbench.symbolic.parsing import (
    CONSTANT_READINGS,
    ROUNDING_BITS,
    describe_ambiguous_names,
    is_rounded,
)


def verify(
    lhs: SideLike,
    rhs: SideLike | None = None,
    given: Hypotheses = (),
    seconds: float = scalars.DEFAULT_TIMEOUT_SECONDS,
) -> Verdict:
    """Decide whether lhs = rhs, wherever both sides are defined and the hypotheses hold.

    Parameters
    ----------
    lhs, rhs : SymPy expression, str, number or array
        Scalars, which may contain integrals of unknown functions, or matrices, whose sizes may be
        symbols. Without `rhs`, `lhs` is an equation or an expression that should be 0. Symbols are
        matched by name.
    given : hypothesis, iterable of hypotheses, or mapping
        A hypothesis is an `Eq`, a pair of sides, an inequality, or a predicate such as
        `Q.symmetric(M)`. A mapping equates each key with its value.
    seconds : float
        The approximate CPU time limit, after which the verdict is "undecided".

    Returns
    -------
    Verdict
        "proved" by exact algebra, "refuted" by an exact counterexample, or "undecided".

    Raises
    ------
    WorkbenchError
        If a side or a hypothesis cannot be parsed, or if the shapes are incompatible.

    Notes
    -----
    A float is taken at its exact binary value; a difference that its rounding could explain is
    "undecided". So is a claim that contains a SymPy class outside the lists of node_types.py.
    """
    if not (isinstance(seconds, Real) and seconds > 0):
        raise InputError(f"seconds must be a positive number, not {seconds!r}")
    if isinstance(given, Iterator):  # it is read twice
        given = list(given)
    inputs = [*_iterate_sympy_inputs([lhs, rhs, given])]
    if reason := node_types.find_unsupported_node(inputs, node_types.INPUT_NODE_TYPES):
        return Verdict("undecided", steps=(reason,))
    statement = Statement.from_arguments(lhs, rhs, given)
    verdict = _verify_statement(statement, seconds)
    if verdict.status == "refuted":
        declared_names = {symbol.name for symbol in sympy.Tuple(*inputs).atoms(sympy.Symbol)}
        _require_unambiguous_text(statement, declared_names, seconds)
    return verdict


def _iterate_sympy_inputs(value: object) -> Iterator[sympy.Basic]:
    """The SymPy objects in an argument of `verify`, which may nest them in containers."""
    if isinstance(value, sympy.Poly):
        yield value.as_expr()
    elif isinstance(value, sympy.Basic):
        yield value
    elif isinstance(value, sympy.MatrixBase):
        yield sympy.ImmutableMatrix(value)
    elif isinstance(value, np.ndarray):
        yield from _iterate_sympy_inputs(value.tolist() if value.dtype == object else None)
    elif isinstance(value, Iterable) and not isinstance(value, str):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _iterate_sympy_inputs(item)


def _require_unambiguous_text(
    statement: Statement, declared_names: set[str], seconds: float
) -> None:
    """Raise unless a refuted claim is also false where a name in its text means a constant."""
    symbols = [
        symbol
        for symbol in sympy.ordered(statement.expression_tree.atoms(sympy.Symbol))
        if symbol.name in CONSTANT_READINGS.keys() - declared_names
    ]
    for subset_size in range(1, len(symbols) + 1):
        for subset in combinations(symbols, subset_size):
            constants = {symbol: CONSTANT_READINGS[symbol.name].value for symbol in subset}
            try:
                alternative = statement.substitute_values(constants)
            except TypeError, ValueError:  # the text needs a real number, as max(i, 0) does
                continue
            if _verify_statement(alternative, seconds / 2).status != "refuted":
                hint = describe_ambiguous_names(symbol.name for symbol in subset)
                raise InputError(f"the verdict depends on an ambiguous name: {hint}")


def _verify_statement(original: Statement, seconds: float) -> Verdict:
    floats = {abs(value) for value in original.expression_tree.atoms(sympy.Float)}
    statement = _substitute_floats(original, {value: sympy.Rational(value) for value in floats})
    verdict = _run_strategy(statement, seconds)
    if verdict:
        exact_values = (format_line(v, " is exactly ", sympy.Rational(v)) for v in sorted(floats))
        ranges = get_range_assumptions(statement)
        return replace(verdict, assumptions=(*verdict.assumptions, *ranges, *exact_values))
    if verdict.counterexample is None:
        return verdict
    point = dict(verdict.counterexample)
    errors = run_with_timeout(seconds, lambda: find_counterexample_errors(statement, point))
    if errors is None:
        return Verdict("undecided", steps=("the check of a counterexample timed out",))
    if errors:
        return Verdict("undecided", steps=tuple(errors))
    rounded_floats = [*filter(is_rounded, floats)]
    if rounded_floats and not run_with_timeout(
        seconds / 2, lambda: _exceeds_rounding_error(original, floats, rounded_floats, point)
    ):
        reason = "the sides differ by no more than the rounding of their floats may explain"
        return Verdict("undecided", steps=(reason, "write exact numbers, as Rational(1, 10)"))
    return verdict


def _run_strategy(statement: Statement, seconds: float) -> Verdict:
    strategy = select_strategy(statement)
    reason = node_types.find_unsupported_node(
        statement.expression_tree, strategy.supported_node_types
    )
    if reason := reason or find_static_violation(statement):
        return Verdict("undecided", steps=(reason,))
    return strategy.find_proof(statement, seconds)


def _substitute_floats(
    statement: Statement, values: dict[sympy.Float, sympy.Rational]
) -> Statement:
    """`statement` with `values` substituted for positive floats and, negated, for negative ones."""
    return statement.substitute_values(values | {-key: -value for key, value in values.items()})


def _exceeds_rounding_error(
    statement: Statement, floats: set[sympy.Float], rounded_floats: list[sympy.Float], point: Point
) -> bool:
    """Whether the sides differ at `point` by more than errors in `rounded_floats` can explain."""
    if any(set(rounded_floats) & {abs(v) for v in g.atoms(sympy.Float)} for g in statement.given):
        return False

    def evaluate_differences(values: dict[sympy.Float, sympy.Rational]) -> list[sympy.Expr]:
        exact_statement = _substitute_floats(statement, values)
        return select_strategy(exact_statement).evaluate_differences(exact_statement, point)

    with suppress(*SYMPY_FAILURES):
        values = {value: sympy.Rational(value) for value in floats}
        differences = evaluate_differences(values)
        tolerances = [0] * len(differences)
        for value, sign in product(rounded_floats, (1, -1)):  # a float may be at a discontinuity
            relative_error = sympy.Rational(sign * 2**ROUNDING_BITS, 2**value._prec)
            perturbed = evaluate_differences(values | {value: values[value] * (1 + relative_error)})
            tolerances = [
                tolerance + abs((a - b).evalf(maxn=500))
                for tolerance, a, b in zip(tolerances, differences, perturbed, strict=True)
            ]
        pairs = zip(differences, tolerances, strict=True)
        return any(abs(difference.evalf(maxn=500)) > tolerance for difference, tolerance in pairs)
    return False
