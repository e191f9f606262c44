"""The certificate of  tr(S M) - log det M + weighted l1,  from the solution M alone.

Let E be the part of the gradient that the l1 term and the bounds cannot balance, M = C C', and
d = |C' E C|_F. The objective is self-concordant, so for d < 1

    objective - minimum <= -d - log(1 - d),      |inv(C) (M* - M) inv(C)'|_F <= d / (1 - d).

The second bound limits every entry of the optimum M* and of its inverse, which proves edges.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.modeling.sparse_matrix import SYMMETRIC, SparseSymmetricMatrix
from cvxgraph.numerics.linalg import Cholesky, scale_rows
from cvxgraph.resources import require_flops
from cvxgraph.settings.modeling import CLOSED_FORM, WORKING_SET
from cvxgraph.solvers.certificates.certificate import Certificate


class ExcludedEntries(NamedTuple):
    """The entries outside a working set: their p x p l1 weights, and which are allowed."""

    weights: Array
    allowed: Array | None
    max_per_row: int  # to list
    factor: float = 1.0  # on the weights


class Factorization(NamedTuple):
    """`log_det` is log det M, or log det(L + J). `diagonal` is that of the factorised matrix."""

    factor: Cholesky
    diagonal: Array
    log_det: float


def factorize(solution: SparseSymmetricMatrix) -> Factorization:
    M, shift = solution.matrix, 0.0
    if solution.pattern.structure.nullity and (degree := M.diagonal().max()) > 0:
        # Grounding one node keeps L sparse, and changes no effective resistance.
        ground = M.diagonal().argmax()
        M = M.copy()
        M[ground, ground] += degree
        shift = np.log(solution.pattern.size / degree)
    factor = Cholesky(M)
    return Factorization(factor, M.diagonal(), factor.log_det + shift)


class GradientScan:
    """The negative gradient of the smooth terms at a solution.

    It is listed on the solution's pattern, and on the `entering` entries: the excluded ones that
    are nearest to leaving zero. `max_unlisted_violation` is the largest KKT violation elsewhere.
    """

    def __init__(
        self, S: Array, solution: SparseSymmetricMatrix, excluded: ExcludedEntries | None = None
    ) -> None:
        self.S, self.solution, self.excluded, own = S, solution, excluded, solution.pattern
        factor, diagonal, self.log_det = factorize(solution)
        self.max_unlisted_violation, self.entering = -np.inf, replace(own, flat=own.flat[:0])
        if not np.isfinite(self.log_det):
            return
        flop_count = own.size * (2 * factor.dense_order**2 + CLOSED_FORM.flops_per_entry * own.size)
        require_flops("Checking the optimality of every entry", flop_count)
        self.variances, inverse = np.empty(own.size), np.empty(len(own))
        self.pattern, self.values, rows = own, solution.values, InverseRows(factor, own.size)
        found, remaining_count = [], excluded.max_per_row * own.size if excluded else -1
        for start, W in rows:
            self.variances[start : start + len(W)] = W.diagonal(start)
            in_block = slice(*own.rows.searchsorted([start, start + len(W)]))
            inverse[in_block] = W[own.rows[in_block] - start, own.cols[in_block]]
            if remaining_count >= 0:
                found.append(self._scan_rows(start, W, is_limited=False))
                remaining_count -= len(found[-1][0])
        if excluded:
            if remaining_count < 0:
                found = [self._scan_rows(start, W, is_limited=True) for start, W in rows]
            flat, more = map(np.concatenate, zip(*found[::-1], strict=True))
            flat, first = np.unique(flat, return_index=True)
            self.entering, inverse = replace(own, flat=flat), np.r_[inverse, more[first]]
            self.pattern = replace(own, flat=np.r_[own.flat, flat])
            self.values = np.r_[solution.values, np.zeros(len(flat))]
        pairs = inverse, self.variances[self.pattern.rows], self.variances[self.pattern.cols]
        self.negative_gradient = own.structure.apply_adjoint(*pairs) - own.structure.apply_adjoint(
            *self.pattern.gather(S)
        )
        self.sizes = own.structure.compute_scale(*pairs)
        self.rounding_error = float(np.finfo(float).eps * (diagonal @ self.variances))

    def matches(
        self, S: Array, solution: SparseSymmetricMatrix, excluded: ExcludedEntries | None
    ) -> bool:
        """Whether a scan with these arguments would equal this one."""
        old = self.excluded
        same = (
            not old or not excluded or (old.weights is excluded.weights and old[2:] == excluded[2:])
        )
        return same and S is self.S and np.array_equal(solution.values, self.solution.values)

    def _scan_rows(self, start: int, W: Array, is_limited: bool) -> tuple[Array, Array]:
        """The positions and inverse's values of the entries to list from these rows.

        With `is_limited`, those are the worst of each whole row, so that the choice is independent
        of the columns' order. Otherwise the part above the diagonal suffices.
        """
        excluded = self.excluded
        assert excluded
        own, first = self.solution.pattern, 0 if is_limited else start
        rows, cols = block = np.s_[start : start + len(W), first:]
        W, given, structure = W[:, first:], self.S.diagonal(), own.structure
        pairs = W, self.variances[rows, None], self.variances[cols]
        negative_gradient = structure.apply_adjoint(*pairs) - structure.apply_adjoint(
            self.S[block], given[rows, None], given[cols]
        )
        with np.errstate(divide="ignore", invalid="ignore"):  # on a Laplacian's diagonal
            kkt_violation = (
                structure.project_gradient(negative_gradient)
                - excluded.factor * excluded.weights[block]
            ) / structure.compute_scale(*pairs)
        in_block = slice(*own.rows.searchsorted([rows.start, rows.stop]))
        kkt_violation[own.rows[in_block] - start, own.cols[in_block] - first] = -np.inf
        if excluded.allowed is not None:
            kkt_violation[~excluded.allowed[block]] = -np.inf
        if is_limited:
            mirrored = (own.cols >= rows.start) & (own.cols < rows.stop)
            kkt_violation[own.cols[mirrored] - start, own.rows[mirrored]] = -np.inf
            np.fill_diagonal(kkt_violation[:, start:], -np.inf)
        else:
            kkt_violation[:, : len(W)][np.tri(len(W), dtype=bool)] = -np.inf
        listed = kkt_violation > -WORKING_SET.near_violation
        if is_limited:
            lowest = np.partition(kkt_violation, -excluded.max_per_row)[:, [-excluded.max_per_row]]
            listed &= (kkt_violation >= lowest) | (abs(kkt_violation) < WORKING_SET.tied_violation)
        i, j = np.divmod(np.flatnonzero(listed), listed.shape[1])
        kkt_violation[i, j] = -np.inf
        self.max_unlisted_violation = max(self.max_unlisted_violation, kkt_violation.max())
        ends = i + start, j + first
        return np.minimum(*ends) * own.size + np.maximum(*ends), W[i, j]


class InverseRows:
    """Iterates over blocks of an inverse's rows, from the last, so that W_jj is known in time."""

    def __init__(self, factor: Cholesky, size: int) -> None:
        self.factor, self.size = factor, size
        self.inverse = factor.inverse() if size <= CLOSED_FORM.max_inverse_order else None

    def __iter__(self) -> Iterator[tuple[int, Array]]:
        for start in reversed(range(0, self.size, CLOSED_FORM.block_rows)):
            count = min(CLOSED_FORM.block_rows, self.size - start)
            if self.inverse is None:
                yield start, self.factor.solve(np.eye(self.size, count, -start)).T
            else:
                yield start, self.inverse[start : start + count]


