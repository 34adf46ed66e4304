"""The view of a `Fit` that the modules which it imports can use without an import cycle."""

from typing import Protocol

lazy import sympy

from workbench.core.functionals import Functional
from workbench.core.inputs import Array
from workbench.core.types import Digits
from workbench.design.spline_data import FunctionalLike
from workbench.symbolic.operators import Penalty


class FittedCurve(Protocol):
    """The members of `Fit` that its conversions and its accuracy check read."""

    df: float
    sigma: float

    @property
    def observations(self) -> Functional: ...
    @property
    def x(self) -> Array | None: ...
    @property
    def weights(self) -> Array | None: ...
    @property
    def n(self) -> int: ...
    @property
    def penalty(self) -> Penalty | None: ...
    @property
    def period(self) -> sympy.Expr | None: ...
    @property
    def digits(self) -> Digits: ...
    @property
    def lam(self) -> float: ...
    @property
    def fitted(self) -> Array: ...
    @property
    def residuals(self) -> Array: ...

    def predict(self, new: FunctionalLike | None = None, deriv: int = 0) -> Array: ...
    def std_error(self, new: FunctionalLike | None = None, deriv: int = 0) -> Array: ...
