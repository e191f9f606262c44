"""The E-step of a model with one block for each mode of a tensor."""

from collections.abc import Callable, Sequence

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.incomplete import IncompleteData
from cvxgraph.fitting.em import EStep
from cvxgraph.fitting.identifiability import find_unobserved_pairs, require_identified
from cvxgraph.fitting.loop import Matrices
from cvxgraph.fitting.posterior import Posterior, split_batches
from cvxgraph.numerics.kronecker import Kronecker
from cvxgraph.solvers.certificates.certificate import Certificate


class TensorEStep(EStep):
    """One E-step for each sweep. `create_precision` combines the modes' matrices."""

    def __init__(
        self, tensor: IncompleteData, create_precision: Callable[[Matrices], Kronecker]
    ) -> None:
        self.tensor, self.create_precision = tensor, create_precision
        self.batches, self.posteriors = split_batches(tensor), []

    @property
    def posterior(self) -> Posterior:
        return self.posteriors[0]

    @property
    def means(self) -> dict[str, Array]:
        return {"mean": self.posterior.mean}

    def run_e_step(self, omegas: Sequence[Array]) -> bool:
        """Take the E-step at these matrices. Return whether they differ from the last ones."""
        previous = self.posteriors and self.posterior.precision.matrices
        if previous and all(map(np.array_equal, previous, omegas, strict=True)):
            return False
        precision = self.create_precision(tuple(omegas))
        self.posteriors = [Posterior(self.tensor, self.batches, precision)]
        return True

    def compute_loss(
        self, omegas: Matrices, mean: Array | None, scale: float = 1.0, rank: int = 0
    ) -> float:
        """The observed loss at other matrices, which leaves the current E-step unchanged."""
        if (precision := self.create_precision(omegas)).log_det == -np.inf:
            return np.inf
        return Posterior(self.tensor, self.batches, precision, mean).compute_loss(scale, rank)

    def restrict_certificate(self, certificate: Certificate) -> Certificate:
        modes = range(self.tensor.raw.ndim - 1)
        unobserved = [find_unobserved_pairs(self.tensor, k) for k in modes]
        return require_identified(certificate, unobserved)
