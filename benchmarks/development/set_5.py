"""Twenty edited objectives, written by a language model."""

import cvxpy as cp
import numpy as np
from scipy.fft import dct

from benchmarks.corpus import Objective
from benchmarks.development.set_4 import (
    build_chain_precision,
    build_group_indicators,
    get_upper_entries,
    sample_returns,
)


def sample_chain_data(sample_count: int, p: int, seed: int) -> np.ndarray:
    """Return sample_count rows of a unit-variance AR(1) process with coefficient 0.5."""
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    noise = np.random.default_rng(seed).standard_normal((sample_count, p))
    return noise @ np.linalg.cholesky(0.5**lags).T


def penalize_adaptive_lasso(T: cp.Expression) -> cp.Expression:
    """Adaptive lasso with weights from a pilot estimate (Fan, Feng and Wu, 2009)."""
    p = T.shape[0]
    samples = sample_chain_data(4 * p, p, seed=101)
    pilot = np.linalg.inv(np.cov(samples, rowvar=False))
    weights = (1 - np.eye(p)) / np.sqrt(np.abs(pilot) + 1e-3)
    return 0.04 * cp.sum(cp.multiply(weights, cp.abs(T)))


def constrain_eigenvalue_range(T: cp.Expression) -> list[cp.Constraint]:
    """Prior bounds on the eigenvalues (d'Aspremont, Banerjee and El Ghaoui, 2008)."""
    identity = np.eye(T.shape[0])
    return [T >> 0.5 * identity, T << 2.5 * identity]


def constrain_long_only_weights(T: cp.Expression) -> list[cp.Constraint]:
    """Minimum-variance weights T1 / 1'T1 lie in [0, 1.2 / p] (after Jagannathan and Ma, 2003)."""
    holdings = cp.sum(T, axis=1)
    return [holdings >= 0, holdings <= 1.2 * cp.sum(T) / T.shape[0]]


def constrain_factor_exposure(T: cp.Expression) -> list[cp.Constraint]:
    """The mean-variance portfolio T @ mu is neutral to market beta and to five sectors."""
    p = T.shape[0]
    rng = np.random.default_rng(106)
    expected_returns = rng.normal(0.2, 1.0, p)
    exposures = np.column_stack([rng.normal(1.0, 0.3, p), build_group_indicators(p, 5)])
    return [exposures.T @ (T @ expected_returns) == 0]


def constrain_tracking_error(T: cp.Expression) -> list[cp.Constraint]:
    """Tracking error of the minimum-variance portfolio against an index (after Roll, 1992)."""
    p = T.shape[0]
    returns = sample_returns(60, p, seed=108)
    index_weights = np.random.default_rng(109).dirichlet(np.full(p, 3.0))
    active_holdings = cp.sum(T, axis=1) - cp.sum(T) * index_weights
    return [cp.norm(returns @ active_holdings) / np.sqrt(60) <= 0.15 / np.sqrt(p) * cp.sum(T)]


def penalize_score_matching(T: cp.Expression) -> cp.Expression:
    """Score matching loss on a second sample (Lin, Drton and Shojaie, 2016)."""
    p = T.shape[0]
    samples = sample_chain_data(2 * p, p, seed=112)
    return 0.5 * (cp.sum_squares(samples @ T) / (4 * p) - cp.trace(T))


