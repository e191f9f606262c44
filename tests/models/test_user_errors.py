"""Error messages for common mistakes in user-defined models name the fix."""

import cvxpy as cp
import numpy as np
import pytest

import cvxgraph as cg

X = np.random.default_rng(0).normal(size=(40, 4))
T = cg.PrecisionVariable(np.eye(4))


class Undecorated(cg.GraphicalLasso):
    mu: float = 0.1


INVALID_CALLS = {
    "above the class": lambda: Undecorated().with_params(mu=1),
    "penalty__lam": lambda: cg.GraphicalLasso().with_params(lam=1),
    "a list of graph variables": lambda: cg.Subproblem(T, T.trace),
    "use T.matrix": lambda: cp.sum_squares(T),
    "a table for each": lambda: cg.recipes.fused(X, mu=0.1),
    "reads = cg.Groups": lambda: cg.glasso([X, X]),
    "use .precisions": lambda: cg.recipes.fused([X, X], cg.L1(0.1), mu=0.1).precision,
}


@pytest.mark.parametrize("fix", INVALID_CALLS)
def test_message_names_the_fix(fix):
    with pytest.raises((ValueError, TypeError), match=fix):
        INVALID_CALLS[fix]()


def test_violated_constraint_shows_its_slices():
    model = cg.GraphicalLasso(cg.L1(0.1), constraints=lambda M: [M[2:, 2:] == M[:2, :2]])
    report = cg.certify.model(model, X, np.diag([1.0, 2, 3, 4]))
    assert "precision[2:4, 2:4] == precision[0:2, 0:2]" in str(report.violations[0])


def test_report_omits_kkt_residual_for_a_model_with_extra():
    model = cg.GraphicalLasso(cg.L1(0.1), extra=lambda M: cp.sum_squares(M))
    report = str(cg.certify.model(model, X, np.eye(4)))
    assert "KKT" not in report and "difference from ours" in report
    assert "KKT" in str(cg.certify.model(model.with_params(extra=None), X, np.eye(4)))
