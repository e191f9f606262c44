"""Twenty edited objectives, written by a language model."""

import cvxpy as cp
import numpy as np

from benchmarks.corpus import Objective


def mask_diagonal(M: cp.Expression) -> cp.Expression:
    """Return M with its diagonal entries set to zero."""
    return cp.multiply(1 - np.eye(M.shape[0]), M)


def sample_distances(node_count: int, seed: int) -> np.ndarray:
    """Return the pairwise distances of node_count uniform points in the unit square."""
    coordinates = np.random.default_rng(seed).uniform(size=(node_count, 2))
    return np.linalg.norm(coordinates[:, None] - coordinates[None, :], axis=2)


def build_membership(node_count: int, group_count: int) -> np.ndarray:
    """Return the node_count x group_count indicator matrix of contiguous, equal groups."""
    return np.eye(group_count)[np.arange(node_count) * group_count // node_count]


def build_chain_precision(node_count: int) -> np.ndarray:
    """Return a tridiagonal precision matrix with partial correlations of 0.4."""
    return 1.5 * np.eye(node_count) - 0.6 * (np.eye(node_count, k=1) + np.eye(node_count, k=-1))


def penalize_anatomical_weights(T: cp.Expression) -> cp.Expression:
    """Lasso with weights that decay with the fibre count (Ng et al., 2012)."""
    p = T.shape[0]
    fibre_counts = np.triu(np.random.default_rng(1).lognormal(sigma=1.5, size=(p, p)), 1)
    weights = np.exp(-(fibre_counts + fibre_counts.T))
    return 0.25 * cp.sum(cp.multiply(weights, cp.abs(mask_diagonal(T))))


def penalize_sign_incoherence(T: cp.Expression) -> cp.Expression:
    """Cooperative lasso on each node's edges to each module (Chiquet et al., 2012)."""
    p = T.shape[0]
    edges = mask_diagonal(T)
    modules = [edges[np.flatnonzero(members), :] for members in build_membership(p, 4).T]
    return 0.05 * sum(
        cp.sum(cp.norm(cp.pos(module), 2, axis=0) + cp.norm(cp.neg(module), 2, axis=0))
        for module in modules
    )


def penalize_network_roughness(T: cp.Expression) -> cp.Expression:
    """Network-constrained penalty on each node's coefficients (Li and Li, 2008)."""
    p = T.shape[0]
    neighbours = np.argsort(sample_distances(p, seed=2), axis=1)[:, 1:4]
    adjacency = np.zeros((p, p))
    adjacency[np.arange(p)[:, None], neighbours] = 1
    sources, targets = np.nonzero(np.triu(adjacency + adjacency.T))
    degrees = np.bincount(np.concatenate([sources, targets]), minlength=p)
    scaling = np.diag(1 / np.sqrt(degrees))
    incidence = scaling[sources] - scaling[targets]
    return 0.3 * cp.sum_squares(incidence @ mask_diagonal(T))


def penalize_total_variation(T: cp.Expression) -> cp.Expression:
    """Two-dimensional fused lasso on the edges between ordered genomic loci."""
    p = T.shape[0]
    upper = np.triu(np.ones((p, p)), 1)
    vertical = cp.multiply(upper[1:, :], cp.diff(T, axis=0))
    horizontal = cp.multiply(upper[:, :-1], cp.diff(T, axis=1))
    return 0.1 * (cp.sum(cp.abs(vertical)) + cp.sum(cp.abs(horizontal)))


def penalize_perturbed_nodes(T: cp.Expression) -> cp.Expression:
    """Row-column overlap norm of the change from a control network (Mohan et al., 2014)."""
    p = T.shape[0]
    change = T - build_chain_precision(p)
    antisymmetric = cp.vec_to_upper_tri(cp.Variable(p * (p - 1) // 2), strict=True)
    columns = change / 2 + antisymmetric - antisymmetric.T
    return 0.8 * cp.sum(cp.norm(columns, 2, axis=0))


def penalize_pseudo_likelihood(T: cp.Expression) -> cp.Expression:
    """CONCORD pseudo-likelihood of an auxiliary cohort (Khare, Oh and Rajaratnam, 2015)."""
    p = T.shape[0]
    sample_count = 60
    factor = np.linalg.cholesky(np.linalg.inv(build_chain_precision(p)))
    samples = np.random.default_rng(3).standard_normal((sample_count, p)) @ factor.T
    residual = cp.sum_squares(samples @ T) / (2 * sample_count)
    return 0.5 * (residual - cp.sum(cp.log(cp.diag(T))))


def penalize_tail_distances(T: cp.Expression) -> cp.Expression:
    """CVaR at level 0.9 of the squared Mahalanobis distances of heavy-tailed stress scenarios."""
    p = T.shape[0]
    rng = np.random.default_rng(4)
    market = rng.standard_t(4, size=(100, 1))
    scenarios = 0.5 * market + 0.7 * rng.standard_t(4, size=(100, p))
    distances = cp.sum(cp.multiply(scenarios @ T, scenarios), axis=1)
    return 0.2 * cp.sum_largest(distances, 10) / 10


def penalize_wasserstein_ambiguity(T: cp.Expression) -> cp.Expression:
    """Wasserstein worst-case loss at a fixed multiplier (Nguyen, Kuhn and Esfahani, 2022)."""
    p = T.shape[0]
    multiplier = 5.0
    nominal_factor = np.linalg.cholesky(np.linalg.inv(build_chain_precision(p)))
    worst_case = multiplier**2 * cp.matrix_frac(nominal_factor, multiplier * np.eye(p) - T)
    return 0.2 * (worst_case - multiplier * np.sum(nominal_factor**2))


def constrain_colour_classes(T: cp.Expression) -> list[cp.Constraint]:
    """Equal entries within vertex and edge colour classes (Hojsgaard and Lauritzen, 2008)."""
    p = T.shape[0]
    membership = build_membership(p, 5)
    vertex_values = cp.Variable(5)
    edge_values = cp.Variable(5)
    rows, columns = np.nonzero(np.triu(membership @ membership.T, 1))
    return [
        cp.diag(T) == membership @ vertex_values,
        T[rows, columns] == membership[rows] @ edge_values,
    ]


def constrain_inverse_residual(T: cp.Expression) -> list[cp.Constraint]:
    """CLIME constraint for a one-factor reference covariance (Cai, Liu and Luo, 2011)."""
    p = T.shape[0]
    loadings = np.random.default_rng(5).uniform(0.3, 0.7, size=p)
    covariance = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    return [cp.abs(covariance @ T - np.eye(p)) <= 0.15]


def constrain_sharpe_ratio(T: cp.Expression) -> list[cp.Constraint]:
    """Good-deal bound on the squared Sharpe ratio, with a long-only tangency portfolio."""
    p = T.shape[0]
    expected_returns = np.random.default_rng(6).uniform(0.02, 0.12, size=p)
    tangency_weights = T @ expected_returns
    return [expected_returns @ tangency_weights <= 0.15**2, tangency_weights >= 0]


def constrain_lyapunov_decay(T: cp.Expression) -> list[cp.Constraint]:
    """Lyapunov inequality that makes T certify a decay rate for known linear dynamics."""
    p = T.shape[0]
    drift = -np.eye(p) + 0.7 * np.eye(p, k=-1)
    decay_rate = 0.29
    return [drift.T @ T + T @ drift + 2 * decay_rate * T << 0]


def constrain_walk_summability(T: cp.Expression) -> list[cp.Constraint]:
    """Walk-summability, so that belief propagation converges (Malioutov et al., 2006)."""
    p = T.shape[0]
    magnitudes = cp.Variable((p, p), symmetric=True)
    return [magnitudes >= cp.abs(mask_diagonal(T)), 0.9 * cp.diag(cp.diag(T)) - magnitudes >> 0]


def penalize_signal_variation(L: cp.Expression) -> cp.Expression:
    """Second-order trend filtering penalty on piecewise constant signals (Wang et al., 2016)."""
    p = L.shape[0]
    rng = np.random.default_rng(7)
    signals = build_membership(p, 4) @ rng.standard_normal((4, 12))
    signals += 0.1 * rng.standard_normal((p, 12))
    return 0.004 * cp.sum(cp.abs(L @ signals))


def penalize_injection_residuals(L: cp.Expression) -> cp.Expression:
    """Least squares fit of the DC power flow equations to measured angles and injections."""
    p = L.shape[0]
    rng = np.random.default_rng(8)
    susceptances = rng.uniform(4, 10, size=p - 1)
    parents = rng.integers(np.arange(1, p))
    incidence = np.eye(p)[1:] - np.eye(p)[parents]
    admittance = incidence.T @ (susceptances[:, None] * incidence)
    angles = 0.1 * rng.standard_normal((p, 15))
    injections = admittance @ angles + 0.1 * rng.standard_normal((p, 15))
    return 0.05 * cp.sum_squares(L @ angles - injections)


def penalize_modularity_deficit(L: cp.Expression) -> cp.Expression:
    """One minus the modularity of known sectors, times the volume (Newman and Girvan, 2004)."""
    membership = build_membership(L.shape[0], 4)
    volumes = membership.T @ cp.diag(L)
    cut_weight = cp.trace(membership.T @ L @ membership)
    return 0.3 * (cp.quad_over_lin(volumes, cp.trace(L)) + cut_weight)


def penalize_entropy_rate_deficit(L: cp.Expression) -> cp.Expression:
    """Entropy rate deficit of the random walk from its maximum log(p - 1), times the volume."""
    p = L.shape[0]
    rows, columns = np.nonzero(1 - np.eye(p))
    return 0.02 * cp.sum(cp.rel_entr(-L[rows, columns], cp.diag(L)[rows] / (p - 1)))


def constrain_epidemic_threshold(L: cp.Expression) -> list[cp.Constraint]:
    """Bound on the adjacency spectral radius, which sets the SIS threshold (Wang et al., 2003)."""
    adjacency = cp.diag(cp.diag(L)) - L
    return [cp.lambda_max(adjacency) <= 15]


def constrain_phase_cohesiveness(L: cp.Expression) -> list[cp.Constraint]:
    """Degree condition that Kuramoto synchronisation needs, with a capacity on each coupling."""
    p = L.shape[0]
    frequencies = np.random.default_rng(9).uniform(-1, 1, size=p)
    mismatches = np.abs(frequencies - frequencies.mean())
    return [np.sin(np.pi / 6) * cp.diag(L) >= mismatches, mask_diagonal(L) >= -0.25]


def constrain_core_periphery(L: cp.Expression) -> list[cp.Constraint]:
    """Core-periphery structure: each peripheral node has 60% or more of its degree in the core."""
    core_count = L.shape[0] // 4
    core_weights = -cp.sum(L[core_count:, :core_count], axis=1)
    return [core_weights >= 0.6 * cp.diag(L)[core_count:]]


CORPUS = {
    "anatomical weights": Objective("chain", extra=penalize_anatomical_weights),
    "cooperative lasso": Objective("stocks", extra=penalize_sign_incoherence),
    "network-constrained": Objective("chain", extra=penalize_network_roughness),
    "total variation": Objective("chain", extra=penalize_total_variation),
    "perturbed nodes": Objective("chain", extra=penalize_perturbed_nodes),
    "auxiliary pseudo-likelihood": Objective("chain", extra=penalize_pseudo_likelihood),
    "stress CVaR": Objective("stocks", extra=penalize_tail_distances),
    "Wasserstein ambiguity": Objective("chain", extra=penalize_wasserstein_ambiguity),
    "colour classes": Objective("stocks", constraints=constrain_colour_classes),
    "CLIME residual": Objective("stocks", constraints=constrain_inverse_residual),
    "good-deal bound": Objective("stocks", constraints=constrain_sharpe_ratio),
    "Lyapunov decay": Objective("chain", constraints=constrain_lyapunov_decay),
    "walk-summability": Objective("chain", constraints=constrain_walk_summability),
    "trend filtering": Objective("modular", extra=penalize_signal_variation),
    "DC power flow": Objective("modular", extra=penalize_injection_residuals),
    "modularity": Objective("stock graph", extra=penalize_modularity_deficit),
    "entropy rate": Objective("modular", extra=penalize_entropy_rate_deficit),
    "epidemic threshold": Objective("modular", constraints=constrain_epidemic_threshold),
    "phase cohesiveness": Objective("stock graph", constraints=constrain_phase_cohesiveness),
    "core-periphery": Objective("stock graph", constraints=constrain_core_periphery),
}
