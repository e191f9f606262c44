"""Our fits against the same problems written by hand and given to SCS at eps 1e-9."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import cvxpy as cp
import numpy as np

import cvxgraph as cg
from benchmarks import by_hand, cases
from benchmarks.timing import measure_seconds, print_table
from cvxgraph.models.quadratic import DTrace

P = 100
TIME_LIMIT = 60  # seconds for SCS; where it stops there, the ratio is a lower bound


def add_column_norms(T: cp.Expression) -> cp.Expression:
    return 0.2 * cp.sum(cp.norm(T - cp.diag(cp.diag(T)), axis=0))


def add_huber(T: cp.Expression) -> cp.Expression:
    return 0.5 * cp.sum(cp.huber(T - np.eye(P), 0.2))


def add_ridge(L: cp.Expression) -> cp.Expression:
    return 0.01 * cp.sum_squares(L)


def log_degrees(L: cp.Expression) -> cp.Expression:
    return -cp.sum(cp.log(cp.diag(L)))


def create_comparisons() -> dict[str, tuple[Callable, Callable]]:
    """For each work: our fit, and the statement by hand."""
    S, M, tree = cases.draw_chain(P), cases.draw_modular(P), cases.draw_tree(P)
    groups = [cases.draw_chain(P, seed) for seed in range(3)]
    lasso = partial(cg.glasso, covariance=S, penalty=cg.L1(0.1))
    mle = partial(cg.laplacian, covariance=M, penalty=cg.L1(0))
    joint = {"covariances": groups, "penalty": cg.L1(0.05), "mu": 0.1}

    def added(fit: Callable, build: Callable, term: Callable) -> tuple[Callable, Callable]:
        return partial(fit, extra=term), lambda: by_hand.with_term(*build(), term)

    plain, plain_mle = partial(by_hand.build_glasso, S, 0.1), partial(by_hand.build_laplacian, M)
    return {
        "lasso": (lasso, plain),
        "modular": (mle, plain_mle),
        "tree": (partial(mle, covariance=tree), partial(by_hand.build_laplacian, tree)),
        "latent": (
            partial(cg.recipes.latent, covariance=S, penalty=cg.L1(0.1), mu=0.5),
            partial(by_hand.build_latent, S, 0.1, 0.5),
        ),
        "group": (partial(cg.recipes.group, **joint), partial(by_hand.group, groups, 0.05, 0.1)),
        "fused": (
            partial(cg.recipes.time_varying, **joint),
            partial(by_hand.build_fused, groups, 0.05, 0.1),
        ),
        "columns": added(lasso, plain, add_column_norms),
        "huber": added(lasso, plain, add_huber),
        "eigenvalues": (
            partial(lasso, constraints=lambda T: [cp.lambda_max(T) <= 2]),
            partial(by_hand.build_spectral_bound, S, 0.1, 2),
        ),
        "d-trace": (
            partial(DTrace(penalty=cg.L1(0.1)).fit, covariance=S),
            partial(by_hand.build_d_trace, S, 0.1),
        ),
        "degrees": (
            partial(mle, constraints=lambda L: [cp.diag(L) == 20]),
            partial(by_hand.build_fixed_degree, M, 20),
        ),
        "ridge": added(mle, plain_mle, add_ridge),
        "log-degrees": added(mle, plain_mle, log_degrees),
    }


def measure_comparisons(names: Sequence[str]) -> Iterator[list]:
    works = create_comparisons()
    for name in names or works:
        ours, build = works[name]
        fit, seconds = measure_seconds(ours, budget=1)
        (problem, variables), theirs = measure_seconds(partial(_solve_by_hand, build), repeats=1)
        first = (variables[0] if isinstance(variables, list) else variables).value
        difference = float(abs(first - fit.matrices[0]).max() / abs(first).max())
        yield [name, seconds, fit.gap / P, theirs, problem.status, difference, theirs / seconds]


def _solve_by_hand(build):
    problem, variables = build()
    problem.solve(time_limit_secs=TIME_LIMIT, **by_hand.SCS_OPTIONS)
    return problem, variables


def measure_loops() -> Iterator[list]:
    S, penalty = cases.draw_modular(50), cg.MCP(0.5, gamma=0.505)
    zero = np.zeros_like(S)
    fit, seconds = measure_seconds(
        lambda: cg.laplacian(covariance=S, penalty=penalty, solver="SCS", init=zero)
    )
    (L, steps), theirs = measure_seconds(
        lambda: by_hand.run_mcp_loop(S, 0.5, 0.505, zero), repeats=1
    )
    difference = float(abs(L - fit.laplacian).max() / L.max())
    yield [seconds, len(fit.history), fit.gap / 50, theirs, steps, difference, theirs / seconds]


def main(*names: str) -> None:
    """The works named, of those in `pairs`; by default all."""
    header = ["Work", "Ours, s", "gap/p", "By hand, s", "SCS status", "Difference", "Ratio"]
    print_table(f"Hand-written CVXPY, p = {P}", header, measure_comparisons(names))


def compare_scs_loops() -> None:
    header = ["Ours, s", "Steps", "gap/p", "By hand, s", "Steps", "Difference", "Ratio"]
    print_table('Whole MCP fit from zero through solver="SCS", p = 50', header, measure_loops())
