"""The dimension of the active face: the directions that keep a solution's active set.

In conic form, an absolute value, a norm, a bound and the trace of a semidefinite matrix are all
cones. So zeros, ties, empty groups and a low rank are all one thing: the face of those cones on
which the solution lies. Its dimension counts the solution's free parameters.
"""

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpstrf
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from cvxgraph._typing import Array
from cvxgraph.settings.selection import DEGREES_OF_FREEDOM
from cvxgraph.solvers.equilibration import Equilibration
from cvxgraph.solvers.pattern import build_subspace_rows, count_triangle_entries, triangle
from cvxgraph.solvers.program import EvaluatedPoint, PrimalDualPoint, Program


class ActiveSet:
    """The variables form `count` components that share no cone; `component` is each one's."""

    def __init__(self, program: Program, solution: PrimalDualPoint) -> None:
        self.cones, size = program.cones, program.cones.size
        scaling = Equilibration(program, EvaluatedPoint(program, solution.x).diagonal)
        row = scaling.row[:size]
        self.G = sp.csr_array(scaling.apply(program).G[:size])
        self.G.eliminate_zeros()
        # Of a slack and its multiplier one is zero, but only approximately. Projecting their
        # difference on the cone makes that exact, with no threshold to choose.
        slack = row * (program.G @ solution.x + program.h)[:size]
        self.slack_minus_dual = slack - solution.y[:size] / row / max(program.weights, default=1)
        self.is_free = ~program.f.is_active(solution.x)
        self.is_unfixed = program.f.lower < program.f.upper

        self.cone = np.repeat(np.arange(len(self.cones.sizes)), self.cones.sizes)
        shared = self._sum_by_cone(np.ones(size)) @ abs(self.G)
        links = sp.block_array([[None, shared.T], [shared, None]])
        self.count, components = connected_components(links, directed=False)
        self.component = components[: len(solution.x)]

    def count_dimensions(self, counted: Array) -> Array:
        """For each component, the dimension of the face in its `counted` variables."""
        nearest, known = (
            self.cones.project(self.slack_minus_dual),
            np.zeros(self.count, int),
        )
        rows, is_active = self._build_vector_rows(nearest)
        for epigraphs, span in self.cones.epigraph_blocks:
            groups = np.r_[span].reshape(epigraphs.count, epigraphs.size)
            arguments = groups[is_active[self.cone[groups[:, 0]]], epigraphs.argument]
            if arguments.size:
                face, G = (
                    epigraphs.operator.find_face(nearest[arguments]),
                    self.G[arguments.ravel()],
                )
                rows.append(face.rows @ G)
                known[self.component[G.indices[:1]]] += face.codimension
        for order, block in zip(self.cones.psd, self.cones.psd_rows, strict=True):
            e, Q = np.linalg.eigh(triangle(order).matrix(self.slack_minus_dual[block]))
            null, G = Q[:, e < -DEGREES_OF_FREEDOM.active_tol], self.G[block]
            nullity = null.shape[1]
            if count_triangle_entries(nullity) > DEGREES_OF_FREEDOM.max_dense_rows:
                known[self.component[G.indices[0]]] += self._compute_codimension(
                    G, order, order - nullity, counted
                )
            elif nullity:
                rows.append(sp.csr_array(build_subspace_rows(null, *np.triu_indices(nullity)) @ G))
        return self._compute_nullity(sp.vstack(rows, format="csr"), self.is_free, counted) - known

    def count_feasible_dimensions(self, counted: Array) -> Array:
        """The same for the affine set that the equalities define."""
        return self._compute_nullity(self.G[: self.cones.zero], self.is_unfixed, counted)

    def _sum_by_cone(self, weights: Array) -> sp.csr_array:
        indices = self.cone, np.arange(len(weights))
        return sp.csr_array((weights, indices), shape=(len(self.cones.sizes), len(weights)))

    def _build_vector_rows(self, nearest: Array) -> tuple[list[sp.csr_array], Array]:
        """Every row of a cone whose slack is at the apex, and the normal if on the boundary.

        Also return which cones are active.
        """
        normal = nearest - self.slack_minus_dual
        normal[self.cones.rows["psd"]] = 0
        is_active = np.bincount(self.cone, abs(normal)) > DEGREES_OF_FREEDOM.active_tol
        is_active[: self.cones.zero] = True
        at_apex = np.bincount(self.cone, abs(nearest)) == 0
        normals = self._sum_by_cone(normal)[np.flatnonzero(is_active & ~at_apex)] @ self.G
        return [self.G[np.flatnonzero((is_active & at_apex)[self.cone])], normals], is_active

    def _compute_codimension(self, G: sp.csr_array, order: int, rank: int, counted: Array) -> int:
        """The codimension of a low rank, in a block that is too large to eliminate.

        That is exact for a semidefinite variable, and for the nuclear norm of a symmetric one,
        whose block has twice its order and holds each entry twice.
        """
        uses = np.bincount(G.indices, minlength=len(counted))[counted & self.is_free]
        uses = uses[uses > 0]
        order //= 2 if len(uses) and np.median(uses) == 2 else 1
        return max(len(uses) - (order * rank - count_triangle_entries(rank - 1)), 0)

    def _compute_nullity(self, A: sp.csr_array, free: Array, counted: Array) -> Array:
        """The dimension of A x = 0 in the free variables, seen in the counted ones alone."""
        number = np.bincount(self.component[free & counted], minlength=self.count)
        return number - self._compute_ranks(A, free) + self._compute_ranks(A, free & ~counted)

    def _compute_ranks(self, A: sp.csr_array, kept: Array) -> Array:
        A = sp.csr_array(A @ sp.diags_array(kept.astype(float)))
        A.eliminate_zeros()
        A = A[np.flatnonzero(np.diff(A.indptr))]
        components = self.component[A.indices[A.indptr[:-1]]]
        return np.bincount(components[find_independent_rows(A)], minlength=self.count)


def find_independent_rows(A: sp.csr_array) -> Array:
    """The indices of some rows that span all the others. No row may be zero."""
    count = A.shape[0]
    if not count:
        return np.empty(0, int)
    A = sp.diags_array(A.power(2).sum(axis=1) ** -0.5) @ A
    used = np.unique(A.indices)
    if A.nnz > 0.1 * count * len(used):
        dense = A[:, used].toarray()
        _, order, rank, _ = dpstrf(dense @ dense.T, tol=DEGREES_OF_FREEDOM.pivot_tol)
        return order[:rank] - 1
    # Eliminating a row that depends on earlier ones leaves only the ridge as its pivot.
    gram = sp.csc_array(A @ A.T + DEGREES_OF_FREEDOM.ridge * sp.eye_array(count))
    lu = splu(gram, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return np.flatnonzero(lu.U.diagonal()[lu.perm_c] > DEGREES_OF_FREEDOM.pivot_tol)
