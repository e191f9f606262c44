"""A model restricted to the edges that one of its fits chose."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from cvxgraph._typing import Array
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.penalties import L1
from cvxgraph.modeling.subproblem import as_constraint_list


def restrict_to_support(model: Any, fit: Fit, others: Sequence[Any] = ()) -> Any:
    """The model without its penalty, and with only the edges of the fit and of `others` allowed."""
    masks, constraints = [matrix != 0 for matrix in fit.matrices], model.constraints
    for mask, matrix in zip(masks, others, strict=False):
        mask |= np.asarray(matrix) != 0
    for k, kind in enumerate(fit.kinds):
        if kind == "laplacian" and len(roots := _find_component_roots(masks[k])) > 1:
            # A Laplacian's mask must be connected: join the components by edges held at zero.
            masks[k][roots[0], roots] = masks[k][roots, roots[0]] = True
            constraints = _Apart(constraints, k, roots)
    mask = masks if fit.per_mode or len(masks) > 1 else masks[0]
    return model.with_params(penalty=L1(0), mask=mask, constraints=constraints)


def _find_component_roots(mask: Array) -> Array:
    return np.unique(connected_components(mask, directed=False)[1], return_index=True)[1]


@dataclass(frozen=True, eq=False)
class _Apart:
    """A model's `constraints`, and no edge in one graph from the first node to the others."""

    constraints: Any
    graph: int
    nodes: Array

    def __call__(self, *arguments: Any) -> list[Any]:
        own = as_constraint_list(self.constraints and self.constraints(*arguments))
        # The block of a tensor's mode passes its one matrix, and the mode's index.
        first_graph = arguments[-1] if isinstance(arguments[-1], int) else 0
        each = enumerate((M for M in arguments if not isinstance(M, int)), first_graph)
        return own + [M[self.nodes[0], self.nodes[1:]] == 0 for k, M in each if k == self.graph]
