"""`explain`, `verbose`, and CVXPY's conventions for `problem.solve(method="logdet")`."""

import re
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from conftest import draw_chain_samples

import cvxgraph as cg
from benchmarks.corpus import CORPUS

X = draw_chain_samples(200, 6)


@pytest.mark.parametrize(
    ("extra", "treatment", "method"),
    [
        (cp.tr_inv, "tr_inv(precision)\n    smooth operator: tr_inv", "Newton-CG"),
        (cp.norm_inf, "norm_inf(precision)\n    proximal operator", "ADMM"),
        (lambda T: cp.sum(cp.cummax(T)), "Sum(cummax(precision))\n    cone fallback", "ADMM"),
    ],
)
def test_explain_names_the_treatment_and_the_method_that_runs(extra, treatment, method, capsys):
    model = cg.GraphicalLasso(cg.L1(0.1), extra=extra)
    text = model.explain(X)
    assert treatment in text and re.search(f"Method: .*{method}", text)
    model.fit(X, verbose=True)
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[:2] == ["1", method] and any("outer step 1" in line for line in lines)
    model.fit(X)
    assert not capsys.readouterr().out


def test_explain_shows_the_cone_form_for_a_conic_solver_and_each_mode():
    text = cg.GraphicalLasso(extra=cp.tr_inv).explain(X, solver="SCS")
    assert "tr_inv(precision)\n    cone fallback" in text and "Method: SCS" in text
    assert cg.Tlasso().explain(draw_chain_samples(10, 4, 3)).count("Mode ") == 2


def test_explain_reports_a_problem_that_is_too_large():
    model = cg.GraphicalLasso(cg.L1(0.1), extra=CORPUS["SLOPE"].extra)
    text = model.explain(covariance=np.eye(190), solver="SCS")
    assert "cone fallback" in text and "Method: none. Compiling the problem needs" in text


@pytest.mark.parametrize("name", ["tr_inv", "row budget"])
def test_estimated_memory_is_within_a_factor_of_three(name):
    _, extra, constraints = CORPUS[name]
    model, Y = (
        cg.GraphicalLasso(cg.L1(0.2), extra=extra, constraints=constraints),
        draw_chain_samples(200, 60),
    )
    estimate = 1e6 * float(re.search(r"memory: ([\d.]+) MB", model.explain(Y))[1])
    tracemalloc.start()
    model.fit(Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / 3 < estimate < 3 * peak


def test_method_fills_solver_stats_and_warm_starts(capsys):
    T, S = cp.Variable((6, 6), symmetric=True), np.cov(X.T)
    problem = cp.Problem(cp.Minimize(cp.trace(S @ T) - cp.log_det(T)))
    counts = []
    for warm_start in False, True, False:
        value = problem.solve(method="logdet", warm_start=warm_start, verbose=True, ignore_dpp=True)
        counts.append(problem.solver_stats.num_iters)
        assert value == pytest.approx(6 + np.linalg.slogdet(S)[1])
    assert counts[0] == counts[2] > counts[1] == 0
    assert capsys.readouterr().out.count("coordinate descent") == sum(counts)
    assert problem.solver_stats.solver_name == "LOGDET" and problem.solver_stats.solve_time > 0


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("status", [cp.INFEASIBLE, cp.UNBOUNDED])
def test_method_reports_a_problem_without_an_optimum_as_cvxpy_does(status, sign):
    T = cp.Variable((2, 2), symmetric=True)
    cost = -cp.log_det(T) - cp.trace(T)
    objective = cp.Minimize(cost) if sign == 1 else cp.Maximize(-cost)
    problem = cp.Problem(objective, [cp.trace(T) <= -1] * (status == cp.INFEASIBLE))
    expected = problem.solve(cp.SCS)
    assert problem.status == status
    T.value = np.eye(2)
    assert problem.solve(method="logdet") == expected == problem.value
    assert problem.status == status and T.value is None
