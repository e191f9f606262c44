"""Products with the Hessian of a program's smooth terms, on a working set of variables."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.errors import TooLargeError
from cvxgraph.numerics.dense import DenseFactor
from cvxgraph.numerics.woodbury import LinearMap
from cvxgraph.settings.solvers import HESSIAN
from cvxgraph.solvers.builtin.factorizer import Factorizer
from cvxgraph.solvers.builtin.hessian_products import (
    HessianProduct,
    build_hessian_product,
    build_inverse_hessian_product,
)
from cvxgraph.solvers.builtin.slack_elimination import compute_slack_curvature
from cvxgraph.solvers.builtin.triplets import Triplets
from cvxgraph.solvers.pattern import form_log_det_hessian
from cvxgraph.solvers.program import EvaluatedPoint


class Congruence:
    """v -> G' (W (x) W) G v, where the rows of G are entries of a matrix times `scale`."""

    def __init__(self, multiply_hessian: HessianProduct, G: Triplets, scale: Array) -> None:
        self.multiply_hessian = multiply_hessian
        self.input_map, self.output_map = G.scaled(1 / scale[G.rows]), G.scaled(scale[G.rows])
        self.one_to_one = len(G.rows) == G.width == len(scale) and (G.rows == G.cols).all()
        # SciPy's products are faster, once large enough to amortise building its matrices.
        self.apply_input, self.apply_output = (
            self.input_map.multiply,
            self.output_map.multiply_transposed,
        )
        if len(G.rows) > 4000 and not self.one_to_one:
            self.apply_input, self.apply_output = (
                self.input_map.sparse().dot,
                self.output_map.sparse().T.dot,
            )

    def __call__(self, v: Array) -> Array:
        if self.one_to_one:
            return self.output_map.values * self.multiply_hessian(self.input_map.values * v)
        return self.apply_output(self.multiply_hessian(self.apply_input(v)))


