"""Recognise matrix products that are too large to write out as coefficients."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import CANONICALIZATION
from cvxgraph.solvers.canonicalization.coefficients import (
    AffineCoefficients,
    CoefficientExtractor,
    UnsupportedExpressionError,
    evaluate_constant,
    get_separable_power,
)
from cvxgraph.solvers.canonicalization.cvxpy_compat import (
    Leaf,
    MulExpression,
    Promote,
    broadcast_to,
)
from cvxgraph.solvers.canonicalization.inspection import split_terms
from cvxgraph.solvers.operators.kronecker_quadratic import KroneckerQuadratic
from cvxgraph.solvers.operators.product_graph import ProductGraph
from cvxgraph.solvers.size import estimate_size


def is_large_product(node: Any) -> bool:
    """Whether the node multiplies two matrices, and has far more coefficients than entries."""
    if type(node) is not MulExpression or any(arg.ndim != 2 for arg in node.args):
        return False
    entry_count = node.size + sum(arg.size for arg in node.args)
    limit = max(CANONICALIZATION.max_expanded_coefficients, entry_count)
    return estimate_size(node, expanded=False).coefficient_count > limit and not node.is_complex()


def find_expanded_argument(node: Any) -> int | None:
    """The index of a real affine argument whose entries the node repeats, as in A @ sum(X, 1)."""
    if type(node) not in (Promote, broadcast_to, MulExpression) or node.is_constant():
        return None
    return int(node.args[0].is_constant()) if node.is_affine() and not node.is_complex() else None


def has_expansion(node: Any) -> bool:
    """Whether some such argument is more than a variable."""
    index = find_expanded_argument(node)
    is_expanded = index is not None and not isinstance(node.args[index], Leaf)
    return is_expanded or any(map(has_expansion, node.args))


def has_large_product(node: Any) -> bool:
    return is_large_product(node) or any(map(has_large_product, node.args))


class Product(NamedTuple):
    """The term weight * |A X B|^2, for constant matrices A and B, of which one may be None."""

    weight: cp.Expression
    A: cp.Expression | None
    X: cp.Expression
    B: cp.Expression | None

    def read(
        self, extractor: CoefficientExtractor
    ) -> tuple[AffineCoefficients, KroneckerQuadratic]:
        """Rows z and their metric, in which the term is |z|^2 / 2."""
        height, width = self.X.shape
        A, left = _normalize_columns(None if self.A is None else evaluate_constant(self.A), height)
        B, right = _normalize_columns(
            None if self.B is None else evaluate_constant(self.B).T, width
        )
        form = extractor.read_affine(self.X)
        gains = np.sqrt(2 * evaluate_constant(self.weight).item()) * left[form.rows % height]
        form = form.multiply(gains * right[form.rows // height])
        return form, KroneckerQuadratic((height, width), A, None if B is None else B.T)


def match_product(
    term: cp.Expression, extractor: CoefficientExtractor
) -> tuple[Product, cp.Expression] | None:
    """Match weight * |A X B + C|^2, if too large to expand. Also return its part affine in X."""
    (weight, atom), *others = split_terms(term, cp.Constant(1.0))
    if (
        others
        or type(atom) is not cp.quad_over_lin
        or not get_separable_power(atom)
        or atom.args[0].ndim != 2
    ):
        return None
    shape, parts = atom.args[0].shape, list(split_terms(atom.args[0], cp.Constant(1.0)))
    varying = [part for part in parts if not part[1].is_constant()]
    if atom.args[0].is_complex() or len(varying) != 1 or varying[0][1].shape != shape:
        return None
    gain, (A, X, B) = varying[0][0], split_product(varying[0][1])
    coefficients = X.size * (1 if A is None else shape[0]) * (1 if B is None else shape[1])
    weight = weight / atom.args[1]
    if coefficients <= max(CANONICALIZATION.max_expanded_coefficients, X.size) or not X.is_affine():
        return None
    if gain.size > 1:  # either a broadcast scalar, or elementwise weights, which are unsupported
        if gain.parameters() or np.ptp(evaluate_constant(gain)):
            return None
        gain = cp.Constant(evaluate_constant(gain).flat[0])
    product = Product(weight * gain * gain, A, X, B)
    try:
        product.read(extractor)
    except UnsupportedExpressionError:
        return None
    constants = [cp.multiply(factor, part) for factor, part in parts if part.is_constant()]
    if not constants:
        return product, cp.Constant(0.0)
    C = adjoint = sum(constants, np.zeros(shape))
    adjoint = adjoint if A is None else A.T @ adjoint
    adjoint = adjoint if B is None else adjoint @ B.T
    return product, weight * (2 * gain * cp.sum(cp.multiply(adjoint, X)) + cp.sum_squares(C))


def split_product(X: Any) -> tuple[Any, cp.Expression, Any]:
    """Constant matrices A and B, which may be None, and the expression in A @ X @ B."""
    A = B = None
    while type(X) is MulExpression and X.args[0].ndim == X.args[1].ndim == 2:
        left, right = X.args
        if left.is_constant():
            A, X = left if A is None else A @ left, right
        else:
            B, X = right if B is None else right @ B, left
    return A, X, B


def create_product_graph(A: Any, shape: tuple[int, int], B: Any) -> tuple[ProductGraph, float]:
    """The graph of X -> A X B / gain, and the gain at which that map keeps norms on average."""
    sides = [None if M is None else evaluate_constant(M) for M in (A, B)]
    each = zip(sides, shape, strict=True)
    gains = [1.0 if M is None else np.linalg.norm(M) / size**0.5 or 1.0 for M, size in each]
    A, B = (None if M is None else M / gain for M, gain in zip(sides, gains, strict=True))
    return ProductGraph(KroneckerQuadratic(shape, A, B)), float(np.prod(gains))


def _normalize_columns(A: Array | None, count: int) -> tuple[Array | None, Array]:
    if A is None:
        return None, np.ones(count)
    lengths = np.linalg.norm(A, axis=0)
    return A / np.where(lengths > 0, lengths, 1), lengths
