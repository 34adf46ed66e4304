"""Scalar identities, near misses, and undecided claims: name → (lhs, rhs, given)."""

from math import prod

import sympy
from sympy import Abs, Eq, Integral, Rational, Sum, cos, exp, log, oo, pi, sin, sqrt

z, w = sympy.symbols("z w")
x, y, t = sympy.symbols("x y t", real=True)
a, b = sympy.symbols("a b", positive=True)
n = sympy.Symbol("n", integer=True, positive=True)
i, j, k = sympy.symbols("i j k", integer=True)
Y, W = sympy.IndexedBase("Y"), sympy.IndexedBase("W")
POSITIVE_Z = sympy.Symbol("z", positive=True)
COMPLEX_EXPONENTIAL = exp(sympy.I * x)
RESIDUE_TERM = (
    COMPLEX_EXPONENTIAL / (2 * COMPLEX_EXPONENTIAL - 1) / 10**9
)  # its integral over a period is π/10⁹
TINY = Rational(1, 10**80)
MEAN = Sum(Y[i], (i, 1, n)) / n
STEP = sympy.Piecewise((1, x > 0), (0, True))
GRANDI = Sum((-1) ** k, (k, 0, oo))
UNSIMPLIFIED_ZERO = sin(1) ** 2 + cos(1) ** 2 - 1
BROWNIAN = Integral(sympy.Min(x, t), (x, 0, 1))

TRUE = {
    "complex exponential in a denominator": (
        sympy.Limit(x / (x + sin(x)) + 1 / x / (2 + sin(x)), x, oo),
        1,
        [],
    ),
    "pythagoras": (sin(z) ** 2 + cos(z) ** 2, 1, []),
    "text": ("(x + 1)^2", x**2 + 2 * x + 1, []),
    "rational": (1 / (z * (z + 1)), 1 / z - 1 / (z + 1), []),
    "shrinkage": (1 - b / (a + b), a / (a + b), []),
    "logarithm": (log(a * b), log(a) + log(b), []),
    "logarithm, by hypothesis": (log(z * w), log(z) + log(w), [z > 0, w > 0]),
    "root": (sqrt(x**2), Abs(x), []),
    "root, by hypothesis": (sqrt(z**2), z, [sympy.Q.positive(z)]),
    "nested roots": (sqrt(5 + 2 * sqrt(6)), sqrt(2) + sqrt(3), []),
    "minimum": (sympy.Min(x, y), (x + y - Abs(x - y)) / 2, []),
    "circle": (z**4 - w**4, z**2 - w**2, [Eq(z**2 + w**2, 1)]),
    "gamma": (sympy.gamma(z + 1), z * sympy.gamma(z), []),
    "pascal": (sympy.binomial(n + 1, k + 1), sympy.binomial(n, k) + sympy.binomial(n, k + 1), []),
    "gauss": (Integral(exp(-a * x**2), (x, -oo, oo)), sqrt(pi / a), []),
    "brownian": (BROWNIAN, t - t**2 / 2, [t >= 0, t <= 1]),
    "squares": (Sum(k**2, (k, 1, n)), n * (n + 1) * (2 * n + 1) / 6, []),
    "geometric": (Sum(z**k, (k, 0, n)), (1 - z ** (n + 1)) / (1 - z), []),
    "basel": (Sum(1 / k**2, (k, 1, oo)), pi**2 / 6, []),
    "variance": (Sum((Y[j] - MEAN) ** 2, (j, 1, n)), Sum(Y[i] ** 2, (i, 1, n)) - n * MEAN**2, []),
    "pairs": (
        Sum((Y[i] - Y[j]) ** 2, (i, 1, n), (j, 1, n)),
        2 * n * Sum((Y[i] - MEAN) ** 2, (i, 1, n)),
        [],
    ),
    "contrast": (Sum(Y[i] * (x + Y[i]), (i, 1, n)), Sum(Y[i] ** 2, (i, 1, n)), [Eq(MEAN, 0)]),
    "real by hypothesis": (Abs(z) ** 2, z**2, [sympy.Q.real(z)]),
    "limit": (sympy.Limit(x * z / (a * x + b), x, oo), z / a, []),
    "symbol named like a limit variable": (sympy.Limit(2 * a, a, 0) + a, a, []),
    "under the integral": (
        sympy.Derivative(Integral(exp(a * x), (x, 0, 1)), a),
        Integral(x * exp(a * x), (x, 0, 1)),
        [],
    ),
    "under a Gaussian integral": (
        sympy.Derivative(Integral(exp(-a * x**2), (x, -oo, oo)), a),
        -sqrt(pi / a**3) / 2,
        [],
    ),
    "checked primitive": (Integral(1 / (x**2 + a**2), (x, -1, 0)), sympy.atan(1 / a) / a, []),
    "integer power": (Integral((t - x) ** n, (x, 0, t)), t ** (n + 1) / (n + 1), []),
    "a term that is 0": (Sum(k / 2**k, (k, -2, oo)), -8, []),
    "series with a pole before it": (
        Sum((k - 3) / (k + 1) ** 3, (k, 0, oo)),
        pi**2 / 6 - 4 * sympy.zeta(3),
        [],
    ),
    "odd": (Integral(x / sqrt(1 - x**2), (x, -1, 1)), 0, []),
    "double": (Integral(sqrt(x - y), (y, 0, x), (x, 0, 1)), Rational(4, 15), []),
    "step inside a nonsmooth function": (
        Integral(Abs(x - sympy.Heaviside(x - 1)), (x, 0, 2)),
        1,
        [],
    ),
    "long product": (
        sympy.Product(2**k + 1, (k, 1, 120)),
        prod(2**m + 1 for m in range(1, 121)),
        [],
    ),
    "derivative": (sympy.Derivative(z**3, z), 3 * z**2, []),
    "half": (0.5 * z + 0.25 * z, 3 * z / 4, []),
    "one name": (sympy.Symbol("x") ** 2, x * x, []),
    "square under a root": (sqrt(a**2 + 2 * a + 1), a + 1, []),
    "area sine": (sympy.asinh(x), log(x + sqrt(x**2 + 1)), []),
    "explicit": (
        sympy.Matrix([[cos(t), -sin(t)], [sin(t), cos(t)]]) ** 2,
        sympy.Matrix([[cos(2 * t), -sin(2 * t)], [sin(2 * t), cos(2 * t)]]),
        [],
    ),
}

