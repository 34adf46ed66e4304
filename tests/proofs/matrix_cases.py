"""Matrix identities from the textbooks, and false variants: name → (lhs, rhs, given)."""

import sympy
from sympy import BlockMatrix, Determinant, Eq, Identity, MatrixSymbol, Q, Trace, ZeroMatrix

n, p, q = sympy.symbols("n p q", integer=True, positive=True)
a, lam = sympy.symbols("alpha lambda", positive=True)
b = sympy.Symbol("b")
A, B, M, S, R, P = (MatrixSymbol(name, n, n) for name in "ABMSRP")
T, U, X, Q1 = (MatrixSymbol(name, n, p) for name in ["T", "U", "X", "Q1"])
V, L, G = (MatrixSymbol(name, p, n) for name in "VLG")
C, R1 = MatrixSymbol("C", p, p), MatrixSymbol("R1", p, p)
Z, W, Q2, N = (
    MatrixSymbol(*spec) for spec in [("Z", n, q), ("W", q, q), ("Q2", n, n - p), ("N", n, q)]
)
y, c, v, w = (MatrixSymbol(name, n, 1) for name in "ycvw")
d, u = MatrixSymbol("d", p, 1), MatrixSymbol("u", q, 1)
In, Ip = Identity(n), Identity(p)


def require_zero(matrix):
    return Eq(matrix, ZeroMatrix(*matrix.shape))


def require_symmetric(*matrices):
    return [Eq(matrix.T, matrix) for matrix in matrices]


def build_gls_estimator(design, covariance):
    return (design.T * covariance.I * design).I * design.T * covariance.I


def build_residual_operator(covariance, design=T):
    return covariance.I * (In - design * build_gls_estimator(design, covariance))


def build_contrast_inverse(covariance, basis=Q2):
    return basis * (basis.T * covariance * basis).I * basis.T


def stack_blocks(*blocks):
    return BlockMatrix([[block] for block in blocks])


def build_henderson_matrix(weight):
    top, bottom = [X.T * R.I * X, X.T * R.I * Z], [Z.T * R.I * X, Z.T * R.I * Z + weight * W.I]
    return BlockMatrix([top, bottom])


def build_mixed_equations(weight):
    fitted = X * d + Z * u
    return [
        Eq(X.T * R.I * fitted, X.T * R.I * y),
        Eq(Z.T * R.I * fitted + weight * W.I * u, Z.T * R.I * y),
    ]


K = S + n * lam * In
HAT = T * build_gls_estimator(T, K) + S * build_residual_operator(K)
MARGINAL = R + Z * W * Z.T / a
BETA = build_gls_estimator(X, MARGINAL) * y
BLUP = W * Z.T * MARGINAL.I * (y - X * BETA) / a
HENDERSON_RHS = stack_blocks(X.T * R.I * y, Z.T * R.I * y)
BORDERED = BlockMatrix([[M, T], [T.T, ZeroMatrix(p, p)]])
COMPLETE = Eq(Q1 * Q1.T + Q2 * Q2.T, In)
QR = [
    Eq(T, Q1 * R1),
    Eq(Q1.T * Q1, Ip),
    Eq(Q2.T * Q2, Identity(n - p)),
    require_zero(Q1.T * Q2),
    COMPLETE,
]
GLS = build_gls_estimator(X, M)
EXCESS_COVARIANCE = L * M * L.T - (X.T * M.I * X).I, (L - GLS) * M * (L - GLS).T
SCHUR = C - V * A.I * U
PARTITIONED = BlockMatrix([[A, U], [V, C]])
CENTERING = In - sympy.OneMatrix(n, n) / n
PROJECTION = X * (X.T * X).I * X.T
PENROSE = [Eq(X * G * X, X), Eq(G * X * G, G), *require_symmetric(X * G, G * X)]
JOINT_DESIGN = BlockMatrix([[X, Z]])
TWO_BY_TWO = MatrixSymbol("E", 2, 2)
DIFFUSE = M + b * X * X.T
REML = Determinant(Q2.T * M * Q2), Determinant(M) * Determinant(X.T * M.I * X)
ERROR_CONTRASTS = [require_zero(X.T * Q2), Eq(Q2.T * Q2, Identity(n - p))]
WHITENING = M ** sympy.Rational(-1, 2)
kron = sympy.KroneckerProduct

