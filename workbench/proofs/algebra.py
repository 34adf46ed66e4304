"""SymPy's matrix expressions as polynomials in letters, with the relations that define them.

An inverse is a letter g with gP = Pg = I. A block matrix is Σ EᵢAᵢⱼEⱼ', for letters Eᵢ that are the
block columns of an identity. A ⊗ B is (A ⊗ I)(I ⊗ B), with a letter for each letter of A ⊗ I and of
I ⊗ B. Any other matrix function is a letter with no relations.
"""

from collections.abc import Hashable
from functools import reduce
from itertools import accumulate, pairwise, product
from operator import add, matmul

import sympy
from sympy import Expr, MatrixExpr
from sympy.matrices.expressions import MatPow, MatrixSlice
from sympy.matrices.expressions.matexpr import MatrixElement

from workbench.core.errors import InputError
from workbench.proofs.certificate import (
    Shape,
    TraceSymbol,
    WordPolynomial,
    build_identity,
    transpose_word,
)
from workbench.proofs.statement import is_matrix

MAX_POWER = 64
ONE = sympy.S.One
_FIRST_CODE_POINT = 0x4E00  # the start of a long range of printable characters


class FreeAlgebra:
    """The letters allocated so far, and the `axioms`: polynomials that are 0."""

    def __init__(self) -> None:
        self.letters: dict[str, MatrixExpr] = {}
        self.axioms: list[WordPolynomial] = []
        self.inverse_letters: set[str] = set()
        self.abbreviations: set[str] = set()
        self.roots: list[tuple[MatrixExpr, WordPolynomial]] = []  # (radicand, root)
        self.is_real = True  # whether real symbols make every letter real
        self._polynomials: dict[Hashable, WordPolynomial] = {}
        self._partitions: dict[tuple[Expr, ...], list[WordPolynomial]] = {}
        self._determinants: dict[Hashable, sympy.Determinant] = {}
        self._kronecker_letters: tuple[set[str], set[str]] = set(), set()  # left and right of ⊗
        self._lifts: dict[tuple[int, Expr], dict[str, WordPolynomial]] = {}

    def to_polynomial(self, expr: Expr) -> WordPolynomial:
        """The expansion of a matrix expression. A scalar is treated as 1 × 1."""
        if not is_matrix(expr):
            return build_identity(ONE) * self.normalize_scalar(expr)
        if expr not in self._polynomials:
            self._polynomials[expr] = self._expand_matrix(expr)
        return self._polynomials[expr]

    def normalize_scalar(self, expr: Expr) -> Expr:
        """`expr` with its traces expanded and its determinants factored."""
        if isinstance(expr, sympy.Trace):
            if _is_kronecker_of_squares(expr.arg):
                return sympy.prod(
                    self.to_polynomial(factor).compute_trace() for factor in expr.arg.args
                )
            return self.to_polynomial(expr.arg).compute_trace()
        if isinstance(expr, sympy.Determinant):
            return self._factor_determinant(expr.arg)
        if isinstance(expr, MatrixElement) and all(k.is_Integer and k >= 0 for k in expr.indices):
            axes = zip(expr.parent.shape, expr.indices, strict=True)
            left, right = (self._get_selector(size, k, k + 1) for size, k in axes)
            return (left.T @ self.to_polynomial(expr.parent) @ right).compute_trace()
        has_scalar_args = all(isinstance(arg, Expr) and not is_matrix(arg) for arg in expr.args)
        if has_scalar_args and isinstance(expr, sympy.Add | sympy.Mul | sympy.Pow | sympy.Function):
            return expr.func(*map(self.normalize_scalar, expr.args))
        return expr

    def build_kronecker_axioms(self) -> list[WordPolynomial]:
        """Axioms that A ⊗ I and I ⊗ B commute, and satisfy the relations of A and of B."""
        letters = (sorted({*side, *map(transpose_word, side)}) for side in self._kronecker_letters)
        lift = self._lift_polynomial
        commutators = [
            lift(a, 0, b.shape[0]) @ lift(b, 1, a.shape[1])
            - lift(b, 1, a.shape[0]) @ lift(a, 0, b.shape[1])
            for a, b in (map(self._build_monomial, pair) for pair in product(*letters))
        ]
        return commutators + [lift(axiom, *key) for key in self._lifts for axiom in self.axioms]

    def get_shape(self, word: str) -> Shape:
        return sympy.expand(self.letters[word[0]].rows), sympy.expand(self.letters[word[-1]].cols)

    def to_expression(self, polynomial: WordPolynomial) -> MatrixExpr:
        """`polynomial` as a SymPy matrix expression, for display."""
        terms = []
        for word, c in polynomial.terms.items():
            factors = [self.letters[k] for k in word] or [sympy.Identity(polynomial.shape[0])]
            terms.append(sympy.MatMul(*[self.restore_traces(c)] * (c != 1), *factors))
        return sympy.MatAdd(*terms) if terms else sympy.ZeroMatrix(*polynomial.shape)

    def restore_traces(self, scalar: Expr) -> Expr:
        """`scalar` with each trace symbol replaced by a SymPy `Trace`, for display."""
        factors = {t: [self.letters[k] for k in t.name] for t in scalar.atoms(TraceSymbol)}
        return scalar.xreplace({t: sympy.Trace(sympy.MatMul(*f)) for t, f in factors.items()})

    def _expand_matrix(self, expr: MatrixExpr) -> WordPolynomial:
        row_count, column_count = shape = (sympy.expand(expr.rows), sympy.expand(expr.cols))
        match expr:
            case sympy.MatrixSymbol():
                return self._allocate_letter(expr)
            case sympy.Identity():
                return build_identity(row_count)
            case sympy.ZeroMatrix():
                return WordPolynomial(shape, {})
            case sympy.OneMatrix():
                return self._get_ones_vector(row_count) @ self._get_ones_vector(column_count).T
            case sympy.Transpose():
                return self.to_polynomial(expr.arg).T
            case sympy.Adjoint() if (conjugate := push_conjugate(expr.arg)) != sympy.Transpose(
                expr
            ):
                return self.to_polynomial(conjugate).T
            case sympy.MatAdd():
                return reduce(add, map(self.to_polynomial, expr.args))
            case sympy.MatMul():
                scalars = (self.normalize_scalar(arg) for arg in expr.args if not is_matrix(arg))
                matrices = map(self.to_polynomial, filter(is_matrix, expr.args))
                return reduce(matmul, matrices) * sympy.Mul(*scalars)
            case MatPow() if expr.exp.is_Rational:
                return self._expand_power(expr.base, expr.exp)
            case sympy.KroneckerProduct():
                return reduce(self._expand_kronecker, map(self.to_polynomial, expr.args))
            case sympy.BlockMatrix():
                blocks = expr.blocks.tolist()
                return self._expand_blocks(blocks, expr.rowblocksizes, expr.colblocksizes)
            case sympy.MatrixBase():
                return self._expand_blocks(expr.tolist(), [ONE] * row_count, [ONE] * column_count)
            case MatrixSlice() if expr.rowslice[2] == expr.colslice[2] == 1:
                left = self._get_selector(expr.parent.rows, *expr.rowslice[:2])
                right = self._get_selector(expr.parent.cols, *expr.colslice[:2])
                return left.T @ self.to_polynomial(expr.parent) @ right
        self.is_real = False
        return self._allocate_letter(expr)

    def _allocate_letter(self, expr: MatrixExpr) -> WordPolynomial:
        letter = chr(_FIRST_CODE_POINT + len(self.letters))
        self.letters |= {letter: expr, chr(ord(letter) + 1): sympy.Transpose(expr)}
        return self._build_monomial(letter)

    def _build_monomial(self, word: str) -> WordPolynomial:
        return WordPolynomial(self.get_shape(word), {word: ONE})

    def _expand_kronecker(self, left: WordPolynomial, right: WordPolynomial) -> WordPolynomial:
        for letters, factor in zip(self._kronecker_letters, (left, right), strict=True):
            letters.update(*factor.terms)
        lifted_left = self._lift_polynomial(left, 0, right.shape[0])
        return lifted_left @ self._lift_polynomial(right, 1, left.shape[1])

    def _lift_polynomial(self, matrix: WordPolynomial, side: int, size: Expr) -> WordPolynomial:
        """matrix ⊗ I for `side` 0, and I ⊗ matrix for `side` 1, where I is `size` × `size`."""
        if size == 1:
            return matrix
        lifted = self._lifts.setdefault((side, size), {})
        for letter in sorted({k for word in matrix.terms for k in word}):
            if letter not in lifted:
                factors = (self.letters[letter], sympy.Identity(size))[:: 1 - 2 * side]
                lifted[letter] = self._allocate_letter(sympy.KroneckerProduct(*factors))
                lifted[transpose_word(letter)] = lifted[letter].T
        row_count, column_count = (sympy.expand(extent * size) for extent in matrix.shape)
        terms = (
            reduce(matmul, map(lifted.__getitem__, word), build_identity(row_count)) * c
            for word, c in matrix.terms.items()
        )
        return reduce(add, terms, WordPolynomial((row_count, column_count), {}))

    def _expand_power(self, base: MatrixExpr, exponent: sympy.Rational) -> WordPolynomial:
        if max(abs(exponent.p), exponent.q) > MAX_POWER:
            raise InputError(f"the exponent of a matrix may be {MAX_POWER} at most, not {exponent}")
        factor = self.to_polynomial(base)
        identity = build_identity(factor.shape[0])
        factor + identity  # raises ShapeError unless `factor` is square
        if exponent.q > 1 and exponent.p == 1:
            return self._get_root(base, factor, exponent.q)
        if exponent.q > 1:
            return self._expand_power(MatPow(base, ONE / exponent.q), sympy.S(exponent.p))
        if exponent < 0:
            factor = self._get_inverse(base, factor)
        return reduce(matmul, [factor] * abs(exponent.p), identity)

    def _get_root(self, base: MatrixExpr, matrix: WordPolynomial, degree: int) -> WordPolynomial:
        if (transpose_key := (degree, _get_cache_key(matrix.T))) in self._polynomials:
            return self._polynomials[transpose_key].T
        key = degree, _get_cache_key(matrix)
        if key not in self._polynomials:
            self.is_real = False
            root = self._polynomials[key] = self._allocate_letter(MatPow(base, ONE / degree))
            self.axioms.append(reduce(matmul, [root] * degree) - matrix)
            self.roots.append((base, root))
        return self._polynomials[key]

    def _get_inverse(self, base: MatrixExpr, matrix: WordPolynomial) -> WordPolynomial:
        if (transpose_key := ("inverse", _get_cache_key(matrix.T))) in self._polynomials:
            return self._polynomials[transpose_key].T
        key = "inverse", _get_cache_key(matrix)
        if key not in self._polynomials:
            if len(matrix.terms) > 1:  # a letter for the sum may shorten the search
                abbreviation = self._allocate_letter(base)
                self.abbreviations |= set(abbreviation.terms)
                self.axioms.append(abbreviation - matrix)
                matrix = abbreviation
            inverse = self._polynomials[key] = self._allocate_letter(sympy.Inverse(base))
            self.inverse_letters |= set(inverse.terms)
            identity = build_identity(matrix.shape[0])
            self.axioms += [inverse @ matrix - identity, matrix @ inverse - identity]
        return self._polynomials[key]

    def _get_ones_vector(self, size: Expr) -> WordPolynomial:
        key = "ones", size
        if size != 1 and key not in self._polynomials:
            ones = self._polynomials[key] = self._allocate_letter(sympy.OneMatrix(size, 1))
            self.axioms.append(ones.T @ ones - build_identity(ONE) * size)
        return self._polynomials.get(key, build_identity(ONE))

    def _expand_blocks(
        self, blocks: list[list[Expr]], row_sizes: list[Expr], column_sizes: list[Expr]
    ) -> WordPolynomial:
        terms = (
            left @ self.to_polynomial(block) @ right.T
            for row, left in zip(blocks, self._partition_identity(row_sizes), strict=True)
            for block, right in zip(row, self._partition_identity(column_sizes), strict=True)
        )
        return reduce(add, terms)

    def _get_selector(self, size: Expr, start: Expr, stop: Expr) -> WordPolynomial:
        """The columns `start` to `stop` of the identity matrix of `size`."""
        before, after = [start] * (start != 0), [size - stop] * (size != stop)
        return self._partition_identity([*before, stop - start, *after])[len(before)]

    def _partition_identity(self, block_sizes: list[Expr]) -> list[WordPolynomial]:
        """The block columns of an identity matrix."""
        key = tuple(map(sympy.expand, block_sizes))
        size = sympy.Add(*key)
        if len(key) == 1:
            return [build_identity(size)]
        if key not in self._partitions:
            columns = [
                self._allocate_letter(MatrixSlice(sympy.Identity(size), (0, size), bounds))
                for bounds in pairwise([0, *accumulate(key)])
            ]
            for index, column in enumerate(columns):
                self.axioms.append(column.T @ column - build_identity(key[index]))
                self.axioms += [column.T @ other for other in columns[:index]]
            projections = (column @ column.T for column in columns)
            self.axioms.append(reduce(add, projections) - build_identity(size))
            self._partitions[key] = columns
        return self._partitions[key]

    def _factor_determinant(self, expr: MatrixExpr) -> Expr:
        matrix = self.to_polynomial(expr)
        if matrix.shape == (1, 1):
            return matrix.compute_trace()
        if matrix.terms.keys() <= {""}:
            return matrix.terms.get("", sympy.S.Zero) ** expr.rows
        if isinstance(expr, MatPow) and expr.exp.is_Integer:
            return self._factor_determinant(expr.base) ** expr.exp
        if _is_kronecker_of_squares(expr):
            powers = (self._factor_determinant(f) ** (expr.rows / f.rows) for f in expr.args)
            return sympy.prod(powers)
        if isinstance(expr, sympy.BlockMatrix) and _is_block_triangular(expr):
            return sympy.prod(map(self._factor_determinant, expr.blocks.diagonal()))
        if isinstance(expr, sympy.MatMul):
            scalar, factors = expr.as_coeff_matrices()
            if all(factor.rows == factor.cols for factor in factors):
                scale = self.normalize_scalar(scalar) ** expr.rows
                return scale * sympy.prod(map(self._factor_determinant, factors))
        key = frozenset([_get_cache_key(matrix), _get_cache_key(matrix.T)])
        return self._determinants.setdefault(key, sympy.Determinant(expr))


