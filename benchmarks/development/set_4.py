"""Twenty edited objectives, written by a language model."""

import cvxpy as cp
import numpy as np

from benchmarks.corpus import Objective


def get_upper_entries(M: cp.Expression) -> cp.Expression:
    """Return the strict upper triangle of M as a vector."""
    return M[np.triu_indices(M.shape[0], 1)]


def build_group_indicators(p: int, group_count: int) -> np.ndarray:
    """Return the p x group_count indicator matrix of contiguous groups of equal size."""
    return np.eye(group_count)[np.arange(p) * group_count // p]


def build_chain_precision(p: int, seed: int) -> np.ndarray:
    """Return a tridiagonal, diagonally dominant precision matrix with random edge weights."""
    weights = np.diag(np.random.default_rng(seed).uniform(0.4, 0.8, p - 1), 1)
    return 1.8 * np.eye(p) - weights - weights.T


def sample_returns(day_count: int, p: int, seed: int) -> np.ndarray:
    """Return day_count rows of unit-variance returns from a one-factor model."""
    rng = np.random.default_rng(seed)
    loadings = rng.uniform(0.3, 0.7, p)
    residuals = rng.standard_normal((day_count, p)) * np.sqrt(1 - loadings**2)
    return np.outer(rng.standard_normal(day_count), loadings) + residuals


def penalize_joint_support(T: cp.Expression) -> cp.Expression:
    """Group graphical lasso, two other classes fixed (Danaher, Wang and Witten, 2014)."""
    p = T.shape[0]
    others = [build_chain_precision(p, seed)[np.triu_indices(p, 1)] for seed in (102, 103)]
    return 0.2 * cp.sum(cp.norm(cp.vstack([get_upper_entries(T), *others]), 2, axis=0))


def constrain_edge_signs(T: cp.Expression) -> list[cp.Constraint]:
    """Known activation or repression fixes the signs of 30% of the partial correlations."""
    p = T.shape[0]
    rng = np.random.default_rng(104)
    rows, columns = np.nonzero(np.triu(rng.random((p, p)) < 0.3, 1))
    signs = rng.choice([1.0, -1.0], rows.size, p=[0.7, 0.3])
    return [cp.multiply(signs, T[rows, columns]) <= 0]


def penalize_tree_groups(T: cp.Expression) -> cp.Expression:
    """Tree-guided group lasso on each neighbourhood (after Kim and Xing, 2010)."""
    p = T.shape[0]
    edges = cp.multiply(1 - np.eye(p), T)
    return 0.015 * sum(
        np.sqrt(size) * cp.sum(cp.norm(edges[start : start + size], 2, axis=0))
        for size in (p, p // 2, p // 4)
        for start in range(0, p, size)
    )


def penalize_transaction_costs(T: cp.Expression) -> cp.Expression:
    """Spread and 3/2-power market impact of trading to T @ mu (Boyd et al., 2017)."""
    p = T.shape[0]
    rng = np.random.default_rng(105)
    expected_returns = rng.normal(0.5, 0.5, p)
    previous_holdings = 0.7 * (expected_returns - 0.4) + rng.normal(0, 0.2, p)
    trades = cp.abs(T @ expected_returns - previous_holdings)
    return 0.1 * cp.sum(trades) + rng.uniform(0.2, 0.6, p) @ cp.power(trades, 1.5)


def penalize_maximum_drawdown(T: cp.Expression) -> cp.Expression:
    """Maximum drawdown of the portfolio T1 (Chekhlov, Uryasev and Zabarankin, 2005)."""
    p = T.shape[0]
    returns = sample_returns(120, p, seed=107) + 0.05
    cumulative_returns = np.vstack([np.zeros(p), np.cumsum(returns, axis=0)])
    profit = cumulative_returns @ cp.sum(T, axis=1)
    return 0.1 * cp.max(cp.cummax(profit) - profit)


def constrain_proper_structure(T: cp.Expression) -> list[cp.Constraint]:
    """Real representation [[A, -B], [B, A]] of the precision of a proper complex Gaussian."""
    half = T.shape[0] // 2
    return [T[:half, :half] == T[half:, half:], T[:half, half:] == -T[half:, :half]]


def penalize_covariate_rows(T: cp.Expression) -> cp.Expression:
    """Covariate selection in a conditional Gaussian model by an l2,1 norm of the cross block."""
    p = T.shape[0]
    response_count = p // 4
    cross_block = T[response_count:, :response_count]
    return 0.15 * np.sqrt(response_count) * cp.sum(cp.norm(cross_block, 2, axis=1))


def constrain_conservative_information(T: cp.Expression) -> list[cp.Constraint]:
    """Conservative sparsification of an information matrix (Vial et al., 2011)."""
    p = T.shape[0]
    measurements = np.random.default_rng(110).standard_normal((p // 2, p)) / np.sqrt(p)
    return [T << build_chain_precision(p, seed=111) + measurements.T @ measurements]


def penalize_edge_labels(T: cp.Expression) -> cp.Expression:
    """Logistic loss of edge strengths on curated interacting and non-interacting gene pairs."""
    p = T.shape[0]
    rng = np.random.default_rng(113)
    rows, columns = np.triu_indices(p, 1)
    is_interacting = columns - rows == 1
    selected = rng.random(rows.size) < np.where(is_interacting, 0.7, 5 / p)
    labels = np.where(is_interacting[selected], 1.0, -1.0)
    scores = -5 * T[rows[selected], columns[selected]] - 2
    return 0.3 * cp.sum(cp.logistic(-cp.multiply(labels, scores)))


def penalize_separation_rank(T: cp.Expression) -> cp.Expression:
    """Nuclear norm of the Kronecker rearrangement (after Tsiligkaridis and Hero, 2013)."""
    size = T.shape[0] // 5
    blocks = [
        cp.vec(T[row * size : (row + 1) * size, column * size : (column + 1) * size], order="F")
        for row in range(5)
        for column in range(5)
    ]
    return 0.3 * cp.normNuc(cp.vstack(blocks))


def penalize_source_mixture(T: cp.Expression) -> cp.Expression:
    """Transfer learning: l1 distance to the cone of three source precision matrices."""
    p = T.shape[0]
    coefficients = cp.Variable(3, nonneg=True)
    mixture = sum(coefficients[k] * build_chain_precision(p, seed=116 + k) for k in range(3))
    return 0.08 * cp.sum(cp.abs(T - mixture))


def penalize_nonsphericity(T: cp.Expression) -> cp.Expression:
    """Shrinkage to the identity times the mean eigenvalue (after Ledoit and Wolf, 2004)."""
    p = T.shape[0]
    return 0.3 * cp.sum_squares(T - cp.trace(T) / p * np.eye(p))


def penalize_module_selection(T: cp.Expression) -> cp.Expression:
    """Latent group lasso over windows plus a sparse residual (after Jacob et al., 2009)."""
    p = T.shape[0]
    windows = [(start + np.arange(10)) % p for start in range(0, p, 5)]
    components = [cp.Variable((10, 10), symmetric=True) for _ in windows]
    selectors = [np.eye(p)[:, window] for window in windows]
    structured = sum(E @ V @ E.T for E, V in zip(selectors, components, strict=True))
    residual = cp.multiply(1 - np.eye(p), T - structured)
    return 0.5 * sum(cp.norm(V, "fro") for V in components) + 0.15 * cp.sum(cp.abs(residual))


def constrain_bipartite_structure(L: cp.Expression) -> list[cp.Constraint]:
    """At most 10% of the total edge weight lies within the two sides of a bipartition."""
    p = L.shape[0]
    sides = build_group_indicators(p, 2)
    same_side = sides @ sides.T - np.eye(p)
    return [-cp.sum(cp.multiply(same_side, L)) <= 0.1 * cp.trace(L)]


def penalize_diffusion_residual(L: cp.Expression) -> cp.Expression:
    """Least-squares fit of one step of heat diffusion to observed pairs of snapshots."""
    p = L.shape[0]
    rng = np.random.default_rng(128)
    adjacency = np.triu(rng.uniform(2, 6, (p, p)) * (rng.random((p, p)) < 5 / p), 1)
    adjacency += adjacency.T
    initial = rng.standard_normal((p, 15))
    final = initial - 0.02 * (np.diag(adjacency.sum(axis=1)) - adjacency) @ initial
    final += rng.normal(0, 0.05, final.shape)
    return 0.5 * cp.sum_squares(final - initial + 0.02 * L @ initial)


def constrain_synchronizability(L: cp.Expression) -> list[cp.Constraint]:
    """Eigenratio lambda_max / lambda_2 of at most 3 (Barahona and Pecora, 2002)."""
    p = L.shape[0]
    scale = cp.Variable(nonneg=True)
    centering = np.eye(p) - np.ones((p, p)) / p
    return [L >> scale * centering, L << 3 * scale * np.eye(p)]


def penalize_follower_variance(L: cp.Expression) -> cp.Expression:
    """Leader-follower coherence of the grounded Laplacian (Patterson and Bamieh, 2010)."""
    leader_count = L.shape[0] // 10
    return 10 * cp.tr_inv(L[leader_count:, leader_count:])


def constrain_triadic_closure(L: cp.Expression) -> list[cp.Constraint]:
    """Linear relaxation of strong triadic closure, w_ij + w_ik - w_jk <= c, on local triples."""
    p = L.shape[0]
    offsets = np.array([-5, -4, -3, -2, -1, 1, 2, 3, 4, 5])
    first, second = np.triu_indices(offsets.size, 1)
    centers = np.repeat(np.arange(p), first.size)
    left = (centers + np.tile(offsets[first], p)) % p
    right = (centers + np.tile(offsets[second], p)) % p
    return [L[left, right] - L[centers, left] - L[centers, right] <= 4 / p]


def constrain_equitable_partition(L: cp.Expression) -> list[cp.Constraint]:
    """External equitable partition for cluster synchronization (Schaub et al., 2016)."""
    indicators = build_group_indicators(L.shape[0], 4)
    quotient = np.linalg.pinv(indicators) @ L @ indicators
    return [L @ indicators == indicators @ quotient]


def penalize_degree_variance(L: cp.Expression) -> cp.Expression:
    """Degree variance as an index of graph heterogeneity (Snijders, 1981)."""
    return 0.01 * cp.sum_squares(cp.diag(L) - cp.trace(L) / L.shape[0])


CORPUS = {
    "maximum drawdown": Objective("stocks", extra=penalize_maximum_drawdown),
    "synchronizability": Objective("modular", constraints=constrain_synchronizability),
    "proper complex": Objective("chain", constraints=constrain_proper_structure),
    "triadic closure": Objective("stock graph", constraints=constrain_triadic_closure),
    "latent group lasso": Objective("chain", extra=penalize_module_selection),
    "near-bipartite": Objective("stock graph", constraints=constrain_bipartite_structure),
    "edge labels": Objective("chain", extra=penalize_edge_labels),
    "covariate selection": Objective("stocks", extra=penalize_covariate_rows),
    "separation rank": Objective("stocks", extra=penalize_separation_rank),
    "sphericity": Objective("stocks", extra=penalize_nonsphericity),
    "conservative information": Objective("chain", constraints=constrain_conservative_information),
    "degree variance": Objective("modular", extra=penalize_degree_variance),
    "source mixture": Objective("chain", extra=penalize_source_mixture),
    "joint support": Objective("chain", extra=penalize_joint_support),
    "transaction costs": Objective("stocks", extra=penalize_transaction_costs),
    "edge signs": Objective("chain", constraints=constrain_edge_signs),
    "leader-follower coherence": Objective("modular", extra=penalize_follower_variance),
    "diffusion snapshots": Objective("modular", extra=penalize_diffusion_residual),
    "equitable partition": Objective("modular", constraints=constrain_equitable_partition),
    "tree-guided groups": Objective("stocks", extra=penalize_tree_groups),
}
