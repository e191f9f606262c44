"""How far the proved error bound lies above the true error."""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np

import cvxgraph as cg
from benchmarks import cases
from benchmarks.timing import print_table

LASSO = cg.L1(0.1)
STOCKS = cases.load_stocks195()


def _sample_stocks(seed: int) -> np.ndarray:
    chosen = np.random.default_rng(seed).choice(len(STOCKS), 30, replace=False)
    return STOCKS[np.ix_(chosen, chosen)]


WORK = {
    "glasso, chain, p = 30": (cg.GraphicalLasso(LASSO), lambda seed: cases.draw_chain(30, seed)),
    "glasso, 30 stocks": (cg.GraphicalLasso(LASSO), _sample_stocks),
    "laplacian, 30 stocks": (cg.Laplacian(cg.L1(0)), _sample_stocks),
    "glasso with a ridge": (cg.GraphicalLasso(LASSO, extra=cp.sum_squares), _sample_stocks),
    "glasso, trace fixed": (
        cg.GraphicalLasso(LASSO, constraints=lambda T: [cp.trace(T) == 30]),
        _sample_stocks,
    ),
    "glasso with column norms": (
        cg.GraphicalLasso(LASSO, extra=lambda T: 0.1 * cp.sum(cp.norm(T, axis=0))),
        _sample_stocks,
    ),
}


def measure_bounds() -> Iterator[list]:
    """The true error is the distance from a fit at tol 1e-12. Stopping early makes it show."""
    for name, (model, covariance) in WORK.items():
        ratios, defaults = [], []
        for S in map(covariance, range(20)):
            exact = model.fit(covariance=S, tol=1e-12).matrices[0]
            inexact = model.fit(covariance=S, tol=1e-5)
            error = np.linalg.norm(inexact.matrices[0] - exact) / np.linalg.norm(
                inexact.matrices[0]
            )
            ratios += [inexact.error_bound / error] * bool(error > 1e-10)
            defaults.append(model.fit(covariance=S).error_bound)
        yield [name, max(defaults), len(ratios), *map(float, np.quantile(ratios, [0, 0.5, 1]))]


def main() -> None:
    header = ["Work", "Largest default bound", "Fits", "Bound / error: least", "median", "most"]
    print_table("The error bound against the true error", header, measure_bounds())
