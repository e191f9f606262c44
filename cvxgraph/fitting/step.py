"""The interface that the outer loop drives.

A step consists of blocks, and each block is one convex subproblem with its penalties. A table has
one block, and a tensor has one for each mode. Selection, resampling and the verifier are written
against `Step.blocks`, so they treat both alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from cvxgraph.fitting.em import EStep
from cvxgraph.fitting.loop import Iterate, Matrices, Run
from cvxgraph.fitting.options import Options
from cvxgraph.modeling.penalties import Penalty, needs_strength
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.solvers.certificates.certificate import Certificate

if TYPE_CHECKING:
    from cvxgraph.fitting.reweighting import Reweight


class Selection(NamedTuple):
    """The result of choosing `lam`: each graph's penalty and `Path`, and the inexact fit there."""

    penalties: Sequence[Penalty]
    paths: Sequence[Any]
    start: Matrices


type Selector = Callable[[Reweight, Matrices | None, Options], Selection]


class Step(ABC):
    """One model on one data set. A model names its class in `step`.

    `penalties` holds each graph's penalty as it is used, and `paths` how each was chosen.

    Parameters
    ----------
    model : Model
        The model whose `subproblem` is solved.
    data : Statistics, Groups or Tensors
        What the model has read.
    """

    per_mode: ClassVar[bool] = False  # reported as `Fit.per_mode`
    normalises: ClassVar[bool] = False  # whether the matrices omit the precision's scale
    e_step: EStep | None = None  # if the data have missing values
    penalties: list[Any]
    paths: list[Any]

    def __init__(self, model: Any, data: Any) -> None:
        self.model, self.data = model, data

    @property
    def blocks(self) -> Sequence[Reweight]:
        """The subproblems that one step solves in turn."""
        return ()

    @property
    @abstractmethod
    def graphs(self) -> Sequence[GraphVariable]: ...

    @abstractmethod
    def __call__(self, point: Matrices, accuracy: float) -> Iterate:
        """Take one step from the point. It may stop at `accuracy`, unless that is zero."""

    @abstractmethod
    def run(self, start: Matrices | None, options: Options, select: Selector | None = None) -> Run:
        """Iterate from `start`, or the default start, to a fixed point.

        `select` chooses each `lam` that the penalties omit.
        """

    @abstractmethod
    def prove(self, last: Iterate, proofs: bool = True) -> Certificate:
        """Certify a run's last iterate, on problems that no cache supplied.

        With `proofs`, the certificate includes the error bound and the proved entries. Each graph
        variable is left with the value and the covariance at which it was certified.
        """

    @abstractmethod
    def compute_loss(self, other: Iterate) -> float:
        """The loss on this step's data of a solution that may come from other data."""

    @property
    def needs_selection(self) -> bool:
        return any(needs_strength(h) for block in self.blocks for h in block.requested_penalties)

    def iterate_blocks(self) -> Iterator[tuple[Reweight, slice]]:
        """Each block, with the indices of its graphs among `graphs`."""
        start = 0
        for block in self.blocks:
            yield block, slice(start, start := start + len(block.graphs))

    def apply_selection(self, selection: Selection) -> None:
        for block, indices in self.iterate_blocks():
            block.set_penalties(selection.penalties[indices], selection.paths[indices])

    def restrict_certificate(self, certificate: Certificate) -> Certificate:
        """Withdraw what the blocks' certificate claims but cannot prove of the model."""
        return self.e_step.restrict_certificate(certificate) if self.e_step else certificate

    # For the verifier, which checks matrices that no run produced.

    def load_block(self, index: int, matrices: Matrices) -> Matrices:
        """State a block's problem at a fit's matrices, and return its candidate solution."""
        return matrices

    def is_scale_free(self, index: int) -> bool:
        """Whether a block's matrix is only some positive multiple of its solution."""
        return False

    def certify_blocks(self, matrices: Matrices, certificate: Certificate) -> Certificate:
        """The certificate of a fit's matrices, given that of the loaded blocks' solutions."""
        return self.restrict_certificate(certificate)

    def compute_objective(self, matrices: Matrices) -> float:
        """The model's objective at the matrices that `certify_blocks` was given."""
        (block,) = self.blocks
        return block.evaluate().objective
