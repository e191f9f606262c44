"""ADMM, in Douglas-Rachford form with a native log-det block, for any program.

The state is z = (x, G x + h) and its dual y. Iterations run in epochs of growing length. Each
recomputes the equilibration and step sizes from the current iterate, so nothing depends on the
user's units.
"""

import math
from collections.abc import Callable

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.anderson import Anderson
from cvxgraph.resources import get_deadline
from cvxgraph.settings.solvers import ACTIVE_SET_NEWTON, ADMM
from cvxgraph.solvers.builtin.active_cones import can_linearize
from cvxgraph.solvers.builtin.active_set_newton import NewtonSchedule, solve_on_active_set
from cvxgraph.solvers.builtin.admm_steps import GraphProjection, ProximalStep
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.builtin.equality_elimination import EqualityElimination
from cvxgraph.solvers.builtin.factorizer import Factorizer
from cvxgraph.solvers.builtin.sparse_group_prox import SparseGroupProx
from cvxgraph.solvers.certificates import infeasibility
from cvxgraph.solvers.certificates.residuals import compute_error, find_pinned_variables
from cvxgraph.solvers.equilibration import Equilibration, make_positive, measure_drift
from cvxgraph.solvers.iteration_log import log_iteration
from cvxgraph.solvers.program import PrimalDualPoint, Program

Measure = Callable[[Program, PrimalDualPoint], float]


def solve_admm(
    program: Program,
    start: PrimalDualPoint,
    tol: float,
    budget: Budget,
    measure: Measure | None = None,
) -> tuple[PrimalDualPoint, bool]:
    """Iterate from `start`. Return the solution and whether its error is at most `tol`.

    `measure` replaces the certificate's error, for a program that is known to have an optimum.
    """
    epoch = AdmmEpoch(program, *_create_state(SparseGroupProx(program), start), None)
    length = ADMM.first_refinement_iters if measure else _choose_length(program, start, budget)
    initial, last_residual = epoch.scaling.diagonal, np.inf
    while not budget.exhausted:
        try:
            if epoch.run(length, tol, budget, measure):
                return epoch.to_primal_dual(), True
        except np.linalg.LinAlgError:  # the iterates are too badly scaled to continue
            break
        is_growing = infeasibility.has_diverged(epoch.get_diagonal(), epoch.scaling.diagonal)
        is_stalled, last_residual = epoch.residual > last_residual / 3, epoch.residual
        if measure is None and (is_growing or (is_stalled and length > 4 * ADMM.first_epoch_iters)):
            epoch.check_certificates()
        if program.has_composite and infeasibility.has_diverged(epoch.get_diagonal(), initial):
            break
        if program.has_composite and is_stalled and epoch.residual < tol * ADMM.rounding_factor:
            break  # rounding error dominates a gradient, as where the curvature is infinite
        if not measure_drift(epoch.get_diagonal(), np.ones(1)) < ADMM.max_iterate_size:
            break
        epoch = AdmmEpoch(program, epoch.z / epoch.unit, epoch.y * epoch.unit, epoch)
        length = min(2 * length, ADMM.max_epoch_iters)
    return epoch.to_primal_dual(), False


def _create_state(group_prox: SparseGroupProx, point: PrimalDualPoint) -> tuple[Array, Array]:
    program, y = group_prox.program, group_prox.transform(point)
    return np.r_[point.x, program.G @ point.x + program.h], np.r_[-(program.GT @ y), y]


def _choose_length(program: Program, start: PrimalDualPoint, budget: Budget) -> int:
    """That of the first epoch. An inexact solve with multipliers follows a similar problem's."""
    is_warm = start.y[: program.cones.size].any() and (
        budget.is_inexact or compute_error(program, start) < ADMM.max_warm_error
    )
    return ADMM.first_warm_iters if is_warm else ADMM.first_epoch_iters


def refine_point(
    program: Program, start: PrimalDualPoint, tol: float, measure: Measure
) -> PrimalDualPoint:
    """Iterate from a solution towards a feasible reference point for its error bound."""
    budget = Budget(ADMM.refinement_iters, get_deadline())
    return solve_admm(program, start, tol, budget, measure)[0]


