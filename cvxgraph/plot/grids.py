"""Plots of a grid search: score curves along one field, or a heatmap over two."""

from itertools import cycle
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.fitting.result import Fit
from cvxgraph.plot.style import (
    COLOURS,
    GREY,
    RED,
    add_legend,
    create_axes,
    escape_mathtext,
    prepare_axes,
)
from cvxgraph.selection.tuning_result import Tuning, format_value
from cvxgraph.settings.plot import AXES

BEST_POINT_STYLE: dict[str, Any] = {
    "marker": "o",
    "ms": 12,
    "mfc": "none",
    "mec": RED,
    "mew": 2,
    "ls": "",
}


def tuning(fit: Fit, *fields: str, ax: Any = None) -> Any:
    """The score along one field of `tune`'s grid, or over two. A ring marks the best point.

    Parameters
    ----------
    fit : Fit
        The result of `tune`.
    *fields : str
        One or two fields of the grid; by default, the first two that vary. Given one of two, each
        value of the other has a curve. Any further fields are held at their best values.
    ax : matplotlib.axes.Axes
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    table: Tuning | None = fit.tuning
    if table is None:
        raise ValueError("This fit has no table of a grid. cg.tune makes one.")
    varied = [name for name, values in table.values.items() if len(set(values)) > 1]
    names = list(fields) or varied[:2]
    if not 1 <= len(set(names)) == len(names) <= 2 or set(names) - table.values.keys():
        raise ValueError(f"Name one or two fields of the grid. These vary: {varied or 'none'}.")
    if len(names) == 2:
        return _draw_heatmap(table, names[0], names[1], ax)
    return _draw_curves(table, names[0], next((n for n in varied if n != names[0]), None), ax)


def _draw_curves(table: Tuning, name: str, other: str | None, ax: Any) -> Any:
    ax = prepare_axes(ax, xlabel=escape_mathtext(name), ylabel=table.criterion)
    levels, scores = _get_levels(table, name), _pivot_scores(table, name, other)
    x = _get_x_coordinates(ax, levels)
    styles = zip(cycle(COLOURS), cycle("os^Dv"))
    line_style = "-" if _is_numeric(levels) else ""
    lines = [
        ax.plot(x, row, color=colour, marker=marker, ms=4, ls=line_style)[0]
        for row, (colour, marker) in zip(scores, styles, strict=False)
    ]
    ax.plot(x[levels.index(table.best[name])], table.scores[table.chosen], **BEST_POINT_STYLE)
    if other:
        labels = [f"{other} = {format_value(value)}" for value in _get_levels(table, other)]
        add_legend(ax, lines, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return _set_title(ax, table)


def _get_x_coordinates(ax: Any, levels: list[Any]) -> Array:
    """The x coordinate of each level. Right-skewed numeric levels get a logarithmic axis."""
    if not _is_numeric(levels):
        _set_level_ticks(ax.xaxis, levels)
        return np.arange(len(levels))
    x = np.array(levels, float)
    if len(x) > 2 and x[0] > 0 and x[-1] > 5 * x[0] and np.median(x) < 0.4 * (x[0] + x[-1]):
        ax.set_xscale("log")
        stride = -(-len(x) // AXES.max_tuning_ticks)
        ax.set_xticks(x[::stride], [f"{value:.2g}" for value in x[::stride]])
        ax.minorticks_off()
    return x


def _draw_heatmap(table: Tuning, x_field: str, y_field: str, ax: Any) -> Any:
    ax = ax or create_axes(6.5, 4.5)[0]
    scores = _pivot_scores(table, x_field, y_field)
    columns = _get_levels(table, x_field)
    rows = _get_levels(table, y_field)
    # Cap the colour scale, so that a few outliers do not dominate it.
    finite_scores = scores[np.isfinite(scores)]
    vmax = np.quantile(finite_scores, 0.8) if finite_scores.size else 1
    image = ax.imshow(scores, origin="lower", aspect="auto", cmap="Blues_r", vmax=vmax)
    extend = "max" if (finite_scores > vmax).any() else "neither"
    ax.figure.colorbar(image, ax=ax, label=table.criterion, extend=extend)
    ax.plot(*np.nonzero(np.isnan(scores))[::-1], "x", color=GREY)
    ax.plot(columns.index(table.best[x_field]), rows.index(table.best[y_field]), **BEST_POINT_STYLE)
    _set_level_ticks(ax.xaxis, columns)
    _set_level_ticks(ax.yaxis, rows)
    ax.set(xlabel=escape_mathtext(x_field), ylabel=escape_mathtext(y_field))
    return _set_title(ax, table)


def _pivot_scores(table: Tuning, x_field: str, y_field: str | None) -> Array:
    """A row for each value of `y_field`, and a column for each of `x_field`."""
    columns, rows = _get_levels(table, x_field), _get_levels(table, y_field) if y_field else [None]
    fixed = {name: value for name, value in table.best.items() if name not in (x_field, y_field)}
    scores = np.full((len(rows), len(columns)), np.nan)
    for k, score in enumerate(table.scores):
        if all(table.values[name][k] == value for name, value in fixed.items()):
            row = rows.index(table.values[y_field][k]) if y_field else 0
            scores[row, columns.index(table.values[x_field][k])] = score
    return scores


def _get_levels(table: Tuning, name: str) -> list[Any]:
    levels = list(dict.fromkeys(table.values[name]))
    return sorted(levels) if _is_numeric(levels) else levels


def _is_numeric(levels: list[Any]) -> bool:
    return all(type(level) in (int, float) for level in levels)


def _set_level_ticks(axis: Any, levels: list[Any]) -> None:
    indices = range(0, len(levels), -(-len(levels) // AXES.max_tuning_ticks))
    axis.set_ticks(indices, [escape_mathtext(format_value(levels[k], 2)) for k in indices])


def _set_title(ax: Any, table: Tuning) -> Any:
    ax.set_title(escape_mathtext(f"best: {table.best_as_text}"), loc="right", fontsize=9, color=RED)
    return ax
