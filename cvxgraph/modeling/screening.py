"""Decide whether added terms and constraints can ever favour an edge that the likelihood does not.

Suppose that setting any edges to zero never raises an added term, and never breaks a constraint.
Then an edge that the likelihood and the penalty leave at zero stays there with those terms too, so
the closed-form check covers the entries outside a working set. This is decided from the
expressions' structure, as CVXPY decides convexity, and whatever is not recognised counts as unsafe.
"""

from collections.abc import Mapping, Sequence
from enum import Flag, auto
from functools import partial
from typing import Any

import cvxpy as cp
from cvxpy.constraints import Inequality

from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.solvers.canonicalization.coefficients import COPIES, get_separable_power
from cvxgraph.solvers.canonicalization.cvxpy_compat import (
    Atom,
    HuberAtom,
    NegExpression,
    Trace,
    diag_mat,
)
from cvxgraph.solvers.canonicalization.expressions import substitute


class Change(Flag):
    """What each entry of an expression can do when edges are set to zero."""

    UNKNOWN = 0
    FALLS = auto()
    RISES = auto()
    SHRINKS = auto()  # towards zero
    NONE = FALLS | RISES | SHRINKS


def is_screenable(
    terms: Sequence[cp.Expression], constraints: Sequence[Any], graphs: Sequence[GraphVariable]
) -> bool:
    # On a working set, CVXPY would take signs from the pattern: with no edge, `edges` is zero.
    # So each graph's expressions become variables on all of its entries.
    whole = {id(graph.matrix): cp.Variable(graph.matrix.shape, symmetric=True) for graph in graphs}
    whole |= {id(g.edges): cp.Variable(g.edges.shape) for g in graphs if "edges" in vars(g)}
    leaves = {id(variable): Change.SHRINKS for variable in whole.values()}
    leaves |= {id(graph.entries): Change.UNKNOWN for graph in graphs}
    diagonals = {
        id(whole[id(g.matrix)]): Change.SHRINKS | Change.FALLS
        if g.structure.nullity
        else Change.NONE
        for g in graphs
    }
    change = partial(infer_change, leaves=leaves, diagonals=diagonals)

    def allows(constraint: Any) -> bool:
        sides = list(map(change, constraint.args))
        if type(constraint) is not Inequality:
            return all(side is Change.NONE for side in sides)
        low, high = constraint.args
        # An entry that shrinks stays on the side of any bound that zero is on.
        under = Change.FALLS in sides[0] or (Change.SHRINKS in sides[0] and high.is_nonneg())
        over = Change.RISES in sides[1] or (Change.SHRINKS in sides[1] and low.is_nonpos())
        return under and over

    terms, constraints = ([substitute(n, whole) for n in nodes] for nodes in (terms, constraints))
    return all(Change.FALLS in change(term) for term in terms) and all(map(allows, constraints))


def infer_change(
    node: cp.Expression, leaves: Mapping[int, Change], diagonals: Mapping[int, Change]
) -> Change:
    """`leaves` and `diagonals` give the change of some variables and their diagonals, by id."""
    kind = type(node)
    if not isinstance(node, Atom):
        return leaves.get(id(node), Change.UNKNOWN if node.args else Change.NONE)
    if kind in (diag_mat, Trace) and id(node.args[0]) in diagonals and not getattr(node, "k", 0):
        return diagonals[id(node.args[0])]
    args = [infer_change(arg, leaves, diagonals) for arg in node.args]
    if all(arg is Change.NONE for arg in args):
        return Change.NONE
    if (get_separable_power(node) or kind is HuberAtom) and Change.SHRINKS in args[0]:
        return Change.FALLS | Change.SHRINKS
    result = Change.NONE
    for k, arg in enumerate(args):
        kept = Change.FALLS | Change.RISES if arg is Change.NONE else Change.UNKNOWN
        for own, opposite in (Change.FALLS, Change.RISES), (Change.RISES, Change.FALLS):
            if (node.is_incr(k) and own in arg) or (node.is_decr(k) and opposite in arg):
                kept |= own
        copied = kind in COPIES or kind in (cp.multiply, NegExpression)
        result &= kept | (arg & Change.SHRINKS if copied else Change.UNKNOWN)
    return result
