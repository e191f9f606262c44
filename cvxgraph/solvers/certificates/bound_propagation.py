"""Bounds on unknowns, derived from bounds on linear functions of them."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import CERTIFICATE


def propagate_bounds(A: sp.sparray, radii: Array, known: Array) -> Array:
    """Bounds on |v|, given |A v| <= radii and |v| <= known. Infinite where none is found."""
    A = sp.csr_array(A)[radii < np.inf]
    A.eliminate_zeros()
    radii, bounds, magnitudes = radii[radii < np.inf], known.copy(), abs(A)
    rows, cols = np.repeat(np.arange(len(radii)), np.diff(A.indptr)), A.indices

    def compute_slacks() -> Array:
        return radii + magnitudes @ np.where(np.isinf(bounds), 0, bounds)

    def substitute() -> None:
        """Solve each row that has one unbounded unknown."""
        is_unbounded = np.isinf(bounds)[cols]
        last = np.flatnonzero(is_unbounded & (np.bincount(rows, is_unbounded)[rows] == 1))
        np.minimum.at(bounds, cols[last], compute_slacks()[rows[last]] / magnitudes.data[last])

    single = np.flatnonzero(np.diff(A.indptr)[rows] == 1)
    np.minimum.at(bounds, cols[single], radii[rows[single]] / magnitudes.data[single])
    substitute()
    # A row that is the only one with some unknown says nothing about the others.
    entries = np.flatnonzero(np.isinf(bounds)[cols])
    while len(alone := entries[np.bincount(cols[entries])[cols[entries]] == 1]):
        entries = entries[~np.isin(rows[entries], rows[alone])]
        if len(alone) < len(entries) / 20:  # as along a chain, which would take many passes
            break
    coupled, unbounded = np.unique(rows[entries]), np.unique(cols[entries])
    if 0 < len(coupled) * len(unbounded) ** 2 <= CERTIFICATE.max_dense_flops:
        B, slacks = A[coupled][:, unbounded], compute_slacks()[coupled]
        count, labels = connected_components(sp.block_array([[None, B], [B.T, None]]))
        B, (row_labels, column_labels) = B.toarray(), np.split(labels, [len(coupled)])
        for label in range(count):
            own, unknowns = row_labels == label, column_labels == label
            bounds[unbounded[unknowns]] = _bound_by_left_inverse(
                B[np.ix_(own, unknowns)], slacks[own]
            )
    substitute()
    return bounds


def _bound_by_left_inverse(B: Array, slacks: Array) -> Array:
    # Tighter rows get more weight. The check below is valid for any weights.
    weights = 1 / np.maximum(slacks, 1e-3 * slacks.max() or 1)
    B = weights[:, None] * B
    # The normal equations are faster, if the independent columns are well conditioned.
    root, order, rank, _ = lapack.dpstrf(gram := B.T @ B, 1e-13 * gram.max(), lower=True)
    if root[rank - 1, rank - 1] > 1e-2 * root[0, 0]:
        inverse, basis = np.zeros(B.T.shape), order[:rank] - 1
        inverse[basis] = lapack.dpotrs(root[:rank, :rank], B.T[basis], lower=True)[0]
    else:
        inverse = np.linalg.pinv(B)
    is_determined = abs(inverse @ B - np.eye(B.shape[1])).sum(axis=1) < 1e-9
    return np.where(is_determined, abs(inverse) @ (weights * slacks), np.inf)
