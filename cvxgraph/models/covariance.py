"""The covariance that a fit estimates, read from the Gaussian terms of its model's loss."""

from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.statistics import Groups, Statistics
from cvxgraph.data.tables import get_parts
from cvxgraph.data.tensor_groups import TensorGroups
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.gaussian import Gaussian, find_gaussian_terms
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.solvers.canonicalization.expressions import evaluate


def compute_covariances(model: Any, fit: Fit) -> list[Array]:
    """Return the covariance of each group, or the Kronecker factor of each mode."""
    model = model.with_params(extra=None, constraints=None)  # neither is part of the loss
    if model.reads is TensorGroups:
        raise _create_error(model, "each group has its own Kronecker factors, so invert those")
    if fit.per_mode:
        return _compute_kronecker_factors(model, fit)
    data = fit.data
    if data is None or any(getattr(part, "offset", None) for part in get_parts(data)):
        tables = tuple(_create_identity_statistics(graph.labels) for graph in fit.graphs)
        data = Groups(tables) if model.reads is Groups else tables[0]
    subproblem, terms = _find_terms(model, data)
    covariances = []
    for term in terms:
        if term.graph is not None:
            index = subproblem.graphs.index(term.graph)
            covariances.append(_invert(fit.matrices[index], term.graph.kind))
            continue
        # A user's expression may depend on the data, or add its own J to a Laplacian.
        is_builtin = type(model).__module__.startswith("cvxgraph.")
        if fit.data is None and not is_builtin:
            raise _create_error(model, "its precision needs the data, which a stored fit lacks")
        if "laplacian" in fit.kinds or term.precision.shape != fit.graphs[0].matrix.shape:
            raise _create_error(model, "its log det is not that of a precision of the nodes")
        values = subproblem.substitute_matrices(fit.matrices)
        # The variables of the loss come first in both, and unnamed ones differ in their names.
        values |= dict(zip(map(id, subproblem.variables), fit.variables.values(), strict=False))
        covariances.append(_invert(evaluate(term.precision, values), "precision"))
    return covariances


def _compute_kronecker_factors(model: Any, fit: Fit) -> list[Array]:
    if not model.step.normalises:
        raise _create_error(model, "its precision is not a Kronecker product of its matrices")
    for mode, graph in enumerate(fit.graphs):
        _, (term,) = _find_terms(model, _create_identity_statistics(graph.labels, mode))
        if term.graph is None:
            raise _create_error(model, f"the matrix of mode {mode} is not that mode's precision")
    scale = fit.scale ** (1 / len(fit.graphs))
    return [_invert(scale * M, kind) for M, kind in zip(fit.matrices, fit.kinds, strict=True)]


def _create_identity_statistics(labels: list[Any], mode: int | None = None) -> Statistics:
    """A substitute for the data, which suffices to find the structure of the loss."""
    return Statistics(np.eye(len(labels)), labels, mode=mode)


def _find_terms(model: Any, data: Any) -> tuple[Subproblem, list[Gaussian]]:
    try:
        subproblem = model.stated(data, patterns=())
    except ValueError as error:
        raise _create_error(model, "its loss cannot be stated from this fit alone") from error
    if not (terms := find_gaussian_terms(subproblem, model.covariances(data))):
        raise _create_error(model, "its loss is not the Gaussian tr(S P) - log det P")
    return subproblem, terms


def _invert(matrix: Array, kind: str) -> Array:
    if kind == "laplacian":  # pinv(L) = inv(L + c J) - J / c for a connected graph and any c > 0
        size, degree = len(matrix), matrix.diagonal().mean()
        inverse = np.linalg.inv(matrix + degree / size) - 1 / (degree * size)
    else:
        inverse = np.linalg.inv(matrix)
    return (inverse + inverse.T) / 2


def _create_error(model: Any, cause: str) -> ValueError:
    return ValueError(f"{type(model).__name__} gives no fitted covariance: {cause}.")
