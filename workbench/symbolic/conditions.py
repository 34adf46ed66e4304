"""Functionals in exact form, and the side conditions of a space."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy

from workbench.core.errors import InputError
from workbench.core.functionals import Functional, FunctionalTerm, PointEvaluation, as_functional
from workbench.symbolic.parsing import FormulaLike, convert_to_expression
from workbench.symbolic.realness import read_formula
from workbench.symbolic.symbols import get_real_symbol, x

type Domain = tuple[sympy.Expr, sympy.Expr]
type ExactPoint = tuple[sympy.Expr, sympy.Expr, int]  # scale, point, derivative order
type ExactIntegral = tuple[sympy.Expr, sympy.Expr, sympy.Expr]  # weight, lower, upper
type ConditionsLike = str | Functional | Sequence[Functional] | Sequence[Condition]

CONDITION_NAMES = ("initial", "bernoulli", "periodic")

_TERM_PATTERN = re.compile(r"\b(f'*|integral)\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)")


@dataclass(frozen=True, repr=False)
class Condition:
    """The functional f ↦ Σ scale·f^(order)(point) + Σ ∫ weight·f, from lower to upper."""

    points: tuple[ExactPoint, ...] = ()
    integrals: tuple[ExactIntegral, ...] = ()

    def __call__(self, f: sympy.Expr, variable: sympy.Symbol = x) -> sympy.Expr:
        """Apply the functional to `f`. Integrals stay unevaluated until `doit`."""
        terms = [c * f.diff(variable, k).subs(variable, point) for c, point, k in self.points]
        for weight, lower, upper in self.integrals:
            terms.append(sympy.Integral(weight.subs(x, variable) * f, (variable, lower, upper)))
        return sympy.Add(*terms)

    @property
    def sites(self) -> set[sympy.Expr]:
        return {point for _, point, _ in self.points} | {
            e for _, *ends in self.integrals for e in ends
        }

    def substitute_values(self, values: Mapping[sympy.Expr, sympy.Expr]) -> Condition:
        points = tuple(
            (c.xreplace(values), point.xreplace(values), k) for c, point, k in self.points
        )
        integrals = tuple(tuple(e.xreplace(values) for e in part) for part in self.integrals)
        return Condition(points, integrals)

    @property
    def free_symbols(self) -> set[sympy.Symbol]:
        return sympy.Tuple(*self.points, *self.integrals).free_symbols - {x}

    def __repr__(self) -> str:
        parts = [(c, format_derivative(k, point)) for c, point, k in self.points]
        parts += [(w, f"f(x) dx on [{a}, {b}]") for w, a, b in self.integrals]
        text = [
            "∫ " * (i >= len(self.points)) + _format_coefficient(c) + name
            for i, (c, name) in enumerate(parts)
        ]
        return " + ".join(text).replace("+ -", "- ")


def build_named_conditions(name: str, order: int, domain: Domain) -> tuple[Condition, ...]:
    """Build "initial", "bernoulli" or "periodic", the last without orthogonality conditions."""
    (a, b), one = domain, sympy.S.One
    if name == "initial":
        return tuple(Condition(((one, a, k),)) for k in range(order))
    jumps = tuple(Condition(((one, b, k), (-one, a, k))) for k in range(order))
    return jumps if name == "periodic" else (Condition(integrals=((one, a, b),)), *jumps[:-1])


def read_conditions(conditions: ConditionsLike, domain: Domain) -> tuple[Condition, ...]:
    """Read explicit conditions: text, functionals, or the `Condition` objects of a space."""
    if isinstance(conditions, str):
        return _parse_conditions(conditions)
    if isinstance(conditions, list | tuple) and all(isinstance(c, Condition) for c in conditions):
        return tuple(conditions)
    if isinstance(
        conditions[0] if isinstance(conditions, list | tuple) else conditions, Functional
    ):
        return convert_functional(as_functional(conditions), domain)
    raise InputError(
        f"conditions must be one of {', '.join(CONDITION_NAMES)}, or a list of functionals such as "
        f"[wb.value(0), wb.value(1)], not {conditions!r:.80}"
    )


def _parse_conditions(text: str) -> tuple[Condition, ...]:
    """Conditions such as "f(0), f'(1) + 2*f(1), integral(0, 1)" or "integral(0, 1, weight)"."""
    terms: dict[sympy.Symbol, tuple[str, list[sympy.Expr]]] = {}

    def insert_placeholder(match: re.Match[str]) -> str:
        name = f"__{len(terms)}"
        terms[get_real_symbol(name)] = (
            match[1],
            [convert_to_expression(part) for part in match[2].split(",")],
        )
        return name

    conditions = []
    for part in _TERM_PATTERN.sub(insert_placeholder, text).split(","):
        remainder, points, integrals = convert_to_expression(re.sub(r"=\s*0\s*$", "", part)), [], []
        for placeholder in [u for u in terms if remainder.has(u)]:
            scale, (kind, values) = remainder.diff(placeholder), terms[placeholder]
            if scale.has(*terms) or len(values) not in ((2, 3) if kind == "integral" else (1,)):
                break
            remainder = remainder.subs(placeholder, 0)
            if kind == "integral":
                integrals.append((sympy.Mul(scale, *values[2:]), *values[:2]))
            else:
                points.append((scale, values[0], len(kind) - 1))
        if remainder != 0:
            raise InputError(
                f"conditions must be {', '.join(CONDITION_NAMES)}, or a linear list such as "
                f'"f(0), f\'(1) + 2*f(1), integral(0, 1)", not {text!r:.80}'
            )
        conditions.append(Condition(tuple(points), tuple(integrals)))
    return tuple(conditions)


def convert_functional(
    functional: Functional, domain: Sequence[FormulaLike] | None = None
) -> tuple[Condition, ...]:
    """One `Condition` for each row. A convolution without limits runs over `domain`."""
    points: list[list[ExactPoint]] = [[] for _ in range(functional.size)]
    integrals: list[list[ExactIntegral]] = [[] for _ in range(functional.size)]
    for term in functional.terms:
        for i, row in enumerate(term.rows):
            parts = points if isinstance(term, PointEvaluation) else integrals
            parts[row].append(_convert_term(term, i, domain))
    return tuple(Condition(tuple(p), tuple(i)) for p, i in zip(points, integrals, strict=True))


def _convert_term(
    term: FunctionalTerm, index: int, domain: Sequence[FormulaLike] | None
) -> ExactPoint | ExactIntegral:
    scale = read_formula(term.scale[index], "the factor of a functional")
    if isinstance(term, PointEvaluation):
        return scale, read_formula(term.location[index], "a point"), term.order
    if term.lower is not None and term.upper is not None:
        domain = term.lower[index], term.upper[index]
    if domain is None:
        raise InputError("a convolution needs over= or a domain")
    lower, upper = (read_formula(end, "a limit of an integral") for end in domain)
    if callable(term.weight) and not isinstance(term.weight, sympy.Expr):
        raise InputError("here the weight of an integral must be a formula in wb.x, not a function")
    weight = read_formula(1 if term.weight is None else term.weight, "a weight")
    if term.location is not None:
        weight = weight.subs(x, convert_to_expression(term.location[index]) - x)
    return scale * weight / (upper - lower if term.is_mean else 1), lower, upper


def format_derivative(order: int, point: sympy.Expr) -> str:
    primes = "'" * order if order < 4 else f"^({order})"
    return f"f{primes}({point})"


def _format_coefficient(factor: sympy.Expr) -> str:
    return {1: "", -1: "-"}.get(factor, f"({factor})*" if factor.is_Add else f"{factor}*")