class AdmmEpoch:
    """A run of Anderson-accelerated iterations with fixed equilibration and step sizes."""

    def __init__(self, program: Program, z: Array, y: Array, previous: AdmmEpoch | None) -> None:
        self.program, self.n = program, program.G.shape[1]
        self.iteration_count = 0
        self.factorizer: Factorizer = previous.factorizer if previous else Factorizer()
        self.residual: float = np.inf
        self.newton: NewtonSchedule = previous.newton if previous else NewtonSchedule(program)
        diagonal = make_positive(z[self.n :][program.diagonal_rows])
        self.scaling = Equilibration(program, diagonal)
        self.scaled = self.scaling.apply(program)
        self.unit = np.r_[1 / self.scaling.unit, self.scaling.row]
        self.z, self.y = self.origin = z * self.unit, y / self.unit
        self.base_rho: float = self._estimate_penalty_parameter(previous)
        self.cone_factors: Array = self._estimate_cone_factors(previous)
        self.group_prox = SparseGroupProx(self.scaled)
        self.elimination = EqualityElimination(self.group_prox.remainder)
        is_settled = previous is not None and previous.residual < ADMM.settled_residual
        self.rho = compute_penalty_parameters(
            self.elimination,
            self.origin,
            ADMM.rho_factor * self.base_rho,
            self.cone_factors,
            ADMM.settled_spread if is_settled else ADMM.spread,
        )

    def _compute_changes(self, previous: AdmmEpoch) -> tuple[Array, Array]:
        """The changes of z and y over the previous epoch."""
        scale = self.unit / previous.unit
        return self.z - previous.origin[0] * scale, self.y - previous.origin[1] / scale

    def _estimate_penalty_parameter(self, previous: AdmmEpoch | None) -> float:
        """The secant estimate |dy| / |dz| on the log-det blocks, smoothed over epochs."""
        program, n = self.program, self.n
        if previous is None:
            inverse = self.y[n:][program.diagonal_rows]
            return float(inverse.mean()) if inverse.any() else 1.0
        rows = slice(n + program.smooth_rows.stop if program.blocks else 0, None)
        dz, dy = (np.linalg.norm(change[rows]) for change in self._compute_changes(previous))
        ratio = (dy + 1e-14 * previous.base_rho) / (dz + 1e-14)
        return float(np.clip(np.sqrt(previous.base_rho * ratio), 1e-8, 1e12))

    def _estimate_cone_factors(self, previous: AdmmEpoch | None) -> Array:
        """A factor on rho for each block of cones, which changes if |dy| / |dz| is far from rho.

        Where many eigenvalues meet a bound, its dual converges slowly at the log dets' rho.
        """
        blocks = self.program.cones.blocks
        if previous is None or previous.iteration_count <= ADMM.first_epoch_iters:  # a transient
            return np.ones(len(blocks))
        (dz, dy), root = self._compute_changes(previous), np.sqrt(previous.rho)
        dz, dy = (dz * root)[self.n :], (dy / root)[self.n :]
        ratios = np.array(
            [np.linalg.norm(dy[r]) / (np.linalg.norm(dz[r]) + 1e-150) for r in blocks]
        )
        ratios[(ratios < ADMM.max_imbalance) & (ratios * ADMM.max_imbalance > 1)] = 1
        return (previous.cone_factors * np.sqrt(ratios.clip(1e-2, 1e2))).clip(1, ADMM.rho_range)

    def run(self, length: int, tol: float, budget: Budget, measure: Measure | None) -> bool:
        """Run at most `length` iterations. Return whether the error is at most `tol`."""
        elimination = self.elimination
        (z, y), rho = elimination.reduce(self.z, self.y), self.rho[elimination.kept]
        root, thresholds = np.sqrt(rho), self.group_prox.compute_thresholds(self.rho[self.n :])
        prox = ProximalStep(elimination, thresholds, rho, z)
        project = GraphProjection(elimination.reduced, rho, self.factorizer)
        accelerator = Anderson(
            len(rho),
            ADMM.anderson_memory,
            np.float32 if len(rho) > ADMM.single_precision_size else float,
        )
        # The iteration is on u, whose 2-norm is the norm of v in the metric rho.
        u, fallback, inverse = root * z - y / root, None, 1 / root
        self.residual, accepted = 0.0, None
        factor = ADMM.inexact_residual_factor if budget.is_inexact else ADMM.first_check_factor
        target_residual = 3 * tol if measure else factor * tol
        # The last row sets the residual's unit, but a composite function's are in the user's units.
        is_composite = self.program.has_composite
        unit = math.sqrt(ADMM.rho_factor * self.base_rho) if is_composite else root[-1]
        while self.iteration_count < length and budget.spend():
            self.iteration_count += 1
            z = prox(v := u * inverse, ADMM.linearization_error * self.residual)
            change = project(z + z - v) - z
            change *= root
            residual = math.sqrt(change @ change) / unit
            log_iteration("ADMM", residual)
            if fallback is not None and not residual <= self.residual:
                u, fallback = fallback, None
                accelerator.reset()
                continue
            if not residual < ADMM.max_iterate_size**0.2:
                break
            accepted, self.residual = (z, v), residual
            if residual <= target_residual:
                self.z, self.y = elimination.restore(z, rho * (z - v))
                if budget.is_inexact:
                    return True
                error = (measure or compute_error)(self.program, self.to_primal_dual())
                if error <= tol or (measure and residual < tol / 3):  # or only rounding is left
                    return True
                target_residual = residual * max(0.5 * tol / error, 0.01)
                target_residual = max(target_residual, tol / 3 if measure else 0)
            change *= ADMM.relaxation
            if not measure and self.newton.advance(residual, tol):
                self.z, self.y = elimination.restore(z, rho * (z - v))
                if proposal := self._propose_newton_step(tol, budget):
                    z, y = elimination.reduce(*proposal)
                    u, fallback, length = root * z - y / root, u + change, length + 1
                    accelerator.reset()
                    prox.clear_caches()
                    continue
            u = accelerator.extrapolate(image := u + change, change)
            fallback = image if accelerator.count else None
        if accepted:
            self.z, self.y = elimination.restore(accepted[0], rho * np.subtract(*accepted))
        return False

    def _propose_newton_step(self, tol: float, budget: Budget) -> tuple[Array, Array] | None:
        """The state z, y after Newton's method on the current active set, if that applies."""
        point, cones = self._get_scaled_point(), self.program.cones
        if not (cones.size and can_linearize(cones, point.y)):
            return None
        slack, tol = self.z[self.n :][: cones.size], ACTIVE_SET_NEWTON.tol_factor * tol
        found = solve_on_active_set(self.scaled, point, slack, max(tol, 1e-14), budget)
        return _create_state(self.group_prox, found) if found else None

    def get_diagonal(self) -> Array:
        """The magnitudes of the diagonals of the M_b, in the program's units."""
        return make_positive((self.z / self.unit)[self.n :][self.program.diagonal_rows])

    def to_primal_dual(self) -> PrimalDualPoint:
        return self.scaling.undo(self.program, self._get_scaled_point())

    def _get_scaled_point(self) -> PrimalDualPoint:
        """A variable that a cone fixes at zero is exactly 0."""
        slack = self.z[self.n :][: self.program.cones.size]
        x = np.where(find_pinned_variables(self.scaled, slack), 0, self.z[: self.n])
        y = self.group_prox.undo(*(part[self.n :] for part in (self.z, self.y, self.rho)))
        return PrimalDualPoint(x, y)

    def check_certificates(self) -> None:
        """Raise if this epoch's iterates or their change certify infeasibility or unboundedness."""
        for ray in self.y - self.origin[1], self.y:
            infeasibility.check_dual_ray(self.scaled, ray[self.n :])
        for ray in self.z - self.origin[0], self.z:
            infeasibility.check_primal_ray(self.scaled, ray[: self.n])


