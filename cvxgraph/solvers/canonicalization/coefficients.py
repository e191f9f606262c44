"""Extract the coefficients of a CVXPY expression, in time proportional to its non-zeros.

CVXPY's compiler gives every entry of a matrix a row, so a graph with few edges costs p^2.
Atoms are matched by exact type, since a subclass is another function: log1p derives from log.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.solvers.canonicalization.cvxpy_compat import (
    AddExpression,
    DivExpression,
    Hstack,
    MulExpression,
    NegExpression,
    Power,
    PowerApprox,
    Promote,
    Sum,
    Trace,
    Vstack,
    Wrap,
    broadcast_to,
    diag_mat,
    diag_vec,
    index,
    special_index,
    transpose,
)
from cvxgraph.solvers.canonicalization.expressions import evaluate_sparse, to_dense
from cvxgraph.solvers.pattern import triangle

CONSTANT = -1  # the column index of a constant term
POWER_STRIDE = 2**40  # the column offset from x_k to |x_k|, and from |x_k| to x_k^2
FIRST_PLACEHOLDER = 2**39  # the column of the first output of a smooth operator
# Each entry of these atoms is zero, or a copy of one entry of an argument.
COPIES = {index, special_index, transpose, cp.reshape, cp.upper_tri, diag_mat, diag_vec}
COPIES |= {Promote, broadcast_to, Hstack, Vstack}


class UnsupportedExpressionError(Exception):
    """The expression contains a node that only CVXPY's compiler supports."""


class AffineCoefficients(NamedTuple):
    """Entry rows[k] of an expression, in column-major order, has values[k] in column cols[k]."""

    rows: Array
    cols: Array
    values: Array

    @classmethod
    def concatenate(cls, parts: Sequence[AffineCoefficients]) -> AffineCoefficients:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def shift_rows(self, first: int) -> AffineCoefficients:
        return self._replace(rows=self.rows + first)

    def multiply(self, factor: Any) -> AffineCoefficients:
        return AffineCoefficients(self.rows, self.cols, self.values * factor)

    def take(self, selection: Array, rows: Array) -> AffineCoefficients:
        return AffineCoefficients(rows, self.cols[selection], self.values[selection])

    def split(self, shape: tuple[int, int]) -> tuple[sp.csc_array, Array]:
        """G and h, for an expression G x + h."""
        varies = self.cols != CONSTANT
        G = sp.csc_array((self.values[varies], (self.rows[varies], self.cols[varies])), shape)
        G.eliminate_zeros()
        h = np.bincount(self.rows[~varies], self.values[~varies], shape[0])
        return G, h.astype(float, copy=False)


EMPTY = AffineCoefficients(np.empty(0, int), np.empty(0, int), np.empty(0))


class IndexedCoefficients(NamedTuple):
    """Some expressions' entries, numbered from 1. Those of entry k stop at `ends[k]`."""

    coefficients: AffineCoefficients
    numbers: list[Array]
    ends: Array


