"""Certificates of unboundedness and infeasibility, from diverging iterates.

A ray is accepted only if it is exact after a relative perturbation of at most `ray_tol` in each
coefficient of the program. That test is invariant to scaling, and respects bounds of any magnitude.

One kind of ray has exactly zero cost, so iterates approach it only slowly: the null space of a
singular covariance, on unpenalised entries. If both conditions are verified, `singular_tol` times
the ray's largest entry is the tolerance.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.errors import InfeasibleError, NoOptimumError
from cvxgraph.settings.solvers import CERTIFICATE, INFEASIBILITY
from cvxgraph.solvers.cone_balancing import build_rotation, find_rotated_cones
from cvxgraph.solvers.equilibration import Equilibration
from cvxgraph.solvers.operators.kronecker_quadratic import KroneckerQuadratic
from cvxgraph.solvers.pattern import TrianglePattern, triangle
from cvxgraph.solvers.program import EvaluatedPoint, Program

UNBOUNDED_MESSAGE = (
    "The problem has no optimum: the objective decreases without bound as the variables grow."
)


def has_diverged(diagonal: Array, start: Array) -> bool:
    """Whether a log det's diagonal has grown enough to suggest that there is no optimum.

    No ray proves that for a composite function, so its methods stop there and leave it to cones.
    """
    return bool((diagonal > INFEASIBILITY.divergence_factor * start).any())


def check_growth(point: EvaluatedPoint, start: EvaluatedPoint) -> None:
    """Raise if the iterates have diverged from `start` along a ray of unboundedness."""
    if has_diverged(point.diagonal, start.diagonal):
        scaling = Equilibration(point.program, start.diagonal)
        check_primal_ray(scaling.apply(point.program), (point.x - start.x) / scaling.unit)


def check_primal_ray(program: Program, d: Array) -> None:
    """Raise if x + t d stays feasible for all t > 0 while the objective falls without limit."""
    f = program.f
    d = np.clip(d, np.where(f.lower > -np.inf, 0, f.lower), np.where(f.upper < np.inf, 0, f.upper))
    d = d * (f.curvature == 0)
    if any(
        _is_ray(program, ray, INFEASIBILITY.ray_tol) for ray in _iterate_candidate_rays(program, d)
    ) or (
        _is_ray(program, d * (f.left == f.right), INFEASIBILITY.singular_tol)
        and _costs_are_singular(program)
    ):
        raise NoOptimumError(UNBOUNDED_MESSAGE)


def _iterate_candidate_rays(program: Program, d: Array) -> Iterator[Array]:
    """Directions near d. An iterate is only approximately PSD and in the null space of F."""
    yield from _iterate_thresholded(d)
    f, largest = program.f, abs(d).max(initial=0)
    if np.maximum(f.left * d, f.right * d).sum() < 0:
        increasing = program.on_diagonal & (f.curvature == 0) & (f.upper == np.inf)
        yield from (d + level * largest * increasing for level in (1e-2, 1e-4, 1e-7))
    free = np.flatnonzero(abs(d) > 1e-6 * largest)
    if (
        0 < program.smooth_count * len(free) ** 2 < CERTIFICATE.max_dense_flops
        and not program.operators
    ):
        F, ray = program.G[program.smooth_rows][:, free].toarray(), np.zeros_like(d)
        if np.linalg.norm(F @ d[free]) < INFEASIBILITY.singular_tol * np.linalg.norm(
            abs(F) @ abs(d[free])
        ):
            ray[free] = d[free] - np.linalg.lstsq(F, F @ d[free], rcond=INFEASIBILITY.ray_tol)[0]
            yield ray * (np.sign(ray) == np.sign(d))


def _is_ray(program: Program, ray: Array, tol: float) -> bool:
    slopes = np.maximum(program.f.left * ray, program.f.right * ray)
    cost, uncertainty = slopes.sum(), tol * abs(slopes).sum()
    if cost > uncertainty:
        return False
    # A log det that grows at zero cost suffices; otherwise the cost must decrease.
    grows = (program.G @ ray > tol * (abs(program.G) @ abs(ray)))[program.diagonal_rows].any()
    return bool(grows or cost < -uncertainty) and _is_recession_direction(program, ray, tol)


def _costs_are_singular(program: Program) -> bool:
    """Whether a log det's cost matrix, a covariance, is numerically singular or indefinite."""
    G, costs = sp.csr_array(program.G), (program.f.left + program.f.right) / 2
    for block in program.blocks:
        part = G[block.rows]
        if (np.diff(part.indptr) > 1).any() or np.bincount(part.indices).max(initial=0) > 1:
            continue
        entries = part.power(-1) @ costs
        if not _is_psd(block.triangle, entries, 0 * entries, -1e-14 * block.triangle.order):
            return True
    return False


