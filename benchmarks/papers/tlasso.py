"""Table 1 and Figure 1 of Sun, Wang, Liu and Cheng (2015), with `cg.MCP()` beside them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

import cvxgraph as cg
from benchmarks import peers
from benchmarks.papers import baselines, figures
from benchmarks.papers.study import Row, Study, format_certified_count, format_table, summarize_rows
from cvxgraph import metrics, simulate
from cvxgraph._typing import Array

GRAPHS = {1: simulate.triangle, 2: simulate.nearest_neighbour}
SCENARIOS = {"s1": (10, 10, 10, 10), "s2": (50, 10, 10, 10), "s3": (10, 100, 5, 5)}  # n, sizes
TLASSO, UNIT, PMLE, GLASSO, MCP = "Tlasso", "Tlasso, unit-norm start", "P-MLE", "Glasso", "cg.MCP()"
MODELS = {
    TLASSO: baselines.fit_one_sweep,
    UNIT: partial(baselines.fit_one_sweep, unit_norm=True),
    PMLE: baselines.fit_pmle,
    MCP: cg.Tlasso(cg.MCP()),
}
# The paper scores the Kronecker product, not each mode.
SCORES = {"tpr": metrics.tpr, "tnr": metrics.tnr, "error": metrics.frobenius_error}

# Table 1 of the paper: (TPR, TNR).
PUBLISHED: dict[str, dict[str, tuple[float, float]]] = {
    "1, s1": {GLASSO: (0.27, 0.96), PMLE: (1, 0.89), TLASSO: (1, 0.76)},
    "1, s2": {GLASSO: (0.34, 0.93), PMLE: (1, 0.89), TLASSO: (1, 0.76)},
    "1, s3": {PMLE: (1, 0.93), TLASSO: (1, 0.70)},
    "2, s1": {GLASSO: (0.08, 0.96), PMLE: (0.93, 0.88), TLASSO: (1, 0.65)},
    "2, s2": {GLASSO: (0.15, 0.92), PMLE: (1, 0.85), TLASSO: (1, 0.63)},
    "2, s3": {PMLE: (0.82, 0.93), TLASSO: (0.99, 0.38)},
}


def draw_modes(graph: Callable[..., Array], sizes: Iterable[int], seed: Generator) -> list[Array]:
    return [graph(m, seed=seed) for m in sizes]


def draw_flattened_precision(
    graph: Callable[..., Array], sizes: Iterable[int], seed: Generator
) -> list[Array]:
    return [reduce(np.kron, draw_modes(graph, sizes, seed))]


def draw_tensors(truth: list[Array], n: int, seed: Generator) -> Array:
    return simulate.tensor_normal(truth, n, seed=seed).reshape(n, 10, 10, 10)


def run(
    study: Study,
    models: Row,
    names: Iterable[str] = SCENARIOS,
    truth: Any = draw_modes,
    **keywords: Any,
) -> Iterator[pd.DataFrame]:
    for name in names:
        n, *sizes = SCENARIOS[name]
        truths = {f"{k}, {name}": partial(truth, graph, sizes) for k, graph in GRAPHS.items()}
        yield study.compare(models, truths, n, metrics=SCORES, **keywords)


def report_simulations(study: Study) -> Iterator[str]:
    parts = list(run(study, MODELS))
    if slow := study.slow_replicates:
        glasso = {GLASSO: baselines.fit_vectorised_glasso}
        parts += run(
            study, glasso, ["s1", "s2"], draw_flattened_precision, sample=draw_tensors, seeds=slow
        )
    rows = study.keep("tlasso", parts).sort_values("truth", kind="stable")
    yield "## Tlasso: Table 1"
    yield f"Replicates: {study.replicates}, and {slow} for Glasso. {format_certified_count(rows)}"
    columns = {"TPR": "tpr", "TNR": "tnr", "Error": "error"}
    yield format_table(
        map(
            _add_published_values,
            summarize_rows(rows, {"Case": "truth", "Method": "model"}, columns),
        )
    )
    graphs = {f"Simulation {number}": graph(10, seed=0) for number, graph in GRAPHS.items()}
    yield study.show(figures.plot_figure_one(graphs, rows), "figure1", "Graphs, times and errors")


def _add_published_values(row: Row) -> Row:
    rates = PUBLISHED[row["Case"]].get(TLASSO if row["Method"] == UNIT else row["Method"])
    return row | {"Published TPR, TNR": "{:.2f}, {:.2f}".format(*rates) if rates else ""}


def compare_with_r(study: Study) -> Iterator[str]:
    yield "## Tlasso: the authors' package on the same draws"
    if not (study.slow_replicates and peers.is_installed("R Tlasso")):
        yield "Left out: this needs the R package Tlasso, and at least one slow replicate."
        return
    same = "Ours, diagonal penalised"
    models = {
        "R Tlasso": baselines.fit_r_tlasso,
        same: partial(baselines.fit_one_sweep, diagonal=True),
        "Ours": baselines.fit_one_sweep,
        "Diagonal penalised, unit-norm start": partial(
            baselines.fit_one_sweep, unit_norm=True, diagonal=True
        ),
    }
    rows = study.keep("r-tlasso", run(study, models, seeds=study.slow_replicates))
    rates = rows.pivot_table("tnr", ["truth", "seed"], "model", sort=False)
    yield (
        f"Mean TNR of {study.slow_replicates} replicates. On any one draw, R's differs from ours "
        f"with the diagonal penalised by at most {abs(rates['R Tlasso'] - rates[same]).max():.4f}."
    )
    yield format_table(
        {"Case": case, "Published": f"{PUBLISHED[case][TLASSO][1]:.2f}"}
        | {model: f"{rate:.3f}" for model, rate in runs.mean().items()}
        for case, runs in rates.groupby("truth")
    )
