"""Objectives whose loss is not the Gaussian likelihood, or that couple many graphs.

python -m benchmarks.hard_objectives [--size P] [NAME ...]
"""

import argparse
import warnings
from typing import Any

import cvxpy as cp
import numpy as np

import cvxgraph as cg
from benchmarks import cases
from benchmarks.corpus import add_slope, remove_diagonal
from benchmarks.timing import measure_seconds, print_table

TIME_LIMIT = 20


def solve_slope(p: int) -> Any:
    S = cases.load_stocks195()[:p, :p]
    return cg.glasso(covariance=S, penalty=cg.L1(0), extra=add_slope, time_limit=TIME_LIMIT)


def solve_ising(p: int, n: int = 1000) -> Any:
    """The pseudo-likelihood, on the signs of a Gaussian chain."""
    truth = np.eye(p) - 0.4 * (np.eye(p, k=1) + np.eye(p, k=-1))
    X, T = np.sign(cg.simulate.gaussian(truth, n, seed=0)), cp.Variable((p, p), symmetric=True)
    fields = X @ remove_diagonal(T) + np.ones((n, 1)) @ cp.reshape(cp.diag(T), (1, p), order="F")
    loss = cp.sum(cp.logistic(-2 * cp.multiply(X, fields))) / n
    objective = loss + 0.05 * cp.sum(cp.abs(remove_diagonal(T)))
    return cg.solve(cp.Problem(cp.Minimize(objective)), time_limit=TIME_LIMIT)


def solve_commutator(p: int) -> Any:
    """A graph from stationary signals (Segarra, Marques, Mateos and Ribeiro, 2017)."""
    C, A = cases.draw_chain(p), cp.Variable((p, p), symmetric=True)
    objective = cp.sum_squares(C @ A - A @ C) + 0.01 * cp.sum(A)
    constraints = [A >= 0, cp.diag(A) == 0, cp.sum(A, axis=1) >= 1]
    return cg.solve(cp.Problem(cp.Minimize(objective), constraints), time_limit=TIME_LIMIT)


def solve_clime(p: int) -> Any:
    """Cai, Liu and Luo (2011)."""
    S, T = cases.draw_chain(p), cp.Variable((p, p))
    problem = cp.Problem(cp.Minimize(cp.sum(cp.abs(T))), [cp.abs(S @ T - np.eye(p)) <= 0.15])
    return cg.solve(problem, time_limit=TIME_LIMIT)


def solve_time_varying_laplacian(p: int, window_count: int = 20) -> Any:
    truth = cg.simulate.modular(p, max(p // 25, 1), across=0.5 / p, seed=0)
    windows = [cg.simulate.laplacian_gmrf(truth, 2 * p, seed=k) for k in range(window_count)]
    return cg.recipes.time_varying_laplacian(
        windows, cg.L1(0), mu=0.01, standardize=False, time_limit=TIME_LIMIT
    )


PROBLEMS = {
    "SLOPE": solve_slope,
    "Ising": solve_ising,
    "commutator": solve_commutator,
    "CLIME": solve_clime,
    "time-varying Laplacian": solve_time_varying_laplacian,
}


def measure(name: str, p: int) -> list[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            result, seconds = measure_seconds(lambda: PROBLEMS[name](p), 3, 2.0)
    except cg.TooLargeError:
        return [name, "", "refused", "", ""]
    return [name, seconds, result.converged, result.solver, result.error_bound]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--size", type=int, default=100)
    arguments = parser.parse_args()
    rows = (measure(name, arguments.size) for name in arguments.names or PROBLEMS)
    print_table(
        f"p = {arguments.size}",
        ["Objective", "Seconds", "Certified", "Solver", "Error bound"],
        rows,
    )


if __name__ == "__main__":
    main()
