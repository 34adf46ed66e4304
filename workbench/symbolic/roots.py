"""Roots of polynomials that have no useful closed form."""

from functools import lru_cache

import numpy as np
import sympy
from flint import acb, acb_poly, arb, ctx
lazy from sympy.printing.latex import LatexPrinter

from workbench.core.shared_precision import use_flint_precision
from workbench.symbolic.balls import compute_enclosure

# Roots are sorted by real + weight·imag, so that conjugate roots do not tie.
_IMAGINARY_SORT_WEIGHT = 2**-10 * 2**0.5


class Root(sympy.Function):
    """Root(k, c₀, c₁, …): the root of index k, from 0, of the square-free c₀ + c₁z + ….

    Unlike SymPy's CRootOf, it accepts coefficients that contain π or parameters.
    """

    @staticmethod
    def _imp_(k: int, *coefficients: float) -> complex:
        """The value in `lambdify`."""
        roots = np.roots(np.array(coefficients[::-1], dtype=float))
        return sorted(roots, key=lambda z: z.real + _IMAGINARY_SORT_WEIGHT * z.imag)[k]

    def _compute_enclosure(self, _: acb, *coefficients: acb) -> acb:
        if self.free_symbols:
            return _isolate_roots(coefficients)[int(self.args[0])]
        return _isolate_constant_roots(self.args[1:], ctx.prec)[int(self.args[0])]

    def _eval_evalf(self, prec: int) -> sympy.Expr | None:
        if self.free_symbols:
            return None
        exact = self.xreplace({c: sympy.Rational(c) for c in self.atoms(sympy.Float)})
        with use_flint_precision(4 * prec + 200):
            ball = compute_enclosure(exact)
        if not ball.is_finite():
            return None
        parts = (None if p.contains(0) else p.mid() for p in (ball.real, ball.imag))
        real, imaginary = (
            sympy.Float(p._mpf_, precision=prec) if p is not None else 0 for p in parts
        )
        return real + sympy.I * imaginary

    def _latex(self, printer: LatexPrinter, exp: str = "") -> str:
        polynomial = sympy.Add(*(c * sympy.Symbol("z") ** k for k, c in enumerate(self.args[1:])))
        return (
            rf"\operatorname{{root}}_{{{self.args[0]}}}\left({printer._print(polynomial)}\right)"
            + f"^{{{exp}}}" * bool(exp)
        )


@lru_cache(maxsize=64)
def _isolate_constant_roots(coefficients: tuple[sympy.Expr, ...], bits: int) -> list[acb]:
    with use_flint_precision(2 * bits):
        return _isolate_roots(tuple(map(compute_enclosure, coefficients)))


def _is_real(root: acb, roots: list[acb]) -> bool:
    return root.imag.contains(0) and sum(z.overlaps(root.conjugate()) for z in roots) == 1


def _isolate_roots(coefficients: tuple[acb, ...]) -> list[acb]:
    try:
        roots = acb_poly(list(coefficients)).roots(arb(2) ** (-ctx.prec // 2), 4 * ctx.prec)
    except ValueError:  # the roots cannot be isolated at this precision
        return [acb("nan")] * len(coefficients)
    if all(c.imag.is_zero() for c in coefficients):  # a root that is its own conjugate is real
        roots = [acb(z.real) if _is_real(z, roots) else z for z in roots]
    return sorted(roots, key=lambda z: (z.real + _IMAGINARY_SORT_WEIGHT * z.imag).mid())
