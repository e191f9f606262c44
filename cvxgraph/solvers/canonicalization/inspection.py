"""Split a CVXPY problem into the user's terms, and validate them."""

from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Inequality

from cvxgraph._typing import Array
from cvxgraph.solvers.canonicalization.cvxpy_compat import (
    AddExpression,
    DivExpression,
    MulExpression,
    NegExpression,
    index,
    key_utils,
)
from cvxgraph.solvers.canonicalization.expressions import evaluate, evaluate_sparse, get_value

INFIX = {AddExpression: "+", cp.multiply: "*", MulExpression: "@", DivExpression: "/"}
INFIX |= {Inequality: "<=", Equality: "=="}


def check_convex(problem: cp.Problem) -> None:
    """Raise a ValueError naming the first term or constraint that CVXPY cannot prove convex."""
    if problem.is_mixed_integer():
        raise ValueError("Integer and boolean variables make the problem non-convex.")
    check_numbers(problem)
    if problem.is_dcp():
        return
    sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
    terms = [(factor * term, term) for factor, term in split_terms(problem.objective.expr, sign)]
    invalid = [("term", term) for whole, term in terms if not whole.is_convex()]
    invalid += [("constraint", c) for c in problem.constraints if not c.is_dcp()]
    kind, node = (invalid or [("objective", problem.objective.expr)])[0]
    raise ValueError(
        f"The {kind} {describe_expression(node)} is not convex as it enters the problem, by "
        "CVXPY's rules (DCP). A model's fit majorises non-convex terms, but not constraints."
    )


def check_numbers(problem: cp.Problem) -> None:
    """Raise a ValueError that locates a NaN, which has no sign and would appear as a DCP error."""
    if not _contains_nan(problem):
        return
    terms = split_terms(problem.objective.expr, 1.0)
    invalid = [("term", term) for factor, term in terms if _contains_nan(factor * term)]
    invalid += [("constraint", c) for c in problem.constraints if _contains_nan(c)]
    kind, node = invalid[0]
    raise ValueError(f"The {kind} {describe_expression(node)} contains a NaN.")


def _contains_nan(node: Any) -> bool:
    return any(np.isnan(get_stored_values(constant)).any() for constant in node.constants())


def describe_atom(atom: Any) -> str:
    """Its class's name, or that of a user's function."""
    return getattr(atom, "function_name", type(atom).__name__)


def describe_expression(node: Any) -> str:
    """A short description. CVXPY's `str` would print the arrays behind a labelled matrix."""
    if isinstance(node, cp.Constant):
        return "constant" if node.size > 1 else f"{node.value.item():g}"
    if isinstance(node, cp.Problem):
        return describe_expression(node.objective)
    if getattr(node, "label", None) or not node.args:
        return str(getattr(node, "label", None) or node.name())
    if type(node) is index:
        return f"{describe_expression(node.args[0])}[{', '.join(key_utils.to_str(node.key))}]"
    if type(node) in INFIX:
        return f"({f' {INFIX[type(node)]} '.join(map(describe_expression, node.args))})"
    if type(node) is NegExpression:
        return f"-{describe_expression(node.args[0])}"
    power = f", {float(evaluate(node.p).item()):g}" if hasattr(node, "p") else ""
    return f"{describe_atom(node)}({', '.join(map(describe_expression, node.args))}{power})"


def split_terms(expression: cp.Expression, factor: Any) -> Iterator[tuple[Any, cp.Expression]]:
    """The scalar expression as a sum of (constant factor, term)."""
    args = expression.args
    if type(expression) is AddExpression:
        for arg in args:
            yield from split_terms(arg, factor)
    elif type(expression) is NegExpression:
        yield from split_terms(args[0], -factor)
    elif type(expression) is DivExpression and args[1].is_constant():
        yield from split_terms(args[0], factor / args[1])
    elif type(expression) is cp.multiply and any(arg.is_constant() for arg in args):
        constant, other = args if args[0].is_constant() else args[::-1]
        is_first = type(factor) is float and factor == 1
        yield from split_terms(other, constant if is_first else cp.multiply(factor, constant))
    else:
        yield factor, expression


def check_values(parameters: Sequence[cp.Parameter]) -> None:
    """Raise a ValueError naming the first parameter without a value."""
    for parameter in parameters:
        if get_value(parameter) is None:
            raise ValueError(f"The CVXPY parameter {parameter.name()} has no value.")


def bound_rounding_error(constraints: Sequence[cp.Constraint]) -> float:
    """A bound on the rounding error in a sum of these constraints' constants."""
    linear = [c.expr for c in constraints if type(c) in (Equality, Inequality)]
    terms = [(factor, term) for side in linear for factor, term in split_terms(side, 1.0)]
    constants = [cp.multiply(factor, term) for factor, term in terms if term.is_constant()]
    sizes = [
        abs(get_stored_values(constant)) for constant in constants if not constant.parameters()
    ]
    return 1e-15 * max((size.max(initial=0, where=size < np.inf) for size in sizes), default=0)


def get_stored_values(constant: cp.Expression) -> Array:
    value = evaluate_sparse(constant)
    return value.data if sp.issparse(value) else np.asarray(value)
