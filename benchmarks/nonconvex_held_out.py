"""Eight more non-convex objectives, written from the manual without regard to their speed.

`PROBLEMS` has the form of `benchmarks.nonconvex.PROBLEMS`. A loop takes its first tangent where our
fit does: at zero, or at the model's `start` if the slope at zero is infinite.
"""

from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np

import cvxgraph as cg
from benchmarks import by_hand, cases
from benchmarks.corpus import get_edges
from benchmarks.nonconvex import L1, LAM, Loop, build_loop, load_stocks
from cvxgraph._typing import Array

GAMMA = 0.02  # the power of the gamma-divergence
NOISE_VARIANCE = 0.1
WINDOW_COUNT = 3


def add_l1_minus_l2(T: cp.Expression) -> cp.Expression:
    return 0.2 * (cp.norm1(get_edges(T)) - cp.norm2(get_edges(T)))


class GammaDivergence(cg.Model):
    """A robust Gaussian loss, which gives exponentially small weights to outlying samples."""

    def subproblem(self, data: Any) -> cg.Subproblem:
        T, X = cg.PrecisionVariable(data.covariance), data.rows
        distances = cp.sum(cp.multiply(X @ T.matrix, X), axis=1)
        loss = -2 / GAMMA * (cp.log_sum_exp(-GAMMA / 2 * distances) - np.log(len(X)))
        return cg.Subproblem([T], loss - T.log_det / (1 + GAMMA))


class MeasurementNoise(cg.Model):
    """The Gaussian loss for the covariance inv(T) + NOISE_VARIANCE I, by Woodbury's identity."""

    def subproblem(self, data: Any) -> cg.Subproblem:
        T, S = cg.PrecisionVariable(data.covariance), data.covariance
        M = np.eye(len(S)) + NOISE_VARIANCE * T.matrix
        trace = (np.trace(S) - cp.matrix_frac(np.linalg.cholesky(S), M)) / NOISE_VARIANCE
        return cg.Subproblem([T], trace + cp.log_det(M) - T.log_det)


class GroupBridge(cg.Model):
    """The square root of each pair's l1 norm across groups, from ridge estimates."""

    reads = cg.Groups

    def subproblem(self, data: Any) -> cg.Subproblem:
        Ts = [cg.PrecisionVariable(group.covariance) for group in data]
        bridge = 0.1 * cp.sum(cp.sqrt(sum(cp.abs(T.edges) for T in Ts)))
        return cg.Subproblem(Ts, sum(T.trace - T.log_det for T in Ts), bridge)

    def start(self, data: Any) -> list[Array]:
        return [compute_ridge_precision(group.covariance) for group in data]


class ChangePoints(cg.Model):
    """A logarithm of the Frobenius norm of each change between consecutive precisions."""

    reads = cg.Groups

    def subproblem(self, data: Any) -> cg.Subproblem:
        Ts = [cg.PrecisionVariable(group.covariance) for group in data]
        changes = sum(cp.log1p(cp.norm(B.matrix - A.matrix, "fro")) for A, B in pairwise(Ts))
        return cg.Subproblem(Ts, sum(T.trace - T.log_det for T in Ts), Ts[0].size / 40 * changes)


class LowRankLaplacian(cg.Model):
    """Smooth signals, with MCP on the eigenvalues as a surrogate for the rank."""

    def subproblem(self, data: Any) -> cg.Subproblem:
        L = cg.LaplacianVariable(data.covariance)
        loss = L.trace - cp.sum(cp.log(cp.diag(L.matrix))) + cp.sum_squares(L.edges)
        return cg.Subproblem([L], loss, cg.apply_spectral_penalty(cg.MCP(0.5, 2), L.matrix))


class BinaryWeights(cg.Model):
    """A concave relaxation of the constraint that each weight is 0 or 0.25."""

    def subproblem(self, data: Any) -> cg.Subproblem:
        L = cg.LaplacianVariable(data.covariance)
        relaxation = cp.sum(0.25 * L.edges - cp.square(L.edges))
        return cg.Subproblem([L], L.trace - L.log_det, relaxation, [L.edges <= 0.25])


class SelfWeightedViews(cg.Model):
    """One Laplacian for all groups. The square root gives a smoother group a larger weight."""

    reads = cg.Groups

    def subproblem(self, data: Any) -> cg.Subproblem:
        L = cg.LaplacianVariable(np.mean([group.covariance for group in data], axis=0))
        roots = sum(cp.sqrt(L.size * cp.trace(group.covariance @ L.matrix)) for group in data)
        return cg.Subproblem([L], 2 / len(data) * roots - L.log_det)

    def start(self, data: Any) -> list[Array]:
        return [create_complete_laplacian(len(data[0].covariance))]


def compute_ridge_precision(S: Array) -> Array:
    return np.linalg.inv(S + 0.1 * np.eye(len(S)))


def create_complete_laplacian(p: int) -> Array:
    return np.eye(p) - 1 / p


def build_l1_minus_l2_loop(S: Array) -> Loop:
    base, T = by_hand.build_glasso(S, LAM + 0.1)
    return build_loop(base, [T], get_edges(T), lambda u: -0.2 * u / (np.linalg.norm(u) or 1))


