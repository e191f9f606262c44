"""Convergence plots and performance profiles, from each solver's `validate` results."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cvxgraph.plot.style import (
    GREY,
    add_legend,
    cycle_line_styles,
    escape_mathtext,
    prepare_axes,
    set_log_ticks,
)
from cvxgraph.settings.plot import AXES

MEASURE_LABELS = {"accuracy": "certified accuracy", "gap": "gap / p", "error_bound": "error bound"}


def accuracy(
    results: Mapping[str, Any], problem: Any = None, *, measure: str = "accuracy", ax: Any = None
) -> Any:
    """Plot each solver's certified accuracy against its time. Iterates with no finite bound are
    omitted.

    Parameters
    ----------
    results : mapping
        Each solver's `Results` from `validate`, by the solver's name.
    problem : str
        The problem's name. By default, the first.
    measure : str
        "accuracy", "gap" or "error_bound".
    ax : matplotlib.axes.Axes
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    names = _get_problem_names(results)
    if measure not in MEASURE_LABELS:
        raise ValueError(f"measure must be one of {', '.join(MEASURE_LABELS)}, not {measure!r}.")
    problem_results = [
        solver_results[str(problem or names[0])] for solver_results in results.values()
    ]
    labels = {
        "xlabel": "seconds",
        "ylabel": MEASURE_LABELS[measure],
        "title": escape_mathtext(problem_results[0].name),
    }
    ax, lines = prepare_axes(ax, xscale="log", yscale="log", **labels), []
    for result, style in zip(problem_results, cycle_line_styles(), strict=False):
        trace = sorted(result.trace)  # the times of separate runs need not increase
        seconds = np.array([point.seconds for point in trace])
        errors = np.maximum([getattr(point, measure) for point in trace], AXES.log_floor)
        is_finite = np.isfinite(errors)
        marker = "o" if is_finite.sum() <= 25 else ""
        lines += ax.plot(
            seconds[is_finite], errors[is_finite], marker=marker, markersize=4, **style
        )
    if measure == "accuracy":
        for tol in {solver_results.tol for solver_results in results.values()}:
            ax.axhline(tol, color=GREY, linewidth=0.8, zorder=0)
    _set_time_ticks(ax)
    add_legend(ax, lines, list(results), loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def profile(results: Mapping[str, Any], accuracy: float | None = None, *, ax: Any = None) -> Any:
    """The performance profile: the fraction of the problems that each solver certifies to
    `accuracy` within each multiple of the fastest solver's time.

    Parameters
    ----------
    results : mapping
        Each solver's `Results` from `validate`, by the solver's name.
    accuracy : float | None
        The tolerance to reach. By default, the largest `tol` of the results.
    ax : matplotlib.axes.Axes
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    names = _get_problem_names(results)
    accuracy = accuracy or max(solver_results.tol for solver_results in results.values())
    seconds = np.array(
        [
            [solver_results[n].seconds_to(accuracy) for n in names]
            for solver_results in results.values()
        ]
    )
    fastest = seconds.min(axis=0)
    ratios = np.sort(seconds / np.where(fastest < np.inf, fastest, 1), axis=1)
    max_ratio = 2 * ratios.max(initial=1, where=ratios < np.inf)
    labels = {
        "xlabel": "time / the quickest solver's",
        "ylabel": f"share certified to {accuracy:g}",
    }
    ax, lines = (
        prepare_axes(ax, xscale="log", xlim=(1, max_ratio), ylim=(-0.02, 1.02), **labels),
        [],
    )
    for solver_ratios, style in zip(ratios, cycle_line_styles(), strict=False):
        solved = solver_ratios[solver_ratios < np.inf]
        fractions = np.r_[np.arange(len(solved) + 1), len(solved)] / len(names)
        lines += ax.step(np.r_[1, solved, max_ratio], fractions, where="post", **style)
    _set_time_ticks(ax)
    add_legend(ax, lines, list(results), loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _get_problem_names(results: Any) -> list[str]:
    if not isinstance(results, Mapping) or not results:
        raise ValueError('Pass the results of cg.validate by solver, as in {"ADMM": results}.')
    first, *others = (
        [result.name for result in solver_results] for solver_results in results.values()
    )
    if any(set(names) != set(first) for names in others):
        raise ValueError("The solvers must be validated on the same problems.")
    return first


def _set_time_ticks(ax: Any) -> None:
    low, high = ax.get_xlim()
    set_log_ticks(ax, dense=high < 300 * low)
