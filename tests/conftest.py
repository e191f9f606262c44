"""Data generators, assertions and reference solutions, which are independent of cvxgraph."""

import gc
import importlib
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path
from unittest import mock

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads the second BLAS before its threads are limited)
from threadpoolctl import threadpool_limits

import cvxgraph as cg
from cvxgraph.certify.verifier import SolutionVerifier
from cvxgraph.solvers.session import Session

REFERENCE_DATA = Path(__file__).parent / "reference"
TUTORIAL_DATA = Path(__file__).parents[1] / "tutorials" / "data"
SOLVERS = ["auto", "SCS", "CLARABEL"]


@pytest.fixture(autouse=True, scope="session")
def limit_blas_threads():
    """Idle BLAS threads busy-wait, and would slow the other test workers."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True, scope="session")
def compile_coordinate_descent():
    """Otherwise numba's first compilation could fall inside some test's `time_limit`."""
    cg.glasso(covariance=np.eye(30) + 0.5, penalty=cg.L1(0.01))


def pytest_collection_finish():
    """Collect garbage less often, since each pass traverses the imported libraries."""
    gc.set_threshold(50_000)


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::cvxgraph.ConvergenceWarning")


@pytest.fixture(scope="session")
def uncompiled_gglasso():
    """Import GGLasso with JIT disabled: compilation takes longer than the test cases do."""
    with mock.patch("numba.core.config.DISABLE_JIT", True):
        importlib.import_module("gglasso.solver.admm_solver")
        importlib.import_module("gglasso.solver.single_admm_solver")


@pytest.fixture(scope="session")
def stocks():
    import pandas as pd

    return pd.read_csv(TUTORIAL_DATA / "sp500_returns.csv")


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains one element whenever a problem is compiled to cone data."""
    from cvxgraph.solvers.canonicalization.partition import Partition

    compilation_log, initialize = [], Partition.__init__
    monkeypatch.setattr(
        Partition, "__init__", lambda *args: compilation_log.append(1) or initialize(*args)
    )
    return compilation_log


@pytest.fixture
def disable_operators(monkeypatch):
    """Compile every atom to cones, as the fallback does."""
    compile_problem = Session._compile
    monkeypatch.setattr(
        Session,
        "_compile",
        lambda self, problem, native, **_: compile_problem(self, problem, native, False),
    )


def load_reference(name):
    with np.load(REFERENCE_DATA / f"{name}.npz") as arrays:
        return dict(arrays)


def build_python_command(code):
    return [sys.executable, "-c", textwrap.dedent(code)]


