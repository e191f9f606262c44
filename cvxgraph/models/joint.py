"""Several related graphs, learned together from a list of tables with the same columns.

minimise  sum_k (tr(S_k T_k) - log det T_k + h_k(T_k))  +  mu coupling(T_1, ..., T_K)
"""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from itertools import combinations, pairwise
from typing import Any, ClassVar

import cvxpy as cp

from cvxgraph.data.statistics import Groups
from cvxgraph.data.tables import nonnegative
from cvxgraph.modeling.laplacian import LaplacianVariable
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.models.model import Model

Graphs = list[GraphVariable]


@dataclass(frozen=True)
class Joint(Model):
    """Graph k is `fit.precisions[k]`.

    Parameters
    ----------
    mu : float
        The nonnegative weight of the term that couples the graphs. 0 fits them independently.
    """

    mu: float = field(kw_only=True)
    reads = Groups
    variable: ClassVar[Any] = PrecisionVariable  # the class of each graph

    def subproblem(self, data: Groups) -> Subproblem:
        Ts = [self.variable(group.covariance) for group in data]
        loss = sum(T.trace - T.log_det for T in Ts)
        return Subproblem(Ts, loss, extra=nonnegative(mu=self.mu) * self.build_coupling(Ts))

    @abstractmethod
    def build_coupling(self, Ts: Graphs) -> cp.Expression: ...


@dataclass(frozen=True)
class Group(Joint):
    """Graphs that share their edges (Danaher, Wang and Witten, 2014)."""

    def build_coupling(self, Ts: Graphs) -> cp.Expression:
        """The sum over i != j of |(T_1,ij, ..., T_K,ij)|_2."""
        return 2 * cp.sum(cp.norm(cp.vstack([T.edges for T in Ts]), 2, axis=0))


@dataclass(frozen=True)
class Fused(Joint):
    """Graphs that share their edges' values (Danaher, Wang and Witten, 2014)."""

    def build_coupling(self, Ts: Graphs) -> cp.Expression:
        """The sum over k < l and i != j of |T_k,ij - T_l,ij|."""
        return 2 * _sum_differences(combinations(Ts, 2))

    def create_variants(self) -> dict[str, Model]:
        """The other problems that go by this name, for the verifier."""
        return {"only neighbouring groups fused": _convert_model(self, TimeVarying)}


@dataclass(frozen=True)
class TimeVarying(Joint):
    """A sequence of graphs that changes in few edges (Hallac, Park, Boyd and Leskovec, 2017)."""

    def build_coupling(self, Ts: Graphs) -> cp.Expression:
        """The sum over k and i != j of |T_k+1,ij - T_k,ij|."""
        return 2 * _sum_differences(pairwise(Ts))

    def create_variants(self) -> dict[str, Model]:
        """The other problems that go by this name, for the verifier."""
        return {"every pair of groups fused": _convert_model(self, Fused)}


@dataclass(frozen=True)
class TimeVaryingLaplacian(Joint):
    """A sequence of Laplacians whose weights change in few edges. Graph k is `fit.matrices[k]`.

    minimise  sum_k (tr(S_k L_k) - log det(L_k + J) + h(w_k))  +  mu sum_k |w_k+1 - w_k|_1
    """

    variable = LaplacianVariable

    def build_coupling(self, Ts: Graphs) -> cp.Expression:
        return _sum_differences(pairwise(Ts))


def _convert_model(model: Joint, model_class: type[Joint]) -> Joint:
    return model_class(**{f.name: getattr(model, f.name) for f in fields(model_class)})


def _sum_differences(pairs: Iterable[tuple[GraphVariable, ...]]) -> cp.Expression:
    return sum(cp.norm1(one.edges - other.edges) for one, other in pairs)
