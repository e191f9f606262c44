"""A sparse graph beside hidden factors (Chandrasekaran, Parrilo and Willsky, 2012).

minimise  tr(S (T - R)) - log det(T - R) + h(T) + mu tr R,   R positive semidefinite
"""

from dataclasses import dataclass, field

import cvxpy as cp

from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tables import nonnegative
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.model import Model


@dataclass(frozen=True)
class Latent(Model):
    """A sparse graph `fit.precision` beside hidden factors `fit.variables["low_rank"]`.

    With T and R those two matrices, the observed variables have the precision T - R.

    Parameters
    ----------
    mu : float
        The nonnegative weight of tr R. A larger value gives fewer factors.
    """

    mu: float = field(kw_only=True)

    def subproblem(self, data: Statistics) -> Subproblem:
        S = data.covariance
        T = PrecisionVariable(S)
        R = cp.Variable(S.shape, PSD=True, name="low_rank")
        loss = T.trace - cp.sum(cp.multiply(S, R)) - cp.log_det(T.matrix - R)
        return Subproblem([T], loss, extra=nonnegative(mu=self.mu) * cp.trace(R))
