"""The compiled inner loop of block coordinate descent: one small lasso per column of W.

Column j lists its neighbours i, with bounds low <= W_ij <= high and coefficients beta_i = -M_ij /
M_jj. With the other columns fixed, log det W is maximised by the column W beta in which W_ij = low
wherever beta_i > 0, and W_ij = high wherever beta_i < 0.
"""

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.jit import kernel

MAX_LASSO_PASSES, MAX_WORKING_SET_UPDATES = 1000, 8
MIN_CG_ITERS = 6  # plus one for every two coefficients, cost as much as an exact solve
SLOW_RATE = 0.5  # conjugate gradients follow a pass whose step exceeds this times the previous one
MAX_EXACT_SOLVE_WORK = 10**9  # operations in one `_solve_on_support`, which Ctrl-C cannot interrupt
PANEL_WIDTH = 16  # columns written together, since a single column touches one memory page per row
TIE_TOL = 1e-12  # an entry this near its bound counts as on it, so that rounding decides nothing
MIN_VARIANCE_FRACTION = 0.3  # of the residual variance, kept when a diagonal entry is reduced


@kernel
def update_columns(
    W: Array,
    first: int,
    stop: int,
    graph: tuple,
    beta: Array,
    variances: Array,
    accuracy: float,
) -> float:
    """Update columns `first` to `stop` of W, their betas and residual variances 1 / M_jj.

    A diagonal entry above 1 is reduced towards 1. Return the largest change of a column, or
    infinity if W diverges.
    """
    starts, neighbours, lows, highs = graph
    column, change = np.empty(len(W)), 0.0
    for j in range(first, stop):
        own = slice(starts[j], starts[j + 1])
        others, low, high, b = neighbours[own], lows[own], highs[own], beta[own]
        stale = j - (j - first) % PANEL_WIDTH
        _copy_transposed(W, j, stale, j)
        explained = _solve_lasso(W, j, stale, others, low, high, b, accuracy, column)
        if not explained < 2 * W[j, j]:
            return np.inf
        diagonal = reduce_diagonal(W[j, j], explained, variances[j])
        variances[j], column[j], row = diagonal - explained, diagonal, W[j]
        delta = 0.0
        for i in range(len(W)):
            delta += (column[i] - row[i]) ** 2
            row[i] = column[i]
        for i in range(stale, j):
            W[i, j] = column[i]
        if j + 1 in (stale + PANEL_WIDTH, stop):
            for i in range(len(W)):
                _copy_transposed(W, i, stale, j + 1)
        change = max(change, np.sqrt(delta))
    return change


@kernel
def reduce_diagonal(diagonal: float, explained: float, last_residual: float) -> float:
    """The next diagonal entry: nearer to 1, with a positive residual variance.

    An inexact solve can explain more than the whole variance. The entry then increases.
    """
    residual = diagonal - explained
    return max(
        1.0, explained + (MIN_VARIANCE_FRACTION * residual if residual > 0 else last_residual)
    )


@kernel
def _copy_transposed(W: Array, i: int, first: int, stop: int) -> None:
    """Copy W[first:stop, i] to W[i, first:stop]."""
    for k in range(np.uintp(first), np.uintp(stop)):  # unsigned indices need no wraparound check
        W[i, k] = W[k, i]


@kernel
def _solve_lasso(
    W: Array,
    j: int,
    stale: int,
    others: Array,
    low: Array,
    high: Array,
    b: Array,
    accuracy: float,
    column: Array,
) -> float:
    """Solve one lasso, on the non-zero and KKT-violating neighbours. Return beta' W beta.

    Columns `stale` to j of W are out of date, but the corresponding rows are current.
    """
    working_set = np.empty(len(b), np.intp)
    for i in range(len(W)):
        column[i] = W[j, i]
    for attempt in range(MAX_WORKING_SET_UPDATES):
        count = entering = 0
        for a in range(len(b)):
            outside = max(low[a] - column[others[a]], column[others[a]] - high[a])
            entering += b[a] == 0 and outside > accuracy
            if b[a] != 0 or outside > -TIE_TOL:
                working_set[count] = a
                count += 1
        if attempt and not entering:
            break
        for a in working_set[:count]:
            _copy_transposed(W, others[a], stale, j)
        _run_coordinate_descent(W, others, low, high, b, working_set[:count], accuracy)
        _combine_rows(W, others, b, column)
    explained = 0.0
    for a in range(len(b)):
        explained += b[a] * column[others[a]]
    return explained


@kernel
def _combine_rows(W: Array, rows: Array, weights: Array, total: Array) -> None:
    """total = weights @ W[rows], four rows at a time, which saves loads and stores of `total`."""
    used = np.flatnonzero(weights)
    total[:] = 0
    for k in used[: len(used) % 4]:
        source, weight = W[rows[k]], weights[k]
        for i in range(len(total)):
            total[i] += weight * source[i]
    for k in range(len(used) % 4, len(used), 4):
        a, b, c, d = used[k], used[k + 1], used[k + 2], used[k + 3]
        A, B, C, D = W[rows[a]], W[rows[b]], W[rows[c]], W[rows[d]]
        s, t, u, v = weights[a], weights[b], weights[c], weights[d]
        for i in range(len(total)):
            total[i] += s * A[i] + t * B[i] + u * C[i] + v * D[i]


