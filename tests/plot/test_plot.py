"""The plots, checked through their matplotlib artists."""

import io
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import cvxgraph as cg
from cvxgraph import plot, simulate

NAMES = [r"$\nosuch$", "$5 to $6", "c"]
T = np.array([[4, -1, 0], [-1, 1, 0.25], [0, 0.25, 1]])  # partial correlations 0.5 and -0.25


def create_fit_with_matrix(M, kind, labels):
    solved = cg.glasso(covariance=np.eye(len(M)), penalty=cg.L1(0.1))
    graph = replace(solved.graph(), matrix=sp.csr_array(M), kind=kind, labels=list(labels))
    return replace(solved, graphs=(graph,))


@pytest.fixture(scope="module")
def fit():
    return create_fit_with_matrix(T, "precision", NAMES)


@pytest.fixture(scope="module")
def tensor_fit():
    factors = [simulate.triangle(m, seed=m) for m in (3, 4)]
    return cg.tlasso(simulate.tensor_normal(factors, 40, seed=0))


@pytest.fixture
def ax():
    return Figure().subplots()


def get_texts(artists):
    return [text.get_text() for text in artists]


def test_graph_draws_each_node_and_edge(fit, ax):
    xy = np.array([[0, 0], [1, 0], [0, 2]])
    groups = pd.Series(["v", "u", "u"], NAMES[::-1])
    assert plot.graph(fit, groups, positions=xy, ax=ax) is ax
    u, v, edges = ax.collections
    assert_array_equal(u.get_offsets(), xy[:2])
    assert_array_equal(v.get_offsets(), xy[2:])
    assert_array_equal(edges.get_segments(), [xy[:2], xy[1:]])
    inside, negative = map(to_hex, edges.get_colors())
    assert inside == to_hex(u.get_facecolor()) != negative
    assert edges.get_linewidths()[0] > edges.get_linewidths()[1]
    assert get_texts(ax.get_legend().texts) == ["u", "v", "negative edge"]


def test_layout_separates_the_modules_of_200_nodes(ax):
    L = simulate.modular(200, across=0.002, seed=0)
    large = create_fit_with_matrix(L, "laplacian", range(200))
    modules = simulate.module_labels(200)
    plot.graph(large, modules, ax=ax)
    distances = pdist(np.vstack([points.get_offsets() for points in ax.collections[:4]]))
    same_module = pdist(modules[:, None]) == 0
    assert np.median(distances[same_module]) < np.median(distances[~same_module]) / 2
    assert distances.min() > distances.max() / 200
    assert not ax.texts
    heat = plot.heatmap(large, ax=Figure().subplots())
    assert len(heat.get_yticks()) <= 30


@pytest.mark.parametrize("draw", [plot.graph, plot.heatmap])
def test_labels_stay_plain_text(fit, ax, draw):
    draw(fit, ["_$x$", "_$x$", "y"], ax=ax)
    svg = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    for label in NAMES + ["_$x$"] * (draw is plot.graph):
        assert f">{label}</text>" in svg.getvalue()


def test_heatmap_shows_partial_correlations_sorted_by_group(fit, ax):
    (image,) = plot.heatmap(fit, [10, 9, 9], ax=ax).images
    assert_allclose(image.get_array().filled(0), [[0, -0.25, 0.5], [-0.25, 0, 0], [0.5, 0, 0]])
    assert get_texts(ax.get_yticklabels())[1] == "c"
    colours = image.to_rgba(np.ma.masked_equal([0, 1e-9, -1e-9], 0))
    assert to_hex(colours[0]) == "#ffffff"
    assert colours[1:, :3].min(axis=1).max() < 0.85


def test_heatmaps_make_a_figure_and_never_show_it(tensor_fit, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("show was called"))
    axes = plot.heatmaps(tensor_fit)
    assert [ax.images[0].get_array().shape for ax in axes] == [(3, 3), (4, 4)]
    plt.close(axes[0].figure)


def test_against_truth(fit, ax):
    plot.against_truth(fit, [[1, -0.8, 0.3], [-0.8, 1, 0], [0.3, 0, 1]], ax=ax)
    points = [points.get_offsets().tolist() for points in ax.collections]
    assert points == [[[-0.8, -1]], [[0, 0.25]], [[0.3, 0]]]
    assert get_texts(ax.get_legend().texts) == ["1 found", "1 false", "1 missed"]


def test_path_marks_the_selected_lam(tensor_fit, ax):
    scores, chosen = plot.path(tensor_fit, mode=1, ax=ax).lines
    assert_array_equal(scores.get_ydata(), tensor_fit.path[1].scores)
    assert chosen.get_xdata()[0] == tensor_fit.path[1].strength


def test_convergence_ends_at_the_certificate(tensor_fit, ax):
    gap, kkt = plot.convergence(tensor_fit, ax=ax).lines
    assert_allclose(gap.get_xydata()[-1], [len(tensor_fit.history), tensor_fit.gap], atol=1e-16)
    assert_allclose(kkt.get_ydata()[-1], tensor_fit.kkt, atol=1e-16)


def test_penalty_shapes(ax):
    mcp, custom = plot.penalties(cg.MCP(1, gamma=2), cg.Custom(np.tanh, np.sign), ax=ax).lines
    assert_allclose(mcp.get_ydata()[[0, 200, 300, -1]], [1, 0.75, 0, 1], atol=1e-12)
    assert_allclose(custom.get_ydata(), np.tanh(abs(custom.get_xdata())))
    slope = plot.penalties(cg.MCP(1, gamma=2), derivative=True, ax=ax).lines[-1]
    assert_allclose(slope.get_ydata()[[0, 200, -1]], [1, 0.5, 0])


def test_invalid_input_raises(fit, tensor_fit):
    for message, draw in {
        "no entry for": lambda: plot.graph(fit, {"c": 1}),
        "2 entries, but there are 3": lambda: plot.heatmap(fit, [1, 2]),
        "positions must have shape": lambda: plot.graph(fit, positions=[[0, 0]]),
        "has 2 graphs": lambda: plot.path(tensor_fit),
        "no path": lambda: plot.path(fit),
        "3 x 3": lambda: plot.against_truth(fit, np.eye(2)),
        "a scalar lam": lambda: plot.penalties(cg.MCP()),
    }.items():
        with pytest.raises(ValueError, match=message):
            draw()
