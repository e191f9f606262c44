"""The loss on held-out samples."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.frames import align_labels
from cvxgraph.data.labelled import get_row_labels
from cvxgraph.errors import InputError, Keyword
from cvxgraph.selection.criterion import Criterion, Score, ScoringData
from cvxgraph.selection.path_point import PathPoint

type Fold = tuple[Array, Array]  # the training rows, and the held-out rows


@dataclass(frozen=True)
class CrossValidation(Criterion):
    """The loss on held-out samples, averaged over folds.

    Parameters
    ----------
    folds : int or splitter
        A number of shuffled folds, or a scikit-learn splitter such as `TimeSeriesSplit()`.
    seed : int
        The seed of the shuffle.
    groups : array_like
        A label for each sample. Shuffled folds keep samples with the same label together.
    """

    folds: Any = 5
    seed: int = 0
    groups: Any = field(default=None, repr=False)
    name, resamples = "cross-validation", True

    def __post_init__(self) -> None:
        if not (isinstance(self.folds, Integral) or is_splitter(self.folds)):
            raise ValueError(f"folds must be a number or a splitter, not {self.folds!r}.")

    def align_groups(self, X: Any) -> Self:
        """Return a copy with labelled `groups` in the order of the rows of X, or of its tables."""
        if self.groups is None:
            return self
        listed = all(isinstance(value, list | tuple) for value in (X, self.groups))
        if listed and len(X) == len(self.groups):
            each = zip(self.groups, map(get_row_labels, X), strict=True)
            return replace(self, groups=[align_labels(*pair, "groups") for pair in each])
        return replace(self, groups=align_labels(self.groups, get_row_labels(X), "groups"))

    def compute_scores(self, points: Sequence[PathPoint], data: ScoringData) -> list[Score]:
        paths = data.fit_subsets(self.create_folds(data.data))
        losses = [[point.held_out_loss for point in path] for path in paths]
        return list(map(Score, np.mean(losses, axis=0)))

    def get_tie_tol(self, scores: Array) -> float:
        """A loss that is not a likelihood has the data's units, to some power."""
        finite = scores[np.isfinite(scores)]
        return self.tie_tol * max(np.ptp(finite), min(abs(finite.min()), 1)) if len(finite) else 0.0

    def create_folds(self, data: Any) -> list[Fold]:
        """Several tables are each split in their own order, unless `groups` ties them together."""
        strata = data.strata
        if self.groups is not None:
            splits = self._split(np.arange(len(strata)), self._get_group_labels(data), self.seed)
        else:
            rng = np.random.default_rng(self.seed)
            each = [self._split(np.flatnonzero(strata == k), None, rng) for k in np.unique(strata)]
            splits = [
                (np.hstack([train for train, _ in fold]), np.hstack([test for _, test in fold]))
                for fold in zip(*each, strict=False)
            ]
        if not splits or not all(len(rows) for split in splits for rows in split):
            raise ValueError("Every fold needs samples to fit, and samples to score.")
        return splits

    def _split(self, rows: Array, labels: Array | None, seed: Any) -> list[Fold]:
        if is_splitter(self.folds):
            # Every candidate must get the same folds, even from a splitter that shuffles.
            splitter = copy.deepcopy(self.folds)
            if getattr(splitter, "random_state", 0) is None:
                splitter.random_state = self.seed
            return [(rows[a], rows[b]) for a, b in splitter.split(rows[:, None], None, labels)]
        unit = np.arange(len(rows)) if labels is None else np.unique_inverse(labels).inverse_indices
        count, noun = unit.max() + 1, "samples" if labels is None else "groups"
        if not 2 <= self.folds <= count:
            raise ValueError(f"folds must be from 2 to the {count} {noun}, not {self.folds}.")
        parts = np.array_split(np.random.default_rng(seed).permutation(count), self.folds)
        return [(rows[~held], rows[held]) for held in (np.isin(unit, part) for part in parts)]

    def _get_group_labels(self, data: Any) -> Array:
        labels, count = np.hstack(list(self.groups)), len(data.strata)
        if getattr(data, "mode", None) is not None and count % len(labels) == 0:
            return np.repeat(labels, count // len(labels))  # a tensor's fibres, sample by sample
        if len(labels) != count:
            cause = f" needs a label for each of the {count} samples, but has {len(labels)}."
            raise InputError(Keyword("groups"), cause)
        return labels


def is_splitter(candidate: Any) -> bool:
    return hasattr(candidate, "split") and not isinstance(candidate, str | bytes | type)
