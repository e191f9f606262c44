"""Factorise a sequence of similar linear systems, within the limits on time and memory."""

import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.numerics.woodbury import LinearMap, WoodburySystem
from cvxgraph.settings.solvers import COST_MODEL
from cvxgraph.solvers.size import check_factorization


class Factorizer:
    """Only the first system's size is checked. Equal patterns share a symbolic factorisation."""

    def __init__(self) -> None:
        self.previous: WoodburySystem | None = None

    def invert(self, scales: Array, B: sp.csr_array) -> LinearMap:
        """The inverse of diag(1 / scales) + B'B. It is valid until the next call."""
        system = WoodburySystem(scales, B)
        if self.previous is None:
            speedup = COST_MODEL.supernodal_speedup if system.has_dense_core else 1
            check_factorization(system.matrix, speedup)
        inverse, self.previous = system.factorize(self.previous), system
        return inverse
