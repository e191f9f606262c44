"""Tlasso in which a mode may be a graph Laplacian, or have any problem of one graph.

Let r_k be the rank of O_k: m_k - 1 for a Laplacian, else m_k; and r their product. The Kronecker
product has rank r, and its non-zero eigenvalues are the products of the modes'. So its log
pseudo-determinant is sum_k (r / r_k) log det*(O_k), and dividing by r gives

    minimise  tr(S (O_K x ... x O_1)) / r - sum_k log det*(O_k) / r_k + sum_k h_k(O_k)

This is Tlasso with ranks for sizes: mode k has S_k = r_k / (n r) sum_i X_i(k) (the others) X_i(k)'
and the penalty r_k h_k. Whatever is constant along a Laplacian mode drops out.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tensors import Tensors, expand_per_mode
from cvxgraph.modeling.penalties import MCP
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.learn import GlassoProblem, LaplacianProblem
from cvxgraph.models.tlasso import Tlasso


@dataclass(frozen=True)
class MixedModes(Tlasso):
    """Tlasso with a subproblem of your choice for each mode.

    Parameters
    ----------
    subproblems : list of callable
        For each mode, a function from its covariance to its `Subproblem`, such as `GlassoProblem`
        or `LaplacianProblem`.
    """

    subproblems: Sequence[Callable[[Any], Subproblem]] = field(kw_only=True)

    def summarise(self, data: Tensors) -> Tensors:
        expand_per_mode(self.subproblems, "subproblems", len(data.labels))
        return data

    def subproblem(self, data: Statistics) -> Subproblem:
        return _scale_l1_by_rank(self.subproblems[data.mode or 0](data.covariance))


@dataclass(frozen=True)
class TensorLaplacian(Tlasso):
    """Tlasso in which the given `modes` are graph Laplacians. Mode k is `fit.matrices[k]`.

    Parameters
    ----------
    modes : Collection[int]
        The modes, counted from 0, that are graph Laplacians.
    """

    penalty: Any = MCP()
    modes: Collection[int] = field(kw_only=True)

    def summarise(self, data: Tensors) -> Tensors:
        if not set(self.modes) <= set(order := range(len(data.labels))):
            raise ValueError(f"modes must be among {list(order)}, not {list(self.modes)}.")
        return data

    def subproblem(self, data: Statistics) -> Subproblem:
        make = LaplacianProblem if data.mode in self.modes else GlassoProblem
        return _scale_l1_by_rank(make(data.covariance))


def _scale_l1_by_rank(subproblem: Subproblem) -> Subproblem:
    subproblem.l1 = subproblem.graph.rank * subproblem.l1
    return subproblem
