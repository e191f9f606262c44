"""Disable each of the solvers' recovery paths in turn, and list the inputs that need it.

python -m benchmarks.ablation_solvers [TABLE.csv ...]

Each TABLE.csv, a numeric table without a header, is added to the real data sets.
"""

import pkgutil
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_breast_cancer, load_wine

import cvxgraph as cg
from benchmarks.timing import print_table
from cvxgraph._typing import Array
from cvxgraph.certify import suite
from cvxgraph.solvers.builtin.dispatch import _run_admm as run_admm
from cvxgraph.solvers.canonicalization.registry import SMOOTH_RULES

TIME_LIMIT = 10
STOCKS = Path(__file__).parents[1] / "tutorials" / "data" / "sp500_returns.csv"
Solve = Callable[..., Any]


def skip_warmup(program: Any, start: Any, *limits: Any) -> Any:
    return run_admm(program, start, *limits) if program.cones.size else (start, False)


# For each path: a function under `cvxgraph.solvers`, and the stub that disables it.
PATHS: dict[str, tuple[str, Callable[..., Any]]] = {
    "Continuation": ("builtin.continuation.solve_builtin", lambda _, start, *a: (start, False)),
    "Dual refinement": ("certificates.residuals.needs_dual_refinement", lambda _: False),
    "Whitening": ("preconditioning._build_whitening_map", lambda *_: None),
    "Cone balancing": ("preconditioning.balance_cones", lambda _, x: ([], [], x + (x == 0))),
    "Re-preconditioning": ("session.Session._needs_rescaling", lambda *_: False),
    "ADMM warm-up": ("builtin.dispatch._run_admm", skip_warmup),
    "Direct Newton step": ("builtin.hessian.Hessian.form_explicitly", lambda _: False),
    "Safeguarded step": ("builtin.box_qp._compute_safeguarded_step", lambda *_: None),
}


class Outcome(NamedTuple):
    certified: bool
    error_bound: float
    cpu_seconds: float


def solve_design(V: Array, **options: Any) -> cg.Solution:
    """The D-optimal design on the rows of V."""
    w = cp.Variable(len(V))
    objective = cp.Maximize(cp.log_det(V.T @ cp.diag(w) @ V))
    return cg.solve(cp.Problem(objective, [w >= 0, cp.sum(w) == 1]), **options)


def solve_on_cones(solve: Solve, **options: Any) -> Any:
    with mock.patch.dict(SMOOTH_RULES, clear=True):
        return solve(**options)


def solve_norm_bound(**options: Any) -> cg.Solution:
    """A log det whose optimum, 1e6 I, is far from the cold start."""
    T = cp.Variable((4, 4), symmetric=True)
    return cg.solve(cp.Problem(cp.Maximize(cp.log_det(T)), [cp.sum_squares(T) <= 4e12]), **options)


def iterate_real_inputs(name: str, X: Array) -> Iterator[tuple[str, Solve]]:
    lam = np.median(X.var(axis=0))
    glasso = partial(cg.glasso, covariance=np.cov(X.T))
    if len(X) > X.shape[1]:
        yield f"{name}, MLE", partial(glasso, penalty=cg.L1(0))
    for factor in 0.1, 0.001:
        yield f"{name}, L1({factor})", partial(glasso, penalty=cg.L1(factor * lam))
    yield f"{name}, Laplacian", partial(cg.laplacian, X, cg.L1(0), standardize=False)
    yield f"{name}, fixed degree", partial(cg.recipes.fixed_degree, X, cg.L1(0), standardize=False)
    yield f"{name}, MTP2", partial(cg.recipes.mtp2, X, cg.L1(0))
    ridge = {"penalty": cg.L1(0.01 * lam), "extra": lambda T: cp.sum_squares(lam * T) / 1e6}
    yield f"{name}, elastic net", partial(glasso, **ridge)
    yield f"{name}, design", partial(solve_design, X[:150, :12])
    small = partial(cg.glasso, X[:, :10], cg.L1(0.1 * lam))
    yield f"{name}, unit diagonal", partial(small, constraints=lambda T: [cp.diag(T) == 1])
    yield f"{name}, tr_inv", partial(solve_on_cones, small, extra=lambda T: cp.tr_inv(T) / lam)


