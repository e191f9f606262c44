"""Newton's method on the active set of an ADMM iterate.

ADMM identifies the active set early, and then gains digits at a linear rate. With that set fixed,
the program is smooth and has only equality constraints, with violation c and Jacobian E. Each step
is one of stabilised sequential quadratic programming (Wright, 1998), which allows dependent rows:

    (H + gain^2 E'E) dx = -gradient - gain^2 E'c,    dy = -gain^2 (c + E dx).

The result is only a proposal. The next ADMM iteration tests it, and corrects the active set.
"""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import MACHINE_EPSILON
from cvxgraph.numerics.woodbury import LinearMap
from cvxgraph.settings.solvers import ACTIVE_SET_NEWTON as SETTINGS
from cvxgraph.solvers.builtin.active_cones import ActiveCones
from cvxgraph.solvers.builtin.box_qp import run_conjugate_gradients
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.builtin.factorizer import Factorizer
from cvxgraph.solvers.builtin.hessian import Hessian, compute_log_det_diagonal
from cvxgraph.solvers.builtin.triplets import Triplets
from cvxgraph.solvers.certificates.residuals import find_singleton_rows
from cvxgraph.solvers.cones import NO_CONES
from cvxgraph.solvers.iteration_log import log_iteration
from cvxgraph.solvers.program import EvaluatedPoint, PrimalDualPoint, Program


class NewtonSchedule:
    """Decides at which ADMM iterations to try `solve_on_active_set`."""

    def __init__(self, program: Program) -> None:
        # Overlapping norms fill in Newton's factorisation, but not that of ADMM.
        overlap = max(1.0, sum(program.cones.soc) / max(program.G.shape[1], 1))
        self.min_iters = SETTINGS.min_remaining_iters * overlap**2
        self.max_residual = SETTINGS.max_residual
        self.iteration_count, self.attempted_residual = 0, 0.0

    def advance(self, residual: float, tol: float) -> bool:
        """Count one iteration. Return whether an attempt is due."""
        self.iteration_count += 1
        if self.attempted_residual:  # a success suggests a nearly correct active set
            self.min_iters *= 0.5 if residual < self.attempted_residual / 2 else 2
            self.attempted_residual = 0.0
        if not tol < residual < self.max_residual:
            return False
        # Extrapolate the linear rate at which the residual has fallen from about 1.
        if self.iteration_count * math.log(tol / residual, residual) < self.min_iters:
            return False
        self.max_residual, self.attempted_residual = SETTINGS.retry_factor * residual, residual
        return True


@np.errstate(all="ignore")  # steps can overflow on a wrong active set
def solve_on_active_set(
    program: Program, start: PrimalDualPoint, slack: Array, tol: float, budget: Budget
) -> PrimalDualPoint | None:
    """Improve `start`, for an equilibrated program. Return None if a step fails.

    `slack` is the projection on the cones that gave the multipliers of `start`.
    """
    size, is_singleton = len(slack), find_singleton_rows(program)
    rows = np.pad(slack, (0, len(program.h) - size))
    is_pinning = is_singleton & (rows == 0)
    pin_weights = program.GT_squared @ is_pinning
    is_fixed = program.f.is_active(start.x) | (pin_weights > 0)
    if is_fixed.all():
        return None
    # A small entry's sign is reliable only in the slack.
    mismatch = rows - program.G @ start.x
    weights = program.GT_squared @ is_singleton + 1e-300
    x = start.x + ~is_fixed * (program.GT @ (is_singleton * mismatch)) / weights
    problem = EqualityProblem(program, x, np.flatnonzero(~is_fixed), slack, start.y[:size].copy())
    if not problem.solve(tol, budget):
        return None
    x[~is_fixed], y = problem.point.x, np.r_[problem.y, problem.point.dual]
    # The multipliers of the rows that fix a variable take up its residual.
    residual = program.f.compute_min_subgradient(x, -(program.GT @ y))
    y += is_pinning * (program.G @ (residual / np.where(pin_weights, pin_weights, np.inf)))
    return PrimalDualPoint(x, y)


