"""Tlasso for heavy tails: each tensor is Student-t, with nu degrees of freedom and m cells.

With O = O_K x ... x O_1 and q_i = c x_i' O x_i, the loss of one tensor is

    (m + nu) mean_i log(1 + q_i / nu) - log det(c O) + a constant that depends on nu

The log lies below its tangent, which is Tlasso's loss on samples with the weights
u_i = (m + nu) / (nu + q_i) (Finegold and Drton, 2011). The scale c minimises the loss.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, gammaln

from cvxgraph._typing import Array
from cvxgraph.data.tensors import Tensors
from cvxgraph.errors import NoOptimumError
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.gaussian import create_non_gaussian_error
from cvxgraph.models.heavy_tails import RobustlyCentered, check_degrees_of_freedom
from cvxgraph.models.tlasso import Algorithm1, Tlasso


class StudentSweep(Algorithm1):
    has_exact_blocks = False

    def update_expectation(self, omegas: Sequence[Array]) -> None:
        m, nu, q = self.rank, self.model.nu, self.compute_squared_distances(omegas)
        self.scale = compute_best_scale(q, m, nu)
        self.set_sample_weights((m + nu) / (nu + self.scale * q))

    def estimate_scale(self) -> float:
        return self.scale

    def compute_loss_offset(self, omegas: Sequence[Array], scale: float) -> float:
        m, nu, q = self.rank, self.model.nu, scale * self.compute_squared_distances(omegas)
        constant = m * np.log(nu / 2) + 2 * betaln(nu / 2, m / 2) - 2 * gammaln(m / 2)
        return constant + np.mean((m + nu) * np.log1p(q / nu) - self.sample_weights * q)


def compute_best_scale(q: Array, m: int, nu: float) -> float:
    """The c at which the loss is stationary: mean_i nu / (nu + c q_i) = nu / (m + nu)."""
    from scipy.optimize import brentq  # importing it would slow every start-up

    if np.mean(q == 0) >= nu / (m + nu):
        raise NoOptimumError(
            f"{np.sum(q == 0)} of {len(q)} samples equal the centre, so the Student-t loss with "
            f"nu = {nu:g} is unbounded. Remove those samples, or raise nu."
        )

    def compute_residual(log_c: float) -> float:
        return float(np.mean((m + nu) / (nu + np.exp(log_c) * q))) - 1

    gaussian = np.log(m / q.mean())  # a lower bound, by Jensen's inequality
    return float(np.exp(brentq(compute_residual, gaussian - 1, gaussian + 200)))


@dataclass(frozen=True)
class StudentTlasso(Tlasso, RobustlyCentered):
    """Tlasso in which a sample far from the others has a small weight.

    Parameters
    ----------
    nu : float
        The degrees of freedom, positive and finite.
    """

    nu: float = 4.0
    step = StudentSweep
    likelihood_fields = ("nu",)

    def summarise(self, data: Tensors) -> Tensors:
        check_degrees_of_freedom(self.nu)
        if data.incomplete and data.incomplete.missing_mask.any():
            raise create_non_gaussian_error(self)
        return data

    def compute_covariances(self, fit: Fit) -> list[Array]:
        """The Kronecker factors of the covariance, which is nu / (nu - 2) times inv(c O)."""
        if self.nu <= 2:
            raise ValueError(f"A Student-t law has a covariance only if nu > 2, not {self.nu}.")
        factors = super().compute_covariances(fit)
        return [(self.nu / (self.nu - 2)) ** (1 / len(factors)) * factor for factor in factors]
