"""Linear differential operators, and the penalties ∫ weight·(Lf)² made from them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import zip_longest
from math import comb
from numbers import Integral

import sympy
from sympy.core.function import AppliedUndef
lazy from sympy.printing.latex import LatexPrinter

from workbench.core.errors import InputError
from workbench.symbolic.parsing import (
    FormulaLike,
    check_expression_size,
    convert_to_expression,
    describe_ambiguous_names,
    parse_expression,
)
from workbench.symbolic.realness import read_formula
from workbench.symbolic.symbols import get_real_symbol, s, t, x

type PenaltyLike = str | Operator | Penalty
type ParameterValues = Mapping[str, FormulaLike] | Mapping[sympy.Symbol, FormulaLike]

MAX_ORDER = 32
MAX_TERMS = 300


@dataclass(frozen=True, init=False, repr=False)
class Operator:
    """The linear differential operator L = Σ coefficients[k]·Dᵏ, usually built from `wb.D`.

    Products compose by Leibniz's rule, so D*x is x*D + 1. `L(f)` applies the operator.

    Parameters
    ----------
    coefficients : iterable of str, number or sympy.Expr
        Formulas in x, in increasing order of derivative.
    solutions : iterable of sympy.Expr, optional
        A known basis of the solutions of Lf = 0.

    Notes
    -----
    The order is limited to `MAX_ORDER`, and the expanded coefficients to `MAX_TERMS` terms.
    """

    coefficients: tuple[sympy.Expr, ...]
    solutions: tuple[sympy.Expr, ...] = field(compare=False)  # of Lf = 0, set by annihilator

    __array_ufunc__ = None  # makes NumPy scalar * Operator dispatch to __rmul__

    def __init__(
        self, coefficients: Iterable[FormulaLike], solutions: Iterable[sympy.Expr] = ()
    ) -> None:
        exact = (read_formula(c, "a coefficient") for c in coefficients)
        expanded = [sympy.expand(check_expression_size(c), power_exp=False) for c in exact]
        while len(expanded) > 1 and expanded[-1] == 0:
            expanded.pop()
        if sum(len(sympy.Add.make_args(c)) for c in expanded) > MAX_TERMS:
            raise InputError(f"an expanded operator may have {MAX_TERMS} terms at most")
        object.__setattr__(self, "coefficients", tuple(expanded))
        object.__setattr__(self, "solutions", tuple(solutions))

    @property
    def order(self) -> int:
        """The order of the highest derivative."""
        return len(self.coefficients) - 1

    @property
    def is_constant(self) -> bool:
        """Whether the coefficients are free of x."""
        return not any(c.has(x) for c in self.coefficients)

    def __call__(self, f: FormulaLike, variable: sympy.Symbol = x) -> sympy.Expr:
        """Apply the operator: Σ coefficients[k]·f⁽ᵏ⁾.

        Parameters
        ----------
        f : str, number or sympy.Expr
            A formula in `variable`.
        variable : sympy.Symbol, default x

        Returns
        -------
        sympy.Expr
        """
        f, terms = convert_to_expression(f), []
        for k, coefficient in enumerate(self.coefficients):
            f = f.diff(variable) if k else f
            terms.append(coefficient.xreplace({x: variable}) * f)
        return sympy.Add(*terms)

    def __add__(self, other: Operator | FormulaLike) -> Operator:
        pairs = zip_longest(
            self.coefficients, _convert_to_operator(other).coefficients, fillvalue=0
        )
        return Operator(a + b for a, b in pairs)

    __radd__ = __add__

    def __neg__(self) -> Operator:
        return Operator(-c for c in self.coefficients)

    def __sub__(self, other: Operator | FormulaLike) -> Operator:
        return self + -_convert_to_operator(other)

    def __rsub__(self, other: Operator | FormulaLike) -> Operator:
        return -self + other

    def __mul__(self, other: Operator | FormulaLike) -> Operator:
        other = _convert_to_operator(other)
        _check_order(self.order + other.order)
        product = [sympy.S.Zero] * (self.order + other.order + 1)
        for j, b in enumerate(other.coefficients):
            # Leibniz: Dⁱ b = Σ C(i, k) b⁽ᵏ⁾ Dⁱ⁻ᵏ.
            for k in range(self.order + 1):
                b = check_expression_size(b.diff(x)) if k else b
                if b == 0:
                    break
                for i, a in enumerate(self.coefficients[k:], k):
                    product[i - k + j] += comb(i, k) * a * b
        return Operator(product)

    def __rmul__(self, other: Operator | FormulaLike) -> Operator:
        return _convert_to_operator(other) * self

    def __truediv__(self, other: Operator | FormulaLike) -> Operator:
        if isinstance(other, Operator):
            return other.__rtruediv__(self)
        return self * (1 / read_formula(other, "a coefficient"))

    def __rtruediv__(self, other: Operator | FormulaLike) -> Operator:
        raise InputError("dividing by an operator does not give a differential operator")

    def __pow__(self, exponent: int | sympy.Integer) -> Operator:
        if not isinstance(exponent, Integral) or exponent < 0:
            raise InputError(f"the power of an operator must be 0, 1, 2, …, not {exponent}")
        _check_order(max(self.order, 1) * int(exponent))
        result = Operator([1])
        for _ in range(int(exponent)):
            result = self * result
        return result

    def __repr__(self) -> str:
        return self._format_terms(lambda c: str(c).replace("**", "^"), "({})", "*", "D^{}")

    def _latex(self, printer: LatexPrinter | None = None) -> str:
        return self._format_terms(sympy.latex, r"\left({}\right)", " ", "D^{{{}}}")

    def _repr_latex_(self) -> str:
        return f"${self._latex()}$"

    def _format_terms(
        self,
        format_coefficient: Callable[[sympy.Expr], str],
        bracket_format: str,
        product_sign: str,
        power_format: str,
    ) -> str:
        text = ""
        for k, c in reversed(list(enumerate(self.coefficients))):
            if c == 0 and self.order:
                continue
            is_negative = c.could_extract_minus_sign()
            c = -c if is_negative else c
            factors = (
                [
                    bracket_format.format(format_coefficient(c))
                    if c.is_Add
                    else format_coefficient(c)
                ]
                if c != 1 or not k
                else []
            )
            factors += [power_format.format(k) if k > 1 else "D"] if k else []
            text += (" - " if is_negative else " + ") + product_sign.join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]


D = Operator([0, 1])


@dataclass(frozen=True)
class Penalty:
    """The penalty ∫ weight(x)·(Lf)² dx.

    Parameters
    ----------
    operator : Operator
        L, with real coefficients and an order from 1 to `MAX_ORDER`.
    weight : str, number or sympy.Expr, default 1
        A positive formula in x. It is stored as an exact expression.
    """

    operator: Operator
    weight: sympy.Expr = 1

    def __post_init__(self) -> None:
        weight = _parse_operator_text(self.weight) if isinstance(self.weight, str) else self.weight
        object.__setattr__(self, "weight", check_expression_size(read_formula(weight, "a weight")))
        if self.operator.order == 0:
            raise InputError(f"a penalty needs a derivative, as in D^2, but is {self.operator}")
        _check_order(self.operator.order)
        if self.weight.is_nonpositive:
            raise InputError(f"the weight of a penalty must be positive, not {self.weight}")
        for part in (*self.operator.coefficients, self.weight):
            if part.has(s, t):
                raise InputError("s and t are the arguments of kernels: a penalty's variable is x")
            if part.has(AppliedUndef):
                raise InputError(f"a penalty must be linear with known coefficients, not {part}")
            if part.has(sympy.I) or (part.is_number and not part.is_real):
                raise InputError(f"the coefficients of a penalty must be real, not {part}")

    @staticmethod
    def from_input(penalty: PenaltyLike) -> Penalty:
        """Convert an operator, or its text such as "D^2*(D^2 + w^2)", to a penalty."""
        if isinstance(penalty, Penalty):
            return penalty
        if isinstance(penalty, str):
            return _parse_penalty(penalty)
        if isinstance(penalty, Operator):
            return Penalty(penalty)
        raise InputError(f'a penalty is text such as "D^2" or an operator, not {penalty!r:.80}')

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The sorted names of the free symbols other than x."""
        parts = sympy.Tuple(*self.operator.coefficients, self.weight)
        return tuple(sorted(v.name for v in parts.free_symbols - {x}))

    @property
    def is_constant(self) -> bool:
        """Whether the coefficients and the weight are free of x."""
        return self.operator.is_constant and not self.weight.has(x)

    def substitute_parameters(self, params: ParameterValues | None) -> Penalty:
        """Return the penalty with exact values for the parameters in `params`."""
        values = read_parameter_values(params, self.parameters)
        if not values:
            return self
        operator = Operator(c.xreplace(values) for c in self.operator.coefficients)
        if operator.order < self.operator.order:
            raise InputError(f"the leading coefficient of {self.operator} vanishes at {values}")
        return Penalty(operator, self.weight.xreplace(values))

    def __str__(self) -> str:
        return f"{self.operator}" + ("" if self.weight == 1 else f" with weight {self.weight}")


