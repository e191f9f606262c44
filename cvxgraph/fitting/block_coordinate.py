"""Block coordinate descent over a tensor's modes: solve for each with the others fixed."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import batched
from typing import Any, ClassVar

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.offsets import find_offset
from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tables import get_parts
from cvxgraph.data.tensors import Tensors, expand_per_mode
from cvxgraph.errors import NoOptimumError
from cvxgraph.fitting.acceleration import Extrapolation
from cvxgraph.fitting.em import has_missing_values
from cvxgraph.fitting.em_tensor import TensorEStep
from cvxgraph.fitting.loop import Iterate, Matrices, Run, iterate
from cvxgraph.fitting.mode_block import NO_SOLUTION, ModeBlock
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.step import Selector, Step
from cvxgraph.fitting.strength import build_lasso, compute_noise_level
from cvxgraph.modeling.gaussian import create_non_gaussian_error, find_gaussian_terms
from cvxgraph.modeling.marginalization import compute_marginal_precision
from cvxgraph.modeling.subproblem import ObjectiveValue
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.numerics.kronecker import (
    Kronecker,
    KroneckerProduct,
    compute_fibres,
    match_second_moments,
)
from cvxgraph.numerics.linalg import Cholesky
from cvxgraph.numerics.tensor import kronecker_apply, mode_covariance
from cvxgraph.settings.fitting import BLOCK_COORDINATE
from cvxgraph.solvers.certificates.certificate import Certificate, combine_certificates


class Alternate(Step):
    """The model's `subproblem` is written once for each mode, on `Statistics` that hold S_k.

    Subclasses implement `sweep`, which updates every mode once.

    Parameters
    ----------
    model : Model
        The model whose `subproblem` is solved.
    data : Tensors
        What the model has read.
    """

    per_mode, normalises = True, True
    tol_divisor: ClassVar[float] = 4  # a mode is solved to at most the fit's tolerance over this
    has_exact_blocks: ClassVar[bool] = True  # False if a block's loss only majorises the model's
    group_count = 1
    data: Tensors
    e_step: TensorEStep | None = None

    def __init__(self, model: Any, data: Tensors) -> None:
        super().__init__(model, data)
        order, is_listed = len(data.labels), isinstance(model.penalty, list | tuple)
        expand_per_mode(model.mask, "mask", order)
        expand_per_mode(model.penalty if is_listed else None, "penalty", order)
        if data.incomplete and has_missing_values(data):
            self.e_step = TensorEStep(data.incomplete, self.create_precision)
        self._blocks: list[ModeBlock] = []
        for k in range(order):
            self._blocks.append(self._create_block(k))
        self.ranks = [block.rank for block in self.blocks]
        for block in self.blocks:
            counts = (part.n_samples * self.rank / block.rank for part in get_parts(data))
            block.set_sample_counts(list(counts))
        self.sweep_count, self.mode_order, self._is_pilot = 0, list(range(order)), False
        self._covariances: dict[int, tuple[list[Array], Array]] = {}  # the other modes, and S_k
        self.sample_weights, self._weighted_samples = np.ones(len(data.samples)), data.samples

    def _create_block(self, k: int) -> ModeBlock:
        statistics = create_mode_statistics(self.data, k)
        names = [name for block in self.blocks for name in block.variables]
        if self.normalises and self.data.may_have_offsets:
            variances = self.data.original_variances
            offset = find_offset(statistics.covariance, variances[k] if variances else None, True)
            statistics = replace(statistics, offset=offset)
        if not self.e_step:
            return ModeBlock(self.model, statistics, reserved_names=names)
        block = ModeBlock(
            self.model,
            statistics,
            self.e_step.tensor.compute_observed_fractions(k),
            [*names, "mean"],
        )
        terms = find_gaussian_terms(block.subproblem, [statistics.covariance])
        if not terms or not terms[0].graph:
            raise create_non_gaussian_error(self.model)
        return block

    @property
    def blocks(self) -> Sequence[ModeBlock]:
        return self._blocks

    @property
    def graphs(self) -> Sequence[GraphVariable]:
        return [graph for block in self.blocks for graph in block.graphs]

    @property
    def penalties(self) -> list[Any]:  # type: ignore[override]
        return [h for block in self.blocks for h in block.penalties]

    @property
    def paths(self) -> list[Any]:  # type: ignore[override]
        return [path for block in self.blocks for path in block.paths]

    @property
    def rank(self) -> int:
        return math.prod(self.ranks)

    def create_precision(self, omegas: Matrices) -> Kronecker:
        return KroneckerProduct(omegas, self.ranks)

    # One sweep.

    @abstractmethod
    def sweep(self, omegas: list[Array]) -> list[Array]:
        """Update every mode once, in `mode_order`, through `covariance` and `solve`."""

    def covariance(self, k: int, omegas: Sequence[Array]) -> Array:
        """S_k, for these matrices on the other modes."""
        self._omegas, others = list(omegas), [*omegas[:k], *omegas[k + 1 :]]
        previous, S = self._covariances.get(k, ([], np.empty(0)))
        if not S.size or any(old is not new for old, new in zip(previous, others, strict=True)):
            self._covariances[k] = others, (S := self._compute_covariance(k, omegas))
        return S

    def _compute_covariance(self, k: int, omegas: Sequence[Array]) -> Array:
        if self.e_step:
            return self.e_step.posterior.compute_moments(k, omegas, self.ranks, self._em_scale)
        return mode_covariance(self.samples, self._marginalize(omegas), k, self.ranks)

    def _marginalize(self, omegas: Sequence[Array]) -> list[Array]:
        """The precisions of what is observed, if a mode's fibres have an unknown offset."""
        directions = (block.graphs[0].offset_direction for block in self.blocks)
        return list(map(compute_marginal_precision, omegas, directions, strict=False))

    def solve(self, k: int, S: Array) -> Array:
        """The solution of mode k's subproblem for the covariance S."""
        block, options = self.blocks[k], self._options
        self.set_covariance(k, S)
        if self.sweep_count <= 2 and block.last.matrices:  # normalising the start rescales every S
            start, trace = block.solution, self.group_count * block.rank
            block.set_last(block.unstack_matrices(start * trace / np.vdot(S, start)))
        tol = max(options.tol / self.tol_divisor, self._accuracy / 10)
        try:
            if self._select and self.is_selecting and block.needs_selection:
                self._select_penalty(k, self._select)
            elif self._is_pilot and block.needs_selection:
                strength = BLOCK_COORDINATE.pilot_strength * compute_noise_level(block)
                block.set_penalties(build_lasso(block, strength))
            solution = block.solve(options.for_inner_loop(tol, BLOCK_COORDINATE.max_inner_steps))
        except NoOptimumError as error:
            raise NoOptimumError(f"Mode {k}: ", *error.args) from None
        self._scales.append(float(math.prod(map(np.linalg.norm, self.replace_mode(k, solution)))))
        return solution

    def set_covariance(self, k: int, S: Array) -> None:
        self.blocks[k].set_covariance(S, rescale_penalty=True)

    def replace_mode(self, k: int, solution: Array) -> list[Array]:
        """The current matrices, with a solution of mode k's problem."""
        return [*self._omegas[:k], solution, *self._omegas[k + 1 :]]

    def update_expectation(self, omegas: Sequence[Array]) -> None:
        """Take the E-step at these matrices. Override it to call `set_sample_weights`."""
        if self.e_step and self.e_step.run_e_step(omegas):
            self._covariances.clear()

    def compute_squared_distances(self, omegas: Sequence[Array]) -> Array:
        """x_i' (O_K x ... x O_1) x_i for each sample, without its weight."""
        X, omegas = self.data.samples, self._marginalize(omegas)
        return np.vecdot(kronecker_apply(X, omegas).reshape(len(X), -1), X.reshape(len(X), -1))

    def set_sample_weights(self, weights: Array) -> None:
        """Multiply each sample's term in every S_k by its weight."""
        if not np.array_equal(weights, self.sample_weights):
            self.sample_weights = weights
            self._weighted_samples = np.einsum("i,i...->i...", np.sqrt(weights), self.data.samples)
            self._covariances.clear()

    def compute_loss_offset(self, omegas: Sequence[Array], scale: float) -> float:
        """The true loss less that of the weighted samples, at `scale` times these matrices."""
        return 0.0

    @property
    def _em_scale(self) -> float:
        """The most likely scale of the precision, where the matrices omit it."""
        assert self.e_step
        return self.e_step.posterior.compute_best_scale(self.rank) if self.normalises else 1.0

    # Choosing `lam` for each mode, during the first sweeps.

    @property
    def is_selecting(self) -> bool:
        return self.sweep_count <= BLOCK_COORDINATE.selection_sweeps

    @property
    def samples(self) -> Array:
        return self.e_step.posterior.residuals if self.e_step else self._weighted_samples

    def _sort_modes(self) -> None:
        """Into an order that the data define, so that the order of the axes has no effect."""
        diagonals = [np.diag(1 / variances) for variances in self.data.variances]

        def compute_sort_key(k: int) -> tuple[int, float]:
            size, S = len(diagonals[k]), mode_covariance(self.data.samples, diagonals, k)
            return -size, -float(abs(S).sum() / S.trace())

        self.mode_order.sort(key=compute_sort_key)

    def _fit_pilot(self, start: Matrices | None, options: Options) -> Matrices | None:
        """A lasso, without which the first mode to choose would absorb what the others explain."""
        settings = BLOCK_COORDINATE
        if min(b.data.n_samples / b.rank for b in self.blocks) >= settings.pilot_fibres_per_node:
            return start
        self._is_pilot = True
        run = self._run_sweeps(
            start, options.for_inner_loop(settings.pilot_tol, settings.pilot_sweeps)
        )
        self._is_pilot = False
        return run.last.matrices

    def _select_penalty(self, k: int, select: Selector) -> None:
        block, e_step = self.blocks[k], self.e_step

        def compute_exact_loss(solution: Array) -> float:
            omegas = tuple(self.replace_mode(k, solution))
            if e_step:
                return block.rank / self.rank * e_step.compute_loss(omegas, e_step.posterior.mean)
            return block.rank / self.rank * self._compute_complete_loss(omegas)

        if block.is_selection_outdated():
            scored_loss = None if self.has_exact_blocks and not e_step else compute_exact_loss
            fibres = self.compute_fibres(k)
            fibres_per_tensor = math.prod(self.ranks[:k] + self.ranks[k + 1 :])
            block.select_penalty(select, self._options, fibres, fibres_per_tensor, scored_loss)

    def compute_fibres(self, k: int) -> Array:
        """The vectors along mode k, with the other modes whitened: rows with covariance S_k."""
        fibres = compute_fibres(self.samples, self._marginalize(self._omegas), k, self.ranks)
        return (
            match_second_moments(fibres, self.blocks[k].data.covariance) if self.e_step else fibres
        )

    # The outer loop.

    def run(self, start: Matrices | None, options: Options, select: Selector | None = None) -> Run:
        if select and self.needs_selection:
            if options.selection == "auto":  # a named criterion keeps the paper's order
                self._sort_modes()
            start = self._fit_pilot(start, options)
        return self._run_sweeps(start, options, select)

    def _run_sweeps(
        self, start: Matrices | None, options: Options, select: Selector | None = None
    ) -> Run:
        self._options, self._select, self.sweep_count = options, select, 0
        omegas: list[Array] = []
        for k, (block, variances) in enumerate(zip(self.blocks, self.data.variances, strict=True)):
            given = [] if not start or start[k] is None else [_check_start(np.asarray(start[k]), k)]
            block.set_last(block.unstack_matrices(*given) if given else ())
            # From the identity, the choice of `lam` would depend on the units.
            is_standardised = self.needs_selection and not block.graphs[0].structure.nullity
            default = np.diag(1 / variances) if is_standardised else np.eye(len(variances))
            omegas += given or [block.stack_matrices([default] * self.group_count)]
        extrapolation = Extrapolation(self, BLOCK_COORDINATE.unaccelerated_sweeps)
        run = iterate(self, tuple(omegas), options, extrapolation)
        return run._replace(last=self._restore_scales(run.last))

    def __call__(self, point: Matrices, accuracy: float) -> Iterate:
        ranks = (block.graphs[0].rank for block in self.blocks)
        if self.sweep_count and not all(map(_is_definite, point, ranks, strict=True)):
            return NO_SOLUTION  # so the loop rejects this proposal
        self.sweep_count, self._accuracy = self.sweep_count + 1, accuracy
        self._scales: list[float] = []  # the norm of the precision after each mode's solve
        self.update_expectation(point)
        omegas = tuple(self.sweep(list(point)))
        solved = [block.last for block in self.blocks if block.last.matrices]
        certificate = self.certify(omegas)
        # Sweeps cannot reach a smaller error than a solve that stalled.
        stuck = any(s.stuck and certificate.error <= 3 * s.certificate.error for s in solved)
        solvers = tuple(dict.fromkeys(name for s in solved for name in s.solvers))
        variables = {name: value for s in solved for name, value in s.variables.items()}
        variables |= self.e_step.means if self.e_step else {}
        scale = self.estimate_scale()
        loss, objective = self._evaluate(omegas, scale)
        return Iterate(omegas, objective, certificate, stuck, loss, solvers, variables, scale)

    def estimate_scale(self) -> float:
        """The factor on the Kronecker product of the last sweep's matrices."""
        if self.e_step:
            return self._em_scale
        # In the first sweep, only the last mode is solved with estimates of all the others.
        scales = self._scales if self.sweep_count > 1 else self._scales[-1:]
        return float(np.exp(np.log(scales).mean())) if self.normalises else 1.0

    # The loss and the objective.

    def _evaluate(self, omegas: Matrices, scale: float) -> ObjectiveValue:
        """The loss of a whole tensor at this scale, and the objective, which is per entry."""
        self.update_expectation(omegas)
        block_losses, regulariser = [], 0.0
        for k, block in enumerate(self.blocks):
            block.set_matrix(self.state_block(k, omegas))
            block_loss, block_objective = block.evaluate()
            block_losses.append(block_loss)
            regulariser += (block_objective - block_loss) / block.rank
        if self.e_step:
            loss = self.e_step.posterior.compute_loss(self._em_scale, self.rank)
            return ObjectiveValue(loss, loss / self.rank + regulariser)
        loss = self.combine_losses(omegas, block_losses)
        rescaling = (scale - 1) * self._compute_trace(omegas) - np.log(scale) if scale != 1 else 0
        return ObjectiveValue(
            loss + self.rank * rescaling + self.compute_loss_offset(omegas, scale),
            (loss + self.compute_loss_offset(omegas, 1.0)) / self.rank + regulariser,
        )

    def state_block(self, k: int, omegas: Matrices) -> Array:
        """State mode k's problem at these matrices. Return the value of its graph there."""
        self.set_covariance(k, self.covariance(k, omegas))
        return omegas[k]

    def combine_losses(self, omegas: Matrices, block_losses: Sequence[float]) -> float:
        """The loss of a whole tensor. Every block's loss holds the same trace term."""
        repeated = (len(omegas) - 1) * self._compute_trace(omegas)
        return float(self.rank * (np.divide(block_losses, self.ranks).sum() - repeated))

    def _compute_trace(self, omegas: Matrices) -> float:
        return (
            float(np.vdot(self.covariance(0, omegas), self._marginalize(omegas[:1])[0]))
            / self.ranks[0]
        )

    def compute_loss(self, other: Iterate) -> float:
        if self.e_step:
            mean = other.variables.get("mean")
            return self.e_step.compute_loss(other.matrices, mean, other.scale, self.rank)
        first, *rest = map(np.asarray, other.matrices)
        return self._compute_complete_loss(
            (other.scale * first, *rest), [*other.variables.values()]
        )

    def _compute_complete_loss(self, omegas: Matrices, values: Sequence[Array] = ()) -> float:
        """The loss without missing values. `values` are those of every block's other variables."""
        block_losses, remaining = [], iter(values)
        for k, block in enumerate(self.blocks):
            matrix = self.state_block(k, omegas)
            variables = dict(zip(block.variables, remaining, strict=False))
            solution = replace(
                NO_SOLUTION, matrices=block.unstack_matrices(matrix), variables=variables
            )
            block_losses.append(block.compute_loss(solution))
        return self.combine_losses(omegas, block_losses) + self.compute_loss_offset(omegas, 1.0)

    def compute_objective(self, matrices: Matrices) -> float:
        return self._evaluate(self._remove_scales(self.stack_groups(matrices)), scale=1.0).objective

    # Normalisation.

    def normalise(self, omegas: Sequence[Array]) -> list[Array]:
        """The form in which a sweep returns these matrices."""
        return [M / np.linalg.norm(M) if self.normalises else M for M in omegas]

    def keeps_scale(self, k: int) -> bool:
        """Whether mode k is returned as solved, because normalising could break its constraints.

        The sweeps still use it at unit norm. Otherwise a mode could evade a bound by shrinking
        while another grows.
        """
        return self.normalises and not self.blocks[k].subproblem.scale_invariant

    def is_scale_free(self, index: int) -> bool:
        return self.normalises and not self.keeps_scale(index)

    def _remove_scales(self, matrices: Matrices) -> Matrices:
        """From the matrices that a run returns to those that its sweeps use."""
        each = enumerate(matrices)
        return tuple(M / np.linalg.norm(M) if self.keeps_scale(k) else M for k, M in each)

    def _restore_scales(self, last: Iterate) -> Iterate:
        matrices, scale = list(last.matrices), last.scale
        for k, block in enumerate(self.blocks):
            if self.keeps_scale(k) and block.last.matrices:
                solution = block.solution
                scale *= np.linalg.norm(matrices[k]) / np.linalg.norm(solution)
                matrices[k] = solution
        return replace(last, matrices=tuple(matrices), scale=scale)

    # Certificates.

    def certify(self, omegas: Matrices, proofs: bool = False, final: bool = False) -> Certificate:
        """Each mode's last solution must still be one, and must be the matrix that is returned."""
        self.update_expectation(omegas)
        certificates = []
        for k, block in enumerate(self.blocks):
            self.state_block(k, omegas)
            certificate = block.certify(block.last, proofs, final).normalise()
            solved, returned = self.normalise(
                [block.stack_matrices(block.subproblem.values), omegas[k]]
            )
            difference = float(np.linalg.norm(returned - solved) / np.linalg.norm(returned))
            certificates.append(certificate.add_displacement(difference))
        return combine_certificates(certificates)

    def prove(self, last: Iterate, proofs: bool = True) -> Certificate:
        certificate = self.certify(self._remove_scales(last.matrices), proofs, final=True)
        return self.restrict_certificate(certificate) if proofs else certificate

    def stack_groups(self, matrices: Sequence[Array]) -> Matrices:
        """From a matrix for each graph to the value of each mode in a sweep."""
        groups = batched(matrices, self.group_count, strict=True)
        return tuple(map(self.blocks[0].stack_matrices, groups))

    def unstack_groups(self, omegas: Sequence[Array]) -> Matrices:
        return tuple(M for omega in omegas for M in self.blocks[0].unstack_matrices(omega))

    def is_definite(self, matrices: Sequence[Array]) -> bool:
        """Whether the precision of every group is positive definite."""
        groups = (tuple(matrices[g :: self.group_count]) for g in range(self.group_count))
        return all(np.isfinite(self.create_precision(own).log_det) for own in groups)

    def load_block(self, index: int, matrices: Matrices) -> Matrices:
        block, given = self.blocks[index], self.stack_groups(matrices)
        omegas = self._remove_scales(given)
        self.update_expectation(omegas)
        block.set_matrix(self.state_block(index, omegas))
        if self.keeps_scale(index):
            return block.unstack_matrices(given[index])
        return block.subproblem.values

    def certify_blocks(self, matrices: Matrices, certificate: Certificate) -> Certificate:
        for block, omega in zip(self.blocks, self.stack_groups(matrices), strict=True):
            block.set_last(block.unstack_matrices(omega), block.get_variable_values())
        return self.restrict_certificate(self._transfer_certificate(matrices, certificate))

    def _transfer_certificate(self, matrices: Matrices, certificate: Certificate) -> Certificate:
        """From the blocks' solutions to the matrices that they give."""
        return certificate.normalise() if self.normalises else certificate

    # The coordinates in which the loop extrapolates: every entry, standardised.

    layout = None

    @cached_property
    def _units(self) -> list[Array]:
        return [np.sqrt(np.outer(v, v)) * np.linalg.norm(1 / v) for v in self.data.variances]

    def flatten(self, point: Matrices) -> list[Array]:
        return [(unit * M).ravel() for unit, M in zip(self._units, point, strict=True)]

    def unflatten(self, parts: list[Array]) -> Matrices:
        each = zip(self.blocks, self._units, parts, strict=True)
        return tuple(
            block.stack_matrices(x.reshape(-1, *unit.shape) / unit) for block, unit, x in each
        )

    def accepts(self, trial: Iterate, current: Iterate) -> bool:
        """A sweep need not lower the objective, so a proposal is judged by its KKT residual."""
        return trial.certificate.kkt <= 2 * current.certificate.kkt


def create_mode_statistics(data: Tensors, k: int) -> Statistics:
    """A model may compute anything from its covariance, so the first one is from the data too."""
    S = mode_covariance(data.samples, None, k)
    return Statistics(S, data.labels[k], data.n_samples * data.samples[0].size / len(S), mode=k)


def _is_definite(omega: Array, rank: int) -> bool:
    stack = omega[..., :rank, :rank].reshape(-1, rank, rank)
    return all(np.isfinite(Cholesky(matrix).log_det) for matrix in stack)


def _check_start(omega: Array, k: int) -> Array:
    if not _is_definite(omega + 1e-10 * np.eye(size := omega.shape[-1]) * omega, size):
        raise ValueError(f"init[{k}] must be positive semidefinite, with a positive diagonal.")
    return omega
