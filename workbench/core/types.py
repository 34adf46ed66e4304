"""The type aliases that every package shares."""

from typing import Literal
lazy from fractions import Fraction

lazy from gmpy2 import mpfr, mpq

type Digits = int | Literal["exact"] | None  # None is float64
type Number = float | mpfr | mpq  # a working number of some `Arithmetic`
type ExactReal = int | float | Fraction | str  # a number as a caller may write it
