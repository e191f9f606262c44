"""Block coordinate descent, for programs where each variable is one l1-penalised matrix entry.

The dual maximises log det W with each entry of W in an interval. It is solved one column at a time
(Banerjee, El Ghaoui and d'Aspremont, 2008). The usual start, W = S, is unavailable, since the
program has S only on its sparsity pattern. So W starts inside the intervals, with a diagonal shift
that makes it positive definite, and each cycle over the columns reduces that shift.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import DenseFactor
from cvxgraph.settings.solvers import COORDINATE_DESCENT
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.builtin.newton import compute_kkt_error
from cvxgraph.solvers.iteration_log import log_iteration
from cvxgraph.solvers.program import EvaluatedPoint, Program


def is_applicable(program: Program) -> bool:
    if program.smooth_rows.stop or not program.entrywise or program.h.any():
        return False
    f, diagonal = program.f, program.on_diagonal
    at_zero = ((f.lower == 0) | (f.lower == -np.inf)) & ((f.upper == 0) | (f.upper == np.inf))
    return bool(
        at_zero.all()
        and program.G.nnz == len(diagonal)
        and not f.curvature.any()
        and (program.G.data > 0).all()
        and np.count_nonzero(diagonal & (f.right > 0) & (f.upper > 0)) == program.size
    )


def is_preferred(program: Program) -> bool:
    """Newton is faster only if the matrices are diagonal or their factors very sparse."""
    return any(
        not p.plan or p.plan.cost > COORDINATE_DESCENT.max_newton_cost_ratio * p.order**2.25
        for p in program.patterns
        if not p.is_diagonal
    )


def solve_coordinate_descent(start: EvaluatedPoint, tol: float, budget: Budget) -> EvaluatedPoint:
    """A point that is optimal to `tol`, or else the one with the lowest objective found."""
    if (error := compute_kkt_error(start)) <= tol or budget.exhausted:
        return start
    program, best, target_change = start.program, start, tol
    duals = [DualBlock(start, k, error) for k in range(len(program.blocks))]
    while True:
        reached = [
            dual.ascend(max(target_change, COORDINATE_DESCENT.min_column_change), budget)
            for dual in duals
        ]
        x = np.empty_like(start.x)
        for dual in duals:
            x[dual.variables] = dual.recover_primal()
        point = EvaluatedPoint(program, program.f.clip(np.nan_to_num(x, posinf=0, neginf=0)))
        error = compute_kkt_error(point) if np.isfinite(point.value) else np.inf
        # Near the optimum, objective values differ only by rounding error.
        if point.value < best.value + 1e-11 * program.size * min(program.weights):
            best = point
            if error <= tol:
                return point
        if not all(reached) or target_change <= COORDINATE_DESCENT.min_column_change:
            return best
        target_change = min(target_change, max(dual.remaining_change for dual in duals)) * np.clip(
            tol / error / 2, 0.03, 0.3
        )


class DualBlock:
    """The dual matrix W of one log det, scaled to have a unit diagonal at the optimum."""

    def __init__(self, point: EvaluatedPoint, k: int, error: float) -> None:
        """Start from block k of `point`, whose KKT error is `error`."""
        program, factor = point.program, point.factors[k]
        weight, pattern, rows = program.blocks[k]
        entry = program.G.indices - rows.start
        self.variables = np.flatnonzero((entry >= 0) & (entry < pattern.size))
        entry, f = entry[self.variables], program.f[self.variables]
        i, j, gain = pattern.rows[entry], pattern.cols[entry], program.G.data[self.variables]
        self.off = np.flatnonzero(i != j)

        # At the optimum, `slope_scale` times an entry of W is a subgradient of f.
        slope_scale, root = weight * gain * pattern.scale[entry], np.empty(pattern.order)
        root[i[i == j]] = np.sqrt((f.right / slope_scale)[i == j])
        slope_scale *= root[i] * root[j]
        high = np.where(f.upper > 0, f.right / slope_scale, np.inf)
        low = np.where(i == j, high, np.where(f.lower < 0, f.left / slope_scale, -np.inf))
        self.unit = pattern.scale[entry] / (gain * root[i] * root[j])  # x per unit entry of M

        nodes = _sort_nodes(i, j, low, high)
        ranks, root = np.argsort(nodes), root[nodes]
        i, j = ranks[i], ranks[j]
        self.rows = i
        self.W = factor.sparse.inverse() if factor.sparse else factor.inverse
        for axis in 0, 1:  # in turn, so that only two copies exist at a time
            self.W = self.W.take(nodes, axis)
        self.W *= 1 / root
        self.W *= 1 / root[:, None]

        # Each off-diagonal variable is listed in two columns. `listed` indexes those copies.
        copies, i, j = np.zeros(self.W.shape, np.int32), i[self.off], j[self.off]
        copies[i, j], copies[j, i] = np.arange(1, 2 * len(i) + 1).reshape(2, -1)
        self.flat = flat = np.flatnonzero(copies != 0)
        self.order, self.column = copies.take(flat) - 1, flat // pattern.order
        starts = self.column.searchsorted(np.arange(pattern.order + 1))
        neighbours = (flat - self.column * pattern.order).astype(np.uint32)
        listed = np.concatenate([self.off, self.off])[self.order]
        self.graph = starts, neighbours, low[listed], high[listed]
        self._project_onto_box()
        self.variances = 1 / (factor.vector[pattern.diagonal[nodes]] * root**2)
        self.beta = -(point.x[self.variables] / self.unit)[listed] * self.variances[self.column]
        self.change = self.remaining_change = min(error, 1.0)
        self.cycle_count = 0

    def _project_onto_box(self) -> None:
        """Clip W to its intervals, and shift its diagonal to keep it positive definite."""
        from cvxgraph.numerics.lanczos_kernels import tridiagonalize

        W, (starts, neighbours, low, high) = self.W, self.graph
        before = W.take(self.flat)
        W.ravel()[self.flat] = inside = np.minimum(np.maximum(before, low), high)
        change = tridiagonalize(starts, neighbours, inside - before, 1 - W.diagonal())
        np.fill_diagonal(W, 1 - 1.3 * min(np.linalg.eigvalsh(change)[0], 0))

    def ascend(self, target_change: float, budget: Budget) -> bool:
        """Cycle over the columns. Return whether the remaining change is within `target_change`."""
        while self.cycle_count < COORDINATE_DESCENT.max_cycles and budget.spend():
            previous_change = self.change
            if not self._run_cycle(budget):
                return False
            # At a linear rate, the remaining changes are a geometric series.
            rate = np.clip(self.change / previous_change, 0.1, 0.7) if previous_change else 0.5
            self.remaining_change = self.change * rate / (1 - rate)
            if self.remaining_change <= target_change and (self.W.diagonal() == 1).all():
                return True
            is_rising = self.cycle_count > 2 and self.change > previous_change
            if is_rising and self.change < 1e3 * COORDINATE_DESCENT.min_column_change:
                return False  # rounding error dominates
        return False

    def _run_cycle(self, budget: Budget) -> bool:
        """Update every column. Return False at the deadline, or if W is nearly singular."""
        order, update = len(self.W), self._create_update()
        step = int(COORDINATE_DESCENT.work_per_chunk / (len(self.beta) + order)) + 1
        accuracy = 0.01 * min(0.1, self.change, self.variances.min())
        accuracy = max(accuracy, COORDINATE_DESCENT.min_column_change / 30)
        self.change, self.cycle_count = 0.0, self.cycle_count + 1
        for first in range(0, order, step):
            change = update(first, min(first + step, order), accuracy)
            self.change = max(self.change, change)
            if change == np.inf or budget.expired:
                return False
        log_iteration("coordinate descent", self.change)
        return bool(self.variances.min() >= 1e-12)

    def _create_update(self) -> Callable[[int, int, float], float]:
        """One cycle's update of a range of columns: by lassos or, if M is dense, by their duals."""
        from cvxgraph.numerics.dense_column_kernels import update_dense_columns
        from cvxgraph.numerics.lasso_kernels import update_columns

        W, beta, variances, settings = self.W, self.beta, self.variances, COORDINATE_DESCENT
        is_dense = np.count_nonzero(beta) > settings.min_dual_density * W.size
        is_dense &= (
            len(W) >= settings.min_dual_order and variances.min() > settings.min_dual_variance
        )
        if not (is_dense and np.isfinite((factor := DenseFactor(W)).log_det)):
            return lambda i, j, tol: update_columns(W, i, j, self.graph, beta, variances, tol)
        M, bounds, betas = factor.inverse(), *self._dense_arrays

        def update(first: int, stop: int, tol: float) -> float:
            change = update_dense_columns(W, M, first, stop, bounds, betas, variances, tol)
            own = slice(*self.graph[0][[first, stop]])
            beta[own] = betas.take(self.flat[own])
            return change

        return update

    @cached_property
    def _dense_arrays(self) -> tuple[Array, Array]:
        """The lower and upper bounds of every entry of W, and space for every beta."""
        bounds = np.full((2, self.W.size), [[-np.inf], [np.inf]])
        bounds[:, self.flat] = self.graph[2:]
        return bounds.reshape(2, *self.W.shape), np.zeros(self.W.shape)

    def recover_primal(self) -> Array:
        """Recover x. Each entry of M averages two columns, and is 0 unless their signs agree."""
        both = np.empty(len(self.beta))
        both[self.order] = -self.beta / self.variances[self.column]
        one, other = both.reshape(2, -1)
        entries = 1 / self.variances[self.rows]
        entries[self.off] = np.where(one * other > 0, (one + other) / 2, 0)
        return entries * self.unit


def _sort_nodes(i: Array, j: Array, low: Array, high: Array) -> Array:
    """An order that the data define, so that an inexact solution ignores the columns' order."""
    sizes = np.minimum(np.minimum(abs(low), abs(high)), 1) ** 2 * (i != j)
    return np.argsort(np.bincount(i, sizes) + np.bincount(j, sizes), kind="stable")
