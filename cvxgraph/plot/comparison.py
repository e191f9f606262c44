"""The figure of a simulation study."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from scipy.special import stdtrit

from cvxgraph.plot.style import (
    COLOURS,
    add_legend,
    escape_mathtext,
    import_matplotlib,
    prepare_axes,
)

AXIS_LABELS = {
    "f_score": "F-score",
    "tpr": "true positive rate",
    "tnr": "true negative rate",
    "error": "relative error",
    "seconds": "CPU seconds",
}
MARKERS = "o", "s", "^", "D", "v", "P", "X"


def comparison(
    table: Any, columns: str | Sequence[str] = ("f_score", "error", "seconds"), *, axes: Any = None
) -> Any:
    """Each model's mean against n, with a 95% band for that mean, from the table of `compare`.

    Parameters
    ----------
    table : pd.DataFrame
        The result of `compare`.
    columns : str | Sequence[str]
        The columns of `table` to plot.
    axes : array_like of Axes
        A row for each truth, and a column for each of `columns`. By default, those of a new figure.

    Returns
    -------
    ndarray of Axes
        The axes.
    """
    columns = [columns] if isinstance(columns, str) else list(columns)
    if missing := [c for c in ["truth", "n", "model", *columns] if c not in table]:
        raise ValueError(f"The table has no column {missing[0]!r}. Pass the one from cg.compare.")
    truths = table.groupby("truth", sort=False)
    axes = _get_axes_grid(axes, len(truths), len(columns))
    styles = dict(zip(table.model.unique(), zip(cycle(COLOURS), cycle(MARKERS)), strict=False))
    lines = {}
    for (truth, rows), panels in zip(truths, axes, strict=True):
        for column, ax in zip(columns, panels, strict=True):
            for model, runs in rows.groupby("model", sort=False):
                lines[model] = _draw_mean_and_band(ax, runs.groupby("n")[column], *styles[model])
            sizes = np.unique(rows.n)
            prepare_axes(
                ax,
                xscale="log",
                xlabel="samples",
                ylabel=escape_mathtext(AXIS_LABELS.get(column, column)),
            )
            ax.set(
                xticks=sizes,
                xticklabels=sizes,
                title=escape_mathtext(truth) if len(truths) > 1 else "",
            )
            ax.set_xticks([], minor=True)
            _clip_y_axis(ax, column)
    add_legend(
        axes[0, -1], list(lines.values()), list(lines), loc="upper left", bbox_to_anchor=(1, 1)
    )
    return axes


def _get_axes_grid(axes: Any, rows: int, columns: int) -> Any:
    if axes is None:
        size = 3.6 * columns + 1.4, 3 * rows
        figure = import_matplotlib("pyplot").figure(figsize=size, layout="constrained")
        return figure.subplots(rows, columns, squeeze=False)
    if np.size(axes) != rows * columns:
        raise ValueError(f"The figure needs {rows} x {columns} axes, not {np.size(axes)}.")
    return np.reshape(axes, (rows, columns))


def _draw_mean_and_band(ax: Any, by_size: Any, colour: str, marker: str) -> Any:
    mean = by_size.mean()
    margin = by_size.sem() * stdtrit(by_size.count() - 1, 0.975)
    if len(mean) > 1:
        ax.fill_between(mean.index, mean - margin, mean + margin, color=colour, alpha=0.2, lw=0)
    else:
        ax.vlines(mean.index, mean - margin, mean + margin, color=colour)
    return ax.plot(mean.index, mean, color=colour, marker=marker, markersize=4)[0]


def _clip_y_axis(ax: Any, column: str) -> None:
    """Clip the y axis to the metric's range, which a confidence band may exceed."""
    low, high = ax.get_ylim()
    if column in ("f_score", "tpr", "tnr"):
        ax.set_ylim(max(low, -0.02), min(high, 1.02))
    elif column in AXIS_LABELS:
        ax.set_ylim(0, high)
