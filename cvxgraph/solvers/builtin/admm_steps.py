"""The two steps of an ADMM iteration, on z = (x, G x + h) in the diagonal metric rho."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.block_sparse import BlockSparseMatrix
from cvxgraph.numerics.linalg import scale_rows
from cvxgraph.numerics.woodbury import LinearMap
from cvxgraph.solvers.builtin.equality_elimination import EqualityElimination
from cvxgraph.solvers.builtin.factorizer import Factorizer
from cvxgraph.solvers.builtin.smooth_prox import create_smooth_prox
from cvxgraph.solvers.builtin.sparse_group_prox import soft_threshold
from cvxgraph.solvers.builtin.spectral_prox import EigenvalueEpigraphProjection, LogDetProx
from cvxgraph.solvers.cones import create_slices
from cvxgraph.solvers.operators.epigraph import Epigraphs
from cvxgraph.solvers.operators.spectral import EigenvalueFunction
from cvxgraph.solvers.pattern import triangle
from cvxgraph.solvers.program import Program


class ProximalStep:
    """Each term's proximal operator, applied to its rows of z."""

    def __init__(
        self, elimination: EqualityElimination, thresholds: Array | None, rho: Array, start: Array
    ) -> None:
        """`start` is a value of z in the smooth operators' domain.

        `thresholds` are those of `SparseGroupProx`, for the rows before the `elimination`.
        """
        self.program = program = elimination.reduced
        self.n = program.G.shape[1]
        cones, row = program.cones, rho[self.n :]
        self.shrinkage = 1 / (1 + 1 / row[program.smooth_rows])
        self.head_weights = row[cones.soc_heads] / row[cones.soc_heads + cones.soc_sizes - 1]
        self.set_variables = elimination.create_prox(rho)
        self.thresholds = (
            None if thresholds is None else thresholds[elimination.row_indices][: cones.size]
        )
        first = self.n + program.smooth_rows.start
        blocks = (
            (term, slice(first + r.start, first + r.stop)) for term, r in program.operator_blocks
        )
        self.smooth = [
            (rows, create_smooth_prox(term, rho[rows], start[rows])) for term, rows in blocks
        ]
        self.spectral = [
            (rows, LogDetProx(triangle(order), 0))
            for order, rows in zip(cones.psd, cones.psd_rows, strict=True)
        ] + [
            (block.rows, LogDetProx(block.triangle, block.weight / row[block.rows.start]))
            for block in program.blocks
        ]
        self.epigraphs = [
            projection
            for block, rows in cones.epigraph_blocks
            for projection in _create_projections(block, rows, row[rows])
        ]

    def clear_caches(self) -> None:
        """Make the next step exact, whatever error it is allowed."""
        for _, prox in self.spectral:
            prox.cached_input = None

    def __call__(self, v: Array, error: float) -> Array:
        program, n, z = self.program, self.n, np.empty_like(v)
        cone, squares = slice(program.cones.size), program.smooth_rows
        shrunk = soft_threshold(v[n:][cone], self.thresholds)
        z[n:][cone] = program.cones.project_vectors(shrunk, self.head_weights)
        z[n:][squares] = v[n:][squares] * self.shrinkage
        self.set_variables(v, z)
        for rows, project in self.epigraphs:
            z[n:][rows] = project(shrunk[rows], error)
        for rows, smooth_prox in self.smooth:
            z[rows] = smooth_prox(v[rows])
        for rows, prox in self.spectral:
            z[n:][rows] = prox(v[n:][rows], error)
        return z


def _create_projections(
    block: Epigraphs, rows: slice, rho: Array
) -> Iterator[tuple[slice, Callable[[Array, float], Array]]]:
    """The epigraphs' rows and projections, each of which takes a vector and a tolerated error."""
    head_weights, operator = rho[:: block.size] / rho[block.size - 1 :: block.size], block.operator
    if not isinstance(operator, EigenvalueFunction):
        yield rows, lambda vector, _: block.project(vector, head_weights)
        return
    shape, inner = triangle(operator.order), Epigraphs(operator.function, 1, operator.order + 1)
    each = zip(
        create_slices([block.size] * block.count, rows.start), head_weights[:, None], strict=True
    )
    for own, weight in each:
        yield own, EigenvalueEpigraphProjection(shape, inner, weight).project


class GraphProjection:
    """Projection onto the graph {(x, G x + h)}, with one cached factorisation.

    Rows of G with one entry only add to the diagonal of the normal equations. Longer rows are
    eliminated last, so that the factor stays sparse.
    """

    def __init__(self, program: Program, rho: Array, factorizer: Factorizer) -> None:
        G, self.h = program.G.tocsr(), program.h
        self.G, self.n = BlockSparseMatrix(G), (n := G.shape[1])
        self.rho, self.z = rho, np.concatenate([np.zeros(n), self.h])
        coupling = np.diff(G.indptr) > 1
        scales = 1 / (rho[:n] + program.GT_squared @ (rho[n:] * ~coupling))
        self.solve: LinearMap = partial(np.multiply, scales)
        if coupling.any():
            B = scale_rows(G[coupling], np.sqrt(rho[n:][coupling]))
            self.solve = factorizer.invert(scales, B)

    def __call__(self, target: Array) -> Array:
        n, z = self.n, np.empty_like(target)
        # Solving for the increment keeps rounding error proportional to it, for any range of rho.
        weighted_change = self.rho * (target - self.z)
        x = self.solve(weighted_change[:n] + self.G.multiply_transposed(weighted_change[n:]))
        np.add(self.z[:n], x, out=z[:n])
        np.add(self.G.multiply(z[:n]), self.h, out=z[n:])
        self.z = z
        return z
