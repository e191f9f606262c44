"""Choose each `lam` that a block's penalties omit."""

from dataclasses import replace

import numpy as np

from cvxgraph.errors import NoOptimumError
from cvxgraph.fitting.loop import Matrices, create_progress_bar
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.fitting.step import Selection
from cvxgraph.modeling.penalties import needs_strength
from cvxgraph.resources import require_resources
from cvxgraph.selection.criteria import choose_criterion
from cvxgraph.selection.edge_count import Bisection, Edges
from cvxgraph.selection.geometric_grid import GeometricGrid
from cvxgraph.selection.path import Path
from cvxgraph.selection.search import search
from cvxgraph.settings.selection import SEARCH


def select_strength(block: Reweight, start: Matrices | None, options: Options) -> Selection:
    """Search for the best strength under `options.selection`."""
    entry_count = sum(graph.size**2 for graph in block.graphs)
    task = f"Choosing lam for {max(g.size for g in block.graphs)} variables"
    require_resources(
        task, SEARCH.bytes_per_entry * entry_count, SEARCH.seconds_per_entry * entry_count
    )
    criterion = choose_criterion(block, options.selection)
    space_class = Bisection if isinstance(criterion, Edges) else GeometricGrid
    space = space_class(block, start, replace(options, selection=criterion))
    with create_progress_bar(options, "strengths") as bar:
        trials, best = search(space, bar.update)

    chosen, finished = trials[best], not options.expired
    if not chosen.point.solutions:
        raise block.subproblem.explain_error(NoOptimumError("No lam gives an optimum."))
    frequencies = chosen.score.frequencies
    path = Path(
        space.scorer.criterion.name,
        np.array([trial.candidate for trial in trials]),
        np.array([trial.score.value for trial in trials]),
        np.array([trial.point.edge_count for trial in trials]),
        [trial.point.matrices for trial in trials],
        best,
        None if frequencies is None else frequencies.toarray(),
        finished,
        (*(space.report(chosen) if finished else ()), *space.scorer.notes),
    )
    paths = [path if needs_strength(h) else None for h in block.requested_penalties]
    penalties = space.path_fitter.build_penalties(block, path.strength)
    return Selection(penalties, paths, chosen.point.solutions)
