"""Time a corpus of edited objectives against the textbook formulation under SCS at eps 1e-9.

python -m benchmarks.against_corpus [--size P] [--corpus MODULE] [--ours-only] [NAME ...]

SCS runs in a process of its own, since CVXPY can exhaust the memory. If it has no solution within
the timeout, the ratio is a lower bound.
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any

import cvxpy as cp
import numpy as np

import cvxgraph as cg
from benchmarks import by_hand, cases
from benchmarks.corpus import Objective
from benchmarks.timing import measure_seconds, print_table
from cvxgraph._typing import Array

LAM, MEMORY_LIMIT = 0.05, 6 * 2**30
LAPLACIAN_DATA = "modular", "stock graph"


def load_covariance(data: str, p: int) -> Array:
    if data.startswith("stock"):
        return cases.load_stocks195()[:p, :p] if p <= 195 else cases.draw_factors(p)
    return cases.draw_chain(p) if data == "chain" else cases.draw_modular(p)


def fit_ours(objective: Objective, S: Array, timeout: float | None) -> cg.Fit:
    keywords = {"extra": objective.extra, "constraints": objective.constraints}
    if objective.data in LAPLACIAN_DATA:
        return cg.laplacian(
            covariance=S, penalty=cg.L1(0), standardize=False, time_limit=timeout, **keywords
        )
    return cg.glasso(covariance=S, penalty=cg.L1(LAM), time_limit=timeout, **keywords)


def build_by_hand(objective: Objective, S: Array) -> tuple[cp.Problem, cp.Variable]:
    base, M = (
        by_hand.build_laplacian(S)
        if objective.data in LAPLACIAN_DATA
        else by_hand.build_glasso(S, LAM)
    )
    extra = objective.extra(M) if objective.extra else 0
    constraints = objective.constraints(M) if objective.constraints else []
    return base + cp.Problem(cp.Minimize(extra), constraints), M


def solve_by_hand(corpus: str, name: str, p: int, connection: Any) -> None:
    """Signal the start, and then send the seconds and the solution."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    objective = import_module(corpus).CORPUS[name]
    S = load_covariance(objective.data, p)
    by_hand.build_glasso(np.eye(3), LAM)[0].solve(**by_hand.SCS_OPTIONS)  # loads what CVXPY defers
    connection.send(None)
    start = time.perf_counter()
    problem, M = build_by_hand(objective, S)
    with warnings.catch_warnings(action="ignore"), suppress(MemoryError, cp.SolverError):
        problem.solve(**by_hand.SCS_OPTIONS)
    connection.send((time.perf_counter() - start, M.value))


def time_by_hand(corpus: str, name: str, p: int, timeout: float) -> tuple[float, Array | None]:
    """A crash counts as a timeout."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=solve_by_hand, args=(corpus, name, p, sender))
    process.start()
    sender.close()
    seconds, solution = timeout, None
    with suppress(EOFError):
        receiver.recv()
        if receiver.poll(timeout):
            seconds, solution = receiver.recv()
    process.kill()
    process.join()
    return timeout if solution is None else seconds, solution


def measure(name: str, arguments: argparse.Namespace) -> list[Any]:
    objective = import_module(arguments.corpus).CORPUS[name]
    S = load_covariance(objective.data, arguments.size)
    try:
        with warnings.catch_warnings(action="ignore"):
            fit, ours = measure_seconds(lambda: fit_ours(objective, S, arguments.timeout), 3, 1.0)
    except cg.TooLargeError:
        return [name, arguments.timeout, "refused", np.inf, "", "", np.nan]
    row = [name, ours, fit.solver if fit.converged else "no", fit.error_bound]
    if arguments.ours_only:
        return [*row, "", "", np.nan]
    theirs, M = time_by_hand(arguments.corpus, name, arguments.size, arguments.timeout)
    if M is None:
        return [*row, f"> {theirs:g}", "", theirs / ours]
    return [*row, theirs, float(abs(M - fit.matrices[0]).max() / abs(M).max()), theirs / ours]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--corpus", default="benchmarks.corpus")
    parser.add_argument("--timeout", type=float, default=30)
    parser.add_argument("--ours-only", action="store_true")
    arguments, rows = parser.parse_args(), []
    cg.glasso(covariance=cases.draw_noise(10, 300), penalty=cg.L1(0.5))  # loads numba
    cg.glasso(covariance=np.eye(3), penalty=cg.L1(0.5), extra=cp.max)

    def iterate_rows() -> Any:
        for name in arguments.names or import_module(arguments.corpus).CORPUS:
            rows.append(measure(name, arguments))
            yield rows[-1]

    header = [
        "Objective",
        "Ours, s",
        "Certified",
        "Error bound",
        "By hand, s",
        "Difference",
        "Ratio",
    ]
    print_table(f"{arguments.corpus} at p = {arguments.size}", header, iterate_rows())
    ours, ratios = np.log([[row[1], row[-1]] for row in rows]).T
    certified_count = sum(row[2] not in ("no", "refused") for row in rows)
    print(
        f"\nCertified: {certified_count} of {len(rows)}, in {np.exp(ours.mean()):.3g} s on average."
    )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB.")
    if not arguments.ours_only:
        ratios = np.nan_to_num(ratios)  # a refusal counts as a ratio of 1
        print(
            f"Geometric mean ratio {np.exp(ratios.mean()):.3g}, least {np.exp(ratios.min()):.3g}."
        )


if __name__ == "__main__":
    main()
