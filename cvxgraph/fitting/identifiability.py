"""What missing values leave undetermined.

The observed likelihood does not depend on the covariance of two variables that no sample holds
together. Unless their edge is fixed at zero, the stationary points form a curve, along which any
entry of the precision can change. Each point of it solves its own M-step exactly.
"""

from collections.abc import Sequence

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.incomplete import IncompleteData
from cvxgraph.solvers.certificates.certificate import Certificate


def find_unobserved_pairs(incomplete: IncompleteData, mode: int = 0) -> Array:
    """Mark the pairs of a mode's nodes that no fibre observes together."""
    observed = np.moveaxis(~incomplete.missing_mask, mode + 1, 0)
    observed = observed.reshape(len(observed), -1).astype(np.float32)
    return np.triu(observed @ observed.T == 0, 1)


def require_identified(certificate: Certificate, unobserved: Sequence[Array]) -> Certificate:
    """Keep the bounds only if each graph's unobserved pairs are proved to have no edge."""
    absent = certificate.absent or [np.zeros_like(pairs) for pairs in unobserved]
    each = zip(unobserved, absent, strict=True)
    if any((pairs[: len(zero), : len(zero)] & ~zero).any() for pairs, zero in each):
        return certificate.without_bounds()
    return certificate
