"""Exact evaluation of matrix expressions at small matrices."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add, mul

import sympy
from flint import fmpq, fmpq_mat
from sympy.core.relational import Relational
from sympy.matrices.expressions import MatPow

from workbench.proofs.balls import is_defined_number, is_nonzero_number
from workbench.proofs.points import instantiate_expression, is_relation_satisfied
from workbench.proofs.statement import MATRIX_PREDICATES, has_matrices, is_matrix
from workbench.proofs.trusted import MAX_EXPONENT, get_own_variables
from workbench.proofs.zeros import is_zero
from workbench.symbolic.balls import UndefinedValueError

type ExactScalar = fmpq | sympy.Expr
type ExactMatrix = fmpq_mat | sympy.ImmutableMatrix
type ExactValue = fmpq_mat | sympy.Expr  # a matrix of either library, or a SymPy scalar


class ExactEvaluator:
    """Evaluates expressions at `point`, with caching. A singular inverse raises an error.

    A matrix is an `fmpq_mat` if all its entries are rational, and a SymPy matrix otherwise.
    """

    def __init__(self, point: Mapping[sympy.Basic, ExactValue]) -> None:
        self._point = {symbol: _convert_to_flint(value) for symbol, value in point.items()}
        self._cache = dict(self._point)
        self._scalar_values = {k: v for k, v in point.items() if not is_matrix(k)}

    def __call__(self, expr: sympy.Expr) -> ExactValue:
        if expr not in self._cache:
            is_power = isinstance(expr, sympy.Pow | MatPow)
            exponent = self.evaluate_scalar(expr.exp) if is_power else sympy.S.One
            if exponent.is_Rational and abs(exponent.p) > MAX_EXPONENT:
                raise UndefinedValueError(expr)
            compute = self._compute_matrix if is_matrix(expr) else self._compute_scalar
            self._cache[expr] = compute(expr)
        return self._cache[expr]

    def evaluate_scalar(self, expr: sympy.Expr) -> sympy.Expr:
        """The value of `expr`, which must be a scalar."""
        return self(expr)

    def evaluate_shape(self, expr: sympy.MatrixExpr) -> tuple[int, int]:
        row_count, column_count = (self.evaluate_scalar(sympy.S(size)) for size in expr.shape)
        return int(row_count), int(column_count)

    def evaluate_difference(self, lhs: sympy.Expr, rhs: sympy.Expr) -> list[ExactScalar]:
        """The entries of lhs − rhs."""
        if not is_matrix(lhs):
            return [self(lhs) - self(rhs)]
        left, right = _coerce_operands([self(lhs), self(rhs)])
        return list_entries(left - right)

    def are_different(self, lhs: sympy.Expr, rhs: sympy.Expr) -> bool:
        differences = self.evaluate_difference(lhs, rhs)
        return any(d != 0 if isinstance(d, fmpq) else is_nonzero_number(d) for d in differences)

    def is_defined(self, expr: sympy.Expr) -> bool:
        values = list_entries(self(expr)) if is_matrix(expr) else [self.evaluate_scalar(expr)]
        return all(isinstance(value, fmpq) or is_defined_number(value) for value in values)

    def satisfies_hypothesis(self, hypothesis: sympy.Basic) -> bool:
        """Whether `hypothesis` provably holds at the point."""
        if isinstance(hypothesis, sympy.Eq):
            differences = self.evaluate_difference(*hypothesis.args)
            return all(d == 0 if isinstance(d, fmpq) else is_zero(d) for d in differences)
        if isinstance(hypothesis, sympy.Ne):
            return self.are_different(*hypothesis.args)
        if isinstance(hypothesis, Relational):
            return is_relation_satisfied(
                hypothesis.func(*map(self, hypothesis.args), evaluate=False), {}
            )
        return bool(
            MATRIX_PREDICATES[hypothesis.function](to_sympy_value(self(hypothesis.arguments[0])))
        )

    def _compute_scalar(self, expr: sympy.Expr) -> sympy.Expr:
        if expr.is_Rational:
            return expr
        if isinstance(expr, sympy.Trace | sympy.Determinant):
            matrix = self(expr.arg)
            if isinstance(expr, sympy.Determinant):
                return to_sympy_scalar(matrix.det())
            size = self.evaluate_shape(expr.arg)[0]
            return to_sympy_scalar(sum(matrix[i, i] for i in range(size)))
        if expr.is_Add or expr.is_Mul or expr.is_Pow:
            value = expr.func(*map(self, expr.args))
            if value.has(sympy.nan, sympy.zoo):
                raise UndefinedValueError(expr)
            return value
        return instantiate_expression(self._substitute_matrices(expr), self._scalar_values)

    def _compute_matrix(self, expr: sympy.MatrixExpr) -> ExactMatrix:
        shape = row_count, column_count = self.evaluate_shape(expr)
        match expr:
            case sympy.Identity():
                return build_shifted_identity(*shape)
            case sympy.ZeroMatrix():
                return fmpq_mat(*shape)
            case sympy.OneMatrix():
                return fmpq_mat(*shape, [1] * (row_count * column_count))
            case sympy.Transpose():
                return self(expr.arg).transpose()
            case sympy.MatAdd():
                return reduce(add, _coerce_operands([*map(self, expr.args)]))
            case sympy.MatMul():
                return reduce(mul, _coerce_operands([*map(self, expr.args)]))
            case MatPow() if self.evaluate_scalar(expr.exp).is_Integer:
                base, exponent = self(expr.base), int(self.evaluate_scalar(expr.exp))
                return (_invert_matrix(base) if exponent < 0 else base) ** abs(exponent)
            case MatPow() if not _is_power_computable(self(expr.base), self(expr.exp)):
                raise UndefinedValueError(expr)
            case sympy.BlockMatrix():
                blocks = [[self(block).tolist() for block in row] for row in expr.blocks.tolist()]
                entries = [
                    entry
                    for block_row in blocks
                    for segments in zip(*block_row, strict=True)
                    for segment in segments
                    for entry in segment
                ]
                return _build_matrix(*shape, entries)
            case sympy.MatrixBase():
                return _build_matrix(*shape, [*map(self.evaluate_scalar, expr)])
        value = self._substitute_matrices(expr).xreplace(self._scalar_values).doit(deep=False)
        if not isinstance(value, sympy.MatrixBase):
            value = value.as_explicit().doit()
        if value.shape != shape or value.has(sympy.nan, sympy.zoo):
            raise UndefinedValueError(expr)
        return _build_matrix(*shape, list(value))

    def _substitute_matrices(self, expr: sympy.Basic) -> sympy.Basic:
        """`expr` with explicit matrices for the outermost matrices among its arguments."""
        if not has_matrices(expr) or not expr.args:
            return expr
        variables = get_own_variables(expr)  # bound by `expr`, so substituted later
        evaluator = ExactEvaluator(self._point | {v: v for v in variables}) if variables else self
        args = (
            to_sympy_value(evaluator(arg))
            if is_matrix(arg)
            else evaluator._substitute_matrices(arg)
            for arg in expr.args
        )
        return expr.func(*args)


def build_shifted_identity(row_count: int, column_count: int, row_offset: int = 0) -> fmpq_mat:
    """The matrix with ones on the diagonal that starts in row `row_offset`."""
    entries = [int(i == j + row_offset) for i in range(row_count) for j in range(column_count)]
    return fmpq_mat(row_count, column_count, entries)


def list_entries(matrix: ExactMatrix) -> list[ExactScalar]:
    return matrix.entries() if isinstance(matrix, fmpq_mat) else list(matrix)


def to_sympy_scalar(value: ExactScalar) -> sympy.Expr:
    return sympy.Rational(int(value.p), int(value.q)) if isinstance(value, fmpq) else value


def to_flint_rational(value: ExactScalar) -> fmpq:
    """`value` as a FLINT rational. Raises an ArithmeticError if it is not a rational number."""
    if not (isinstance(value, fmpq) or value.is_Rational):
        raise UndefinedValueError(value)
    return fmpq(value.p, value.q)


def to_sympy_value(value: ExactValue) -> sympy.Expr:
    """`value` as a SymPy scalar or explicit matrix."""
    if isinstance(value, fmpq_mat):
        entries = [*map(to_sympy_scalar, value.entries())]
        return sympy.ImmutableMatrix(value.nrows(), value.ncols(), entries)
    return value


def _convert_to_flint(value: sympy.Expr) -> ExactValue:
    if isinstance(value, sympy.MatrixBase):
        return _build_matrix(value.rows, value.cols, list(value))
    return value


def _invert_matrix(matrix: ExactMatrix) -> ExactMatrix:
    determinant = to_sympy_scalar(matrix.det())
    if determinant.is_number and not is_nonzero_number(determinant):
        raise UndefinedValueError(matrix)
    return matrix.inv() if isinstance(matrix, fmpq_mat) else matrix.adjugate() / determinant


def _is_power_computable(matrix: ExactMatrix, exponent: sympy.Expr) -> bool:
    """False if SymPy's power would hold for generic entries only, or its radicals take minutes."""
    if not isinstance(matrix, fmpq_mat):
        return bool(not matrix.free_symbols or matrix.is_diagonal())
    roots = matrix.charpoly().roots()
    is_fast = matrix.nrows() <= 2 or all(
        (to_sympy_scalar(root) ** exponent).is_Rational for root, _ in roots
    )
    return is_fast and sum(multiplicity for _, multiplicity in roots) == matrix.nrows()


def _build_matrix(row_count: int, column_count: int, entries: Sequence[ExactScalar]) -> ExactMatrix:
    if all(isinstance(entry, fmpq | sympy.Rational) for entry in entries):
        return fmpq_mat(row_count, column_count, [*map(to_flint_rational, entries)])
    return sympy.ImmutableMatrix(row_count, column_count, [*map(to_sympy_scalar, entries)])


def _coerce_operands(values: list[ExactValue]) -> list[ExactValue]:
    """`values` in FLINT's types if all are rational, and in SymPy's otherwise."""
    if all(isinstance(value, fmpq_mat | sympy.Rational) for value in values):
        return [v if isinstance(v, fmpq_mat) else to_flint_rational(v) for v in values]
    return [*map(to_sympy_value, values)]
