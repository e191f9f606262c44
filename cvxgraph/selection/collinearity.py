"""Refuse to choose a strength if a column is a linear function of others: a copy, a total, a mean.

The likelihood of a precision matrix rises without limit along such a relation, so that it alone
would decide the choice. With fewer samples than columns, every column depends on all the
others, and only relations among a few columns mean anything.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import betainc, comb

from cvxgraph._typing import Array
from cvxgraph.data.offsets import find_offset
from cvxgraph.data.tables import format_labels
from cvxgraph.errors import Keyword, NoOptimumError
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.settings.selection import COLLINEARITY_TEST as TEST


def check_independent(graph: GraphVariable, n: float, X: Array | None) -> None:
    """`X` holds the samples, if they are known."""
    if graph.structure.nullity:  # only equal columns affect a Laplacian, which checks for them
        return
    scale = graph.covariance.diagonal() ** -0.5
    if X is not None:  # a repeated row, as in a bootstrap, adds no rank
        n = min(n, len(np.unique(X.dot(scale * np.cos(np.arange(graph.size))).round(10))))
    for column, others, slopes, residual in _find_regressions(graph, n):
        members = np.append(others, column)
        units = 0 * members if X is None else _find_rounding_units(X[:, members] * scale[members])
        rounding = np.append(slopes, 1) ** 2 @ units**2 / 12
        # With few degrees of freedom, the residual is too noisy to attribute to rounding.
        residual_dof = n - len(members)
        rounded = residual_dof >= 10 and residual * n / residual_dof <= 2 * rounding
        close = rounded or residual <= (
            TEST.duplicate_residual if len(others) == 1 else TEST.exact_residual
        )
        is_unbounded = close and graph.allowed[np.ix_(members, members)].all()
        if is_unbounded and not _is_chance_relation(residual, len(members), graph.size, n):
            raise _create_error(graph, np.sort(members), residual)


def _is_chance_relation(residual: float, count: int, p: int, n: float) -> bool:
    """Whether, of all the sets of so many columns, one might come this close by chance."""
    return bool(
        count * comb(p, count) * betainc(max(n - count, 0) / 2, (count - 1) / 2, residual)
        > TEST.significance_level
    )


def _find_regressions(graph: GraphVariable, n: float) -> Iterator[tuple[int, Array, Array, float]]:
    """Each column that others nearly determine: its predictors, their slopes, the residual."""
    for column, columns, P, k in _iterate_inverses(graph, n):
        partial = P[k] ** 2 / abs(P[k, k] * P.diagonal())
        partial[k] = 0
        is_predictor = partial > partial.max() / 4
        others, slopes, residual = (
            columns[is_predictor],
            P[k, is_predictor] / P[k, k],
            1 / abs(P[k, k]),
        )
        if residual > TEST.exact_residual:  # the omitted columns explained some of the noise
            members = np.append(others, column)
            P = invert_correlation(graph.covariance, members)
            slopes, residual = P[-1, :-1] / P[-1, -1], 1 / abs(P[-1, -1])
        if len(others) and residual < TEST.max_rounding_residual:
            yield column, others, slopes, residual


def _iterate_inverses(graph: GraphVariable, n: float) -> Iterator[tuple[int, Array, Array, int]]:
    """A candidate column, a set that holds it, their inverse correlation, and its index there."""
    S, p = graph.covariance, graph.size
    if p <= min(n - 3, TEST.max_inverted_order):
        P = invert_correlation(S, np.arange(p))
        # Many relations that each hold every column indicate a matrix of low rank.
        if TEST.ridge * abs(P.trace()) < 2.5 or abs(P.diagonal()).min() < 1 / TEST.exact_residual:
            candidates = np.flatnonzero(abs(P.diagonal()) > 1 / TEST.max_rounding_residual)
            yield from ((j, np.arange(p), P, j) for j in candidates.tolist())
            return
    size = int(min(p, TEST.max_terms if p <= TEST.max_inverted_order else 2, max(n // 2, 2)))
    for rows in np.array_split(np.arange(p), 1 + p // 256):
        sets = _select_predictors(S, rows, size)
        for columns, P in zip(sets, invert_correlation(S, sets), strict=True):
            if abs(P[0, 0]) > 1 / TEST.max_rounding_residual:
                yield columns[0], columns, P, 0


def _select_predictors(S: Array, columns: Array, size: int) -> Array:
    """Each column, with predictors chosen by orthogonal matching pursuit."""
    sets, scale = columns[:, None], S.diagonal() ** -0.5
    while sets.shape[1] < size:
        weights = invert_correlation(S, sets)[:, 0] * scale[sets]
        correlations = abs(np.einsum("ik,ikj->ij", weights, S[sets])) * scale
        np.put_along_axis(correlations, sets, -1, axis=1)
        sets = np.c_[sets, correlations.argmax(axis=1)]
    return sets


def invert_correlation(S: Array, sets: Array) -> Array:
    """The inverse of the correlation matrix of one set of columns, or of each."""
    i, j, scale = sets[..., :, None], sets[..., None, :], S.diagonal() ** -0.5
    return np.linalg.inv(S[i, j] * scale[i] * scale[j] + TEST.ridge * np.eye(sets.shape[-1]))


def _find_rounding_units(columns: Array) -> Array:
    """The unit to which each column is rounded, or zero."""
    gaps = np.diff(np.sort(columns, axis=0), axis=0)
    steps = np.where(gaps > 1e-9, gaps, np.inf).min(axis=0)
    whole = abs(gaps / steps - (gaps / steps).round()).max(axis=0) < 0.05
    return np.where(
        whole & (steps**2 < 12 * TEST.max_rounding_residual), steps, 0
    )  # wider ones are categories


def _create_error(graph: GraphVariable, members: Array, residual: float) -> NoOptimumError:
    labels = [graph.labels[k] for k in members]
    if len(labels) == graph.size and find_offset(graph.covariance, None):
        return NoOptimumError(
            f"No lam can be chosen: the {graph.size} columns have the same sum in every row, "
            "as after an average reference or centred log-ratios. This model cannot allow for "
            "that, and removing a column gives false edges. Fit the values from before that step, "
            "a Gaussian model such as glasso, or L1 with a given ",
            Keyword("lam"),
            ".",
        )
    names = f"{format_labels(labels[:-1], 10)} and {labels[-1]!r}"
    names = names if len(labels) <= 11 else format_labels(labels, 10)
    relation = "copies of one another" if len(labels) == 2 else "linearly dependent"
    example = "" if len(labels) == 2 else ", as when one is a total or a mean of the others"
    rounded = ", up to rounding" if residual > TEST.exact_residual else ""
    return NoOptimumError(
        f"No lam can be chosen: columns {names} are "
        f"{relation}{rounded}{example}. That relation would "
        "outweigh every edge. Remove one of them, or use L1 with a given ",
        Keyword("lam"),
        ".",
    )
