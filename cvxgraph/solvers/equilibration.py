"""Equilibration of a program, so that no method or residual depends on the user's units."""

from dataclasses import replace

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.solvers.cones import compute_positive_root
from cvxgraph.solvers.program import PrimalDualPoint, Program, Separable


def compute_cold_start(program: Program) -> Array:
    """An initial point at which the variables on the diagonals of the M_b have equal cost.

    Along any ray, the minimiser has a linear cost of sum_b w_b order_b. For the graphical lasso
    this gives diag(1 / S_ii), and for a Laplacian a complete graph with weights proportional to 1 /
    s.
    """
    f, on_diagonal = program.expand_squares(), program.on_diagonal
    cost_per_variable = np.dot(program.weights, program.orders) / max(on_diagonal.sum(), 1)
    # The minimiser of cost x + curvature x^2 / 2 - cost_per_variable log x.
    curvature = f.curvature + (program.quadratic_curvature if program.smooth_count else 0)
    cost = np.where(curvature > 0, f.right, abs(f.right))
    denominator = 2 * compute_positive_root(cost, cost_per_variable * curvature)
    has_cost = on_diagonal & (denominator > 0)
    x = np.zeros(len(cost))
    x[has_cost] = 2 * cost_per_variable / denominator[has_cost]
    x[on_diagonal & ~has_cost] = np.median(x[has_cost]) if has_cost.any() else 1
    return f.clip(x * _compute_feasible_scale(program, x))


def tighten_epigraphs(program: Program, x: Array, unknown: Array) -> Array:
    """x, with each `unknown` t of a cone f(u) <= t at f(u), as a smooth function of t may need."""
    heads, x = program.cones.heads, x.copy()
    own = program.G[heads].tocoo()
    is_own = unknown[own.col] & (np.bincount(own.row)[own.row] == 1)
    margins = program.cones.compute_margins(program.G @ x + program.h)
    x[own.col[is_own]] -= margins[own.row[is_own]] / own.data[is_own]
    return x


def _compute_feasible_scale(program: Program, x: Array) -> float:
    """The multiple of x that the linear constraints require, or 1 if they allow it."""
    cones = program.cones
    linear = cones.zero + cones.nonneg
    if not linear:
        return 1.0
    slope, constant = (program.G @ x)[:linear], program.h[:linear]
    crossing = slope * constant < 0
    roots = -constant[crossing] / slope[crossing]
    equality, increasing = np.flatnonzero(crossing) < cones.zero, slope[crossing] > 0
    if equality.any():
        return float(np.median(roots[equality]))
    return float(
        np.clip(1, roots[increasing].max(initial=0), roots[~increasing].min(initial=np.inf))
    )


def get_diagonal(program: Program, x: Array) -> Array:
    """The magnitudes of the diagonal entries of the M_b at x."""
    return make_positive((program.G @ x + program.h)[program.diagonal_rows])


def make_positive(diagonal: Array) -> Array:
    """Replace non-positive entries of `diagonal` by its largest magnitude, or by 1."""
    return np.where(diagonal > 0, diagonal, abs(diagonal).max(initial=0) or 1)


def measure_drift(sizes: Array, before: Array) -> float:
    """The largest ratio, in either direction, between `sizes` and `before`."""
    return float(np.exp(abs(np.log(sizes / before)).max(initial=0)))


class Equilibration:
    """A scaling that gives the M_b a unit diagonal, and other rows and all columns unit norm."""

    def __init__(self, program: Program, diagonal: Array) -> None:
        self.diagonal = diagonal
        self.row = np.zeros(len(program.h))
        roots = np.split(diagonal**-0.5, np.cumsum(program.orders))
        for block, root in zip(program.blocks, roots, strict=False):
            self.row[block.rows] = root[block.triangle.rows] * root[block.triangle.cols]
        # Without a log det, `Preconditioning` has already scaled every variable to about 1.
        self.unit = np.full(program.G.shape[1], 0.0 if program.blocks else 1.0)
        self._propagate_scales(program)
        self.row[program.smooth_rows] = 1  # scaling them would change the objective

    def _propagate_scales(self, program: Program) -> None:
        """Propagate scales from the log-det blocks, through the rows that share variables."""
        squared, sizes = program.GT_squared, program.cones.sizes
        cone, heads = self.row[: program.cones.size], np.cumsum(sizes) - sizes
        f = program.f
        curvature = f.curvature + 2 * program.quadratic_curvature
        cost = np.maximum(abs(f.left), abs(f.right)) + np.sqrt(curvature)
        while True:
            found = _fill_missing_scales(self.unit, np.sqrt(squared @ self.row**2))
            if len(cone):
                norms = np.sqrt(program.G_squared @ self.unit**2)[: len(cone)]
                # The rows of one cone need a common scale, or the cone would change.
                found |= _fill_missing_scales(
                    cone, np.repeat(np.maximum.reduceat(norms, heads), sizes)
                )
            if self.unit.all() and cone.all():
                break
            # Prefer curvature: a weak penalty gives a scale at which every entry looks like zero.
            guesses = cost * (curvature > 0), cost, np.ones_like(cost)
            if not (found or any(_fill_missing_scales(self.unit, guess) for guess in guesses)):
                break
        cone[cone == 0] = 1

    def apply(self, program: Program) -> Program:
        G = program.G.copy()
        G.data *= self.row[G.indices] * np.repeat(self.unit, np.diff(G.indptr))
        return replace(program, f=program.f.rescale(self.unit), G=G, h=self.row * program.h)

    def transform(self, solution: PrimalDualPoint) -> PrimalDualPoint:
        return PrimalDualPoint(solution.x / self.unit, solution.y / self.row)

    def undo(self, program: Program, solution: PrimalDualPoint) -> PrimalDualPoint:
        return PrimalDualPoint(
            unscale_point(program.f, solution.x, self.unit), solution.y * self.row
        )


def unscale_point(f: Separable, x: Array, unit: Array, origin: Array | float = 0.0) -> Array:
    """origin + unit * x, with rounding error moving no entry off or across a bound of f."""
    at_lower, at_upper = x <= (f.lower - origin) / unit, x >= (f.upper - origin) / unit
    return f.clip(np.where(at_lower, f.lower, np.where(at_upper, f.upper, origin + x * unit)))


def _fill_missing_scales(scales: Array, norms: Array) -> bool:
    """Set each zero scale to 1 / norm, where the norm is positive. Return whether any was set."""
    new = (scales == 0) & (norms > 0)
    scales[new] = 1 / norms[new]
    return bool(new.any())
