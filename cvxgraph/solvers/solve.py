"""Solve any CVXPY problem once: `cg.solve(problem)`, or `problem.solve(method="logdet")`."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph.errors import InfeasibleError, NoOptimumError
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.resources import enforce_limits
from cvxgraph.settings.solvers import RETRY
from cvxgraph.solvers.canonicalization.cvxpy_compat import set_result, set_solver_stats
from cvxgraph.solvers.certificates.certificate import TOL
from cvxgraph.solvers.iteration_log import record_iterations
from cvxgraph.solvers.session import Session
from cvxgraph.solvers.settings import SolveSettings
from cvxgraph.solvers.solver_choice import LOGDET, SolverChoice


@dataclass(frozen=True)
class Solution:
    """How `solve` ended. The variables' values and the duals are on the problem.

    Attributes
    ----------
    value : float
        The objective value.
    solver : str
        The solvers that produced the solution.
    gap : float
        The duality gap.
    kkt : float
        The largest relative violation of the optimality conditions.
    converged : bool
        Whether the certificate holds at `tol`.
    error_bound : float
        A proved bound on |value - optimum|_F / |value|_F for every variable.
    distance : float
        A proved bound on how far each log-det argument is from its optimum, in its own norm.
    """

    value: float
    solver: str
    gap: float
    kkt: float
    converged: bool
    error_bound: float
    distance: float


@one_blas_thread()
def solve(
    problem: cp.Problem,
    solver: str = "auto",
    *,
    tol: float = TOL,
    polish: bool = True,
    solver_options: Mapping[str, Any] | None = None,
    time_limit: float | None = None,
    verbose: bool = False,
) -> Solution:
    """Solve any convex CVXPY problem with log_det terms, and fill in its values and duals.

    The problem's status is "optimal" only if the certificate holds at `tol`.

    Parameters
    ----------
    problem : cp.Problem
        The problem, which must be convex by CVXPY's rules.
    solver : str
        "auto", "LOGDET" (the built-in solver), "SCS", "CLARABEL" or another installed CVXPY solver.
    solver_options : mapping
        Options passed to that solver.
    polish : bool
        Whether the built-in solver may finish, as a last resort, what the named solver cannot.
    tol : float
        A solution is certified when gap / p and the KKT residual are at most this. For a standard
        problem, it is gap / p, KKT / 10 and error_bound / 100.
    time_limit : float | None
        The time limit in seconds. At the limit, the last iterate is returned.
    verbose : bool
        Whether to print a line for each iteration.

    Returns
    -------
    Solution
        The objective value and the certificate's figures.

    Examples
    --------
    >>> import cvxpy as cp
    >>> T = cp.Variable((2, 2), symmetric=True)
    >>> solution = cg.solve(cp.Problem(cp.Minimize(cp.trace(T) - cp.log_det(T))))
    >>> solution.converged, round(solution.value, 6)
    (True, 2.0)
    """
    target = SolveSettings.of(SolverChoice.of(solver, polish, solver_options), tol, time_limit)
    with enforce_limits(target.deadline), record_iterations(verbose) as log:
        session = Session(problem)
        for retry_count in range(RETRY.max_attempts):
            finished = session.solve(*target.tighten(retry_count))
            if not finished or session.certify(validate=False).holds(tol):
                break
        found = session.certify(problem.variables())
    converged = session.set_final_status(found, tol)
    figures = found.gap, found.kkt, converged, found.error_bound, found.distance
    solution = Solution(float(problem.value), session.solver, *figures)
    set_solver_stats(problem, session.solver, time.monotonic() - log.started, log.count, solution)
    return solution


def _solve_as_method(
    problem: cp.Problem,
    *arguments: Any,
    warm_start: bool = True,
    ignore_dpp: bool = False,
    **keywords: Any,
) -> float:
    """`problem.solve(method="logdet")`, with CVXPY's conventions.

    Parameters are always read as constants, so `ignore_dpp` changes nothing.
    """
    if not warm_start:
        _clear_values(problem)
    started = time.monotonic()
    try:
        return solve(problem, *arguments, **keywords).value
    except (InfeasibleError, NoOptimumError) as error:
        is_infeasible = isinstance(error, InfeasibleError)
        value = np.inf if is_infeasible == isinstance(problem.objective, cp.Minimize) else -np.inf
        _clear_values(problem)
        set_result(problem, cp.INFEASIBLE if is_infeasible else cp.UNBOUNDED, value)
        set_solver_stats(problem, LOGDET, time.monotonic() - started, None, str(error))
        return value


def _clear_values(problem: cp.Problem) -> None:
    for variable in problem.variables():
        variable.value = None


cp.Problem.register_solve("logdet", _solve_as_method)
