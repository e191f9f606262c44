"""Run several models on the same simulated data, and score them against the truth."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, product, repeat
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxgraph._keywords import forward_keywords
from cvxgraph._typing import Array
from cvxgraph.data.frames import Labels, align_labels
from cvxgraph.data.statistics import Groups, Statistics
from cvxgraph.data.tables import get_labels, validate_symmetric
from cvxgraph.errors import InputError, Keyword, warn, warn_not_certified
from cvxgraph.evaluate import simulate
from cvxgraph.evaluate.metrics import f_score, frobenius_error, is_kronecker, tnr, tpr
from cvxgraph.fitting.options import Options, fit_keywords
from cvxgraph.fitting.parallel import Failure, catch_failure, run_in_workers
from cvxgraph.fitting.result import Fit
from cvxgraph.models.model import Model, check_fit_keywords

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_METRICS: dict[str, Callable[[Array, Array], Any]] = {
    "f_score": f_score,
    "tpr": tpr,
    "tnr": tnr,
    "error": partial(frobenius_error, relative=True),
    "edges": lambda estimate, _: np.count_nonzero(np.triu(estimate, 1)),
}


@forward_keywords(
    Statistics.of, fit_keywords, exclude=["X", "covariance", "n_samples"], variadic=True
)
def compare(
    models: Mapping[str, Any] | Iterable[Any],
    truths: Any,
    n: int | Iterable[int],
    *,
    seeds: int | Iterable[int] = 10,
    sample: Callable[..., Any] | None = None,
    metrics: Mapping[str, Callable[[Any, Any], Any]] | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> pd.DataFrame:
    """Fit models to simulated data, and score them against the true graphs.

    The keywords after `progress` are passed to each `Model.fit`.

    Parameters
    ----------
    models : mapping or iterable
        The models, by name. Each is a `Model`, or a function of the data that returns a fit or
        matrices.
    truths : array_like, list, callable, or a mapping of them
        One truth, or several by name. Each is a matrix, a list of them, or a function of `seed=`
        that returns either. A list holds a tensor's modes, or groups if a model reads those.
    n : int | Iterable[int]
        The sample sizes.
    seeds : int | Iterable[int]
        The number of seeds, or the seeds themselves.
    sample : callable
        `sample(truth, n, seed=)` draws the data. By default they are Gaussian.
    metrics : mapping
        Further columns, or replacements, each a function of the estimate and the truth.
    n_jobs : int | None
        The number of joblib workers for the data sets.
    **keywords : Any
        The model's own fields, such as `mu` or `penalty__lam`. A model of groups or tensors takes
        the data keywords of `Groups.of` or `Tensors.of` in place of those above.

    Returns
    -------
    pd.DataFrame
        One row for each truth, sample size, seed and model.
    """
    import pandas as pd

    sizes: list[Any] = list(n) if isinstance(n, Iterable) else [n]
    seed_values: list[Any] = list(seeds if isinstance(seeds, Iterable) else range(seeds))
    for name, values, minimum in ("n", sizes, 1), ("seeds", seed_values, 0):
        if not values or not all(isinstance(v, Integral) for v in values) or min(values) < minimum:
            raise InputError(Keyword(name), " must be a positive integer, or a list of them.")
    trial = Trial(_name_models(models), sample, metrics or {}, keywords)
    for model in trial.models.values():
        if isinstance(model, Model):
            check_fit_keywords(type(model), keywords, "init")
    named_truths = truths if isinstance(truths, Mapping) else {"truth": truths}
    jobs = [
        (*truth, size, seed)
        for truth, size, seed in product(named_truths.items(), sizes, seed_values)
    ]
    if not jobs:
        raise ValueError("Give at least one truth.")
    results = run_in_workers(trial, jobs, Options(n_jobs=n_jobs, progress=progress), "data sets")
    columns = ["truth", "n", "seed", "model", *(DEFAULT_METRICS | dict(trial.metrics))]
    columns += ["seconds", "converged", "failure"]
    table = pd.DataFrame([row for rows in results for row in rows], columns=columns)
    table = table.astype({"converged": "boolean", "failure": "string"})
    _report_failures(table)
    return table


def _name_models(models: Any) -> dict[str, Any]:
    if not isinstance(models, Mapping):
        items = list(models) if isinstance(models, Iterable) else [models]
        names = [getattr(model, "__name__", type(model).__name__) for model in items]
        if len(set(names)) < len(names):
            raise ValueError('Models of one class need names: pass {"name": model, ...}.')
        models = dict(zip(names, items, strict=True))
    if not models:
        raise ValueError("Give at least one model.")
    for name, model in models.items():
        if isinstance(model, type) or not (isinstance(model, Model) or callable(model)):
            raise ValueError(
                f"{name!r} must be a model, such as cg.GraphicalLasso(), or a function of the data."
            )
    return dict(models)


@dataclass(frozen=True)
class Trial:
    """Fits every model to one data set, which is seeded by the truth's name, n and the seed."""

    models: dict[str, Any]
    sample: Callable[..., Any] | None
    metrics: Mapping[str, Callable[[Any, Any], Any]]
    keywords: dict[str, Any]

    @property
    def has_group_model(self) -> bool:
        models = self.models.values()
        return any(isinstance(model, Model) and issubclass(model.reads, Groups) for model in models)

    def __call__(self, name: Any, truth: Any, n: int, seed: int) -> list[dict[str, Any]]:
        key = [seed, zlib.crc32(str(name).encode())]
        truth = truth(seed=np.random.default_rng(key)) if callable(truth) else truth
        rows = []
        for label, model in self.models.items():
            # Drawn again for each model, since a function may write into its data.
            X = (self.sample or self._draw_gaussian)(
                truth, n, seed=np.random.default_rng([*key, n])
            )
            row = catch_failure(self._fit_and_score, model, X, truth)
            columns = {"failure": row.message} if isinstance(row, Failure) else row
            rows.append({"truth": name, "n": n, "seed": seed, "model": label, **columns})
        return rows

    def _draw_gaussian(self, truth: Any, n: int, seed: np.random.Generator) -> Any:
        if self.has_group_model:
            return [
                simulate.gaussian(precision, n, seed=seed) for precision in _list_matrices(truth)
            ]
        return simulate.tensor_normal(_list_matrices(truth), n, seed=seed)

    def _fit_and_score(self, model: Any, X: Any, truth: Any) -> dict[str, Any]:
        started = time.process_time()
        if isinstance(model, Model):
            result = model.fit(X, progress=False, **self.keywords)
        else:
            result = model(X)
        row: dict[str, Any] = {"seconds": time.process_time() - started}
        estimates = _get_unstandardised_matrices(result)
        truths = _list_matrices(truth, _get_nodes(result))
        if len(estimates) != len(truths):
            raise ValueError(f"There are {len(estimates)} estimates for {len(truths)} true graphs.")
        is_tensor = np.ndim(X[0]) > 1 and isinstance(X, np.ndarray)
        if result.per_mode if isinstance(result, Fit) else is_tensor:
            estimates, truths = map(_normalise_factors, (estimates, truths))
        for column, score in DEFAULT_METRICS.items():
            row[column] = np.mean(list(map(score, estimates, truths, strict=True)))
        arguments = (estimates, truths) if is_kronecker(truth) else (estimates[0], truths[0])
        row |= {column: score(*arguments) for column, score in self.metrics.items()}
        return row | {"converged": result.converged if isinstance(result, Fit) else None}


