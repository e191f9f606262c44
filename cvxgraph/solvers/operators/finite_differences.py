"""Compare a gradient with central differences of its function."""

from collections.abc import Callable

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import CERTIFICATE


def find_slope_mismatch(
    compute_value: Callable[[Array], Array],
    point: Array,
    gradient: Array,
    direction: Array,
    relative_rounding: float,
) -> tuple[float, float] | None:
    """The two slopes along `direction`, unless they agree at some step length up to 1."""
    slope = float(np.vdot(gradient, direction))
    for length in 10.0 ** -np.arange(6):
        before, after = (compute_value(point + s * direction).item() for s in (-length, length))
        estimate, rounding = (
            (after - before) / (2 * length),
            relative_rounding * abs(after) / length,
        )
        tol = CERTIFICATE.gradient_tol * (np.linalg.norm(gradient * direction) + abs(estimate))
        if abs(estimate - slope) <= tol + rounding < np.inf:
            return None
        if rounding > tol:
            break
    return slope, estimate
