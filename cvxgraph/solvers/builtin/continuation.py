"""Continuation along the central path, for programs whose solution is nearly singular.

Constraints can force a matrix to a scale at which its linear cost dominates the log det. Newton's
step count then grows in proportion to that cost, but is small for each tenfold reduction of the log
det's weight along the central path.
"""

import numpy as np

from cvxgraph.settings.solvers import CONTINUATION
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.builtin.dispatch import choose_starting_point, solve_builtin
from cvxgraph.solvers.certificates.residuals import compute_error
from cvxgraph.solvers.program import PrimalDualPoint, Program


def follow_central_path(
    program: Program, start: PrimalDualPoint, budget: Budget
) -> PrimalDualPoint:
    """Return `start` unchanged, unless the program is nearly linear and `start` is inaccurate."""
    f = program.f
    if not (program.blocks and (program.cones.size or f.lower.max() > 0 or f.upper.min() < 0)):
        return start
    x = choose_starting_point(program, start).x
    factor = abs(f.value(x)) / np.dot(program.weights, program.orders)
    if (
        factor < CONTINUATION.min_cost_ratio
        or compute_error(program, PrimalDualPoint(x, start.y)) < 10
    ):
        return start
    while factor > 3 and not budget.exhausted:
        reweighted = program.replace_costs(f, program.h, tuple(factor * w for w in program.weights))
        start, factor = (
            solve_builtin(reweighted, start, CONTINUATION.intermediate_tol, budget)[0],
            factor / 10,
        )
    return start
