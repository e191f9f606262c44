"""Pairwise-complete correlations, for tables with missing values or ordinal columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.frames import Labels, format_labels
from cvxgraph.data.polychoric import Margin, compute_polychoric
from cvxgraph.data.tables import check_variances
from cvxgraph.errors import InputError
from cvxgraph.settings.data import MAX_DETERMINANT, PAIRWISE, POLYCHORIC


@dataclass(frozen=True, eq=False)
class Pairwise:
    """Samples with NaN for each missing value. An ordinal column's values encode its levels."""

    values: Array
    ordinal: Array  # boolean mask of the ordinal columns
    assume_centered: bool = False

    @classmethod
    def of(
        cls, values: Array, labels: Labels, ordinal: Array, assume_centered: bool
    ) -> tuple[Self, Array]:
        """Return the standardised table and its variances, which are 1 for ordinal columns."""
        counts, min_count = (~np.isnan(values)).sum(axis=0), PAIRWISE.min_pair_count
        if names := [labels[j] for j in np.flatnonzero(counts < min_count).tolist()]:
            raise InputError(
                f"Fewer than {min_count} values in column {format_labels(names)}. Remove it."
            )
        shifted = values - np.nanmin(values, axis=0)  # a constant column becomes exactly zero
        shifted -= np.nanmean(shifted, axis=0)
        values = np.where(ordinal | (not assume_centered), shifted, values)
        with np.errstate(over="ignore", invalid="ignore"):
            variances = np.nanmean(values**2, axis=0)
        check_variances(variances, labels, "column")
        table = cls(values / np.sqrt(variances), ordinal, assume_centered)
        return table, np.where(ordinal, 1, variances)

    def take(self, index: Array) -> Self:
        return replace(self, values=self.values[index])

    @cached_property
    def pair_counts(self) -> Array:
        """For each pair of variables, the number of samples that observe both."""
        observed = (~np.isnan(self.values)).astype(float)
        return observed.T @ observed

    @cached_property
    def margins(self) -> list[Margin]:
        return list(map(Margin.of, self.values.T[self.ordinal]))

    @cached_property
    def validities(self) -> Array:
        """Each column's correlation with its latent Gaussian variable; 1 if it is continuous."""
        validities = np.ones(len(self.ordinal))
        validities[self.ordinal] = [margin.validity for margin in self.margins]
        return validities

    @cached_property
    def correlation(self) -> Array:
        """The pairwise estimates, which may form an indefinite matrix.

        They are Pearson, polyserial (Olsson, Drasgow and Dorans, 1982) or polychoric correlations,
        for pairs with no, one or two ordinal columns.
        """
        R = _divide_or_zero(self._compute_pearson(), np.outer(self.validities, self.validities))
        if self.margins:
            R = np.clip(R, -POLYCHORIC.max_correlation, POLYCHORIC.max_correlation)
            R[np.ix_(self.ordinal, self.ordinal)] = compute_polychoric(self.margins)
        R[self.pair_counts < min(PAIRWISE.min_pair_count, len(self.values))] = 0
        np.fill_diagonal(R, 1)
        return R

    @cached_property
    def effective_counts(self) -> Array:
        """For each pair, the number of complete Gaussian samples with equal information."""
        return np.maximum(self.pair_counts * np.outer(self.validities, self.validities) ** 2, 1)

    @cached_property
    def relative_errors(self) -> Array:
        """Each standard error at zero correlation, divided by the threshold for regularising."""
        pairs = self.effective_counts[np.triu(self.pair_counts >= PAIRWISE.min_pair_count, 1)]
        median = np.median(pairs) if len(pairs) else 1
        return np.sqrt(median / self.effective_counts) / PAIRWISE.max_standard_error_ratio

    @cached_property
    def excess_variances(self) -> Array:
        """The variance of each regularised correlation, minus that for complete Gaussian data."""
        efficiency = np.outer(self.validities, self.validities) ** 2
        squares = self.regularized_correlation**2
        counts = self.effective_counts * np.maximum(self.relative_errors, 1) ** 2
        excess = (1 - squares) * (
            (1 - squares * efficiency) / counts - (1 - squares) / len(self.values)
        )
        excess[(self.pair_counts == len(self.values)) & (efficiency == 1)] = 0  # no rounding error
        return np.maximum(excess, 0) * (1 - np.eye(len(efficiency)))

    @cached_property
    def regularized_correlation(self) -> Array:
        """The correlations, with the imprecise ones shrunk to the maximum-determinant completion.

        A criterion uses one sample size for all pairs, so it would select their noise as edges.
        """
        max_radius = PAIRWISE.max_adjustment / np.sqrt(self.effective_counts)
        radius = max_radius * np.maximum(1 - 1 / self.relative_errors, 0)
        radius[self.pair_counts < PAIRWISE.min_pair_count] = 2  # unconstrained
        np.fill_diagonal(radius, 0)
        return _maximize_determinant(self.correlation, radius) if radius.any() else self.correlation

    def compute_positive_definite(self, floor: float | None = None) -> Array:
        """Return the regularised correlations, with eigenvalues clipped from below.

        The bound is `floor` times the norm of the excess noise. With a negative eigenvalue the
        likelihood is unbounded, and the estimate has false edges.
        """
        floor = PAIRWISE.eigenvalue_floor if floor is None else floor
        eigenvalues, vectors = self._eigendecomposition
        min_eigenvalue = floor * np.sqrt(self.excess_variances.sum(axis=1).mean())
        shifts = np.maximum(min_eigenvalue - eigenvalues, 0)
        R = self.regularized_correlation + (vectors * shifts) @ vectors.T
        deviations = np.sqrt(R.diagonal())
        return (R + R.T) / (2 * np.outer(deviations, deviations))

    def compute_effective_sample_size(self) -> float:
        """Return the number of complete Gaussian samples with as precise partial correlations.

        The pair counts overestimate it. An error E in the correlations gives the error T E T in
        their inverse T, and its terms largely cancel only for complete samples.
        """
        n, p = self.values.shape
        if not self.excess_variances.any():
            return n
        R = self.compute_positive_definite(PAIRWISE.sample_size_eigenvalue_floor)
        T = np.linalg.pinv(R, hermitian=True)
        gain = T**2 / T.diagonal()[:, None]
        propagated = gain @ self.excess_variances @ gain.T  # if the entries of E were independent
        direct_total = self.excess_variances.sum()
        propagated_total = propagated.sum() - propagated.trace()
        exponent = PAIRWISE.propagated_variance_exponent  # corrects for their dependence
        excess = direct_total ** (1 - exponent) * propagated_total**exponent / (p * (p - 1))
        return max(1 / (1 / n + excess), min(PAIRWISE.min_pair_count, n))

    @property
    def note(self) -> str:
        ordinal = f", {self.ordinal.sum()} columns as ordinal" * bool(self.ordinal.any())
        size = self.compute_effective_sample_size()
        return (
            f"Correlations were estimated pair by pair{ordinal}. For partial correlations, the "
            f"{len(self.values)} rows count as {size:.0f} complete Gaussian ones."
        )

    @cached_property
    def _eigendecomposition(self) -> tuple[Array, Array]:
        return np.linalg.eigh(self.regularized_correlation)

    def _compute_pearson(self) -> Array:
        """Use the means and variances of each pair's own samples, so that |r| <= 1."""
        observed, x = (~np.isnan(self.values)).astype(float), np.nan_to_num(self.values)
        sums = x.T @ observed * (not self.assume_centered)
        means = _divide_or_zero(sums, self.pair_counts)
        raw_squares = (x**2).T @ observed
        squares = raw_squares - sums * means
        squares = np.where(squares > 1e-12 * raw_squares, squares, 0)  # below is rounding error
        R = _divide_or_zero(x.T @ x - sums * means.T, np.sqrt(squares * squares.T))
        return np.clip((R + R.T) / 2, -1, 1)


def _maximize_determinant(R: Array, radius: Array) -> Array:
    """Approximately maximise the determinant within `radius` of R, entry by entry, by ADMM.

    The inverse is zero where the bound is inactive, so those pairs have no edge (Dempster, 1972).
    """
    projected, dual = R, np.zeros_like(R)
    for _ in range(MAX_DETERMINANT.max_iterations):
        eigenvalues, vectors = np.linalg.eigh(projected - dual)
        root = np.sqrt(eigenvalues**2 + 4 * MAX_DETERMINANT.step_size)
        definite = (vectors * (eigenvalues + root) / 2) @ vectors.T  # prox of -log det
        projected, previous = np.clip(definite + dual, R - radius, R + radius), projected
        dual += definite - projected
        residual = max(abs(projected - previous).max(), abs(projected - definite).max())
        if residual < MAX_DETERMINANT.tolerance:
            break
    return (projected + projected.T) / 2


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
