"""Numerical tests of how a subproblem's terms and constraints respond to changes of its graphs."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.settings.modeling import GRAPH_VARIABLE
from cvxgraph.solvers.canonicalization.expressions import draw_value, evaluate, evaluate_residual


def is_scale_invariant(constraints: Sequence[cp.Constraint], graph: GraphVariable) -> bool:
    """Whether every positive multiple of a feasible matrix is feasible.

    A constraint is a cone, so this holds if each argument is homogeneous of degree 1 in the graph.
    """
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 1.5, len(graph.pattern)) / _get_positive(graph.entry_units)
    for constraint in constraints:
        others = {id(variable): draw_value(variable, rng) for variable in constraint.variables()}
        for side in constraint.args if id(graph.entries) in others else ():
            points = (others | {id(graph.entries): c * x} for c in (0, 1, 2, -1, -2))
            try:
                with np.errstate(all="ignore"):
                    zero, *values = (evaluate(side, point) for point in points)
            except TypeError, ValueError:  # outside the domain, or a parameter has no value
                return False
            doubled = 2 * np.array(values[::2])
            if zero.any() or not np.allclose(
                values[1::2], doubled, GRAPH_VARIABLE.invariance_tol, 0, equal_nan=True
            ):
                return False
    return True


def is_monotone_in_edges(
    terms: Sequence[cp.Expression],
    constraints: Sequence[cp.Constraint],
    graphs: Sequence[GraphVariable],
) -> bool:
    """Test, at seeded random points of the whole problem, what screening proves by structure.

    Adding edges outside the working set must not lower a term or a constraint's violation.
    """
    rng = np.random.default_rng(0)
    nodes = [*terms, *constraints]
    others = {id(v): draw_value(v, rng) for node in nodes for v in node.variables()}
    inside = [graph.draw_matrix(rng, graph.pattern) for graph in graphs]
    outside = [graph.draw_matrix(rng) for graph in graphs]

    def evaluate_nodes(size: float, step: float) -> list[Any]:
        point = dict(others)
        for graph, M, E in zip(graphs, inside, outside, strict=True):
            length = abs(step) if graph.structure.nullity else step  # weights cannot be negative
            point |= graph.substitute_matrix(size * M + length * E)
        values = [evaluate(term, point) for term in terms]
        return values + [evaluate_residual(constraint, point) for constraint in constraints]

    # A small step shows a term's slope. A large one shows a bound that is far from the data's size.
    with np.errstate(all="ignore"):
        for size, step in (1.0, 1e-4), (1e3, 1e3):
            restricted = evaluate_nodes(size, 0)
            for sign in 1, -1:
                for before, after in zip(
                    restricted, evaluate_nodes(size, sign * step), strict=True
                ):
                    if np.any(after < before - GRAPH_VARIABLE.invariance_tol * abs(before)):
                        return False
    return True


def _get_positive(units: Array) -> Array:
    return np.where(units > 0, units, 1)
