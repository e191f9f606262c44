"""The experiments in the slides of Ying, Cardoso and Palomar (2020), which print no scores."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import cvxgraph as cg
from benchmarks.papers import figures
from benchmarks.papers.study import Study, format_certified_count, format_table, summarize_rows
from cvxgraph import metrics, simulate
from cvxgraph._typing import Array

DATA = Path(__file__).parents[2] / "tutorials" / "data"
GRAPHS = {"Tree": (simulate.barabasi_albert_tree, 50), "Modular": (simulate.modular, 100)}
SAMPLES_PER_NODE = 5, 20, 100
STRENGTHS = [0, 0.01, 0.1, 1, 10]
DRAWN = [0, 0.1, 10]  # the strengths that the slides draw

# sparseGraph, the authors' package, counts each edge twice: these are its alpha = 0.25.
MCP = cg.MCP(0.5, gamma=0.505)
SCAD = cg.Scaled(cg.SCAD(0.25, a=2.01), factor=2)
SPARSEGRAPH_MODULARITY, SPARSEGRAPH_EDGES = 0.537, 689
AUTOMATIC = "cg.MCP()"


def fit_at_threshold(X: Array) -> cg.Fit:
    """l1 at the lam from which the slides' theorem gives a complete graph."""
    S = np.cov(X.T, bias=True)
    lam = (2 + 2 * np.sqrt(2)) * (len(S) + 1) * (S.diagonal().max() - S.min())
    return cg.laplacian(X, cg.L1(lam))


def from_unpenalised(penalty: cg.Penalty, X: Array) -> cg.Fit:
    return cg.laplacian(X, penalty, init=cg.laplacian(X, cg.L1(0)).laplacian)


def report_l1_density(study: Study) -> Iterator[str]:
    (tree, p), models = GRAPHS["Tree"], {str(lam): cg.Laplacian(cg.L1(lam)) for lam in STRENGTHS}
    rows = study.compare(models | {"The theorem's threshold": fit_at_threshold}, tree, 20 * p)
    study.keep("l1", [rows])
    yield "## NGL: l1 makes the graph denser"
    certified = format_certified_count(rows)
    yield f"Trees of {p} nodes, n = 20 p, {study.replicates} replicates. {certified}"
    yield format_table(
        summarize_rows(rows, {"lam": "model"}, {"Edges": "edges", "F-score": "f_score"})
    )
    L = tree(seed=0)
    X = simulate.laplacian_gmrf(L, 20 * p, seed=0)
    graphs = {"Truth": L} | {f"lam = {lam}": cg.laplacian(X, cg.L1(lam)).laplacian for lam in DRAWN}
    yield study.show(
        figures.plot_networks(graphs, layout=L), "l1", "Graphs as the l1 strength grows"
    )


def compare_concave_with_l1(study: Study) -> Iterator[str]:
    models = {
        "Unpenalised": cg.Laplacian(cg.L1(0)),
        "l1, lam 0.1": cg.Laplacian(cg.L1(0.1)),
        "MCP": partial(from_unpenalised, MCP),
        "SCAD": partial(from_unpenalised, SCAD),
        AUTOMATIC: cg.Laplacian(cg.MCP()),
    }
    each = (
        study.compare(models, {name: graph}, [ratio * p for ratio in SAMPLES_PER_NODE])
        for name, (graph, p) in GRAPHS.items()
    )
    rows = study.keep("concave", each)
    yield "## NGL: MCP and SCAD against l1"
    certified = format_certified_count(rows)
    yield f"{study.replicates} replicates. {certified} The table is for n = 20 p."
    middle = rows[rows.n == rows.groupby("truth").n.transform("median")]
    columns = {"TPR": "tpr", "TNR": "tnr", "F-score": "f_score", "Relative error": "error"}
    yield format_table(summarize_rows(middle, {"Graph": "truth", "Penalty": "model"}, columns))
    figure = cg.plot.comparison(rows, ["f_score", "error"])[0, 0].figure
    yield study.show(figure, "concave", "F-scores and errors of each penalty")


def report_stocks(study: Study) -> Iterator[str]:
    returns = pd.read_csv(DATA / "sp500_returns.csv")
    sectors = pd.read_csv(DATA / "sp500_sectors.csv", index_col="ticker").sector[returns.columns]
    penalties: dict[str, cg.Penalty] = {
        "Unpenalised": cg.L1(0),
        "MCP, lam 0.5": MCP,
        AUTOMATIC: cg.MCP(),
    }
    fits = {name: cg.laplacian(returns, h, standardize=True) for name, h in penalties.items()}
    yield "## NGL: stocks"
    yield (
        f"{len(returns)} standardised daily log returns of {len(sectors)} S&P 500 stocks in "
        f"{sectors.nunique()} sectors, from `stockdata` in the R package huge (Zhao, Liu, Roeder, "
        "Lafferty and Wasserman, 2012). The slides give no score. On these "
        f"data, sparseGraph's MCP at lam 0.5 has {SPARSEGRAPH_EDGES} edges and a weighted "
        f"modularity of {SPARSEGRAPH_MODULARITY}."
    )
    yield format_table(
        {
            "Penalty": name,
            "Edges": len(fit.edges()),
            "Sector modularity, weighted": f"{metrics.modularity(fit.laplacian, sectors):.3f}",
            "Unweighted": f"{metrics.modularity(1.0 * (fit.laplacian != 0), sectors):.3f}",
            "Certified": "yes" if fit.converged else "no",
        }
        for name, fit in fits.items()
    )
    graphs = {name: fit.laplacian for name, fit in fits.items()}
    yield study.show(
        figures.plot_networks(graphs, groups=sectors), "stocks", "Stock graphs by sector"
    )
