"""Linear systems in a positive diagonal matrix plus B'B, for a sparse B."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
import qdldl
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.numerics.block_sparse import BlockSparseMatrix
from cvxgraph.numerics.dense import DenseFactor
from cvxgraph.settings.numerics import SPARSE_CHOLESKY, WOODBURY

type LinearMap = Callable[[Array], Array]


class Form(Enum):
    """The matrix that is factorised, once B is scaled so that the system is I + B'B."""

    ROWS = auto()  # I + B B', by the Woodbury identity
    COLUMNS = auto()  # I + B'B, for more long rows than unknowns
    AUGMENTED = auto()  # [[I, B'], [B, -I]], if unknowns in many rows would fill B B' in


class WoodburySystem:
    """diag(1 / scales) + B'B. A scale of zero fixes its unknown at zero.

    `matrix` is what must be factorised. If `has_dense_core`, LAPACK does most of that work.
    """

    _qdldl: Any = None
    _elimination: Any = None

    def __init__(self, scales: Array, B: sp.csr_array) -> None:
        self.root = np.sqrt(scales)
        B = sp.csr_array((B.data * self.root[B.indices], B.indices, B.indptr), B.shape)
        self.B, self.form, self.row_count = BlockSparseMatrix(B), _choose_form(B), B.shape[0]
        if self.form is Form.AUGMENTED:
            blocks = [[sp.eye_array(len(scales)), B.T], [B, -sp.eye_array(self.row_count)]]
            self.matrix = sp.block_array(blocks, format="csr")
        else:
            gram = _multiply_by_transpose(B if self.form is Form.ROWS else B.T.tocsr())
            self.matrix = sp.eye_array(gram.shape[0], format="csr") + gram
        lengths = np.diff(self.matrix.indptr)
        dense_row_count = (lengths > SPARSE_CHOLESKY.dense_row_ratio * lengths.mean()).sum()
        fills_in = (
            len(lengths) <= WOODBURY.max_small_order and lengths.mean() > WOODBURY.min_long_row
        )
        self._is_dense = (
            fills_in or self.matrix.nnz > SPARSE_CHOLESKY.max_density * len(lengths) ** 2
        )
        self.has_dense_core = self.form is not Form.AUGMENTED and (
            self._is_dense or self.form is Form.COLUMNS or dense_row_count > WOODBURY.max_dense_rows
        )

    def factorize(self, previous: WoodburySystem | None = None) -> LinearMap:
        """The inverse of the system. Raises LinAlgError if it is numerically singular.

        If `previous` has the same pattern, this takes over its symbolic factorisation, and its
        inverse becomes invalid.
        """
        root, B = self.root, self.B
        if previous and _have_equal_patterns(self.matrix, previous.matrix):
            self._qdldl, self._elimination = previous._qdldl, previous._elimination
        solve = self._factorize_matrix()
        if self.form is Form.AUGMENTED:
            zeros = np.zeros(self.row_count)
            return lambda v: root * solve(np.concatenate([root * v, zeros]))[: len(v)]
        if self.form is Form.COLUMNS:
            return lambda v: root * solve(root * v)
        return lambda v: root * ((u := root * v) - B.multiply_transposed(solve(B.multiply(u))))

    def _factorize_matrix(self) -> LinearMap:
        if self.matrix.nnz == self.matrix.shape[0]:
            return partial(np.multiply, 1 / self.matrix.diagonal())
        if self.has_dense_core and np.isfinite((factor := self._factorize_with_lapack()).log_det):
            return factor.solve
        upper = sp.csc_matrix(sp.tril(self.matrix, format="csr").T)
        try:
            if self._qdldl:
                self._qdldl.update(upper, upper=True)
            else:
                self._qdldl = qdldl.Solver(upper, upper=True)
        except RuntimeError:
            raise np.linalg.LinAlgError("A sparse linear system is numerically singular.") from None
        return self._qdldl.solve

    def _factorize_with_lapack(self) -> Any:
        if self._is_dense:
            return DenseFactor(self.matrix.toarray(), overwrite=True)
        from cvxgraph.numerics.sparse_cholesky import Elimination

        upper = sp.triu(self.matrix, format="coo")
        self._elimination = self._elimination or Elimination(upper.shape[0], *upper.coords)
        return self._elimination.factor(upper.data)


def _choose_form(B: sp.csr_array) -> Form:
    row_count, counts = B.shape[0], np.bincount(B.indices).astype(float)
    if row_count > B.shape[1] and B.nnz > WOODBURY.min_long_row * row_count:
        return Form.COLUMNS
    fills_in = counts @ counts > WOODBURY.max_growth * B.nnz
    is_large = row_count**2 > WOODBURY.max_dense_growth * B.nnz
    return Form.AUGMENTED if fills_in and is_large else Form.ROWS


def _multiply_by_transpose(A: sp.csr_array) -> sp.csr_array:
    if A.nnz > WOODBURY.min_dense_fraction * A.shape[0] * A.shape[1]:
        dense = A.toarray()
        return sp.csr_array(dense @ dense.T)
    return A @ A.T


def _have_equal_patterns(A: sp.csr_array, B: sp.csr_array) -> bool:
    return np.array_equal(A.indptr, B.indptr) and np.array_equal(A.indices, B.indices)