def read_parameter_values(
    params: ParameterValues | None, parameter_names: tuple[str, ...]
) -> dict[sympy.Symbol, sympy.Expr]:
    """Convert `params` to exact real values by symbol. Every key must be in `parameter_names`."""
    if not isinstance(params, Mapping | None):
        raise InputError('params must map names to values, as in {"w": 6}')
    values = {}
    for name, raw_value in (params or {}).items():
        if str(name) not in parameter_names:
            raise InputError(
                f"there is no parameter {name}, only: {', '.join(parameter_names) or 'none'}"
            )
        try:
            value = convert_to_expression(raw_value)
        except InputError as error:
            raise InputError(f"parameter {name}: {error}") from None
        if not (value.is_number and value.is_real):
            hint = describe_ambiguous_names(sorted(map(str, value.free_symbols)))
            message = f"parameter {name} must be a real number, not {raw_value}"
            raise InputError(f"{message}: {hint}" if hint else message)
        values[get_real_symbol(str(name))] = value
    return values


def _parse_operator_text(text: str) -> Operator | sympy.Expr:
    return parse_expression(text, {"D": D})


@lru_cache(maxsize=256)
def _parse_penalty(text: str) -> Penalty:
    return Penalty(_convert_to_operator(_parse_operator_text(text)))


def _convert_to_operator(value: Operator | FormulaLike) -> Operator:
    return value if isinstance(value, Operator) else Operator([value])


def _check_order(order: int) -> None:
    if order > MAX_ORDER:
        raise InputError(f"the order of an operator may be {MAX_ORDER} at most, not {order}")
