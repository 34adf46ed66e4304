"""Universal kriging: a space defined by a covariance and a fixed-effect basis."""

import cmath
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import Functional, PointEvaluation
from workbench.core.inputs import Array
from workbench.core.pickling import Saveable
from workbench.core.types import ExactReal
from workbench.kernels.formulas import rewrite_as_piecewise
from workbench.kernels.process import Process
from workbench.kernels.protocol import ParameterValues
from workbench.symbolic.operators import read_parameter_values
from workbench.symbolic.parsing import convert_to_expression
from workbench.symbolic.symbols import get_real_symbol, s, t, x

_LAG = sympy.Dummy("h", positive=True)
_DIAGONAL = sympy.Eq(t - s, 0)


@dataclass(frozen=True)
class Kriging(Saveable):
    """The `Kernel` of f = Σ d_ν null_basis[ν](x) + Z, with Cov(Z(s), Z(t)) = covariance."""

    covariance: sympy.Expr
    null_basis: tuple[sympy.Expr, ...]
    domain: tuple[sympy.Expr, ...] | None = None

    @property
    def parameters(self) -> tuple[str, ...]:
        symbols = sympy.Tuple(self.covariance, *self.null_basis).free_symbols - {s, t, x}
        return tuple(sorted(symbol.name for symbol in symbols))

    def evaluate_null_basis(
        self, functional: Functional, params: ParameterValues, arithmetic: Arithmetic
    ) -> Array:
        return self.build_process(params).evaluate_null_basis(functional, params, arithmetic)

    def compute_gram(
        self,
        left: Functional,
        right: Functional,
        params: ParameterValues,
        arithmetic: Arithmetic,
    ) -> Array:
        return self.build_process(params).compute_gram(left, right, params, arithmetic)

    def build_process(self, params: ParameterValues) -> Process:
        """Return the process with `params` substituted for the parameters."""
        values = read_parameter_values(params, self.parameters)
        kernel = _extract_lower_branch(self.covariance.xreplace(values))
        return Process(kernel, tuple(f.xreplace(values) for f in self.null_basis))

    def require_bounded(self, functional: Functional, params: ParameterValues) -> None:
        """Reject a derivative of order k unless the covariance has 2k across the diagonal."""
        order = max(
            (term.order for term in functional.terms if isinstance(term, PointEvaluation)),
            default=0,
        )
        if order and not _is_smooth_at_diagonal(self.build_process(params).kernel, 2 * order):
            raise InputError(
                f"the derivative of order {order} at a point is not a bounded functional under "
                f"the covariance {self.covariance}: the formula lacks {2 * order} derivatives at "
                "s = t"
            )

    def find_length_power(self, name: str) -> float | None:
        """Return the p for which the parameter `name` has the units of xᵖ, or None."""
        parameter, factor = get_real_symbol(name), sympy.Dummy(positive=True)
        if not self.covariance.has(parameter):
            return None
        others = [get_real_symbol(other) for other in self.parameters if other != name]
        point = {other: 1.1 + k / 7 for k, other in enumerate(others)} | {s: 0.3, t: 0.7}
        functions = self.covariance.atoms(sympy.Function, sympy.Pow)
        for power in 1, -1, 2, -2:
            scaled = {s: factor * s, t: factor * t, parameter: factor**power * parameter}
            # The innermost function of both s and the parameter must have a dimensionless argument.
            arguments = [f.args[0] for f in functions if f.args[0].has(parameter) and f.has(s)]
            argument = min(arguments, key=sympy.count_ops, default=sympy.S.Zero)
            values = [
                complex(argument.xreplace(scaled).subs(point | {parameter: 0.9, factor: c}))
                for c in (1, 2)
            ]
            if values[0] and cmath.isclose(*values):
                return power
        return None

    def find_frequencies(self, name: str, params: ParameterValues) -> set[sympy.Expr]:
        """Return the angular frequencies of the sines and cosines whose only unknown is `name`."""
        known, frequencies = {get_real_symbol(key): value for key, value in params.items()}, set()
        formulas = sympy.Tuple(_extract_lower_branch(self.covariance).subs(t, x), *self.null_basis)
        for function in formulas.atoms(sympy.sin, sympy.cos):
            is_even = formulas.xreplace({function: -function}) == formulas  # sin² has period π
            frequencies.add((1 + is_even) * function.args[0].diff(x).xreplace(known))
        return {
            frequency
            for frequency in frequencies
            if frequency.free_symbols == {get_real_symbol(name)}
        }

    def __str__(self) -> str:
        return f"covariance {self.covariance}"


