"""Node-link diagrams of a fitted graph."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxgraph._optional import require
from cvxgraph._typing import Array
from cvxgraph.data.tables import Labels
from cvxgraph.fitting.result import Fit
from cvxgraph.plot.groups import encode_groups
from cvxgraph.plot.style import (
    COLOURS,
    GREY,
    RED,
    add_legend,
    create_axes,
    escape_mathtext,
    import_matplotlib,
)
from cvxgraph.settings.plot import NETWORK_PLOT

MARKERS = "os^DvP"  # the marker changes after each cycle of COLOURS
MAX_LEGEND_GROUPS = len(COLOURS) * len(MARKERS)


def graph(
    fit: Fit,
    groups: Any = None,
    *,
    mode: int | None = None,
    positions: Array | None = None,
    labels: bool | None = None,
    ax: Any = None,
) -> Any:
    """Draw the graph, with stronger edges thicker and negative ones dashed in red.

    Parameters
    ----------
    fit : Fit
        The fit to plot.
    groups : mapping, Series or list
        The group of each node, by label or in the nodes' order. It colours the nodes and the edges
        within a group.
    mode : int | None
        The graph's index, for a fit with several graphs.
    positions : ndarray | None
        A row (x, y) for each node. By default, `layout(fit)`.
    labels : bool | None
        Whether to label the nodes. By default, only if there are at most 40.
    ax : matplotlib.axes.Axes
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    nodes = fit.nodes(mode)
    names, group = encode_groups(groups, nodes)
    xy = layout(fit, mode=mode) if positions is None else np.asarray(positions, float)
    if xy.shape != (len(nodes), 2):
        raise ValueError(f"positions must have shape {len(nodes), 2}, not {xy.shape}.")
    ax = ax or create_axes(7, 6)[0]
    edges = sp.triu(fit.adjacency(mode))
    legend_entries = _draw_nodes(ax, xy, names, group) + _draw_edges(ax, xy, edges, group)
    if len(nodes) <= NETWORK_PLOT.max_labelled_nodes if labels is None else labels:
        _label_nodes(ax, xy, nodes)
    if legend_entries:
        handles, texts = map(list, zip(*legend_entries, strict=True))
        columns = max(70 // (max(map(len, texts)) + 8), 1)  # about 70 characters fit in a row
        add_legend(ax, handles, texts, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns)
    ax.margins(0.06)
    ax.set_axis_off()
    return ax


def layout(fit: Fit, *, mode: int | None = None, seed: int = 0) -> Array:
    """A force-directed (Fruchterman-Reingold) layout, which does not depend on any groups.

    Parameters
    ----------
    fit : Fit
        The fit to plot.
    mode : int | None
        The graph's index, for a fit with several graphs.
    seed : int
        The seed of the initial positions.

    Returns
    -------
    ndarray
        A row (x, y) for each node.
    """
    nx = require("networkx", "plot")
    weights = abs(fit.adjacency(mode))
    size = weights.shape[0]
    # Normalise by the weighted degrees, so that weakly connected nodes stay near their neighbours.
    normaliser = sp.diags_array(np.where((sums := weights.sum(1)) > 0, sums, 1) ** -0.5)
    network = nx.from_scipy_sparse_array(4 * normaliser @ weights @ normaliser)
    # An invisible central node keeps disconnected components together.
    network.add_weighted_edges_from((size, node, NETWORK_PLOT.gravity) for node in range(size))
    positions = nx.spring_layout(network, iterations=300 if size < 400 else 60, seed=seed)
    return np.array([positions[node] for node in range(size)])


def _draw_nodes(ax: Any, xy: Array, names: list[str], group: Array) -> list[tuple[Any, str]]:
    style = {"s": np.clip(9000 / len(xy), 8, 110), "ec": "white", "lw": 0.6, "zorder": 2}
    points = []
    for k in range(group.max() + 1):
        marker = MARKERS[k // len(COLOURS) % len(MARKERS)]
        points.append(ax.scatter(*xy[group == k].T, c=_get_colour(k), marker=marker, **style))
    return list(zip(points, names, strict=True)) if 0 < len(names) <= MAX_LEGEND_GROUPS else []


def _get_colour(group: int) -> str:
    return COLOURS[group % len(COLOURS)]


def _draw_edges(ax: Any, xy: Array, edges: Any, group: Array) -> list[tuple[Any, str]]:
    if not edges.nnz:
        return []
    relative_weights = np.minimum(abs(edges.data) / np.quantile(abs(edges.data), 0.95), 1)
    density_factor, negative = np.clip(20 / np.sqrt(edges.nnz), 0.25, 1), edges.data < 0
    is_within_group = (group[edges.row] == group[edges.col]) & group.any()
    colours = np.where(is_within_group, [_get_colour(k) for k in group[edges.row]], GREY)
    lines = import_matplotlib("collections").LineCollection(
        np.stack([xy[edges.row], xy[edges.col]], axis=1),
        colors=np.where(negative, RED, colours).tolist(),
        linestyles=["--" if is_negative else "-" for is_negative in negative],
        linewidths=density_factor * (0.6 + 1.5 * relative_weights),
        alpha=density_factor * (0.35 + 0.55 * relative_weights),
        zorder=1,
    )
    ax.add_collection(lines)
    dashed_line = import_matplotlib("lines").Line2D([], [], color=RED, linestyle="--")
    return [(dashed_line, "negative edge")] if negative.any() else []


def _label_nodes(ax: Any, xy: Array, nodes: Labels) -> None:
    is_small = len(nodes) <= NETWORK_PLOT.max_labelled_nodes
    background = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
    style = {"fontsize": 9 if is_small else 5, "ha": "center", "va": "bottom", "bbox": background}
    for node, position in zip(nodes, xy, strict=True):
        ax.annotate(
            escape_mathtext(node),
            position,
            (0, 6 if is_small else 3),
            textcoords="offset points",
            **style,
        )
