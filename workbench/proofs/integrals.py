"""Identities in unknown functions: proved by a normal form, refuted by a polynomial."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product

import sympy
from sympy.concrete.expr_with_limits import ExprWithLimits
from sympy.core.function import AppliedUndef, UndefinedFunction
from sympy.core.relational import Relational

from workbench.core.timeout import run_with_timeout
from workbench.proofs import scalars
from workbench.proofs.cases import generate_cases
from workbench.proofs.parts import (
    IntegralNormalizer,
    Jet,
    Primitive,
    convert_to_jets,
    get_jet_class,
    has_unknown_function,
)
from workbench.proofs.statement import Statement
from workbench.proofs.sums import split_sums
from workbench.proofs.trials import FunctionTrials, find_quantified_variables
from workbench.proofs.verdict import Verdict, format_line
from workbench.proofs.zeros import (
    SYMPY_FAILURES,
    create_zero_equations,
    eliminate_symbols,
    find_denominators,
    get_nonzero_differences,
    is_zero_under_hypotheses,
)

TRIAL_COUNT_AFTER_PROOF = 2
MAX_TRIAL_COUNT = 40
MAX_PRINTED_LENGTH = 200  # characters in a printed normal form


def decide_statement(statement: Statement, seconds: float) -> Verdict:
    """Return the verdict on a statement about all smooth functions."""
    trials = FunctionTrials(statement)
    proof = run_with_timeout(seconds / 2, lambda: _find_proof(statement))
    # After a proof, a few trials guard against a prover bug and show that it is not vacuous.
    run_with_timeout(
        seconds / (20 if proof else 2),
        lambda: trials.run_trials(TRIAL_COUNT_AFTER_PROOF if proof else MAX_TRIAL_COUNT),
    )
    if proof and trials.refutation is None and not trials.witness_count:
        trials = FunctionTrials(statement, use_weak_hypotheses=True)
        run_with_timeout(seconds / 2, lambda: trials.run_trials(MAX_TRIAL_COUNT))
    if trials.refutation is not None:
        return trials.refutation
    if not trials.witness_count:
        reason = "no functions were found that meet the hypotheses and give both sides a value"
        return Verdict("undecided", steps=(reason,))
    agreement_message = f"no difference was found for {trials.witness_count} choices of functions"
    return proof or Verdict(
        "undecided", steps=(agreement_message, "the difference was not reduced to 0")
    )


def _find_proof(statement: Statement) -> Verdict | None:
    with suppress(*SYMPY_FAILURES):
        identities = [
            g for g in statement.given if find_quantified_variables(statement, g, is_certain=True)
        ]
        scalar_hypotheses = [g for g in statement.given if not has_unknown_function(g)]
        pointwise_hypotheses = [
            g for g in statement.given if g not in (*identities, *scalar_hypotheses)
        ]
        sides = statement.lhs, statement.rhs
        nonzero_scalars = [
            convert_to_jets(a)
            for a in (*get_nonzero_differences(statement.given), *find_denominators(sides))
        ]
        normalizer = IntegralNormalizer(nonzero_scalars)
        zero_differences = [g.lhs - g.rhs for g in pointwise_hypotheses if isinstance(g, sympy.Eq)]
        parts = _apply_identities(
            convert_to_jets(split_sums(sympy.Tuple(sides[0] - sides[1], *zero_differences))),
            identities,
        )
        for identity in identities:
            parts += tuple(
                _generate_weak_forms(
                    parts[0],
                    identity,
                    find_quantified_variables(statement, identity, is_certain=True),
                )
            )
        normal_forms = []
        for case, zeros in generate_cases(parts, scalar_hypotheses):
            substitutions, zeros = eliminate_symbols(zeros)
            normalized = (
                normalizer.normalize_integrals(_merge_integrals(part.subs(substitutions)))
                for part in case
            )
            normalized = _apply_identities(sympy.Tuple(*normalized), identities, at_endpoints=True)
            normal_forms.append(normalized[0])
            (difference, *known_zeros), nonzero_values = _replace_unknowns_by_symbols(
                sympy.Tuple(normalized, sympy.Tuple(*nonzero_scalars).subs(substitutions))
            )
            given = [
                *create_zero_equations([*known_zeros, *zeros]),
                *(sympy.Ne(a, 0, evaluate=False) for a in nonzero_values),
            ]
            if not is_zero_under_hypotheses(
                difference, [*given, *(g for g in scalar_hypotheses if not isinstance(g, sympy.Eq))]
            ):
                return None
        return _create_proved_verdict(statement, identities, normalizer, normal_forms)
    return None


def _create_proved_verdict(
    statement: Statement,
    identities: list[Relational],
    normalizer: IntegralNormalizer,
    normal_forms: list[sympy.Expr],
) -> Verdict:
    sides = sympy.Tuple(statement.lhs, statement.rhs)
    names = ", ".join(sorted({call.name for call in statement.expression_tree.atoms(AppliedUndef)}))
    assumptions = [
        *(format_line(identity, " everywhere") for identity in identities),
        *scalars.describe_assumptions(sides, [g for g in statement.given if g not in identities]),
        *sorted(f"{function.__name__} has no zero" for function in normalizer.assumed_nonzero),
    ]
    has_nested_integrals = any(
        len(i.limits) > 1 or i.function.has(sympy.Integral) for i in sides.atoms(sympy.Integral)
    )
    assumptions += ["the integrals converge absolutely"] * has_nested_integrals
    method = "integrated by parts" if sides.has(sympy.Integral) else "multiplied out"
    printed_forms = {
        str(f.expand()) for f in normal_forms if not f.has(Primitive, sympy.Integral, sympy.Dummy)
    }
    steps = [f"{method}, the difference of the sides is in normal form"]
    if (
        len(normal_forms) == len(printed_forms) == 1
        and len(min(printed_forms)) <= MAX_PRINTED_LENGTH
    ):
        steps = [f"{method}, the difference of the sides is {min(printed_forms)}"]
    if printed_forms != {"0"}:
        steps += ["this reduces to 0" + " under the hypotheses" * bool(statement.given)]
    return Verdict("proved", f"every smooth {names}", tuple(assumptions), tuple(steps))


def _apply_identities(
    expr: sympy.Basic, identities: Sequence[Relational], at_endpoints: bool = False
) -> sympy.Basic:
    """Use each differential equation in `identities` to eliminate its highest derivative."""
    for identity in (identity for identity in identities if isinstance(identity, sympy.Eq)):
        calls = [side for side in identity.args if isinstance(side, AppliedUndef)]
        if len(calls) == 2 and calls[0].func(*calls[0].args[::-1]) == calls[1]:
            if len(calls[0].args) == 2 and all(arg.is_Symbol for arg in calls[0].args):
                expr = _symmetrize_kernel(expr, calls[0].func) if not at_endpoints else expr
            continue
        residual = convert_to_jets(identity.lhs - identity.rhs)
        jets = [j for j in residual.atoms(Jet) if j.args[0].free_symbols]
        if len({j.args for j in jets}) != 1 or not (variable := jets[0].args[0]).is_Symbol:
            continue
        highest = max(jets, key=lambda j: (j.order, j.func.__name__))
        coefficient = residual.diff(highest)
        if (
            coefficient.is_zero is False
            and not coefficient.has(highest)
            and not residual.has(sympy.Integral)
        ):
            value = sympy.expand(highest - residual / coefficient)
            while reducible := [
                j
                for j in expr.atoms(Jet)
                if j.unknown == highest.unknown and j.order >= highest.order
            ]:
                lowered = {
                    j: value.diff(variable, j.order - highest.order).subs(variable, *j.args)
                    for j in reducible
                }
                expr = expr.xreplace(lowered)
    return expr


def _generate_weak_forms(
    expr: sympy.Expr, identity: Relational, variables: set[sympy.Symbol]
) -> Iterator[sympy.Integral]:
    """Yield `identity` times each derivative in `expr`, integrated over each range in `expr`."""
    integrals = [i for i in expr.atoms(sympy.Integral) if len(i.limits[0]) == 3]
    orders = {(j.unknown, k) for i in integrals for j in i.atoms(Jet) for k in range(j.order + 1)}
    if isinstance(identity, sympy.Eq) and len(variables) == 1:
        residual, (variable,) = convert_to_jets(identity.lhs - identity.rhs), variables
        ranges = {
            i.limits[0][1:] for i in integrals if not sympy.Tuple(*i.limits[0][1:]).has(variable)
        }
        for limits, (function, order) in sorted(product(ranges, orders), key=str):
            yield sympy.Integral(
                residual * get_jet_class(function, order)(variable), (variable, *limits)
            )


def _symmetrize_kernel(expr: sympy.Basic, kernel: UndefinedFunction) -> sympy.Basic:
    return expr.replace(kernel, lambda a, b: (kernel(a, b) + kernel(b, a)) / 2)


def _merge_integrals(expr: sympy.Expr) -> sympy.Expr:
    """Merge integrals with equal limits, so that terms such as sin² + cos² − 1 can cancel."""
    integrands: dict[tuple[sympy.Expr, ...], sympy.Expr] = {}
    other_terms, variable = [], sympy.Dummy(real=True)
    for term in sympy.Add.make_args(expr):
        factor, integral = term.as_independent(sympy.Integral, as_Add=False)
        if isinstance(integral, sympy.Integral) and [*map(len, integral.limits)] == [3]:
            old_variable, *limits = integral.limits[0]
            integrand = factor * integral.function.subs(old_variable, variable)
            integrands[tuple(limits)] = integrands.get(tuple(limits), 0) + integrand
        else:
            other_terms.append(term)
    return sympy.Add(
        *other_terms, *(sympy.Integral(b, (variable, *limits)) for limits, b in integrands.items())
    )


def _replace_unknowns_by_symbols(expr: sympy.Tuple) -> sympy.Tuple:
    """Substitute a symbol for each value, integral or limit of an unknown function."""

    def is_opaque(node: sympy.Basic) -> bool:
        operand_symbols = {symbol for arg in node.args for symbol in arg.free_symbols}
        opaque_types = (
            Jet | Primitive | AppliedUndef | ExprWithLimits | sympy.Limit | sympy.Derivative
        )
        return has_unknown_function(node) and (
            isinstance(node, opaque_types) or bool(operand_symbols - node.free_symbols)
        )

    expr = expr.replace(
        lambda e: isinstance(e, Jet | Primitive), lambda e: e.func(e.args[0].expand())
    )
    return expr.xreplace({n: sympy.Dummy() for n in sympy.preorder_traversal(expr) if is_opaque(n)})
