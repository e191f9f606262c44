"""Samples with missing values, for expectation-maximisation (EM)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.tables import check_can_center, get_parts
from cvxgraph.limits import check_missing_counts


@dataclass(frozen=True)
class IncompleteData:
    """Samples with NaN for each missing value. Models see (raw - centre) / deviations.

    A cell is one variable of a table, or one entry of a tensor sample.
    """

    raw: Array
    centre: Array
    deviations: Any = 1.0
    estimates_mean: bool = True  # whether the mean is estimated, or known to be zero
    unobserved_variances: Any = 0.0  # the variance assigned to a column with no observed values

    @classmethod
    def of(cls, raw: Array, assume_centered: bool) -> Self:
        observed = ~np.isnan(raw)
        check_missing_counts((~observed).reshape(len(raw), -1).sum(axis=1))
        if assume_centered:
            return cls(raw, np.zeros(raw.shape[1:]), estimates_mean=False)
        check_can_center(raw)
        minimum = np.nan_to_num(np.fmin.reduce(raw))  # a constant cell becomes exactly zero
        return cls(raw, minimum + np.nansum(raw - minimum, axis=0) / observed.sum(axis=0).clip(1))

    @cached_property
    def missing_mask(self) -> Array:
        """The boolean mask of the missing values."""
        return np.isnan(self.raw)

    @cached_property
    def observed_counts(self) -> Array:
        """The number of samples in which each cell is observed."""
        return len(self.raw) - self.missing_mask.sum(axis=0)

    @cached_property
    def values(self) -> Array:
        """The centred and scaled samples, with missing values set to zero."""
        return np.where(self.missing_mask, 0, (self.raw - self.centre) / self.deviations)

    @property
    def variance_corrected_values(self) -> Array:
        """`values`, rescaled so that each cell's mean square is that of its observed values."""
        return self.values * np.sqrt(len(self.raw) / self.observed_counts.clip(1))

    @cached_property
    def covariance(self) -> Array:
        """EM's initial covariance for a table: its expectation if the columns are independent."""
        with np.errstate(over="ignore", invalid="ignore"):
            S = self.values.T @ self.values
            variances = S.diagonal() / self.observed_counts.clip(1)
        S /= len(self.raw)
        np.fill_diagonal(
            S, np.where(self.observed_counts > 0, variances, self.unobserved_variances)
        )
        return S

    def compute_observed_fractions(self, mode: int = 0) -> Array:
        """For each pair of nodes of `mode`, return the fraction of fibres that observe both.

        Other nodes carry information on a pair that is rarely observed together. So the result is
        at least the fraction expected if the two nodes were missing independently.
        """
        observed = (
            np.moveaxis(~self.missing_mask, mode + 1, 0).reshape(self.raw.shape[mode + 1], -1) * 1.0
        )
        joint = observed @ observed.T / observed.shape[1]
        marginal = joint.diagonal().clip(1 / observed.shape[1])
        return np.maximum(joint, np.outer(marginal, marginal))

    def take(self, index: Array) -> Self:
        return replace(self, raw=self.raw[index])

    def mask_constant_columns(self, min_variances: Any, variances: Array) -> Self:
        """Mark each column whose variance is below `min_variances` as entirely missing.

        Such a column is then uncorrelated with the others, and keeps its entry of `variances`.
        """
        means = self.values.sum(axis=0) / self.observed_counts.clip(1) * self.estimates_mean
        constant = self.covariance.diagonal() - means**2 < min_variances
        return replace(
            self, raw=np.where(constant, np.nan, self.raw), unobserved_variances=variances
        )


def get_incomplete_data(data: Any) -> list[IncompleteData]:
    """Return the `IncompleteData` of each part of `data` that was read with missing="em"."""
    parts = get_parts(data)
    return [part.incomplete for part in parts if getattr(part, "incomplete", None) is not None]