class EqualityProblem:
    """The program in its `free` variables, with the cone rows K x + k. It updates `point`, `y`."""

    def __init__(self, program: Program, x: Array, free: Array, slack: Array, y: Array) -> None:
        size, G, f = len(slack), program.G[:, free], program.f[free]
        h, x = program.h + program.G @ x - G @ x[free], x[free]
        self.K, self.k, self.y = G[:size].tocsr(), h[:size], y
        self.cones = ActiveCones(program.cones, slack, y, np.diff(self.K.indptr) > 0)
        self.bounds = f.compute_orthant_bounds(x * (f.left < f.right))
        slopes = np.where(x > 0, f.right, f.left)
        f = replace(f, left=slopes, right=slopes)
        self.program = replace(program, f=f, G=G[size:], h=h[size:], cones=NO_CONES)
        self.point = EvaluatedPoint(self.program, x)
        self.system: KktSystem | None = None
        self.factorizer = Factorizer()

    def solve(self, tol: float, budget: Budget) -> bool:
        """Iterate to `tol`, or until a variable leaves its orthant. Return False on failure."""
        previous_error = np.inf
        for _ in range(SETTINGS.max_steps):
            error = self._take_step(tol, budget) if np.isfinite(self.point.value) else np.inf
            if not error < previous_error:
                return False
            if error**2 < tol or (self.point.x.clip(*self.bounds) != self.point.x).any():
                break
            previous_error = error
        return bool(np.isfinite(self.point.value))

    def _take_step(self, tol: float, budget: Budget) -> float:
        """Return the error before the step, or infinity if conjugate gradients fail."""
        point, f, slack = self.point, self.program.f, self.K @ self.point.x + self.k
        if self.system is None or self.system.norms:
            self.system = KktSystem(self, slack)
        else:  # linear constraints keep their preconditioner
            self.system.hessian = self.system.create_hessian(point, compute_log_det_diagonal(point))
        if norms := self.system.norms:
            self.y[self.cones.norm_rows] = norms.duals
        system, violation = self.system, self.system.R @ slack
        gradient = f.right + f.curvature * point.x - point.negative_gradient - self.y @ self.K
        penalty_gradient = violation @ system.E
        step = -system.precondition(penalty_gradient)
        gradient += penalty_gradient + system(step)
        scaled = system.precondition(gradient)
        error = float(np.sqrt(abs(gradient @ scaled)))
        log_iteration("active-set Newton", error)
        target = max(min(SETTINGS.max_forcing_term, error) * error, tol)
        limits = target**2, SETTINGS.max_cg_iters, budget
        step, _, solved = run_conjugate_gradients(
            system, system.precondition, step, gradient, scaled, *limits
        )
        self.y -= (violation + system.E @ step) @ system.R
        if norms:
            change = self.K @ step
            self.y -= norms.curvature * change - (norms.radial @ change) @ norms.radial
        self.point = EvaluatedPoint(self.program, point.x + step)
        return error if solved else np.inf


class KktSystem:
    """Products with H + E'E, for E = R K. The rows R on the slack include the gain."""

    def __init__(self, problem: EqualityProblem, slack: Array) -> None:
        cones, K, program = problem.cones, problem.K, problem.program
        norms = cones.differentiate_norms(slack, problem.y) if len(cones.heads) else None
        R = sp.vstack([cones.linear, norms.jacobian], format="csr") if norms else cones.linear
        self.R, self.norms = SETTINGS.gain * R, norms
        self.E = self.rows = approximate_rows = self.R @ K
        self.weights = np.ones(R.shape[0])
        if norms:
            body = np.flatnonzero(norms.curvature)
            self.rows = sp.vstack([self.E, K[body], norms.radial @ K], format="csr")
            self.weights = np.r_[self.weights, norms.curvature[body], -np.ones(len(cones.heads))]
            approximate_rows = sp.vstack([self.E, norms.root @ K], format="csr")
        self.columns = self.rows.T
        # Only the preconditioner gives curvature to a variable in which the objective is linear.
        point, self.damping = problem.point, np.zeros(K.shape[1])
        diagonal = compute_log_det_diagonal(point)
        curvature = diagonal + program.f.curvature + point.smooth.curvature
        self.damping[curvature < MACHINE_EPSILON] = SETTINGS.auxiliary_curvature
        self.hessian = self.create_hessian(point, diagonal)
        entries, size = approximate_rows.tocoo(), K.shape[1]
        added = [Triplets(entries.row, entries.col, entries.data, size)] if entries.nnz else []
        self.precondition: LinearMap = self.hessian.build_preconditioner(
            np.ones(size, bool), added, problem.factorizer
        )

    def create_hessian(self, point: EvaluatedPoint, diagonal: Array) -> Hessian:
        """`diagonal` is the log dets' part of the Hessian's diagonal."""
        variables = np.arange(len(point.x))
        return Hessian(point, variables, diagonal, self.damping, eliminates_slacks=False)

    def __call__(self, v: Array) -> Array:
        return self.hessian(v) - self.damping * v + self.columns @ (self.weights * (self.rows @ v))
