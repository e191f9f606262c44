"""The conditional distribution of a Gaussian sample's missing values, for the E-step.

Let P be the precision, r a sample less the mean, and h its missing cells. They have the covariance
inv(P_hh), and the mean that makes r' P r least. With that mean in r, minus twice the
log-likelihood of what was observed is

    r' P r + log det P_hh - log det P

A table is a tensor with one mode. Only the blocks P_hh are ever formed.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from cvxgraph._typing import Array
from cvxgraph.data.incomplete import IncompleteData
from cvxgraph.errors import NoOptimumError
from cvxgraph.numerics.kronecker import Kronecker, KroneckerProduct, mode_blocks
from cvxgraph.numerics.linalg import Cholesky
from cvxgraph.numerics.tensor import mode_covariance
from cvxgraph.settings.fitting import EM

UNDETERMINED_MESSAGE = (
    "The observed values do not determine the missing ones. Either too few are left for this "
    "penalty, or a sample lacks every node of a Laplacian, which has no level of its own. Remove "
    "empty samples, or use L1 with a larger lam."
)


class Batch(NamedTuple):
    """Missingness patterns of one size, each shared by equally many samples."""

    cells: Array  # patterns x missing cells
    samples: Array  # patterns x samples


def split_batches(incomplete: IncompleteData) -> list[Batch]:
    patterns: dict[bytes, tuple[Array, list[int]]] = {}
    for sample, where in enumerate(incomplete.missing_mask):
        if len(cells := np.flatnonzero(where)):
            patterns.setdefault(cells.tobytes(), (cells, []))[1].append(sample)
    by_shape: dict[tuple[int, int], list[tuple[Array, list[int]]]] = {}
    for cells, samples in patterns.values():
        by_shape.setdefault((len(cells), len(samples)), []).append((cells, samples))
    return [Batch(*map(np.array, zip(*batch, strict=True))) for batch in by_shape.values()]


class Posterior:
    """The missing values given a precision. By default the mean is the most likely one."""

    def __init__(
        self,
        incomplete: IncompleteData,
        batches: list[Batch],
        precision: Kronecker,
        mean: Array | None = None,
    ) -> None:
        self.incomplete, self.batches, self.precision, n = (
            incomplete,
            batches,
            precision,
            len(incomplete.raw),
        )
        self.covariances, self.log_det = [], 0.0  # the mean of log det P_hh
        for batch in batches:
            inverses, log_det = _invert_blocks(precision.blocks(batch.cells))
            self.covariances.append(inverses)
            self.log_det += log_det * batch.samples.shape[1] / n
        self.missing_per_sample = np.count_nonzero(incomplete.missing_mask) / n
        if mean is not None:
            self.shift = np.nan_to_num((mean - incomplete.centre) / incomplete.deviations)
        else:
            self.shift = (
                self._solve_mean()
                if incomplete.estimates_mean
                else np.zeros(incomplete.centre.shape)
            )
        self.residuals = self._impute(incomplete.values - self.shift)
        self.squares = float(np.vdot(self.residuals, precision.multiply(self.residuals))) / n

    def _impute(self, X: Array) -> Array:
        X = np.ascontiguousarray(np.where(self.incomplete.missing_mask, 0, X))
        negative_gradient, flat = (
            self.precision.multiply(X).reshape(len(X), -1),
            X.reshape(len(X), -1),
        )
        for (cells, samples), C in zip(self.batches, self.covariances, strict=True):
            indices = samples[:, :, None], cells[:, None]
            flat[indices] = -negative_gradient[indices] @ C
        return X

    def _solve_mean(self) -> Array:
        """The mean about which the imputed samples average zero. That is linear in the mean."""
        incomplete, n = self.incomplete, len(self.incomplete.raw)
        observed, shift = (
            np.flatnonzero(incomplete.observed_counts),
            np.zeros(incomplete.centre.size),
        )
        units = self.precision.blocks(observed[:, None]).ravel() ** -0.5
        steps = (
            units * n / incomplete.observed_counts.take(observed)
        )  # a rare cell needs a long step

        def average(x: Array) -> Array:
            shift[observed] = x * steps
            negative_gradient = self.precision.multiply(
                shift.reshape(1, *incomplete.centre.shape)
            ).ravel()
            total = shift.copy()
            for (cells, samples), C in zip(self.batches, self.covariances, strict=True):
                moved = (negative_gradient[cells][:, None] @ C).ravel() * (samples.shape[1] / n)
                total -= np.bincount(cells.ravel(), moved, len(total))
            return total[observed] / units

        right_hand_side = self._impute(incomplete.values).mean(axis=0).take(observed) / units
        operator = LinearOperator((len(observed),) * 2, average, dtype=float)
        x, _ = gmres(operator, right_hand_side, rtol=1e-12, atol=1e-13, restart=100, maxiter=10)
        if not abs(average(x) - right_hand_side).max() <= 1e-8 * max(1, abs(right_hand_side).max()):
            raise NoOptimumError(UNDETERMINED_MESSAGE)
        return shift.reshape(incomplete.centre.shape)

    def compute_loss(self, scale: float = 1.0, rank: int = 0) -> float:
        """Minus twice the mean observed log-likelihood, if the precision is times `scale`."""
        log_dets = (
            self.log_det - self.precision.log_det + (self.missing_per_sample - rank) * np.log(scale)
        )
        return float(scale * self.squares + log_dets)

    def compute_best_scale(self, rank: int) -> float:
        return (rank - self.missing_per_sample) / self.squares

    def compute_moments(
        self, k: int, matrices: Sequence[Array], ranks: Sequence[int], scale: float = 1.0
    ) -> Array:
        """The expected value of `mode_covariance`."""
        size, correction = len(matrices[k]), np.zeros(len(matrices[k]) ** 2)
        factors = [*matrices[:k], np.arange(size**2).reshape(size, size), *matrices[k + 1 :]]
        for (cells, samples), C in zip(self.batches, self.covariances, strict=True):
            others = mode_blocks(factors, cells)
            indices, weights = others.pop(k), reduce(np.multiply, others, C)
            correction += samples.shape[1] * np.bincount(indices.ravel(), weights.ravel(), size**2)
        correction = (
            correction.reshape(size, size) * ranks[k] / math.prod(ranks) / len(self.residuals)
        )
        return (
            mode_covariance(self.residuals, matrices, k, ranks)
            + (correction + correction.T) / 2 / scale
        )

    @cached_property
    def covariance(self) -> Array:
        """The expected covariance of a complete table."""
        return self.compute_moments(0, self.precision.matrices, [1])

    @property
    def mean(self) -> Array:
        """In the user's units. No mean is known for a cell that no sample holds."""
        incomplete = self.incomplete
        known = (incomplete.observed_counts > 0) | (not incomplete.estimates_mean)
        return np.where(known, incomplete.centre + incomplete.deviations * self.shift, np.nan)

    @property
    def imputed(self) -> Array:
        incomplete = self.incomplete
        return np.where(
            incomplete.missing_mask,
            self.mean + incomplete.deviations * self.residuals,
            incomplete.raw,
        )


