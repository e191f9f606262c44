"""The epigraphs f(u) <= t of a proximal operator, as a block of cone rows."""

from dataclasses import dataclass

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.solvers.operators.interfaces import ProximalOperator


@dataclass(frozen=True)
class Epigraphs:
    """`count` consecutive groups (t, u), each of `size` rows.

    Unless f is homogeneous, a group ends with a constant row s, and the set is s f(u / s) <= t. So
    it is unchanged if all its rows are scaled alike. Projection leaves s fixed.
    """

    operator: ProximalOperator
    count: int
    size: int

    @property
    def argument(self) -> slice:
        """The entries of a group that hold u."""
        return slice(1, self.size - (not self.operator.is_homogeneous))

    def _normalize(self, vector: Array) -> tuple[Array, Array]:
        """The groups at s = 1, and s."""
        groups = vector.reshape(self.count, self.size)
        if self.operator.is_homogeneous:
            return groups.copy(), np.ones((self.count, 1))
        return groups / groups[:, -1:], groups[:, -1:]

    def compute_margins(self, vector: Array) -> Array:
        """t - f(u) for each group, which is nonnegative in the epigraph."""
        groups, scales = self._normalize(vector)
        return scales[:, 0] * (groups[:, 0] - self.operator.compute_value(groups[:, self.argument]))

    def project(self, vector: Array, head_weights: Array) -> Array:
        """The projection in the metric head_weight t^2 + |u|^2."""
        if not np.isfinite(vector).all():
            return np.full_like(vector, np.nan)
        groups, scales = self._normalize(vector)
        heights, V = groups[:, 0], groups[:, self.argument]
        steps, V[:] = self.operator.solve_prox(V, heights, 1 / head_weights)
        heights += steps / head_weights
        return (groups if self.operator.is_homogeneous else groups * scales).ravel()
