"""A requested number of edges as a criterion, and bisection on the strength to reach it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from cvxgraph.errors import warn
from cvxgraph.fitting.loop import Matrices
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.modeling.penalties import is_l1
from cvxgraph.selection.criterion import Criterion, Score, ScoringData
from cvxgraph.selection.path_fitting import PathFitter
from cvxgraph.selection.path_point import PathPoint
from cvxgraph.selection.scorer import Scorer
from cvxgraph.selection.search import Trial
from cvxgraph.selection.strength_space import StrengthSpace
from cvxgraph.settings.selection import BISECTION, SEARCH


@dataclass(frozen=True)
class Edges(Criterion):
    """About `count` edges: in all of a model's graphs together, or in each mode of a tensor.

    Parameters
    ----------
    count : int
        The target number of edges, at least 0.
    """

    count: int
    name, is_statistical = "edges off target", False

    def __post_init__(self) -> None:
        if not isinstance(self.count, Integral) or self.count < 0:
            raise ValueError(f"Edges needs a whole number, at least 0, not {self.count}.")

    def compute_scores(self, points: Sequence[PathPoint], data: ScoringData) -> list[Score]:
        return [Score(float(abs(point.edge_count - self.count))) for point in points]


class Bisection(StrengthSpace):
    """Halves or doubles the strength until the edge count is bracketed, and then bisects."""

    def __init__(self, block: Reweight, start: Matrices | None, options: Options) -> None:
        super().__init__(block, start, options)
        self.scorer = Scorer(block, block.data, options.selection)
        self.count, low, high = options.selection.count, self.min_edge_count, self.scorer.pair_count
        if not low <= self.count <= high:
            raise ValueError(f"This model has from {low} to {high} edges, not {self.count}.")
        self.path_fitter = PathFitter(0, options.for_inner_loop(BISECTION.tol, BISECTION.max_steps))

    def propose(self, trials: Sequence[Trial]) -> list[float]:
        if not trials:
            return [BISECTION.initial_strength]
        too_strong = {
            strength
            for strength, point, *_ in trials
            if point.solutions and point.edge_count < self.count
        }
        upper = min(too_strong, default=np.inf)
        lower = max({trial.candidate for trial in trials} - too_strong, default=0.0)
        strength = min(2 * lower, np.sqrt(lower * upper)) if lower else upper / 2
        is_found = any(trial.score.value == 0 for trial in trials)
        is_in_range = SEARCH.min_strength < strength < SEARCH.max_strength
        return [strength] * bool(
            is_in_range and upper > BISECTION.min_ratio * lower and not is_found
        )

    def fit(self, candidates: Sequence[float], trials: Sequence[Trial]) -> list[Trial]:
        self.path_fitter = replace(self.path_fitter, lasso_strength=candidates[0] / 2)
        (trial,) = self.fit_path(candidates, self.start)
        # From another solution, a concave penalty would keep that graph at any strength.
        if all(map(is_l1, self.block.requested_penalties)):
            self.start = trial.point.solutions or self.start
        return [trial]

    def select(self, trials: Sequence[Trial]) -> int:
        return self.scorer.criterion.select_best(np.array([t.score.value for t in trials]), 0)

    def report(self, chosen: Trial) -> Sequence[str]:
        if chosen.score.value > max(2, self.count / 10):
            nearest = chosen.point.edge_count
            warn(UserWarning(f"No lam gives {self.count} edges; the nearest is {nearest}."))
        return ()