FALSE = {
    "tiny": (sin(z) ** 2 + cos(z) ** 2, 1 + TINY, []),
    "tiny float": (sin(z) ** 2 + cos(z) ** 2 - 1, 1e-80, []),
    "tiny slope": ((z + 1) ** 2, z**2 + (2 + TINY) * z + 1, []),
    "tinier": (exp(z) * exp(-z) + sin(z) ** 2, 2 - cos(z) ** 2 + TINY**50, []),
    "tiny integral": (Integral(exp(-(x**2)), (x, 0, 1)), sqrt(pi) * sympy.erf(1) / 2 + TINY, []),
    "ramanujan": (exp(pi * sqrt(163)), 640320**3 + 744, []),
    "root": (sqrt(x**2), x, []),
    "roots": (sqrt(z * w), sqrt(z) * sqrt(w), []),
    "logarithm": (log(z * w), log(z) + log(w), []),
    "log of exp": (log(exp(z)), z, []),
    "arcsine": (sympy.asin(sin(x)), x, []),
    "arctangents": (sympy.atan(x) + sympy.atan(1 / x), pi / 2, []),
    "one point": (sympy.Piecewise((1, Eq(x, 17)), (0, True)), 0, []),
    "large argument": (Abs(x - 10**6), 10**6 - x, []),
    "two roots": (z, 1, [Eq(z**2, 1)]),
    "product": (z, 0, [Eq(z * w, 0)]),
    "brownian": (BROWNIAN, t - t**2 / 2, []),
    "orthogonality": (Integral(cos(k * x), (x, 0, 2 * pi)), 0, []),
    "variance": (Sum((Y[j] - MEAN) ** 2, (j, 1, n)), Sum(Y[i] ** 2, (i, 1, n)) - MEAN**2, []),
    "complex": (Abs(z) ** 2, z**2, []),
    "tower": (n ** (n**n), n ** (n * n), []),
    "symbol named like a bound variable": (
        Integral(sqrt(z**2), (z, -1, 0)) + POSITIVE_Z,
        POSITIVE_Z - Rational(1, 2),
        [],
    ),
    "contrast": (Sum(Y[i] ** 2, (i, 1, n)), 0, [Eq(MEAN, 0)]),
    "empty alternation": (Sum(sympy.binomial(k, i) * (-1) ** i, (i, 0, k)), 0, [k >= 0]),
    "entries": (Y[i], Y[j], []),
    "floats": (0.1 * z, 0.2 * z, []),
    "explicit": (sympy.Matrix([[z, 1], [0, z]]) ** 2, sympy.Matrix([[z**2, z], [0, z**2]]), []),
}

