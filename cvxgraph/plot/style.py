"""Shared plotting helpers: axes, ticks, colours and text escaping."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

from cvxgraph._optional import require

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000"
BLUE, ORANGE, RED, GREY = COLOURS[0], COLOURS[1], COLOURS[5], "#555555"
LINE_STYLES = "-", "--", "-.", ":"


def import_matplotlib(module: str) -> Any:
    return require(f"matplotlib.{module}", "plot")


def create_axes(width: float, height: float, count: int = 1) -> Any:
    """A row of axes, each of this size in inches."""
    size = count * width, height
    figure = import_matplotlib("pyplot").figure(figsize=size, layout="constrained")
    return figure.subplots(1, count, squeeze=False)[0]


def prepare_axes(ax: Any, **properties: Any) -> Any:
    """Set up axes for a line or scatter plot: create them if needed, and hide two spines."""
    ax = ax or create_axes(6, 4)[0]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(**properties)
    return ax


def cycle_line_styles() -> Iterator[dict[str, str]]:
    pairs = zip(cycle(COLOURS), cycle(LINE_STYLES))
    return ({"color": colour, "linestyle": style} for colour, style in pairs)


def set_log_ticks(ax: Any, *, dense: bool) -> None:
    """Label the x axis at each power of ten and, if `dense`, at 2 and 5 times each."""
    locator = import_matplotlib("ticker").LogLocator(subs=(1, 2, 5) if dense else (1,))
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")


def escape_mathtext(label: object) -> str:
    """Escape a label, so that matplotlib does not parse it as mathtext."""
    return str(label).replace("$", r"\$")


def add_legend(ax: Any, handles: list[Any], labels: list[Any], **placement: Any) -> None:
    legend_box = ax.legend(handles, ["-"] * len(handles), frameon=False, fontsize=9, **placement)
    for text, label in zip(legend_box.get_texts(), labels, strict=True):
        text.set_text(escape_mathtext(label))  # ax.legend would drop a label that starts with _
