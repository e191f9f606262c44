"""The seeded inputs of the benchmarks."""

from pathlib import Path

import numpy as np
import pandas as pd

from cvxgraph import simulate
from cvxgraph._typing import Array

DATA = Path(__file__).parents[1] / "tutorials" / "data"
SCENARIOS = {"s1": (10, 10, 10, 10), "s2": (50, 10, 10, 10), "s3": (10, 100, 5, 5)}


def draw_correlation(precision: Array, n: int, seed: int = 0) -> Array:
    return np.corrcoef(simulate.gaussian(precision, n, seed=seed).T)


def draw_covariance(laplacian: Array, n: int) -> Array:
    return np.cov(simulate.laplacian_gmrf(laplacian, n, seed=1).T, bias=True)


def draw_chain(p: int, seed: int = 0) -> Array:
    """The correlation of 2p samples, for partial correlations of 0.4 along a chain."""
    return draw_correlation(np.eye(p) - 0.4 * (np.eye(p, k=1) + np.eye(p, k=-1)), 2 * p, seed)


def draw_modular(p: int) -> Array:
    """The covariance of 20p samples, for modules of 25 nodes."""
    return draw_covariance(simulate.modular(p, max(p // 25, 1), across=0.5 / p, seed=0), 20 * p)


def draw_tree(p: int) -> Array:
    return draw_covariance(simulate.barabasi_albert_tree(p, seed=0), 20 * p)


def load_stocks195() -> Array:
    return np.corrcoef(pd.read_csv(DATA / "sp500_returns.csv").to_numpy().T)


def draw_factors(p: int) -> Array:
    """Like stock returns: the correlation of 3 p samples, with a market and ten sectors."""
    rng = np.random.default_rng(0)
    common = rng.standard_normal((3 * p, 11))
    signal = (common[:, :1] + 0.6 * common[:, 1 + np.arange(p) % 10]) * rng.uniform(0.3, 0.9, p)
    return np.corrcoef((signal + rng.standard_normal((3 * p, p))).T)


def draw_noise(n: int, p: int) -> Array:
    """The correlation of n samples of independent variables."""
    return np.corrcoef(np.random.default_rng(0).standard_normal((n, p)).T)


def draw_hubs(p: int) -> Array:
    """The correlation of p samples, for stars of 50 nodes."""
    graph = np.zeros((p, p))
    graph[np.arange(p), np.arange(p) // 50 * 50] = 1
    np.fill_diagonal(graph, 0)
    return draw_correlation(simulate.precision_from(graph + graph.T, 0.95), p)


def draw_smooth(p: int) -> Array:
    """The correlation of 2p samples, for a correlation of 0.98 between neighbours."""
    return draw_correlation(
        np.linalg.inv(0.98 ** abs(np.subtract.outer(*[np.arange(p)] * 2))), 2 * p
    )


def load_serology() -> Array:
    return np.corrcoef(np.load(DATA / "serology.npy").reshape(438, -1).T)


def draw_tensors(n: int, *sizes: int) -> Array:
    truth = [simulate.triangle(size, seed=k) for k, size in enumerate(sizes)]
    return simulate.tensor_normal(truth, n, seed=0)
