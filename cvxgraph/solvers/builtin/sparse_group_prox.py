"""The sparse group lasso proximal operator: l1 terms moved onto the rows of a norm's cone.

Soft-thresholding followed by projection is the exact proximal step for the sum, if the norm
increases with each absolute value. Separate l1 and group-norm steps need hundreds of iterations for
near-zero groups.
"""

from dataclasses import replace

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.solvers.certificates.residuals import find_singleton_rows
from cvxgraph.solvers.program import PrimalDualPoint, Program


class SparseGroupProx:
    """`f` is the separable term that remains. Row `rows[k]` has the l1 weight `costs[k]`."""

    def __init__(self, program: Program) -> None:
        G, f, cones = program.G, program.f, program.cones
        self.program, self.f, self.rows = program, f, np.empty(0, int)
        if not len(cones.heads):
            return
        body = np.zeros(len(program.h), bool)
        body[: cones.size] = cones.mark_rows(lambda operator: operator.shrinks_entries)
        body[cones.rows["soc"]], body[cones.heads] = True, False
        body &= find_singleton_rows(program)
        columns = np.repeat(np.arange(G.shape[1]), np.diff(G.indptr))
        entries = np.flatnonzero(body[G.indices] & (f.left < f.right)[columns])
        self.rows, self.columns, gains = G.indices[entries], columns[entries], G.data[entries]
        counts, self.middle = (
            np.bincount(self.columns, minlength=G.shape[1]),
            (f.left + f.right) / 2,
        )
        self.row_fractions = 1 / (gains * counts[self.columns])
        self.costs = (f.right - self.middle)[self.columns] * abs(self.row_fractions)
        left, right = (np.where(counts, self.middle, slope) for slope in (f.left, f.right))
        self.f = replace(f, left=left, right=right)

    @property
    def remainder(self) -> Program:
        """The program without the l1 terms that were moved."""
        return self.program.replace_costs(self.f, self.program.h, self.program.weights)

    def compute_thresholds(self, rho: Array) -> Array | None:
        """Each row's l1 weight divided by its rho, or None if there are no such weights."""
        if not len(self.rows):
            return None
        return np.bincount(self.rows, self.costs, len(rho)) / rho

    def transform(self, solution: PrimalDualPoint) -> Array:
        """The row duals, with the l1 subgradients included."""
        y = solution.y.copy()
        if len(self.rows):
            negative_gradient = self.program.GT @ y - self.middle - self.f.curvature * solution.x
            y[self.rows] -= (negative_gradient[self.columns] * self.row_fractions).clip(
                -self.costs, self.costs
            )
        return y

    def undo(self, rows: Array, y: Array, rho: Array) -> Array:
        """The row duals, with the l1 subgradients removed."""
        v = rows - y / rho
        return y + rho * (v - soft_threshold(v, self.compute_thresholds(rho)))


def soft_threshold(v: Array, thresholds: Array | None) -> Array:
    return v if thresholds is None else v - np.minimum(np.maximum(v, -thresholds), thresholds)
