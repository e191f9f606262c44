"""The interface of the subproblem checkers, and the measurements that they return."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.certify.report import Violation
from cvxgraph.fitting.loop import Iterate
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Majorise, Reweight
from cvxgraph.solvers.certificates.certificate import Certificate

Variables = Mapping[str, Any]
UNKNOWN_CERTIFICATE = Certificate(np.inf, np.inf, 1)


class Evidence(NamedTuple):
    """The measurements of a candidate for one convex subproblem.

    `accuracy` is the smallest tol that certifies it. The gap is in multiples of `unit`. For each
    graph, `residuals` holds each entry's signed, dimensionless error, and `edges` marks the support
    without the near-zero entries.
    """

    certificate: Certificate
    accuracy: float
    unit: float
    residuals: list[Array]
    edges: list[Array]
    violations: tuple[Violation, ...] = ()
    faults: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


class SubproblemChecker(ABC):
    """Verifies a candidate against the convex surrogate that is tangent at that candidate."""

    def __init__(self, step: Reweight, options: Options) -> None:
        self.step, self.options = step, options

    @property
    def convex(self) -> bool:
        """Whether the surrogate equals the model's problem for every candidate."""
        step, step_type = self.step, type(self.step)
        is_fixed = step_type.reweight is Reweight.reweight and not step.subproblem.is_surrogate
        is_fixed &= step_type.majorise in (Reweight.majorise, Majorise.majorise)
        return is_fixed and step.has_linear_penalties

    def assign_matrices(self, matrices: Sequence[Array]) -> None:
        self.step.working_set.include_all_entries()  # any entry of a candidate may be nonzero
        self.step.set_values(Iterate(tuple(matrices), np.nan, UNKNOWN_CERTIFICATE))

    def update_surrogate(self, matrices: Sequence[Array]) -> None:
        self.assign_matrices(matrices)
        self.step.update_surrogate()

    @abstractmethod
    def measure(self, matrices: Sequence[Array], variables: Variables) -> Evidence:
        """Measure the candidate. The CVXPY variables hold its values afterwards."""

    @abstractmethod
    def compute_residuals(self, matrices: Sequence[Array]) -> list[Array]:
        """Only `Evidence.residuals`, which is cheaper to compute."""

    @abstractmethod
    def find_stationary_scales(self, matrices: Sequence[Array]) -> list[float]:
        """The factors c for which c times the matrices may solve a mode's subproblem."""
