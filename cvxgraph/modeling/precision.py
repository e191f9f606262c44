"""A precision matrix as a variable, and the ways in which its likelihood can have no optimum."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph._keywords import inherit_parameters
from cvxgraph._typing import Array
from cvxgraph.data.tables import Labels
from cvxgraph.errors import NoOptimumError
from cvxgraph.modeling.optimality import KktConditions
from cvxgraph.modeling.sparse_matrix import SparseSymmetricMatrix
from cvxgraph.modeling.variables import SymmetricVariable
from cvxgraph.numerics.linalg import Cholesky
from cvxgraph.resources import require_flops
from cvxgraph.settings.modeling import GRAPH_VARIABLE, WORKING_SET


@inherit_parameters
class PrecisionVariable(SymmetricVariable):
    """A positive definite matrix T, with `log_det`. Its edges are partial correlations."""

    kind = "precision"

    def __init__(self, covariance: Any, mask: Any = None, labels: Labels | None = None) -> None:
        super().__init__(covariance, mask, labels)
        self.log_det = self.log_det_term = cp.log_det(self.matrix)

    def prepare(self, standard: bool, run_warmup: Callable[[int], object]) -> None:
        free = standard and self.mask is None and not self.entry_weights.any()
        if not free or self.weights_at_zero.any():
            return
        eigenvalues = self._compute_eigenvalues()
        lowest = eigenvalues[0] / max(eigenvalues[-1], 1)
        if lowest < GRAPH_VARIABLE.singular_tol:
            raise NoOptimumError(self.explain_unboundedness())
        if lowest < GRAPH_VARIABLE.inverse_start_tol and self.is_unrestricted:
            self.value = Cholesky(self.covariance).inverse()

    def find_entering_entries(self, check: KktConditions) -> Array:
        """From a diagonal matrix, also those that paths of two new edges will bring near violation.

        With C the soft-thresholded correlations, the next inverse is about C D C off C's support,
        where 1 / D_kk = 1 + |C_k|^2. Listing those entries now usually saves a second solve.
        """
        scan, flat = check.scan, super().find_entering_entries(check)
        is_dense = WORKING_SET.min_predicted_degree * self.size < 2 * len(flat)
        if not (is_dense and scan.excluded and self.size <= WORKING_SET.max_predicted_order):
            return flat
        if scan.solution.edge_count or scan.max_unlisted_violation > 0:
            return flat
        C = np.asarray(SparseSymmetricMatrix(scan.pattern, check.unbalanced_gradient / scan.sizes))
        C = (C / np.sqrt(1 + np.vecdot(C, C))[:, None]).astype(np.float32)
        scales = np.outer(*[np.sqrt(scan.variances)] * 2)
        excess = abs(self.covariance - scales * (C.T @ C)) + WORKING_SET.near_violation * scales
        is_near = (excess > scan.excluded.factor * scan.excluded.weights) & self.allowed
        is_near.flat[flat] = True
        return np.flatnonzero(np.triu(is_near, 1))

    def _compute_eigenvalues(self) -> Any:
        """The eigenvalues of the correlation matrix, whose largest is at least 1 if S_ii > 0."""
        require_flops("An eigendecomposition", 7 * self.size**3, 3 * self.covariance.nbytes)
        return np.linalg.eigvalsh(self.covariance / self._compute_covariance_scales())

    def explain_unboundedness(self) -> str | None:
        eigenvalues = self._compute_eigenvalues()
        ratios = eigenvalues / max(eigenvalues[-1], 1)
        if (lowest := eigenvalues[0]) < -1e-6:
            return (
                "The covariance is indefinite (as a correlation, its smallest eigenvalue is "
                f"{lowest:.3g}), and the problem is unbounded at this penalty: no optimum "
                "exists. Use a larger L1 penalty, or a positive semidefinite covariance."
            )
        off = self.pattern.rows != self.pattern.cols
        if self.entry_weights[off].all() and (self.is_unrestricted or self.weights_at_zero.all()):
            return None  # with every edge penalised, a semidefinite covariance has an optimum
        if (rank := np.count_nonzero(ratios >= GRAPH_VARIABLE.singular_tol)) < self.size:
            return (
                f"No optimum exists: the covariance is singular (rank {rank} for {self.size} "
                "variables: too few samples, or dependent columns), and too many entries carry "
                "no penalty. MCP and SCAD leave large entries unpenalised. Use L1 with a "
                "positive lam, a larger lam or gamma, or more samples."
            )
        if ratios[0] < GRAPH_VARIABLE.nearly_singular_tol:
            return (
                "No optimum can be found in double precision: the covariance is nearly singular "
                f"(condition number {1 / ratios[0]:.0e}). Remove a nearly "
                "dependent column, or use L1 with a positive lam."
            )
        return None
