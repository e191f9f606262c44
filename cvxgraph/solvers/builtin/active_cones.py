"""The cones near a slack and its multipliers, as smooth equality constraints on the slack."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import ACTIVE_SET_NEWTON
from cvxgraph.solvers.cones import Cones
from cvxgraph.solvers.operators.epigraph import Epigraphs


def can_linearize(cones: Cones, y: Array) -> bool:
    """Whether every cone that has a multiplier is polyhedral or second-order."""
    is_supported = cones.mark_rows(lambda operator: operator.is_polyhedral)
    is_supported[: cones.rows["soc"].stop] = True
    return not y[: cones.size][~is_supported].any()


class NormDerivatives(NamedTuple):
    """The constraints t = |u|: their Jacobian, and their Hessian diag(curvature) - radial' radial.

    `root`' `root` is a sparse approximation of that Hessian. `duals` are the multipliers
    m (1, -u / |u|) of the cones' rows.
    """

    jacobian: sp.csr_array
    curvature: Array
    radial: sp.csr_array
    root: sp.csr_array
    duals: Array


class ActiveCones:
    """The constraints that are active at `slack`, on the rows in the mask `can_change`.

    They are `linear` @ s = 0, and t = |u| for each second-order cone with a slack on its boundary.
    """

    def __init__(self, cones: Cones, slack: Array, y: Array, can_change: Array) -> None:
        self.size, soc = cones.size, cones.rows["soc"]
        parts = [self._select_rows(np.flatnonzero(((slack == 0) & can_change)[: soc.stop]))]
        for block, rows in cones.epigraph_blocks:
            groups = np.arange(rows.start, rows.stop).reshape(block.count, block.size)
            if len(groups := groups[y[groups[:, 0]] > 0]):
                parts += self._find_faces(block, groups, slack, y)
        self.linear = sp.vstack(parts, format="csr")
        is_curved = np.repeat(y[cones.soc_heads] > 0, cones.soc_sizes) & (slack[soc] != 0)
        self.norm_rows = soc.start + np.flatnonzero(is_curved)
        self.heads = np.flatnonzero(np.isin(self.norm_rows, cones.soc_heads, kind="table"))
        self.sizes = np.diff(self.heads, append=len(self.norm_rows))

    def _build_rows(self, values: Array, columns: Array, lengths: Array) -> sp.csr_array:
        starts = np.r_[0, np.cumsum(lengths)]
        return sp.csr_array((values.ravel(), columns.ravel(), starts), (len(lengths), self.size))

    def _select_rows(self, rows: Array) -> sp.csr_array:
        return self._build_rows(np.ones(rows.size), rows, np.ones(rows.size, int))

    def _find_faces(
        self, block: Epigraphs, groups: Array, slack: Array, y: Array
    ) -> list[sp.csr_array]:
        """Each group stays on its face, and on the hyperplane that its multipliers give."""
        arguments, lengths = groups[:, block.argument], np.full(len(groups), block.size)
        return [
            block.operator.find_face(slack[arguments]).rows @ self._select_rows(arguments),
            self._build_rows(y[groups] / y[groups[:, :1]], groups, lengths),
        ]

    def differentiate_norms(self, slack: Array, y: Array) -> NormDerivatives:
        """With n = u / |u| and the multiplier m, the Hessian is m (I - n n') / |u|."""
        rows, heads, sizes = self.norm_rows, self.heads, self.sizes
        n, curvature = slack[rows], np.zeros(self.size)
        n[heads] = 0
        norms = np.repeat(np.sqrt(np.add.reduceat(n**2, heads)), sizes)
        n /= norms
        normals, multipliers = -n, np.repeat(y[rows[heads]], sizes)
        normals[heads] = 1
        roots = np.sqrt(abs(multipliers) / norms)
        roots[heads] = 0
        curvature[rows] = roots**2
        return NormDerivatives(
            self._build_rows(normals, rows, sizes),
            curvature,
            self._build_rows(roots * n, rows, sizes),
            self._approximate_root(n, roots),
            multipliers * normals,
        )

    def _approximate_root(self, n: Array, roots: Array) -> sp.csr_array:
        """The rows e_i - e_j n_i / n_j, for each cone's largest n_j, which keep the null vector n.

        Long cones get the rows e_i, since theirs would fill the factorisation in.
        """
        order = np.lexsort([-abs(n), np.repeat(self.heads, self.sizes)])
        pivots = np.repeat(order[self.heads], self.sizes)
        is_short = np.repeat(self.sizes <= ACTIVE_SET_NEWTON.max_paired_size, self.sizes)
        values = roots[:, None] * np.column_stack([np.ones(len(n)), -n / n[pivots] * is_short])
        columns = self.norm_rows[np.column_stack([np.arange(len(n)), pivots])]
        root = self._build_rows(values, columns, np.full(len(n), 2))
        root.sum_duplicates()
        root.eliminate_zeros()
        return root
