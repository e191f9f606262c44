"""Find the Gaussian likelihood in a loss: its precision is the argument of the log det."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.errors import InputError, Keyword
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.solvers.canonicalization.expressions import draw_value, evaluate
from cvxgraph.solvers.canonicalization.inspection import split_terms


class Gaussian(NamedTuple):
    """The term  weight * (tr(S precision) - log det precision)  of a loss."""

    weight: float
    precision: cp.Expression
    graph: GraphVariable | None  # if the precision is a graph's matrix
    in_graph: bool = False  # whether S enters as that graph's `covariance`


def find_gaussian_terms(subproblem: Subproblem, covariances: Sequence[Array]) -> list[Gaussian]:
    """One for each covariance in turn, if the loss is their sum and a constant. Else none."""
    found, rest = [], []
    for factor, term in split_terms(subproblem.loss, 1.0):
        graph = next((g for g in subproblem.graphs if term is g.log_det_term), None)
        if isinstance(term, cp.log_det):
            P = graph.matrix if graph else term.args[0]  # without a Laplacian's completion
            found.append(Gaussian(-evaluate(factor).item(), P, graph))
        elif not term.is_constant():
            rest.append((factor, term))
    shapes = [g.precision.shape for g in found] == [S.shape for S in covariances]
    if subproblem.refresh or not shapes or not all(term.is_affine() for _, term in rest):
        return []

    def evaluate_parts(point: dict[int, Array]) -> Array:
        each = zip(found, covariances, strict=True)
        traces = [-g.weight * (S * evaluate(g.precision, point)).ravel() for g, S in each]
        return np.concatenate([*traces, *(np.ravel(evaluate(f * t, point)) for f, t in rest)])

    # Two affine functions that differ by the same at two random points differ by a constant.
    rng, variables = np.random.default_rng(0), subproblem.loss.variables()
    samples = [evaluate_parts({id(v): draw_value(v, rng) for v in variables}) for _ in range(2)]
    change = samples[1] - samples[0]
    if abs(change.sum()) > 1e-11 * np.abs(samples).sum():
        return []
    return [_locate_covariance(g, S, subproblem) for g, S in zip(found, covariances, strict=True)]


def _locate_covariance(gaussian: Gaussian, S: Array, subproblem: Subproblem) -> Gaussian:
    graph = gaussian.graph
    if graph is None or subproblem.get_coefficients(graph).trace != gaussian.weight:
        return gaussian
    deviations = np.sqrt(S.diagonal())
    same = abs(graph.covariance - S) <= 1e-10 * np.outer(deviations, deviations)
    return gaussian._replace(in_graph=bool(same.all()))


def create_non_gaussian_error(model: Any) -> InputError:
    return InputError(
        Keyword("missing", "em"),
        f" needs a Gaussian model, and {type(model).__name__} is not one: its loss must be "
        "tr(S P) - log det P for the samples' own covariance S, with no refresh. A model that "
        "reads only a table's covariance can take ",
        Keyword("missing", "pairwise"),
        ".",
    )
