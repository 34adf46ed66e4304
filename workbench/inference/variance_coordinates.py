"""The parametrisation of a covariance factor Λ for a quasi-Newton search."""

import numpy as np

from workbench.core.inputs import Array


class FactorCoordinates:
    """Coordinates centred at one Λ, in approximate standard errors, so the Hessian is near I.

    A smooth term's Λ, which has a finite `limit`, spans many orders of magnitude, and is
    parametrised by sinh.
    """

    def __init__(self, centre: Array, std_error: float, level_count: int, limit: float) -> None:
        self.centre = centre
        self.std_error = std_error
        self.step_scale = 1 / np.sqrt(4 * level_count)
        self.is_smooth = limit < np.inf
        if self.is_smooth:
            self.angle, end = np.arcsinh(centre / std_error), np.arcsinh(limit / std_error)
            self.bounds = [tuple((np.array([-end, end]) - self.angle[0]) / self.step_scale)]
        else:
            self.unit = self.step_scale * compute_matrix_power(
                centre @ centre.T + std_error**2 * np.eye(len(centre)), 0.5
            )
            self.bounds = [(None, None)] * centre.size

    def compute_factor(self, x: Array) -> Array:
        if self.is_smooth:
            return self.std_error * np.sinh(self.angle + self.step_scale * x)
        return self.centre + self.unit @ x.reshape(self.centre.shape)

    def compute_gradient(self, factor: Array, factor_gradient: Array) -> Array:
        unit = self.step_scale * np.hypot(factor, self.std_error) if self.is_smooth else self.unit
        return (unit @ factor_gradient).ravel()


def compute_matrix_power(matrix: Array, exponent: float, floor: float = 0) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(max(floor, 1e-16 * values.max(), 1e-300)) ** exponent @ vectors.T
