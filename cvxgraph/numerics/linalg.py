"""The factorisation of a symmetric matrix, and the BLAS thread limit that it runs under."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from threadpoolctl import ThreadpoolController

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import DenseFactor
from cvxgraph.resources import require_resources
from cvxgraph.settings.numerics import SPARSE_CHOLESKY

if TYPE_CHECKING:
    from cvxgraph.numerics.sparse_cholesky import Elimination, SparseFactor


class Cholesky:
    """The Cholesky factorisation of a symmetric matrix, dense or sparse, whichever is faster.

    `log_det` is minus infinity unless the matrix is numerically positive definite.
    """

    def __init__(self, matrix: Any) -> None:
        self.factor = _try_sparse_factor(matrix) or (
            DenseFactor(matrix.toarray(order="C"), overwrite=True)
            if sp.issparse(matrix)
            else DenseFactor(matrix)
        )
        self.log_det = self.factor.log_det

    @property
    def dense_order(self) -> int:
        """The order of the factor's dense part."""
        dense = self.factor if isinstance(self.factor, DenseFactor) else self.factor.core
        return len(dense.root)

    def inverse(self) -> Array:
        """The dense inverse of a positive definite matrix, symmetric up to rounding."""
        return self.factor.inverse()

    def solve(self, block: Array) -> Array:
        """The inverse times a vector, or times a dense block of columns."""
        return self.factor.solve(block)


def scale_rows(matrix: Any, factors: Array) -> Any:
    """For a dense or a CSR matrix."""
    if not sp.issparse(matrix):
        return matrix * factors[:, None]
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sp.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def plan_sparse_factorization(
    order: int, rows: Array, cols: Array, uses: int = 1
) -> Elimination | None:
    """The symbolic factorisation for these entries of one triangle, or None if dense is as fast."""
    if not _is_sparse_enough(order, len(rows) - order, uses):
        return None
    require_resources(
        "Ordering a sparse matrix",
        seconds=SPARSE_CHOLESKY.ordering_seconds * order * (len(rows) - 4 * order),
    )
    from cvxgraph.numerics.sparse_cholesky import Elimination

    plan = Elimination(order, rows, cols)
    return plan if plan.cost < 0.7 * SPARSE_CHOLESKY.core_cost * order**3 else None


def _is_sparse_enough(order: int, edge_count: int, uses: int) -> bool:
    """Whether `uses` sparse factorisations can repay the ordering of the matrix."""
    settings = SPARSE_CHOLESKY
    max_edge_count = min(
        settings.max_density * order**2 / 2 - order,
        settings.max_edges_per_cubed_order * uses * order**3,
    )
    return order >= settings.min_order and edge_count <= max_edge_count


def _try_sparse_factor(matrix: Any) -> SparseFactor | None:
    order = matrix.shape[0]
    if order < SPARSE_CHOLESKY.min_order:
        return None
    entry_count = matrix.nnz if sp.issparse(matrix) else np.count_nonzero(matrix != 0)
    if not _is_sparse_enough(order, (entry_count - order) // 2, 1):
        return None
    upper = sp.triu(sp.coo_array(matrix), 1, format="csr").tocoo()
    rows, cols = (np.concatenate([np.arange(order), index]) for index in upper.coords)
    plan = plan_sparse_factorization(order, rows, cols)
    return plan.factor(np.concatenate([matrix.diagonal(), upper.data])) if plan else None


class _ThreadLimit:
    """Reference-counted, so that nested and concurrent fits restore the setting only once."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.restore = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                self.restore.enter_context(_controller().limit(limits=1, user_api="blas"))
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.restore.close()


_controller = cache(ThreadpoolController)

# NumPy and SciPy each load a BLAS, and their thread pools contend when calls alternate. One thread
# also makes results identical in the main process and in a worker.
one_blas_thread = _ThreadLimit()
