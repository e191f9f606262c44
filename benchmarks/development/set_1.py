"""Twenty edited objectives, written by a language model."""

import cvxpy as cp
import numpy as np

from benchmarks.corpus import Objective


def mask_diagonal(M: cp.Expression) -> cp.Expression:
    """Return M with its diagonal set to zero."""
    return cp.multiply(1 - np.eye(M.shape[0]), M)


def get_edge_weights(L: cp.Expression) -> cp.Expression:
    """Return the vector of edge weights -L[i, j] for i < j."""
    return -L[np.triu_indices(L.shape[0], 1)]


def build_membership(p: int, group_size: int) -> np.ndarray:
    """Return the p x (p / group_size) indicator matrix of contiguous node groups."""
    return np.kron(np.eye(p // group_size), np.ones((group_size, 1)))


def build_chain_precision(p: int) -> np.ndarray:
    """Return a tridiagonal reference precision with diagonal 1.4 and off-diagonal -0.45."""
    return 1.4 * np.eye(p) - 0.45 * (np.eye(p, k=1) + np.eye(p, k=-1))


def add_block_penalty(T: cp.Expression) -> cp.Expression:
    """Block l1/l-infinity penalty between sectors (Duchi, Gould and Koller, 2008)."""
    size = T.shape[0] // 5
    blocks = [
        T[row * size : (row + 1) * size, column * size : (column + 1) * size]
        for row in range(5)
        for column in range(row + 1, 5)
    ]
    return 0.04 * size**2 * sum(cp.max(cp.abs(block)) for block in blocks)


def add_latent_factors(T: cp.Expression) -> cp.Expression:
    """Sparse minus low-rank decomposition (Chandrasekaran, Parrilo and Willsky, 2012)."""
    p = T.shape[0]
    low_rank = cp.Variable((p, p), PSD=True)
    return 0.1 * cp.sum(cp.abs(mask_diagonal(T + low_rank))) + 0.03 * p * cp.trace(low_rank)


def add_hub_penalty(T: cp.Expression) -> cp.Expression:
    """Decomposition into sparse edges and hub columns (Tan et al., 2014)."""
    p = T.shape[0]
    hubs = mask_diagonal(cp.Variable((p, p)))
    return (
        0.1 * cp.sum(cp.abs(mask_diagonal(T) - hubs - hubs.T))
        + 0.02 * cp.sum(cp.abs(hubs))
        + 0.12 * np.sqrt(p) * cp.sum(cp.norm(hubs, 2, axis=0))
    )


def add_reference_fusion(T: cp.Expression) -> cp.Expression:
    """Fused l1 penalty to the precision matrices of the previous and next time windows."""
    p = T.shape[0]
    previous_precision = build_chain_precision(p)
    scales = np.random.default_rng(1).uniform(0.9, 1.2, p)
    next_precision = previous_precision * np.outer(scales, scales)
    return 0.04 * cp.sum(cp.abs(T - previous_precision) + cp.abs(T - next_precision))


def add_parity_penalty(T: cp.Expression) -> cp.Expression:
    """Dyadic demographic parity: squared differences of within- and between-group means."""
    p = T.shape[0]
    size = p // 4
    membership = build_membership(p, size)
    pair_counts = size**2 - size * np.eye(4)
    means = cp.multiply(1 / pair_counts, membership.T @ mask_diagonal(T) @ membership)
    within_means = cp.reshape(cp.diag(means), (4, 1), order="F") @ np.ones((1, 4))
    return 0.5 * p**2 * cp.sum_squares(within_means - means)


def add_hierarchical_banding(T: cp.Expression) -> cp.Expression:
    """Nested group lasso over all entries with lag >= k, for k = 1, ..., 8."""
    p = T.shape[0]
    return 0.03 * np.sqrt(p) * sum(cp.norm(T[np.triu_indices(p, k)], 2) for k in range(1, 9))


def add_sorted_penalty(T: cp.Expression) -> cp.Expression:
    """Graphical SLOPE: sorted l1 norm with a piecewise constant weight sequence."""
    p = T.shape[0]
    magnitudes = cp.abs(T[np.triu_indices(p, 1)])
    return 0.05 * sum(cp.sum_largest(magnitudes, count) for count in (p // 2, 2 * p, 5 * p))


def add_node_clustering(T: cp.Expression) -> cp.Expression:
    """Convex clustering of the columns of adjacent nodes, excluding their own two rows."""
    p = T.shape[0]
    difference = np.diff(np.eye(p), axis=1)
    return 0.25 * cp.sum(cp.norm(cp.multiply(difference == 0, T @ difference), 2, axis=0))


def add_robust_penalty(T: cp.Expression) -> cp.Expression:
    """Worst-case loss over spectral and column-wise perturbations of the sample covariance."""
    return 0.05 * cp.normNuc(T) + 0.1 * cp.sum(cp.norm(T, 2, axis=0))


def require_total_positivity(T: cp.Expression) -> list[cp.Constraint]:
    """Diagonally dominant M-matrix: MTP2 with non-negative row sums."""
    return [T[np.triu_indices(T.shape[0], 1)] <= 0, cp.sum(T, axis=1) >= 0]


def bound_condition_number(T: cp.Expression) -> list[cp.Constraint]:
    """Condition number at most 4 (Won, Lim, Kim and Rajaratnam, 2013)."""
    return [cp.lambda_max(T) <= 4 * cp.lambda_min(T)]


def require_block_toeplitz(T: cp.Expression) -> list[cp.Constraint]:
    """Block Toeplitz precision with 5 x 5 blocks, as in TICC (Hallac et al., 2017)."""
    return [T[5:, 5:] == T[:-5, :-5]]


def bound_portfolio_variances(T: cp.Expression) -> list[cp.Constraint]:
    """Model variance at most 0.2 for the equally weighted portfolio of each of two sectors."""
    size = T.shape[0] // 2
    portfolios = build_membership(T.shape[0], size) / size
    return [cp.matrix_frac(weights, T) <= 0.2 for weights in portfolios.T]


def add_degree_barrier(L: cp.Expression) -> cp.Expression:
    """Logarithmic degree barrier and squared edge weights (Kalofolias, 2016)."""
    return -0.5 * cp.sum(cp.log(cp.diag(L))) + 2 * cp.sum_squares(get_edge_weights(L))


def add_effective_resistance(L: cp.Expression) -> cp.Expression:
    """Total effective resistance, up to affine scaling (Ghosh, Boyd and Saberi, 2008)."""
    p = L.shape[0]
    return 8 * cp.tr_inv(L + np.ones((p, p)) / p)


def add_stationarity_penalty(L: cp.Expression) -> cp.Expression:
    """Graph stationarity: norm of the commutator with the covariance of a second signal."""
    p = L.shape[0]
    membership = build_membership(p, p // 4)
    generator = np.random.default_rng(2)
    signals = 0.6 * membership @ generator.standard_normal((4, 10 * p))
    signals += generator.standard_normal((p, 10 * p))
    covariance = np.cov(signals)
    covariance /= np.linalg.norm(covariance, 2)
    return 0.3 * np.sqrt(p) * cp.norm(L @ covariance - covariance @ L, "fro")


def add_prior_divergence(L: cp.Expression) -> cp.Expression:
    """Generalised KL divergence of the edge weights from a stochastic block model prior."""
    p = L.shape[0]
    rows, columns = np.triu_indices(p, 1)
    prior_weights = np.where(rows // 25 == columns // 25, 1.0, 0.02)
    return 0.01 * cp.sum(cp.kl_div(get_edge_weights(L), prior_weights))


def require_unit_degrees(L: cp.Expression) -> list[cp.Constraint]:
    """Doubly stochastic adjacency matrix: every weighted degree equals 1."""
    return [cp.diag(L) == 1]


def bound_algebraic_connectivity(L: cp.Expression) -> list[cp.Constraint]:
    """Algebraic connectivity at least 1.1: the sum of the two smallest eigenvalues of L."""
    return [cp.lambda_sum_smallest(L, 2) >= 1.1]


def bound_wiring_cost(L: cp.Expression) -> list[cp.Constraint]:
    """Budget of 4p on distance-weighted edge cost, with a capacity of 3 for each edge."""
    p = L.shape[0]
    coordinates = np.random.default_rng(3).uniform(size=(p, 2))
    rows, columns = np.triu_indices(p, 1)
    distances = np.linalg.norm(coordinates[rows] - coordinates[columns], axis=1)
    weights = get_edge_weights(L)
    return [distances @ weights <= 4 * p, weights <= 3]


CORPUS = {
    "sector block l-infinity": Objective("stocks", add_block_penalty),
    "latent factors": Objective("stocks", add_latent_factors),
    "hub decomposition": Objective("stocks", add_hub_penalty),
    "temporal fusion": Objective("chain", add_reference_fusion),
    "demographic parity": Objective("chain", add_parity_penalty),
    "hierarchical banding": Objective("chain", add_hierarchical_banding),
    "graphical SLOPE": Objective("stocks", add_sorted_penalty),
    "node clustering": Objective("stocks", add_node_clustering),
    "robust covariance": Objective("chain", add_robust_penalty),
    "diagonally dominant MTP2": Objective("stocks", None, require_total_positivity),
    "condition number": Objective("stocks", None, bound_condition_number),
    "block Toeplitz": Objective("chain", None, require_block_toeplitz),
    "portfolio variance bounds": Objective("stocks", None, bound_portfolio_variances),
    "log-degree barrier": Objective("stock graph", add_degree_barrier),
    "effective resistance": Objective("modular", add_effective_resistance),
    "graph stationarity": Objective("stock graph", add_stationarity_penalty),
    "KL edge prior": Objective("modular", add_prior_divergence),
    "unit degrees": Objective("stock graph", None, require_unit_degrees),
    "algebraic connectivity": Objective("stock graph", None, bound_algebraic_connectivity),
    "wiring budget": Objective("modular", None, bound_wiring_cost),
}
