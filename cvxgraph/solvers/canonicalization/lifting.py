"""Rewrite a term or a constraint with auxiliary variables, so that it can be extracted natively.

    |u|, u^2      in a cost: the same of a new variable v, with v = u
    huber(u)      in a cost: v^2 + 2 M |s|, with v + s = u
    f(u)          for a norm or another non-smooth f: a new t, with (t, u) in f's epigraph
    max(u, v)     in a cost: (u + v + |u - v|) / 2. Elsewhere a new t, with t >= u and t >= v
    A @ u         in a cone, for a u with long entries: A @ v, with v = u. Broadcasting is alike
    A @ U @ B     in a large cone: a new V, with (U, V) in the product's graph
    g(u), A @ U   for a smooth g or a large product: a placeholder for the operator's output

The problem follows the DCP rules, so each t enters it in a way that makes its constraint tight.
"""

from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Inequality

from cvxgraph._typing import Array
from cvxgraph.resources import require_resources
from cvxgraph.settings.solvers import CANONICALIZATION
from cvxgraph.solvers.canonicalization.coefficients import (
    CoefficientExtractor,
    UnsupportedExpressionError,
    get_separable_power,
    is_supported,
)
from cvxgraph.solvers.canonicalization.cvxpy_compat import AffAtom, HuberAtom, Leaf
from cvxgraph.solvers.canonicalization.expressions import find_parameters
from cvxgraph.solvers.canonicalization.inspection import describe_atom, get_stored_values
from cvxgraph.solvers.canonicalization.products import (
    create_product_graph,
    find_expanded_argument,
    is_large_product,
    split_product,
)
from cvxgraph.solvers.canonicalization.registry import (
    PROXIMAL_RULES,
    SMOOTH_RULES,
    ProximalMatch,
    SmoothMatch,
    arrange_groups,
    find_match,
    strip_positive_part,
)
from cvxgraph.solvers.canonicalization.smooth_terms import SmoothAtom
from cvxgraph.solvers.operators.interfaces import ProximalOperator
from cvxgraph.solvers.operators.linear import MatrixProduct
from cvxgraph.solvers.operators.smooth import PNorm
from cvxgraph.solvers.size import Size, estimate_size

KINDS = {Equality: "zero", Inequality: "nonneg"}


class ConeRows(NamedTuple):
    """The constraint that an affine expression, or each column (t, u), lies in a kind of cone."""

    kind: str
    expression: cp.Expression
    id: int | None = None  # of the user's constraint, whose dual these rows give
    operator: ProximalOperator | None = None  # of an "epigraph"
    gain: float = 1.0  # the user's constraint is this multiple of f(u) <= t

    @property
    def has_heads(self) -> bool:
        return self.kind in ("soc", "epigraph")


class Context(Enum):
    """What a subexpression is part of."""

    COST = auto()  # a linear function in the objective
    SMOOTH = auto()  # the argument of a smooth operator
    CONE = auto()  # cone rows, which must be affine in the variables


# By a node's id and context: the node, which keeps its id in use, and its replacement.
type LiftedNodes = dict[tuple[int, Context], tuple[Any, cp.Expression]]


