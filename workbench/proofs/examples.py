"""Small exact matrices that satisfy hypotheses: by linear algebra, or by rejection sampling."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from math import inf, lcm
from typing import NamedTuple

import sympy
from flint import fmpq, fmpq_mat
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

from workbench.proofs.instances import (
    ExactEvaluator,
    build_shifted_identity,
    to_flint_rational,
    to_sympy_scalar,
)
from workbench.proofs.points import (
    sample_exact_value,
    satisfies_assumptions,
    solve_for_random_coordinates,
)
from workbench.proofs.random_matrices import MatrixSampler
from workbench.proofs.statement import MAX_SIZE, Statement, has_matrices, is_matrix
from workbench.proofs.zeros import SYMPY_FAILURES, Point
from workbench.symbolic.balls import UndefinedValueError

MAX_UNKNOWNS = 150  # in one linear system
MAX_ATTEMPTS_PER_STAGE = 12

_LINEAR_NODE_TYPES = (
    *(sympy.Add, sympy.Transpose, sympy.Trace),
    *(sympy.BlockMatrix, sympy.MatrixBase, sympy.Eq, sympy.Tuple),
)


class _SamplingStage(NamedTuple):
    """Unknowns, with the hypotheses that depend only on them and on earlier stages."""

    unknowns: list[sympy.Expr]
    hypotheses: list[sympy.Basic]
    # For a stage without hypotheses: a later nonlinear stage may have no solution otherwise.
    needs_structure: bool


def list_matrix_sizes(expr: sympy.Basic) -> list[sympy.Expr]:
    """The distinct row and column counts of all matrices in `expr`."""
    matrices = filter(is_matrix, sympy.preorder_traversal(expr))
    return list(sympy.ordered({sympy.S(size) for matrix in matrices for size in matrix.shape}))


def generate_examples(statement: Statement) -> Iterator[Point | None]:
    """Infinitely many points that satisfy the hypotheses, with None for a failed attempt."""
    rng, whole = random.Random(0), statement.expression_tree
    matrix_sizes = list_matrix_sizes(whole)
    size_symbols = list(sympy.ordered(sympy.Tuple(*matrix_sizes).free_symbols))
    matrices = list(sympy.ordered(whole.atoms(sympy.MatrixSymbol)))
    scalars = [s for s in sympy.ordered(whole.free_symbols) if s not in (*size_symbols, *matrices)]
    exponent_symbols = {s for p in whole.atoms(sympy.MatPow) for s in p.exp.free_symbols}
    scalar_hypotheses = [g for g in statement.given if not has_matrices(g)]
    zeros = [g.lhs - g.rhs for g in scalar_hypotheses if isinstance(g, sympy.Eq)]
    matrix_hypotheses = [g for g in statement.given if g not in scalar_hypotheses]
    scalar_valued = [g for g in matrix_hypotheses if not is_matrix(g.args[-1])]
    unknowns = [*matrices, *(s for s in scalars if any(g.has(s) for g in scalar_valued))]
    for attempt in count():
        example = None
        with suppress(*SYMPY_FAILURES):
            point = _sample_sizes(size_symbols, matrix_sizes, rng, attempt)
            point |= {s: sample_exact_value(s, rng, attempt % 30) for s in scalars}
            point |= {s: sympy.S(rng.randint(0, 4)) for s in scalars if s in exponent_symbols}
            point = solve_for_random_coordinates(zeros, point, rng) | _sample_functions(whole, rng)
            if _has_valid_sizes(matrix_sizes, point) and _satisfies_all(point, scalar_hypotheses):
                sampler = MatrixSampler(rng, prefers_degenerate=attempt % 4 == 3)
                for stage in _plan_stages(unknowns, matrix_hypotheses, rng):
                    point |= _solve_stage(stage, point, sampler)
                meets_assumptions = all(
                    satisfies_assumptions(s, point[s]) for s in (*size_symbols, *scalars)
                )
                if meets_assumptions and _satisfies_all(point, statement.given):
                    example = point
        yield example


def _satisfies_all(point: Point, hypotheses: Sequence[sympy.Basic]) -> bool:
    return all(map(ExactEvaluator(point).satisfies_hypothesis, hypotheses))


def _sample_functions(expr: sympy.Basic, rng: random.Random) -> Point:
    """A positive quadratic for each unknown function."""
    functions = {}
    for call in sympy.ordered(expr.atoms(AppliedUndef)):
        variables = sympy.symbols(f"x:{len(call.args)}", real=True)
        terms = ((variable - rng.randint(-3, 3)) ** 2 for variable in variables)
        functions[call.func] = sympy.Lambda(variables, sympy.Add(rng.randint(1, 3), *terms))
    return functions


def _sample_sizes(
    symbols: list[sympy.Symbol], matrix_sizes: list[sympy.Expr], rng: random.Random, attempt: int
) -> Point:
    """Values of `symbols`: small at first, and mostly distinct to give rectangular matrices."""
    max_size, symbol_count = 3 + attempt // 4 % 4 if attempt % 16 < 15 else 13, len(symbols)
    for _ in range(50):
        candidates = range(2 if attempt < 3 else 1, max(max_size, symbol_count + 1) + 1)
        if attempt % 3 == 2:
            values = rng.choices(candidates, k=symbol_count)
        else:
            values = rng.sample(candidates, symbol_count)
        if attempt < 2:  # n > p > q first: most design matrices have more rows than columns
            values.sort(reverse=not attempt)
        if attempt % 5 in (2, 4) and symbol_count > 2:  # hypotheses often hold only if n = p + q
            sum_index, *summand_indices = rng.sample(range(symbol_count), 3)
            values = rng.choices((1, 2), k=symbol_count)
            values[0 if attempt % 2 else sum_index] = sum(values[k] for k in summand_indices)
        point = dict(zip(symbols, map(sympy.S, values), strict=True))
        if _has_valid_sizes(matrix_sizes, point):
            return point
        max_size += rng.random() < 0.1
    raise UndefinedValueError(matrix_sizes)


def _has_valid_sizes(matrix_sizes: list[sympy.Expr], point: Point) -> bool:
    values = (size.xreplace(point) for size in matrix_sizes)
    return all(value.is_Integer and 0 < value <= MAX_SIZE for value in values)


def _plan_stages(
    unknowns: list[sympy.Expr], given: list[sympy.Basic], rng: random.Random
) -> list[_SamplingStage]:
    """A random partition of `unknowns` into stages, linear where possible, built last to first."""
    unknowns, stages = rng.sample(unknowns, len(unknowns)), list[_SamplingStage]()
    while unknowns:
        group: list[sympy.Expr] = []
        for unknown in unknowns:
            is_linear = all(_bound_degree(g, frozenset([*group, unknown])) <= 1 for g in given)
            if is_linear and any(_bound_degree(g, frozenset([unknown])) for g in given):
                group.append(unknown)
                if rng.random() < 0.4:
                    break
        group = group or unknowns[:1]
        hypotheses = [g for g in given if _bound_degree(g, frozenset(group))]
        nonlinear = [
            g for s in stages for g in s.hypotheses if _bound_degree(g, frozenset(s.unknowns)) > 1
        ]
        needs_structure = any(g.has(*group) for g in nonlinear) and rng.random() < 0.8
        stages.append(_SamplingStage(group, hypotheses, needs_structure))
        unknowns = [u for u in unknowns if u not in group]
        given = [g for g in given if g not in hypotheses]
    return stages[::-1]


@lru_cache(maxsize=10_000)
def _bound_degree(expr: sympy.Basic, unknowns: frozenset[sympy.Expr]) -> float:
    """An upper bound on the degree of `expr` in the entries of `unknowns`."""
    if expr in unknowns:
        return 1
    degrees = [_bound_degree(arg, unknowns) for arg in expr.args]
    if isinstance(expr, sympy.Mul):
        return sum(degrees)
    if isinstance(expr, _LINEAR_NODE_TYPES) or not any(degrees):
        return max(degrees, default=0)
    return inf


def _solve_stage(stage: _SamplingStage, point: Point, sampler: MatrixSampler) -> Point:
    unknowns, hypotheses, needs_structure = stage
    evaluator = ExactEvaluator(point)
    shapes = {u: evaluator.evaluate_shape(u) if is_matrix(u) else (1, 1) for u in unknowns}
    matrices = [*filter(is_matrix, unknowns)]
    if not hypotheses:
        sample_matrix = sampler.sample_structured if needs_structure else sampler.sample_generic
        return {u: sample_matrix(*shapes[u]) for u in matrices}
    linear = [g for g in hypotheses if _bound_degree(g, frozenset(unknowns)) <= 1]
    is_small = sum(rows * columns for rows, columns in shapes.values()) <= MAX_UNKNOWNS
    solutions = _sample_solutions(shapes, linear, point, sampler) if linear and is_small else None
    for attempt in range(MAX_ATTEMPTS_PER_STAGE):
        with suppress(*SYMPY_FAILURES):
            values = next(solutions, None) if solutions and attempt % 3 == 0 else None
            if not values:
                if linear == hypotheses and is_small:
                    break
                values = {u: sampler.sample_structured(*shapes[u]) for u in matrices}
            if _satisfies_all(point | values, hypotheses):
                return values
    raise UndefinedValueError(unknowns)


def _sample_solutions(
    shapes: dict[sympy.Expr, tuple[int, int]],
    equations: Sequence[Relational],
    point: Point,
    sampler: MatrixSampler,
) -> Iterator[Point]:
    """Random solutions of `equations`, which are linear in the keys of `shapes`, if any exist."""
    size = sum(rows * columns for rows, columns in shapes.values())

    def unpack_vector(vector: Sequence[fmpq | int]) -> Point:
        entries = iter(vector)
        matrices = {
            u: fmpq_mat(r, c, [next(entries) for _ in range(r * c)]) for u, (r, c) in shapes.items()
        }
        return {u: m if is_matrix(u) else to_sympy_scalar(m[0, 0]) for u, m in matrices.items()}

    def compute_residual(vector: Sequence[fmpq | int]) -> list[fmpq]:
        evaluator = ExactEvaluator(point | unpack_vector(vector))
        return [
            to_flint_rational(d) for e in equations for d in evaluator.evaluate_difference(*e.args)
        ]

    offset = compute_residual([0] * size)
    columns = [
        [a - b for a, b in zip(compute_residual(unit_vector), offset, strict=True)]
        for unit_vector in build_shifted_identity(size, size).tolist()
    ]
    echelon, rank = fmpq_mat([*columns, offset]).transpose().rref()
    pivot_rows = {next(j for j, c in enumerate(row) if c): row for row in echelon.tolist()[:rank]}
    while size not in pivot_rows:
        free_values = {j: sampler.sample_entry() for j in range(size) if j not in pivot_rows}
        if not any(offset):  # the system is homogeneous, so scale to clear the denominators
            scale = lcm(*(int(c.q) for row in pivot_rows.values() for c in row))
            free_values = {j: v * (scale if scale < 100 else 1) for j, v in free_values.items()}
        pivot_values = {
            i: -row[size] - sum(row[j] * v for j, v in free_values.items())
            for i, row in pivot_rows.items()
        }
        yield unpack_vector([value for _, value in sorted((free_values | pivot_values).items())])
