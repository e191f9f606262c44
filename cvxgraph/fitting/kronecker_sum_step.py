"""The step of a Kronecker sum: each mode in turn, with one log det in place of many.

A mode's problem is in T = P + c I. The floor, which is T's lowest eigenvalue, determines c.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.errors import InputError
from cvxgraph.fitting.block_coordinate import Alternate
from cvxgraph.fitting.loop import Iterate, Matrices, Run
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.step import Selector
from cvxgraph.fitting.strength import compute_noise_level
from cvxgraph.modeling.sparse_matrix import SparseSymmetricMatrix
from cvxgraph.numerics.kronecker import (
    KroneckerSum,
    estimate_kronecker_sum,
    match_second_moments,
    unfold,
)
from cvxgraph.numerics.linalg import Cholesky
from cvxgraph.settings.fitting import KRONECKER_SUM, OUTER_LOOP, REWEIGHTING
from cvxgraph.solvers.canonicalization.expressions import evaluate, evaluate_residual
from cvxgraph.solvers.canonicalization.inspection import describe_expression
from cvxgraph.solvers.certificates.certificate import Certificate


class ModeSurrogate(NamedTuple):
    """On the covariance S_k + `correction`, a mode's loss has the true gradient at `T`."""

    precision: KroneckerSum
    T: Array
    correction: Array


