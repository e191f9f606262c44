"""The bootstrap: edge selection frequencies, and confidence intervals for edge weights."""

from itertools import batched
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import stdtrit

from cvxgraph._keywords import forward_keywords
from cvxgraph._typing import Array
from cvxgraph.data.statistics import Statistics
from cvxgraph.errors import InputError, Keyword, warn, warn_not_certified
from cvxgraph.evaluate.bootstrap_result import Bootstrap, Spread
from cvxgraph.evaluate.resample_fits import BootstrapPlan, ResampleTotals
from cvxgraph.evaluate.resampling import Resampler
from cvxgraph.fitting.options import fit_keywords
from cvxgraph.fitting.parallel import Failure, run_in_workers
from cvxgraph.fitting.result import Fit
from cvxgraph.models.model import Model, run_fit
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.settings.evaluate import BOOTSTRAP


@forward_keywords(Statistics.of, fit_keywords, variadic=True)
@one_blas_thread()
def bootstrap(
    model: Model,
    X: Any = None,
    *,
    resamples: int = 100,
    seed: int | np.random.Generator | None = 0,
    level: float = 0.95,
    block: int = 1,
    halves: bool = False,
    init: Any = None,
    **keywords: Any,
) -> Bootstrap:
    """Each edge's selection frequency, and an interval for its weight with coverage `level`.

    An omitted `lam` is chosen once, on all the data.

    Parameters
    ----------
    model : Model
        The model, such as `cg.GraphicalLasso()` or `fit.model`.
    X : array_like, or a list of them
        The samples, as the model reads them: a table of shape (n, p), a list with a table for each
        group, or a tensor of shape (n, m_1, ..., m_K).
    resamples : int
        The number of resamples, at least 2. With `halves`, it is rounded up to an even number.
    seed : int | np.random.Generator | None
        The seed of the resamples.
    level : float
        The coverage of the intervals, strictly between 0 and 1.
    block : int
        For a time series, the number of consecutive samples that are drawn together.
    halves : bool
        Whether to draw halves without replacement, in disjoint pairs, as `Bootstrap.stable`
        requires.
    **keywords : Any
        The model's own fields, such as `mu` or `penalty__lam`. A model of groups or tensors takes
        the data keywords of `Groups.of` or `Tensors.of` in place of those above.

    Returns
    -------
    Bootstrap
        The fit to all the data, with the frequencies and intervals.

    Examples
    --------
    >>> truth = cg.simulate.precision_from(cg.simulate.chain(5, seed=0))
    >>> X = cg.simulate.gaussian(truth, 500, seed=0)
    >>> result = cg.bootstrap(cg.GraphicalLasso(cg.L1(0.1)), X, resamples=4)
    >>> float(result.frequency[0, 1])
    1.0
    """
    _check_arguments(model, resamples, block, level)
    model, data, options = model.prepare(X, **keywords)
    resampler = Resampler(data.strata, block, halves)
    resample_count = resamples + (halves and resamples % 2)
    batch_size = BOOTSTRAP.batch_size
    with options.activate():
        step = model.create_step(data)
        fit = run_fit(step, init, options)
        plan = BootstrapPlan(fit, step, data, options)
        batches = batched(resampler.generate(resample_count, seed), batch_size, strict=False)
        jobs = ((list(rows), batch_size * k) for k, rows in enumerate(batches))
        totals, description = ResampleTotals(), f"batches of {batch_size} resamples"
        for batch_totals in run_in_workers(
            plan.run, jobs, options, description, -(-resample_count // batch_size)
        ):
            totals.add(batch_totals)
    _report_failures(totals, plan, resample_count)
    return Bootstrap(
        fit,
        tuple(_summarise_graphs(plan, totals, resampler, level, fit)),
        tuple(graph.pair_count for graph in step.graphs),
        resample_count,
        totals.failures,
        totals.uncertified,
        level,
        halves,
        plan.every_pair,
    )


def _check_arguments(model: Any, resamples: Any, block: Any, level: float) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"Pass a model, such as cg.GraphicalLasso() or fit.model, not {model!r}.")
    for name, value, minimum in ("resamples", resamples, 2), ("block", block, 1):
        if not isinstance(value, Integral) or value < minimum:
            cause = f" must be an integer, at least {minimum}, not {value}."
            raise InputError(Keyword(name), cause)
    if not 0 < level < 1:
        raise InputError(Keyword("level"), f" must lie strictly between 0 and 1, not {level}.")


def _report_failures(totals: ResampleTotals, plan: BootstrapPlan, resample_count: int) -> None:
    if totals.failures:
        first = next(iter(totals.failures.values()))
        message = (
            f"{len(totals.failures)} of {resample_count} resamples failed. The first gave {first}"
        )
        if not totals.fit_count:
            raise ValueError(message)
        warn(UserWarning(f"{message} They are excluded, and listed in .failures."))
    if isinstance(plan.estimate, Failure):
        cause = f"the chosen edges cannot be fitted without the penalty. {plan.estimate.message}"
        warn(UserWarning(f"There are no intervals, because {cause}"))
    if totals.uncertified:
        warn_not_certified(f"{totals.uncertified} fits to resamples are not certified.")


def _summarise_graphs(
    plan: BootstrapPlan, totals: ResampleTotals, resampler: Resampler, level: float, fit: Fit
) -> list[Spread]:
    estimate = margin = np.full(len(totals.selection_counts), np.nan)
    if not isinstance(plan.estimate, Failure) and totals.refit_count > 1:
        estimate, margin = plan.estimate, _compute_half_width(totals, resampler, level)
    offsets = np.cumsum([len(M) * (len(M) - 1) // 2 for M in fit.matrices])[:-1]
    columns = (
        np.split(x, offsets) for x in (totals.selection_counts / totals.fit_count, estimate, margin)
    )
    return [
        Spread.of(graph, *values, every_pair=plan.every_pair)
        for graph, *values in zip(fit.graphs, *columns, strict=True)
    ]


def _compute_half_width(totals: ResampleTotals, resampler: Resampler, level: float) -> Array:
    """The half-width of a Student's t interval, for the numbers of blocks and resamples.

    A half-sample estimate has the same variance around the full estimate as a bootstrap one.
    """
    refit_count, block_count = totals.refit_count, resampler.block_count
    variance = np.maximum(totals.squared_deviations - totals.deviations**2 / refit_count, 0) / (
        refit_count - 1
    )
    effective_count = (
        refit_count / 2 if resampler.halves else refit_count - 1
    )  # complementary halves count once
    degrees_of_freedom = 1 / (1 / effective_count + 1 / (block_count - 1))
    return stdtrit(degrees_of_freedom, (1 + level) / 2) * np.sqrt(
        variance * block_count / (block_count - 1)
    )