def estimate_dense_precision(incomplete: IncompleteData, batches: list[Batch]) -> Array:
    """Near a table's most likely precision: a few steps of EM, with a ridge for a few samples."""
    S, (n, p) = incomplete.covariance, incomplete.raw.shape
    ridge = np.diag(S.diagonal()) * min(1.0, 0.01 + (p / n) ** 2)
    for _ in range(EM.initial_steps):
        P = KroneckerProduct([Cholesky(S + ridge).inverse()], [p])
        S = Posterior(incomplete, batches, P).covariance
    return Cholesky(S + ridge).inverse()


def _invert_blocks(blocks: Array) -> tuple[Array, float]:
    """The inverses of positive definite matrices, and the sum of their log dets."""
    if blocks.shape[1] > EM.max_batched_order:
        factors = list(map(Cholesky, blocks))
        if (log_det := sum(factor.log_det for factor in factors)) > -np.inf:
            return np.array([factor.inverse() for factor in factors]), log_det
        raise NoOptimumError(UNDETERMINED_MESSAGE)
    diagonals = np.einsum("...ii->...i", blocks)
    with suppress(np.linalg.LinAlgError):
        pivots = np.einsum("...ii->...i", np.linalg.cholesky(blocks)) ** 2
        if (pivots > 1e-13 * diagonals).all():
            units = np.sqrt(diagonals[:, :, None] * diagonals[:, None])
            return np.linalg.inv(blocks / units) / units, float(np.log(pivots).sum())
    raise NoOptimumError(UNDETERMINED_MESSAGE)
