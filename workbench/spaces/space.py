"""Reproducing kernel Hilbert spaces of differential penalties: derived, proved and evaluated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Integral

import numpy as np
import sympy
from numpy.typing import ArrayLike

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers, require_all_rows, to_float64
from workbench.core.pickling import Saveable
from workbench.core.types import Digits
from workbench.proofs.closed_forms import is_proved_zero
from workbench.proofs.kernels import prove_kernel, reject_unsupported_nodes
from workbench.proofs.verdict import Verdict
from workbench.spaces.derivation import (
    Derivation,
    Formulas,
    SpaceSpecification,
    are_independent,
    build_side_conditions,
    run_derivation,
)
from workbench.symbolic.conditions import Condition, ConditionsLike, Domain
from workbench.symbolic.gram import compute_gram_matrix
from workbench.symbolic.operators import (
    D,
    Operator,
    ParameterValues,
    Penalty,
    PenaltyLike,
    read_parameter_values,
)
from workbench.symbolic.parsing import (
    FormulaLike,
    convert_to_expression,
    describe_ambiguous_names,
    is_rounded,
    parse_expression,
)
from workbench.symbolic.realness import require_real_symbols
from workbench.symbolic.regularity import find_degeneracies
from workbench.symbolic.roots import Root
from workbench.symbolic.symbols import get_real_symbol, s, t, x
lazy from workbench.spaces.export import generate_source

MAX_GRAM_BYTES = 2**33


@dataclass(frozen=True, repr=False)
class Space(Saveable):
    """The reproducing kernel Hilbert space H₀ ⊕ H₁ of the penalty ∫ weight·(Lf)².

    Build one with `wb.derive` or `wb.spline`.

    Attributes
    ----------
    conditions : tuple of Condition
        The side conditions. H₁ is the functions at which they are 0.
    null_basis : tuple of sympy.Expr
        A basis of the null space H₀, in x.
    kernel : sympy.Expr
        The branch s ≤ t of the reproducing kernel of H₁ under ⟨f, g⟩ = ∫ weight·Lf·Lg.
    """

    specification: SpaceSpecification
    conditions: tuple[Condition, ...]
    null_basis: Formulas
    kernel: sympy.Expr

    @property
    def penalty(self) -> Penalty:
        """The operator and the weight."""
        return self.specification.penalty

    @property
    def operator(self) -> Operator:
        """The differential operator L."""
        return self.penalty.operator

    @property
    def domain(self) -> Domain:
        """The exact ends of the interval."""
        return self.specification.domain

    @property
    def periodic(self) -> bool:
        """Whether the side conditions are "periodic"."""
        return self.specification.conditions == "periodic"

    @property
    def parameters(self) -> tuple[str, ...]:
        """The sorted names of the parameters of the penalty, the domain and the conditions."""
        return self.specification.parameters

    @property
    def valid_range(self) -> Domain:
        """Where `kernel` is valid: initial conditions do not depend on the domain's right end."""
        is_unbounded = self.specification.conditions == "initial" and self.penalty.is_constant
        return self.domain[0], sympy.oo if is_unbounded else self.domain[1]

    @property
    def zero_points(self) -> list[float]:
        """The floats at which a side condition makes every f, and so the kernel, 0."""
        point_terms = (
            c.points[0] for c in self.conditions if len(c.points) == 1 and not c.integrals
        )
        sites = (point for _, point, order in point_terms if order == 0 and point.is_Rational)
        return [float(point) for point in sites if sympy.Rational(float(point)) == point]

    @cached_property
    def dual_basis(self) -> Formulas:
        """The null functions φ_ν at which condition ν is 1 and the others are 0."""
        return run_derivation(lambda: Derivation(self.specification).compute_dual_basis())

    @cached_property
    def degenerate(self) -> tuple[sympy.Equality, ...]:
        """The parameter values at which `kernel` divides by zero. `at` and `gram` accept them."""
        zeros = run_derivation(lambda: find_degeneracies(self.kernel))
        return tuple(sympy.Eq(f, 0, evaluate=False) for f in zeros)

    def at(self, params: ParameterValues | None) -> Space:
        """Substitute values for parameters, `degenerate` values included.

        Parameters
        ----------
        params : mapping or None
            Real values by name, for some or all of `parameters`.

        Returns
        -------
        Space
        """
        values = read_parameter_values(params, self.parameters)
        return (
            run_derivation(lambda: _substitute_parameters(self, frozenset(values.items())))
            if values
            else self
        )

    def gram(
        self,
        s: ArrayLike,
        t: ArrayLike | None = None,
        params: ParameterValues | None = None,
        digits: Digits = None,
    ) -> Array:
        """Evaluate the Gram matrix K(s_i, t_j).

        Parameters
        ----------
        s, t : array_like
            Points of the domain, as one column each. `t` defaults to `s`.
        params : mapping, optional
            A value for each of `parameters`.
        digits : int or "exact", optional
            The significant digits of each entry. The default is float64, accurate to 13 digits.

        Returns
        -------
        ndarray of shape (len(s), len(t))

        Raises
        ------
        InputError
            If a point is outside the domain, or the matrix would exceed `MAX_GRAM_BYTES`.
        """
        arithmetic, space = Arithmetic.from_digits(digits), self.at(params)
        if space.parameters:
            raise InputError(f"give a value to {', '.join(space.parameters)} in params=")
        left = space._read_points(s, "s")
        right = left if t is None else space._read_points(t, "t")
        max_entries = MAX_GRAM_BYTES // (8 if arithmetic.is_float64 else 400 + arithmetic.bits // 4)
        if len(left) * len(right) > max_entries:
            raise InputError(
                f"at this precision a matrix may have {max_entries} entries at most, "
                f"not {len(left)} by {len(right)}"
            )
        with arithmetic.use_precision():
            return arithmetic.to_public(
                compute_gram_matrix(space.kernel, left, right, arithmetic, zeros=space.zero_points)
            )

    def __call__(self, s: ArrayLike, t: ArrayLike) -> float | Array:
        """K(s, t) for two points, and `gram` for columns: scikit-learn calls it both ways."""
        matrix = self.gram(s, t)
        return float(matrix[0, 0]) if matrix.size == 1 and np.ndim(s) < 2 else matrix

    def verify(self) -> Verdict:
        """Prove the reproducing property ⟨K(·, t), f⟩ = f(t) and the norm identity, for any f.

        Returns
        -------
        Verdict
        """
        return prove_kernel(
            self.kernel, self.penalty, self.domain, self.conditions, self.null_basis
        )

    def export(self, language: str) -> str:
        """Generate stand-alone source code of the functions `kernel` and `null_basis`.

        Parameters
        ----------
        language : {"python", "r", "c"}

        Returns
        -------
        str

        Raises
        ------
        InputError
            If the kernel contains a special function or an integral without a closed form.
        """
        # `at` keeps an Integral, for which the parameters' values may give a closed form.
        has_integral = self.kernel.has(sympy.Integral)
        return generate_source(
            run_derivation(lambda: _derive_space(self.specification)) if has_integral else self,
            language,
        )

    def _read_points(self, values: ArrayLike, name: str) -> Array:
        points = np.atleast_1d(parse_numbers(values, name))
        if points.ndim > 2 or points.size != len(points):
            raise InputError(f"{name} must be one column, but has shape {points.shape}")
        points, (a, b) = points.ravel(), self.valid_range
        float_points = to_float64(points, name)
        require_all_rows(
            np.isfinite(float_points), float_points, f"{name} must be finite and not missing"
        )
        is_inside = (float_points >= float(a)) & (float_points <= float(b))
        if self.periodic and not is_inside.all():
            points = points.astype(object)
            points[~is_inside] = [
                a + (convert_to_expression(p) - a) % (b - a) for p in points[~is_inside]
            ]
        else:
            require_all_rows(is_inside, float_points, f"{name} must lie in the domain [{a}, {b}]")
            # The float nearest an end may lie just outside, where K(s, s) can be negative.
            for end, direction in (a, -1), (b, 1):
                for index in np.flatnonzero(float_points == float(end)):
                    if ((convert_to_expression(points[index]) - end) * direction).is_positive:
                        points = points.astype(object)
                        points[index] = end
        return points

    def __repr__(self) -> str:
        lines = [
            f"penalty     {self.penalty} on {list(self.domain)}",
            f"conditions  {', '.join(f'{c} = 0' for c in self.conditions)}",
            f"null basis  {', '.join(map(str, self.null_basis)) or 'none'}",
            f"K(s, t)     {self.kernel}  for s <= t",
        ]
        if degenerate := self.degenerate:
            lines.append(f"degenerate  {', '.join(f'{e.lhs} = 0' for e in degenerate)}")
        return "\n".join(lines)

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.latex()}$"

    def latex(self) -> str:
        """Format the penalty, the null space and the kernel as a LaTeX `aligned` environment."""
        a, b = map(sympy.latex, self.domain)
        weight = (
            "" if self.penalty.weight == 1 else rf"\left({sympy.latex(self.penalty.weight)}\right)"
        )
        basis = ", ".join(map(sympy.latex, self.null_basis))
        rows = [
            rf"J(f) &= \int_{{{a}}}^{{{b}}} {weight} (Lf)^2 \, dx",
            f"L &= {self.operator._latex()}",
            rf"\mathcal{{H}}_0 &= \operatorname{{span}} \left\{{ {basis} \right\}}",
            rf"K(s, t) &= {sympy.latex(self.kernel)}, \quad s \le t",
        ]
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def derive(
    penalty: PenaltyLike,
    domain: Sequence[FormulaLike] = (0, 1),
    conditions: ConditionsLike = "initial",
    weight: FormulaLike | None = None,
    null_basis: Iterable[FormulaLike] | None = None,
) -> Space:
    """Derive the null space and the reproducing kernel of the penalty ∫ weight·(Lf)².

    For initial conditions at a, K(s, t) = ∫ G(s, u) G(t, u)/weight(u) du from a to min(s, t), where
    G is the Green's function of L. Other conditions project that kernel in both arguments.

    Parameters
    ----------
    penalty : str or Operator
        L, as text such as "D^2*(D^2 + w^2)", or built from `wb.D` and `wb.x`.
    domain : pair of str, number or sympy.Expr, default (0, 1)
        The finite ends of the interval.
    conditions : str or list of functionals, default "initial"
        "initial", "bernoulli", "periodic", or as many functionals as the order of L.
    weight : str, number or sympy.Expr, optional
        A positive formula in x.
    null_basis : list of formulas, optional
        The solutions of Lf = 0, for an operator whose solutions SymPy does not find.

    Returns
    -------
    Space

    Raises
    ------
    InputError
        If L or the weight is singular on the domain, the conditions do not determine the null
        space, or no closed form is found within the timeout of 15 seconds.
    """
    return run_derivation(
        lambda: _derive_space(
            SpaceSpecification.from_input(penalty, domain, conditions, weight, null_basis)
        )
    )


