"""The papers' problems written directly in CVXPY: the baseline for our timings.

Each formulation returns the unsolved problem and its matrix variables. Penalties on a precision
matrix sum over i != j; penalties on a Laplacian count each edge once.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array

SCS_OPTIONS = {"solver": cp.SCS, "eps_abs": 1e-9, "eps_rel": 1e-9}


def build_glasso(S: Array, lam: float) -> tuple[cp.Problem, cp.Variable]:
    """The graphical lasso."""
    T = cp.Variable(S.shape, symmetric=True)
    return cp.Problem(cp.Minimize(_build_loss(T, S) + lam * _build_off_diagonal_l1(T))), T


def build_latent(S: Array, lam: float, mu: float) -> tuple[cp.Problem, list[cp.Variable]]:
    """A precision T - R, with T sparse and R of low rank. The variables are [T, R]."""
    T = cp.Variable(S.shape, symmetric=True)
    R = cp.Variable(S.shape, PSD=True)
    objective = _build_loss(T - R, S) + lam * _build_off_diagonal_l1(T) + mu * cp.trace(R)
    return cp.Problem(cp.Minimize(objective)), [T, R]


def group(
    covariances: Sequence[Array], lam: float, mu: float
) -> tuple[cp.Problem, list[cp.Variable]]:
    """One graphical lasso for each group, plus mu times the 2-norm of each entry across groups."""
    Ts = [cp.Variable(S.shape, symmetric=True) for S in covariances]
    fits = sum(
        _build_loss(T, S) + lam * _build_off_diagonal_l1(T)
        for T, S in zip(Ts, covariances, strict=True)
    )
    across = cp.norm(cp.vstack([_get_upper_triangle(T) for T in Ts]), 2, axis=0)
    return cp.Problem(cp.Minimize(fits + 2 * mu * cp.sum(across))), Ts


def build_fused(
    covariances: Sequence[Array], lam: float, mu: float
) -> tuple[cp.Problem, list[cp.Variable]]:
    """One graphical lasso for each group, plus mu times the changes from each to the next."""
    problems, Ts = zip(*(build_glasso(S, lam) for S in covariances), strict=True)
    changes = sum(_build_off_diagonal_l1(one - other) for one, other in pairwise(Ts))
    return sum(problems, cp.Problem(cp.Minimize(mu * changes))), list(Ts)


def with_term(
    problem: cp.Problem, M: cp.Variable, term: Callable[[cp.Expression], cp.Expression]
) -> tuple[cp.Problem, cp.Variable]:
    """One of these problems, with term(M) added to its objective."""
    return problem + cp.Problem(cp.Minimize(term(M))), M


def build_d_trace(S: Array, lam: float) -> tuple[cp.Problem, cp.Variable]:
    """The D-trace loss of Zhang and Zou (2014), which has no log det."""
    T = cp.Variable(S.shape, symmetric=True)
    loss = cp.sum_squares(np.linalg.cholesky(S).T @ T) / 2 - cp.trace(T)
    return cp.Problem(cp.Minimize(loss + lam * _build_off_diagonal_l1(T))), T


def build_spectral_bound(S: Array, lam: float, bound: float) -> tuple[cp.Problem, cp.Variable]:
    """The graphical lasso with no eigenvalue above `bound`."""
    problem, T = build_glasso(S, lam)
    return cp.Problem(problem.objective, [cp.lambda_max(T) <= bound]), T


def build_laplacian(
    S: Array, weights: float | Array | cp.Parameter = 0.0
) -> tuple[cp.Problem, cp.Variable]:
    """The Laplacian likelihood with a weighted L1 penalty.

    `weights` is one number, a p x p array, or one entry for each pair in `np.triu_indices` order.
    """
    L = cp.Variable(S.shape, symmetric=True)
    J = np.full(S.shape, 1 / len(S))
    w = -_get_upper_triangle(L)
    if isinstance(weights, np.ndarray) and weights.ndim == 2:
        weights = _get_upper_triangle(weights)
    objective = cp.sum(cp.multiply(S, L)) - cp.log_det(L + J) + cp.sum(cp.multiply(weights, w))
    return cp.Problem(cp.Minimize(objective), [cp.sum(L, axis=1) == 0, w >= 0]), L


def build_fixed_degree(S: Array, d: float | Array) -> tuple[cp.Problem, cp.Variable]:
    """The Laplacian likelihood with the degrees fixed at d."""
    problem, L = build_laplacian(S)
    return cp.Problem(problem.objective, [*problem.constraints, cp.diag(L) == d]), L


def run_mcp_loop(
    S: Array, lam: float, gamma: float, start: Array, tol: float = 1e-6, max_steps: int = 1000
) -> tuple[Array, int]:
    """Algorithm 0 of Ying, Cardoso and Palomar (NeurIPS 2020), from the Laplacian `start`.

    Returns the Laplacian and the number of steps, once its relative change is at most `tol`.
    """
    # A vector, because a p x p parameter is slow to compile.
    weights = cp.Parameter(_get_upper_triangle(S).size, nonneg=True)
    problem, L = build_laplacian(S, weights)
    previous = start
    for step in range(1, max_steps + 1):
        weights.value = np.maximum(lam - np.abs(_get_upper_triangle(previous)) / gamma, 0)
        problem.solve(warm_start=True, **SCS_OPTIONS)
        if np.linalg.norm(L.value - previous) <= tol * np.linalg.norm(previous):
            return L.value, step
        previous = L.value
    raise RuntimeError(f"The reweighting had not settled after {max_steps} steps.")


def _build_loss(T: cp.Expression, S: Array) -> cp.Expression:
    return cp.sum(cp.multiply(S, T)) - cp.log_det(T)


def _build_off_diagonal_l1(T: cp.Expression) -> cp.Expression:
    return 2 * cp.norm1(_get_upper_triangle(T))


def _get_upper_triangle(matrix: Array | cp.Expression) -> Array | cp.Expression:
    return matrix[np.triu_indices(matrix.shape[0], 1)]
