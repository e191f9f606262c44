"""Size limits, time limits, iteration limits and Ctrl-C."""

import signal
import subprocess
import sys
import time

import cvxpy as cp
import numpy as np
import pytest
from conftest import SOLVERS, assert_laplacian, build_python_command, draw_chain_samples, run_python

import cvxgraph as cg
from cvxgraph import resources
from cvxgraph.evaluate.resampling import Resampler

each_model = pytest.mark.parametrize("model", [cg.glasso, cg.laplacian, cg.tlasso])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")


def compute_frobenius_norm(M, *_):
    return cp.norm(M, "fro")


def draw_data(model):
    return draw_chain_samples(10, 5, 4) if model is cg.tlasso else draw_chain_samples(40, 8)


@each_model
@pytest.mark.parametrize(
    ("solver", "p", "cause"),
    [
        ("CLARABEL", 300, r"300 variables.*CLARABEL's limit of \d+.*auto"),
        ("SCS", 800, r"800 variables.*SCS's limit of \d+.*auto"),
        ("auto", 20_000, r"20000 variables.*limit of \d+"),
    ],
)
def test_too_many_variables_are_refused_before_any_problem_is_built(model, solver, p, cause):
    X, built = np.random.default_rng(0).standard_normal((3, p)), []
    with pytest.raises(cg.TooLargeError, match=cause):
        model(X, cg.L1(0.1), solver=solver, extra=lambda *args: built.append(args))
    assert not built


@pytest.fixture(scope="module")
def capped_output():
    """The output lines of both groups of fits, from one process with a capped address space."""
    return run_python("""
        import resource, cvxpy as cp, numpy as np, cvxgraph as cg

        def cap_memory(mebibytes):
            with open("/proc/self/statm") as pages:
                cap = int(pages.read().split()[0]) * resource.getpagesize() + mebibytes * 2**20
            resource.setrlimit(resource.RLIMIT_AS, (cap, resource.getrlimit(resource.RLIMIT_AS)[1]))

        rng = np.random.default_rng(0)
        cg.glasso(rng.normal(size=(9, 3)), cg.L1(0.1))
        cap_memory(300)
        wide = rng.normal(size=(3, 50_000))
        for model in cg.glasso, cg.laplacian, cg.tlasso:
            for X, solver in [
                (wide, "auto"),
                (wide.tolist(), "auto"),
                (wide[:, :2900], "SCS"),
                (wide[:, :2900], "CLARABEL"),
            ]:
                try:
                    model(X, solver=solver)
                except (cg.TooLargeError, MemoryError) as error:
                    print(type(error).__name__)

        cap_memory(1200)
        Y, weights = np.sign(rng.normal(size=(1000, 100))), np.linspace(1, 0.1, 1770)
        for fit in [
            lambda: cg.glasso(
                Y, cg.L1(0.1), extra=lambda T: cp.sum(cp.logistic(Y @ T)), solver="SCS"
            ),
            lambda: cg.glasso(
                Y[:, :60], cg.L1(0), extra=lambda T: cp.dotsort(cp.abs(cp.upper_tri(T)), weights),
                solver="SCS",
            ),
            lambda: cg.recipes.latent(rng.normal(size=(50, 1600)), cg.L1(0.1), mu=1),
            lambda: cg.glasso(rng.normal(size=(50, 4000))),
        ]:
            try:
                fit()
            except cg.TooLargeError as error:
                print(error)
    """).splitlines()


@linux_only
def test_refusals_fit_under_a_memory_cap(capped_output):
    assert capped_output[:12] == ["TooLargeError"] * 12


@linux_only
def test_large_problems_are_refused_under_a_memory_cap_naming_the_term(capped_output):
    causes = "logistic", "dotsort", "low_rank", "lam for 4000 variables needs"
    for cause, line in zip(causes, capped_output[12:], strict=True):
        assert cause in line


@each_model
def test_iteration_limit_returns_the_last_iterate(model):
    seen = []
    with pytest.warns(cg.ConvergenceWarning, match="max_iter") as caught:
        fit = model(draw_data(model), cg.MCP(0.05), max_iter=2, callback=seen.append)
    assert not fit.converged and "NOT converged" in repr(fit)
    assert len(seen) == len(fit.history) == 2 and fit.gap > 1e-8
    np.testing.assert_equal(fit.matrices, seen[-1].matrices)
    assert [warning.filename for warning in caught] == [__file__]


@each_model
@pytest.mark.parametrize(
    ("solver", "penalty", "extra"),
    [
        ("auto", cg.MCP(0.05), None),
        ("auto", cg.MCP(), None),
        ("auto", cg.MCP(0.05), compute_frobenius_norm),
        ("auto", cg.MCP(), compute_frobenius_norm),
        ("SCS", cg.MCP(), None),
        ("CLARABEL", cg.MCP(0.05), compute_frobenius_norm),
    ],
)
def test_time_limit_returns_a_usable_iterate(model, solver, penalty, extra):
    with pytest.warns(cg.ConvergenceWarning, match="time limit"):
        fit = model(draw_data(model), penalty, extra=extra, solver=solver, time_limit=0)
    assert not fit.converged and len(fit.history) == 1 and np.isfinite(fit.objective)
    if model is cg.laplacian:
        assert_laplacian(fit.laplacian)


