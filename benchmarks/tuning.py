"""What a line of 30 points costs at p = 100, in single fits."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import cvxgraph as cg
from benchmarks import cases
from benchmarks.timing import measure_seconds, print_table

POINTS = 30


def measure_paths() -> Iterator[list]:
    chain = {"covariance": cases.draw_chain(100), "n_samples": 200}
    stocks = {"covariance": cases.load_stocks195()[:100, :100], "n_samples": 1257}
    two = {"covariances": [cases.draw_chain(100, seed) for seed in (0, 1)], "n_samples": 200}
    lasso, lams = cg.GraphicalLasso(cg.L1()), np.geomspace(0.5, 0.05, POINTS)
    fused, latent = cg.recipes.fused.model, cg.recipes.latent.model
    work = {
        "glasso, chain": (lasso, chain, "penalty__lam", lams),
        "glasso, stocks": (lasso, stocks, "penalty__lam", lams),
        "glasso, chain, MCP": (cg.GraphicalLasso(cg.MCP()), chain, "penalty__lam", 2 * lams),
        "fused, two chains": (fused(cg.L1(0.15), mu=0), two, "mu", lams / 5),
        "latent, stocks": (latent(cg.L1(0.1), mu=0), stocks, "mu", 10 * lams),
    }
    for name, (model, data, field, values) in work.items():
        _, path = measure_seconds(
            partial(cg.tune, model, grid={field: values}, selection="ebic", **data)
        )
        alone = [partial(model.fit, **{field: value}, **data) for value in values[2::5]]
        for call in alone:  # a first call may load compiled code
            call()
        single = float(np.mean([measure_seconds(call, 3, 1.0)[1] for call in alone]))
        yield [name, field, path, single, path / single]


def main() -> None:
    header = ["Work", "Along", "Path and best fit, s", "Mean single fit, s", "Ratio"]
    print_table(f"Cost of a path of {POINTS} points", header, measure_paths())
