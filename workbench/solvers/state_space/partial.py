"""Partial splines: f plus covariates Z, in time linear in n.

With the P of the model without covariates, β minimises (y − Zβ)'P(y − Zβ), and f is the fit to
y − Zβ. Each covariate therefore passes through the filters as an additional curve.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.functionals import Functional
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric.criteria import Profile
from workbench.solvers.protocol import ModelSpec, NotMarkovError
from workbench.solvers.state_space.binning import Bins
from workbench.solvers.state_space.chain import require_chain_size
from workbench.solvers.state_space.likelihood_filter import MAX_LANES
from workbench.solvers.state_space.solution import MarkovPosterior
from workbench.solvers.state_space.solver import MarkovSolver, find_negligible_pivots

MAX_COVARIATES = 500


class PartialSolver(MarkovSolver):
    """The `Solver` for one curve with covariates."""

    def __init__(
        self, problem: ModelSpec, arithmetic: Arithmetic, is_perturbed: bool = False
    ) -> None:
        count = len(problem.covariate_names)
        if count > MAX_COVARIATES:
            raise NotMarkovError(f"more than {MAX_COVARIATES} covariates need the dense solver")
        # The filters use scaled covariates, so that the perturbed solver rounds them differently.
        assert problem.covariates is not None
        self.covariate_scale, self.covariates = (
            0.7 if is_perturbed else 1,
            arithmetic.to_array(problem.covariates),
        )
        super().__init__(
            replace(problem, covariates=self.covariates * self.covariate_scale),
            arithmetic,
            is_perturbed,
        )
        self.problem = problem
        require_chain_size(len(self.chain.x), self.chain.shape.size, arithmetic, curves=count + 1)
        self.nullity, self.is_stable = self.nullity + count, False
        self._within_factor: Array = np.zeros((count + 1,) * 2)  # a sketch's within-bin QR factor

    def compute_profile(self, alpha: Array, slopes: bool, curves: Array | None = None) -> Profile:
        base = super().compute_profile(alpha, slopes)
        batches = np.split(self.gain / alpha, range(MAX_LANES, len(alpha), MAX_LANES))
        diagonals = np.hstack(
            [self._compute_triangles(t, slopes).diagonal().copy() for t in batches]
        )
        pivots, pivot_slopes, quadratic = diagonals[0], diagonals[-1], diagonals[0, :, -1]
        if slopes:
            df = base.df + (pivot_slopes[:, :-1] / pivots[:, :-1]).sum(axis=1)
            return Profile(None, quadratic, df, quadratic + pivot_slopes[:, -1])
        return Profile(
            base.logdet + self.arithmetic.compute_log(pivots[:, :-1]).sum(axis=1), quadratic
        )

    def compute_posterior(self, alpha: Number | Array) -> PartialPosterior:
        thetas = np.array([self._convert_to_theta(alpha)])
        triangle = self._compute_triangle(thetas[0])
        # A small α can make a covariate appear dependent, so a smooth fit must confirm it.
        names = self._find_dependent_covariates(triangle) and self._find_dependent_covariates(
            self._compute_triangle(self._smooth_theta)
        )
        if names:
            raise InputError(
                f"covariate {names[0]!r} is linearly dependent on the penalty's null space and "
                "the covariates before it"
            )
        posterior = PartialPosterior(self, thetas, triangle)
        self._require_rank(posterior.adjusted.smoother)
        return posterior

    def replace_response(self, y: Array) -> MarkovSolver:
        """Return a copy with which a `MarkovPosterior` fits `y` without covariates."""
        solver = copy(self)
        solver.problem = replace(self.problem, y=y, covariates=None, covariate_names=())
        solver.layout = replace(self.layout, y=self.layout.scatter_values(y))
        solver.chain = copy(self.chain)
        solver.chain.sites = self.chain.sites._replace(y=self.chain.layout.scatter_values(y))
        return solver

    def _build_binned_solver(self, bins: Bins) -> Self:
        sketch, original = super()._build_binned_solver(bins), bins.original
        residuals = original.y - bins.means.y.repeat(bins.counts, axis=1)
        residuals *= 1 if original.weight is None else np.sqrt(original.weight)
        # A negligible ridge, for a covariate that is constant within every bin.
        ridge = np.identity(len(residuals)) * 1e-120
        sketch._within_factor = np.linalg.qr(
            np.vstack([ridge, self._within_factor, residuals.T]), mode="r"
        )
        return sketch

    def _compute_triangles(self, thetas: Array, slopes: bool) -> Array:
        root = self._within_factor.diagonal()
        start = self._within_factor / np.where(root, root, 1)[:, None]
        np.fill_diagonal(start, root**2)
        return self.chain.run_joint_sweep(self.arithmetic.to_array(start), thetas, slopes)

    def _compute_triangle(self, theta: Number) -> Array:
        """Return D on the diagonal and (U, b) above it, where Z'PZ = U'DU and Z'Py = U'Db."""
        return self._compute_triangles(np.array([theta]), False)[:-1, :, 0, 0].copy()

    def _find_dependent_covariates(self, triangle: Array) -> list[str]:
        problem = self.problem
        weights = (
            np.ones(len(problem.y)) if problem.weights is None else problem.weights.astype(float)
        )
        column_squares = weights @ self.covariates.astype(float, copy=False) ** 2
        return [
            problem.covariate_names[k]
            for k in np.flatnonzero(find_negligible_pivots(triangle.diagonal(), column_squares))
        ]


class PartialPosterior:
    """The `Posterior` of a partial spline.

    The error of a target with covariates z has two independent terms: its error for a known β,
    and the error of β times (z minus the target's value on the fits to the covariates).
    """

    def __init__(self, solver: PartialSolver, thetas: Array, triangle: Array) -> None:
        self.solver, self.thetas, self.arithmetic = solver, thetas, solver.arithmetic
        # β = root·b, and its covariance is root·D⁻¹·root'.
        self._pivots = triangle.diagonal()
        self._root = self.arithmetic.to_array(np.identity(len(triangle)) * solver.covariate_scale)
        for j in reversed(range(len(triangle) - 1)):
            self._root[j] -= triangle[j, j + 1 : -1] @ self._root[j + 1 :]
        self._beta = self._root @ triangle[:, -1]
        residuals = self.arithmetic.to_array(solver.problem.y) - solver.covariates @ self._beta
        self.adjusted = MarkovPosterior(solver.replace_response(residuals), thetas)
        column_residuals, weighted_residuals = self.arithmetic.create_zeros(
            2, *solver.covariates.T.shape
        )
        for j, column in enumerate(self._fit_columns(store_residuals=True)):
            column_residuals[j] = solver.covariates[:, j] - column.fitted
            weighted_residuals[j] = column.weighted_residuals
        self._leverage = np.einsum(
            "ij,ij->j", self._root.T @ column_residuals, self._scaled_root.T @ weighted_residuals
        )

    @property
    def fitted(self) -> Array:
        return self.adjusted.fitted + self.solver.covariates @ self._beta

    @property
    def leverage(self) -> Array:
        return self.adjusted.leverage + self._leverage

    @property
    def profile(self) -> Profile:
        base, extra_df = self.adjusted.profile, self._leverage.sum()
        return base._replace(df=base.df + extra_df, residual_df=base.residual_df - extra_df)

    @property
    def effects(self) -> tuple[Array, Array]:
        return self._beta, self._scaled_root @ self._root.T

    def compute_mean(self, target: Functional, covariates: Array | None = None) -> Array:
        return self.adjusted.compute_mean(target) + self._compute_covariate_term(covariates)

    def compute_part(
        self, which: str, target: Functional, covariates: Array | None = None
    ) -> Array:
        return self.adjusted.compute_part(which, target) + (
            self._compute_covariate_term(covariates) if which == "fixed" else 0
        )

    def compute_variance(self, target: Functional, covariates: Array | None = None) -> Array:
        loadings = self._compute_loadings(target, covariates)
        return self.adjusted.compute_variance(target) + loadings**2 @ (1 / self._pivots)

    def compute_covariance(self, target: Functional, covariates: Array | None = None) -> Array:
        loadings = self._compute_loadings(target, covariates)
        return self.adjusted.compute_covariance(target) + loadings / self._pivots @ loadings.T

    @property
    def _scaled_root(self) -> Array:
        return self._root / self._pivots

    def _compute_covariate_term(self, covariates: Array | None) -> Array | int:
        return 0 if covariates is None else self.arithmetic.to_array(covariates) @ self._beta

    def _compute_loadings(self, target: Functional, covariates: Array | None) -> Array:
        """Return the coefficients of the errors of b in the errors of the targets."""
        given = 0 if covariates is None else self.arithmetic.to_array(covariates)
        means = np.column_stack([fit.compute_mean(target) for fit in self._column_posteriors])
        return (given - means) @ self._root

    def _fit_columns(self, store_residuals: bool = False) -> Iterator[MarkovPosterior]:
        solver = self.solver
        return (
            MarkovPosterior(solver.replace_response(z), self.thetas, store_residuals)
            for z in solver.covariates.T
        )

    @cached_property
    def _column_posteriors(self) -> list[MarkovPosterior]:
        return list(self._fit_columns())
