"""Merge the terms or constraints of a Python loop into one vectorised expression.

Expressions match if they apply the same atoms to entries of the same base expressions, or of any
variables. In the merged expression, each node is a matrix whose column k is that node of expression
k, flattened.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import CANONICALIZATION
from cvxgraph.solvers.canonicalization.coefficients import (
    UnsupportedExpressionError,
    evaluate_constant,
    get_separable_power,
)
from cvxgraph.solvers.canonicalization.cvxpy_compat import (
    AddExpression,
    DivExpression,
    Elementwise,
    Hstack,
    Leaf,
    MulExpression,
    NegExpression,
    Pnorm,
    PnormApprox,
    Promote,
    Sum,
    index,
    special_index,
    transpose,
)
from cvxgraph.solvers.canonicalization.expressions import evaluate, find_parameters
from cvxgraph.solvers.canonicalization.inspection import describe_expression, split_terms

SELECTIONS = index, special_index, transpose, cp.reshape
ELEMENTWISE = {AddExpression, NegExpression, cp.multiply, DivExpression, Promote}
ELEMENTWISE |= {Equality, Inequality}
# For each atom with one output, the same function of each column of its arguments.
REDUCTIONS: dict[type, Callable[..., cp.Expression]] = {
    Sum: lambda u: cp.sum(u, axis=0),
    cp.max: lambda u: cp.max(u, axis=0),
    cp.min: lambda u: cp.min(u, axis=0),
    cp.norm1: lambda u: cp.sum(cp.abs(u), axis=0),
    cp.norm_inf: lambda u: cp.max(cp.abs(u), axis=0),
    cp.log_sum_exp: lambda u: cp.log_sum_exp(u, axis=0),
    Pnorm: lambda u: cp.norm(u, 2, axis=0),
    PnormApprox: lambda u: cp.norm(u, 2, axis=0),
    cp.quad_over_lin: lambda u, y: cp.sum(cp.square(u), axis=0) / cp.vec(y, order="F"),
    MulExpression: lambda u, v: cp.sum(cp.multiply(u, v), axis=0),
}
# In a constraint, one cone for a sum of squares is faster than one for each square.
REDUCTIONS_IN_CONSTRAINTS = REDUCTIONS.keys() - {cp.quad_over_lin}


class Template(NamedTuple):
    """A node, with a key that is equal for matching nodes.

    A leaf has `values`: those of a constant, or the indices of its entries in the base `node`.
    """

    key: Any
    node: Any
    args: Sequence[Template] = ()
    values: Array | None = None


class Vectorizer:
    """`originals` has the constraints that each merged one replaces, by its id."""

    def __init__(self) -> None:
        self.originals: dict[int, list[cp.Constraint]] = {}
        self._bases: dict[int, tuple[cp.Expression, Array]] = {}  # with their entries' indices

    def vectorize(self, problem: cp.Problem) -> cp.Problem:
        """An equivalent problem, which is `problem` itself if nothing matches."""
        objective, constraints = self._merge_terms(problem.objective), problem.constraints
        merged = []
        for indices, constraint in self._iterate_merged(constraints, REDUCTIONS_IN_CONSTRAINTS):
            originals = [constraints[k] for k in indices]
            if self._is_equal(constraint.expr, [(1.0, c.expr) for c in originals]):
                self.originals[constraint.id] = originals
                merged.append(constraint.set_label(_describe_loop(originals)))
        if objective is problem.objective and not merged:
            return problem
        replaced = {c.id for originals in self.originals.values() for c in originals}
        return cp.Problem(objective, [c for c in constraints if c.id not in replaced] + merged)

    def _merge_terms(self, objective: Any) -> Any:
        terms = dict(enumerate(split_terms(objective.expr, 1.0)))
        merged = []
        for indices, row in self._iterate_merged([term for _, term in terms.values()], REDUCTIONS):
            factors, nodes = zip(*(originals := [terms[k] for k in indices]), strict=True)
            is_fixed = not find_parameters(factors)
            weights = np.hstack(list(map(evaluate, factors))) if is_fixed else cp.hstack(factors)
            weighted = cp.multiply(weights, cp.vec(row, order="F"))
            if type(objective)(total := cp.sum(weighted)).is_dcp() and self._is_equal(
                weighted, originals
            ):
                merged.append(total.set_label(_describe_loop(nodes)))
                for k in indices:
                    del terms[k]
        if not merged:
            return objective
        merged += [cp.multiply(*term) for term in terms.values()]
        return type(objective)(sum(merged[1:], merged[0]))

    def _iterate_merged(
        self, nodes: Sequence[Any], reductions: Container[type]
    ) -> Iterator[tuple[Sequence[int], Any]]:
        """For each large group of matching nodes, their indices and the merged node."""
        groups: dict[Hashable, dict[int, Template]] = defaultdict(dict)
        min_size = CANONICALIZATION.min_loop_size
        for k, node in enumerate(nodes if len(nodes) >= min_size else ()):
            with suppress(UnsupportedExpressionError):
                template = self._parse(node, reductions)
                groups[template.key][k] = template
        for group in groups.values():
            templates = list(group.values())
            is_loop = len(group) >= min_size and templates[0].node is not None
            if is_loop and (merged := _build(templates)).is_dcp():
                yield list(group), merged

    def _parse(self, node: Any, reductions: Container[type]) -> Template:
        kind = type(node)
        is_constant = isinstance(node, cp.Expression) and not node.variables()
        if is_constant and not find_parameters(node):
            return Template(node.size, None, values=evaluate_constant(node).ravel(order="F"))
        if kind is cp.reshape and node.order == "F":
            return self._parse(node.args[0], reductions)
        if kind in SELECTIONS or isinstance(node, Leaf):
            base, indices = self._select(node)
            source = cp.Variable if type(base) is cp.Variable else id(base)
            return Template((source, node.size), base, values=indices.ravel(order="F"))
        data = node.get_data() or () if isinstance(node, Elementwise) else ()
        if not _is_mergeable(node, reductions) or find_parameters(data):
            raise UnsupportedExpressionError
        args = [self._parse(arg, reductions) for arg in node.args]
        key = kind, node.size, *(evaluate(d).item() for d in data), *(arg.key for arg in args)
        return Template(key, node, args)

    def _select(self, node: Any) -> tuple[cp.Expression, Array]:
        """The base expression, and the index in it of each entry of `node`."""
        if type(node) in SELECTIONS:
            base, indices = self._select(node.args[0])
            return base, np.reshape(node.numeric([indices]), node.shape).astype(np.intp)
        if node.is_complex() or not node.size:
            raise UnsupportedExpressionError
        if id(node) not in self._bases:
            self._bases[id(node)] = node, np.arange(node.size).reshape(node.shape, order="F")
        return self._bases[id(node)]

    def _is_equal(self, merged: cp.Expression, originals: Sequence[Any]) -> bool:
        """Compare each column with its factor times its node, at signed and positive bases."""
        rng = np.random.default_rng(0)
        parameters = find_parameters([factor for factor, _ in originals])
        leaves = [*parameters, *(base for base, _ in self._bases.values())]
        for low in -1, 0:
            at = {id(leaf): np.array(rng.uniform(low, 1, leaf.shape)) for leaf in leaves}
            with np.errstate(all="ignore"):
                actual = evaluate(merged, at).ravel(order="F")
                parts = [(evaluate(f, at) * evaluate(u, at)).ravel(order="F") for f, u in originals]
            if not np.allclose(actual, np.concatenate(parts), 1e-10, 0, equal_nan=True):
                return False
        return True


def _is_mergeable(node: Any, reductions: Container[type]) -> bool:
    kind, args = type(node), node.args
    if kind in ELEMENTWISE or isinstance(node, Elementwise):
        return all(arg.size == 1 or arg.shape == node.shape for arg in args)
    if kind is Hstack:
        return node.ndim <= 2
    if kind not in reductions or node.size != 1:
        return False
    is_euclidean = not isinstance(node, Pnorm) or node.p == 2
    return is_euclidean and (kind is not cp.quad_over_lin or bool(get_separable_power(node)))


def _build(templates: Sequence[Template]) -> Any:
    """The merged node, of shape (size, len(templates))."""
    _, node, args, values = templates[0]
    if values is not None:
        values = np.array([template.values for template in templates])
        if node is None:
            return cp.Constant(values.T)
        bases = {id(template.node): cp.vec(template.node, order="F") for template in templates}
        ends = accumulate((u.size for u in bases.values()), initial=0)
        starts = dict(zip(bases, ends, strict=False))
        values += [[starts[id(template.node)]] for template in templates]
        entries = cp.hstack(list(bases.values())) if len(bases) > 1 else bases[id(node)]
        return cp.reshape(entries[values.ravel()], values.T.shape, order="F")
    merged = [_build([template.args[k] for template in templates]) for k in range(len(args))]
    if type(node) in REDUCTIONS:
        return cp.reshape(REDUCTIONS[type(node)](*merged), (1, len(templates)), order="F")
    if type(node) is Hstack:
        return cp.vstack(merged)
    merged = [u if u.shape[0] == node.size else _repeat_row(u, node.size) for u in merged]
    if type(node) is Promote:
        return merged[0]
    return type(node)(*merged) if isinstance(node, cp.Constraint) else node.copy(merged)


def _repeat_row(u: cp.Expression, count: int) -> cp.Expression:
    rows = np.zeros(count, int)
    return cp.Constant(u.value[rows]) if isinstance(u, cp.Constant) else u[rows]


def _describe_loop(nodes: Sequence[Any]) -> str:
    return f"{describe_expression(nodes[0])} and {len(nodes) - 1} like it"
