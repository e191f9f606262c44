"""The Euclidean norm of the positive entries, as in the cooperative lasso."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.solvers.operators.interfaces import Face, ProximalOperator


@dataclass(frozen=True)
class PositivePartNorm(ProximalOperator):
    """|max(u, 0)|_2. Its prox shrinks the positive entries as a group, and keeps the others."""

    @property
    def shrinks_entries(self) -> bool:
        return True

    def compute_value(self, U: Array) -> Array:
        return np.linalg.vector_norm(np.maximum(U, 0), axis=1)

    def solve_prox(self, V: Array, heights: Array, slopes: Array) -> tuple[Array, Array]:
        norms = self.compute_value(V)
        steps = np.maximum((norms - heights) / (1 + slopes), -heights / slopes).clip(0)
        factors = (norms - steps).clip(0) / (norms + 1e-300)
        return steps, np.where(V > 0, factors[:, None] * V, V)

    def measure_dual_violation(self, Y: Array, steps: Array) -> Array:
        return np.maximum(self.compute_value(Y) - steps, -Y.min(axis=1)).clip(0)

    def find_face(self, U: Array) -> Face:
        """In a group with no positive entry, zeros stay zero."""
        is_kink = (U == 0) & (U.max(axis=1, keepdims=True) <= 0)
        return Face(sp.eye_array(U.size, format="csr")[is_kink.ravel()])
