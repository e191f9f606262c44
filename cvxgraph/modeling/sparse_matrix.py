"""The structures of graph matrices, and their sparse storage.

A matrix is a linear function of its free entries. A structure says which those are, and gives that
function's adjoint, from the values `ij`, `ii` and `jj` that another matrix has at each pair.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.settings.modeling import GRAPH_VARIABLE, WORKING_SET


class SymmetricStructure:
    """Every entry on or above the diagonal is free."""

    nullity = 0  # 1 if the diagonal follows from the other entries, which costs one in rank
    scaled_entry_name = "standardised entries"  # what an entry times its scale is called

    def apply_adjoint(self, ij: Array, ii: Array, jj: Array) -> Array:
        """What one copy of a free entry multiplies in tr(A M), given A's values."""
        return ij

    def compute_scale(self, ij: Array, ii: Array, jj: Array) -> Array:
        """The scale of `apply_adjoint`, for a positive semidefinite A. Positive for any A."""
        return np.sqrt(abs(ii) + (ii == 0)) * np.sqrt(abs(jj) + (jj == 0))

    def multiplicity(self, rows: Array, cols: Array) -> Array:
        """How often the trace and the penalty count each free entry."""
        return 2.0 - (rows == cols)

    def get_stencil(self, rows: Array, cols: Array) -> list[tuple[Array, Array, Any]]:
        """The rows and columns that each free entry adds to, with its factor there."""
        return [(rows, cols, 1.0), (cols, rows, rows != cols)]

    def to_free_entries(self, values: Array) -> Array:
        """The free entries, from the matrix's values at their indices."""
        return values

    def project_gradient(self, negative_gradient: Array) -> Array:
        """The part of a negative gradient that can move an entry off zero."""
        return abs(negative_gradient)

    def compute_hessian(self, W: Array, rows: Array, cols: Array) -> Array:
        """The Hessian of -log det M in these free entries, for W the inverse of M."""
        across = W[np.ix_(rows, cols)]
        products = W[np.ix_(rows, rows)] * W[np.ix_(cols, cols)] + across * across.T
        return products * np.outer(*[self.multiplicity(rows, cols)] * 2) / 2


class LaplacianStructure(SymmetricStructure):
    """The free entries are edge weights w >= 0. Rows sum to zero."""

    nullity = 1
    scaled_entry_name = "each weight times its pair's mean squared difference"

    def apply_adjoint(self, ij: Array, ii: Array, jj: Array) -> Array:
        return (ii - ij) + (jj - ij)  # exact where two variables nearly coincide

    def compute_scale(self, ij: Array, ii: Array, jj: Array) -> Array:
        return abs(self.apply_adjoint(ij, ii, jj))

    def multiplicity(self, rows: Array, cols: Array) -> Array:
        return np.ones(len(rows))

    def get_stencil(self, rows: Array, cols: Array) -> list[tuple[Array, Array, Any]]:
        return [(rows, rows, 1.0), (rows, cols, -1.0), (cols, rows, -1.0), (cols, cols, 1.0)]

    def to_free_entries(self, values: Array) -> Array:
        return np.maximum(-values, 0)

    def project_gradient(self, negative_gradient: Array) -> Array:
        return negative_gradient

    def compute_hessian(self, W: Array, rows: Array, cols: Array) -> Array:
        potentials = W[rows] - W[cols]
        return (potentials[:, rows] - potentials[:, cols]) ** 2


SYMMETRIC, LAPLACIAN = SymmetricStructure(), LaplacianStructure()


