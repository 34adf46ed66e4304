"""Verifies a kernel formula: a proof by the checks in `lagrange`, or a counterexample f."""

import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from math import ceil

import sympy

from workbench.core.timeout import run_with_timeout
from workbench.proofs.closed_forms import is_proved_zero
from workbench.proofs.kernel_nodes import find_unsupported_node
from workbench.proofs.lagrange import (
    KernelCheck,
    ReproducingKernelClaim,
    get_interior_location,
    is_proved_nonzero,
)
from workbench.proofs.points import satisfies_assumptions
from workbench.proofs.verdict import ProofLine, Verdict, format_line
from workbench.proofs.zeros import SYMPY_FAILURES
from workbench.symbolic.conditions import Condition, Domain
from workbench.symbolic.expansions import build_expansion
from workbench.symbolic.mesh import Piece
from workbench.symbolic.operators import Penalty
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.realness import require_real
from workbench.symbolic.regularity import find_analyticity_conditions
from workbench.symbolic.symbols import get_real_symbol, s, t, x

TIMEOUT_SECONDS = 20.0
MAX_POINT_COUNT = 40


def prove_kernel(
    kernel: sympy.Expr,
    penalty: Penalty,
    domain: Domain,
    conditions: Sequence[Condition],
    null_basis: Sequence[sympy.Expr] = (),
    declared_symbols: Collection[sympy.Symbol] = (),
) -> Verdict:
    """Decide whether `kernel` reproduces, under `penalty`, every f that satisfies `conditions`.

    A counterexample satisfies the assumptions of `declared_symbols`, which are matched by name.
    """
    terms = (term for c in conditions for term in (*c.points, *c.integrals))
    inputs = sympy.Tuple(kernel, *penalty.operator.coefficients, penalty.weight, *domain, *terms)
    if (unsupported := reject_unsupported_nodes(inputs)) is not None:
        return unsupported

    def build_and_decide_claim() -> Verdict:
        claim = ReproducingKernelClaim(kernel, penalty, domain, conditions)
        return _decide_claim(claim, null_basis, declared_symbols)

    try:
        verdict = run_with_timeout(TIMEOUT_SECONDS, build_and_decide_claim)
    except ZeroDivisionError:
        return Verdict("undecided", steps=("the formula divides by zero",))
    except SYMPY_FAILURES as reason:
        return Verdict("undecided", steps=(f"the formula is out of reach: {reason}",))
    if verdict is None:
        return Verdict("undecided", steps=(f"no answer was found in {TIMEOUT_SECONDS:g} seconds",))
    return verdict


def reject_unsupported_nodes(formula: sympy.Basic) -> Verdict | None:
    """Return an undecided verdict if `formula` has a node outside the allow-list, else None."""
    if (node := find_unsupported_node(formula)) is None:
        return None
    reason = f"the kernel prover does not support the {type(node).__name__} node {node!s:.80}"
    return Verdict("undecided", steps=(reason,))


def _decide_claim(
    claim: ReproducingKernelClaim,
    null_basis: Sequence[sympy.Expr],
    declared_symbols: Collection[sympy.Symbol],
) -> Verdict:
    unresolved = []
    for check in claim.generate_checks():
        if residual := check.residual.drop_zero_terms():
            refutation = _find_refutation(
                claim, check, convert_to_real_formula(residual), declared_symbols
            )
            if refutation is not None:
                return refutation
            unresolved.append((check.failure_message, residual))
    for failure_message, residual in (
        *unresolved,
        *claim.generate_null_space_residuals(null_basis),
    ):
        if residual.drop_zero_terms() and not is_proved_zero(convert_to_real_formula(residual)):
            return Verdict("undecided", steps=(f"it was not settled whether {failure_message}",))
    is_restricted = (
        claim.nonvanishing_formulas or claim.assumed_real or claim.penalty.weight.free_symbols - {x}
    )
    if is_restricted and next(_generate_points(claim, get_interior_location(0, 0)), None) is None:
        reason = "no values of the parameters were found that meet the assumptions"
        return Verdict("undecided", assumptions=_describe_assumptions(claim), steps=(reason,))
    a, b = claim.mesh.domain
    periodic = "periodic " * (len(claim.conditions) > claim.order)
    scope = f"m = {claim.order}, every {periodic}f with f^(m) in L²[{a}, {b}]"
    scope += f", and all real {', '.join(map(str, claim.parameters))}" * bool(claim.parameters)
    scope += "; the formula holds for " + ("all s and t" if claim.has_both_branches else "s ≤ t")
    return Verdict("proved", scope, _describe_assumptions(claim), _describe_proof_steps(claim))


def _find_refutation(
    claim: ReproducingKernelClaim,
    check: KernelCheck,
    residual: sympy.Expr,
    declared_symbols: Collection[sympy.Symbol],
) -> Verdict | None:
    for point in _generate_points(claim, check.location):
        values = ((v, point.get(get_real_symbol(v.name))) for v in declared_symbols)
        if not all(value is None or satisfies_assumptions(v, value) for v, value in values):
            continue
        if is_proved_nonzero(value := residual.xreplace(point)):
            steps = [format_line(check.failure_message, ": it is off by ", value)]
            counterexample = {
                k: v for k, v in point.items() if k != s or residual.has(s) or check.is_pointwise
            }
            with suppress(*SYMPY_FAILURES):
                if check.section and (
                    found := _find_unreproduced_polynomial(claim, check.section, point)
                ):
                    steps.append(format_line("for this f, ⟨K(·, t), f⟩ − f(t) = ", found[1]))
                    counterexample = {sympy.Function("f")(x): found[0]} | counterexample
            scope = "this instance" + ", with the formula read for s ≤ t" * (
                not claim.has_both_branches
            )
            return Verdict("refuted", scope, steps=tuple(steps), counterexample=counterexample)
    return None


