"""Constraint violations at a candidate, and partial minimisation over omitted variables."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.certify.candidate import MatrixRequirements
from cvxgraph.certify.report import Violation
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.settings.certify import FEASIBILITY
from cvxgraph.solvers.canonicalization.expressions import (
    evaluate,
    evaluate_residual,
    get_value,
    set_value,
)
from cvxgraph.solvers.canonicalization.inspection import describe_expression
from cvxgraph.solvers.session import Session
from cvxgraph.solvers.settings import SolveSettings

OPERATOR_SYMBOLS = {"Inequality": " <= ", "Equality": " == "}


def find_violations(subproblem: Subproblem) -> list[Violation]:
    """The model's constraints that are violated at the variables' current values."""
    built_in = {id(c) for graph in subproblem.graphs for c in graph.constraints}
    constraints = [c for c in subproblem.objective_and_constraints[1:] if id(c) not in built_in]
    violations = []
    for number, constraint in enumerate(constraints):
        amounts = np.nan_to_num(evaluate_residual(constraint), nan=np.inf)
        if not np.any(amounts):
            continue
        relative_amounts = np.where(
            amounts == 0,
            0,
            amounts / _estimate_constraint_scale(constraint, subproblem, amounts.shape),
        )
        worst = np.unravel_index(relative_amounts.argmax(), relative_amounts.shape)
        operator = OPERATOR_SYMBOLS.get(type(constraint).__name__)
        text = (
            operator.join(map(describe_expression, constraint.args))
            if operator
            else describe_expression(constraint)
        )
        index = tuple(map(int, worst))
        violations.append(
            Violation(number, text, index, float(amounts[worst]), float(relative_amounts[worst]))
        )
    return violations


def _estimate_constraint_scale(
    constraint: cp.Constraint, subproblem: Subproblem, shape: tuple[int, ...]
) -> Any:
    """The scale that makes a violation dimensionless.

    It is the larger of the magnitude of the constraint's sides and their finite-difference
    sensitivity to relative changes of the entries. `T[0, 1] <= 0` has only the second.
    """
    sides = [evaluate(side) for side in constraint.args]
    sizes, rng = [abs(side) for side in sides], np.random.default_rng(0)
    step = FEASIBILITY.finite_difference_step
    saved = [
        (requirements, requirements.graph.entries.value, requirements.graph.value)
        for requirements in MatrixRequirements.from_subproblem(subproblem)
    ]
    for _ in range(4):
        for requirements, values, M in saved:
            entry_scales = requirements.compute_entry_scales(M)[
                requirements.graph.pattern.rows, requirements.graph.pattern.cols
            ]
            signs = rng.choice([-1, 1], len(values))
            requirements.graph.entries.value = values + step * entry_scales * signs
        pairs = zip(constraint.args, sides, strict=True)
        sizes += [abs(evaluate(side) - before) / step for side, before in pairs]
    for requirements, values, _ in saved:
        requirements.graph.entries.value = values
    sizes = [np.nan_to_num(size, posinf=0) for size in sizes]
    return np.max([np.broadcast_to(s if s.shape == shape else s.max(), shape) for s in sizes], 0)


def get_weighted_terms(subproblem: Subproblem) -> list[tuple[float, cp.Expression]]:
    """The objective's terms that have a nonzero weight, with that weight."""
    terms = [(evaluate(factor).item(), term) for factor, term in subproblem.terms]
    return [(weight, term) for weight, term in terms if weight]


def complete_variables(
    subproblem: Subproblem,
    free: Sequence[cp.Variable],
    solve_settings: SolveSettings,
    timeout: float,
) -> Iterator[list[Array]]:
    """Yield values of the `free` variables that minimise the objective with the others fixed.

    Rounding error in the fixed values can make that problem infeasible. The values at their
    projection onto the feasible set are then yielded.

    Rounding in those can leave no feasible values. Then the nearest feasible point gives some.
    """
    problem, ids = subproblem.problem, {variable.id for variable in free}
    fixed = {v: get_value(v) for v in problem.variables() if v.id not in ids}
    constants = {id(variable): cp.Constant(value) for variable, value in fixed.items()}

    def has_free_variable(node: Any) -> bool:
        return any(variable.id in ids for variable in node.variables())

    def try_solve(objective: Any, constraints: list[cp.Constraint]) -> bool:
        with suppress(ValueError, cp.SolverError):
            session = Session(cp.Problem(cp.Minimize(objective), constraints))
            return session.solve(*solve_settings._replace(deadline=time.monotonic() + timeout))
        return False

    terms = get_weighted_terms(subproblem)
    objective = sum(
        weight * term.tree_copy(constants) for weight, term in terms if has_free_variable(term)
    )
    coupled_constraints = list(filter(has_free_variable, subproblem.objective_and_constraints[1:]))
    converged = try_solve(
        objective, [constraint.tree_copy(constants) for constraint in coupled_constraints]
    )
    if all(get_value(variable) is not None for variable in free):
        yield list(map(get_value, free))
    if coupled_constraints and not converged:
        squared_distance = sum(
            cp.sum_squares((v - x) / (abs(x).max() or 1)) for v, x in fixed.items()
        )
        converged = try_solve(squared_distance, coupled_constraints)
        for variable, value in fixed.items():
            set_value(variable, value)
        if converged:
            yield list(map(get_value, free))
