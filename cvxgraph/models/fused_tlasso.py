"""Tlasso for several groups of tensors, whose graphs share their edges' values on each mode.

With O_gk the matrix of mode k in group g, and P_g = c_g O_gK x ... x O_g1,

    minimise  sum_g (tr(S_g P_g) / m - log det(P_g) / m + sum_k h_k(O_gk))
              + sum_k mu_k sum_{g < h} |O_gk - O_hk|_1,off

With the other modes fixed, mode k is the fused graphical lasso of Danaher, Wang and Witten (2014).
As in Tlasso, a normalisation fixes the scales that the likelihood leaves free.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph.data.statistics import Groups
from cvxgraph.data.tables import nonnegative
from cvxgraph.data.tensor_groups import TensorGroups
from cvxgraph.data.tensors import expand_per_mode
from cvxgraph.fitting.grouped_modes import AlternateGroups
from cvxgraph.modeling.penalties import L1
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.model import Model
from cvxgraph.models.tlasso import Algorithm1


class GroupedSweep(Algorithm1, AlternateGroups):
    """Tlasso's sweep, on each mode's stack of matrices."""


@dataclass(frozen=True)
class FusedTlasso(Model):
    """Mode k of group g is `fit.precisions[k * G + g]`, for a list of G tensors.

    A mode's G matrices have unit Frobenius norm together. The precision of group g is
    `fit.variables["scales"][g]` times the Kronecker product of its matrices.

    Parameters
    ----------
    mu : float or list of float
        The nonnegative weight of the differences between groups: one, or one for each mode.
    """

    mu: float | Sequence[float] = field(kw_only=True)
    reads = TensorGroups
    step = GroupedSweep
    implied_penalty = L1

    def summarise(self, data: TensorGroups) -> TensorGroups:
        expand_per_mode(self.mu if np.ndim(self.mu) else None, "mu", len(data.labels))
        return data

    def subproblem(self, data: Groups) -> Subproblem:
        """The objective in one mode, times m_k."""
        omegas = [PrecisionVariable(group.covariance) for group in data]
        mu: Any = np.asarray(self.mu)[data.mode] if np.ndim(self.mu) else self.mu
        m_k, loss = omegas[0].size, sum(omega.trace - omega.log_det for omega in omegas)
        fusion = 2 * sum(
            cp.norm1(one.edges - other.edges) for one, other in combinations(omegas, 2)
        )
        l1 = m_k * sum(omega.l1 for omega in omegas)
        return Subproblem(omegas, loss, m_k * nonnegative(mu=mu) * fusion, l1=l1)
