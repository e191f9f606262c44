"""Every public entry point, on a random graph of 25 nodes and on one of 250, with n = 10 p."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

import cvxgraph as cg
from benchmarks import by_hand
from benchmarks.timing import measure_seconds, print_table
from cvxgraph import metrics, recipes, simulate

SIZES = 25, 250


def build_calls(p: int, directory: Path) -> dict[str, Callable]:
    from matplotlib.figure import Figure

    from cvxgraph.estimators import GraphicalLasso, LaplacianGraph, TensorLasso

    L = simulate.erdos_renyi(p, 4 / p, seed=p)
    T = simulate.precision_from(L)
    X, Y = simulate.gaussian(T, 10 * p, seed=1), simulate.laplacian_gmrf(L, 10 * p, seed=2)
    factors = [T, simulate.triangle(8, seed=0), simulate.triangle(6, seed=1)]
    Z = simulate.tensor_normal(factors, p // 5, seed=3)
    thirds, S, l1 = np.array_split(X, 3), np.cov(X.T, bias=True), cg.L1(0.1)
    fit, graph, tensor = cg.glasso(X), cg.laplacian(Y), cg.tlasso(Z)
    lasso, strengths, saved = (
        cg.GraphicalLasso(l1),
        np.geomspace(0.03, 0.3, 10),
        directory / "fit.npz",
    )
    incomplete = np.where(np.random.default_rng(4).random(X.shape) < 0.1, np.nan, X)
    for name, samples in ("gaussian", X), ("table", Y):
        pd.DataFrame(samples).add_prefix("v").to_csv(directory / f"{name}.csv", index=False)
    np.save(directory / "tensor.npy", Z)

    def draw_figure(plot: Callable, *arguments: object) -> None:
        axes = Figure().subplots()
        plot(*arguments, ax=axes)
        axes.figure.savefig(directory / "figure.png")

    def build_command(*words: object) -> Callable:
        line = [sys.executable, "-m", "cvxgraph", *map(str, words)]
        return partial(subprocess.run, line, check=True, capture_output=True)

    return {
        "glasso, L1(0.1)": lambda: cg.glasso(X, l1),
        "glasso": lambda: cg.glasso(X),
        "glasso, L1(), EBIC": lambda: cg.glasso(X, cg.L1(), selection="ebic"),
        "glasso, cross-validation": lambda: cg.glasso(X, selection="cv"),
        "glasso, StARS": lambda: cg.glasso(X, selection="stars"),
        "glasso, ridge": lambda: cg.glasso(X, l1, extra=cp.sum_squares),
        "laplacian": lambda: cg.laplacian(Y),
        "laplacian, ridge": lambda: cg.laplacian(Y, extra=lambda L: 1e-3 * cp.sum_squares(L)),
        "tlasso": lambda: cg.tlasso(Z),
        "solve, hand-written lasso": lambda: cg.solve(by_hand.build_glasso(S, 0.1)[0]),
        "solve, hand-written Laplacian": lambda: cg.solve(by_hand.build_laplacian(np.cov(Y.T))[0]),
        "latent": lambda: recipes.latent(X, l1, mu=0.5),
        "group": lambda: recipes.group(thirds, l1, mu=0.05),
        "fused": lambda: recipes.fused(thirds, l1, mu=0.05),
        "time_varying": lambda: recipes.time_varying(thirds, l1, mu=0.05),
        "mtp2": lambda: recipes.mtp2(X),
        "diagonally_dominant": lambda: recipes.diagonally_dominant(X, l1),
        "rank_correlation": lambda: recipes.rank_correlation(X),
        "fixed_degree": lambda: recipes.fixed_degree(Y, cg.L1(0), degree=14),
        "bipartite": lambda: recipes.bipartite(Y, side=np.arange(p) % 2),
        "student_t": lambda: recipes.student_t(Y),
        "k_components": lambda: recipes.k_components(Y, cg.L1(0), k=2),
        "smooth_signals": lambda: recipes.smooth_signals(Y, beta=0.1),
        "tensor_laplacian": lambda: recipes.tensor_laplacian(Z, modes=[0]),
        "hub": lambda: recipes.hub(X, l1, mu=0.3, beta=0.1),
        "concord": lambda: recipes.concord(X, l1),
        "d_trace": lambda: recipes.d_trace(X, l1),
        "differential": lambda: recipes.differential(thirds[:2], l1),
        "kronecker_sum, L1(0.01)": lambda: recipes.kronecker_sum(Z, cg.L1(0.01), standardize=True),
        "kronecker_sum, default": lambda: recipes.kronecker_sum(Z),
        "glasso, L1(0.1), 10% missing, EM": lambda: cg.glasso(incomplete, l1, missing="em"),
        "glasso, L1(0.1), 10% missing, pairwise": lambda: cg.glasso(
            incomplete, l1, missing="pairwise"
        ),
        "glasso, L1(0.1), ordinal": lambda: cg.glasso(X.round().clip(-2, 2), l1, ordinal=True),
        "tune, 10 values of lam, 5 folds": lambda: cg.tune(lasso, X, {"penalty__lam": strengths}),
        "bootstrap, 20 resamples": lambda: cg.bootstrap(lasso, X, resamples=20),
        "refit": lambda: fit.refit(),
        "save and load": lambda: (fit.save(saved, overwrite=True), cg.load(saved)),
        "certify.model, ridge": lambda: cg.certify.model(lasso, X, T, extra=cp.sum_squares),
        "GraphicalLasso, fit and score": lambda: GraphicalLasso().fit(X).score(X),
        "LaplacianGraph, fit and score": lambda: LaplacianGraph().fit(Y).score(Y),
        "TensorLasso, fit and score": lambda: TensorLasso().fit(Z).score(Z),
        "certify.glasso": lambda: cg.certify.glasso(S, fit.penalty, fit.precision),
        "certify.laplacian, wrong solution": lambda: cg.certify.laplacian(np.cov(Y.T), l1, L),
        "certify.tlasso": lambda: cg.certify.tlasso(Z, tensor.penalty, tensor.precisions),
        "edge_tests": lambda: cg.edge_tests(Z, tensor),
        "Fit.edges and to_networkx": lambda: (graph.edges(), graph.to_networkx()),
        "simulate.tensor_normal": lambda: simulate.tensor_normal(factors, p // 5, seed=0),
        "metrics.f_score, Kronecker": lambda: metrics.f_score(tensor.precisions, factors),
        "metrics.spectral_error, Kronecker": lambda: metrics.spectral_error(
            tensor.precisions, factors
        ),
        "plot.graph": lambda: draw_figure(cg.plot.graph, graph),
        "plot.heatmap": lambda: draw_figure(cg.plot.heatmap, fit),
        "plot.against_truth": lambda: draw_figure(cg.plot.against_truth, graph, L),
        "command: start-up alone": build_command("--version"),
        "command: glasso": build_command("glasso", directory / "gaussian.csv"),
        "command: laplacian": build_command("laplacian", directory / "table.csv"),
        "command: tlasso": build_command("tlasso", directory / "tensor.npy"),
    }


def measure_interfaces(words: tuple[str, ...]) -> Iterator[list]:
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        small, large = build_calls(SIZES[0], Path(one)), build_calls(SIZES[1], Path(other))
        for name in filter(lambda name: not words or any(w in name for w in words), small):
            seconds = [
                measure_seconds(work[name], repeats=3, budget=1)[1] for work in (small, large)
            ]
            yield [name, *seconds, f"{np.log10(seconds[1] / seconds[0]):.1f}"]


def main(*words: str) -> None:
    print_table(
        "Every interface",
        ["Call", *(f"p = {p}, s" for p in SIZES), "Power of p"],
        measure_interfaces(words),
    )
