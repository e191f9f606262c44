"""Newton's method on ADMM's active set, against plain CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from conftest import assert_close, compute_covariance, draw_chain_samples, solve_reference_glasso

import cvxgraph as cg
from cvxgraph.settings.solvers import ACTIVE_SET_NEWTON
from cvxgraph.solvers.builtin import admm
from cvxgraph.solvers.program import PrimalDualPoint

P, LAM = 8, 0.05
OFF = 1 - np.eye(P)
EDITS = {
    "ties": {"extra": lambda T: 0.1 * cp.sum(cp.abs(T[1:, 1:] - T[:-1, :-1]))},
    "short norms": {"extra": lambda T: 0.1 * cp.sum(cp.norm(cp.vstack([T[0], T[1]]), axis=0))},
    "long norm": {"extra": lambda T: 0.3 * cp.norm(cp.multiply(OFF, T), "fro")},
    "maxima": {"extra": lambda T: 0.3 * cp.sum(cp.max(cp.abs(cp.multiply(OFF, T)), axis=1))},
    "l1 ball": {"constraints": lambda T: [cp.sum(cp.abs(cp.multiply(OFF, T)), axis=1) <= 0.4]},
    "norm ball": {"constraints": lambda T: [cp.norm(T - np.eye(P), "fro") <= 0.8]},
    "dependent rows": {"constraints": lambda T: [cp.sum(T, axis=0) == 1, cp.sum(T) == P]},
    "Huber and ties": {
        "extra": lambda T: cp.sum(cp.huber(T[0], 0.2)) + cp.norm1(cp.diff(cp.diag(T)))
    },
}


@pytest.fixture
def events(monkeypatch):
    """Run the method however fast ADMM converges, and record ADMM's residuals and its proposals."""
    log, solve = [], admm.solve_on_active_set
    monkeypatch.setattr(ACTIVE_SET_NEWTON, "min_remaining_iters", 0)
    monkeypatch.setattr(admm, "log_iteration", lambda _, residual: log.append(residual))
    monkeypatch.setattr(admm, "solve_on_active_set", lambda *args: log.append(None) or solve(*args))
    return log


def fit_and_compare(seed, edit):
    S = compute_covariance(draw_chain_samples(40, P, seed=seed))
    fit = cg.glasso(covariance=S, penalty=cg.L1(LAM), standardize=False, **edit)
    assert fit.converged
    assert_close(fit.precision, solve_reference_glasso(S, LAM * OFF, **edit)[0])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", EDITS)
def test_a_proposal_solves_the_problem_to_rounding_error(events, name, seed):
    fit_and_compare(seed, EDITS[name])
    after_proposals = [events[k + 1] for k, event in enumerate(events) if event is None]
    assert min(after_proposals) < 1e-10


@pytest.mark.parametrize("error", [1e-5, 1.0, np.nan])
def test_admm_rejects_a_wrong_proposal(events, monkeypatch, error):
    solve = admm.solve_on_active_set

    def corrupt_solution(*args):
        x, y = solve(*args)
        return PrimalDualPoint(x * (1 + error), y)

    monkeypatch.setattr(admm, "solve_on_active_set", corrupt_solution)
    fit_and_compare(0, EDITS["short norms"])
    assert None in events


def test_an_active_semidefinite_cone_is_left_to_admm(events):
    fit_and_compare(0, {"constraints": lambda T: [T << 1.5 * np.eye(P)]})
    assert events
    assert None not in events