def push_conjugate(expr: Expr) -> Expr:
    """The complex conjugate of `expr`, distributed down to the symbols."""
    if not is_matrix(expr):
        return sympy.conjugate(expr)
    if isinstance(expr, sympy.Identity | sympy.ZeroMatrix | sympy.OneMatrix):
        return expr
    if isinstance(expr, sympy.Adjoint):
        return sympy.Transpose(expr.arg)
    is_integer_power = isinstance(expr, MatPow) and expr.exp.is_Integer
    if is_integer_power or isinstance(expr, sympy.MatAdd | sympy.MatMul | sympy.Transpose):
        return expr.func(*map(push_conjugate, expr.args))
    return sympy.Transpose(sympy.Adjoint(expr))


def _is_kronecker_of_squares(expr: MatrixExpr) -> bool:
    return isinstance(expr, sympy.KroneckerProduct) and all(f.rows == f.cols for f in expr.args)


def _is_block_triangular(matrix: sympy.BlockMatrix) -> bool:
    blocks = matrix.blocks
    lower_indices = [(i, j) for i in range(blocks.rows) for j in range(i)]
    return bool(matrix.is_structurally_symmetric) and any(
        all(blocks[index[::order]].is_ZeroMatrix for index in lower_indices) for order in (1, -1)
    )


def _get_cache_key(matrix: WordPolynomial) -> Hashable:
    return matrix.shape, frozenset((w, sympy.expand(c)) for w, c in matrix.terms.items())
