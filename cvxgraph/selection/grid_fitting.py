"""Inexact, warm-started fits along one line of a parameter grid: a worker's task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from cvxgraph.errors import ConvergenceWarning, InputError, suppress_warnings
from cvxgraph.fitting.loop import Matrices
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.fitting.step import Selection, Step
from cvxgraph.fitting.step_sequence import StepSequence
from cvxgraph.selection.criterion import Split
from cvxgraph.selection.grid import Parameters, is_penalty
from cvxgraph.selection.path_point import PathPoint
from cvxgraph.selection.scorer import Scorer
from cvxgraph.selection.strength_search import select_strength

TIME_LIMIT = "the time limit was reached"


class GridFit(NamedTuple):
    """The fit at one grid point, or the reason why there is none."""

    point: PathPoint = PathPoint()
    note: str = ""
    error: Exception | None = None
    selection: Selection | None = None  # if a strength was chosen at this point
    path: Any = None  # of that choice, if its search scored the whole model


@dataclass(frozen=True)
class LineFitter:
    """What every line of one grid shares. `on_fit` reports progress."""

    model: Any
    data: Any
    axis: str
    options: Options
    scorer: Scorer
    on_fit: Callable[[], Any] | None

    def fit_line(self, line: Sequence[Parameters], split: Split, is_first: bool) -> list[GridFit]:
        """An error at one point does not affect the others. The grid's first point always runs."""
        training_rows, held_out_rows = split
        training = self.data if training_rows is None else self.data.take(training_rows)
        held_out = None if held_out_rows is None else self.data.take(held_out_rows, training=False)
        steps, held_out_steps = (StepSequence(not is_penalty(self.axis)) for _ in range(2))
        history: list[tuple[Any, Matrices]] = []  # values on the axis, and their solutions

        def fit_point(parameters: Parameters) -> GridFit:
            model, value = self.model.with_params(**parameters), parameters.get(self.axis)
            step = steps.create_step(model, training)
            nearby = _extrapolate(step, history, value) if not step.needs_selection else None
            run = step.run(choose_start(step, nearby), self.options, select_strength)
            point = PathPoint.from_iterate(step, run.last, with_complexity=training_rows is None)
            history.append((value, point.solutions))
            if held_out is not None:
                point = point.with_held_out_loss(held_out_steps.create_step(model, held_out))
            converged = run.last.certificate.holds(self.options.tol)
            note = "" if converged else f"scored before it converged: {run.ending}"
            note = TIME_LIMIT if self.options.expired else note
            if not step.needs_selection:
                return GridFit(self.scorer.adjust_loss(step, point, self.options), note)
            path = next(filter(None, step.paths)) if step.blocks == (step,) else None
            return GridFit(
                point, note, None, Selection(step.penalties, step.paths, point.solutions), path
            )

        fits: list[GridFit] = []
        for parameters in line:
            if self.options.expired and (fits or not is_first):
                fits.append(GridFit(note=TIME_LIMIT))
                continue
            try:
                with suppress_warnings(ConvergenceWarning):
                    fits.append(fit_point(parameters))
            except Exception as error:
                steps.clear()
                picklable = error if isinstance(error, InputError) else None
                fits.append(GridFit(note=f"{type(error).__name__}: {error}", error=picklable))
            if self.on_fit:
                self.on_fit()
        return fits


def _extrapolate(
    step: Step, history: Sequence[tuple[Any, Matrices]], value: Any
) -> Matrices | None:
    """A secant prediction from the last two solutions. No entry changes its sign."""
    if not history:
        return None
    (a, before), (b, last) = history[-2:][0], history[-1]
    is_numeric = all(isinstance(v, Real) for v in (a, b, value))
    if not (is_numeric and a != b and isinstance(step, Reweight)):
        return last
    # A solver takes any start, but a refresh may need a positive definite one.
    if step.subproblem.refresh or not len(before) == len(last) == len(step.graphs):
        return last
    length = min((value - b) / (b - a), 1)
    pairs = zip(step.flatten(before), step.flatten(last), strict=True)
    predicted = ((y, y + length * (y - x)) for x, y in pairs)
    return step.unflatten([z * (z * y > 0) for y, z in predicted])


def choose_start(step: Step, nearby: Matrices | None) -> Matrices | None:
    """A nearby solution, unless the start decides which stationary point is found.

    Then it is the model's own, so that a score belongs to the fit that the model gives by itself.
    """
    own = step.model.start(step.data)
    if own is not None or nearby is None:
        return own
    is_convex = all(block.is_convex for block in step.blocks)
    return nearby if is_convex and len(nearby) == len(step.graphs) else None