class Lifting:
    """The auxiliary variables, rows and smooth atoms of one term or constraint.

    Its methods raise UnsupportedExpressionError. `extractor` is a copy that has the new variables.
    Without `uses_operators`, only the cones of conic solvers result. With `defers_products`, large
    products become smooth operators. With `has_log_det` the method is ADMM in any case, so a large
    product in a large cone becomes a proximal operator.

    `substitutes` pairs the u of each |u| so far with its new variables. A smooth atom of u reads
    those, whose zeros are exact. That matters where its curvature is infinite, as for |u|^1.5.
    """

    def __init__(
        self,
        extractor: CoefficientExtractor,
        uses_operators: bool,
        defers_products: bool,
        has_log_det: bool = False,
        substitutes: LiftedNodes | None = None,
    ) -> None:
        self.extractor, self.substitutes = extractor.copy(), dict(substitutes or {})
        self.uses_operators, self.defers_products = uses_operators, defers_products
        self.has_log_det = has_log_det
        self._cone_size = 0  # the entries of the cone argument that is being lifted
        self.rows: list[ConeRows] = []
        self.smooth_atoms: list[SmoothAtom] = []
        # Each new variable, and its value at an optimum.
        self.definitions: list[tuple[cp.Variable, cp.Expression]] = []
        self._lifted = self.substitutes.copy()

    @property
    def has_operators(self) -> bool:
        return bool(self.smooth_atoms) or any(rows.operator for rows in self.rows)

    def describe(self) -> str:
        """The operators and cones in use."""
        names = [f"smooth operator: {describe_atom(atom.original)}" for atom in self.smooth_atoms]
        for rows in self.rows:
            cone = "second-order cone" if rows.kind == "soc" else "auxiliary linear constraints"
            names.append(
                f"proximal operator: {type(rows.operator).__name__}" if rows.operator else cone
            )
        return "; ".join(dict.fromkeys(names)) or "separable"

    def lift(self, node: cp.Expression, context: Context) -> cp.Expression:
        """An equivalent expression that the extractor can read."""
        if isinstance(node, Leaf) or not node.variables():
            return node
        if (key := (id(node), context)) not in self._lifted:
            self._lifted[key] = node, self._lift_atom(node, context)
        return self._lifted[key][1]

    def _lift_cone_argument(self, node: cp.Expression) -> cp.Expression:
        outer, self._cone_size = self._cone_size, node.size
        lifted, self._cone_size = self.lift(node, Context.CONE), outer
        return lifted

    def lift_constraint(self, constraint: cp.Constraint) -> None:
        """In f(u) <= b, the bound b takes the role of t, so that one projection enforces it."""
        left, right = constraint.args
        match = find_match(PROXIMAL_RULES, left) if left.shape == constraint.shape else None
        is_interval = (
            type(left) is cp.abs and left.shape == constraint.shape and right.is_constant()
        )
        if is_interval and _couples_variables(left.args[0]):
            match = ProximalMatch(None, cp.reshape(left.args[0], (1, left.size), order="F"))
        is_finite = all(
            np.isfinite(get_stored_values(constant)).all() for constant in right.constants()
        )
        if match and match.gain > 0 and is_finite and (self.uses_operators or not match.operator):
            bound = self.lift(right, Context.CONE) + np.zeros(left.shape)
            self._add_epigraph(match, cp.vec(bound, order="F") / match.gain, constraint.id)
        else:
            slack = -self._lift_cone_argument(constraint.expr)
            self.rows.append(ConeRows(KINDS[type(constraint)], slack, constraint.id))

    def _lift_atom(self, node: Any, context: Context) -> cp.Expression:
        if self.defers_products and is_large_product(node):
            left, right = node.args
            constant, X = (left, right) if (on_left := left.is_constant()) else (right, left)
            create = partial(MatrixProduct, on_left=on_left)
            return self._lift_smooth(
                node, SmoothMatch(create, arrange_groups(X), (constant,)), context
            )
        if context is Context.CONE and self._has_product_graph(node):
            return self._lift_product(node)
        if context is Context.COST and type(node) in (cp.maximum, cp.minimum) and _is_hinge(node):
            u, v = node.args
            distance = self._lift_separable(cp.abs(u - v))
            return (u + v + distance if type(node) is cp.maximum else u + v - distance) / 2
        if context is Context.CONE and (index := find_expanded_argument(node)) is not None:
            return self._lift_expansion(node, index)
        if context is Context.COST and self._is_separable(node):
            return self._lift_separable(node)
        is_linear = isinstance(node, AffAtom)
        # In a cost, a sum of absolute values is separable.
        match = None if is_linear and context is Context.COST else find_match(PROXIMAL_RULES, node)
        if match and not match.operator and self.uses_operators and self._has_smooth_atom(node):
            # A cone cannot hold this argument, but the Euclidean norm is smooth away from zero.
            return self._lift_smooth(
                node, SmoothMatch(partial(PNorm, 2.0), match.argument), context
            )
        if match and (self.uses_operators or not match.operator):
            t = self._define(cp.vec(node, order="F") / match.gain)
            self._add_epigraph(match, t)
            return cp.reshape(t if match.gain == 1 else match.gain * t, node.shape, order="F")
        if is_linear:
            args = [self.lift(arg, context) for arg in node.args]
            is_same = all(new is old for new, old in zip(args, node.args, strict=True))
            return node if is_same else node.copy(args)
        if self.uses_operators and (smooth := find_match(SMOOTH_RULES, node)):
            return self._lift_smooth(node, smooth, context)
        if self.uses_operators and type(node) in (cp.abs, cp.maximum, cp.minimum):
            return self._lift_extremum(node)
        if self.uses_operators and type(node) is cp.cummax and node.ndim == 1 and node.size > 1:
            return self._lift_running_maximum(node)
        raise UnsupportedExpressionError

    def _define(self, definition: cp.Expression) -> cp.Variable:
        variable = cp.Variable(definition.shape)
        self.extractor.add([variable])
        self.definitions.append((variable, definition))
        return variable

    def _has_product_graph(self, node: Any) -> bool:
        """A few dense rows are faster written out, as in a sum over a product's entries."""
        is_large = self._cone_size >= CANONICALIZATION.min_product_graph_rows
        if not (is_large and self.has_log_det and self.uses_operators and is_large_product(node)):
            return False
        A, _, B = split_product(node)
        return not find_parameters([A, B])

    def _lift_product(self, node: Any) -> cp.Expression:
        A, X, B = split_product(node)
        operator, gain = create_product_graph(A, X.shape, B)
        V = self._define(node / gain)
        parts = np.zeros((1, 1)), arrange_groups(self.lift(X, Context.CONE)), arrange_groups(V)
        self.rows.append(ConeRows("epigraph", cp.vstack(parts), None, operator))
        return gain * V

    def _lift_expansion(self, node: Any, index: int) -> cp.Expression:
        """Give the argument a variable, if the composition has far more coefficients than that."""
        args = [self.lift(arg, Context.CONE) for arg in node.args]
        u, others = args[index], args.copy()
        others[index] = cp.Variable(u.shape)
        inner, outer = len(self.extractor.read(u).rows), estimate_size(node.copy(others))[0]
        count = inner * outer / u.size
        if count > max(CANONICALIZATION.max_expanded_coefficients, 4 * (inner + outer)):
            args[index], count = self._define(u), inner + outer
            self.rows.append(ConeRows("zero", args[index] - u))
        size = Size(count, 0)
        require_resources("Compiling the problem", size.byte_count, size.seconds, 0)
        return node.copy(args)

    def _is_separable(self, node: Any) -> bool:
        """Whether the node is an absolute value, a square or a Huber term of cone rows."""
        if type(node) is cp.norm1 or get_separable_power(node) == 1:
            return True
        if not (get_separable_power(node) or type(node) is HuberAtom):
            return False
        is_hinge = strip_positive_part(node.args[0]) is not None
        return not (self.uses_operators and (is_hinge or self._has_smooth_atom(node.args[0])))

    def _has_smooth_atom(self, node: Any) -> bool:
        if node.is_constant():
            return False
        if self.defers_products and is_large_product(node):
            return True
        match = find_match(SMOOTH_RULES, node)
        return match is not None or any(map(self._has_smooth_atom, node.args))

    def _lift_separable(self, node: Any) -> cp.Expression:
        u = self._lift_cone_argument(node.args[0])
        if type(node) is cp.norm1 and node.size > 1:
            return cp.sum(self._lift_separable(cp.abs(u)), node.axis, node.keepdims)
        if is_supported(self.extractor.read, lifted := node.copy([u, *node.args[1:]])):
            return lifted
        if u.ndim > 2:
            raise UnsupportedExpressionError
        distinct, indices, signs = self._merge_repeated_entries(u)
        if type(node) is HuberAtom:
            v = self._define(cp.minimum(cp.maximum(distinct, -node.M), node.M))
            s = self._define(distinct - v)
            self.rows.append(ConeRows("zero", v + s - distinct))
            return (cp.square(v) + 2 * node.M * cp.abs(s))[indices]
        self.rows.append(ConeRows("zero", (v := self._define(distinct)) - distinct))
        if type(node) in (cp.abs, cp.norm1):
            key, substitute = (id(node.args[0]), Context.SMOOTH), cp.multiply(signs, v[indices])
            self._lifted[key] = self.substitutes[key] = node.args[0], substitute
        return node.copy([v[indices], *node.args[1:]])

    def _merge_repeated_entries(self, u: cp.Expression) -> tuple[cp.Expression, Array, Array]:
        """A vector of u's distinct entries, up to sign, and each entry's index and sign.

        A symmetric matrix has every entry twice, and two equal terms slow ADMM down.
        """
        entries, indices, signs = cp.vec(u, order="F"), np.arange(u.size), np.ones(u.size)
        if u.size > 1 and not find_parameters(u):
            G, h = self.extractor.read_affine(u).split((u.size, self.extractor.size))
            first, indices, signs = _find_distinct_rows(sp.hstack([G, h[:, None]], format="csr"))
            entries = entries[first]
        return entries, indices.reshape(u.shape, order="F"), signs.reshape(u.shape, order="F")

    def _add_epigraph(self, match: ProximalMatch, t: cp.Expression, id: int | None = None) -> None:
        operator, u = match.operator, self._lift_cone_argument(match.argument)
        scale = [np.ones(t.size)] if operator and not operator.is_homogeneous else []
        kind = "epigraph" if operator else "soc"
        self.rows.append(ConeRows(kind, cp.vstack([t, u, *scale]), id, operator, match.gain))

    def _lift_extremum(self, node: Any) -> cp.Expression:
        args = list(map(self._lift_cone_argument, node.args))
        args += [-args[0]] if type(node) is cp.abs else []
        t, sign = self._define(node), -1 if type(node) is cp.minimum else 1
        self.rows += [ConeRows("nonneg", sign * (t - arg)) for arg in args]
        return t

    def _lift_running_maximum(self, node: Any) -> cp.Expression:
        u, t = self.lift(node.args[0], Context.CONE), self._define(node)
        self.rows += [ConeRows("nonneg", t - u), ConeRows("nonneg", t[1:] - t[:-1])]
        return t

    def _lift_smooth(self, node: Any, match: SmoothMatch, context: Context) -> cp.Expression:
        if context is Context.CONE:
            raise UnsupportedExpressionError
        is_restricted = match.needs_nonneg and not match.argument.is_nonneg()
        argument = self.lift(match.argument, Context.CONE if is_restricted else Context.SMOOTH)
        if is_restricted:
            self.rows.append(ConeRows("nonneg", argument))
        output = cp.Variable(node.shape)
        self.extractor.add_placeholder(output)
        self.smooth_atoms.append(
            SmoothAtom(node, output, argument, match.create, match.constants, is_restricted)
        )
        return output if match.gain == 1 else match.gain * output


def _is_hinge(node: Any) -> bool:
    """Whether a maximum or minimum has two affine arguments."""
    return len(node.args) == 2 and all(arg.is_affine() for arg in node.args)


def _couples_variables(u: cp.Expression) -> bool:
    """Whether u is real and affine, with several variables per entry."""
    return u.is_affine() and not u.is_complex() and estimate_size(u).coefficient_count > 2 * u.size


def _find_distinct_rows(A: sp.csr_array) -> tuple[Array, Array, Array]:
    """The first of each set of rows that are equal up to sign, and each row's set and sign."""
    keys, rows = A @ np.random.default_rng(0).uniform(1, 2, A.shape[1]), np.arange(A.shape[0])
    _, first, groups = np.unique(abs(keys), return_index=True, return_inverse=True)
    signs = np.where(keys == keys[first[groups]], 1.0, -1.0)
    is_equal = abs(A - signs[:, None] * A[first[groups]]).sum(axis=1) == 0
    first, groups = np.unique(np.where(is_equal, first[groups], rows), return_inverse=True)
    return first, groups, np.where(is_equal, signs, 1.0)