def spline(m: int, periodic: bool = False, domain: Sequence[FormulaLike] = (0, 1)) -> Space:
    """Build the space of the polynomial spline penalty ∫ (f^(m))².

    On [0, 1] and for s ≤ t, K(s, t) = k_m(s) k_m(t) + (−1)^(m−1) k_2m(t − s), where k_n = B_n/n! is
    the scaled Bernoulli polynomial. The periodic kernel omits the first term.

    Parameters
    ----------
    m : int
        The order of the derivative, from 1 to 32.
    periodic : bool, default False
    domain : pair of str, number or sympy.Expr, default (0, 1)

    Returns
    -------
    Space
    """
    if not isinstance(m, Integral) or m < 1:
        raise InputError(f"the order m of a spline must be 1, 2, 3, …, not {m!r}")
    return derive(D**m, domain, "periodic" if periodic else "bernoulli")


def check_kernel(
    kernel: FormulaLike,
    penalty: PenaltyLike,
    domain: Sequence[FormulaLike] = (0, 1),
    conditions: ConditionsLike = "initial",
    weight: FormulaLike | None = None,
) -> Verdict:
    """Prove or refute that `kernel` is the reproducing kernel of a penalty.

    Parameters
    ----------
    kernel : str or sympy.Expr
        A formula in s and t. One that compares s with t is checked for s < t, s = t and s > t; any
        other is read as the branch s ≤ t.
    penalty, domain, conditions, weight
        As for `wb.derive`.

    Returns
    -------
    Verdict
        Undecided for a formula that contains a rounded float or a Sum.
    """
    specification = run_derivation(
        lambda: SpaceSpecification.from_input(penalty, domain, conditions, weight, None)
    )
    if isinstance(kernel, sympy.Expr) and any(map(is_rounded, kernel.atoms(sympy.Float))):
        return Verdict(
            "undecided", steps=("the formula contains a rounded float: write fractions",)
        )
    if isinstance(kernel, sympy.Expr) and kernel.has(sympy.Sum):
        return Verdict("undecided", steps=("the formula contains a Sum: write it in closed form",))
    inputs = sympy.Tuple(*(e for e in (kernel, weight, *domain) if isinstance(e, sympy.Expr)))
    # Before `expression`, which turns a random variable or a matrix into a real symbol.
    if (unsupported := reject_unsupported_nodes(inputs)) is not None:
        return unsupported
    require_real_symbols(kernel, "a kernel")
    names = {name: get_real_symbol(name) for name in specification.parameters}
    formula = (
        parse_expression(kernel, names)
        if isinstance(kernel, str)
        else convert_to_expression(kernel)
    )
    undeclared_names = sorted({v.name for v in formula.free_symbols} - names.keys())
    if isinstance(kernel, str) and (hint := describe_ambiguous_names(undeclared_names)):
        raise InputError(f"the kernel has a name that is not a parameter of the penalty: {hint}")
    if x in formula.free_symbols:
        raise InputError("a kernel is a formula in s and t, not in x")
    claim = (
        specification.penalty,
        specification.domain,
        run_derivation(lambda: build_side_conditions(specification)),
    )
    verdict = prove_kernel(formula, *claim, declared_symbols=inputs.free_symbols)
    if verdict.counterexample is None:
        return verdict
    if _holds_without_rounding(formula, *claim):
        reason = "the formula fails only by the rounding of a float in the penalty, domain or "
        return Verdict("undecided", steps=(reason + 'conditions: write "0.1" for a tenth',))
    if prove_kernel(formula.xreplace({s: t, t: s}), *claim):
        hint = "the formula is read for s ≤ t, and is right with s and t swapped"
        return replace(verdict, steps=(*verdict.steps, hint))
    return verdict


