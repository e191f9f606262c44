"""The default candidates: a geometric grid of strengths, extended while the best is at an end."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from cvxgraph.errors import Keyword
from cvxgraph.fitting.loop import Matrices
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.fitting.strength import (
    build_penalties,
    compute_noise_level,
    get_relative_sample_counts,
)
from cvxgraph.modeling.penalties import needs_strength
from cvxgraph.selection.collinearity import check_independent
from cvxgraph.selection.diagnostics import diagnose_selection
from cvxgraph.selection.entry_scales import compute_entry_scales
from cvxgraph.selection.path_fitting import PathFitter, has_concave_penalty
from cvxgraph.selection.sampling_noise import get_samples, is_covariance_of
from cvxgraph.selection.scorer import Scorer, require_sample_count
from cvxgraph.selection.search import Trial
from cvxgraph.selection.stars import StARS
from cvxgraph.selection.strength_space import StrengthSpace
from cvxgraph.selection.tiered_bic import TieredBIC
from cvxgraph.settings.selection import GEOMETRIC_GRID as GRID
from cvxgraph.settings.selection import SEARCH, TIERED_BIC


class GeometricGrid(StrengthSpace):
    """Starts near the noise level. A large problem gets fewer strengths, steps and subsamples."""

    pruning_start: Matrices | None = None  # set once the last candidate has been proposed

    def __init__(self, block: Reweight, start: Matrices | None, options: Options) -> None:
        super().__init__(block, start, options)
        _check_input(block)
        criterion, node_count = options.selection, block.graphs[0].size
        # The lasso leaves a Laplacian dense at any strength, so one such start serves them all.
        restarts = start is None and not self.min_edge_count
        pair_count = sum(graph.pair_count for graph in block.graphs)
        self.is_large = restarts and pair_count >= GRID.large_pair_count
        self.is_concave = has_concave_penalty(block)
        self.is_tiered = isinstance(criterion, TieredBIC)
        self.scorer = Scorer(block, block.data, criterion, estimates=self.is_large)
        n = self.scorer.sample_count
        self.noise = compute_noise_level(block, n)

        level = GRID.tiered_initial_level if self.is_tiered and restarts else GRID.initial_level
        self.initial_strength = level * self.noise
        self.batch_size = GRID.resampled_batch_size if criterion.resamples else 1
        self.uses_pilot = self.is_large and isinstance(criterion, StARS)
        if self.uses_pilot:
            self.batch_size = 1
            self.initial_strength *= np.sqrt(n / criterion.compute_subsample_size(n))

        # With few samples the strength is large, and a true edge takes many steps to outgrow it.
        settles_fast = self.is_large and n >= node_count and not block.subproblem.is_surrogate
        max_steps = GRID.large_max_steps if settles_fast else GRID.max_steps
        lasso_strength = self.noise * min(SEARCH.lasso_start_factor, 2 * node_count / n)
        tol = GRID.chained_tol if self.min_edge_count else SEARCH.tol
        if restarts and self.is_concave and not any(self.scorer.repairs):
            tol = float(np.clip(GRID.noise_fraction * self.noise, tol, GRID.max_tol))
        inner = options.for_inner_loop(tol, max_steps)
        scales = compute_entry_scales(block, self.scorer)
        self.path_fitter = PathFitter(lasso_strength, inner, restarts, self.scorer.repairs, scales)

    def propose(self, trials: Sequence[Trial]) -> list[float]:
        if not trials:
            return self._create_batch(self.initial_strength, GRID.ratio)
        if self.pruning_start:
            return []
        rules = [self._propose_stronger, self._propose_weaker]
        if self.is_large:  # one weaker strength may show that no stronger one is needed
            rules.reverse()
        return rules[0](trials) or rules[1](trials) or self._propose_pruning(trials)

    def _create_batch(self, first: float, ratio: float) -> list[float]:
        return list(first * ratio ** np.arange(self.batch_size))

    def _propose_stronger(self, trials: Sequence[Trial]) -> list[float]:
        best, (strength, point, *_) = self._find_best(trials), trials[0]
        covered_strength = GRID.covered_level * self.noise
        is_covered = self.is_large or strength >= covered_strength
        if (is_covered and best >= GRID.stronger_count) or strength > SEARCH.max_strength:
            return []
        if point.solutions and point.edge_count <= self.min_edge_count:
            return []
        # Where fits are expensive, one worse score or a repeated graph ends the search.
        if point.solutions and self.is_large and (best or len(self._find_ties(trials)) > 1):
            return []
        ratio = GRID.ratio**2 if best == 0 and strength > covered_strength else GRID.ratio
        return self._create_batch(strength * ratio, ratio)

    def _propose_weaker(self, trials: Sequence[Trial]) -> list[float]:
        best, weakest = trials[self._find_best(trials)], trials[-1]
        strength, point, score, _ = weakest
        # The scores can still fall if the graph has not started to grow, or if more weak edges
        # could repay the fixed cost of their tier.
        margin = 2 * TIERED_BIC.weak_tier_cost
        can_improve = point.edge_count == best.point.edge_count or (
            self.is_tiered and score.value < best.score.value + margin
        )
        is_fine = strength > GRID.initial_level * self.noise
        # An edge is cheap once other graphs have it, so their joint score can fall after a rise.
        can_improve |= self.is_tiered and is_fine and len(self.block.graphs) > 1
        is_promising = best is weakest or (can_improve and strength > self.noise / 2)
        can_grow = strength > SEARCH.min_strength and point.edge_count < self.scorer.pair_count
        if not (is_promising and can_grow and np.isfinite(score.value)):
            return []
        ratio = 1 / GRID.ratio if is_fine or self.uses_pilot else GRID.ratio**-2
        return self._create_batch(strength * ratio, ratio)

    def _propose_pruning(self, trials: Sequence[Trial]) -> list[float]:
        """If the weak tier is best, one more strong penalty, which starts from that graph.

        A strong edge that enters the path late would otherwise pay for the noise that enters too.
        """
        best = trials[self._find_best(trials)].point
        edge_count = best.edge_count
        strong = (t for t in trials if t.score.is_strong_tier and t.point.edge_count < edge_count)
        if not (self.is_concave and self.path_fitter.restarts and (trial := next(strong, None))):
            return []
        self.pruning_start = best.solutions
        self.path_fitter = replace(self.path_fitter, restarts=False)
        return [trial.candidate / np.sqrt(GRID.ratio)]

    def fit(self, candidates: Sequence[float], trials: Sequence[Trial]) -> list[Trial]:
        if not trials:
            return self.fit_path(candidates, self.start)
        nearest = trials[0] if candidates[0] > trials[0].candidate else trials[-1]
        return self.fit_path(candidates, self.pruning_start or nearest.point.solutions or None)

    def _find_best(self, trials: Sequence[Trial]) -> int:
        origin = [trial.candidate for trial in trials].index(self.initial_strength)
        return self.scorer.criterion.select_best(np.array([t.score.value for t in trials]), origin)

    def _find_ties(self, trials: Sequence[Trial]) -> list[int]:
        """The best trial, and the weaker ones with the same edge count and score."""
        best = trials[first := self._find_best(trials)]
        alike = takewhile(lambda t: t.point.edge_count == best.point.edge_count, trials[first:])
        scores = [trial.score.value for trial in alike]
        tol = self.scorer.criterion.get_tie_tol(np.array([trial.score.value for trial in trials]))
        is_tied = np.isclose(scores, best.score.value, rtol=0, atol=tol)
        return (first + np.flatnonzero(is_tied)).tolist() or [first]

    def select(self, trials: Sequence[Trial]) -> int:
        """The middle of the ties: at either end, a small change in the data changes the graph."""
        ties = self._find_ties(trials)
        return ties[min(len(ties), len(trials) - 1 - ties[0]) // 2]

    def report(self, chosen: Trial) -> Sequence[str]:
        return list(diagnose_selection(self.block, chosen.point, self.scorer.sample_count))


def _check_input(block: Reweight) -> None:
    penalty = next(filter(needs_strength, block.requested_penalties))
    advice = " Or give it, as in ", Keyword("lam", 0.1), "."
    require_sample_count(block, f"Choosing the lam of {penalty!r}", *advice)
    counts = block.data.n_samples * get_relative_sample_counts(block)
    for graph, count, X in zip(block.graphs, counts, get_samples(block), strict=True):
        check_independent(graph, count, X if is_covariance_of(graph.covariance, X) else None)
    if block.subproblem.standard:
        for graph, penalty in zip(block.graphs, build_penalties(block, 1), strict=True):
            graph.check_penalty(penalty)
