"""Detect samples from which an unknown offset was subtracted, so that each has a zero sum.

Centred log-ratios and an average reference subtract the mean of all the variables. A baseline
correction subtracts the mean of some, which is looked for only in a tensor's modes: in a table,
a few columns with a constant sum are more often indicators or shares.
"""

from typing import Any, NamedTuple

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import eigendecompose
from cvxgraph.settings.data import OFFSET


class Offset(NamedTuple):
    """Each sample is x = z - m direction, for the unknown m that makes weights'x = 0."""

    direction: Array
    weights: Array

    def is_consistent_with(self, S: Array) -> bool:
        """Whether the covariance gives weights'x no variance, up to the rounding of the data."""
        w = self.weights
        return len(w) == len(S) and abs(w @ S @ w) < OFFSET.max_residual * (w**2 @ S.diagonal())


def allow_offsets(data: Any, is_allowed: bool) -> Any:
    """A model's own class of data need not know of offsets."""
    return data.allow_offsets(is_allowed) if hasattr(data, "allow_offsets") else data


def find_offset(S: Array, variances: Array | None, may_be_partial: bool = False) -> Offset | None:
    """`variances` are those that standardising divided out of S."""
    deviations = np.ones(len(S)) if variances is None else np.sqrt(variances)
    offset = Offset(1 / deviations, deviations)
    if may_be_partial and not offset.is_consistent_with(S):
        null_vector = abs(eigendecompose(S)[1][:, 0] / deviations)
        offset = offset._replace(weights=deviations * (null_vector > null_vector.max() / 2))
    is_copy = np.count_nonzero(offset.weights) < 3
    return offset if offset.is_consistent_with(S) and not is_copy else None
