"""The statistics of one table or of several, which a model reads.

Each data class has the constructor `of`, which takes the data keywords. Cross-validation,
subsampling and the bootstrap use only its `strata` and `take`.
"""

import inspect
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cvxgraph._keywords import forward_keywords
from cvxgraph._typing import Array
from cvxgraph.data.frames import align_labels, convert_frame, is_xarray
from cvxgraph.data.incomplete import IncompleteData
from cvxgraph.data.labelled import LabelledTensor, align_variables
from cvxgraph.data.offsets import Offset, find_offset
from cvxgraph.data.ordinal import encode_categories, find_ordinal_columns
from cvxgraph.data.pairwise import Pairwise
from cvxgraph.data.tables import (
    center_samples,
    check_variances,
    compute_sha256,
    get_labels,
    validate_samples,
    validate_symmetric,
)
from cvxgraph.errors import InputError, Keyword
from cvxgraph.limits import check_variables
from cvxgraph.resources import require_flops
from cvxgraph.settings.data import SUBSAMPLE


@dataclass(frozen=True)
class Statistics:
    """A covariance with divisor n, with the samples and metadata that are available.

    Attributes
    ----------
    covariance : ndarray
        The p x p covariance.
    labels : list[Hashable]
        The variables' labels.
    n_samples : float | None
        The sample size, if known.
    samples : ndarray | None
        The samples, centred and scaled like the covariance.
    variances : ndarray | None
        The variances that standardising divided out.
    mode : int | None
        The mode that these statistics describe, for a tensor.
    pairwise : Pairwise | None
        Pairwise estimates in place of `samples`, for missing values or ordinal columns.
    sha256 : str | None
        The hash of the data as given.
    incomplete : IncompleteData | None
        The samples, under missing="em". If values are missing, `covariance` is an initial estimate.
    borrowed : ndarray | None
        The caller's array, if it is referenced without a copy. `sha256` detects its modification.
    standardize : bool | None
        The value of that keyword; None if it was not passed.
    full_variances : ndarray | None
        For a subset of the samples, the variances of all of them.
    offset : Offset | None
        If the samples sum to zero by design and the model should allow for it, how they do.
    """

    covariance: Array
    labels: list[Hashable]
    n_samples: float | None = None
    samples: Array | None = None
    variances: Array | None = None
    mode: int | None = None
    pairwise: Pairwise | None = None
    sha256: str | None = None
    incomplete: IncompleteData | None = None
    borrowed: Array | None = None
    standardize: bool | None = False
    full_variances: Array | None = None
    offset: Offset | None = None

    @classmethod
    def of(
        cls,
        X: Any = None,
        *,
        covariance: ArrayLike | None = None,
        n_samples: float | None = None,
        assume_centered: bool = False,
        standardize: bool | None = None,
        missing: str | None = None,
        ordinal: bool | str | Sequence[Hashable] = False,
    ) -> Self:
        """Compute the statistics of a table, or check a given covariance.

        Parameters
        ----------
        X : array_like of shape (n, p)
            Samples by variables. A frame's columns name the nodes.
        covariance : array_like of shape (p, p)
            A covariance matrix, in place of X.
        n_samples : float | None
            The number of samples behind `covariance`, which choosing `lam` requires.
        assume_centered : bool
            If True, the mean is not subtracted from the samples.
        standardize : bool | None
            If True, scale the variables to unit variance; the solution, `init`, `extra` and
            `constraints` are then in standardised units.
        missing : {"em", "pairwise"} or None
            Treat NaN as a missing value, by expectation-maximisation or by pairwise estimates.
        ordinal : bool, "auto" or list of labels
            The ordinal columns (True for all), for which the correlations of the latent Gaussian
            variables are estimated.

        Returns
        -------
        Statistics
            The covariance with divisor n, its labels, and the samples if X was given.
        """
        if (X is None) == (covariance is None):
            raise InputError(
                "Pass either the data or ", Keyword("covariance", None), ", not both or neither."
            )
        X, covariance = convert_frame(X), convert_frame(covariance)
        _check_variable_count(covariance if X is None else X)
        ordinal = bool(ordinal) if ordinal is None or isinstance(ordinal, np.bool_) else ordinal
        if missing not in (None, "em", "pairwise"):
            raise InputError(Keyword("missing"), f' must be "em" or "pairwise", not {missing!r}.')
        if X is None and (missing or ordinal is not False):
            name = Keyword("missing" if missing else "ordinal")
            raise InputError(name, " describes samples, but only a covariance was given.")
        if X is None:
            data = cls._from_covariance(covariance, n_samples)
        else:
            X = LabelledTensor.of(X) if is_xarray(X) else X
            data = cls._from_samples(X, assume_centered, missing, ordinal)
            if n_samples is not None and n_samples != (count := np.shape(X)[0]):
                raise InputError(
                    Keyword("n_samples"), f" is {n_samples}, but there are {count} rows."
                )
        variances = data.covariance.diagonal()
        if X is None and not standardize:  # a penalty on the diagonal may offset a variance <= 0
            variances = abs(variances) + (variances == 0)
        check_variances(variances, data.labels, "column")
        has_ordinal = bool(data.pairwise and data.pairwise.ordinal.any())
        # The latent variables of ordinal columns have no units.
        data = replace(data, standardize=has_ordinal or standardize)
        if data.standardize:
            return data._standardize()
        if X is None:
            S = data.covariance
            S = S.T if S.flags.f_contiguous else S  # the same values, hashed without copying
            return replace(data, borrowed=S, sha256=compute_sha256(S))
        return data

    @classmethod
    def _from_covariance(cls, covariance: Any, n_samples: float | None) -> Self:
        if n_samples is not None and not 1 <= n_samples < np.inf:
            raise InputError(Keyword("n_samples"), f" must be at least 1, not {n_samples}.")
        shape: Any = getattr(covariance, "shape", ())
        if len(shape) == 2 and shape[0] != shape[1]:
            raise InputError(
                f"A covariance is square, and this has shape {shape[0]} x {shape[1]}, which looks "
                "like data: samples by variables. Pass it without ",
                Keyword("covariance", None),
                ".",
            )
        S = validate_symmetric(covariance, "The covariance")
        return cls(S, get_labels(covariance, len(S)), n_samples)

    @classmethod
    def _from_samples(
        cls, X: Any, assume_centered: bool, missing: str | None, ordinal: Any
    ) -> Self:
        table = X if ordinal is False else encode_categories(X, ordinal)
        values = validate_samples(table, bool(missing))
        if values.ndim != 2:
            raise ValueError(
                f"The data must be samples by variables, not of shape {values.shape}. "
                "For tensors, use tlasso; for a list of tables, a model with reads = cg.Groups."
            )
        _check_variable_count(values)
        labels = X.labels[0] if isinstance(X, LabelledTensor) else get_labels(X, values.shape[1])
        is_ordinal = find_ordinal_columns(values, labels, ordinal)
        if missing == "em" and is_ordinal.any():
            raise InputError("Ordinal columns need ", Keyword("missing", "pairwise"), ".")
        incomplete = IncompleteData.of(values, assume_centered) if missing == "em" else None
        source: dict[str, Any] = {"sha256": compute_sha256(values), "incomplete": incomplete}
        source["borrowed"] = values if incomplete or assume_centered else None
        if not is_ordinal.any() and not (missing and np.isnan(values).any()):
            samples = center_samples(values, assume_centered)
            return cls(_compute_second_moments(samples), labels, len(samples), samples, **source)
        if incomplete:
            return cls(incomplete.covariance, labels, len(values), **source)
        table, variances = Pairwise.of(values, labels, is_ordinal, assume_centered)
        S = table.compute_positive_definite() * np.sqrt(np.outer(variances, variances))
        return cls(
            S,
            labels,
            table.compute_effective_sample_size(),
            pairwise=table,
            sha256=source["sha256"],
        )

    def _standardize(self) -> Self:
        variances = self.covariance.diagonal().copy()
        deviations = np.sqrt(variances)
        scaled = None if self.samples is None else self.samples / deviations
        R = self.covariance / np.outer(deviations, deviations)
        incomplete = self.incomplete and replace(self.incomplete, deviations=deviations)
        borrowed = self.borrowed if incomplete else None
        return replace(
            self,
            covariance=R,
            samples=scaled,
            variances=variances,
            incomplete=incomplete,
            borrowed=borrowed,
        )

    def allow_offsets(self, is_allowed: bool) -> Self:
        """Return these statistics with any `offset` that they have, or else with none."""
        is_allowed &= not (self.pairwise or self.incomplete)
        offset = find_offset(self.covariance, self.variances) if is_allowed else None
        return replace(self, offset=offset)

    @property
    def rows(self) -> Array:
        """The samples. Raises `InputError` unless they are available, complete and continuous."""
        if self.samples is None and (self.pairwise or self.incomplete):
            name = Keyword(
                "ordinal" if self.pairwise and self.pairwise.ordinal.any() else "missing"
            )
            raise InputError(
                "The model or criterion needs complete, continuous samples, so it cannot take ",
                name,
                ".",
            )
        if self.samples is None:
            raise InputError(
                "The model or criterion needs the samples themselves, but only a covariance "
                "was given. Pass the data instead of ",
                Keyword("covariance", None),
                ".",
            )
        return self.samples

    @property
    def strata(self) -> Array:
        """The group index of each sample. Resampling preserves the groups' proportions."""
        table = self.pairwise or self.incomplete
        return np.zeros(len(table.values if table else self.rows), int)

    @property
    def has_samples(self) -> bool:
        return any(source is not None for source in (self.samples, self.pairwise, self.incomplete))

    @property
    def original_variances(self) -> list[Array] | None:
        """The variances that standardising removed, for each graph."""
        return None if self.variances is None else [self.variances]

    def take(self, index: Array, training: bool = True) -> Self:
        """Return the statistics of the samples `index`, with the full data's centre and scale."""
        variances = self.covariance.diagonal()
        if self.pairwise is not None:
            table = self.pairwise.take(index)
            # The loss is linear in a held-out covariance, so regularising that only adds bias.
            R = table.compute_positive_definite() if training else table.correlation
            S = R * np.sqrt(np.outer(variances, variances))
            return replace(
                self,
                covariance=S,
                n_samples=table.compute_effective_sample_size(),
                pairwise=table,
                sha256=None,
                full_variances=variances,
            )
        min_variances = SUBSAMPLE.min_variance_ratio * variances
        incomplete = self.incomplete and self.incomplete.take(index)
        part = replace(self, n_samples=len(index), sha256=None, full_variances=variances)
        if incomplete and self.samples is None:
            incomplete = incomplete.mask_constant_columns(
                min_variances if training else -np.inf, variances
            )
            return replace(part, covariance=incomplete.covariance, incomplete=incomplete)
        samples = self.rows[index]
        S = _compute_second_moments(samples)
        if training:
            # Decorrelate nearly constant variables. Otherwise their large held-out loss
            # would dominate the selection.
            constant = np.flatnonzero(S.diagonal() < min_variances)
            S[constant] = S[:, constant] = 0
            S[constant, constant] = variances[constant]
        return replace(part, covariance=S, samples=samples, incomplete=incomplete)


