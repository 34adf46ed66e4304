"""The solution of Henderson's equations at given variances: effects, errors and gradients.

With b = Λu the matrix to factor is C = Λ'Z'WZΛ + D⁻¹, which stays positive definite when a variance
is zero. β is eliminated last, through F = X'M⁻¹X for M = W⁻¹ + ZΛDΛ'Z'. The smooth terms are
eliminated with it, so with them only the restricted likelihood is available.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np

from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.numeric.linalg import PositiveDefiniteMatrix
from workbench.numeric.sparse_cholesky import SparseFactor, require_accurate_pivots
from workbench.solvers.sparse.henderson import HendersonEquations, RandomEffectDesign


class HendersonSolution:
    """The BLUP at the factors Λ and diagonals D of all terms. Variances are in units of σ².

    Raises `LinAlgError` if a factorisation loses too many digits to cancellation.
    """

    def __init__(
        self,
        equations: HendersonEquations,
        factors: Sequence[Array],
        diagonals: Sequence[Array] | None = None,
    ) -> None:
        self.equations, self.factors = equations, factors
        arithmetic = equations.arithmetic
        self.diagonals = diagonals or [
            arithmetic.to_array(np.ones(len(factor))) for factor in factors
        ]
        precision = arithmetic.create_zeros(equations.effect_count)
        for part, scale in zip(equations.split_effects(precision), self.diagonals, strict=False):
            part[:] = 1 / scale
        values = arithmetic.create_zeros(equations.pattern.length)
        for blocks, indices in zip(equations.blocks, equations.block_indices, strict=True):
            kronecker = np.kron(factors[blocks.left], factors[blocks.right])
            values[indices.ravel()] = np.dot(
                blocks.values.reshape(len(indices), -1), kronecker
            ).ravel()
        values[equations.diagonal_indices] += precision
        self.sparse_factor = SparseFactor(equations.pattern, values)

        right = equations.multiply_block_diagonal(
            [factor.T for factor in factors], equations.right_hand_sides
        )
        solved = self.sparse_factor.solve_system(right)
        self.regression = solved[:, :-1]  # C⁻¹Λ'Z'WX: the sensitivity of u to β
        # A smooth term's columns are scaled by its Λ, which may be 0; its coefficients are then v.
        p, smooths = equations.p, [factor[0, 0] for factor in factors[len(equations.terms) :]]
        self._column_scales = scale = np.repeat([1, *smooths], [p, *equations.smooth_widths])
        information = equations.gram
        if equations.effect_count:
            information = information - right[:, :-1].T @ self.regression
        information = information * scale
        information *= scale[:, None]
        information[(np.arange(p, len(scale)),) * 2] += 1
        self._information = PositiveDefiniteMatrix(information, arithmetic)
        require_accurate_pivots(equations.gram.diagonal() * scale**2, self._information)
        self._v = self._information.solve_system(
            scale * (equations.moment - solved[:, -1] @ right[:, :-1])
        )
        self.beta_increment = scale * self._v
        self.beta = equations.ols_coefficients + self.beta_increment
        self.u = solved[:, -1] - self.regression @ self.beta_increment
        self.effects = equations.split_effects(equations.multiply_block_diagonal(factors, self.u))

        # Computed from the residuals, y'Py has no cancellation and is stationary in β and u.
        self.residuals = (
            equations.y
            - equations.fixed @ self.beta_increment
            - self._compute_random_part(equations.terms)
        )
        self.rss = self.residuals**2 @ equations.weights
        self.quadratic = self.rss + (self.u**2 * precision).sum() + (self._v[p:] ** 2).sum()
        self._logdet = self.sparse_factor.compute_logdet() - arithmetic.compute_log(precision).sum()

    @cached_property
    def covariance(self) -> Array:
        """The covariance matrix of β and the smooth terms' coefficients."""
        return self._inverse * self._column_scales * self._column_scales[:, None]

    @cached_property
    def _inverse(self) -> Array:
        return self._information.compute_inverse()

    def solve_at_factors(self, factors: Sequence[Array]) -> HendersonSolution:
        """Return the solution at `factors`, or `self` if the precision is insufficient there."""
        try:
            return HendersonSolution(
                self.equations, list(map(self.equations.arithmetic.to_array, factors))
            )
        except np.linalg.LinAlgError:
            return self

    def compute_logdet(self, is_restricted: bool) -> Number:
        """Return log|M|, plus log|X'M⁻¹X| in the caller's columns if `is_restricted`."""
        weights, basis = self.equations.logdet_offsets
        return (
            self._logdet
            + weights
            + (self._information.compute_logdet() + basis if is_restricted else 0)
        )

    def compute_gradients(self, is_restricted: bool) -> list[tuple[Array, Array]]:
        """Return the gradients of `compute_logdet` and `quadratic` with respect to each Λ."""
        equations, factors = self.equations, self.factors
        logdet = [0 * factor for factor in factors]
        for blocks, indices in zip(equations.blocks, equations.block_indices, strict=True):
            i, j = blocks.left, blocks.right
            sums = np.tensordot(blocks.values, self.sparse_factor.inverse[indices], (0, 0))
            logdet[i] += 2 * np.tensordot(sums, factors[j], ((1, 3), (0, 1)))
            if i != j:
                logdet[j] += 2 * np.tensordot(sums, factors[i], ((0, 2), (0, 1)))
        solved = np.column_stack([self.regression, self.u])
        left = (
            equations.right_hand_sides
            - equations.random_gram @ equations.multiply_block_diagonal(factors, solved)
        )
        # After this update `left` holds Z'M⁻¹X and Z'Py.
        left[:, -1] -= equations.right_hand_sides[:, :-1] @ self.beta_increment
        if equations.effect_count:
            solved[:, :-1] = self.regression @ self.covariance * is_restricted
        gradients = []
        for gradient, a, b in zip(
            logdet, *map(equations.split_effects, (left, solved)), strict=False
        ):
            fixed = np.tensordot(a[..., :-1], b[..., :-1], ((0, 2), (0, 2)))
            gradients.append((gradient - 2 * fixed, -2 * a[..., -1].T @ b[..., -1]))
        for span, factor in zip(equations.smooth_slices, factors[len(gradients) :], strict=True):
            rate = 2 / factor if factor else factor
            df = (1 - self._inverse.diagonal()[span]).sum()
            gradients.append((rate * df, -rate * (self._v[span] ** 2).sum()))
        return gradients

    @cached_property
    def term_dfs(self) -> list[float]:
        """The degrees of freedom that each Λ adds to those of the fixed effects."""
        pairs = zip(self.factors, self.compute_gradients(True), strict=True)
        return [abs(float((factor * gradient).sum())) / 2 for factor, (gradient, _) in pairs]

    @property
    def df(self) -> float:
        return self.equations.p + sum(self.term_dfs)

    def compute_mean(self, fixed: Array, terms: Sequence[RandomEffectDesign]) -> Array:
        """Return x'β + z'b for rows in the caller's columns."""
        fixed, terms = self.equations.transform_rows(fixed, terms)
        return fixed @ self.beta + self._compute_random_part(terms)

    def compute_variance(
        self,
        fixed: Array,
        terms: Sequence[RandomEffectDesign],
        remainder: Array | None = None,
        *,
        is_beta_known: bool = False,
    ) -> Array:
        """Return the mean squared error of `compute_mean`.

        A new level adds its prior variance. Each smooth term adds its column of `remainder`, the
        diagonal of K − ZZ', times its variance.
        """
        fixed, terms = self.equations.transform_rows(fixed, terms)
        return self._compute_transformed_variance(fixed, terms, remainder, is_beta_known)

    def compute_leverage(self) -> Array:
        """Return the diagonal of the influence matrix."""
        equations = self.equations
        variance = self._compute_transformed_variance(equations.fixed.copy(), equations.terms)
        return equations.weights * variance

    def eliminate_effects(
        self, fixed: Array, terms: Sequence[RandomEffectDesign]
    ) -> list[tuple[Array, Array]]:
        """Return the entries of ZΛ at transformed rows, as pairs of values and indices into u.

        Also subtract ZΛ·`regression` from `fixed`, in place. A new level's values are 0.
        """
        index = self.equations.split_effects(np.arange(self.equations.effect_count))
        entries: list[tuple[Array, Array]] = []
        for i, term in enumerate(terms):
            loadings = term.columns @ self.factors[i]
            loadings[term.codes < 0] *= 0
            entries += zip(loadings.T, index[i][term.codes].T, strict=True)
        for loading, effect in entries:
            fixed -= loading[:, None] * self.regression[effect]
        return entries

    def _compute_transformed_variance(
        self,
        fixed: Array,
        terms: Sequence[RandomEffectDesign],
        remainder: Array | None = None,
        is_beta_known: bool = False,
    ) -> Array:
        """`compute_variance` for rows in the orthonormal columns. Overwrites `fixed`."""
        total = self.equations.arithmetic.create_zeros(len(fixed))
        if remainder is not None:
            total += remainder @ np.ravel(self.factors[len(terms) :]) ** 2
        for term, factor, diagonal in zip(terms, self.factors, self.diagonals, strict=False):
            is_new_level = term.codes < 0
            total[is_new_level] += (term.columns[is_new_level] @ factor) ** 2 @ diagonal
        for (a, rows), (b, columns) in product(self.eliminate_effects(fixed, terms), repeat=2):
            is_nonzero = (a != 0) & (b != 0)
            pair = np.minimum(rows, columns)[is_nonzero], np.maximum(rows, columns)[is_nonzero]
            total[is_nonzero] += (
                a[is_nonzero] * b[is_nonzero] * self.sparse_factor.compute_inverse_entries(*pair)
            )
        return total if is_beta_known else total + (fixed @ self.covariance * fixed).sum(axis=1)

    def compute_effect_variances(self, i: int) -> tuple[Array, Array]:
        """Return Var(b | y) of term `i` at known β, and the increase from estimating β.

        Both refer to the caller's columns.
        """
        equations = self.equations
        factor = equations.bases[i] @ self.factors[i]
        diagonal_block = next(k for k, b in enumerate(equations.blocks) if b.left == b.right == i)
        conditional = (
            factor @ self.sparse_factor.inverse[equations.block_indices[diagonal_block]] * factor
        ).sum(axis=2)
        sensitivity = factor @ equations.split_effects(self.regression)[i]
        return conditional, (sensitivity @ self.covariance * sensitivity).sum(axis=2)

    def _compute_random_part(self, terms: Sequence[RandomEffectDesign]) -> Array | int:
        total: Array | int = 0
        for term, effects in zip(terms, self.effects, strict=True):
            for column, effect in zip(term.columns.T, effects.T, strict=True):
                total += column * np.append(effect, 0)[term.codes]
        return total