def run_python(code):
    process = subprocess.run(
        build_python_command(code), capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


# Data


def build_ar_covariance(p, rho=0.5):
    """Return the AR(1) covariance rho^|i - j|, whose inverse is tridiagonal."""
    return rho ** abs(np.subtract.outer(np.arange(p), np.arange(p)))


def build_chain_mask(p):
    return abs(np.subtract.outer(np.arange(p), np.arange(p))) == 1


def draw_chain_samples(n, *sizes, seed=0):
    """Draw `n` tensor normal samples with an AR(1) covariance in every mode."""
    X = np.random.default_rng(seed).standard_normal((n, *sizes))
    for k, size in enumerate(sizes):
        X = multiply_mode(np.linalg.cholesky(build_ar_covariance(size)), X, k)
    return X


def draw_random_walks(n, p, seed=0):
    """Random walks with steps of variance 1/3: samples of a chain Laplacian of weight 3."""
    X = np.random.default_rng(seed).standard_normal((n, p)).cumsum(axis=1) / np.sqrt(3)
    return X - X.mean(axis=1, keepdims=True)


def multiply_mode(A, X, mode):
    return np.moveaxis(np.tensordot(A, X, (1, mode + 1)), 0, mode + 1)


def compute_covariance(X):
    return np.atleast_2d(np.cov(X.T, bias=True))


def compute_mode_covariance(X, omegas, k):
    """Return the Tlasso paper's S_k, computed with the explicit Kronecker product."""
    others = np.eye(1)
    for j, omega in enumerate(omegas):
        others = others if j == k else np.kron(others, omega)
    unfolded = np.moveaxis(X, k + 1, 1).reshape(len(X), len(omegas[k]), -1)
    return np.mean([x @ others @ x.T for x in unfolded], axis=0) / len(others)


def build_laplacian(weights):
    return np.diag(weights.sum(axis=1)) - weights


def build_off_diagonal(p):
    return 1 - np.eye(p)


def get_support(M):
    return (M != 0) & (build_off_diagonal(len(M)) == 1)


def normalize_matrix(M):
    return M / np.linalg.norm(M)


# Assertions and optimality conditions


def assert_close(actual, expected, tol=1e-6):
    """Assert that every entry is within `tol` times the largest magnitude in `expected`."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max())


def assert_rejected(model, X, candidate, **keywords):
    """Assert the verifier's verdict, without the diagnosis that refits the model's variants."""
    assert not SolutionVerifier(model, X, keywords).report(candidate, explain=False).ok


def assert_laplacian(L):
    np.testing.assert_array_equal(L, L.T)
    assert (L * build_off_diagonal(len(L)) <= 0).all()
    assert (abs(L.sum(axis=1)) <= 1e-13 * L.diagonal()).all()


def compute_glasso_objective(S, R, T):
    if np.linalg.eigvalsh(T)[0] <= 0:
        return np.inf
    return np.sum(S * T) - np.linalg.slogdet(T)[1] + np.sum(R * abs(T))


def compute_laplacian_objective(S, R, L):
    eigenvalues = np.linalg.eigvalsh(L)[1:]
    if eigenvalues[0] <= 0:
        return np.inf
    return np.sum(S * L) - np.log(eigenvalues).sum() - np.triu(R * L, 1).sum()


def compute_glasso_residual(S, R, T, allowed=True):
    """The largest violation of inv(T) - S = R * (a subgradient of |T|), scale-invariant."""
    assert np.linalg.eigvalsh(T / np.sqrt(np.outer(T.diagonal(), T.diagonal())))[0] > 0
    W = np.linalg.inv(T)
    violation = np.where(T != 0, abs(W - S - R * np.sign(T)), np.maximum(abs(W - S) - R, 0))
    return (allowed * violation / np.sqrt(np.outer(W.diagonal(), W.diagonal()))).max()


def compute_laplacian_residual(S, R, L, allowed=True):
    """The largest violation of: resistance <= cost, with equality on each edge."""
    assert_laplacian(L)
    pairs = np.triu(np.broadcast_to(allowed, L.shape), 1)
    inverse = np.linalg.inv(L + L.trace() / L.size)
    ratio = compute_squared_distances(inverse)[pairs] / (compute_squared_distances(S) + R)[pairs]
    return np.where(L[pairs] < 0, abs(ratio - 1), np.maximum(ratio - 1, 0)).max()


def compute_tlasso_residual(X, derivative, fit):
    """The largest residual over the modes. `derivative(t, k)` is that of mode k's penalty.

    Normalisation removes the scale c of a mode's solution. The diagonal KKT conditions determine c.
    """
    residuals = []
    for k, omega in enumerate(fit.precisions):
        S, m = compute_mode_covariance(X, fit.precisions, k), len(omega)
        c = np.linalg.inv(omega).trace() / (S + m * derivative(0 * omega, k)).trace()
        residuals.append(compute_glasso_residual(S, m * derivative(abs(c * omega), k), c * omega))
    return max(residuals)


def compute_squared_distances(S):
    return S.diagonal()[:, None] + S.diagonal() - 2 * S


# Reference solutions


def solve_reference_glasso(S, R, extra=None, constraints=None):
    T = cp.Variable(S.shape, symmetric=True)
    objective = cp.trace(S @ T) - cp.log_det(T) + cp.sum(cp.multiply(R, cp.abs(T)))
    return _solve_with_scs(T, objective, [], extra, constraints)


def solve_reference_laplacian(S, R, extra=None, constraints=None):
    """Solve for the matrix under explicit constraints, instead of for the edge weights."""
    L, p = cp.Variable(S.shape, symmetric=True), len(S)
    objective = cp.trace(S @ L) - cp.log_det(L + 1 / p) - cp.sum(cp.multiply(np.triu(R, 1), L))
    structural_constraints = [cp.sum(L, axis=1) == 0, cp.upper_tri(L) <= 0]
    return _solve_with_scs(L, objective, structural_constraints, extra, constraints)


def _solve_with_scs(M, objective, structural_constraints, extra, constraints):
    objective += extra(M) if extra else 0
    problem = cp.Problem(
        cp.Minimize(objective), structural_constraints + (constraints(M) if constraints else [])
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve(solver="SCS", eps_abs=1e-9, eps_rel=1e-9, max_iters=100_000)
    assert problem.status == cp.OPTIMAL
    return M.value, problem.value
