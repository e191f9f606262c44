"""Validate, centre and standardise tensor samples."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cvxgraph._keywords import describe_parameters
from cvxgraph._typing import Array
from cvxgraph.data.frames import Labels, convert_frame
from cvxgraph.data.incomplete import IncompleteData
from cvxgraph.data.labelled import LabelledTensor
from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tables import center_samples, check_variances, compute_sha256, validate_samples
from cvxgraph.errors import InputError, Keyword
from cvxgraph.limits import check_variables
from cvxgraph.settings.data import SLICE_SCALING


@dataclass(frozen=True)
class Tensors:
    """Checked samples, with a list of labels and of slice variances for each mode.

    Attributes
    ----------
    samples : ndarray
        The samples, centred, and standardised if that was requested.
    labels : list[list[Hashable]]
        The labels of each mode.
    variances : list[ndarray]
        The variances of the slices of `samples`, for each mode.
    n_samples : int
        The number of independent samples: one fewer after centring.
    original_variances : list[ndarray] | None
        The variances that standardising divided out.
    sha256 : str | None
        The hash of X as given.
    incomplete : IncompleteData | None
        The samples, under missing="em". `samples` then has zero for each missing value.
    borrowed : ndarray | None
        The caller's array, if it is referenced without a copy.
    standardize : bool | None
        The value of that keyword; None if it was not passed.
    may_have_offsets : bool
        Whether the model should allow for a mode whose fibres sum to zero by design.
    """

    samples: Array
    labels: list[list[Hashable]]
    variances: list[Array]
    n_samples: int
    original_variances: list[Array] | None = None
    sha256: str | None = None
    incomplete: IncompleteData | None = None
    borrowed: Array | None = None
    standardize: bool | None = False
    may_have_offsets: bool = False

    @classmethod
    @describe_parameters(Statistics.of)
    def of(
        cls,
        X: Any,
        *,
        labels: Sequence[Labels | None] | None = None,
        assume_centered: bool = False,
        standardize: bool | None = None,
        missing: str | None = None,
    ) -> Self:
        """Check tensor samples, and centre them.

        Parameters
        ----------
        X : array_like of shape (n, m_1, ..., m_K)
            The samples. A `LabelledTensor`, an xarray array and a frame (one mode) keep their own
            labels.
        labels : list
            For each mode, a list of labels, or None for the data's own.
        standardize : bool | None
            If True, rescale whole slices until every slice of every mode has mean square 1.
        missing : {"em"} or None
            Treat NaN as a missing value, by expectation-maximisation.

        Returns
        -------
        Tensors
            The checked samples.
        """
        X = convert_frame(X)
        tensor = LabelledTensor.of(X)
        if missing not in (None, "em"):
            raise InputError(Keyword("missing"), f' must be "em" for a tensor, not {missing!r}.')
        source = X if hasattr(X, "columns") else tensor.values  # so that errors name its columns
        incomplete = (
            IncompleteData.of(validate_samples(tensor.values, True), assume_centered)
            if missing
            else None
        )
        samples = incomplete.values if incomplete else center_samples(source, assume_centered)
        sizes, n = samples.shape[1:], len(samples) - (not assume_centered)
        check_variables(max(sizes))
        names = [
            list(default if new is None else new)
            for new, default in zip(
                expand_per_mode(labels, "labels", len(sizes)), tensor.labels, strict=True
            )
        ]
        if any(not len(n) == len(set(n)) == size for n, size in zip(names, sizes, strict=True)):
            raise ValueError(f"labels must hold one list of distinct names for each mode: {sizes}.")
        variances = compute_slice_variances(
            incomplete.variance_corrected_values if incomplete else samples, names
        )
        digest = compute_sha256(tensor.values)
        borrowed = tensor.values if incomplete or (assume_centered and not standardize) else None
        data = cls(samples, names, variances, n, None, digest, incomplete, borrowed, standardize)
        return data._standardize() if standardize else data

    def _standardize(self) -> Self:
        sizes, variances = self.samples.shape[1:], self.variances
        incomplete = self.incomplete and replace(
            self.incomplete, deviations=1 / divide_by_deviations(np.ones(sizes), variances)
        )
        return replace(
            self,
            samples=divide_by_deviations(self.samples, variances),
            variances=list(map(np.ones, sizes)),
            original_variances=variances,
            incomplete=incomplete,
            standardize=True,
        )

    def allow_offsets(self, is_allowed: bool) -> Self:
        """Return these samples, marked by whether each mode's statistics get an `offset`."""
        return replace(self, may_have_offsets=is_allowed and not self.incomplete)

    @property
    def strata(self) -> Array:
        return np.zeros(len(self.samples), int)

    def take(self, index: Array, training: bool = True) -> Self:
        """Return the samples `index`, with the full data's centre and scale."""
        incomplete = self.incomplete and self.incomplete.take(index)
        return replace(
            self,
            samples=self.samples[index],
            n_samples=len(index),
            incomplete=incomplete,
            sha256=None,
        )


def expand_per_mode(values: Any, name: str, order: int, default: Any = None) -> list[Any]:
    """Return the keyword `name` as a list with one entry for each mode."""
    if values is None:
        return [default] * order
    if len(values) != order or getattr(values, "ndim", 1) == 2:
        raise ValueError(f"{name} must be a list with one entry for each of {order} modes.")
    return list(values)


def compute_slice_variances(X: Array, labels: Sequence[Labels]) -> list[Array]:
    """Return each mode's slice variances, by Sinkhorn scaling of the mean squares.

    Every slice of the rescaled tensor has mean square 1. Unlike entrywise scaling, this preserves
    the Kronecker structure.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.einsum("i...,i...->...", X, X) / len(X)
    variances = [np.ones(size) for size in squares.shape]
    for _ in range(SLICE_SCALING.max_iterations):
        change = 0.0
        for k, variance in enumerate(variances):
            means = squares.mean(
                axis=tuple(j for j in range(squares.ndim) if j != k), keepdims=True
            )
            check_variances(
                means.ravel(), labels[k], f"mode {k}, slice" if squares.ndim > 1 else "column"
            )
            squares /= means
            variance *= means.ravel()
            change = max(change, abs(means - 1).max())
        if change < SLICE_SCALING.tolerance:
            break
    return variances


def divide_by_deviations(X: Array, variances: Sequence[Array]) -> Array:
    """Divide X by the outer product of each mode's standard deviations."""
    deviations = np.ones(())
    for variance in variances:
        deviations = np.multiply.outer(deviations, np.sqrt(variance))
    return X / deviations
