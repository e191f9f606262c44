"""A rescaled quadratic model around a solution, so that each solve adds significant digits.

With x = solution + step_scale * d, a log det equals its second-order expansion in d to within
step_scale^3, and so does the boundary of a nonlinear cone. Distant inactive constraints are
dropped, and strongly active ones are fixed. The result is a well-scaled quadratic program.
"""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import ITERATIVE_REFINEMENT
from cvxgraph.solvers.cones import Cones
from cvxgraph.solvers.pattern import form_log_det_hessian
from cvxgraph.solvers.program import EvaluatedPoint, PrimalDualPoint, Program, Separable


class LocalQuadraticModel:
    """For an equilibrated program, and a point in its domain with error about `step_scale`."""

    def __init__(self, point: EvaluatedPoint, y: Array, step_scale: float) -> None:
        source, x, f = point.program, point.x, point.program.f
        self.point, self.step_scale, self.multipliers = point, step_scale, y[: source.cones.size]
        negative_gradient = source.GT @ np.r_[self.multipliers, point.dual] - f.curvature * x
        # Each variable stays in one orthant, where its cost is linear.
        side = np.copysign(
            f.left < f.right, np.where(x == 0, negative_gradient - (f.left + f.right) / 2, x)
        )
        self.slope = np.where(side > 0, f.right, f.left)
        lower, upper = f.compute_orthant_bounds(side)
        scaled_gradient = (negative_gradient - self.slope) / step_scale
        fixed = (
            ((x == lower) & (scaled_gradient < -10))
            | ((x == upper) & (scaled_gradient > 10))
            | (lower == upper)
        )
        self.free_variables = np.flatnonzero(~fixed)
        self.limits = np.array([lower, upper])[:, self.free_variables]
        step_bounds = (self.limits - x[self.free_variables]) / step_scale
        self.step_bounds = np.where(
            abs(step_bounds) < ITERATIVE_REFINEMENT.max_scaled_distance,
            step_bounds,
            [[-np.inf], [np.inf]],
        )

    @property
    def is_applicable(self) -> bool:
        largest = self.point.program.cones.sizes.max(initial=len(self.free_variables))
        return bool(len(self.free_variables) and largest <= ITERATIVE_REFINEMENT.max_dense_size)

    def program(self) -> Program:
        point, source, step_scale = self.point, self.point.program, self.step_scale
        G = sp.csr_array(source.G[:, self.free_variables])
        parts, self.base_multipliers = self._linearize_cones()
        self.rows = sp.csr_array(sp.vstack([rows for rows, _ in parts]))
        smooth = sp.vstack([*self._compute_hessian_roots(G), G[source.smooth_rows]])
        h = np.r_[np.concatenate([h for _, h in parts]) / step_scale, np.zeros(smooth.shape[0])]
        G = sp.csc_array(sp.vstack([self.rows @ G[: source.cones.size], smooth]))
        cones = Cones(len(parts[0][1]), len(parts[1][1]), (), (), 0, ())
        curvature = source.f.curvature
        cost = (
            self.slope + curvature * point.x - source.GT @ np.r_[self.base_multipliers, point.dual]
        ) / step_scale
        curvature = curvature + ITERATIVE_REFINEMENT.proximal_curvature * (
            np.diff(source.G[source.smooth_rows.stop :].indptr) == 0
        )
        f = Separable(
            cost[self.free_variables],
            cost[self.free_variables],
            curvature[self.free_variables],
            *self.step_bounds,
        )
        return Program(f, G, h, cones, len(h) - cones.size, (), (), source.operators)

    def undo(self, solution: PrimalDualPoint, length: float) -> PrimalDualPoint:
        """The source's solution after a step of this `length`. Active bounds hold exactly."""
        x, d = self.point.x.copy(), length * solution.x
        moved = np.clip(x[self.free_variables] + self.step_scale * d, *self.limits)
        x[self.free_variables] = np.select(
            [d <= self.step_bounds[0], d >= self.step_bounds[1]], list(self.limits), moved
        )
        multipliers = (
            self.base_multipliers + self.step_scale * solution.y[: self.rows.shape[0]] @ self.rows
        )
        return PrimalDualPoint(x, np.r_[multipliers, self.point.dual])

    def _linearize_cones(self) -> tuple[list[tuple[sp.csr_array, Array]], Array]:
        """Return the equalities, inequalities and squares, and the base multipliers.

        Each of the three is a map of the cone rows and a constant. Their multipliers are added to
        the base.
        """
        cones, multipliers, max_distance = (
            self.point.program.cones,
            self.multipliers,
            ITERATIVE_REFINEMENT.max_scaled_distance * self.step_scale,
        )
        slack, row = self.point.rows[: cones.size], np.arange(cones.size)
        linear, eye = row < cones.zero + cones.nonneg, sp.eye_array(cones.size, format="csr")
        equal = (row < cones.zero) | (linear & (multipliers > np.maximum(max_distance, slack)))
        unequal = linear & ~equal & (slack < max_distance)
        # Near v = slack - multipliers, slack = project(v) is linear along each eigenvector.
        eigenvectors, eigenvalues = _eigendecompose_jacobian(cones, slack - multipliers)
        residual = eigenvectors @ (slack - cones.project(slack - multipliers))
        flat, free = (
            eigenvalues < ITERATIVE_REFINEMENT.eigenvalue_tol,
            eigenvalues > 1 - ITERATIVE_REFINEMENT.eigenvalue_tol,
        )
        curved = ~flat & ~free
        root = np.sqrt((1 - eigenvalues[curved]) / eigenvalues[curved])
        parts = [
            (sp.vstack([eye[equal], eigenvectors[flat]]), np.r_[slack[equal], residual[flat]]),
            (eye[unequal], slack[unequal]),
            (
                sp.diags_array(root) @ eigenvectors[curved],
                root * residual[curved] / (1 - eigenvalues[curved]),
            ),
        ]
        return parts, multipliers * (equal | ~linear) - residual[free] @ eigenvectors[free]

    def _compute_hessian_roots(self, G: sp.csr_array) -> list[sp.csr_array]:
        """For each log det, rows whose squares sum to its quadratic term."""
        roots = []
        for block, factor in zip(self.point.program.blocks, self.point.factors, strict=True):
            used = np.flatnonzero(np.diff(G[block.rows].indptr))
            part = G[block.rows][used]
            H = block.weight * form_log_det_hessian(block.triangle, factor, used, part)
            U, order, rank, _ = lapack.dpstrf(H)
            roots.append(sp.csr_array(np.triu(U)[:rank, np.argsort(order)]))
        return roots


