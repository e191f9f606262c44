"""A sum of squares |A X B|^2, kept in factored form so that it needs p^2 memory and not p^4."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import eigendecompose
from cvxgraph.solvers.operators.interfaces import Derivatives


@dataclass(frozen=True, eq=False)
class KroneckerQuadratic:
    """|A X B|^2 / 2, of rows that store X in column-major order.

    None means I. In a smooth term, A's columns and B's rows have unit norm, so that the Hessian's
    diagonal is 1.
    """

    shape: tuple[int, int]
    A: Array | None
    B: Array | None

    is_quadratic: ClassVar[bool] = True

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @cached_property
    def grams(self) -> tuple[Array | None, Array | None]:
        A, B = self.A, self.B
        return None if A is None else A.T @ A, None if B is None else B @ B.T

    @cached_property
    def spectrum(self) -> tuple[Array | None, Array | None, Array]:
        """The eigenvectors on each side, and the Hessian's eigenvalues."""
        (a, U), (b, V) = (
            (np.ones(size), None) if gram is None else eigendecompose(gram)
            for gram, size in zip(self.grams, self.shape, strict=True)
        )
        return U, V, np.outer(b.clip(0), a.clip(0)).ravel()

    @property
    def min_eigenvalue(self) -> float:
        """A lower bound on the Hessian's eigenvalues, allowing for rounding error."""
        eigenvalues = self.spectrum[2]
        return max(eigenvalues.min() - 1e-15 * sum(self.shape) * eigenvalues.max(), 0.0)

    def differentiate(self, z: Array) -> Derivatives:
        gradient = self.multiply_hessian(z)
        return Derivatives(
            z @ gradient / 2, gradient, self.multiply_hessian, lambda: np.ones(len(z))
        )

    def apply(self, z: Array) -> Array:
        """A X B."""
        return self._multiply_sides(self.A, z, self.B)

    def apply_adjoint(self, z: Array) -> Array:
        """A' V B'."""
        A, B = (None if M is None else M.T for M in (self.A, self.B))
        return self._multiply_sides(A, z, B)

    def multiply_hessian(self, z: Array) -> Array:
        return self._multiply_sides(self.grams[0], z, self.grams[1])

    def prox(self, v: Array, rho: float) -> Array:
        """The minimiser of half the sum of squares plus rho |z - v|^2 / 2."""
        U, V, eigenvalues = self.spectrum
        UT, VT = (None if Q is None else Q.T for Q in (U, V))
        return self._multiply_sides(
            U, self._multiply_sides(UT, v, V) * rho / (rho + eigenvalues), VT
        )

    def _multiply_sides(self, left: Array | None, z: Array, right: Array | None) -> Array:
        X = z.reshape(-1, self.shape[0] if left is None else left.shape[1])  # the transpose
        X = X if left is None else X @ left.T
        return (X if right is None else right.T @ X).ravel()
