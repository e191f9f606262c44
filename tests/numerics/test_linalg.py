"""Sparse factorisations, against dense NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from conftest import assert_close, run_python

from cvxgraph.numerics.linalg import Cholesky, one_blas_thread
from cvxgraph.numerics.sparse_cholesky import Elimination, SparseFactor
from cvxgraph.settings.numerics import SPARSE_CHOLESKY

P = 300
NODES = np.arange(P)
GRAPHS = {
    "empty": (NODES[:0], NODES[:0]),
    "chain": (NODES[:-1], NODES[1:]),
    "star": (0 * NODES[1:], NODES[1:]),
    "cliques": np.nonzero(np.equal.outer(NODES % 20, NODES % 20)),
    "random": tuple(np.random.default_rng(0).integers(0, P, (2, 2 * P))),
}


@pytest.fixture(autouse=True)
def limit_blas_threads():
    with one_blas_thread():
        yield


def draw_matrix(rows, cols):
    """Positive definite, but not diagonally dominant, and in mixed units."""
    rng, M = np.random.default_rng(1), np.zeros((P, P))
    M[rows, cols] = rng.standard_normal(len(rows))
    M += M.T
    M += (0.1 - np.linalg.eigvalsh(M)[0]) * np.eye(P)
    scale = rng.uniform(0.3, 3, P)
    return M * np.outer(scale, scale)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array, sp.coo_matrix])
@pytest.mark.parametrize("graph", [*GRAPHS, "complete"])
def test_cholesky_equals_numpy_in_any_form(graph, form, monkeypatch):
    monkeypatch.setattr(SPARSE_CHOLESKY, "max_edges_per_cubed_order", 1)  # as on a larger matrix
    M = draw_matrix(*GRAPHS.get(graph, np.triu_indices(P)))
    given, block = form(M.copy()), np.random.default_rng(2).standard_normal((P, 7))
    factor = Cholesky(given)
    assert isinstance(factor.factor, SparseFactor) == (graph != "complete")
    assert factor.log_det == pytest.approx(np.linalg.slogdet(M)[1], abs=1e-9)
    assert_close(factor.inverse(), np.linalg.inv(M), 1e-11)
    assert_close(factor.solve(block), np.linalg.solve(M, block), 1e-11)
    assert_close(factor.solve(block[:, 0]), np.linalg.solve(M, block[:, 0]), 1e-11)
    np.testing.assert_array_equal(sp.csr_array(given).toarray(), M)
    assert Cholesky(form(M - 1.01 * np.linalg.eigvalsh(M)[0] * np.eye(P))).log_det == -np.inf


def test_a_singular_laplacian_is_not_definite():
    weights = abs(draw_matrix(*GRAPHS["chain"]))
    assert Cholesky(sp.csr_array(np.diag(weights.sum(0)) - weights)).log_det == -np.inf


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_inverse_and_its_derivative_on_the_matrixs_own_entries(graph):
    M = draw_matrix(*GRAPHS[graph])
    rows, cols = own = np.nonzero(np.triu(M))
    plan, W, V = Elimination(P, rows, cols), np.linalg.inv(M), np.sin(M)
    factor = plan.factor(M[own])
    assert_close(factor.selected[plan.value_indices], W[own], 1e-11)
    assert_close(factor.multiply_hessian(plan.value_indices, V[own]), (W @ V @ W)[own], 1e-11)


def test_small_laplacians_and_conic_solves_load_neither_numba_nor_the_clarabel_interface():
    code = """
        import sys, cvxgraph as cg
        X = cg.simulate.gaussian(cg.simulate.triangle(40, seed=0), 20, seed=1)
        cg.laplacian(X, cg.MCP(0.2))
        cg.glasso(X[:, :2], cg.L1(0.1), solver="SCS")
        print("numba" in sys.modules, "cvxgraph.solvers.external.clarabel" in sys.modules)
    """
    assert run_python(code).split() == ["False", "False"]