class CoefficientExtractor:
    """Assigns `variable_columns` to the entries of plain, signed, symmetric and PSD variables.

    Column k represents x_k, POWER_STRIDE + k represents |x_k|, and 2 POWER_STRIDE + k represents
    x_k^2.
    """

    def __init__(self, variables: Sequence[cp.Variable]) -> None:
        self.variables: list[cp.Variable] = []
        self.variable_columns: dict[int, Array] = {}
        self.size = self.placeholder_count = 0
        self._indexed: dict[int, tuple[cp.Expression, IndexedCoefficients]] = {}
        self.add([variable for variable in variables if _is_simple(variable)])

    def add(self, variables: Sequence[cp.Variable]) -> None:
        for variable in variables:
            self.variables.append(variable)
            indices = get_storage_indices(variable)
            self.variable_columns[variable.id] = self.size + indices
            self.size += int(indices.max(initial=-1)) + 1

    def add_placeholder(self, output: cp.Variable) -> None:
        """Give columns outside x to a variable that stands for a smooth operator's output."""
        first = FIRST_PLACEHOLDER + self.placeholder_count
        self.variable_columns[output.id] = first + np.arange(output.size)
        self.placeholder_count += output.size

    def copy(self) -> CoefficientExtractor:
        other = copy(self)
        other.variables, other.variable_columns = self.variables[:], self.variable_columns.copy()
        return other

    def read_affine(self, node: cp.Expression) -> AffineCoefficients:
        """As `read`, but reject |x| and x^2 columns: CVXPY considers 0 * abs(x) affine."""
        coefficients = self.read(node)
        if coefficients.cols.max(initial=0) >= POWER_STRIDE:
            raise UnsupportedExpressionError
        return coefficients

    def read(self, node: cp.Expression) -> AffineCoefficients:
        """The coefficients at the parameters' current values."""
        kind, args = type(node), node.args
        if kind is cp.Variable and node.id in self.variable_columns:
            return AffineCoefficients(
                np.arange(node.size), self.variable_columns[node.id], np.ones(node.size)
            )
        is_aligned = all(arg.size == node.size for arg in args)  # nothing is broadcast
        if kind is AddExpression and is_aligned:
            return AffineCoefficients.concatenate([self.read(arg) for arg in args])
        if kind is NegExpression:
            return self.read(args[0]).multiply(-1)
        if kind is cp.multiply and is_aligned:
            first = args[0].is_constant() and (type(args[0]) is Promote or args[1].variables())
            factor, coefficients = (
                (args[0], self.read(args[1])) if first else (args[1], self.read(args[0]))
            )
            return coefficients.multiply(_get_entries(factor, coefficients.rows))
        if node.is_constant():
            return _read_constant(node)
        if kind is DivExpression and is_aligned:
            coefficients = self.read(args[0])
            return coefficients.multiply(1 / _get_entries(args[1], coefficients.rows))
        if kind is MulExpression and max(arg.ndim for arg in args) <= 2:
            return self._read_product(*args)
        if (kind is cp.reshape and node.order == "F") or isinstance(node, Wrap):
            return self.read(args[0])
        if kind is cp.kron:
            return self._read_kron(*args)
        if kind in COPIES:
            return self._read_index_atom(node)
        if kind in (Sum, Trace) and args[0].ndim <= 2:
            return _read_sum(node, self.read(args[0]))
        return self._separable(node)

    def _read_product(self, left: cp.Expression, right: cp.Expression) -> AffineCoefficients:
        on_left = left.is_constant()
        factor, coefficients = (left, self.read(right)) if on_left else (right, self.read(left))
        if left.ndim == right.ndim == 1:
            return AffineCoefficients(
                0 * coefficients.rows,
                coefficients.cols,
                coefficients.values * _get_entries(factor, coefficients.rows),
            )
        height, inner = (1, *left.shape)[-2:]
        value = _evaluate_real(factor)
        if on_left:
            K = sp.csc_array(value.reshape(height, inner))
            column, k = np.divmod(coefficients.rows, inner)
        else:
            K = sp.csr_array(value.reshape(inner, -1))
            k, row = np.divmod(coefficients.rows, height)
        selection, indices = expand_ranges(K.indptr[k], K.indptr[k + 1])
        other = K.indices[indices].astype(np.intp)
        rows = other + height * column[selection] if on_left else row[selection] + height * other
        return coefficients.take(selection, rows).multiply(K.data[indices])

    def _read_kron(self, left: cp.Expression, right: cp.Expression) -> AffineCoefficients:
        """Entry (i, j) of `left` times entry (k, l) of `right` is at (i m + k, j n + l)."""
        first, second = (self.read_affine(arg) for arg in (left, right))
        if left.ndim != 2 or right.ndim != 2 or not (left.is_constant() or right.is_constant()):
            raise UnsupportedExpressionError
        (j, i), (column, row) = (
            np.divmod(first.rows, left.shape[0]),
            np.divmod(second.rows, right.shape[0]),
        )
        (m, n), height = right.shape, left.shape[0] * right.shape[0]
        return AffineCoefficients(
            np.add.outer(i * m + j * n * height, row + column * height).ravel(),
            np.maximum.outer(first.cols, second.cols).ravel(),  # one of the two is CONSTANT
            np.outer(first.values, second.values).ravel(),
        )

    def _read_index_atom(self, node: cp.Expression) -> AffineCoefficients:
        """Evaluate the atom on the indices 1, 2, ... to find the source of each entry."""
        arg = node.args[0]
        # A Python loop indexes one matrix many times. The cache holds the node, to keep its id.
        if len(node.args) == 1 and isinstance(arg, Wrap | cp.Variable) and not arg.parameters():
            if id(arg) not in self._indexed:
                self._indexed[id(arg)] = arg, self._index_entries([arg])
            coefficients, numbers, ends = self._indexed[id(arg)][1]
        else:
            coefficients, numbers, ends = self._index_entries(node.args)
        sources = np.ravel(node.numeric(numbers), order="F").astype(np.intp)
        rows, indices = expand_ranges(ends[np.maximum(sources - 1, 0)], ends[sources])
        return coefficients.take(indices, rows)

    def _index_entries(self, args: Sequence[cp.Expression]) -> IndexedCoefficients:
        parts, numbers, first = [], [], 1
        for arg in args:
            parts.append(self.read(arg).shift_rows(first))
            numbers.append(np.arange(first, first + arg.size).reshape(arg.shape, order="F"))
            first += arg.size
        coefficients = AffineCoefficients.concatenate(parts)
        order = np.argsort(coefficients.rows, kind="stable")
        ends = np.cumsum(np.bincount(coefficients.rows, minlength=first))
        return IndexedCoefficients(
            coefficients.take(order, coefficients.rows[order]), numbers, ends
        )

    def _separable(self, node: cp.Expression) -> AffineCoefficients:
        """Absolute values and squares, of entries that are each a multiple of one variable."""
        kind, power = type(node), get_separable_power(node)
        if not power or node.args[0].parameters() or not node.args[0].is_affine():
            raise UnsupportedExpressionError
        rows, cols, values = coefficients = self.read_affine(node.args[0])
        if np.bincount(rows).max(initial=0) > 1:  # some may cancel, as in T - diag(diag(T))
            G, h = coefficients.split((node.args[0].size, self.size))
            if h.any():
                raise UnsupportedExpressionError
            rows, cols, values = G.indices.astype(np.intp), G.tocoo().col.astype(np.intp), G.data
        if (cols == CONSTANT).any() or np.bincount(rows).max(initial=0) > 1:
            raise UnsupportedExpressionError
        coefficients = AffineCoefficients(rows, cols + power * POWER_STRIDE, abs(values) ** power)
        if kind in (cp.norm1, cp.quad_over_lin):
            coefficients = coefficients._replace(rows=0 * rows)
        return (
            coefficients.multiply(1 / _evaluate_real(node.args[1]))
            if kind is cp.quad_over_lin
            else coefficients
        )


