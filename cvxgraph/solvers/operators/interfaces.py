"""The interfaces of operators.

An operator applies one function to each row of an array U of shape (group_count, group_size). So an
elementwise atom has rows of length 1, and an atom without an axis has a single row.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array


class Derivatives(NamedTuple):
    """A function's value and derivatives at one point. Outside its domain, `value` is not finite.

    The gradient, the Hessian's diagonal and its products all have the argument's shape. The methods
    are the chain rule's steps for one value per row.
    """

    value: Array
    gradient: Array
    multiply_hessian: Callable[[Array], Array]
    compute_hessian_diagonal: Callable[[], Array]

    def push_forward(self, tangent: Array) -> Array:
        """The Jacobian-vector product."""
        return np.einsum("ij,ij->i", self.gradient, tangent)

    def pull_back(self, adjoint: Array) -> Array:
        """The vector-Jacobian product."""
        return adjoint[:, None] * self.gradient

    def pull_back_tangent(self, adjoint: Array, adjoint_tangent: Array, tangent: Array) -> Array:
        """The directional derivative of `pull_back`."""
        return self.pull_back(adjoint_tangent) + adjoint[:, None] * self.multiply_hessian(tangent)

    def pull_back_diagonal(self, adjoint: Array, diagonal: Array) -> Array:
        """The Hessian's diagonal in the argument, from its diagonal in the value."""
        own = abs(adjoint[:, None] * self.compute_hessian_diagonal())
        return own + diagonal[:, None] * self.gradient**2


class SmoothOperator(Protocol):
    """A differentiable function. Equal operators are evaluated together."""

    def differentiate(self, U: Array) -> Derivatives: ...


class Face(NamedTuple):
    """The directions d that keep an active set: `rows` @ d = 0, and `codimension` more conditions.

    The latter are too many to write out.
    """

    rows: sp.csr_array
    codimension: int = 0


class ProximalOperator(ABC):
    """A convex function whose epigraph has a cheap projection. It has a slope of about 1."""

    is_homogeneous: ClassVar[bool] = True  # whether f(a u) = a f(u) for a > 0
    is_polyhedral: ClassVar[bool] = False  # whether f is linear on each face

    @property
    def shrinks_entries(self) -> bool:
        """Whether the prox moves each entry towards zero, and never across it."""
        return False

    @abstractmethod
    def compute_value(self, U: Array) -> Array:
        """One value for each row."""

    @abstractmethod
    def solve_prox(self, V: Array, heights: Array, slopes: Array) -> tuple[Array, Array]:
        """For each row, the step s >= 0 and u = prox(v, s) with f(u) = height + slope s.

        The step is 0 if f(v) <= height. This is the projection of (height, v) on the epigraph, in
        the metric t^2 / slope + |u|^2.
        """

    @abstractmethod
    def measure_dual_violation(self, Y: Array, steps: Array) -> Array:
        """For each row, zero if y is a subgradient of s f at 0. It does not use `solve_prox`."""

    @abstractmethod
    def find_face(self, U: Array) -> Face:
        """The active set of a result of `solve_prox`, for directions in U's flattened entries."""
