"""Identities between scalars: an exact zero test, and a search for an exact counterexample."""

from collections.abc import Container, Sequence
from contextlib import suppress

import sympy
from sympy.core.relational import Relational

from workbench.core.timeout import run_with_timeout
from workbench.proofs.balls import integrate_polynomials, is_nonzero_number
from workbench.proofs.domains import find_domain_violation
from workbench.proofs.points import evaluate_at_point, generate_points
from workbench.proofs.statement import Statement
from workbench.proofs.verdict import ProofLine, Verdict, format_line
from workbench.proofs.zeros import (
    SYMPY_FAILURES,
    Point,
    find_denominators,
    is_zero_under_hypotheses,
)

DEFAULT_TIMEOUT_SECONDS = 10.0
NO_WITNESS_MESSAGE = "no point was found at which the hypotheses hold and both sides are defined"


def decide_statement(statement: Statement, seconds: float) -> Verdict:
    """Whether lhs = rhs wherever both are defined, under the relations `given`.

    Symbols range over what their assumptions allow. A short search for a counterexample comes
    first, so that it also guards the proof against a bug in SymPy.
    """
    lhs, rhs, given = statement.lhs, statement.rhs, statement.given
    witnesses: list[Point] = []
    counterexample_verdict = run_with_timeout(
        seconds / 20, lambda: _find_refutation(lhs, rhs, given, witnesses)
    )
    is_proved = counterexample_verdict is None and run_with_timeout(
        seconds / 2, lambda: is_zero_under_hypotheses(lhs - rhs, given)
    )
    if counterexample_verdict is None and not is_proved:
        witnesses.clear()
        counterexample_verdict = run_with_timeout(
            seconds / 2, lambda: _find_refutation(lhs, rhs, given, witnesses)
        )
    if counterexample_verdict is not None:
        return counterexample_verdict
    if not is_proved:
        agreement_message = f"no difference was found at {len(witnesses)} exact points"
        reason = agreement_message if witnesses else NO_WITNESS_MESSAGE
        return Verdict("undecided", steps=(reason, "the difference was not reduced to 0"))
    if not witnesses and not run_with_timeout(seconds / 2, lambda: _has_witness(lhs, rhs, given)):
        return Verdict("undecided", steps=(NO_WITNESS_MESSAGE,))
    symbols = [*sympy.ordered(sympy.Tuple(lhs, rhs).free_symbols)]
    return Verdict(
        "proved",
        f"every {', '.join(map(str, symbols))}" if symbols else "this instance",
        describe_assumptions([lhs, rhs], given),
        (format_line("the difference ", lhs - rhs, " reduces to 0 in exact arithmetic"),),
    )


def describe_assumptions(
    exprs: Sequence[sympy.Basic], given: Sequence[sympy.Basic], sizes: Container[sympy.Basic] = ()
) -> tuple[ProofLine, ...]:
    """Describe the hypotheses, the assumptions on the symbols, and the nonzero denominators."""
    lines = [*map(_describe_hypothesis, given)]
    free_symbols = sympy.Tuple(*exprs, *given).free_symbols
    for symbol in sympy.ordered(s for s in free_symbols if s.is_Symbol):
        facts = getattr(symbol, "_assumptions_orig", None) or {}
        implied_facts = ("commutative", *(("integer", "positive") if symbol in sizes else ()))
        labels = [("" if v else "not ") + k for k, v in facts.items() if k not in implied_facts]
        if labels and not symbol.is_Dummy:
            lines.append(format_line(symbol, " is ", ", ".join(labels)))
    return (*lines, *(format_line(base, " ≠ 0") for base in find_denominators(exprs)))


def _find_refutation(
    lhs: sympy.Expr, rhs: sympy.Expr, given: Sequence[Relational], witnesses: list[Point]
) -> Verdict | None:
    statement = Statement(lhs, rhs, tuple(given))
    for point in generate_points([lhs, rhs], given):
        with suppress(*SYMPY_FAILURES):
            left, right = evaluate_at_point(lhs, point), evaluate_at_point(rhs, point)
            is_different = is_nonzero_number(left - right)
            if (is_different or not witnesses) and find_domain_violation(statement, point):
                continue
            if is_different:
                return create_refutation(left, right, point)
            is_nonzero_number(left)  # raises unless it is finite
            witnesses.append(point)
    return None


def _describe_hypothesis(hypothesis: sympy.Basic) -> ProofLine:
    if not isinstance(hypothesis, sympy.AppliedPredicate):
        return format_line(hypothesis)
    labels = {"fullrank": "of full rank", "real_elements": "real"}
    name = str(hypothesis.function.name)
    return format_line(*hypothesis.arguments, " is ", labels.get(name, name.replace("_", " ")))


def create_refutation(left: sympy.Expr, right: sympy.Expr, point: Point) -> Verdict:
    """Return the refuted verdict for `point`, where the sides `left` and `right` differ."""
    left, right = integrate_polynomials(left), integrate_polynomials(right)
    steps = format_line("the left side is ", left), format_line("the right side is ", right)
    return Verdict("refuted", "this instance", steps=steps, counterexample=point)


def _has_witness(lhs: sympy.Expr, rhs: sympy.Expr, given: Sequence[Relational]) -> bool:
    """Whether both sides are defined at some point that satisfies the hypotheses."""
    for point in generate_points([lhs, rhs], given):
        with suppress(*SYMPY_FAILURES):
            if not find_domain_violation(Statement(lhs, rhs, tuple(given)), point):
                return True
    return False