@dataclass(frozen=True, eq=False)
class SparsityPattern:
    """Some of the free entries of a matrix, as sorted positions `row * size + column`."""

    structure: SymmetricStructure
    size: int
    flat: Array

    @classmethod
    def from_mask(cls, structure: SymmetricStructure, mask: Array) -> Self:
        return cls(structure, len(mask), np.flatnonzero(np.triu(mask, structure.nullity)))

    @staticmethod
    def from_allowed(
        structure: SymmetricStructure, size: int, mask: Array | None
    ) -> SparsityPattern:
        """Every free entry that `mask` allows. Small problems share the pattern of no mask."""
        if mask is None and size < WORKING_SET.min_order:
            return _get_full_pattern(structure, size)
        return SparsityPattern.from_mask(
            structure, np.ones((size, size), bool) if mask is None else mask
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the cached arrays, which are larger than the pattern."""
        return type(self), (self.structure, self.size, self.flat)

    def __len__(self) -> int:
        return len(self.flat)

    @cached_property
    def rows(self) -> Array:
        return self.flat // self.size

    @cached_property
    def cols(self) -> Array:
        return self.flat - self.rows * self.size

    @cached_property
    def multiplicity(self) -> Array:
        return self.structure.multiplicity(self.rows, self.cols)

    @cached_property
    def basis(self) -> sp.csc_array:
        """The linear map from these entries to the flattened matrix."""
        parts, count = self.structure.get_stencil(self.rows, self.cols), len(self)
        data = np.column_stack([np.broadcast_to(factor, count) for _, _, factor in parts])
        index = np.column_stack([i * self.size + j for i, j, _ in parts])
        arrays = data.ravel().astype(float), index.ravel(), len(parts) * np.arange(count + 1)
        basis = sp.csc_array(arrays, shape=(self.size**2, count))
        basis.eliminate_zeros()
        return basis

    @cached_property
    def basis_constant(self) -> cp.Constant:
        return cp.Constant(self.basis)

    def gather(self, matrix: Array) -> tuple[Array, Array, Array]:
        """The `ij`, `ii` and `jj` of a matrix at each entry."""
        diagonal = matrix.diagonal()
        return matrix[self.rows, self.cols], diagonal[self.rows], diagonal[self.cols]

    def restrict(self, matrix: Array) -> SparseSymmetricMatrix:
        return SparseSymmetricMatrix(
            self, self.structure.to_free_entries(matrix[self.rows, self.cols])
        )


@lru_cache(maxsize=16)
def _get_full_pattern(structure: SymmetricStructure, size: int) -> SparsityPattern:
    return SparsityPattern.from_mask(structure, np.ones((size, size), bool))


@dataclass(frozen=True, eq=False)
class SparseSymmetricMatrix:
    """A matrix that is zero but for `values` at `pattern`. NumPy takes it as a dense array."""

    pattern: SparsityPattern
    values: Array

    @classmethod
    def of(cls, structure: SymmetricStructure, matrix: Any) -> SparseSymmetricMatrix:
        """The non-zero free entries of a dense or sparse matrix."""
        if isinstance(matrix, SparseSymmetricMatrix):
            return matrix
        if not sp.issparse(matrix):
            return SparsityPattern.from_mask(structure, matrix != 0).restrict(matrix)
        upper = sp.triu(matrix, structure.nullity, format="csr").sorted_indices().tocoo()
        size = upper.shape[0]
        pattern = SparsityPattern(structure, size, upper.row.astype(np.intp) * size + upper.col)
        return cls(pattern, structure.to_free_entries(upper.data))

    def get_values(self, pattern: SparsityPattern, elsewhere: Any = 0.0) -> Array:
        """The values on another pattern."""
        if pattern is self.pattern:
            return self.values
        values = np.array(np.broadcast_to(elsewhere, len(pattern)), float)
        position = pattern.flat.searchsorted(self.pattern.flat).clip(max=len(pattern) - 1)
        shared = pattern.flat[position] == self.pattern.flat
        values[position[shared]] = self.values[shared]
        return values

    @cached_property
    def nonzero(self) -> SparseSymmetricMatrix:
        kept = self.values != 0
        return SparseSymmetricMatrix(
            replace(self.pattern, flat=self.pattern.flat[kept]), self.values[kept]
        )

    @property
    def edge_count(self) -> int:
        return int(np.count_nonzero(self.values[self.pattern.rows != self.pattern.cols]))

    @cached_property
    def sparse(self) -> sp.csr_array:
        if (size := self.pattern.size) <= GRAPH_VARIABLE.max_table_order:
            M = np.asarray(self)  # which orders the entries faster than a sort
            flat = np.flatnonzero(M != 0).astype(np.int32)
            starts = flat.searchsorted(size * np.arange(size + 1)).astype(np.int32)
            return sp.csr_array((M.take(flat), flat % size, starts), M.shape)
        pattern, values = self.nonzero.pattern, self.nonzero.values
        parts = pattern.structure.get_stencil(pattern.rows, pattern.cols)
        rows, cols, data = map(
            np.hstack, zip(*((i, j, values * f) for i, j, f in parts), strict=True)
        )
        return sp.csr_array((data, (rows, cols)), shape=(pattern.size,) * 2)

    @cached_property
    def matrix(self) -> Any:
        """Dense or sparse, whichever is faster to compute with."""
        size = self.pattern.size
        is_sparse = (
            size > GRAPH_VARIABLE.min_sparse_order and 20 * np.count_nonzero(self.values) < size**2
        )
        return self.sparse if is_sparse else np.asarray(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        pattern = self.pattern
        M = np.zeros((pattern.size,) * 2)
        values = 0.0 - self.values if pattern.structure.nullity else self.values
        M.ravel()[pattern.flat] = M.ravel()[pattern.cols * pattern.size + pattern.rows] = values
        if pattern.structure.nullity:
            np.fill_diagonal(M, 0.0 - M.sum(axis=1))
        return M


def merge_indices(parts: list[Array]) -> Array:
    """The sorted union of nonnegative indices. `np.unique` hashes them, which is slower."""
    merged = np.sort(np.concatenate(parts))
    return merged[np.diff(merged, prepend=-1) > 0]
