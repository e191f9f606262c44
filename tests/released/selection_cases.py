"""Fits whose hyper-parameters are chosen from the data. Run this file to print their record."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import cvxgraph as cg


def draw_chain(sample_count, *sizes, seed=0):
    X = np.random.default_rng(seed).standard_normal((sample_count, *sizes))
    for axis, size in enumerate(sizes, 1):
        root = np.linalg.cholesky(0.5 ** abs(np.subtract.outer(range(size), range(size))))
        X = np.moveaxis(np.tensordot(root, X, (1, axis)), 0, axis)
    return X


def remove_values(X, fraction):
    return np.where(np.random.default_rng(1).random(X.shape) < fraction, np.nan, X)


def read_stocks(count):
    path = Path(__file__).parents[2] / "tutorials" / "data" / "sp500_returns.csv"
    return pd.read_csv(path).to_numpy()[:, :count]


TABLE, TENSOR = draw_chain(150, 12), draw_chain(15, 5, 4)
WALKS = np.random.default_rng(0).standard_normal((200, 10)).cumsum(axis=1)
HEAVY_TAILED = TABLE / np.sqrt(np.random.default_rng(2).chisquare(4, (150, 1)))
LAMS = {"penalty__lam": [0.02, 0.05, 0.1, 0.2, 0.4]}

CASES = {
    "glasso": lambda: cg.glasso(TABLE),
    "glasso_l1": lambda: cg.glasso(TABLE, cg.L1()),
    "glasso_wide": lambda: cg.glasso(draw_chain(40, 70)),
    "glasso_working_set": lambda: cg.glasso(draw_chain(300, 140)),
    "glasso_stocks": lambda: cg.glasso(read_stocks(20)),
    "glasso_heavy_tails": lambda: cg.glasso(HEAVY_TAILED),
    "glasso_ebic": lambda: cg.glasso(TABLE, selection="ebic"),
    "glasso_cv": lambda: cg.glasso(TABLE, cg.L1(), selection="cv"),
    "glasso_stars": lambda: cg.glasso(TABLE, cg.L1(), selection=cg.StARS(5)),
    "glasso_stars_pilot": lambda: cg.glasso(draw_chain(200, 70), cg.L1(), selection=cg.StARS(5)),
    "glasso_edges": lambda: cg.glasso(TABLE, selection=cg.Edges(7)),
    "glasso_edges_l1": lambda: cg.glasso(TABLE, cg.L1(), selection=cg.Edges(20)),
    "glasso_em": lambda: cg.glasso(remove_values(TABLE, 0.1), missing="em"),
    "glasso_pairwise": lambda: cg.glasso(remove_values(TABLE[:40], 0.4), missing="pairwise"),
    "laplacian": lambda: cg.laplacian(WALKS),
    "laplacian_edges": lambda: cg.laplacian(WALKS, selection=cg.Edges(12)),
    "tlasso": lambda: cg.tlasso(TENSOR),
    "tlasso_l1": lambda: cg.tlasso(TENSOR, cg.L1()),
    "tlasso_cv": lambda: cg.tlasso(TENSOR, cg.L1(), selection=cg.CrossValidation(3)),
    "tlasso_em": lambda: cg.tlasso(remove_values(TENSOR, 0.1), missing="em"),
    "kronecker_sum": lambda: cg.recipes.kronecker_sum(TENSOR),
    "sylvester": lambda: cg.recipes.sylvester(TENSOR, selection="stars", penalty=cg.L1()),
    "student_t": lambda: cg.recipes.student_t(WALKS - WALKS.mean(axis=0), assume_centered=True),
    "group": lambda: cg.recipes.group([TABLE[:90, :6], TABLE[90:, :6]], cg.L1(), mu=0.02),
    "latent": lambda: cg.recipes.latent(TABLE[:, :6], cg.L1(), mu=0.3),
    "tune_cv": lambda: cg.tune(cg.GraphicalLasso(cg.L1()), TABLE, LAMS),
    "tune_ebic": lambda: cg.tune(cg.GraphicalLasso(cg.L1()), TABLE, LAMS, selection="ebic"),
    "tune_edges": lambda: cg.tune(cg.GraphicalLasso(cg.L1()), TABLE, LAMS, selection=cg.Edges(12)),
    "tune_gamma": lambda: cg.tune(
        cg.GraphicalLasso(), TABLE, {"penalty__gamma": [1.01, 3]}, selection="ebic"
    ),
    "tune_tlasso": lambda: cg.tune(
        cg.Tlasso(cg.L1()), TENSOR, {"penalty__lam": [0.002, 0.01, 0.05]}, selection="ebic"
    ),
}


def summarize_selection(name):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = CASES[name]()
    paths = [graph.path for graph in fit.graphs if graph.path]
    return {
        "strengths": [path.strength for path in paths],
        "grid_index": fit.tuning.chosen if fit.tuning else None,
        "edge_counts": [len(graph.edges()) for graph in fit.graphs],
        "objective": fit.objective,
    }


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(summarize_selection(name))}" for name in CASES)
    print("{\n" + ",\n".join(lines) + "\n}")
