"""SCS and Clarabel, each by itself, on the suite and on both papers' outer loops.

python -m benchmarks.solvers [SOLVER ...]
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

import cvxgraph as cg
from benchmarks.papers import ngl
from benchmarks.timing import print_table
from cvxgraph._typing import Array
from cvxgraph.certify import suite
from cvxgraph.limits import SIZE_LIMITS

SOLVERS = "SCS", "CLARABEL"
Solve = Callable[..., cg.Fit]


def check_unpolished_solver(
    solve: Solve, solver: str, expected: list[Array]
) -> tuple[bool, bool, float]:
    """Whether the solver's own answer is certified and has the expected support, and its error."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cg.ConvergenceWarning)
            fit = solve(solver=solver, polish=False)
    except cp.SolverError:
        return False, False, np.inf
    pairs = list(zip(fit.matrices, expected, strict=True))
    same = all(np.array_equal(ours != 0, theirs != 0) for ours, theirs in pairs)
    error = max(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs)
    return fit.converged and fit.solver == solver, same, float(error)


def measure_suite(solver: str) -> list[Any]:
    results = {}
    for problem in suite.problems():
        expected = problem.reference if problem.model == "tlasso" else [problem.reference]
        if "concave" not in problem.tags and max(map(len, expected)) <= SIZE_LIMITS[solver]:
            results[problem.name] = check_unpolished_solver(problem.solve, solver, expected)
    good = [error for certified, same, error in results.values() if certified and same]
    missed = [name for name, (certified, same, _) in results.items() if not (certified and same)]
    certified = sum(result[0] for result in results.values())
    return [solver, len(results), certified, len(good), max(good), ", ".join(missed) or "none"]


def compare_outer_loops(solvers: list[str]) -> Iterator[list[Any]]:
    tree = cg.simulate.laplacian_gmrf(cg.simulate.barabasi_albert_tree(30, seed=0), 600, seed=1)
    modes = [cg.simulate.triangle(10, seed=k) for k in range(3)]
    tensors = cg.simulate.tensor_normal(modes, 50, seed=1)
    loops = {
        "Laplacian with MCP, a tree of 30 nodes": partial(cg.laplacian, tree, ngl.MCP),
        "Tlasso, 50 samples of 10 x 10 x 10": partial(cg.tlasso, tensors, cg.L1(0.1)),
    }
    for name, solve in loops.items():
        expected = list(solve(solver="LOGDET").matrices)
        edges = sum(np.count_nonzero(np.triu(M, 1)) for M in expected)
        for solver in solvers:
            certified, same, error = check_unpolished_solver(solve, solver, expected)
            yield [name, solver, edges, *("yes" if ok else "no" for ok in (certified, same)), error]


def main(solvers: Any = SOLVERS) -> None:
    header = ["Solver", "Problems", "Certified", "And the right support", "Largest error", "Missed"]
    print_table(
        "The suite's convex problems, with polish=False", header, map(measure_suite, solvers)
    )
    header = ["Loop", "Solver", "LOGDET's edges", "Certified", "Same graph", "Difference"]
    print_table("The papers' outer loops, with polish=False", header, compare_outer_loops(solvers))


if __name__ == "__main__":
    main(sys.argv[1:] or SOLVERS)
