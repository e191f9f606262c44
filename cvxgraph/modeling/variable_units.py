"""Limit an estimate of the variables' units by the user's own expressions.

Under an infinite slope, the units decide which entries count as zero. Too small a unit can only
leave a fit uncertified, but too large a unit would hide a non-zero entry from the certificate.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from cvxgraph._typing import Array
from cvxgraph.settings.modeling import MAJORIZATION
from cvxgraph.solvers.canonicalization.expressions import evaluate, get_value


def limit_units(
    estimates: dict[int, Array], known: dict[int, Array], parts: Sequence[Any]
) -> dict[int, Array]:
    """The `estimates`, which like the `known` units are keyed by a variable's id, after limiting.

    In each affine expression of `parts`, a variable's unit may not far outweigh the constants and
    the variables already limited. If it meets neither, it may not far exceed the variable's value.
    """
    limited = {key: np.minimum(estimates[key], unit) for key, unit in known.items()}
    if limited.keys() >= estimates.keys():
        return limited
    expressions = [affine for part in parts for affine in _iterate_affine_parts(part)]
    pending = {id(v): v for e in expressions for v in e.variables() if id(v) not in limited}
    while pending:
        factors = {key: _compare_effects(key, estimates, limited, expressions) for key in pending}
        if not (factors := {key: factor for key, factor in factors.items() if factor < np.inf}):
            key, value = next((key, get_value(v)) for key, v in pending.items())
            factors = {key: 1.0 if value is None else _divide_norms(value, estimates[key])}
        for key, factor in factors.items():
            limited[key] = estimates[key] * min(MAJORIZATION.max_unit_ratio * factor, 1)
            del pending[key]
    return estimates | limited


def _iterate_affine_parts(node: Any) -> Iterator[cp.Expression]:
    """The largest affine subexpressions of an expression or a constraint."""
    if type(node) in (Equality, Inequality):
        node = node.expr
    if isinstance(node, cp.Expression) and node.is_affine():
        yield node
    else:
        for arg in node.args:
            yield from _iterate_affine_parts(arg)


def _compare_effects(
    key: int, estimates: dict[int, Array], limited: dict[int, Array], expressions: Sequence[Any]
) -> float:
    """The least ratio of an expression's size without this variable to the variable's effect."""
    rng, ratios = np.random.default_rng(0), [np.inf]
    for expression in expressions:
        shapes = {id(v): v.shape for v in expression.variables()}
        if key in shapes:
            draws = {k: rng.uniform(-1, 1, shape) for k, shape in shapes.items()}
            at = {k: limited.get(k, 0) * draw for k, draw in draws.items()}
            if (others := evaluate(expression, at)).any():
                moved = evaluate(expression, at | {key: estimates[key] * draws[key]})
                ratios.append(_divide_norms(others, moved - others))
    return min(ratios)


def _divide_norms(numerator: Array, denominator: Array) -> float:
    size = abs(denominator).max()
    return float(abs(numerator).max() / size) if size else np.inf
