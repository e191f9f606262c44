"""Convex functions that CVXPY lacks, given by their value and a gradient or a proximal map."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.errors import InputError
from cvxgraph.solvers.canonicalization.cvxpy_compat import OpaqueAtom
from cvxgraph.solvers.operators.user import call_flattened, describe_callback


@dataclass(frozen=True)
class SmoothFunction:
    """A differentiable convex function. Call it on an affine expression to get a scalar term.

    The gradient is checked against the value at the starting point and at the solution. The
    certificate assumes that the function is convex, and that the gradient is exact.

    Parameters
    ----------
    value : callable
        `value(x)` gives a number, for an array x of the expression's shape. It may be infinite
        outside an open domain, which must contain the starting point.
    gradient : callable
        `gradient(x)` gives an array of that shape.
    hessian_product : callable or None
        `hessian_product(x, v)` gives the Hessian at x times v. By default, finite differences of
        the gradient do.

    Examples
    --------
    >>> import numpy as np
    >>> cosh = cg.SmoothFunction(value=lambda x: np.cosh(x).sum(), gradient=np.sinh)
    >>> cg.glasso(covariance=np.eye(3) + 0.5, penalty=cg.L1(0.1), extra=cosh).converged
    True
    """

    value: Callable[[Array], float]
    gradient: Callable[[Array], Array]
    hessian_product: Callable[[Array, Array], Array] | None = None

    def __post_init__(self) -> None:
        _check_callbacks(self, optional="hessian_product")

    def __call__(self, expression: cp.Expression) -> cp.Expression:
        return UserAtom(expression, self)


@dataclass(frozen=True)
class ProximalFunction:
    """A convex function with a proximal map. Call it on an affine expression to get a scalar term.

    The proximal map is checked against the value at random points. The certificate assumes that
    the function is convex, and that the map is exact.

    Parameters
    ----------
    value : callable
        `value(x)` gives a finite number, for an array x of the expression's shape.
    prox : callable
        `prox(v, step)` gives the x that minimises step * value(x) + |x - v|^2 / 2.

    Examples
    --------
    >>> import numpy as np
    >>> l1 = cg.ProximalFunction(
    ...     value=lambda x: abs(x).sum(), prox=lambda v, step: v - v.clip(-step, step)
    ... )
    >>> S = np.eye(3) + 0.5
    >>> cg.glasso(covariance=S, penalty=cg.L1(0), extra=lambda T: 0.1 * l1(T)).converged
    True
    """

    value: Callable[[Array], float]
    prox: Callable[[Array, float], Array]

    def __post_init__(self) -> None:
        _check_callbacks(self)

    def __call__(self, expression: cp.Expression) -> cp.Expression:
        return UserAtom(expression, self)


def _check_callbacks(function: Any, optional: str = "") -> None:
    for name, callback in vars(function).items():
        if not (callable(callback) or (callback is None and name == optional)):
            raise InputError(f"{type(function).__name__}'s {name} must be callable: {callback!r}.")


class UserAtom(OpaqueAtom):
    """A `SmoothFunction` or a `ProximalFunction` of one expression."""

    def __init__(self, expression: Any, function: SmoothFunction | ProximalFunction) -> None:
        self.function, self.function_name = function, describe_callback(function.value)
        super().__init__(expression)

    def get_data(self) -> list[Any]:
        return [self.function]

    def name(self) -> str:
        return f"{self.function_name}({self.args[0].name()})"

    def numeric(self, values: list[Any]) -> float:
        shape = self.args[0].shape
        return call_flattened(self.function.value, shape, True, np.atleast_1d(values[0])).item()

    def is_atom_convex(self) -> bool:
        return True

    def compute_gradient(self, value: Array) -> Array:
        if not isinstance(self.function, SmoothFunction):
            raise NotImplementedError
        return call_flattened(self.function.gradient, value.shape, False, np.atleast_1d(value))

    def graph_implementation(self, *_: Any) -> NoReturn:
        self.refuse_cone_form()

    def refuse_cone_form(self, cause: str = "") -> NoReturn:
        name = f"{type(self.function).__name__} {self.function_name}"
        advice = cause or "only the built-in solver, through cvxgraph, can use it"
        raise InputError(f"The {name} has no cone form: {advice}.")


def find_user_atom(nodes: Iterable[Any]) -> UserAtom | None:
    """The first in any of these expressions or constraints, unless it is constant."""
    for node in nodes:
        if type(node) is UserAtom and node.variables():
            return node
        if (found := find_user_atom(node.args)) is not None:
            return found
    return None
