"""The outer loop's problems, solved by plain CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    assert_close,
    build_off_diagonal,
    compute_covariance,
    compute_mode_covariance,
    draw_chain_samples,
    draw_random_walks,
    normalize_matrix,
    solve_reference_glasso,
)

import cvxgraph as cg
from cvxgraph.settings.modeling import WORKING_SET

X, TENSORS = draw_chain_samples(80, 5), draw_chain_samples(30, 4, 3)
CASES = {
    "MCP": (cg.GraphicalLasso(cg.MCP(0.2, 3)), X),
    "chosen strength": (cg.GraphicalLasso(), X),
    "Laplacian": (cg.Laplacian(cg.MCP(0.1, 3)), draw_random_walks(80, 5)),
    "Tlasso": (cg.Tlasso(cg.L1(0.02)), TENSORS),
    "latent": (cg.recipes.latent.model(cg.L1(0.1), mu=0.1), X),
    "refresh": (cg.recipes.student_t.model(cg.L1(0)), draw_random_walks(80, 4)),
    "non-convex": (
        cg.GraphicalLasso(cg.L1(0.1), extra=lambda T: cp.sum(cp.log(9 + cp.abs(cp.upper_tri(T))))),
        X,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_plain_cvxpy_reproduces_each_step(name, monkeypatch):
    monkeypatch.setattr(WORKING_SET, "min_order", 0)
    model, data = CASES[name]
    steps = list(model.iterate_subproblems(data))
    for step in [steps[-1], *steps[:-1][:2]]:
        leaves = [*step.problem.variables(), *step.problem.parameters()]
        assert not any(leaf.name().startswith(("var", "param")) for leaf in leaves)
        assert all(variable.value is None for variable in step.problem.variables())
        value = step.problem.solve(cp.SCS, eps_abs=1e-10, eps_rel=1e-10)
        assert value == pytest.approx(step.objective, abs=1e-7)
        assert_close(step.expressions[0].value, step.matrices[0])
    expected = model.fit(data, accelerate=False).matrices[-1]
    assert_close(normalize_matrix(steps[-1].matrices[-1]), normalize_matrix(expected))


def test_steps_are_the_reweighted_lassos_of_the_paper():
    previous = np.zeros((5, 5))
    for step in CASES["MCP"][0].iterate_subproblems(X, max_iter=3):
        weights = np.maximum(0.2 - abs(previous) / 3, 0) * build_off_diagonal(5)
        previous, _ = solve_reference_glasso(compute_covariance(X), weights)
        assert step.mode is None
        assert_close(step.matrices[0], previous)


def test_steps_are_the_modes_of_the_papers_sweeps():
    omegas = [np.eye(4), np.eye(3)]
    steps = list(CASES["Tlasso"][0].iterate_subproblems(TENSORS, max_iter=2, assume_centered=True))
    assert [step.mode for step in steps] == [0, 1, 0, 1]
    for step in steps:
        S, size = compute_mode_covariance(TENSORS, omegas, step.mode), len(omegas[step.mode])
        expected, _ = solve_reference_glasso(S, 0.02 * size * build_off_diagonal(size))
        assert_close(step.matrices[0], expected)
        omegas[step.mode] = normalize_matrix(expected)
