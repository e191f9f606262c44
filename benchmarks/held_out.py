"""Twenty edited objectives, written by a language model that had not seen the solver."""

import cvxpy as cp
import numpy as np
from scipy.spatial.distance import pdist, squareform

from benchmarks.corpus import Objective


def sample_distances(p: int, seed: int) -> np.ndarray:
    """Return the pairwise distances of p uniform random points in the unit square."""
    return squareform(pdist(np.random.default_rng(seed).random((p, 2))))


def sample_laplacian(p: int, seed: int) -> np.ndarray:
    """Return the Laplacian of a random geometric graph with edge weights of 0.3."""
    weights = 0.3 * (sample_distances(p, seed) < np.sqrt(2.5 / p)) * (1 - np.eye(p))
    return np.diag(weights.sum(axis=1)) - weights


def penalize_distance(T: cp.Expression) -> cp.Expression:
    """Weighted lasso with weights proportional to the distance between brain regions."""
    return 0.2 * cp.sum(cp.multiply(sample_distances(T.shape[0], 0), cp.abs(T)))


def penalize_sector_blocks(T: cp.Expression) -> cp.Expression:
    """Group lasso on the off-diagonal blocks between sectors of 10 stocks."""
    sectors = [slice(start, start + 10) for start in range(0, T.shape[0], 10)]
    return 0.6 * sum(cp.norm(T[a, b], "fro") for i, a in enumerate(sectors) for b in sectors[:i])


def penalize_target_deviation(T: cp.Expression) -> cp.Expression:
    """Ridge penalty toward an identity target, which gives a graphical elastic net."""
    return 0.25 * cp.sum_squares(T - np.eye(T.shape[0]))


def penalize_columns(T: cp.Expression) -> cp.Expression:
    """Group lasso on the off-diagonal part of each column, for hub selection."""
    return 0.2 * cp.sum(cp.norm(T - cp.diag(cp.diag(T)), 2, axis=0))


def penalize_precision_change(T: cp.Expression) -> cp.Expression:
    """Fused lasso penalty toward the precision matrix of the previous time window."""
    previous = 1.25 * np.eye(T.shape[0]) + 0.5 * sample_laplacian(T.shape[0], 1)
    return 0.1 * cp.sum(cp.abs(T - previous))


def penalize_diagonal_variation(T: cp.Expression) -> cp.Expression:
    """Total variation along each diagonal, for a locally stationary process."""
    return 0.1 * cp.sum(cp.abs(T[1:, 1:] - T[:-1, :-1]))


def penalize_asymmetry(T: cp.Expression) -> cp.Expression:
    """Fused penalty between the left and right hemispheres (Ranciati, Roverato and Luati)."""
    half = T.shape[0] // 2
    return 0.1 * cp.sum(cp.abs(T[:half, :half] - T[half:, half:]))


def require_total_positivity(T: cp.Expression) -> list[cp.Constraint]:
    """MTP2 constraint: nonpositive off-diagonal entries (Slawski and Hein, 2015)."""
    return [T - cp.diag(cp.diag(T)) <= 0]


def require_pathway_support(T: cp.Expression) -> list[cp.Constraint]:
    """Structural zeros between genes that share none of the overlapping pathways."""
    index = np.arange(T.shape[0])
    membership = np.array([(index >= start) & (index < start + 6) for start in index[::5]])
    return [T[~(membership.T @ membership)] == 0]


def bound_eigenvalues(T: cp.Expression) -> list[cp.Constraint]:
    """Lower and upper eigenvalue bounds (d'Aspremont, Banerjee and El Ghaoui, 2008)."""
    return [T >> 0.3 * np.eye(T.shape[0]), T << 1.6 * np.eye(T.shape[0])]


def require_block_toeplitz(T: cp.Expression) -> list[cp.Constraint]:
    """Block Toeplitz structure for a window of 5 sensors (Hallac et al., 2017)."""
    return [T[5:, 5:] == T[:-5, :-5]]


