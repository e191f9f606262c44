"""Expectation-maximisation for any step whose loss is a Gaussian likelihood.

The loss on the expected covariance majorises the observed loss, up to a constant, and is tangent
to it at the precision that gave the expectation (Dempster, Laird and Rubin, 1977). So the model's
own problem is the M-step, each step descends, and a certificate taken after the E-step is that of
the observed likelihood: the two have the same gradient there.
"""

from abc import ABC, abstractmethod
from typing import Any

from cvxgraph._typing import Array
from cvxgraph.data.incomplete import get_incomplete_data
from cvxgraph.data.tables import get_parts
from cvxgraph.fitting.posterior import Posterior
from cvxgraph.solvers.certificates.certificate import Certificate


class EStep(ABC):
    """The conditional distribution of the missing values, at a step's current precision."""

    posteriors: list[Posterior]  # one for each table or tensor

    @property
    @abstractmethod
    def means(self) -> dict[str, Array]:
        """The estimated means, under their names in `Fit.variables`."""

    @abstractmethod
    def restrict_certificate(self, certificate: Certificate) -> Certificate:
        """Withdraw the error bound if the observed values do not identify the solution."""


def has_missing_values(data: Any) -> bool:
    """Whether the data need an E-step. So does a complete subset of an incomplete table."""
    parts = (part for part in get_parts(data) if get_incomplete_data(part))
    return any(part.samples is None or part.incomplete.missing_mask.any() for part in parts)


def get_imputed_data(e_step: EStep | None, data: Any) -> Any:
    """The samples with their missing values imputed: one array, or a list for groups."""
    if e_step:
        tables = [posterior.imputed for posterior in e_step.posteriors]
    else:
        tables = [incomplete.raw.copy() for incomplete in get_incomplete_data(data)]
    return tables[0] if len(tables) == 1 else tables or None
