"""A compiled Lanczos iteration, for the extreme eigenvalues of a sparse symmetric matrix."""

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.jit import kernel

LANCZOS_STEPS = 20


@kernel
def tridiagonalize(starts: Array, columns: Array, values: Array, diagonal: Array) -> Array:
    """Lanczos's matrix for a symmetric CSR matrix plus a diagonal, as its lower triangle.

    Its extreme eigenvalues estimate those of that sum. Without full reorthogonalisation, they would
    amplify rounding error.
    """
    size, count = len(diagonal), min(len(diagonal), LANCZOS_STEPS)
    T, basis = np.zeros((count + 1, count)), np.empty((count + 1, size))
    for i in range(size):
        basis[0, i] = np.copysign(np.sqrt(1 / size), np.sin((i + 1.0) ** 2))
    for k in range(count):
        v, image = basis[k], basis[k + 1]
        for i in range(size):
            total = diagonal[i] * v[i]
            for a in range(starts[i], starts[i + 1]):
                total += values[a] * v[columns[a]]
            image[i] = total
        for j in range(k + 1):
            overlap = T[j, k] = _compute_inner_product(basis[j], image)
            for i in range(size):
                image[i] -= overlap * basis[j, i]
        norm = np.sqrt(_compute_inner_product(image, image))
        if norm <= 1e-6 * abs(T[k, k]):
            break
        T[k + 1, k] = norm
        for i in range(size):
            image[i] /= norm
    return T[:count]


@kernel
def _compute_inner_product(u: Array, v: Array) -> float:
    total = 0.0
    for i in range(len(u)):
        total += u[i] * v[i]
    return total
