"""The differential operator with a given null space."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from workbench.core.errors import InputError
from workbench.spaces.derivation import Formulas, run_derivation
from workbench.symbolic.expansions import build_expansion
from workbench.symbolic.operators import MAX_ORDER, Operator
from workbench.symbolic.parsing import FormulaLike
from workbench.symbolic.rational_field import AtomField
from workbench.symbolic.rational_functions import invert_matrix
from workbench.symbolic.real_form import convert_to_real_formula
from workbench.symbolic.realness import read_formula
from workbench.symbolic.symbols import s, t, x


def annihilator(*functions: FormulaLike | Sequence[FormulaLike]) -> Operator:
    """Find the monic operator L = D^m + … whose null space is spanned by m functions.

    The lower coefficients solve the linear system Lf = 0, whose matrix is the Wronskian matrix.

    Parameters
    ----------
    *functions : str, number or sympy.Expr
        From 1 to `MAX_ORDER` linearly independent formulas in x, or one list of them.

    Returns
    -------
    Operator

    Raises
    ------
    InputError
        If the functions are linearly dependent, or the derivation times out.
    """
    if len(functions) == 1 and isinstance(functions[0], list | tuple):
        functions = tuple(functions[0])
    if not 0 < len(functions) <= MAX_ORDER:
        raise InputError(f"give from 1 to {MAX_ORDER} functions, not {len(functions)}")
    basis = tuple(read_formula(f, "a null function") for f in functions)
    if any(f.has(s, t) for f in basis):
        raise InputError("s and t are the arguments of kernels: write the functions in x")
    return run_derivation(lambda: _solve_wronskian_system(basis))


def _solve_wronskian_system(basis: Formulas) -> Operator:
    """Solve Lf = 0, for each f in `basis`, for the lower coefficients of L."""
    field = AtomField()
    rows = [
        [
            d.to_rational_function()
            for d in build_expansion(field, f).compute_derivatives(x, len(basis) + 1)
        ]
        for f in basis
    ]
    try:
        weights = invert_matrix([row[:-1] for row in rows])
    except ZeroDivisionError:
        raise InputError("the functions are not linearly independent") from None
    lower = (reduce(add, (w * row[-1] for w, row in zip(k, rows, strict=True))) for k in weights)
    return Operator([*(convert_to_real_formula(-c) for c in lower), 1], solutions=basis)