TRUE = {
    "woodbury": ((A + U * C * V).I, A.I - A.I * U * (C.I + V * A.I * U).I * V * A.I, []),
    "woodbury, C singular": (
        (A + U * C * V).I,
        A.I - A.I * U * (Ip + C * V * A.I * U).I * C * V * A.I,
        [],
    ),
    "woodbury, scaled": (MARGINAL.I, R.I - R.I * Z * (a * W.I + Z.T * R.I * Z).I * Z.T * R.I, []),
    "push-through": ((In + U * V).I * U, U * (Ip + V * U).I, []),
    "ridge": ((X.T * X + b * Ip).I * X.T, X.T * (X * X.T + b * In).I, []),
    "gain": (W * Z.T * (Z * W * Z.T + R).I, (W.I + Z.T * R.I * Z).I * Z.T * R.I, []),
    "hua": ((A + A * B.I * A).I + (A + B).I, A.I, []),
    "parallel sum": ((A.I + B.I).I, A * (A + B).I * B, []),
    "resolvent": ((A + a * In).I - (A + b * In).I, (b - a) * (A + a * In).I * (A + b * In).I, []),
    "henderson, solved": (build_henderson_matrix(a) * stack_blocks(BETA, BLUP), HENDERSON_RHS, []),
    "henderson, inverted": (
        build_henderson_matrix(a).I * HENDERSON_RHS,
        stack_blocks(BETA, BLUP),
        require_symmetric(R, W),
    ),
    "henderson gives gls": (d, BETA, build_mixed_equations(a)),
    "henderson gives blup": (u, BLUP, build_mixed_equations(a) + require_symmetric(R, W)),
    "henderson in blocks": (
        stack_blocks(d, u),
        stack_blocks(BETA, BLUP),
        [Eq(build_henderson_matrix(a) * stack_blocks(d, u), HENDERSON_RHS)],
    ),
    "kimeldorf-wahba": (
        BORDERED * stack_blocks(build_residual_operator(M) * y, build_gls_estimator(T, M) * y),
        stack_blocks(y, ZeroMatrix(p, 1)),
        [],
    ),
    "kimeldorf-wahba, unique": (
        c,
        build_residual_operator(K) * y,
        [Eq(K * c + T * d, y), require_zero(T.T * c)],
    ),
    "Q2, by QR": (In - HAT, n * lam * build_contrast_inverse(K), QR + require_symmetric(S)),
    "Q2, by dimension": (
        build_residual_operator(K),
        build_contrast_inverse(K),
        [require_zero(T.T * Q2)],
    ),
    "Q2, by projection": (
        build_residual_operator(M),
        build_contrast_inverse(M, N),
        [require_zero(T.T * N), Eq(T * (T.T * T).I * T.T + N * N.T, In)],
    ),
    "Q2, T in Q1": (
        build_residual_operator(M),
        build_contrast_inverse(M, N),
        [Eq(T, Q1 * R1), require_zero(T.T * N), Eq(Q1 * Q1.T + N * N.T, In)],
    ),
    "Q2, complete": (
        build_residual_operator(M),
        build_contrast_inverse(M),
        [require_zero(T.T * Q2), COMPLETE],
    ),
    "Q2, sizes implied": (
        build_residual_operator(M),
        build_contrast_inverse(M, N),
        [require_zero(T.T * N), Eq(Q1 * Q1.T + N * N.T, In)],
    ),
    "Q2, sizes given": (
        build_residual_operator(M),
        build_contrast_inverse(M, N),
        [require_zero(T.T * N), Eq(p + q, n)],
    ),
    "Q2, M named": (
        In - T * build_gls_estimator(T, M) - S * build_residual_operator(M),
        n * lam * build_contrast_inverse(M),
        [Eq(M, K), *QR],
    ),
    "AT = T": (HAT * T, T, []),
    "A symmetric": (HAT.T, HAT, require_symmetric(S)),
    "gauss-markov": (*EXCESS_COVARIANCE, [Eq(L * X, Ip), *require_symmetric(M)]),
    "PMP = P": (
        build_residual_operator(M) * M * build_residual_operator(M),
        build_residual_operator(M),
        [],
    ),
    "gls ignores XX'": (build_gls_estimator(X, DIFFUSE), GLS, []),
    "block inverse": (
        PARTITIONED.I,
        BlockMatrix(
            [[A.I + A.I * U * SCHUR.I * V * A.I, -A.I * U * SCHUR.I], [-SCHUR.I * V * A.I, SCHUR.I]]
        ),
        [],
    ),
    "corner of an inverse": (PARTITIONED.I[n:, n:], SCHUR.I, []),
    "frisch-waugh": (
        JOINT_DESIGN * (JOINT_DESIGN.T * JOINT_DESIGN).I * JOINT_DESIGN.T,
        PROJECTION
        + (In - PROJECTION) * Z * (Z.T * (In - PROJECTION) * Z).I * Z.T * (In - PROJECTION),
        [],
    ),
    "sherman-morrison": (
        (A + v * w.T).I,
        A.I - A.I * v * (Identity(1) + w.T * A.I * v).I * w.T * A.I,
        [],
    ),
    "sherman-morrison, scalar": (
        (A + v * w.T).I,
        A.I - A.I * v * w.T * A.I / (1 + Trace(w.T * A.I * v)),
        [],
    ),
    "sherman-morrison, indexed": (
        (A + v * w.T).I,
        A.I - A.I * v * w.T * A.I / (1 + (w.T * A.I * v)[0, 0]),
        [],
    ),
    "square of a sum": (
        (v + w).T * M * (v + w),
        v.T * M * v + 2 * v.T * M * w + w.T * M * w,
        require_symmetric(M),
    ),
    "scalars commute": (v.T * w * y.T * A * c, c.T * A.T * y * w.T * v, []),
    "pythagoras": (
        (y - X * d).T * M.I * (y - X * d),
        y.T * build_residual_operator(M, X) * y + (d - GLS * y).T * X.T * M.I * X * (d - GLS * y),
        require_symmetric(M),
    ),
    "trace of a projection": (Trace(In - X * GLS), n - p, []),
    "trace of a ridge": (
        Trace(X * (X.T * X + a * Ip).I * X.T),
        p - a * Trace((X.T * X + a * Ip).I),
        [],
    ),
    "form as a trace": (y.T * A * y, Trace(A * y * y.T), []),
    "centring": (CENTERING * CENTERING, CENTERING, []),
    "one-sided inverse": (B * A, In, [Eq(A * B, In)]),
    "orthogonal": ((P * A * P.T).I, P * A.I * P.T, [Q.orthogonal(P)]),
    "generalised inverse": (X * C * X.T * X, X, [Eq(X.T * X * C * X.T * X, X.T * X)]),
    "moore-penrose is unique": (G, L, PENROSE + [g.xreplace({G: L}) for g in PENROSE]),
    "cancelling": (A, B, [Eq(M * A, M * B), Q.positive_definite(M)]),
    "cancelling a scalar": (A, B, [Eq(b * A, b * B), sympy.Ne(b, 0)]),
    "alpha named": ((S + b * In).I * S, In - n * lam * K.I, [Eq(b, n * lam)]),
    "square roots": (
        (sympy.sqrt(a) * A + B) * (sympy.sqrt(a) * A - B),
        a * A**2 - B**2,
        [Eq(A * B, B * A)],
    ),
    "hermitian": (sympy.Adjoint((A + a * In).I), (A + a * In).I, [Eq(sympy.Adjoint(A), A)]),
    "entries": ((A + B.T)[0, 1], A[0, 1] + B[1, 0], []),
    "cayley-hamilton": (
        TWO_BY_TWO**2 - Trace(TWO_BY_TWO) * TWO_BY_TWO,
        -Determinant(TWO_BY_TWO) * Identity(2),
        [],
    ),
    "full rank": (GLS * X, Ip, [Q.fullrank(X), Q.positive_definite(M)]),
    "diagonal": (A * B.I, B.I * A, [Q.diagonal(A) & Q.diagonal(B)]),
    "a scalar that may be 0": (b * A * B, b * B * A, [Eq(b * A, b * In)]),
    "sylvester": (Determinant(In + U * V), Determinant(Ip + V * U), []),
    "determinant lemma": (
        Determinant(MARGINAL) * a**q,
        Determinant(R) * Determinant(W) * Determinant(a * W.I + Z.T * R.I * Z),
        [],
    ),
    "determinant, rank one": (
        Determinant(A + v * w.T),
        Determinant(A) * (1 + Trace(w.T * A.I * v)),
        [],
    ),
    "schur": (Determinant(PARTITIONED), Determinant(A) * Determinant(SCHUR), []),
    "determinant of a product": (Determinant(A * B * A.I), Determinant(B.T), []),
    "reml": (REML[0], REML[1] / Determinant(X.T * X), ERROR_CONTRASTS),
    "reml, by rank": (
        REML[0] * Determinant(X.T * X),
        REML[1],
        [*ERROR_CONTRASTS, Q.fullrank(X), Q.positive_definite(M)],
    ),
    "determinant, covariance named": (
        Determinant(M),
        Determinant(R) * Determinant(Identity(q) + W * Z.T * R.I * Z),
        [Eq(M, R + Z * W * Z.T)],
    ),
    "determinant, orthogonal": (Determinant(P * A * P.T), Determinant(A), [Q.orthogonal(P)]),
    "determinant of a root": (Determinant(WHITENING) ** -2, Determinant(M), []),
    "whitening": (WHITENING * M * WHITENING.T, In, [Q.positive_definite(M)]),
    "whitened": (build_gls_estimator(WHITENING * X, In) * WHITENING, GLS, [Q.positive_definite(M)]),
    "sum and product": (A * B, B * A, [Eq(A + 2 * B, A * B)]),
    "kronecker, product": (kron(X, A).T * kron(U, B + M), kron(X.T * U, A.T * B + A.T * M), []),
    "kronecker, inverse": (sympy.Inverse(kron(A, C) + kron(B, C)), kron((A + B).I, C.I), []),
    "kronecker, symmetric": (kron(A, C).T, kron(A, C), require_symmetric(A, C)),
    "kronecker, trace": (Trace(kron(A, C)), Trace(A) * Trace(C), []),
    "kronecker, determinant": (
        Determinant(kron(A, C)),
        Determinant(A) ** p * Determinant(C) ** n,
        [],
    ),
}

