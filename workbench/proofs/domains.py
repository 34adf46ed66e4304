"""The domain of a statement: where its symbols are admissible and each of its nodes has a value.

`find_static_violation` rejects a statement before any search. `find_domain_violation` rejects a
point, whether it is a counterexample or the witness that a proof is not vacuous.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

import sympy
from sympy.core.function import AppliedUndef
from sympy.core.logic import fuzzy_and
from sympy.matrices.expressions.matexpr import MatrixElement

from workbench.proofs.balls import is_defined_number
from workbench.proofs.examples import list_matrix_sizes
from workbench.proofs.instances import ExactEvaluator
from workbench.proofs.node_types import (
    BRANCHED_FUNCTIONS,
    NONDIFFERENTIABLE_FUNCTIONS,
    REAL_LINEAR_FUNCTIONS,
    describe_node,
    get_operands,
    iterate_nodes,
)
from workbench.proofs.points import instantiate_expression, satisfies_assumptions
from workbench.proofs.statement import Statement, has_matrices, is_matrix
from workbench.proofs.trusted import BINDER_TYPES, MAX_TERMS, get_own_variables, is_differentiable
from workbench.proofs.verdict import ProofLine, format_line
from workbench.proofs.zeros import SYMPY_FAILURES, Point

type Evaluator = Callable[[sympy.Basic], sympy.Basic]
type Constraint = tuple[bool | None, str]  # whether it holds, if known, and what it requires

LEADING_TERM_COUNT = 3  # terms that are checked in a sum or product with more than MAX_TERMS
SAMPLE_FRACTION = sympy.Rational(11, 29)  # of its range, where an integrand is checked
CONTINUITY_STEP = sympy.Float("1e-40", 80)
CONTINUITY_TOLERANCE = 1e-25


def find_static_violation(statement: Statement) -> ProofLine | None:
    """A message that names a node which is unsupported or outside its domain at every point."""
    expressions = statement.expression_tree
    matrix_sizes = sympy.Tuple(*list_matrix_sizes(expressions)).free_symbols
    is_matrix_claim = has_matrices(expressions)
    for node in iterate_nodes(expressions):
        if problem := _find_unsupported_use(node):
            return describe_node(node, problem)
        if variables := get_own_variables(node):
            if (
                matrix_sizes.intersection(variables)
                & sympy.Tuple(*list_matrix_sizes(node)).free_symbols
            ):
                return describe_node(node, "its variable must not be the size of a matrix")
            if is_matrix_claim and node.has(sympy.Indexed):
                return describe_node(node, "a claim about matrices must not bind Indexed entries")
        for is_satisfied, requirement in _get_constraints(node, lambda expr: expr):
            if is_satisfied is False:
                return describe_node(node, requirement)
    return None


def get_range_assumptions(statement: Statement) -> Iterator[ProofLine]:
    """That a bound variable keeps its declared sign, where its limits do not imply that."""
    for node in iterate_nodes(statement.expression_tree):
        for variable, values in _get_extreme_values(node):
            is_signed = variable.is_extended_nonnegative or variable.is_extended_nonpositive
            if is_signed and not all(_is_in_closure(variable, value) for value in values):
                yield format_line(
                    "the range of ", variable, " satisfies the assumptions on ", variable
                )


def find_domain_violation(statement: Statement, point: Point) -> ProofLine | None:
    """A message that names a symbol or node which is not shown to be in its domain at `point`."""
    entries: dict[object, sympy.Expr] = {}
    checker = _PointChecker(point)
    for key, value in point.items():
        if is_matrix(key):
            continue
        if not satisfies_assumptions(key, value.expr if isinstance(value, sympy.Lambda) else value):
            return format_line(key, " = ", value, " violates the assumptions on ", key)
        if isinstance(key, sympy.Indexed):
            entry = key.base.name, tuple(map(checker.evaluate_node, key.indices))
            if entries.setdefault(entry, value) != value:
                return describe_node(key, "one entry must not have two values")
    # A hypothesis that holds for every value of a variable has no unique value at `point`.
    hypotheses = [
        hypothesis
        for hypothesis in statement.given
        if not hypothesis.has(AppliedUndef)
        or all(symbol in point for symbol in hypothesis.free_symbols)
    ]
    try:
        for root in (statement.lhs, statement.rhs, *hypotheses):
            checker.check_node(root)
    except _DomainError as error:
        return describe_node(*error.args)
    return None


def _find_unsupported_use(node: sympy.Basic) -> str | None:
    """Why `node` is unsupported although its type is supported."""
    if isinstance(node, sympy.Symbol | sympy.Indexed | AppliedUndef) and (
        node.is_polar or node.is_infinite or not node.is_commutative
    ):
        return "an unknown must be finite, commutative and not polar"
    if not isinstance(node, sympy.Tuple | sympy.Limit) and any(
        operand in (sympy.oo, -sympy.oo) for operand in get_operands(node)
    ):
        return "infinity is supported only as a limit"
    if isinstance(node, sympy.Derivative):
        return _find_unsupported_derivative(node)
    if not all(isinstance(variable, sympy.Symbol) for variable in get_own_variables(node)):
        return "a bound variable must be a Symbol"
    if isinstance(node, sympy.Limit) and _may_approach_bessel_cut(node):
        return "a Bessel function of fractional order must have a real argument in a limit"
    if any(len(limit) < 3 for limit in getattr(node, "limits", ())):
        return "an indefinite integral has no unique value: give limits"
    return None


def _may_approach_bessel_cut(limit: sympy.Limit) -> bool:
    """SymPy takes a Bessel function to be continuous across the negative axis."""
    real_variable = {limit.args[1]: sympy.Dummy(real=True, nonzero=True)}
    return any(
        not (call.order.is_integer or call.argument.xreplace(real_variable).is_real)
        for call in limit.atoms(sympy.besselj)
    )


def _find_unsupported_derivative(derivative: sympy.Derivative) -> str | None:
    for variable, order in derivative.variable_count:
        if not (isinstance(variable, sympy.Symbol | sympy.Indexed) and order.is_Integer):
            return "the variable must be a Symbol or an Indexed entry, and the order an integer"
        if variable.is_algebraic:
            return f"{variable} must be a continuous variable"
        for node in iterate_nodes([derivative.expr]):
            if _get_nonsmooth_operands(node, variable).has(variable):
                return f"{type(node).__name__} is not differentiable in {variable} everywhere"
    if not is_differentiable(derivative):
        return "a derivative would cross a jump, or enter a limit or an improper integral or sum"
    return None


def _get_nonsmooth_operands(node: sympy.Basic, variable: sympy.Expr) -> sympy.Tuple:
    """The operands of `node` through which `variable` cannot be differentiated."""
    if isinstance(node, sympy.Indexed | MatrixElement):
        return sympy.Tuple(*node.indices)
    if isinstance(node, sympy.Sum | sympy.Product):
        return sympy.Tuple(*(limit[1:] for limit in node.limits))
    is_nonsmooth = type(node) in NONDIFFERENTIABLE_FUNCTIONS or (
        type(node) in REAL_LINEAR_FUNCTIONS and not variable.is_real
    )
    return sympy.Tuple(*node.args) if is_nonsmooth else sympy.Tuple()


def _get_constraints(node: sympy.Basic, evaluate: Evaluator) -> Iterator[Constraint]:
    """The constraints that `node` puts on the values of its indices, limits and arguments."""
    if isinstance(node, sympy.Indexed | MatrixElement):
        yield from _get_index_constraints(node, evaluate)
    elif isinstance(node, AppliedUndef):
        arguments_real = fuzzy_and(evaluate(argument).is_real for argument in node.args)
        yield arguments_real, "the arguments of an unknown function must be real"
    elif isinstance(node, sympy.Sum | sympy.Product):
        index, first, last = node.limits[-1]
        first, last = evaluate(first), evaluate(last)
        if not (first.is_infinite or last.is_infinite):
            yield (last - first).is_integer, "the limits must differ by an integer"
        if not first.is_infinite and not (last - first).is_negative:
            yield _check_assumptions(index, first), _describe_range(index)
    elif isinstance(node, sympy.Lt | sympy.Le | sympy.Gt | sympy.Ge) and not is_matrix(node.lhs):
        sides_real = fuzzy_and(_is_real(evaluate(side)) for side in node.args)
        yield sides_real, "the sides of an inequality must be real"
    for variable, values in _get_extreme_values(node):
        for value in values:
            # At a point, an inner limit may still depend on an outer variable of `node`.
            if not (isinstance(node, BINDER_TYPES) and value.has(*get_own_variables(node))):
                yield _is_in_closure(variable, evaluate(value)), _describe_range(variable)
        if isinstance(node, sympy.Integral | sympy.Limit):
            is_sequence = isinstance(node, sympy.Limit) and node.args[2].is_infinite
            is_discrete = variable.is_algebraic or variable.is_imaginary
            yield is_sequence or not is_discrete, f"{variable} must be a continuous variable"
        elif isinstance(node, sympy.Subs) and variable.is_algebraic:
            yield _check_assumptions(variable, evaluate(values[0])), _describe_range(variable)


def _get_index_constraints(
    node: sympy.Indexed | MatrixElement, evaluate: Evaluator
) -> Iterator[Constraint]:
    is_matrix_entry = isinstance(node, MatrixElement)
    shape = node.parent.shape if is_matrix_entry else node.base.shape
    for axis, index in enumerate(node.indices):
        value = evaluate(index)
        yield value.is_integer, f"the index {index} must be an integer"
        if not shape:
            continue
        size = evaluate(shape[axis])
        if is_matrix_entry and index.is_Integer and index < 0:  # counted from the end
            value += size
        # The entries of an IndexedBase may be numbered from 0 or from 1.
        last = size - 1 if is_matrix_entry else size
        in_bounds = fuzzy_and([value.is_nonnegative, (last - value).is_nonnegative])
        yield in_bounds, f"the index {index} must be within the shape {shape}"


def _get_extreme_values(node: sympy.Basic) -> Iterator[tuple[sympy.Symbol, list[sympy.Expr]]]:
    """Each variable that `node` binds, with the values that delimit its range."""
    match node:
        case sympy.Integral():
            yield from ((variable, limits) for variable, *limits in node.limits)
        case sympy.Sum() | sympy.Product():
            for index, first, last in node.limits:  # a range is empty if last = first − 1
                has_lower_bound = index.is_extended_nonnegative
                yield index, [first, last + 1] if has_lower_bound else [first - 1, last]
        case sympy.Subs():
            yield from ((v, [value]) for v, value in zip(node.variables, node.point, strict=True))
        case sympy.Limit():
            _, variable, target, direction = node.args
            signs = [int(sign + "1") for sign in direction.name if target.is_zero]
            yield variable, [target, *map(sympy.Integer, signs)]


def _describe_range(variable: sympy.Symbol) -> str:
    return f"the range of {variable} must satisfy its assumptions: use a symbol without them"


def _is_real(value: sympy.Expr) -> bool | None:
    """As `is_real`, which is None for an unevaluated integral of a real function."""
    if value.is_real is None and value.is_number:
        return value.evalf().is_real or None
    return value.is_real


def _check_assumptions(variable: sympy.Symbol, value: sympy.Expr) -> bool | None:
    facts = ((getattr(value, f"is_{k}"), expected) for k, expected in variable.assumptions0.items())
    return fuzzy_and(None if actual is None else actual == expected for actual, expected in facts)


def _is_in_closure(variable: sympy.Symbol, value: sympy.Expr) -> bool | None:
    """Whether `value` is in the closed interval, ±∞ included, that `variable` is declared in."""
    facts = "is_extended_real", "is_extended_nonnegative", "is_extended_nonpositive"
    return fuzzy_and(getattr(value, fact) for fact in facts if getattr(variable, fact))


class _DomainError(Exception):
    """A node is not shown to be in its domain. `args` are the node and the requirement."""


class _PointChecker:
    """Checks each node on its own, since SymPy cancels undefined terms and takes 0·∞ as 0.

    `differentiated` are the variables of the derivatives that enclose the nodes.
    """

    def __init__(self, point: Point, differentiated: frozenset[sympy.Expr] = frozenset()) -> None:
        self.point, self.differentiated = point, differentiated
        self._matrix_values = ExactEvaluator(point)
        self._scalar_values = {key: value for key, value in point.items() if not is_matrix(key)}
        self._checked: set[sympy.Basic] = set()

    def evaluate_node(self, expr: sympy.Basic) -> sympy.Basic:
        if expr.is_Number:
            return expr
        if has_matrices(expr):
            return self._matrix_values(expr)
        return instantiate_expression(expr, self._scalar_values)

    def check_node(self, node: sympy.Basic) -> None:
        """Raise _DomainError unless `node` and the operands that it uses are in their domains."""
        if not get_operands(node) or node in self._checked:
            return
        self._checked.add(node)
        with suppress(*SYMPY_FAILURES):
            for is_satisfied, requirement in _get_constraints(node, self.evaluate_node):
                if not is_satisfied:
                    raise _DomainError(node, requirement)
            self._check_operands(node)
            if not self._is_continuous(node):
                raise _DomainError(node, "a derivative must not be taken on a branch cut")
            if self._has_value(node):
                return
        raise _DomainError(node, "it must have a finite value")

    def _check_operands(self, node: sympy.Basic) -> None:
        match node:
            case sympy.Piecewise():
                self.check_node(next(self._iterate_active_branches(node), sympy.nan))
            case sympy.Derivative():
                variables = self.differentiated.union(get_own_variables(node))
                _PointChecker(self.point, variables).check_node(node.expr)
            case sympy.Subs():
                self.check_node(node.point)
                values = zip(node.variables, map(self.evaluate_node, node.point), strict=True)
                self._bind_variables(dict(values)).check_node(node.expr)
            case sympy.Limit():
                self.check_node(node.args[2])
            case sympy.Integral() | sympy.Sum() | sympy.Product():
                *inner_limits, (variable, lower, upper) = node.limits
                self.check_node(sympy.Tuple(lower, upper))
                body = node.func(node.function, *inner_limits) if inner_limits else node.function
                sample = _sample_interval if isinstance(node, sympy.Integral) else _list_indices
                for value in sample(self.evaluate_node(lower), self.evaluate_node(upper)):
                    if sample is _list_indices and not satisfies_assumptions(variable, value):
                        raise _DomainError(node, _describe_range(variable))
                    self._bind_variables({variable: value}).check_node(body)
            case _:
                for operand in get_operands(node):
                    self.check_node(operand)

    def _iterate_active_branches(self, piecewise: sympy.Piecewise) -> Iterator[sympy.Expr]:
        for branch, condition in piecewise.args:
            self.check_node(condition)
            if self.evaluate_node(condition):  # raises TypeError if it is not decided
                yield branch
        raise _DomainError(piecewise, "one of its conditions must hold")

    def _bind_variables(self, values: Point) -> _PointChecker:
        return _PointChecker(self.point | values, self.differentiated - values.keys())

    def _has_value(self, node: sympy.Basic) -> bool:
        if is_matrix(node):
            self.evaluate_node(node)  # raises if an inverse or a root does not exist
            return True
        if node.is_Pow and node.exp.is_Integer and node.exp > 0:
            return True
        if isinstance(node, sympy.Sum | sympy.Product):
            _, first, last = node.limits[-1]
            if abs(self.evaluate_node(last - first)) < MAX_TERMS:  # each term has been checked
                return True
        partial_types = (sympy.Pow, sympy.Function, sympy.Derivative, *BINDER_TYPES)
        return not isinstance(node, partial_types) or is_defined_number(self.evaluate_node(node))

    def _is_continuous(self, node: sympy.Basic) -> bool:
        """Whether a function with a branch cut has no jump in the differentiated variables."""
        is_root = node.is_Pow and not node.exp.is_integer and node.base.free_symbols
        if not (is_root or type(node) in BRANCHED_FUNCTIONS):
            return True
        for variable in self.differentiated & node.free_symbols & self.point.keys():
            for direction in (1,) if variable.is_real else (1, sympy.I):
                step, center = CONTINUITY_STEP * direction, self.point[variable]
                left, right = (
                    self._bind_variables({variable: value}).evaluate_node(node).evalf(60)
                    for value in (center - step, center + step)
                )
                if not abs(left - right) <= CONTINUITY_TOLERANCE * (1 + abs(left)):
                    return False
        return True


def _sample_interval(lower: sympy.Expr, upper: sympy.Expr) -> list[sympy.Expr]:
    """One interior point of a range of integration, unless the range is empty."""
    if lower == upper:
        return []
    if not (lower.is_infinite or upper.is_infinite):
        return [lower + (upper - lower) * SAMPLE_FRACTION]
    origin, infinity = (upper, lower) if lower.is_infinite else (lower, upper)
    return [(0 if origin.is_infinite else origin) + sympy.sign(infinity) * SAMPLE_FRACTION]


def _list_indices(first: sympy.Expr, last: sympy.Expr) -> list[sympy.Expr]:
    """The indices of a sum or product, or the leading ones if there are more than MAX_TERMS."""
    if (last - first).is_extended_negative:  # SymPy's convention for a reversed range
        first, last = last + 1, first - 1
    count = last - first + 1
    offsets = range(count if count <= MAX_TERMS else LEADING_TERM_COUNT)
    if first.is_infinite:
        return [sympy.S(0 if last.is_infinite else last) - offset for offset in offsets]
    return [first + offset for offset in offsets]
