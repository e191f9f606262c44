"""The prediction of entering entries saves a solve, and a wrong one costs nothing but time."""

import numpy as np
import pytest
from conftest import build_off_diagonal, compute_glasso_residual

import cvxgraph as cg
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.modeling.variables import GraphVariable

P, LAM = 150, 0.1
TRUTH = cg.simulate.precision_from(cg.simulate.modular(P, 6, seed=1))
S = np.corrcoef(cg.simulate.gaussian(TRUTH, 100, seed=1).T)


def count_solves(monkeypatch, **keywords):
    solves, run_solver = [], Subproblem.run_solver
    monkeypatch.setattr(
        Subproblem, "run_solver", lambda *args: solves.append(1) or run_solver(*args)
    )
    scale = np.outer(*[np.logspace(-3, 3, P)] * 2)
    R = LAM * scale * build_off_diagonal(P)
    fit = cg.glasso(covariance=scale * S, penalty=cg.L1(R), **keywords)
    allowed = keywords.get("mask", True)
    assert compute_glasso_residual(scale * S, R, fit.precision, allowed) < 1e-8
    assert not (fit.precision * np.logical_not(allowed)).any()
    return len(solves)


@pytest.mark.parametrize("keywords", [{}, {"mask": np.add.outer(*[np.arange(P)] * 2) % 10 != 1}])
def test_first_working_set_holds_the_solution(monkeypatch, keywords):
    assert count_solves(monkeypatch, **keywords) == 1


def test_entries_that_are_not_predicted_enter_later(monkeypatch):
    unpredicted = GraphVariable.find_entering_entries
    monkeypatch.setattr(cg.PrecisionVariable, "find_entering_entries", unpredicted)
    assert count_solves(monkeypatch) > 1


@pytest.mark.parametrize("change", ["value", "value in place", "covariance", "weights"])
def test_cached_optimality_check_follows_each_input(change):
    problem = cg.GlassoProblem(S[:6, :6])
    graph = problem.graph
    graph.weights = LAM * build_off_diagonal(6)
    problem.solve()
    assert problem.certify().holds()
    if change == "value in place":
        graph.entries.value[0] *= 1.001
    else:
        setattr(graph, change, 1.001 * getattr(graph, change))
    expected = compute_glasso_residual(graph.covariance, graph.weights, graph.value)
    assert expected > 1e-5 and problem.certify().kkt == pytest.approx(expected)
