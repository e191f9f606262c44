"""The same column updates as in `lasso_kernels`, for a matrix M = inv(W) with few zeros.

With A the inverse of W without node j, the best column w minimises w' A w within its bounds, and
beta = A w. Only entries strictly inside their bounds move, and those are the zeros of M.
"""

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.jit import kernel
from cvxgraph.numerics.lasso_kernels import MAX_LASSO_PASSES, reduce_diagonal


@kernel
def update_dense_columns(
    W: Array,
    M: Array,
    first: int,
    stop: int,
    bounds: Array,
    betas: Array,
    variances: Array,
    accuracy: float,
) -> float:
    """As `update_columns`, with a row of `betas` and of both `bounds` for each column.

    M stays the inverse of W, by one rank-two update for each column.
    """
    size, change = len(W), 0.0
    work = np.empty((3, size))
    w, beta, m = work[0], work[1], work[2]
    for j in range(first, stop):
        low, high = bounds[0, j], bounds[1, j]
        for i in range(size):
            w[i], beta[i], m[i] = W[j, i], -M[j, i] / M[j, j], M[j, i] / np.sqrt(M[j, j])
        beta[j] = 0
        for _ in range(MAX_LASSO_PASSES):  # on A = M - m m'
            largest = 0.0
            for k in range(size):
                curvature = M[k, k] - m[k] ** 2
                new = min(max(w[k] - beta[k] / curvature, low[k]), high[k])
                if k != j and new != w[k]:
                    step, w[k] = new - w[k], new
                    largest, weight = max(largest, abs(step) * curvature), step * m[k]
                    for i in range(size):
                        beta[i] += step * M[k, i] - weight * m[i]
            if largest <= accuracy:
                break
        explained, beta[j] = 0.0, 0
        for i in range(size):
            explained += beta[i] * w[i]
            is_active = w[i] == (low[i] if beta[i] > 0 else high[i])
            betas[j, i] = beta[i] * is_active
        if not explained < 2 * W[j, j]:
            return np.inf
        w[j] = reduce_diagonal(W[j, j], explained, variances[j])
        variances[j], beta[j], delta = w[j] - explained, -1, 0.0
        for k in range(size):
            delta += (w[k] - W[j, k]) ** 2
            W[j, k] = W[k, j] = w[k]
            added, removed = beta[k] / variances[j], m[k]
            for i in range(size):
                M[k, i] += added * beta[i] - removed * m[i]
        change = max(change, np.sqrt(delta))
    return change
