"""Graphs in which a few nodes hold most of the edges, or most of the change.

Each splits a matrix M into V + V', and pays for the norm of every column of V. Most columns are
then zero. The others are the hubs, and their edges are cheap.
"""

from dataclasses import dataclass, field
from itertools import combinations

import cvxpy as cp
import numpy as np

from cvxgraph.data.statistics import Groups, Statistics
from cvxgraph.data.tables import nonnegative
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.model import Model


@dataclass(frozen=True)
class Hub(Model):
    """The hub graphical lasso (Tan, London, Mohan, Lee, Fazel and Witten, 2014).

        minimise  tr(S T) - log det T + h(T) + beta |T - V - V'|_1,off + mu sum_j |V_j|_2

    Every edge pays h, and one that no hub carries pays beta more. V is `fit.variables["hubs"]`.
    The paper penalises Z = T - V - V' and V in place of T. At an optimum they share their signs,
    so its strengths are L1(lambda_2 / 2), beta = lambda_1 - lambda_2 / 2 and mu = lambda_3.

    Parameters
    ----------
    mu : float
        The nonnegative weight of the column norms of V. A larger value gives fewer hubs.
    beta : float
        The nonnegative l1 weight of the edges that no hub carries.
    """

    mu: float = field(kw_only=True)
    beta: float = field(kw_only=True)

    def subproblem(self, data: Statistics) -> Subproblem:
        T = PrecisionVariable(data.covariance)
        V = cp.Variable(T.matrix.shape, name="hubs")
        others = 2 * cp.norm1(cp.upper_tri(T.matrix - V - V.T))
        extra = nonnegative(beta=self.beta) * others + nonnegative(mu=self.mu) * sum_column_norms(V)
        return Subproblem([T], T.trace - T.log_det, extra)


@dataclass(frozen=True)
class PerturbedNodes(Model):
    """Graphs that differ at a few nodes (Mohan, London, Fazel, Witten and Lee, 2014).

        minimise  sum_k (tr(S_k T_k) - log det T_k + h(T_k)) + mu sum over k < l of sum_j |V_kl,j|_2

    where T_k - T_l = V_kl + V_kl'. V_01 is `fit.variables["perturbed_0_1"]`.

    Parameters
    ----------
    mu : float
        The nonnegative weight of the column norms of each V_kl.
    """

    mu: float = field(kw_only=True)
    reads = Groups

    def subproblem(self, data: Groups) -> Subproblem:
        Ts = [PrecisionVariable(group.covariance) for group in data]
        pairs = list(combinations(range(len(Ts)), 2))
        Vs = [cp.Variable(Ts[0].matrix.shape, name=f"perturbed_{a}_{b}") for a, b in pairs]
        changes = [Ts[a].matrix - Ts[b].matrix for a, b in pairs]
        loss = sum(T.trace - T.log_det for T in Ts)
        extra = nonnegative(mu=self.mu) * sum(map(sum_column_norms, Vs))
        return Subproblem(Ts, loss, extra, map(constrain_decomposition, changes, Vs, strict=True))


@dataclass(frozen=True)
class SharedHubs(Model):
    """Graphs with the same hubs (Mohan, London, Fazel, Witten and Lee, 2014).

        minimise  sum_k (tr(S_k T_k) - log det T_k + h(T_k)) + mu sum_j |(V_1,j, ..., V_K,j)|_2

    where T_k = V_k + V_k' off the diagonal. V_0 is `fit.variables["hubs_0"]`.

    Parameters
    ----------
    mu : float
        The nonnegative weight of the column norms of the stacked V_k.
    """

    mu: float = field(kw_only=True)
    reads = Groups

    def subproblem(self, data: Groups) -> Subproblem:
        Ts = [PrecisionVariable(group.covariance) for group in data]
        Vs = [cp.Variable(T.matrix.shape, name=f"hubs_{k}") for k, T in enumerate(Ts)]
        splits = [
            constrain_decomposition(T.matrix, V, diagonal=False)
            for T, V in zip(Ts, Vs, strict=True)
        ]
        loss = sum(T.trace - T.log_det for T in Ts)
        return Subproblem(
            Ts, loss, nonnegative(mu=self.mu) * sum_column_norms(cp.vstack(Vs)), splits
        )


def sum_column_norms(V: cp.Expression) -> cp.Expression:
    return cp.sum(cp.norm(V, 2, axis=0))


def constrain_decomposition(
    M: cp.Expression, V: cp.Variable, diagonal: bool = True
) -> cp.Constraint:
    """M = V + V', stated once for each pair."""
    return (M - V - V.T)[np.triu_indices(M.shape[0], 0 if diagonal else 1)] == 0