# Mostly SymPy's own results. The prover must reject them without sampling, which may miss errors.
MISCALCULATED = {
    "sign of a constant": (Integral(1 / (x**2 + t), (x, 0, 1)), 0, []),
    "discriminant": (Integral(1 / (x**2 + t * x + 1), (x, 1, oo)), 0, []),
    "logarithm": (Integral(log(x**2 + t), (x, 0, 1)), log(t + 1) - 2, []),
    "root": (Integral(1 / sqrt(x**2 + t**2), (x, 0, 1)), sympy.asinh(1 / t), []),
    "left of 0": (Integral(sin(t * x) / x, (x, -2, -1)), sympy.Si(t) - sympy.Si(2 * t), []),
    "truncated binomial": (Sum(sympy.binomial(k, 2) / 2**k, (k, -1, oo)), 2, []),
    "across a pole": (Sum(1 / (k * (k + 1)), (k, -5, oo)), -Rational(1, 5), []),
    "zeros of a divisor": (sympy.Limit(exp(-x) / cos(x), x, oo), 0, []),
    "poles of tan": (sympy.Limit(exp(-x) * sympy.tan(x), x, oo), 0, []),
    "poles of gamma": (sympy.Limit(exp(-x) * sympy.gamma(-x), x, oo), 0, []),
    "wrong sheet": (
        Integral(exp(-x) * exp(sympy.I * t * x) / sqrt(x), (x, 0, oo)),
        sympy.I * sqrt(pi) / sqrt(t * sympy.exp_polar(sympy.I * pi / 2) - 1),
        [t < -1],
    ),
    "error below five digits": (Integral(1 + RESIDUE_TERM, (x, 0, 2 * pi)), 2 * pi, []),
    "negative base": (Integral((-a) ** x, (x, 0, 1)), 1, []),
    "truncated series": (Sum(k * 2**k, (k, -oo, 2)), 10, []),
    "product": (sympy.Product(2**k + 1, (k, 1, n)), 2 ** (n * (n + 1) / 2) + 1, []),
    "captured": (
        Integral(sympy.tan(t * x), (x, 0, 1)),
        Integral(sympy.tan(x**2), (x, 0, 1)),
        [Eq(t, x)],
    ),
}

OPEN = {
    "rounding": (0.1 * z + 0.2 * z, 3 * z / 10, []),
    "rounded square": (((z + 1.2345678) ** 2).expand(), (z + 1.2345678) ** 2, []),
    "rounded pi": (pi, 3.141592653589793, []),
    "rounded hypothesis": (3 * w, z, [Eq(w, z / 3.0)]),
    "contradiction": (z, 5, [Eq(z, 1), Eq(z, 2)]),
    "empty range": (x, 5, [x > 1, x < 0]),
    "negative positive": (a, -1, [Eq(a + 1, 0, evaluate=False)]),
    "never defined": (1 / (sin(z) ** 2 + cos(z) ** 2 - 1), 7, []),
    "one frequency": (Integral(exp(2 * pi * sympy.I * (k - 80) * x), (x, 0, 1)), 0, []),
    "generic limit": (sympy.Limit(a / (a + x * (y - 80) ** 2), x, oo), 0, []),
    "branch cut": (
        Integral(
            t * COMPLEX_EXPONENTIAL / (2 * COMPLEX_EXPONENTIAL - 1), (x, 0, 2 * pi), (t, 0, 1)
        ),
        0,
        [],
    ),
    "negative binomial": (sympy.binomial(k + 1000, k + 1000), 1, []),
    "seam": (sympy.Derivative(sympy.Piecewise((1, Eq(x, 0)), (exp(x), True)), x), exp(x), []),
    "no closed form": (Integral(log(sin(x)), (x, 0, pi)), -pi * log(2), []),
    "indefinite": (Integral(2 * x, x), x**2 + 1, []),
    "infinite": (oo, oo, []),
    "grandi": (GRANDI, Rational(1, 2), []),
    "grandi on both sides": (GRANDI * (z + 1), GRANDI * z + GRANDI, []),
    "grandi in a matrix": ([GRANDI], [GRANDI], []),
    "hidden pole": (log(UNSIMPLIFIED_ZERO), log(UNSIMPLIFIED_ZERO), []),
    "divergent exponent": (exp(-Integral(1 / x, (x, 0, 1))), 0, []),
    "limit of a step": (sympy.Limit(STEP, x, 0), 1, []),
    "limit at a cut": (sympy.Limit(sympy.arg(-1 + sympy.I * x), x, 0, "-"), -pi, []),
    "generic limit in a matrix": ([sympy.Limit(a / (a + x * (y - 80) ** 2), x, oo)], [0], []),
    "late sign": (sympy.Product(sympy.Piecewise((1, k > 81), (-1, True)), (k, 1, 2 * n)), 1, []),
    "every weight": (Sum(W[i] * Y[i], (i, 1, n)), Sum(Y[i], (i, 1, n)), [Eq(W[j], 1)]),
    "rounded edge": (STEP.subs(x, 0.1 - x), STEP.subs(x, Rational(1, 10) - x), []),
    "dirichlet": (
        sympy.Derivative(Integral(sin(a * x) / x, (x, 0, oo)), a),
        Integral(cos(a * x), (x, 0, oo)),
        [],
    ),
    "principal value": (Integral(1 / x, (x, -1, 1)), 0, []),
    "damped principal value": (Integral(exp(-(x**2)) / x, (x, -oo, oo)), 0, []),
    "divergent": (Integral(1 / x**2, (x, -1, 1)), -2, []),
}
