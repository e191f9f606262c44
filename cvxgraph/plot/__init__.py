"""Plots of fits. Each function draws on the given axes, or on new ones, and returns them."""

from cvxgraph.plot.comparison import comparison
from cvxgraph.plot.curves import convergence, path, penalties
from cvxgraph.plot.grids import tuning
from cvxgraph.plot.matrices import against_truth, heatmap, heatmaps
from cvxgraph.plot.network import graph, layout
from cvxgraph.plot.solvers import accuracy, profile

__all__ = [
    "accuracy",
    "against_truth",
    "comparison",
    "convergence",
    "graph",
    "heatmap",
    "heatmaps",
    "layout",
    "path",
    "penalties",
    "profile",
    "tuning",
]
