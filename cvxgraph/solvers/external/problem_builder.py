"""Express a program as a parameterised CVXPY problem, for repeated solves."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.solvers.certificates.residuals import zero_pinned_variables
from cvxgraph.solvers.operators.kronecker_quadratic import KroneckerQuadratic
from cvxgraph.solvers.pattern import TrianglePattern, triangle
from cvxgraph.solvers.program import PrimalDualPoint, Program


class CvxpyProblemBuilder:
    """For programs that differ only in their linear costs and their constants h."""

    def __init__(self, program: Program) -> None:
        f, size = program.f, program.G.shape[1]
        self.x = x = cp.Variable(size)
        self.cost, self.h = cp.Parameter(size), cp.Parameter(len(program.h))
        self.G, self.nonsmooth = program.G.tocsr(), np.flatnonzero(f.left < f.right)
        low, high = np.flatnonzero(f.lower > -np.inf), np.flatnonzero(f.upper < np.inf)

        # Write absolute values in epigraph form, since the duals identify the zero entries.
        sizes, self.l1_weights = cp.Variable(len(self.nonsmooth)), cp.Parameter(len(self.nonsmooth))
        self.sides = [
            (self.nonsmooth, 1, sizes + x[self.nonsmooth] >= 0),
            (self.nonsmooth, -1, sizes - x[self.nonsmooth] >= 0),
            (low, 1, x[low] >= f.lower[low]),
            (high, -1, x[high] <= f.upper[high]),
        ]
        self.sides = [side for side in self.sides if len(side[0])]
        objective = self.cost @ x + (self.l1_weights @ sizes if len(self.nonsmooth) else 0)
        if f.curvature.any():
            objective += f.curvature @ cp.square(x) / 2
        if len(plain := program.cones.size + np.flatnonzero(~program.in_operator)):
            objective += cp.sum_squares(self.rows(plain)) / 2
        equalities = []
        for term, span in program.operator_blocks:
            assert isinstance(term, KroneckerQuadratic)  # any other has been compiled to cones
            rows = self.rows(program.cones.size + np.r_[span])
            X = cp.reshape(rows, term.shape, order="F")
            X = X if term.A is None else term.A @ X
            if term.B is not None:  # an intermediate variable avoids p^4 coefficients
                equalities.append((intermediate := cp.Variable(X.shape)) == X)
                X = intermediate @ term.B
            objective += cp.sum_squares(X) / 2
        for block in program.blocks:
            objective -= block.weight * self.log_det(block.triangle, block.rows)
        self.cones = self._build_cone_constraints(program)
        constraints = (
            [side[-1] for side in self.sides] + [cone[0] for cone in self.cones] + equalities
        )
        # SCS rejects a problem without a constraint.
        self.problem = cp.Problem(cp.Minimize(objective), constraints or [cp.Variable() == 0])

    def rows(self, index: Any) -> cp.Expression:
        return self.G[index] @ self.x + self.h[index]

    def matrix(self, shape: TrianglePattern, rows: slice) -> cp.Expression:
        return cp.reshape(shape.basis @ self.rows(rows), (shape.order, shape.order), order="C")

    def log_det(self, shape: TrianglePattern, rows: slice) -> cp.Expression:
        if shape.is_diagonal:
            return cp.sum(cp.log(self.rows(rows)))
        return cp.log_det(self.matrix(shape, rows))

    def _build_cone_constraints(
        self, program: Program
    ) -> list[tuple[cp.Constraint, Any, Callable]]:
        """Each constraint, its rows, and the map from its dual value to those rows of y."""
        cones = program.cones
        found: list[tuple[cp.Constraint, Any, Callable]] = []
        if cones.zero:
            found.append((self.rows(cones.rows["zero"]) == 0, cones.rows["zero"], np.negative))
        if cones.nonneg:
            found.append((self.rows(cones.rows["nonneg"]) >= 0, cones.rows["nonneg"], np.asarray))
        for size in set(cones.soc):
            index = cones.soc_heads[cones.soc_sizes == size] + np.arange(size)[:, None]
            body = cp.reshape(self.rows(index[1:].ravel()), index[1:].shape, order="C")
            found.append((cp.SOC(self.rows(index[0]), body, axis=0), index, np.vstack))
        for order, rows in zip(cones.psd, cones.psd_rows, strict=True):
            found.append((self.matrix(triangle(order), rows) >> 0, rows, triangle(order).vector))
        for name, cone, alpha in ("exp", cp.ExpCone, ()), ("power", cp.PowCone3D, [cones.power]):
            index = np.r_[cones.rows[name]].reshape(-1, 3).T
            if index.size:
                constraint = cone(*map(self.rows, index), *map(np.array, alpha))
                found.append((constraint, index, np.vstack))
        return found

    def supports(self, program: Program) -> bool:
        """Whether every non-smooth variable of `program` has an epigraph variable."""
        return bool(np.isin(np.flatnonzero(program.f.left < program.f.right), self.nonsmooth).all())

    def solve(self, program: Program, run: Callable[[cp.Problem], None]) -> PrimalDualPoint:
        """The solver's solution, with exact zeros where its duals imply them."""
        f = program.f
        self.cost.value, self.h.value = (f.left + f.right) / 2, program.h
        self.l1_weights.value = (f.right - f.left)[self.nonsmooth] / 2
        run(self.problem)
        y = np.zeros(len(program.h))
        for constraint, rows, read in self.cones:
            y[rows] = read(constraint.dual_value)
        # By complementarity a slack or its dual is zero at the optimum: zero the smaller one.
        x = f.snap_to_active_set(self.x.value, self._compute_subgradient(program), 1.0)
        return PrimalDualPoint(f.clip(zero_pinned_variables(program, x, y)), y)

    def _compute_subgradient(self, program: Program) -> Array:
        """The subgradient of the separable term, from the duals of its epigraphs and bounds."""
        slopes = self.cost.value + program.f.curvature * self.x.value
        for index, sign, constraint in self.sides:
            slopes[index] -= sign * constraint.dual_value
        return slopes
