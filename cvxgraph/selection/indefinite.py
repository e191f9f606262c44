"""A covariance with negative eigenvalues, as pairwise deletion and rank correlations can give.

Along such an eigenvector the likelihood rises without limit, which rewards false edges. Let
S + D be a definite matrix near S, with the same diagonal. A fit is scored on S + D. And the
penalty gains the slope |D_ij|, since tr(S T) + sum |D_ij T_ij| >= tr((S + D) T) has a minimum.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.modeling.penalties import Penalty, needs_strength
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.numerics.dense import eigendecompose
from cvxgraph.numerics.linalg import Cholesky
from cvxgraph.selection.sampling_noise import get_samples, is_covariance_of
from cvxgraph.settings.selection import CALIBRATION


@dataclass(frozen=True, eq=False)
class Sloped:
    """h(t) + slope t, with a slope for each entry."""

    penalty: Penalty
    slope: Array

    def value(self, t: Array) -> Array:
        return self.penalty.value(t) + self.slope * t

    def derivative(self, t: Array) -> Array:
        return self.penalty.derivative(t) + self.slope

    @property
    def lam(self) -> Any:
        return getattr(self.penalty, "lam", 1.0)

    def __repr__(self) -> str:
        return f"{self.penalty!r} plus slopes up to {self.slope.max():.2g}"


class Repair(NamedTuple):
    """D, and the smallest eigenvalue of S, both for S as a correlation matrix."""

    change: Array
    min_eigenvalue: float

    @property
    def added_variance(self) -> float:
        """The increase of 1 / n that accounts for the errors behind such an eigenvalue."""
        return -CALIBRATION.indefinite_noise_factor * self.min_eigenvalue / len(self.change)


def find_repairs(block: Reweight) -> tuple[Repair | None, ...]:
    """One for each graph that needs it. A Laplacian never does: its edges have one sign."""
    return tuple(
        None if g.structure.nullity or is_covariance_of(g.covariance, X) else _compute_repair(g)
        for g, X in zip(block.graphs, get_samples(block), strict=True)
    )


def add_slopes(
    block: Reweight, penalties: Sequence[Any], repairs: Sequence[Repair | None]
) -> list[Penalty]:
    """Give each penalty whose strength is being chosen the slopes |D| of its graph's repair."""
    sloped = list(penalties)
    for k, (graph, h, repair) in enumerate(zip(block.graphs, penalties, repairs, strict=False)):
        if repair and needs_strength(block.requested_penalties[k]):
            slope = abs(repair.change) * (1 if np.ndim(h.unit) else graph.unit / h.unit)
            sloped[k] = replace(h, penalty=Sloped(h.penalty, slope))
    return sloped


def _compute_repair(graph: GraphVariable) -> Repair | None:
    R = graph.covariance / graph.unit
    if np.isfinite(Cholesky(R + CALIBRATION.indefinite_tol * np.eye(graph.size)).log_det):
        return None
    values, vectors = eigendecompose(R)
    raised = (vectors * np.maximum(values, -CALIBRATION.eigenvalue_floor * values[0])) @ vectors.T
    root = np.sqrt(raised.diagonal())
    change = (raised + raised.T) / (2 * np.outer(root, root)) - R
    np.fill_diagonal(change, 0)
    return Repair(change, float(values[0]))
