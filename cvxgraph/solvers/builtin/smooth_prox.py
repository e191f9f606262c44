"""The proximal operator of a smooth term, for ADMM."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import NEWTON, SMOOTH_PROX
from cvxgraph.solvers.operators.composite import CompositeFunction
from cvxgraph.solvers.program import SmoothTerm


def create_smooth_prox(term: SmoothTerm, rho: Array, start: Array) -> Callable[[Array], Array]:
    """The map from v to the minimiser of term(z) + rho (z - v)^2 / 2."""
    if isinstance(term, CompositeFunction):
        return NewtonProx(term, rho, start)
    return partial(term.prox, rho=rho[0])


class NewtonProx:
    """Newton-CG from the previous result. Raises LinAlgError if the function defeats it."""

    def __init__(self, function: CompositeFunction, rho: Array, start: Array) -> None:
        self.function, self.rho = function, rho
        self.z, self.derivatives = start, function.differentiate(start)
        if not np.isfinite(self.derivatives.value):
            raise np.linalg.LinAlgError("The starting point is outside a smooth term's domain.")

    def __call__(self, v: Array) -> Array:
        rho, target = self.rho, 0.0
        for _ in range(SMOOTH_PROX.max_steps):
            gradient = self.derivatives.gradient + rho * (self.z - v)
            size = np.sqrt(gradient**2 @ (1 / rho))
            target = target or SMOOTH_PROX.reduction * size + 1e-15 * np.sqrt(v**2 @ rho)
            if size <= target:
                break
            self._search_line(self._compute_step(gradient, target / size / 2), gradient, v)
        return self.z

    def _compute_step(self, gradient: Array, rtol: float) -> Array:
        """Conjugate gradients, on the system with a unit diagonal."""
        rho, derivatives = self.rho, self.derivatives
        scale = (rho + derivatives.compute_hessian_diagonal()) ** -0.5

        def multiply(u: Array) -> Array:
            return scale * (derivatives.multiply_hessian(scale * u) + rho * scale * u)

        system = LinearOperator((len(rho),) * 2, multiply, dtype=float)
        return scale * cg(system, -scale * gradient, rtol=rtol, maxiter=SMOOTH_PROX.max_cg_iters)[0]

    def _search_line(self, step: Array, gradient: Array, v: Array) -> None:
        """Armijo backtracking, which allows for the rounding error in the function's value."""
        value, slope = self.derivatives.value, NEWTON.armijo_constant * gradient @ step
        for length in 0.5 ** np.arange(NEWTON.max_backtracking_steps):
            trial = self.function.differentiate(z := self.z + length * step)
            change = trial.value - value + length * (self.rho * step) @ ((z + self.z) / 2 - v)
            if change <= length * slope + 1e-13 * (abs(value) + abs(trial.gradient) @ abs(z)):
                self.z, self.derivatives = z, trial
                return
        raise np.linalg.LinAlgError("No step decreases a smooth term's proximal objective.")
