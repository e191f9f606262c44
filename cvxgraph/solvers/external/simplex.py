"""Solve a linear program by the dual simplex method of HiGHS, whose solution is a vertex.

First-order methods need thousands of iterations on such programs, and interior-point methods
factorise every row.
"""

import time
from typing import Any

import cvxpy as cp
import highspy
import numpy as np
import scipy.sparse as sp

from cvxgraph.settings.solvers import FALLBACK
from cvxgraph.solvers.iteration_log import log_iteration
from cvxgraph.solvers.program import PrimalDualPoint, Program


def is_linear(program: Program) -> bool:
    """Whether it is a linear program. A cone |u| <= t with a constant t is an interval."""
    cones = program.cones
    if len(program.h) > cones.rows["soc"].stop or program.f.curvature.any() or not cones.size:
        return False
    return bool((cones.soc_sizes == 2).all() and not program.G[cones.soc_heads].nnz)


def solve_simplex(program: Program, deadline: float) -> PrimalDualPoint:
    """Raise a SolverError unless HiGHS finds an optimum."""
    f, cones, h = program.f, program.cones, program.h
    heads, rows = cones.soc_heads, np.r_[: cones.rows["nonneg"].stop, cones.soc_heads + 1]
    lower_slack = np.r_[np.zeros(cones.zero + cones.nonneg), -h[heads]]
    upper_slack = np.r_[np.zeros(cones.zero), np.full(cones.nonneg, np.inf), h[heads]]
    # A variable with a kink is the sum of a nonnegative and a nonpositive one.
    is_split, G = f.left < f.right, program.G[rows]
    positive, negative = (
        f.compute_orthant_bounds(is_split),
        f[is_split].compute_orthant_bounds(np.array(-1)),
    )
    lower = np.r_[positive[0], np.minimum(negative[0], 0)]
    upper = np.r_[np.where(is_split, np.maximum(positive[1], 0), f.upper), negative[1]]
    A = sp.hstack([G, G[:, is_split]], format="csc")

    solver = highspy.Highs()
    options: dict[str, Any] = {
        "output_flag": False,
        "threads": 1,
        "presolve": "off",
        "solver": "simplex",
    }
    options |= dict.fromkeys(
        ("primal_feasibility_tolerance", "dual_feasibility_tolerance"), FALLBACK.simplex_tol
    )
    options |= {"time_limit": max(deadline - time.monotonic(), 1e-3)}
    for name, value in options.items():
        solver.setOptionValue(name, value)
    solver.addRows(len(rows), lower_slack - h[rows], upper_slack - h[rows], 0, [], [], [])
    costs = np.r_[f.right, f.left[is_split]]
    solver.addCols(len(costs), costs, lower, upper, A.nnz, A.indptr, A.indices, A.data)
    solver.run()
    log_iteration("simplex", 0.0, max(solver.getInfo().simplex_iteration_count, 0))
    if (status := solver.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
        raise cp.SolverError(f"HIGHS stopped with status {solver.modelStatusToString(status)}.")

    solution, y = solver.getSolution(), np.zeros(len(h))
    x, negative_parts = np.split(np.array(solution.col_value), [len(is_split)])
    x[is_split] += negative_parts
    y[rows] = solution.row_dual
    y[heads] = abs(y[heads + 1])
    return PrimalDualPoint(f.clip(x), y)
