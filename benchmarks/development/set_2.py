"""Twenty edited objectives, written by a language model."""

import cvxpy as cp
import numpy as np

from benchmarks.corpus import Objective


def zero_diagonal(M: cp.Expression) -> cp.Expression:
    """Return M with its diagonal entries set to zero."""
    return cp.multiply(1 - np.eye(M.shape[0]), M)


def get_edge_weights(L: cp.Expression) -> cp.Expression:
    """Return the edge weights of L as a vector in row-major upper-triangular order."""
    return -L[np.triu_indices(L.shape[0], 1)]


def build_membership(node_count: int, group_size: int) -> np.ndarray:
    """Return the node-by-group indicator matrix of groups of group_size consecutive nodes."""
    return np.repeat(np.eye(node_count // group_size), group_size, axis=0)


def build_chain_precision(node_count: int, coupling: float) -> np.ndarray:
    """Return the tridiagonal matrix with unit diagonal and off-diagonal entries -coupling."""
    return np.eye(node_count) - coupling * (np.eye(node_count, k=1) + np.eye(node_count, k=-1))


def sample_laplacian(node_count: int, seed: int) -> np.ndarray:
    """Return the Laplacian of a weighted ring with random chords and mean degree 2."""
    rng = np.random.default_rng(seed)
    shape = (node_count, node_count)
    ring = np.roll(np.eye(node_count, dtype=bool), 1, axis=1)
    support = ring | ring.T | (rng.random(shape) < 6 / node_count)
    weights = np.triu(support * rng.uniform(0.5, 1.5, shape), 1)
    weights = (weights + weights.T) * node_count / weights.sum()
    return np.diag(weights.sum(axis=1)) - weights


# Penalties on a precision matrix.


def add_targeted_elastic_net(T: cp.Expression) -> cp.Expression:
    """Elastic net towards an identity target (Kovacs et al., 2021)."""
    deviation = T - np.eye(T.shape[0])
    return 0.25 * cp.sum_squares(deviation) + 0.05 * cp.norm1(cp.diag(deviation))


def add_multi_attribute_lasso(T: cp.Expression) -> cp.Expression:
    """Frobenius norms of blocks between nodes with 5 attributes (Kolar, Liu and Xing, 2014)."""
    node_count = T.shape[0] // 5
    blocks = cp.reshape(T, (node_count, 5, node_count, 5), order="C")
    blocks = cp.reshape(cp.transpose(blocks, (0, 2, 1, 3)), (node_count**2, 25), order="C")
    is_edge = np.triu(np.ones((node_count, node_count)), 1).ravel()
    return 0.5 * is_edge @ cp.norm(blocks, 2, axis=1)


def add_paired_symmetry(T: cp.Expression) -> cp.Expression:
    """Fuse homologous entries of two hemispheres (Ranciati, Roverato and Luati, 2021)."""
    half = T.shape[0] // 2
    within = T[:half, :half] - T[half:, half:]
    across = T[:half, half:] - T[half:, :half]
    return 0.06 * cp.sum(cp.abs(within)) + 0.03 * cp.sum(cp.abs(across))


def add_discriminant_sparsity(T: cp.Expression) -> cp.Expression:
    """Sparse discriminant directions for 4 class means (Molstad and Rothman, 2018)."""
    p = T.shape[0]
    means = np.random.default_rng(1).standard_normal((p, 4))
    first, second = np.triu_indices(4, 1)
    return 0.04 * cp.sum(cp.abs(T @ (means[:, first] - means[:, second])))


def add_reverse_huber(T: cp.Expression) -> cp.Expression:
    """Reverse Huber penalty with threshold 0.1 on the off-diagonal entries (Owen, 2007)."""
    magnitude = cp.abs(zero_diagonal(T))
    return 0.03 * cp.sum(magnitude + cp.square(cp.pos(magnitude - 0.1)) / 0.2)


def add_local_stationarity(T: cp.Expression) -> cp.Expression:
    """L1 trend filtering along every diagonal, for a process with slowly varying parameters."""
    return 0.05 * cp.sum(cp.abs(T[2:, 2:] - 2 * T[1:-1, 1:-1] + T[:-2, :-2]))


def add_kronecker_sum_prior(T: cp.Expression) -> cp.Expression:
    """Squared distance to a Kronecker sum of a temporal and a 10-channel spatial precision."""
    frame_count = T.shape[0] // 10
    temporal = cp.Variable((frame_count, frame_count), symmetric=True)
    spatial = cp.Variable((10, 10), symmetric=True)
    kronecker_sum = cp.kron(temporal, np.eye(10)) + cp.kron(np.eye(frame_count), spatial)
    return 0.5 * cp.sum_squares(T - kronecker_sum)


def add_overlapping_pathways(T: cp.Expression) -> cp.Expression:
    """Group lasso on the edges of pathways of 10 variables that overlap by 5 variables."""
    pathways = [T[start : start + 10, start : start + 10] for start in range(0, T.shape[0] - 9, 5)]
    return 0.4 * sum(cp.norm(zero_diagonal(pathway), "fro") for pathway in pathways)


def add_cross_group_spectral_norm(T: cp.Expression) -> cp.Expression:
    """Largest conditional coupling between a protected quarter of the variables and the rest."""
    protected_count = T.shape[0] // 4
    return T.shape[0] / 20 * cp.sigma_max(T[:protected_count, protected_count:])


# Constraints on a precision matrix.


def require_prior_support(T: cp.Expression) -> list[cp.Constraint]:
    """Covariance selection: zeros outside sectors of 10 and random links (Dempster, 1972)."""
    p = T.shape[0]
    membership = build_membership(p, 10)
    is_allowed = (membership @ membership.T > 0) | (np.random.default_rng(2).random((p, p)) < 0.2)
    return [T[np.nonzero(np.triu(~is_allowed, 1))] == 0]


def require_gross_exposure(T: cp.Expression) -> list[cp.Constraint]:
    """Limit the minimum-variance portfolio to gross exposure 1.1 and positions of 1.2/p."""
    positions = cp.sum(T, axis=1)
    net_exposure = cp.sum(positions)
    return [
        cp.norm1(positions) <= 1.1 * net_exposure,
        positions <= 1.2 / T.shape[0] * net_exposure,
    ]


def require_source_divergence(T: cp.Expression) -> list[cp.Constraint]:
    """Transfer learning: KL divergence from a source-domain model of at most 0.02 per variable."""
    p = T.shape[0]
    covariance = np.linalg.inv(build_chain_precision(p, 0.25))
    cross_term = cp.sum(cp.multiply(covariance, T))
    divergence = (cross_term - cp.log_det(T) - np.linalg.slogdet(covariance).logabsdet - p) / 2
    return [divergence <= 0.02 * p]


def require_bounded_partial_correlations(T: cp.Expression) -> list[cp.Constraint]:
    """Bound all partial correlations by 0.25: |T_ij| <= 0.25 * sqrt(T_ii * T_jj)."""
    rows, columns = np.triu_indices(T.shape[0], 1)
    diagonal = cp.diag(T)
    stacked = cp.vstack([2 * T[rows, columns] / 0.25, diagonal[rows] - diagonal[columns]])
    return [cp.norm(stacked, 2, axis=0) <= diagonal[rows] + diagonal[columns]]


# Penalties on a Laplacian.


def add_polarization_disagreement(L: cp.Expression) -> cp.Expression:
    """Friedkin-Johnsen polarization plus disagreement (Musco, Musco and Tsourakakis, 2018)."""
    p = L.shape[0]
    opinions = np.random.default_rng(3).choice([-1.0, 1.0], p)
    return 2 * cp.matrix_frac(opinions - opinions.mean(), np.eye(p) + L)


def add_consensus_rate(L: cp.Expression) -> cp.Expression:
    """Convergence factor of distributed averaging with step size 0.1 (Xiao and Boyd, 2004)."""
    p = L.shape[0]
    return p * cp.sigma_max(np.eye(p) - 0.1 * L - np.ones((p, p)) / p)


def add_robust_temporal_prior(L: cp.Expression) -> cp.Expression:
    """Huber loss on edge changes since the previous window, plus squared degree changes."""
    previous = sample_laplacian(L.shape[0], seed=4)
    edge_loss = cp.sum(cp.huber(get_edge_weights(L - previous), 0.1))
    return 1.5 * edge_loss + 0.1 * cp.sum_squares(cp.diag(L - previous))


def add_worst_case_smoothness(L: cp.Expression) -> cp.Expression:
    """Smooth maximum of the Dirichlet energies of 8 auxiliary graph signals."""
    p = L.shape[0]
    signals = np.random.default_rng(5).standard_normal((p, 8))
    signals -= signals.mean(axis=0)
    signals /= np.linalg.norm(signals, axis=0)
    energies = cp.sum(cp.multiply(signals, L @ signals), axis=0)
    return 0.05 * p * cp.log_sum_exp(energies)


# Constraints on a Laplacian.


def require_low_conductance(L: cp.Expression) -> list[cp.Constraint]:
    """Bound the cut of each cluster of 10 nodes by 0.25 times the volume of the cluster."""
    membership = build_membership(L.shape[0], 10)
    cuts = cp.diag(membership.T @ L @ membership)
    return [cuts <= 0.25 * (membership.T @ cp.diag(L))]


def require_spectral_similarity(L: cp.Expression) -> list[cp.Constraint]:
    """Spectral similarity to a reference graph, with factor 1.5 (Spielman and Teng, 2011)."""
    p = L.shape[0]
    reference = sample_laplacian(p, seed=6)
    projector = np.ones((p, p)) / p
    return [L + projector >> reference / 1.5, L << 1.5 * reference + projector]


def require_pinning_controllability(L: cp.Expression) -> list[cp.Constraint]:
    """Ground every tenth node and require a smallest grounded eigenvalue of at least 2."""
    followers = np.flatnonzero(np.arange(L.shape[0]) % 10)
    return [cp.lambda_min(L[followers][:, followers]) >= 2]


CORPUS = {
    "targeted elastic net": Objective("stocks", add_targeted_elastic_net),
    "multi-attribute lasso": Objective("stocks", add_multi_attribute_lasso),
    "paired symmetry": Objective("chain", add_paired_symmetry),
    "discriminant sparsity": Objective("chain", add_discriminant_sparsity),
    "reverse Huber": Objective("stocks", add_reverse_huber),
    "local stationarity": Objective("chain", add_local_stationarity),
    "Kronecker sum prior": Objective("chain", add_kronecker_sum_prior),
    "overlapping pathways": Objective("chain", add_overlapping_pathways),
    "cross-group spectral norm": Objective("stocks", add_cross_group_spectral_norm),
    "prior support": Objective("stocks", None, require_prior_support),
    "gross exposure": Objective("stocks", None, require_gross_exposure),
    "source divergence": Objective("chain", None, require_source_divergence),
    "bounded partial correlations": Objective("chain", None, require_bounded_partial_correlations),
    "polarization-disagreement": Objective("stock graph", add_polarization_disagreement),
    "consensus rate": Objective("modular", add_consensus_rate),
    "robust temporal prior": Objective("stock graph", add_robust_temporal_prior),
    "worst-case smoothness": Objective("modular", add_worst_case_smoothness),
    "low conductance": Objective("stock graph", None, require_low_conductance),
    "spectral similarity": Objective("stock graph", None, require_spectral_similarity),
    "pinning controllability": Objective("modular", None, require_pinning_controllability),
}
