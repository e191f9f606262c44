"""The extended Bayesian information criterion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cvxgraph.selection.criterion import Criterion, Score, ScoringData
from cvxgraph.selection.path_point import PathPoint


@dataclass(frozen=True)
class EBIC(Criterion):
    """Extended BIC (Chen and Chen, 2008): n loss + k log n + 2 gamma log C(pairs, k), k edges.

    Parameters
    ----------
    gamma : float
        The nonnegative weight of the model-count term. 0 gives the ordinary BIC.
    """

    gamma: float = 0.75
    name, needs_likelihood, tie_tol = "extended BIC", True, 0.1

    def __post_init__(self) -> None:
        if not self.gamma >= 0:
            raise ValueError(f"EBIC needs gamma >= 0, not {self.gamma}.")

    def compute_scores(self, points: Sequence[PathPoint], data: ScoringData) -> list[Score]:
        n, losses = data.sample_count, np.array([point.loss for point in points])
        k, log_model_counts = np.transpose([point.complexity for point in points])
        return list(map(Score, n * losses + k * np.log(n) + 2 * self.gamma * log_model_counts))
