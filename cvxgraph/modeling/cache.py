"""Reuse a compiled subproblem, but only after comparing it with one that was stated afresh.

Stating a problem is cheap and compiling it is not. Two statements are the same problem if their
expression trees are equal, node by node. Only the graphs' covariances and each `Factor` may differ,
because those reach the compiled problem through parameters.
"""

from numbers import Number
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxgraph.modeling.penalties import Family
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.solvers.canonicalization.cvxpy_compat import Leaf
from cvxgraph.solvers.canonicalization.expressions import evaluate, get_value
from cvxgraph.solvers.canonicalization.inspection import split_terms

GRAPH_NODES = "entries", "matrix", "trace", "l1", "log_det_term", "log_constant"


class Factor(cp.Parameter):
    """The coefficient of one term of `extra`. A user's own parameters are never assigned to."""


def parameterize_factors(subproblem: Subproblem) -> Subproblem:
    """Give each term of `extra` a `Factor`, so that a grid over its weight compiles once."""
    terms = [(evaluate(factor).item(), term) for factor, term in split_terms(subproblem.extra, 1.0)]
    if not subproblem.standard and all((factor * term).is_convex() for factor, term in terms):
        subproblem.extra = sum(
            cp.multiply(Factor(value=factor, nonneg=factor > 0, nonpos=factor < 0), term)
            for factor, term in terms
            if factor
        ) + cp.Constant(0.0)
    return subproblem


def update_if_equal(cached: Subproblem, fresh: Subproblem) -> bool:
    """If the two are the same problem, give `cached` the parameter values of `fresh`."""
    matcher = TreeMatcher()
    # A refresh is code, which cannot be compared.
    if cached.refresh or fresh.refresh or not have_equal_masks(cached, fresh):
        return False
    graphs = list(zip(cached.graphs, fresh.graphs, strict=True))
    if not all(matcher.pair_graphs(*pair) for pair in graphs):
        return False
    if not matcher.match(cached.expressions, fresh.expressions):
        return False
    for old, new in graphs:
        old.set_checked_covariance(new.covariance)
    for factor, other in matcher.factors:
        factor.value = other.value
    return True


def have_equal_masks(one: Subproblem, other: Subproblem) -> bool:
    """Whether the graphs correspond in kind, order and allowed edges."""
    return len(one.graphs) == len(other.graphs) and all(
        (type(a), a.size, a.index) == (type(b), b.size, b.index)
        and ((a.mask is b.mask) or np.array_equal(a.allowed, b.allowed))
        for a, b in zip(one.graphs, other.graphs, strict=True)
    )


class TreeMatcher:
    """Compares expression trees under a one-to-one correspondence of their variables."""

    def __init__(self) -> None:
        self.forward: dict[int, Any] = {}
        self.backward: dict[int, Any] = {}
        self.factors: list[tuple[Factor, Factor]] = []

    def _pair(self, old: Any, new: Any) -> None:
        self.forward[id(old)], self.backward[id(new)] = new, old

    def pair_graphs(self, old: GraphVariable, new: GraphVariable) -> bool:
        for name in GRAPH_NODES:
            self._pair(getattr(old, name), getattr(new, name))
        return old.labels == new.labels and (
            old.pattern is new.pattern or np.array_equal(old.pattern.flat, new.pattern.flat)
        )

    def match(self, old: Any, new: Any) -> bool:
        if id(old) in self.forward or id(new) in self.backward:
            return self.forward.get(id(old)) is new
        if type(old) is not type(new):
            return False
        if isinstance(old, list | tuple):
            return len(old) == len(new) and all(map(self.match, old, new, strict=True))
        if isinstance(old, Leaf):
            return self._match_leaves(old, new)
        if hasattr(old, "get_data"):
            return self.match(*map(_get_children, (old, new)))
        if sp.issparse(old):
            return old.shape == new.shape and not (old != new).nnz
        if isinstance(old, np.ndarray):
            return np.array_equal(old, new)
        return old is new or (isinstance(old, Number | str | slice | range | Family) and old == new)

    def _match_leaves(self, old: Leaf, new: Leaf) -> bool:
        attributes = (list(leaf.attributes.values()) for leaf in (old, new))
        if old.shape != new.shape or not self.match(*attributes):
            return False
        if isinstance(old, cp.Variable):
            self._pair(old, new)
            return _get_given_name(old) == _get_given_name(new)
        if isinstance(old, Factor):
            self._pair(old, new)
            self.factors.append((old, new))
            return True
        return self.match(get_value(old), get_value(new))


def _get_children(node: Any) -> list[Any]:
    data = list(node.get_data() or ())
    # The last item of a constraint's data is its id.
    return [*node.args, *(data[:-1] if isinstance(node, cp.Constraint) else data)]


def _get_given_name(variable: cp.Variable) -> str | None:
    return None if variable.name() == f"var{variable.id}" else variable.name()