@dataclass(frozen=True, eq=False)
class KktConditions:
    """The KKT conditions, from a scan and the l1 weights on the solution's pattern."""

    scan: GradientScan
    own_weights: Array

    @cached_property
    def weights(self) -> Array:
        excluded, entering = self.scan.excluded, self.scan.entering
        if excluded is None:
            return self.own_weights
        more = excluded.factor * excluded.weights[entering.rows, entering.cols]
        return np.r_[self.own_weights, more]

    @cached_property
    def kkt_violation(self) -> Array:
        """Scaled KKT violation per entry. Negative means that zero is strictly optimal."""
        s = self.scan
        if not np.isfinite(s.log_det):
            return np.empty(0)
        return (s.pattern.structure.project_gradient(s.negative_gradient) - self.weights) / s.sizes

    @property
    def max_excluded_violation(self) -> float:
        """The largest KKT violation among the entries outside the working set."""
        return float(
            self.kkt_violation[len(self.own_weights) :].max(
                initial=self.scan.max_unlisted_violation
            )
        )

    @cached_property
    def unbalanced_gradient(self) -> Array:
        """The part of each gradient entry that no subgradient at zero can balance."""
        return (
            np.sign(self.scan.negative_gradient)
            * np.maximum(self.kkt_violation, 0)
            * self.scan.sizes
        )

    @cached_property
    def residuals(self) -> Array:
        s = self.scan
        return np.where(
            s.values == 0,
            self.unbalanced_gradient,
            s.negative_gradient - self.weights * np.sign(s.values),
        )

    @property
    def violations(self) -> Array:
        return abs(self.residuals) / self.scan.sizes

    @cached_property
    def certificate(self) -> Certificate:
        """The KKT residual, and as the duality gap a self-concordance bound on suboptimality."""
        s = self.scan
        size = len(s.S)
        if not np.isfinite(s.log_det):
            return Certificate(np.inf, np.inf, size)
        kkt = float(max(self.violations.max(initial=0), s.max_unlisted_violation))
        if s.max_unlisted_violation > 0:
            return Certificate(np.inf, kkt, size)
        d = self._compute_local_norm(self.residuals)
        if kkt < 1e-6 and d > max(1e-7, 10 * np.linalg.norm(self.violations)):
            d = min(d, self._compute_refined_norm())
        d += s.rounding_error
        gap, distance = _bound_gap(d), _bound_distance(d)
        if d > 1e-2:
            # Entries that should be zero make d large however small they are. Balancing each
            # gradient as at zero avoids that, at a cost that is first order in their size.
            balanced = s.negative_gradient - self.unbalanced_gradient
            cost = s.pattern.multiplicity @ (self.weights * abs(s.values) - balanced * s.values)
            if abs(cost) < gap:
                gap = min(
                    gap,
                    abs(cost)
                    + _bound_gap(
                        self._compute_local_norm(self.unbalanced_gradient) + s.rounding_error
                    ),
                )
            distance = min(distance, _bound_distance(gap + np.sqrt(gap * (gap + 2))))
        M = s.solution.matrix
        scale, magnitudes = M.diagonal().max(), abs(M)
        frobenius = np.linalg.norm((M.data if sp.issparse(M) else M) / scale)
        spectral = min(1.0, (magnitudes @ np.ones(size)).max() / scale / frobenius)
        return Certificate(float(gap), kkt, size, True, float(distance), float(distance * spectral))

    def prove_support(self, distance: float) -> tuple[Array, Array]:
        """The p x p masks of the entries proved present, and of those proved absent."""
        s = self.scan
        present, absent = np.zeros((2, *s.S.shape), bool)
        if distance < 1:
            reach, pattern, root = (
                _bound_distance(distance),
                s.pattern,
                s.solution.matrix.diagonal() ** 0.5,
            )
            absent[:] = s.max_unlisted_violation < -reach or s.excluded is None
            absent[pattern.rows, pattern.cols] = self.kkt_violation < -reach
            margin = distance * root[pattern.rows] * root[pattern.cols]
            present[pattern.rows, pattern.cols] = abs(s.values) > margin
        return present, absent

    def _compute_refined_norm(self) -> float:
        """A smaller d for an ill-conditioned M, where even M's own rounding makes the first large.

        E is free wherever an entry is zero with a strict inequality. Its local norm is minimised by
        E = W V W, where W = inv(M), and V is zero off the support and gives the residuals on it.
        The remainder is measured as before.
        """
        s, support = self.scan, self.scan.solution.nonzero.pattern
        if max(len(support), support.size) > CLOSED_FORM.max_refined_entries:
            return np.inf
        structure, W, is_nonzero = (
            support.structure,
            factorize(s.solution).factor.inverse(),
            s.values != 0,
        )
        curvature = Cholesky(structure.compute_hessian(W, support.rows, support.cols))
        if not np.isfinite(curvature.log_det):
            return np.inf
        V = np.asarray(
            SparseSymmetricMatrix(
                support, curvature.solve(support.multiplicity * self.residuals[is_nonzero])
            )
        )
        VW = V @ W
        refined_norm = float(np.sqrt(abs(np.vdot(VW, VW.T))))
        balanced = structure.apply_adjoint(*s.pattern.gather(W @ VW))
        negative_gradient = s.negative_gradient - balanced
        unbalanced_gradient = np.sign(negative_gradient) * np.maximum(
            structure.project_gradient(negative_gradient) - self.weights, 0
        )
        missed = self._compute_local_norm(
            np.where(is_nonzero, self.residuals - balanced, unbalanced_gradient)
        )
        return refined_norm + missed if s.max_unlisted_violation < -refined_norm else np.inf

    def _compute_local_norm(self, residuals: Array) -> float:
        """|C' E C|_F, for a symmetric E whose `apply_adjoint` gives the residuals."""
        s = self.scan
        halved = residuals / (1 + s.pattern.structure.nullity)
        pattern = (
            s.pattern
            if s.pattern.structure is SYMMETRIC
            else replace(s.pattern, structure=SYMMETRIC)
        )
        M, E = s.solution.matrix, SparseSymmetricMatrix(pattern, halved)
        root = np.sqrt(M.diagonal())  # keeps the products within range, whatever the units
        left, right = scale_rows(E.matrix, root), scale_rows(M, 1 / root).T
        is_small = len(root) <= CLOSED_FORM.max_dense_product_order
        fills_in = sp.issparse(left) and left.size * right.size > len(root) ** 3 / 4
        if sp.issparse(right) and (is_small or fills_in):
            right = right.toarray(order="C")
        product = left @ right
        if sp.issparse(product):
            return float(np.sqrt(abs((product * product.T).sum())))
        return float(np.sqrt(abs(np.vdot(product, product.T))))


def extend_certificate(certificate: Certificate, kkt_violation: float) -> Certificate:
    """Extend the certificate of a working set to the entries outside, given their violation."""
    certificate = replace(certificate, kkt=max(certificate.kkt, kkt_violation))
    if kkt_violation < -_bound_distance(certificate.distance):  # they are zero at the optimum too
        return certificate
    return replace(certificate, distance=np.inf, error_bound=np.inf, present=(), absent=())


def _bound_gap(d: float) -> float:
    """-d - log(1 - d), or its bound d^2 / (2 - 2 d) where rounding would swamp it."""
    return d * _bound_distance(d) / 2 if not 1e-3 < d < 1 else -d - np.log1p(-d)


def _bound_distance(d: float) -> float:
    return d / (1 - d) if d < 1 else np.inf
