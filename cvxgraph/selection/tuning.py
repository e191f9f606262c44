"""Choose any fields of any model over a grid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from cvxgraph._keywords import forward_keywords
from cvxgraph.data.copying import copy_arrays
from cvxgraph.data.offsets import allow_offsets
from cvxgraph.data.statistics import Statistics
from cvxgraph.errors import InputError, Keyword, SelectionWarning, warn, warn_not_certified
from cvxgraph.fitting.loop import Matrices
from cvxgraph.fitting.options import Options, fit_keywords
from cvxgraph.fitting.result import Fit
from cvxgraph.fitting.step import Step
from cvxgraph.modeling.units import check_units
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.selection.criteria import parse_criterion
from cvxgraph.selection.cross_validation import CrossValidation
from cvxgraph.selection.grid import Grid, is_penalty
from cvxgraph.selection.grid_fitting import TIME_LIMIT, GridFit, choose_start
from cvxgraph.selection.parameter_grid import ParameterGrid
from cvxgraph.selection.search import search
from cvxgraph.selection.stars import StARS
from cvxgraph.selection.strength_search import select_strength
from cvxgraph.selection.tuning_result import Tuning, to_plain_value


@forward_keywords(Statistics.of, fit_keywords, exclude=["init"], variadic=True)
@one_blas_thread()
def tune(
    model: Any,
    X: Any = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    *,
    selection: Any = "cv",
    groups: Any = None,
    **keywords: Any,
) -> Fit:
    """Fit a model at the best point of a grid.

    Parameters
    ----------
    model : Model
        The model, such as `cg.GraphicalLasso()` or `cg.recipes.latent.model(mu=0.1)`.
    X : array_like, or a list of them
        The samples, as the model reads them: a table of shape (n, p), a list with a table for each
        group, or a tensor of shape (n, m_1, ..., m_K).
    grid : mapping
        Values for fields of the model, as in {"mu": [0.1, 0.3], "penalty__lam": [0.05, 0.1]}. A
        `lam` that neither the model nor the grid gives is chosen at each point.
    selection : str, criterion or splitter
        How points are scored: "cv", "ebic", "stars", an instance of one of their classes,
        `Edges(k)` or a scikit-learn splitter.
    groups : array_like
        A label for each sample. Samples with the same label stay in the same fold.
    **keywords : Any
        The model's own fields, such as `mu` or `penalty__lam`. A model of groups or tensors takes
        the data keywords of `Groups.of` or `Tensors.of` in place of those above.

    Returns
    -------
    Fit
        The fit at the best point. `fit.tuning` is the table of all the points.

    Examples
    --------
    >>> truth = cg.simulate.precision_from(cg.simulate.chain(5, seed=0))
    >>> X = cg.simulate.gaussian(truth, 500, seed=0)
    >>> cg.tune(cg.GraphicalLasso(cg.L1()), X, {"penalty__lam": [0.02, 2.0]}).tuning.best
    {'penalty__lam': 0.02}
    """
    if isinstance(model, type) or not hasattr(model, "with_params"):
        raise ValueError(
            "tune needs a model, such as cg.GraphicalLasso() or cg.recipes.latent.model(mu=0.1), "
            f"not {model!r}."
        )
    if "init" in keywords:
        raise TypeError("tune takes no init. To set the start of every fit, override Model.start.")
    points = Grid({} if grid is None else grid)
    model, data, options = model.prepare(X, selection=_add_groups(selection, groups), **keywords)
    if any(map(is_penalty, points.values)):  # as for any other given `lam`
        data = allow_offsets(data, False)
    with options.activate():
        space = ParameterGrid(model, data, points, options)
        check_units(space.first_step.graphs, data)
        trials, best = search(space)
        chosen = trials[best]
        step = model.with_params(**copy_arrays(points.points[chosen.candidate])).create_step(data)
        fit = _solve_exactly(step, space.fits[chosen.candidate], space.options)

    scores = np.full(len(points.points), np.nan)
    for trial in trials:
        scores[trial.candidate] = trial.score.value if trial.score.value < np.inf else np.nan
    edge_counts, degrees_of_freedom, strengths = np.transpose(list(map(_get_columns, space.fits)))
    table = Tuning(
        space.scorer.criterion.name,
        {name: [to_plain_value(point[name]) for point in points.points] for name in points.values},
        scores,
        edge_counts,
        degrees_of_freedom,
        strengths,
        notes=[each.note for each in space.fits],
        chosen=chosen.candidate,
    )
    fit = _report_grid_end(fit, points, table, space.scorer.criterion)
    return _attach_table(fit, table)


def _add_groups(selection: Any, groups: Any) -> Any:
    criterion = parse_criterion(selection)
    if groups is None:
        return selection
    if not isinstance(criterion, CrossValidation):
        raise InputError(
            Keyword("groups"), " shapes folds, so it needs ", Keyword("selection", "cv")
        )
    return replace(criterion, groups=groups)


def _get_columns(fit: GridFit) -> tuple[float, float, float]:
    """The edge count, the degrees of freedom, and any strength chosen for the whole model."""
    if not fit.point.solutions:
        return np.nan, np.nan, np.nan
    strength = fit.path.strength if fit.path else np.nan
    return fit.point.edge_count, fit.point.complexity.degrees_of_freedom, strength


def _solve_exactly(step: Step, inexact: GridFit, options: Options) -> Fit:
    """Solve to the fit's tolerance, with any strength that the inexact fit chose."""
    start: Matrices | None = inexact.point.solutions
    if inexact.selection:
        step.apply_selection(inexact.selection)
        return Fit.of(step, step.run(start, options), options.tol)
    start = start if options.expired else choose_start(step, start)
    return Fit.of(step, step.run(start, options, select_strength), options.tol)


def _report_grid_end(fit: Fit, grid: Grid, table: Tuning, criterion: Any) -> Fit:
    """A search for a strength goes on until it has passed the best, but a grid may end before."""
    if isinstance(criterion, StARS) and criterion.threshold < table.scores[table.chosen] < np.inf:
        note = (
            f"The chosen point is not stable: its instability is {table.scores[table.chosen]:.2g}, "
            f"above {criterion.threshold:g}. Extend the grid to sparser graphs."
        )
        warn(SelectionWarning(note))
        return replace(fit, notes=(*fit.notes, note))
    notes = []
    for name, values in grid.values.items():
        value = grid.points[table.chosen][name]
        is_range = all(isinstance(v, Real) for v in values) and len(set(values)) > 2
        if is_range and value != 0 and value in (min(values), max(values)):
            end = "smallest" if value == min(values) else "largest"
            notes.append(
                f"{name}={value:.4g} is the grid's {end} value: a better one may be beyond."
            )
    return replace(fit, notes=(*fit.notes, *notes))


def _attach_table(fit: Fit, table: Tuning) -> Fit:
    notes = fit.notes
    if missing := np.count_nonzero(np.isnan(table.scores)):
        notes += (f"{missing} of {len(table.scores)} points have no score: see fit.tuning",)
    fit = replace(fit, tuning=table, notes=notes)
    if fit.converged and any(TIME_LIMIT in note for note in table.notes):
        ending = "the time limit cut the grid short"
        warn_not_certified(f"The fit is not certified, because {ending}.")
        return replace(fit, converged=False, ending=ending)
    return fit