def _holds_without_rounding(
    kernel: sympy.Expr, penalty: Penalty, domain: Domain, conditions: tuple[Condition, ...]
) -> bool:
    """Whether `kernel` is proved once each rounded float is read as the nearby simple fraction."""
    terms = (term for c in conditions for term in (*c.points, *c.integrals))
    inputs = sympy.Tuple(*penalty.operator.coefficients, penalty.weight, *domain, *terms)
    fractions = {}
    for number in inputs.atoms(sympy.Rational):
        if number.q.bit_count() == 1 and is_rounded(sympy.Float(number, 15)):
            decimal = sympy.Rational(f"{float(number):.14g}")
            fraction = min(decimal, number.limit_denominator(10**4), key=lambda r: abs(r - number))
            if fraction != number:
                fractions[number] = fraction
    if not fractions:
        return False
    operator = Operator(c.xreplace(fractions) for c in penalty.operator.coefficients)
    a, b = (end.xreplace(fractions) for end in domain)
    penalty = Penalty(operator, penalty.weight.xreplace(fractions))
    return bool(
        prove_kernel(kernel, penalty, (a, b), [c.substitute_values(fractions) for c in conditions])
    )


@lru_cache(maxsize=64)
def _derive_space(specification: SpaceSpecification) -> Space:
    derivation = Derivation(specification)
    return Space(
        specification,
        derivation.conditions,
        derivation.compute_null_basis(),
        derivation.compute_kernel(),
    )


@lru_cache(maxsize=64)
def _substitute_parameters(
    space: Space, value_items: frozenset[tuple[sympy.Symbol, sympy.Expr]]
) -> Space:
    values = dict(value_items)
    specification = space.specification.substitute_parameters(values)
    # Variable coefficients need a search, so reuse the formulas where they remain valid.
    if not specification.penalty.is_constant:
        kernel, *basis = (f.xreplace(values) for f in (space.kernel, *space.null_basis))
        is_regular = not any(is_proved_zero(e.lhs.xreplace(values)) for e in space.degenerate)
        is_real = not sympy.Tuple(kernel, *basis).has(sympy.I, sympy.nan, sympy.zoo, Root)
        if is_regular and is_real and are_independent(tuple(basis), specification.domain[0]):
            conditions = tuple(c.substitute_values(values) for c in space.conditions)
            return Space(specification, conditions, tuple(basis), kernel)
    return _derive_space(specification)