def require_long_only(T: cp.Expression) -> list[cp.Constraint]:
    """Nonnegative minimum-variance weights T 1, and hedge ratios |T_ij| / T_ii of at most 0.05."""
    hedges = cp.abs(T - cp.diag(cp.diag(T)))
    return [cp.sum(T, axis=1) >= 0, cp.max(hedges, axis=1) <= 0.05 * cp.diag(T)]


def require_diagonal_dominance(T: cp.Expression) -> list[cp.Constraint]:
    """Strict diagonal dominance with ratio 0.6, so that belief propagation converges."""
    return [cp.sum(cp.abs(T - cp.diag(cp.diag(T))), axis=1) <= 0.6 * cp.diag(T)]


def require_unit_degrees(L: cp.Expression) -> list[cp.Constraint]:
    """Unit weighted degrees, which exclude isolated nodes in a financial graph."""
    return [cp.diag(L) == 1]


def penalize_log_degrees(L: cp.Expression) -> cp.Expression:
    """Logarithmic degree barrier plus squared edge weights (Kalofolias, 2016)."""
    return -0.5 * cp.sum(cp.log(cp.diag(L))) + 0.05 * cp.sum_squares(cp.diag(cp.diag(L)) - L)


def bound_edge_weights(L: cp.Expression) -> list[cp.Constraint]:
    """Edges only between nodes within distance 0.6, with weights of at most 3."""
    adjacency = cp.diag(cp.diag(L)) - L
    return [adjacency[sample_distances(L.shape[0], 2) > 0.6] == 0, adjacency <= 3]


def bound_connectivity(L: cp.Expression) -> list[cp.Constraint]:
    """Algebraic connectivity of at least 10, as a linear matrix inequality."""
    return [L >> 10 * (np.eye(L.shape[0]) - 1 / L.shape[0])]


def penalize_graph_change(L: cp.Expression) -> cp.Expression:
    """Squared Frobenius distance to the Laplacian of the previous time window."""
    return 0.5 * cp.sum_squares(L - sample_laplacian(L.shape[0], 3))


def penalize_sector_cut(L: cp.Expression) -> cp.Expression:
    """Ratio cut tr(F' L F) for the normalized indicator matrix F of 5 sectors."""
    F = np.repeat(np.eye(5), L.shape[0] // 5, axis=0) / np.sqrt(L.shape[0] / 5)
    return 0.1 * L.shape[0] * cp.trace(F.T @ L @ F)


def penalize_resistance(L: cp.Expression) -> cp.Expression:
    """Total effective resistance, up to an affine map (Ghosh, Boyd and Saberi, 2008)."""
    return 5 * cp.tr_inv(L + np.ones(L.shape) / L.shape[0])


CORPUS = {
    "distance-weighted lasso": Objective("chain", penalize_distance),
    "sector group lasso": Objective("stocks", penalize_sector_blocks),
    "targeted elastic net": Objective("chain", penalize_target_deviation),
    "column group lasso": Objective("stocks", penalize_columns),
    "temporal fused lasso": Objective("stocks", penalize_precision_change),
    "diagonal total variation": Objective("chain", penalize_diagonal_variation),
    "hemisphere symmetry": Objective("chain", penalize_asymmetry),
    "elastic net MTP2": Objective("stocks", penalize_target_deviation, require_total_positivity),
    "pathway support": Objective("stocks", constraints=require_pathway_support),
    "eigenvalue bounds": Objective("stocks", constraints=bound_eigenvalues),
    "block Toeplitz": Objective("chain", constraints=require_block_toeplitz),
    "long-only portfolio": Objective("stocks", constraints=require_long_only),
    "diagonal dominance": Objective("chain", constraints=require_diagonal_dominance),
    "unit degrees": Objective("stock graph", constraints=require_unit_degrees),
    "log-degree barrier": Objective("modular", penalize_log_degrees),
    "bounded local edges": Objective("modular", constraints=bound_edge_weights),
    "algebraic connectivity": Objective("modular", constraints=bound_connectivity),
    "temporal smoothness": Objective("stock graph", penalize_graph_change),
    "sector ratio cut": Objective("stock graph", penalize_sector_cut),
    "effective resistance": Objective("modular", penalize_resistance),
}