def is_supported(read: Callable[[cp.Expression], AffineCoefficients], node: cp.Expression) -> bool:
    with suppress(UnsupportedExpressionError):
        read(node)
        return True
    return False


def get_storage_indices(variable: cp.Variable) -> Array:
    """Each entry's index among a variable's columns. As in CVXPY, (i, j) and (j, i) share one."""
    indices = np.arange(variable.size)
    if variable.num_attributes and variable.ndim == 2 and variable.is_symmetric():
        shape = triangle(variable.shape[0])
        indices[shape.flat] = indices[shape.mirror] = np.arange(shape.size)
    return indices


def _is_simple(variable: cp.Variable) -> bool:
    mirrored = variable.ndim == 2 and (
        variable.attributes["symmetric"] or variable.attributes["PSD"]
    )
    return variable.num_attributes == mirrored + bool(get_sign(variable))


def get_sign(variable: cp.Variable) -> int:
    """1 for the attribute nonneg, -1 for nonpos, and otherwise 0."""
    return int(variable.attributes["nonneg"]) - int(variable.attributes["nonpos"])


def get_separable_power(node: cp.Expression) -> int:
    """1 for absolute values or their sum, 2 for squares or their sum, and otherwise 0."""
    kind = type(node)
    if kind is cp.abs or (kind is cp.norm1 and node.size == 1):
        return 1
    if kind in (Power, PowerApprox):
        return 2 * (type(node.p) is cp.Constant and node.p.value == 2)
    if kind is cp.quad_over_lin and node.size == 1 and type(node.args[1]) is cp.Constant:
        return 2 * (node.args[1].value > 0)
    return 0


def expand_ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Concatenate the ranges [starts[k], stops[k]). Return each element's k, and the elements."""
    counts = stops - starts
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(counts))[owners]


def _read_sum(node: cp.Expression, coefficients: AffineCoefficients) -> AffineCoefficients:
    column, row = np.divmod(coefficients.rows, (*node.args[0].shape, 1)[0])
    if type(node) is Trace:
        selection = np.flatnonzero(row == column)
        return coefficients.take(selection, 0 * selection)
    if node.size == 1:
        return coefficients._replace(rows=0 * row)
    if node.axis not in (0, 1):
        raise UnsupportedExpressionError
    return coefficients._replace(rows=row if node.axis else column)


def _read_constant(node: cp.Expression) -> AffineCoefficients:
    value = _evaluate_real(node)
    if sp.issparse(value):
        value = value.tocoo()
        rows, values = np.ravel_multi_index(value.coords, value.shape, order="F"), value.data
    else:
        value = np.ravel(value, order="F")
        rows = np.flatnonzero(value)
        values = value[rows]
    return AffineCoefficients(rows, np.full(len(rows), CONSTANT), values.astype(float))


def _get_entries(node: cp.Expression, rows: Array) -> Any:
    if type(node) is Promote:
        return _evaluate_real(node.args[0]).item()
    return np.ravel(evaluate_constant(node), order="F")[rows]


def evaluate_constant(node: cp.Expression) -> Array:
    return to_dense(_evaluate_real(node))


def _evaluate_real(node: cp.Expression) -> Any:
    if not node.is_constant() or node.is_complex():
        raise UnsupportedExpressionError
    value = evaluate_sparse(node)
    return value if sp.issparse(value) else np.asarray(value, float)
