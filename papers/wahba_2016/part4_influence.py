r"""The influence matrix.

$A$ is built from the $c$ and $d$ of W6-cd, and all else is derived from that.
"""

import mpmath
import numpy as np
from sympy import BlockMatrix, Eq, Identity, Matrix, MatrixSymbol, Q, eye

import workbench as wb

from . import figures
from .notation import (
    LAM,
    ORDERS,
    Q1,
    Q2,
    QR,
    SITES,
    N,
    Sigma,
    Smoother,
    T,
    fit,
    lam,
    n,
    p,
    spline,
    y,
)

alpha = n * lam
solution = Smoother(T, Sigma, alpha)
A, M, In = solution.A, solution.M, Identity(n)
K = Q2 * (Q2.T * M * Q2).I * Q2.T
B, Inp = Q2.T * Sigma * Q2, Identity(n - p)


@wb.claim(
    "W6-decomp",
    r"""A spline's $\Sigma$ has the factorisations $\Gamma D \Gamma'$ and $LL'$, and its $T$ has
    $UDV'$ and $QR$, with $\Gamma$, $U$, $V$, $Q$ orthogonal and $L$, $R$ triangular.""",
    expect="confirmed",
)
def _():
    """That they exist for all such matrices is textbook linear algebra, and is not proved here."""
    example = spline(3, sorted(set(SITES)), 1)
    with mpmath.workdps(70):
        gram, basis = mpmath.matrix(example.Sigma.evalf(70)), mpmath.matrix(example.T.evalf(70))
        values, vectors = mpmath.eigsy(gram)
        u, singular, v = mpmath.svd_r(basis, full_matrices=True)
        lower, (q, r) = mpmath.cholesky(gram), mpmath.qr(basis)
        products = [
            vectors * mpmath.diag(values) * vectors.T,
            lower * lower.T,
            u[:, : basis.cols] * mpmath.diag(singular) * v,
            q * r,
        ]
        defects = [mpmath.norm(o.T * o - mpmath.eye(o.rows)) for o in (vectors, u, v, q)]
    yield "The four products:"
    yield map(wb.agree, products, [example.Sigma, example.Sigma, example.T, example.T], strict=True)
    yield "The departures from orthogonality, and the entries beyond the triangles:"
    defects += [
        factor[i, j]
        for factor in (lower.T, r)
        for i, j in np.ndindex(factor.rows, factor.cols)
        if i > j
    ]
    yield wb.agree(defects, 0)


@wb.claim("W6-resid", r"$(I - A) y = n \lambda c$.")
def _():
    return wb.verify((In - A) * y, alpha * solution.c(y))


@wb.claim("W6-infl", r"$I - A = n \lambda Q_2 (Q_2' M Q_2)^{-1} Q_2'$.")
def _():
    return wb.verify(In - A, alpha * K, given=QR)


@wb.claim(
    "W6-infl:solver",
    r"""For $m$ = 1, 2 and 3, on six points with a tie, W6-infl gives a fit's influence matrix,
    and the leverages and the trace that the linear-time solver finds.""",
    scope="this instance",
)
def _():
    yield "Any basis of the null space of $T'$ may stand for $Q_2$, so all stays rational."
    for m in ORDERS[:3]:
        example, found = spline(m, SITES, len(SITES) * LAM), fit(m, solver="linear")
        basis = Matrix.hstack(*example.T.T.nullspace())
        formula = (
            example.identity - example.alpha * basis * (basis.T * example.M * basis).inv() * basis.T
        )
        yield f"For $m = {m}$:"
        traces = (
            Matrix([[*found.leverage, found.df]]),
            Matrix([[*formula.diagonal(), formula.trace()]]),
        )
        yield wb.verify(Matrix(found.influence), formula) & wb.verify(*traces)


@wb.claim(
    "W6-AT",
    r"$AT = T$. Exact data from an $f$ in $H_0$ give back that $f$, whatever $\lambda$ is.",
)
def _():
    yield wb.verify(A * T, T)
    yield r"Data $y = T \theta$ give $c = 0$ and $d = \theta$."
    theta = MatrixSymbol("theta", p, 1)
    yield wb.verify(solution.c(T * theta), 0) & wb.verify(solution.d(T * theta), theta)


