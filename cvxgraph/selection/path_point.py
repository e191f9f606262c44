"""One candidate's fit, with what a criterion needs of it."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from cvxgraph.fitting.loop import Iterate, Matrices
from cvxgraph.fitting.step import Step
from cvxgraph.modeling.sparse_matrix import SparseSymmetricMatrix
from cvxgraph.selection.degrees_of_freedom import Complexity, compute_complexity
from cvxgraph.selection.likelihood import equalize_sample_weights


class PathPoint(NamedTuple):
    """A candidate with no optimum has no `solutions`, and an infinite loss."""

    iterate: Iterate | None = None
    solutions: Matrices = ()  # as `SparseSymmetricMatrix`
    loss: float = np.inf
    held_out_loss: float = np.inf
    complexity: Complexity = Complexity(0, 0)

    @classmethod
    def from_iterate(cls, step: Step, last: Iterate, with_complexity: bool = True) -> Self:
        """For the solution that the step has just found."""
        each = zip(step.graphs, last.matrices, strict=True)
        solutions = tuple(SparseSymmetricMatrix.of(graph.structure, M) for graph, M in each)
        parts = [compute_complexity(block.subproblem) for block in step.blocks if with_complexity]
        complexity = Complexity(*np.sum([(0, 0), *parts], axis=0))
        return cls(last, solutions, equalize_sample_weights(step, last.loss), np.inf, complexity)

    def with_held_out_loss(self, held_out_step: Step) -> Self:
        if self.iterate is None:
            return self
        loss = held_out_step.compute_loss(self.iterate)
        return self._replace(held_out_loss=equalize_sample_weights(held_out_step, loss))

    @property
    def matrices(self) -> tuple[sp.csr_array, ...]:
        return tuple(solution.sparse for solution in self.solutions)

    @property
    def edge_count(self) -> int:
        return sum(solution.edge_count for solution in self.solutions)
