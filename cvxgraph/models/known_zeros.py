"""Covariance selection (Dempster, 1972): the likelihood's maximum on a graph that is known.

minimise  tr(S T) - log det T,   T_ij = 0 wherever the mask is False
"""

from dataclasses import dataclass
from typing import Any

from cvxgraph.data.statistics import Statistics
from cvxgraph.errors import InputError, Keyword
from cvxgraph.modeling.penalties import L1
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.glasso import GraphicalLasso


@dataclass(frozen=True)
class CovarianceSelection(GraphicalLasso):
    """The precision matrix on the edges of `mask`. Its inverse equals S on those edges."""

    penalty: Any = L1(0)

    def subproblem(self, data: Statistics) -> Subproblem:
        if self.mask is None:
            raise InputError("Give the known graph as ", Keyword("mask", None), ".")
        return super().subproblem(data)
