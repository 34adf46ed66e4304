"""Random true identities and their mutants. Truth is determined without the prover.

Run as a script, it prints the table in docs/verify.md.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass
from functools import reduce

import numpy as np
import sympy
from numpy.polynomial import Polynomial
from sympy import Eq, Identity, MatrixSymbol, ZeroMatrix

import workbench as wb

n, p = sympy.symbols("n p", integer=True, positive=True)
alpha = sympy.Symbol("alpha", positive=True)
x, y = sympy.symbols("x y", real=True)
f, g = sympy.symbols("f g", cls=sympy.Function)
A, B, S = (MatrixSymbol(name, n, n) for name in "ABS")
C, T, U = MatrixSymbol("C", p, p), MatrixSymbol("T", n, p), MatrixSymbol("U", n, p)
L, N = MatrixSymbol("L", p, n), MatrixSymbol("N", n, n - p)
SYMMETRIC, UNBIASED = Eq(S.T, S), Eq(L * T, Identity(p))
CONTRAST = Eq(T.T * N, ZeroMatrix(p, n - p))


@dataclass
class RandomIdentity:
    lhs: sympy.Expr
    rhs: sympy.Expr
    given: list[sympy.Basic]
    is_true: bool


def generate_matrix_claim(rng, mutate):
    def sample_square_matrix():
        candidates = [
            A,
            B,
            S,
            A.T,
            B.I,
            alpha * A,
            A * B,
            A + B,
            S + alpha * Identity(n),
            B + U * T.T,
        ]
        return rng.choice(candidates)

    def sample_tall_matrix():
        return rng.choice([T, U, A * T, T + U, L.T, U * C, alpha * T])

    a, b, u, v, identity = (
        sample_square_matrix(),
        sample_square_matrix(),
        sample_tall_matrix(),
        sample_tall_matrix().T,
        Identity(n),
    )
    gls = (T.T * S.I * T).I * T.T * S.I
    lhs, rhs, given = rng.choice(
        [
            lambda: ((a + u * C * v).I, a.I - a.I * u * (C.I + v * a.I * u).I * v * a.I, []),
            lambda: ((alpha * identity + u * v).I * u, u * (alpha * Identity(p) + v * u).I, []),
            lambda: ((a.I + b.I).I, a - a * (a + b).I * a, []),
            lambda: (a.I - (a + b).I, (a + a * b.I * a).I, []),
            lambda: (a.I - (a + u * v).I, a.I * u * v * (a + u * v).I, []),
            lambda: (
                (a * S * a.T).T + (a + b) ** 2,
                a * (S * a.T + a + b) + b * (a + b),
                [SYMMETRIC],
            ),
            lambda: (
                N * (N.T * a * N).I * N.T * a,
                identity - a.I * T * (T.T * a.I * T).I * T.T,
                [CONTRAST],
            ),
            lambda: (
                (L - gls) * S * (L - gls).T,
                L * S * L.T - gls * S * gls.T,
                [SYMMETRIC, UNBIASED],
            ),
            lambda: ((identity - T * L) * a * (T * L) ** 2, (a - T * L * a) * T * L, [UNBIASED]),
        ]
    )()
    if rng.random() < 0.4:
        context = sample_square_matrix()
        lhs, rhs = (context * lhs, context * rhs) if lhs.rows == n else (lhs * T.T, rhs * T.T)
    if mutate and given and rng.random() < 0.4:
        given = rng.sample(given, len(given) - 1)
    elif mutate:
        rhs = mutate_expression(rhs, rng)
    if lhs.rows == lhs.cols and rng.random() < 0.2:
        lhs, rhs = sympy.Trace(lhs), sympy.Trace(rhs.T)
    generator = np.random.default_rng(rng.getrandbits(32))
    points = [sample_matrix_point(given, generator) for _ in range(3)]
    return RandomIdentity(
        lhs,
        rhs,
        given,
        has_agreeing_pair(
            [
                (evaluate_numerically(lhs, point), evaluate_numerically(rhs, point))
                for point in points
            ]
        ),
    )


def mutate_expression(expr, rng):
    """`expr` with one mutation: a sign, a transpose, an order, an inverse, or α for 1/α."""
    mutations = []
    for node in sympy.preorder_traversal(expr):
        if node == alpha:
            mutations.append((node, 1 / alpha))
        elif isinstance(node, sympy.MatrixExpr) and not node.is_Identity:
            mutations.append((node, -node))
            if node.rows == node.cols:
                mutations.append((node, node.T))
                mutations += [(node, node.arg)] if node.is_Inverse else []
            if node.is_MatMul and all(getattr(m, "shape", 0) == node.shape for m in node.args):
                mutations += [(node, sympy.MatMul(*node.args[::-1]))] * 3
    return expr.xreplace(dict([rng.choice(mutations)]))


def sample_matrix_point(given, generator):
    point = {n: 5, p: 2, alpha: 1.7}
    for matrix in A, B, S, C, T, U, L, N:
        shape = [int(evaluate_numerically(size, point)) for size in matrix.shape]
        point[matrix] = generator.normal(size=shape) + 2 * np.eye(*shape)
    if SYMMETRIC in given:
        point[S] = point[S] + point[S].T
    if UNBIASED in given:
        point[L] = np.linalg.solve(point[L] @ point[T], point[L])
    if CONTRAST in given:
        point[N] -= point[T] @ np.linalg.pinv(point[T]) @ point[N]
    return point


def evaluate_numerically(expr, point):
    """A matrix expression in floating point."""
    if expr in point:
        return point[expr]
    if expr.is_Number:
        return float(expr)
    operands = [evaluate_numerically(arg, point) for arg in expr.args]
    match expr:
        case sympy.Identity():
            return np.eye(int(operands[0]))
        case sympy.ZeroMatrix():
            return np.zeros([*map(int, operands)])
        case sympy.Add():
            return sum(operands)
        case sympy.Mul():
            return reduce(np.dot, operands)
        case sympy.MatPow():
            return np.linalg.matrix_power(operands[0], int(operands[1]))
    return {sympy.Pow: pow, sympy.Transpose: np.transpose, sympy.Trace: np.trace}[type(expr)](
        *operands
    )


def has_agreeing_pair(pairs):
    return any(np.abs(a - b).max() < 1e-8 * (1 + np.abs(a).max()) for a, b in pairs)


def generate_scalar_claim(rng, mutate):
    """An identity of elementary functions. A mutant differs by 1e-80, or lacks a sign condition."""
    a, b = (rng.randint(1, 4) * v + rng.randint(0, 3) for v in rng.sample([x, y, x * y], 2))
    sign_dependent = [
        (sympy.sqrt(a**2), a),
        (sympy.log(a**2), 2 * sympy.log(a)),
        (abs(a + b), a + b),
        (sympy.sqrt(a) * sympy.sqrt(b), sympy.sqrt(a * b)),
    ]
    unconditional = [
        (sympy.sin(a + b), sympy.sin(a) * sympy.cos(b) + sympy.cos(a) * sympy.sin(b)),
        (sympy.cosh(2 * a), 1 + 2 * sympy.sinh(a) ** 2),
        (1 / a - 1 / (a + b), b / (a**2 + a * b)),
        ((a + b) ** 3, sympy.expand((a + b) ** 3)),
    ]
    lhs, rhs = identity = rng.choice(sign_dependent + unconditional)
    given = [x > 0, y > 0] if identity in sign_dependent else []
    if mutate and given and rng.random() < 0.6:
        return RandomIdentity(lhs, rhs, [], False)
    return RandomIdentity(lhs, rhs + int(mutate) * a / 10**80, given, not mutate)


def generate_integral_claim(rng, mutate):
    """∫ c·f⁽ⁱ⁾g⁽ʲ⁾ with the derivatives of f moved across, under conditions that allow it."""
    i, j, weight = rng.randint(1, 3), rng.randint(0, 2), rng.choice([1, 1 + x, x**2 + 2])
    conditions = [(order, end) for order in range(i) for end in (0, 1)]
    sign = (-1) ** i
    if mutate and rng.random() < 0.6:
        conditions.remove(rng.choice(conditions))
    elif mutate:
        sign = -sign
    other = weight * g(x).diff(x, j)
    lhs, rhs = (
        sympy.Integral(body, (x, 0, 1))
        for body in (f(x).diff(x, i) * other, sign * f(x) * other.diff(x, i))
    )
    given = [Eq(f(x).diff(x, order).subs(x, end), 0) for order, end in conditions]
    # Hermite interpolation: f has the derivative 1 wherever no condition makes it 0.
    boundary_terms = [(order, end) for order in range(i) for end in (0, 1)]
    rows = [[Polynomial.basis(k).deriv(m)(end) for k in range(2 * i)] for m, end in boundary_terms]
    first = Polynomial(np.linalg.solve(rows, [term not in conditions for term in boundary_terms]))
    first += Polynomial([0, 1, -1]) ** i
    second = Polynomial([float(c) for c in sympy.Poly(weight, x).all_coeffs()[::-1]])
    second *= Polynomial([rng.uniform(1, 2) for _ in range(8)]).deriv(j)
    sides = (first.deriv(i) * second).integ()(1), sign * (first * second.deriv(i)).integ()(1)
    return RandomIdentity(lhs, rhs, given, has_agreeing_pair([sides]))


CLAIM_GENERATORS = {
    "matrix": generate_matrix_claim,
    "scalar": generate_scalar_claim,
    "integral": generate_integral_claim,
}


def generate_verdicts(kind, count, seed=0):
    rng = random.Random(seed)
    for index in range(count):
        claim = CLAIM_GENERATORS[kind](rng, mutate=index % 2 == 1)
        yield claim, wb.verify(claim.lhs, claim.rhs, given=claim.given)


if __name__ == "__main__":
    for kind in CLAIM_GENERATORS:
        counts = Counter(
            (c.is_true, v.status) for c, v in generate_verdicts(kind, int(sys.argv[1]), seed=1)
        )
        print(
            kind,
            *(f"{is_true} and {status}: {k};" for (is_true, status), k in sorted(counts.items())),
        )
