"""Block coordinate descent for groups of tensors: one block holds a mode of every group.

Inside a sweep, a mode's matrices and covariances are stacks of shape (group_count, m_k, m_k).
Outside it they are listed singly, with mode k of group g at the index k * group_count + g.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.statistics import Groups
from cvxgraph.data.tensor_groups import TensorGroups
from cvxgraph.fitting.block_coordinate import Alternate, create_mode_statistics
from cvxgraph.fitting.loop import Iterate, Matrices, Run
from cvxgraph.fitting.mode_block import ModeBlock
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.step import Selector
from cvxgraph.numerics.kronecker import compute_fibres
from cvxgraph.numerics.tensor import mode_covariance
from cvxgraph.solvers.certificates.certificate import Certificate


class GroupedModeBlock(ModeBlock):
    """Its data are `Groups`, with one graph for each."""

    def stack_matrices(self, matrices: Any) -> Array:
        return np.array([np.asarray(matrix) for matrix in matrices])

    def unstack_matrices(self, value: Any) -> Matrices:
        return tuple(value)


class AlternateGroups(Alternate):
    """`Alternate` for `TensorGroups`. The model's `subproblem` gets the `Groups` of one mode.

    Each group has a scale of its own, in the variable "scales", so a mode's covariances are
    rescaled to a common size. Its matrices are normalised together, so equal entries stay equal.

    Parameters
    ----------
    model : Model
        The model whose `subproblem` is solved.
    data : TensorGroups
        What the model has read.
    """

    per_mode = False
    data: Any

    def __init__(self, model: Any, data: TensorGroups) -> None:
        self.group_count, graph_count = len(data), len(data) * len(data.labels)
        for name in "penalty", "mask":  # a list has an entry for each mode, or for each graph
            values = getattr(model, name)
            if isinstance(values, list | tuple) and len(values) == graph_count:
                nested = list(map(list, batched(values, len(data), strict=True)))
                model = replace(model, **{name: nested})
        super().__init__(model, data)  # type: ignore[arg-type]

    def _create_block(self, k: int) -> ModeBlock:
        tables = (create_mode_statistics(group, k) for group in self.data)
        names = [name for block in self.blocks for name in block.variables] + ["scales"]
        block = GroupedModeBlock(self.model, Groups(tuple(tables)), reserved_names=names)
        if len(block.graphs) != self.group_count:
            raise ValueError(f"subproblem must have one graph for each of {len(self.data)} groups.")
        return block

    def _compute_unscaled_covariance(self, k: int, omegas: Sequence[Array]) -> Array:
        each = zip(self.data, zip(*omegas, strict=True), strict=True)
        return np.array([mode_covariance(g.samples, own, k, self.ranks) for g, own in each])

    def _compute_covariance(self, k: int, omegas: Sequence[Array]) -> Array:
        S = self._compute_unscaled_covariance(k, omegas)
        return _compute_equalizers(np.linalg.diagonal(S))[:, None, None] * S

    def compute_fibres(self, k: int) -> Any:
        each = zip(self.data, zip(*self._omegas, strict=True), strict=True)
        tables = [compute_fibres(group.samples, own, k, self.ranks) for group, own in each]
        factors = _compute_equalizers(np.array([np.mean(X**2, axis=0) for X in tables]))
        return [X * factor**0.5 for X, factor in zip(tables, factors, strict=True)]

    def _compute_group_traces(self, omegas: Matrices) -> Array:
        """tr(S_g P_g) / m for each group, which is the inverse of its most likely scale."""
        S = self._compute_unscaled_covariance(0, omegas)
        return np.einsum("gij,gij->g", S, omegas[0]) / self.ranks[0]

    def estimate_scale(self) -> float:
        return 1.0

    def combine_losses(self, omegas: Matrices, block_losses: Sequence[float]) -> float:
        """The blocks' trace terms give way to those of the groups' most likely scales."""
        own = [np.vdot(self.covariance(k, omegas), omega) for k, omega in enumerate(omegas)]
        traces = self._compute_group_traces(omegas)
        others = np.sum(np.subtract(block_losses, own) / self.ranks)
        return float(self.rank * (others + np.sum(1 + np.log(traces))))

    def keeps_scale(self, k: int) -> bool:
        return bool(self.blocks[k].subproblem.constraints)

    def run(self, start: Matrices | None, options: Options, select: Selector | None = None) -> Run:
        if start and any(matrix is None for matrix in start):
            raise ValueError("init must hold a matrix for every graph of this model, not None.")
        run = super().run(start and self.stack_groups(start), options, select)
        matrices = self.unstack_groups(run.last.matrices)
        variables = run.last.variables | {
            "scales": 1 / self._compute_group_traces(run.last.matrices)
        }
        return run._replace(
            last=replace(run.last, matrices=matrices, scale=1.0, variables=variables)
        )

    def prove(self, last: Iterate, proofs: bool = True) -> Certificate:
        stacked = replace(last, matrices=self.stack_groups(last.matrices))
        return _add_norm_error(super().prove(stacked, proofs))

    def _transfer_certificate(self, matrices: Matrices, certificate: Certificate) -> Certificate:
        return _add_norm_error(certificate.normalise())

    def compute_loss(self, other: Iterate) -> float:
        """At the scales of `other`, which these data must not change."""
        omegas = self.stack_groups(other.matrices)
        ratios = other.variables["scales"] * self._compute_group_traces(omegas)
        excess = self.rank * float(np.sum(ratios - np.log(ratios) - 1))
        return super().compute_loss(replace(other, matrices=omegas)) + excess


def _add_norm_error(certificate: Certificate) -> Certificate:
    """The error in the groups' common norm adds to each matrix's own."""
    bound = certificate.error_bound
    return replace(certificate, error_bound=2 * bound / (1 - bound) if bound < 1 else np.inf)


def _compute_equalizers(variances: Array) -> Array:
    """For each row, the factor that gives it the geometric mean of the whole array."""
    logs = np.log(variances)
    return np.exp(logs.mean() - logs.mean(axis=1))
