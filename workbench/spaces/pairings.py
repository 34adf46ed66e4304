"""Reduction of a linear functional of f to point values and densities."""

from collections import defaultdict

import sympy
from sympy.core.function import AppliedUndef

from workbench.core.errors import InputError
from workbench.proofs.parts import Jet, convert_from_jets, convert_to_jets
from workbench.proofs.sums import factor_out
from workbench.symbolic.conditions import Condition
from workbench.symbolic.symbols import x


class Pairing:
    """Reduces a scalar that is linear in f to point terms and integrals of f itself."""

    def __init__(self, f: sympy.FunctionClass) -> None:
        self.f = f
        self.points: dict[tuple[sympy.Expr, int], sympy.Expr] = defaultdict(int)
        self.densities: dict[tuple[sympy.Expr, sympy.Expr], sympy.Expr] = defaultdict(int)

    def build_functional(self, scalar: sympy.Expr) -> Condition:
        self._add_scalar(sympy.S.One, convert_to_jets(scalar))
        points = ((convert_from_jets(sympy.expand(c), x), *key) for key, c in self.points.items())
        densities = ((convert_from_jets(d), *ends) for ends, d in self.densities.items())
        return Condition(tuple(p for p in points if p[0] != 0), tuple(densities))

    def _add_scalar(self, scale: sympy.Expr, expr: sympy.Expr) -> None:
        for c, core in self._split_terms(expr):
            if isinstance(core, Jet):
                self.points[core.args[0], core.order] += scale * c
            else:
                body, variable, lower, upper = _unpack_integral(core)
                self._add_integral(scale * c, body, variable, lower, upper)

    def _add_integral(
        self,
        weight: sympy.Expr,
        expr: sympy.Expr,
        v: sympy.Symbol,
        lower: sympy.Expr,
        upper: sympy.Expr,
    ) -> None:
        """Add ∫ weight·expr dv."""
        for c, core in self._split_terms(expr):
            density = weight * c
            if v not in core.free_symbols:
                self._add_scalar(_build_integral(density, v, lower, upper), core)
            elif isinstance(core, Jet):
                self._integrate_by_parts(density, core, v, lower, upper)
            else:
                self._add_double_integral(density, core, v, lower, upper)

    def _add_double_integral(
        self,
        density: sympy.Expr,
        integral: sympy.Integral,
        v: sympy.Symbol,
        lower: sympy.Expr,
        upper: sympy.Expr,
    ) -> None:
        """Add ∫ density·integral dv by Fubini's theorem, with u as the outer variable."""
        body, u, start, stop = _unpack_integral(integral)
        if any(end.has(v) and end != v for end in (start, stop)):
            raise InputError("a limit of integration must be x, or else free of x")
        # Regions, each as the range of u and then that of v.
        regions = [((start, stop), (lower, upper))]
        if stop == v:
            regions = [((start, lower), (lower, upper)), ((lower, upper), (u, upper))]
        elif start == v:
            regions = [((upper, stop), (lower, upper)), ((lower, upper), (lower, u))]
        for kernel, core in self._split_terms(body):
            if v in core.free_symbols:
                raise InputError("under an integral, write f at the variable of integration")
            for outer, inner in regions:
                if outer[0] != outer[1]:
                    self._add_integral(
                        _build_integral(density * kernel, v, *inner), core, u, *outer
                    )

    def _integrate_by_parts(
        self, density: sympy.Expr, core: Jet, v: sympy.Symbol, lower: sympy.Expr, upper: sympy.Expr
    ) -> None:
        if core.args != (v,):
            raise InputError("f must be taken at x, at a variable of integration, or at a point")
        if core.order and density.has(
            sympy.Piecewise, sympy.Abs, sympy.Min, sympy.Max, sympy.Heaviside, sympy.sign
        ):
            raise InputError("a derivative of f needs a smooth coefficient or kernel")
        for order in reversed(range(core.order)):
            for sign, end in (1, upper), (-1, lower):
                if end.is_infinite:
                    raise InputError("a derivative of f needs an interval with finite ends")
                self.points[end, order] += sign * density.subs(v, end)
            density = -density.diff(v)
        self.densities[lower, upper] += density.subs(v, x)

    def _split_terms(self, expr: sympy.Expr) -> list[tuple[sympy.Expr, sympy.Expr]]:
        """`expr` as Σ coefficient·core, where a core is a derivative of f or an integral of f."""
        if isinstance(expr, Jet | sympy.Integral) and self._contains_function(expr):
            return [(sympy.S.One, expr)]
        if expr.is_Add or expr == 0:
            return [term for arg in expr.args for term in self._split_terms(arg)]
        dependent, independent = sympy.sift(expr.args, self._contains_function, binary=True)
        if not expr.is_Mul or len(dependent) != 1:
            raise InputError("the operator is not linear")
        return [(sympy.Mul(c, *independent), core) for c, core in self._split_terms(dependent[0])]

    def _contains_function(self, expr: sympy.Expr) -> bool:
        return any(j.unknown == self.f for j in expr.atoms(Jet))


def _unpack_integral(
    integral: sympy.Integral,
) -> tuple[sympy.Expr, sympy.Symbol, sympy.Expr, sympy.Expr]:
    """The integrand, a new variable, and the ends of the outermost integration."""
    *inner, (old_variable, *ends) = integral.limits
    if len(ends) != 2:
        raise InputError("an integral in an operator needs both its limits")
    new_variable = sympy.Dummy("u", real=True)
    integrand = sympy.Integral(integral.function, *inner) if inner else integral.function
    return integrand.subs(old_variable, new_variable), new_variable, ends[0], ends[1]


def _build_integral(
    integrand: sympy.Expr, variable: sympy.Symbol, lower: sympy.Expr, upper: sympy.Expr
) -> sympy.Expr:
    constant, rest = factor_out(integrand, variable)
    integral = sympy.Integral(rest, (variable, lower, upper))
    return constant * (
        integral.doit()
        if rest.is_polynomial(variable) is True and not rest.has(Jet, AppliedUndef)
        else integral
    )
