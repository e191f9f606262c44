"""Laplacians for financial markets (Cardoso, Ying and Palomar, 2021 and 2022).

Each changes one thing in   tr(S L) - log det(L + J) + h(w),   w >= 0.
"""

from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph.data.frames import align_labels
from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tables import nonnegative
from cvxgraph.fitting.reweighting import Majorise
from cvxgraph.modeling.laplacian import LaplacianVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.heavy_tails import RobustlyCentered, check_degrees_of_freedom
from cvxgraph.models.laplacian import Laplacian


@dataclass(frozen=True)
class FixedDegree(Laplacian):
    """No hubs and no near-isolated nodes: diag(L) = degree.

    Parameters
    ----------
    degree : float or array_like
        The weighted degree of every node, or of each node.
    """

    degree: Any = 1.0

    def subproblem(self, data: Statistics) -> Subproblem:
        L = LaplacianVariable(data.covariance)
        degrees = cp.diag(L.matrix) == align_labels(self.degree, data.labels, "degree")
        return Subproblem([L], L.trace - L.log_det, constraints=[degrees])


@dataclass(frozen=True)
class Bipartite(Laplacian):
    """Edges only between the nodes where `side` is True and the rest.

    Parameters
    ----------
    side : array_like
        One value for each node, with exactly two distinct values in all.
    """

    side: Any = field(kw_only=True)

    def subproblem(self, data: Statistics) -> Subproblem:
        side = np.asarray(align_labels(self.side, data.labels, "side"))
        if side.shape != (len(data.labels),) or len(np.unique(side)) != 2:
            raise ValueError("side must hold one value for each node, and two different in all.")
        L = LaplacianVariable(data.covariance, mask=np.not_equal.outer(side, side))
        return Subproblem([L], L.trace - L.log_det)


@dataclass(frozen=True)
class StudentT(Laplacian, RobustlyCentered):
    """Heavy tails, with nu degrees of freedom. The trace becomes

        (p + nu) mean_i log(1 + x_i' L x_i / nu)

    The log lies below its tangent, which is tr(S L) for S = mean of u_i x_i x_i'. Where p is
    far above nu the loss barely fixes L's size, so a strong penalty shrinks L and leaves it
    dense: let the strength be chosen.

    Parameters
    ----------
    nu : float
        The degrees of freedom, positive and finite.
    """

    nu: float = 4.0
    step = Majorise

    def subproblem(self, data: Statistics) -> Subproblem:
        check_degrees_of_freedom(self.nu)
        x, nu, L = data.rows, self.nu, LaplacianVariable(data.covariance)

        def refresh(matrix: np.ndarray) -> float:
            q = np.vecdot(x @ matrix, x)
            u = (L.size + nu) / (nu + q)
            weighted = x * np.sqrt(u / len(x))[:, None]
            L.covariance = weighted.T @ weighted
            return np.mean((L.size + nu) * np.log1p(q / nu) - u * q)

        return Subproblem([L], L.trace - L.log_det, refresh=refresh)


@dataclass(frozen=True)
class KComponents(Laplacian):
    """A graph in k pieces: a clustering.

        minimise  tr(S L) - log det(L + V V' / c) + eta c tr(V' L V) + h(w),   V' V = I_k

    The best V holds L's k lowest eigenvectors. c, the mean variance, makes eta free of units.
    Raise eta if the pieces stay joined.

    Parameters
    ----------
    k : int
        The number of connected components, from 1 to p - 1.
    eta : float
        The nonnegative weight of the k lowest eigenvalues of L.
    """

    k: int = field(kw_only=True)
    eta: float = 100.0
    step = Majorise

    def subproblem(self, data: Statistics) -> Subproblem:
        L = LaplacianVariable(data.covariance)
        if not 1 <= self.k < L.size:
            raise ValueError(f"k must be from 1 to {L.size - 1}, not {self.k}.")
        VV = cp.Parameter((L.size, L.size), name="null_space_projector")
        c = data.covariance.diagonal().mean()

        def refresh(matrix: np.ndarray) -> None:
            V = np.linalg.eigh(matrix).eigenvectors[:, : self.k]
            VV.value = V @ V.T

        loss = L.trace - cp.log_det(L.matrix + VV / c)
        split = nonnegative(eta=self.eta) * c * cp.sum(cp.multiply(VV, L.matrix))
        return Subproblem([L], loss, split, refresh=refresh)

    def start(self, data: Statistics) -> tuple[np.ndarray, ...]:
        """The connected graph without a penalty, since zero has no eigenvectors to speak of."""
        return Laplacian(mask=self.mask).stated(data).solve()
