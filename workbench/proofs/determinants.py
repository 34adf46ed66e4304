"""Identities between products of determinants, such as Sylvester's, Schur's and that of REML.

Vary one matrix U along a line from 0 or from I. By Jacobi's formula, d log|P| = tr(P⁻¹ dP), the
ratio of the sides is constant if an identity of traces holds. The claim then follows from its base
case at the origin, if every matrix that contains U is invertible there. No equation except symmetry
may constrain U: the sides are then rational functions of free entries, and agree wherever defined.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import sympy
from sympy import (
    BlockMatrix,
    Determinant,
    Expr,
    Identity,
    MatMul,
    MatPow,
    MatrixExpr,
    MatrixSymbol,
    Trace,
    ZeroMatrix,
)

from workbench.proofs.algebra import FreeAlgebra
from workbench.proofs.examples import list_matrix_sizes
from workbench.proofs.prover import (
    REALNESS_ASSUMPTION,
    RewritingProver,
    find_matrix_roots,
    iterate_invertible_matrices,
)
from workbench.proofs.statement import Statement, is_matrix
from workbench.proofs.trusted import BINDER_TYPES
from workbench.proofs.verdict import Verdict, format_line
from workbench.proofs.zeros import (
    SYMPY_FAILURES,
    find_denominators,
    get_nonzero_differences,
    is_zero_on_variety,
)


def prove_determinant_identity(statement: Statement) -> Verdict | None:
    """A proof of a scalar `statement` that contains determinants, or None if none is found."""
    if is_matrix(statement.lhs) or not statement.expression_tree.has(Determinant):
        return None
    if statement.expression_tree.has(*BINDER_TYPES, sympy.Derivative, sympy.Subs):
        return None  # they would capture the symbols of a definition, and may be discontinuous
    statement = _inline_definitions(statement)
    sides = sympy.Tuple(statement.lhs, statement.rhs)
    with suppress(*SYMPY_FAILURES):
        if _DeterminantConstraints(statement).is_zero(statement.lhs - statement.rhs):
            return Verdict("proved", steps=("the claim follows from |PQ| = |P||Q| and |P'| = |P|",))
    if sides.atoms(sympy.Function):  # the argument requires continuity
        return None
    free_matrices = sides.atoms(MatrixSymbol) - _find_constrained_symbols(statement)
    for starts_at_zero, matrix in product((True, False), sympy.ordered(free_matrices)):
        if starts_at_zero or matrix.is_square:
            origin = ZeroMatrix(*matrix.shape) if starts_at_zero else Identity(matrix.rows)
            with suppress(*SYMPY_FAILURES):
                if proof := _prove_by_homotopy(statement, matrix, origin):
                    return proof
    return None


def _prove_by_homotopy(
    statement: Statement, matrix: MatrixSymbol, origin: MatrixExpr
) -> Verdict | None:
    """A proof along the line from `origin` to `matrix`."""
    sides, given = sympy.Tuple(statement.lhs, statement.rhs), statement.given
    equations = tuple(g for g in given if isinstance(g, sympy.Eq))
    nonstrict = [g for g in given if isinstance(g, sympy.Le | sympy.Ge)]  # may force an equality
    invariant = tuple(g for g in given if not g.has(matrix) and g not in nonstrict)
    constraints = _DeterminantConstraints(replace(statement, given=invariant), matrix)
    for power in (p for p in sides.atoms(MatPow) if p.has(matrix)):
        constraints.require_nonzero(Determinant(_substitute_matrix(power.base, matrix, origin)))
    lhs, rhs = (constraints.evaluate_at_origin(side, matrix, origin) for side in sides)
    left, right = (_differentiate_logarithm(side, matrix, matrix - origin) for side in sides)
    constancy = Statement(left - right, sympy.S.Zero, equations)
    if not (constancy_proof := RewritingProver(constancy).find_proof()):
        return None
    base_case = Statement(lhs, rhs, invariant)
    base_proof = prove_determinant_identity(base_case) or RewritingProver(base_case).find_proof()
    if not base_proof:
        return None
    step = format_line(
        "so the ratio of the sides is the same for ", matrix, " = ", origin, " (Jacobi)"
    )
    assumptions = (REALNESS_ASSUMPTION,) * constraints.assumes_real
    return constancy_proof & Verdict("proved", "", assumptions, (step,)) & base_proof


class _DeterminantConstraints:
    """The scalars that the hypotheses make zero or nonzero.

    With a `varying_matrix`, also those that are nonzero for generic values of the other symbols.
    """

    def __init__(self, statement: Statement, varying_matrix: MatrixSymbol | None = None) -> None:
        self.algebra, whole, given = FreeAlgebra(), statement.expression_tree, statement.given
        equations = [g.args for g in given if isinstance(g, sympy.Eq)]
        square_equations = [e for e in equations if is_matrix(e[0]) and e[0].is_square]
        self.zeros = [Determinant(lhs) - Determinant(rhs) for lhs, rhs in square_equations]
        roots = (p for p in find_matrix_roots(whole) if p.exp.is_Rational)
        self.zeros += [Determinant(p) ** p.exp.q - Determinant(p.base) ** p.exp.p for p in roots]
        invertible = [p.base for p in whole.atoms(MatPow) if p.exp.is_negative]
        invertible += iterate_invertible_matrices(given)
        self.nonzeros = [
            *map(Determinant, invertible),
            *find_denominators(whole),
            *get_nonzero_differences(given),
        ]
        self.assumes_real = False
        if varying_matrix is not None:
            for symbol in whole.free_symbols - _find_constrained_symbols(statement):
                if symbol.is_square if is_matrix(symbol) else not symbol.is_integer:
                    self.nonzeros.append(Determinant(symbol) if is_matrix(symbol) else symbol)
            self.nonzeros = [scalar for scalar in self.nonzeros if not scalar.has(varying_matrix)]
        self.gram_determinants = [
            Determinant(m.T * m)
            for m in whole.atoms(MatrixSymbol)
            if sympy.Q.fullrank(m) in given
            and (
                (excess_rows := m.rows - m.cols).is_positive
                or excess_rows in list_matrix_sizes(whole)
            )
        ]

    def is_zero(
        self, scalar: Expr, zeros: Sequence[Expr] = (), nonzeros: Sequence[Expr] = ()
    ) -> bool:
        """Whether `scalar` is 0 under the constraints and the additional `zeros` and `nonzeros`."""
        groups = [scalar], [*self.zeros, *zeros], [*self.nonzeros, *nonzeros]
        normalize = self.algebra.normalize_scalar
        normalized = sympy.Tuple(*(sympy.Tuple(*map(normalize, group)) for group in groups))
        placeholders = {d: sympy.Dummy() for d in normalized.atoms(Determinant)}
        (scalar,), zeros, nonzeros = normalized.xreplace(placeholders)
        return is_zero_on_variety(scalar, zeros, nonzeros)

    def require_nonzero(self, scalar: Expr) -> None:
        """Raise NotImplementedError unless `scalar` is provably nonzero."""
        for factor in sympy.Mul.make_args(self.algebra.normalize_scalar(scalar)):
            base = factor.as_base_exp()[0]
            if not (base.is_zero is False or self.is_zero(sympy.S.One, [base])):
                if not self.is_zero(sympy.S.One, [base], self.gram_determinants):
                    raise NotImplementedError
                self.assumes_real = True  # X'X may be singular for a complex X of full rank

    def evaluate_at_origin(self, side: Expr, matrix: MatrixSymbol, origin: MatrixExpr) -> Expr:
        """`side` at `matrix` = `origin`. Each factor that contains `matrix` must be nonzero."""
        varying, factors = sympy.sift(
            sympy.Mul.make_args(side), lambda f: f.has(matrix), binary=True
        )
        for base, exponent in (factor.as_base_exp() for factor in varying):
            is_determinant = isinstance(base, Determinant)
            value = _substitute_matrix(base.arg if is_determinant else base, matrix, origin)
            value = Determinant(value) if is_determinant else value
            self.require_nonzero(value)
            factors.append(value**exponent)
        return sympy.Mul(*factors)


def _find_constrained_symbols(statement: Statement) -> set[Expr]:
    """The symbols under roots, and in equations other than the symmetry of a matrix symbol."""
    equations = (g for g in statement.given if isinstance(g, sympy.Eq))
    constraints = (
        g for g in equations if not any({*g.args} == {m, m.T} for m in g.atoms(MatrixSymbol))
    )
    return set(
        sympy.Tuple(*constraints, *find_matrix_roots(statement.expression_tree)).free_symbols
    )


def _inline_definitions(statement: Statement) -> Statement:
    """`statement` with each matrix that an equation defines, as V = R + ZZ' does, substituted."""
    for equation in (g for g in statement.given if isinstance(g, sympy.Eq)):
        for symbol, definition in equation.args, equation.args[::-1]:
            if isinstance(symbol, MatrixSymbol) and not definition.has(symbol):
                reduced = replace(
                    statement, given=tuple(g for g in statement.given if g != equation)
                )
                return _inline_definitions(reduced.substitute_values({symbol: definition}))
    return statement


