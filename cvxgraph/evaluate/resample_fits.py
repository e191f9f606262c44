"""The two fits that each resample gets.

One has the model's penalty, and chooses edges. The other has none, so that its weights vary around
the truth. It keeps to one set of edges, and `debias` then covers every other pair.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.evaluate.debias import compute_edge_weights, debias, has_newton_step
from cvxgraph.fitting.loop import Iterate, Matrices
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.parallel import Failure, catch_failure
from cvxgraph.fitting.result import Fit
from cvxgraph.fitting.step import Step
from cvxgraph.fitting.step_sequence import StepSequence
from cvxgraph.fitting.strength import build_lasso, compute_noise_level
from cvxgraph.modeling.penalties import L1, is_linear, to_lasso
from cvxgraph.models.model import Model
from cvxgraph.models.support import restrict_to_support
from cvxgraph.settings.evaluate import BOOTSTRAP
from cvxgraph.settings.selection import GEOMETRIC_GRID, SEARCH


@dataclass
class ResampleTotals:
    """Sums over resamples, with an entry for each pair of each graph in turn."""

    fit_count: int = 0
    selection_counts: Any = 0
    refit_count: int = 0
    deviations: Any = 0.0  # of the weights, from their estimate on all the data
    squared_deviations: Any = 0.0
    uncertified: int = 0
    failures: dict[int, str] = field(default_factory=dict)

    def add(self, other: ResampleTotals) -> None:
        for name, value in vars(other).items():
            own = getattr(self, name)
            setattr(self, name, own | value if name == "failures" else own + value)


class ResampleFitter:
    """Fits one model to one data set after another. `step` is that of the last fit."""

    step: Step

    def __init__(self, model: Model, warm_start: Matrices, options: Options) -> None:
        self.model, self.warm_start, self.options = model, warm_start, options
        self.steps, self.uncertified_count = StepSequence(), 0

    def __call__(self, data: Any, start: Matrices | None = None) -> Iterate:
        if self.options.expired:
            raise ValueError("The time limit was reached.")
        self.step = step = self.steps.create_step(self.model, data)
        # The start decides where a non-convex fit ends, so the full fit would bias the frequencies.
        is_convex = all(block.is_convex for block in step.blocks) and not step.e_step
        start = start or (self.warm_start if is_convex else self.model.start(step.data))
        try:
            last = step.run(start, self.options).last
        except Exception:
            self.steps.clear()
            raise
        self.uncertified_count += not step.prove(last, proofs=False).holds(self.options.tol)
        return last


def _has_surrogate_loss(step: Step) -> bool:
    return bool(step.e_step) or any(block.subproblem.is_surrogate for block in step.blocks)


def _count_samples_per_node(step: Step) -> Array:
    """For each graph. The samples of a tensor's mode are its fibres."""
    return np.array([block.data.n_samples / g.size for block in step.blocks for g in block.graphs])


class BootstrapPlan:
    """What a worker needs: models with every strength fixed, the data, and the full estimate."""

    def __init__(self, fit: Fit, step: Step, data: Any, options: Options) -> None:
        self.data, self.options = data, options.for_inner_loop(options.tol, options.max_iter)
        self.inexact_options = options.for_inner_loop(SEARCH.tol, GEOMETRIC_GRID.max_steps)
        self.start, self.kinds = fit.matrices, fit.kinds
        self.penalised = fit.model.with_params(penalty=fit.penalty)
        self.lasso, self.debiases = _create_lasso_start(fit, step), has_newton_step(step)
        # On a surrogate loss, the Newton step falls short. Without that step, only the graph's
        # zeros may identify any other variables.
        has_only_graphs = not any(block.subproblem.variables for block in step.blocks)
        prefers_dense = _has_surrogate_loss(step) if self.debiases else has_only_graphs
        is_dense = (
            prefers_dense
            and min(_count_samples_per_node(step)) >= BOOTSTRAP.min_dense_samples_per_node
        )
        self.every_pair = self.debiases or is_dense
        if is_dense:
            self.unpenalised = fit.model.with_params(penalty=L1(0))
        else:
            others = self._find_likely_edges(fit, step) if self.debiases else ()
            self.unpenalised = restrict_to_support(fit.model, fit, others)
        refit = ResampleFitter(self.unpenalised, self.start, self.options)
        self.estimate = catch_failure(self._estimate_weights, refit, data)

    def _find_likely_edges(self, fit: Fit, step: Step) -> Matrices:
        """The lasso at the noise level. The Newton step cannot make up for many strong edges that
        a fit has missed. A Laplacian's lasso is dense, so that keeps its own penalty."""
        penalties = []
        for block in step.blocks:
            lassos = build_lasso(block, compute_noise_level(block))
            each = zip(block.graphs, lassos, block.penalties, strict=True)
            penalties += [lasso if graph.kind == "precision" else h for graph, lasso, h in each]
        model = fit.model.with_params(penalty=penalties)
        fitter = ResampleFitter(model, self.start, self.inexact_options)
        last = catch_failure(fitter, self.data, self.start)
        return () if isinstance(last, Failure) else last.matrices

    def _estimate_weights(self, refit: ResampleFitter, data: Any) -> Array:
        last = refit(data, self.start)
        matrices = debias(refit.step, last) if self.debiases else map(np.asarray, last.matrices)
        return np.hstack(list(map(compute_edge_weights, matrices, self.kinds, strict=True)))

    def run(self, resamples: list[Array], first_index: int) -> ResampleTotals:
        select = ResampleFitter(self.penalised, self.start, self.options)
        refit = ResampleFitter(self.unpenalised, self.start, self.options)
        lasso = self.lasso and ResampleFitter(self.lasso, self.start, self.inexact_options)
        totals = ResampleTotals()

        def fit_resample(rows: Array) -> None:
            data = self.data.take(rows)
            last = select(data, lasso(data).matrices if lasso else None)
            selection_counts = [
                compute_edge_weights(np.asarray(M), "symmetric") != 0 for M in last.matrices
            ]
            totals.add(ResampleTotals(fit_count=1, selection_counts=np.hstack(selection_counts)))
            if not isinstance(self.estimate, Failure):
                deviations = self._estimate_weights(refit, data) - self.estimate
                totals.add(
                    ResampleTotals(
                        refit_count=1, deviations=deviations, squared_deviations=deviations**2
                    )
                )

        for index, rows in enumerate(resamples, first_index):
            if failure := catch_failure(fit_resample, rows):
                totals.failures[index] = failure.message
        totals.uncertified = select.uncertified_count + refit.uncertified_count
        return totals


def _create_lasso_start(fit: Fit, step: Step) -> Model | None:
    """The weak lasso from which a concave penalty starts, as it did while it was being chosen."""
    is_chosen = [g.path is not None and not is_linear(g.penalty, len(g.labels)) for g in fit.graphs]
    if not any(is_chosen):
        return None
    # For a Laplacian, as weak as the data allow.
    weakest = np.minimum(SEARCH.lasso_start_factor / 2, 1 / _count_samples_per_node(step))
    factors = np.where(np.equal(fit.kinds, "laplacian"), weakest, SEARCH.lasso_start_factor)
    each = zip(fit.graphs, factors, is_chosen, strict=True)
    penalties = [to_lasso(g.penalty, factor) if own else g.penalty for g, factor, own in each]
    return fit.model.with_params(penalty=penalties)
