"""Losses with no log det. None is a likelihood, so a strength is chosen by cross-validation.

Each is multiplied, with its penalty, by what frees it of units. That changes no solution.
CONCORD and D-trace still depend on the columns' relative scales, so under a chosen strength their
loss is that of the standardised columns, written in the entries of T.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.statistics import Groups, Statistics
from cvxgraph.data.tables import nonnegative
from cvxgraph.modeling.penalties import is_standardised
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.modeling.variables import SymmetricVariable
from cvxgraph.models.model import Model
from cvxgraph.numerics.dense import eigendecompose


@dataclass(frozen=True)
class Concord(Model):
    """Each variable regressed on the rest, in one convex loss (Khare, Oh and Rajaratnam, 2015).

        minimise  tr(T S T) / 2 - sum_i log T_ii + h(T)

    T estimates the graph, not the inverse covariance: it has the units of 1 / deviation.
    """

    def subproblem(self, data: Statistics) -> Subproblem:
        S, R = data.covariance, compute_square_root(data.covariance)
        T = PrecisionVariable(np.diag(np.sqrt(abs(S.diagonal()))))  # gives T its units
        residuals = R @ T.matrix
        if is_standardised(self.penalty):
            roots = get_variances(data) ** 0.25
            residuals = R / roots @ T.matrix @ np.diag(roots)
        return Subproblem([T], cp.sum_squares(residuals) / 2 - cp.sum(cp.log(cp.diag(T.matrix))))


@dataclass(frozen=True)
class DTrace(Model):
    """The precision matrix from a quadratic loss (Zhang and Zou, 2014).

        minimise  tr(T S T) / 2 - tr T + h(T),   T - floor I positive semidefinite

    Without a `floor` the problem is far faster, and T is usually positive definite all the same.

    Parameters
    ----------
    floor : float | None
        A nonnegative lower bound on the eigenvalues of T. None omits the constraint.
    """

    floor: float | None = None

    def subproblem(self, data: Statistics) -> Subproblem:
        S = data.covariance
        T, c = PrecisionVariable(S), float(S.diagonal().mean())
        loss = cp.sum_squares(compute_square_root(S) @ T.matrix) / 2 - cp.trace(T.matrix)
        if is_standardised(self.penalty):
            variances, c = get_variances(data), 1.0
            residuals = compute_square_root(S) @ T.matrix @ np.diag(np.sqrt(variances))
            loss = cp.sum_squares(residuals) / 2 - variances @ cp.diag(T.matrix)
        floors = [] if self.floor is None else [nonnegative(floor=self.floor)]
        constraints = [T.matrix >> floor * np.eye(T.size) for floor in floors]
        return Subproblem([T], c * loss, constraints=constraints, l1=c * T.l1)


@dataclass(frozen=True)
class Differential(Model):
    """The second group's precision matrix less the first's (Yuan, Xi, Chen and Deng, 2017).

        minimise  tr(D S_1 D S_2) / 2 - tr(D (S_1 - S_2)) + h(D)

    Only the difference `fit.matrices[0]` need be sparse: neither graph is estimated.
    """

    reads = Groups

    def subproblem(self, data: Groups) -> Subproblem:
        if len(data) != 2:
            raise ValueError(f"A differential network compares 2 groups, not {len(data)}.")
        S1, S2 = (group.covariance for group in data)
        D = SymmetricVariable((S1 + S2) / 2)
        quadratic = cp.sum_squares(compute_square_root(S1) @ D.matrix @ compute_square_root(S2).T)
        return Subproblem([D], quadratic / 2 - cp.sum(cp.multiply(S1 - S2, D.matrix)))


def get_variances(data: Statistics) -> Array:
    """Those of all the samples, so that every fold has the same loss."""
    return data.covariance.diagonal() if data.full_variances is None else data.full_variances


def compute_square_root(S: Array) -> Array:
    """R with R' R = S, and as many rows as S has rank."""
    deviations = np.sqrt(abs(S.diagonal()))
    deviations = np.where(deviations > 0, deviations, 1)  # a held-out column may be all zero
    eigenvalues, vectors = eigendecompose(S / np.outer(deviations, deviations))
    if eigenvalues[0] < -1e-6:
        raise ValueError("The covariance is indefinite, so a quadratic loss on it is not convex.")
    kept = eigenvalues > 1e-14 * eigenvalues[-1]
    return (vectors[:, kept] * np.sqrt(eigenvalues[kept])).T * deviations
