"""Identities in unknown functions, and near misses: name → (lhs, rhs, given)."""

import sympy
from sympy import Eq, Integral, cos, exp, oo, pi, sin

x, u, t, a, b, w = sympy.symbols("x u t a b w")
f, g, p, k = sympy.symbols("f g p k", cls=sympy.Function)


def differentiate_function(function, order=1, at=x):
    return function(x).diff(x, order).subs(x, at)


def create_integral(body, lower=0, upper=1, variable=x):
    return Integral(body, (variable, lower, upper))


def create_zero_conditions(function, orders, ends=(0, 1)):
    return [Eq(differentiate_function(function, order, end), 0) for order in orders for end in ends]


def create_periodic_conditions(function, orders):
    return [
        Eq(differentiate_function(function, order, 0), differentiate_function(function, order, 1))
        for order in range(orders)
    ]


def apply_sturm_liouville(function):
    return (p(x) * differentiate_function(function)).diff(x)


REAL_X = sympy.Symbol("x", real=True)
DIRICHLET = create_zero_conditions(f, [0]) + create_zero_conditions(g, [0])
WAVE = (
    create_integral((differentiate_function(f, 2) + w**2 * f(x)) ** 2),
    create_integral(
        differentiate_function(f, 2) ** 2
        - 2 * w**2 * differentiate_function(f) ** 2
        + w**4 * f(x) ** 2
    ),
)
GREEN = create_integral(sympy.Min(x, t).diff(x) * differentiate_function(f))
FUBINI = create_integral(g(x) * create_integral(k(x, u) * f(u), variable=u))
POLE = f(x) * (x - u) / (x + u) ** 3

TRUE = {
    "by parts": (
        create_integral(differentiate_function(f) * g(x)),
        f(1) * g(1) - f(0) * g(0) - create_integral(f(x) * differentiate_function(g)),
        [],
    ),
    "symbolic limits": (
        create_integral(differentiate_function(f, 2) * f(x), a, b),
        -create_integral(differentiate_function(f) ** 2, a, b),
        create_zero_conditions(f, [0], (a, b)),
    ),
    "derivatives at symbolic limits": (
        create_integral(differentiate_function(f, 2) * f(x), a, b),
        -create_integral(differentiate_function(f) ** 2, a, b),
        create_zero_conditions(f, [1], (a, b)),
    ),
    "self-adjoint": (
        create_integral(differentiate_function(f, 2) * g(x)),
        create_integral(f(u) * differentiate_function(g, 2, u), variable=u),
        DIRICHLET,
    ),
    "sturm": (
        create_integral(apply_sturm_liouville(f) * g(x)),
        create_integral(f(x) * apply_sturm_liouville(g)),
        DIRICHLET,
    ),
    "natural": (
        create_integral(differentiate_function(f, 2) * differentiate_function(g, 2)),
        create_integral(differentiate_function(f, 4) * g(x)),
        create_zero_conditions(f, [2, 3]),
    ),
    "periodic": (*WAVE, create_periodic_conditions(f, 2)),
    "robin": (
        create_integral(differentiate_function(f, 2) * g(x) - f(x) * differentiate_function(g, 2)),
        0,
        [
            f(0),
            g(0),
            Eq(differentiate_function(f, 1, 1), w * f(1)),
            Eq(differentiate_function(g, 1, 1), w * g(1)),
        ],
    ),
    "weight": (
        create_integral(exp(x) * f(x) * differentiate_function(f)),
        -create_integral(exp(x) * f(x) ** 2) / 2,
        create_zero_conditions(f, [0]),
    ),
    "rational weight": (
        create_integral(differentiate_function(f) / (1 + x)),
        f(1) / 2 - f(0) + create_integral(f(x) / (1 + x) ** 2),
        [],
    ),
    "partial fractions": (
        create_integral(x * f(x) / (1 + x)),
        create_integral(f(x)) - create_integral(f(x) / (1 + x)),
        [],
    ),
    "sinusoids": (
        create_integral(sin(x) * (differentiate_function(f, 2) + f(x)), 0, pi),
        f(0) + f(pi),
        [],
    ),
    "trigonometry": (
        create_integral(sin(x) ** 2 * f(x)) + create_integral(cos(x) ** 2 * f(x)),
        create_integral(f(x)),
        [],
    ),
    "cubic": (
        create_integral(f(x) ** 2 * differentiate_function(f)),
        (f(1) ** 3 - f(0) ** 3) / 3,
        [],
    ),
    "taylor": (
        f(t),
        f(0)
        + t * differentiate_function(f, 1, 0)
        + create_integral((t - x) * differentiate_function(f, 2), 0, t),
        [],
    ),
    "reproducing": (GREEN, f(t), [Eq(f(0), 0), t > 0, t < 1]),
    "additive": (
        create_integral(f(x), 0, t) + create_integral(f(x), t, 1),
        create_integral(f(x)),
        [],
    ),
    "variance": (
        create_integral((f(x) - create_integral(f(u), variable=u)) ** 2),
        create_integral(f(x) ** 2) - create_integral(f(x)) ** 2,
        [],
    ),
    "zero mean": (
        create_integral((f(x) + a) ** 2),
        create_integral(f(x) ** 2) + a**2,
        [Eq(create_integral(f(x)), 0)],
    ),
    "volterra": (
        create_integral(g(x) * create_integral(f(u), 0, x, u)),
        create_integral(f(x) * create_integral(g(u), x, 1, u)),
        [],
    ),
    "fubini": (FUBINI, create_integral(f(x) * create_integral(k(u, x) * g(u), variable=u)), []),
    "symmetric kernel": (
        FUBINI,
        create_integral(f(x) * create_integral(k(x, u) * g(u), variable=u)),
        [Eq(k(x, u), k(u, x))],
    ),
    "reflection": (create_integral(f(1 - x)), create_integral(f(x)), []),
    "eigenfunction": (
        create_integral(differentiate_function(f) ** 2),
        w * create_integral(f(x) ** 2),
        [Eq(differentiate_function(f, 2), -w * f(x)), *create_zero_conditions(f, [0])],
    ),
    "one name": (create_integral(f(REAL_X).diff(REAL_X)), f(1) - f(0), []),
    "unit norm": (
        create_integral(f(x) * differentiate_function(f, 2)) * create_integral(f(x) ** 2),
        -create_integral(differentiate_function(f) ** 2),
        [Eq(create_integral(f(x) ** 2), 1), f(0), f(1)],
    ),
    "sum": (
        sympy.Sum(f(t) + 2 * g(t), (t, 1, w)),
        sympy.Sum(f(u), (u, 1, w)) + 2 * sympy.Sum(g(t), (t, 1, w)),
        [],
    ),
    "product rule": (
        sympy.Derivative(f(x) * g(x), x),
        differentiate_function(f) * g(x) + f(x) * differentiate_function(g),
        [],
    ),
    "chain rule": (f(x**2).diff(x), 2 * x * differentiate_function(f, 1, x**2), []),
    "whole line": (
        create_integral((f(x) + g(x)) ** 2 - (f(x) - g(x)) ** 2, -oo, oo),
        4 * create_integral(f(x) * g(x), -oo, oo),
        [],
    ),
    "unknown weight": (
        create_integral(differentiate_function(f) / p(x)),
        f(1) / p(1) - f(0) / p(0) + create_integral(f(x) * differentiate_function(p) / p(x) ** 2),
        [],
    ),
}

