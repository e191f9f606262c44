"""Plots of the regularisation path, the convergence history and penalty functions."""

from typing import Any

import numpy as np

from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.penalties import Penalty, needs_strength
from cvxgraph.plot.style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    add_legend,
    cycle_line_styles,
    import_matplotlib,
    prepare_axes,
    set_log_ticks,
)
from cvxgraph.settings.plot import AXES


def path(fit: Fit, *, mode: int | None = None, ax: Any = None) -> Any:
    """The score and the number of edges at each `lam` tried, with the one chosen.

    Parameters
    ----------
    fit : Fit
        A fit whose `lam` was chosen from the data.
    mode : int | None
        The graph's index, for a fit with several graphs.
    ax : matplotlib.axes.Axes
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    fit.nodes(mode)  # raises for a missing or invalid mode
    search_path = fit.path[mode or 0] if isinstance(fit.path, list) else fit.path
    if search_path is None:
        raise ValueError("This fit has no path: its lam was given. Omit lam to get one.")
    ax = prepare_axes(ax, xscale="log", xlabel="lam, on standardised entries")
    ax.set_ylabel(search_path.criterion, color=BLUE)
    ax.plot(search_path.strengths, search_path.scores, "o-", color=BLUE, markersize=4)
    selection_line = ax.axvline(search_path.strength, color=RED, linestyle="--", linewidth=1)
    set_log_ticks(ax, dense=search_path.strengths[0] < 1000 * search_path.strengths[-1])
    count_axes, solved = ax.twinx(), np.isfinite(search_path.scores)
    count_axes.plot(search_path.strengths[solved], search_path.edges[solved], ".:", color=GREY)
    count_axes.set_ylabel("edges", color=GREY)
    count_axes.yaxis.set_major_locator(_create_integer_locator())
    count_axes.spines["top"].set_visible(False)
    label = f"chosen: {search_path.strength:.3g}"
    add_legend(ax, [selection_line], [label], loc="lower right", bbox_to_anchor=(1, 1))
    return ax


def convergence(fit: Fit, *, ax: Any = None) -> Any:
    """The certificate's gap and KKT residual after each outer step.

    Parameters
    ----------
    fit : Fit
        The fit to plot.
    ax : matplotlib.axes.Axes
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    steps = np.arange(1, len(fit.history) + 1)
    ax = prepare_axes(ax, yscale="log", xlabel="outer step", ylabel="distance from optimality")
    for field, label, colour in ("gap", "duality gap", BLUE), ("kkt", "KKT residual", ORANGE):
        errors = np.maximum([getattr(record, field) for record in fit.history], AXES.log_floor)
        ax.plot(steps, errors, "o-" if len(steps) <= 40 else "-", color=colour, ms=4, label=label)
    ax.xaxis.set_major_locator(_create_integer_locator())
    ax.legend(frameon=False, fontsize=9)
    return ax


def penalties(*shapes: Penalty, upto: float = 3.0, derivative: bool = False, ax: Any = None) -> Any:
    """Each penalty h(|t|), or its derivative, for entries t between -upto and upto.

    Parameters
    ----------
    *shapes : Penalty
        The penalties. Each `lam` must be a number.
    upto : float
        The largest entry t.
    derivative : bool
        Whether to plot h'(t), from 0 to `upto`, in place of h(|t|).
    ax : matplotlib.axes.Axes
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    if not shapes or any(needs_strength(h) or np.ndim(getattr(h, "lam", 0)) for h in shapes):
        raise ValueError("Pass penalties that each have a scalar lam, such as cg.MCP(0.5).")
    t = np.linspace(0 if derivative else -upto, upto, 601)
    ax = prepare_axes(
        ax, xlabel="entry t", ylabel="derivative h'(t)" if derivative else "penalty h(|t|)"
    )
    lines = []
    for h, style in zip(shapes, cycle_line_styles(), strict=False):
        values = (h.derivative if derivative else h.value)(abs(t))
        lines += ax.plot(t, np.broadcast_to(values, t.shape), **style)
    names = [repr(h) if hasattr(h, "lam") else type(h).__name__ for h in shapes]
    add_legend(ax, lines, names, loc="upper right" if derivative else "upper center")
    return ax


def _create_integer_locator() -> Any:
    return import_matplotlib("ticker").MaxNLocator(
        7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1
    )