class KroneckerSumStep(Alternate):
    """The model's `subproblem` is written for each mode's T. Every sweep descends."""

    normalises, has_exact_blocks = False, False
    tol_divisor = 1e4  # the whole matrix repeats a mode's residual on every fibre
    _precision: KroneckerSum | None = None  # the last one, since a step changes one mode

    def run(self, start: Matrices | None, options: Options, select: Selector | None = None) -> Run:
        scale = len(self.ranks) * np.mean(self.data.samples**2)
        each = zip(self._identities, start or [None] * len(self.ranks), strict=True)
        start = tuple(identity / scale if M is None else M for identity, M in each)
        self._kkt = np.inf  # after the last sweep
        return super().run(start, options, select)

    def _fit_pilot(self, start: Matrices | None, options: Options) -> Matrices | None:
        """The unpenalised estimate, which sweeps would approach only slowly."""
        self.update_expectation(start or ())
        covariances = list(map(self._get_fibre_covariance, range(len(self.ranks))))
        # An equal ridge on every mode keeps their traces consistent.
        noise = min(map(compute_noise_level, self.blocks)) * covariances[0].diagonal().mean()
        ridges = (KRONECKER_SUM.pilot_ridge * noise * identity for identity in self._identities)
        estimate = estimate_kronecker_sum(list(map(np.add, covariances, ridges, strict=True)))
        return tuple(self.normalise([(M + M.T) / 2 for M in estimate]))

    def __call__(self, point: Matrices, accuracy: float) -> Iterate:
        # The modes must reduce their own residual, which can be far below the whole error.
        limit = OUTER_LOOP.forcing_factor * self._kkt
        if accuracy and self.sweep_count and all(block.is_convex for block in self.blocks):
            accuracy = limit = KRONECKER_SUM.convex_forcing_factor * min(self._kkt, 1)
        current = super().__call__(point, min(accuracy, limit))
        if current.matrices:
            self._kkt = current.certificate.kkt
        return current

    def sweep(self, omegas: list[Array]) -> list[Array]:
        for k in self.mode_order:
            for floor_weight in KRONECKER_SUM.floor_weights:
                self.set_covariance(k, S := self.covariance(k, omegas, floor_weight))
                self.blocks[k].set_last((self._surrogate.T,))
                T = self.solve(k, S)
                if not floor_weight or self._is_majorised(k, T):
                    break
            omegas = self.replace_mode(k, T)
        return self.normalise(omegas)

    def covariance(self, k: int, omegas: Sequence[Array], floor_weight: float = 1.0) -> Array:
        """The covariance of mode k's surrogate.

        With the whole matrix's lowest eigenvalue as its floor (weight 0), the surrogate is a loose
        global bound. The matched floor (weight 1) gives the true curvature along the lowest
        eigenvector and more along the others, which is a local bound.
        """
        precision = self.create_precision(omegas)
        lowest = precision.lowest
        matched = lowest / np.sqrt(np.mean((lowest / unfold(precision.eigenvalues, k)[0]) ** 2))
        T = precision.shift_spectrum(k, lowest + floor_weight * (matched - lowest))
        correction = np.linalg.inv(T) - precision.compute_fibre_covariance(k)
        self._surrogate = ModeSurrogate(precision, T, (correction + correction.T) / 2)
        return self._get_fibre_covariance(k) + self._surrogate.correction

    def _get_fibre_covariance(self, k: int) -> Array:
        return super().covariance(k, self._identities)

    @cached_property
    def _identities(self) -> list[Array]:
        return [np.eye(size) for size in self.ranks]

    def set_covariance(self, k: int, S: Array) -> None:
        """After selection the penalty is fixed, so that the objective is."""
        self.blocks[k].set_covariance(S, rescale_penalty=self.is_selecting)

    def state_block(self, k: int, omegas: Matrices) -> Array:
        super().state_block(k, omegas)
        return self._surrogate.T

    def replace_mode(self, k: int, solution: Array) -> list[Array]:
        matrices = list(self._surrogate.precision.matrices)
        shift = np.mean((self._surrogate.T - matrices[k]).diagonal())
        matrices[k] = solution - shift * self._identities[k]
        return matrices

    def _is_majorised(self, k: int, solution: Array) -> bool:
        """Whether the true log det rose by at least as much as the surrogate's."""
        precision, T, correction = self._surrogate
        actual = self.create_precision(self.replace_mode(k, solution)).log_det - precision.log_det
        predicted = Cholesky(solution).log_det - Cholesky(T).log_det
        predicted -= np.vdot(correction, solution - T)
        return bool(actual / self.rank >= predicted / len(T) - REWEIGHTING.descent_tol)

    def accepts(self, trial: Iterate, current: Iterate) -> bool:
        return trial.objective <= current.objective + REWEIGHTING.descent_tol

    def normalise(self, omegas: Sequence[Array]) -> list[Array]:
        precision = self.create_precision(omegas)
        return [
            precision.shift_spectrum(k, precision.lowest / len(omegas)) for k in range(len(omegas))
        ]

    def create_precision(self, omegas: Sequence[Array]) -> KroneckerSum:
        self._precision = KroneckerSum(omegas, self._precision)
        return self._precision

    def compute_fibres(self, k: int) -> Array:
        return match_second_moments(unfold(self.samples, k + 1).T, self.blocks[k].data.covariance)

    def combine_losses(self, omegas: Matrices, block_losses: Sequence[float]) -> float:
        return self._compute_complete_loss(omegas)

    def _compute_complete_loss(self, omegas: Matrices, values: Sequence[Array] = ()) -> float:
        traces = (np.vdot(self._get_fibre_covariance(k), P) / len(P) for k, P in enumerate(omegas))
        return float(self.rank * sum(traces) - self.create_precision(omegas).log_det)

    # Certificates.

    def certify(self, omegas: Matrices, proofs: bool = False, final: bool = False) -> Certificate:
        """Certify the whole problem, whose log det is self-concordant like any other.

        With added terms or constraints, only the modes' residuals are known.
        """
        if proofs or final:  # these trust no eigendecomposition from an earlier step
            self._precision = None
        self.update_expectation(omegas)
        parts = [self._certify_block(k, omegas, final) for k in range(len(omegas))]
        problems, precision = [block.subproblem for block in self.blocks], self._surrogate.precision
        kkt, gap = max(c.kkt for c in parts), sum(c.gap / c.size for c in parts) * self.rank
        if not all(problem.standard for problem in problems) or not np.isfinite(gap):
            return Certificate(gap, kkt, self.rank, bound=False)
        checks = [problem.check_optimality(problem.graph) for problem in problems]
        fibre_counts = self.rank / np.array(self.ranks)
        residuals = (np.asarray(SparseSymmetricMatrix(c.scan.pattern, c.residuals)) for c in checks)
        d = precision.compute_dual_norm(
            [n * E for n, E in zip(fibre_counts, residuals, strict=True)]
        )
        d += np.sqrt(fibre_counts) @ [check.scan.rounding_error for check in checks]
        if not d < 1:
            return Certificate(np.inf, kkt, self.rank)
        distance = float(d / (1 - d))
        bound = distance * self._bound_error_ratio(precision)
        certificate = Certificate(float(d) * distance / 2, kkt, self.rank, True, distance, bound)
        if not proofs:
            return certificate
        # Averaged over the fibres, the whole matrix is at most this multiple of each mode's T.
        ratio = precision.eigenvalues.mean() / precision.lowest
        present, absent = zip(*(c.prove_support(distance * ratio) for c in checks), strict=True)
        return replace(certificate, present=present, absent=absent)

    def _certify_block(self, k: int, omegas: Matrices, final: bool) -> Certificate:
        block = self.blocks[k]
        solution = replace(block.last, matrices=(self.state_block(k, omegas),))
        certificate, graph = block.certify(solution, False, final), block.subproblem.graph
        if graph.entry_weights[graph.pattern.rows == graph.pattern.cols].any():
            raise ValueError("A Kronecker sum's modes have no diagonals of their own to penalise.")
        return certificate

    def _bound_error_ratio(self, precision: KroneckerSum) -> float:
        """The largest relative error in a mode's matrix, per unit of distance in the whole one.

        Up to a multiple of I, a mode's error is the whole error's mean over its fibres. The
        multiple changes by no more than the two lowest eigenvalues that determine it.
        """
        ratios = []
        for P in precision.matrices:
            mean = precision.eigenvalues.max() * np.sqrt(len(P) / self.rank)
            multiple = mean + precision.lowest / len(precision.matrices)
            ratios.append((mean + np.sqrt(len(P)) * multiple) / np.linalg.norm(P))
        return float(max(ratios))

    def _transfer_certificate(self, matrices: Matrices, certificate: Certificate) -> Certificate:
        if not all(block.subproblem.standard for block in self.blocks):
            return replace(certificate, error_bound=np.inf, present=(), absent=())
        return replace(self.certify(matrices, proofs=True), kkt=certificate.kkt)

    def prove(self, last: Iterate, proofs: bool = True) -> Certificate:
        certificate = super().prove(last, proofs)
        for k, (block, P) in enumerate(zip(self.blocks, last.matrices, strict=True)):
            returned = block.subproblem.substitute_matrices([P])
            for constraint in block.subproblem.objective_and_constraints[1:]:
                size = max(abs(evaluate(side)).max() for side in constraint.args)
                excess = evaluate_residual(constraint, returned) - evaluate_residual(constraint)
                if excess.max() > 1e-6 * max(size, 1e-6 * abs(P).max()):
                    raise InputError(
                        f"The constraint {describe_expression(constraint)} on mode {k} depends on "
                        "the diagonal, which a Kronecker sum determines only up to a multiple of "
                        "I. Constrain the edges, or differences of diagonal entries."
                    )
        return certificate
