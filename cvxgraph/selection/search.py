"""The one search for hyper-parameters: propose candidates, fit them, score them, and repeat.

A `SearchSpace` says what the candidates are. There are three: `GeometricGrid` for an omitted
`lam`, `Bisection` for `Edges(k)`, and `ParameterGrid` for `tune`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cvxgraph.fitting.options import Options
from cvxgraph.selection.criterion import Score, Split
from cvxgraph.selection.path_point import PathPoint
from cvxgraph.selection.scorer import Scorer


class Trial(NamedTuple):
    """A candidate, its inexact fit to all the samples, and its score."""

    candidate: Any
    point: PathPoint
    score: Score = Score(np.inf)
    is_scored: bool = False  # whether further trials cannot change the score


class SearchSpace(ABC):
    """The candidates of one search, and how to fit them."""

    scorer: Scorer
    options: Options

    @abstractmethod
    def propose(self, trials: Sequence[Trial]) -> Sequence[Any]:
        """The next candidates, given the trials so far. An empty sequence ends the search."""

    @abstractmethod
    def fit(self, candidates: Sequence[Any], trials: Sequence[Trial]) -> list[Trial]:
        """Fit the candidates to all the samples, with warm starts from the earlier trials."""

    @abstractmethod
    def fit_subsets(
        self, candidates: Sequence[Any], splits: Sequence[Split]
    ) -> list[list[PathPoint]]:
        """For each split, the candidates' fits to its training rows."""

    @abstractmethod
    def get_complexity(self, trial: Trial) -> Any:
        """The key that sorts trials from the simplest model to the most complex."""

    @abstractmethod
    def select(self, trials: Sequence[Trial]) -> int:
        """The index of the chosen one among the sorted trials."""


def search(
    space: SearchSpace, on_fit: Callable[[int], object] = lambda count: None
) -> tuple[list[Trial], int]:
    """Return the trials, from the simplest to the most complex, and the index of the chosen one.

    `on_fit` gets the number of candidates in each batch, once they are scored.
    """
    trials: list[Trial] = []
    while not (trials and space.options.expired):
        if candidates := space.propose(trials):
            trials = _score(space, trials + space.fit(candidates, trials), allow_estimates=True)
            trials.sort(key=space.get_complexity)
            on_fit(len(candidates))
        elif trials[best := space.select(trials)].score.is_estimate:
            trial = trials[best]._replace(is_scored=False)
            (trials[best],) = _score(space, [trial], allow_estimates=False)
        else:
            break
    return trials, space.select(trials)


def _score(space: SearchSpace, trials: list[Trial], allow_estimates: bool) -> list[Trial]:
    """An information criterion compares all the fits. Resampling scores each of them once."""
    pending = {k: t for k, t in enumerate(trials) if t.point.solutions and not t.is_scored}
    fit_subsets = partial(space.fit_subsets, [trial.candidate for trial in pending.values()])
    points, is_final = [trial.point for trial in pending.values()], space.scorer.criterion.resamples
    scores = space.scorer.compute_scores(points, fit_subsets, allow_estimates) if points else []
    for (k, trial), score in zip(pending.items(), scores, strict=True):
        trials[k] = trial._replace(score=score, is_scored=is_final)
    return trials
