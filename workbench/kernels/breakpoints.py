"""Integrals of a covariance that has breakpoints off the diagonal s = t.

`numeric.quadrature` splits only at the diagonal, so such a covariance must not be passed to it.
"""

from functools import lru_cache

import numpy as np
import sympy
from sympy.core.relational import Relational

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import Functional, WeightedIntegral
from workbench.core.inputs import Array
from workbench.kernels import weight_functions as weights
from workbench.kernels.functional_terms import FunctionalPart
from workbench.numeric.lag_quadrature import integrate_over_lags
from workbench.symbolic.evaluation import evaluate_expression
from workbench.symbolic.symbols import s, t, x

_LAG = sympy.Dummy("h", positive=True)
_STEP_FUNCTIONS = sympy.floor, sympy.ceiling, sympy.frac, sympy.Mod
_INVERSE_FUNCTIONS = sympy.asin, sympy.acos, sympy.atan
_GRID_SIZE = 48


@lru_cache(maxsize=256)
def find_breakpoint_nodes(branch: sympy.Expr) -> frozenset[sympy.Basic]:
    """Return the conditions and piecewise functions in `branch` that depend on both s and t."""
    nodes = branch.atoms(Relational, *_STEP_FUNCTIONS)
    nodes |= {
        f for f in branch.atoms(*_INVERSE_FUNCTIONS) if f.has(sympy.sin, sympy.cos, sympy.tan)
    }
    return frozenset(node for node in nodes if {s, t} <= node.free_symbols)


def integrate_piecewise_terms(
    branch: sympy.Expr, left: FunctionalPart, right: FunctionalPart, arithmetic: Arithmetic
) -> tuple[Array, sympy.Expr]:
    """Return the Gram block of the stationary piecewise terms, and the rest of the branch s ≤ t.

    `right` holds integrals. The rest has no breakpoints off the diagonal.
    """
    is_weighted = any(part.densities and part.weight != 1 for part in (left, right))
    lag_function, remainder = _split_terms(branch) if not is_weighted else (sympy.S.Zero, branch)
    remainder = _resolve_conditions(remainder, left, right)
    if lag_function == 0:
        return arithmetic.create_zeros(len(left.rows), len(right.rows)), remainder
    arithmetic.require_rounding("these integrals")
    parity = (-1) ** left.order
    kernel = weights.build_weight(parity * lag_function.diff(x, left.order), arithmetic)
    sites = left.densities or left.at
    return integrate_over_lags(kernel, parity, sites, right.get_densities(), arithmetic), remainder


def validate_breakpoints(branch: sympy.Expr, covariance: sympy.Expr, observed: Functional) -> None:
    """Reject unsupported integrals, whether or not they span a breakpoint of this `branch`.

    A parameter search skips the values that fail, so it would otherwise return a range that is
    longer than the data only because every shorter range was rejected.
    """
    integrals = [term for term in observed.terms if isinstance(term, WeightedIntegral)]
    if not (integrals and find_breakpoint_nodes(branch)):
        return
    lag_function, remainder = _split_terms(branch)
    is_weighted = any(term.weight is not None for term in integrals)
    if find_breakpoint_nodes(remainder) or (is_weighted and lag_function != 0):
        raise _create_breakpoint_error(covariance)


@lru_cache(maxsize=256)
def _split_terms(branch: sympy.Expr) -> tuple[sympy.Expr, sympy.Expr]:
    """Return the sum of the piecewise terms that depend only on x = t − s, and that of the rest."""
    # An equality, such as that of a nugget, holds on a set of measure zero.
    branch = branch.xreplace(
        {
            node: sympy.S(isinstance(node, sympy.Ne))
            for node in find_breakpoint_nodes(branch)
            if isinstance(node, sympy.Eq | sympy.Ne)
        }
    )
    stationary = remainder = sympy.S.Zero
    for term in sympy.Add.make_args(branch):
        lag_term = term.xreplace({t: s + _LAG})
        if lag_term.has(s):
            lag_term = lag_term.replace(lambda node: node.is_Add, sympy.expand)
        if find_breakpoint_nodes(term) and not lag_term.has(s):
            stationary += lag_term.xreplace({_LAG: x})
        else:
            remainder += term
    return stationary, remainder


def _resolve_conditions(
    branch: sympy.Expr, left: FunctionalPart, right: FunctionalPart
) -> sympy.Expr:
    """Replace each condition by its truth value, which must be constant over the functionals."""
    if not (nodes := find_breakpoint_nodes(branch)):
        return branch
    limits = np.concatenate([*(left.densities[:2] if left.densities else [left.at])])
    limits = np.concatenate([limits, *right.get_densities()[:2]]).astype(float)
    grid = limits.min() + np.ptp(limits) * np.sin(np.linspace(0, np.pi / 2, _GRID_SIZE)) ** 2
    points = dict(zip((s, t), grid[np.array(np.triu_indices(_GRID_SIZE))], strict=True))
    truth_values = {}
    for node in sorted(nodes, key=str):
        if isinstance(node, Relational):
            signs = np.sign(evaluate_expression(node.lhs - node.rhs, points))
            if isinstance(node, sympy.Eq | sympy.Ne) or np.ptp(signs) < 2:
                truth_values[node] = node.func(int(signs[abs(signs).argmax()]), 0)
                continue
        raise _create_breakpoint_error(node)
    return branch.xreplace(truth_values)


def _create_breakpoint_error(source: sympy.Basic) -> InputError:
    return InputError(
        f"the covariance has a breakpoint off the diagonal s = t, from {source}. Its integrals "
        "must have no weight or convolution kernel, and the term with the breakpoint must be a "
        "function of s - t alone"
    )
