"""The stability of a graph over subsamples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.selection.criterion import Criterion, Score, ScoringData
from cvxgraph.selection.path_point import PathPoint
from cvxgraph.settings.selection import STARS


@dataclass(frozen=True)
class StARS(Criterion):
    """Stability selection (Liu, Roeder and Wasserman, 2010): the weakest penalty at which the
    mean of 2 f (1 - f) is at most `threshold`, f being an edge's frequency over subsamples.

    Parameters
    ----------
    subsamples : int
        The number of subsamples, at least 2. Each has min(10 sqrt(n), 0.8 n) samples.
    threshold : float
        The largest instability accepted, strictly between 0 and 0.5.
    seed : int
        The seed of the subsamples.
    """

    subsamples: int = 20
    threshold: float = 0.05
    seed: int = 0
    name, resamples = "instability", True

    def __post_init__(self) -> None:
        if self.subsamples < 2 or not 0 < self.threshold < 0.5:
            raise ValueError("StARS needs at least 2 subsamples, and a threshold in (0, 0.5).")

    def compute_subsample_size(self, n: float) -> float:
        return min(10 * np.sqrt(n), 0.8 * n)

    def estimate_scores(self, points: Sequence[PathPoint], data: ScoringData) -> list[Score]:
        """Over many pairs, a few subsamples give the instability, though not the frequencies."""
        pilot = replace(self, subsamples=min(STARS.pilot_subsamples, self.subsamples))
        factor = (1 - 1 / self.subsamples) / (1 - 1 / pilot.subsamples)  # for the same bias
        scores = pilot.compute_scores(points, data)
        return [Score(factor * score.value, is_estimate=True) for score in scores]

    def compute_scores(self, points: Sequence[PathPoint], data: ScoringData) -> list[Score]:
        rng, strata = np.random.default_rng(self.seed), data.data.strata
        groups = [np.flatnonzero(strata == k) for k in np.unique(strata)]

        def draw_rows() -> Array:
            sizes = (int(self.compute_subsample_size(len(group))) for group in groups)
            each = zip(groups, sizes, strict=True)
            return np.hstack([rng.choice(group, size, replace=False) for group, size in each])

        paths = data.fit_subsets([(draw_rows(), None) for _ in range(self.subsamples)])
        return [_compute_instability(fits, data.pair_count) for fits in zip(*paths, strict=True)]

    def select_best(self, scores: Array, origin: int) -> int:
        """The stable candidate next to the unstable ones that admit noise.

        A search from the empty graph would stop early, where true edges of similar size enter.
        """
        is_stable, index = scores <= self.threshold, origin
        while index > 0 and not is_stable[index]:
            index -= 1
        while index + 1 < len(scores) and is_stable[index + 1]:
            index += 1
        return index


def _compute_instability(fits: Sequence[PathPoint], pair_count: int) -> Score:
    if not all(fit.solutions for fit in fits):
        return Score(np.inf)
    supports = (sp.block_diag(fit.matrices, format="csr") != 0 for fit in fits)
    frequencies: Any = sum(support.astype(int) for support in supports) / len(fits)
    frequencies.setdiag(0)
    f = frequencies.data
    pair_count = min(pair_count, STARS.max_pairs_per_edge * f.sum() / 2)
    return Score(f @ (1 - f) / max(pair_count, 1), frequencies)