FALSE = {
    "woodbury, sign": ((A + U * C * V).I, A.I + A.I * U * (C.I + V * A.I * U).I * V * A.I, []),
    "woodbury, C": ((A + U * C * V).I, A.I - A.I * U * (C + V * A.I * U).I * V * A.I, []),
    "order": ((A * B).I, A.I * B.I, []),
    "henderson, 1/alpha": (
        build_henderson_matrix(1 / a) * stack_blocks(BETA, BLUP),
        HENDERSON_RHS,
        [],
    ),
    "henderson gives, 1/alpha": (u, BLUP, build_mixed_equations(1 / a) + require_symmetric(R, W)),
    "Q2, no lambda": (In - HAT, n * build_contrast_inverse(K), QR + require_symmetric(S)),
    "Q2, too few": (
        build_residual_operator(M),
        build_contrast_inverse(M, N),
        [require_zero(T.T * N), Eq(N.T * N, Identity(q))],
    ),
    "Q2, not orthogonal to T": (build_residual_operator(M), build_contrast_inverse(M), QR[1:]),
    "Q2, projection, sign": (
        build_residual_operator(M),
        -build_contrast_inverse(M, N),
        [require_zero(T.T * N), Eq(T * (T.T * T).I * T.T + N * N.T, In)],
    ),
    "A symmetric": (HAT.T, HAT, []),
    "gauss-markov, biased": (*EXCESS_COVARIANCE, require_symmetric(M)),
    "gauss-markov, asymmetric": (*EXCESS_COVARIANCE, [Eq(L * X, Ip)]),
    "rectangular projection": (PROJECTION, In, []),
    "rectangular inverse": (X * L, In, [Eq(L * X, Ip)]),
    "orthonormal columns": (Q1 * Q1.T, In, [Eq(Q1.T * Q1, Ip)]),
    "cancelling": (A, B, [Eq(M * A, M * B)]),
    "cancelling a scalar": (A, B, [Eq(b * A, b * B)]),
    "nilpotent": (A, 0, [require_zero(A * A)]),
    "oblique": (P.T, P, [Eq(P * P, P)]),
    "involution": (P, In, [Eq(P * P, In), Q.symmetric(P)]),
    "symmetric product": ((A * B).T, A * B, [Q.positive_definite(A), Q.positive_definite(B)]),
    "trace, order": (Trace(A * B * M), Trace(B * A * M), []),
    "trace of a projection": (Trace(PROJECTION), n, []),
    "weak inverse": (G * X * G, G, PENROSE[:1]),
    "sylvester, scaled": (Determinant(a * In + U * V), Determinant(a * Ip + V * U), []),
    "determinant of a sum": (Determinant(A + B), Determinant(A) + Determinant(B), []),
    "reml, no X'X": (*REML, ERROR_CONTRASTS),
    "reml, any basis": (REML[0], REML[1] / Determinant(X.T * X), ERROR_CONTRASTS[:1]),
    "determinant, reflection": (Determinant(P), 1, [Q.orthogonal(P)]),
    "determinant, singular start": (
        Determinant(A + P),
        2 * Determinant(A + P),
        [require_zero(P * P)],
    ),
    "whitening, asymmetric": (WHITENING * M * WHITENING.T, In, []),
    "sum and product, shifted": (A * B, B * A, [Eq(A + B, A * B + In)]),
    "kronecker, order": (kron(A, B), kron(B, A), []),
    "kronecker, determinant": (
        Determinant(kron(A, C)),
        Determinant(A) ** n * Determinant(C) ** p,
        [],
    ),
    "tiny": (A * (1 + sympy.Rational(1, 10**80)), A, []),
    "irrational": (sympy.sqrt(2) * A * B, sympy.sqrt(2) * B * A, []),
    "hadamard": (sympy.HadamardProduct(A, B), A * B, []),
}

OPEN = {
    "derivative": (sympy.Derivative(Trace(K.I), lam), -n * Trace(K**-2), []),
    "limit": (sympy.Limit(a * Trace(S + a * In), a, 0) + a, a, []),
    "contradiction": (A, B, [Eq(A, In), Eq(A, 2 * In)]),
    "no finite solution": (A * B * B - B * B * A, 2 * B, [Eq(A * B - B * A, In)]),
    "no inverse": (A.I, B, [require_zero(A)]),
    "false at one irrational": (A, 0, [require_zero((b**2 - 2) * A)]),
    "false if complex": (sympy.Adjoint(A), A.T, []),
    "every diagonal entry": (Trace(A), n, [Eq(A[q, q], 1)]),
    "rounding": (0.1 * A + 0.2 * A, 3 * A / 10, []),
}