def constrain_pairwise_distances(T: cp.Expression) -> list[cp.Constraint]:
    """Similarity and dissimilarity bounds of metric learning (Davis et al., 2007)."""
    p = T.shape[0]
    differences = sample_chain_data(p, p, seed=114) - sample_chain_data(p, p, seed=115)
    differences /= np.linalg.norm(differences, axis=1, keepdims=True)
    distances = cp.sum(cp.multiply(differences @ T, differences), axis=1)
    return [distances[: p // 2] <= 1.0, distances[p // 2 :] >= 2.0]


def penalize_cosine_coefficients(T: cp.Expression) -> cp.Expression:
    """Sparse dependence between the discrete cosine coefficients of the signal."""
    p = T.shape[0]
    basis = dct(np.eye(p), norm="ortho", axis=0)
    return 0.08 * cp.sum(cp.abs(cp.multiply(1 - np.eye(p), basis @ T @ basis.T)))


def constrain_conditional_variances(T: cp.Expression) -> list[cp.Constraint]:
    """Known conditional variances 1 / T_ii, as in a conditional autoregression (Besag, 1974)."""
    variances = np.random.default_rng(119).uniform(0.5, 1.0, T.shape[0])
    return [cp.diag(T) == 1 / variances]


def constrain_module_entropy(T: cp.Expression) -> list[cp.Constraint]:
    """Upper bound on the entropy of each module of five variables given all other variables."""
    return [
        cp.log_det(T[start : start + 5, start : start + 5]) >= 5 * np.log(2.0)
        for start in range(0, T.shape[0], 5)
    ]


def penalize_worst_site(T: cp.Expression) -> cp.Expression:
    """Group distributional robustness: the largest Gaussian loss over six acquisition sites."""
    p = T.shape[0]
    covariances = [np.cov(sample_chain_data(p, p, 120 + k), rowvar=False) for k in range(6)]
    losses = cp.hstack([cp.sum(cp.multiply(covariance, T)) for covariance in covariances])
    return 0.5 * (cp.max(losses) - cp.log_det(T))


def constrain_confidence_intervals(T: cp.Expression) -> list[cp.Constraint]:
    """Entries lie in the asymptotic 95% confidence intervals of an earlier study."""
    estimate = build_chain_precision(T.shape[0], seed=126)
    diagonal = np.diag(estimate)
    standard_errors = np.sqrt((np.outer(diagonal, diagonal) + estimate**2) / 200)
    return [cp.abs(T - estimate) <= 1.96 * standard_errors]


def penalize_generalized_ridge(T: cp.Expression) -> cp.Expression:
    """Generalized ridge, entrywise weights increasing with distance (van Wieringen, 2019)."""
    positions = np.random.default_rng(127).random((T.shape[0], 3))
    distances = np.linalg.norm(positions[:, None] - positions[None], axis=2)
    return 3 * cp.sum(cp.multiply(distances**2, cp.square(T)))


def penalize_laplacian_energy(L: cp.Expression) -> cp.Expression:
    """Squared Frobenius norm, with the trace fixed separately (Dong et al., 2016)."""
    return 0.5 * cp.sum_squares(L)


def constrain_laplacian_trace(L: cp.Expression) -> list[cp.Constraint]:
    """The trace equals the node count (Dong et al., 2016)."""
    return [cp.trace(L) == L.shape[0]]


def constrain_layer_envelope(L: cp.Expression) -> list[cp.Constraint]:
    """Each weight lies between its extremes over three layers (after Bayram et al., 2020)."""
    p = L.shape[0]
    rng = np.random.default_rng(129)
    rows, columns = np.triu_indices(p, 1)
    is_edge = (rng.random((3, rows.size)) < 6 / p) | (columns - rows == 1)
    layers = rng.uniform(0.02, 0.3, is_edge.shape) * is_edge
    weights = -get_upper_entries(L)
    return [weights >= layers.min(axis=0), weights <= layers.max(axis=0)]


def penalize_queueing_delay(L: cp.Expression) -> cp.Expression:
    """M/M/1 delay of fixed flows on a ring, edge weights as capacities (Kleinrock, 1964)."""
    p = L.shape[0]
    nodes = np.arange(p)
    flows = np.random.default_rng(130).uniform(0.5, 2.0, p)
    return 0.5 * flows @ cp.inv_pos(-L[nodes, (nodes + 1) % p] - flows)


def penalize_reconstruction_error(L: cp.Expression) -> cp.Expression:
    """Neighbour reconstruction error and soft degree bound (Daitch, Kelner and Spielman, 2009)."""
    features = sample_returns(10, L.shape[0], seed=131).T
    return 0.1 * cp.sum_squares(L @ features) + 5 * cp.sum_squares(cp.pos(1 - cp.diag(L)))


def penalize_link_likelihood(L: cp.Expression) -> cp.Expression:
    """Bernoulli-Poisson likelihood of an observed binary network (after Zhou, 2015)."""
    p = L.shape[0]
    is_observed = np.random.default_rng(132).random(p * (p - 1) // 2) < 4 / p
    rates = -0.3 * get_upper_entries(L)
    log_likelihood = cp.sum(cp.log(1 - cp.exp(-rates[is_observed]))) - cp.sum(rates[~is_observed])
    return -0.2 * log_likelihood


def penalize_weight_entropy(L: cp.Expression) -> cp.Expression:
    """Negative entropy of the edge weights, as in maximum-entropy interbank reconstruction."""
    return -0.3 * cp.sum(cp.entr(-get_upper_entries(L)))


def constrain_cut_capacities(L: cp.Expression) -> list[cp.Constraint]:
    """Cut-set inequalities of network design: each geographic cut carries its demand."""
    p = L.shape[0]
    rng = np.random.default_rng(133)
    positions = rng.random((p, 2))
    distances = np.linalg.norm(positions[:, None] - positions[None], axis=2)
    regions = (distances <= np.quantile(distances, 0.25, axis=0)).astype(float)
    sizes = regions.sum(axis=0)
    demands = rng.uniform(1.0, 2.0, p) * sizes * (p - sizes) / p
    return [cp.sum(cp.multiply(regions, L @ regions), axis=0) >= demands]


CORPUS = {
    "confidence intervals": Objective("chain", constraints=constrain_confidence_intervals),
    "worst site": Objective("chain", extra=penalize_worst_site),
    "eigenvalue range": Objective("chain", constraints=constrain_eigenvalue_range),
    "long-only weights": Objective("stocks", constraints=constrain_long_only_weights),
    "tracking error": Objective("stocks", constraints=constrain_tracking_error),
    "metric learning": Objective("chain", constraints=constrain_pairwise_distances),
    "generalized ridge": Objective("stocks", extra=penalize_generalized_ridge),
    "Dong model": Objective("stock graph", penalize_laplacian_energy, constrain_laplacian_trace),
    "neighbour reconstruction": Objective("stock graph", extra=penalize_reconstruction_error),
    "layer envelope": Objective("stock graph", constraints=constrain_layer_envelope),
    "queueing delay": Objective("modular", extra=penalize_queueing_delay),
    "factor neutrality": Objective("stocks", constraints=constrain_factor_exposure),
    "module entropy": Objective("stocks", constraints=constrain_module_entropy),
    "weight entropy": Objective("stock graph", extra=penalize_weight_entropy),
    "link likelihood": Objective("modular", extra=penalize_link_likelihood),
    "cut capacities": Objective("stock graph", constraints=constrain_cut_capacities),
    "cosine sparsity": Objective("chain", extra=penalize_cosine_coefficients),
    "conditional variances": Objective("stocks", constraints=constrain_conditional_variances),
    "adaptive lasso": Objective("chain", extra=penalize_adaptive_lasso),
    "score matching": Objective("chain", extra=penalize_score_matching),
}