@dataclass(frozen=True)
class Groups:
    """The statistics of several tables with the same columns: `for group in data`.

    Attributes
    ----------
    groups : tuple[Statistics, ...]
        The statistics of each table.
    """

    groups: tuple[Statistics, ...]

    @classmethod
    @forward_keywords(Statistics.of, exclude=["X", "covariance"])
    def of(
        cls,
        Xs: Sequence[Any] | None = None,
        *,
        covariances: Sequence[Any] = (),
        n_samples: Any = None,
        **keywords: Any,
    ) -> Self:
        """Compute the statistics of two or more tables, or check their covariances.

        Parameters
        ----------
        Xs : list of array_like
            One table for each group, all with the same columns.
        covariances : list of array_like
            One covariance matrix for each group, in place of the tables.
        n_samples : float or list of float
            The number of samples behind `covariances`: one number, or one for each group.

        Returns
        -------
        Groups
            The statistics of each group.
        """
        if len(getattr(Xs, "shape", ())) == 2:
            raise ValueError("This model reads groups: pass a list with a table for each.")
        sources = [{"X": X} for X in (() if Xs is None else Xs)]
        sources += [{"covariance": S} for S in covariances]
        counts = list(n_samples) if np.ndim(n_samples) else [n_samples] * len(sources)
        if len(counts) != len(sources):
            raise InputError(Keyword("n_samples"), f" needs one number, or {len(sources)}.")
        groups: list[Statistics] = []
        for source, n in zip(sources, counts, strict=True):
            if groups and "X" in source:
                source["X"] = align_variables(source["X"], [groups[0].labels])
            elif groups:
                S = source["covariance"]
                source["covariance"] = align_labels(S, groups[0].labels, "A covariance")
            groups.append(Statistics.of(**source, n_samples=n, **keywords))
        if len(groups) < 2 or any(group.labels != groups[0].labels for group in groups):
            raise ValueError("Give two or more tables, or covariances, with the same columns.")
        return cls(tuple(groups))

    def __iter__(self) -> Iterator[Statistics]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, k: int) -> Statistics:
        return self.groups[k]

    @property
    def labels(self) -> list[Hashable]:
        return self[0].labels

    @property
    def mode(self) -> int | None:
        """The mode that these are the statistics of, for groups of tensors."""
        return self[0].mode

    @property
    def n_samples(self) -> float | None:
        """The sample size of the smallest group."""
        return min(group.n_samples or 0 for group in self) or None

    @property
    def strata(self) -> Array:
        return np.repeat(np.arange(len(self)), [len(group.strata) for group in self])

    @property
    def original_variances(self) -> list[Array] | None:
        return [group.variances for group in self if group.variances is not None] or None

    def allow_offsets(self, is_allowed: bool) -> Self:
        """As `Statistics.allow_offsets`, for each group."""
        return replace(self, groups=tuple(group.allow_offsets(is_allowed) for group in self))

    def take(self, index: Array, training: bool = True) -> Self:
        """As `Statistics.take`. `index` refers to the concatenated samples of all groups."""
        strata = self.strata
        group_indices = [
            index[strata[index] == k] - strata.searchsorted(k) for k in range(len(self))
        ]
        if not all(map(len, group_indices)):
            raise ValueError(
                "A group has too few samples for this resampling: one resample omits it."
            )
        parts = (
            group.take(rows, training) for group, rows in zip(self, group_indices, strict=True)
        )
        return replace(self, groups=tuple(parts))


statistics = Statistics.of


@forward_keywords(Statistics.of, variadic=True)
def prepare(X: Any = None, **keywords: Any) -> tuple[Statistics, dict[str, Any]]:
    """Compute `statistics` from the data keywords, and return the other keywords for `learn`.

    Parameters
    ----------
    **keywords : Any
        Any other keywords, which are returned unchanged.

    Returns
    -------
    tuple[Statistics, dict]
        The statistics, and the remaining keywords.
    """
    names = keywords.keys() & inspect.signature(statistics).parameters.keys()
    return statistics(X, **{name: keywords.pop(name) for name in names}), keywords


def _compute_second_moments(samples: Array) -> Array:
    variable_count = samples.shape[1]
    require_flops("Computing the covariance", samples.size * variable_count, 8 * variable_count**2)
    with np.errstate(over="ignore", invalid="ignore"):
        S = samples.T @ samples
    S /= len(samples)
    return S


def _check_variable_count(table: Any) -> None:
    shape: Any = getattr(table, "shape", ())
    if len(shape) == 2:
        check_variables(shape[1])
