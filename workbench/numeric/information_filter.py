"""The update steps of a square-root-free information filter.

The information about the state z from the data on one side of a point is a least-squares problem in
triangular form: Σ d_j (U_j z − b_j)², with U unit upper triangular. A diffuse state has d = 0, so
the fixed effects need no prior, and every step is a product of plane rotations in the form of
Gentleman and of Bierman. No variance is subtracted from another, and rational input stays rational.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.numeric.tracing import Operand, compute_reciprocal, indicate_zero, is_one, is_zero

type Row = list[Operand]


class Innovation(NamedTuple):
    """The innovation, its precision and the leverage from one measurement update."""

    error: Operand  # y minus its prediction
    precision: Operand  # the inverse of the variance of that error
    leverage_complement: Operand  # 1 − leverage
    leverage: Operand

    @property
    def weighted_square(self) -> Operand:
        """The contribution of this observation to y'Py."""
        return self.precision * self.error * self.error


class GivensRotation(NamedTuple):
    """The rotation that eliminates a new row's `leading_entry` against a row of U."""

    weight: Operand  # of the row of U, after the rotation
    leading_entry: Operand
    retention: (
        Operand  # the old row's coefficient in the result, and the factor on the new row's weight
    )
    gain: Operand

    @staticmethod
    def from_weights(
        pivot_weight: Operand, leading_entry: Operand, weight: Operand, guarded: bool
    ) -> GivensRotation:
        """Build the rotation for a row of U with `pivot_weight` and a new row with `weight`."""
        weighted_entry = weight * leading_entry
        updated_weight = pivot_weight + weighted_entry * leading_entry
        zero_guard = indicate_zero(updated_weight) if guarded else 0
        scale = compute_reciprocal(updated_weight + zero_guard)
        return GivensRotation(
            updated_weight,
            leading_entry,
            (pivot_weight + zero_guard) * scale,
            weighted_entry * scale,
        )

    def rotate_entries(self, pivot: Operand, entry: Operand) -> tuple[Operand, Operand]:
        """Rotate the entries of the two rows in a subsequent column."""
        return self.retention * pivot + self.gain * entry, entry - self.leading_entry * pivot


class DiffusionUpdate(NamedTuple):
    """Process noise w·direction added to a state.

    Given the sum z, and with b = 0, w has the mean gain·z/total_precision.
    """

    direction: Sequence[Operand]
    gain: Row
    total_precision: (
        Operand  # `precision` times the ratio of the information determinants, before over after
    )


