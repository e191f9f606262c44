"""The conditional Gaussian model (Sohn and Kim, 2012; Wytock and Kolter, 2013).

Given the covariates z, a sample x has the precision T and the mean -inv(T) E z.

    minimise  tr(S_xx T) + 2 tr(S_zx E) + tr(inv(T) E S_zz E') - log det T + h(T) + mu |E|_1

Up to a constant, that loss is the Gaussian one of x and z together, at the best free block A of
their precision [[T, E], [E', A]]. In this form it needs one log det and nothing else.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.covariates import WithCovariates
from cvxgraph.data.tables import nonnegative
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.model import Model


@dataclass(frozen=True)
class Conditional(Model):
    """The graph that is left once `covariates=` are regressed out.

    E is `fit.variables["effects"]`: its zeros say which covariates act on a variable only through
    the others. With mu = 0 the fit is that of the least-squares residuals.

    Parameters
    ----------
    mu : float
        The nonnegative weight of the l1 norm of E.
    """

    mu: float = 0.0
    reads = WithCovariates

    def subproblem(self, data: WithCovariates) -> Subproblem:
        S, x, z = data.covariance, slice(data.responses), slice(data.responses, None)
        explained = _compute_explained_covariance(S, x, z)
        T = PrecisionVariable(S[x, x] - explained, labels=data.labels[x])  # the residuals' units
        E = cp.Variable(S[x, z].shape, name="effects")
        A = cp.Variable(S[z, z].shape, name="covariate_block", symmetric=True)
        products = (explained, T.matrix), (2 * S[x, z], E), (S[z, z], A)
        traces = T.trace + sum(cp.sum(cp.multiply(*pair)) for pair in products)
        loss = traces - cp.log_det(cp.bmat([[T.matrix, E], [E.T, A]]))
        return Subproblem([T], loss, nonnegative(mu=self.mu) * cp.sum(cp.abs(E)))

    def compute_covariances(self, fit: Fit) -> list[Array]:
        """The covariance of the variables given the covariates."""
        return [np.linalg.inv(fit.precision)]


def _compute_explained_covariance(S: Array, x: slice, z: slice) -> Array:
    """The covariance of the least-squares fit. The ridge leaves a residual in the smallest fold."""
    ridged = S[z, z] + np.diag(1e-9 * S.diagonal()[z] + (S.diagonal()[z] == 0))
    whitened = np.linalg.solve(np.linalg.cholesky(ridged), S[z, x])
    return whitened.T @ whitened
