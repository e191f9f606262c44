"""The block of one mode of a tensor, whose covariance depends on the other modes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.statistics import Groups, Statistics
from cvxgraph.data.tables import get_parts
from cvxgraph.fitting.loop import Iterate, Matrices, Run
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Majorise
from cvxgraph.fitting.step import Selector
from cvxgraph.modeling.penalties import Penalty, get_selection_unit, needs_strength
from cvxgraph.solvers.certificates.certificate import Certificate

NO_SOLUTION = Iterate((), np.nan, Certificate(np.inf, np.inf, 1))


class ModeBlock(Majorise):
    """One mode's problem, and its `last` solution, which is not normalised.

    `observed_fraction` holds, for each pair of nodes, the fraction of fibres that observe both.
    """

    def __init__(
        self,
        model: Any,
        data: Statistics | Groups,
        observed_fraction: Any = 1.0,
        reserved_names: Collection[str] = (),
    ) -> None:
        super().__init__(model, data)
        self.mode, self.reserved_names = data.mode, reserved_names
        self.observed_fraction, self.last = observed_fraction, NO_SOLUTION
        self._selection_correlation: Array | None = None  # for which `lam` was last chosen
        # Each chosen penalty's unit over that of `_get_units`, or None for a given penalty.
        self._relative_units: list[Any] = [
            1.0 if needs_strength(h) else None for h in self.requested_penalties
        ]
        self._compute_exact_loss: Callable[[Array], float] | None = None  # during selection

    def stack_matrices(self, matrices: Any) -> Array:
        """The value that a sweep uses for these values of the graphs."""
        return np.asarray(matrices[0])

    def unstack_matrices(self, value: Any) -> Matrices:
        """The inverse of `stack_matrices`."""
        return (value,)

    def _replace_data(self, name: str, values: Sequence[Any]) -> None:
        """Set one field of the statistics of each graph."""
        each = zip(get_parts(self.data), values, strict=True)
        parts = tuple(replace(part, **{name: value}) for part, value in each)
        self.data = Groups(parts) if isinstance(self.data, Groups) else parts[0]

    @property
    def covariance(self) -> Array:
        return self.stack_matrices([part.covariance for part in get_parts(self.data)])

    @property
    def solution(self) -> Array:
        return self.stack_matrices(self.last.matrices)

    @property
    def rank(self) -> int:
        """The dimension of the observed fibres."""
        return self.graphs[0].rank - (self.graphs[0].offset_direction is not None)

    @property
    def noise_scales(self) -> list[Array]:
        return [graph.unit * np.sqrt(self.observed_fraction) for graph in self.graphs]

    def set_sample_counts(self, counts: Sequence[float]) -> None:
        self._replace_data("n_samples", counts)

    def set_covariance(self, S: Array, rescale_penalty: bool) -> None:
        """State the problem for S. `rescale_penalty` makes a chosen penalty follow its units."""
        if np.array_equal(S, self.covariance):
            return
        self._replace_data("covariance", self.unstack_matrices(S))
        self.working_set.restate(partial(self.model.stated, self.data))
        if any(self.paths) and rescale_penalty:
            each = zip(self.penalties, self._relative_units, self._get_units(), strict=True)
            self.set_penalties(
                [h if r is None else replace(h, unit=r * unit) for h, r, unit in each]
            )

    def _get_units(self) -> list[Any]:
        """The unit of each graph's penalty. The groups share their mean."""
        scale = np.mean(self.noise_scales, axis=0)
        return [get_selection_unit(h, scale) for h in self.requested_penalties]

    def set_last(self, matrices: Matrices, variables: dict[str, Array] | None = None) -> None:
        """Replace the last solution, which is also the start of the next solve."""
        self.last = replace(NO_SOLUTION, matrices=matrices, variables=variables or {})

    def set_matrix(self, matrix: Array) -> None:
        """Give the graph this value, and any other variables their last ones."""
        self.set_values(replace(self.last, matrices=self.unstack_matrices(matrix)))

    def solve(self, options: Options) -> Array:
        self.last = self.run(self.last.matrices or None, options).last
        return self.solution

    def is_selection_outdated(self) -> bool:
        """Whether a correlation has changed by more than its noise since `lam` was chosen."""
        if self._selection_correlation is None:
            return True
        change = abs(self._compute_correlation() - self._selection_correlation).max()
        return not change < self.data.n_samples**-0.5

    def _compute_correlation(self) -> Array:
        deviations = np.sqrt(np.linalg.diagonal(S := self.covariance))
        return S / (deviations[..., None] * deviations[..., None, :])

    def select_penalty(
        self,
        select: Selector,
        options: Options,
        fibres: Array,
        fibres_per_tensor: int,
        compute_exact_loss: Callable[[Array], float] | None,
    ) -> None:
        """Choose `lam`, with the tensors' fibres as the samples.

        `compute_exact_loss` scores the fits, if this block's loss only majorises the model's.
        """
        self._replace_data("samples", self.unstack_matrices(fibres))
        self.cluster_size, self._compute_exact_loss = fibres_per_tensor, compute_exact_loss
        self.apply_selection(selection := select(self, None, options))
        each = zip(self.requested_penalties, self.penalties, self._get_units(), strict=True)
        self._relative_units = [
            h.unit / np.where(unit > 0, unit, 1) if needs_strength(requested) else None
            for requested, h, unit in each
        ]
        self.set_last(selection.start)
        self._replace_data("samples", [None] * len(self.graphs))
        self._compute_exact_loss = None
        self._selection_correlation = self._compute_correlation()

    def descend(
        self, start: Matrices | None, options: Options, penalties: Sequence[Penalty] = ()
    ) -> Run:
        run = super().descend(start, options, penalties)
        if not self._compute_exact_loss:
            return run
        loss = self._compute_exact_loss(self.stack_matrices(run.last.matrices))
        return run._replace(last=replace(run.last, loss=loss))
