"""Put other packages' graphical lasso through the reference suite.

    python benchmarks/referee.py [PEER ...]

Each peer solves the plain l1 problems twice: at its default tolerance and iteration limit, then at
a tight tolerance with ten times the iterations. R glasso keeps its limit of 10,000.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import peers

import cvxgraph as cg
from cvxgraph._typing import Array

Runner = Callable[[Array, float], tuple[Array, float]]

TIGHT = 1e-10
# The Python peers run in this process: starting one for each problem takes longer than the solves.
RUNS: dict[str, dict[str, tuple[Runner, int]]] = {
    "scikit-learn": {
        "default": (partial(peers._call_scikit_learn, tolerance=1e-4, enet_tol=1e-4), 100),
        "tight": (partial(peers._call_scikit_learn, tolerance=TIGHT, enet_tol=TIGHT / 100), 1000),
    },
    "GGLasso": {
        "default": (partial(peers._call_gglasso, tolerance=1e-3), 1000),
        "tight": (partial(peers._call_gglasso, tolerance=TIGHT), 10_000),
    },
    "R glasso": {
        "default": (partial(peers.run_r_glasso, tolerance=1e-4), 10_000),
        "tight": (partial(peers.run_r_glasso, tolerance=TIGHT), 10_000),
    },
}


def validate_runner(runner: Runner, max_iter: int) -> cg.suite.Results:
    """The results, with the runner's own times, which leave out start-up and compilation."""
    seconds = {}

    def solver(problem: cg.suite.Problem) -> Array:
        answer, seconds[problem.name] = runner(problem.S, problem.lam)
        return answer

    with patch.object(peers, "MAX_ITER", max_iter), warnings.catch_warnings(action="ignore"):
        results = cg.validate(
            solver, model="glasso", tags=["plain"], isolate=False, time_limit=None
        )
    return replace(results, results=tuple(replace(r, seconds=seconds.get(r.name)) for r in results))


def main(names: list[str]) -> None:
    if unknown := set(names) - set(RUNS):
        sys.exit(f"Unknown peer {min(unknown)!r}. Choose from {', '.join(RUNS)}.")
    for name in names or RUNS:
        if not peers.is_installed(name):
            print(f"{name} is not installed.\n")
            continue
        for setting, run in RUNS[name].items():
            results = validate_runner(*run)
            close = (results.to_frame().distance <= 1e-3).sum()
            print(f"{name}, {setting}\n{results}\n{close} within 1e-3.\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
