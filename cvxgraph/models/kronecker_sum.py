"""The Kronecker sum: TeraLasso (Greenewald, Zhou and Hero, 2019), or BiGLasso for two modes.

The precision O multiplies a tensor by one sparse P_k along each mode alone, and adds the results.

    minimise  tr(S O) / m - log det O / m + sum_k h(P_k) / m_k

That is the graphical lasso on O, per entry. Let S_k be the covariance of the fibres along mode k,
and c_j run over the sums of one eigenvalue from each other mode. With those fixed, P_k minimises

    tr(S_k P) - mean_j log det(P + c_j I) + h(P)

Put one log det(P + c I) for that mean, and the tangent for what it leaves over. This is the
graphical lasso for T = P + c I, on the covariance S_k + inv(T) - mean_j inv(P + c_j I) at the
present P. The two have one gradient there, so they have the same fixed points.

Adding c I to one mode and taking it from another leaves O as it is. So the modes are given equal
lowest eigenvalues, which makes each positive definite.
"""

from dataclasses import dataclass

from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tensors import Tensors
from cvxgraph.fitting.kronecker_sum_step import KroneckerSumStep
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.model import Model


@dataclass(frozen=True)
class TeraLasso(Model):
    """The P_k, as `fit.precisions`, from X of shape (n, m_1, ..., m_K).

    `extra(T, mode)` and `constraints(T, mode)` see a mode's matrix up to a multiple of I.
    """

    reads = Tensors
    step = KroneckerSumStep

    def subproblem(self, data: Statistics) -> Subproblem:
        T = PrecisionVariable(data.covariance)
        return Subproblem([T], T.trace - T.log_det)
