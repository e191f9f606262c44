"""The subspace V = A X B, which keeps a product inside a non-smooth term in factored form."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.resources import require_resources
from cvxgraph.settings.solvers import COST_MODEL
from cvxgraph.solvers.operators.interfaces import Face, ProximalOperator
from cvxgraph.solvers.operators.kronecker_quadratic import KroneckerQuadratic


@dataclass(frozen=True, eq=False)
class ProductGraph(ProximalOperator):
    """The subspace's indicator, of one row that holds X and then V, in column-major order.

    The nearest point has the X that minimises |X - X0|^2 + |A X B - V0|^2. That is diagonal in the
    eigenvectors of A'A and B B'. Off the subspace, the value is the residual and not infinity.
    """

    product: KroneckerQuadratic

    def _project(self, u: Array) -> Array:
        x = self.product.prox(
            u[: self.product.size] + self.product.apply_adjoint(u[self.product.size :]), 1.0
        )
        return np.concatenate([x, self.product.apply(x)])

    def compute_value(self, U: Array) -> Array:
        (u,) = U
        return np.linalg.norm(
            u[self.product.size :] - self.product.apply(u[: self.product.size]), keepdims=True
        )

    def solve_prox(self, V: Array, heights: Array, slopes: Array) -> tuple[Array, Array]:
        return (-heights / slopes).clip(0), self._project(V[0])[None]

    def measure_dual_violation(self, Y: Array, steps: Array) -> Array:
        (y,) = Y
        residual = y[: self.product.size] + self.product.apply_adjoint(y[self.product.size :])
        return np.linalg.norm(residual, keepdims=True)

    def find_face(self, U: Array) -> Face:
        """The equations, written out."""
        each = zip((self.product.A, self.product.B), self.product.shape, strict=True)
        A, B = (sp.eye_array(size) if M is None else sp.csr_array(M) for M, size in each)
        require_resources("Counting degrees of freedom", COST_MODEL.bytes_per_row * A.nnz * B.nnz)
        K = sp.kron(B.T, A)
        return Face(sp.hstack([K, -sp.eye_array(K.shape[0])], format="csr"))
