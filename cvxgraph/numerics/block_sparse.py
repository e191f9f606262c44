"""Products with a sparse matrix whose rows share their columns, as the rows of vec(A X) do."""

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.settings.numerics import BLOCK_SPARSE


class BlockSparseMatrix:
    """Rows with the same columns form dense blocks, on which BLAS is several times faster.

    `blocks` stacks those of the shape that has the most entries. `rest` has all other rows.
    """

    def __init__(self, A: sp.csr_array) -> None:
        self.rest, self.blocks = A, np.empty((0, 0, 0))
        lengths = np.diff(A.indptr)
        long = np.flatnonzero(lengths >= BLOCK_SPARSE.min_width)
        if lengths[long].sum() >= BLOCK_SPARSE.min_entries:
            self._extract_blocks(A, long, lengths[long])
        self.rest_transposed = self.rest.T

    def _extract_blocks(self, A: sp.csr_array, long: Array, lengths: Array) -> None:
        width = np.bincount(lengths, lengths).argmax()
        rows = long[lengths == width]
        if np.bincount(A.indices[A.indptr[rows] + width // 2]).max() < BLOCK_SPARSE.min_height:
            return  # one column is enough to tell most rows apart
        entries = A.indptr[rows, None] + np.arange(width)
        patterns = A.indices[entries].view(f"V{A.indices.itemsize * width}").ravel()
        _, groups, heights = np.unique(patterns, return_inverse=True, return_counts=True)
        height = np.bincount(heights, heights).argmax()
        if height < BLOCK_SPARSE.min_height:
            return
        order = np.argsort(groups, kind="stable")
        chosen = order[heights[groups[order]] == height].reshape(-1, height)
        self.rows, self.blocks = rows[chosen], A.data[entries[chosen]]
        self.columns = A.indices[entries[chosen[:, 0]]].astype(np.intp)
        self.rest = A.copy()
        self.rest.data[entries[chosen]] = 0
        self.rest.eliminate_zeros()

    def multiply(self, x: Array) -> Array:
        product = self.rest @ x
        if len(self.blocks):
            product[self.rows] = np.matvec(self.blocks, x[self.columns])
        return product

    def multiply_transposed(self, y: Array) -> Array:
        product = self.rest_transposed @ y
        if len(self.blocks):
            parts = np.vecmat(y[self.rows], self.blocks)
            product += np.bincount(self.columns.ravel(), parts.ravel(), len(product))
        return product
