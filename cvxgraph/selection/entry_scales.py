"""Scale each entry's penalty to that entry's own noise, where it differs from the marginal one."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri

from cvxgraph._typing import Array
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.fitting.strength import get_relative_sample_counts
from cvxgraph.modeling.penalties import L1, Scaled
from cvxgraph.selection.collinearity import invert_correlation
from cvxgraph.selection.scorer import Scorer
from cvxgraph.settings.selection import CALIBRATION, COLLINEARITY_TEST


def compute_entry_scales(block: Reweight, scorer: Scorer) -> list[Any]:
    """For each graph, the factors on its entries' units, or an empty list.

    The gradient of an entry has the noise of its two columns' residuals, which for nearly collinear
    columns is far below their marginal deviations. That needs a path between the two: for unrelated
    columns the gradient is their sample covariance, so a pair that no path of significant
    correlations joins keeps its marginal units. A pair with excess variance has more noise. An l1
    penalty and a weighted one keep the units that define them.
    """
    each = list(zip(block.graphs, block.requested_penalties, strict=True))
    is_exempt = any(graph.structure.nullity or isinstance(h, L1 | Scaled) for graph, h in each)
    if is_exempt or any(scorer.repairs) or not scorer.criterion.needs_likelihood:
        return []
    scales, counts = [], block.data.n_samples * get_relative_sample_counts(block)
    for graph, count, noise in zip(block.graphs, counts, scorer.noises, strict=True):
        S, variances = graph.covariance, graph.covariance.diagonal()
        residuals = _bound_relative_residuals(S, count)
        ratios: Any = 1.0
        if residuals.min() < 1:
            ratios = np.outer(residuals, residuals)
            standard_errors = np.sqrt(np.outer(variances, variances) * noise.factor / count)
            _, labels = connected_components(abs(S) > CALIBRATION.significance * standard_errors)
            ratios[labels[:, None] != labels] = 1
        scales.append(np.sqrt(ratios * (1 + noise.excess)))
    return scales


def _bound_relative_residuals(S: Array, n: float) -> Array:
    """An upper confidence bound, at most 1, on each column's unexplained fraction of variance
    over `collinear_residual`."""
    p = len(S)
    if not p < n or p > COLLINEARITY_TEST.max_inverted_order:
        return np.ones(p)
    residuals = 1 / invert_correlation(S, np.arange(p)).diagonal()
    quantile = chdtri(n - p, CALIBRATION.variance_confidence) * CALIBRATION.collinear_residual
    # An exact relation gets here only if a mask excludes it from the graph.
    is_collinear = (residuals > COLLINEARITY_TEST.exact_residual) & (n * residuals < quantile)
    return np.divide(n * residuals, quantile, np.ones(p), where=is_collinear)
