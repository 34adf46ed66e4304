"""The stationarity equations of a quadratic criterion, and direct solvers for them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import sympy
from flint import fmpq_mat
from numpy.typing import ArrayLike

from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers, to_float64
from workbench.proofs.algebra import FreeAlgebra
from workbench.proofs.certificate import TraceSymbol, WordPolynomial, transpose_word
from workbench.proofs.instances import ExactEvaluator, to_flint_rational, to_sympy_value
from workbench.proofs.scalars import DEFAULT_TIMEOUT_SECONDS
from workbench.proofs.statement import Statement, is_matrix, parse_side
from workbench.proofs.verdict import Verdict, conjoin_verdicts, format_latex_block, format_line
from workbench.proofs.verify import verify
from workbench.symbolic.parsing import FormulaLike, convert_to_expression
from workbench.symbolic.realness import get_untyped_symbols, require_real

type KnownValue = ArrayLike | FormulaLike

MAX_RELATIVE_RESIDUAL = 1e-6  # of a float64 solution of singular equations


@dataclass(frozen=True, repr=False)
class NormalEquations:
    """The system matrix · (stacked unknowns) = rhs: half the gradient of a criterion, set to 0.

    Attributes
    ----------
    unknowns : tuple of sympy.MatrixSymbol
    matrix, rhs : sympy.BlockMatrix
        One block row for each unknown.
    given : tuple
        The hypotheses under which the equations were simplified.
    """

    unknowns: tuple[sympy.MatrixSymbol, ...]
    matrix: sympy.BlockMatrix
    rhs: sympy.BlockMatrix
    given: tuple[sympy.Basic, ...]

    @property
    def equations(self) -> tuple[sympy.Eq, ...]:
        """One equation for each unknown."""
        rows = zip(self.matrix.blocks.tolist(), self.rhs.blocks, strict=True)
        return tuple(
            sympy.Eq(
                sympy.MatAdd(*map(sympy.MatMul, row, self.unknowns, strict=True)).doit(),
                right,
                evaluate=False,
            )
            for row, right in rows
        )

    def verify(
        self,
        solution: Mapping[sympy.MatrixSymbol | str, sympy.MatrixExpr],
        given: Iterable[sympy.Basic] = (),
        seconds: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> Verdict:
        """Prove that formulas for the unknowns solve the equations.

        Parameters
        ----------
        solution : mapping
            A formula for each unknown. Formulas may refer to other unknowns, without cycles.
        given : iterable, optional
            Additional hypotheses, as for `wb.verify`.
        seconds : float, optional
            The timeout of the proof of each equation.

        Returns
        -------
        Verdict
        """
        formulas = {str(unknown): parse_side(formula) for unknown, formula in solution.items()}
        if set(formulas) != {unknown.name for unknown in self.unknowns}:
            raise InputError(f"give a formula for each of {self.unknowns}, and for nothing else")
        values = {unknown: formulas[unknown.name] for unknown in self.unknowns}
        for _ in self.unknowns:
            values = {unknown: value.xreplace(values) for unknown, value in values.items()}
        for unknown, value in values.items():
            if value.has(*self.unknowns) or getattr(value, "shape", None) != unknown.shape:
                raise InputError(f"the formula for {unknown} is circular or of the wrong shape")
        scalars = get_untyped_symbols(sympy.Tuple(self.matrix, self.rhs))
        given = [*self.given, *given, *map(sympy.Q.real, scalars)]
        return conjoin_verdicts(
            verify(e.lhs.xreplace(values), e.rhs, given, seconds) for e in self.equations
        )

    def lambdify(self) -> Callable[..., tuple[Array, ...]]:
        """Build a float64 solver of the equations.

        Returns
        -------
        callable
            Takes each known by name, and returns one array for each unknown. For singular
            equations it returns the minimum-norm solution, or raises InputError if none exists.
        """

        def solve_in_float64(**knowns: KnownValue) -> tuple[Array, ...]:
            arrays, sizes = self._bind_knowns(knowns)
            # lambdify writes symbol names into source code, so the caller's names are replaced.
            symbols = [
                sympy.MatrixSymbol(f"x{i}", *a.shape) if a.ndim else sympy.Symbol(f"x{i}")
                for i, a in enumerate(arrays.values())
            ]
            names = dict(zip(arrays, symbols, strict=True)) | sizes
            blocks = [m.xreplace(names).blocks.tolist() for m in (self.matrix, self.rhs)]
            evaluate_blocks = sympy.lambdify(symbols, blocks, "numpy")
            try:
                with np.errstate(all="ignore"):
                    values = evaluate_blocks(*(to_float64(a, str(k)) for k, a in arrays.items()))
            except np.linalg.LinAlgError:
                raise InputError("a matrix that the criterion inverts is singular") from None
            matrix, rhs = map(np.block, values)
            if not (np.isfinite(matrix).all() and np.isfinite(rhs).all()):
                raise InputError("the equations are not real and finite at the given values")
            return self._split_solution(_solve_minimum_norm(matrix, rhs[:, 0]), sizes)

        return solve_in_float64

    def solve(self, **knowns: KnownValue) -> tuple[Array, ...]:
        """Solve the equations in exact rational arithmetic.

        Parameters
        ----------
        **knowns : array_like or number
            The value of each known matrix and scalar. A float is read as its exact binary value.

        Returns
        -------
        tuple of ndarray
            One array of rationals for each unknown. Free variables of a singular system are 0.
        """
        arrays, sizes = self._bind_knowns(knowns)
        to_rationals = np.frompyfunc(
            lambda value: to_flint_rational(convert_to_expression(value)), 1, 1
        )
        try:
            point = {
                k: fmpq_mat(to_rationals(a).tolist())
                if is_matrix(k)
                else convert_to_expression(a[()])
                for k, a in arrays.items()
            }
            instance = ExactEvaluator(point | sizes)
            rows = zip(instance(self.matrix).tolist(), instance(self.rhs).tolist(), strict=True)
            echelon, rank = fmpq_mat([[*map(to_flint_rational, a + b)] for a, b in rows]).rref()
        except ArithmeticError as error:
            raise InputError(f"{error} has no rational value, or no inverse") from None
        solution = np.full(echelon.ncols() - 1, sympy.S.Zero)
        for row in to_sympy_value(echelon).tolist()[:rank]:
            if (pivot := row.index(1)) == len(solution):
                raise InputError("the criterion has no stationary point")
            solution[pivot] = row[-1]
        return self._split_solution(solution, sizes)

    def _bind_knowns(
        self, knowns: Mapping[str, KnownValue]
    ) -> tuple[dict[sympy.Expr, Array], dict[sympy.Symbol, sympy.Expr]]:
        """The arrays by symbol, and the sizes that their shapes fix."""
        system = sympy.Tuple(self.matrix, self.rhs)
        matrices = list(sympy.ordered(system.atoms(sympy.MatrixSymbol)))
        size_symbols = sympy.Tuple(*(size for m in matrices for size in m.shape)).free_symbols
        symbols = [*matrices, *sympy.ordered(system.atoms(sympy.Symbol) - size_symbols)]
        if set(knowns) != {symbol.name for symbol in symbols}:
            raise InputError(f"give a value to each of {symbols}, and to nothing else")
        arrays = {symbol: parse_numbers(knowns[symbol.name], symbol.name) for symbol in symbols}
        arrays |= {m: arrays[m].reshape(-1, 1) for m in matrices if arrays[m].ndim < 2}
        for symbol, array in arrays.items():
            if (
                array.ndim != 2 * is_matrix(symbol)
                or not np.isfinite(to_float64(array, symbol.name)).all()
            ):
                raise InputError(
                    f"{symbol} must be a finite {'matrix' if is_matrix(symbol) else 'number'}"
                )
        shape_differences = [
            a - b for m in matrices for a, b in zip(m.shape, arrays[m].shape, strict=True)
        ]
        size_solutions = (
            sympy.solve(shape_differences, size_symbols, dict=True)
            if size_symbols
            else [{}] * (not any(shape_differences))
        )
        if not size_solutions:
            shapes = ", ".join(f"{m} is {arrays[m].shape} for {m.shape}" for m in matrices)
            raise InputError(f"the shapes do not fit: {shapes}")
        return arrays, size_solutions[0]

    def _split_solution(
        self, solution: Array, sizes: Mapping[sympy.Symbol, sympy.Expr]
    ) -> tuple[Array, ...]:
        ends = accumulate(int(unknown.rows.xreplace(sizes)) for unknown in self.unknowns[:-1])
        return tuple(np.split(solution, list(ends)))

    def __repr__(self) -> str:
        return "\n".join(map(format_line, self.equations))

    def _repr_latex_(self) -> str:
        return format_latex_block([*map(format_line, self.equations)])


def normal_equations(
    criterion: sympy.Expr,
    unknowns: sympy.MatrixSymbol | Sequence[sympy.MatrixSymbol],
    given: Iterable[sympy.Basic] = (),
) -> NormalEquations:
    """Derive the equations ½ ∂criterion/∂u = 0 for each unknown vector u.

    Parameters
    ----------
    criterion : sympy.Expr
        A 1 × 1 matrix expression or a trace, at most quadratic in the unknowns.
    unknowns : sympy.MatrixSymbol, or a list of them
        Distinct column vectors of the criterion.
    given : iterable, optional
        Hypotheses, as for `wb.verify`. Symmetries among them simplify the equations.

    Returns
    -------
    NormalEquations

    Raises
    ------
    InputError
        If the criterion is not a real sum of forms u'Av and b'u in the unknowns.
    """
    statement = Statement.from_arguments(criterion, 0, given)
    criterion = statement.lhs
    require_real(criterion, "the criterion")
    matrices_by_name = {matrix.name: matrix for matrix in criterion.atoms(sympy.MatrixSymbol)}
    names = [*map(str, unknowns if isinstance(unknowns, list | tuple) else [unknowns])]
    if (
        not names
        or len(set(names)) < len(names)
        or any(n not in matrices_by_name or matrices_by_name[n].cols != 1 for n in names)
    ):
        raise InputError(
            f"the unknowns must be distinct column vectors of the criterion, not {names}"
        )
    if is_matrix(criterion) and criterion.shape != (1, 1):
        raise InputError(f"a criterion is 1 × 1, not of shape {criterion.shape}")
    unknowns, algebra = tuple(matrices_by_name[name] for name in names), FreeAlgebra()
    letters = [next(iter(algebra.to_polynomial(unknown).terms)) for unknown in unknowns]
    try:
        total = algebra.to_polynomial(criterion).compute_trace().expand()
    except sympy.ShapeError as error:
        raise InputError(f"the shapes of the matrices do not fit: {error}") from None
    terms = _collect_trace_words(total, letters, algebra)
    symmetric = {}
    for letter in list(algebra.letters)[::2]:
        matrix = algebra.letters[letter]
        is_used = any({letter, transpose_word(letter)} & set(word) for word in terms)
        if (
            is_used
            and statement.given
            and matrix.rows == matrix.cols
            and verify(matrix.T, matrix, statement.given, 2)
        ):
            symmetric[ord(transpose_word(letter))] = letter

    def build_half_block(
        shape: tuple[sympy.Expr, sympy.Expr], words: Iterable[tuple[str, sympy.Expr]]
    ) -> sympy.MatrixExpr:
        simplified = ((word.translate(symmetric), c / 2) for word, c in words)
        return algebra.to_expression(
            WordPolynomial.from_terms(tuple(map(sympy.expand, shape)), simplified)
        ).doit()

    matrix, rhs = [], []
    for unknown, letter in zip(unknowns, letters, strict=True):
        gradient = _compute_gradient(terms, letter)
        linear_terms = (
            [(w[:-1], c) for w, c in gradient if w.endswith(other)] for other in letters
        )
        matrix.append(
            [
                build_half_block((unknown.rows, u.rows), s)
                for u, s in zip(unknowns, linear_terms, strict=True)
            ]
        )
        constant = [(w, -c) for w, c in gradient if not w.endswith(tuple(letters))]
        if any(_count_unknowns(word, letters) for word, _ in constant):
            raise InputError("write each square as u'Au, with the unknowns at its two ends")
        rhs.append([build_half_block(unknown.shape, constant)])
    return NormalEquations(
        unknowns, sympy.BlockMatrix(matrix), sympy.BlockMatrix(rhs), statement.given
    )


def _solve_minimum_norm(matrix: Array, rhs: Array) -> Array:
    """The minimum-norm solution of a symmetric system, with its rank found after equilibration."""
    diagonal = abs(matrix.diagonal())
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    scaled_matrix, scaled_rhs = scale[:, None] * matrix * scale, scale * rhs
    left, singular_values, right = np.linalg.svd(scaled_matrix)
    rank = np.count_nonzero(singular_values > singular_values[0] * len(rhs) * np.finfo(float).eps)
    components = left.T @ scaled_rhs
    if np.linalg.norm(components[rank:]) > MAX_RELATIVE_RESIDUAL * np.linalg.norm(scaled_rhs):
        raise InputError("the criterion has no stationary point in float64: try the exact solve()")
    solution = scale * (right[:rank].T @ (components[:rank] / singular_values[:rank]))
    null_basis = np.linalg.qr(scale[:, None] * right[rank:].T).Q
    return solution - null_basis @ (null_basis.T @ solution)


def _collect_trace_words(
    total: sympy.Expr, letters: Sequence[str], algebra: FreeAlgebra
) -> dict[str, sympy.Expr]:
    """The part of the criterion that contains unknowns, as Σ coefficient·tr(word)."""
    unknowns = [algebra.letters[letter] for letter in letters]
    traces = [
        trace
        for trace in sympy.ordered(total.atoms(TraceSymbol))
        if _count_unknowns(trace.name, letters)
    ]
    terms = {trace.name: total.diff(trace) for trace in traces}
    other_matrices = [m for k, m in algebra.letters.items() if not _count_unknowns(k, letters)]
    if sympy.Tuple(total, *other_matrices).has(*unknowns) or any(
        c.has(*traces) or _count_unknowns(word, letters) > 2 for word, c in terms.items()
    ):
        raise InputError("the criterion must be a sum of forms u'Av and b'u in the unknowns")
    return terms


def _compute_gradient(terms: Mapping[str, sympy.Expr], letter: str) -> list[tuple[str, sympy.Expr]]:
    """The gradient of tr(u'w) in u is w, so collect each word's rotations that start with u'."""
    return [
        (word[i + 1 :] + word[:i], c)
        for original, c in terms.items()
        for word in (original, transpose_word(original))
        for i in range(len(word))
        if word[i] == transpose_word(letter)
    ]


def _count_unknowns(word: str, letters: Sequence[str]) -> int:
    return sum(word.count(letter) + word.count(transpose_word(letter)) for letter in letters)
