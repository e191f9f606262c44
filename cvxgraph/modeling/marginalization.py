"""The likelihood of samples x = z - m u with an unknown m, in the precision T of z.

Only z modulo u is observed. With a = u'T u, that has the singular precision T - T u u'T / a, and

    loss = tr(S T) - u'T S T u / a - log det T + log(a / u'u)

as in gCoda (Fang and others, 2017). Given x, m is normal with mean -u'T x / a and variance 1 / a.
So the Gaussian loss on the expected covariance of z majorises it, as in expectation-maximisation.
"""

from collections.abc import Sequence

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.statistics import Statistics
from cvxgraph.modeling.gaussian import find_gaussian_terms
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem

OFFSET_NOTE = (
    "The samples sum to zero, as after an average reference, a baseline correction or centred "
    "log-ratios. The graph is that of the values before the subtraction."
)


def marginalize_offsets(subproblem: Subproblem, tables: Sequence[Statistics]) -> None:
    """Give the subproblem that loss, if it is the Gaussian likelihood of its precision graphs."""
    covariances, graphs = [table.covariance for table in tables], subproblem.graphs
    offsets = [t.offset for t in tables if t.offset and t.offset.is_consistent_with(t.covariance)]
    if len(offsets) != len(graphs) or not all(isinstance(g, PrecisionVariable) for g in graphs):
        return
    terms = find_gaussian_terms(subproblem, covariances)
    if tuple(term.graph for term in terms if term.in_graph) != graphs:
        return

    def refresh(*matrices: Array) -> float:
        difference = 0.0
        for graph, term, S, (u, _), T in zip(
            graphs, terms, covariances, offsets, matrices, strict=True
        ):
            graph.set_checked_covariance(compute_expected_covariance(S, u, T @ u))
            difference += term.weight * (np.log(u @ T @ u / (u @ u)) - 1)
        return difference

    for graph, S, (u, _) in zip(graphs, covariances, offsets, strict=True):
        graph.offset_direction = u
        graph.set_checked_covariance(compute_expected_covariance(S, u, u / S.diagonal()))
    subproblem.refresh = refresh


def compute_expected_covariance(S: Array, u: Array, v: Array) -> Array:
    """E z z', for the precision T with T u = v."""
    a = u @ v
    b = S @ v / a
    half = np.outer(u, (1 + v @ b) / (2 * a) * u - b)
    return S + (half + half.T)


def compute_marginal_precision(T: Array, u: Array | None) -> Array:
    return T if u is None else T - np.outer(v := T @ u, v) / (u @ v)
