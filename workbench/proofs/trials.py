"""Tests a claim on concrete functions that satisfy its hypotheses."""

import random
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice, product, starmap

import sympy
from sympy.concrete.expr_with_limits import ExprWithLimits
from sympy.core.function import AppliedUndef, UndefinedFunction
from sympy.core.relational import Relational

from workbench.core.errors import InputError
from workbench.proofs import scalars
from workbench.proofs.balls import is_nonzero_number
from workbench.proofs.domains import find_domain_violation
from workbench.proofs.parts import has_unknown_function
from workbench.proofs.points import (
    generate_points,
    instantiate_expression,
    is_relation_satisfied,
    satisfies_assumptions,
    solve_for_random_coordinates,
)
from workbench.proofs.statement import Statement
from workbench.proofs.sums import factor_out
from workbench.proofs.trusted import find_bound_variables, is_smooth
from workbench.proofs.verdict import Verdict
from workbench.proofs.zeros import (
    SYMPY_FAILURES,
    Point,
    create_signed_symbols,
    find_denominators,
    is_zero,
)
from workbench.symbolic.balls import UndefinedValueError
from workbench.symbolic.symbols import s, t, x


def find_quantified_variables(
    statement: Statement, hypothesis: sympy.Basic, is_certain: bool
) -> set[sympy.Symbol]:
    """Return the variables over which `hypothesis` is certainly, or else possibly, quantified.

    f(a) = 0 constrains one point if a is a limit of an integral, and every point if a is only a
    variable of integration. Otherwise a proof assumes the weak interpretation (`is_certain`), and a
    refutation the strong one.
    """
    claim = sympy.Tuple(statement.lhs, statement.rhs)
    limits = [limit for i in statement.expression_tree.atoms(sympy.Integral) for limit in i.limits]
    names = {limit[0].name for limit in limits}
    bound = {v for v in statement.expression_tree.atoms(sympy.Symbol) if v.name in names}
    limit_symbols = {v for limit in limits for v in sympy.Tuple(*limit[1:]).free_symbols} - bound
    arguments = {v for call in hypothesis.atoms(AppliedUndef) for v in call.free_symbols}
    variables = (arguments & hypothesis.free_symbols) - limit_symbols
    if not is_certain:
        return variables
    variables = (variables & bound) - claim.free_symbols
    return variables if all(_covers_arguments(statement, v) for v in variables) else set()


def _covers_arguments(statement: Statement, variable: sympy.Symbol) -> bool:
    """Whether the range of `variable` is shown to contain every argument of the unknown functions.

    Its assumptions and the hypotheses restrict the range: f(x) = 0 for x < 1 does not fix f(2).
    """
    scalar_hypotheses = [g for g in statement.given if not has_unknown_function(g)]
    lower_bounds = [sympy.S.Zero] if variable.is_nonnegative else []
    upper_bounds = [sympy.S.Zero] if variable.is_nonpositive else []
    for relation in (g for g in scalar_hypotheses if variable in g.free_symbols):
        if not (hasattr(relation, "gts") and variable in relation.args):
            return False
        lower_bounds += [relation.lts] if relation.gts == variable else []
        upper_bounds += [relation.gts] if relation.lts == variable else []
    if variable.is_algebraic or set(lower_bounds) & set(upper_bounds):
        return False

    def is_ordered(smaller: sympy.Expr, larger: sympy.Expr) -> bool:
        stated = ((g.lts, g.gts) for g in scalar_hypotheses if hasattr(g, "gts"))
        difference = (larger - smaller).subs(create_signed_symbols(scalar_hypotheses))
        return (smaller, larger) in stated or bool(difference.is_extended_nonnegative)

    expressions = statement.expression_tree
    arguments = {argument for call in expressions.atoms(AppliedUndef) for argument in call.args}
    arguments |= {
        e for node in expressions.atoms(ExprWithLimits) for _, *es in node.limits for e in es
    }
    arguments |= {value for node in expressions.atoms(sympy.Subs) for value in node.point}
    arguments |= {node.args[2] for node in expressions.atoms(sympy.Limit)}
    claim_symbols = sympy.Tuple(statement.lhs, statement.rhs).free_symbols
    arguments -= {variable, *find_bound_variables(expressions)} - claim_symbols
    return all(starmap(is_ordered, product(lower_bounds, arguments))) and all(
        starmap(is_ordered, product(arguments, upper_bounds))
    )


