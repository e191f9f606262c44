"""Time everyday calls in this checkout and in a checkout of an earlier release.

python benchmarks/against_release.py CHECKOUT [NAME ...]

Each version runs in a process of its own. They take turns, so that both see the same machine and
only one core is busy. The workloads use only names that release 0.2.0 documents.
"""

import argparse
import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np

ROOT = Path(__file__).parents[1]
MIN_REPEATS, SECONDS_PER_WORKLOAD = 3, 4.0


def draw_samples(seed: int, n: int, *sizes: int) -> Any:
    """Samples whose precision in each mode is a random sparse graph."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, *sizes))
    for axis, p in enumerate(sizes, 1):
        A = np.triu(rng.uniform(-1, 1, (p, p)) * (rng.random((p, p)) < 3 / p), 1)
        precision = A + A.T + (0.3 - np.linalg.eigvalsh(A + A.T)[0]) * np.eye(p)
        root = np.linalg.cholesky(np.linalg.inv(precision))
        X = np.moveaxis(np.tensordot(root, X, (1, axis)), 0, axis)
    return X


@cache
def build_workloads() -> dict[str, Callable[[], Any]]:
    import cvxgraph as cg

    returns = np.loadtxt(ROOT / "tutorials/data/sp500_returns.csv", delimiter=",", skiprows=1)
    stocks = returns[:, 105:] / returns[:, 105:].std(axis=0)
    small, large = draw_samples(1, 160, 25), draw_samples(2, 700, 350)
    tensors, matrices = draw_samples(3, 40, 12, 9, 8), draw_samples(4, 30, 6, 4)
    large_tensors, l1, recipes = draw_samples(5, 8, 70, 50, 40), cg.L1(0.08), cg.recipes
    ridge = {"extra": lambda T: 0.2 * cp.sum_squares(T)}
    box = {"constraints": lambda T, k: [cp.abs(cp.upper_tri(T)) <= 0.04]}
    lams, mus = {"penalty__lam": np.linspace(0.03, 0.3, 10)}, {"mu": [0.1, 0.3, 0.9]}
    identities = [np.eye(p) / p**0.5 for p in tensors.shape[1:]]
    return {
        "lasso, p = 25": lambda: cg.glasso(small, l1),
        "lasso, p = 90": lambda: cg.glasso(stocks, l1),
        "default": lambda: cg.glasso(small),
        "Laplacian MCP": lambda: cg.laplacian(stocks[:, :50], cg.MCP(0.4, 0.6)),
        "ridge, p = 90": lambda: cg.glasso(stocks, l1, **ridge),
        "ridge, p = 350": lambda: cg.glasso(large, cg.L1(0.13), **ridge),
        "ridge with MCP": lambda: cg.glasso(small, cg.MCP(0.2), **ridge),
        "column norms": lambda: cg.glasso(
            stocks[:, :55], l1, extra=lambda T: 0.15 * cp.sum(cp.norm(T, axis=0))
        ),
        "latent": lambda: recipes.latent(stocks[:, :45], l1, mu=0.4),
        "fused": lambda: recipes.fused(np.split(stocks[:1200, :35], 4), l1, mu=0.04),
        "Tlasso": lambda: cg.tlasso(tensors, cg.L1(0.004)),
        "Tlasso, default": lambda: cg.tlasso(tensors),
        "Tlasso, large": lambda: cg.tlasso(large_tensors, cg.L1(0.0005)),
        "Tlasso, constrained": lambda: cg.tlasso(matrices, cg.L1(0.01), **box),
        "Kronecker sum": lambda: recipes.kronecker_sum(tensors, cg.L1(0.05)),
        "tune lam": lambda: cg.tune(cg.GraphicalLasso(l1), small, lams),
        "tune mu": lambda: cg.tune(
            recipes.latent.model(l1, mu=0.1), small[:, :16], mus, selection="ebic"
        ),
        "bootstrap": lambda: cg.bootstrap(cg.GraphicalLasso(l1), small, resamples=20),
        "verify": lambda: cg.certify.tlasso(tensors, cg.L1(0.004), identities),
    }


def select_checkout(checkout: Path) -> None:
    sys.path.insert(0, str(checkout))
    warnings.simplefilter("ignore")


def list_workloads() -> list[str]:
    return list(build_workloads())


def time_workload(name: str) -> float:
    call, start = build_workloads()[name], time.process_time()
    call()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*")
    arguments, context = parser.parse_args(), multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, context, select_checkout, (arguments.checkout,)) as earlier,
        ProcessPoolExecutor(1, context, select_checkout, (ROOT,)) as current,
    ):
        print("| Workload | Earlier, s | Now, s | Now / earlier |\n|---|---|---|---|")
        for name in arguments.names or current.submit(list_workloads).result():
            times: list[list[float]] = []
            while len(times) < MIN_REPEATS or np.sum(times) < SECONDS_PER_WORKLOAD:
                times.append([w.submit(time_workload, name).result() for w in (earlier, current)])
            before, now = np.min(times, axis=0)
            print(f"| {name} | {before:.3g} | {now:.3g} | {now / before:.2f} |", flush=True)


if __name__ == "__main__":
    main()
