"""The variable of functions and operators, and the two arguments of a kernel."""

import sympy


def get_real_symbol(name: str) -> sympy.Symbol:
    """Return the symbol `name`. All symbols are real, so that they compare equal by name."""
    return sympy.Symbol(name, real=True)


x, s, t = map(get_real_symbol, "xst")
VARIABLES = x, s, t
