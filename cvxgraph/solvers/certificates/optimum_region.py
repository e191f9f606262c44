"""A region proved to contain the optimum, around a point that is stationary to rounding error.

Let (x, y) satisfy the KKT conditions, except that y's smooth rows differ from the gradient at x by
d in the local norm, and that the complementarity gap is g. Let D = x* - x, and

    N^2 = (sum_b w_b t_b^2 + |F D|^2 + curvature'D^2) / w,   t_b = |inv(C_b) M_b(D) inv(C_b)'|_F,

with w the smallest weight. Subdifferentials and normal cones are monotone, and a log det is
self-concordant, so N^2 / (1 + N) <= d N + g. If g is at rounding level, N is about d. A composite
function adds nothing to N: only the monotonicity of its gradient is used.
"""

from functools import cached_property

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import MACHINE_EPSILON
from cvxgraph.settings.solvers import CERTIFICATE
from cvxgraph.solvers.certificates.bound_propagation import propagate_bounds
from cvxgraph.solvers.pattern import TrianglePattern
from cvxgraph.solvers.program import EvaluatedPoint, PrimalDualPoint, Program, SmoothPoint


class KktResiduals:
    """The residuals of the KKT conditions that are linear in (x, y), for a scaled program."""

    def __init__(self, program: Program, reference_point: PrimalDualPoint) -> None:
        x, cones, size = reference_point.x, program.cones, abs(program.G)
        rows = (program.G @ x + program.h)[: cones.size]
        # By Moreau's decomposition, these two are in the cone and its dual, and orthogonal.
        self.slack = cones.project(rows - reference_point.y[: cones.size])
        multipliers = reference_point.y[: cones.size] - (rows - self.slack)
        multipliers[cones.rows["nonneg"]] *= self.slack[cones.rows["nonneg"]] == 0
        self.y = np.r_[multipliers, reference_point.y[cones.size :]]
        if program.has_composite:  # it has no known curvature to absorb an error in its gradient
            smooth = SmoothPoint(program, (program.G @ x + program.h)[program.smooth_rows])
            exact = np.where(np.isfinite(smooth.value), -smooth.gradient, np.nan)
            np.copyto(self.y[program.smooth_rows], exact, where=~program.is_quadratic)
        row_sizes = 1 + (size @ abs(x) + abs(program.h))[: cones.size] + abs(multipliers)
        self.primal = abs(rows - self.slack) + MACHINE_EPSILON * row_sizes
        dual_sizes = 1 + abs(self.y) @ size
        self.dual = (
            abs(program.f.compute_min_subgradient(x, -(program.GT @ self.y)))
            + MACHINE_EPSILON * dual_sizes
        )
        self.relative_primal = float((self.primal / row_sizes).max(initial=0))
        self.relative_dual = self.dual / dual_sizes


