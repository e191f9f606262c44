"""Approximately minimise g'd + d'Hd/2 over a box that contains 0, from products with H."""

import numpy as np
from scipy.linalg import solve_triangular

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import DenseFactor
from cvxgraph.numerics.woodbury import LinearMap
from cvxgraph.settings.solvers import NEWTON
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.builtin.hessian import Hessian, factorize_with_ridge


def solve_box_qp(
    H: Hessian,
    g: Array,
    low: Array,
    high: Array,
    forcing_term: float,
    may_retry: bool,
    budget: Budget,
    gradient_steps: Budget,
) -> Array | None:
    """A step that decreases the model, or None if the active set is too inaccurate to give one.

    Clipping a Newton step can increase the model along directions of high curvature. So entries
    that leave the box are fixed at their bounds, and the others are solved for again. `may_retry`
    allows more such iterations, and finally a safeguarded step, which may use `gradient_steps`.
    If H is formed, an exact solve is tried first.
    """
    if H.matrix is not None and (exact := _solve_by_dual(H, g, low, high, budget)) is not None:
        return exact
    d, gradient, free = np.zeros_like(g), g, np.ones(len(g), bool)
    precondition = H.build_preconditioner(free)
    scaled = precondition(g)
    target_residual = forcing_term**2 * (g @ scaled)
    direct_cost = NEWTON.min_cg_iters + (H.direct_size / NEWTON.direct_size_unit) ** 2
    max_iters = int(min(direct_cost, NEWTON.max_cg_iters))
    steps, best, best_value = [], None, 0.0
    for _ in range(3 * NEWTON.active_set_iters if may_retry else NEWTON.active_set_iters):
        unclipped, gradient, solved = run_conjugate_gradients(
            H, precondition, d, gradient, scaled, target_residual, max_iters, budget
        )
        if budget.expired:
            return best
        if not solved and H.form_explicitly():
            return solve_box_qp(H, g, low, high, forcing_term, True, budget, gradient_steps)
        if not solved and H.program.entrywise and H.matrix is None and H.F is not None:
            return None  # ill-conditioned, with no good preconditioner: ADMM is faster
        steps.append(unclipped)
        unclipped_value = unclipped @ (g + gradient) / 2
        d = unclipped.clip(low, high)
        leaving = d != unclipped
        if leaving.any():
            gradient = g + H(d)
        value = d @ (g + gradient) / 2
        if value < best_value:
            best, best_value = d, value
        if unclipped_value >= 0 or value <= 0.7 * unclipped_value:
            break
        if not may_retry and unclipped_value < -NEWTON.large_decrease and value > 0:
            return None
        free = free & ~leaving
        precondition = H.build_preconditioner(free)
        # The newly fixed entries may have dominated the gradient that set the target residual.
        target_residual = min(target_residual, forcing_term**2 * (g @ precondition(g)))
        scaled = precondition(gradient)
    if best is None and may_retry:
        return _compute_safeguarded_step(H, g, low, high, steps[0], gradient_steps)
    return best


def _solve_by_dual(H: Hessian, g: Array, low: Array, high: Array, budget: Budget) -> Array | None:
    """The exact minimiser for an explicit H, or None if it is too costly or inaccurate.

    One factorisation serves every active set. Each round adds the violated bounds to the active
    ones. Their multipliers solve a nonnegative least-squares problem in those entries of inv(H).
    """
    from scipy.optimize import nnls  # slow to load, and most fits never need it

    assert H.matrix is not None
    if (factor := factorize_with_ridge(H.matrix)) is None:
        return None
    d = unbounded = -factor.solve(g)
    entries, signs, columns = np.empty(0, int), np.empty(0), np.empty((len(g), 0))
    for _ in range(NEWTON.max_dual_rounds):
        if not len(added := np.flatnonzero((d < low) | (d > high))):
            return d if d @ (g + H.matrix @ d / 2) < 0 else None
        if len(entries) + len(added) > NEWTON.max_dual_bounds or budget.expired:
            break
        entries, signs = np.r_[entries, added], np.r_[signs, np.where(d < low, 1, -1)[added]]
        normals = (np.arange(len(g))[:, None] == added) * signs[-len(added) :]
        columns = np.hstack([columns, factor.solve(normals)])
        if (gram := DenseFactor(signs[:, None] * columns[entries])).log_det == -np.inf:
            break
        bounds = np.where(signs > 0, low[entries], high[entries])
        violations = signs * (bounds - unbounded[entries])
        try:
            multipliers = nnls(gram.root.T, solve_triangular(gram.root, violations, lower=True))[0]
        except RuntimeError, ValueError:  # its iteration limit, or an overflow
            break
        d, is_active = unbounded + columns @ multipliers, multipliers > 0
        d[entries] = np.where(
            is_active, bounds, signs * np.maximum(signs * d[entries], signs * bounds)
        )
        entries, signs, columns = entries[is_active], signs[is_active], columns[:, is_active]
    return None


def _compute_safeguarded_step(
    H: Hessian, g: Array, low: Array, high: Array, step: Array, gradient_steps: Budget
) -> Array | None:
    """Backtrack until the clipped step decreases the model, or take a scaled gradient step.

    Return None for a negligible decrease, which the caller would mistake for convergence to
    rounding error.
    """
    shorter = ((length * step).clip(low, high) for length in 0.5 ** np.arange(1, 12))
    d = next((d for d in shorter if d @ (g + H(d) / 2) < 0), None)
    if d is None:
        if not gradient_steps.spend():
            return None
        d = (-g / H.diagonal).clip(low, high)
        d = d * min(1, -(g @ d) / max(d @ H(d), 1e-300))
    return d if -(g @ d) > NEWTON.min_decrease else None


def run_conjugate_gradients(
    H: LinearMap,
    precondition: LinearMap,
    d: Array,
    gradient: Array,
    scaled: Array,
    target_residual: float,
    max_iters: int,
    budget: Budget,
) -> tuple[Array, Array, bool]:
    """Minimise the model over the free entries of d by preconditioned conjugate gradients.

    `scaled` is the preconditioned `gradient`. Return d, the gradient at d, and whether
    `target_residual` was reached. Each direction is reorthogonalised against the first ones, or
    rounding error would grow until it changed an inexact step, and so a non-convex fit's graph.
    """
    direction, previous_size = np.zeros_like(d), 1.0
    capacity = min(NEWTON.max_cg_directions, NEWTON.max_cg_stored_entries // (len(d) + 1))
    directions, products = np.empty((2, capacity, len(d)))
    count = 0
    for _ in range(max_iters):
        size = float(gradient @ scaled)
        if size <= target_residual:
            return d, gradient, True
        direction = size / previous_size * direction - scaled
        if count > 1:
            direction -= (products[:count] @ direction) @ directions[:count]
            # The slope is -size in exact arithmetic. Restart if rounding error has taken over.
            if not abs(gradient @ direction + size) < size / 2:
                direction, count = -scaled, 0
        product = H(direction)
        curvature = direction @ product
        if curvature <= 0 or budget.expired:
            break
        if count < capacity:
            directions[count], products[count] = direction, product / curvature
            count += 1
        length, previous_size = size / curvature, size
        d, gradient = d + length * direction, gradient + length * product
        scaled = precondition(gradient)
    return d, gradient, False
