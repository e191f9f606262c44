"""Balance the arguments of nonlinear cones, by automorphisms of each cone.

CVXPY writes t >= x^2 as a cone on (1, t, x). If x is near 1e4, the arguments are 1 and 1e8, and no
common factor helps. But u^alpha v^(1 - alpha) >= |x| is invariant under the scaling (a u, b v,
a^alpha b^(1 - alpha) x), and an exponential cone under (a r + a s log(b / a), a s, b t). A
semidefinite cone is invariant under D M D, for any diagonal D.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import PRECONDITIONING
from cvxgraph.solvers.pattern import triangle
from cvxgraph.solvers.program import Program

Maps = list[sp.csr_array]


def has_nonlinear_cones(program: Program) -> bool:
    """Whether there are PSD, exponential, power or rotated second-order cones."""
    cones = program.cones
    return bool(cones.psd or cones.exp or cones.power or len(find_rotated_cones(program)))


def balance_cones(program: Program, sizes: Array) -> tuple[Maps, Maps, Array]:
    """The row maps in order of application, their inverses, and every variable's magnitude.

    `sizes` has the variables' magnitudes, with 0 for those unknown.
    """
    heads = find_rotated_cones(program)
    rotate = build_rotation(heads, len(program.h))
    rotated = replace(program, G=sp.csc_array(rotate @ program.G), h=rotate @ program.h)
    logs, sizes = _fit_log_scales(rotated, heads, sizes)
    r = np.r_[program.cones.rows["exp"]][::3]
    scale, inverse = (
        _build_sparse_matrix(np.exp(a), r, r + 1, np.exp(a[r]) * (a[r + 2] - a[r]))
        for a in (logs, -logs)
    )
    return [rotate, scale, rotate], [rotate, inverse, rotate], sizes


def find_rotated_cones(program: Program) -> Array:
    """The first rows of the second-order cones that start with a sum and a difference."""
    heads = program.cones.soc_heads[program.cones.soc_sizes > 2]
    if not len(heads):
        return heads
    G = program.G.tocsr()
    return heads[np.diff((abs(G[heads]) != abs(G[heads + 1])).indptr) == 0]


def build_rotation(heads: Array, size: int) -> sp.csr_array:
    """(u + v, u - v, x) becomes (u, v, x), times sqrt(2). This map is its own inverse."""
    pair, half = np.r_[heads, heads + 1], np.sqrt(0.5)
    diagonal = np.ones(size)
    diagonal[heads], diagonal[heads + 1] = half, -half
    return _build_sparse_matrix(diagonal, pair, np.r_[heads + 1, heads], np.full(len(pair), half))


def _build_scale_map(program: Program, heads: Array) -> tuple[sp.csr_array, Array, Array]:
    """The map from free log scales to row log scales, the nonlinear-row mask, and row weights."""
    cones, count = program.cones, program.cones.size
    lengths = cones.sizes
    cone, starts = np.repeat(np.arange(len(lengths)), lengths), np.cumsum(lengths) - lengths
    first, second, width = 2 * cone, 2 * cone + 1, 2 * len(lengths)
    exponent, weight = np.ones((2, count))  # of the row's first scale; the second has 1 - exponent
    exponent[np.isin(starts, heads)[cone]] = 0.5
    exponent[heads], exponent[heads + 1] = 1, 0
    exponent[cones.rows["exp"]][2::3] = 0
    exponent[cones.rows["power"]][1::3] = 0
    exponent[cones.rows["power"]][2::3] = cones.power
    for shape, rows in zip(map(triangle, cones.psd), cones.psd_rows, strict=True):
        first[rows], second[rows], exponent[rows] = width + shape.rows, width + shape.cols, 0.5
        weight[rows] = np.where(
            shape.rows == shape.cols, 1, PRECONDITIONING.off_diagonal_weight / shape.order
        )
        width += shape.order
    indices = np.tile(np.arange(count), 2), np.r_[first, second]
    scale_map = sp.csr_array((np.r_[exponent, 1 - exponent], indices), shape=(count, width))
    return scale_map, np.isin(cone, cone[exponent < 1]), weight


def _fit_log_scales(program: Program, heads: Array, sizes: Array) -> tuple[Array, Array]:
    """Log row scales, among the cones' automorphisms, that bring each row's terms closest to 1.

    The least-squares unknowns are the cones' log scales and the missing log magnitudes of the
    variables.
    """
    count = program.cones.size
    scale_map, nonlinear, weight = _build_scale_map(program, heads)
    G = program.G[:count]
    G.eliminate_zeros()
    known = abs(G) @ sizes + abs(program.h[:count]) * nonlinear
    known_rows, unknown = np.flatnonzero(known), G[:, sizes == 0].tocoo()
    variables = sp.eye_array(unknown.shape[1], format="csr")[unknown.col]
    system = sp.block_array([[scale_map[known_rows], None], [scale_map[unknown.row], variables]])
    # Terms of the same sign accumulate, as in r_1 + ... + r_n = t.
    side = 2 * unknown.row + (unknown.data > 0)
    terms = np.r_[known[known_rows], abs(unknown.data) * np.bincount(side)[side]]
    weight = weight[np.r_[known_rows, unknown.row]]
    solution = lsqr(sp.diags_array(weight) @ system, -weight * np.log(terms), atol=1e-8, btol=1e-8)
    logs = np.zeros(len(program.h))
    logs[:count] = nonlinear * (scale_map @ solution[0][: scale_map.shape[1]])
    sizes = sizes.copy()
    sizes[sizes == 0] = np.exp(solution[0][scale_map.shape[1] :])
    return logs, sizes


def _build_sparse_matrix(diagonal: Array, rows: Array, cols: Array, values: Array) -> sp.csr_array:
    others = sp.csr_array((values, (rows, cols)), shape=(len(diagonal),) * 2)
    return sp.csr_array(sp.diags_array(diagonal) + others)
