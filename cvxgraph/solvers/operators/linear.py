"""A product with a constant matrix, which is never written out as coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cvxgraph._typing import Array


@dataclass(frozen=True, eq=False)
class MatrixProduct:
    """X -> A X, or X A if not `on_left`. X and the product are flattened in column-major order."""

    A: Array
    on_left: bool

    def apply(self, x: Array) -> Array:
        if self.on_left:
            return (x.reshape(-1, self.A.shape[1]) @ self.A.T).ravel()
        return (self.A.T @ x.reshape(len(self.A), -1)).ravel()

    @cached_property
    def adjoint(self) -> MatrixProduct:
        return MatrixProduct(self.A.T, self.on_left)

    def differentiate(self, U: Array) -> ProductDerivatives:
        return ProductDerivatives(self.apply(U), self)


class ProductDerivatives(NamedTuple):
    """The methods of `Derivatives`, for a linear map."""

    value: Array
    product: MatrixProduct

    def push_forward(self, tangent: Array) -> Array:
        return self.product.apply(tangent)

    def pull_back(self, adjoint: Array) -> Array:
        return self.product.adjoint.apply(adjoint)

    def pull_back_tangent(self, adjoint: Array, adjoint_tangent: Array, tangent: Array) -> Array:
        return self.pull_back(adjoint_tangent)

    def pull_back_diagonal(self, adjoint: Array, diagonal: Array) -> Array:
        return MatrixProduct(self.product.A.T**2, self.product.on_left).apply(diagonal)
