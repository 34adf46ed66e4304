"""One interface to float64, arbitrary-precision and rational arithmetic.

Beyond float64, arrays hold objects from gmpy2, mpmath's backend, which are ten times as fast as
mpmath's wrappers. Convert them with `Arithmetic.to_public` before they reach users or mpmath's
functions: mpmath misreads gmpy2's zero.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from numbers import Integral
from typing import SupportsFloat, cast, overload

import gmpy2
import mpmath
import numpy as np
from numpy.typing import ArrayLike

from workbench.core.errors import InputError
from workbench.core.inputs import Array, SymbolicNumber, to_float64
from workbench.core.shared_precision import lock_precision
from workbench.core.types import Digits, Number

type PublicNumber = float | Fraction | mpmath.mpf  # a number as the public API returns it
type NumberLike = SupportsFloat | Number | str


@dataclass(frozen=True)
class Arithmetic:
    """A number type and its precision: float64 if `digits` is None.

    Compute inside `with arithmetic.use_precision():`.
    """

    digits: Digits = None

    @staticmethod
    def from_digits(digits: object, max_digits: int = 10_000) -> Arithmetic:
        """Validate a user's `digits` argument and return its arithmetic."""
        if digits is None or digits == "exact":
            return EXACT if digits else FLOAT64
        if digits is True or not (isinstance(digits, Integral) and 0 < int(digits) <= max_digits):
            raise InputError(f'digits must be from 1 to {max_digits:,}, or "exact", not {digits!r}')
        return Arithmetic(int(digits))

    @property
    def is_float64(self) -> bool:
        return self.digits is None

    @property
    def is_exact(self) -> bool:
        return self.digits == "exact"

    @cached_property
    def bits(self) -> int:
        """The mantissa length; 53 for rationals, whose logarithms and roots are rounded."""
        return mpmath.libmp.dps_to_prec(self.digits) if isinstance(self.digits, int) else 53

    def use_precision(self) -> AbstractContextManager[object]:
        """Set the precision of gmpy2 and mpmath. In float64, silence floating-point warnings."""
        return np.errstate(all="ignore") if self.is_float64 else self.use_multiprecision()

    @contextmanager
    def use_multiprecision(self) -> Iterator[None]:
        """Like `use_precision`, for code that also calls mpmath in float64."""
        precision = gmpy2.context(precision=self.bits)
        with lock_precision(), np.errstate(all="ignore"), precision, mpmath.workprec(self.bits):
            yield

    def to_array(self, values: ArrayLike | NumberLike) -> Array:
        """Convert floats, integers, fractions, mpmath or SymPy numbers to working numbers."""
        if self.is_float64:
            return to_float64(np.asarray(values), "the input")
        return map_elements(self.to_number, values)

    def to_number(self, value: NumberLike) -> Number:
        """Convert one scalar to a working number."""
        if self.is_float64:
            return float(value)
        if isinstance(value, np.generic):
            value = value.item()
        if hasattr(value, "free_symbols"):
            expression = cast("SymbolicNumber", value)
            if expression.is_Rational:
                value = gmpy2.mpq(expression.p, expression.q)
            elif self.is_exact and not expression.is_Float:
                raise InputError(f"{value} is not rational: give digits= instead of exact input")
            elif not expression.is_Float:
                value = expression.evalf(self.bits // 3 + 5)
        if hasattr(value, "_mpf_") and not isinstance(value, gmpy2.mpfr):
            mantissa = value._mpf_[1]  # 0 for zero, infinities and NaN
            value = gmpy2.mpq(*mpmath.libmp.to_rational(value._mpf_)) if mantissa else float(value)
        return gmpy2.mpq(value) if self.is_exact else gmpy2.mpfr(value, self.bits)

    def require_rounding(self, cause: str) -> None:
        """Raise `InputError` in exact arithmetic, which `cause` rules out."""
        if self.is_exact:
            raise InputError(f"a fit with {cause} is not rational: set digits to a number or None")

    def create_zeros(self, *shape: int) -> Array:
        return (
            np.zeros(shape) if self.is_float64 else np.full(shape, self.to_number(0), dtype=object)
        )

    @overload
    def compute_sqrt(self, values: Array) -> Array: ...
    @overload
    def compute_sqrt(self, values: Number) -> Number: ...
    def compute_sqrt(self, values: Array | Number) -> Array | Number:
        return np.sqrt(values) if self.is_float64 else map_elements(gmpy2.sqrt, values)[()]

    @overload
    def compute_log(self, values: Array) -> Array: ...
    @overload
    def compute_log(self, values: Number) -> Number: ...
    def compute_log(self, values: Array | Number) -> Array | Number:
        return np.log(values) if self.is_float64 else map_elements(gmpy2.log, values)[()]

    @overload
    def compute_exp(self, values: Array) -> Array: ...
    @overload
    def compute_exp(self, values: Number) -> Number: ...
    def compute_exp(self, values: Array | Number) -> Array | Number:
        return np.exp(values) if self.is_float64 else map_elements(gmpy2.exp, values)[()]

    @overload
    def to_public(self, values: Array | Sequence[Number | Array]) -> Array: ...
    @overload
    def to_public(self, values: Number) -> PublicNumber: ...
    def to_public(self, values: Array | Sequence[Number | Array] | Number) -> Array | PublicNumber:
        """Convert working numbers of any arithmetic to floats, mpf or Fractions for users."""
        if self.is_float64:
            return np.asarray(values, dtype=float)[()]
        return map_elements(self._to_public_number, values)[()]

    def _to_public_number(self, value: Number) -> PublicNumber:
        if self.is_exact:
            is_rounded = isinstance(value, gmpy2.mpfr | float)
            return float(value) if is_rounded else Fraction(*map(int, value.as_integer_ratio()))
        if not gmpy2.is_finite(value):
            return mpmath.mpf(float(value))
        # Two guard digits keep the last requested digit correct in printed output.
        ratio = map(int, value.as_integer_ratio())
        return mpmath.mp.make_mpf(mpmath.libmp.from_rational(*ratio, self.bits + 7, "n"))


FLOAT64 = Arithmetic()
EXACT = Arithmetic("exact")


def map_elements(function: Callable[..., object], *arrays: ArrayLike | NumberLike) -> Array:
    """Apply `function` elementwise to the broadcast `arrays`, and return an object array."""
    with np.errstate(all="ignore"):  # GMP and Arb may leave the floating-point status flags set
        objects = (np.asarray(array, dtype=object) for array in arrays)
        return np.asarray(np.frompyfunc(function, len(arrays), 1)(*objects), dtype=object)
