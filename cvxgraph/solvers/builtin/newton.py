"""Projected Newton-CG, for programs whose non-smooth terms are all separable."""

from dataclasses import replace
from enum import Enum, auto

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.resources import get_deadline
from cvxgraph.settings.solvers import CERTIFICATE, NEWTON, SUBOPTIMALITY
from cvxgraph.solvers.builtin.box_qp import run_conjugate_gradients, solve_box_qp
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.builtin.hessian import Hessian, compute_log_det_diagonal
from cvxgraph.solvers.builtin.slack_elimination import eliminate_slacks
from cvxgraph.solvers.certificates.backward_error import (
    compute_stationarity_error,
    needs_backward_error,
)
from cvxgraph.solvers.certificates.infeasibility import check_growth
from cvxgraph.solvers.certificates.suboptimality import estimate_newton_decrease
from cvxgraph.solvers.iteration_log import log_iteration
from cvxgraph.solvers.program import EvaluatedPoint, Program


class NewtonStatus(Enum):
    SOLVED = auto()
    ROUNDING = auto()  # the error is at the limit of double precision
    LIMIT = auto()
    STALLED = auto()  # the active set is too inaccurate: another method must improve it


def is_applicable(program: Program) -> bool:
    """Whether there are no cones, and every variable has curvature."""
    curved = (np.diff(program.G.indptr) > 0) | (program.f.curvature > 0)
    return (
        bool(program.blocks or program.operators) and not program.cones.size and bool(curved.all())
    )


def solve_newton(
    point: EvaluatedPoint,
    tol: float,
    budget: Budget,
    is_last_resort: bool = True,
    is_direct: bool = False,
) -> tuple[EvaluatedPoint, NewtonStatus]:
    """Iterate from a point in the domain until the KKT error is at most `tol`.

    Unless it `is_last_resort`, it expects another method to correct a poor active set: it releases
    variables eagerly, and on an entrywise program it stalls early. If it `is_direct`, it forms the
    Hessian at every step.
    """
    program, weight = point.program, min(point.program.weights, default=1.0)
    start = point = eliminate_slacks(program, point.x) if program.smooth_count else point
    best, best_error, stall_count, direct_count = point, np.inf, 0, 0
    is_inexact = tol > NEWTON.max_single_precision_tol
    gradient_steps = Budget(NEWTON.max_gradient_steps, budget.deadline)
    for _ in range(NEWTON.max_steps):
        subgradient, log_det_diagonal, violation, error = _measure_optimality(point)
        if error <= tol and needs_backward_error(program):
            error = max(error, compute_stationarity_error(point, point.dual))
            if tol <= SUBOPTIMALITY.max_newton_tol:
                decrement = np.sqrt(estimate_newton_decrease(point))
                error = max(error, decrement / SUBOPTIMALITY.decrement_factor)
        if error <= tol:
            return _solve_on_pruned_support(
                point, _compute_hessian_diagonal(point, log_det_diagonal), tol, budget
            ), NewtonStatus.SOLVED
        if error < best_error or point.value < best.value - 1e-6 * weight:
            best, best_error = point, error
        if stall_count > 3:
            return best, NewtonStatus.ROUNDING if best_error < 1e-4 else NewtonStatus.STALLED
        if not budget.spend():
            return point, NewtonStatus.LIMIT
        log_iteration("Newton-CG", error)

        working = _select_working_set(point, violation, is_last_resort)
        forcing_term = _choose_forcing_term(error, tol)
        box = _compute_step_bounds(point, working, subgradient[working])
        damping = 0.0 if program.blocks else NEWTON.damping * min(error, 1) * program.has_composite
        H = Hessian(point, working, log_det_diagonal, damping, is_precise=is_inexact)
        # After a stall, the preconditioned residual of CG may hide an ill-conditioned error.
        if stall_count > 1 or is_direct:
            H.form_explicitly()
        # Far from the optimum of an entrywise program, another method is faster than retrying.
        step = solve_box_qp(
            H,
            subgradient[working],
            *box,
            forcing_term,
            error < NEWTON.active_set_stable_error or not H.is_entrywise or is_last_resort,
            budget,
            gradient_steps,
        )
        if step is None:
            return point, NewtonStatus.LIMIT if budget.expired else _classify_failure(point, error)
        decrease = -float(subgradient[working] @ step)
        next_point = _run_line_search(point, working, step, decrease, weight)
        if next_point is None:
            return point, _classify_failure(point, error)
        point, direct_count = (
            next_point,
            direct_count + (H.matrix is not None and error > NEWTON.active_set_stable_error),
        )
        if direct_count > NEWTON.max_direct_steps and H.is_entrywise:
            break
        stall_count = stall_count + 1 if decrease < 1e-12 * weight and error >= best_error else 0
        if stall_count and H.matrix is not None:
            best = point  # its exact Newton decrement outweighs residuals that are rounding error
        if decrease > 0.1 * weight:
            check_growth(point, start)
    return point, NewtonStatus.STALLED


