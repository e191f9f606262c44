"""The augmented Lagrangian method, which extends projected Newton to a few linear constraints.

Each constraint row becomes a quadratic penalty, shifted by its multiplier. An inequality gets a
slack s >= 0. A large penalty does not slow Newton, whose preconditioner includes these rows.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.errors import NoOptimumError
from cvxgraph.settings.solvers import AUGMENTED_LAGRANGIAN
from cvxgraph.solvers.builtin import newton
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.certificates.residuals import certify
from cvxgraph.solvers.cones import NO_CONES
from cvxgraph.solvers.equilibration import Equilibration
from cvxgraph.solvers.iteration_log import log_iteration
from cvxgraph.solvers.program import EvaluatedPoint, PrimalDualPoint, Program, Separable


def is_applicable(program: Program) -> bool:
    """Whether the only cones are a few linear rows, and every variable has curvature."""
    cones, f = program.cones, program.f
    order = program.order if program.blocks or program.has_composite else 0
    if not 0 < cones.size == cones.zero + cones.nonneg <= 3 * order:
        return False
    smooth = program.GT_squared @ (np.arange(len(program.h)) >= cones.size)
    return bool((smooth + f.curvature > 0).all())


def is_preferred(program: Program) -> bool:
    """ADMM finds an active set faster, unless its matrices are large or a smooth term slows it."""
    f = program.f
    is_smooth = ((f.left == f.right) & (f.lower == -np.inf) & (f.upper == np.inf)).all()
    is_large = max(program.orders, default=0) >= AUGMENTED_LAGRANGIAN.min_order
    return bool(is_smooth or is_large or program.has_composite) and is_applicable(program)


def solve_augmented_lagrangian(
    point: EvaluatedPoint, y: Array, tol: float, budget: Budget
) -> tuple[PrimalDualPoint, bool]:
    """Iterate from `point`, in the domain, and cone duals `y`. Also return whether certified."""
    program, solution = point.program, point.to_primal_dual()
    count, n = program.cones.size, len(point.x)
    solution.y[:count] = y
    error = certify(program, solution).error
    # From a warm start, a large penalty saves updates of the multipliers.
    factor = np.clip(1 / (error + 1e-300), 1, AUGMENTED_LAGRANGIAN.max_warm_start_factor)
    penalty = float(AUGMENTED_LAGRANGIAN.initial_penalty * factor)
    best, best_error, max_penalty = solution, error, AUGMENTED_LAGRANGIAN.max_penalty
    # An unbounded subproblem proves nothing while the constraints are violated.
    with suppress(NoOptimumError):
        for _ in range(AUGMENTED_LAGRANGIAN.max_outer_iters):
            # The residual understates a long row's error, and an extra iteration is cheap.
            if error <= tol / 10:
                break
            row = Equilibration(program, point.diagonal).row[:count]
            gains = row * np.sqrt(penalty * max(program.weights, default=1.0))
            penalized = _build_penalized_program(program, gains, solution.y[:count])
            start = EvaluatedPoint(penalized, np.r_[point.x, np.zeros(program.cones.nonneg)])
            inner_tol = max(0.02 * min(error, 1) ** 1.5, tol / 20)
            inner_point, status = newton.solve_newton(start, inner_tol, budget)
            point, previous_error = EvaluatedPoint(program, inner_point.x[:n]), error
            solution = PrimalDualPoint(point.x, np.r_[gains * inner_point.dual[:count], point.dual])
            error = certify(program, solution).error
            log_iteration("augmented Lagrangian", error, 0)
            if error < best_error or best_error > tol:
                best, best_error = solution, error
            is_slow = error > 0.5 * previous_error
            if status in (newton.NewtonStatus.STALLED, newton.NewtonStatus.LIMIT):
                break
            if is_slow and best_error <= tol:
                break
            if status is newton.NewtonStatus.ROUNDING:  # the penalty amplifies rounding error
                max_penalty = penalty / 10
            elif is_slow and penalty == max_penalty:
                break
            penalty = min(penalty * (10 if error > 0.02 * previous_error else 3), max_penalty)
    return best, best_error <= tol


def _build_penalized_program(program: Program, gains: Array, y: Array) -> Program:
    """Replace each cone row r by the quadratic penalty (gain * r - y / gain - slack)^2 / 2."""
    count, slacks = program.cones.size, program.cones.nonneg
    scales = np.r_[gains, np.ones(len(program.h) - count)]
    G, h = program.G.copy(), scales * program.h
    G.data *= scales[G.indices]
    h[:count] -= y / gains
    if slacks:
        G = sp.hstack([G, -sp.eye_array(len(h), slacks, k=-program.cones.zero, format="csc")])
    slack_fields = zip(vars(program.f).values(), (0, 0, 0, 0, np.inf), strict=True)
    f = Separable(*(np.r_[values, np.full(slacks, value)] for values, value in slack_fields))
    return replace(
        program, f=f, G=G, h=h, cones=NO_CONES, smooth_count=count + program.smooth_count
    )