def _generate_points(
    claim: ReproducingKernelClaim, location: tuple[Fraction, Fraction]
) -> Iterator[dict[sympy.Symbol, sympy.Expr]]:
    """Yield exact values of s, t and the parameters that satisfy the assumptions."""
    rng, sites = random.Random(0), claim.mesh.sites
    for attempt in range(MAX_POINT_COUNT):
        point = {
            p: sympy.Rational(rng.randint(2, 9), rng.randint(1, 1 + attempt))
            * sympy.Integer(100) ** (rng.randint(-2, 3) if attempt > 12 else 0)
            for p in claim.parameters
        }
        point = {p: -v if attempt > 3 and rng.random() < 0.5 else v for p, v in point.items()}
        a, b = (endpoint.xreplace(point) for endpoint in claim.mesh.domain)
        for variable, position in zip((s, t), location, strict=True):
            left, right = sites[int(position)], sites[ceil(position)]
            fraction = sympy.Rational(position % 1 * 3 / (3 + attempt))
            point[variable] = (left + (right - left) * fraction).xreplace(point)
        with suppress(*SYMPY_FAILURES):
            for formula in claim.nonvanishing_formulas:
                find_analyticity_conditions(1 / formula.xreplace(point), (a, b))
            real_parts = sympy.Tuple(*claim.assumed_real).xreplace(point)
            require_real(real_parts, "a coefficient", {x: (a, b)})
            positive = b - a, claim.penalty.weight.xreplace(point | {x: a})
            if all(e > 0 for e in positive) and all(
                is_proved_nonzero(e.xreplace(point)) for e in claim.nonzero_constants
            ):
                yield point


def _find_unreproduced_polynomial(
    claim: ReproducingKernelClaim, section: list[Piece], point: dict[sympy.Symbol, sympy.Expr]
) -> tuple[sympy.Expr, sympy.Expr] | None:
    """Return an admissible polynomial that is not reproduced, and its error."""
    field, mesh = claim.field, claim.mesh
    powers = range(2 * claim.order + len(claim.conditions) + 2)
    monomials = [build_expansion(field, (s - field.origin) ** k) for k in powers]
    candidates = mesh.restrict_basis(monomials, claim.conditions)[0]
    weighted_integral = Condition(integrals=((claim.penalty.weight, *mesh.domain),))
    for f in candidates:
        products = [
            p._replace(value=claim.apply_operator(p.value) * claim.apply_operator(f))
            for p in section
        ]
        error = convert_to_real_formula(
            mesh.apply_condition(weighted_integral, products) - f.substitute_variable(s, t)
        ).xreplace(point)
        if is_proved_nonzero(error):
            return convert_to_real_formula(f.substitute_variable(s, x)).xreplace(point), error
    return None


def _describe_assumptions(claim: ReproducingKernelClaim) -> tuple[ProofLine, ...]:
    (a, b), weight = claim.mesh.domain, claim.penalty.weight
    lines = [format_line(a, " < ", b)] if not (b - a).is_positive else []
    if not weight.is_positive and sympy.Tuple(weight, a, b).free_symbols - {x}:
        lines.append(format_line(weight, " > 0"))
    lines += [
        format_line(f, " ≠ 0 for x in [", a, ", ", b, "]") for f in claim.nonvanishing_formulas
    ]
    lines += [format_line(f, " is real") for f in claim.assumed_real if f.free_symbols - {x}]
    return (*lines, *(format_line(f, " ≠ 0") for f in claim.nonzero_constants))


def _describe_proof_steps(claim: ReproducingKernelClaim) -> tuple[str, ...]:
    product = "∫ Lf·Lg" if claim.penalty.weight == 1 else f"∫ ({claim.penalty.weight})·Lf·Lg"
    side_conditions = ", ".join(f"{condition} = 0" for condition in claim.conditions)
    is_periodic = len(claim.conditions) > claim.order
    return (
        f"K(·, t) is piecewise analytic, and continuous up to derivative {claim.order - 1}",
        f"K(·, t) meets the side conditions {side_conditions}",
        f"with ⟨f, g⟩ = {product} and L = {claim.penalty.operator}, Lagrange's identity "
        "makes ⟨K(·, t), f⟩ − f(t) a combination of the side conditions",
        "reproducing property: ⟨K(·, t), f⟩ = f(t) for every f that meets them",
        f"so no null function but 0 meets them, and {'periodic ' * is_periodic}null functions φ_ν "
        f"are dual to the {'integrals' if is_periodic else 'side conditions'} M_ν",
        f"norm identity: Σ φ_ν(s) φ_ν(t) + K(s, t) reproduces every {'periodic ' * is_periodic}f "
        "under ‖f‖² = Σ (M_ν f)² + ⟨f, f⟩",
    )
