"""An exact solution of another problem is named as that, and never as stopped early."""

import numpy as np
import pytest
from conftest import (
    build_off_diagonal,
    compute_covariance,
    draw_chain_samples,
    solve_reference_glasso,
)

import cvxgraph as cg


def test_unpenalised_pair_is_named():
    S, weights = compute_covariance(draw_chain_samples(100, 6)), 0.05 * build_off_diagonal(6)
    weights[1, 2] = weights[2, 1] = 0
    report = cg.certify.glasso(S, cg.L1(0.05), solve_reference_glasso(S, weights)[0])
    assert report.conventions == ("the pair (1, 2) not penalised",)


def test_fusion_of_neighbours_only_is_named():
    tables = [draw_chain_samples(60, 4, seed=seed) for seed in range(3)]
    solution = cg.recipes.time_varying(tables, cg.L1(0.05), mu=0.02).matrices
    report = cg.certify.model(cg.recipes.fused.model(cg.L1(0.05), mu=0.02), tables, list(solution))
    assert report.conventions == ("only neighbouring groups fused",)


@pytest.mark.parametrize("sizes", [(4, 4), (4, 5)])
def test_rescaled_and_reversed_kronecker_factors_are_named(sizes):
    X, model = draw_chain_samples(30, *sizes), cg.Tlasso(cg.L1(0.01))
    A, B = model.fit(X).matrices
    for candidate, expected in ([A / A[0, 0], B * A[0, 0]], "scaling"), ([B, A], "reversed"):
        report = cg.certify.model(model, X, candidate)
        assert report.diagnosis == "another problem" and expected in report.notes[0]
    assert not cg.certify.model(model, X, [np.eye(size) for size in sizes]).mistakes