def build_gamma_divergence_loop(samples: Array) -> Loop:
    def compute_weighted_covariance(precision: Array) -> Array:
        weights = np.exp(-GAMMA / 2 * np.vecdot(X @ precision, X))
        return (X.T * weights) @ X / weights.sum()

    X = samples - samples.mean(axis=0)
    T = cp.Variable((X.shape[1], X.shape[1]), symmetric=True)
    objective = 2 * LAM * cp.norm1(get_edges(T)) - cp.log_det(T) / (1 + GAMMA)
    return build_loop(cp.Problem(cp.Minimize(objective)), [T], T, compute_weighted_covariance)


def build_measurement_noise_loop(S: Array) -> Loop:
    def compute_expected_covariance(precision: Array) -> Array:
        """The E-step: the second moment of the noise-free samples."""
        gain = np.linalg.inv(np.eye(len(S)) + NOISE_VARIANCE * precision)
        return gain @ S @ gain + NOISE_VARIANCE * gain

    T = cp.Variable(S.shape, symmetric=True)
    objective = 2 * LAM * cp.norm1(get_edges(T)) - cp.log_det(T)
    return build_loop(cp.Problem(cp.Minimize(objective)), [T], T, compute_expected_covariance)


def build_group_bridge_loop(covariances: list[Array]) -> Loop:
    def compute_slopes(u: Array) -> Array:
        return 0.05 / np.sqrt(np.maximum(u, 1e-6))  # the floor keeps the slopes finite

    problems, Ts = zip(*(by_hand.build_glasso(S, 0) for S in covariances), strict=True)
    start = sum(abs(get_edges(compute_ridge_precision(S))) for S in covariances)
    sizes = sum(cp.abs(get_edges(T)) for T in Ts)
    return build_loop(sum(problems), list(Ts), sizes, compute_slopes, start)


def build_change_point_loop(covariances: list[Array]) -> Loop:
    problems, Ts = zip(*(by_hand.build_glasso(S, LAM) for S in covariances), strict=True)
    changes = cp.hstack([cp.norm(B - A, "fro") for A, B in pairwise(Ts)])
    strength = len(covariances[0]) / 40
    return build_loop(sum(problems), list(Ts), changes, lambda u: strength / (1 + u))


def build_low_rank_laplacian_loop(S: Array) -> Loop:
    def compute_slopes(laplacian: Array) -> Array:
        eigenvalues, eigenvectors = np.linalg.eigh(laplacian)
        return (eigenvectors * np.maximum(0.5 - eigenvalues / 2, 0)) @ eigenvectors.T

    L = cp.Variable(S.shape, symmetric=True)
    w = -get_edges(L)
    objective = cp.sum(cp.multiply(S, L)) - cp.sum(cp.log(cp.diag(L))) + cp.sum_squares(w)
    base = cp.Problem(cp.Minimize(objective), [cp.sum(L, axis=1) == 0, w >= 0])
    return build_loop(base, [L], L, compute_slopes)


def build_binary_weight_loop(S: Array) -> Loop:
    problem, L = by_hand.build_laplacian(S)
    w = -get_edges(L)
    base = cp.Problem(problem.objective, [*problem.constraints, w <= 0.25])
    return build_loop(base, [L], w, lambda u: 0.25 - 2 * u)


def build_self_weighted_loop(covariances: list[Array]) -> Loop:
    p, group_count = len(covariances[0]), len(covariances)
    base, L = by_hand.build_laplacian(np.zeros((p, p)))
    traces = cp.hstack([cp.sum(cp.multiply(S, L)) for S in covariances])
    start = np.array([np.sum(S * create_complete_laplacian(p)) for S in covariances])
    return build_loop(base, [L], traces, lambda u: np.sqrt(p / u) / group_count, start)


def load_returns(p: int) -> dict[str, Any]:
    returns = np.loadtxt(cases.DATA / "sp500_returns.csv", delimiter=",", skiprows=1)[:, :p]
    return {"X": returns / returns.std(axis=0)}


def load_three_windows(p: int) -> dict[str, Any]:
    windows = np.array_split(load_returns(p)["X"], WINDOW_COUNT)
    return {"covariances": [np.corrcoef(window.T) for window in windows]}


NO_PENALTY = cg.L1(0)
# The model, its data, and the loop for the same data.
PROBLEMS = {
    "l1 minus l2": (
        cg.GraphicalLasso(L1, extra=add_l1_minus_l2),
        load_stocks,
        build_l1_minus_l2_loop,
    ),
    "gamma-divergence": (GammaDivergence(L1), load_returns, build_gamma_divergence_loop),
    "measurement noise": (MeasurementNoise(L1), load_stocks, build_measurement_noise_loop),
    "group bridge": (GroupBridge(NO_PENALTY), load_three_windows, build_group_bridge_loop),
    "change points": (ChangePoints(L1), load_three_windows, build_change_point_loop),
    "low-rank Laplacian": (
        LowRankLaplacian(NO_PENALTY),
        load_stocks,
        build_low_rank_laplacian_loop,
    ),
    "binary weights": (BinaryWeights(NO_PENALTY), load_stocks, build_binary_weight_loop),
    "self-weighted views": (
        SelfWeightedViews(NO_PENALTY),
        load_three_windows,
        build_self_weighted_loop,
    ),
}