class OptimumRegion:
    """`radius` is the bound on N. It is infinite if the reference point gives no bound.

    If some rows are only tangents of the constraints (`is_linearized`), nothing is inferred about
    the optimum's multipliers.
    """

    def __init__(
        self, program: Program, reference_point: PrimalDualPoint, is_linearized: bool
    ) -> None:
        self.is_linearized = is_linearized
        self.program, self.x = program, reference_point.x
        self.point, self.residuals = (
            EvaluatedPoint(program, reference_point.x),
            KktResiduals(program, reference_point),
        )
        self.weight, self.radius = min(program.weights, default=1.0), np.inf
        if (
            not np.isfinite(self.point.value)
            or not self.residuals.relative_primal <= CERTIFICATE.max_reference_residual
        ):
            return
        residuals, free = self.residuals, np.isinf(self.sensitivities)
        if not (residuals.relative_dual[free] <= CERTIFICATE.max_reference_residual).all():
            return
        d = (
            self._compute_gradient_error()
            + residuals.dual[~free] @ self.sensitivities[~free] / self.weight
        )
        g = residuals.dual[free] @ (1 + abs(self.x[free])) / self.weight
        multiplier_sizes = 1 + abs(residuals.y[: program.cones.size])
        self.radius = _solve_radius(d, g + multiplier_sizes @ residuals.primal / self.weight)
        if program.cones.size and self.radius < 0.1 and not is_linearized:
            # Where a multiplier's change is proportional to N, so is its contribution to g.
            rates, start = self._multiplier_rates
            known = rates < np.inf
            contribution = rates[known] @ residuals.primal[known] / self.weight
            g += (
                multiplier_sizes[~known] @ residuals.primal[~known] / self.weight
                + contribution * start
            )
            self.radius = min(self.radius, _solve_radius(d + contribution / (1 - self.radius), g))

    @cached_property
    def sensitivities(self) -> Array:
        """A bound on each variable's distance from the optimum, per unit of N."""
        program, f, rows = self.program, self.program.f, self.point.rows
        radii = np.full(len(rows), np.inf)
        radii[program.smooth_rows] = np.sqrt(self.weight * self._inverse_curvatures)
        radii[program.cones.rows["zero"]] = 0
        for block in program.blocks:
            products = _bound_entries(block.triangle, rows[block.rows])
            radii[block.rows] = np.sqrt(self.weight / block.weight) * products
        with np.errstate(divide="ignore"):
            own = np.where(f.lower == f.upper, 0, np.sqrt(self.weight / f.curvature))
        return propagate_bounds(program.G, radii, own)

    @cached_property
    def _inverse_curvatures(self) -> Array:
        """For each row of F, the inverse of a lower bound on g's curvature."""
        bounds = np.ones(self.program.smooth_count)
        for term, rows in self.program.operator_blocks:
            bounds[rows] = 1 / term.min_eigenvalue if term.min_eigenvalue else np.inf
        return bounds

    @property
    def distances(self) -> Array:
        """The bound on t_b, for each block."""
        return self.radius * np.sqrt(self.weight / np.array(self.program.weights))

    @property
    def radii(self) -> Array:
        """The bound on |x* - x|, for each variable."""
        f = self.program.f
        return np.where(f.lower == f.upper, 0, self.radius * (self.sensitivities + MACHINE_EPSILON))

    def absent(self) -> Array:
        """The zeros that stay zero: their gradient stays strictly inside the subdifferential."""
        f, cones = self.program.f, self.program.cones
        if self.is_linearized or not self.radius < 0.1:
            return (f.lower == 0) & (f.upper == 0)
        rates, start = self._multiplier_rates
        size, growth = abs(self.program.G), self.radius / (1 - self.radius)
        uncertainty = (
            self._gradient_rates * growth + (rates * (growth + start)) @ size[: cones.size]
        )
        above = (f.upper <= 0) | (self._negative_gradient + uncertainty < f.right)
        below = (f.lower >= 0) | (self._negative_gradient - uncertainty > f.left)
        return (self.x == 0) & above & below

    def _compute_gradient_error(self) -> float:
        """d, with an allowance for the rounding in each inverse."""
        program, point = self.program, self.point
        error = self.residuals.y - np.r_[np.zeros(program.cones.size), point.dual]
        squares = error[program.smooth_rows] ** 2
        total, rounding = squares[squares > 0] @ self._inverse_curvatures[squares > 0], 0.0
        for block, factor in zip(program.blocks, point.factors, strict=True):
            shape, E, M = block.triangle, error[block.rows], point.rows[block.rows]
            product = E * M if shape.is_diagonal else shape.sparse(E) @ shape.matrix(M)
            total += abs((product * product.T).sum()) / block.weight
            trace = factor.gradient[shape.diagonal] @ M[shape.diagonal]
            rounding += 4 * MACHINE_EPSILON * trace * np.sqrt(shape.order * block.weight)
        return float((np.sqrt(total) + rounding) / np.sqrt(self.weight))

    @cached_property
    def _negative_gradient(self) -> Array:
        return self.program.GT @ np.r_[self.residuals.y[: self.program.cones.size], self.point.dual]

    @cached_property
    def _gradient_rates(self) -> Array:
        """A bound on the change in each entry of the smooth gradient, per unit of N / (1 - N)."""
        program, dual = self.program, np.r_[np.zeros(self.program.cones.size), self.point.dual]
        rates = np.zeros(len(dual))
        rates[program.smooth_rows] = np.where(program.is_quadratic, np.sqrt(self.weight), np.inf)
        for block in program.blocks:
            products = _bound_entries(block.triangle, dual[block.rows])
            rates[block.rows] = np.sqrt(self.weight / block.weight) * products
        return rates @ abs(program.G) + np.sqrt(program.f.curvature * self.weight)

    @cached_property
    def _multiplier_rates(self) -> tuple[Array, float]:
        """Rates and an offset `start`, with |y* - y| <= rates (N / (1 - N) + start) on cone rows.

        An inactive row has a zero multiplier. A variable that is proved free gives an equation.
        """
        program, x, radii = self.program, self.x, self.radii
        f, cones, K = program.f, program.cones, program.G[: program.cones.size]
        interior = (abs(x) > radii) | (f.left == f.right)
        interior &= ((x - f.lower > radii) | (f.lower == -np.inf)) & (
            (f.upper - x > radii) | (f.upper == np.inf)
        )
        known, linear = np.full(cones.size, np.inf), cones.rows["nonneg"]
        margin = self.residuals.slack - self.residuals.primal - abs(K) @ radii
        known[linear] = np.where(margin[linear] > 0, 0, np.inf)
        rates = self._gradient_rates + self.weight
        start = (abs(f.compute_min_subgradient(x, -self._negative_gradient)) / rates)[interior].max(
            initial=0
        ) + MACHINE_EPSILON
        return propagate_bounds(K.T, np.where(interior, rates, np.inf), known), float(start)


def _bound_entries(shape: TrianglePattern, vector: Array) -> Array:
    """For X = C C', a bound on each entry of the vector of C V C', given |V|_F = 1."""
    diagonal = vector[shape.diagonal]
    squares = diagonal[shape.rows] * diagonal[shape.cols]
    return np.sqrt(squares + (shape.rows != shape.cols) * vector**2 / 2)


def _solve_radius(d: float, g: float) -> float:
    """The largest N with N^2 / (1 + N) <= d N + g."""
    if not d < 1:
        return np.inf
    return float((d + g + np.sqrt((d + g) ** 2 + 4 * (1 - d) * g)) / (2 * (1 - d)))
