"""Non-convex Laplacian graph learning (Ying, Cardoso and Palomar, NeurIPS 2020).

    minimise over w >= 0   tr(S L(w)) - log det(L(w) + J) + sum_i h(w_i)                    (2)

Algorithm 0 repeats two lines: the step sets z, and the subproblem gives w.

    z_i = h'(w_i)
    w   = arg min over w >= 0 of   -log det(L(w) + J) + tr(S L(w)) + sum_i z_i w_i
"""

from dataclasses import dataclass
from typing import Any

from cvxgraph.data.statistics import Statistics
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.modeling.laplacian import LaplacianVariable
from cvxgraph.modeling.penalties import MCP
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.model import Model


@dataclass(frozen=True)
class Laplacian(Model):
    """A sparse connected graph with positive weights, `fit.laplacian`."""

    penalty: Any = MCP()  # l1 would make the graph denser, not sparser
    step = Reweight

    def subproblem(self, data: Statistics) -> Subproblem:
        L = LaplacianVariable(data.covariance)  # L(w): symmetric, with rows that sum to zero
        return Subproblem([L], -L.log_det + L.trace, l1=L.l1, constraints=[L.nonnegative])
