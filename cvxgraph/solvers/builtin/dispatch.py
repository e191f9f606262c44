"""The built-in solver, "LOGDET": Newton or coordinate descent where they apply, otherwise ADMM."""

import numpy as np

from cvxgraph.limits import MAX_ENTRIES
from cvxgraph.resources import require_resources
from cvxgraph.settings.solvers import ADMM, NEWTON
from cvxgraph.solvers.builtin import augmented_lagrangian, coordinate_descent, newton
from cvxgraph.solvers.builtin.admm import solve_admm
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.builtin.coordinate_descent import solve_coordinate_descent
from cvxgraph.solvers.certificates.certificate import TOL
from cvxgraph.solvers.certificates.infeasibility import has_diverged
from cvxgraph.solvers.certificates.residuals import compute_error, prune_small_entries
from cvxgraph.solvers.equilibration import compute_cold_start, tighten_epigraphs
from cvxgraph.solvers.pattern import count_triangle_entries
from cvxgraph.solvers.program import EvaluatedPoint, PrimalDualPoint, Program
from cvxgraph.solvers.size import Size


def solve_builtin(
    program: Program, start: PrimalDualPoint, tol: float, budget: Budget
) -> tuple[PrimalDualPoint, bool]:
    """Solve from `start`, where NaN marks unknown entries. Also return whether it converged."""
    point = choose_starting_point(program, start)
    if not np.isfinite(point.smooth.value):  # no method can enter a smooth operator's domain
        return _attach_dual(point, start), False
    if newton.is_applicable(program):
        return _solve_without_cones(point, start, tol, budget)
    solution, certified = _attach_dual(point, start), False
    is_linear = augmented_lagrangian.is_applicable(program)
    if is_linear and needs_admm(program):
        with budget.limit(ADMM.max_linear_iters) as limited:
            solution, certified = _run_admm(program, solution, tol, limited)
        point = point if certified else choose_starting_point(program, solution)
    if is_linear and not (certified or budget.exhausted) and np.isfinite(point.value):
        found, certified = augmented_lagrangian.solve_augmented_lagrangian(
            point, solution.y[: program.cones.size], tol, budget
        )
        solution = found if certified or budget.exhausted else solution
    if not certified and not budget.exhausted:
        solution, certified = _run_admm(program, solution, tol, budget)
    return prune_small_entries(program, solution, tol) if certified else solution, certified


def needs_admm(program: Program) -> bool:
    """Whether `solve_builtin` starts with ADMM."""
    return not (newton.is_applicable(program) or augmented_lagrangian.is_preferred(program))


def describe_method(program: Program) -> str:
    """The method that `solve_builtin` starts with."""
    if not newton.is_applicable(program):
        return "ADMM" if needs_admm(program) else "augmented Lagrangian, with projected Newton-CG"
    if coordinate_descent.is_applicable(program) and coordinate_descent.is_preferred(program):
        return "block coordinate descent"
    return "projected Newton-CG"


def _solve_without_cones(
    point: EvaluatedPoint, start: PrimalDualPoint, tol: float, budget: Budget
) -> tuple[PrimalDualPoint, bool]:
    """Run projected Newton, which needs a point in the domain and a nearly correct active set.

    On ill-conditioned data, coordinate descent or ADMM finds both faster than Newton.
    """
    program, in_domain = point.program, np.isfinite(point.value)
    initial_diagonal = point.diagonal
    may_use_descent = in_domain and coordinate_descent.is_applicable(program)
    is_direct = may_use_descent and _prefers_direct_steps(point)
    if may_use_descent and coordinate_descent.is_preferred(program):
        if not is_direct:
            point, may_use_descent = solve_coordinate_descent(point, tol, budget), False
    elif in_domain and np.count_nonzero(point.x) > len(point.x) / 2:
        point = newton.sparsify_start(point)
    warmup_tol, admm_point = ADMM.warmup_tol, None
    order = max((p.order for p in program.patterns if not p.is_diagonal), default=0)
    while True:
        if np.isfinite(point.value):
            point, status = newton.solve_newton(
                point, tol, budget, program.has_composite, is_direct
            )
            if status is not newton.NewtonStatus.STALLED:
                return point.to_primal_dual(), status is not newton.NewtonStatus.LIMIT
            if program.has_composite and has_diverged(point.diagonal, initial_diagonal):
                return point.to_primal_dual(), False
            if warmup_tol < min(tol, TOL):
                # On an ill-conditioned matrix, rounding error stalls Newton at an accurate point.
                solution = point.to_primal_dual()
                error = compute_error(program, solution)
                return solution, error <= max(tol, NEWTON.max_stalled_error)
        elif admm_point is not None and (budget.exhausted or warmup_tol < 1e-16):
            return admm_point, False
        if may_use_descent:
            point, may_use_descent = solve_coordinate_descent(point, tol, budget), False
            continue
        if count_triangle_entries(order) > MAX_ENTRIES and in_domain:
            return point.to_primal_dual(), False  # ADMM would store many dense copies
        admm_start = admm_point or _attach_dual(point, start)
        admm_point, _ = _run_admm(program, admm_start, warmup_tol, budget)
        point = min(point, EvaluatedPoint(program, admm_point.x), key=lambda point: point.value)
        warmup_tol /= 10


