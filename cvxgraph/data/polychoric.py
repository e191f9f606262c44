"""Polychoric correlations: those of the latent Gaussian variables of ordinal columns.

An ordinal variable is a standard Gaussian, discretised at thresholds that its marginal distribution
determines. Given those, a pair's correlation maximises the likelihood of its contingency table
(Olsson, 1979).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

from cvxgraph._typing import Array
from cvxgraph.settings.data import POLYCHORIC


class Margin(NamedTuple):
    """The marginal distribution of one ordinal column."""

    indicators: Array  # samples by levels; a missing value has a row of zeros
    thresholds: Array  # one more than the levels
    validity: float  # the correlation of the column with its latent Gaussian variable

    @classmethod
    def of(cls, column: Array) -> Margin:
        levels = np.unique(column[~np.isnan(column)])
        bound = POLYCHORIC.outer_threshold
        if len(levels) < 2:  # possible in a subsample
            return cls(np.ones((len(column), 1), bool), np.array([-bound, bound]), 0.0)
        indicators = column[:, None] == levels
        cumulative = np.cumsum(indicators.sum(axis=0))[:-1] / indicators.sum()
        thresholds = ndtri(cumulative)
        # The covariance of a step with the Gaussian is its height times the density there.
        covariance = np.diff(levels) @ np.exp(-(thresholds**2) / 2) / np.sqrt(2 * np.pi)
        thresholds[thresholds == 0] = 1e-12  # Owen's formula divides by them
        return cls(indicators, np.r_[-bound, thresholds, bound], covariance / np.nanstd(column))


def compute_polychoric(margins: list[Margin]) -> Array:
    """Return the correlation matrix, each entry from the samples that observe both variables."""
    R = np.eye(len(margins))
    sizes = np.array([margin.indicators.shape[1] for margin in margins])
    indicators = np.hstack([margin.indicators for margin in margins], dtype=np.float32)
    counts, starts = indicators.T @ indicators, np.cumsum(sizes) - sizes
    thresholds, threshold_starts = (
        np.hstack([m.thresholds for m in margins]),
        starts + np.arange(len(sizes)),
    )
    rows, cols = np.triu_indices(len(R), 1)
    for a, b in np.unique(np.c_[sizes[rows], sizes[cols]], axis=0):  # group the tables by shape
        pairs = np.flatnonzero((sizes[rows] == a) & (sizes[cols] == b) & (min(a, b) > 1))
        batch_count = 1 + len(pairs) * a * b // POLYCHORIC.batch_cell_count
        for batch in np.array_split(pairs, batch_count):
            i, j = rows[batch, None, None], cols[batch, None, None]
            row_offsets, column_offsets = np.arange(a + 1)[:, None], np.arange(b + 1)
            tables = counts[starts[i] + row_offsets[:-1], starts[j] + column_offsets[:-1]].astype(
                float
            )
            h, k = (
                thresholds[threshold_starts[i] + row_offsets],
                thresholds[threshold_starts[j] + column_offsets],
            )
            R[rows[batch], cols[batch]] = _maximize_likelihood(
                _apply_continuity_correction(tables), h, k
            )
    return R + np.triu(R, 1).T


def _apply_continuity_correction(tables: Array) -> Array:
    """Move counts into the empty cells of each perfectly monotone table, keeping its margins.

    Such a table, for example a 2 x 2 one with an empty cell, would give a correlation of 1 or -1.
    """
    n = np.maximum(tables.sum(axis=(1, 2), keepdims=True), 2)
    expected = tables.sum(axis=2, keepdims=True) * tables.sum(axis=1, keepdims=True) / n
    is_monotone = np.zeros(len(tables), bool)
    for table in tables, tables[:, ::-1]:
        cumulative = table.cumsum(axis=1).cumsum(axis=2)[:, :-1, :-1]
        is_monotone |= ~(cumulative * table[:, 1:, 1:]).any(axis=(1, 2))
    # An empty cell with a small expected count carries little information.
    expected_in_empty = np.where(tables == 0, expected, 0).sum(axis=(1, 2), keepdims=True)
    weight = POLYCHORIC.continuity_correction / np.maximum(expected_in_empty, 1)
    return tables + is_monotone[:, None, None] * weight * (expected - tables)


def _maximize_likelihood(tables: Array, h: Array, k: Array) -> Array:
    """Run Fisher scoring on all tables at once, with bisection if a step leaves its bracket."""
    r, previous_step = np.zeros(len(tables)), np.full(len(tables), np.inf)
    low, high = r - POLYCHORIC.max_correlation, r + POLYCHORIC.max_correlation
    active = np.flatnonzero(tables.any(axis=(1, 2)))
    while len(active):
        cdf, density = _compute_bivariate_normal(h[active], k[active], r[active, None, None])
        probability, derivative = (
            np.maximum(_compute_cell_differences(cdf), 1e-14),
            _compute_cell_differences(density),
        )
        score = (tables[active] * derivative / probability).sum(axis=(1, 2))
        information = tables[active].sum(axis=(1, 2)) * (derivative**2 / probability).sum(
            axis=(1, 2)
        )
        low[active] = np.where(score >= 0, r[active], low[active])
        high[active] = np.where(score <= 0, r[active], high[active])
        step = score / np.maximum(information, 1e-300)
        in_bracket = (low[active] <= r[active] + step) & (r[active] + step <= high[active])
        accepted = in_bracket & (abs(step) < POLYCHORIC.max_step_ratio * previous_step[active])
        step = np.where(accepted, step, (low[active] + high[active]) / 2 - r[active])
        r[active] += step
        previous_step[active] = abs(step)
        active = active[abs(step) > POLYCHORIC.tolerance]
    return r


def _compute_bivariate_normal(h: Array, k: Array, r: Array) -> tuple[Array, Array]:
    """Return P(x < h, y < k) by Owen's (1956) formula, and its derivative in r: the density."""
    root = np.sqrt(1 - r**2)
    cdf = ndtr(np.minimum(h, k))  # exact on the border, where a threshold is infinite
    x, y = h[:, 1:-1], k[:, :, 1:-1]
    tails = owens_t(x, (y - r * x) / (x * root)) + owens_t(y, (x - r * y) / (y * root))
    cdf[:, 1:-1, 1:-1] = (ndtr(x) + ndtr(y) - (x * y < 0)) / 2 - tails
    density = np.zeros_like(cdf)
    exponent = (2 * r * x * y - x**2 - y**2) / (2 * root**2)
    density[:, 1:-1, 1:-1] = np.exp(exponent) / (2 * np.pi * root)
    return cdf, density


def _compute_cell_differences(corners: Array) -> Array:
    return np.diff(np.diff(corners, axis=1), axis=2)
