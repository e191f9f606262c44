"""Refuse to fit a Laplacian to columns that appear to have different units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.tables import get_parts
from cvxgraph.errors import InputError, Keyword
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.settings.modeling import LAPLACIAN_VARIABLE as SETTINGS


def is_standardize_unset(data: Any) -> bool:
    """Whether the data were read with neither `standardize=True` nor `standardize=False`."""
    parts = get_parts(data)
    return any(getattr(part, "standardize", False) is None for part in parts)


def compute_variance_spread(variances: Array) -> float:
    """The maximum over k of (largest variance / k-th smallest variance) * k / p.

    The plain ratio of extremes grows like p on true Laplacian samples: a random walk has variance
    k at node k, and a star's hub has 1 / p of a leaf's. This statistic is about 1 for both.
    """
    ordered = np.sort(variances[variances > 0])
    quantiles = np.arange(1, len(ordered) + 1) / len(ordered)
    return float(np.max(ordered[-1:] / ordered * quantiles, initial=1))


def is_random_walk(S: Array) -> bool:
    """Whether each column is one of smaller variance plus an increment uncorrelated with those.

    Such columns share one unit, however unequal the increments. A jump between consecutive
    variances is excluded, because it cannot be distinguished from a change of units.
    """
    order = np.argsort(S.diagonal())
    variances, log_ratio = S.diagonal()[order], 0.0
    if (variances[1:] > SETTINGS.max_variance_spread * variances[:-1]).any():
        return False
    for k in range(1, len(order)):
        covariances = S[order[k], order[:k]]
        increments = variances[k] + variances[:k] - 2 * covariances
        parent = increments.argmin()
        with_increment = covariances - S[order[parent], order[:k]]
        limits = SETTINGS.max_increment_correlation**2 * increments[parent] * variances[:k]
        if (with_increment**2 >= limits).any():
            return False
        log_ratio += np.log(increments[parent] / variances[k])
    return bool(log_ratio < 0)  # the walk has a higher likelihood than independent columns


def has_mixed_units(S: Array) -> bool:
    return compute_variance_spread(
        S.diagonal()
    ) > SETTINGS.max_variance_spread and not is_random_walk(S)


def is_spread_by_outliers(graph: GraphVariable, data: Any) -> bool:
    """Whether the columns' variances would be alike, if they were estimated by medians."""
    parts = get_parts(data)
    X = getattr(parts[min(graph.index, len(parts) - 1)], "samples", None)
    if X is None or X.shape[1:] != (graph.size,):
        return False
    squares = np.median(np.square(X - np.median(X, axis=0)), axis=0)
    return bool(squares.all()) and compute_variance_spread(squares) <= SETTINGS.max_variance_spread


def check_units(graphs: Sequence[GraphVariable], data: Any) -> None:
    """A Laplacian compares one column's values with another's, so it depends on their units."""
    for graph in graphs if is_standardize_unset(data) else ():
        variances = graph.covariance.diagonal()
        is_spread = graph.structure.nullity and has_mixed_units(graph.covariance)
        if is_spread and not is_spread_by_outliers(graph, data):
            high, low = variances.argmax(), np.where(variances > 0, variances, np.inf).argmin()
            raise InputError(
                f"The variance of {graph.labels[high]!r} is {variances[high] / variances[low]:.0e} "
                f"times that of {graph.labels[low]!r}, and a Laplacian depends on the columns' "
                "scales. Pass ",
                Keyword("standardize", True),
                " if their units differ, or ",
                Keyword("standardize", False),
                " to fit the values as they are.",
            )
