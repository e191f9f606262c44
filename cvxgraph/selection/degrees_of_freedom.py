"""The degrees of freedom of a solution, read from its problem's active set."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np
from scipy.special import gammaln

from cvxgraph._typing import Array
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.selection.active_set import ActiveSet

# The dimensions that the equalities leave are constant along a path, for one presolve.
_MAX_DIMENSIONS: WeakKeyDictionary[Any, tuple[Array, Array]] = WeakKeyDictionary()


class Complexity(NamedTuple):
    """For a plain model with k of N edges, these are k and log C(N, k)."""

    degrees_of_freedom: float  # the free parameters, less the diagonal's
    log_model_count: float  # the log of the number of structures that have as many


def compute_complexity(subproblem: Subproblem) -> Complexity:
    """That of the last solution.

    Entries that a term or a constraint links, such as one pair's in several graphs, form a
    component. A structure is a choice of the components in use, and of the parameters in each.
    """
    graphs = subproblem.graphs
    pair_count = sum(graph.pair_count for graph in graphs)
    if subproblem.standard:
        k = sum(graph.solution.edge_count for graph in graphs)
        return Complexity(k, float(log_binomial(pair_count, k)))
    session = subproblem.session
    _, presolve, program = session.read()
    assert session.solution is not None
    face, first_columns = ActiveSet(program, session.solution), session.compiled.columns

    def mark_columns(entries: Iterable[tuple[cp.Variable, Any]]) -> Array:
        columns = [
            first_columns[v.id] + np.arange(v.size)[own]
            for v, own in entries
            if v.id in first_columns
        ]
        return np.isin(presolve.columns, np.concatenate([[], *columns]))

    edges = mark_columns((g.entries, g.pattern.rows != g.pattern.cols) for g in graphs)
    diagonal = mark_columns((g.entries, g.pattern.rows == g.pattern.cols) for g in graphs)
    # A variable that only helps to state a term or a constraint is no parameter.
    in_loss = mark_columns((variable, slice(None)) for variable in subproblem.loss.variables())
    in_log_det = np.diff(program.G[program.smooth_rows.stop :].indptr) > 0
    if presolve not in _MAX_DIMENSIONS:
        _MAX_DIMENSIONS[presolve] = (
            face.count_feasible_dimensions(diagonal),
            face.count_feasible_dimensions(edges),
        )
    on_diagonal, max_dimensions = _MAX_DIMENSIONS[presolve]
    free = face.count_dimensions(edges | diagonal | in_loss | in_log_det) - on_diagonal
    total = int(free.sum())
    if not all(
        graph.is_unrestricted for graph in graphs
    ):  # a working set omits most of the components
        return Complexity(total, float(log_binomial(pair_count, max(total, 0))))
    max_dimensions, used = (
        max_dimensions[max_dimensions > 0],
        np.clip(free, 0, max_dimensions)[max_dimensions > 0],
    )
    log_model_count = (
        log_binomial(len(max_dimensions), np.count_nonzero(used))
        + log_binomial(max_dimensions, used).sum()
    )
    return Complexity(total, float(log_model_count))


def log_binomial(size: Any, chosen: Any) -> Any:
    k = np.minimum(chosen, size // 2)  # a denser graph is never the simpler one
    return gammaln(size + 1) - gammaln(k + 1) - gammaln(size - k + 1)
