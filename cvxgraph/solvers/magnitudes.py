"""Estimate the variables' magnitudes in a program with no log det to take them from."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import PRECONDITIONING
from cvxgraph.solvers.program import EvaluatedPoint, Program, SmoothPoint


def estimate_magnitudes(
    source: Program, program: Program, shape: Array, x: Array, user_variables: Array
) -> Array:
    """A multiple of the relative sizes `shape`. `program` approximates `source` by squares."""
    f = program.expand_squares() if program is source else program.f
    if source.has_composite and not x[user_variables].any():  # take a proximal gradient step
        gradient = EvaluatedPoint(source, x).to_primal_dual().y @ source.G
        curvature = np.where(program.quadratic_curvature > 0, program.quadratic_curvature, 1e300)
        x = f.prox(x + gradient / curvature, curvature)
    # A solution at zero gives no scale, so use the smallest scale in the data.
    with np.errstate(all="ignore"):
        gains, cones = abs(program.G) @ shape, program.cones
        # In f(u) <= t, a constant t measures u.
        gains[cones.heads] = cones.compute_max_norms(gains[: cones.size])[cones.heads]
        lengths = [program.h / gains, f.lower / shape, f.upper / shape]
        curvature = f.curvature + program.quadratic_curvature
        minimisers = _select_positive(np.r_[f.right, f.left] / np.tile(curvature * shape, 2))
    if len(minimisers):  # the mean of a centred column is not exactly zero
        minimisers = minimisers[minimisers > PRECONDITIONING.min_data_size * np.median(minimisers)]
    data_sizes = np.r_[_select_positive(np.concatenate(lengths)), minimisers]
    point_size = (abs(x) / shape)[user_variables].max(initial=0)
    # No point smaller than this can meet the linear constraints that zero violates.
    h = program.h[: cones.zero + cones.nonneg]
    violated = np.flatnonzero(((h < 0) | (np.arange(len(h)) < cones.zero)) & (gains[: len(h)] > 0))
    point_size = point_size or abs(lengths[0][violated]).max(initial=0)
    return shape * (
        point_size
        if point_size > 1e-6 * data_sizes.min(initial=np.inf)
        else _get_min_size(data_sizes)
    )


def measure_cancellation(
    source: Program, program: Program, x: Array, sizes: Array, user_variables: Array
) -> float:
    """The fraction of `sizes` on which the objective varies near x. It is 1 unless terms cancel.

    A small objective shows that they do, and the rows' values by how much.
    """
    f, rows, gains = source.f, source.G @ x + source.h, abs(source.G) @ sizes
    kinked = (abs(x) / sizes)[user_variables & (f.left < f.right)].max(initial=0)
    if kinked > 1 / PRECONDITIONING.max_offset or not x.any():
        return 1.0
    # A square of one variable is measured from its minimiser, if that is nearer than zero.
    curvature = np.where(f.curvature > 0, f.curvature, np.inf)
    centres = -(f.left == f.right).astype(float) * f.left / curvature
    centres[abs(x - centres) > abs(x)] = 0
    smooth = rows[source.smooth_rows]
    actual = f.translate(centres).compute_term_sizes(x - centres)
    actual += abs(SmoothPoint(source, smooth).gradient) @ abs(smooth)
    nominal = f.compute_term_sizes(sizes) + program.quadratic_curvature @ sizes**2
    if not actual < nominal:
        return 1.0
    residuals = rows[gains > 0] / gains[gains > 0], ((x - centres) / sizes)[centres != 0]
    typical = (np.median(abs(values)) for values in residuals if len(values))
    fraction = max(kinked, *typical, PRECONDITIONING.max_offset * actual / nominal)
    return float(np.clip(fraction, PRECONDITIONING.min_size_fraction, 1))


def approximate_by_squares(program: Program, x: Array) -> Program:
    """For the sake of its scales, replace a composite function by a diagonal quadratic near x."""
    if not program.has_composite:
        return program
    diagonal, scales = EvaluatedPoint(program, x).smooth.hessian_diagonal, np.ones(len(program.h))
    # Where the function is flat, as a hinge can be, its other rows are the only evidence.
    is_curved = diagonal > 1e-90
    typical = np.median(diagonal[is_curved]) if is_curved.any() else 1.0
    scales[program.smooth_rows] = np.sqrt(np.where(is_curved, diagonal, typical))
    return replace(program, G=sp.csc_array(sp.diags_array(scales) @ program.G), operators=())


def fit_relative_sizes(program: Program) -> Array:
    """The variables' magnitudes, up to a common factor, that bring each row's terms nearest 1."""
    f, cones = program.f, program.cones
    cost = sp.csr_array(np.vstack([np.maximum(abs(f.left), abs(f.right)), np.sqrt(f.curvature)]))
    terms = sp.coo_array(sp.vstack([program.G, cost]))
    terms.eliminate_zeros()
    # The rows of a norm's cone share one scale, as do all the squares.
    group = np.arange(terms.shape[0])
    group[cones.headed_rows] = np.repeat(cones.heads, cones.headed_sizes)
    group[program.smooth_rows] = group[-1]
    # A linear cost is weak evidence of scale, so it only links otherwise unconnected variables.
    weight = np.where(terms.row == len(program.h), 1e-3, 1)
    target = -weight * np.log(abs(terms.data))
    unknowns = np.column_stack([terms.col, len(f.left) + group[terms.row]]).ravel()
    starts = np.arange(0, len(unknowns) + 1, 2)
    system = sp.csr_array((np.repeat(weight, 2), unknowns, starts), (len(weight), sum(terms.shape)))
    logs = lsqr(system, target, atol=1e-12, btol=1e-12)[0]
    return np.exp(logs[: len(f.left)])


def _select_positive(values: Array) -> Array:
    """The absolute values that are positive and finite."""
    return abs(values[(values != 0) & np.isfinite(values)])


def _get_min_size(data_sizes: Array) -> float:
    return float(data_sizes.min()) if len(data_sizes) else 1.0
