"""What the searches for a strength share: their candidates are strengths for one block."""

from collections.abc import Sequence
from dataclasses import replace

from cvxgraph.fitting.loop import Matrices
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.parallel import run_in_workers
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.selection.criterion import Split
from cvxgraph.selection.path_fitting import PathFitter
from cvxgraph.selection.path_point import PathPoint
from cvxgraph.selection.search import SearchSpace, Trial


class StrengthSpace(SearchSpace):
    """Strengths on standardised entries. A stronger penalty counts as a simpler model."""

    path_fitter: PathFitter

    def __init__(self, block: Reweight, start: Matrices | None, options: Options) -> None:
        self.block, self.start, self.options = block, start, options
        self.min_edge_count = sum(g.structure.nullity * g.rank for g in block.graphs)  # a tree

    def fit_path(self, strengths: Sequence[float], start: Matrices | None) -> list[Trial]:
        fitter, criterion = self.path_fitter, self.scorer.criterion
        points = fitter.fit_path(self.block, strengths, start, criterion.needs_likelihood)
        points = [self.scorer.adjust_loss(self.block, point, fitter.options) for point in points]
        return list(map(Trial, strengths, points, strict=True))

    def fit_subsets(
        self, candidates: Sequence[float], splits: Sequence[Split]
    ) -> list[list[PathPoint]]:
        block, fitter = self.block, self.path_fitter
        jobs = [(type(block), block.model, block.data, split, candidates) for split in splits]
        progress = None if self.options.progress is None else False  # a transient bar, or none
        options = replace(fitter.options, progress=progress)
        return list(run_in_workers(fitter.fit_subset, jobs, options, "subsets"))

    def get_complexity(self, trial: Trial) -> float:
        return -trial.candidate

    def report(self, chosen: Trial) -> Sequence[str]:
        """Issue any warnings about the choice of a finished search, and return notes on it."""
        return ()