class Hessian:
    """The sum of diag(`curvature`), the rows of F that couple variables, and `blocks`."""

    def __init__(
        self,
        point: EvaluatedPoint,
        working: Array,
        log_det_diagonal: Array,
        damping: Array | float = 0.0,
        eliminates_slacks: bool = True,
        is_precise: bool = False,
    ) -> None:
        """`log_det_diagonal` is the log dets' part of the diagonal. `damping` is added to it.

        `is_precise` forbids single precision.
        """
        self.program = program = point.program
        self.smooth = point.smooth
        G = Triplets.from_columns(program.G, working)
        self.curvature, self.log_det_diagonal = (
            program.f.curvature[working] + damping,
            log_det_diagonal[working],
        )
        self.diagonal = (
            self.curvature
            + self.log_det_diagonal
            + (point.smooth.curvature[working] if program.smooth_count else 0)
        )
        self.F: Triplets | None = None
        # The preconditioner treats a few coupling squares exactly, and the rest by its diagonal.
        self.low_rank: list[Triplets] = []
        self.reduced_diagonal = self.diagonal
        if program.smooth_count:
            F = G.select_rows(program.smooth_rows)
            if eliminates_slacks:
                F = F.scaled(np.sqrt(compute_slack_curvature(point))[F.rows])
            self._add_squares(F)
        # With a composite function, the log dets' inverse Hessian still preconditions well.
        is_uncoupled = self.F is None or not program.is_quadratic[self.F.rows].any()
        self.is_entrywise = program.entrywise and is_uncoupled and not self.low_rank
        self.blocks, self.inverses, self.shared_rows, self.parts = [], [], [], []
        self.matrix: Array | None = None
        # Along x, a log det's curvature is its weight times its order. If squares far outweigh
        # that, as beside a barrier, the diagonal preconditions better than its inverse Hessian.
        energy = (self.curvature - damping) @ point.x[working] ** 2
        is_barrier = energy > HESSIAN.barrier_ratio * np.dot(program.weights, program.orders)
        for (weight, pattern, rows), factor in zip(program.blocks, point.factors, strict=True):
            part, entries = G.select_rows(rows).scaled(np.sqrt(weight)).drop_empty_rows()
            if not len(entries):
                continue
            scale = pattern.scale[entries]
            self.blocks.append(
                Congruence(build_hessian_product(pattern, factor, entries, is_precise), part, scale)
            )
            self.parts.append((pattern, factor, entries, part))
            # If each variable is one entry of an M, the full Hessian has a closed-form inverse.
            if not is_barrier and (self.is_entrywise or (program.entrywise and self.low_rank)):
                fraction = self.log_det_diagonal[part.cols] / self.reduced_diagonal[part.cols]
                part = part._replace(values=np.sqrt(fraction) / part.values)
                self.inverses.append(
                    Congruence(
                        build_inverse_hessian_product(pattern, factor, entries, is_precise),
                        part,
                        scale,
                    )
                )
            elif len(working) > HESSIAN.min_woodbury_variables:
                diagonal_rows = part.where((scale == 1)[part.rows])
                if len(diagonal_rows.rows) > HESSIAN.max_variables_per_diagonal * pattern.order:
                    self.shared_rows.append(
                        diagonal_rows.scaled(1 / factor.vector[entries[diagonal_rows.rows]])
                    )

    def _add_squares(self, F: Triplets) -> None:
        coupling = (F.count_row_entries() > 1) | self.program.in_operator[F.rows]
        self.curvature = self.curvature + F.where(~coupling).sum_column_squares()
        if not (coupling := coupling & (F.values != 0)).any():
            return
        self.F, program = F.where(coupling), self.program
        F = self.F.scaled(np.sqrt(self.smooth.hessian_diagonal)[self.F.rows])
        diagonal = self.curvature + self.log_det_diagonal
        is_sum = ~program.in_operator[F.rows] | (
            ~program.is_quadratic[F.rows] & (F.count_row_entries() > 1)
        )
        others = F.where(~is_sum).sum_column_squares()
        row_count = np.count_nonzero(np.bincount(F.rows[is_sum]))
        if 0 < row_count <= 4 * program.order and (diagonal + others).all():
            self.low_rank = [F.where(is_sum)]
            floor = HESSIAN.min_woodbury_fraction * self.low_rank[0].sum_column_squares()
            self.reduced_diagonal = np.maximum(diagonal + others, floor)
        else:
            self.reduced_diagonal = diagonal + F.sum_column_squares()

    def __call__(self, v: Array) -> Array:
        product, program, F = self.curvature * v, self.program, self.F
        for block in self.blocks:
            product += block(v)
        if F is not None:
            product += F.multiply_transposed(
                self.smooth.multiply_hessian(F.multiply(v, program.smooth_count))
            )
        return product

    @property
    def direct_size(self) -> float:
        """The order of the largest matrix in `form_explicitly`, or infinity if it cannot help."""
        size = max([len(self.curvature), *(len(part[2]) for part in self.parts)])
        can_form = self.matrix is None and not self.program.operators
        return size if can_form and size <= HESSIAN.max_direct_size else np.inf

    def form_explicitly(self) -> bool:
        """Form the Hessian for direct solves, if it is small. Return whether it is newly formed."""
        if self.direct_size == np.inf:
            return False
        terms = [form_log_det_hessian(*part[:3], part[3].sparse()) for part in self.parts]
        self.matrix = reduce(np.add, terms) if terms else np.zeros((len(self.curvature),) * 2)
        self.matrix.flat[:: len(self.matrix) + 1] += self.curvature
        if self.F is not None:
            self.matrix += (self.F.sparse().T @ self.F.sparse()).toarray()
        return True

    def build_preconditioner(
        self, free: Array, added: Sequence[Triplets] = (), factorizer: Factorizer | None = None
    ) -> LinearMap:
        """An approximate inverse of the Hessian on the `free` variables, and zero on the others.

        For each matrix B in `added`, the Hessian has the further term B'B.
        """
        if self.matrix is not None:
            return _build_direct_preconditioner(self.matrix, self.diagonal, free)
        diagonal, low_rank = self.reduced_diagonal, [*self.low_rank, *added]
        factorizer = factorizer or Factorizer()
        if not self.inverses:
            # Rows that many variables share, such as node degrees, give a few large eigenvalues.
            shared = sum(rows.sum_column_squares() for rows in self.shared_rows)
            limit = (1 - HESSIAN.min_diagonal_fraction) * self.log_det_diagonal
            scales = free / (diagonal - np.minimum(shared, limit))
            return _build_woodbury_preconditioner(scales, self.shared_rows + low_rank, factorizer)
        inverse = self._build_inverse(free)
        if not low_rank:
            return inverse
        solve = _build_woodbury_preconditioner(free / diagonal, low_rank, factorizer)

        def precondition(v: Array) -> Array:
            """inv(M) (D inverse D + B'B) inv(M), for the diagonal D and M = D + B'B."""
            u = diagonal * solve(v)
            return solve(v - u + diagonal * inverse(u))

        return precondition

    def _build_inverse(self, free: Array) -> LinearMap:
        if len(self.inverses) == 1 and free.all() and self.log_det_diagonal.all():
            return self.inverses[0]
        outside = free * (self.log_det_diagonal == 0) / self.reduced_diagonal
        return lambda v: free * sum((part(free * v) for part in self.inverses), outside * v)


