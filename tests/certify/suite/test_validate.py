"""Failing solvers, convergence traces, and suites for a user's model.

Starting a subprocess takes a second, so only the tests of isolation use one.
"""

import ctypes
import faulthandler
import os
import sys
import threading
import time

import cvxpy as cp
import numpy as np
import pytest

import cvxgraph as cg

pytestmark = pytest.mark.multiprocess

EASY = cg.suite.problems("glasso", tags="easy")


def cause_segfault(problem):
    faulthandler.disable()
    ctypes.string_at(0)


def overwrite_covariance(problem):
    S = problem.S
    S *= 2
    return problem.reference


def overwrite_mask(problem):
    problem.mask[0, 1] = False
    return problem.reference


def test_each_failure_in_the_subprocess_affects_only_its_problem():
    factor = 2
    solvers = {
        "glasso_pair": (lambda p: time.sleep(1e4), "timed out", "stopped after 1 s"),
        "glasso_empty": (lambda p: os._exit(7), "crashed", "exit status 7"),
        "glasso_hubs": (overwrite_covariance, "wrote to input", "problem.S"),
        "glasso_band": (overwrite_mask, "wrote to input", "problem.mask"),
        "glasso_blocks": (lambda p: threading.Lock(), "crashed", "pickle"),
        "glasso_scad": (lambda p: iter([]), "infeasible", "None"),
        "glasso_weighted": (lambda p: 1 / 0, "crashed", "ZeroDivisionError"),
        "glasso_indefinite": (lambda p: sys.exit(0), "crashed", "SystemExit"),
        "glasso_neighbours": (lambda p: factor * p.reference, "not optimal", ""),  # a closure
        "glasso_chain": (cause_segfault, "crashed", "process ended"),
        "glasso_unpenalised": (lambda p: np.linalg.inv(p.S), "ok", ""),
    }
    table = cg.validate(lambda p: solvers[p.name][0](p), solvers, time_limit=1).to_frame()
    for name, (_, status, fragment) in solvers.items():
        assert table.status[name] == status and fragment in table.note[name], name


def test_keyboard_interrupt_in_the_subprocess_stops_the_run():
    def solver(problem):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cg.validate(solver)


def test_unpicklable_solver_requires_isolate_false():
    lock = threading.Lock()
    with pytest.raises(ValueError, match="isolate=False"):
        cg.validate(lambda p: lock and p.reference, EASY[:1])


def test_solver_runs_in_process_without_isolation():
    calls = []
    results = cg.validate(
        lambda p: calls.append(p.name) or overwrite_covariance(p), EASY[:2], isolate=False
    )
    assert calls == ["glasso_pair", "glasso_chain"] and len(results.failures) == 2


def create_linearly_converging_solver(rate, steps=10**9):
    def solver(problem):
        optimum = problem.reference
        T = optimum.copy()
        for k in range(steps):
            T[:] = optimum + rate**k * np.diag(optimum.diagonal())
            yield T

    return solver


RIDGE = cg.GraphicalLasso(cg.L1(0), extra=lambda T: 0.1 * cp.sum_squares(T))


def solve_ridge(problem, mu=0.1):
    s, Q = np.linalg.eigh(problem.S)
    return (Q * 2 / (np.sqrt(s**2 + 8 * mu) + s)) @ Q.T


@pytest.fixture(scope="module")
def ridge_problems():
    return cg.suite.problems(RIDGE, size=6)


@pytest.fixture(scope="module")
def isolated_results(ridge_problems):
    """One subprocess runs iterative solvers, a list of solvers, and a user's model."""
    errors = 1e-2, 1e-4, 0, 1
    solvers = {problem.name: [create_linearly_converging_solver(0.5)] for problem in EASY[:2]}
    solvers["glasso_hubs"] = [lambda p: 1 / 0]
    solvers["glasso_hubs"] += [lambda p, e=e: (1 + e) * p.reference for e in errors]
    dispatchers = [lambda p, k=k: solvers.get(p.name, [solve_ridge])[k](p) for k in range(5)]
    return list(cg.validate(dispatchers, [*solvers, *ridge_problems]))


