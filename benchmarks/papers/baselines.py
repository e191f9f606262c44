"""The three estimators of section 4 of Sun, Wang, Liu and Cheng (2015)."""

import warnings
from typing import Any

import numpy as np

import cvxgraph as cg
from benchmarks import peers
from cvxgraph._typing import Array

PMLE_TOLERANCE = 1e-3
CORNER, FOLDS, STRENGTHS = 6, 5, np.geomspace(1, 0.1, 10)
TOL = 1e-4  # of the graphical lasso


def _fit_with_sweep_limit(X: Array, penalties: list[cg.L1], **keywords: Any) -> list[Array]:
    with warnings.catch_warnings(action="ignore", category=cg.ConvergenceWarning):
        return cg.tlasso(X, penalties, assume_centered=True, **keywords).precisions


def fit_one_sweep(X: Array, unit_norm: bool = False, diagonal: bool = False) -> list[Array]:
    """The paper's Tlasso, from identity matrices or from those scaled to unit norm."""
    sizes, penalties = X.shape[1:], cg.paper_penalties(X.shape)
    if diagonal:
        penalties = [cg.L1(np.full((m, m), h.lam)) for m, h in zip(sizes, penalties, strict=True)]
    init = [np.eye(m) / np.sqrt(m) for m in sizes] if unit_norm else None
    return _fit_with_sweep_limit(X, penalties, init=init, max_iter=1)


def fit_r_tlasso(X: Array) -> list[Array]:
    """One sweep of the authors' package."""
    return peers.run_r_tlasso(X, [h.lam for h in cg.paper_penalties(X.shape)])[0]


def fit_pmle(X: Array) -> list[Array]:
    """Exact sweeps, until the mean Frobenius change is below the tolerance."""
    latest = [np.eye(m) for m in X.shape[1:]]

    def settled(sweep: cg.Iterate) -> bool:
        changes = [np.linalg.norm(a - b) for a, b in zip(sweep.matrices, latest, strict=True)]
        latest[:] = sweep.matrices
        return bool(np.mean(changes) < PMLE_TOLERANCE)

    return _fit_with_sweep_limit(X, cg.paper_penalties(X.shape), accelerate=False, callback=settled)


def fit_vectorised_glasso(X: Array) -> list[Array]:
    """The precision of the flattened tensors, as a Kronecker product of one factor."""
    deviations = np.sqrt(np.mean(X**2, axis=0))
    Z = X / deviations
    lam = _cross_validate_strength(Z[:, :CORNER, :CORNER, :CORNER].reshape(len(X), -1))
    return [_fit_glasso(Z.reshape(len(X), -1), lam) / np.outer(deviations, deviations)]


def _cross_validate_strength(rows: Array) -> float:
    """Lower the strength until the held-out loss stops falling."""
    folds = np.array_split(np.arange(len(rows)), FOLDS)
    best, least = STRENGTHS[0], np.inf
    for lam in STRENGTHS:
        loss = 0.0
        for fold in folds:
            T = _fit_glasso(np.delete(rows, fold, 0), lam)
            loss += np.vdot(rows[fold] @ T, rows[fold]) / len(fold) - np.linalg.slogdet(T)[1]
        if loss >= least:
            break
        best, least = lam, loss
    return float(best)


def _fit_glasso(rows: Array, lam: float) -> Array:
    """With the diagonal penalised, as in R's huge."""
    penalty = cg.L1(np.full((rows.shape[1],) * 2, lam))
    return cg.glasso(rows, penalty, assume_centered=True, tol=TOL, progress=False).precision
