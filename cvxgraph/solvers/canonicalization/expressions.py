"""Evaluate, search and rewrite CVXPY expression trees."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Inequality

from cvxgraph._typing import Array
from cvxgraph.solvers.canonicalization.cvxpy_compat import (
    Atom,
    Leaf,
    PartialProblem,
    PerspectiveAtom,
    PnormApprox,
    PowerApprox,
    indicator,
    is_evaluated_by_numeric,
    save_value,
)

Substitutions = Mapping[int, Any]  # from id(node) to the value or node that replaces it


def evaluate(expression: Any, at: Substitutions | None = None) -> Array:
    """The dense value of an expression or a number, with the nodes in `at` substituted."""
    if not isinstance(expression, cp.Expression):
        return np.asarray(expression)
    return to_dense(evaluate_sparse(expression, at))


def evaluate_sparse(node: cp.Expression, at: Substitutions | None = None) -> Any:
    """Apply CVXPY's numeric function for each atom, and give each result its declared shape.

    `node.value` omits the second step. `upper_tri` declares shape (m, 1) and returns (m,), so
    its parent broadcasts to m x m. Sparse constants stay sparse.
    """
    if at and id(node) in at:
        return at[id(node)]
    if isinstance(node, Leaf):
        return get_value(node)
    if not isinstance(node, Atom) or not node.size:
        value = node.value
    elif isinstance(node, PerspectiveAtom):
        value = _evaluate_perspective(node, at)
    elif is_evaluated_by_numeric(node):
        try:
            value = node.numeric([evaluate_sparse(arg, at) for arg in node.args])
        except np.linalg.LinAlgError:  # a matrix is outside the atom's domain
            value = np.full(node.shape, np.nan)
    else:
        value = node.copy([cp.Constant(evaluate(arg, at)) for arg in node.args]).value
    if sp.issparse(value) and value.shape == node.shape:
        return value
    return to_dense(value).reshape(node.shape, order="F")


def _evaluate_perspective(node: PerspectiveAtom, at: Substitutions | None) -> Any:
    """NaN outside the domain. CVXPY assigns to the variables to evaluate it, so restore them."""
    saved = [(variable, get_value(variable)) for variable in node.args]
    try:
        return node.numeric([evaluate(variable, at) for variable in node.args])
    except AssertionError, ValueError:
        return np.nan
    finally:
        for variable, value in saved:
            set_value(variable, value)


def evaluate_residual(constraint: cp.Constraint, at: Substitutions | None = None) -> Array:
    """The nonnegative amount by which a constraint is violated."""
    sides = [evaluate(arg, at) for arg in constraint.args]
    if type(constraint) is Inequality:
        return np.maximum(sides[0] - sides[1], 0)
    if type(constraint) is Equality:
        return abs(sides[0] - sides[1])
    return abs(np.asarray(constraint.copy(list(map(cp.Constant, sides))).residual))


def to_dense(value: Any) -> Array:
    return value.toarray() if sp.issparse(value) else np.asarray(value)


def get_value(leaf: Leaf) -> Any:
    """A leaf's value, or None. Only a constant's is ever sparse."""
    value = leaf.value if leaf.sparse_idx is None else leaf.value_sparse
    return value if value is None or isinstance(leaf, cp.Constant) else to_dense(value)


def set_value(variable: cp.Variable, value: Any) -> None:
    """Assign the value, projected onto the variable's attributes where CVXPY can project."""
    save_value(variable, None if value is None else project_value(variable, value))


def draw_value(variable: Leaf, rng: np.random.Generator) -> Array:
    """A random value that has the variable's attributes."""
    return to_dense(project_value(variable, rng.standard_normal(variable.shape)))


