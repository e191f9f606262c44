"""A graph on which the samples vary little (Kalofolias, 2016).

minimise  tr(S L) - alpha sum_i log(degree_i) + beta |w|^2 + h(w),   w >= 0
"""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tables import nonnegative
from cvxgraph.modeling.laplacian import LaplacianVariable
from cvxgraph.modeling.penalties import L1
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.model import Model


@dataclass(frozen=True)
class SmoothSignals(Model):
    """A graph on which the samples vary little. A larger beta makes it denser.

    Parameters
    ----------
    alpha : float
        The positive weight of the log barrier on the degrees.
    beta : float
        The nonnegative weight of the sum of the squared edge weights.
    """

    penalty: Any = L1(0)  # there is no likelihood to choose a strength by
    alpha: float = 1.0
    beta: float = 1.0

    def subproblem(self, data: Statistics) -> Subproblem:
        if not self.alpha > 0 or getattr(self.penalty, "lam", 0) is None:
            raise ValueError("smooth_signals needs alpha > 0, and a lam for any penalty.")
        L = LaplacianVariable(data.covariance)
        loss = L.trace - self.alpha * cp.sum(cp.log(cp.diag(L.matrix)))
        return Subproblem([L], loss, nonnegative(beta=self.beta) * cp.sum_squares(L.edges))
