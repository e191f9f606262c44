"""Upper bounds on the cost of a sparse LDL' factorisation, found without performing it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from cvxgraph._typing import Array
from cvxgraph.settings.numerics import FILL_BOUND


class FactorCost(NamedTuple):
    entry_count: float
    flop_count: float


def bound_factor_cost(matrix: sp.csr_array) -> Iterator[FactorCost]:
    """Successively refined bounds for a symmetric matrix under a minimum-degree ordering.

    The first bound treats the matrix as dense, and the second as banded, which minimum degree
    rarely does worse than. Then each round eliminates an independent set of nodes of locally
    minimum degree, and treats every connected component of the remainder as dense.
    """
    degrees, order = np.diff(matrix.indptr).astype(float), float(matrix.shape[0])
    sparse = degrees[degrees < 10 * np.sqrt(order)]  # the ordering postpones denser rows
    ordering = FILL_BOUND.ordering_flops * sparse @ sparse
    yield FactorCost(order**2 / 2, ordering + order**3 / 3)

    pattern = sp.csr_array(matrix, dtype=bool) + sp.eye_array(matrix.shape[0], dtype=bool)
    ranks = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    widths = ranks + 1.0 - np.minimum.reduceat(ranks[pattern.indices], pattern.indptr[:-1])
    yield FactorCost(widths.sum(), ordering + widths @ widths)

    rng, weights = np.random.default_rng(0), np.ones(matrix.shape[0])
    entry_count, flop_count = 0.0, ordering
    for _ in range(FILL_BOUND.max_rounds):
        pattern, weights = _merge_indistinguishable(pattern, weights, rng)
        degrees = pattern @ weights
        keys = degrees + rng.random(len(degrees))
        chosen = keys == np.minimum.reduceat(keys[pattern.indices], pattern.indptr[:-1])
        entry_count += weights[chosen] @ degrees[chosen]
        flop_count += (degrees**3 - (degrees - weights) ** 3)[chosen].sum() / 3
        components = connected_components(pattern, connection="strong")[1]
        sizes = np.bincount(components[~chosen], weights[~chosen])
        yield FactorCost(entry_count + sizes @ sizes / 2, flop_count + (sizes**3).sum() / 3)
        lengths = np.diff(pattern.indptr)[chosen].astype(float)
        if chosen.all() or max(lengths @ lengths, pattern.nnz) > FILL_BOUND.max_pattern_entries:
            return
        remainder, weights = pattern[~chosen], weights[~chosen]
        coupling = remainder[:, chosen]
        pattern = sp.csr_array(remainder[:, ~chosen] + coupling @ coupling.T)


def _merge_indistinguishable(
    pattern: sp.csr_array, weights: Array, rng: np.random.Generator
) -> tuple[sp.csr_array, Array]:
    """Merge nodes with equal neighbourhoods, found by a random hash, into weighted supernodes."""
    hashes = pattern @ rng.integers(2**40, size=len(weights))
    _, first, groups = np.unique(hashes, return_index=True, return_inverse=True)
    order = np.argsort(first)
    kept = first[order]
    return pattern[kept][:, kept], np.bincount(groups, weights)[order]
