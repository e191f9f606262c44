"""Remove from ADMM's state each equality u = a'x + b whose variable u occurs nowhere else.

The row a'x + b then stands for u, and takes u's proximal step. Rows that link variables into
chains, as a fused lasso's do, leave the state altogether: one exact proximal step covers them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.numerics.linalg import scale_rows
from cvxgraph.settings.solvers import ADMM
from cvxgraph.solvers.program import Program

if TYPE_CHECKING:
    from cvxgraph.solvers.builtin.chain_prox import ChainProx


class EqualityElimination:
    """`reduced` is the program that remains, with the rows `row_indices` and the state z[`kept`].

    Its first rows are eliminated variables, so that `f` is a function of the state's first entries.
    """

    def __init__(self, program: Program) -> None:
        G, (row_count, n) = program.G, program.G.shape
        self.program, self.reduced, self.f = program, program, program.f
        self.row_indices: Array | slice = slice(None)
        self.kept: Any = slice(None)
        self.chains: ChainProx | None = None
        entries = G.indptr[columns := np.flatnonzero(np.diff(G.indptr) == 1)]
        is_pivot = (G.indices[entries] < program.cones.zero) & (abs(G.data[entries]) > 0.1)
        self.rows, first = np.unique(G.indices[entries[is_pivot]], return_index=True)
        self.columns, self.pivots = columns[is_pivot][first], G.data[entries[is_pivot][first]]
        if not len(self.rows):
            return
        remaining, gains = np.delete(np.arange(n), self.columns), np.ones(row_count)
        gains[self.rows] = -1 / self.pivots
        G = scale_rows(G[:, remaining].tocsr(), gains)
        self.links = self._find_links(G, remaining)
        others = np.delete(np.arange(row_count), self.rows)
        self.row_indices = rows = np.r_[np.delete(self.rows, self.links), others]
        variables = np.r_[remaining, np.delete(self.columns, self.links)]
        self.kept, self.f = np.r_[variables, n + others], program.f[variables]
        self.reduced = replace(
            program,
            f=program.f[remaining],
            G=G[rows].tocsc(),
            h=(gains * program.h)[rows],
            cones=replace(program.cones, zero=program.cones.zero - len(self.links)),
        )

    def _find_links(self, G: sp.csr_array, remaining: Array) -> Array:
        """The indices in `rows` of those that `chains` covers."""
        if len(self.rows) < ADMM.min_chain_links:
            return np.empty(0, int)
        f, g = self.program.f[remaining], self.program.f[self.columns]
        is_link = (np.diff(G.indptr)[self.rows] == 2) & (self.program.h[self.rows] == 0)
        is_link &= (g.curvature == 0) & (g.lower == -np.inf) & (g.upper == np.inf)
        is_bounded = ~(np.isin(f.lower, (0, -np.inf)) & np.isin(f.upper, (0, np.inf)))
        candidates = np.flatnonzero(is_link & (abs(G[self.rows]) @ is_bounded == 0))
        if len(candidates) < ADMM.min_chain_links:
            return candidates[:0]
        from cvxgraph.solvers.builtin.chain_prox import ChainProx

        self.chains = ChainProx(f, g[candidates], G[self.rows[candidates]])
        return candidates[self.chains.rows]

    def find_ties(self, x: Array) -> tuple[Array, Array]:
        """The columns of the variables in chains, and a mask of those with a link at zero."""
        if not self.chains:
            return np.empty(0, int), np.empty(0, bool)
        is_tied = self.chains.is_linked.copy()
        is_tied[self.chains.is_linked] = x[self.columns[self.links]] == 0
        return self.kept[self.chains.columns], is_tied | np.roll(is_tied, 1)

    def create_prox(self, rho: Array) -> Callable[[Array, Array], None]:
        """A function of v and z that sets the variables in z to their proximal step from v."""
        size, chains = len(self.f.left), self.chains
        compute_prox = self.f.create_prox(rho[:size])
        if chains is None:
            return lambda v, z: np.copyto(z[:size], compute_prox(v[:size]))
        others = np.delete(np.arange(size), chains.columns)
        compute_prox, fuse = self.f[others].create_prox(rho[others]), chains.create_prox(rho)

        def set_variables(v: Array, z: Array) -> None:
            z[others], z[chains.columns] = compute_prox(v[others]), fuse(v)

        return set_variables

    def restore(self, reduced_z: Array, reduced_y: Array) -> tuple[Array, Array]:
        """The whole program's state z and its dual y."""
        if self.reduced is self.program:
            return reduced_z, reduced_y
        n = self.program.G.shape[1]
        z, y = np.zeros((2, n + len(self.program.h)))
        z[self.kept], y[self.kept] = reduced_z, reduced_y
        if self.chains:
            columns = self.columns[self.links]
            z[columns], slopes = self.chains.split_subgradient(reduced_z, -reduced_y)
            y[:n] -= self._apply_link_adjoint(slopes / self.pivots[self.links])
        y[n + self.rows] = -y[self.columns] / self.pivots
        return z, y

    def reduce(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The inverse of `restore`."""
        if self.chains:
            n, y = self.program.G.shape[1], y.copy()
            y[:n] += self._apply_link_adjoint(y[n + self.rows[self.links]])
        return z[self.kept], y[self.kept]

    def _apply_link_adjoint(self, link_duals: Array) -> Array:
        """G'y, for the y that is zero outside the links' rows."""
        return self.program.GT @ np.bincount(self.rows[self.links], link_duals, len(self.program.h))
