"""Precision matrices of tensors, stored as one symmetric matrix per mode and never formed.

A cell is an entry of one sample, indexed in row-major order.
"""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import combinations

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import iterate_blocks
from cvxgraph.numerics.linalg import Cholesky
from cvxgraph.numerics.tensor import kronecker_apply, mode_product
from cvxgraph.resources import require_flops
from cvxgraph.settings.numerics import KRONECKER_ESTIMATE


class KroneckerProduct:
    """A rank-deficient mode is a Laplacian, and `log_det` omits its zero eigenvalue."""

    def __init__(self, matrices: Sequence[Array], ranks: Sequence[int]) -> None:
        self.matrices, self.ranks = list(map(np.asarray, matrices)), ranks

    @cached_property
    def log_det(self) -> float:
        total = 0.0
        for M, rank in zip(self.matrices, self.ranks, strict=True):
            grounding = np.log(len(M)) if rank < len(M) else 0.0  # by the matrix-tree theorem
            total += (Cholesky(M[:rank, :rank]).log_det + grounding) / rank
        return math.prod(self.ranks) * total

    def multiply(self, X: Array) -> Array:
        return kronecker_apply(X, self.matrices)

    def blocks(self, cells: Array) -> Array:
        """For each row of `cells`, the principal submatrix on those cells."""
        return reduce(np.multiply, mode_blocks(self.matrices, cells))


class KroneckerSum:
    """The operator that multiplies a tensor along each mode separately, and sums the results.

    Its eigenvalues are all the sums of one eigenvalue from each mode.
    """

    spectra: tuple[Array, ...]
    bases: tuple[Array, ...]

    def __init__(self, matrices: Sequence[Array], previous: KroneckerSum | None = None) -> None:
        """The eigendecompositions of `previous` are reused for the modes that are equal."""
        self.matrices = list(map(np.asarray, matrices))
        decompositions = (
            (previous.spectra[k], previous.bases[k])
            if previous and np.array_equal(M, previous.matrices[k])
            else np.linalg.eigh(M)
            for k, M in enumerate(self.matrices)
        )
        self.spectra, self.bases = zip(*decompositions, strict=True)
        self.eigenvalues: Array = reduce(np.add.outer, self.spectra, np.zeros(()))
        self.lowest = float(sum(spectrum[0] for spectrum in self.spectra))

    @property
    def log_det(self) -> float:
        return float(np.log(self.eigenvalues).sum()) if self.lowest > 0 else -np.inf

    def multiply(self, X: Array) -> Array:
        return reduce(np.add, (mode_product(X, M, k) for k, M in enumerate(self.matrices)))

    def blocks(self, cells: Array) -> Array:
        """For each row of `cells`, the principal submatrix on those cells."""
        same = mode_blocks([np.eye(len(M), dtype=bool) for M in self.matrices], cells)
        own = enumerate(mode_blocks(self.matrices, cells))
        return reduce(np.add, (reduce(np.multiply, same[:k] + same[k + 1 :], B) for k, B in own))

    def shift_spectrum(self, k: int, lowest: float) -> Array:
        """Mode k's matrix plus the multiple of I that makes its smallest eigenvalue `lowest`."""
        M = self.matrices[k]
        return M + (lowest - self.spectra[k][0]) * np.eye(len(M))

    def compute_fibre_covariance(self, k: int) -> Array:
        """The mean of the inverse's blocks along mode k: the log det's gradient, per fibre."""
        U = self.bases[k]
        return (U * unfold(1 / self.eigenvalues, k).mean(axis=1)) @ U.T

    def compute_dual_norm(self, gradients: Sequence[Array]) -> float:
        """sqrt(g' inv(H) g), for the log det's Hessian H and one part of g for each mode.

        In the modes' eigenbases H is diagonal, except that it couples the diagonal entries.
        """
        inverse, total, slopes = 1 / self.eigenvalues, 0.0, []
        for k, (gradient, U) in enumerate(zip(gradients, self.bases, strict=True)):
            g, w = U.T @ gradient @ U, unfold(inverse, k)
            total += 2 * np.triu(g**2 / (w @ w.T), 1).sum()
            slopes.append(g.diagonal())
        step = _solve_spectral_system(inverse, g := np.concatenate(slopes))
        return np.inf if step is None else float(np.sqrt(total + g @ step))


