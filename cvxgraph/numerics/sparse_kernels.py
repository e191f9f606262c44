"""Compiled loops over the sparse columns of a factorisation M = L D L'.

Column j has its diagonal at index `starts[j]` of a vector of values, followed by its other entries,
whose `rows` are sorted. Eliminating it updates one entry for each pair of these rows; `pairs` lists
the indices of those entries, column by column.
"""

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.jit import kernel


@kernel
def trace_fill(indptr: Array, indices: Array, ends: Array, rows: Array) -> None:
    """Advance ends[j] past each entry of column j of L, recording its row unless `rows` is empty.

    Row i of L consists of the elimination tree's paths that start at the entries of row i of M.
    """
    order, sparse_count = len(indptr) - 1, len(ends)
    parent, visited = np.full(order, -1), np.full(order, -1)
    for i in range(order):
        for j in indices[indptr[i] : indptr[i + 1]]:
            while j <= i and j < sparse_count and visited[j] != i:
                visited[j] = i
                if len(rows):
                    rows[ends[j]] = i
                ends[j] += 1
                if parent[j] < 0 and j < i:
                    parent[j] = i
                j = max(j, parent[j])


@kernel
def locate_pairs(starts: Array, rows: Array, order: int, pairs: Array) -> None:
    sparse_count, n = len(starts) - 1, 0
    for j in range(sparse_count):
        for b in range(starts[j] + 1, starts[j + 1]):
            k = rows[b]
            position = starts[min(k, sparse_count)]
            for a in range(b, starts[j + 1]):
                while k < sparse_count and rows[position] != rows[a]:
                    position += 1
                pairs[n] = position + (k >= sparse_count) * (
                    (k - sparse_count) * (order - sparse_count) + rows[a] - sparse_count
                )
                n += 1


@kernel
def eliminate(starts: Array, pairs: Array, L: Array) -> None:
    """Overwrite M with D and L, leaving the Schur complement in the core."""
    n = 0
    for j in range(len(starts) - 1):
        pivot, column = L[starts[j]], L[starts[j] + 1 : starts[j + 1]]
        for b in range(len(column)):
            tail, indices = column[b:], pairs[n : n + len(column) - b]
            ratio = tail[0] / pivot
            for a in range(len(tail)):
                L[indices[a]] -= tail[a] * ratio
            tail[0] = ratio
            n += len(tail)


@kernel
def select_inverse(starts: Array, pairs: Array, L: Array, W: Array) -> None:
    """Extend the inverse from the core to every entry of L (Takahashi's recurrence)."""
    n = len(pairs)
    for j in range(len(starts) - 2, -1, -1):
        column, result = L[starts[j] + 1 : starts[j + 1]], W[starts[j] + 1 : starts[j + 1]]
        diagonal = 1 / L[starts[j]]
        for b in range(len(column) - 1, -1, -1):
            n -= len(column) - b
            tail, out, indices = column[b + 1 :], result[b + 1 :], pairs[n + 1 :]
            own, total = column[b], W[pairs[n]] * column[b]
            for a in range(len(tail)):
                entry = W[indices[a]]
                out[a] -= entry * own
                total += entry * tail[a]
            result[b] = -total
        for b in range(len(column)):
            diagonal -= column[b] * result[b]
        W[starts[j]] = diagonal


@kernel
def differentiate_factor(starts: Array, pairs: Array, L: Array, V: Array) -> None:
    """The derivative of `eliminate`: overwrite a perturbation V of M with that of its results."""
    n = 0
    for j in range(len(starts) - 1):
        column, change = L[starts[j] + 1 : starts[j + 1]], V[starts[j] + 1 : starts[j + 1]]
        for b in range(len(column)):
            tail, tail_change, indices = column[b:], change[b:], pairs[n:]
            own, net = tail[0], tail_change[0] - V[starts[j]] * tail[0]
            for a in range(len(tail)):
                V[indices[a]] -= tail_change[a] * own + tail[a] * net
            tail_change[0] = net / L[starts[j]]
            n += len(tail)


@kernel
def differentiate_inverse(
    starts: Array, pairs: Array, L: Array, W: Array, V: Array, out: Array
) -> None:
    """Minus the derivative of `select_inverse`: extend W V W from the core to every entry."""
    n = len(pairs)
    for j in range(len(starts) - 2, -1, -1):
        first, stop = starts[j] + 1, starts[j + 1]
        column, change, result = L[first:stop], V[first:stop], out[first:stop]
        diagonal = V[starts[j]] / L[starts[j]] ** 2
        for b in range(len(column) - 1, -1, -1):
            n -= len(column) - b
            tail, tail_change, indices = column[b + 1 :], change[b + 1 :], pairs[n + 1 :]
            below, own, own_change = result[b + 1 :], column[b], change[b]
            total = W[pairs[n]] * own_change - out[pairs[n]] * own
            for a in range(len(tail)):
                entry, varied = W[indices[a]], out[indices[a]]
                below[a] += entry * own_change - varied * own
                total += entry * tail_change[a] - varied * tail[a]
            result[b] = total
        for b in range(len(column)):
            diagonal += change[b] * W[first + b] - column[b] * result[b]
        out[starts[j]] = diagonal


@kernel
def substitute_forward(starts: Array, nodes: Array, L: Array, X: Array) -> None:
    """Solve with L and D in place. `nodes` has each entry's row index in X."""
    for j in range(len(starts) - 1):
        source = X[nodes[starts[j]]]
        for a in range(starts[j] + 1, starts[j + 1]):
            target, entry = X[nodes[a]], L[a]
            for k in range(len(source)):
                target[k] -= entry * source[k]
        reciprocal = 1 / L[starts[j]]
        for k in range(len(source)):
            source[k] *= reciprocal


@kernel
def substitute_backward(starts: Array, nodes: Array, L: Array, X: Array) -> None:
    """Solve with L' in place."""
    for j in range(len(starts) - 2, -1, -1):
        target = X[nodes[starts[j]]]
        for a in range(starts[j] + 1, starts[j + 1]):
            source, entry = X[nodes[a]], L[a]
            for k in range(len(source)):
                target[k] -= entry * source[k]
