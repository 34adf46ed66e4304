"""The allow-list of SymPy node types that the kernel prover supports."""

import sympy
from sympy.functions.elementary.piecewise import ExprCondPair

from workbench.symbolic.roots import Root

# Types match exactly, because a subclass may have other semantics.
_SUPPORTED_TYPES = frozenset(
    {Root, ExprCondPair}
    | {type(constant) for constant in (sympy.true, sympy.false, sympy.pi, sympy.E, sympy.I)}
    | {type(constant) for constant in (sympy.EulerGamma, sympy.Catalan, sympy.GoldenRatio)}
    | {type(sympy.S(number)) for number in (0, 1, -1, 2, "1/2", "1/3", 0.5)}
    | {
        getattr(sympy, name)
        for names in (
            "Symbol Dummy Add Mul Pow Tuple Integral",
            "Piecewise Min Max Abs sign Heaviside frac Mod Eq Ne Lt Le Gt Ge And Or Not ITE",
            "exp log sin cos tan cot sec csc sinh cosh tanh asin acos atan asinh acosh atanh",
            "erf erfc erfi Si Shi Ei Ci Chi fresnels fresnelc",
            "airyai airybi airyaiprime airybiprime besselj bessely besseli besselk",
            # `symbolic.regularity` accepts these only as constants, free of s and t.
            "coth sech csch sinc gamma loggamma factorial zeta LambertW",
        )
        for name in names.split()
    }
)


def find_unsupported_node(formula: sympy.Basic) -> sympy.Basic | None:
    """The first subexpression of `formula` that is outside the allow-list, if there is one."""
    return next((n for n in sympy.preorder_traversal(formula) if not _is_supported(n)), None)


def _is_supported(node: sympy.Basic) -> bool:
    if type(node) not in _SUPPORTED_TYPES:
        return False
    if isinstance(node, sympy.Integral):
        # A bound s or t would be confused with the argument of the kernel.
        return all(len(limit) == 3 and str(limit[0]) not in ("s", "t") for limit in node.limits)
    return not node.is_Symbol or bool(node.is_commutative)