def compute_penalty_parameters(
    elimination: EqualityElimination,
    state: tuple[Array, Array],
    base_rho: float,
    cone_factors: Array,
    spread: tuple[float, float],
) -> Array:
    """The penalty parameter rho for each row of z, as a multiple of that of the log-det blocks."""
    program, f, (z, y) = elimination.program, elimination.program.f, state
    cones, n = program.cones, program.G.shape[1]
    rho = np.full(len(z), base_rho)
    variable_rho, row = rho[:n], rho[n:]
    # Active rows act as equalities and need a large rho; on inactive rows it slows convergence.
    variable_rho *= np.where(f.is_active(z[:n]), *spread)
    row[cones.rows["nonneg"]] *= np.where(z[n:][cones.rows["nonneg"]] == 0, 3, 1 / 3)
    row[cones.rows["zero"]] *= ADMM.rho_range
    row[cones.rows["psd"]] *= 3
    heads = cones.heads
    ratio = abs(y[n:][heads]) / (abs(z[n:][heads]) + 1e-300)
    row[cones.headed_rows] = np.repeat(ratio.clip(base_rho, 3 * base_rho), cones.headed_sizes)
    for rows, factor in zip(cones.blocks, cone_factors, strict=True):
        row[rows] *= factor
    row[program.smooth_rows] = np.where(program.in_operator, base_rho, 1)
    # A composite function's rows are variables or their sums, in the user's units.
    copies = cones.size + np.flatnonzero(~program.is_quadratic)
    squared_norms = program.G_squared @ np.ones(n)
    row[copies] /= squared_norms[copies]
    free = (f.left == f.right) & (f.lower == -np.inf) & (f.upper == np.inf)
    variable_rho[free] = np.maximum(base_rho / ADMM.rho_range, f.curvature[free])
    # A tie fixes a difference of two variables, but not their sum.
    linked, is_tied = elimination.find_ties(z)
    variable_rho[linked] = base_rho * np.select(
        [z[linked] == 0, is_tied], [spread[0], 1], spread[1]
    )
    # If t has only a cost, and the same rho in its row, then projection onto f(u) <= t is the
    # proximal operator of that cost of f(u). If t is a constant, a large rho keeps it so.
    singletons = np.flatnonzero(free & (np.diff(program.G.indptr) == 1))
    singleton_rows = program.G.indices[program.G.indptr[singletons]]
    is_head = np.isin(singleton_rows, heads, kind="table")
    row[singleton_rows[is_head]] = variable_rho[singletons[is_head]]
    row[heads[squared_norms[heads] == 0]] = ADMM.rho_range * base_rho
    return rho
