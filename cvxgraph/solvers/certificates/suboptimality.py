"""Evidence that the objective is above its minimum, in a program without log dets or cones.

Such a program may have no error bound, and small residuals alone can then mislead.
"""

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import MACHINE_EPSILON
from cvxgraph.settings.solvers import SUBOPTIMALITY
from cvxgraph.solvers.program import EvaluatedPoint, Program


def estimate_newton_decrease(point: EvaluatedPoint) -> float:
    """The relative decrease that a Newton step predicts, or 0 if the program is too large.

    On an ill-conditioned design, a tiny gradient can leave the objective far above its minimum.
    """
    program, f = point.program, point.program.f
    if program.blocks or program.cones.size:
        return 0.0
    gradient = f.compute_min_subgradient(point.x, -point.negative_gradient)
    free = np.flatnonzero(~f.is_active(point.x) | (gradient != 0))
    if not 0 < len(free) <= SUBOPTIMALITY.max_newton_size:
        return 0.0
    F = program.G[:, free]
    H = np.array([point.smooth.multiply_hessian(F @ unit) @ F for unit in np.eye(len(free))])
    H = np.nan_to_num((H + H.T) / 2 + np.diag(f.curvature[free]), posinf=0, neginf=0)
    scales = np.sqrt(np.where(H.diagonal() > 0, H.diagonal(), 1))
    e, Q = np.linalg.eigh(H / np.outer(scales, scales))
    slopes = gradient[free] / scales @ Q
    # An eigenvalue below rounding error counts as that error, which understates the decrease.
    decrease = slopes**2 @ (0.5 / np.maximum(abs(e), len(e) * MACHINE_EPSILON))
    size = f.compute_term_sizes(point.x) + abs(point.smooth.value)
    return float(decrease / np.clip(size, SUBOPTIMALITY.min_objective_size, 1))


def is_worse_than_zero(source: Program, x: Array) -> bool:
    """Whether x has a clearly larger objective than the point nearest 0.

    At an iterate that has diverged, rounding error would excuse any residual.
    """
    if source.blocks or source.cones.size:
        return False
    value, reference = (EvaluatedPoint(source, v).value for v in (x, source.f.clip(0 * x)))
    return bool(value - reference > abs(reference) > 0)
