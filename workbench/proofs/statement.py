"""A claim in canonical form: exact numbers, one symbol per name, and normalized hypotheses."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import methodcaller

import numpy as np
import sympy
from sympy import Basic, Expr, Q
from sympy.assumptions import AppliedPredicate, Predicate
from sympy.concrete.expr_with_limits import ExprWithLimits
from sympy.core.facts import InconsistentAssumptions
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

from workbench.core.errors import InputError
from workbench.core.types import ExactReal
from workbench.proofs.sums import rewrite_as_traces
from workbench.proofs.trusted import find_bound_variables
from workbench.symbolic.parsing import parse_expression

type SideLike = Basic | sympy.MatrixBase | ExactReal | np.ndarray | list[SideLike]
type HypothesisLike = Basic | sympy.MatrixBase | bool | tuple[SideLike, SideLike]
type Hypotheses = HypothesisLike | Iterable[HypothesisLike] | Mapping[SideLike, SideLike] | None

MAX_SIZE = 300  # of a matrix whose size is a number

# The supported predicates, each with its test on an explicit matrix.
MATRIX_PREDICATES: Mapping[Predicate, Callable[[sympy.MatrixBase], bool | None]] = frozendict(
    {
        Q.invertible: lambda matrix: matrix.rank(simplify=True) == matrix.rows,
        Q.fullrank: lambda matrix: matrix.rank(simplify=True) == min(matrix.shape),
        Q.positive_definite: lambda matrix: matrix.is_positive_definite,
        Q.diagonal: lambda matrix: matrix.is_diagonal(),
        Q.upper_triangular: lambda matrix: matrix.is_upper,
        Q.lower_triangular: lambda matrix: matrix.is_lower,
        Q.real_elements: lambda matrix: all(entry.is_real for entry in matrix),
    }
)
_SYMMETRY_PREDICATES = (Q.symmetric, Q.positive_definite, Q.diagonal)
_SIGN_OPERATORS = frozendict(
    {
        Q.positive: ">",
        Q.negative: "<",
        Q.nonnegative: ">=",
        Q.nonpositive: "<=",
        Q.nonzero: "!=",
        Q.zero: "==",
    }
)


@dataclass(frozen=True)
class Statement:
    """lhs = rhs under `given`, which contains relations and `MATRIX_PREDICATES`."""

    lhs: Expr
    rhs: Expr
    given: tuple[Basic, ...] = ()

    @staticmethod
    def from_arguments(lhs: SideLike, rhs: SideLike | None, given: Hypotheses) -> Statement:
        """The canonical form of the arguments of `wb.verify`."""
        if rhs is None:
            lhs, rhs = _split_equation(lhs)
        hypotheses = tuple(
            part for hypothesis in _list_hypotheses(given) for part in _parse_hypothesis(hypothesis)
        )
        merged = _merge_symbols_by_name(
            _replace_idx(Statement(*_parse_sides(lhs, rhs), hypotheses))
        )
        nontrivial = (g for g in merged.given if not (isinstance(g, sympy.Eq) and g.lhs == g.rhs))
        return _avoid_variable_capture(Statement(merged.lhs, merged.rhs, tuple(nontrivial)))

    @property
    def expression_tree(self) -> sympy.Tuple:
        """Both sides and all hypotheses, as one SymPy tree."""
        return sympy.Tuple(self.lhs, self.rhs, *self.given)

    def map_sides(self, transform: Callable[[Expr], Expr]) -> Statement:
        """The statement with `transform` applied to each side of the claim and the hypotheses."""
        given = (
            g.func(*map(transform, g.args), evaluate=False)
            if isinstance(g, Relational)
            else g.function(transform(g.arguments[0]))
            for g in self.given
        )
        return Statement(transform(self.lhs), transform(self.rhs), tuple(given))

    def substitute_values(self, values: Mapping[Basic, Basic]) -> Statement:
        return self.map_sides(lambda e: e.xreplace(values)) if values else self


def is_matrix(expr: object) -> bool:
    return isinstance(expr, sympy.MatrixExpr | sympy.MatrixBase)


def has_matrices(expr: Basic) -> bool:
    return any(map(is_matrix, sympy.preorder_traversal(expr)))


def require_sizes(sizes: Iterable[Expr]) -> None:
    if any(size.is_Integer and not 0 < size <= MAX_SIZE for size in sizes):
        raise InputError(f"the size of a matrix must be from 1 to {MAX_SIZE}, or else a symbol")


def parse_side(value: SideLike) -> Expr:
    """Text, a number, an array or a SymPy expression, as a SymPy scalar or matrix."""
    if isinstance(value, str):
        return parse_expression(value)
    if isinstance(value, np.ndarray):
        return parse_side(value.tolist())
    if isinstance(value, list):
        rows = [[*map(parse_side, row if isinstance(row, list) else [row])] for row in value]
        if len(set(map(len, rows))) != 1 or any(is_matrix(entry) for row in rows for entry in row):
            raise InputError("a list must hold equal rows of scalars; for blocks use BlockMatrix")
        return sympy.ImmutableMatrix(rows)
    if isinstance(value, bool | sympy.logic.boolalg.BooleanAtom):
        raise InputError(
            f"Python or SymPy already evaluated the claim to {value}: pass lhs and rhs separately"
        )
    expr = _sympify_expression(value)
    if any(not symbol.is_commutative for symbol in expr.atoms(sympy.Symbol)):
        raise InputError("write symbols that do not commute as sympy.MatrixSymbol")
    expr = expr.replace(lambda e: isinstance(e, sympy.UnevaluatedExpr), lambda e: e.args[0])
    expr = expr.replace(_is_truncated_power, lambda e: e.rewrite(sympy.Piecewise))
    expr = expr.replace(lambda e: isinstance(e, sympy.Limit), _rename_limit_variable)
    return rewrite_as_traces(
        expr.replace(lambda e: isinstance(e, ExprWithLimits), _bind_variables_by_name)
    )


def _sympify_expression(value: SideLike) -> Expr:
    try:
        expr = sympy.sympify(
            value.as_expr() if isinstance(value, sympy.Poly) else value, strict=True
        )
    except sympy.SympifyError:
        expr = None
    if not isinstance(expr, Expr) or isinstance(expr, sympy.Lambda):
        raise InputError(f"a side of an identity is a SymPy scalar or matrix, not {value!r:.80}")
    return expr


def _split_equation(claim: SideLike) -> tuple[SideLike, SideLike]:
    return claim.args if isinstance(claim, sympy.Eq) else (claim, 0)


def _is_truncated_power(node: Basic) -> bool:
    """Whether `node` is a SingularityFunction other than a Dirac delta or its derivative."""
    return isinstance(node, sympy.SingularityFunction) and bool(node.args[2].is_nonnegative)


def _replace_idx(statement: Statement) -> Statement:
    """Each Idx replaced by its integer label, with the range of a free one as hypotheses."""
    indices = [*sympy.ordered(statement.expression_tree.atoms(sympy.Idx))]
    bounds = (
        sympy.Le(smaller, larger, evaluate=False)
        for index in indices
        if index.lower is not None and index in statement.expression_tree.free_symbols
        for smaller, larger in ((index.lower, index), (index, index.upper))
        if not (smaller.is_infinite or larger.is_infinite)
    )
    bounded = Statement(statement.lhs, statement.rhs, (*statement.given, *bounds))
    return bounded.substitute_values({index: index.label for index in indices})


def _rename_limit_variable(limit: sympy.Limit) -> sympy.Limit:
    """`limit` in a Dummy variable, because `subs` would replace a Symbol that a Limit binds."""
    body, variable, limit_point, direction = limit.args
    dummy = sympy.Dummy(variable.name, **variable.assumptions0)
    return sympy.Limit(body.xreplace({variable: dummy}), dummy, limit_point, direction)


def _bind_variables_by_name(node: ExprWithLimits) -> Expr:
    """An integral or sum whose variables also bind the other symbols of the same name."""
    variables = {variable.name: variable for variable in node.variables if not variable.is_Dummy}
    replacements = {
        s: variables[s.name]
        for s in node.function.free_symbols
        if type(s) is sympy.Symbol and s.name in variables
    }
    if set(replacements) - set(node.variables):
        return node.func(node.function.subs(replacements), *node.limits)
    return node


def _avoid_variable_capture(statement: Statement) -> Statement:
    """`statement` with a Dummy for each bound variable that is also free in an equation."""
    equations = [g for g in statement.given if isinstance(g, sympy.Eq) and not g.has(AppliedUndef)]
    conflicts = sympy.Tuple(*equations).free_symbols & find_bound_variables(
        statement.expression_tree
    )

    def rename_variables(node: ExprWithLimits) -> Expr:
        body = node.function
        for variable, *bounds in node.limits:
            new_variable = variable
            if variable in conflicts and bounds:
                new_variable = sympy.Dummy(variable.name, **variable.assumptions0)
            body = node.func(body.subs(variable, new_variable), (new_variable, *bounds))
        return body

    if not conflicts:
        return statement
    return statement.map_sides(
        lambda e: e.replace(lambda node: isinstance(node, ExprWithLimits), rename_variables)
    )


def _parse_sides(lhs: SideLike, rhs: SideLike) -> tuple[Expr, Expr]:
    for array in (v for v in (lhs, rhs) if isinstance(v, np.ndarray | sympy.MatrixBase)):
        require_sizes(map(sympy.S, np.shape(array)))  # first, because a large array converts slowly
    sides = parse_side(lhs), parse_side(rhs)
    shapes = sympy.Tuple(*(expr.shape for expr in sides if is_matrix(expr)))
    if len(set(shapes)) == 2 and not shapes.free_symbols:
        raise InputError(f"the shapes of the sides do not fit: {shapes[0]} and {shapes[1]}")
    if is_matrix(sides[0]) == is_matrix(sides[1]):
        return sides
    is_matrix_first = is_matrix(sides[0])
    matrix, scalar = sides if is_matrix_first else sides[::-1]
    if scalar.is_zero:
        sides = matrix, sympy.ZeroMatrix(*matrix.shape)
    elif matrix.shape == (1, 1):
        sides = sympy.Trace(matrix), scalar
    else:
        raise InputError(f"a matrix of shape {matrix.shape} cannot equal the scalar {scalar}")
    return sides if is_matrix_first else sides[::-1]


def _build_equation(lhs: SideLike, rhs: SideLike = 0) -> sympy.Eq:
    """lhs = rhs, unevaluated, where 0 may denote a zero matrix."""
    return sympy.Eq(*_parse_sides(lhs, rhs), evaluate=False)


def _list_hypotheses(given: Hypotheses) -> list[HypothesisLike]:
    if isinstance(given, Basic | bool | str) or not isinstance(given, Iterable):
        return [] if given is None else [given]
    return list(given.items() if isinstance(given, Mapping) else given)


def _parse_hypothesis(hypothesis: HypothesisLike) -> Iterator[Basic]:
    if isinstance(hypothesis, bool | sympy.logic.boolalg.BooleanAtom):
        if not hypothesis:
            raise InputError(
                "a hypothesis is False as it stands. Write a == b as Eq(a, b), and Eq(A, 0) for a"
                " matrix as Eq(A, ZeroMatrix(*A.shape)) or as the pair (A, 0)"
            )
    elif isinstance(hypothesis, sympy.And):
        for conjunct in hypothesis.args:
            yield from _parse_hypothesis(conjunct)
    elif isinstance(hypothesis, tuple) and len(hypothesis) == 2:
        yield _build_equation(*hypothesis)
    elif isinstance(hypothesis, sympy.Eq):
        yield _build_equation(*hypothesis.args)
    elif isinstance(hypothesis, Expr | sympy.MatrixBase):
        yield _build_equation(hypothesis)
    elif isinstance(hypothesis, Relational):
        yield hypothesis.func(*_parse_sides(*hypothesis.args), evaluate=False)
    elif isinstance(hypothesis, AppliedPredicate) and len(hypothesis.arguments) == 1:
        yield from _parse_predicate(hypothesis.function, hypothesis.arguments[0])
    else:
        raise InputError(
            f"a hypothesis is an equation, an inequality or a Q.…, not {hypothesis!r:.80}"
        )


def _parse_predicate(predicate: Predicate, argument: Expr) -> Iterator[Basic]:
    supported_predicates = (*MATRIX_PREDICATES, Q.symmetric, Q.orthogonal)
    square_predicates = (*_SYMMETRY_PREDICATES, Q.orthogonal, Q.invertible)
    if not is_matrix(argument) and predicate in _SIGN_OPERATORS:
        yield Relational(argument, 0, _SIGN_OPERATORS[predicate], evaluate=False)
    elif type(argument) is sympy.Symbol and predicate in (Q.real, Q.integer):
        # `_merge_symbols_by_name` transfers the assumption to `argument`.
        yield _build_equation(argument, sympy.Symbol(argument.name, **{str(predicate.name): True}))
    elif not is_matrix(argument) or predicate not in supported_predicates:
        raise InputError(f"{predicate(argument)} is not understood; write it as an equation")
    elif argument.rows != argument.cols and predicate in square_predicates:
        raise InputError(
            f"{predicate(argument)} needs a square matrix, not one of shape {argument.shape}"
        )
    elif predicate == Q.orthogonal:
        yield _build_equation(argument.T * argument, sympy.Identity(argument.rows))
    else:
        if predicate in _SYMMETRY_PREDICATES:
            yield _build_equation(argument.T, argument)
        if predicate in MATRIX_PREDICATES:
            yield predicate(argument)


def _merge_symbols_by_name(statement: Statement) -> Statement:
    """`statement` with one symbol or function per name, which has the union of the assumptions."""
    symbols_by_name = defaultdict(list)
    whole = statement.expression_tree
    sizes = {s for matrix in whole.atoms(sympy.MatrixSymbol) for s in matrix.atoms(sympy.Symbol)}
    for symbol in sympy.ordered(whole.free_symbols | sizes):
        if type(symbol) is sympy.Symbol:
            symbols_by_name[symbol.name].append(symbol)
    for name, symbols in symbols_by_name.items():
        if len(symbols) > 1:
            merged = _merge_assumptions(sympy.Symbol, name, [s._assumptions_orig for s in symbols])
            values = dict.fromkeys(symbols, merged)
            statement = statement.map_sides(partial(_replace_free_symbols, values=values))
    functions_by_name = defaultdict(set)
    for call in statement.expression_tree.atoms(AppliedUndef):
        functions_by_name[call.name].add(call.func)
    for name, functions in functions_by_name.items():
        if len(functions) > 1:
            merged = _merge_assumptions(sympy.Function, name, [f._kwargs for f in functions])
            for function in functions:
                statement = statement.map_sides(methodcaller("replace", function, merged))
    shapes: dict[str, tuple[Expr, Expr]] = {}
    for matrix in sympy.ordered(statement.expression_tree.atoms(sympy.MatrixSymbol)):
        if shapes.setdefault(matrix.name, matrix.shape) != matrix.shape:
            raise InputError(f"{matrix} has two shapes, {shapes[matrix.name]} and {matrix.shape}")
    return statement


def _merge_assumptions[T](
    constructor: Callable[..., T], name: str, assumptions: list[Mapping[str, bool]]
) -> T:
    facts = {fact for mapping in assumptions for fact in mapping.items()}
    with suppress(InconsistentAssumptions):
        if len(dict(facts)) == len(facts):
            sympy.Symbol(name, **dict(facts))  # validates, which `Function` does not
            return constructor(name, **dict(facts))
    raise InputError(f"two symbols are named {name}, and their assumptions contradict each other")


def _replace_free_symbols(expr: Expr, values: Mapping[sympy.Symbol, sympy.Symbol]) -> Expr:
    """As `xreplace`, but a variable of integration or summation keeps its own assumptions."""
    nodes = sympy.preorder_traversal(expr)
    if any(set(getattr(node, "bound_symbols", ())) & set(values) for node in nodes):
        return expr.subs(values)
    return expr.xreplace(values)