@pytest.mark.parametrize("iterations", [1, 2, 3])
def test_scs_iterate_far_outside_the_domain_is_not_returned(iterations):
    options = {"solver": "SCS", "solver_options": {"max_iters": iterations}, "time_limit": 0}
    with pytest.warns(cg.ConvergenceWarning, match="time limit"):
        fit = cg.tlasso(draw_data(cg.tlasso), **options)
    assert all(np.linalg.eigvalsh(M)[0] > 0 for M in fit.precisions)


def test_time_limit_ends_a_run_midway():
    def exceed_time_limit(step):
        seen.append(step)
        time.sleep(0.5 * (len(seen) == 2))

    seen = []
    with pytest.warns(cg.ConvergenceWarning, match="time limit"):
        fit = cg.glasso(
            draw_chain_samples(40, 8), cg.MCP(0.1), time_limit=0.5, callback=exceed_time_limit
        )
    assert len(seen) <= 2
    np.testing.assert_equal(fit.matrices, seen[-1].matrices)


def test_a_search_cut_short_by_the_time_limit_is_not_converged():
    """At the first strength tried, the solution is diagonal and exact, but it is not the choice."""
    with pytest.warns(cg.ConvergenceWarning, match="time limit"):
        fit = cg.glasso(covariance=np.eye(5), n_samples=100, time_limit=0)
    assert fit.error_bound < 1e-12 and not fit.converged


@pytest.mark.parametrize(
    ("model", "solver", "limit"),
    [
        (cg.glasso, "auto", "max_iters"),
        (cg.laplacian, "auto", "max_iters"),
        (cg.tlasso, "auto", "max_iters"),
        (cg.laplacian, "SCS", "max_iters"),
        (cg.tlasso, "CLARABEL", "max_iter"),
    ],
)
def test_a_solvers_own_limit_is_not_taken_for_success(model, solver, limit):
    options = {"solver": solver, "solver_options": {limit: 2}, "polish": False, "max_iter": 3}
    with pytest.warns(cg.ConvergenceWarning):
        fit = model(draw_data(model), cg.L1(0.02), **options)
    assert not fit.converged


@each_model
def test_tolerance_below_rounding_ends_with_an_accurate_solution(model):
    with pytest.warns(cg.ConvergenceWarning):
        fit = model(draw_chain_samples(60, 20), cg.L1(0.005), tol=1e-30)
    assert not fit.converged and fit.kkt < 1e-10 and len(fit.history) < 100


@linux_only
def test_ctrl_c_stops_each_solver():
    """The child works until it is interrupted. If it swallows the signal, its alarm ends it."""
    code = """
        import signal, sys, numpy as np, cvxgraph as cg
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(60)
        tight = {"eps_abs": 1e-30, "eps_rel": 1e-30, "max_iters": 10**7}
        for solver, p, options in ("auto", 150, None), ("SCS", 30, tight), ("CLARABEL", 24, None):
            X = np.random.default_rng(0).normal(size=(20, p))
            try:
                print("working", file=sys.stderr)
                while True:
                    cg.glasso(X, cg.L1(0.02), solver=solver, solver_options=options)
            except KeyboardInterrupt:
                print(solver, "stopped", file=sys.stderr)
    """
    with subprocess.Popen(build_python_command(code), stderr=subprocess.PIPE, text=True) as child:
        try:
            for solver in SOLVERS:
                assert child.stderr.readline() == "working\n"
                time.sleep(0.5)
                child.send_signal(signal.SIGINT)
                assert child.stderr.readline() == f"{solver} stopped\n"
        finally:
            child.kill()


def test_a_factorization_past_the_limit_is_refused_naming_the_term():
    X = draw_chain_samples(50, 100)
    A = cp.Parameter(X.shape, value=X)  # a product with a parameter is written out
    with pytest.raises(cg.TooLargeError, match=r"Factorising.*past the limit.*norm1"):
        cg.glasso(X, cg.L1(0.1), extra=lambda T: cp.norm1(A @ T) / 50)


def test_a_step_longer_than_the_time_limit_is_refused_before_it_starts(monkeypatch):
    monkeypatch.setattr(resources, "measure_flop_rate", lambda: 1e6)
    with pytest.raises(cg.TooLargeError, match=r"cannot be interrupted, but time_limit leaves"):
        cg.glasso(draw_chain_samples(100, 600), cg.L1(0.3), time_limit=30)
    assert cg.glasso(draw_chain_samples(100, 600), cg.L1(0.3)).converged


def test_a_failed_allocation_is_a_too_large_error():
    with pytest.raises(cg.TooLargeError, match="does not fit in memory"):
        cg.glasso(draw_chain_samples(9, 3), cg.L1(0.1), extra=lambda T: np.empty(2**56))


def test_resamples_are_drawn_as_they_are_needed():
    first = next(Resampler(np.zeros(1000, int), 1, False).generate(10**12, 0))
    assert first.shape == (1000,) and 550 < len(set(first)) < 700
