"""The graphical lasso (Friedman, Hastie and Tibshirani, 2008).

minimise  tr(S T) - log det T + sum over i != j of h(|T_ij|)
"""

from dataclasses import dataclass

from cvxgraph.data.statistics import Statistics
from cvxgraph.modeling.penalties import L1
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.model import Model


@dataclass(frozen=True)
class GraphicalLasso(Model):
    """A sparse precision matrix, `fit.precision`."""

    implied_penalty = L1

    def subproblem(self, data: Statistics) -> Subproblem:
        T = PrecisionVariable(data.covariance)
        return Subproblem([T], T.trace - T.log_det, l1=T.l1)
