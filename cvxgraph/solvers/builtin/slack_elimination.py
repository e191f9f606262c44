"""Eliminate variables that occur in only one square, by a proximal step instead of Newton.

A Huber term is the minimum over s of (u - s)^2 + 2 M |s|, and a squared hinge that of (u - s)^2
over s >= 0. After minimising over s, each is a smooth function of u.
"""

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.solvers.program import EvaluatedPoint, Program


def eliminate_slacks(program: Program, x: Array) -> EvaluatedPoint:
    """The point x, with every slack minimised out for the other variables' values."""
    columns, rows, gains = program.slacks
    if len(columns):
        x = x.copy()
        x[columns] = 0
        x[columns] = program.f[columns].prox(-(program.G @ x + program.h)[rows] / gains, gains**2)
    return EvaluatedPoint(program, x)


def compute_slack_curvature(point: EvaluatedPoint) -> Array:
    """The curvature of each square after elimination. A free slack reduces it."""
    columns, rows, gains = point.program.slacks
    f, curvatures = point.program.f[columns], np.ones(point.program.smooth_count)
    curvatures[rows] = np.where(
        f.is_active(point.x[columns]), 1, f.curvature / (f.curvature + gains**2)
    )
    return curvatures