def iterate_documented_limits() -> Iterator[tuple[str, Solve]]:
    """Inputs that docs/solvers.md promises under "Units" and "Limits of accuracy"."""
    X = np.random.default_rng(0).standard_normal((60, 6))
    for size in 1e5, 1e7:
        constraints = partial(lambda size, T: [cp.trace(T) == 6 * size], size)
        yield f"trace {size:.0e}", partial(cg.glasso, X, cg.L1(0), constraints=constraints)
        yield f"degree {size:.0e}", partial(cg.recipes.fixed_degree, X, cg.L1(0), degree=size)
    wide = np.random.default_rng(0).standard_normal((60, 12))
    yield "degree 1e+06, 12 nodes", partial(cg.recipes.fixed_degree, wide, cg.L1(0), degree=1e6)
    for degree in 5, 7:
        V = np.vander(np.linspace(0, 1, 101), degree + 1)
        yield f"polynomial design {degree}", partial(solve_design, V)
    yield "norm bound 2e+06", solve_norm_bound
    for distance in 1e-3, 3e-4:
        Y = np.c_[X, X[:, 0] + distance * X[::-1, 1]]
        yield f"collinear {distance:.0e}", partial(cg.glasso, Y, cg.L1(0))
        Y = np.c_[X, X[:, :3] + distance * X[::-1, 3:]]
        yield f"equal pairs {distance:.0e}", partial(cg.laplacian, Y, cg.L1(0))


def measure_outcome(solve: Solve) -> Outcome:
    start = time.process_time()
    try:
        with warnings.catch_warnings(action="ignore"):
            result = solve(time_limit=TIME_LIMIT)
    except cg.NoOptimumError, cg.TooLargeError, cp.SolverError:
        return Outcome(False, np.inf, time.process_time() - start)
    return Outcome(result.converged, result.error_bound, time.process_time() - start)


def find_used_paths(solve: Solve) -> tuple[Outcome, set[str]]:
    """The outcome with every path enabled, and the paths that returned other than False or None."""
    used: set[str] = set()

    def build_spy(path: str, target: str) -> Any:
        function = pkgutil.resolve_name(target)

        def spy(*args: Any) -> Any:
            if (result := function(*args)) is not False and result is not None:
                used.add(path)
            return result

        return mock.patch(target, spy)

    for path, (target, _) in PATHS.items():
        build_spy(path, f"cvxgraph.solvers.{target}").start()
    try:
        return measure_outcome(solve), used
    finally:
        mock.patch.stopall()


def describe_regression(baseline: Outcome, ablated: Outcome) -> str | None:
    if baseline.certified and not ablated.certified:
        return "not certified"
    if baseline.certified and ablated.error_bound > max(100 * baseline.error_bound, 1e-6):
        return f"error_bound {baseline.error_bound:.0e} to {ablated.error_bound:.0e}"
    if ablated.cpu_seconds > 2 * baseline.cpu_seconds + 0.05:
        return f"{baseline.cpu_seconds:.2f} s to {ablated.cpu_seconds:.2f} s"
    return None


def main(table_paths: list[str]) -> None:
    data_sets = {
        "wine": load_wine().data,
        "breast cancer": load_breast_cancer().data,
        "stocks": np.loadtxt(STOCKS, delimiter=",", skiprows=1)[:, :40],
        **{Path(path).stem: np.loadtxt(path, delimiter=",") for path in table_paths},
    }
    inputs = dict(iterate_documented_limits())
    for name, X in data_sets.items():
        inputs.update(iterate_real_inputs(name, X))
    inputs.update((problem.name, problem.solve) for problem in suite.problems())
    cg.glasso(covariance=np.eye(250) + 0.5, penalty=cg.L1(0.1))  # loads numba before any timing
    rows = []
    for name, solve in inputs.items():
        baseline, used = find_used_paths(solve)
        if not baseline.certified:
            rows.append(["(none)", name, "not certified"])
            continue
        for path in used:
            target, stub = PATHS[path]
            with mock.patch(f"cvxgraph.solvers.{target}", stub):
                regression = describe_regression(baseline, measure_outcome(solve))
            rows += [[path, name, regression]] if regression else []
    print_table(f"Ablation on {len(inputs)} inputs", ["Disabled", "Input", "Effect"], sorted(rows))


if __name__ == "__main__":
    main(sys.argv[1:])
