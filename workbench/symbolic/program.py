"""Formulas as straight-line programs of a few complex operations, for exported code to run."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import sympy
from flint import arb
from sympy.logic.boolalg import Boolean

from workbench.core.errors import InputError
from workbench.core.shared_precision import use_flint_precision
from workbench.symbolic.balls import compute_enclosure
from workbench.symbolic.rational_field import EXPONENTIAL_FORMS, QUOTIENT_FORMS
from workbench.symbolic.symbols import s, t

OPERATIONS = ("INPUT", "CONSTANT", "ADD", "MULTIPLY", "INVERT", "EXP", "LOG", "STEP")
DIGIT_BITS = 20  # of one digit: 512 products of two complex digits add up exactly in a double
CONSTANT_DIGIT_COUNT = 128  # digits of an irrational constant

_PERTURBATION = sympy.Rational(1, 2**200)
_LOGARITHMIC = (sympy.atan, sympy.asin, sympy.acos, sympy.atanh, sympy.asinh, sympy.acosh)

type Instruction = tuple[str, int, int]


class ProgramConstant(NamedTuple):
    """Σ digits[k]·2^(DIGIT_BITS·(exponent − k)). Unless `exact`, the last digit is uncertain."""

    exponent: int
    exact: bool
    digits: tuple[complex, ...]


class Program:
    """Step i computes value i from earlier values. The `inputs` are s, t and the parameters.

    `perturbed_inputs` are shifted by about 2⁻²⁰⁰, relatively, or absolutely if they are 0. Where a
    formula is 0/0, evaluation at high precision then gives its limit.
    """

    def __init__(
        self,
        inputs: list[sympy.Symbol],
        perturbed_inputs: set[sympy.Symbol],
        constants: list[ProgramConstant],
    ) -> None:
        self.inputs, self.perturbed_inputs, self.constants = inputs, perturbed_inputs, constants
        self.steps: list[Instruction] = []
        self._step_indices: dict[sympy.Expr | Instruction, int] = {}

    def compile_formula(self, node: sympy.Expr) -> int:
        """Return the index of the step that computes `node`, emitting steps as needed."""
        if node not in self._step_indices:
            self._step_indices[node] = self._compile_node(node)
        return self._step_indices[node]

    def require_nonnegative(self, result: int, formulas: Iterable[sympy.Expr]) -> int:
        """A step equal to step `result`, or NaN (as 1/0) where one of `formulas` is negative."""
        for formula in formulas:
            guard = self._emit_step(
                "INVERT", self._emit_step("STEP", self.compile_formula(formula))
            )
            result = self._emit_step("MULTIPLY", result, guard)
        return result

    def _emit_step(self, operation: str, a: int, b: int = 0) -> int:
        if (step := (operation, a, b)) not in self._step_indices:
            self._step_indices[step] = len(self.steps)
            self.steps.append(step)
        return self._step_indices[step]

    def _emit_reduction(self, operation: str, *parts: int) -> int:
        return reduce(lambda a, b: self._emit_step(operation, a, b), parts)

    def _emit_scaling(self, factor: sympy.Expr, part: int) -> int:
        return (
            part
            if factor == 1
            else self._emit_step("MULTIPLY", self.compile_formula(sympy.S(factor)), part)
        )

    def _compile_node(self, node: sympy.Expr) -> int:
        if node.is_Symbol:
            return self._emit_input(node)
        if node.is_Add or node.is_Mul:
            return self._emit_reduction(
                "ADD" if node.is_Add else "MULTIPLY", *map(self.compile_formula, node.args)
            )
        if node.is_Rational and node.q & (node.q - 1):
            return self._emit_scaling(
                node.p, self._emit_step("INVERT", self.compile_formula(sympy.Integer(node.q)))
            )
        if node.is_Pow and node.exp.is_Integer:
            return self._emit_power(self.compile_formula(node.base), int(node.exp))
        if node.func is sympy.exp or node.func is sympy.log:
            return self._emit_step(node.func.__name__.upper(), self.compile_formula(node.args[0]))
        if node.func in EXPONENTIAL_FORMS:
            i_power, sign = EXPONENTIAL_FORMS[node.func]
            exponential = self._emit_step(
                "EXP", self._emit_scaling(sympy.I**i_power, self.compile_formula(node.args[0]))
            )
            combination = self._emit_step(
                "ADD", exponential, self._emit_scaling(sign, self._emit_step("INVERT", exponential))
            )
            return self._emit_scaling(sympy.I ** -(i_power * (sign < 0)) / 2, combination)
        if isinstance(node, sympy.Piecewise):
            return self._emit_piecewise(node.args)
        if not node.free_symbols:
            if (constant := _encode_constant(node)) not in self.constants:
                self.constants.append(constant)
            return self._emit_step("CONSTANT", self.constants.index(constant))
        if node.is_Pow or node.func is sympy.Abs:
            base, power = node.args if node.is_Pow else (node.args[0] ** 2, sympy.S.Half)
            return self._emit_step(
                "EXP", self._emit_scaling(power, self._emit_step("LOG", self.compile_formula(base)))
            )
        if node.func in QUOTIENT_FORMS:
            return self.compile_formula(QUOTIENT_FORMS[node.func](node.args[0]))
        if isinstance(node, _LOGARITHMIC):
            return self.compile_formula(node.rewrite(sympy.log))
        hint = "" if node.has(s, t) else ": give its parameters values first"
        raise InputError(f"exported code cannot compute {node}{hint}")

    def _emit_input(self, symbol: sympy.Symbol) -> int:
        index = self.inputs.index(symbol)
        input_step = self._emit_step("INPUT", index)
        if symbol not in self.perturbed_inputs:
            return input_step
        signs = (
            self._emit_step("STEP", input_step),
            self._emit_step("STEP", self._emit_scaling(-1, input_step)),
        )
        magnitude = self._emit_step("ADD", input_step, self._emit_step("MULTIPLY", *signs))
        # Square roots of primes break every rational relation among the parameters.
        multiplier = sympy.Rational(round(sympy.prime(index) ** 0.5 * 2**16), 2**16)
        return self._emit_step(
            "ADD", input_step, self._emit_scaling(_PERTURBATION * multiplier, magnitude)
        )

    def _emit_power(self, base: int, n: int) -> int:
        if n < 0:
            return self._emit_step("INVERT", self._emit_power(base, -n))
        if n == 1:
            return base
        return self._emit_step(
            "MULTIPLY", self._emit_power(base, n // 2), self._emit_power(base, n - n // 2)
        )

    def _emit_piecewise(self, branches: Sequence[tuple[sympy.Expr, Boolean]]) -> int:
        (formula, condition), *rest = branches
        if not rest:
            return self.compile_formula(formula)
        relations = sympy.And.make_args(condition)
        indicator = self._emit_reduction(
            "MULTIPLY",
            *(self._emit_step("STEP", self.compile_formula(r.gts - r.lts)) for r in relations),
        )
        complement = self._emit_step(
            "ADD", self.compile_formula(sympy.S.One), self._emit_scaling(-1, indicator)
        )
        parts = (indicator, self.compile_formula(formula)), (complement, self._emit_piecewise(rest))
        return self._emit_reduction("ADD", *(self._emit_step("MULTIPLY", *part) for part in parts))


def _encode_constant(number: sympy.Expr) -> ProgramConstant:
    bit_length = max((abs(n.p).bit_length() for n in number.atoms(sympy.Rational)), default=0)
    with use_flint_precision(DIGIT_BITS * (CONSTANT_DIGIT_COUNT + 8) + bit_length):
        ball = compute_enclosure(number)
        if ball.is_zero():
            return ProgramConstant(-(10**6), True, (0j,))
        if not ball.rel_accuracy_bits() > 100:
            raise InputError(f"exported code cannot compute {number}")
        mantissa, exponent = map(int, abs(ball).mid().man_exp())
        exponent = (mantissa.bit_length() + exponent) // DIGIT_BITS
        remainder = ball * arb(2) ** (-DIGIT_BITS * exponent)
        digits: list[complex] = []
        while (
            not remainder.is_zero()
            and len(digits) < CONSTANT_DIGIT_COUNT
            and remainder.rad() < 0.25
        ):
            digits.append(complex(round(float(remainder.real)), round(float(remainder.imag))))
            remainder = (remainder - digits[-1]) * 2**DIGIT_BITS
        leading_zero_count = next(k for k, digit in enumerate(digits) if digit)
        return ProgramConstant(
            exponent - leading_zero_count, remainder.is_zero(), tuple(digits[leading_zero_count:])
        )
