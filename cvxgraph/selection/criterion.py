"""The interface of a selection criterion."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.selection.path_point import PathPoint

type Split = tuple[Array | None, Array | None]  # training rows (None for all), and held-out rows
type SubsetFitter = Callable[[Sequence[Split]], list[list[PathPoint]]]


class Score(NamedTuple):
    value: float
    frequencies: Any = None  # sparse: each edge's frequency in the subsamples
    is_estimate: bool = False  # from fewer subsamples than were requested
    is_strong_tier: bool = False  # under the tiered BIC, whether this graph has the strong edges


class ScoringData(NamedTuple):
    """The data behind some fits. `fit_subsets` repeats those fits on each of a list of splits."""

    sample_count: float
    pair_count: int  # of allowed edges
    data: Any
    fit_subsets: SubsetFitter


class Criterion(ABC):
    name: ClassVar[str]
    resamples: ClassVar[bool] = False  # whether it repeats the fits on subsets of the samples
    needs_likelihood: ClassVar[bool] = False  # as an information criterion does
    is_statistical: ClassVar[bool] = True  # whether the noise in the data matters to it
    tie_tol: ClassVar[float] = 1e-6  # scores that differ by less are equal

    @abstractmethod
    def compute_scores(self, points: Sequence[PathPoint], data: ScoringData) -> list[Score]:
        """Score candidates, given their fits to all the samples. Lower is better."""

    def estimate_scores(self, points: Sequence[PathPoint], data: ScoringData) -> list[Score]:
        """Cheaper scores that suffice to direct the search of a large problem."""
        return self.compute_scores(points, data)

    def get_tie_tol(self, scores: Array) -> float:
        """The difference below which two of these scores are equal."""
        return self.tie_tol

    def select_best(self, scores: Array, origin: int) -> int:
        """The chosen index, among candidates sorted from simple to complex.

        A criterion that searches locally starts at `origin`.
        """
        return int(np.argmax(scores <= scores.min() + self.get_tie_tol(scores)))
