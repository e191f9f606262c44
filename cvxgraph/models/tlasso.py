"""Tlasso (Sun, Wang, Liu and Cheng, NeurIPS 2015): one sparse precision matrix for each mode.

    minimise  tr(S (O_K x ... x O_1)) / m - sum_k log det(O_k) / m_k + sum_k P_k(O_k)       (2.2)

With the other modes fixed, and S_k the covariance that they leave to mode k, that is

    minimise  tr(S_k O_k) / m_k - log det(O_k) / m_k + lam_k |O_k|_1,off                    (2.3)
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tensors import Tensors
from cvxgraph.fitting.block_coordinate import Alternate
from cvxgraph.modeling.penalties import L1
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.model import Model


class Algorithm1(Alternate):
    def sweep(self, omegas: list[Array]) -> list[Array]:
        for k in self.mode_order:
            S_k = self.covariance(k, omegas)
            omega = self.solve(k, S_k)  # (2.3)
            omegas[k] = omega / np.linalg.norm(omega)
        return omegas


@dataclass(frozen=True)
class Tlasso(Model):
    """`fit.precisions`, each of unit Frobenius norm, from X of shape (n, m_1, ..., m_K).

    A mode whose constraints depend on its scale is returned as solved, and not normalised.
    `max_iter` counts sweeps: 1 gives the paper's estimator.
    """

    reads = Tensors
    step = Algorithm1
    implied_penalty = L1

    def subproblem(self, data: Statistics) -> Subproblem:
        """Equation 2.3, times m_k."""
        omega = PrecisionVariable(data.covariance)
        m_k = omega.size
        return Subproblem([omega], omega.trace - omega.log_det, l1=m_k * omega.l1)


def paper_penalties(shape: Sequence[int], constant: float = 20.0) -> list[L1]:
    """The paper's lam_k = 20 sqrt(log m_k / (n m m_k)), for data of this shape.

    The rule depends on the data's units: it suits precision matrices of unit norm.

    Parameters
    ----------
    shape : Sequence[int]
        The shape (n, m_1, ..., m_K) of the samples. m is the product of the m_k.
    constant : float
        The factor in place of 20.

    Returns
    -------
    list[L1]
        One penalty for each mode.
    """
    return [L1(constant * math.sqrt(math.log(m) / (math.prod(shape) * m))) for m in shape[1:]]
