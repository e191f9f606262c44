"""Call a CVXPY solver once, translating the options and the failures."""

import io
import threading
import time
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph.settings.solvers import ITERATIVE_REFINEMENT
from cvxgraph.solvers.canonicalization.cvxpy_compat import run_solving_chain
from cvxgraph.solvers.solver_choice import SolverChoice


def call_solver(
    problem: cp.Problem, method: SolverChoice, accuracy: float, max_iters: int, deadline: float
) -> None:
    """Store a solution on `problem`, or raise SolverError. The solver's status is not trusted."""
    name = method.name
    options = {**_build_default_options(name, accuracy, max_iters, deadline), **method.options}
    try:
        with _suppress_output(options.get("verbose", False)), np.errstate(over="ignore"):
            run_solving_chain(problem, name, _get_interface(name), options)
    except TypeError as error:
        raise ValueError(f"{name} rejected its solver_options: {error}") from error
    except cp.SolverError as error:
        if "cannot solve" in str(error):
            raise ValueError(
                f"{name} lacks the PSD or exponential cones that log_det needs."
            ) from error
        raise
    limit, values = ITERATIVE_REFINEMENT.max_solution_size, (v.value for v in problem.variables())
    if not all(value is not None and (abs(value) < limit).all() for value in values):
        raise cp.SolverError(f"{name} stopped with status {problem.status}.")


def _suppress_output(verbose: bool) -> AbstractContextManager[Any]:
    """SCS prints warnings even if not verbose. Only the main thread redirects the shared stdout."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    return redirect_stdout(io.StringIO()) if on_main_thread and not verbose else nullcontext()


def _get_interface(name: str) -> Any:
    if name != cp.CLARABEL:
        return name
    from cvxgraph.solvers.external.clarabel import INTERFACE  # loads Clarabel

    return INTERFACE


def _build_default_options(
    name: str, accuracy: float, max_iters: int, deadline: float
) -> dict[str, Any]:
    """The tolerance and limits, under the option names of SCS or Clarabel."""
    seconds = float(np.clip(deadline - time.monotonic(), 1e-3, 1e9))
    if name == cp.SCS:
        tolerances = dict.fromkeys(("eps_abs", "eps_rel"), max(accuracy, 1e-14))
        return {**tolerances, "max_iters": max_iters, "time_limit_secs": seconds}
    if name == cp.CLARABEL:
        # An interior-point solution's error in the matrix is much larger than its gap.
        names = "tol_gap_abs", "tol_gap_rel", "tol_feas"
        tolerances = dict.fromkeys(names, max(accuracy**1.5, 1e-13))
        return {**tolerances, "time_limit": seconds, "max_threads": 1, "accept_unknown": True}
    return {}
