"""The one scorer of every search: a criterion, calibrated to the data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cvxgraph.errors import InputError, Keyword
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.fitting.step import Step
from cvxgraph.fitting.strength import build_penalties, get_relative_sample_counts
from cvxgraph.modeling.penalties import L1, Penalty, PenaltyOnPattern, needs_strength
from cvxgraph.modeling.sparse_matrix import SparseSymmetricMatrix
from cvxgraph.selection.criterion import Criterion, Score, ScoringData, SubsetFitter
from cvxgraph.selection.ebic import EBIC
from cvxgraph.selection.indefinite import Repair, find_repairs
from cvxgraph.selection.path_fitting import fit_point
from cvxgraph.selection.path_point import PathPoint
from cvxgraph.selection.sampling_noise import SamplingNoise, get_samples
from cvxgraph.selection.tiered_bic import TieredBIC
from cvxgraph.settings.selection import CALIBRATION


class Scorer:
    """Scores fits to one data set. `sample_count` is the effective number of Gaussian samples.

    `data` is what resampling splits. With `estimates`, a search may use cheaper scores until it
    has a choice.
    """

    def __init__(
        self, step: Step, data: object, criterion: Criterion, estimates: bool = False
    ) -> None:
        self.data, self.criterion, self.estimates = data, criterion, estimates
        self.pair_count = sum(graph.pair_count for graph in step.graphs)
        if criterion.needs_likelihood:
            require_sample_count(step, f"The {criterion.name}")
        # A tensor's parameters each depend on many fibres of every sample.
        total = getattr(step.data, "n_samples", None) or 1
        counts = (getattr(block.data, "n_samples", None) or 1 for block in step.blocks)
        self.sample_count = min(counts, default=total)
        self.loss_factor = total / self.sample_count

        self.repairs: Sequence[Repair | None] = ()
        self.noises: Sequence[SamplingNoise] = ()
        self.notes: tuple[str, ...] = ()
        self.refits_support = False
        # The modes of a tensor are calibrated one at a time, when each chooses its own strength.
        if criterion.is_statistical and isinstance(step, Reweight):
            self._calibrate(step)

    def _calibrate(self, block: Reweight) -> None:
        count, self.repairs = self.sample_count, find_repairs(block)
        self.noises = [SamplingNoise()] * len(block.graphs)
        if isinstance(self.criterion, TieredBIC):
            each = zip(block.graphs, get_samples(block), strict=True)
            self.noises = [SamplingNoise.estimate(block, graph, X) for graph, X in each]
            self.refits_support = True
        noise = max(self.noises, key=lambda noise: noise.factor)
        self.sample_count = count / noise.factor
        if repairs := [repair for repair in self.repairs if repair]:
            if isinstance(self.criterion, TieredBIC):  # its cheap tier needs a known noise level
                self.criterion = EBIC()
            self.sample_count = 1 / (noise.factor / count + max(r.added_variance for r in repairs))
            slopes = ", and the penalty has slopes that keep the problem bounded"
            self.notes += (
                "The covariance is indefinite (as a correlation, its smallest eigenvalue is "
                f"{min(repair.min_eigenvalue for repair in repairs):.2g}). Graphs were scored on a "
                f"definite one near it, as if from {self.sample_count:.0f} samples"
                f"{slopes * block.needs_selection}.",
            )
        if noise.factor > CALIBRATION.reported_inflation:
            self.notes += (noise.describe(count),)

    def compute_scores(
        self, points: Sequence[PathPoint], fit_subsets: SubsetFitter, allow_estimates: bool
    ) -> list[Score]:
        data = ScoringData(self.sample_count, self.pair_count, self.data, fit_subsets)
        points = [point._replace(loss=self.loss_factor * point.loss) for point in points]
        if self.estimates and allow_estimates:
            return self.criterion.estimate_scores(points, data)
        return self.criterion.compute_scores(points, data)

    def adjust_loss(self, step: Step, point: PathPoint, options: Options) -> PathPoint:
        """The step's latest fit, with the loss that an information criterion should score.

        That is the loss on definite covariances. For the tiered BIC it is also free of shrinkage,
        and has a surcharge on edges that are noisier than the rest.
        """
        if not (self.criterion.needs_likelihood and isinstance(step, Reweight)):
            return point
        refit = self._refit_support(step, point, options) if self.refits_support else point
        loss, counts = refit.loss, get_relative_sample_counts(step)
        each = zip(step.graphs, refit.solutions, self.repairs, counts, strict=False)
        for graph, M, repair, count in each:
            if repair:
                loss += count * np.vdot(repair.change * graph.unit, M)
        for graph, M, noise in zip(step.graphs, refit.solutions, self.noises, strict=False):
            if np.ndim(noise.excess) and not graph.structure.nullity:
                cost = 4 * np.log(graph.size)  # about that of a first edge
                loss += cost * noise.excess.take(M.nonzero.pattern.flat).sum() / self.sample_count
        return point._replace(loss=loss)

    def _refit_support(self, block: Reweight, point: PathPoint, options: Options) -> PathPoint:
        """The unpenalised fit on the same edges, if the block's penalties shrink them.

        Otherwise a weaker penalty would gain by shrinking less, whatever edges it admitted.
        """
        if not any(map(_is_shrinking, block.penalties, point.solutions, strict=False)):
            return point
        # Remove the penalties that are being chosen. Over a grid, that is all of them.
        own, is_grid = block.requested_penalties, not block.needs_selection
        lassos = {id(h): L1() for h in own if is_grid or needs_strength(h)}
        requested = [lassos.get(id(h), h) for h in own]
        penalties = build_penalties(block, 1.0, requested)
        for k, M in enumerate(point.solutions):
            if needs_strength(requested[k]):
                lam = CALIBRATION.excluding_strength * (np.asarray(M) == 0)
                lam = lam + abs(repair.change) if (repair := self.repairs[k]) else lam
                penalties[k] = replace(penalties[k], penalty=L1(lam))  # type: ignore[type-var]
        return fit_point(block, penalties, point.solutions, options, with_complexity=False)


def _is_shrinking(penalty: Penalty, solution: SparseSymmetricMatrix) -> bool:
    h, sizes = PenaltyOnPattern(penalty, solution.nonzero.pattern), abs(solution.nonzero.values)
    slopes, initial_slopes = h.compute_weights(sizes), h.compute_weights(0 * sizes)
    return bool(slopes @ sizes > CALIBRATION.max_relative_slope * initial_slopes @ sizes)


def require_sample_count(step: Step, task: str, *advice: object) -> None:
    if getattr(step.data, "n_samples", None) is None:
        keywords = Keyword("n_samples", None), " beside ", Keyword("covariance", None)
        raise InputError(f"{task} needs ", *keywords, ".", *advice)
