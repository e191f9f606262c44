"""How time and memory grow. Each size runs in a new process, so that its peak is its own."""

import multiprocessing
import os
import re
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import scipy.linalg

import cvxgraph as cg
from benchmarks import cases
from benchmarks.timing import measure_seconds, print_table
from cvxgraph._typing import Array

MCP = cg.MCP(0.5, 0.505)


def draw_autoregressive(p: int) -> Array:
    """1000 samples of a chain with correlation 0.5 between neighbours."""
    X = np.random.default_rng(0).standard_normal((1000, p))
    for j in range(1, p):
        X[:, j] = 0.5 * X[:, j - 1] + 0.75**0.5 * X[:, j]
    return X


def draw_blocks(p: int) -> Array:
    return scipy.linalg.block_diag(*(cases.draw_chain(10, seed) for seed in range(p // 10)))


def draw_modular(p: int) -> Array:
    """As `cases.draw_modular`, but drawn as a covariance (Bartlett, 1933), not as 20 p samples."""
    rng, L = np.random.default_rng(0), cg.simulate.modular(p, p // 25, across=0.5 / p, seed=0)
    root = np.tril(rng.standard_normal((p, p)), -1)
    np.fill_diagonal(root, np.sqrt(rng.chisquare(20 * p - np.arange(p))))
    root = scipy.linalg.solve_triangular(np.linalg.cholesky(L + 1 / p).T, root)
    return root @ root.T / (20 * p)


def add_ridge(M: cp.Expression) -> cp.Expression:
    return 0.1 * cp.sum_squares(M)


# The model, the keyword that its data go by, their maker, and the sizes.
WORK = {
    "glasso, chain, from samples": (
        cg.GraphicalLasso(cg.L1(0.15)),
        "X",
        draw_autoregressive,
        1000,
        10000,
    ),
    "glasso, blocks of 10": (cg.GraphicalLasso(cg.L1(0.1)), "covariance", draw_blocks, 1000),
    "glasso with a ridge": (
        cg.GraphicalLasso(cg.L1(0.15), extra=add_ridge),
        "X",
        draw_autoregressive,
        1000,
    ),
    "laplacian, modular, L1(0)": (cg.Laplacian(cg.L1(0)), "covariance", draw_modular, 1000),
    "laplacian, modular, MCP(0.5, 0.505)": (
        cg.Laplacian(MCP),
        "covariance",
        draw_modular,
        1000,
        5000,
    ),
}


def measure_peak_gigabytes() -> float:
    """Linux's count for this process alone. `ru_maxrss` would start from its parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e6


def measure(name: str, file: Path) -> list:
    model, keyword, *_ = WORK[name]
    call = partial(model.fit, **{keyword: np.load(file)})
    fit, first = measure_seconds(call, repeats=1)
    peak = measure_peak_gigabytes()
    return [
        first,
        measure_seconds(call)[1] if first < 10 else "",
        peak,
        fit.error_bound,
        fit.converged,
    ]


def run_in_new_process(*arguments: object) -> list:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, arguments)


def measure_scaling() -> Iterator[list]:
    with tempfile.TemporaryDirectory() as directory:
        file, first = Path(directory, "data.npy"), next(iter(WORK))
        os.environ["NUMBA_CACHE_DIR"] = directory
        try:
            np.save(file, draw_autoregressive(1000))
            yield ["The first, while numba compiles", 1000, *run_in_new_process(first, file)]
        finally:
            del os.environ["NUMBA_CACHE_DIR"]
        for name, (_, _, make, *sizes) in WORK.items():
            for p in sizes:
                np.save(file, make(p))
                yield [name, p, *run_in_new_process(name, file)]


def measure_large_tensor() -> Iterator[list]:
    X = cases.draw_tensors(10, 100, 100, 100)
    for name, penalty in ("paper_penalties", cg.paper_penalties(X.shape)), ("default", None):
        tracemalloc.start()
        start, fit = time.perf_counter(), cg.tlasso(X, penalty)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [name, seconds, len(fit.history), 1 + peak / X.nbytes, fit.converged]


def iterate_group_counts() -> Iterator[list]:
    truth = cg.simulate.precision_from(cg.simulate.chain(20, seed=0))
    for count in 5, 50:
        tables = np.split(cg.simulate.gaussian(truth, 50 * count, seed=0), count)
        fit, seconds = measure_seconds(
            partial(cg.recipes.fused, tables, cg.L1(0.1), mu=0.1 / count)
        )
        yield [count, seconds, fit.converged]


def main() -> None:
    header = ["Work", "p", "First call, s", "Later calls, s", "Peak GB", "Error bound", "Certified"]
    print_table("Growth with p", header, measure_scaling())
    header = ["Penalty", "Seconds", "Sweeps", "Peak / data, data included", "Certified"]
    print_table("Tlasso on 10 tensors of 100 x 100 x 100", header, measure_large_tensor())
    print_table(
        "Fused groups at p = 20", ["Groups", "Seconds", "Certified"], iterate_group_counts()
    )