def kriging(
    covariance: sympy.Expr | str,
    basis: Iterable[sympy.Expr | ExactReal] | sympy.Expr | ExactReal = (1,),
    domain: Iterable[sympy.Expr | ExactReal] | None = None,
) -> Kriging:
    """Return the space of a covariance, to pass to `fit` in place of a penalty.

    The model is that of universal kriging: f(x) = Σ d_ν φ_ν(x) + Z(x), with fixed effects d and
    Cov(Z(s), Z(t)) proportional to W(s, t).

    Parameters
    ----------
    covariance : str or sympy.Expr
        W(s, t), for all s and t. Symbols other than s and t are parameters.
    basis : formula or sequence of formulas, default (1,)
        The unpenalised functions φ_ν of x. Pass () for none.
    domain : pair of numbers, optional
        The default limits of a convolution. By default, the range of the data.

    Returns
    -------
    Kriging
        The space.

    Raises
    ------
    InputError
        If `covariance` is not a symmetric formula in s and t, a basis function contains s or t,
        or `domain` is not an increasing pair.

    Notes
    -----
    W must be positive semidefinite on the contrasts of the observations, which `fit` checks. The
    fit takes cubic time in the number of observations.
    """
    given = basis if isinstance(basis, list | tuple | np.ndarray | sympy.Matrix) else [basis]
    formula, functions = convert_to_expression(covariance), tuple(map(convert_to_expression, given))
    if formula.has(x) or not formula.has(s, t):
        raise InputError(f"a covariance is a formula in s and t, without x, but is {formula}")
    for function in functions:
        if function.has(s, t):
            raise InputError(f"a basis function is a formula in x, without s or t, not {function}")
    if domain is not None:
        domain = tuple(map(convert_to_expression, domain if np.iterable(domain) else [domain]))
        if len(domain) != 2 or not (domain[1] - domain[0]).is_positive:
            raise InputError(f"a domain is two numbers in rising order, not {domain}")
    _require_symmetric(formula)
    return Kriging(formula, functions, domain)


def _require_symmetric(covariance: sympy.Expr) -> None:
    names = sorted(covariance.free_symbols - {s, t}, key=str)
    values = {name: sympy.Rational(7 + k, 5) for k, name in enumerate(names)}
    for a, b in ((3, 5), (9, 22), (-4, 2), (61, 64)):
        pair = sympy.Rational(a, 7), sympy.Rational(b, 7)
        first, other = (
            covariance.subs(values | {s: u, t: v}).evalf(30) for u, v in (pair, pair[::-1])
        )
        if first.is_real and other.is_real and abs(first - other) > 1e-20 * abs(first):
            raise InputError(
                f"a covariance must be symmetric in s and t, but {covariance} is not at "
                f"{pair}: write the distance as abs(s - t)"
            )


@lru_cache(maxsize=64)
def _extract_lower_branch(covariance: sympy.Expr) -> sympy.Expr:
    """Return the formula for s ≤ t, with |s − t|, Min(s, t) and similar functions resolved."""
    lag_formula = covariance.subs(t, s + _LAG).replace(
        lambda e: isinstance(e, sympy.core.relational.Relational),
        lambda e: e.func(e.lhs - e.rhs, 0),
    )
    lag_formula = rewrite_as_piecewise(lag_formula)
    branch, variance = lag_formula.xreplace({_LAG: t - s}), covariance.subs(t, s)
    if variance.has(sympy.nan, sympy.zoo, sympy.oo):  # as in sin(h)/h
        variance = sympy.limit(lag_formula, _LAG, 0)
    if variance.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo):
        raise InputError(f"the covariance {covariance} has no finite value at s = t")
    if (lag_formula.subs(_LAG, 0) - variance).expand() == 0:
        return branch
    return sympy.Piecewise((variance, _DIAGONAL), (branch, True))


@lru_cache(maxsize=64)
def _is_smooth_at_diagonal(branch: sympy.Expr, order: int) -> bool:
    if branch.has(sympy.Eq):
        return False
    upper = branch.xreplace({s: t, t: s})
    for k in range(1, order + 1):
        first, other = (formula.diff(t, k).subs(t, s) for formula in (branch, upper))
        if first.has(sympy.nan, sympy.zoo) or not (first - other).equals(0):
            return False
    return True
