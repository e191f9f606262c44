"""Models whose matrix is a covariance, and so has other units than a precision."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from conftest import assert_close, assert_rejected, compute_covariance, draw_chain_samples

import cvxgraph as cg
from benchmarks.nonconvex import SparseCovariance

X = draw_chain_samples(100, 5)


@pytest.mark.parametrize("units", [1e-4, 1e3, [1e2, 1, 1, 1e-2, 1], [1e4, 1e4, 1, 1, 1]], ids=str)
def test_sparse_covariance_is_stationary_in_any_units(units):
    S = compute_covariance(X * units)
    scales = np.sqrt(np.outer(S.diagonal(), S.diagonal()))
    R = 0.1 * (1 - np.eye(5))
    model = SparseCovariance(cg.L1(R / scales))
    fit = model.fit(covariance=S)
    C, K = fit.matrices[0] / scales, np.linalg.inv(fit.matrices[0] / scales)
    gradient = K - K @ (S / scales) @ K
    assert fit.converged and C[0, 1]
    assert np.where(C != 0, abs(gradient + R * np.sign(C)), abs(gradient) - R).max() < 1e-6
    expected = np.vdot(K, S / scales) + np.linalg.slogdet(C * scales)[1] + np.vdot(R, abs(C))
    assert fit.objective == pytest.approx(expected, abs=1e-9)
    assert_rejected(model, None, np.diag(1 / S.diagonal()), covariance=S)


def test_likelihood_keeps_the_units_of_a_precision():
    """Its best diagonal matrix, 0.875 I, is nearer to the covariance than to its inverse."""
    subproblem = cg.GlassoProblem(0.8 * np.eye(3), extra=lambda T: 0.3 * cp.log_det(T))
    assert subproblem.is_surrogate
    assert_close(subproblem.graph.unit, np.full((3, 3), 0.8))


@dataclass(frozen=True)
class ThresholdedCovariance(cg.Model):
    def subproblem(self, data):
        C = cg.SymmetricVariable(data.covariance)
        return cg.Subproblem([C], cp.sum_squares(C.matrix - data.covariance) / 2)


def test_cross_validation_tells_small_losses_apart():
    first, second = (
        ThresholdedCovariance(cg.L1()).fit(units * X, selection=cg.CrossValidation(2))
        for units in (1, 1e-3)
    )
    assert len(first.edges()) >= 4
    assert_close(second.matrices[0], 1e-6 * first.matrices[0])
