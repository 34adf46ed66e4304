"""`wb.adjoint`. A*h is the representer of f ↦ ⟨h, Af⟩, so one rule serves every operator."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
import sympy

from workbench.core.errors import InputError
from workbench.core.shared_precision import preserve_precision
from workbench.proofs.parts import Jet, convert_from_jets, convert_to_jets
from workbench.proofs.scalars import DEFAULT_TIMEOUT_SECONDS
from workbench.proofs.statement import is_matrix, parse_side
from workbench.proofs.verdict import ProofLine, Verdict, format_latex_block, format_line
from workbench.proofs.verify import verify
from workbench.spaces.inner_products import (
    L2,
    InnerProduct,
    InnerProductLike,
    MatrixLike,
    NativeInnerProduct,
    Vectors,
    convert_to_exact_matrix,
    is_outside_domain,
    read_inner_product,
)
from workbench.spaces.linear_maps import LinearMap, OperatorLike, build_linear_map
from workbench.spaces.pairings import Pairing
from workbench.symbolic.conditions import Condition
from workbench.symbolic.operators import Operator
from workbench.symbolic.parsing import FormulaLike, convert_to_expression
from workbench.symbolic.realness import (
    get_untyped_symbols,
    require_real,
)
from workbench.symbolic.symbols import x


@dataclass(frozen=True, repr=False)
class Adjoint:
    """The adjoint A*, with ⟨h, Af⟩ = ⟨A*h, f⟩ + boundary. Call it to apply it to an h.

    Attributes
    ----------
    domain, codomain : inner product
        The spaces of f and of h.
    f, h : sympy.Expr
        Arbitrary elements of the domain and the codomain.
    image : sympy.Expr
        Af.
    formula : sympy.Expr
        A*h.
    boundary : sympy.Expr
        The boundary terms, which are 0 unless the domain is an L2 space.
    conditions : tuple of sympy.Eq
        `boundary` is 0 for every f of the domain if and only if h satisfies these.
    hypotheses : tuple of sympy.Rel
        Inequalities that keep symbolic points and limits of integration inside the domain.
    """

    domain: InnerProduct
    codomain: InnerProduct
    f: sympy.Expr
    h: sympy.Expr
    image: sympy.Expr
    formula: sympy.Expr
    boundary: sympy.Expr = sympy.S.Zero
    conditions: tuple[sympy.Eq, ...] = ()
    hypotheses: tuple[sympy.Rel, ...] = ()

    def __call__(self, h: FormulaLike | MatrixLike) -> sympy.Expr:
        """Apply the adjoint.

        Parameters
        ----------
        h : formula in x, or vector
            An element of the codomain.

        Returns
        -------
        sympy.Expr
            A*h. Integrals stay unevaluated until `doit`.
        """
        if not is_matrix(self.h):
            h = convert_to_expression(h)
            image = self.formula.replace(self.h.func, lambda point: h.subs(x, point))
            return image.doit(integrals=False)
        h = parse_side([h] if np.isscalar(h) else h)
        if not is_matrix(h) or h.shape != self.h.shape:
            raise InputError(f"h must be a vector of {self.h.rows} entries")
        h = convert_to_exact_matrix(h) if isinstance(h, sympy.MatrixBase) else h
        if isinstance(self.h, sympy.MatrixBase):
            return self.formula.xreplace(dict(zip(self.h, h, strict=True)))
        return self.formula.xreplace({self.h: h}).doit()

    @property
    def operator(self) -> Operator:
        """A* as a differential operator. Raises InputError if it is not one."""
        formula = convert_to_jets(self.formula)
        jets = {j.order: j for j in formula.atoms(Jet) if j.unknown == self.h.func}
        if (
            is_matrix(self.h)
            or formula.has(sympy.Integral)
            or any(j.args != (x,) for j in jets.values())
        ):
            raise InputError("this adjoint is not a differential operator")
        orders = range(max(jets, default=0) + 1)
        return Operator(
            convert_from_jets(formula.diff(jets[k])) if k in jets else 0 for k in orders
        )

    @property
    def matrix(self) -> sympy.MatrixExpr:
        """A* as a matrix. Raises InputError unless it maps vectors to vectors."""
        if not isinstance(self.h, sympy.MatrixSymbol):
            raise InputError("this adjoint is not a matrix")
        return self.formula.xreplace({self.h: sympy.Identity(self.h.rows)}).doit()

    def verify(
        self, given: Iterable[sympy.Basic] = (), seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> Verdict:
        """Prove ⟨h, Af⟩ = ⟨A*h, f⟩ + boundary for arbitrary f and h, and that `conditions` suffice.

        Parameters
        ----------
        given : iterable, optional
            Additional hypotheses, as for `wb.verify`.
        seconds : float, optional
            The timeout of each proof.

        Returns
        -------
        Verdict
            Its assumptions list the matrices and subexpressions that are taken to be real.
        """
        given = [
            *given,
            *self.domain.build_hypotheses(self.f),
            *self.codomain.build_hypotheses(self.h),
        ]
        pairing = self.codomain.compute_inner_product(self.h, self.image)
        adjoint = self.domain.compute_inner_product(self.formula, self.f)
        sides = sympy.Tuple(pairing, adjoint)
        given += [*self.hypotheses, *map(sympy.Q.real, get_untyped_symbols(sides))]
        verdict = verify(pairing, adjoint + self.boundary, given, seconds)
        if verdict and isinstance(self.domain, L2) and self.boundary != 0:
            given += [*self.conditions, *(c(self.f) for c in self.domain.conditions)]
            boundary_verdict = verify(self.boundary, 0, given, seconds)
            step = "the boundary terms are 0 under the conditions on f and the adjoint ones on h"
            verdict &= Verdict("proved", steps=(step,)) if boundary_verdict else boundary_verdict
        if not verdict:
            return verdict
        # The identity is bilinear, so it defines the adjoint only where these are real.
        matrices = sides.atoms(sympy.MatrixSymbol) - {self.f, self.h}
        inputs = sympy.Tuple(pairing, self.domain.compute_inner_product(self.f, self.f))
        parts = [*sympy.ordered(matrices), *require_real(inputs, "the operator")]
        assumptions = (format_line(part, " is real") for part in parts)
        return replace(verdict, assumptions=(*verdict.assumptions, *assumptions))

    def _format_lines(self) -> list[ProofLine]:
        lines = [format_line("A*h = ", self.formula)]
        lines += [format_line("boundary terms: ", self.boundary)] * (self.boundary != 0)
        lines += [format_line("assuming ", hypothesis) for hypothesis in self.hypotheses]
        return lines + [
            format_line("adjoint condition: ", condition) for condition in self.conditions
        ]

    def __repr__(self) -> str:
        return "\n".join(self._format_lines())

    def _repr_latex_(self) -> str:
        return format_latex_block(self._format_lines())


@preserve_precision()
def adjoint(
    operator: OperatorLike, domain: InnerProductLike, codomain: InnerProductLike
) -> Adjoint:
    """Derive the adjoint A* of a linear operator A, defined by ⟨h, Af⟩ = ⟨A*h, f⟩ + boundary.

    A*h is the Riesz representer of the functional f ↦ ⟨h, Af⟩.

    Parameters
    ----------
    operator : str, Operator, Functional, matrix, Space, callable or tuple
        A differential operator (text, or built from `wb.D`), a functional, a matrix, a space (for
        the projection P₁), any linear function of the expression f(x), or a tuple of these (their
        product).
    domain, codomain : L2, Vectors, matrix or Space
        `wb.L2(a, b, weight, conditions)`, `wb.Vectors(R)`, a Gram matrix G (for u'Gv) or a derived
        space.

    Returns
    -------
    Adjoint

    Raises
    ------
    InputError
        If the operator is not linear, or takes a value or derivative that is not bounded on
        `domain`. Inner products are real, so complex input is rejected too.
    """
    source, target = read_inner_product(domain, "domain"), read_inner_product(codomain, "codomain")
    action = build_linear_map(operator, source)
    if isinstance(source, Vectors) and isinstance(target, Vectors):
        return _derive_matrix_adjoint(action, source, target)
    f, h = source.build_element("f"), target.build_element("h")
    image = _require_free_of_argument(action(f), h)
    if isinstance(target, Vectors):
        image = image if is_matrix(image) else sympy.ImmutableMatrix([image])
    elif is_matrix(image):
        raise InputError("the operator gives a vector, so its codomain must be wb.Vectors")
    pairing = target.compute_inner_product(h, image)
    require_real(pairing, "the operator")
    if isinstance(source, Vectors):
        gradient = sympy.ImmutableMatrix([pairing.diff(entry) for entry in f])
        if gradient.has(*f) or image.xreplace(dict.fromkeys(f, 0)) != 0:
            raise InputError("the operator is not linear")
        formula, hypotheses = (
            source.get_explicit_covariance() * gradient,
            _build_hypotheses(source, target, ()),
        )
        return Adjoint(source, target, f, h, image, formula, hypotheses=hypotheses)
    functional = Pairing(f.func).build_functional(pairing)
    codomain_ends = () if isinstance(target, Vectors) else target.domain
    if any(
        end in functional.sites and is_outside_domain(source.domain, end) for end in codomain_ends
    ):
        raise InputError(
            f"to give a function on the codomain's interval {list(codomain_ends)}, "
            f"the operator needs f outside the domain's interval {list(source.domain)}"
        )
    hypotheses = _build_hypotheses(source, target, functional.sites)
    formula = source.compute_representer(functional)
    result = Adjoint(source, target, f, h, image, formula, hypotheses=hypotheses)
    if isinstance(source, NativeInnerProduct) or not functional.points:
        return result
    interior_points = {point for _, point, _ in functional.points} - {*source.domain}
    if interior_points and interior_points <= {*codomain_ends}:
        raise InputError(
            f"the codomain's interval {list(codomain_ends)} ends inside the domain's "
            f"{list(source.domain)}, "
            "so a boundary term takes f at an interior point, which is not bounded on L2"
        )
    if interior_points or isinstance(target, Vectors):
        raise InputError("the value of f at a point is not bounded on L2: take a derived space")
    boundary = Condition(functional.points)(f)
    return replace(
        result, boundary=boundary, conditions=_derive_adjoint_conditions(functional, source)
    )


def _build_hypotheses(
    source: InnerProduct, target: InnerProduct, sites: Collection[sympy.Expr]
) -> tuple[sympy.Rel, ...]:
    """The inequalities on parameters under which intervals are ordered and `sites` are in range."""
    intervals = [space.domain for space in (source, target) if not isinstance(space, Vectors)]
    relations = [sympy.Lt(a, b) for a, b in intervals]
    if not isinstance(source, Vectors):
        a, b = source.domain
        for site in sympy.ordered(set(sites) - {a, b}):
            relations += [sympy.Le(a, site), sympy.Le(site, b)]
    return tuple(dict.fromkeys(r for r in relations if r is not sympy.true))


def _derive_matrix_adjoint(linear_map: LinearMap, source: Vectors, target: Vectors) -> Adjoint:
    try:
        matrix = linear_map(sympy.Identity(source.size))
    except sympy.ShapeError, TypeError:
        raise InputError("the operator is not linear, or not a product of matrices") from None
    if not is_matrix(matrix) or matrix.shape != (target.size, source.size):
        raise InputError(f"the operator must be a matrix of shape {(target.size, source.size)}")
    f, h = sympy.MatrixSymbol("f", source.size, 1), sympy.MatrixSymbol("h", target.size, 1)
    image = _require_free_of_argument(linear_map(f), h)
    require_real(image, "the operator")
    if not is_matrix(image) or verify(image, matrix * f).status == "refuted":
        raise InputError("the operator is not linear")
    formula = source.covariance * matrix.T * target.covariance.inv() * h
    return Adjoint(source, target, f, h, image, formula)


def _require_free_of_argument(image: sympy.Expr, h: sympy.Expr) -> sympy.Expr:
    parts = list(h) if isinstance(h, sympy.MatrixBase) else [h if is_matrix(h) else h.func]
    if image.has(*parts):
        raise InputError(f"{h} names the adjoint's argument: rename it in the operator")
    return image


def _derive_adjoint_conditions(functional: Condition, source: L2) -> tuple[sympy.Eq, ...]:
    """The conditions on h for the boundary terms to vanish on every f of the domain `source`."""
    if any(c.integrals or not c.sites <= set(source.domain) for c in source.conditions):
        raise InputError("the conditions of L2 must be on values and derivatives at its ends")
    forms = [functional, *source.conditions]
    sites = sorted(
        {(k, point) for form in forms for _, point, k in form.points}, key=sympy.default_sort_key
    )
    terms, *rows = (
        [sum(c for c, point, k in form.points if (k, point) == site) for site in sites]
        for form in forms
    )
    null_vectors = sympy.Matrix(len(rows), len(sites), lambda i, j: rows[i][j]).nullspace()
    constraints = (
        sympy.together(vector.dot(terms)).as_numer_denom()[0].expand() for vector in null_vectors
    )
    constraints = (
        z.primitive()[1] * (-1 if z.could_extract_minus_sign() else 1)
        for z in constraints
        if z != 0
    )
    return tuple(dict.fromkeys(sympy.Eq(constraint, 0) for constraint in constraints))