def _substitute_matrix(expr: Expr, matrix: MatrixSymbol, value: MatrixExpr) -> Expr:
    """`expr` at `matrix` = `value`. Roots are masked, because SymPy simplifies √(B²) to B."""
    if isinstance(expr, BlockMatrix):
        rows = expr.blocks.tolist()
        return BlockMatrix([[_substitute_matrix(b, matrix, value) for b in row] for row in rows])
    masks = {
        root: MatrixSymbol(str(sympy.Dummy()), *root.shape) for root in find_matrix_roots(expr)
    }
    result = expr.xreplace(masks | {matrix: value}).doit()
    return result.xreplace({mask: root for root, mask in masks.items()})


def _differentiate_logarithm(expr: Expr, matrix: MatrixSymbol, direction: MatrixExpr) -> Expr:
    """The directional derivative of log(expr) with respect to `matrix`."""
    total = sympy.S.Zero
    for base, exponent in (f.as_base_exp() for f in sympy.Mul.make_args(expr) if f.has(matrix)):
        if not exponent.is_integer:
            raise NotImplementedError
        if isinstance(base, Determinant):
            differential = _compute_differential(base.arg, matrix, direction)
            total += exponent * Trace(MatMul(sympy.Inverse(base.arg), differential))
        else:
            total += exponent * _compute_differential(base, matrix, direction) / base
    return total


def _compute_differential(expr: Expr, matrix: MatrixSymbol, direction: MatrixExpr) -> Expr:
    """The directional derivative of `expr` with respect to `matrix`."""

    def differentiate_operand(operand: Expr) -> Expr:
        return _compute_differential(operand, matrix, direction)

    if not expr.has(matrix):
        return ZeroMatrix(*expr.shape) if is_matrix(expr) else sympy.S.Zero
    if expr == matrix:
        return direction
    if isinstance(expr, sympy.Add | sympy.Transpose | Trace):
        return expr.func(*map(differentiate_operand, expr.args))
    if isinstance(expr, sympy.Mul):
        terms = (
            expr.func(*expr.args[:index], differentiate_operand(factor), *expr.args[index + 1 :])
            for index, factor in enumerate(expr.args)
        )
        return (sympy.MatAdd if is_matrix(expr) else sympy.Add)(*terms)
    if isinstance(expr, MatPow) and expr.exp == -1:
        return MatMul(-1, expr, differentiate_operand(expr.base), expr)
    if isinstance(expr, BlockMatrix):
        return BlockMatrix([[*map(differentiate_operand, row)] for row in expr.blocks.tolist()])
    raise NotImplementedError
