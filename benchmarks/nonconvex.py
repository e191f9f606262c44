"""Non-convex objectives, against majorisation loops written by hand in plain CVXPY.

python -m benchmarks.nonconvex [--size P] [--corpus MODULE] [--ours-only] [NAME ...]

A loop starts where our fit does, and warm-starts SCS. If it has not converged by the timeout, the
ratio is a lower bound.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

import cvxgraph as cg
from benchmarks import by_hand, cases
from benchmarks.corpus import get_edges, remove_diagonal
from benchmarks.timing import measure_seconds, print_table
from cvxgraph._typing import Array

LAM, MCP = 0.05, cg.MCP(0.2, 3)


def add_group_mcp(T: cp.Expression) -> cp.Expression:
    return cg.apply_penalty(MCP, cp.norm(remove_diagonal(T), axis=0))


def add_log_degrees(T: cp.Expression) -> cp.Expression:
    """The scale-free prior of Liu and Ihler (2011)."""
    return 0.1 * cp.sum(cp.log(1 + cp.sum(cp.abs(remove_diagonal(T)), axis=0)))


def add_trimmed_lasso(T: cp.Expression) -> cp.Expression:
    sizes = cp.abs(get_edges(T))
    return 0.2 * (cp.sum(sizes) - cp.sum_largest(sizes, T.shape[0] // 2))


@dataclass(frozen=True)
class LogDetLatent(cg.Model):
    mu: float = 0.3

    def subproblem(self, data: Any) -> cg.Subproblem:
        T, S = cg.PrecisionVariable(data.covariance), data.covariance
        R = cp.Variable(S.shape, PSD=True, name="low_rank")
        loss = T.trace - cp.sum(cp.multiply(S, R)) - cp.log_det(T.matrix - R)
        return cg.Subproblem([T], loss, self.mu * cp.log_det(R + np.eye(len(S))))


class SparseCovariance(cg.Model):
    """Bien and Tibshirani (2011)."""

    def subproblem(self, data: Any) -> cg.Subproblem:
        C, root = cg.SymmetricVariable(data.covariance), np.linalg.cholesky(data.covariance)
        return cg.Subproblem([C], cp.log_det(C.matrix) + cp.matrix_frac(root, C.matrix))


class FusedMcpLaplacians(cg.Model):
    reads = cg.Groups

    def subproblem(self, data: Any) -> cg.Subproblem:
        A, B = (cg.LaplacianVariable(group.covariance) for group in data)
        fusion = cg.apply_penalty(MCP, cp.abs(A.edges - B.edges))
        return cg.Subproblem([A, B], A.trace - A.log_det + B.trace - B.log_det, fusion)


class Loop(NamedTuple):
    """A convex problem, its matrices, and a function that sets its parameter from their values."""

    problem: cp.Problem
    matrices: list[cp.Expression]
    update: Callable[[], None]


def build_loop(
    base: cp.Problem,
    matrices: list[Any],
    u: cp.Expression,
    compute_slopes: Callable,
    start: Any = 0.0,
) -> Loop:
    """Add slopes'u to the problem, for the slopes at u's value, which is at first `start`."""
    first = compute_slopes(start + np.zeros(u.shape))
    slopes = cp.Parameter(u.size, value=first.ravel(), nonneg=not u.is_affine())

    def update() -> None:
        slopes.value = compute_slopes(u.value).ravel()

    return Loop(base + cp.Problem(cp.Minimize(slopes @ cp.vec(u, order="C"))), matrices, update)


def compute_mcp_slopes(u: Array) -> Array:
    return np.maximum(0.2 - u / 3, 0)


def build_group_mcp_loop(S: Array) -> Loop:
    base, T = by_hand.build_glasso(S, LAM)
    return build_loop(base, [T], cp.norm(remove_diagonal(T), axis=0), compute_mcp_slopes)


def build_log_degree_loop(S: Array) -> Loop:
    base, T = by_hand.build_glasso(S, LAM)
    return build_loop(
        base, [T], cp.sum(cp.abs(remove_diagonal(T)), axis=0), lambda u: 0.1 / (1 + u)
    )


def build_trimmed_lasso_loop(S: Array) -> Loop:
    def compute_slopes(u: Array) -> Array:
        return -0.2 * np.sign(u) * (abs(u) >= np.sort(abs(u))[-(len(S) // 2)])

    base, T = by_hand.build_glasso(S, LAM + 0.1)
    return build_loop(base, [T], get_edges(T), compute_slopes)


def build_latent_loop(S: Array) -> Loop:
    T, R = cp.Variable(S.shape, symmetric=True), cp.Variable(S.shape, PSD=True)
    loss = cp.sum(cp.multiply(S, T - R)) - cp.log_det(T - R)
    base = cp.Problem(cp.Minimize(loss + LAM * cp.sum(cp.abs(remove_diagonal(T)))))
    return build_loop(base, [T], R, lambda u: 0.3 * np.linalg.inv(u + np.eye(len(S))))


def build_covariance_loop(S: Array) -> Loop:
    C = cp.Variable(S.shape, symmetric=True)
    objective = cp.matrix_frac(np.linalg.cholesky(S), C) + LAM * cp.sum(cp.abs(remove_diagonal(C)))
    return build_loop(cp.Problem(cp.Minimize(objective)), [C], C, np.linalg.inv, np.eye(len(S)))


def build_fused_loop(covariances: list[Array]) -> Loop:
    (first, A), (second, B) = map(by_hand.build_laplacian, covariances)
    return build_loop(first + second, [A, B], cp.abs(get_edges(A - B)), compute_mcp_slopes)


def run_loop(loop: Loop, timeout: float = np.inf) -> tuple[list[Array], bool]:
    """The last matrices, and whether a step changed them by less than 1e-7."""
    previous, deadline = np.inf, time.monotonic() + timeout
    while True:
        loop.problem.solve(**by_hand.SCS_OPTIONS, ignore_dpp=True, warm_start=True)
        current = np.array([M.value for M in loop.matrices])
        converged = abs(current - previous).max() < 1e-7 * abs(current).max()
        if converged or time.monotonic() > deadline:
            return list(current), converged
        loop.update()
        previous = current


def load_stocks(p: int) -> dict[str, Any]:
    return {"covariance": cases.load_stocks195()[:p, :p]}


def load_chain(p: int) -> dict[str, Any]:
    return {
        "covariance": cases.draw_correlation(
            np.eye(p) - 0.3 * (np.eye(p, k=1) + np.eye(p, k=-1)), 5 * p
        )
    }


def load_windows(p: int) -> dict[str, Any]:
    returns = np.loadtxt(cases.DATA / "sp500_returns.csv", delimiter=",", skiprows=1)[:, :p]
    return {"covariances": [np.corrcoef(half.T) for half in np.array_split(returns, 2)]}


L1 = cg.L1(LAM)
# The model, its data, and the loop for the same data.
PROBLEMS = {
    "group MCP": (cg.GraphicalLasso(L1, extra=add_group_mcp), load_stocks, build_group_mcp_loop),
    "log degrees": (
        cg.GraphicalLasso(L1, extra=add_log_degrees),
        load_stocks,
        build_log_degree_loop,
    ),
    "log-det rank": (LogDetLatent(L1), load_stocks, build_latent_loop),
    "trimmed lasso": (
        cg.GraphicalLasso(L1, extra=add_trimmed_lasso),
        load_stocks,
        build_trimmed_lasso_loop,
    ),
    "sparse covariance": (SparseCovariance(L1), load_chain, build_covariance_loop),
    "fused MCP": (FusedMcpLaplacians(cg.L1(0)), load_windows, build_fused_loop),
}


def measure(name: str, arguments: argparse.Namespace) -> list[Any]:
    model, load_data, create_loop = import_module(arguments.corpus).PROBLEMS[name]
    data = load_data(arguments.size)
    fit, ours = measure_seconds(lambda: model.fit(**data, time_limit=arguments.timeout), 3, 1.0)
    row = [name, ours, len(fit.history), fit.converged]
    if arguments.ours_only:
        return [*row, "", "", ""]
    (matrices, converged), theirs = measure_seconds(
        lambda: run_loop(create_loop(*data.values()), arguments.timeout), 1
    )
    difference = float(abs(np.subtract(matrices, fit.matrices)).max() / np.abs(matrices).max())
    return [*row, theirs if converged else f"> {theirs:.0f}", difference, theirs / ours]


def measure_capped_l1(p: int, lam: float, cap: float) -> list[Any]:
    """The cost of a concave penalty, in fits of the lasso that is its first step."""
    data = load_stocks(p)
    penalty = cg.Custom(lambda t: lam * np.minimum(t, cap), lambda t: lam * (t < cap))
    _, concave = measure_seconds(lambda: cg.glasso(**data, penalty=penalty))
    _, convex = measure_seconds(lambda: cg.glasso(**data, penalty=cg.L1(lam)))
    return [lam, cap, concave, convex, concave / convex]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--corpus", default="benchmarks.nonconvex")
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--ours-only", action="store_true")
    arguments = parser.parse_args()
    cg.glasso(covariance=np.eye(3), penalty=L1, extra=cp.max)  # loads numba
    header = ["Objective", "Ours, s", "Steps", "Certified", "By hand, s", "Difference", "Ratio"]
    names = arguments.names or import_module(arguments.corpus).PROBLEMS
    rows = (measure(name, arguments) for name in names)
    print_table(f"p = {arguments.size}", header, rows)
    rows = (measure_capped_l1(arguments.size, *pair) for pair in product([0.05, 0.1], repeat=2))
    print_table("Capped l1", ["lam", "Cap", "Seconds", "Lasso, s", "Ratio"], rows)


if __name__ == "__main__":
    main()
