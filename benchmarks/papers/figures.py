"""The figures. They take results, and fit nothing."""

from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from cvxgraph._typing import Array


def plot_figure_one(graphs: Mapping[str, Array], rows: pd.DataFrame) -> Figure:
    """A row for each simulation: its graph, then the time and error of each method."""
    figure, axes = _create_panels(len(graphs), 3)
    rows = rows.assign(simulation=rows.truth.str[0], scenario=rows.truth.str[-2:])
    for (name, graph), (_, runs), (left, *others) in zip(
        graphs.items(), rows.groupby("simulation"), axes, strict=True
    ):
        _plot_network(left, name, graph, nx.circular_layout(range(len(graph))))
        for ax, (column, label) in zip(
            others, {"seconds": "CPU seconds", "error": "Frobenius error"}.items(), strict=True
        ):
            means = runs.pivot_table(column, "scenario", "model", sort=False)
            means.plot.bar(ax=ax, logy=column == "seconds", rot=0, legend=False, width=0.8)
            ax.set(xlabel="Scenario", ylabel=label)
    handles, labels = axes[0, 1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure


def plot_power_laws(means: pd.DataFrame, lines: Mapping[str, Array]) -> Figure:
    """Each column against the index, with its line fitted on log scales."""
    figure, ((ax,),) = _create_panels(1, 1, width=5.5)
    x = means.index.to_numpy()
    for k, (norm, line) in enumerate(lines.items()):
        ax.loglog(x, means[norm], f"C{k}o", label=f"{norm}: exponent {line[0]:.2f}")
        ax.loglog(x, np.exp(np.polyval(line, np.log(x))), f"C{k}-")
    ax.set(xlabel=means.index.name, ylabel="Error", xticks=x, xticklabels=x)
    ax.set_xticks([], minor=True)
    ax.legend(frameon=False)
    return figure


def plot_networks(
    graphs: Mapping[str, Array], layout: Array | None = None, groups: pd.Series | None = None
) -> Figure:
    """Laplacians side by side, each placed by its own edges or by those of `layout`."""
    figure, (axes,) = _create_panels(1, len(graphs), height=4.4)
    colours: Any = "C0"
    if groups is not None:
        codes, names = pd.factorize(groups)
        colours = [f"C{code}" for code in codes]
        key = [Patch(color=f"C{code}", label=name) for code, name in enumerate(names)]
        figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    for ax, (name, graph) in zip(axes, graphs.items(), strict=True):
        if layout is None:
            positions = nx.spring_layout(_build_graph(graph), seed=0, iterations=200)
        else:
            positions = nx.kamada_kawai_layout(_build_graph(layout), weight=None)
        _plot_network(ax, name, graph, positions, colours)
    return figure


def _plot_network(ax: Any, name: str, matrix: Array, positions: Any, colours: Any = "C0") -> None:
    graph = _build_graph(matrix)
    edges = graph.number_of_edges()
    opacity = min(1, 12 / np.sqrt(edges))  # keeps dense graphs legible
    nx.draw_networkx_edges(graph, positions, ax=ax, width=0.6, alpha=opacity, edge_color="0.35")
    nx.draw_networkx_nodes(graph, positions, ax=ax, node_size=22, node_color=colours)
    ax.set_title(f"{name}: {edges} edges")
    ax.set_axis_off()


def _build_graph(matrix: Array) -> nx.Graph:
    return nx.from_numpy_array(np.triu(abs(matrix), 1))


def _create_panels(
    rows: int, columns: int, width: float = 4, height: float = 3.6
) -> tuple[Figure, Any]:
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)