def _list_matrices(graphs: Any, nodes: Sequence[Labels] = ()) -> list[Array]:
    """A list of symmetric matrices. Labelled ones are reordered by `nodes`, if given."""
    matrices = graphs if is_kronecker(graphs) else [graphs]
    pairs = zip(matrices, chain(nodes, repeat(None)), strict=False)
    return [
        validate_symmetric(align_labels(M, labels, "The truth"), "Each graph")
        for M, labels in pairs
    ]


def _get_nodes(result: Any) -> list[Labels]:
    if isinstance(result, Fit):
        return [graph.labels for graph in result.graphs]
    return [get_labels(M, np.shape(M)[0]) for M in (result if is_kronecker(result) else [result])]


def _get_unstandardised_matrices(result: Any) -> list[Array]:
    if not isinstance(result, Fit):
        return _list_matrices(result)
    if not result.variances:
        return result.precisions
    pairs = zip(result.matrices, result.variances, strict=False)
    return [matrix / np.sqrt(np.outer(variances, variances)) for matrix, variances in pairs]


def _normalise_factors(modes: list[Array]) -> list[Array]:
    """Normalise each factor, since a Kronecker product's factors have no identifiable scale."""
    return [matrix / np.linalg.norm(matrix) for matrix in modes]


def _report_failures(table: pd.DataFrame) -> None:
    failed = table[table.failure.notna()]
    if len(failed):
        first = f"The first, of {failed.model.iloc[0]!r}, gave {failed.failure.iloc[0]}"
        if len(failed) == len(table):
            raise ValueError(f"Every fit failed. {first}")
        warn(UserWarning(f"{len(failed)} of {len(table)} fits failed, and have no scores. {first}"))
    if uncertified := (~table.converged).sum():
        warn_not_certified(
            f"{uncertified} of {len(table)} fits are not certified: see the column `converged`."
        )
