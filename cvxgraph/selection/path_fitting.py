"""The regularisation path: warm-started fits along a list of strengths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cvxgraph.errors import NoOptimumError
from cvxgraph.fitting.loop import Matrices
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.fitting.strength import build_penalties
from cvxgraph.modeling.penalties import Penalty, is_l1, needs_strength, to_lasso
from cvxgraph.selection.criterion import Split
from cvxgraph.selection.indefinite import Repair, add_slopes, find_repairs
from cvxgraph.selection.path_point import PathPoint
from cvxgraph.settings.selection import SEARCH


@dataclass(frozen=True)
class PathFitter:
    """Fits strengths in turn, each from the solution before it.

    A concave penalty drops a false edge more reliably than it finds a true one. So its first fit
    starts from a dense graph: the lasso at `lasso_strength`. But a false edge that has grown to
    where the penalty is flat stays. So with `restarts`, every fit starts from the lasso at a
    fraction of its own strength.
    """

    lasso_strength: float
    options: Options
    restarts: bool = False
    repairs: Sequence[Repair | None] = ()
    scales: Sequence[Any] = ()  # on each graph's units

    def build_penalties(self, block: Reweight, strength: float) -> list[Penalty]:
        penalties = build_penalties(block, strength, scales=self.scales)
        return add_slopes(block, penalties, self.repairs)

    def fit_path(
        self,
        block: Reweight,
        strengths: Sequence[float],
        start: Matrices | None,
        with_complexity: bool = True,
    ) -> list[PathPoint]:
        is_concave = has_concave_penalty(block)
        restarts = is_concave and self.restarts
        if is_concave and start is None and not restarts:
            start = self._fit_lasso(block, self.lasso_strength, None)
        points = []
        for strength in strengths:
            if restarts:
                start = self._fit_lasso(block, SEARCH.lasso_start_factor * strength, start)
            penalties = self.build_penalties(block, strength)
            points.append(fit_point(block, penalties, start, self.options, with_complexity))
            start = start if restarts else points[-1].solutions or start
        return points

    def _fit_lasso(self, block: Reweight, strength: float, start: Matrices | None) -> Matrices:
        options = replace(self.options, tol=10 * self.options.tol)
        each = zip(self.build_penalties(block, strength), block.requested_penalties, strict=True)
        penalties = [to_lasso(h) if needs_strength(requested) else h for h, requested in each]
        return fit_point(block, penalties, start, options, with_complexity=False).solutions

    def fit_subset(
        self,
        block_class: type[Reweight],
        model: Any,
        data: Any,
        split: Split,
        strengths: Sequence[float],
    ) -> list[PathPoint]:
        """A worker's task. It states its own problems, since CVXPY's do not survive pickling."""

        def create_block(subset: Any) -> Reweight:
            is_summarised = getattr(subset, "mode", None) is not None  # with its whole tensor
            return block_class(model, subset if is_summarised else model.summarise(subset))

        training_rows, held_out_rows = split
        block = create_block(data.take(training_rows))
        fitter = replace(self, repairs=find_repairs(block))
        points = fitter.fit_path(block, strengths, model.start(block.data), with_complexity=False)
        if held_out_rows is None:
            return points
        held_out = create_block(data.take(held_out_rows, training=False))
        return [point.with_held_out_loss(held_out) for point in points]


def has_concave_penalty(block: Reweight) -> bool:
    return not all(map(is_l1, block.requested_penalties))


def fit_point(
    block: Reweight,
    penalties: Sequence[Penalty],
    start: Matrices | None,
    options: Options,
    with_complexity: bool,
) -> PathPoint:
    if block.subproblem.majorization.has_infinite_slopes:  # a warm start would keep its zeros
        start = None
    block.set_penalties(penalties)
    try:
        last = block.run(start, options).last
    except NoOptimumError:
        return PathPoint()
    return PathPoint.from_iterate(block, last, with_complexity)
