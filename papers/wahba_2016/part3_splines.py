r"""Natural splines.

Here $L_i f = f(x_i)$, so that $f_\lambda = \sum d_\nu k_\nu + \sum c_i R_1(\cdot, x_i)$. The
condition $T'c = 0$ says that $\sum c_i q(x_i) = 0$ for every polynomial $q$ of degree below $m$.
So what is proved of one section $R_1(\cdot, t)$, up to such a polynomial in $t$, holds for any
number of knots.
"""

from itertools import pairwise

import numpy as np
from sympy import (
    Function,
    Matrix,
    Rational,
    Sum,
    binomial,
    eye,
    factorial,
    interpolate,
    prod,
    symbols,
)

import workbench as wb
from workbench import t, x

from . import figures
from .notation import EACH_ORDER, LAM, ORDERS, SITES, determinant, fit, gaps, k, n, section, vanish

EVERY_N = EACH_ORDER + ", every n"


@wb.claim(
    "W6-natural",
    r"""$f_\lambda$ is a natural spline: it has $2m - 2$ continuous derivatives, degree at most
    $2m - 1$ between knots, and degree at most $m - 1$ outside them.""",
    scope=EVERY_N,
    figure=figures.natural_splines,
)
def _():
    yield r"""The branches of a section differ by $(-1)^m (x - t)^{2m-1} / (2m-1)!$, which gives
        the smoothness. The derivative of order $2m$ of each is $(-1)^{m-1}$, and $\sum c_i = 0$.
        Outside the knots all sections are on one branch, whose derivative of order $m$ has degree
        below $m$ in $t$."""
    for m in ORDERS:
        left, right = section(m)
        yield f"For $m = {m}$:"
        yield vanish(
            [
                right - left - (-1) ** m * (x - t) ** (2 * m - 1) / factorial(2 * m - 1),
                *(branch.diff(x, 2 * m) - (-1) ** (m - 1) for branch in (left, right)),
                *(branch.diff(x, m).diff(t, m) for branch in (left, right)),
            ]
        )


@wb.claim(
    "W6-natural:solver",
    r"""The cubic spline that the linear-time solver fits is natural: it is straight outside the
    knots, $f''$ is continuous, and $f'''$ jumps at a knot by its residuals over $n \lambda$.""",
    scope="this instance",
)
def _():
    found, knots = fit(2, solver="linear"), sorted(set(SITES))
    pieces = []
    for a, b in pairwise([0, *knots, 1]):
        points = [a + (b - a) * Rational(i, 5) for i in range(6)]
        pieces.append(interpolate(list(zip(points, found.predict(points), strict=True)), x))
    yield "Each piece is recovered from six exact predictions. The outer ones are straight,"
    yield vanish(piece.diff(x, 2) for piece in (pieces[0], pieces[-1]))
    yield "and each piece is the one before it plus the stated multiple of $(x - x_i)^3 / 6$."
    jumps = [sum(found.residuals[np.equal(SITES, knot)]) / (len(SITES) * LAM) for knot in knots]
    joins = zip(pairwise(pieces), jumps, knots, strict=True)
    yield vanish(new - old - jump * (x - knot) ** 3 / 6 for (old, new), jump, knot in joins)


@wb.claim(
    "W6-count",
    r"""On $n$ distinct knots the pieces have $2mn$ coefficients in all, and smoothness puts
    $n(2m-1)$ conditions on them.""",
)
def _():
    m, i = symbols("m i", integer=True, positive=True)
    nu = symbols("nu", integer=True, nonnegative=True)
    yield "Two outer pieces have $m$ coefficients each, and $n - 1$ inner ones have $2m$."
    yield wb.verify(m + Sum(2 * m, (i, 1, n - 1)) + m, 2 * m * n)
    yield "At each knot the derivatives of orders 0 to $2m - 2$ must agree."
    yield wb.verify(Sum(1, (nu, 0, 2 * m - 2), (i, 1, n)), n * (2 * m - 1))


