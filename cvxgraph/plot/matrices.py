"""Entrywise plots of fitted matrices."""

import math
import textwrap
from typing import Any

import numpy as np

from cvxgraph._optional import require
from cvxgraph.data.tables import validate_symmetric
from cvxgraph.fitting.result import Fit
from cvxgraph.plot.groups import encode_groups
from cvxgraph.plot.style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    create_axes,
    escape_mathtext,
    import_matplotlib,
    prepare_axes,
)
from cvxgraph.settings.plot import AXES


def heatmap(fit: Fit, groups: Any = None, *, mode: int | None = None, ax: Any = None) -> Any:
    """Colour each edge by its weight or partial correlation. Only an exact zero is white.

    Parameters
    ----------
    fit : Fit
        The fit to plot.
    groups : mapping, Series or list
        The group of each node, by label or in the nodes' order. The nodes are sorted into a block
        for each group.
    mode : int | None
        The graph's index, for a fit with several graphs.
    ax : matplotlib.axes.Axes
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    nodes, signed = fit.nodes(mode), fit.kinds[mode or 0] != "laplacian"
    names, group = encode_groups(groups, nodes)
    order = np.argsort(group, kind="stable")
    weights = fit.adjacency(mode).toarray()[np.ix_(order, order)]
    ax, limit = ax or create_axes(6, 5)[0], abs(weights).max() or 1.0
    image = ax.imshow(
        np.ma.masked_equal(weights, 0),
        cmap=_create_colormap(signed),
        vmin=-limit if signed else 0,
        vmax=limit,
        interpolation="nearest" if len(nodes) <= 500 else "antialiased",
    )
    ax.axline((0, 0), slope=1, color="0.85", linewidth=0.8)
    colorbar_label = "partial correlation" if signed else "edge weight"
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=colorbar_label)
    sizes = np.bincount(group)
    boundaries = sizes.cumsum() - 0.5
    for boundary in boundaries[:-1]:
        ax.axhline(boundary, color=GREY, linewidth=0.5)
        ax.axvline(boundary, color=GREY, linewidth=0.5)
    if names and len(nodes) > AXES.max_heatmap_ticks:
        _set_tick_labels(ax, boundaries - sizes / 2, [textwrap.fill(name, 14) for name in names])
    else:
        _set_tick_labels(ax, range(len(nodes)), [nodes[i] for i in order])
    return ax


def heatmaps(fit: Fit, groups: Any = None, *, axes: Any = None) -> Any:
    """Draw one `heatmap` for each graph.

    Parameters
    ----------
    fit : Fit
        The fit to plot.
    groups : list
        For each graph, the `groups` of `heatmap`, or None.
    axes : array_like of Axes
        One for each graph. By default, those of a new figure.

    Returns
    -------
    ndarray of Axes
        The axes.
    """
    count = len(fit.matrices)
    if groups is not None and len(groups) != count:
        raise ValueError(f"groups must have one entry, or None, for each of the {count} graphs.")
    axes = create_axes(5, 4.2, count) if axes is None else np.ravel(axes)
    if len(axes) != count:
        raise ValueError(f"The fit has {count} graphs, but there are {len(axes)} axes.")
    for mode, ax in enumerate(axes):
        heatmap(fit, None if groups is None else groups[mode], mode=mode, ax=ax)
        ax.set_title(f"Mode {mode}" if fit.per_mode else "")
    return axes


def against_truth(fit: Fit, truth: Any, *, mode: int | None = None, ax: Any = None) -> Any:
    """Plot each estimated entry against the true one, and count found, false and missed edges.

    Parameters
    ----------
    fit : Fit
        The fit to plot.
    truth : array_like
        A precision matrix or Laplacian on the fit's scale: for Tlasso, of unit norm.
    mode : int | None
        The graph's index, for a fit with several graphs.
    ax : matplotlib.axes.Axes
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    nodes = fit.nodes(mode)
    upper = np.triu_indices(len(nodes), 1)
    sign, name = (-1, "edge weight") if fit.kinds[mode or 0] == "laplacian" else (1, "entry")
    true = sign * validate_symmetric(truth, "The truth", nodes)[upper]
    estimated = sign * fit.matrices[mode or 0][upper]
    ax = prepare_axes(ax, xlabel=f"true {name}", ylabel=f"estimated {name}")
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, zorder=0)
    for label, selected, colour, marker in [
        ("found", (true != 0) & (estimated != 0), BLUE, "o"),
        ("false", (true == 0) & (estimated != 0), RED, "x"),
        ("missed", (true != 0) & (estimated == 0), ORANGE, "v"),
    ]:
        style = {"marker": marker, "alpha": 0.6, "label": f"{selected.sum()} {label}"}
        ax.scatter(true[selected], estimated[selected], 16, colour, **style)
    ax.legend(frameon=False, fontsize=9, title="edges")
    return ax


def _create_colormap(signed: bool) -> Any:
    """RdBu without its pale centre, so that the weakest edge is distinguishable from zero."""
    red, blue = np.linspace(0, 0.38, 128), np.linspace(0.62, 1, 128)
    palette = require("matplotlib", "plot").colormaps["RdBu"]
    colours = palette(np.concatenate([red, blue]) if signed else blue)
    return import_matplotlib("colors").ListedColormap(colours).with_extremes(bad="white")


def _set_tick_labels(ax: Any, positions: Any, labels: Any) -> None:
    step = math.ceil(len(labels) / AXES.max_heatmap_ticks)
    names = [escape_mathtext(label) for label in labels[::step]]
    is_horizontal = len(names) * max(map(len, names)) < 40
    ax.set_xticks(positions[::step], names, fontsize=8, rotation=0 if is_horizontal else 90)
    ax.set_yticks(positions[::step], names, fontsize=8)