@kernel
def _run_coordinate_descent(
    W: Array, others: Array, low: Array, high: Array, b: Array, working_set: Array, accuracy: float
) -> None:
    """Coordinate descent on `working_set`, using a dense copy of its submatrix of W."""
    count = len(working_set)
    A, fitted, nodes = np.empty((count, count)), np.zeros(count), np.empty(count, np.uint32)
    for k in range(count):
        nodes[k] = others[working_set[k]]
    for k in range(count):
        source, row, weight = W[nodes[k]], A[k], b[working_set[k]]
        for i in range(count):
            row[i] = source[nodes[i]]
        for i in range(count):
            fitted[i] += weight * row[i]
    lows, highs, beta = low[working_set], high[working_set], b[working_set]
    cg_budget, largest = MIN_CG_ITERS + count // 2, np.inf
    for _ in range(MAX_LASSO_PASSES):
        previous, largest = largest, 0.0
        for k in range(count):
            row = A[k]
            partial_fit = fitted[k] - row[k] * beta[k]
            new = (min(max(partial_fit, lows[k]), highs[k]) - partial_fit) / row[k]
            step, beta[k] = new - beta[k], new
            if step != 0:
                largest = max(largest, abs(step))
                for i in range(count):
                    fitted[i] += step * row[i]
        if largest <= accuracy:
            break
        cg_budget -= 1
        if cg_budget <= 0:
            _solve_on_support(A, lows, highs, beta, fitted)
            cg_budget = MIN_CG_ITERS + count // 2
        elif largest > SLOW_RATE * previous:
            cg_budget -= _run_conjugate_gradients(A, lows, highs, beta, fitted, accuracy, cg_budget)
    for k in range(count):
        b[working_set[k]] = beta[k]


@kernel
def _run_conjugate_gradients(
    A: Array, low: Array, high: Array, beta: Array, fitted: Array, accuracy: float, max_iters: int
) -> int:
    """Iterate on the non-zero coefficients, until one reaches zero. Return the iteration count."""
    count = len(beta)
    work = np.zeros((3, count))
    direction, product, residual = work[0], work[1], work[2]
    nodes, previous_size = np.arange(count, dtype=np.uint32), 1.0
    for iteration in range(max_iters):
        size = 0.0
        for k in range(count):
            residual[k] = (low[k] if beta[k] > 0 else high[k]) - fitted[k] if beta[k] else 0.0
            size += residual[k] ** 2
        if size <= accuracy**2:
            return iteration
        for k in range(count):
            direction[k] = residual[k] + size / previous_size * direction[k]
        _combine_rows(A, nodes, direction, product)
        curvature = 0.0
        for k in range(count):
            curvature += direction[k] * product[k]
        if not curvature > 0:
            break
        length, blocked, previous_size = size / curvature, -1, size
        for k in range(count):
            if (beta[k] + length * direction[k]) * beta[k] < 0 and low[k] < high[k]:
                length, blocked = -beta[k] / direction[k], k
        for k in range(count):
            beta[k] += length * direction[k]
            fitted[k] += length * product[k]
        if blocked >= 0:
            beta[blocked] = 0
            return iteration + 1
    return max_iters


@kernel
def _solve_on_support(A: Array, low: Array, high: Array, beta: Array, fitted: Array) -> None:
    """Solve exactly for the non-zero coefficients, dropping those that reach zero along the step.

    Coordinate descent converges slowly if W is ill-conditioned.
    """
    for _ in range(min(len(beta), 2 + MAX_EXACT_SOLVE_WORK // len(beta) ** 3)):
        active = np.flatnonzero(beta)
        step = np.empty(len(active))
        for k, a in enumerate(active):
            step[k] = (low[a] if beta[a] > 0 else high[a]) - fitted[a]
        if not _solve_cholesky(A, active, step):
            return
        length, blocked = 1.0, -1
        for k, a in enumerate(active):
            if low[a] < high[a] and length * step[k] / beta[a] < -1:
                length, blocked = -beta[a] / step[k], int(a)
        for k, a in enumerate(active):
            delta, row = -beta[a] if a == blocked else length * step[k], A[a]
            beta[a] += delta
            for i in range(len(beta)):
                fitted[i] += delta * row[i]
        if blocked < 0:
            return


@kernel
def _solve_cholesky(A: Array, active: Array, x: Array) -> bool:
    """Solve in place with A's `active` submatrix. Return whether it is positive definite."""
    L = np.empty((len(x), len(x)))
    for k in range(len(x)):
        row = L[k]
        for j in range(k + 1):
            other, total = L[j], A[active[k], active[j]]
            for i in range(j):
                total -= row[i] * other[i]
            row[j] = total / other[j] if j < k else np.sqrt(total)
        if not row[k] > 0:
            return False
        for i in range(k):
            x[k] -= row[i] * x[i]
        x[k] /= row[k]
    for k in range(len(x) - 1, -1, -1):
        x[k] /= L[k, k]
        for i in range(k):
            x[i] -= L[k, i] * x[k]
    return True
