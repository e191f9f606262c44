"""Iterative refinement: run an external solver repeatedly until its solution is certified.

SCS and Clarabel report "optimal" with errors over 50% on badly scaled log-det problems, and stop at
six or seven digits on well-scaled ones. So each pass gets the program equilibrated at the last
solution and, once that is accurate enough, a local quadratic model around it.
"""

from contextlib import suppress
from functools import partial

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.resources import is_expired
from cvxgraph.settings.solvers import ITERATIVE_REFINEMENT
from cvxgraph.solvers.certificates.residuals import (
    compute_error,
    prune_small_entries,
    with_smooth_dual,
    zero_pinned_variables,
)
from cvxgraph.solvers.equilibration import Equilibration, get_diagonal, measure_drift
from cvxgraph.solvers.external.invocation import call_solver
from cvxgraph.solvers.external.local_quadratic_model import LocalQuadraticModel
from cvxgraph.solvers.external.problem_builder import CvxpyProblemBuilder
from cvxgraph.solvers.iteration_log import log_iteration
from cvxgraph.solvers.program import EvaluatedPoint, PrimalDualPoint, Program
from cvxgraph.solvers.size import check_conic_size
from cvxgraph.solvers.solver_choice import SolverChoice


class ExternalSolver:
    """Caches the CVXPY problem between solves, for the solver's warm start."""

    def __init__(self) -> None:
        self.cached: tuple[Program, Equilibration, CvxpyProblemBuilder] | None = None

    def solve(
        self,
        program: Program,
        start: PrimalDualPoint,
        is_own_start: bool,
        method: SolverChoice,
        tol: float,
        deadline: float,
    ) -> tuple[PrimalDualPoint, bool]:
        """Also return whether certified. `is_own_start` means that this solver found `start`."""
        # A solver's time limit excludes its set-up.
        run = partial(
            call_solver, method=method, deadline=deadline - check_conic_size(program, method.name)
        )
        error = compute_error(program, start) if is_own_start else np.inf
        solution, max_iters, restart = (
            start,
            ITERATIVE_REFINEMENT.initial_iters,
            not error < ITERATIVE_REFINEMENT.local_model_error,
        )
        best, best_error, stall_count = solution, error, 0
        for count in range(ITERATIVE_REFINEMENT.max_passes):
            if best_error <= tol or stall_count > 4 or (count and is_expired(deadline)):
                break
            candidate, damped = (
                (None, False) if restart else _solve_local_model(program, solution, error, run)
            )
            if candidate is None:
                if max_iters > 16 * ITERATIVE_REFINEMENT.initial_iters:
                    break
                try:
                    run_full = partial(run, accuracy=tol / 10, max_iters=max_iters)
                    candidate, max_iters = (
                        self._solve_full_program(program, solution.x, run_full),
                        4 * max_iters,
                    )
                except cp.SolverError:
                    if not count and restart:
                        raise
                    break
            solution = _backtrack_into_domain(program, candidate, solution.x)
            error = compute_error(program, solution)
            log_iteration(f"{method.name} pass", error)
            stall_count = 0 if error < best_error / 2 else stall_count + (not damped)
            if error < best_error or best is start:
                best, best_error = solution, error
            restart = (stall_count == 3 and not restart and not damped) or not np.isfinite(error)
        if not np.isfinite(EvaluatedPoint(program, best.x).value):  # no pass ended in the domain
            best = start
        best = prune_small_entries(program, best, tol) if best_error <= tol else best
        return with_smooth_dual(program, best), best_error <= tol

    def _solve_full_program(
        self, program: Program, x: Array, run: partial[None]
    ) -> PrimalDualPoint:
        """One pass over the full program, equilibrated at x."""
        diagonal = get_diagonal(program, x)
        if self.cached is None or not _can_reuse(*self.cached, program, diagonal):
            scaling = Equilibration(program, diagonal)
            self.cached = program, scaling, CvxpyProblemBuilder(scaling.apply(program))
        _, scaling, builder = self.cached
        scaled = scaling.apply(program)
        return scaling.undo(program, builder.solve(scaled, run))


def _can_reuse(
    old: Program,
    scaling: Equilibration,
    builder: CvxpyProblemBuilder,
    new: Program,
    diagonal: Array,
) -> bool:
    """Whether `builder` can express `new`, well scaled, by changing only its parameters."""
    same = new.G is old.G and new.weights == old.weights
    return same and builder.supports(new) and measure_drift(diagonal, scaling.diagonal) < 10


def _backtrack_into_domain(
    program: Program, solution: PrimalDualPoint, previous_x: Array
) -> PrimalDualPoint:
    """Backtrack from `solution` towards `previous_x` until it is in the log dets' domain."""
    for fraction in 0, 1e-4, 1e-2, 0.1, 0.5, 0.9:
        x = program.f.clip(solution.x + fraction * (previous_x - solution.x))
        if np.isfinite(EvaluatedPoint(program, x).value):
            return PrimalDualPoint(x, solution.y)
    return solution


def _solve_local_model(
    program: Program, solution: PrimalDualPoint, error: float, run: partial[None]
) -> tuple[PrimalDualPoint | None, bool]:
    """One pass over the local quadratic model, or None; and whether the step was damped."""
    scaling = Equilibration(program, get_diagonal(program, solution.x))
    scaled = scaling.apply(program)
    x, y = scaling.transform(solution)
    model = LocalQuadraticModel(EvaluatedPoint(scaled, scaled.f.clip(x)), y, min(error, 1.0))
    if not model.is_applicable:
        return None, False
    with suppress(cp.SolverError):
        local_program = model.program()
        step = CvxpyProblemBuilder(local_program).solve(
            local_program, partial(run, accuracy=1e-6, max_iters=2000)
        )
        step = with_smooth_dual(local_program, step)
        # Far from the optimum, the damped Newton step stays in the domain and descends.
        size = model.step_scale * np.linalg.norm(step.y[local_program.smooth_rows])
        size /= np.sqrt(min(program.weights, default=np.inf))
        x, y = model.undo(step, 1.0 if size < 0.5 else 1 / (1 + size))
        x = zero_pinned_variables(scaled, x, y)
        return scaling.undo(program, PrimalDualPoint(x, y)), size >= 0.5
    return None, False