FALSE = {
    "no boundary terms": (
        create_integral(differentiate_function(f) * g(x)),
        -create_integral(f(x) * differentiate_function(g)),
        [],
    ),
    "sign": (
        create_integral(differentiate_function(f, 2) * f(x)),
        create_integral(differentiate_function(f) ** 2),
        create_zero_conditions(f, [0]),
    ),
    "one end": (
        create_integral(differentiate_function(f, 2) * g(x)),
        create_integral(f(x) * differentiate_function(g, 2)),
        DIRICHLET[:3],
    ),
    "symbolic limits": (
        create_integral(differentiate_function(f, 2) * f(x), a, b),
        -create_integral(differentiate_function(f) ** 2, a, b),
        [Eq(f(a), 0)],
    ),
    "half periodic": (*WAVE, create_periodic_conditions(f, 1)),
    "weight": (
        create_integral(exp(x) * f(x) * differentiate_function(f)),
        0,
        create_zero_conditions(f, [0]),
    ),
    "reproducing": (GREEN, f(t), [t > 0, t < 1]),
    "mean of a square": (create_integral(f(x) ** 2), create_integral(f(x)) ** 2, []),
    "kernel": (FUBINI, create_integral(f(x) * create_integral(k(x, u) * g(u), variable=u)), []),
    "tiny": (
        create_integral(differentiate_function(f) * f(x)),
        (f(1) ** 2 - f(0) ** 2) / 2 + create_integral(f(x) ** 2) / 10**80,
        [],
    ),
    "jump": (create_integral(sympy.sign(2 * x - 1) * differentiate_function(f)), f(1) + f(0), []),
    "limit": (sympy.Limit(f(x), x, 0), f(x), []),
    "high order": (
        create_integral(differentiate_function(f, 6) * differentiate_function(f, 7)),
        0,
        [],
    ),
    "product rule": (
        (f(x) * g(x)).diff(x),
        differentiate_function(f) * differentiate_function(g),
        [],
    ),
    "oscillator": (
        create_integral(differentiate_function(f) ** 2),
        create_integral(f(x) ** 2),
        [Eq(differentiate_function(f, 2), -f(x))],
    ),
    "whole line": (
        create_integral(f(x) * differentiate_function(g), -oo, oo),
        create_integral(differentiate_function(f) * g(x), -oo, oo),
        [],
    ),
}

OPEN = {
    "complex only": (
        create_integral(f(x) ** 2),
        0,
        [Eq(create_integral(differentiate_function(f) ** 2), 0), Eq(f(0), 0)],
    ),
    "moving kink": (
        sympy.Derivative(create_integral(sympy.Min(x, t) * f(x)), t, 2),
        0,
        [t > 0, t < 1],
    ),
    "contradiction": (create_integral(differentiate_function(f)), 3, [Eq(f(0), 0), Eq(f(0), 1)]),
    "pole": (
        create_integral((differentiate_function(f) * x - f(x)) / x**2, -1, 1),
        f(1) + f(-1),
        [Eq(f(0), 1)],
    ),
    "moving phase": (
        sympy.Derivative(create_integral(sympy.arg(t - x) * f(x)), t),
        0,
        [t > 0, t < 1],
    ),
    "no smooth solution": (create_integral(f(x)), 0, [Eq(2 * x * differentiate_function(f), f(x))]),
    "fubini fails": (
        create_integral(create_integral(POLE, variable=u)),
        create_integral(create_integral(POLE), variable=u),
        [],
    ),
    "one point or all": (differentiate_function(f, 1, t), 0, [Eq(f(t), 0)]),
}
