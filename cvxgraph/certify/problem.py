"""A model on its data, as the convex subproblems that a candidate solution must solve."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.certify.candidate import MatrixRequirements
from cvxgraph.certify.closed_form import ClosedFormChecker
from cvxgraph.certify.evidence import Evidence, SubproblemChecker, Variables
from cvxgraph.certify.reference_solve import ReferenceSolveChecker
from cvxgraph.fitting.block_coordinate import Alternate
from cvxgraph.fitting.grouped_modes import GroupedModeBlock
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.modeling.penalties import Penalty
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.solvers.certificates.certificate import Certificate, combine_certificates


class VerificationProblem:
    """A checker for each block of a step. `penalties` holds each graph's."""

    def __init__(self, step: Any, options: Options) -> None:
        if not step.blocks:
            raise ValueError(
                f"Nothing says what a fixed point of the step {type(step).__name__} must solve. "
                "Derive it from cg.Reweight, cg.Majorise or cg.Alternate."
            )
        self.step, self.options, self.penalties = step, options, list(step.penalties)
        self.is_block_coordinate, self.normalises = isinstance(step, Alternate), step.normalises
        for block in step.blocks:
            block.working_set.disable_cache()
        self.checkers = [_choose_checker(block)(block, options) for block in step.blocks]

    @property
    def reference_checkers(self) -> list[ReferenceSolveChecker]:
        return [each for each in self.checkers if isinstance(each, ReferenceSolveChecker)]

    @property
    def convex(self) -> bool:
        return not self.is_block_coordinate and self.checkers[0].convex

    @property
    def requirements(self) -> list[MatrixRequirements]:
        blocks = self.step.blocks
        forms = [
            form
            for block in blocks
            for form in MatrixRequirements.from_subproblem(block.subproblem)
        ]
        is_sum = (
            self.is_block_coordinate and not self.normalises
        )  # whose summands may be indefinite
        return [form._replace(definite=False) for form in forms] if is_sum else forms

    @property
    def variables(self) -> dict[str, Any]:
        return {name: v for block in self.step.blocks for name, v in block.variables.items()}

    def with_penalties(self, change: Callable[[Penalty, GraphVariable], Penalty]) -> Self:
        """The same problem with other penalties. It is not stated again."""
        other = copy.copy(self)
        other.penalties = list(map(change, self.penalties, self.step.graphs, strict=True))
        return other

    def rebuild(self, model: Any = None, data: Any = None) -> Self:
        """Another model, or other data, with the same penalties and the same solve budget."""
        step = type(self.step)(model or self.step.model, self.step.data if data is None else data)
        other = type(self)(step, self.options)
        other.penalties = self.penalties
        for new, old in zip(other.reference_checkers, self.reference_checkers, strict=False):
            new.solve_budget = old.solve_budget
        return other

    def iterate_checkers(
        self, matrices: Sequence[Array]
    ) -> Iterator[tuple[Any, list[list[Array]]]]:
        """Each block's checker, with the solutions of its problem that the matrices stand for.

        A normalised matrix gives only a direction, of which some multiple must be a solution.
        """
        for k, (block, indices) in enumerate(self.step.iterate_blocks()):
            block.set_penalties(self.penalties[indices])
            solution = self.step.load_block(k, tuple(matrices))
            if type(self.checkers[k]) is not (checker_class := _choose_checker(block)):
                self.checkers[k] = checker_class(block, self.options)
            checker = self.checkers[k]
            factors = (
                checker.find_stationary_scales(solution) if self.step.is_scale_free(k) else [1]
            )
            yield checker, [[factor * M for M in solution] for factor in factors]

    def measure(self, matrices: Sequence[Array], variables: Variables) -> list[Evidence]:
        return [
            min((checker.measure(each, variables) for each in solutions), key=lambda e: e.accuracy)
            for checker, solutions in self.iterate_checkers(matrices)
        ]

    def compute_certificate(
        self, matrices: Sequence[Array], evidence: Sequence[Evidence]
    ) -> Certificate:
        """One for all the matrices, from the evidence that was just collected."""
        combined = combine_certificates(each.certificate for each in evidence)
        return self.step.certify_blocks(tuple(matrices), combined)

    def compute_residuals(self, matrices: Sequence[Array]) -> Array:
        """All of them in one vector, scaled so that its norm does not grow with the order."""
        smallest = [
            min(map(checker.compute_residuals, solutions), key=lambda each: np.linalg.norm(each[0]))
            for checker, solutions in self.iterate_checkers(matrices)
        ]
        graphs = [R for each in smallest for R in each]
        return np.concatenate([R.ravel() / (len(R) * len(graphs)) ** 0.5 for R in graphs])

    def compute_objective(self, matrices: Sequence[Array]) -> float:
        """The model's own, once the certificate has determined its other variables."""
        return float(self.step.compute_objective(tuple(matrices)))


def _choose_checker(block: Reweight) -> type[SubproblemChecker]:
    """The closed form cannot find the common scale of a mode's groups."""
    is_standard = block.subproblem.standard and not isinstance(block, GroupedModeBlock)
    return ClosedFormChecker if is_standard else ReferenceSolveChecker
