"""Smooth constraints, by the linearly constrained Lagrangian method (Robinson, 1972).

With l the tangent of c at the last solution and y its multipliers, the constraint c(x) <= 0 becomes

    the constraint l(x) <= 0,    and the objective term y'(c(x) - l(x)).

Repeated solves converge quadratically. At the point of tangency both problems have the same KKT
conditions, in which the Jacobian of l cancels. So a certificate there holds for the original.
"""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Inequality

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import LINEARIZATION
from cvxgraph.solvers.canonicalization.coefficients import (
    CoefficientExtractor,
    UnsupportedExpressionError,
    get_separable_power,
)
from cvxgraph.solvers.canonicalization.expressions import Substitutions, evaluate
from cvxgraph.solvers.canonicalization.lifting import Context, Lifting
from cvxgraph.solvers.canonicalization.smooth_terms import SmoothTerm


class LinearizedConstraint:
    """`tangent` and `term` replace the `original`. Until the first update, both are vacuous."""

    def __init__(self, original: Inequality) -> None:
        """Raise UnsupportedExpressionError unless the constraint is smooth, with few rows."""
        self.original, self.variables = original, original.variables()
        self.values = cp.vec(original.expr, order="F")
        count, width = original.size, sum(variable.size for variable in self.variables)
        if count > LINEARIZATION.max_rows or count * width > LINEARIZATION.max_jacobian_entries:
            raise UnsupportedExpressionError
        lifting = Lifting(CoefficientExtractor(self.variables), True, True)
        lifted = lifting.lift(self.values, Context.SMOOTH)
        self.function = SmoothTerm(self.values, lifted, lifting.smooth_atoms)
        self.extractor, self.treatment = lifting.extractor, f"linearised; {lifting.describe()}"
        # Squares alone need only second-order cones, which are as fast.
        is_quadratic = all(get_separable_power(atom.original) for atom in lifting.smooth_atoms)
        is_simple = len(self.extractor.variables) == len(self.variables)
        if lifting.rows or is_quadratic or self.function.is_linear or not is_simple:
            raise UnsupportedExpressionError

        def create_parameter(*shape: int, **attributes: bool) -> cp.Parameter:
            return cp.Parameter(shape, value=np.zeros(shape), **attributes)

        self.multipliers, self.offset = (
            create_parameter(count, nonneg=True),
            create_parameter(count),
        )
        self.jacobians = [create_parameter(count, variable.size) for variable in self.variables]
        each = zip(self.jacobians, self.variables, strict=True)
        self.line = sum((J @ cp.vec(variable, order="F") for J, variable in each), self.offset)
        self.tangent = Inequality(
            cp.reshape(self.line, original.shape, order="F"), cp.Constant(0), original.id
        )
        self.term = self.multipliers @ self.values - self.multipliers @ self.line

    @property
    def parameters(self) -> list[cp.Parameter]:
        return [self.multipliers, self.offset, *self.jacobians]

    def read_multipliers(self) -> None:
        self.multipliers.value = np.ravel(self.tangent.dual_value, order="F").clip(0)

    def update(self) -> bool:
        """Take the tangent at the variables' values. Return whether they are in the domain."""
        if any(variable.value is None for variable in self.variables):
            return False
        x, columns = np.zeros(self.extractor.size), self.extractor.variable_columns
        for variable in self.variables:
            x[columns[variable.id]] = np.ravel(variable.value, order="F")
        try:
            jacobian = self.function.compute_jacobian(self.extractor, x)
        except UnsupportedExpressionError:
            return False
        with np.errstate(all="ignore"):
            offset = evaluate(self.values) - jacobian @ x
        if not np.isfinite(offset).all():
            return False
        self.offset.value = offset
        for J, variable in zip(self.jacobians, self.variables, strict=True):
            own = columns[variable.id]  # a symmetric variable has each of these twice
            J.value = jacobian[:, own] / np.bincount(own)[own]
        return True

    def measure_remainder(self, at: Substitutions) -> float:
        """The largest |c - l| at a point, relative to the size of l's terms."""
        each = zip(self.jacobians, self.variables, strict=True)
        size: Array = abs(self.offset.value) + 1e-300
        size = size + sum(abs(J.value) @ abs(at[id(v)]).ravel(order="F") for J, v in each)
        with np.errstate(all="ignore"):
            return float((abs(evaluate(self.values - self.line, at)) / size).max())


def linearize_constraints(problem: cp.Problem) -> tuple[cp.Problem, list[LinearizedConstraint]]:
    """The problem with its smooth constraints replaced, and those replacements."""
    replaced = {linearized.original.id: linearized for linearized in _iterate_smooth(problem)}
    if not replaced:
        return problem, []
    terms = sum(linearized.term for linearized in replaced.values())
    is_maximized = isinstance(problem.objective, cp.Maximize)
    objective = problem.objective + (cp.Maximize(-terms) if is_maximized else cp.Minimize(terms))
    constraints = [replaced[c.id].tangent if c.id in replaced else c for c in problem.constraints]
    return cp.Problem(objective, constraints), list(replaced.values())


def _iterate_smooth(problem: cp.Problem) -> Iterator[LinearizedConstraint]:
    for constraint in problem.constraints:
        if type(constraint) is Inequality and not constraint.expr.is_affine():
            try:
                yield LinearizedConstraint(constraint)
            except UnsupportedExpressionError:
                continue