def is_symmetric(matrix: cp.Expression) -> bool:
    """Whether a matrix is affine, and symmetric at random variables and parameters."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.is_affine():
        return False
    rng, leaves = np.random.default_rng(0), [*matrix.variables(), *find_parameters(matrix)]
    with np.errstate(all="ignore"):
        M = evaluate(matrix, {id(leaf): draw_value(leaf, rng) for leaf in leaves})
        roots = np.sqrt(abs(M.diagonal()))
        return bool((abs(M - M.T) <= 1e-12 * (abs(M) + np.outer(roots, roots))).all())


def project_value(variable: Leaf, value: Any) -> Any:
    supported = variable.ndim <= 2 and variable.sparse_idx is None
    return variable.project(value, strict=False) if supported else value


def find_parameters(node: Any) -> list[cp.Parameter]:
    """Every parameter in a problem, constraint or expression.

    `node.parameters()` omits those outside `args`, as in `perspective` and `PowCone3D`.
    """
    found: dict[int, cp.Parameter] = {}
    stack, visited = [node], {}  # which keeps each node, and so its id
    while stack:
        node = stack.pop()
        if id(node) in visited:
            continue
        visited[id(node)] = node
        if isinstance(node, Leaf):
            found |= {id(parameter): parameter for parameter in node.parameters()}
        elif isinstance(node, cp.Problem):
            stack += reversed([node.objective, *node.constraints])
        elif isinstance(node, list | tuple):
            stack += reversed(node)
        elif hasattr(node, "get_data"):
            stack += reversed([*node.args, *(node.get_data() or ())])
    return list(found.values())


class ParameterSnapshot:
    """A copy of some parameters' values."""

    def __init__(self, parameters: Sequence[cp.Parameter]) -> None:
        self.values = [(parameter, np.array(get_value(parameter))) for parameter in parameters]

    def is_current(self) -> bool:
        return all(np.array_equal(get_value(parameter), old) for parameter, old in self.values)


def rewrite(node: Any, rule: Callable[[Any], Any], replaced: Substitutions | None = None) -> Any:
    """Apply `rule` from the leaves up. Unchanged subtrees are shared, not copied."""
    if replaced and id(node) in replaced:
        return replaced[id(node)]
    if isinstance(node, PartialProblem):
        return rule(node)
    args = [rewrite(arg, rule, replaced) for arg in node.args]
    unchanged = all(new is old for new, old in zip(args, node.args, strict=True))
    return rule(node if unchanged else node.copy(args))


def substitute(node: Any, replaced: Substitutions) -> Any:
    return rewrite(node, lambda other: other, replaced)


def inline_transforms(problem: cp.Problem) -> cp.Problem:
    """The problem with the constraints of each `indicator` and `partial_optimize` as its own."""
    hoisted: list[cp.Constraint] = []

    def inline(node: Any) -> Any:
        if isinstance(node, indicator):
            hoisted.extend(node.args)
            return cp.Constant(0.0)
        if isinstance(node, PartialProblem):
            inner = inline_transforms(node.args[0])
            hoisted.extend(inner.constraints)
            return inner.objective.expr
        return node

    parts = [problem.objective, *problem.constraints]
    objective, *constraints = inlined = [rewrite(part, inline) for part in parts]
    unchanged = all(new is old for new, old in zip(inlined, parts, strict=True))
    # Inlining is valid only under the DCP rules, which the compiler reports on.
    if unchanged or not problem.is_dcp():
        return problem
    return cp.Problem(objective, constraints + hoisted)


def prepare_for_compiler(node: Any) -> Any:
    """An equivalent expression or constraint that CVXPY's compiler translates exactly.

    The compiler folds constants with `node.value`, so each `upper_tri` gets its declared shape.
    It would round an exponent to a fraction and build a tower of second-order cones, on which
    first-order methods converge slowly, so each power and p-norm gets one power cone.
    """
    return rewrite(node, _prepare_atom)


def _prepare_atom(node: Any) -> Any:
    if type(node) is cp.upper_tri:
        return cp.reshape(node, node.shape, order="F")
    # Squares, square roots and reciprocals need one second-order cone, which is cheaper.
    if type(node) is PowerApprox and node.p_used not in (None, -1, 0, 0.5, 1, 2):
        p = float(node.p.value)
        # For a power such as 6, the tower keeps the base non-negative and a power cone would not.
        if p < 1 or p % 2 or math.log2(p).is_integer():
            return cp.power(node.args[0], p, approx=False)
    if type(node) is PnormApprox and node.p not in (-1, 0.5, 2):
        return cp.pnorm(node.args[0], float(node.p), node.axis, node.keepdims, approx=False)
    return node
