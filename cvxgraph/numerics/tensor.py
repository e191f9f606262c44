"""Mode products of tensor samples, which stand in for every Kronecker product.

Data have shape (n, m_1, ..., m_K): samples first, then K modes counted from 0.
"""

import math
from collections.abc import Sequence

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import iterate_blocks
from cvxgraph.resources import require_flops
from cvxgraph.settings.numerics import TENSOR


def mode_product(X: Array, matrix: Array, mode: int) -> Array:
    """Multiply every fibre of X along `mode` by `matrix`, which need not be square.

    Parameters
    ----------
    X : ndarray
        Samples of shape (n, m_1, ..., m_K).
    matrix : ndarray
        A matrix with one column for each slice of the mode.
    mode : int
        The mode, counted from 0.

    Returns
    -------
    ndarray
        The product, in which the mode has one slice for each row of `matrix`.
    """
    X, matrix = np.asarray(X), np.asarray(matrix)
    size = _get_mode_size(X, mode)
    if matrix.ndim != 2 or matrix.shape[1] != size:
        raise ValueError(f"Mode {mode} has size {size}, but its matrix has shape {matrix.shape}.")
    before, after = X.shape[: mode + 1], X.shape[mode + 2 :]
    slices = X.reshape(math.prod(before), size, math.prod(after))
    if slices.shape[2] == 1 or size * slices.shape[2] < TENSOR.min_slice_entries:
        product = (slices.swapaxes(1, 2).reshape(-1, size) @ matrix.T).reshape(*before, *after, -1)
        return np.moveaxis(product, -1, mode + 1)
    return (matrix @ slices).reshape(*before, -1, *after)


def kronecker_apply(X: Array, matrices: Sequence[Array]) -> Array:
    """Multiply each sample, vectorised row by row, by the Kronecker product of `matrices`.

    Parameters
    ----------
    X : ndarray
        Samples of shape (n, m_1, ..., m_K).
    matrices : Sequence[ndarray]
        One square matrix for each mode.

    Returns
    -------
    ndarray
        The product, of the same shape as X.
    """
    X = np.asarray(X)
    check_matrices(X, matrices)
    return _multiply_last_axes(X, matrices)


def mode_covariance(
    X: Array, matrices: Sequence[Array] | None, mode: int, ranks: Sequence[int] | None = None
) -> Array:
    """Return S_k = m_k / (n m) * sum_i X_i(k) (Kronecker product of the others) X_i(k)'.

    Parameters
    ----------
    X : ndarray
        Samples of shape (n, m_1, ..., m_K). They are not centred here.
    matrices : Sequence[ndarray] | None
        A symmetric matrix for every mode; entry `mode` is ignored. None stands for identity
        matrices.
    mode : int
        The mode k, counted from 0.
    ranks : Sequence[int] | None
        The rank of each mode, in place of the m_k, for singular modes.

    Returns
    -------
    ndarray
        The m_k x m_k matrix S_k, exactly symmetric.
    """
    X = np.asarray(X)
    size = _get_mode_size(X, mode)
    if matrices is not None:
        check_matrices(X, matrices, ignore=mode)
    others = [matrix for k, matrix in enumerate(() if matrices is None else matrices) if k != mode]
    # The products are bound by memory, at about a third of the usual rate.
    require_flops("A mode's covariance", 6 * X.size * (size + sum(map(len, others))))
    S = np.zeros((size, size))
    for samples in iterate_blocks(X):
        fibres = np.ascontiguousarray(np.moveaxis(X[samples], mode + 1, 0), dtype=float)
        unfolding = fibres.reshape(size, -1)
        for rows in iterate_blocks(fibres):
            weighted = _multiply_last_axes(fibres[rows], others)
            S[rows] += weighted.reshape(len(weighted), -1) @ unfolding.T
        del fibres, unfolding  # or the next block's copy would be made beside this one
    ranks = ranks or X.shape[1:]
    return (S + S.T) * (ranks[mode] / (2 * len(X) * math.prod(ranks)))


def _multiply_last_axes(X: Array, matrices: Sequence[Array]) -> Array:
    """Apply one matrix to each of the last axes of X, in one BLAS call each."""
    kept = X.shape[: X.ndim - len(matrices)]
    for matrix in reversed(matrices):  # each product brings the last axis to the front
        X = matrix @ X.reshape(-1, np.shape(matrix)[1]).T
    return X.reshape(-1, math.prod(kept)).T.reshape(*kept, *(len(matrix) for matrix in matrices))


def _get_mode_size(X: Array, mode: int) -> int:
    if not 0 <= mode < X.ndim - 1:
        raise ValueError(
            f"Data of shape {X.shape} have no mode {mode}: samples come first, modes count from 0."
        )
    if X.size == 0:
        raise ValueError(f"The data are empty: their shape is {X.shape}.")
    return X.shape[mode + 1]


def check_matrices(X: Array, matrices: Sequence[Array], ignore: int | None = None) -> None:
    """Refuse anything but one square matrix for each mode of X, of that mode's size.

    Parameters
    ----------
    X : ndarray
        Samples of shape (n, m_1, ..., m_K).
    matrices : Sequence[ndarray]
        The matrices to check.
    ignore : int | None
        A mode whose matrix is not checked.
    """
    if len(matrices) != X.ndim - 1:
        raise ValueError(
            f"Data of shape {X.shape} (samples first) need {X.ndim - 1} matrices, one for each "
            f"mode; got {len(matrices)}."
        )
    for mode, matrix in enumerate(matrices):
        size = _get_mode_size(X, mode)
        if mode != ignore and np.shape(matrix) != (size, size):
            raise ValueError(
                f"Mode {mode} has size {size}, but its matrix has shape {np.shape(matrix)}."
            )
