"""Three presolve reductions from cone rows to a separable function, each with its postsolve.

Canonicalisation may express a square, an absolute value or a bound with auxiliary variables and
rows.
"""

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.errors import InfeasibleError, NoOptimumError
from cvxgraph.solvers.canonicalization.compiler import ConeData


class Rows:
    """The compiled rows G x + b, with the occurrence counts that the reductions need."""

    def __init__(self, data: ConeData) -> None:
        self.G = sp.csr_array(-data.A)
        self.G.eliminate_zeros()
        self.zero, self.linear = data.cones.zero, data.cones.zero + data.cones.nonneg
        self.length = np.diff(self.G.indptr)
        # Inflate the count of a variable in a log det, operator or l1 term, to prevent elimination.
        read = np.diff(data.logs.G.indptr) + np.diff(data.smooth.G.indptr) + data.l1_weights > 0
        self.uses = np.bincount(self.G.indices, minlength=len(data.c)) + 3 * read
        self.P = sp.csr_array((len(data.c),) * 2 if data.P is None else data.P, copy=True)
        self.P.eliminate_zeros()
        diagonal = self.P.diagonal()
        self.curvature = diagonal + data.curvature
        self.quadratic_uses = np.diff(self.P.indptr) + ((diagonal == 0) & (self.curvature > 0))


class Squares:
    """Variables u = Z x + z0 that occur only in one equality and one square."""

    def __init__(self, rows: Rows) -> None:
        equalities = rows.G[: rows.zero].tocoo()
        curvature = rows.curvature
        isolated = (rows.uses == 1) & (rows.quadratic_uses == 1) & (curvature > 0)
        found = np.flatnonzero(isolated[equalities.col])
        found = found[np.unique(equalities.row[found], return_index=True)[1]]
        self.rows, self.columns = equalities.row[found], equalities.col[found]
        self.pivot, self.curvature = equalities.data[found], curvature[self.columns]
        self.G = rows.G[self.rows]

    def restore(self, data: ConeData, x: Array, y: Array) -> None:
        x[self.columns] = -(self.G @ x + data.b[self.rows]) / self.pivot
        y[self.rows] = (data.c[self.columns] + self.curvature * x[self.columns]) / self.pivot


class PiecewiseLinearTerms:
    """Epigraph variables that occur only in t >= a x and t >= a' x: c t is piecewise linear."""

    def __init__(self, rows: Rows, b: Array) -> None:
        G, size = rows.G, len(rows.uses)
        short = np.arange(rows.zero, rows.linear)
        length = rows.length[rows.zero : rows.linear]
        short = short[(length >= 1) & (length <= 2) & (b[rows.zero : rows.linear] == 0)]
        first, last = G.indptr[short], G.indptr[short + 1] - 1
        positive = np.r_[first[G.data[first] > 0], last[(G.data[last] > 0) & (last > first)]]
        lower_bound_counts = np.bincount(G.indices[positive], minlength=size)
        candidate = (lower_bound_counts == 2) & (rows.uses == 2) & (rows.quadratic_uses == 0)

        own = np.where(candidate[G.indices[first]], first, last)
        other = first + last - own
        valid = candidate[G.indices[own]] & ((own == other) | ~candidate[G.indices[other]])
        short, own, other = short[valid], own[valid], other[valid]
        column = G.indices[own]
        partner = np.where(own == other, -1, G.indices[other])
        slope = np.where(own == other, 0, -G.data[other] / G.data[own])

        order = np.argsort(column, kind="stable")
        pair_starts = np.flatnonzero(np.diff(column[order]) == 0)
        one, two = order[pair_starts], order[pair_starts + 1]
        same = (partner[one] == partner[two]) | (np.minimum(partner[one], partner[two]) < 0)
        one, two = one[same], two[same]
        low, high = np.where(slope[one] <= slope[two], (one, two), (two, one))
        self.columns = column[low]
        self.partner = np.maximum(partner[low], partner[high]).clip(0)  # no partner: slopes are 0
        self.low, self.high = slope[low], slope[high]
        self.rows = short[low], short[high]
        self.pivots = G.data[own[low]], G.data[own[high]]

    def compute_slopes(self, c: Array) -> tuple[Array, Array]:
        """The linear cost of each variable to the left and to the right of zero."""
        cost = c[self.columns]
        if (cost < 0).any():
            raise NoOptimumError(
                "The problem is unbounded: an epigraph variable has negative cost."
            )
        return (
            c + np.bincount(self.partner, cost * self.low, len(c)),
            c + np.bincount(self.partner, cost * self.high, len(c)),
        )

    def restore(self, c: Array, fraction: Array, x: Array, y: Array) -> None:
        """`fraction` locates each subgradient between the left slope (0) and the right (1)."""
        value, cost, fraction = x[self.partner], c[self.columns], fraction[self.partner]
        x[self.columns] = np.maximum(self.low * value, self.high * value)
        y[self.rows[0]] = cost * (1 - fraction) / self.pivots[0]
        y[self.rows[1]] = cost * fraction / self.pivots[1]


class Bounds:
    """Equalities and inequalities on a single variable, or on none."""

    def __init__(self, rows: Rows, b: Array, available: Array, rounding: float) -> None:
        self.rows = np.flatnonzero((available & (rows.length <= 1))[: rows.linear])
        empty = self.rows[rows.length[self.rows] == 0]
        single = self.rows[rows.length[self.rows] == 1]
        entry = rows.G.indptr[single]
        column, pivot = rows.G.indices[entry], rows.G.data[entry]
        limit, equality = -b[single] / pivot, single < rows.zero
        self.lower, self.upper = np.full((2, len(rows.uses)), [[-np.inf], [np.inf]])
        self.tightest = []
        for bound, tighten, side in (
            (self.lower, np.maximum, equality | (pivot > 0)),
            (self.upper, np.minimum, equality | (pivot < 0)),
        ):
            tighten.at(bound, column[side], limit[side])
            tightest_row = np.full(len(bound), -1)
            tight = np.flatnonzero(side & (limit == bound[column]))
            tightest_row[column[tight]] = tight
            tightest_row = tightest_row[tightest_row >= 0]
            self.tightest.append((single[tightest_row], column[tightest_row], pivot[tightest_row]))
        tolerance = np.zeros(len(rows.uses))
        np.maximum.at(tolerance, column, rounding / abs(pivot))
        crossed = self.lower - self.upper > 1e-12 * abs(self.upper) + tolerance
        if (
            crossed.any()
            or (np.where(empty < rows.zero, abs(b[empty]), -b[empty]) > rounding).any()
        ):
            raise InfeasibleError("The constraints are infeasible: two of them contradict.")
        # Bounds that cross only by rounding error are both set to the point nearest zero.
        crossing = np.flatnonzero(self.lower > self.upper)
        self.lower[crossing] = self.upper[crossing] = np.clip(
            0, self.upper[crossing], self.lower[crossing]
        )

    def restore(self, multipliers: Array, y: Array) -> None:
        """`multipliers` is the part of each variable's gradient that its bounds must balance."""
        for (rows, columns, pivot), part in zip(
            self.tightest, (np.maximum, np.minimum), strict=True
        ):
            y[rows] += part(multipliers[columns], 0) / pivot