def _eigendecompose_jacobian(cones: Cones, v: Array) -> tuple[sp.csr_array, Array]:
    """Eigenvectors, as rows, and eigenvalues of the Jacobian of the nonlinear cones' projection.

    Cones are independent, so one finite difference gives a Jacobian column for all of them.
    """
    sizes, step = cones.sizes, 1e-6 * cones.compute_max_norms(v) + 1e-100
    starts, curved = np.cumsum(sizes) - sizes, np.arange(len(sizes)) >= cones.zero + cones.nonneg
    position = np.arange(cones.size) - np.repeat(starts, sizes)
    perturbations = (step * (position == k) for k in range(sizes[curved].max(initial=0)))
    columns = np.array(
        [(cones.project(v + d) - cones.project(v - d)) / (2 * step) for d in perturbations]
    )
    eigenvectors, eigenvalues = [sp.csr_array((0, cones.size))], [np.empty(0)]
    for size in np.unique(sizes[curved]):
        rows = starts[curved & (sizes == size), None] + np.arange(size)
        e, Q = np.linalg.eigh(columns[:size, rows].transpose(1, 0, 2))
        indices = np.repeat(np.arange(rows.size), size), np.repeat(rows, size, axis=0).ravel()
        eigenvectors.append(
            sp.csr_array((Q.transpose(0, 2, 1).ravel(), indices), (rows.size, cones.size))
        )
        eigenvalues.append(e.ravel())
    return sp.csr_array(sp.vstack(eigenvectors)), np.concatenate(eigenvalues)
