"""The symbolic side of a problem: its space, and the representers of point functionals."""

from typing import NamedTuple, Protocol, runtime_checkable

import sympy

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import compute_exact_bounds, derivative
from workbench.kernels.periods import snap_resonant_roots
from workbench.solvers.protocol import ModelSpec
from workbench.solvers.reference.formulas import find_antiderivative
from workbench.spaces import adjoints
from workbench.spaces.inner_products import Vectors
from workbench.spaces.space import Space, derive
from workbench.symbolic.conditions import Domain
from workbench.symbolic.operators import read_parameter_values
from workbench.symbolic.parsing import convert_to_expression
from workbench.symbolic.symbols import get_real_symbol, s, t, x

ANTIDERIVATIVE = -1  # as the order of a derivative


@runtime_checkable
class CovarianceSpace(Protocol):
    """A space given by a formula for its covariance, as `wb.kriging` returns it."""

    covariance: sympy.Expr
    null_basis: tuple[sympy.Expr, ...]


class Branches(NamedTuple):
    """A function of s and t, as one formula for s ≤ t and one for s > t."""

    below: sympy.Expr
    above: sympy.Expr

    def swap_arguments(self) -> Branches:
        return Branches(*(branch.xreplace({s: t, t: s}) for branch in reversed(self)))

    def differentiate_branches(self, variable: sympy.Symbol, order: int) -> Branches:
        return Branches(*(branch.diff(variable, order) for branch in self))

    def integrate_branches(self, variable: sympy.Symbol) -> Branches | None:
        """Return the antiderivative that is 0 at s = t, or None without a closed form."""
        below, above = (find_antiderivative(branch, variable) for branch in self)
        if below is None or above is None:
            return None
        diagonal = {variable: t if variable == s else s}
        return Branches(below - below.xreplace(diagonal), above - above.xreplace(diagonal))


class Representers:
    """The null basis of a problem, and the covariances of f's derivatives and antiderivative."""

    def __init__(self, problem: ModelSpec, arithmetic: Arithmetic) -> None:
        self.period, self.domain = problem.period, _get_domain(problem)
        self.nugget = sympy.S.Zero  # the variance at s = t in excess of the branches' limit
        self._space: Space | None = None
        if problem.penalty is None:
            values = read_parameter_values(problem.params, problem.space.parameters)
            self.null_basis = tuple(f.xreplace(values) for f in problem.space.null_basis)
            kernel, self.nugget = _split_covariance(problem.space.covariance.xreplace(values))
        else:
            self._space = _select_space(problem, self.domain, arithmetic)
            self.null_basis = self._space.null_basis
            kernel = _derive_representer(self._space, 0)
        self._covariances = {(0, 0): kernel}

    def derive_antiderivatives(self) -> bool:
        """Derive the covariances of the antiderivative. Return whether they have closed forms."""
        if (ANTIDERIVATIVE, 0) in self._covariances:
            return True
        if any(find_antiderivative(f, x) is None for f in self.null_basis):
            return False
        single = self._covariances[0, 0].integrate_branches(s)
        if single is None or (double := single.integrate_branches(t)) is None:
            return False
        self._covariances[ANTIDERIVATIVE, 0] = single
        self._covariances[ANTIDERIVATIVE, ANTIDERIVATIVE] = double
        return True

    def derive_covariance(self, s_order: int, t_order: int) -> Branches:
        """Apply the derivative of `t_order` at t to the representer of that of `s_order` at s."""
        if (s_order, t_order) not in self._covariances:
            if t_order == ANTIDERIVATIVE:
                branches = self.derive_covariance(t_order, s_order).swap_arguments()
            elif t_order:
                branches = self.derive_covariance(s_order, 0).differentiate_branches(t, t_order)
            elif self._space is None:
                branches = self._covariances[0, 0].differentiate_branches(s, s_order)
            else:
                branches = _derive_representer(self._space, s_order)
            self._covariances[s_order, t_order] = branches
        return self._covariances[s_order, t_order]

    def derive_null_basis(self, order: int) -> list[sympy.Expr]:
        if order == ANTIDERIVATIVE:
            return [find_antiderivative(f, x) for f in self.null_basis]
        return [f.diff(x, order) for f in self.null_basis]


def _derive_representer(space: Space, order: int) -> Branches:
    """Return the representer of f ↦ f^(order)(s), as a function of t, from `wb.adjoint`.

    Beyond the domain, its formulas remain a generalised covariance of the same penalty. Its
    component in the null space does not affect an unbiased predictor.
    """
    site = get_real_symbol("site")
    representer = adjoints.adjoint(derivative(site, order), space, Vectors(1))([1])
    relations = [r for r in representer.atoms(sympy.Rel) if r.free_symbols == {site, x}]

    def select_branch(example: dict[sympy.Symbol, int]) -> sympy.Expr:
        branch = representer.xreplace({r: r.subs(example) for r in relations})
        return branch.xreplace({site: s, x: t})

    return Branches(select_branch({site: 0, x: 1}), select_branch({site: 1, x: 0}))


def _split_covariance(covariance: sympy.Expr) -> tuple[Branches, sympy.Expr]:
    """Return the branches of a symmetric covariance, and its nugget."""
    lag = sympy.Dummy(positive=True)
    formula = covariance.subs(t, s + lag).replace(
        lambda node: isinstance(node, sympy.Rel), lambda node: node.func(node.lhs - node.rhs, 0)
    )
    below, limit, variance = formula.subs(lag, t - s), formula.subs(lag, 0), covariance.subs(t, s)
    if limit.has(sympy.nan, sympy.zoo):
        limit = sympy.limit(formula, lag, 0)
        below = sympy.Piecewise((limit, sympy.Eq(s, t)), (below, True))
    nugget = sympy.S.Zero if variance.has(sympy.nan, sympy.zoo) else variance - limit
    return Branches(below, below.xreplace({s: t, t: s})), nugget


def _get_domain(problem: ModelSpec) -> Domain:
    """Return one period, or else the domain of the space, or else the range of the data."""
    domain = getattr(problem.space, "domain", None)
    if problem.period is not None:
        start = domain[0] if domain and domain[0].is_number else sympy.S.Zero
        return start, start + problem.period
    if domain and all(end.is_number for end in domain):
        return domain
    lower, upper = map(convert_to_expression, compute_exact_bounds(problem.observations))
    return lower, upper if upper != lower else lower + 1


def _select_space(problem: ModelSpec, domain: Domain, arithmetic: Arithmetic) -> Space:
    """Return the caller's space if it is the model's, and otherwise derive one on `domain`."""
    assert problem.penalty is not None
    penalty, is_periodic = (
        problem.penalty.substitute_parameters(problem.params),
        problem.period is not None,
    )
    if is_periodic:
        penalty = snap_resonant_roots(penalty, problem.period, arithmetic)
    space = problem.space and problem.space.at(problem.params)
    if space and (space.penalty, space.domain, space.periodic) == (penalty, domain, is_periodic):
        return space
    null_basis = space.specification.basis if space and space.penalty == penalty else None
    conditions = "periodic" if is_periodic else "initial"
    try:
        return derive(penalty, domain, conditions, null_basis=null_basis)
    except InputError as error:
        raise InputError(
            f"the reference solver needs the kernel of {penalty}, and wb.derive failed "
            f"({error}): compare with a fit by the default solver at digits=30"
        ) from None