@pytest.fixture(scope="module")
def results_by_solver(isolated_results):
    return {
        "fast": cg.validate(create_linearly_converging_solver(0.1), EASY[:2], isolate=False),
        "slow": cg.suite.Results(tuple(isolated_results[:2]), tol=1e-8),
        "truncated": cg.validate(
            create_linearly_converging_solver(0.5, 16), EASY[:2], isolate=False
        ),
    }


def test_iterates_are_verified_until_one_is_certified(results_by_solver):
    assert [results.ok for results in results_by_solver.values()] == [True, True, False]
    trace = results_by_solver["slow"]["glasso_chain"].trace
    assert [point.accuracy <= 1e-8 for point in trace] == [False] * (len(trace) - 1) + [True]
    assert sorted(point.seconds for point in trace) == [point.seconds for point in trace]
    optimum = EASY[1].reference
    for k, point in enumerate(trace[:20]):
        error = 0.5**k * np.diag(optimum.diagonal())
        assert point.error_bound >= np.linalg.norm(error) / np.linalg.norm(optimum + error)
    assert results_by_solver["slow"].seconds_to(1e-8)["glasso_chain"] == trace[-1].seconds
    assert np.isinf(results_by_solver["truncated"].seconds_to(1e-8)).all()
    assert np.isfinite(results_by_solver["truncated"].seconds_to(1e-3)).all()


def test_nonconverging_iterates_time_out_and_keep_their_trace():
    (result,) = cg.validate(
        create_linearly_converging_solver(1.0), "glasso_pair", time_limit=0.05, isolate=False
    )
    assert result.status == "timed out" and not result.ok and 0 < len(result.trace) < 400


def test_list_of_solvers_is_run_until_one_is_certified(isolated_results):
    result = isolated_results[2]
    assert result.ok and len(result.trace) == 3


def test_plots_show_the_traces(results_by_solver):
    pytest.importorskip("matplotlib").use("Agg")
    lines = cg.plot.accuracy(results_by_solver, "glasso_chain").lines
    for line, results in zip(lines, results_by_solver.values(), strict=False):
        assert line.get_ydata()[-1] == results["glasso_chain"].trace[-1].accuracy
    lines = cg.plot.profile(results_by_solver).lines
    assert [line.get_ydata()[-1] for line in lines] == [1, 1, 0]
    assert sum(line.get_ydata()[line.get_xdata() <= 1][-1] for line in lines) == 1
    with pytest.raises(ValueError, match="same problems"):
        cg.plot.profile(
            results_by_solver
            | {
                "other": cg.validate(
                    create_linearly_converging_solver(0.1), EASY[:1], isolate=False
                )
            }
        )


def test_suite_is_generated_for_a_user_model(ridge_problems, isolated_results):
    problems = ridge_problems
    assert {"easy", "singular", "ill_conditioned", "units"} <= {p.tags[0] for p in problems}
    assert [result.ok for result in isolated_results[3:]] == [True] * 10
    wrong = cg.validate(lambda p: solve_ridge(p, 0.05), model=RIDGE, tags=["hubs"], isolate=False)
    assert wrong["graphicallasso_hub"].report.conventions == ("extra halved",)


def test_user_data_without_an_optimum_is_skipped():
    X = np.random.default_rng(0).standard_normal((9, 4)) + 5
    with pytest.warns(UserWarning, match="few: No optimum"):
        (problem,) = cg.suite.problems(cg.GraphicalLasso(cg.L1(0)), data={"all": X, "few": X[:3]})
    np.testing.assert_allclose(problem.reference, np.linalg.inv(np.cov(X.T, bias=True)), rtol=1e-8)


@pytest.mark.parametrize(
    "model",
    [cg.recipes.fused.model(cg.L1(0.1), mu=0.1), cg.Tlasso([cg.L1(0.1), cg.L1(np.eye(4) / 9)])],
    ids=["groups", "tensor"],
)
def test_export_round_trip_with_several_graphs(model, tmp_path):
    (problem,) = cg.suite.problems(model, tags="hubs")
    for name in "suite", "suite.mat":
        cg.suite.export(tmp_path / name, [problem])
        (loaded,) = cg.suite.load(tmp_path / name, model)
        np.testing.assert_equal(loaded.fields | {"exported": 0}, problem.fields | {"exported": 0})
        assert len(loaded.reference) == 2 and loaded.check(loaded.reference).ok
