"""The candidates of `tune`: the points of a grid over any fields of a model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from cvxgraph.errors import InputError, Keyword
from cvxgraph.fitting.loop import create_progress_bar
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.parallel import run_in_workers
from cvxgraph.fitting.step import Step
from cvxgraph.selection.criteria import choose_criterion
from cvxgraph.selection.criterion import Score, Split
from cvxgraph.selection.cross_validation import CrossValidation
from cvxgraph.selection.grid import Grid, Parameters, is_penalty
from cvxgraph.selection.grid_fitting import TIME_LIMIT, GridFit, LineFitter
from cvxgraph.selection.path_point import PathPoint
from cvxgraph.selection.scorer import Scorer
from cvxgraph.selection.search import SearchSpace, Trial
from cvxgraph.settings.selection import PARAMETER_GRID, SEARCH


class ParameterGrid(SearchSpace):
    """A candidate is the index of a grid point. `fits` holds each one's fit to all the samples."""

    fits: list[GridFit]

    def __init__(self, model: Any, data: Any, grid: Grid, options: Options) -> None:
        self.model, self.data, self.grid = model, data, grid
        self.first_step = self._create_first_step()
        criterion = choose_criterion(self.first_step, options.selection)
        if criterion.resamples:
            data.strata  # noqa: B018  (refuses a covariance before any work is done)
        self.options = replace(options, selection=criterion)
        self.scorer = Scorer(self.first_step, data, criterion)
        # A search for a strength is long and has no warm start, so each is a job of its own.
        needs_selection = self.first_step.needs_selection
        self.lines = grid.split_lines(1 if needs_selection else PARAMETER_GRID.max_line_length)

    def _create_first_step(self) -> Step:
        """That of the first point whose problem can be stated."""
        for parameters in self.grid.points:
            with suppress(Exception):
                return self._create_step(parameters)
        return self._create_step(self.grid.points[0])

    def _create_step(self, parameters: Parameters) -> Step:
        return self.model.with_params(**parameters).create_step(self.data)

    def propose(self, trials: Sequence[Trial]) -> Sequence[int]:
        return () if trials else range(len(self.grid.points))

    def fit(self, candidates: Sequence[int], trials: Sequence[Trial]) -> list[Trial]:
        (self.fits,) = self._fit_lines(dict(enumerate(self.grid.points)), [(None, None)])
        solved = [self._create_trial(k) for k in candidates if self.fits[k].point.solutions]
        if not solved:
            raise self.fits[0].error or ValueError(self.fits[0].note)
        criterion = self.scorer.criterion
        if criterion.needs_likelihood or isinstance(criterion, CrossValidation):
            self._check_loss(min(solved, key=self.get_complexity))
        return solved

    def _create_trial(self, index: int) -> Trial:
        point, note, _, _, path = self.fits[index]
        if note == TIME_LIMIT:
            return Trial(index, point, is_scored=True)
        if path:  # its own search has scored it, on the same folds
            return Trial(index, point, Score(path.scores[path.chosen]), is_scored=True)
        return Trial(index, point)

    def fit_subsets(
        self, candidates: Sequence[int], splits: Sequence[Split]
    ) -> list[list[PathPoint]]:
        subset_fits = self._fit_lines({k: self._fix_penalties(k) for k in candidates}, splits)
        for k in candidates:
            if note := next(filter(None, (fits[k].note for fits in subset_fits)), None):
                self.fits[k] = self.fits[k]._replace(note=f"on a subset, {note}")
        return [
            [PathPoint() if fits[k].note == TIME_LIMIT else fits[k].point for k in candidates]
            for fits in subset_fits
        ]

    def _fix_penalties(self, index: int) -> Parameters:
        """A point's parameters, with any penalties that its fit to all the samples chose."""
        parameters, selection = self.grid.points[index], self.fits[index].selection
        if not selection:
            return parameters
        others = {name: value for name, value in parameters.items() if not is_penalty(name)}
        return others | {"penalty": list(selection.penalties)}

    def _fit_lines(
        self, points: dict[int, Parameters], splits: Sequence[Split]
    ) -> list[list[GridFit]]:
        """For each split, a list over the whole grid that holds the fits at `points`."""
        lines = [kept for line in self.lines if (kept := [k for k in line if k in points])]
        tasks, options = [(line, j) for line in lines for j in range(len(splits))], self.options
        tol, max_steps = (
            max(SEARCH.tol, options.tol),
            min(PARAMETER_GRID.max_steps, options.max_iter),
        )
        parallel = options.for_inner_loop(tol, max_steps)
        serial = replace(parallel, n_jobs=1)
        outer, inner = (parallel, serial) if len(tasks) > 1 else (serial, parallel)
        results = [[GridFit()] * len(self.grid.points) for _ in splits]
        with create_progress_bar(options, "fits", len(points) * len(splits)) as bar:
            on_fit = bar.update if effective_n_jobs(outer.n_jobs) == 1 else None
            fitter = LineFitter(self.model, self.data, self.grid.axis, inner, self.scorer, on_fit)
            jobs = [
                ([points[k] for k in line], splits[j], number == 0)
                for number, (line, j) in enumerate(tasks)
            ]
            line_fits = run_in_workers(fitter.fit_line, jobs, outer, "")
            for fits, (line, j) in zip(line_fits, tasks, strict=True):
                bar.update(0 if on_fit else len(line))
                for k, fit in zip(line, fits, strict=True):
                    results[j][k] = fit
        return results

    def get_complexity(self, trial: Trial) -> tuple[float, int]:
        return trial.point.complexity.degrees_of_freedom, trial.point.edge_count

    def select(self, trials: Sequence[Trial]) -> int:
        scores = np.array([trial.score.value for trial in trials])
        if len(finite := np.flatnonzero(np.isfinite(scores))):
            # StARS looks for the transition from its most unstable point.
            origin = int(scores[finite].argmax())
            return int(finite[self.scorer.criterion.select_best(scores[finite], origin)])
        if self.options.expired:
            return 0
        raise ValueError(f"No point could be scored: {self.fits[trials[0].candidate].note}")

    def _check_loss(self, trial: Trial) -> None:
        """Scores are comparable only if the same loss gave them."""
        exempt = {"penalty", "extra", "constraints", "mask", *self.model.likelihood_fields}
        parameters = self.grid.points[trial.candidate]
        for name, values in self.grid.values.items():
            if name.split("__")[0] in exempt:
                continue
            each = (self._compute_loss(parameters | {name: v}, trial.point) for v in values)
            losses = [loss for loss in each if loss is not None]
            if losses and not np.allclose(losses, losses[0], rtol=1e-9, atol=1e-9):
                raise InputError(
                    f"The field {name} changes the loss itself, so losses at its values cannot be "
                    "compared. If it weighs a regulariser, move that term to the Subproblem's "
                    "extra. If the loss stays a whole log-likelihood, name the field in the "
                    "model's likelihood_fields. Otherwise use ",
                    Keyword("selection", "stars"),
                    ".",
                )

    def _compute_loss(self, parameters: Parameters, point: PathPoint) -> float | None:
        """The loss of a solution under another point's model, if that allows its edges."""
        with suppress(Exception):
            step = self._create_step(parameters)
            each = zip(step.graphs, point.matrices, strict=True)
            if all(graph.allowed[M.nonzero()].all() for graph, M in each):
                return point.with_held_out_loss(step).held_out_loss
        return None
