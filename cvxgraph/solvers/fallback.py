"""Run the requested solver, and fall back on others if it does not converge."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import cvxpy as cp

from cvxgraph.errors import TooLargeError
from cvxgraph.limits import SIZE_LIMITS
from cvxgraph.resources import is_expired
from cvxgraph.settings.solvers import FALLBACK
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.builtin.continuation import follow_central_path
from cvxgraph.solvers.builtin.dispatch import choose_starting_point, solve_builtin
from cvxgraph.solvers.certificates.residuals import compute_error
from cvxgraph.solvers.external import simplex
from cvxgraph.solvers.external.iterative_refinement import ExternalSolver
from cvxgraph.solvers.program import PrimalDualPoint, Program
from cvxgraph.solvers.solver_choice import AUTO, LOGDET, SolverChoice


class SolveResult(NamedTuple):
    """A solution, whether its solver converged, and every solver that contributed to it."""

    solution: PrimalDualPoint
    finished: bool
    solvers: tuple[str, ...]


def prefers_builtin(program: Program) -> bool:
    """Whether solver="auto" starts with the built-in solver. A plain cone program goes to SCS."""
    has_operators = program.blocks or program.operators or program.cones.epigraphs
    return bool(has_operators or (program.smooth_count and not program.cones.size))


class FallbackSolver:
    """Caches what the external solvers can reuse between solves."""

    def __init__(self, needs_rescaling: Callable[[PrimalDualPoint], bool]) -> None:
        """`needs_rescaling` detects a point at which the program must be preconditioned again."""
        self.external, self.needs_rescaling = ExternalSolver(), needs_rescaling
        self.can_recompile = False  # whether the caller can replace operators by cones

    def solve(
        self,
        program: Program,
        start: SolveResult,
        method: SolverChoice,
        tol: float,
        deadline: float,
        is_inexact: bool = False,
    ) -> SolveResult:
        """If `is_inexact`, the caller needs only an improvement, which it checks itself."""
        self.is_inexact = is_inexact
        self.program, self.tol, self.deadline = program, tol, deadline
        if method.name == LOGDET or (method.name == AUTO and method.options):
            return self._solve_builtin(
                start.solution, method.options.get("max_iters", FALLBACK.max_iters)
            )
        if method.name != AUTO:
            return self._solve_named(start, method)
        results = []
        for result in self._iterate_attempts(start):
            results.append(result)
            if result.finished or self.needs_rescaling(result.solution):
                return result
            if is_expired(deadline):
                break
        return min(results, key=self._compute_error)

    def _iterate_attempts(self, start: SolveResult) -> Iterator[SolveResult]:
        """Yield the results of solver="auto", starting with the solver likely to be fastest."""
        program = self.program
        order = max([*(b.triangle.order for b in program.blocks if not b.triangle.is_diagonal), 0])
        order = max([order, *(size // 2 for size in program.cones.psd)])
        small = order <= FALLBACK.max_interior_point_order
        names = [cp.CLARABEL, cp.SCS] if small and program.blocks else [cp.SCS, cp.CLARABEL]
        names = [name for name in names if order <= SIZE_LIMITS[name]]
        names = [] if program.operators or program.cones.epigraphs else names
        best = start
        if simplex.is_linear(program):
            with suppress(cp.SolverError):
                solution = simplex.solve_simplex(program, self.deadline)
                yield SolveResult(
                    solution, compute_error(program, solution) <= self.tol, (cp.HIGHS,)
                )
        if prefers_builtin(program):
            is_brief = small and (names or self.can_recompile)
            iterations = FALLBACK.first_attempt_iters if is_brief else FALLBACK.max_iters
            yield (best := self._solve_builtin(start.solution, iterations))
        for name in names:
            with suppress(cp.SolverError, *[TooLargeError] * bool(best.solvers)):
                result = self._solve_external(best, SolverChoice(name))
                yield result
                if self._compute_error(result) < FALLBACK.max_warm_start_error:
                    yield (result := self._polish(result, FALLBACK.first_attempt_iters))
                best = min(best, result, key=self._compute_error) if best.solvers else result
        if names and (small or not program.blocks):
            yield self._polish(best, FALLBACK.max_iters)

    def _solve_named(self, start: SolveResult, method: SolverChoice) -> SolveResult:
        try:
            result = self._solve_external(start, method)
        except cp.SolverError as failure:
            # If there is no optimum, the built-in solver certifies that and raises accordingly.
            result = self._solve_builtin(start.solution, FALLBACK.max_iters)
            if not method.polish:
                cause = " on a problem that has an optimum" if result.finished else ""
                raise cp.SolverError(f"{method.name} failed{cause}.") from failure
            return result._replace(solvers=(method.name, LOGDET))
        if result.finished or not method.polish or is_expired(self.deadline):
            return result
        if self.needs_rescaling(result.solution):
            return result
        if not self._compute_error(result) < FALLBACK.max_warm_start_error:
            result = result._replace(solution=start.solution)
        return self._polish(result, FALLBACK.max_iters)

    def _solve_external(self, start: SolveResult, method: SolverChoice) -> SolveResult:
        is_own_start = start.solvers == (method.name,)
        solution = PrimalDualPoint(
            choose_starting_point(self.program, start.solution).x, start.solution.y
        )
        outcome = self.external.solve(
            self.program, solution, is_own_start, method, self.tol, self.deadline
        )
        return SolveResult(*outcome, (method.name,))

    def _solve_builtin(self, start: PrimalDualPoint, iterations: int) -> SolveResult:
        budget = Budget(iterations, self.deadline, self.is_inexact)
        start = follow_central_path(self.program, start, budget)
        return SolveResult(*solve_builtin(self.program, start, self.tol, budget), (LOGDET,))

    def _polish(self, result: SolveResult, iterations: int) -> SolveResult:
        """Continue from another solver's solution with the built-in solver."""
        solvers = tuple(dict.fromkeys([*result.solvers, LOGDET]))
        return self._solve_builtin(result.solution, iterations)._replace(solvers=solvers)

    def _compute_error(self, result: SolveResult) -> float:
        return compute_error(self.program, result.solution)