def check_dual_ray(program: Program, d: Array) -> None:
    """Raise if d gives a Farkas certificate: d'(G x + h), positive if x is feasible, never is."""
    f, heads = program.f, find_rotated_cones(program)
    rotate = build_rotation(heads, len(d))
    G, h = rotate @ program.G, rotate @ program.h
    for candidate in _iterate_thresholded(rotate @ d):
        ray = _move_into_dual_cones(program, candidate, heads)
        coefficients = ray @ G
        coefficients[abs(coefficients) <= INFEASIBILITY.ray_tol * (abs(ray) @ abs(G))] = 0
        used = np.flatnonzero(coefficients)
        terms = np.r_[
            ray * h,
            coefficients[used] * np.where(coefficients > 0, f.upper, f.lower)[used],
        ]
        if not np.isfinite(terms).all():
            continue
        highest, uncertainty = terms.sum(), INFEASIBILITY.ray_tol * abs(terms).sum()
        if highest < -uncertainty or (highest <= uncertainty and ray[program.diagonal_rows].any()):
            what = "positive definite matrix" if program.blocks else "point"
            raise InfeasibleError(f"The constraints are infeasible: no {what} satisfies them all.")


def _move_into_dual_cones(program: Program, d: Array, heads: Array) -> Array:
    """A nearby point of the dual cones, in rotated rows. Projection would lose small entries."""
    cones, d = program.cones, d.copy()
    for sides in cones.rows["nonneg"], cones.soc_heads, heads + 1:
        d[sides] = d[sides].clip(0)
    d[program.smooth_rows] = 0
    for block, rows in cones.epigraph_blocks:
        is_cone = block.operator.is_homogeneous
        d[rows] = d[rows] + block.project(-d[rows], np.ones(block.count)) if is_cone else 0
    if cones.soc:
        body, squared_bound = np.ones(len(d), bool), d**2
        body[np.r_[cones.soc_heads, heads + 1]], squared_bound[heads] = (
            False,
            2 * d[heads] * d[heads + 1],
        )
        rows = cones.rows["soc"]
        length = np.add.reduceat((body * d**2)[: rows.stop], cones.soc_heads)
        fraction = np.sqrt(
            np.minimum(squared_bound[cones.soc_heads], length) / np.where(length, length, 1)
        )
        d[rows] *= np.where(body[rows], np.repeat(fraction, cones.soc_sizes), 1)
    for shape, rows in _list_psd_blocks(program):
        d[rows] = _compute_psd_part(shape, d[rows])
    u, v, w = d[cones.rows["exp"]].reshape(-1, 3).T  # views, which write to d
    with np.errstate(all="ignore"):
        min_w = -u * np.exp(v / u - 1)
    flat = ~((u < 0) & (min_w < 1e100))
    u[flat], v[flat], w[:] = 0, v[flat].clip(0), np.maximum(w, np.where(flat, 0, min_w))
    (u, v, w), alpha = d[cones.rows["power"]].reshape(-1, 3).T, np.array(cones.power)
    u[:], v[:] = u.clip(0), v.clip(0)
    max_w = (u / alpha) ** alpha * (v / (1 - alpha)) ** (1 - alpha)
    w[:] = w.clip(-max_w, max_w)
    return d


def _list_psd_blocks(program: Program) -> list[tuple[TrianglePattern, slice]]:
    """The semidefinite cones and the log dets' arguments, with their rows."""
    cones = zip(map(triangle, program.cones.psd), program.cones.psd_rows, strict=True)
    return [*cones, *((block.triangle, block.rows) for block in program.blocks)]


