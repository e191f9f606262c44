"""Explain why a chosen graph is empty or dense."""

from collections.abc import Iterator

import numpy as np

from cvxgraph.errors import Keyword, SelectionWarning, warn
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.selection.path_point import PathPoint
from cvxgraph.selection.sampling_noise import sum_squared_correlations
from cvxgraph.settings.selection import CALIBRATION, DIAGNOSTICS


def diagnose_selection(block: Reweight, point: PathPoint, n: float) -> Iterator[str]:
    """One note for each finding. An empty graph on dependent columns also gives a warning."""
    graph, pair_count = block.graphs[0], sum(graph.pair_count for graph in block.graphs)
    node_count = sum(graph.size for graph in block.graphs)
    if pair_count and not point.edge_count:
        yield _explain_empty_graph(block, n)
    elif point.edge_count == pair_count > node_count - 1 or point.edge_count > max(
        DIAGNOSTICS.dense_fraction * pair_count, DIAGNOSTICS.dense_degree * node_count / 2
    ):
        yield _explain_dense_graph(graph, point.edge_count, pair_count)


def _explain_empty_graph(block: Reweight, n: float) -> str:
    graph = block.graphs[0]
    if not block.subproblem.standard:
        return "No edge was chosen: under this model's terms, none gains more than noise would."
    pair_count = graph.size * (graph.size - 1) / 2
    threshold = np.sqrt(-np.expm1(-(2 * np.log(pair_count) + 4) / n))
    limit = f"With {n:.0f} samples, a correlation under about {threshold:.2g} "
    limit += "cannot be told from noise."
    # Under independence, n r^2 is about a chi-square for each pair.
    excess = (n - 1) * (sum_squared_correlations(graph.covariance) - graph.size) / 2 - pair_count
    if (
        excess < CALIBRATION.significance * np.sqrt(2 * pair_count) + 10
        or graph.mask is not None
        or block.mode is not None
    ):
        return f"No edge was chosen: none stands out from what independent columns give. {limit}"
    cause = f"No edge was chosen, though the columns are not independent. {limit}"
    warn(SelectionWarning(cause, " For a tentative graph, use ", Keyword("selection", "cv"), "."))
    return cause


def _explain_dense_graph(graph: GraphVariable, edge_count: int, pair_count: int) -> str:
    R = abs(graph.covariance) / np.sqrt(np.outer(*[graph.covariance.diagonal()] * 2))
    np.fill_diagonal(R, 0)
    i, j = np.unravel_index(R.argmax(), R.shape)
    return (
        f"The graph is {'complete' if edge_count == pair_count else 'dense'}, "
        f"with about {edge_count} of {pair_count} edges, "
        "because the sparser ones score worse. That comes of a hidden common cause, of columns "
        f"that measure one thing (the closest, {graph.labels[i]!r} and {graph.labels[j]!r}, "
        f"correlate at {R[i, j]:.3f}), or of a model that does not suit the data. Read its "
        "strongest edges, or ask for fewer."
    )
