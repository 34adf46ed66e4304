"""The exception hierarchy of the public API."""


class WorkbenchError(Exception):
    """Base class of every error whose message is addressed to the user.

    Notes
    -----
    Errors caused by invalid input also derive from `ValueError`, and failures to converge from
    `ArithmeticError`.
    """


class InputError(WorkbenchError, ValueError):
    """The input is invalid or exceeds a documented limit. The message names the cause."""


class ConvergenceError(WorkbenchError, ArithmeticError):
    """An optimisation, a quadrature or a precision escalation did not reach its tolerance."""