def compute_direction(
    point: EvaluatedPoint, added_curvature: Array, tol: float
) -> tuple[Array, float]:
    """Newton's direction on the free variables, and its local norm in the program's own Hessian.

    `added_curvature` joins the Hessian's diagonal. If conjugate gradients meet negative curvature,
    the result goes on along that direction, by a local norm of 1 (Steihaug, 1983).
    """
    program, weight = point.program, min(point.program.weights)
    subgradient, log_det_diagonal, _, error = _measure_optimality(point)
    free, error = np.flatnonzero(~program.f.is_active(point.x)), max(error, tol)
    H = Hessian(point, free, log_det_diagonal, eliminates_slacks=False)
    g, added, direction = subgradient[free], added_curvature[free], np.zeros(len(point.x))
    if H.direct_size <= NEWTON.max_eager_direct_size:
        H.form_explicitly()
    precondition = H.build_preconditioner(np.ones(len(free), bool))
    scaled, forcing_term = precondition(g), _choose_forcing_term(error, tol / 2)
    escape = np.zeros(len(free))

    def multiply(v: Array) -> Array:
        own = H(v)
        if v @ (product := own + added * v) < 0 < v @ own:
            escape[:] = v * np.sqrt(weight / (v @ own))
        return product

    limits = forcing_term**2 * (g @ scaled), NEWTON.max_cg_iters, Budget(0, get_deadline())
    step = run_conjugate_gradients(multiply, precondition, 0 * g, g, scaled, *limits)[0]
    direction[free] = step = step + escape
    return direction, float(np.sqrt(abs(step @ H(step)) / weight))


def _choose_forcing_term(error: float, tol: float) -> float:
    """CG's relative residual: superlinear convergence, but no further than `tol` needs."""
    return max(min(0.1, np.sqrt(error)), 0.2 * tol / error)


def _classify_failure(point: EvaluatedPoint, error: float) -> NewtonStatus:
    """The status when no step descends. The condition number limits the gradient's accuracy."""
    program = point.program
    inflation = point.diagonal * point.to_primal_dual().y[program.diagonal_rows]
    noise = 1e-14 * inflation.max(initial=0) / min(program.weights, default=1.0)
    return NewtonStatus.ROUNDING if error < min(noise, 1e-4) else NewtonStatus.STALLED


def sparsify_start(point: EvaluatedPoint) -> EvaluatedPoint:
    """A dense starting point snapped to its active set, if that lowers the objective."""
    program = point.program
    diagonal = _compute_hessian_diagonal(point, compute_log_det_diagonal(point))
    x = program.f.snap_to_active_set(point.x, point.negative_gradient, diagonal)
    return min(point, EvaluatedPoint(program, x), key=lambda point: point.value)


def compute_kkt_error(point: EvaluatedPoint) -> float:
    """The larger of the scaled KKT residual and the relative complementarity gap.

    It includes any backward error, which is too costly for every iteration.
    """
    error = _measure_optimality(point)[-1]
    if needs_backward_error(point.program):
        return max(error, compute_stationarity_error(point, point.dual))
    return error


def _measure_optimality(point: EvaluatedPoint) -> tuple[Array, Array, Array, float]:
    """The minimum-norm subgradient, log-det curvature, KKT violations and overall KKT error."""
    program, weight = point.program, min(point.program.weights, default=1.0)
    subgradient = program.f.compute_min_subgradient(point.x, -point.negative_gradient)
    log_det_diagonal = compute_log_det_diagonal(point)
    violation = abs(subgradient) / np.sqrt(
        _compute_hessian_diagonal(point, log_det_diagonal) * weight
    )
    gap = abs(subgradient) @ abs(point.x) / weight
    return subgradient, log_det_diagonal, violation, float(max(violation.max(), gap / program.size))


