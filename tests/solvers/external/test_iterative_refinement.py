"""SCS and Clarabel converge unaided, and every solver that contributes to a solution is named."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    assert_close,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_residual,
    draw_chain_samples,
    get_support,
)

import cvxgraph as cg
from cvxgraph.certify import suite
from cvxgraph.settings.solvers import FALLBACK, ITERATIVE_REFINEMENT
from cvxgraph.solvers import fallback
from cvxgraph.solvers.external import clarabel, iterative_refinement

X = draw_chain_samples(40, 6)
each_solver = pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
FITS = {
    "glasso": lambda **k: cg.glasso(X, cg.L1(0.1), **k),
    "laplacian, MCP": lambda **k: cg.laplacian(X, cg.MCP(0.15), **k),
    "tlasso": lambda **k: cg.tlasso(draw_chain_samples(10, 4, 3), cg.L1(0.03), **k),
    "spectral": lambda **k: cg.glasso(X, cg.L1(0.1), extra=lambda T: cp.lambda_max(T), **k),
}


@cache
def fit_reference(name):
    return FITS[name](solver="LOGDET")


def corrupt_solutions(monkeypatch, change):
    call = iterative_refinement.call_solver

    def corrupted(problem, **keywords):
        call(problem, **keywords)
        for variable in problem.variables():
            variable.value = change(variable.value)

    monkeypatch.setattr(iterative_refinement, "call_solver", corrupted)


@each_solver
@pytest.mark.parametrize("name", FITS)
def test_the_same_graph_without_the_built_in_solver(name, solver, monkeypatch):
    expected = fit_reference(name)
    monkeypatch.delattr(fallback, "solve_builtin")
    fit = FITS[name](solver=solver)
    assert fit.converged and fit.solver == solver
    assert any((M == 0).any() for M in fit.matrices)
    for actual, reference in zip(fit.matrices, expected.matrices, strict=True):
        assert_close(actual, reference)
        np.testing.assert_array_equal(get_support(actual), get_support(reference))


@each_solver
def test_ill_conditioned_data_take_more_passes(solver):
    Y = 0.03 * X + np.random.default_rng(0).standard_normal((40, 1))
    fit = cg.glasso(Y, cg.L1(1e-4), solver=solver, polish=False)
    assert (
        compute_glasso_residual(compute_covariance(Y), 1e-4 * build_off_diagonal(6), fit.precision)
        < 1e-7
    )


def test_entries_that_nearly_tie_with_zero():
    problem = suite.problem("glasso_near_ties")
    fit = problem.solve(solver="CLARABEL", polish=False)
    np.testing.assert_array_equal(get_support(fit.precision), get_support(problem.reference))


@pytest.mark.parametrize(("solver", "change"), [("SCS", np.flip), ("CLARABEL", np.zeros_like)])
def test_a_corrupted_solution_is_never_certified(solver, change, monkeypatch):
    corrupt_solutions(monkeypatch, change)
    monkeypatch.setattr(ITERATIVE_REFINEMENT, "max_passes", 6)
    with pytest.warns(cg.ConvergenceWarning):
        unpolished = FITS["glasso"](solver=solver, polish=False, max_iter=1)
    assert not unpolished.converged and unpolished.solver == solver
    polished = FITS["glasso"](solver=solver)
    assert polished.converged and polished.solver == f"{solver}+LOGDET"


def test_auto_falls_back_when_the_built_in_solver_stalls(monkeypatch):
    expected = fit_reference("spectral").precision
    monkeypatch.setattr(FALLBACK, "first_attempt_iters", 2)
    fit = FITS["spectral"]()
    assert fit.solver == "CLARABEL"
    assert_close(fit.precision, expected)


def test_clarabel_uses_one_thread(monkeypatch):
    threads, build = [], clarabel.clarabel.DefaultSolver

    def record_threads(*args):
        threads.append(args[-1].max_threads)
        return build(*args)

    monkeypatch.setattr(clarabel.clarabel, "DefaultSolver", record_threads)
    FITS["glasso"](solver="CLARABEL")
    assert set(threads) == {1}
