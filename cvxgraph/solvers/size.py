"""Estimate the size of a problem's cone form from its expressions, before it is built."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxgraph.errors import TooLargeError
from cvxgraph.limits import MAX_FACTOR_FLOPS, MAX_PRODUCT_COEFFICIENTS
from cvxgraph.numerics.fill import bound_factor_cost
from cvxgraph.resources import has_resources, require_resources
from cvxgraph.settings.solvers import COST_MODEL
from cvxgraph.solvers.canonicalization.coefficients import get_separable_power
from cvxgraph.solvers.canonicalization.cvxpy_compat import (
    AffAtom,
    MulExpression,
    Promote,
    QuadForm,
    Trace,
    broadcast_to,
    diag_mat,
    index,
    special_index,
)
from cvxgraph.solvers.operators.kronecker_quadratic import KroneckerQuadratic
from cvxgraph.solvers.program import Program

SELECTIONS = index, special_index, diag_mat, cp.upper_tri, Promote, broadcast_to
SPECTRAL = cp.log_det, cp.lambda_max, cp.sigma_max, cp.normNuc, cp.MatrixFrac


class Size(NamedTuple):
    """The numbers of non-zero coefficients and of cone rows that a part of a problem expands to."""

    coefficient_count: float
    row_count: float

    @property
    def byte_count(self) -> float:
        return (
            COST_MODEL.bytes_per_coefficient * self.coefficient_count
            + COST_MODEL.bytes_per_row * self.row_count
        )

    @property
    def seconds(self) -> float:
        return (
            COST_MODEL.seconds_per_coefficient * self.coefficient_count
            + COST_MODEL.seconds_per_row * self.row_count
        )


def estimate_size(node: Any, expanded: bool = True) -> Size:
    """The size of a term, constraint or log-det argument. `expanded` counts its atoms' cones."""
    coefficient_count = row_count = 0.0

    def count_coefficients(node: Any) -> float:
        """Count the coefficients of the node's entries, and add its cones to the totals."""
        nonlocal coefficient_count, row_count
        if not node.args:
            return node.size * isinstance(node, cp.Variable)
        counts = list(map(count_coefficients, node.args))
        if isinstance(node, AffAtom) or not any(counts):
            return _count_affine(node, counts)
        if expanded and not get_separable_power(node):
            rows = _count_cone_rows(node)
            coefficient_count += sum(counts) + 2 * rows
            row_count += rows
            return node.size
        return max(sum(counts), node.size)

    own = count_coefficients(node)
    return Size(coefficient_count + own, row_count)


def is_semidefinite(variable: cp.Variable) -> bool:
    return variable.attributes["PSD"] or variable.attributes["NSD"]


def add_sizes(sizes: Sequence[Size]) -> Size:
    return Size(sum(s.coefficient_count for s in sizes), sum(s.row_count for s in sizes))


def _count_affine(node: Any, counts: list[float]) -> float:
    if not any(counts):
        return 0
    if isinstance(node, SELECTIONS):
        ratio = node.size / node.args[0].size
        return max(counts[0] * ratio, min(counts[0], node.size))
    if isinstance(node, Trace):
        return counts[0] / node.args[0].shape[0]
    if type(node) is MulExpression or isinstance(node, cp.kron | cp.convolve | cp.conv):
        constant = node.args[0] if not counts[0] else node.args[1]
        value: Any = constant.value if isinstance(constant, cp.Constant) else None
        entries = value.nnz if sp.issparse(value) else constant.size
        entries = np.count_nonzero(value) if isinstance(value, np.ndarray) else entries
        inner = node.args[0].shape[-1] if type(node) is MulExpression and node.args[0].ndim else 1
        return sum(counts) * entries / inner
    return sum(counts)


def _count_cone_rows(node: Any) -> float:
    sizes = [arg.size for arg in node.args]
    if isinstance(node, cp.Constraint):
        return max(sizes)
    if isinstance(node, cp.dotsort):  # one inequality for each pair of an entry and a weight
        return 2 * sizes[0] * sizes[1]
    if isinstance(node, cp.tr_inv):  # one semidefinite cone for each column
        return sizes[0] ** 1.5 / 2
    if isinstance(node, QuadForm):
        return sizes[0]
    if isinstance(node, SPECTRAL):
        return sum(sum(arg.shape) for arg in node.args) ** 2 / 2
    return 3 * max(sizes)


def check_expansion(size: Size) -> None:
    """Reject dense products inside cones. A cone alone has only a few coefficients per row."""
    if (count := size.coefficient_count - 10 * size.row_count) > MAX_PRODUCT_COEFFICIENTS:
        raise TooLargeError(
            f"The problem's cone form writes out matrix products as about {count:.0e} "
            f"coefficients, past the limit of {MAX_PRODUCT_COEFFICIENTS:.0e}."
        )


def check_factorization(matrix: sp.csr_array, speedup: float = 1.0) -> float:
    """Reject a sparse symmetric system whose LDL' factorisation is too large or too slow.

    `speedup` is that of the factorisation library over QDLDL. Return the estimated seconds.
    """
    byte_count = flop_count = np.inf
    rate, limit = speedup * COST_MODEL.factor_flop_rate, speedup * MAX_FACTOR_FLOPS
    for bound in bound_factor_cost(matrix):
        byte_count = min(byte_count, COST_MODEL.bytes_per_factor_entry * bound.entry_count)
        flop_count = min(flop_count, bound.flop_count)
        if flop_count <= limit and has_resources(byte_count, 10 * flop_count / rate):
            break
    step = "Factorising the solver's linear system"
    if flop_count > limit:
        cost = f"about {flop_count:.1e} operations"
        raise TooLargeError(f"{step} takes {cost}, past the limit of {limit:.1e}.")
    require_resources(step, byte_count, flop_count / rate)
    return flop_count / rate


def check_conic_size(program: Program, solver: str) -> float:
    """Reject a program too large for CVXPY to compile or for the conic solver to factorise.

    Return the estimated seconds before the solver's first iteration.
    """
    row_count, column_count = program.G.shape
    blocks = [2 * pattern.order for pattern in program.patterns if not pattern.is_diagonal]
    cone_sizes = np.array([order**2 / 2 for order in (*blocks, *program.cones.psd)])
    # A product A X B has a coefficient for each entry of X and each row of A or column of B.
    shapes = [term.shape for term in program.operators if isinstance(term, KroneckerQuadratic)]
    product_count = sum(np.prod(shape) * sum(shape) for shape in shapes)
    size = Size(program.G.nnz + product_count, row_count + column_count + cone_sizes.sum())
    # An interior-point method stores a dense block for each semidefinite cone.
    dense = cone_sizes * (solver != cp.SCS)
    byte_count = 2 * size.byte_count + COST_MODEL.bytes_per_dense_entry * dense @ dense
    seconds = size.seconds + (dense**3).sum() / COST_MODEL.dense_flop_rate
    require_resources(f"Setting up {solver}", byte_count, seconds)
    # A row with one coefficient adds only to the diagonal.
    rows = program.G.tocsr()
    coupling = rows[np.diff(rows.indptr) > 1]
    system = sp.block_array([[None, coupling.T], [coupling, None]], format="csr")
    supernodal = solver != cp.SCS or find_spec("scs._scs_mkl") is not None
    return seconds + check_factorization(system, COST_MODEL.supernodal_speedup if supernodal else 1)