def factorize_with_ridge(matrix: Array) -> DenseFactor | None:
    """The factor with the smallest relative ridge that makes the matrix definite, if any does."""
    for ridge in HESSIAN.ridges:
        shifted = matrix.copy()
        np.fill_diagonal(shifted, (1 + ridge) * matrix.diagonal())
        if (factor := DenseFactor(shifted, overwrite=True)).log_det > -np.inf:
            return factor
    return None


def _build_direct_preconditioner(matrix: Array, diagonal: Array, free: Array) -> LinearMap:
    part = matrix if free.all() else matrix[np.ix_(free, free)]
    if (factor := factorize_with_ridge(part)) is None:
        return partial(np.multiply, free / diagonal)

    def solve(v: Array) -> Array:
        step = np.zeros_like(v)
        step[free] = factor.solve(v[free]) if len(part) else 0
        return step

    return solve


def _build_woodbury_preconditioner(
    scales: Array, parts: list[Triplets], factorizer: Factorizer
) -> LinearMap:
    """The inverse of diag(1 / scales) + B'B, where B stacks the rows of `parts`."""
    if not parts:
        return partial(np.multiply, scales)
    parts = [part.drop_empty_rows()[0] for part in parts]
    firsts = np.cumsum([0, *(part.rows.max() + 1 for part in parts)])
    rows = np.concatenate([part.rows + first for part, first in zip(parts, firsts, strict=False)])
    cols = np.concatenate([part.cols for part in parts])
    values = np.concatenate([part.values for part in parts])
    B = sp.csr_array((values, (rows, cols)), (firsts[-1], len(scales)))
    try:
        return factorizer.invert(scales, B)
    except np.linalg.LinAlgError, TooLargeError:
        return partial(
            np.multiply, scales / (1 + scales * np.bincount(cols, values**2, len(scales)))
        )


def compute_log_det_diagonal(point: EvaluatedPoint) -> Array:
    """The log dets' part of the Hessian's diagonal.

    It is exact for a variable that adds a rank-one matrix, such as an edge or a diagonal entry, and
    within a factor of two for any other entry.
    """
    program, traces = point.program, point.negative_gradient
    if not program.blocks:
        return np.zeros(len(traces))
    if program.smooth_count:
        traces = program.GT @ (point.dual * (np.arange(len(program.h)) >= program.smooth_count))
    rank_one = traces**2 / max(program.weights)
    if program.on_diagonal.all():
        return rank_one
    products = [np.zeros(program.smooth_count)]
    for (weight, pattern, _), factor in zip(program.blocks, point.factors, strict=True):
        variances = factor.gradient[pattern.diagonal]
        products.append(weight * variances[pattern.rows] * variances[pattern.cols])
    entrywise = program.GT_squared @ np.concatenate(products)
    return np.where(program.on_diagonal, rank_one + 1e-30 * entrywise, entrywise)
