"""The certificate of a compiled problem: primal residual, dual residual and gap."""

from dataclasses import replace

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import MACHINE_EPSILON
from cvxgraph.settings.solvers import CERTIFICATE, DUAL_REFINEMENT
from cvxgraph.solvers.certificates.backward_error import (
    compute_backward_error,
    needs_backward_error,
)
from cvxgraph.solvers.certificates.certificate import Certificate
from cvxgraph.solvers.certificates.dual_refinement import needs_dual_refinement, refine_dual
from cvxgraph.solvers.equilibration import Equilibration, get_diagonal
from cvxgraph.solvers.program import EvaluatedPoint, PrimalDualPoint, Program


def certify(program: Program, solution: PrimalDualPoint) -> Certificate:
    """Compute a solution's residuals after equilibration at it, independently of its solver."""
    cones, point = program.cones, EvaluatedPoint(program, solution.x)
    if not np.isfinite(point.value) or not np.isfinite(solution.y[: cones.size]).all():
        return Certificate(np.inf, np.inf, program.size, bound=False)
    scaling = Equilibration(program, point.diagonal)
    row = scaling.row[: cones.size]
    y = np.r_[cones.project_dual(solution.y[: cones.size] / row) * row, point.dual]
    unrefined = _compute_residuals_and_duality_gap(point, scaling, y)
    if not (unrefined.kkt < DUAL_REFINEMENT.max_residual and needs_dual_refinement(point)):
        return unrefined
    x, y = scaling.transform(PrimalDualPoint(solution.x, y))
    if not np.isfinite((scaled := EvaluatedPoint(scaling.apply(program), x)).value):
        return unrefined
    y, step = refine_dual(scaled, y)
    refined = _compute_residuals_and_duality_gap(point, scaling, y * scaling.row)
    refined = replace(
        refined,
        gap=refined.gap + step**2,
        kkt=max(refined.kkt, step / DUAL_REFINEMENT.local_norm_factor),
    )
    return min(unrefined, refined, key=lambda certificate: certificate.error)


def _compute_residuals_and_duality_gap(
    point: EvaluatedPoint, scaling: Equilibration, y: Array
) -> Certificate:
    """The residuals and the gap, for duals y that lie in the dual cones."""
    program, x, unit = point.program, point.x, scaling.unit
    f, cones, weight = program.f, program.cones, max(program.weights, default=1.0)
    row = scaling.row[: cones.size]
    slack, multiplier = row * point.rows[: cones.size], y[: cones.size] / row
    # The natural residual is zero only for a slack in the cone that is orthogonal to its
    # multiplier. Unlike their product, it is first order in the error on a curved boundary too.
    cone_residual = slack - cones.project(
        slack - multiplier / (weight + cones.compute_max_norms(multiplier))
    )
    errors = [_compute_max_norm(cone_residual), _compute_max_norm((x - f.clip(x)) / unit)]

    negative_gradient = program.GT @ y
    residual = f.compute_min_subgradient(x, -negative_gradient)
    # The proximal gradient step stops at zero or a bound, so a nearly active entry counts as
    # active.
    dual_scale = weight + unit * np.sqrt(program.GT_squared @ y**2)
    rho = dual_scale / unit**2
    errors.append(_compute_max_norm((x - f.prox(x + negative_gradient / rho, rho)) / unit))
    bound_distance = np.where(residual > 0, x - f.lower, f.upper - x)
    complementarity = multiplier @ np.where(cones.is_nonconic, cone_residual, slack)
    if needs_backward_error(program):
        errors.append(compute_backward_error(point, y, row, cone_residual, complementarity))
    gap = abs(complementarity) + abs(residual) @ np.minimum(abs(x), abs(bound_distance))
    # Discount the rounding error in the gap, which is significant if the duals are very large.
    gap -= min(gap / 1.001, 4 * MACHINE_EPSILON * dual_scale @ abs(x / unit))
    return Certificate(float(gap) / weight, float(np.max(errors)), program.size, bound=False)


def prune_small_entries(program: Program, solution: PrimalDualPoint, tol: float) -> PrimalDualPoint:
    """Set negligible entries to zero, if the certificate's error stays within 2 `tol`.

    These zeros arise from a lack of strict complementarity, or from a combination of terms.
    """
    size = abs(solution.x) / Equilibration(program, get_diagonal(program, solution.x)).unit
    for level in (10 * tol, tol) if tol <= CERTIFICATE.max_pruning_tol else ():
        negligible = (size > 0) & (size < level)
        trial = PrimalDualPoint(program.f.clip(np.where(negligible, 0, solution.x)), solution.y)
        if not negligible.any() or compute_error(program, trial) <= 2 * tol:
            return trial
    return solution


def compute_error(program: Program, solution: PrimalDualPoint) -> float:
    return certify(program, solution).error


def with_smooth_dual(program: Program, solution: PrimalDualPoint) -> PrimalDualPoint:
    """Recompute the smooth rows of y from x, if x is in the domain."""
    point = EvaluatedPoint(program, solution.x)
    if not np.isfinite(point.value):
        return solution
    return PrimalDualPoint(solution.x, np.r_[solution.y[: program.cones.size], point.dual])


def find_singleton_rows(program: Program) -> Array:
    """A mask of the program's rows: the cone rows that are a multiple of one variable."""
    rows = (np.bincount(program.G.indices, minlength=len(program.h)) == 1) & (program.h == 0)
    rows[program.cones.size :] = False
    return rows


def find_pinned_variables(program: Program, slack: Array) -> Array:
    """A mask of the variables that are zero as the only term of a cone row with zero slack."""
    rows = find_singleton_rows(program)
    rows[: len(slack)] &= slack == 0
    return program.GT_squared @ rows > 0


def zero_pinned_variables(program: Program, x: Array, y: Array) -> Array:
    """x, with exact zeros where the duals y of an equilibrated program imply a zero slack."""
    slack = program.cones.project((program.G @ x + program.h - y)[: program.cones.size])
    return np.where(find_pinned_variables(program, slack), 0, x)


def _compute_max_norm(values: Array) -> float:
    return float(abs(values).max(initial=0))
