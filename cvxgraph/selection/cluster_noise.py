"""The sampling variance of correlations from clusters of rows, such as the fibres of each tensor.

The other modes make a tensor's fibres uncorrelated on average, but not independent. `clusters` has
the shape (count, length, p), and columns of unit variance. Cluster Z has the scatter matrix Z'Z.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri

from cvxgraph._typing import Array
from cvxgraph.settings.selection import CALIBRATION


class ScatterVariogram(NamedTuple):
    """Half the mean squared difference of two scatter matrices, per row and summed over i != j.

    It is averaged over all pairs of clusters, and over those at lag 1 and at lag 2.
    """

    overall: float
    first: float
    second: float
    cluster_count: int

    @classmethod
    def estimate(cls, clusters: Array, squares: float) -> Self:
        """`squares` is the sum of r_ij^2 over i != j. There must be at least three clusters."""
        count, length, _ = clusters.shape
        norms, *products = _multiply_scatters(clusters)
        overall = (norms.sum() - count * length**2 * squares) / ((count - 1) * length)
        first, second = (
            np.mean((norms[:-lag] + norms[lag:]) / 2 - product) / length
            for lag, product in enumerate(products, 1)
        )
        return cls(overall, first, second, count)

    @property
    def distant(self) -> float:
        """The average over the lags above 1, which estimates the variance."""
        return (self.cluster_count * self.overall - 2 * self.first) / (self.cluster_count - 2)

    @property
    def serial_factor(self) -> float:
        """(1 + a) / (1 - a), for the scatter matrices' autocorrelation a (von Neumann, 1941)."""
        return 2 * self.distant / self.first - 1 if self.first > 0 else 1.0

    @property
    def persistence_factor(self) -> float:
        """The further inflation if the autocorrelations fall by a ratio b > a from lag 1 on.

        They do if only some fibres persist. The whole factor is then 1 + 2 a / (1 - b).
        """
        if (count := self.cluster_count) < CALIBRATION.min_decay_count or self.serial_factor <= 1:
            return 1.0
        variance = ((count - 1) * self.distant - 2 * self.second) / (count - 3)
        if variance <= self.first:
            return 1.0
        decay = min((variance - self.second) / (variance - self.first), CALIBRATION.max_decay)
        return max((1 + 2 * (1 - self.first / variance) / (1 - decay)) / self.serial_factor, 1.0)


def _multiply_scatters(clusters: Array) -> list[Array]:
    """The inner products of the scatter matrices' off-diagonals, at lags 0, 1 and 2."""
    diagonals = np.einsum("kfi,kfi->ki", clusters, clusters)
    is_wide = clusters.shape[1] < clusters.shape[2]  # products of rows are then smaller
    scatters, products = None if is_wide else clusters.mT @ clusters, []
    for lag in range(3):
        early, late = slice(len(clusters) - lag), slice(lag, None)
        if scatters is None:
            left = right = clusters[early] @ clusters[late].mT
        else:
            left, right = scatters[early], scatters[late]
        total = np.einsum("kij,kij->k", left, right)
        products.append(total - np.vecdot(diagonals[early], diagonals[late]))
    return products


def compute_pair_ratios(clusters: Array) -> Array:
    """Each pair's variance over the mean of all pairs: the larger of two estimates.

    With the two columns from different clusters, it is large if both are still dependent within a
    cluster. From the same cluster it is large for a shared outlier, but noisy, so a lower
    confidence bound is used.
    """
    (count, _, p), target = clusters.shape, CALIBRATION.cluster_pair_count
    indices = range(0, count, 1 + count // (2 * target))
    shifted, sums, squares = np.zeros((3, p, p))
    for k in indices:
        for shift in range(count // 2, 0, -1)[: 1 + target // count]:
            shifted += (clusters[k].T @ clusters[k - shift]) ** 2
        sums += (scatter := clusters[k].T @ clusters[k])
        squares += scatter**2
    own, dof = squares - sums**2 / len(indices), len(indices) - 1
    bound = dof / chdtri(dof, 1 - CALIBRATION.variance_confidence)
    return np.maximum(_divide_by_mean(shifted + shifted.T), bound * _divide_by_mean(own))


def compute_off_diagonal_mean(matrix: Array) -> float:
    total = matrix.sum(dtype=float) - matrix.trace(dtype=float)
    return float(total) / max(matrix.size - len(matrix), 1)


def _divide_by_mean(matrix: Array) -> Array:
    mean = compute_off_diagonal_mean(matrix)
    return matrix / (mean if mean > 0 else np.inf)
