"""Weighted sums of sorted entries: maxima, `sum_largest`, `dotsort`, and the sorted l1 norms.

With v sorted in decreasing order, prox(v, s) is the decreasing isotonic regression of v - s w, and
for absolute values its positive part (Bogdan, van den Berg, Sabatti, Su and Candes, 2015).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.solvers.operators.interfaces import Face, ProximalOperator


@dataclass(frozen=True)
class SortedWeightedSum(ProximalOperator):
    """The sum of w_k times the k-th largest entry, or absolute value, for decreasing weights w."""

    packed_weights: bytes  # so that equal operators compare equal
    is_absolute: bool

    is_polyhedral = True

    @property
    def shrinks_entries(self) -> bool:
        return self.is_absolute

    @cached_property
    def weights(self) -> Array:
        return np.frombuffer(self.packed_weights).copy()

    def compute_value(self, U: Array) -> Array:
        return np.sort(abs(U) if self.is_absolute else U)[:, ::-1] @ self.weights

    def _sort(self, U: Array) -> tuple[Array, Array]:
        """The flat indices that sort each row in decreasing order, and the sorted keys."""
        keys = abs(U) if self.is_absolute else U
        order = (np.argsort(-keys) + U.shape[1] * np.arange(len(U))[:, None]).ravel()
        return order, keys.take(order)

    def _sort_nonzero(self, U: Array) -> tuple[Array, Array]:
        """As `_sort`, without the zeros that every step leaves at zero."""
        if not self.is_absolute or np.count_nonzero(U) > U.size / 2:
            return self._sort(U)
        indices = np.flatnonzero(U != 0)
        order = indices[np.argsort(-abs(U.take(indices)))]
        rows = (order // U.shape[1]).astype(np.min_scalar_type(len(U)))  # for a radix sort
        order = order[np.argsort(rows, kind="stable")]
        return order, abs(U.take(order))

    def solve_prox(self, V: Array, heights: Array, slopes: Array) -> tuple[Array, Array]:
        from cvxgraph.numerics.isotonic_kernels import solve_isotonic_prox

        order, keys = self._sort_nonzero(V)
        ends = np.searchsorted(order // V.shape[1], np.arange(len(V)), "right")
        floor, U = 0.0 if self.is_absolute else -np.inf, np.zeros(V.shape)
        steps, values = solve_isotonic_prox(keys, ends, self.weights, heights.copy(), slopes, floor)
        U.reshape(-1)[order] = np.copysign(values, V.take(order)) if self.is_absolute else values
        return steps, U

    def measure_dual_violation(self, Y: Array, steps: Array) -> Array:
        """The subgradients are the vectors that s w majorises, weakly for absolute values."""
        keys = np.sort(abs(Y) if self.is_absolute else Y)[:, ::-1]
        excess = np.cumsum(keys - np.outer(steps, self.weights), axis=1)
        return np.maximum(excess.max(axis=1), 0 if self.is_absolute else -excess[:, -1])

    def find_face(self, U: Array) -> Face:
        """Tied entries stay tied, and zeros of an absolute value stay zero."""
        order, keys = self._sort(U)
        signs = np.where(self.is_absolute & (U.take(order) < 0), -1.0, 1.0)
        entries = sp.csr_array((signs, order, np.arange(U.size + 1)), (U.size, U.size))
        is_zero = self.is_absolute & (keys == 0)
        rank = np.arange(U.size) % U.shape[1]
        starts = np.flatnonzero((rank == 0) | (keys != np.roll(keys, 1)))
        weights = self.weights[rank]
        # A tie between entries of equal weight, or a zero of weight 0, is a coincidence.
        first = np.repeat(weights[starts], lengths := np.diff(starts, append=U.size))
        is_kink = first > np.repeat(np.minimum.reduceat(weights, starts), lengths)
        is_kink[starts] = False
        ties = np.flatnonzero(is_kink & ~is_zero)
        zeros = np.flatnonzero(is_zero & (first > 0))
        return Face(sp.vstack([entries[ties] - entries[ties - 1], entries[zeros]], format="csr"))
