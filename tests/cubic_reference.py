"""The cubic smoothing spline by dense eigendecomposition, sharing no code with workbench."""

import numpy as np
from scipy import linalg, optimize, stats


class CubicReference:
    """The model for `x` in [0, 1], as functions of t = log(n·lam)."""

    def __init__(self, x, y):
        low, high = np.minimum.outer(x, x), np.maximum.outer(x, x)
        kernel = low**2 * (3 * high - low) / 6
        contrasts = linalg.null_space(np.vander(x, 2).T)
        eigenvalues, vectors = linalg.eigh(contrasts.T @ kernel @ contrasts)
        self.eigenvalues, self.vectors = eigenvalues.clip(0), contrasts @ vectors
        self.y, self.z, self.dof = y, y @ self.vectors, len(y) - 2

    def compute_shrinkage(self, t):
        return 1 / (1 + self.eigenvalues * np.exp(-np.asarray(t))[..., None])

    def compute_gml(self, t):
        shrinkage = self.compute_shrinkage(t)
        return self.dof * np.log(shrinkage @ self.z**2) - np.log(shrinkage).sum(axis=-1)

    def compute_gcv(self, t):
        shrinkage = self.compute_shrinkage(t)
        return shrinkage**2 @ self.z**2 / shrinkage.sum(axis=-1) ** 2

    def find_local_df(self, criterion, bounds):
        compute = {"gml": self.compute_gml, "gcv": self.compute_gcv}[criterion]
        minimum = optimize.minimize_scalar(compute, bounds=bounds, options={"xatol": 1e-8})
        return len(self.y) - self.compute_shrinkage(minimum.x).sum()

    def compute_half_width(self, fitted, level):
        """The moment-matched average over the reference posterior, by a fine Riemann sum."""
        t = np.arange(np.log(self.eigenvalues[0]) - 12, np.log(self.eigenvalues[-1]) + 12, 0.05)
        shrinkage, deviance = self.compute_shrinkage(t), self.compute_gml(t)
        weights = np.exp((deviance.min() - deviance) / 2) * shrinkage.std(axis=1)
        weights /= weights.sum()
        means = self.y - shrinkage * self.z @ self.vectors.T
        leverages = 1 - shrinkage @ self.vectors.T**2
        variances = (shrinkage @ self.z**2 / self.dof)[:, None] * leverages
        total = weights @ (variances + (means - fitted) ** 2)
        spread = (weights @ variances**2 - (weights @ variances) ** 2) / (2 * total**2)
        dof = 1 / (spread.clip(max=1 / 4) + 1 / self.dof)
        return stats.t.ppf((1 + level) / 2, dof) * np.sqrt(total)
