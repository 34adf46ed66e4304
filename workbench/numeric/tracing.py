"""Translation of recursions on scalars into straight-line source code.

A recursion runs once on `TracedValue` operands, which record each operation on a `Tape`. This
unrolls its loops over the state and folds its structural zeros and ones. The source contains no
float literal, so it runs unchanged under numba, on gmpy2's floats and on rationals.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

from workbench.core.types import Number

# Integers and Fractions are structural constants. An array of numbers may stand for a `Number`.
type Operand = Number | Fraction | OperatorMixin


class Tape:
    """A function under construction. Its first argument, `one`, is 1 in the working arithmetic."""

    def __init__(self, name: str, arguments: list[str]) -> None:
        self._signature = f"def {name}({', '.join(['one', *arguments])}):"
        self._blocks: list[list[str]] = [[]]
        self._expression_caches: list[dict[str, TracedValue]] = [{}]
        self._variable_count = 0

    @contextmanager
    def open_block(self, header: str) -> Iterator[None]:
        """Indent the lines emitted inside the context under the statement `header`."""
        self._blocks.append([])
        self._expression_caches.append({})
        yield
        self._expression_caches.pop()
        body = self._blocks.pop()
        self._blocks[-1] += [header, *(f"    {line}" for line in body)]

    def emit_line(self, line: str) -> None:
        self._blocks[-1].append(line)

    def emit_load(self, text: str) -> TracedValue:
        """Assign the expression `text` to a new variable in the current block."""
        return self._emit_assignment(text, len(self._blocks) - 1)

    def emit_store(self, target: str, value: Operand) -> None:
        self.emit_line(f"{target} = {self._to_traced_value(value).name}")

    def emit_operation(self, template: str, *operands: Operand) -> TracedValue:
        """Record an operation once, in the outermost loop in which all its operands are defined."""
        traced = [self._to_traced_value(operand) for operand in operands]
        text = template.format(*(operand.name for operand in traced))
        depth = max((operand.depth for operand in traced), default=0)
        if text not in self._expression_caches[depth]:
            self._expression_caches[depth][text] = self._emit_assignment(text, depth)
        return self._expression_caches[depth][text]

    def generate_source(self) -> str:
        """Return the source of the function, with unused assignments eliminated."""
        lines, used = [], set[str]()
        for line in reversed(self._blocks[0]):
            names = re.findall(r"\bv\d+\b", line)
            if not re.match(r" *v\d+ =", line) or names[0] in used:
                used.update(names)
                lines.append(f"    {line}")
        return "\n".join([self._signature, *reversed(lines), ""])

    def _emit_assignment(self, text: str, depth: int) -> TracedValue:
        self._variable_count += 1
        self._blocks[depth].append(f"v{self._variable_count} = {text}")
        return TracedValue(self, f"v{self._variable_count}", depth)

    def _to_traced_value(self, value: Operand) -> TracedValue:
        if isinstance(value, TracedValue):
            return value
        assert not isinstance(value, OperatorMixin)
        numerator, denominator = (
            _format_integer(part) for part in Fraction(value).as_integer_ratio()
        )
        return self.emit_operation(f"{numerator} / {denominator}")


def _format_integer(integer: int) -> str:
    """Return source for `integer` in base 2**62, because numba's integers overflow at 2**63."""
    if abs(integer) < 2**62:
        return f"(one * {integer})"
    return f"({_format_integer(integer >> 62)} * {2**62} + {integer % 2**62})"


def is_zero(value: Operand) -> bool:
    """Return whether `value` is a structural zero, as opposed to a computed one."""
    return isinstance(value, int | Fraction) and value == 0


def is_one(value: Operand) -> bool:
    return isinstance(value, int | Fraction) and value == 1


class OperatorMixin:
    """Derives the remaining arithmetic operators from addition, subtraction and multiplication."""

    __array_ufunc__ = None

    def __add__(self, other: Operand) -> Operand:
        raise NotImplementedError

    def __sub__(self, other: Operand) -> Operand:
        raise NotImplementedError

    def __rsub__(self, other: Operand) -> Operand:
        raise NotImplementedError

    def __mul__(self, other: Operand) -> Operand:
        raise NotImplementedError

    def __radd__(self, other: Operand) -> Operand:
        return self + other

    def __rmul__(self, other: Operand) -> Operand:
        return self * other

    def __neg__(self) -> Operand:
        return 0 - self

    def __pow__(self, power: int) -> Operand:
        return 1 if power == 0 else self ** (power - 1) * self


class TracedValue(OperatorMixin):
    """The variable `name` of a tape, assigned at the block nesting level `depth`."""

    def __init__(self, tape: Tape, name: str, depth: int) -> None:
        self.tape, self.name, self.depth = tape, name, depth

    def __add__(self, other: Operand) -> Operand:
        if isinstance(other, Dual):
            return NotImplemented
        return self if is_zero(other) else self.tape.emit_operation("{} + {}", self, other)

    def __sub__(self, other: Operand) -> Operand:
        if isinstance(other, Dual):
            return NotImplemented
        return self if is_zero(other) else self.tape.emit_operation("{} - {}", self, other)

    def __rsub__(self, other: Operand) -> Operand:
        if is_zero(other):
            return self.tape.emit_operation("-{}", self)
        return self.tape.emit_operation("{} - {}", other, self)

    def __mul__(self, other: Operand) -> Operand:
        if isinstance(other, Dual):
            return NotImplemented
        if is_zero(other):
            return 0
        return self if is_one(other) else self.tape.emit_operation("{} * {}", self, other)


class Dual(OperatorMixin):
    """A dual number: a value and its derivative with respect to one parameter."""

    def __init__(self, value: Operand, derivative: Operand) -> None:
        self.value, self.derivative = value, derivative

    def __add__(self, other: Operand) -> Dual:
        value, derivative = split_dual(other)
        return Dual(self.value + value, self.derivative + derivative)

    def __sub__(self, other: Operand) -> Dual:
        value, derivative = split_dual(other)
        return Dual(self.value - value, self.derivative - derivative)

    def __rsub__(self, other: Operand) -> Dual:
        return Dual(other - self.value, -self.derivative)

    def __mul__(self, other: Operand) -> Operand:
        if is_zero(other):
            return 0
        value, derivative = split_dual(other)
        return Dual(self.value * value, self.derivative * value + self.value * derivative)


def split_dual(number: Operand) -> tuple[Operand, Operand]:
    """Return the value and the derivative of `number`; a constant has derivative 0."""
    return (number.value, number.derivative) if isinstance(number, Dual) else (number, 0)


def compute_reciprocal(number: Operand) -> Operand:
    if isinstance(number, Dual):
        value = compute_reciprocal(number.value)
        return Dual(value, -(value * number.derivative) * value)
    if isinstance(number, TracedValue):
        return number.tape.emit_operation("one / {}", number)
    assert not isinstance(number, OperatorMixin)
    return Fraction(1, number) if isinstance(number, int) else 1 / number


def indicate_zero(number: Operand) -> Operand:
    """Return 1 where `number` is zero, else 0. Adding this to a pivot avoids 0/0."""
    value = split_dual(number)[0]
    if isinstance(value, TracedValue):
        return value.tape.emit_operation("one * ({} == 0)", value)
    return 1 * (value == 0)
