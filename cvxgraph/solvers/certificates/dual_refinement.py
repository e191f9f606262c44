"""The smallest dual correction that makes a solution stationary, for small programs.

If a matrix is ill-conditioned, rounding error alone leaves a residual that is large relative to the
matrix, but corresponds to a tiny Newton step in the log det's local norm. That step is the error.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lstsq, null_space, pinv, solve_triangular

from cvxgraph._typing import Array
from cvxgraph.resources import has_time_for
from cvxgraph.settings.solvers import DUAL_REFINEMENT
from cvxgraph.solvers.pattern import build_congruence_matrix, count_triangle_entries, triangle
from cvxgraph.solvers.program import EvaluatedPoint


def needs_dual_refinement(point: EvaluatedPoint) -> bool:
    program = point.program
    row_count = sum(map(count_triangle_entries, program.orders)) + program.smooth_count
    if not program.blocks or row_count > DUAL_REFINEMENT.max_rows:
        return False
    if not has_time_for(DUAL_REFINEMENT.flops_per_cubed_row * row_count**3):
        return False
    inverse = point.dual[program.diagonal_rows - program.cones.size] / max(program.weights)
    return (
        bool(inverse @ point.diagonal > DUAL_REFINEMENT.min_mean_inverse_diagonal * program.size)
        and not program.operators
    )


class RefinedDual(NamedTuple):
    """The corrected duals, and the local norm of the corresponding Newton step."""

    y: Array
    step_norm: float


def refine_dual(point: EvaluatedPoint, y: Array) -> RefinedDual:
    """Make the free variables of an equilibrated program stationary.

    The correction goes to the duals of the smooth terms and the active linear constraints.
    """
    program, cones = point.program, point.program.cones
    free_variables = np.flatnonzero(~program.f.is_active(point.x))
    residual = program.f.compute_min_subgradient(point.x, -(program.GT @ y))[free_variables]
    row, G = np.arange(cones.size), program.G[:, free_variables].toarray()
    active = row[(row < cones.zero) | ((row < cones.zero + cones.nonneg) & (y[row] > 0))]
    root = block_diag(np.eye(program.smooth_count), *_compute_hessian_roots(point))
    B, null_basis = root @ G[cones.size :], null_space(G[active])
    reduced_root = (
        np.vstack([B, np.diag(np.sqrt(program.f.curvature[free_variables]))]) @ null_basis
    )
    u = residual @ null_basis @ pinv(reduced_root, rtol=1e-14)
    step_norm = np.linalg.norm(u) / np.sqrt(min(program.weights))
    u = u[: len(B)]
    y = y.copy()
    y[cones.size :] += u @ root
    if len(active) and len(free_variables):
        y[active] += lstsq(G[active].T, residual - u @ B)[0]
        y[cones.rows["nonneg"]] = y[cones.rows["nonneg"]].clip(0)
    return RefinedDual(y, float(step_norm))


def _compute_hessian_roots(point: EvaluatedPoint) -> list[Array]:
    """For each block M = C C', the map V -> sqrt(w) inv(C) V inv(C)' of its rows."""
    roots = []
    for block, M in zip(point.program.blocks, point.matrices, strict=True):
        inverse = solve_triangular(np.linalg.cholesky(M), np.eye(len(M)), lower=True)
        whole = build_congruence_matrix(triangle(len(M)), inverse)
        roots.append(np.sqrt(block.weight) * whole[:, block.triangle.triangle_indices])
    return roots
