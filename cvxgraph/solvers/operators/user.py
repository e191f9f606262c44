"""The user's own functions as operators, and the checks of their gradients and proximal maps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.errors import InputError
from cvxgraph.numerics.dense import MACHINE_EPSILON
from cvxgraph.settings.solvers import USER_FUNCTIONS
from cvxgraph.solvers.operators.finite_differences import find_slope_mismatch
from cvxgraph.solvers.operators.interfaces import Derivatives, Face, ProximalOperator
from cvxgraph.solvers.operators.proximal import SortedWeightedSum


def describe_callback(callback: Callable[..., Any]) -> str:
    return getattr(callback, "__name__", type(callback).__name__)


def call_flattened(
    callback: Callable[..., Any], shape: tuple[int, ...], is_scalar: bool, *arguments: Any
) -> Array:
    """Call with a copy of each array in the user's `shape`, and flatten the result to one row."""
    shaped = (a.reshape(shape, order="F").copy() if np.ndim(a) else a for a in arguments)
    result = np.asarray(callback(*shaped), float)
    if result.size != 1 if is_scalar else result.shape != shape:
        expected = "a number" if is_scalar else f"an array of shape {shape}"
        name = describe_callback(callback)
        raise InputError(f"{name} must return {expected}, not an array of shape {result.shape}.")
    return result.ravel() if is_scalar else result.ravel(order="F")[None]


@dataclass(frozen=True, eq=False)
class UserSmoothOperator:
    """Without `hessian_product`, Hessian products are finite differences of the gradient."""

    value: Callable[[Array], float]
    gradient: Callable[[Array], Array]
    hessian_product: Callable[[Array, Array], Array] | None
    shape: tuple[int, ...]

    def _compute_value(self, U: Array) -> Array:
        try:
            return call_flattened(self.value, self.shape, True, U)
        except np.linalg.LinAlgError:  # as for a matrix that is not positive definite
            return np.array([np.inf])

    def _compute_gradient(self, U: Array) -> Array:
        return call_flattened(self.gradient, self.shape, False, U)

    def differentiate(self, U: Array) -> Derivatives:
        value = self._compute_value(U)
        gradient = self._compute_gradient(U) if np.isfinite(value).all() else 0 * U

        def multiply_hessian(V: Array) -> Array:
            if self.hessian_product:
                return call_flattened(self.hessian_product, self.shape, False, U, V)
            length = MACHINE_EPSILON**0.5 * (abs(U).max() or 1) / (abs(V).max() or 1)
            with np.errstate(all="ignore"):
                change = self._compute_gradient(U + length * V) - gradient
            return np.nan_to_num(change / length, posinf=0, neginf=0)

        def compute_hessian_diagonal() -> Array:
            """Its mean, by Hutchinson's estimator."""
            signs = np.random.default_rng(0).choice([-1.0, 1.0], U.shape)
            return np.full(U.shape, np.mean(signs * multiply_hessian(signs)))

        return Derivatives(value, gradient, multiply_hessian, compute_hessian_diagonal)

    def check(self, U: Array, nearby: Array) -> None:
        """Compare the gradient at `nearby` with central differences along the line through U."""
        gradient, rounding = self._compute_gradient(nearby), 10 * MACHINE_EPSILON
        slopes = find_slope_mismatch(self._compute_value, nearby, gradient, nearby - U, rounding)
        if slopes is None:
            return
        slope, estimate = slopes
        raise InputError(
            f"The gradient {describe_callback(self.gradient)} does not match the value "
            f"{describe_callback(self.value)}: along a test direction it gives the slope "
            f"{slope:.6g}, and finite differences give {estimate:.6g}."
        )


@dataclass(frozen=True, eq=False)
class UserProximalOperator(ProximalOperator):
    """The user's function, divided by `gain`."""

    value: Callable[[Array], float]
    prox: Callable[[Array, float], Array]
    shape: tuple[int, ...]
    gain: float = 1.0

    is_homogeneous: ClassVar[bool] = False

    def compute_value(self, U: Array) -> Array:
        return call_flattened(self.value, self.shape, True, U) / self.gain

    def compute_prox(self, V: Array, step: float) -> Array:
        if not step:
            return V
        U = call_flattened(self.prox, self.shape, False, V, float(step) / self.gain)
        if not np.isfinite(U).all():
            raise InputError(f"The prox {describe_callback(self.prox)} returned NaN or infinity.")
        return U

    def solve_prox(self, V: Array, heights: Array, slopes: Array) -> tuple[Array, Array]:
        """Brent's method on s. Since f(prox(v, s)) decreases, any one value brackets the root."""
        from scipy.optimize import brentq  # slow to load, and most fits never need it

        excesses: dict[float, float] = {}

        def compute_excess(step: float) -> float:
            if step not in excesses:
                value = self.compute_value(self.compute_prox(V, step))
                excesses[step] = min((value - heights - slopes * step).item(), 1e300)
            return excesses[step]

        if compute_excess(0) <= 0:
            return np.zeros(1), V
        # A huge value overestimates the step.
        limit = (abs(heights) + np.linalg.norm(V)).item() + 1e-300
        low, high = 0.0, min(compute_excess(0), limit) / slopes.item()
        while compute_excess(high) > 0:
            low, high = high, 2 * high + compute_excess(high) / slopes.item()
        step = brentq(compute_excess, low, high, xtol=1e-300, rtol=1e-15, disp=False)
        return np.array([step]), self.compute_prox(V, step)

    def measure_dual_violation(self, Y: Array, steps: Array) -> Array:
        """Zero, since its conjugate is unknown. `check` tests the prox instead."""
        return 0 * steps

    def find_face(self, U: Array) -> Face:
        """Exact zeros and ties of absolute values, which is all that a prox reveals."""
        weights = np.arange(U.size, 0.0, -1).tobytes()
        return Face(sp.csr_array(SortedWeightedSum(weights, True).find_face(U).rows))

    def check(self, V: Array, other: Array) -> None:
        """Test that (v - u) / s is a subgradient at u = prox(v, s), towards other points."""
        if not np.isfinite(self.compute_value(V)).all():
            raise InputError(
                f"The value {describe_callback(self.value)} of a ProximalFunction must be finite "
                "everywhere, and is not at a test point. State its domain as constraints instead."
            )
        for step in np.linalg.norm(V) * np.array([0.01, 0.1, 1.0]):
            U = self.compute_prox(V, step)
            value, subgradient = self.compute_value(U).item(), (V - U) / step
            targets = [V, other, *(self.compute_prox(V, k * step) for k in (0.5, 2))]
            for target in *targets, *(U + 1e-3 * (target - U) for target in targets):
                actual = self.compute_value(target).item()
                bound = value + np.vdot(subgradient, target - U)
                size = abs(value) + np.vdot(abs(V) / step, abs(target - U) + abs(U))
                if not (np.isfinite(value) and actual >= bound - USER_FUNCTIONS.prox_tol * size):
                    raise InputError(
                        f"The prox {describe_callback(self.prox)} does not match the value "
                        f"{describe_callback(self.value)}: at step={step / self.gain:.3g}, its "
                        "result does not minimise step * value(x) + |x - v|^2 / 2."
                    )
