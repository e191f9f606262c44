"""Compiled products W V W for a sparse symmetric V, evaluated only on the pattern of V.

Entry k of V is at (rows[k], cols[k]) and at the transposed position. `rows` is sorted, and the
values on the diagonal are halved.
"""

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.jit import kernel

BLOCK_COLUMNS = 64


@kernel
def multiply_dense_congruence(W: Array, rows: Array, cols: Array, values: Array) -> Array:
    """For a dense W. Each block of its columns is multiplied by V while it is in cache."""
    order, k = len(W), 0
    out = np.empty(len(rows))
    strip, product = (
        np.zeros((order, BLOCK_COLUMNS), W.dtype),
        np.empty((order, BLOCK_COLUMNS), W.dtype),
    )
    transposed = np.empty((BLOCK_COLUMNS, order), W.dtype)
    for first in range(0, order, BLOCK_COLUMNS):
        width = min(BLOCK_COLUMNS, order - first)
        for i in range(order):
            source, target = W[i, first:], strip[i]
            for a in range(width):
                target[a] = source[a]
        product[:] = 0
        for e in range(len(rows)):
            value = values[e]
            if value != 0:
                target, source = product[rows[e]], strip[cols[e]]
                for a in range(BLOCK_COLUMNS):
                    target[a] += value * source[a]
                target, source = product[cols[e]], strip[rows[e]]
                for a in range(BLOCK_COLUMNS):
                    target[a] += value * source[a]
        for top in range(0, order, BLOCK_COLUMNS):
            for a in range(width):
                for i in range(top, min(top + BLOCK_COLUMNS, order)):
                    transposed[a, i] = product[i, a]
        while k < len(rows) and rows[k] < first + width:
            one, other = transposed[rows[k] - first], W[cols[k]]
            total = W.dtype.type(0)
            for i in range(order):
                total += one[i] * other[i]
            out[k] = total
            k += 1
    return out


@kernel
def multiply_sparse_congruence(M: tuple, V: tuple, rows: Array, cols: Array) -> Array:
    """For a sparse W = M. M and V, with both triangles, are given as (indptr, indices, data)."""
    (starts, columns, entries), (ends, others, values) = M, V
    out, row, k = np.empty(len(rows)), np.zeros(len(starts) - 1), 0
    while k < len(rows):
        i = rows[k]
        for a in range(starts[i], starts[i + 1]):
            for b in range(ends[columns[a]], ends[columns[a] + 1]):
                row[others[b]] += entries[a] * values[b]
        while k < len(rows) and rows[k] == i:
            total = 0.0
            for a in range(starts[cols[k]], starts[cols[k] + 1]):
                total += row[columns[a]] * entries[a]
            out[k] = total
            k += 1
        for a in range(starts[i], starts[i + 1]):
            for b in range(ends[columns[a]], ends[columns[a] + 1]):
                row[others[b]] = 0
    return out
