"""Edited objectives from the literature and from CVXPY's list of atoms.

Each entry adds a term or constraints to the graphical lasso, or to the Laplacian likelihood. It
gets the p x p matrix as an expression, and is written as a researcher would write it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.stats import norm as normal


class Objective(NamedTuple):
    """`data` is "stocks" or "chain" for a precision matrix, and "modular" or "stock graph" for a
    Laplacian."""

    data: str
    extra: Callable[[cp.Expression], cp.Expression] | None = None
    constraints: Callable[[cp.Expression], list[cp.Constraint]] | None = None


def remove_diagonal(M: cp.Expression) -> cp.Expression:
    return M - cp.diag(cp.diag(M))


def get_edges(M: cp.Expression) -> cp.Expression:
    return M[np.triu_indices(M.shape[0], 1)]


def draw_matrix(row_count: int, column_count: int) -> Any:
    return np.random.default_rng(0).standard_normal((row_count, column_count)) / row_count**0.5


def compute_slope_weights(count: int) -> Any:
    """The Benjamini-Hochberg sequence."""
    return normal.ppf(1 - 0.1 * np.arange(1, count + 1) / (2 * count))


def add_slope(T: cp.Expression) -> cp.Expression:
    edges = get_edges(T)
    return 0.03 * cp.dotsort(cp.abs(edges), compute_slope_weights(edges.size))


def add_commutator(T: cp.Expression) -> cp.Expression:
    p = T.shape[0]
    C = 0.5 ** abs(np.subtract.outer(np.arange(p), np.arange(p))) + draw_matrix(p, p) / 10
    return 0.05 * cp.sum_squares(C @ T - T @ C)


def add_block_norms(T: cp.Expression) -> cp.Expression:
    """The multi-attribute penalty of Kolar, Liu and Xing (2014), from a Python loop."""
    starts = range(0, T.shape[0], 5)
    blocks = (T[i : i + 5, j : j + 5] for i in starts for j in starts if i < j)
    return 0.2 * sum(cp.norm(block, "fro") for block in blocks)


def shift_laplacian(L: cp.Expression) -> cp.Expression:
    return L + np.ones(L.shape) / L.shape[0]


def bound_resistance(L: cp.Expression) -> list[cp.Constraint]:
    ends = np.eye(L.shape[0])[0] - np.eye(L.shape[0])[-1]
    return [cp.matrix_frac(ends, shift_laplacian(L)) <= 0.3]


U = remove_diagonal
CORPUS = {
    "tr_inv": Objective("stocks", lambda T: 0.2 * cp.tr_inv(T)),
    "matrix_frac": Objective(
        "stocks", lambda T: 0.5 * cp.matrix_frac(draw_matrix(T.shape[0], 5), T)
    ),
    "3-norm": Objective("stocks", lambda T: 0.3 * cp.pnorm(cp.vec(T, order="F"), 3)),
    "bridge": Objective("chain", lambda T: 0.1 * cp.sum(cp.power(cp.abs(U(T)), 1.5))),
    "diagonal entropy": Objective("stocks", lambda T: -0.3 * cp.sum(cp.entr(cp.diag(T)))),
    "diagonal kl_div": Objective("chain", lambda T: 0.5 * cp.sum(cp.kl_div(cp.diag(T), 2))),
    "inverse diagonal": Objective("stocks", lambda T: 0.5 * cp.sum(cp.inv_pos(cp.diag(T)))),
    "geometric mean": Objective(
        "chain", lambda T: -0.05 * T.shape[0] * cp.geo_mean(cp.diag(T), approx=False)
    ),
    "von Neumann": Objective("chain", lambda T: -0.2 * cp.von_neumann_entr(T)),
    "soft maximum": Objective("stocks", lambda T: 0.3 * cp.sum(cp.log_sum_exp(-5 * U(T), axis=1))),
    "soft sign": Objective("stocks", lambda T: 0.02 * cp.sum(cp.logistic(10 * U(T)))),
    "exponential": Objective("chain", lambda T: 0.02 * cp.sum(cp.exp(2 * T))),
    "squared hinge": Objective("stocks", lambda T: 2 * cp.sum_squares(cp.pos(U(T)))),
    "Huber target": Objective(
        "chain", lambda T: 0.2 * cp.sum(cp.huber(T - np.eye(T.shape[0]), 0.1))
    ),
    "commutator": Objective("chain", add_commutator),
    "row maxima": Objective("stocks", lambda T: 0.3 * cp.sum(cp.max(cp.abs(U(T)), axis=1))),
    "exclusive lasso": Objective(
        "stocks", lambda T: 0.05 * cp.sum_squares(cp.sum(cp.abs(U(T)), axis=1))
    ),
    "row budget": Objective("stocks", None, lambda T: [cp.sum(cp.abs(U(T)), axis=1) <= 0.4]),
    "l1 budget": Objective("chain", None, lambda T: [cp.norm1(U(T)) <= 0.3 * T.shape[0]]),
    "matrix 1-norm": Objective("stocks", lambda T: 2 * cp.norm(T, 1)),
    "SLOPE": Objective("stocks", add_slope),
    "largest edges": Objective("chain", lambda T: 0.2 * cp.sum_largest(cp.abs(get_edges(T)), 20)),
    "row top 3": Objective(
        "stocks", lambda T: 0.1 * cp.sum(cp.sum_largest(cp.abs(U(T)), 3, axis=1))
    ),
    "diagonal range": Objective("stocks", lambda T: 3 * cp.ptp(cp.diag(T))),
    "column norms": Objective("stocks", lambda T: 0.2 * cp.sum(cp.norm(U(T), axis=0))),
    "largest column": Objective("chain", lambda T: 5 * cp.max(cp.norm(U(T), axis=0))),
    "block norms": Objective("chain", add_block_norms),
    "Frobenius ball": Objective(
        "stocks", None, lambda T: [cp.norm(U(T), "fro") <= 0.1 * T.shape[0] ** 0.5]
    ),
    "nuclear norm": Objective("stocks", lambda T: 0.2 * cp.normNuc(T - 1.5 * np.eye(T.shape[0]))),
    "spectral norm": Objective("chain", lambda T: 3 * cp.sigma_max(U(T))),
    "Ky Fan": Objective("stocks", lambda T: 0.5 * cp.lambda_sum_largest(T, 5)),
    "condition bound": Objective(
        "chain", None, lambda T: [cp.lambda_max(T) <= 3 * cp.lambda_min(T)]
    ),
    "variance budget": Objective("chain", None, lambda T: [cp.tr_inv(T) <= 0.8 * T.shape[0]]),
    "Kirchhoff index": Objective("modular", lambda L: 0.5 * cp.tr_inv(shift_laplacian(L))),
    "resistance bound": Objective("modular", None, bound_resistance),
    "degree entropy": Objective("stock graph", lambda L: -0.3 * cp.sum(cp.entr(cp.diag(L)))),
    "degree power": Objective("modular", lambda L: 0.01 * cp.sum(cp.power(cp.diag(L), 1.5))),
    "largest degree": Objective("stock graph", lambda L: 3 * cp.max(cp.diag(L))),
    "soft largest degree": Objective("modular", lambda L: 0.5 * cp.log_sum_exp(cp.diag(L))),
    "heaviest edges": Objective("stock graph", lambda L: 0.3 * cp.sum_largest(-get_edges(L), 20)),
    "edge cubes": Objective("modular", lambda L: 0.01 * cp.sum(cp.power(-get_edges(L), 3))),
    "connectivity": Objective("stock graph", lambda L: -2 * cp.lambda_min(L + np.ones(L.shape))),
}