def _solve_spectral_system(inverse: Array, gradient: Array) -> Array | None:
    """Solve with the Hessian of a Kronecker sum's -log det in the eigenvalues of its modes.

    `inverse` has the reciprocals of the sum's eigenvalues. None means that it is singular.
    """
    squares, modes = inverse**2, range(inverse.ndim)
    starts = np.cumsum([0, *inverse.shape])
    H = np.diag(np.concatenate([unfold(squares, k).sum(axis=1) for k in modes]))
    for k, j in combinations(modes, 2):
        rows, cols = slice(*starts[k : k + 2]), slice(*starts[j : j + 2])
        H[rows, cols] = unfold(squares, k, j).sum(axis=2)
        H[cols, rows] = H[rows, cols].T
    # A multiple of I can move between modes, so fix one entry in each mode but the first.
    free, step = np.delete(np.arange(len(H)), starts[1:-1]), np.zeros(len(H))
    if (factor := Cholesky(H[np.ix_(free, free)])).log_det == -np.inf:
        return None
    step[free] = factor.solve(gradient[free])
    return step


def estimate_kronecker_sum(covariances: Sequence[Array]) -> list[Array]:
    """The modes of the maximum likelihood estimate, for definite covariances of the fibres.

    They have those covariances' eigenvectors. Damped Newton steps find their eigenvalues.
    """
    variances, bases = zip(*map(np.linalg.eigh, covariances), strict=True)
    sizes = list(map(len, variances))
    spectra = [1 / (len(sizes) * s) for s in variances]
    for _ in range(KRONECKER_ESTIMATE.max_steps):
        inverse = 1 / reduce(np.add.outer, spectra)
        gradient = np.concatenate(
            [(s[:, None] - unfold(inverse, k)).sum(axis=1) for k, s in enumerate(variances)]
        )
        step = _solve_spectral_system(inverse, gradient)
        if step is None or gradient @ step < KRONECKER_ESTIMATE.decrement_tol:
            break
        steps = np.split(step, np.cumsum(sizes)[:-1])
        length = 1 / (1 + abs(reduce(np.add.outer, steps) * inverse).max())
        spectra = [e - length * d for e, d in zip(spectra, steps, strict=True)]
    return [(U * e) @ U.T for U, e in zip(bases, spectra, strict=True)]


Kronecker = KroneckerProduct | KroneckerSum


def mode_blocks(matrices: Sequence[Array], cells: Array) -> list[Array]:
    """Each mode's entries for every pair of cells that share a row of `cells`."""
    indices = np.unravel_index(cells, [len(M) for M in matrices])
    return [M[i[:, :, None], i[:, None]] for M, i in zip(matrices, indices, strict=True)]


def unfold(tensor: Array, *axes: int) -> Array:
    """The unfolding with `axes` first, and all other axes flattened into the last."""
    front = np.moveaxis(tensor, axes, range(len(axes)))
    return front.reshape(*front.shape[: len(axes)], -1)


def compute_gram_matrix(X: Array, k: int, j: int) -> Array:
    """G with vec(A)' G vec(B) = mean of <sample times A along k, sample times B along j>."""
    if k == j:
        fibres = unfold(X, k + 1)
        return np.kron(np.eye(len(fibres)), fibres @ fibres.T / len(X))
    slices = unfold(X, k + 1, j + 1)
    products = np.einsum("cbr,adr->acbd", slices, slices, optimize=True) / len(X)
    return products.reshape(X.shape[k + 1] ** 2, -1)


def match_second_moments(rows: Array, S: Array) -> Array:
    """A nearby linear transform of `rows` whose second moments are S, if their rank allows."""
    deviations = np.sqrt(S.diagonal())
    units = np.outer(deviations, deviations)
    whitening = _compute_matrix_power(rows.T @ rows / len(rows) / units, -0.5)
    return rows @ (
        whitening @ _compute_matrix_power(S / units, 0.5) * deviations / deviations[:, None]
    )


def _compute_matrix_power(M: Array, exponent: float) -> Array:
    eigenvalues, vectors = np.linalg.eigh(M)
    kept = eigenvalues > 1e-13 * eigenvalues[-1]
    return (vectors[:, kept] * eigenvalues[kept] ** exponent) @ vectors[:, kept].T


def compute_fibres(X: Array, omegas: Sequence[Array], mode: int, ranks: Sequence[int]) -> Array:
    """The vectors along one mode as rows, with the other modes whitened by their `omegas`."""
    require_flops("Whitening the samples", 12 * X.size * sum(ranks), 2 * X.nbytes)
    roots = {
        j: np.linalg.solve(np.linalg.cholesky(omega[:rank, :rank]), omega[:rank])
        for j, (omega, rank) in enumerate(zip(omegas, ranks, strict=True))
        if j != mode
    }
    fibres = np.empty((len(X), *map(len, roots.values()), size := len(omegas[mode])))
    for samples in iterate_blocks(X):
        block = X[samples]
        for j, root in roots.items():
            block = mode_product(block, root, j)
        fibres[samples] = np.moveaxis(block, mode + 1, -1)
    return fibres.reshape(-1, size)