def _compute_hessian_diagonal(point: EvaluatedPoint, log_det_diagonal: Array) -> Array:
    """The Hessian's diagonal, given the log dets' part `log_det_diagonal`.

    An operator's curvature can be nearly infinite, at the edge of its domain. It is capped, or it
    would hide a violation of the KKT conditions.
    """
    program, smooth = point.program, point.smooth.curvature if point.program.smooth_count else 0
    if program.has_composite:
        limit = program.quadratic_curvature + NEWTON.max_curvature_ratio * log_det_diagonal
        smooth = np.where(log_det_diagonal > 0, np.minimum(smooth, limit), smooth)
        smooth = smooth if program.blocks else np.maximum(smooth, NEWTON.damping)
    return log_det_diagonal + program.f.curvature + smooth


def _solve_on_pruned_support(
    point: EvaluatedPoint, diagonal: Array, tol: float, budget: Budget
) -> EvaluatedPoint:
    """Fix negligible entries at zero and solve again, if the KKT error stays within `tol`.

    Without strict complementarity, as with an exact covariance, an entry converges to zero without
    reaching it.
    """
    program, f = point.program, point.program.f
    if tol > CERTIFICATE.max_pruning_tol:
        return point
    negligible = (point.x != 0) & (point.x**2 * diagonal < (100 * tol) ** 2)
    negligible &= (f.lower <= 0) & (f.upper >= 0)
    if not negligible.any():
        return point
    fixed_at_zero = negligible | ((point.x == 0) & f.is_active(point.x))
    fixed = replace(
        f, lower=np.where(fixed_at_zero, 0, f.lower), upper=np.where(fixed_at_zero, 0, f.upper)
    )
    trial = EvaluatedPoint(
        program.replace_costs(fixed, program.h, program.weights), fixed.clip(point.x)
    )
    if np.isfinite(trial.value):
        trial = EvaluatedPoint(program, solve_newton(trial, tol / 100, budget)[0].x)
    return trial if np.isfinite(trial.value) and compute_kkt_error(trial) <= tol else point


def _select_working_set(point: EvaluatedPoint, violation: Array, is_proportioned: bool) -> Array:
    """The free variables, plus the worst KKT violators: at most as many again, or 2 p if more.

    If `is_proportioned`, none enters while the free variables' own residual is comparable (Dostal,
    1997). That residual causes false violations, and releasing them disrupts a good active set.
    """
    active = point.program.f.is_active(point.x)
    entering = np.flatnonzero(active & (violation > 0))
    if is_proportioned:
        free_residual = NEWTON.proportioning_ratio * np.linalg.norm(violation[~active])
        entering = entering if np.linalg.norm(violation[entering]) > free_residual else entering[:0]
    max_entering = max(len(active) - int(np.count_nonzero(active)), int(2 * point.program.order))
    if len(entering) > max_entering:
        entering = entering[np.argpartition(-violation[entering], max_entering)[:max_entering]]
    active[entering] = False
    active[point.program.slacks[0]] = True
    return np.flatnonzero(~active)


def _compute_step_bounds(
    point: EvaluatedPoint, working: Array, subgradient: Array
) -> tuple[Array, Array]:
    """The bounds on the step that keep each variable within its orthant and its box."""
    x, f = point.x[working], point.program.f[working]
    side = np.where(x == 0, -subgradient, x) * (f.left < f.right)
    low, high = f.compute_orthant_bounds(side)
    return low - x, high - x


def _run_line_search(
    point: EvaluatedPoint, working: Array, step: Array, decrease: float, weight: float
) -> EvaluatedPoint | None:
    """Armijo backtracking: halve the step until the objective decreases sufficiently."""
    program = point.program
    for length in 0.5 ** np.arange(NEWTON.max_backtracking_steps):
        x = point.x.copy()
        x[working] += length * step
        trial = eliminate_slacks(program, program.f.clip(x))
        # By self-concordance a short step descends, even if rounding error hides the decrease.
        short = decrease < 1e-6 * weight and np.isfinite(trial.value)
        if program.has_composite or len(program.slacks[0]):  # which need not be self-concordant
            short &= trial.value <= point.value + 1e-13 * (abs(point.value) + weight * program.size)
        if short or trial.value <= point.value - NEWTON.armijo_constant * length * decrease:
            return trial
    return None