class FunctionTrials:
    """Evaluates a claim on polynomials. `witness_count` stays valid after a timeout.

    With `use_weak_hypotheses`, the hypotheses are interpreted as in a proof, and the trials stop at
    the first witness.
    """

    def __init__(self, statement: Statement, use_weak_hypotheses: bool = False) -> None:
        self.statement, self.use_weak_hypotheses, self.witness_count = (
            statement,
            use_weak_hypotheses,
            0,
        )
        self.refutation: Verdict | None = None
        self.quantified_variables = {
            g: find_quantified_variables(statement, g, is_certain=use_weak_hypotheses)
            for g in statement.given
            if has_unknown_function(g)
        }
        self.arity: dict[UndefinedFunction, int] = {}
        for call in sympy.ordered(statement.expression_tree.atoms(AppliedUndef)):
            if self.arity.setdefault(call.func, len(call.args)) != len(call.args):
                raise InputError(f"{call.name} is used with different numbers of arguments")

    def run_trials(self, trial_count: int) -> None:
        statement, rng = self.statement, random.Random(trial_count)
        free_symbols = sympy.Tuple(statement.lhs, statement.rhs).free_symbols
        free_symbols |= {
            v
            for g, quantified in self.quantified_variables.items()
            for v in g.free_symbols - quantified
        }
        ranges = [node.limits for node in statement.expression_tree.atoms(sympy.Sum)]
        symbol_sources = [sympy.Sum(1, *limits) for limits in ranges] + [
            *sympy.ordered(free_symbols)
        ]
        scalar_hypotheses = [g for g in statement.given if not has_unknown_function(g)]
        for attempt, point in enumerate(
            islice(cycle(generate_points(symbol_sources, scalar_hypotheses)), trial_count)
        ):
            with suppress(*SYMPY_FAILURES):
                point = (
                    self._sample_functions(
                        point, rng, attempt, self.use_weak_hypotheses and not attempt
                    )
                    | point
                )
                left, right = (
                    instantiate_expression(statement.lhs, point),
                    instantiate_expression(statement.rhs, point),
                )
                is_different = is_nonzero_number(left - right)
                needs_check = is_different or not self.witness_count
                if needs_check and find_domain_violation(statement, point):
                    continue
                if is_different:
                    self.refutation = scalars.create_refutation(left, right, point)
                    return
                is_nonzero_number(left)  # raises unless it is finite
                self.witness_count += 1
                if self.use_weak_hypotheses:
                    return

    def _sample_functions(
        self, point: Point, rng: random.Random, attempt: int, is_minimal: bool
    ) -> Point:
        """Solve an ansatz for some of its coefficients, so that it satisfies the hypotheses.

        With `is_minimal` the other coefficients are 0, which simplifies the integrals.
        """
        ansatz = {f: self._create_ansatz(f, point, attempt) for f in self.arity}
        unknowns = [c for f in ansatz.values() for c in sympy.ordered(f.free_symbols)]
        zeros = [
            z
            for g in self.quantified_variables
            if isinstance(g, sympy.Eq)
            for z in self._get_difference_coefficients(g, point | ansatz)
        ]
        zeros = [zero for zero in (zero.doit().expand() for zero in zeros) if zero != 0]
        linear = [z for z in zeros if (p := z.as_poly(*unknowns)) is not None and p.is_linear]
        roots = sympy.solve(linear, unknowns, dict=True, simplify=False) if linear else [{}]
        if not roots:
            raise UndefinedValueError(zeros)
        (root,) = roots
        pool = (0,) if is_minimal else (1, 2, 3, -1, -2) if attempt else (1, 2, 3)
        coefficients = {c: sympy.S(rng.choice(pool)) for c in unknowns}
        nonlinear = [zero.xreplace(root).expand() for zero in zeros if zero not in linear]
        coefficients = solve_for_random_coordinates(nonlinear, coefficients, rng)
        coefficients |= {c: value.xreplace(coefficients) for c, value in root.items()}
        functions = {
            f: sympy.Lambda(v.variables, v.expr.xreplace(coefficients)) for f, v in ansatz.items()
        }
        is_admissible = not any(value.is_real is False for value in coefficients.values())
        is_admissible = is_admissible and all(
            self.satisfies_hypothesis(g, point | functions) for g in self.quantified_variables
        )
        if not (
            is_admissible and all(satisfies_assumptions(f, v.expr) for f, v in functions.items())
        ):
            raise UndefinedValueError(functions)
        return functions

    def _create_ansatz(
        self, function: UndefinedFunction, point: Point, attempt: int
    ) -> sympy.Lambda:
        expressions, arity = self.statement.expression_tree, self.arity[function]
        variables = {1: (x,), 2: (s, t)}.get(arity) or sympy.symbols(f"x:{arity}", real=True)
        hypotheses = [g for g in self.quantified_variables if g.has(function)]
        for hypothesis in hypotheses:
            if (
                arity == 1
                and (solution := self._solve_differential_equation(hypothesis, function, point))
                is not None
            ):
                return sympy.Lambda(x, solution)
        order = max((d.derivative_count for d in expressions.atoms(sympy.Derivative)), default=0)
        degree = (len(hypotheses) + order + 1 if arity == 1 else 1) + attempt % 4
        needs_fixed_sign = (
            any(not isinstance(g, sympy.Eq) for g in hypotheses)
            or function(*variables).is_nonnegative
        )
        needs_fixed_sign = needs_fixed_sign or any(
            d.has(function) for d in find_denominators(expressions)
        )
        step = 2 if needs_fixed_sign and attempt % 2 == 0 else 1
        powers = product(range(0, 3 if step == 2 else degree + 1, step), repeat=arity)
        body = sum(
            sympy.Dummy() * sympy.prod(map(pow, variables, ks, strict=True)) for ks in powers
        )
        if any(i.has(sympy.oo, -sympy.oo) for i in expressions.atoms(sympy.Integral)):
            body *= sympy.exp(-sum(v**2 for v in variables))
        return sympy.Lambda(tuple(variables), body)

    def _solve_differential_equation(
        self, hypothesis: Relational, function: UndefinedFunction, point: Point
    ) -> sympy.Expr | None:
        """Return the general solution in x if `hypothesis` is an ODE and the solution is smooth."""
        if not (
            len(self.quantified_variables[hypothesis]) == 1 and isinstance(hypothesis, sympy.Eq)
        ):
            return None
        (variable,) = self.quantified_variables[hypothesis]
        if hypothesis.atoms(AppliedUndef) != {function(variable)} or not hypothesis.has(
            sympy.Derivative
        ):
            return None
        equation = hypothesis.subs({k: v for k, v in point.items() if k != variable})
        solution = sympy.dsolve(equation, function(variable))
        if not (isinstance(solution, sympy.Eq) and solution.lhs == function(variable)):
            return None
        renaming = {c: sympy.Dummy() for c in solution.free_symbols} | {variable: x}
        formula = solution.rhs.xreplace(renaming)
        integrals = self.statement.expression_tree.atoms(sympy.Integral)
        limits = [limit[1:] for integral in integrals for limit in integral.limits]
        sites = [call.args * 2 for call in self.statement.expression_tree.atoms(function)]
        sites += [node.point * 2 for node in self.statement.expression_tree.atoms(sympy.Subs)]
        values = [e.subs(point) for pair in (*limits, *sites) for e in pair]
        values = [value for value in values if value.is_number] or [sympy.S.Zero]
        return formula if is_smooth(formula, x, min(values), max(values)) else None

    def _evaluate_difference(
        self, hypothesis: Relational, point: Point
    ) -> tuple[sympy.Expr, list[sympy.Dummy]]:
        """Return lhs − rhs at `point`, and the real symbols that replace quantified variables."""
        real_variables = {
            variable: sympy.Dummy(real=True) for variable in self.quantified_variables[hypothesis]
        }
        return instantiate_expression(
            hypothesis.lhs - hypothesis.rhs, point | real_variables
        ), list(real_variables.values())

    def _get_difference_coefficients(
        self, hypothesis: Relational, point: Point
    ) -> Iterator[sympy.Expr]:
        difference, variables = self._evaluate_difference(hypothesis, point)
        coefficients: dict[sympy.Expr, sympy.Expr] = {}
        for term in sympy.Add.make_args(difference.doit().expand()):
            constant, part = factor_out(term, *variables)
            coefficients[part] = coefficients.get(part, 0) + constant
        return iter(coefficients.values())

    def satisfies_hypothesis(self, hypothesis: sympy.Basic, point: Point) -> bool:
        """Whether `hypothesis` is proved at `point`, for all values of its quantified variables."""
        difference, variables = self._evaluate_difference(hypothesis, point)
        if not variables:
            return is_relation_satisfied(hypothesis.func(difference, 0, evaluate=False), {})
        if isinstance(hypothesis, sympy.Eq):
            return is_zero(difference.doit())
        return hypothesis.func(difference, 0) == sympy.true