def _prefers_direct_steps(point: EvaluatedPoint) -> bool:
    """Near an ill-conditioned optimum, coordinate descent still needs hundreds of cycles."""
    program = point.program
    inflation = point.diagonal * point.dual[program.diagonal_rows] / max(program.weights)
    count = int(np.count_nonzero(point.x))
    threshold = NEWTON.inflation_per_direct_variable * max(count, 100)
    return bool(
        count < NEWTON.max_direct_start_size
        and (inflation > threshold).mean() > 0.5
        and newton.compute_kkt_error(point) < NEWTON.max_direct_start_error
    )


def choose_starting_point(program: Program, start: PrimalDualPoint) -> EvaluatedPoint:
    """The warm start, rescaled if that helps, or a cold start if it is outside the domain."""
    known = np.isfinite(start.x)
    x = start.x if known.all() else np.where(known, start.x, compute_cold_start(program))
    if program.has_composite and len(program.cones.heads):
        x = tighten_epigraphs(program, x, ~known)
    warm = EvaluatedPoint(program, program.f.clip(x))
    if not known.any():
        return _move_inside_domain(warm) if program.has_composite and not program.blocks else warm
    if not np.isfinite(warm.value):
        return EvaluatedPoint(program, compute_cold_start(program))
    if program.cones.size or (cost := program.f.value(warm.x)) <= 0:
        return warm
    # Optimal if all terms but the log dets are linear.
    best_scale = warm.negative_gradient @ warm.x / cost
    if 0.8 < best_scale < 1.25 or best_scale <= 0:
        return warm
    return min(
        warm, EvaluatedPoint(program, program.f.clip(best_scale * warm.x)), key=lambda p: p.value
    )


def _move_inside_domain(point: EvaluatedPoint) -> EvaluatedPoint:
    """At zero, an entropy or a root has a finite value, but no curvature to take scales from."""
    if not np.isfinite(point.value):
        return point
    is_on_boundary = point.smooth.curvature > NEWTON.boundary_curvature
    moved = EvaluatedPoint(point.program, point.program.f.clip(point.x + is_on_boundary))
    return moved if np.isfinite(moved.value) else point


def _run_admm(
    program: Program, start: PrimalDualPoint, tol: float, budget: Budget
) -> tuple[PrimalDualPoint, bool]:
    """ADMM eigendecomposes the matrices, so run it on the program with dense patterns."""
    added = (
        count_triangle_entries(p.order) - p.size for p in program.patterns if not p.is_diagonal
    )
    require_resources("ADMM", Size(program.G.nnz, sum(program.G.shape) + sum(added)).byte_count)
    dense_program, rows = program.densify()
    y = np.zeros(len(dense_program.h))
    y[rows] = start.y
    if np.isfinite((point := EvaluatedPoint(dense_program, start.x)).value):
        y[dense_program.smooth_rows.stop :] = point.dual[dense_program.smooth_count :]
    solution, certified = solve_admm(dense_program, PrimalDualPoint(start.x, y), tol, budget)
    return PrimalDualPoint(solution.x, solution.y[rows]), certified


def _attach_dual(point: EvaluatedPoint, start: PrimalDualPoint) -> PrimalDualPoint:
    program = point.program
    y = point.to_primal_dual().y if np.isfinite(point.value) else np.zeros(len(program.h))
    y[: program.cones.size] = np.nan_to_num(start.y[: program.cones.size])
    return PrimalDualPoint(point.x, y)
