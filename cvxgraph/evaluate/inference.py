"""De-biased tests for the edges of a Gaussian graphical model, for a table or a tensor.

The statistic is that of Liu (2013), which Lyu, Sun, Wang, Liu, Yang and Cheng (2019) extend.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from cvxgraph._typing import Array
from cvxgraph.data.frames import Labels, align_labels, is_xarray
from cvxgraph.data.labelled import LabelledTensor, align_variables
from cvxgraph.data.offsets import find_offset
from cvxgraph.data.tables import to_float_array, validate_symmetric
from cvxgraph.data.tensors import Tensors, divide_by_deviations
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.penalties import L1
from cvxgraph.models.glasso import GraphicalLasso
from cvxgraph.models.tlasso import Tlasso
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.numerics.tensor import check_matrices, mode_covariance

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class EdgeTests:
    """The tests of one graph. Each matrix is symmetric, with a row for each label."""

    z: Array = field(repr=False)  # about N(0, 1) without an edge; signed as the partial correlation
    labels: list[Hashable]
    fdr: float

    @property
    def p_values(self) -> Array:
        """Two-sided p-values; 1 on the diagonal."""
        return 2 * ndtr(-np.abs(self.z))

    @property
    def q_values(self) -> Array:
        """Benjamini-Hochberg adjusted p-values: the lowest `fdr` that keeps each edge."""
        from scipy.stats import false_discovery_control  # slow to import

        i, j = np.triu_indices(len(self.z), 1)
        q = np.ones(self.z.shape)
        q[i, j] = q[j, i] = false_discovery_control(self.p_values[i, j])
        return q

    @property
    def adjacency(self) -> Array:
        """True for the edges kept at false-discovery rate `fdr`."""
        return self.q_values <= self.fdr

    def edges(self, *, all_pairs: bool = False) -> pd.DataFrame:
        """Tabulate the kept edges, or every pair, with the strongest evidence first."""
        import pandas as pd

        i, j = np.nonzero(np.triu(self.adjacency | all_pairs, 1))
        table = pd.DataFrame(
            {
                "source": [self.labels[node] for node in i],
                "target": [self.labels[node] for node in j],
                "z": self.z[i, j],
                "p_value": self.p_values[i, j],
                "q_value": self.q_values[i, j],
            }
        )
        return table.sort_values("z", key=abs, ascending=False, ignore_index=True)


@one_blas_thread()
def edge_tests(
    X: Any,
    precisions: Sequence[ArrayLike] | Fit | None = None,
    *,
    assume_centered: bool = False,
    fdr: float = 0.05,
) -> list[EdgeTests]:
    """Test every pair for an edge, controlling the false-discovery rate in each graph.

    Parameters
    ----------
    X : array_like, or a list of them
        A table, or samples of shape (n, m_1, ..., m_K), with n >= 2. A fit to groups takes their
        list.
    precisions : Sequence[array_like] | Fit | None
        A fit to X, or its matrices. Without it, or for a fit whose `lam` was chosen, a lasso that
        suits the tests is fitted.
    assume_centered : bool
        If True, the variance correction uses the data as they are, as R's Tlasso does. The
        residuals are always centred.
    fdr : float
        The false-discovery rate, strictly between 0 and 1.

    Returns
    -------
    list[EdgeTests]
        The tests of each graph.
    """
    if not 0 < fdr < 1:
        raise ValueError(f"fdr must lie strictly between 0 and 1; got {fdr}.")
    estimate = _fit_pilot(X) if precisions is None else precisions
    if not isinstance(estimate, Fit):
        return _test_modes(X, estimate, None, None, assume_centered, fdr)
    if set(estimate.kinds) != {"precision"}:
        raise ValueError("Edge tests need precision matrices. For other graphs, use cg.bootstrap.")
    # A selected strength minimises false edges, and may shrink too much for the tests.
    if estimate.per_mode:
        X = align_variables(X, estimate.labels)
        fit = (
            _fit_pilot(X, bool(estimate.variances))
            if estimate is precisions and estimate.path
            else estimate
        )
        return _test_modes(X, fit.precisions, estimate.labels, fit.variances, assume_centered, fdr)
    count = len(estimate.graphs)
    if count > 1 and (not isinstance(X, list | tuple) or len(X) != count):
        raise ValueError(f"This fit has {count} graphs: pass a list with a table for each.")
    tests = []
    for k, table in enumerate(X if count > 1 else [X]):
        labels = [estimate.nodes(k)]
        table = align_variables(table, labels)
        fit, index = (_fit_pilot(table), 0) if estimate.graphs[k].path else (estimate, k)
        variances = fit.variances and [fit.variances[index]]
        tests += _test_modes(table, [fit.matrices[index]], labels, variances, assume_centered, fdr)
    return tests


def _fit_pilot(X: Any, standardize: bool = False) -> Fit:
    """The pilot estimate: a lasso at the noise level.

    The tests are robust to its false edges, but not to missed or strongly shrunk ones.
    """
    n, *sizes = to_float_array(X, "X").shape
    if len(sizes) != 1:
        return Tlasso(L1()).fit(X, selection="ebic", standardize=standardize)
    return GraphicalLasso(L1(math.sqrt(math.log(sizes[0]) / n))).fit(X, standardize=True)


def _test_modes(
    X: Any, precisions: Any, labels: Any, variances: Any, assume_centered: bool, fdr: float
) -> list[EdgeTests]:
    X = LabelledTensor.of(X) if is_xarray(X) else X
    raw = to_float_array(X, "X")
    if raw.ndim < 2 or len(raw) < 2:
        raise ValueError(f"Edge tests need at least 2 samples, but X has shape {raw.shape}.")
    matrices = _check_precisions(precisions, labels or LabelledTensor.of(X).labels)
    check_matrices(raw, matrices)
    if variances:
        raw = divide_by_deviations(raw, variances)
    tensors = Tensors.of(raw if labels else X, labels=labels)
    residuals, names = tensors.samples, tensors.labels
    data = raw if assume_centered else residuals
    covariances = [mode_covariance(data, matrices, mode) for mode in range(len(matrices))]
    for mode, S in enumerate(covariances):
        if find_offset(S, variances[mode] if variances else None, len(matrices) > 1):
            raise ValueError(
                f"The samples sum to zero along mode {mode}, as after an average reference, so "
                "edge tests would reject for unrelated pairs. Use cg.bootstrap."
            )
    # v is a product over the other modes. Each term is 1 if that mode's entries are independent.
    inflation = [len(S) * np.sum((S / np.trace(S)) ** 2) for S in covariances]
    return [
        EdgeTests(
            _compute_z_scores(residuals, matrices[k], k, math.prod(inflation) / inflation[k]),
            nodes,
            fdr,
        )
        for k, nodes in enumerate(names)
    ]


def _compute_z_scores(
    residuals: Array, precision: Array, mode: int, variance_inflation: float
) -> Array:
    n, size = len(residuals), len(precision)
    U = np.moveaxis(residuals, mode + 1, 0).reshape(size, -1)
    N = (n - 1) * U.shape[1] / n
    B = precision / np.diag(precision)[:, None]  # row i gives variable i's regression residual
    R = B @ (U @ U.T) @ B.T / N
    variance = np.diag(R)
    C = R - variance[:, None] * B.T - variance * B
    z = np.triu(C * np.sqrt(N / (variance_inflation * np.outer(variance, variance))), 1)
    return z + z.T


def _check_precisions(given: Any, labels: Sequence[Labels]) -> list[Array]:
    if not isinstance(given, list | tuple):
        raise ValueError(
            "precisions must be a fit, or a list with one matrix for each mode. "
            "For data with one mode, pass [precision]."
        )
    name, pairs = "Each precision", zip(given, chain(labels, repeat(None)), strict=False)
    matrices = [
        validate_symmetric(align_labels(matrix, nodes, name), name) for matrix, nodes in pairs
    ]
    try:
        for matrix in matrices:
            np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError("Each precision must be positive definite.") from None
    return matrices
