"""Proximal operators that act only on eigenvalues, for a sequence of nearby arguments."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import eigendecompose
from cvxgraph.solvers.cones import compute_positive_root
from cvxgraph.solvers.operators.epigraph import Epigraphs
from cvxgraph.solvers.pattern import TrianglePattern


class SpectralProx(ABC):
    """Applies `map_eigenvalues` to a matrix, given as the vector of its triangle.

    The last eigendecomposition is reused through the map's derivative (the Daleckii-Krein formula)
    while the second-order error is below `error`.
    """

    def __init__(self, triangle: TrianglePattern) -> None:
        self.triangle = triangle
        self.cached_input: Array | None = None
        self.eigenvalues = self.mapped = self.eigenvectors = self.cached_output = np.empty(0)
        self.divided_differences, self.smoothness = np.empty(0), 0.0

    @abstractmethod
    def map_eigenvalues(self, e: Array) -> Array: ...

    @abstractmethod
    def linearize(self, e: Array, mapped: Array) -> tuple[Array, float]:
        """The divided differences of the map, and the length on which they change."""

    def __call__(self, vector: Array, error: float = 0.0) -> Array:
        if self.triangle.is_diagonal:
            return self.map_eigenvalues(vector)
        if self.cached_input is not None and error:
            change = vector - self.cached_input
            if (size := change @ change) < error * self.smoothness:
                length = size**0.5 + 1e-150
                return self.cached_output + self._apply_derivative(change, length, error)
        e, Q = eigendecompose(self.triangle.matrix(vector))
        self.cached_input, self.eigenvalues, self.eigenvectors = vector.copy(), e, Q
        self.mapped = self.map_eigenvalues(e)
        self.cached_output = self.triangle.vector((Q * self.mapped) @ Q.T)
        self.divided_differences, self.smoothness = self.linearize(e, self.mapped)
        vars(self).pop("single_precision", None)
        return self.cached_output

    def _apply_derivative(self, change: Array, length: float, error: float) -> Array:
        """Uses single precision if its rounding error is small relative to `error`."""
        use_single = self.triangle.order >= 50 and length < 1e5 * error
        Q, divided_differences = (
            self.single_precision if use_single else (self.eigenvectors, self.divided_differences)
        )
        rotated = Q.T @ self.triangle.matrix(change / length, Q.dtype) @ Q
        mapped = self.map_eigenvalues(self.eigenvalues + length * rotated.diagonal().astype(float))
        rotated *= divided_differences
        np.fill_diagonal(rotated, (mapped - self.mapped) / length)
        return self.triangle.vector(Q @ rotated @ Q.T) * length

    @cached_property
    def single_precision(self) -> tuple[Array, ...]:
        # Adding and subtracting 1 flushes entries whose products would be subnormal.
        matrices = self.eigenvectors, self.divided_differences
        return tuple((matrix + 1 - 1).astype(np.float32) for matrix in matrices)


class LogDetProx(SpectralProx):
    """Maps each eigenvalue e to (e + sqrt(e^2 + 4 step_size)) / 2; 0 gives the PSD projection."""

    def __init__(self, triangle: TrianglePattern, step_size: float) -> None:
        super().__init__(triangle)
        self.step_size = step_size

    def map_eigenvalues(self, e: Array) -> Array:
        return compute_positive_root(e, self.step_size)

    def linearize(self, e: Array, mapped: Array) -> tuple[Array, float]:
        radius = np.sqrt(e**2 + 4 * self.step_size) + 1e-300
        slopes = np.add.outer(mapped, mapped) / np.add.outer(radius, radius)
        return slopes, radius.min() + 0.1 * radius.mean()


class EigenvalueEpigraphProjection(SpectralProx):
    """The projection of (t, M) onto `epigraph`, which is that of a function of M's eigenvalues."""

    def __init__(self, triangle: TrianglePattern, epigraph: Epigraphs, head_weight: Array) -> None:
        super().__init__(triangle)
        self.epigraph, self.head_weight = epigraph, head_weight

    def project(self, vector: Array, error: float) -> Array:
        self.head = vector[:1]
        body = self(vector[1:], error)
        return np.concatenate([self.head, body])

    def map_eigenvalues(self, e: Array) -> Array:
        nearest = self.epigraph.project(np.concatenate([self.head, e]), self.head_weight)
        self.head = nearest[:1]
        return nearest[1:]

    def linearize(self, e: Array, mapped: Array) -> tuple[Array, float]:
        gaps = np.subtract.outer(e, e)
        slopes = np.subtract.outer(mapped, mapped) / np.where(gaps, gaps, 1)
        return slopes.clip(0, 1), 0.1 * abs(e).mean()