@wb.claim(
    "W6-eig",
    r"""The eigenvalues of $A$ are 1, $p$ times, and $d_\nu / (n \lambda + d_\nu)$ for the
    eigenvalues $d_\nu$ of $Q_2' \Sigma Q_2$.""",
    figure=figures.eigenvalues,
)
def _():
    U, D = MatrixSymbol("U", n - p, n - p), MatrixSymbol("D", n - p, n - p)
    given = [*QR, Eq(B, U * D * U.T), Q.orthogonal(U), Q.diagonal(D)]
    yield r"Let $Q_2' \Sigma Q_2 = UDU'$. The matrix $(Q_1, Q_2 U)$ is orthogonal,"
    both = BlockMatrix([[Q1, Q2 * U]])
    yield wb.verify(both * both.T, In, given=given)
    yield "its first block belongs to the eigenvalue 1,"
    yield wb.verify(A * Q1, Q1, given=QR)
    yield r"and by W6-infl its second to the diagonal of $D (n \lambda I + D)^{-1}$."
    yield wb.verify((In - alpha * K) * Q2 * U, Q2 * U * D * (alpha * Inp + D).I, given=given)


@wb.claim("W6-smoother", r"$0 \preceq A \preceq I$.")
def _():
    xi = MatrixSymbol("xi", N, n)
    gram = Smoother(T, xi.T * xi, alpha)
    A, C = gram.A, xi * gram.c(In)
    yield r"""Write $\Sigma = \xi' \xi$, and let $Cy = \sum c_i \xi_i$. Then $A$ and $I - A$ are
        both sums of squares: $A = A'A + n \lambda C'C$,"""
    yield wb.verify(A, A.T * A + alpha * C.T * C)
    yield r"and $I - A = (I - A)'(I - A) + n \lambda C'C$."
    yield wb.verify(In - A, (In - A).T * (In - A) + alpha * C.T * C)


@wb.claim(
    "W6-lim0",
    r"If $Q_2' \Sigma Q_2$ is positive definite, then $A \to I$ as $\lambda \to 0$.",
)
def _():
    def regular(a):
        return In - a * Q2 * (B + a * Inp).I * Q2.T

    yield r"$A = I - n \lambda Q_2 (Q_2' \Sigma Q_2 + n \lambda I)^{-1} Q_2'$,"
    yield wb.verify(A, regular(alpha), given=QR)
    yield r"which under the condition is continuous at $\lambda = 0$, and there equals $I$."
    yield wb.verify(regular(0), In, given=[Q.positive_definite(B)])


@wb.claim(
    "W6-lim0:printed",
    r"$A \to I$ as $\lambda \to 0$, whenever $T$ has rank $p$.",
    expect="refuted",
    affects="result",
)
def _():
    r"""With tied $x_i$ no function interpolates the data: as $\lambda \to 0$ the fit averages the
    ties. The limit is $I$ if $Q_2' \Sigma Q_2$ is positive definite, as it is for a spline on
    distinct points."""
    yield {"m": 1, "x": Matrix([[0, 0]])}
    yield r"The limit of $A$, against $I$:"
    yield wb.verify(spline(1, [0, 0], 2 * lam).A.limit(lam, 0), eye(2))


@wb.claim("W6-liminf", r"$A \to T (T'T)^{-1} T'$ as $\lambda \to \infty$.")
def _():
    def regular(epsilon):
        return In - Q2 * (epsilon * B + Inp).I * Q2.T

    yield r"""With $\epsilon = 1/(n \lambda)$,
        $A = I - Q_2 (\epsilon Q_2' \Sigma Q_2 + I)^{-1} Q_2'$,"""
    yield wb.verify(A, regular(1 / alpha), given=QR)
    yield r"which is continuous at $\epsilon = 0$, and there equals the projection."
    yield wb.verify(regular(0), T * (T.T * T).I * T.T, given=QR)