@wb.claim(
    "W6-count2",
    r"""For $n \ge m$ the conditions of W6-count are independent, and leave $n$ of the $2mn$
    coefficients free.""",
    scope=EACH_ORDER + ", every n ≥ m",
)
def _():
    yield r"""The derivatives of $(x - t)^j / j!$ at $t$ form an identity matrix, so a smooth join
        allows just one new term, $a_i (x - x_i)^{2m-1}$. With the $m$ coefficients of the first
        piece that makes $m + n$. The last piece must have degree below $m$: these are $m$
        equations in the $a_i$. They are independent, for on any $m$ knots their determinant is a
        non-zero constant times $\prod_{i<j} (x_j - x_i)$."""
    for m in ORDERS:
        taylor = Matrix(2 * m, 2 * m, lambda i, j: ((x - t) ** j / factorial(j)).diff(x, i))
        knots = symbols(f"x1:{m + 1}")
        terms = [((x - knot) ** (2 * m - 1)).expand() for knot in knots]
        top = Matrix([[term.coeff(x, 2 * m - 1 - j) for j in range(m)] for term in terms])
        constant = prod((-1) ** j * binomial(2 * m - 1, j) for j in range(m))
        yield f"For $m = {m}$, where the constant is {constant}:"
        yield wb.verify(taylor.subs(x, t), eye(2 * m)) & wb.verify(
            determinant(top), constant * gaps(knots)
        )


@wb.claim(
    "W6-count2:printed",
    "The $2mn$ coefficients are subject to $n$ conditions.",
    expect="refuted",
    affects="wording",
)
def _():
    """$n$ is what remains when the $n(2m-1)$ conditions are taken from the $2mn$ coefficients. A
    line of that subtraction was very likely lost in extraction."""
    knots = [Rational(i, 4) for i in (1, 2, 3)]
    yield {"m": 2, "knots": Matrix([knots])}
    coefficients = [symbols(f"a{i}_:{size}") for i, size in enumerate([2, 4, 4, 2])]
    pieces = [sum(a * x**j for j, a in enumerate(piece)) for piece in coefficients]
    joins = Matrix(
        [
            (after - before).diff(x, order).subs(x, knot)
            for knot, (before, after) in zip(knots, pairwise(pieces), strict=True)
            for order in range(3)
        ]
    )
    yield "The rank of the conditions, against $n$:"
    yield wb.verify(joins.jacobian(sum(coefficients, ())).rank(), len(knots))


@wb.claim(
    "W6-interp",
    r"For $n \ge m$ exactly one natural spline takes given values at the $n$ knots.",
    scope=EACH_ORDER + ", every n ≥ m",
)
def _():
    f = Function("f")(x)
    yield r"""By W6-count2 it is enough that a natural spline with all values 0 is 0. On a piece,
        where $f^{(2m)} = 0$, $(f^{(m)})^2$ is the derivative of
        $b = \sum_{j<m} (-1)^j f^{(m+j)} f^{(m-1-j)}$."""
    for m in ORDERS:
        b = sum((-1) ** j * f.diff(x, m + j) * f.diff(x, m - 1 - j) for j in range(m))
        yield f"For $m = {m}$:"
        yield wb.verify(b.diff(x), f.diff(x, m) ** 2 - (-1) ** m * f.diff(x, 2 * m) * f)
    yield r"""Only $f^{(2m-1)}$ jumps at a knot, and in $b$ it multiplies $f$, which is 0 there.
        So $b$ is continuous, and it is 0 outside the knots. Hence $J(f) = 0$, and $f$ is a
        polynomial of degree below $m$ with $n$ zeros, which by W6-rank is 0."""


@wb.claim(
    "W6-degree",
    r"""On every piece the coefficient of $x^{2m}$ in $f_\lambda$ is $(-1)^{m-1} \sum c_i / (2m)!$,
    which $T'c = 0$ makes 0.""",
    scope=EVERY_N,
)
def _():
    for m in ORDERS:
        leading = (-1) ** (m - 1) / factorial(2 * m)
        yield f"For $m = {m}$, each branch of a section leads with this term, whatever its knot."
        yield vanish((branch - leading * x ** (2 * m)).diff(x, 2 * m) for branch in section(m))
    yield r"The first row of $T'c$ is $\sum c_i$, because $k_0 = 1$."
    yield wb.verify(k(0), 1)