class InformationState:
    """A triangular least-squares problem in which `rows[j]` is U_j followed by b_j.

    Unless `guarded`, no weight d_j may be exactly zero.
    """

    def __init__(self, weights: Row, rows: list[Row], guarded: bool) -> None:
        self.weights, self.rows, self.guarded = weights, rows, guarded

    @classmethod
    def from_entries(cls, entries: Sequence[Operand], size: int, guarded: bool) -> InformationState:
        remaining = iter(entries[size:])
        rows = [[0] * j + [1] + [next(remaining) for _ in range(size - j)] for j in range(size)]
        return cls(list(entries[:size]), rows, guarded)

    def to_entries(self) -> Row:
        return self.weights + [entry for j, row in enumerate(self.rows) for entry in row[j + 1 :]]

    def add_observation(self, row: Sequence[Operand], weight: Operand) -> Innovation:
        """Add weight·(row·z − y)², where y is the last entry of `row`."""
        row = list(row)
        complement: Operand = 1
        leverage: Operand = 0
        for j, pivot in enumerate(self.rows):
            leading_entry = row[j]
            if is_zero(leading_entry) or is_zero(weight):
                continue
            rotation = GivensRotation.from_weights(
                self.weights[j], leading_entry, weight, self.guarded
            )
            for k in range(j + 1, len(row)):
                pivot[k], row[k] = rotation.rotate_entries(pivot[k], row[k])
            self.weights[j], weight = rotation.weight, weight * rotation.retention
            previous_complement, complement = complement, complement * rotation.retention
            leverage = leverage + previous_complement * (rotation.gain * leading_entry)
        return Innovation(row[-1], weight, complement, leverage)

    def add_process_noise(
        self, direction: Sequence[Operand], variance: Operand, precision: Operand = 1
    ) -> DiffusionUpdate:
        """Add noise to z along `direction`, of variance `variance`/`precision`."""
        total = precision
        gain: Row = [0] * len(self.rows[0])
        for j in reversed(range(len(self.rows))):
            row = self.rows[j]
            projection = compute_dot_product(row, direction)
            if is_zero(projection):
                continue
            coefficient = variance * projection * self.weights[j]
            shift = (
                projection * compute_reciprocal(total) if any(not is_zero(s) for s in gain) else 0
            )
            self.rows[j] = [entry - shift * g for entry, g in zip(row, gain, strict=True)]
            gain = [g + coefficient * entry for entry, g in zip(row, gain, strict=True)]
            previous_total, total = total, total + coefficient * projection
            self.weights[j] = self.weights[j] * previous_total * compute_reciprocal(total)
        return DiffusionUpdate(direction, gain, total)

    def transform_state(self, matrix: Sequence[Sequence[Operand]]) -> None:
        """Change variables, so that z is `matrix` times the new state."""
        columns = list(zip(*matrix, strict=True))
        rows = [
            [compute_dot_product(row, column) for column in columns] + row[-1:] for row in self.rows
        ]
        non_triangular_rows = []
        for j, row in enumerate(rows):
            if is_one(row[j]) and all(map(is_zero, row[:j])):
                self.rows[j] = row
            else:
                non_triangular_rows.append((row, self.weights[j]))
                self.weights[j] = 0
                self.rows[j] = [int(k == j) for k in range(len(row))]
        for row, weight in non_triangular_rows:
            self.add_observation(row, weight)

    def merge_state(self, other: InformationState) -> None:
        for row, weight in zip(other.rows, other.weights, strict=True):
            self.add_observation(row, weight)

    def compute_mean(self, target: Sequence[Operand]) -> Operand:
        return compute_dot_product(self._solve_transposed(target), [row[-1] for row in self.rows])

    def compute_covariance(self, left: Sequence[Operand], right: Sequence[Operand]) -> Operand:
        variances = [
            compute_reciprocal(d + indicate_zero(d) if self.guarded else d) for d in self.weights
        ]
        scaled = [a * v for a, v in zip(self._solve_transposed(left), variances, strict=True)]
        return compute_dot_product(scaled, self._solve_transposed(right))

    def _solve_transposed(self, target: Sequence[Operand]) -> Row:
        """Return v with U'v = target. The entries of Uz are independent."""
        v: Row = []
        for j in range(len(self.rows)):
            v.append(target[j] - compute_dot_product(v, [row[j] for row in self.rows]))
        return v


def compute_dot_product(left: Iterable[Operand], right: Iterable[Operand]) -> Operand:
    """Return the sum of products, truncated to the shorter argument."""
    return sum(a * b for a, b in zip(left, right, strict=False))


def factorize_covariance(covariance: list[Row]) -> list[tuple[Row, Operand]]:
    """Return pairs (g, q) with covariance = Σ q g g', each g ending in a 1, the longest first.

    Only the upper triangle is read.
    """
    remainder, pairs = [list(row) for row in covariance], []
    for j in reversed(range(len(remainder))):
        scale = compute_reciprocal(remainder[j][j] + indicate_zero(remainder[j][j]))
        direction = [remainder[i][j] * scale for i in range(j)] + [1]
        pairs.append((direction, remainder[j][j]))
        for i in range(j):
            for k in range(i, j):
                remainder[i][k] = remainder[i][k] - direction[i] * remainder[k][j]
    return pairs
