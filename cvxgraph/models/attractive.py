"""Precision matrices whose partial correlations are all positive.

minimise  tr(S T) - log det T + h(T),   T_ij <= 0 for i != j
"""

from dataclasses import dataclass

import cvxpy as cp

from cvxgraph.data.statistics import Statistics
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.model import Model


@dataclass(frozen=True)
class MTP2(Model):
    """Positive partial correlations only: a generalised Laplacian (Slawski and Hein, 2015)."""

    def subproblem(self, data: Statistics) -> Subproblem:
        T = PrecisionVariable(data.covariance)
        return Subproblem([T], T.trace - T.log_det, constraints=[T.edges <= 0])


@dataclass(frozen=True)
class DiagonallyDominant(Model):
    """A Laplacian plus self-loops: T 1 >= 0 as well (Egilmez, Pavez and Ortega, 2017)."""

    def subproblem(self, data: Statistics) -> Subproblem:
        T = PrecisionVariable(data.covariance)
        constraints = [T.edges <= 0, cp.sum(T.matrix, axis=1) >= 0]
        return Subproblem([T], T.trace - T.log_det, constraints=constraints)
