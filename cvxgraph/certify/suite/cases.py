"""The data sets of a suite for a user's model: user-supplied, or generated from easy to hard."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.statistics import Groups
from cvxgraph.data.tensor_groups import TensorGroups
from cvxgraph.data.tensors import Tensors
from cvxgraph.models.model import Model
from cvxgraph.numerics.tensor import mode_product


class Case(NamedTuple):
    name: str
    tag: str
    description: str
    samples: Any  # centred; a list for a model of groups


def generate_cases(model: Model, data: Mapping[str, Any] | None, size: Any) -> Iterator[Case]:
    if issubclass(model.reads, TensorGroups):
        raise ValueError(
            "The suite does not support a model of groups of tensors, such as "
            f"{type(model).__name__}. Compare your solver with the problems of "
            "model.iterate_subproblems."
        )
    if data is not None:
        for name, X in data.items():
            if not re.fullmatch(r"\w{1,30}", str(name), re.ASCII):
                raise ValueError(f"Name data by up to 30 letters, digits and _, not {name!r}.")
            prepared = model.prepare(X)[1]
            X = (
                [group.samples for group in prepared]
                if isinstance(prepared, Groups)
                else prepared.samples
            )
            yield Case(name, "own", "Your data", X)
        return
    shape, count = _infer_shape(model, size)
    for seed, (name, tag, description, correlation, n, units) in enumerate(CASES):
        # Unlike a Generator's, this stream is frozen: every NumPy gives the same problems.
        rng = np.random.RandomState(seed)
        tables = [_draw_samples(rng, shape, correlation, n, units, name) for _ in range(count)]
        yield Case(name, tag, description, tables if model.reads is Groups else tables[0])


def _infer_shape(model: Model, size: Any) -> tuple[tuple[int, ...], int]:
    """The shape of one sample and the number of groups, inferred from the model's arrays."""
    is_list = isinstance(model.penalty, list | tuple)
    penalties = list(model.penalty) if is_list else [model.penalty]
    masks = list(model.mask) if isinstance(model.mask, list | tuple) else [model.mask]
    count = max(len(penalties), len(masks), 2)
    array_fields = [
        x for f in fields(model)[4:] if isinstance(x := getattr(model, f.name), np.ndarray)
    ]

    def infer_order(arrays: list[Any], default: int) -> int:
        return next((len(x) for x in arrays if np.ndim(x)), default)

    lams = [getattr(h, "lam", None) for h in penalties]
    if size is not None:
        shape = tuple(np.atleast_1d(size).tolist())
    elif model.reads is Tensors:
        shape = tuple(infer_order(lams[k : k + 1] + masks[k : k + 1], 5 + k) for k in range(count))
    else:
        shape = (infer_order(lams + [m for m in masks if np.ndim(m) == 2] + array_fields, 12),)
    return shape, count if model.reads is Groups else 1


def _compute_lags(p: int) -> Array:
    return abs(np.subtract.outer(range(p), range(p)))


def _create_ring_covariance(p: int) -> Array:
    """A ring's covariance: partial correlations are positive at lag 1 and negative at lag 3."""
    ring = np.minimum(_compute_lags(p), p - _compute_lags(p))
    return np.linalg.inv(np.eye(p) - 0.25 * (ring == 1) + 0.2 * (ring == 3))


def _create_star_covariance(p: int) -> Array:
    loadings = np.r_[1, np.full(p - 1, 0.6)]
    return np.outer(loadings, loadings) + np.diag(1 - loadings**2)


def _create_block_covariance(p: int) -> Array:
    return 0.6 * np.equal.outer(np.arange(p) % 3, np.arange(p) % 3) + 0.4 * np.eye(p)


def _create_chain_covariance(p: int, rho: float = 0.5) -> Array:
    return rho ** _compute_lags(p)


# name, tags, description, covariance of each mode, samples for each variable, first and last unit
CASES: list[tuple[str, str, str, Any, float, tuple[float, float]]] = [
    ("chain", "easy", "A chain", _create_chain_covariance, 10, (1, 1)),
    ("ring", "easy", "A ring with chords of the other sign", _create_ring_covariance, 30, (1, 1)),
    ("blocks", "easy", "Three components", _create_block_covariance, 20, (1, 1)),
    ("hub", "hubs", "One node tied to all others", _create_star_covariance, 10, (1, 1)),
    (
        "heavy_tails",
        "heavy_tails",
        "A chain, from Student's t with 3 degrees",
        _create_chain_covariance,
        10,
        (1, 1),
    ),
    (
        "few_samples",
        "singular",
        "Fewer samples than variables",
        _create_chain_covariance,
        0.6,
        (1, 1),
    ),
    (
        "correlated",
        "ill_conditioned",
        "0.99^|i-j|",
        lambda p: _create_chain_covariance(p, 0.99),
        10,
        (1, 1),
    ),
    (
        "small_units",
        "units",
        "A chain, with deviations of 0.1",
        _create_chain_covariance,
        10,
        (0.1, 0.1),
    ),
    (
        "large_units",
        "units",
        "A chain, with deviations of 10",
        _create_chain_covariance,
        10,
        (10, 10),
    ),
    (
        "mixed_units",
        "units",
        "A chain, with deviations from 0.1 to 10",
        _create_chain_covariance,
        10,
        (0.1, 10),
    ),
]


def _draw_samples(
    rng: Any,
    shape: tuple[int, ...],
    covariance: Any,
    n: float,
    units: tuple[float, float],
    name: str,
) -> Array:
    X = rng.standard_normal((max(2, int(n * max(shape) ** 2 / np.prod(shape))), *shape))
    for k, order in enumerate(shape):
        deviations = np.geomspace(*units, order) if k == 0 else np.ones(order)
        X = mode_product(X, deviations[:, None] * np.linalg.cholesky(covariance(order)), k)
    if name == "heavy_tails":
        X /= np.sqrt(rng.chisquare(3, len(X))).reshape(-1, *[1] * len(shape))
    return np.round(X - X.mean(axis=0), 6)