def _iterate_thresholded(d: Array) -> Iterator[Array]:
    """Yield d with its small entries set to zero, for each of `noise_thresholds`."""
    kept, largest = 0, abs(d).max(initial=0)
    for level in INFEASIBILITY.noise_thresholds:
        keep = abs(d) > level * largest
        if keep.sum() > kept:
            kept = keep.sum()
            yield d * keep


def _is_recession_direction(program: Program, ray: Array, tol: float) -> bool:
    """Whether G ray lies in the cones and the domain, to a relative `tol` in each row."""
    cones, heads = program.cones, find_rotated_cones(program)
    G = sp.csr_array(build_rotation(heads, len(program.h)) @ program.G)
    rows, slack = G @ ray, tol * (abs(G) @ abs(ray))
    if tol > INFEASIBILITY.ray_tol:
        logs = slice(program.smooth_rows.stop, None)
        slack[logs] = tol * abs(rows[logs]).max(initial=0)
    smooth, smooth_slack = rows[program.smooth_rows], slack[program.smooth_rows]  # views
    for term, own in program.operator_blocks:
        if isinstance(term, KroneckerQuadratic):
            smooth[own] = term.multiply_hessian(smooth[own])
            smooth_slack[own] = np.linalg.norm(smooth_slack[own])
    high, small = rows + slack, np.maximum(abs(rows) - slack, 0)
    if small[cones.rows["zero"]].any() or small[program.smooth_rows].any():
        return False
    for block, own in cones.epigraph_blocks:
        if block.operator.is_homogeneous:
            allowance = slack[own].reshape(block.count, -1).sum(axis=1)
            if (block.compute_margins(rows[own]) < -allowance).any():
                return False
        elif small[own][1:].any() or high[own.start] < 0:  # its recession cone is unknown
            return False
    squares = small**2
    squares[np.r_[cones.soc_heads, heads + 1]] = 0
    squared_bound = high**2
    squared_bound[heads] = 2 * high[heads] * high[heads + 1]
    bodies = np.add.reduceat(squares[: cones.rows["soc"].stop], cones.soc_heads) if cones.soc else 0
    r, (_, s, t) = (rows - slack)[cones.rows["exp"]][::3], high[cones.rows["exp"]].reshape(-1, 3).T
    (u, v, _), z = high[cones.rows["power"]].reshape(-1, 3).T, small[cones.rows["power"]][2::3]
    signs = np.r_[high[cones.rows["nonneg"]], high[cones.soc_heads], high[heads + 1], s, t, u, v]
    if (signs < 0).any() or (squared_bound[cones.soc_heads] < bodies).any():
        return False
    with np.errstate(all="ignore"):
        curved = np.where(s > 0, s * np.exp(r / s) <= t, r <= 0).all()
    alpha = np.array(cones.power)
    return bool(curved and (u**alpha * v ** (1 - alpha) >= z).all()) and all(
        _is_psd(shape, rows[part], slack[part], tol) for shape, part in _list_psd_blocks(program)
    )


def _is_psd(shape: TrianglePattern, rows: Array, slacks: Array, tol: float) -> bool:
    if shape.is_diagonal:
        return bool((rows + slacks >= 0).all())
    M, slack = shape.matrix(rows), shape.matrix(slacks)
    diagonal = M.diagonal() + slack.diagonal()
    positive = diagonal > 0
    if (diagonal < 0).any() or (abs(M) > slack)[~positive].any():
        return False
    root = np.sqrt(diagonal[positive])
    scaled = M[np.ix_(positive, positive)] / np.outer(root, root)
    np.fill_diagonal(scaled, 1)
    return bool(np.linalg.eigvalsh(scaled).min(initial=1) >= -tol)


def _compute_psd_part(shape: TrianglePattern, vector: Array) -> Array:
    """A nearby PSD matrix, whose rows are exactly zero where the diagonal is not positive."""
    if shape.is_diagonal:
        return vector.clip(0)
    M = shape.matrix(vector)
    positive = M.diagonal() > 0
    e, Q = np.linalg.eigh(M[np.ix_(positive, positive)])
    nearest = np.zeros_like(M)
    nearest[np.ix_(positive, positive)] = (Q * e.clip(0)) @ Q.T
    return shape.vector(nearest)
