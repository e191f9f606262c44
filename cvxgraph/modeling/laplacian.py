"""A graph Laplacian as a variable: its log det, its start, and when it has no optimum."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from cvxgraph._keywords import inherit_parameters
from cvxgraph._typing import Array
from cvxgraph.data.tables import Labels, format_labels
from cvxgraph.errors import Keyword, NoOptimumError
from cvxgraph.modeling import penalties
from cvxgraph.modeling.penalties import Penalty
from cvxgraph.modeling.sparse_matrix import (
    LAPLACIAN,
    SparseSymmetricMatrix,
    SparsityPattern,
    merge_indices,
)
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.settings.modeling import LAPLACIAN_VARIABLE as SETTINGS


@inherit_parameters
class LaplacianVariable(GraphVariable):
    """L(w) for edge weights w, so that rows sum to zero. The penalty counts an edge once.

    `log_det` is log det(L + J) for J = 11'/p, and `nonnegative` is the constraint w >= 0.
    """

    kind, structure = "laplacian", LAPLACIAN
    max_additions_per_row, max_additions = 8, 0  # an edge costs more than a precision's entry

    def __init__(self, covariance: Any, mask: Any = None, labels: Labels | None = None) -> None:
        super().__init__(covariance, mask, labels)
        self.l1 = self._weights @ self.entries
        self.nonnegative = self.entries >= 0
        self.constraints = [self.nonnegative]
        # det(L + v v') is det(L + J) times (sum v)^2 / p, for any v. J itself would dominate L in
        # some units and vanish beside it in others. A v that follows the degrees is the best
        # conditioned; on a working set, a v with one entry keeps the matrix sparse.
        self.log_constant = cp.Parameter(name="log_det_offset")
        if self.is_unrestricted:
            self._completion = cp.Parameter(self.size**2, name="rank_one_completion")
            completion = cp.reshape(self._completion, (self.size,) * 2, order="F")
            self._set_completion(self.compute_sparsest().matrix.diagonal())
        else:
            degrees = self._compute_degrees(1 / self._clip_costs(self.costs))
            self._ground = ground = [degrees.argmax()]
            self._completion = cp.Parameter(name="rank_one_completion")
            completion = self._completion * sp.csc_array(
                ([1.0], (ground, ground)), self.matrix.shape
            )
            self._set_completion(degrees)
        self.log_det_term = cp.log_det(self.matrix + completion)
        self.log_det = self.log_det_term - self.log_constant

    def _compute_degrees(self, weights: Array) -> Array:
        rows, cols = self.pattern.rows, self.pattern.cols
        return np.bincount(rows, weights, self.size) + np.bincount(cols, weights, self.size)

    def _set_completion(self, degrees: Array) -> None:
        self._degrees = degrees
        if self.is_unrestricted:
            self._completion.save_value(np.outer(degrees, degrees / degrees.sum()).ravel())
            self.log_constant.value = np.log(degrees.mean())
        else:
            self._completion.value = degrees[self._ground[0]]
            self.log_constant.value = np.log(self._completion.value / self.size)

    def _rescale_completion(self) -> bool:
        """Rescale the completion to the current value. Return whether it changed."""
        degrees = self._compute_degrees(self.solution.values)
        if degrees.min() <= 0 or abs(np.log10(degrees / self._degrees).mean()) < 0.7:
            return False
        self._set_completion(degrees)
        return True

    def prepare(self, standard: bool, run_warmup: Callable[[int], object]) -> None:
        if standard and (cause := self._find_unbounded_edge(self.pattern, self.entry_weights)):
            raise NoOptimumError(*cause)
        if self.entries.value is None and standard:
            self.value = self.compute_sparsest()
        elif self.entries.value is None:
            # Added terms can set a size far from the data's: inexact solves find it.
            for iterations in 0, 8, 24, 24, 24, 24:
                run_warmup(iterations)
                if not self._rescale_completion() and iterations:
                    break
        self._rescale_completion()

    def _clip_costs(self, costs: Array) -> Array:
        return np.maximum(
            abs(costs), SETTINGS.zero_cost_tol * self.covariance.diagonal().max() or 1
        )

    def compute_sparsest(self) -> SparseSymmetricMatrix:
        """The best tree: a minimum spanning tree by Prim's algorithm, with w = 1 / cost."""
        S, p = self.covariance, self.size
        variances, unvisited, allowed = S.diagonal().copy(), np.ones(p, bool), self.allowed
        cost, parent, node = np.full(p, np.inf), np.zeros(p, np.intp), 0
        for _ in range(p - 1):
            unvisited[node] = False
            edge_costs = variances[node] + variances - 2 * S[node] + self.weights_at_zero[node]
            better = unvisited & (edge_costs < cost) & allowed[node]
            cost[better], parent[better] = edge_costs[better], node
            node = int(np.where(unvisited, cost, np.inf).argmin())
        ends = np.sort([parent[1:], np.arange(1, p)], axis=0)
        flat = ends[0] * p + ends[1]
        order = flat.argsort()
        return SparseSymmetricMatrix(
            SparsityPattern(LAPLACIAN, p, flat[order]), 1 / self._clip_costs(cost[1:][order])
        )

    def compute_dense_estimate(self) -> SparseSymmetricMatrix:
        """Every edge, sharing the total cost of an optimum equally."""
        weights = self.rank / len(self.pattern) / self._clip_costs(self.costs)
        return SparseSymmetricMatrix(self.pattern, weights)

    def compute_start(self) -> SparseSymmetricMatrix:
        """The cheapest edges at each node, sharing the total cost of an optimum equally.

        An l1 penalty makes the graph dense. The more of those weak edges a first step has, the
        lower the stationary point that a concave penalty reaches from it.
        """
        p, variances, flat = (
            self.size,
            self.covariance.diagonal(),
            [self.compute_sparsest().pattern.flat],
        )
        count = min(
            max(SETTINGS.min_start_degree, SETTINGS.start_edge_count // p)
            if self.entry_weights.any()
            else 8,
            p - 1,
        )
        for rows in np.array_split(np.arange(p), p // 100 + 1):
            costs = variances - 2 * self.covariance[rows] + self.weights_at_zero[rows]
            costs[~self.allowed[rows]] = costs[np.arange(len(rows)), rows] = np.inf
            i, j = np.nonzero(
                costs <= np.partition(costs, count - 1)[:, [count - 1]].clip(max=1e300)
            )
            flat.append(np.minimum(rows[i], j) * p + np.maximum(rows[i], j))
        pattern = SparsityPattern(LAPLACIAN, p, merge_indices(flat))
        costs = LAPLACIAN.apply_adjoint(*pattern.gather(self.covariance))
        costs = self._clip_costs(costs + self.weights_at_zero[pattern.rows, pattern.cols])
        return SparseSymmetricMatrix(pattern, self.rank / len(pattern) / costs)

    def _check_entries(self) -> None:
        if self.size < 2:
            raise ValueError("A Laplacian needs at least 2 variables, but there is 1 feature(s).")
        if self.mask is None:
            return
        count, part = connected_components(sp.csr_array(self.mask), directed=False)
        if count > 1:
            members = ([self.labels[i] for i in np.flatnonzero(part == k)] for k in range(count))
            parts = "; ".join(f"[{format_labels(next(members))}]" for _ in range(min(count, 4)))
            raise ValueError(
                f"The mask leaves the graph disconnected, in {count} parts: {parts}. "
                "Allow an edge between them, or fit each part alone."
            )

    def is_overshrunk(self) -> bool:
        """The first step from zero is a dense l1 graph with shrunken weights, and a strong
        penalty can hold them there."""
        return bool(self.costs @ self.solution.values < SETTINGS.overshrunk_ratio * self.rank)

    def check_penalty(self, penalty: Penalty) -> None:
        # -log w must be outgrown by h(w), which takes w h'(w) > 1 for large w. If any edge is
        # free, so is one of the cheapest tree, which a working set starts from.
        large = np.full(len(self.pattern), penalties.LARGE)
        slopes = penalties.PenaltyOnPattern(penalty, self.pattern).compute_weights(large)
        if cause := self._find_unbounded_edge(self.pattern, slopes * (large * slopes > 1)):
            raise NoOptimumError(*cause)

    def explain_unboundedness(self) -> str | None:
        return (
            "".join(map(str, self._find_unbounded_edge(self.pattern, self.entry_weights))) or None
        )

    def _find_unbounded_edge(self, pattern: SparsityPattern, weights: Array) -> tuple[Any, ...]:
        """Why there is no optimum. One exists exactly when every allowed edge has a cost."""
        s, variances = self.costs, self.covariance.diagonal()
        rounding = SETTINGS.zero_cost_tol * (variances[pattern.rows] + variances[pattern.cols])
        free = np.flatnonzero(np.where(abs(s) > rounding, s, 0) + weights <= 0)
        if not len(free):
            return ()
        pair = f"{self.labels[pattern.rows[free[0]]]!r} and {self.labels[pattern.cols[free[0]]]!r}"
        if s[free[0]] < -rounding[free[0]]:
            return (f"No optimum exists: the covariance is indefinite on columns {pair}.",)
        return (
            f"No optimum exists: columns {pair} are identical (up to a shift), so the weight of "
            "their edge grows without limit. Remove one, or forbid that edge with ",
            Keyword("mask", None),
            ".",
        )
