"""The Kronecker sum's time, and what missing values cost EM."""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

import cvxgraph as cg
from benchmarks.timing import measure_seconds, print_table
from cvxgraph import metrics, simulate

SEEDS = range(5)
MISSING = 0.2


def draw_kronecker_sum(factors: list[np.ndarray], n: int, seed: int) -> np.ndarray:
    """Samples whose precision is the Kronecker sum of the factors."""
    spectra, bases = zip(*map(np.linalg.eigh, factors), strict=True)
    noise = np.random.default_rng(seed).standard_normal((n, *map(len, factors)))
    return cg.tensor.kronecker_apply(noise / np.sqrt(reduce(np.add.outer, spectra)), bases)


def drop_values(X: np.ndarray, seed: int) -> np.ndarray:
    return np.where(np.random.default_rng([seed, 1]).random(X.shape) < MISSING, np.nan, X)


def scale_free(p: int, seed: int) -> np.ndarray:
    return simulate.precision_from(simulate.scale_free(p, seed=seed))


def compute_f_score(fit: cg.Fit, truths: list[np.ndarray]) -> float:
    return float(np.mean(list(map(metrics.f_score, fit.matrices, truths, strict=True))))


def measure_kronecker_sums() -> Iterator[list]:
    for sizes in (30, 30, 30), (100, 100), (100, 100, 100):
        truths = [simulate.nearest_neighbour(size, seed=k) for k, size in enumerate(sizes)]
        truths = [P / P.diagonal().mean() for P in truths]
        X = draw_kronecker_sum(truths, 10, 0)
        for name, penalty in ("L1(0.01)", cg.L1(0.01)), ("default", None):
            fit, seconds = measure_seconds(partial(cg.recipes.kronecker_sum, X, penalty))
            shape = " x ".join(map(str, sizes))
            yield [
                shape,
                name,
                seconds,
                fit.converged,
                fit.error_bound,
                compute_f_score(fit, truths),
            ]


def measure_missing_values() -> Iterator[list]:
    p = 50
    tables = {
        "glasso, triangle": (cg.glasso, simulate.triangle, simulate.gaussian),
        "glasso, nearest neighbour": (cg.glasso, simulate.nearest_neighbour, simulate.gaussian),
        "glasso, scale-free": (cg.glasso, scale_free, simulate.gaussian),
        "laplacian, tree": (cg.laplacian, simulate.barabasi_albert_tree, simulate.laplacian_gmrf),
    }
    for name, (learn, graph, sample) in tables.items():
        scores = []
        for seed in SEEDS:
            X = sample(truth := graph(p, seed=seed), 20 * p, seed=seed)
            fits = [
                learn(X),
                *(learn(drop_values(X, seed), missing=way) for way in ("em", "pairwise")),
            ]
            scores.append([compute_f_score(fit, [truth]) for fit in fits])
        yield [f"{name}, p = {p}, n = 20 p", *np.mean(scores, axis=0).tolist()]
    scores = []
    for seed in SEEDS:
        truths = [simulate.triangle(size, seed=seed + size) for size in (10, 8, 6)]
        X = simulate.tensor_normal(truths, 20, seed=seed)
        fits = [cg.tlasso(X), cg.tlasso(drop_values(X, seed), missing="em")]
        scores.append([compute_f_score(fit, truths) for fit in fits])
    yield ["tlasso, triangle, 10 x 8 x 6, n = 20", *np.mean(scores, axis=0).tolist(), ""]


def report_kronecker_sums() -> None:
    header = ["Shape", "Penalty", "Seconds", "Certified", "Error bound", "F-score"]
    print_table("Kronecker sum, 10 samples", header, measure_kronecker_sums())


def report_missing_values() -> None:
    title = f"F-score of the default call with {MISSING:.0%} missing, mean of {len(SEEDS)} seeds"
    print_table(title, ["Model and graph", "Complete", "EM", "Pairwise"], measure_missing_values())
